#include "pinned.h"

#include <moorage/host.h>

#include <chrono>

namespace moorage_torch
{
namespace
{

using Hold = std::lock_guard<std::mutex>;
using Clock = std::chrono::steady_clock;

// O_DIRECT wants memory aligned to the disk's sectors, which have 512 bytes or this many.
constexpr size_t LARGE_SECTOR = 4096;

int64_t microseconds_since(Clock::time_point start)
{
    return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start).count();
}

size_t segments_of(moor_pool *pool)
{
    size_t count = 0;
    auto visit = [](void *user, const moor_page *) {
        ++*static_cast<size_t *>(user);
        return 0;
    };
    check(moor_pool_walk_pages(pool, visit, &count));
    return count;
}

} // namespace

// Not the default pool: a child of fork shares its writes to what PyTorch has pinned.
moor_pool *Pinned::pool_on(int device)
{
    Hold hold(lock_);
    if (pools_.at(device) == nullptr) {
        moor_host_options host = MOOR_HOST_OPTIONS_INIT;
        host.flags = MOOR_HOST_INHERITED;
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.kind = MOOR_PINNED;
        options.device = device;
        options.host = &host;
        check(moor_pool_create(heap_.context(), &options, &pools_[device]));
    }
    return pools_[device];
}

void Pinned::count_reserved(PinnedStatistics::Times &times, int64_t microseconds)
{
    size_t reserved = 0;
    for (moor_pool *pool : pools_)
        reserved += pool != nullptr ? stats_of(pool).reserved : 0;
    if (static_cast<int64_t>(reserved) == statistics_.reserved.current)
        return;
    size_t segments = 0;
    for (moor_pool *pool : pools_)
        segments += pool != nullptr ? segments_of(pool) : 0;
    statistics_.reserved.move_to(reserved);
    statistics_.segments.move_to(segments);
    times.total += microseconds;
    times.longest = std::max(times.longest, microseconds);
    times.shortest = times.shortest != 0 ? std::min(times.shortest, microseconds) : microseconds;
    times.count++;
}

void *Pinned::allocate(size_t size, const Stream &current)
{
    void *address = nullptr;
    auto start = Clock::now();
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    options.alignment = size >= LARGE_SECTOR ? LARGE_SECTOR : GRANULE;
    check(moor_alloc_with(pool_on(current.device), size, MOOR_STREAM_IDLE, &options, &address));
    (void)moor_client_count(heap_.client(), MOOR_PINNED, current.device, ptrdiff_t(size));
    Hold hold(lock_);
    Record &record = records_[address] = {address, size, current.device, {}};
    statistics_.blocks.add(1);
    statistics_.requested.add(size);
    count_reserved(statistics_.pinning, microseconds_since(start));
    keep_for_graph(record, current);
    return address;
}

bool Pinned::keep_for_graph(Record &record, const Stream &stream)
{
    if (captures_ == 0)
        return false;
    for (auto &[id, pool] : graph_pools_) {
        if (!pool.filter || !pool.filter(stream))
            continue;
        if (pool.blocks.insert(record.address).second)
            record.owners++;
        record.graphed = true;
        return true;
    }
    return false;
}

bool Pinned::use(const void *pointer, const Stream &stream)
{
    moor_info info = MOOR_INFO_INIT;
    if (pointer == nullptr || moor_lookup(heap_.context(), pointer, 1, &info) != MOOR_OK)
        return false;
    Hold hold(lock_);
    auto found = records_.find(info.base);
    if (found == records_.end())
        return false;
    Record &record = found->second;
    if (keep_for_graph(record, stream))
        return true;
    add_once(record.uses, stream);
    // Now, since a raw handle may be gone by the free.
    if (!heap_.streams().needs_follower(stream, record.device))
        check(moor_use(heap_.context(), record.address, heap_.streams().resolve(stream)));
    return true;
}

void Pinned::disown(void *address, std::vector<Record> &unowned)
{
    auto found = records_.find(address);
    if (found == records_.end())
        throw Error(MOOR_ERR_UNKNOWN_POINTER, "that is no pinned block of PyTorch's");
    if (--found->second.owners != 0)
        return;
    statistics_.blocks.remove(1);
    statistics_.requested.remove(found->second.size);
    unowned.push_back(std::move(found->second));
    records_.erase(found);
}

void Pinned::give_back(const Record &record)
{
    // MOOR_STREAM_IDLE would vouch for the declared uses too.
    moor_stream *last = MOOR_STREAM_IDLE;
    for (const Stream &stream : record.uses) {
        if (heap_.streams().needs_follower(stream, record.device)) {
            last = heap_.streams().follower(stream);
            check(moor_use(heap_.context(), record.address, last));
        } else {
            last = heap_.streams().resolve(stream);
        }
    }
    if (last != MOOR_STREAM_IDLE && Streams::is_borrowed(last))
        last = nullptr;
    (void)moor_client_count(heap_.client(), MOOR_PINNED, record.device, -ptrdiff_t(record.size));
    check(moor_free(heap_.context(), record.address, record.graphed ? MOOR_STREAM_UNKNOWN : last));
}

void Pinned::free(void *address)
{
    std::vector<Record> unowned;
    {
        Hold hold(lock_);
        disown(address, unowned);
    }
    for (const Record &record : unowned)
        give_back(record);
}

void Pinned::empty_cache()
{
    std::unique_lock<std::mutex> hold(lock_);
    std::vector<moor_pool *> pools = pools_;
    hold.unlock();
    auto start = Clock::now();
    for (moor_pool *pool : pools) {
        if (pool != nullptr)
            check_trim(moor_pool_trim(pool, 0));
    }
    hold.lock();
    count_reserved(statistics_.unpinning, microseconds_since(start));
}

void Pinned::begin_capture(PoolId id, Filter filter)
{
    Hold hold(lock_);
    GraphPool &pool = graph_pools_[id];
    if (pool.filter)
        throw Error(MOOR_ERR_BUSY, "already recording to that pinned memory pool");
    pool.filter = std::move(filter);
    pool.graphs++;
    captures_++;
}

void Pinned::end_capture(PoolId id)
{
    Hold hold(lock_);
    auto pool = graph_pools_.find(id);
    if (pool == graph_pools_.end() || !pool->second.filter)
        throw Error(MOOR_ERR_INVALID, "not currently recording to that pinned memory pool");
    pool->second.filter = nullptr;
    captures_--;
}

void Pinned::release_graph(PoolId id)
{
    std::vector<Record> unowned;
    {
        Hold hold(lock_);
        auto pool = graph_pools_.find(id);
        if (pool == graph_pools_.end() || --pool->second.graphs != 0)
            return;
        for (void *address : pool->second.blocks)
            disown(address, unowned);
        captures_ -= pool->second.filter ? 1 : 0;
        graph_pools_.erase(pool);
    }
    for (const Record &record : unowned)
        give_back(record);
}

PinnedStatistics Pinned::statistics()
{
    Hold hold(lock_);
    return statistics_;
}

void Pinned::reset_statistics(Reset what)
{
    Hold hold(lock_);
    PinnedStatistics &all = statistics_;
    for (Count *count : {&all.blocks, &all.requested, &all.segments, &all.reserved})
        reset(*count, what);
    for (PinnedStatistics::Times *times : {&all.pinning, &all.unpinning}) {
        if (what == Reset::PEAKS)
            times->longest = times->shortest = 0;
        else
            times->total = times->count = 0;
    }
}

} // namespace moorage_torch
