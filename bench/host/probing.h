// Timing a short operation on one or two pinned threads, in rounds in which the variants take
// turns.
#ifndef BENCH_HOST_PROBING_H
#define BENCH_HOST_PROBING_H

#include "common/report.h"
#include "common/timing.h"

#include <array>
#include <functional>
#include <sched.h>
#include <system_error>

namespace bench
{

constexpr unsigned ROUNDS = 5;
constexpr size_t PROBES = 250000; // in each thread's list
constexpr size_t BATCH = 5000;    // probes between two readings of the clock
static_assert(PROBES % BATCH == 0);

// A round ends by the clock, so two threads overlap throughout, and a slow machine takes no longer.
struct Effort {
    size_t warm_up_probes;
    double seconds;
};

using Cpus = std::array<int, 2>;

inline Cpus first_and_middle_cpu()
{
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) != 0)
        throw std::system_error(errno, std::generic_category(), "sched_getaffinity");
    std::vector<int> allowed;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &set))
            allowed.push_back(cpu);
    }
    return {allowed.front(), allowed[allowed.size() / 2]};
}

inline void pin_this_thread(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        throw std::system_error(errno, std::generic_category(), "sched_setaffinity");
}

struct Prober {
    int cpu;
    Effort effort;
    std::function<void(size_t first, size_t count)> probe;

    void warm_up() const
    {
        pin_this_thread(cpu);
        probe(PROBES - effort.warm_up_probes, effort.warm_up_probes);
    }

    double nanoseconds_each() const
    {
        Stopwatch watch;
        size_t count = 0;
        for (; watch.seconds() < effort.seconds || count == 0; count += BATCH)
            probe(count % PROBES, BATCH);
        return watch.seconds() * 1e9 / static_cast<double>(count);
    }
};

inline double together(const std::vector<Prober> &probers)
{
    return mean_over_threads(
        probers.size(), [&](unsigned index) { probers[index].warm_up(); },
        [&](unsigned index) { return probers[index].nanoseconds_each(); });
}

inline double each_alone(const std::vector<Prober> &probers)
{
    double sum = 0;
    for (const Prober &prober : probers)
        sum += together({prober});
    return sum / static_cast<double>(probers.size());
}

struct Variant {
    const char *name;
    std::function<double()> measure;
};

// Each round starts one variant later, so that none always runs first.
inline std::vector<Report> rotate_through(const std::vector<Variant> &variants)
{
    std::vector<Report> rounds(ROUNDS);
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t turn = 0; turn < variants.size(); turn++) {
            const Variant &variant = variants[(round + turn) % variants.size()];
            rounds[round].add(variant.name, variant.measure());
        }
    }
    return rounds;
}

} // namespace bench

#endif
