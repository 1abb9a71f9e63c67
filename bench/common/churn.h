// Churn: each thread, on its own stream, replaces a random one of its blocks with a new one.
#ifndef BENCH_COMMON_CHURN_H
#define BENCH_COMMON_CHURN_H

#include "allocators/allocator.h"
#include "common/sizes.h"
#include "common/timing.h"

#include <array>
#include <cstdint>
#include <vector>

namespace bench
{

// Aligned so that neighbouring threads share no cache line.
template <Allocator A>
class alignas(128) Churner
{
  public:
    Churner(A &allocator, unsigned stream) : allocator_(allocator), stream_(stream), steps_(STEPS)
    {
        Random random(stream + 1);
        for (Step &step : steps_) {
            step.slot = random() % SLOTS;
            step.size = log_uniform(random, 256, 4 * MiB);
        }
    }

    void fill()
    {
        for (Block &block : blocks_) {
            block.size = next_step().size;
            block.pointer = allocator_.allocate(block.size, stream_);
        }
    }

    // Gives pairs of a free and an allocation per second. The length is a time and not a count
    // because the allocators' rates lie a thousand times apart.
    double run(double seconds)
    {
        Stopwatch watch;
        double pairs = 0;
        double elapsed = 0;
        while (elapsed < seconds) {
            for (unsigned i = 0; i < PAIRS_PER_CLOCK_READ; i++)
                replace(next_step());
            pairs += PAIRS_PER_CLOCK_READ;
            elapsed = watch.seconds();
        }
        return pairs / elapsed;
    }

    void empty()
    {
        for (const Block &block : blocks_)
            allocator_.free(block.pointer, block.size, stream_);
    }

  private:
    static constexpr unsigned SLOTS = 256;
    // Too many for a branch predictor to learn, few enough to stay in a core's own cache.
    static constexpr unsigned STEPS = 1U << 16;
    static constexpr unsigned PAIRS_PER_CLOCK_READ = 128;

    struct Step {
        uint32_t slot;
        uint32_t size;
    };

    struct Block {
        void *pointer;
        size_t size;
    };

    Step next_step()
    {
        return steps_[position_++ % STEPS];
    }

    void replace(Step step)
    {
        Block &block = blocks_[step.slot];
        allocator_.free(block.pointer, block.size, stream_);
        block = {allocator_.allocate(step.size, stream_), step.size};
    }

    A &allocator_;
    unsigned stream_;
    unsigned position_ = 0;
    std::vector<Step> steps_;
    std::array<Block, SLOTS> blocks_{};
};

// Pairs per second of all threads together.
template <Allocator A>
double churn(A &allocator, unsigned threads)
{
    constexpr double WARM_UP_SECONDS = 0.12;
    constexpr double MEASURED_SECONDS = 0.2;

    std::vector<Churner<A>> churners;
    churners.reserve(threads);
    for (unsigned index = 0; index < threads; index++)
        churners.emplace_back(allocator, index);
    double mean = mean_over_threads(
        threads,
        [&](unsigned index) {
            check(cudaSetDevice(0));
            churners[index].fill();
            churners[index].run(WARM_UP_SECONDS);
        },
        [&](unsigned index) { return churners[index].run(MEASURED_SECONDS); });
    for (auto &churner : churners)
        churner.empty();
    return mean * threads;
}

} // namespace bench

#endif
