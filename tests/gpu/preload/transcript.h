// What the cases share. They print results, offsets and checksums, and never an address or a time.
#ifndef TESTS_GPU_PRELOAD_TRANSCRIPT_H
#define TESTS_GPU_PRELOAD_TRANSCRIPT_H

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdio>

constexpr size_t KiB = 1024, MiB = KiB * KiB, GiB = KiB * MiB;

// Prints a call of the runtime or the driver with its result, and says whether it succeeded.
#define SAY(call) say(#call, static_cast<int>(call))
#define SHOW(value) std::printf("%s = %lld\n", #value, static_cast<long long>(value))

bool say(const char *call, int result);

inline CUdeviceptr address(const void *pointer)
{
    return reinterpret_cast<CUdeviceptr>(pointer);
}

// Kernels. The first writes a pattern, and the second runs for a tenth of a second.
void queue_fill(void *pointer, size_t size, unsigned seed, cudaStream_t stream);
void queue_delay(cudaStream_t stream);

// Read by a kernel, once the stream has reached it; and read by the host.
uint64_t device_checksum(const void *pointer, size_t size, cudaStream_t stream);
uint64_t host_checksum(const void *pointer, size_t size);

// All that the driver and the runtime say of the byte at `offset` of an allocation.
void describe(const char *name, const void *base, size_t offset);

// Each takes the command line from its own name on.
using Case = void(char **);
Case attributes, refusals, waits, captures, textures, pools, contexts, shortage, zeros;
Case fault, reset, release, forks, exits, ipc, ipc_receiver, random_program;

#endif
