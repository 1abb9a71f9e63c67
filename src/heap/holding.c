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

mr_holding mr_heap_holding(mr_heap *heap)
{
    moor_stats stats;
    mr_pool_stats(&heap->pool, &stats);
    bool by_driver = heap->source.type == MR_SOURCE_BACKEND && mr_kind_pinned(heap->kind);
    size_t committed = MR_LOAD(heap->pool.committed);
    return (mr_holding){.live = stats.requested + committed,
                        .committed = committed,
                        .reserved = stats.reserved,
                        .cached = stats.cached,
                        .pinned = by_driver ? stats.reserved : stats.locked,
                        .asleep = stats.asleep,
                        .spilled = stats.spilled_live,
                        .spill_cache = stats.spilled - mr_min(stats.spilled, stats.spilled_live)};
}

/* For all private pools in one pass, since the statistics of each would visit every arena. */
static void count_blocks(mr_heap *heap)
{
    for (moor_pool *pool = MR_LOAD(heap->private_pools); pool != NULL; pool = pool->next_private)
        pool->census = (mr_block_census){0};
    for (mr_arena *arena = MR_LOAD(heap->arenas); arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        moor_pool *pool = MR_LOAD(arena->table.pool);
        if (mr_pool_is_private(pool)) {
            pool->census.requested += arena->requested;
            pool->census.backed +=
                MR_LOAD(pool->sleep_state) != NULL ? arena->spilled : arena->rounded;
            pool->census.spilled += arena->spilled;
        }
        mr_arena_unlock(arena);
    }
}

/* Only device memory has tags, so nothing is pinned. */
static mr_holding private_holding(const moor_pool *pool)
{
    size_t reserved = MR_LOAD(pool->reserved);
    size_t committed = MR_LOAD(pool->committed);
    return (mr_holding){.live = pool->census.requested + committed,
                        .committed = committed,
                        .reserved = reserved,
                        .cached = reserved - mr_min(reserved, pool->census.backed + committed),
                        .asleep = MR_LOAD(pool->asleep),
                        .spilled = pool->census.spilled};
}

static void visit_if_tagged(moor_pool *pool, mr_holding *held, mr_tag_fn *visit, void *user)
{
    char tag[sizeof pool->tag];
    held->saved = MR_LOAD(pool->saved) ? held->asleep : 0;
    mr_spin_lock(&pool->heap->tag_lock);
    memcpy(tag, pool->tag, sizeof tag);
    mr_spin_unlock(&pool->heap->tag_lock);
    if (tag[0] != '\0')
        visit(user, pool->heap, tag, held);
}

void mr_heap_each_tag(mr_heap *heap, mr_tag_fn *visit, void *user)
{
    /* A parent's tag does not reach its private pools. */
    mr_holding rest = mr_heap_holding(heap);
    count_blocks(heap);
    for (moor_pool *pool = MR_LOAD(heap->private_pools); pool != NULL; pool = pool->next_private) {
        mr_holding part = private_holding(pool);
        if (MR_LOAD(pool->refs) != 0 || part.live + part.cached + part.asleep != 0)
            visit_if_tagged(pool, &part, visit, user);
        rest.live -= mr_min(rest.live, part.live);
        rest.committed -= mr_min(rest.committed, part.committed);
        rest.reserved -= mr_min(rest.reserved, part.reserved);
        rest.cached -= mr_min(rest.cached, part.cached);
        rest.asleep -= mr_min(rest.asleep, part.asleep);
        rest.spilled -= mr_min(rest.spilled, part.spilled);
    }
    visit_if_tagged(&heap->pool, &rest, visit, user);
}
