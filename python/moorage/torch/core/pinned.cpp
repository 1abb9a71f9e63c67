#include "pinned.h"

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

} // namespace

void Pinned::count_reserved(PinnedStatistics::Times &times, int64_t microseconds)
{
    size_t reserved = 0;
    std::vector<PinnedPools::Choice> pools = pools_.list();
    for (const auto &pool : pools)
        reserved += stats_of(pool.memory).reserved;
    if (static_cast<int64_t>(reserved) == statistics_.reserved.current)
        return;
    size_t segments = 0;
    for (const auto &pool : pools)
        segments += pages_of(pool.memory).size();
    statistics_.reserved.move_to(reserved);
    statistics_.segments.move_to(segments);
    times.total += microseconds;
    times.longest = std::max(times.longest, microseconds);
    times.shortest = times.shortest != 0 ? std::min(times.shortest, microseconds) : microseconds;
    times.count++;
}

void *Pinned::take_new(const PinnedPools::Choice &pool, size_t size, const Stream &current)
{
    void *address = nullptr;
    auto start = Clock::now();
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    options.alignment = size >= LARGE_SECTOR ? LARGE_SECTOR : GRANULE;
    check(moor_alloc_with(pool.memory, size, MOOR_STREAM_IDLE, &options, &address));
    (void)moor_client_count(heap_.client(), MOOR_PINNED, current.device, ptrdiff_t(size));
    Hold hold(lock_);
    Record &record = records_[address] = {address, size, current.device, pool.id, {}};
    statistics_.blocks.add(1);
    statistics_.requested.add(size);
    count_reserved(statistics_.pinning, microseconds_since(start));
    if (auto *capture = capture_on(current)) {
        keep_for_graph(record, capture->second);
        record.capture = capture->first;
    }
    return address;
}

void *Pinned::take_spare(GraphPool &graphs, PoolId pool, size_t size)
{
    auto spare = graphs.spare.extract({pool, size});
    if (!spare)
        return nullptr;
    Record &record = records_.at(spare.mapped());
    record.owners++;
    record.allocated = true;
    return record.address;
}

void *Pinned::allocate(size_t size, const Stream &current)
{
    std::unique_lock<std::mutex> hold(lock_);
    auto *capture = capture_on(current);
    auto pool = pools_.choose(current.device, capture != nullptr ? capture->second.turn : 0);
    void *spare = capture != nullptr ? take_spare(capture->second, pool.id, size) : nullptr;
    hold.unlock();
    void *address = spare != nullptr ? spare : take_new(pool, size, current);
    if (history_.wanted())
        note_allocated({address, size, pool.id}, spare == nullptr);
    return address;
}

Pinned::GraphPools::value_type *Pinned::capture_on(const Stream &stream)
{
    if (captures_ == 0)
        return nullptr;
    for (auto &pool : graph_pools_) {
        if (pool.second.filter && pool.second.filter(stream))
            return &pool;
    }
    return nullptr;
}

void Pinned::keep_for_graph(Record &record, GraphPool &pool)
{
    if (pool.blocks.insert(record.address).second)
        record.owners++;
    record.graphed = true;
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
    record.capture = {};
    if (auto *capture = capture_on(stream)) {
        keep_for_graph(record, capture->second);
        return true;
    }
    add_once(record.uses, stream);
    // Now, since a raw handle may be gone by the free.
    if (!heap_.streams().needs_follower(stream, record.device))
        check(moor_use(heap_.context(), record.address, heap_.streams().resolve(stream)));
    return true;
}

void Pinned::disown(Record &record, std::vector<Record> &unowned)
{
    if (--record.owners != 0)
        return;
    statistics_.blocks.remove(1);
    statistics_.requested.remove(record.size);
    unowned.push_back(std::move(records_.extract(record.address).mapped()));
}

void Pinned::give_back(const Record &record)
{
    note(Action::SEGMENT_FREE, record.noted(), nullptr);
    // MOOR_STREAM_IDLE would vouch for the declared uses too. PyTorch knows nothing of those that
    // Moorage's own copies declare.
    moor_info info = MOOR_INFO_INIT;
    (void)moor_lookup(heap_.context(), record.address, 0, &info);
    moor_stream *last = (info.traits & MOOR_TRAIT_USED) != 0 ? nullptr : MOOR_STREAM_IDLE;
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
    Context freed = history_.wanted() ? history_.gather(Detail::FREES) : nullptr;
    Context allocated = history_.forget(address);
    std::vector<Record> unowned;
    {
        Hold hold(lock_);
        auto found = records_.find(address);
        if (found == records_.end() || !found->second.allocated)
            throw Error(MOOR_ERR_UNKNOWN_POINTER, "that is no pinned block of PyTorch's");
        Record &record = found->second;
        note_freed(record.noted(), freed ? freed : allocated);
        if (record.capture != PoolId{})
            graph_pools_.at(record.capture).spare.insert({{record.pool, record.size}, address});
        record.allocated = false;
        disown(record, unowned);
    }
    for (const Record &record : unowned)
        give_back(record);
}

void Pinned::empty_cache()
{
    auto start = Clock::now();
    for (const auto &pool : pools_.list())
        check_trim(moor_pool_trim(pool.memory, 0));
    Hold hold(lock_);
    count_reserved(statistics_.unpinning, microseconds_since(start));
}

void Pinned::begin_capture(PoolId id, Filter filter)
{
    if (pools_.uses(id) != 0)
        throw Error(MOOR_ERR_INVALID, "a HostMemPool cannot be used as a graph capture pool");
    Hold hold(lock_);
    GraphPool &pool = graph_pools_[id];
    if (pool.filter)
        throw Error(MOOR_ERR_BUSY, "already recording to that pinned memory pool");
    pool.filter = std::move(filter);
    pool.turn = pools_.next_turn();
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

int Pinned::uses(PoolId id)
{
    Hold hold(lock_);
    auto pool = graph_pools_.find(id);
    return pool != graph_pools_.end() ? pool->second.graphs : pools_.uses(id);
}

void Pinned::release(PoolId id)
{
    if (pools_.release(id))
        return;
    std::vector<Record> unowned;
    {
        Hold hold(lock_);
        auto pool = graph_pools_.find(id);
        if (pool == graph_pools_.end() || --pool->second.graphs != 0)
            return;
        for (void *address : pool->second.blocks) {
            Record &record = records_.at(address);
            record.capture = {};
            disown(record, unowned);
        }
        captures_ -= pool->second.filter ? 1 : 0;
        graph_pools_.erase(pool);
    }
    for (const Record &record : unowned)
        give_back(record);
}

PinnedStatistics Pinned::statistics()
{
    Hold hold(lock_);
    // A HostMemPool is trimmed as its last use ends.
    count_reserved(statistics_.unpinning, 0);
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
