// A program that knows nothing of Moorage. It gives the seconds of three kinds of allocation.
#include "common/device.h"
#include "common/report.h"
#include "common/sizes.h"
#include "common/timing.h"

namespace
{

constexpr size_t BLOCK = 4 * bench::MiB;
constexpr size_t PINNED = 8 * bench::GiB;

// Of one call, after a first that is not timed.
template <class Work>
double seconds_each(int calls, Work work)
{
    work();
    bench::Stopwatch watch;
    for (int call = 0; call < calls; call++)
        work();
    return watch.seconds() / calls;
}

void measure()
{
    using bench::check;
    void *block = nullptr;
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    bench::Report report;
    report.add("plain", seconds_each(10000, [&] {
                   check(cudaMalloc(&block, BLOCK));
                   check(cudaFree(block));
               }));
    report.add("ordered", seconds_each(50000, [&] {
                   check(cudaMallocAsync(&block, BLOCK, stream));
                   check(cudaFreeAsync(block, stream));
               }));
    check(cudaDeviceSynchronize());
    bench::Stopwatch watch;
    check(cudaHostAlloc(&block, PINNED, 0));
    report.add("pinned", watch.seconds()).print();
}

} // namespace

int main()
{
    return bench::report_failures(measure);
}
