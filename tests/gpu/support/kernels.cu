#include "support/check.h"
#include "support/kernels.h"

#include <algorithm>

namespace
{

constexpr unsigned THREADS = 256;
// Leaves room on the device for other streams' kernels, so that a missing order shows.
constexpr size_t MOST_THREAD_BLOCKS = 512;

__device__ unsigned long long wrong_words;

__device__ size_t first_index()
{
    return size_t{blockIdx.x} * THREADS + threadIdx.x;
}

__device__ size_t stride()
{
    return size_t{gridDim.x} * THREADS;
}

__device__ unsigned long long nanoseconds()
{
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void fill(uint32_t *words, size_t count, uint32_t seed)
{
    for (size_t i = first_index(); i < count; i += stride())
        words[i] = pattern_word(seed, i);
}

__global__ void verify(const uint32_t *words, size_t count, uint32_t seed)
{
    unsigned long long wrong = 0;
#pragma unroll 8
    for (size_t i = first_index(); i < count; i += stride())
        wrong += words[i] != pattern_word(seed, i);
    if (wrong)
        atomicAdd(&wrong_words, wrong);
}

__global__ void spin(unsigned long long duration, SpinFlags *flags)
{
    unsigned long long start = nanoseconds();
    while (nanoseconds() - start < duration && !(flags && flags->released)) {
    }
    if (flags) {
        flags->ended = 1;
        __threadfence_system();
    }
}

unsigned thread_blocks(size_t words)
{
    return std::min(words / THREADS + 1, MOST_THREAD_BLOCKS);
}

} // namespace

void load_kernels()
{
    queue_fill(nullptr, {});
    queue_verify(nullptr, {});
    queue_spin(nullptr, 0);
    take_wrong_words();
}

void queue_fill(cudaStream_t stream, const Block &block)
{
    size_t count = block.size / sizeof(uint32_t);
    auto *words = static_cast<uint32_t *>(block.pointer);
    fill<<<thread_blocks(count), THREADS, 0, stream>>>(words, count, block.seed);
    CHECK_OK(cudaGetLastError());
}

void queue_verify(cudaStream_t stream, const Block &block)
{
    size_t count = block.size / sizeof(uint32_t);
    auto *words = static_cast<const uint32_t *>(block.pointer);
    verify<<<thread_blocks(count), THREADS, 0, stream>>>(words, count, block.seed);
    CHECK_OK(cudaGetLastError());
}

uint64_t take_wrong_words()
{
    unsigned long long found = 0;
    unsigned long long none = 0;
    CHECK_OK(cudaDeviceSynchronize());
    CHECK_OK(cudaMemcpyFromSymbol(&found, wrong_words, sizeof found));
    CHECK_OK(cudaMemcpyToSymbol(wrong_words, &none, sizeof none));
    // A copy from pageable memory may return before it lands.
    CHECK_OK(cudaDeviceSynchronize());
    return found;
}

void queue_spin(cudaStream_t stream, unsigned microseconds, SpinFlags *flags)
{
    spin<<<1, 1, 0, stream>>>(microseconds * 1000ULL, flags);
    CHECK_OK(cudaGetLastError());
}
