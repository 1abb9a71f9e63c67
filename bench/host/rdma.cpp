// bench_rdma blocks|foreign COUNT: nanoseconds, as each thread sees them, to get the key of a
// random part of one of COUNT cached regions and release it. A hit touches neither the NIC nor the
// memory, so registering only counts, and the blocks are sim's.
#include "common/heap.h"
#include "common/sizes.h"
#include "host/probing.h"
#ifdef BENCH_UCX
#include "host/ucx_cache.h"
#endif

#include <moorage/rdma.h>

namespace
{

using namespace bench;

// Aligned to their size, regions take one entry each in UCX's page table, which is its best case.
constexpr size_t REGION = 64 << 10;
constexpr size_t LENGTH = 4 << 10;
constexpr Effort EFFORT = {PROBES, 0.1};

using Probes = std::array<std::vector<char *>, 2>;

class MoorageCache
{
  public:
    explicit MoorageCache(const Heap &heap)
    {
        moor_nic_options options = MOOR_NIC_OPTIONS_INIT;
        options.register_memory = [](void *self, moor_registration *registration) {
            registration->remote_key = reinterpret_cast<uintptr_t>(registration->base);
            static_cast<MoorageCache *>(self)->registrations++;
            return 0;
        };
        options.deregister_memory = [](void *, const moor_registration *) { return 0; };
        options.user = this;
        options.flags = MOOR_NIC_KEEP_FOREIGN;
        check(moor_nic_open(heap.context(), &options, &nic_));
    }

    uint64_t acquire_and_release(char *pointer, size_t length)
    {
        moor_key key;
        key.struct_size = sizeof key;
        moor_lease *lease = nullptr;
        check(moor_rdma_acquire(nic_, pointer, length, MOOR_ACCESS_READ_WRITE, &key, &lease));
        check(moor_rdma_release(lease));
        return key.remote_key;
    }

    size_t registrations = 0;

  private:
    moor_nic *nic_ = nullptr; // closed with the heap
};

// Neither cache may merge foreign regions, so these have gaps between them.
std::vector<char *> make_regions(Heap &heap, bool foreign, size_t count)
{
    std::vector<char *> regions(count);
    for (size_t i = 0; i < count; i++) {
        regions[i] = foreign ? reinterpret_cast<char *>((uintptr_t{1} << 36) + 2 * i * REGION)
                             : static_cast<char *>(heap.allocate(REGION, nullptr));
    }
    return regions;
}

// Both threads draw from all regions.
Probes draw_probes(const std::vector<char *> &regions)
{
    Random random(1);
    Probes probes;
    for (auto &of_thread : probes) {
        of_thread.resize(PROBES);
        for (char *&probe : of_thread) {
            probe = regions[random() % regions.size()];
            probe += random() % (REGION - LENGTH);
        }
    }
    return probes;
}

// Fills the cache, and adds its two variants. A key is its registration's first address.
template <class Cache>
void enter(std::vector<Variant> &variants, std::array<const char *, 2> names, Cache &cache,
           const std::vector<char *> &regions, const Probes &probes)
{
    for (char *region : regions)
        cache.acquire_and_release(region, REGION);

    std::vector<Prober> probers;
    for (int cpu : first_and_middle_cpu()) {
        auto hit = [&cache, all = probes[probers.size()].data(),
                    filled = cache.registrations](size_t first, size_t count) {
            for (char *const *probe = all + first; probe != all + first + count; probe++) {
                auto address = reinterpret_cast<uintptr_t>(*probe);
                if (cache.acquire_and_release(*probe, LENGTH) != address - address % REGION)
                    throw std::runtime_error("a cache gave another region's key");
            }
            if (cache.registrations != filled)
                throw std::runtime_error("a cache missed");
        };
        probers.push_back({cpu, EFFORT, hit});
    }
    variants.push_back({names[0], [probers] { return each_alone(probers); }});
    variants.push_back({names[1], [probers] { return together(probers); }});
}

Report compare(bool foreign, size_t count)
{
    Heap heap("sim");
    std::vector<char *> regions = make_regions(heap, foreign, count);
    Probes probes = draw_probes(regions);
    std::vector<Variant> variants;
    Report report;

    MoorageCache ours(heap);
    enter(variants, {"moorage_1", "moorage_2"}, ours, regions, probes);
#ifdef BENCH_UCX
    UcxCache theirs;
    enter(variants, {"ucx_1", "ucx_2"}, theirs, regions, probes);
    report.add("ucx", BENCH_UCX);
#endif
    Cpus cpus = first_and_middle_cpu();
    report.add("cpus", std::vector<int>(cpus.begin(), cpus.end()));
    return report.add("rounds", rotate_through(variants));
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        std::vector<std::string> words(argv + 1, argv + argc);
        if (words.size() != 2 || (words[0] != "blocks" && words[0] != "foreign") ||
            std::stoul(words[1]) == 0)
            throw std::invalid_argument("usage: bench_rdma blocks|foreign COUNT");
        compare(words[0] == "foreign", std::stoul(words[1])).print();
    });
}
