// Times three kinds of allocation. Run it as it is, and under `moorage run --preload`.
// Usage: gpu_preload_timing [GIB_TO_PIN]
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace
{

void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        (void)std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
        std::exit(1);
    }
}

// Of one call, in the median round.
template <class Work>
double seconds(int rounds, int calls, Work work)
{
    std::vector<double> times;
    for (int round = 0; round < rounds; round++) {
        auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; call++)
            work();
        std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        times.push_back(taken.count() / calls);
        check(cudaDeviceSynchronize());
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

} // namespace

int main(int argc, char **argv)
{
    const size_t size = size_t{4} << 20;
    const size_t gib = argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 8;
    void *block = nullptr;
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    double plain = seconds(5, 200, [&] {
        check(cudaMalloc(&block, size));
        check(cudaFree(block));
    });
    double ordered = seconds(5, 10000, [&] {
        check(cudaMallocAsync(&block, size, stream));
        check(cudaFreeAsync(block, stream));
    });
    double pinned = seconds(1, 1, [&] { check(cudaHostAlloc(&block, gib << 30, 0)); });
    std::printf("cudaMalloc and cudaFree of 4 MiB: %.2f us\n", plain * 1e6);
    std::printf("cudaMallocAsync and cudaFreeAsync of 4 MiB: %.3f us\n", ordered * 1e6);
    std::printf("cudaHostAlloc of %zu GiB: %.3f s\n", gib, pinned);
    return 0;
}
