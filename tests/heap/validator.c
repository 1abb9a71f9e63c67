#include "heap/validator.h"

#include "heap/heap.h"
#include "heap/runs.h"
#include "heap/scan.h"
#include "support/test.h"

static bool is_mapping_of_its_page(const mr_extent *extent)
{
    const mr_extent *mapping = extent->page->mappings;
    while (mapping != NULL && mapping != extent)
        mapping = mapping->next_mapping;
    return mapping == extent && extent->size == extent->page->size;
}

/* Returns the bytes that have memory behind them. */
static size_t check_space(const mr_policy *policy, const mr_space *space)
{
    uintptr_t end = space->region.base;
    size_t holes = 0;
    for (size_t i = 0; i < space->extents.count; i++) {
        const mr_extent *extent = space->extents.items[i];
        assert_ptr_equal(extent->space, space);
        /* A view of one region lists only its gaps. */
        assert_true(policy->one_region ? extent->start >= end : extent->start == end);
        end = mr_extent_end(extent);
        bool active = extent->page != NULL && extent->page->active == extent;
        assert_int_equal(extent->hole == NULL, active);
        if (!active) {
            assert_true(extent->start >= space->holes_from);
            assert_int_equal(extent->hole->start, extent->start);
            assert_int_equal(extent->hole->size, extent->size);
            holes += extent->size;
        }
        /* Hits in a compact zone know of no hole but its end. */
        if (space->arena->compact && space->zone == &space->arena->zones[MR_LARGE] &&
            !space->zone->defers)
            assert_int_equal(active, extent->start < space->zone->ranges.frontier);
        if (active && mr_space_around(space, extent->start, extent->size) != NULL) {
            assert_true(space->arena->may_have_free_page);
            assert_int_equal(mr_list_has(mr_freed_list(extent), &extent->link),
                             space->arena->lists_freed);
            if (space->arena->lists_freed && extent->size == space->region.size)
                assert_ptr_equal(extent->freed_in,
                                 mr_space_around(space, extent->start, extent->size));
        }
        if (active && extent->page->origin != NULL) {
            assert_ptr_equal(extent->page->origin->page, extent->page);
            assert_non_null(extent->page->origin->hole);
            assert_ptr_equal(extent->page->origin->space->arena, space->arena);
            assert_true(mr_list_has(&space->arena->trough.displaced, &extent->page->displaced));
        }
        if (extent->page != NULL && extent->page->in_ram)
            assert_true(space->zone >= &space->arena->zones[MR_SPILL]);
        else if (extent->page != NULL)
            assert_ptr_not_equal(space->zone, &space->arena->zones[MR_RAM]);
        if (policy->maps_pages && extent->page != NULL)
            assert_true(is_mapping_of_its_page(extent));
    }
    assert_in_range(end, space->region.base, space->region.base + space->region.size);
    return space->region.size - holes;
}

static bool is_unused(const mr_range *range)
{
    return mr_range_is_free(range) || mr_range_is_hole(range);
}

/* Each run of the index is a whole one, and together they have all that no block has. */
static void check_runs(const mr_zone *zone, size_t unused)
{
    assert_true(zone->defers);
    for (mr_space *space = zone->spaces; space != NULL; space = space->next) {
        unused += space->region.size;
        for (mr_run run = mr_runs_from(space, 0, space->region.base); run.size != 0;
             run = mr_runs_from(space, run.size, run.start + MR_GRANULE)) {
            const mr_extent *first = space->extents.items[mr_space_index(space, run.start)];
            const mr_range *range =
                first->hole != NULL ? first->hole : mr_space_around(space, run.start, MR_GRANULE);
            assert_non_null(range);
            assert_int_equal(range->start, run.start);
            assert_false(is_unused(range->before));
            while (is_unused(range->after))
                range = range->after;
            assert_int_equal(mr_range_end(range), run.start + run.size);
            unused -= run.size;
        }
    }
    assert_int_equal(unused, zone->held);
}

/* Returns its free bytes. */
static size_t check_zone(const mr_arena *arena, const mr_zone *zone)
{
    size_t held = 0;
    size_t unused = 0;
    for (const mr_space *space = zone->spaces; space != NULL; space = space->next) {
        assert_ptr_equal(space->arena, arena);
        assert_ptr_equal(space->zone, zone);
        held += check_space(arena->heap->policy, space);
    }
    assert_int_equal(held, zone->held);
    assert_true(mr_ranges_valid(&zone->ranges));
    for (const mr_range *range = NULL; (range = mr_ranges_next_free(&zone->ranges, range, 0));)
        unused += range->size;
    if (zone->indexed)
        check_runs(zone, unused);
    return unused;
}

/* Returns the bytes in the list. */
static size_t check_freed(const mr_list *list)
{
    size_t bytes = 0;
    for (mr_link *link = list->oldest; link != NULL; link = link->newer) {
        assert_ptr_equal(mr_freed_list(mr_extent_of(link)), list);
        assert_null(mr_extent_of(link)->hole);
        bytes += mr_extent_of(link)->size;
    }
    return bytes;
}

