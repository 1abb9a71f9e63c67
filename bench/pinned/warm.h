// A warm allocation and free of pinned memory, the same way for every allocator.
#ifndef BENCH_PINNED_WARM_H
#define BENCH_PINNED_WARM_H

#include "common/device.h"
#include "common/report.h"
#include "common/sizes.h"
#include "common/timing.h"

#include <algorithm>

namespace bench
{

// The median of some rounds, after as many again in which the cache fills.
template <class Pair>
double nanoseconds_a_pair(Pair pair)
{
    constexpr int ROUNDS = 9;
    constexpr int PAIRS = 5000;
    std::vector<double> rounds;
    for (int round = -ROUNDS; round < ROUNDS; round++) {
        Stopwatch watch;
        for (int i = 0; i < PAIRS; i++)
            pair();
        if (round >= 0)
            rounds.push_back(watch.seconds() * 1e9 / PAIRS);
        check(cudaDeviceSynchronize());
    }
    std::sort(rounds.begin(), rounds.end());
    return rounds[ROUNDS / 2];
}

// `unused(size)` allocates and frees. `used(size)` also declares a stream's use in between.
template <class Unused, class Used>
void report_warm(Unused unused, Used used)
{
    for (size_t size : {4 * KiB, MiB, 64 * MiB}) {
        Report()
            .add("size", size)
            .add("unused", nanoseconds_a_pair([&] { unused(size); }))
            .add("used", nanoseconds_a_pair([&] { used(size); }))
            .print();
    }
}

} // namespace bench

#endif
