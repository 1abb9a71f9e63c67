#include "pools.h"

#include "error.h"

#include <moorage/share.h>
#include <moorage/sleep.h>
#include <moorage/stream.h>

#include <algorithm>
#include <thread>
#include <utility>

namespace moorage_torch
{
namespace
{

using Hold = std::lock_guard<std::mutex>;

PoolHold held(Pool &pool)
{
    pool.holds++;
    return PoolHold(&pool);
}

// NCCL registers a pool's segments as it hears of them, and must hear before one goes.
void announce(Pool &pool, Action action, void *base, size_t size)
{
    pool.history->record(
        {action, pool.device, reinterpret_cast<uintptr_t>(base), size, nullptr, pool.id}, nullptr);
}

int take_segment(void *user, void **base, size_t size) noexcept
{
    Pool &pool = *static_cast<Pool *>(user);
    *base = pool.source.alloc(size);
    if (*base == nullptr)
        return 1;
    try {
        if (!pool.limit->admit(*base, size))
            throw std::bad_alloc();
        {
            Hold hold(pool.segments_lock);
            pool.segment_order[*base] = pool.segments_made++;
        }
        announce(pool, Action::SEGMENT_ALLOC, *base, size);
    } catch (const std::exception &) {
        pool.limit->forget(*base);
        pool.source.free(*base);
        return 1;
    }
    return 0;
}

int return_segment(void *user, void *base, size_t size) noexcept
{
    Pool &pool = *static_cast<Pool *>(user);
    try {
        announce(pool, Action::SEGMENT_FREE, base, size);
    } catch (const std::exception &) {
        return 1;
    }
    pool.limit->forget(base);
    pool.source.free(base);
    Hold hold(pool.segments_lock);
    pool.segment_order.erase(base);
    return 0;
}

void apply_tag(Pool &pool, const std::string &tag)
{
    if (tag.empty() || pool.tag == tag)
        return;
    if (!pool.tag.empty())
        throw Error(MOOR_ERR_INVALID, "a pool that sleeps with the tag " + pool.tag +
                                          " cannot be used under the tag " + tag);
    check(moor_pool_tag(pool.memory, tag.c_str()));
    pool.tag = tag;
}

bool has_had_memory(const Pool &pool)
{
    moor_stats stats = stats_of(pool.memory);
    return stats.reserved != 0 || stats.asleep != 0;
}

std::string describe(PoolId id)
{
    return "memory pool (" + std::to_string(id.first) + ", " + std::to_string(id.second) + ")";
}

} // namespace

Pool *Pools::find(PoolId id)
{
    for (const auto &pool : pools_) {
        if (pool->id == id && id != PoolId{} && pool->uses != 0)
            return pool.get();
    }
    return nullptr;
}

Pool &Pools::require(PoolId id)
{
    Pool *pool = find(id);
    if (pool == nullptr)
        throw Error(MOOR_ERR_INVALID, "there is no " + describe(id) + " on this device");
    return *pool;
}

void Pools::give_memory(Pool &pool, std::optional<Source> source)
{
    moor_pool *own = nullptr;
    if (source) {
        moor_source functions = MOOR_SOURCE_INIT;
        functions.alloc_user = take_segment;
        functions.free_user = return_segment;
        functions.user = &pool;
        functions.alignment = MOOR_MIN_ALIGNMENT;
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.device = device_;
        options.policy = MOOR_POLICY_SEGMENTED;
        options.source = &functions;
        check(moor_pool_create(context_, &options, &own));
        pool.source = std::move(*source);
    }
    if (moor_status status =
            moor_private_pool_create(own != nullptr ? own : parent_, &pool.memory)) {
        std::string cause = moor_error_message();
        if (own != nullptr)
            (void)moor_pool_destroy(own, 0);
        throw Error(status, cause);
    }
    pool.own = own;
}

Pool &Pools::make(PoolId id, std::optional<Source> source, const std::string &tag)
{
    auto pool = std::make_unique<Pool>();
    pool->id = id;
    pool->device = device_;
    pool->history = &history_;
    pool->limit = &limit_;
    pools_.reserve(pools_.size() + 1);
    pool->tag = tag;
    if (tag.empty())
        give_memory(*pool, std::move(source));
    else
        check(moor_tagged_pool_create(parent_, tag.c_str(), &pool->memory));
    return *pools_.emplace_back(std::move(pool));
}

Pool &Pools::acquire_locked(PoolId id, std::optional<Source> source)
{
    Pool *pool = find(id);
    if (pool == nullptr)
        pool = &make(id, std::move(source));
    pool->uses++;
    return *pool;
}

void Pools::acquire(PoolId id, std::optional<Source> source)
{
    Hold hold(lock_);
    acquire_locked(id, std::move(source));
}

// Even for a pool with no tag, since it may yet be used under one. One with a source cannot.
Pool &Pools::exempt_part(Pool &pool)
{
    if (pool.own != nullptr)
        return pool;
    if (pool.exempt == nullptr) {
        pool.exempt = &make({}, std::nullopt);
        pool.exempt->uses = 1;
    }
    return *pool.exempt;
}

void Pools::end_use(Pool &pool)
{
    if (--pool.uses != 0)
        return;
    for (Pool *part : {&pool, std::exchange(pool.exempt, nullptr)}) {
        if (part == nullptr)
            continue;
        part->uses = 0;
        part->released = true;
        pool.reserved_at_release += stats_of(part->memory).reserved;
        check(moor_private_pool_release(part->memory));
    }
}

void Pools::release(PoolId id)
{
    Hold hold(lock_);
    end_use(require(id));
}

int Pools::uses(PoolId id)
{
    Hold hold(lock_);
    Pool *pool = find(id);
    return pool != nullptr ? pool->uses : 0;
}

void Pools::set_overflow(PoolId id, bool overflow)
{
    Hold hold(lock_);
    require(id).overflow = overflow;
}

// A thread that reads the statistics holds every pool for a moment. None can begin to meanwhile.
void Pools::await_unused(const Pool &pool)
{
    for (;; std::this_thread::yield()) {
        bool unheld = pool.holds == 0;
        if (is_routed(pool.id) || has_had_memory(pool))
            throw Error(MOOR_ERR_BUSY,
                        "no_split must be set before " + describe(pool.id) + " is used");
        if (unheld)
            return;
    }
}

bool Pools::is_routed(PoolId id) const
{
    return std::any_of(routes_.begin(), routes_.end(),
                       [&](const Route &route) { return route.pool->id == id; });
}

void Pools::set_unsplit(PoolId id, Source source)
{
    Hold hold(lock_);
    Pool &pool = require(id);
    if (pool.own == nullptr) {
        await_unused(pool);
        moor_pool *former = pool.memory;
        give_memory(pool, std::move(source));
        check(moor_private_pool_release(former));
    }
    pool.unsplit = true;
}

// Meanwhile nothing is fenced, so no freed memory changes streams, and no pinned block is reused.
// A copy between devices makes the other's stream join, so that holds for all of them.
void Pools::announce_capture()
{
    for (int device = 0; device < moor_device_count(context_); device++)
        check(moor_device_capture_begin(context_, device));
}

void Pools::announce_capture(Route &route)
{
    announce_capture();
    route.announced = true;
}

void Pools::announce_graph(PoolId id, void *origin)
{
    if (origins_.insert_or_assign(id, origin).second)
        announce_capture();
}

void Pools::begin_route(PoolId id, Filter filter)
{
    Hold hold(lock_);
    if (is_routed(id))
        throw Error(MOOR_ERR_BUSY, "already recording to " + describe(id));
    routes_.reserve(routes_.size() + 1);
    Pool &pool = acquire_locked(id, std::nullopt);
    Route route{&pool, std::move(filter), false};
    try {
        apply_tag(pool, Tags::innermost(runtime_.scopes()));
        // PyTorch does not say which it is, but a graph's filter takes nothing before its capture.
        void *current = runtime_.current_stream(device_);
        if (runtime_.capturing(current))
            announce_capture(route);
        else if (!route.filter(current))
            announce_graph(id, current);
    } catch (...) {
        end_use(pool);
        throw;
    }
    pool.holds++;
    routes_.push_back(std::move(route));
    routed_ = true;
}

// Returns how many announcements end with it. PyTorch ends a route after each graph's capture.
size_t Pools::remove_route(PoolId id)
{
    Hold hold(lock_);
    auto route = std::find_if(routes_.begin(), routes_.end(),
                              [&](const Route &each) { return each.pool->id == id; });
    if (route == routes_.end())
        throw Error(MOOR_ERR_INVALID, "not currently recording to " + describe(id));
    size_t ended = route->announced ? 1 : 0;
    route->pool->holds--;
    routes_.erase(route);
    routed_ = !routes_.empty();
    auto origin = origins_.find(id);
    if (origin != origins_.end() && !runtime_.capturing(origin->second))
        ended += origins_.erase(id);
    return ended;
}

void Pools::end_route(PoolId id)
{
    size_t ended = remove_route(id);
    for (size_t each = 0; each < ended; each++) {
        for (int device = 0; device < moor_device_count(context_); device++)
            check(moor_device_capture_end(context_, device));
    }
}

// The raw memory that a capture takes is scratch, which belongs with its graph.
bool Pools::is_exempt(void *stream, bool may_sleep) const
{
    return Tags::exempt || (Tags::raw && may_sleep && !runtime_.capturing(stream));
}

PoolHold Pools::divert(void *stream)
{
    Hold hold(lock_);
    for (auto route = routes_.rbegin(); route != routes_.rend(); ++route) {
        if (!route->filter(stream))
            continue;
        if (!route->announced && runtime_.capturing(stream))
            announce_capture(*route);
        Pool &pool = *route->pool;
        bool may_sleep = Tags::any_open() || !pool.tag.empty();
        return held(is_exempt(stream, may_sleep) ? exempt_part(pool) : pool);
    }
    bool tagged = Tags::any_open() && !is_exempt(stream, true);
    std::string tag = tagged ? Tags::innermost(runtime_.scopes()) : std::string();
    if (tag.empty())
        return nullptr;
    for (const auto &pool : pools_) {
        if (pool->id == PoolId{} && pool->tag == tag)
            return held(*pool);
    }
    Pool &pool = make({}, std::nullopt, tag);
    pool.uses = 1;
    return held(pool);
}

PoolHold Pools::get(PoolId id)
{
    Hold hold(lock_);
    return held(require(id));
}

std::vector<PoolHold> Pools::list()
{
    std::vector<PoolHold> pools;
    Hold hold(lock_);
    for (auto pool = pools_.rbegin(); pool != pools_.rend(); ++pool)
        pools.push_back(held(**pool));
    return pools;
}

std::vector<PoolHold> Pools::overflow()
{
    std::vector<PoolHold> pools;
    Hold hold(lock_);
    for (const auto &pool : pools_) {
        if (pool->overflow && pool->uses != 0 && pool->tag.empty())
            pools.push_back(held(*pool));
    }
    return pools;
}

size_t Pools::sweep(PoolId id)
{
    size_t left = 0;
    std::vector<std::unique_ptr<Pool>> gone;
    std::vector<PoolHold> trimmed;
    {
        Hold hold(lock_);
        for (auto &pool : pools_) {
            if (pool->uses != 0 || (id != PoolId{} && id != pool->id))
                continue;
            if (pool->own == nullptr)
                left += pool->reserved_at_release;
            // Destroying waits for the device, which a capture forbids.
            if (pool->holds == 0 && (pool->own == nullptr || routes_.empty()))
                gone.push_back(std::move(pool));
            else if (pool->own != nullptr)
                trimmed.push_back(held(*pool));
        }
        pools_.erase(std::remove(pools_.begin(), pools_.end(), nullptr), pools_.end());
    }
    for (const PoolHold &pool : trimmed)
        check_trim(moor_pool_trim(pool->own, 0));
    for (auto &pool : gone) {
        // A capture has begun meanwhile. The library may still call the source.
        if (pool->own != nullptr && moor_pool_destroy(pool->own, 0) == MOOR_ERR_BUSY) {
            Hold hold(lock_);
            pools_.insert(pools_.begin(), std::move(pool));
        }
    }
    return left;
}

} // namespace moorage_torch
