#include "common/device.h"
#include "slack/work.h"

namespace bench
{
namespace
{

constexpr unsigned THREADS = 32;

__device__ unsigned long long nanoseconds()
{
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void work(char *block, size_t size, unsigned long long duration)
{
    unsigned long long start = nanoseconds();
    block[(size - 1) * threadIdx.x / (THREADS - 1)] = 1;
    while (nanoseconds() - start < duration) {
    }
}

} // namespace

void queue_work(cudaStream_t stream, void *block, size_t size, unsigned microseconds)
{
    work<<<1, THREADS, 0, stream>>>(static_cast<char *>(block), size, microseconds * 1000ULL);
    check(cudaGetLastError());
}

} // namespace bench
