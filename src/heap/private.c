/* Private pools. Graphs may be launched on any stream, so what they use is given up only once all
 * the work has finished that was on the device when the last reference went. */
#include "heap/heap.h"

#include "base/meta.h"
#include "base/rover.h"
#include "base/status.h"
#include "heap/wait.h"

#include <stdio.h>

static void withhold(moor_stream *graphs, bool withheld)
{
    mr_mutex_lock(&graphs->lock);
    graphs->withheld = withheld;
    mr_mutex_unlock(&graphs->lock);
}

/* Whether a pending block would have to wait for the pool's next release too. */
static bool is_awaited(moor_pool *pool)
{
    return MR_LOAD(pool->graphs->refs) > 1 && !mr_stream_fenced(pool->graphs, pool->seal);
}

static bool is_reusable(void *item, void *user)
{
    moor_pool *pool = item;
    (void)user;
    return pool->refs == 0 && mr_pool_next_arena(pool, NULL) == NULL && pool->sparse == NULL &&
           pool->sleep_state == NULL && !is_awaited(pool);
}

static moor_status obtain(mr_heap *heap, const char *tag, moor_pool **found)
{
    moor_pool *pool =
        mr_rover_find(&heap->rovers.private_pools,
                      (mr_search){heap->private_pools, heap->private_count,
                                  offsetof(moor_pool, next_private), is_reusable, NULL});
    if (pool == NULL) {
        pool = mr_meta_alloc(sizeof *pool);
        if (pool == NULL || mr_device_timeline(heap->device, &pool->graphs) != MOOR_OK) {
            mr_meta_free(pool);
            return MOOR_ERR_OUT_OF_MEMORY;
        }
        pool->heap = heap;
        pool->slot = heap->pool.slot;
        pool->large_from = heap->pool.large_from;
        pool->next_private = heap->private_pools;
        MR_STORE(heap->private_pools, pool);
        heap->private_count++;
    }
    withhold(pool->graphs, true);
    mr_pool_set_tag(pool, tag != NULL ? tag : "");
    pool->for_tag = tag != NULL;
    pool->captures_seen = MR_LOAD(heap->device->captures_seen);
    MR_STORE(pool->seal, mr_stream_now(pool->graphs));
    MR_STORE(pool->peak_reserved, 0);
    MR_STORE(pool->refs, 1);
    *found = pool;
    return MOOR_OK;
}

moor_status mr_private_create(mr_heap *heap, const char *tag, moor_pool **pool)
{
    if (MR_LOAD(heap->device) == NULL)
        return mr_fail(MOOR_ERR_BAD_DEVICE, "a private pool needs a parent with a device");
    if (heap->policy->claim != NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "a symmetric pool cannot set memory aside for graphs");
    mr_mutex_lock(&heap->lock);
    moor_status status = obtain(heap, tag, pool);
    mr_mutex_unlock(&heap->lock);
    return status;
}

/* Misses pass them over while the pool is referenced. */
static void watch_arenas(const moor_pool *pool)
{
    for (mr_arena *arena = NULL; (arena = mr_pool_next_arena(pool, arena)) != NULL;) {
        mr_arena_lock(arena);
        mr_arena_watch_memory(arena);
        mr_arena_unlock(arena);
    }
}

moor_status mr_private_ref(moor_pool *pool, int change)
{
    if (!mr_pool_is_private(pool))
        return mr_fail(MOOR_ERR_INVALID, "that is not a private pool");
    moor_status status = MOOR_OK;
    size_t unfenced = 0;
    mr_mutex_lock(&pool->heap->lock);
    if (pool->refs == 0) {
        status = mr_fail(MOOR_ERR_INVALID, "the private pool has been released");
    } else {
        MR_STORE(pool->refs, pool->refs + (size_t)change);
        if (pool->refs == 0) {
            watch_arenas(pool);
            withhold(pool->graphs, false);
            mr_stream_fence(pool->graphs, true);
            if (mr_stream_needs_sync(pool->graphs, pool->seal))
                unfenced = mr_max(pool->reserved, MR_LEAST_UNFENCED_ARENA);
        }
    }
    mr_mutex_unlock(&pool->heap->lock);
    if (unfenced != 0)
        mr_heap_left_unfenced(pool->heap, unfenced);
    return status;
}

bool mr_heap_serves_graphs(mr_heap *heap)
{
    bool serves = false;
    mr_mutex_lock(&heap->lock);
    for (const moor_pool *pool = heap->private_pools; pool != NULL; pool = pool->next_private)
        serves |= pool->refs != 0;
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next)
        serves |= MR_LOAD(arena->stream->type) == MR_STREAM_GRAPH && mr_arena_sealed(arena);
    mr_mutex_unlock(&heap->lock);
    return serves;
}

static bool any_pool(mr_heap *heap, bool asleep)
{
    bool found = false;
    mr_mutex_lock(&heap->lock);
    for (const moor_pool *pool = &heap->pool; pool != NULL; pool = mr_pool_next(pool))
        found |= asleep ? pool->sleep_state != NULL : pool->sparse != NULL;
    mr_mutex_unlock(&heap->lock);
    return found;
}

bool mr_heap_sleeps(mr_heap *heap)
{
    return any_pool(heap, true);
}

bool mr_heap_has_sparse(mr_heap *heap)
{
    return any_pool(heap, false);
}
