#include "pinned_pools.h"

#include "error.h"

#include <moorage/host.h>

#include <algorithm>
#include <utility>

namespace moorage_torch
{
namespace
{

using Hold = std::lock_guard<std::mutex>;

void trim(const std::vector<moor_pool *> &pools)
{
    for (moor_pool *pool : pools) {
        if (pool != nullptr)
            check_trim(moor_pool_trim(pool, 0));
    }
}

} // namespace

// It calls no driver, so what the pool has cached waits for empty_cache.
struct PinnedPools::RoutesOwner {
    ~RoutesOwner()
    {
        std::unique_ptr<std::vector<Route>> routes(std::exchange(thread_routes_, nullptr));
        for (const Route &route : *routes) {
            Hold hold(route.pools->lock_);
            route.pool->routes--;
        }
    }
};

PinnedPools::HostPool *PinnedPools::find(PoolId id)
{
    for (HostPool &pool : pools_) {
        if (pool.id == id && pool.owners + pool.routes != 0)
            return &pool;
    }
    return nullptr;
}

bool PinnedPools::is_vacant(const HostPool &pool)
{
    return pool.owners + pool.routes == 0 &&
           std::all_of(pool.on_device.begin(), pool.on_device.end(), [](moor_pool *memory) {
               return memory == nullptr || stats_of(memory).reserved == 0;
           });
}

void PinnedPools::create(PoolId id)
{
    Hold hold(lock_);
    if (id == PoolId{} || find(id) != nullptr)
        throw Error(MOOR_ERR_INVALID, "there is a pinned memory pool with that id already");
    auto vacant = std::find_if(std::next(pools_.begin()), pools_.end(), is_vacant);
    HostPool &pool = vacant != pools_.end() ? *vacant : pools_.emplace_back();
    pool.id = id;
    pool.owners = 1;
}

bool PinnedPools::retain(PoolId id)
{
    Hold hold(lock_);
    HostPool *pool = find(id);
    if (pool == nullptr || pool->owners == 0)
        return false;
    pool->owners++;
    return true;
}

// Returns what is to be trimmed.
std::vector<moor_pool *> PinnedPools::drop(HostPool &pool, int HostPool::*count)
{
    --(pool.*count);
    return pool.owners + pool.routes == 0 ? pool.on_device : std::vector<moor_pool *>();
}

bool PinnedPools::release(PoolId id)
{
    std::unique_lock<std::mutex> hold(lock_);
    HostPool *pool = find(id);
    if (pool == nullptr || pool->owners == 0)
        return false;
    std::vector<moor_pool *> unused = drop(*pool, &HostPool::owners);
    hold.unlock();
    trim(unused);
    return true;
}

int PinnedPools::uses(PoolId id)
{
    Hold hold(lock_);
    HostPool *pool = find(id);
    return pool != nullptr ? pool->owners + pool->routes : 0;
}

void PinnedPools::begin_route(PoolId id)
{
    if (thread_routes_ == nullptr) {
        thread_routes_ = new std::vector<Route>;
        thread_local RoutesOwner owner;
    }
    Hold hold(lock_);
    HostPool *pool = find(id);
    if (pool == nullptr || pool->owners == 0)
        throw Error(MOOR_ERR_INVALID, "that is not a live HostMemPool");
    thread_routes_->push_back({this, pool, next_turn()});
    pool->routes++;
}

void PinnedPools::end_route(PoolId id)
{
    std::unique_lock<std::mutex> hold(lock_);
    if (thread_routes_ == nullptr || thread_routes_->empty() ||
        thread_routes_->back().pool->id != id)
        throw Error(MOOR_ERR_INVALID, "that is not the innermost HostMemPool of this thread");
    HostPool &pool = *thread_routes_->back().pool;
    thread_routes_->pop_back();
    std::vector<moor_pool *> unused = drop(pool, &HostPool::routes);
    hold.unlock();
    trim(unused);
}

PinnedPools::Choice PinnedPools::choose(int device, uint64_t since)
{
    bool routed = thread_routes_ != nullptr && !thread_routes_->empty() &&
                  thread_routes_->back().turn > since;
    Hold hold(lock_);
    HostPool &pool = routed ? *thread_routes_->back().pool : pools_.front();
    pool.on_device.resize(moor_device_count(context_));
    moor_pool *&memory = pool.on_device.at(device);
    if (memory == nullptr) {
        // Not the default pool: a child of fork shares its writes to what PyTorch has pinned.
        moor_host_options host = MOOR_HOST_OPTIONS_INIT;
        host.flags = MOOR_HOST_INHERITED;
        // Programs have one for each NUMA node, and use it from threads that run there.
        host.placement = routed ? MOOR_PLACE_ANYWHERE : MOOR_PLACE_DEFAULT;
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.kind = MOOR_PINNED;
        options.device = device;
        options.host = &host;
        check(moor_pool_create(context_, &options, &memory));
    }
    return {pool.id, memory};
}

std::vector<PinnedPools::Choice> PinnedPools::list()
{
    std::vector<Choice> all;
    Hold hold(lock_);
    for (const HostPool &pool : pools_) {
        for (moor_pool *memory : pool.on_device) {
            if (memory != nullptr)
                all.push_back({pool.id, memory});
        }
    }
    return all;
}

} // namespace moorage_torch
