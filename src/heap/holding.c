/* What a pool holds, and under which tag, read without the heap lock. */
#include "heap/query.h"

#include <stdio.h>
#include <string.h>

void mr_pool_set_tag(moor_pool *pool, const char *tag)
{
    char padded[sizeof pool->tag] = "";
    (void)snprintf(padded, sizeof padded, "%s", tag);
    mr_spin_lock(&pool->heap->tag_lock);
    memcpy(pool->tag, padded, sizeof padded);
    mr_spin_unlock(&pool->heap->tag_lock);
}

mr_holding mr_pool_holding(moor_pool *pool)
{
    moor_stats stats;
    mr_pool_stats(pool, &stats);
    const mr_heap *heap = pool->heap;
    bool by_driver = heap->source.type == MR_SOURCE_BACKEND && mr_kind_pinned(heap->kind);
    mr_holding held = {.live = stats.requested + MR_LOAD(pool->committed),
                       .cached = stats.cached,
                       .pinned = by_driver ? stats.reserved : stats.locked,
                       .asleep = stats.asleep,
                       .spilled = stats.spilled_live};
    if (!mr_pool_is_private(pool))
        return held;
    for (mr_arena *arena = MR_LOAD(heap->arenas); arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        held.spilled += arena->table.pool == pool ? arena->spilled : 0;
        mr_arena_unlock(arena);
    }
    return held;
}

/* A parent's tag does not reach its private pools. */
static void leave_out_private(const mr_heap *heap, mr_holding *held)
{
    for (moor_pool *pool = MR_LOAD(heap->private_pools); pool != NULL; pool = pool->next_private) {
        mr_holding part = mr_pool_holding(pool);
        held->live -= mr_min(held->live, part.live);
        held->cached -= mr_min(held->cached, part.cached);
        held->asleep -= mr_min(held->asleep, part.asleep);
        held->spilled -= mr_min(held->spilled, part.spilled);
    }
}

static void visit_if_tagged(moor_pool *pool, mr_tag_fn *visit, void *user)
{
    char tag[sizeof pool->tag];
    mr_spin_lock(&pool->heap->tag_lock);
    memcpy(tag, pool->tag, sizeof tag);
    mr_spin_unlock(&pool->heap->tag_lock);
    if (tag[0] == '\0')
        return;
    mr_holding held = mr_pool_holding(pool);
    if (!mr_pool_is_private(pool))
        leave_out_private(pool->heap, &held);
    else if (MR_LOAD(pool->refs) == 0 && held.live + held.cached + held.asleep == 0)
        return;
    visit(user, pool->heap, tag, &held);
}

void mr_heap_each_tag(mr_heap *heap, mr_tag_fn *visit, void *user)
{
    visit_if_tagged(&heap->pool, visit, user);
    for (moor_pool *pool = MR_LOAD(heap->private_pools); pool != NULL; pool = pool->next_private)
        visit_if_tagged(pool, visit, user);
}
