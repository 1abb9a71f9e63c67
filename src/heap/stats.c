/* Statistics. Arenas count for themselves, so that threads share no counter unless asked to. */
#include "heap/heap.h"

static void raise_to(size_t *peak, size_t value)
{
    size_t seen = __atomic_load_n(peak, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(peak, &seen, value, true, __ATOMIC_RELAXED,
                                                        __ATOMIC_RELAXED))
        continue;
}

void mr_pool_count_reserved(moor_pool *pool, ptrdiff_t change)
{
    MR_STORE(pool->reserved, pool->reserved + (size_t)change);
    raise_to(&pool->peak_reserved, pool->reserved);
}

void mr_pool_count_committed(moor_pool *pool, ptrdiff_t change)
{
    moor_pool *parent = &pool->heap->pool;
    MR_STORE(parent->committed, parent->committed + (size_t)change);
    if (pool != parent)
        MR_STORE(pool->committed, pool->committed + (size_t)change);
}

void mr_pool_count_asleep(moor_pool *pool, ptrdiff_t change)
{
    moor_pool *parent = &pool->heap->pool;
    MR_STORE(parent->asleep, parent->asleep + (size_t)change);
    if (pool != parent)
        MR_STORE(pool->asleep, pool->asleep + (size_t)change);
}

void mr_heap_count_live(mr_heap *heap, ptrdiff_t requested, ptrdiff_t rounded)
{
    raise_to(&heap->peak_requested,
             __atomic_add_fetch(&heap->exact_requested, (size_t)requested, __ATOMIC_RELAXED));
    raise_to(&heap->peak_rounded,
             __atomic_add_fetch(&heap->exact_rounded, (size_t)rounded, __ATOMIC_RELAXED));
}

static bool counts_in(const mr_arena *arena, const moor_pool *pool)
{
    return !mr_pool_is_private(pool) || arena->table.pool == pool;
}

/* Returns the part of `rounded` that is asleep. */
static size_t add_arenas(const moor_pool *pool, moor_stats *stats)
{
    size_t asleep = 0;
    bool parent = !mr_pool_is_private(pool);
    for (mr_arena *arena = MR_LOAD(pool->heap->arenas); arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        if (counts_in(arena, pool)) {
            stats->blocks += arena->table.count;
            stats->requested += arena->requested;
            stats->rounded += arena->rounded;
            stats->spilled_live += parent ? arena->spilled : 0;
            stats->pending += arena->pending_bytes;
            stats->peak_requested +=
                mr_max(arena->peak_requested, parent ? arena->former_peak_requested : 0);
            stats->peak_rounded +=
                mr_max(arena->peak_rounded, parent ? arena->former_peak_rounded : 0);
            stats->allocations += arena->allocations;
            asleep += MR_LOAD(arena->table.pool->sleep_state) != NULL
                          ? arena->rounded - arena->spilled
                          : 0;
        }
        mr_arena_unlock(arena);
    }
    return asleep;
}

void mr_pool_stats(moor_pool *pool, moor_stats *stats)
{
    mr_heap *heap = pool->heap;
    *stats = (moor_stats)MOOR_STATS_INIT;
    size_t asleep = add_arenas(pool, stats);
    stats->asleep = MR_LOAD(pool->asleep);
    stats->reserved = MR_LOAD(pool->reserved);
    stats->peak_reserved = mr_max(MR_LOAD(pool->peak_reserved), stats->reserved);
    size_t used = stats->rounded - asleep - stats->spilled_live + MR_LOAD(pool->committed);
    stats->cached = stats->reserved - mr_min(stats->reserved, used);
    stats->limit = MR_LOAD(heap->limit);
    size_t most = stats->peak_reserved + stats->asleep + MR_LOAD(heap->spill.peak);
    stats->peak_requested = mr_min(stats->peak_requested, most);
    stats->peak_rounded = mr_min(stats->peak_rounded, most);
    if (mr_pool_is_private(pool))
        return;
    if (MR_LOAD(heap->exact)) {
        stats->peak_requested = MR_LOAD(heap->peak_requested);
        stats->peak_rounded = MR_LOAD(heap->peak_rounded);
    }
    stats->allocations += MR_LOAD(heap->banked_allocations);
    stats->failed_allocations = MR_LOAD(heap->failed_allocations);
    stats->pages_moved = MR_LOAD(heap->pages_moved);
    stats->stream_waits = MR_LOAD(heap->stream_waits);
    stats->host_waits = MR_LOAD(heap->host_waits);
    stats->spilled = MR_LOAD(heap->spill.held);
    stats->peak_spilled = mr_max(MR_LOAD(heap->spill.peak), stats->spilled);
    stats->spill_limit = MR_LOAD(heap->spill.limit);
    stats->locked = MR_LOAD(heap->source.plan.totals.locked);
    stats->misplaced = MR_LOAD(heap->source.plan.totals.misplaced);
    stats->pin_failures = MR_LOAD(heap->source.plan.totals.failures);
}

void mr_arena_bank_peaks(mr_arena *arena)
{
    arena->former_peak_requested = mr_max(arena->former_peak_requested, arena->peak_requested);
    arena->former_peak_rounded = mr_max(arena->former_peak_rounded, arena->peak_rounded);
    arena->peak_requested = arena->requested;
    arena->peak_rounded = arena->rounded;
}

static void reset_peaks(moor_pool *pool)
{
    mr_heap *heap = pool->heap;
    if (!mr_pool_is_private(pool)) {
        MR_STORE(heap->peak_requested, 0);
        MR_STORE(heap->peak_rounded, 0);
        MR_STORE(heap->spill.peak, heap->spill.held);
        mr_heap_count_live(heap, 0, 0);
    }
    MR_STORE(pool->peak_reserved, pool->reserved);
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        if (counts_in(arena, pool))
            mr_arena_bank_peaks(arena);
        if (!mr_pool_is_private(pool))
            arena->former_peak_requested = arena->former_peak_rounded = 0;
        mr_arena_unlock(arena);
    }
}

void mr_pool_reset_peaks(moor_pool *pool)
{
    mr_mutex_lock(&pool->heap->lock);
    reset_peaks(pool);
    mr_mutex_unlock(&pool->heap->lock);
}

void mr_heap_exact_peaks(mr_heap *heap)
{
    mr_mutex_lock(&heap->lock);
    MR_STORE(heap->exact, true);
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next)
        mr_arena_rekey(arena);
    reset_peaks(&heap->pool);
    mr_mutex_unlock(&heap->lock);
}
