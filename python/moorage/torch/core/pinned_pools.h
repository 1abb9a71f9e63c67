// The pools of PyTorch's pinned memory: its usual one, and one for each HostMemPool.
#ifndef MOORAGE_TORCH_CORE_PINNED_POOLS_H
#define MOORAGE_TORCH_CORE_PINNED_POOLS_H

#include "history.h"

#include <moorage/pool.h>

#include <list>

namespace moorage_torch
{

class PinnedPools
{
  public:
    struct Choice {
        PoolId id; // {0, 0} for the usual one
        moor_pool *memory;
    };

    explicit PinnedPools(moor_context *context) : context_(context), pools_(1)
    {
    }

    // With one use.
    void create(PoolId id);
    // These two return false unless it is a pool in use.
    bool retain(PoolId id);
    bool release(PoolId id);
    // With the routes to it. 0 if there is none of that id.
    int uses(PoolId id);

    // A route takes the calling thread's blocks, and ends with the thread at the latest.
    void begin_route(PoolId id);
    void end_route(PoolId id);

    // Routes and captures take turns from one sequence, since the newest of them decides.
    uint64_t next_turn()
    {
        return ++turns_;
    }

    // The calling thread's, unless its route began before that turn.
    Choice choose(int device, uint64_t since);
    std::vector<Choice> list();

  private:
    // A later one takes its place once it is unused and empty, so that none need be destroyed,
    // which a capture would forbid.
    struct HostPool {
        PoolId id;
        int owners = 0;
        int routes = 0;
        std::vector<moor_pool *> on_device;
    };

    struct Route {
        PinnedPools *pools;
        HostPool *pool;
        uint64_t turn;
    };

    struct RoutesOwner;

    HostPool *find(PoolId id);
    static bool is_vacant(const HostPool &pool);
    static std::vector<moor_pool *> drop(HostPool &pool, int HostPool::*count);

    // A thread's other destructors may allocate after its routes have gone.
    static inline thread_local std::vector<Route> *thread_routes_ = nullptr;

    moor_context *context_;
    std::atomic<uint64_t> turns_{0};
    std::mutex lock_;           // guards the pools; innermost
    std::list<HostPool> pools_; // the usual one first
};

} // namespace moorage_torch

#endif
