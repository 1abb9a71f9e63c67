/* Frees within one arena: page stamps and the batching of fences. */
#include "heap/heap.h"
#include "heap/runs.h"

/* A stream that goes quiet leaves less than this without an eager fence. */
#define FENCE_BATCH (32 * MR_MIB)

mr_space *mr_arena_space(const mr_arena *arena, uintptr_t address)
{
    const mr_tracker *tracker = &arena->heap->allocator->tracker;
    for (unsigned depth = 0;; depth++) {
        for (mr_region *view = mr_tracker_region_at(tracker, address, depth); view != NULL;
             view = MR_LOAD(view->next_view)) {
            if (mr_arena_of(view) == arena)
                return (mr_space *)view;
        }
    }
}

void mr_zone_remember(mr_arena *arena, mr_zone *zone, uintptr_t address)
{
    mr_region *region = &mr_arena_space(arena, address)->region;
    zone->recent_base = region->base;
    zone->recent_size = region->size;
    zone->recent_starts = &region->starts;
}

bool mr_arena_fence_due(mr_arena *arena, size_t bytes)
{
    /* A fixed pool keeps one tick for all free ranges, so any unfenced free strands them all. */
    if (arena->heap->policy->one_region)
        return true;
    if (arena->unfenced_tick != arena->last_tick) {
        arena->unfenced_tick = arena->last_tick;
        arena->unfenced = 0;
    }
    arena->unfenced += bytes;
    size_t limit = MR_LOAD(arena->heap->limit);
    return bytes != 0 &&
           (arena->unfenced >= FENCE_BATCH || (limit != 0 && arena->unfenced >= limit / 64));
}

static void count_releasable(mr_heap *heap, ptrdiff_t change)
{
    if (heap->cache_limit != 0)
        __atomic_fetch_add(&heap->releasable, (size_t)change, __ATOMIC_RELAXED);
}

void mr_arena_note_freed(mr_arena *arena, mr_extent *extent, mr_range *range)
{
    arena->may_have_free_page = true;
    mr_arena_watch_memory(arena);
    if (!arena->lists_freed)
        return;
    mr_list *list = mr_freed_list(extent);
    if (mr_list_has(list, &extent->link))
        mr_list_remove(list, &extent->link);
    else if (list == &arena->freed)
        count_releasable(arena->heap, (ptrdiff_t)extent->size);
    mr_list_append(list, &extent->link);
    extent->freed_in = range;
    arena->largest_freed = mr_max(arena->largest_freed, extent->size);
}

void mr_arena_forget_freed(mr_arena *arena, mr_extent *extent)
{
    mr_list *list = mr_freed_list(extent);
    if (!mr_list_has(list, &extent->link))
        return;
    mr_list_remove(list, &extent->link);
    if (list == &arena->freed)
        count_releasable(arena->heap, -(ptrdiff_t)extent->size);
}

/* The fast path stamps no page until the stream's frees fence or the arena lists its free pages,
 * and then does so for good. */
void mr_arena_note_none_free(mr_arena *arena)
{
    if (mr_arena_may_hold_ram(arena))
        return;
    arena->may_have_free_page = arena->open_free_key != MR_NO_KEY && !arena->lists_freed &&
                                !(MR_LOAD(arena->stream->slow_free) & MR_SLOW_FREE_FENCING) &&
                                MR_LOAD(arena->stream->type) != MR_STREAM_CLOSED;
}

void mr_arena_count_pending(mr_arena *arena, ptrdiff_t change)
{
    mr_arena_watch(arena, MR_WATCH_PENDING);
    MR_STORE(arena->pending_bytes, arena->pending_bytes + (size_t)change);
    count_releasable(arena->heap, change);
}

bool mr_arena_give(mr_arena *arena, mr_space *space, mr_range *range)
{
    uintptr_t start = range->start;
    uintptr_t end = mr_range_end(range);
    if (MR_UNLIKELY(space->zone->indexed))
        mr_runs_give(space, start, range->size);
    mr_range *merged = mr_ranges_give(&space->zone->ranges, range);
    size_t stamped = 0;
    /* A segment that is pinned no more stays closed, and goes at the next miss. */
    if (MR_UNLIKELY(space->closed) && merged->size == space->region.size && !space->region.pageable)
        mr_space_set_closed_locked(space, false);
    if (merged->size >= MR_LOAD(arena->heap->smallest_page)) {
        for (size_t i = mr_space_index(space, start); i < space->extents.count; i++) {
            mr_extent *extent = space->extents.items[i];
            if (extent->start >= end)
                break;
            if (extent->start < merged->start || mr_extent_end(extent) > mr_range_end(merged))
                continue;
            /* A page that is freed again within one tick does not count again. */
            if (extent->counted_tick != arena->last_tick)
                stamped += extent->size;
            extent->tick = extent->counted_tick = arena->last_tick;
            mr_arena_note_freed(arena, extent, merged);
        }
    }
    return mr_arena_fence_due(arena, stamped);
}

void mr_arena_count_held(mr_arena *arena, mr_zone *zone, ptrdiff_t change)
{
    moor_pool *pool = arena->table.pool;
    bool large = zone == &arena->zones[MR_LARGE];
    if (large && zone->held == 0)
        mr_holders_add(arena);
    zone->held += (size_t)change;
    if (large && zone->held == 0)
        mr_holders_remove(arena);
    if (mr_pool_is_private(pool))
        mr_pool_count_reserved(pool, change);
}

void mr_arena_count_spilled(const mr_space *space, const mr_block *block)
{
    mr_extra *extra = block->link;
    size_t bytes = 0;
    for (size_t i = mr_space_index(space, block->start); i < space->extents.count; i++) {
        const mr_extent *extent = space->extents.items[i];
        if (extent->start >= mr_range_end(block))
            break;
        if (extent->page->in_ram)
            bytes += mr_min(mr_extent_end(extent), mr_range_end(block)) -
                     mr_max(extent->start, block->start);
    }
    space->arena->spilled += bytes - extra->spilled;
    space->arena->beside_spilled += bytes - extra->spilled;
    MR_STORE(extra->spilled, bytes);
}

static void flush_quick(mr_arena *arena)
{
    for (; arena->quick_used != 0; arena->quick_used &= arena->quick_used - 1) {
        mr_block *block = arena->quick_slots[mr_lowest_bit(arena->quick_used)];
        mr_space *space = block->link;
        mr_starts_remove(&space->region.starts, block->start - space->region.base, block->size);
        mr_block **link = mr_block_table_find(&arena->table, block->start);
        assert(*link != NULL);
        mr_block_table_remove(&arena->table, link);
        (void)mr_arena_give(arena, space, block);
    }
}

void mr_arena_note_changed(mr_arena *arena)
{
    mr_arena **first = &arena->heap->tally.changed;
    arena->next_changed = MR_LOAD(*first);
    while (!__atomic_compare_exchange_n(first, &arena->next_changed, arena, true, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE))
        continue;
}

void mr_arena_catch_up(mr_arena *arena)
{
    flush_quick(arena);
    if (arena->dormant) {
        arena->dormant = false;
        mr_arena_apply_keys(arena);
        mr_arena_note_changed(arena);
    }
}
