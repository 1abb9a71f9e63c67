// bench_fixed TRACE: the smallest region in which a fixed pool serves the trace on one stream, and
// the smallest in which exact best fit does. Both round sizes to 256 bytes.
#include "common/heap.h"
#include "common/report.h"
#include "common/trace_file.h"

#include <moorage/pool.h>

#include <algorithm>
#include <map>
#include <set>

namespace
{

size_t rounded(size_t size)
{
    return (size + MOOR_MIN_ALIGNMENT - 1) / MOOR_MIN_ALIGNMENT * MOOR_MIN_ALIGNMENT;
}

// The smallest hole that fits, and of those the lowest.
class BestFit
{
  public:
    explicit BestFit(size_t region)
    {
        add(0, region);
    }

    bool allocate(size_t size, size_t &start)
    {
        auto best = by_size_.lower_bound({size, 0});
        if (best == by_size_.end())
            return false;
        start = best->second;
        size_t rest = remove(by_start_.find(start)) - size;
        if (rest != 0)
            add(start + size, rest);
        return true;
    }

    void free(size_t size, size_t start)
    {
        if (auto after = by_start_.find(start + size); after != by_start_.end())
            size += remove(after);
        if (auto before = by_start_.lower_bound(start);
            before != by_start_.begin() && (--before, before->first + before->second == start)) {
            start = before->first;
            size += remove(before);
        }
        add(start, size);
    }

  private:
    void add(size_t start, size_t size)
    {
        by_start_.emplace(start, size);
        by_size_.emplace(size, start);
    }

    size_t remove(std::map<size_t, size_t>::iterator hole)
    {
        size_t size = hole->second;
        by_size_.erase({size, hole->first});
        by_start_.erase(hole);
        return size;
    }

    std::map<size_t, size_t> by_start_;
    std::set<std::pair<size_t, size_t>> by_size_;
};

// Over addresses with no memory behind them, which a pool never touches.
class FixedPool
{
  public:
    explicit FixedPool(size_t region)
    {
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.base = reinterpret_cast<void *>(uintptr_t{1} << 54);
        options.size = region;
        bench::check(moor_pool_create(heap_.context(), &options, &pool_));
    }

    bool allocate(size_t size, size_t &start)
    {
        void *block = nullptr;
        moor_status status = moor_alloc(pool_, size, nullptr, &block);
        if (status != MOOR_ERR_OUT_OF_MEMORY)
            bench::check(status);
        start = reinterpret_cast<size_t>(block);
        return status == MOOR_OK;
    }

    void free(size_t /*size*/, size_t start)
    {
        heap_.free(reinterpret_cast<void *>(start), nullptr);
    }

  private:
    bench::Heap heap_{"host"};
    moor_pool *pool_ = nullptr;
};

template <class Allocator>
bool completes(const bench::TraceFile &trace, size_t region)
{
    Allocator allocator(region);
    std::vector<size_t> starts(trace->slot_count);
    return std::ranges::all_of(trace.events(), [&](const trace_event &event) {
        if (event.action == TRACE_ALLOCATE)
            return allocator.allocate(rounded(event.size), starts[event.slot]);
        allocator.free(rounded(event.size), starts[event.slot]);
        return true;
    });
}

// Best fit can fail in a region and succeed in a smaller one, so bisection would not do.
template <class Allocator>
size_t smallest_region(const bench::TraceFile &trace)
{
    size_t step = rounded(trace->peak_live_bytes / 1000 + 1);
    size_t region = rounded(trace->peak_live_bytes);
    while (!completes<Allocator>(trace, region))
        region += step;
    return region;
}

} // namespace

int main(int argc, char **argv)
{
    return bench::report_failures([&] {
        if (argc != 2)
            throw std::invalid_argument("usage: bench_fixed TRACE");
        bench::TraceFile trace(argv[1]);
        bench::Report()
            .add("peak_live", trace->peak_live_bytes)
            .add("moorage", smallest_region<FixedPool>(trace))
            .add("best_fit", smallest_region<BestFit>(trace))
            .print();
    });
}
