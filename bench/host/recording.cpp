// Nanoseconds a call while threads do nothing but allocate and free, each on its own stream of sim.
// A process records or does not, so each case is one run.
//   bench_recording THREADS [FILE]   with FILE, recorded there
#include "common/heap.h"
#include "common/report.h"
#include "common/sizes.h"
#include "common/timing.h"

#include <moorage/stream.h>

#include <atomic>
#include <cstdlib>
#include <ctime>

namespace
{

using namespace bench;

constexpr size_t LIVE = 256;
constexpr size_t SIZES = 4093;
constexpr size_t PAIRS = 1'000'000;

class Churn
{
  public:
    Churn(Heap &heap, unsigned seed) : heap_(heap)
    {
        Random random(seed);
        check(moor_stream_create(heap.context(), 0, &stream_));
        for (size_t &size : sizes_)
            size = log_uniform(random, 256, 64 * KiB);
    }

    void run(size_t pairs)
    {
        for (size_t i = 0; i < pairs; i++) {
            void *&block = blocks_[i % LIVE];
            heap_.free(block, stream_);
            block = heap_.allocate(sizes_[i % SIZES], stream_);
        }
    }

  private:
    Heap &heap_;
    moor_stream *stream_ = nullptr;
    std::vector<size_t> sizes_ = std::vector<size_t>(SIZES);
    std::vector<void *> blocks_ = std::vector<void *>(LIVE);
};

double thread_seconds()
{
    timespec now{};
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

Report measure(unsigned threads)
{
    constexpr double to_ns_a_call = 1e9 / (2 * PAIRS);
    Heap heap("sim");
    // Or each call would ask the model about captures, and threads would queue on its lock.
    check(moor_set_captures_announced(heap.context(), 1));
    std::vector<Churn> churns;
    for (unsigned index = 0; index < threads; index++)
        churns.emplace_back(heap, index + 1);
    std::atomic<double> cpu_seconds = 0;
    double seconds = mean_over_threads(
        threads, [&](unsigned index) { churns[index].run(PAIRS / 10); },
        [&](unsigned index) {
            Stopwatch watch;
            double before = thread_seconds();
            churns[index].run(PAIRS);
            cpu_seconds += thread_seconds() - before;
            return watch.seconds();
        });
    return Report()
        .add("ns", seconds * to_ns_a_call)
        .add("cpu_ns", cpu_seconds / threads * to_ns_a_call)
        .add("calls", 2 * PAIRS);
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        if (argc != 2 && argc != 3)
            throw std::invalid_argument("expected THREADS [FILE]");
        if (argc == 3 && setenv("MOORAGE_TRACE", argv[2], 1) != 0)
            throw std::runtime_error("cannot set MOORAGE_TRACE");
        measure(static_cast<unsigned>(std::stoul(argv[1]))).print();
    });
}
