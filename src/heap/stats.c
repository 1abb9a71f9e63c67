/* Statistics. Arenas count for themselves, so that threads share no counter unless asked to. */
#include "heap/heap.h"

#include "base/rover.h"

#include <string.h>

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

/* Needs the arena's lock. */
static mr_tally tally_of(const mr_arena *arena, bool for_parent)
{
    return (mr_tally){
        .blocks = arena->table.count,
        .requested = arena->requested,
        .rounded = arena->rounded,
        .asleep =
            MR_LOAD(arena->table.pool->sleep_state) != NULL ? arena->rounded - arena->spilled : 0,
        .spilled = for_parent ? arena->spilled : 0,
        .pending = arena->pending_bytes,
        .peak_requested =
            mr_max(arena->peak_requested, for_parent ? arena->former_peak_requested : 0),
        .peak_rounded = mr_max(arena->peak_rounded, for_parent ? arena->former_peak_rounded : 0),
        .allocations = arena->allocations};
}

static void replace_part(mr_tally *sum, const mr_tally *former, const mr_tally *part)
{
    sum->blocks += part->blocks - former->blocks;
    sum->requested += part->requested - former->requested;
    sum->rounded += part->rounded - former->rounded;
    sum->asleep += part->asleep - former->asleep;
    sum->spilled += part->spilled - former->spilled;
    sum->pending += part->pending - former->pending;
    sum->peak_requested += part->peak_requested - former->peak_requested;
    sum->peak_rounded += part->peak_rounded - former->peak_rounded;
    sum->allocations += part->allocations - former->allocations;
}

static mr_tally tally_private(const moor_pool *pool)
{
    mr_tally sum = {0};
    uintptr_t key = 0;
    for (mr_arena *arena; (arena = mr_range_map_next(&pool->by_stream, &key)) != NULL; key++) {
        mr_arena_lock(arena);
        /* Or it is being bound anew. */
        if (arena->table.pool == pool && (uintptr_t)arena->stream == key) {
            mr_tally part = tally_of(arena, false);
            replace_part(&sum, &(mr_tally){0}, &part);
        }
        mr_arena_unlock(arena);
    }
    return sum;
}

/* Needs the tally's lock. */
static void wake_peaked(mr_heap *heap)
{
    for (mr_link *link; (link = heap->tally.peaked.oldest) != NULL;) {
        mr_arena *arena = MR_CONTAINER(link, mr_arena, peaked);
        mr_list_remove(&heap->tally.peaked, link);
        mr_arena_lock(arena);
        mr_arena_unlock(arena);
    }
}

static void make_dormant(mr_arena *arena)
{
    mr_list *peaked = &arena->heap->tally.peaked;
    const mr_tally *part = &arena->tallied;
    mr_arena_apply_keys(arena);
    if ((part->peak_requested != part->requested || part->peak_rounded != part->rounded) &&
        !mr_list_has(peaked, &arena->peaked))
        mr_list_append(peaked, &arena->peaked);
}

/* Visits only the arenas that may have changed. In a heap of many, one that has not goes dormant:
 * it is closed to hits and leaves the list, until its lock is next taken. A reset of the peaks
 * visits those too that it changes. */
static mr_tally tally_heap(mr_heap *heap, bool reset)
{
    mr_mutex_lock(&heap->tally.lock);
    if (reset)
        wake_peaked(heap);
    bool many = MR_LOAD(heap->arena_count) > MR_FEW;
    mr_arena *next = __atomic_exchange_n(&heap->tally.changed, NULL, __ATOMIC_ACQ_REL);
    for (mr_arena *arena; (arena = next) != NULL;) {
        mr_arena_lock(arena);
        next = arena->next_changed;
        if (reset) {
            mr_arena_bank_peaks(arena);
            arena->former_peak_requested = arena->former_peak_rounded = 0;
        }
        mr_tally part = tally_of(arena, true);
        arena->dormant = many && memcmp(&part, &arena->tallied, sizeof part) == 0;
        replace_part(&heap->tally.sum, &arena->tallied, &part);
        arena->tallied = part;
        if (arena->dormant)
            make_dormant(arena);
        else
            mr_arena_note_changed(arena);
        mr_arena_unlock(arena);
    }
    mr_tally sum = heap->tally.sum;
    mr_mutex_unlock(&heap->tally.lock);
    return sum;
}

void mr_pool_stats(moor_pool *pool, moor_stats *stats)
{
    mr_heap *heap = pool->heap;
    mr_tally sum = mr_pool_is_private(pool) ? tally_private(pool) : tally_heap(heap, false);
    *stats = (moor_stats)MOOR_STATS_INIT;
    stats->blocks = sum.blocks;
    stats->requested = sum.requested;
    stats->rounded = sum.rounded;
    stats->spilled_live = sum.spilled;
    stats->pending = sum.pending;
    stats->peak_requested = sum.peak_requested;
    stats->peak_rounded = sum.peak_rounded;
    stats->allocations = sum.allocations;
    stats->asleep = MR_LOAD(pool->asleep);
    stats->reserved = MR_LOAD(pool->reserved);
    stats->peak_reserved = mr_max(MR_LOAD(pool->peak_reserved), stats->reserved);
    size_t used = stats->rounded - sum.asleep - stats->spilled_live + MR_LOAD(pool->committed);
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
    MR_STORE(pool->peak_reserved, pool->reserved);
    if (!mr_pool_is_private(pool)) {
        MR_STORE(heap->peak_requested, 0);
        MR_STORE(heap->peak_rounded, 0);
        MR_STORE(heap->spill.peak, heap->spill.held);
        mr_heap_count_live(heap, 0, 0);
        (void)tally_heap(heap, true);
        return;
    }
    uintptr_t key = 0;
    for (mr_arena *arena; (arena = mr_range_map_next(&pool->by_stream, &key)) != NULL; key++) {
        mr_arena_lock(arena);
        mr_arena_bank_peaks(arena);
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
