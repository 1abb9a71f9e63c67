// bench_lookup BACKEND device|host|foreign COUNT LEAST MOST: nanoseconds, as each thread sees them,
// to look up a random interior pointer among COUNT entries of log-uniform size. Those are blocks of
// the default pool of that kind, or tracked ranges.
#include "common/heap.h"
#include "common/report.h"
#include "common/sizes.h"
#include "host/locked_map.h"
#include "host/probing.h"

#include <moorage/tracker.h>

#include <array>

namespace
{

using namespace bench;

constexpr Effort MOORAGE_EFFORT = {PROBES, 0.06};
constexpr Effort MAP_EFFORT = {PROBES / 5, 0.03};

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

// One list for each reader.
using Probes = std::array<std::vector<Probe>, 2>;

struct Layout {
    std::string backend;
    std::string entries;
};

std::vector<Range> allocate_blocks(const Heap &heap, moor_kind kind,
                                   const std::vector<size_t> &sizes)
{
    moor_pool *pool = nullptr;
    check(moor_pool_default(heap.context(), kind, 0, &pool));
    std::vector<Range> ranges;
    ranges.reserve(sizes.size());
    for (size_t size : sizes) {
        void *block = nullptr;
        check(moor_alloc(pool, size, nullptr, &block));
        ranges.push_back({static_cast<char *>(block), size});
    }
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

// The same arguments give the same blocks and the same probes, wherever the blocks come to lie.
struct Population {
    Population(const Layout &layout, const std::vector<size_t> &sizes, Random random)
        : heap(layout.backend.c_str()),
          ranges(layout.entries == "foreign"
                     ? track_ranges(heap, sizes)
                     : allocate_blocks(heap, layout.entries == "host" ? MOOR_HOST : MOOR_DEVICE,
                                       sizes)),
          probes(draw_probes(random, ranges))
    {
    }

    Heap heap;
    std::vector<Range> ranges;
    Probes probes;
};

template <class Lookup>
Prober reader_of(int cpu, const std::vector<Probe> &probes, Effort effort, Lookup lookup)
{
    auto look_up = [all = probes.data(), lookup](size_t first, size_t count) {
        moor_info info = MOOR_INFO_INIT;
        for (const Probe *probe = all + first; probe != all + first + count; probe++) {
            if (!lookup(probe->pointer, &info) || info.base != probe->pointer - probe->offset ||
                info.size != probe->size || info.offset != probe->offset)
                throw std::runtime_error("a lookup gave a wrong answer");
        }
    };
    return {cpu, effort, look_up};
}

Report compare(const Layout &layout, size_t count, size_t least, size_t most)
{
    Random random(1);
    std::vector<size_t> sizes(count);
    for (size_t &size : sizes)
        size = log_uniform(random, least, most);
    Population original(layout, sizes, random);
    Population twin(layout, sizes, random);

    LockedMap map;
    for (Range range : original.ranges) {
        moor_info info = MOOR_INFO_INIT;
        check(moor_lookup(original.heap.context(), range.base, range.size, &info));
        map.insert(info);
    }

    Cpus cpus = first_and_middle_cpu();
    auto moorage_reader = [&](size_t index, const Population &population) {
        auto lookup = [context = population.heap.context()](const void *pointer, moor_info *info) {
            return moor_lookup(context, pointer, 1, info) == MOOR_OK;
        };
        return reader_of(cpus[index], population.probes[index], MOORAGE_EFFORT, lookup);
    };
    auto map_reader = [&](size_t index) {
        auto lookup = [&map](const void *pointer, moor_info *info) {
            return map.lookup(pointer, 1, info);
        };
        return reader_of(cpus[index], original.probes[index], MAP_EFFORT, lookup);
    };
    std::vector sharing{moorage_reader(0, original), moorage_reader(1, original)};
    // The control: these share nothing, so whatever they lose to each other is the machine's doing.
    std::vector apart{moorage_reader(0, original), moorage_reader(1, twin)};
    std::vector in_map{map_reader(0), map_reader(1)};

    std::vector<Report> rounds = rotate_through({
        {"moorage_1", [&] { return each_alone(sharing); }},
        {"moorage_2", [&] { return together(sharing); }},
        {"moorage_2_apart", [&] { return together(apart); }},
        {"map_1", [&] { return each_alone(in_map); }},
        {"map_2", [&] { return together(in_map); }},
    });
    return Report().add("cpus", std::vector<int>(cpus.begin(), cpus.end())).add("rounds", rounds);
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        std::vector<std::string> words(argv + 1, argv + argc);
        if (words.size() != 5 ||
            (words[1] != "device" && words[1] != "host" && words[1] != "foreign"))
            throw std::invalid_argument(
                "usage: bench_lookup BACKEND device|host|foreign COUNT LEAST MOST");
        compare({words[0], words[1]}, std::stoul(words[2]), std::stoul(words[3]),
                std::stoul(words[4]))
            .print();
    });
}
