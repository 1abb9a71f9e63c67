/* The arenas that a miss must look at, so that it need not visit those of all streams and pools.
 *
 * An arena enters a list under its own lock alone, at the front. Only the heap lock's holder walks
 * a list, and drops the arenas that no longer belong there. A heap with few arenas walks them all
 * instead, so that its choices among them do not depend on the order of frees. */
#include "heap/heap.h"

#include "base/rover.h"

void mr_arena_start_watch(mr_arena *arena, mr_watch reason)
{
    mr_arena **first = &arena->heap->watched[reason];
    arena->watched[reason] = true;
    arena->next_watched[reason] = MR_LOAD(*first);
    while (!__atomic_compare_exchange_n(first, &arena->next_watched[reason], arena, true,
                                        __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        continue;
}

bool mr_arena_needs_watching(const mr_arena *arena, mr_watch reason)
{
    const moor_pool *pool = arena->table.pool;
    if (reason == MR_WATCH_PENDING)
        return arena->pending_bytes != 0;
    if (mr_arena_held(arena) == 0)
        return false;
    if (mr_pool_is_private(pool) && pool->refs != 0)
        return pool->for_tag && reason == MR_WATCH_PAGES && arena->may_have_free_page;
    /* A shortage waits for a released pool's graphs, even if only for free ranges to borrow. */
    return reason == MR_WATCH_HOSTS || arena->may_have_free_page ||
           (mr_pool_is_private(pool) && !mr_stream_reached(pool->graphs, pool->seal));
}

/* Returns whether `link` has changed, as it also has if another arena came before this one. */
static bool drop(mr_arena **link, mr_arena *arena, mr_watch reason)
{
    mr_arena *expected = arena;
    mr_arena_lock(arena);
    bool needless = !mr_arena_needs_watching(arena, reason);
    if (needless && __atomic_compare_exchange_n(link, &expected, arena->next_watched[reason], false,
                                                __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        arena->watched[reason] = false;
    mr_arena_unlock(arena);
    return needless;
}

mr_arena *mr_heap_next_watched(mr_heap *heap, mr_watch reason, mr_arena *arena)
{
    if (heap->arena_count <= MR_FEW)
        return arena != NULL ? arena->next : heap->arenas;
    mr_arena **link = arena != NULL ? &arena->next_watched[reason] : &heap->watched[reason];
    do
        arena = MR_LOAD(*link);
    while (arena != NULL && drop(link, arena, reason));
    return arena;
}

size_t mr_heap_pending_bytes(mr_heap *heap)
{
    size_t bytes = 0;
    for (mr_arena *arena = NULL; (arena = mr_heap_next_watched(heap, MR_WATCH_PENDING, arena));)
        bytes += MR_LOAD(arena->pending_bytes);
    return bytes;
}
