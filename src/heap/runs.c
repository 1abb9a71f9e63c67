#include "heap/runs.h"

/* A run is two numbers of granules in one word, which is both its key and its value: its offset and
 * then its size in one map, and the other way round in the other. */
#define HALF 32
#define LARGEST_SPACE ((size_t)UINT32_MAX << MR_GRANULE_SHIFT)

static uintptr_t pack(size_t first, size_t second)
{
    return first >> MR_GRANULE_SHIFT << HALF | second >> MR_GRANULE_SHIFT;
}

static size_t first_of(const void *value)
{
    return (uintptr_t)value >> HALF << MR_GRANULE_SHIFT;
}

static size_t second_of(const void *value)
{
    return ((uintptr_t)value & UINT32_MAX) << MR_GRANULE_SHIFT;
}

static bool insert(mr_range_map *map, uintptr_t key)
{
    return mr_range_map_insert(map, key, (void *)key) == MOOR_OK;
}

static void add(mr_space *space, size_t from, size_t to)
{
    if (from != to && space->zone->indexed &&
        !(insert(&space->runs_by_start, pack(from, to - from)) &&
          insert(&space->runs_by_size, pack(to - from, from))))
        mr_runs_drop(space->zone);
}

static void remove_run(mr_space *space, const void *run)
{
    mr_range_map_remove(&space->runs_by_start, (uintptr_t)run);
    mr_range_map_remove(&space->runs_by_size, pack(second_of(run), first_of(run)));
}

void mr_runs_give(mr_space *space, uintptr_t start, size_t size)
{
    size_t from = start - space->region.base;
    size_t to = from + size;
    const void *below = mr_range_map_floor(&space->runs_by_start, pack(from, 0));
    const void *above = mr_range_map_ceiling(&space->runs_by_start, pack(to, 0));
    if (below != NULL && first_of(below) + second_of(below) == from) {
        from = first_of(below);
        remove_run(space, below);
    }
    if (above != NULL && first_of(above) == to) {
        to += second_of(above);
        remove_run(space, above);
    }
    add(space, from, to);
}

void mr_runs_take(mr_space *space, uintptr_t start, size_t size)
{
    size_t offset = start - space->region.base;
    const void *run = mr_range_map_floor(&space->runs_by_start, pack(offset, LARGEST_SPACE));
    remove_run(space, run);
    add(space, first_of(run), offset);
    add(space, offset + size, first_of(run) + second_of(run));
}

void mr_runs_build(mr_zone *zone)
{
    for (const mr_space *space = zone->spaces; space != NULL; space = space->next) {
        if (space->region.size > LARGEST_SPACE)
            return;
    }
    zone->indexed = true;
    for (mr_space *space = zone->spaces; space != NULL; space = space->next) {
        for (size_t i = 0; i < space->extents.count; i++) {
            const mr_extent *extent = space->extents.items[i];
            if (extent->hole != NULL)
                mr_runs_give(space, extent->start, extent->size);
        }
        for (const mr_range *range = NULL;
             (range = mr_ranges_next_free(&zone->ranges, range, 0));) {
            if (mr_region_contains(&space->region, range->start))
                mr_runs_give(space, range->start, range->size);
        }
    }
}

void mr_runs_drop(mr_zone *zone)
{
    for (mr_space *space = zone->spaces; zone->indexed && space != NULL; space = space->next) {
        mr_range_map_destroy(&space->runs_by_start);
        mr_range_map_destroy(&space->runs_by_size);
    }
    zone->indexed = false;
}

mr_run mr_runs_from(mr_space *space, size_t size, uintptr_t start)
{
    const void *run =
        size <= LARGEST_SPACE
            ? mr_range_map_ceiling(&space->runs_by_size, pack(size, start - space->region.base))
            : NULL;
    return (mr_run){space->region.base + second_of(run), first_of(run), space};
}
