// bench_lookup blocks|foreign COUNT LEAST MOST: nanoseconds, as each thread sees them, to look up a
// random interior pointer among COUNT entries of log-uniform size. The index is the same on every
// backend, so this uses sim.
#include "common/heap.h"
#include "common/report.h"
#include "common/sizes.h"
#include "common/timing.h"
#include "host/locked_map.h"

#include <moorage/tracker.h>

#include <array>

namespace
{

using namespace bench;

constexpr unsigned ROUNDS = 5;
constexpr size_t PROBES = 250000;
constexpr size_t WARM_UP_PROBES = 50000;

struct Range {
    char *base;
    size_t size;
};

// Carries its right answer, so that checking it costs no cache miss of its own.
struct Probe {
    const char *pointer;
    uint32_t offset;
    uint32_t size;
};

using Probes = std::array<std::vector<Probe>, 2>;

std::vector<Range> allocate_blocks(Heap &heap, const std::vector<size_t> &sizes)
{
    std::vector<Range> ranges;
    ranges.reserve(sizes.size());
    for (size_t size : sizes)
        ranges.push_back({static_cast<char *>(heap.allocate(size, nullptr)), size});
    return ranges;
}

// Moorage never touches a foreign range, so any addresses that no pool has will do.
std::vector<Range> track_ranges(const Heap &heap, const std::vector<size_t> &sizes)
{
    std::vector<Range> ranges;
    uintptr_t address = uintptr_t{1} << 36;
    for (size_t size : sizes) {
        moor_foreign range = MOOR_FOREIGN_INIT;
        range.base = reinterpret_cast<void *>(address);
        range.size = size;
        check(moor_track(heap.context(), &range));
        ranges.push_back({static_cast<char *>(range.base), size});
        address += size;
    }
    return ranges;
}

Probes draw_probes(Random &random, const std::vector<Range> &ranges)
{
    Probes probes;
    for (auto &of_thread : probes) {
        of_thread.resize(PROBES);
        for (Probe &probe : of_thread) {
            Range range = ranges[random() % ranges.size()];
            probe.size = range.size;
            probe.offset = random() % range.size;
            probe.pointer = range.base + probe.offset;
        }
    }
    return probes;
}

template <class Lookup>
double nanoseconds_each(const Probe *probes, size_t count, Lookup lookup)
{
    moor_info info = MOOR_INFO_INIT;
    Stopwatch watch;
    for (const Probe *probe = probes; probe != probes + count; probe++) {
        if (!lookup(probe->pointer, &info) || info.base != probe->pointer - probe->offset ||
            info.size != probe->size || info.offset != probe->offset)
            throw std::runtime_error("a lookup gave a wrong answer");
    }
    return watch.seconds() * 1e9 / static_cast<double>(count);
}

template <class Lookup>
double measure(unsigned threads, const Probes &probes, Lookup lookup)
{
    return mean_over_threads(
        threads,
        [&](unsigned index) {
            nanoseconds_each(&probes[index][PROBES - WARM_UP_PROBES], WARM_UP_PROBES, lookup);
        },
        [&](unsigned index) { return nanoseconds_each(probes[index].data(), PROBES, lookup); });
}

Report compare(bool foreign, size_t count, size_t least, size_t most)
{
    Random random(1);
    std::vector<size_t> sizes(count);
    for (size_t &size : sizes)
        size = log_uniform(random, least, most);
    Heap heap("sim");
    std::vector<Range> ranges = foreign ? track_ranges(heap, sizes) : allocate_blocks(heap, sizes);

    LockedMap map;
    for (Range range : ranges) {
        moor_info info = MOOR_INFO_INIT;
        check(moor_lookup(heap.context(), range.base, range.size, &info));
        map.insert(info);
    }
    auto in_moorage = [context = heap.context()](const void *pointer, moor_info *info) {
        return moor_lookup(context, pointer, 1, info) == MOOR_OK;
    };
    auto in_map = [&map](const void *pointer, moor_info *info) {
        return map.lookup(pointer, 1, info);
    };

    Probes probes = draw_probes(random, ranges);
    std::vector<Report> rounds;
    for (unsigned round = 0; round < ROUNDS; round++) {
        rounds.push_back(Report()
                             .add("moorage_1", measure(1, probes, in_moorage))
                             .add("moorage_2", measure(2, probes, in_moorage))
                             .add("map_1", measure(1, probes, in_map))
                             .add("map_2", measure(2, probes, in_map)));
    }
    return Report().add("rounds", rounds);
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        std::vector<std::string> words(argv + 1, argv + argc);
        if (words.size() != 4 || (words[0] != "blocks" && words[0] != "foreign"))
            throw std::invalid_argument("usage: bench_lookup blocks|foreign COUNT LEAST MOST");
        compare(words[0] == "foreign", std::stoul(words[1]), std::stoul(words[2]),
                std::stoul(words[3]))
            .print();
    });
}
