#include "heap/space.h"

#include "base/meta.h"
#include "base/status.h"
#include "heap/heap.h"
#include "heap/runs.h"

/* How many ranges are tried after a block, before all free ones are. */
#define NEARBY 16

static void outdate_holes(const mr_space *space)
{
    if (space->arena->compact && space->zone == &space->arena->zones[MR_LARGE]) {
        space->zone->defers = space->zone->holes_changed = true;
        space->zone->holes.count = 0;
    }
}

static void set_hole(mr_extent *extent, mr_range *hole)
{
    outdate_holes(extent->space);
    extent->space->holes_from = mr_min(extent->space->holes_from, extent->start);
    extent->hole = hole;
    hole->flags = MR_RANGE_HOLE;
    MR_STORE(hole->link, extent);
}

static mr_range *clear_hole(mr_extent *extent)
{
    mr_range *hole = extent->hole;
    outdate_holes(extent->space);
    extent->hole = NULL;
    hole->flags = 0;
    return hole;
}

/* Capacities are powers of two, so that spare spaces suit later ones of other sizes. */
static mr_space *obtain(mr_allocator *allocator, size_t size)
{
    size_t capacity = (size_t)2 << mr_highest_bit(size - 1);
    mr_mutex_lock(&allocator->spare_lock);
    mr_space **link = &allocator->spare_spaces[mr_highest_bit(capacity)];
    mr_space *space = *link;
    if (space != NULL)
        *link = space->next;
    mr_mutex_unlock(&allocator->spare_lock);
    if (space != NULL)
        return space;
    space = mr_meta_alloc(sizeof *space);
    if (space != NULL && mr_starts_init(&space->region.starts, capacity) != MOOR_OK) {
        mr_meta_free(space);
        return NULL;
    }
    return space;
}

static void set_aside(mr_allocator *allocator, mr_space *space)
{
    for (size_t i = 0; i < space->extents.count; i++)
        mr_meta_free(space->extents.items[i]);
    mr_vector_destroy(&space->extents);
    mr_starts_discard(&space->region.starts);
    MR_STORE(space->region.next_view, NULL);
    mr_mutex_lock(&allocator->spare_lock);
    mr_space **link = &allocator->spare_spaces[mr_highest_bit(space->region.starts.capacity)];
    space->next = *link;
    *link = space;
    mr_mutex_unlock(&allocator->spare_lock);
}

static moor_status new_span(mr_arena *arena, mr_zone *zone, const mr_region *region,
                            mr_range **span)
{
    mr_arena_lock(arena);
    moor_status status = mr_ranges_reserve(&zone->ranges);
    if (status == MOOR_OK)
        *span = mr_ranges_add_span(&zone->ranges, region->base, region->size);
    mr_arena_unlock(arena);
    return status;
}

static void enter_zone(mr_space *space, mr_arena *arena, mr_zone *zone, mr_range *span)
{
    mr_extent *first = space->extents.items[0];
    mr_arena_lock(arena);
    space->arena = arena;
    MR_STORE(space->home, arena);
    space->zone = zone;
    set_hole(first, span);
    mr_runs_drop(zone);
    space->next = zone->spaces;
    space->link = &zone->spaces;
    if (space->next != NULL)
        space->next->link = &space->next;
    zone->spaces = space;
    first->tick = first->counted_tick = 0;
    MR_STORE(space->region.table, &arena->table);
    MR_STORE(space->region.mostly_large, zone == &arena->zones[MR_LARGE]);
    MR_STORE(space->region.spill, zone >= &arena->zones[MR_SPILL]);
    mr_arena_unlock(arena);
}

static void leave_zone(mr_space *space)
{
    mr_zone *zone = space->zone;
    mr_extent *first = space->extents.count != 0 ? space->extents.items[0] : NULL;
    mr_arena_lock(space->arena);
    if (first != NULL && first->hole != NULL && first->size == space->region.size)
        mr_ranges_remove_span(&zone->ranges, clear_hole(first));
    mr_runs_drop(zone);
    *space->link = space->next;
    if (space->next != NULL)
        space->next->link = space->link;
    zone->recent_size = 0;
    MR_STORE(space->home, NULL);
    mr_arena_unlock(space->arena);
}

