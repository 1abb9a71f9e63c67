// All the device code of the tests.
#ifndef TESTS_GPU_SUPPORT_KERNELS_H
#define TESTS_GPU_SUPPORT_KERNELS_H

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

// Bytes that hold the pattern of `seed`, but for up to three at the end.
struct Block {
    void *pointer;
    size_t size;
    uint32_t seed;
};

// Depends on the position too, so that a page mapped at the wrong place is noticed.
__host__ __device__ inline uint32_t pattern_word(uint32_t seed, size_t index)
{
    return seed * 0x9e3779b1U + static_cast<uint32_t>(index);
}

// Runs each kernel once. A kernel's first launch loads it, which can wait for a stalled device.
void load_kernels();

void queue_fill(cudaStream_t stream, const Block &block);
void queue_verify(cudaStream_t stream, const Block &block);

// Waits for the device, then gives the wrong words found since the last call.
uint64_t take_wrong_words();

// In mapped host memory. Each is written once, from 0 to 1.
struct SpinFlags {
    volatile int released;
    volatile int ended;
};

// Spins for that long, or until released if there are `flags`.
void queue_spin(cudaStream_t stream, unsigned microseconds, SpinFlags *flags = nullptr);

#endif