static size_t device_bytes(const mr_zone *zone)
{
    size_t bytes = 0;
    for (const mr_space *space = zone->spaces; space != NULL; space = space->next) {
        for (size_t i = 0; i < space->extents.count; i++) {
            const mr_extent *extent = space->extents.items[i];
            bytes += extent->hole == NULL && !extent->page->in_ram ? extent->size : 0;
        }
    }
    return bytes;
}

static void check_arena(mr_arena *arena)
{
    size_t blocks = 0;
    size_t requested = 0;
    size_t rounded = 0;
    size_t pending = 0;
    size_t spilled = 0;
    size_t in_spill_zones = 0;
    /* This empties the quick cache. A failed assertion must leave no lock held. */
    mr_arena_lock(arena);
    mr_arena_unlock(arena);
    for (const mr_block *block = NULL; (block = mr_block_table_next(&arena->table, block));
         blocks++) {
        assert_ptr_equal(*mr_block_table_find(&arena->table, block->start), block);
        requested += mr_block_asked(block);
        rounded += block->size;
        spilled += block->link != NULL ? ((const mr_extra *)block->link)->spilled : 0;
        in_spill_zones += mr_arena_space(arena, block->start)->region.spill ? block->size : 0;
    }
    for (const mr_block *block = arena->pending; block != NULL; block = block->next)
        pending += block->size;
    assert_int_equal(blocks, arena->table.count);
    assert_int_equal(requested, arena->requested);
    assert_int_equal(rounded, arena->rounded);
    assert_int_equal(pending, arena->pending_bytes);
    assert_int_equal(spilled, arena->spilled);
    assert_int_equal(device_bytes(&arena->zones[MR_SPILL]) - (in_spill_zones - spilled),
                     arena->beside_spilled);
    size_t unused = 0;
    for (size_t z = 0; z < MR_ZONES; z++)
        unused += check_zone(arena, &arena->zones[z]);
    assert_int_equal(rounded + pending + unused, mr_arena_held(arena));
}

/* Checks what stands in for a walk of all arenas. */
static void check_indexes(const mr_heap *heap, const mr_arena *arena)
{
    for (mr_watch reason = 0; reason < MR_WATCHES; reason++) {
        const mr_arena *listed = heap->watched[reason];
        while (listed != NULL && listed != arena)
            listed = listed->next_watched[reason];
        assert_int_equal(listed != NULL, arena->watched[reason]);
        assert_true(listed != NULL || !mr_arena_needs_watching(arena, reason));
    }
    assert_int_equal(mr_range_map_floor(&arena->table.pool->by_stream, (uintptr_t)arena->stream) ==
                         arena,
                     !arena->vacated);
    bool shared = false;
    for (const mr_arena *other = heap->arenas; other != NULL; other = other->next)
        shared |= other->stream != arena->stream && other->zones[MR_LARGE].held != 0;
    assert_int_equal(mr_holders_besides(heap, arena->stream), shared);
}

void crowd_arenas(moor_pool *pool)
{
    for (mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        mr_arena_crowd(arena);
        mr_zone *zone = &arena->zones[MR_LARGE];
        if (arena->compact && !zone->indexed) {
            zone->defers = true;
            zone->until_review = MR_SAMPLE;
            mr_runs_build(zone);
        }
        mr_arena_unlock(arena);
    }
    pool->heap->samples_left = MR_SAMPLE;
}

bool is_indexed(const moor_pool *pool)
{
    return pool->heap->arenas->zones[MR_LARGE].indexed;
}

bool last_scan_was_sample(const moor_pool *pool)
{
    return pool->heap->sampled;
}

void assert_heap_valid(moor_pool *pool)
{
    const mr_heap *heap = pool->heap;
    size_t held = 0;
    size_t arenas = 0;
    size_t releasable = 0;
    moor_stats counted = {0};
    moor_stats stats = MOOR_STATS_INIT;
    assert_ok(moor_pool_stats(pool, &stats));
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next, arenas++) {
        check_arena(arena);
        check_indexes(heap, arena);
        held += mr_arena_held(arena);
        counted.requested += arena->requested;
        counted.pending += arena->pending_bytes;
        releasable += check_freed(&arena->freed) + arena->pending_bytes;
        for (size_t i = 0; i < MR_RAM_PAGE_SIZES; i++)
            (void)check_freed(&arena->freed_in_ram[i]);
    }
    assert_int_equal(heap->releasable, heap->cache_limit != 0 ? releasable : 0);
    assert_int_equal(arenas, heap->arena_count);
    assert_int_equal(stats.requested, counted.requested);
    assert_int_equal(stats.pending, counted.pending);
    /* A chunk may have bytes that no arena has taken, or that alignment wastes. */
    size_t reserved =
        heap->pool.reserved + heap->pool.asleep + heap->spill.held - heap->pool.committed;
    assert_in_range(held, heap->policy->maps_pages ? reserved : 0, reserved);
}

size_t arenas_that_returned_pages(moor_pool *pool)
{
    size_t count = 0;
    for (const mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next)
        count += arena->trough.allocations != 0;
    return count;
}
