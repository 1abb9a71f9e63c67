// The CUDA device as every allocator finds it: context and streams made, nothing running.
#ifndef BENCH_COMMON_DEVICE_H
#define BENCH_COMMON_DEVICE_H

#include <cuda_runtime_api.h>

#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace bench
{

[[noreturn]] [[gnu::noinline]] inline void fail(cudaError_t error)
{
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorName(error));
}

inline void check(cudaError_t error)
{
    if (error != cudaSuccess)
        fail(error);
}

using Streams = std::vector<cudaStream_t>;

// The same streams serve every run of a process, since PyTorch's allocator, which cannot be
// destroyed, assumes that streams live for ever.
inline Streams first_streams(size_t count)
{
    static Streams made;
    while (made.size() < count) {
        cudaStream_t stream = nullptr;
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        made.push_back(stream);
    }
    return {made.data(), made.data() + count};
}

// Signed, because it is used in differences.
inline long long free_device_bytes()
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(cudaMemGetInfo(&free_bytes, &total_bytes));
    return static_cast<long long>(free_bytes);
}

// Whatever the driver still has to do for the tens of gigabytes that the previous run gave back
// should not be charged to the next allocator.
inline void let_driver_settle()
{
    check(cudaDeviceSynchronize());
    std::this_thread::sleep_for(std::chrono::milliseconds(40));
}

} // namespace bench

#endif