moor_status mr_space_create(mr_arena *arena, mr_zone *zone, uintptr_t base, size_t size,
                            mr_space **made)
{
    mr_allocator *allocator = arena->heap->allocator;
    mr_range *span = NULL;
    mr_space *space = obtain(allocator, size);
    if (space == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    MR_STORE(space->region.base, base);
    MR_STORE(space->region.size, size);
    MR_STORE(space->region.pageable, false);
    MR_STORE(space->region.whole, false);
    space->region.lent = space->closed = false;
    space->export_id = 0;
    space->backing = (mr_backing){0};
    space->boundaries = (mr_boundaries){0};
    mr_extent *gap = mr_meta_alloc(sizeof *gap);
    if (gap == NULL || mr_vector_reserve(&space->extents, 1) != MOOR_OK ||
        new_span(arena, zone, &space->region, &span) != MOOR_OK) {
        mr_meta_free(gap);
        set_aside(allocator, space);
        return MOOR_ERR_OUT_OF_MEMORY;
    }
    *gap = (mr_extent){.start = base, .size = size, .space = space};
    mr_vector_insert(&space->extents, 0, gap);
    enter_zone(space, arena, zone, span);
    *made = space;
    return MOOR_OK;
}

void mr_space_retire(mr_space *space)
{
    leave_zone(space);
    set_aside(space->arena->heap->allocator, space);
}

moor_status mr_space_move(mr_space *space, mr_arena *arena, mr_zone *zone)
{
    mr_range *span = NULL;
    MR_TRY(new_span(arena, zone, &space->region, &span));
    leave_zone(space);
    enter_zone(space, arena, zone, span);
    return MOOR_OK;
}

void mr_spaces_destroy(mr_allocator *allocator)
{
    for (size_t i = 0; i < MR_COUNT(allocator->spare_spaces); i++) {
        for (mr_space *space; (space = allocator->spare_spaces[i]) != NULL;) {
            allocator->spare_spaces[i] = space->next;
            mr_starts_destroy(&space->region.starts);
            mr_meta_free(space);
        }
    }
}

size_t mr_space_index(const mr_space *space, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = space->extents.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (mr_extent_end(space->extents.items[middle]) > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

size_t mr_space_first_hole(mr_space *space)
{
    mr_extent **extents = (mr_extent **)space->extents.items;
    size_t index = mr_space_index(space, space->holes_from);
    for (; index < space->extents.count && extents[index]->hole == NULL; index++)
        space->holes_from = mr_extent_end(extents[index]);
    return index;
}

/* The last hole among the few extents before `start`, if it lies above `range`, which may be NULL.
 */
static mr_range *nearer_hole(const mr_space *space, uintptr_t start, mr_range *range)
{
    size_t index = mr_space_index(space, start);
    for (size_t steps = 1; steps <= mr_min(index, NEARBY); steps++) {
        const mr_extent *extent = space->extents.items[index - steps];
        if (range != NULL && extent->start <= range->start)
            break;
        if (extent->hole != NULL)
            return extent->hole;
    }
    return range;
}

mr_range *mr_space_around(const mr_space *space, uintptr_t start, size_t size)
{
    /* The range is mostly next to the live block or the hole before it, which spares a search of
     * them all. */
    const mr_region *region = &space->region;
    size_t offset = mr_starts_nearest(&region->starts, start - region->base);
    mr_range *range = offset != MR_NO_START
                          ? *mr_block_table_find(&space->arena->table, region->base + offset)
                          : NULL;
    range = nearer_hole(space, start, range);
    for (unsigned steps = 0; range != NULL && steps < NEARBY; steps++, range = range->after) {
        if (start - range->start < range->size)
            return mr_range_is_free(range) && start + size <= mr_range_end(range) ? range : NULL;
    }
    return mr_ranges_around(&space->zone->ranges, start, size);
}

/* Splits the gap at `index`, so that another begins at `address`. */
static moor_status split_gap(mr_space *space, size_t index, uintptr_t address)
{
    mr_ranges *ranges = &space->zone->ranges;
    mr_extent *gap = space->extents.items[index];
    MR_TRY(mr_ranges_reserve(ranges));
    MR_TRY(mr_vector_reserve(&space->extents, 1));
    mr_extent *rest = mr_meta_alloc(sizeof *rest);
    if (rest == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    *rest = (mr_extent){.start = address, .size = mr_extent_end(gap) - address, .space = space};
    gap->size -= rest->size;
    set_hole(rest, mr_ranges_split(ranges, gap->hole, gap->size));
    mr_vector_insert(&space->extents, index + 1, rest);
    return MOOR_OK;
}

/* Merges the extent after `index` into it, if both are gaps that nobody is filling. */
static void join_gaps(mr_space *space, size_t index)
{
    if (index + 1 >= space->extents.count)
        return;
    mr_extent *low = space->extents.items[index];
    mr_extent *high = space->extents.items[index + 1];
    if (low->page != NULL || high->page != NULL || low->incoming != NULL ||
        high->incoming != NULL || mr_extent_end(low) != high->start)
        return;
    (void)clear_hole(high);
    mr_ranges_join(&space->zone->ranges, low->hole);
    low->size += high->size;
    mr_vector_remove(&space->extents, index + 1);
    mr_meta_free(high);
}

static moor_status cut(mr_space *space, uintptr_t start, size_t size, mr_extent **piece)
{
    size_t index = mr_space_index(space, start);
    const mr_extent *gap = space->extents.items[index];
    if (start + size != mr_extent_end(gap))
        MR_TRY(split_gap(space, index, start + size));
    if (start != gap->start) {
        moor_status status = split_gap(space, index, start);
        if (status != MOOR_OK) {
            join_gaps(space, index);
            return status;
        }
        index++;
    }
    *piece = space->extents.items[index];
    return MOOR_OK;
}

moor_status mr_space_cut(mr_space *space, uintptr_t start, size_t size, mr_extent **gap)
{
    mr_arena_lock(space->arena);
    moor_status status = cut(space, start, size, gap);
    mr_arena_unlock(space->arena);
    return status;
}

void mr_gap_merge(mr_extent *gap)
{
    mr_space *space = gap->space;
    mr_arena_lock(space->arena);
    size_t index = mr_space_index(space, gap->start);
    gap->tick = 0;
    join_gaps(space, index);
    if (index > 0)
        join_gaps(space, index - 1);
    mr_arena_unlock(space->arena);
}

static void count_held(const mr_extent *extent, ptrdiff_t change)
{
    const mr_space *space = extent->space;
    mr_arena_count_held(space->arena, space->zone, change);
    if (space->region.spill && !extent->page->in_ram)
        space->arena->beside_spilled += (size_t)change;
}

void mr_extent_fill(mr_extent *extent, uint64_t tick)
{
    mr_space *space = extent->space;
    mr_arena *arena = space->arena;
    mr_arena_lock(arena);
    extent->tick = mr_max(extent->tick, tick);
    arena->last_tick = mr_max(arena->last_tick, tick);
    count_held(extent, (ptrdiff_t)extent->size);
    mr_range *range = mr_ranges_give(&space->zone->ranges, clear_hole(extent));
    if (extent->page == NULL) {
        mr_vector_remove(&space->extents, mr_space_index(space, extent->start));
        mr_meta_free(extent);
    } else {
        mr_arena_note_freed(arena, extent, range);
    }
    mr_arena_unlock(arena);
}

void mr_extent_empty(mr_extent *extent, mr_range *range)
{
    mr_space *space = extent->space;
    mr_arena_forget_freed(space->arena, extent);
    count_held(extent, -(ptrdiff_t)extent->size);
    set_hole(extent, mr_ranges_take_at(&space->zone->ranges, range, extent->start, extent->size));
}
