// Nanoseconds a call while threads do nothing but allocate and free, each on its own stream of sim.
// A process records or does not, so each case is one run.
//   bench_recording THREADS [FILE]   with FILE, recorded there
#include "common/heap.h"
#include "common/report.h"
#include "common/sizes.h"
#include "common/timing.h"

#include <moorage/stream.h>

#include <cstdlib>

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

double nanoseconds_a_call(unsigned threads)
{
    Heap heap("sim");
    std::vector<Churn> churns;
    for (unsigned index = 0; index < threads; index++)
        churns.emplace_back(heap, index + 1);
    return mean_over_threads(
        threads, [&](unsigned index) { churns[index].run(PAIRS / 10); },
        [&](unsigned index) {
            Stopwatch watch;
            churns[index].run(PAIRS);
            return watch.seconds() * 1e9 / (2 * PAIRS);
        });
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        if (argc != 2 && argc != 3)
            throw std::invalid_argument("expected THREADS [FILE]");
        if (argc == 3 && setenv("MOORAGE_TRACE", argv[2], 1) != 0)
            throw std::runtime_error("cannot set MOORAGE_TRACE");
        double time = nanoseconds_a_call(static_cast<unsigned>(std::stoul(argv[1])));
        Report().add("ns", time).add("calls", 2 * PAIRS).print();
    });
}
