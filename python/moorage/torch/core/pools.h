// One device's graph pools, MemPools and tags, and which of them an allocation goes to.
#ifndef MOORAGE_TORCH_CORE_POOLS_H
#define MOORAGE_TORCH_CORE_POOLS_H

#include "history.h"
#include "limit.h"
#include "runtime.h"

#include <moorage/pool.h>

#include <map>
#include <optional>

namespace moorage_torch
{

// A user's own allocator. `alloc` returns NULL when it is out of memory, and neither throws.
struct Source {
    std::function<void *(size_t)> alloc;
    std::function<void(void *)> free;
};

struct Pool {
    PoolId id;                  // {0, 0} for a tag's, and for another's `exempt`
    moor_pool *memory{nullptr}; // a private pool, of `own` if there is one
    int uses = 0;
    std::string tag;
    bool overflow = false; // it helps out when the device's own pool has no more
    bool unsplit = false;
    // For its blocks that are exempt from tags. Its graphs may use them even once they are freed.
    Pool *exempt = nullptr;
    size_t reserved_at_release = 0;
    std::atomic<bool> released{false}; // its uses have ended
    // Its live blocks, and the calls that are using it without the lock.
    std::atomic<size_t> holds{0};

    // Only with a source.
    moor_pool *own = nullptr;
    Source source;
    int device = 0;
    History *history = nullptr;
    Limit *limit = nullptr;
    std::mutex segments_lock; // guards these two; innermost
    std::map<void *, int> segment_order;
    int segments_made = 0;
};

// Keeps a pool from being swept away. An empty one stands for the device's own pool.
struct Unhold {
    void operator()(Pool *pool) const
    {
        pool->holds--;
    }
};
using PoolHold = std::unique_ptr<Pool, Unhold>;

class Pools
{
  public:
    using Filter = std::function<bool(void *stream)>;

    Pools(moor_context *context, const Runtime &runtime, int device, moor_pool *parent,
          History &history)
        : context_(context), runtime_(runtime), device_(device), parent_(parent), history_(history),
          limit_(context, parent)
    {
    }

    // Makes the pool, or counts a further use.
    void acquire(PoolId id, std::optional<Source> source = std::nullopt);
    void release(PoolId id);
    int uses(PoolId id);
    void set_overflow(PoolId id, bool overflow);
    // A pool that has no source yet takes this one, since pages are always shared.
    void set_unsplit(PoolId id, Source source);

    // A route is one more use. It serves a capture, or a thread that uses a MemPool.
    void begin_route(PoolId id, Filter filter);
    void end_route(PoolId id);

    // Unless this is so, every allocation is from the device's own pool.
    bool diverting() const
    {
        return routed_.load(std::memory_order_relaxed) || Tags::any_open();
    }

    PoolHold choose(void *stream)
    {
        return diverting() ? divert(stream) : nullptr;
    }

    Limit &limit()
    {
        return limit_;
    }

    PoolHold get(PoolId id);
    // Newest first. Released ones too, until they are swept.
    std::vector<PoolHold> list();
    // None that has a tag, with which the blocks that it is lent for would sleep.
    std::vector<PoolHold> overflow();

    // Forgets the released pools, of that id or with {0, 0} any, that have no block left, and gives
    // their sources' memory back. Returns what they left to the device's own pool.
    size_t sweep(PoolId id);

  private:
    struct Route {
        Pool *pool;
        Filter filter;
        bool announced; // for a capture that was under way, whoever began it
    };

    Pool *find(PoolId id);
    Pool &require(PoolId id);
    Pool &make(PoolId id, std::optional<Source> source, const std::string &tag = {});
    void give_memory(Pool &pool, std::optional<Source> source);
    Pool &exempt_part(Pool &pool);
    void end_use(Pool &pool);
    Pool &acquire_locked(PoolId id, std::optional<Source> source);
    void await_unused(const Pool &pool);
    bool is_routed(PoolId id) const;
    void announce_capture();
    void announce_capture(Route &route);
    void announce_graph(PoolId id, void *origin);
    size_t remove_route(PoolId id);
    bool is_exempt(void *stream, bool may_sleep) const;
    PoolHold divert(void *stream);

    moor_context *context_;
    Runtime runtime_;
    int device_;
    moor_pool *parent_;
    History &history_;
    Limit limit_;
    std::atomic<bool> routed_{false};

    // Guards the rest, and the pools' plain fields. Filters run under it, and sources never do.
    std::mutex lock_;
    std::vector<std::unique_ptr<Pool>> pools_; // oldest first
    std::vector<Route> routes_;                // likewise
    // The stream on which each graph's capture began, by its pool. That outlasts the first route,
    // which conditional nodes and serving stacks end and begin again.
    std::map<PoolId, void *> origins_;
};

} // namespace moorage_torch

#endif
