/* Compact placement, for when memory is scarce. A large block takes the best fit among addresses,
 * whether or not pages lie there, and pages lie on a grid. So gaps are refilled, and their partly
 * used pages serve again. What a program needs is then the cells that its live blocks touch, which
 * depends on its calls alone, and not on the limit or on what was cached.
 *
 * It costs several times the driver calls, so a heap with memory to spare does without it. */
#include "policy/paged.h"

#include "base/status.h"
#include "heap/runs.h"

/* Each gap between live blocks loses about one cell. */
#define CELL (8 * MR_MIB)

/* A cell is at most this share of the addresses below it, so that a few blocks cost little. */
#define CELL_SHARE 16

size_t mr_compact_cell(const mr_heap *heap)
{
    return mr_max(CELL, mr_granularity(heap));
}

size_t mr_compact_end_room(const mr_heap *heap, uintptr_t address, uintptr_t end)
{
    size_t granularity = mr_granularity(heap);
    return mr_paged_has_been_full(heap) ? mr_max(end - address - granularity, granularity)
                                        : SIZE_MAX;
}

size_t mr_compact_page_room(const mr_space *space, uintptr_t address, uintptr_t end)
{
    const mr_heap *heap = space->arena->heap;
    size_t offset = address - space->region.base;
    size_t cell = mr_granularity(heap);
    while (space->zone == &space->arena->zones[MR_LARGE] && cell < CELL &&
           2 * cell <= offset / CELL_SHARE)
        cell *= 2;
    return mr_min(cell - offset % cell, mr_compact_end_room(heap, address, end));
}

/* Releases a wholly free page of the request's arena, if its work has finished. */
static moor_status release_own(mr_request *request, mr_page *page)
{
    mr_heap *heap = request->pool->heap;
    if (!mr_heap_poll(heap, (mr_sync_point){request->arena->stream, page->tick}))
        return mr_compact_await(request, MOOR_OK);
    return mr_page_claim(NULL, page) == MOOR_OK ? heap->policy->release(heap, page) : MOOR_OK;
}

static size_t exchange_largest_freed(mr_arena *arena, size_t size)
{
    mr_arena_lock(arena);
    size_t former = arena->largest_freed;
    arena->largest_freed = size;
    mr_arena_unlock(arena);
    return former;
}

/* Pages from before the arena was compact may be larger than a cell. Each goes once it is wholly
 * free, before a block can come to end in it. A sample could miss one, so all pages are scanned
 * unless none that large has become free. */
static moor_status release_large_pages(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_request without_waits = *request;
    size_t scanned;
    if (mr_paged_of(heap)->largest_page <= mr_compact_cell(heap) || mr_mapping_waits(heap))
        return MOOR_OK;
    if (exchange_largest_freed(request->arena, 0) <= mr_compact_cell(heap) && request->samples &&
        request->arena->lists_freed)
        return MOOR_OK;
    without_waits.samples = false;
    without_waits.waits = MR_NO_WAIT;
    MR_TRY(mr_scan(heap, &without_waits, &scanned));
    while (heap->free_pages.count != 0) {
        mr_page *page = heap->free_pages.items[--heap->free_pages.count];
        if (page->active->space->arena != request->arena || page->size <= mr_compact_cell(heap))
            continue;
        /* It may have to stay for now. */
        (void)exchange_largest_freed(request->arena, page->size);
        MR_TRY(release_own(request, page));
    }
    return MOOR_OK;
}

/* The wholly free page above the smallest size in which a block at `start` would end, or NULL.
 * Needs the arena's lock. */
static mr_page *large_last_page(const mr_request *request, const mr_space *space, uintptr_t start)
{
    mr_extent *last = space->extents.items[mr_space_index(space, start + request->size - 1)];
    if (last->hole != NULL || last->size == mr_granularity(request->pool->heap) ||
        mr_space_around(space, last->start, last->size) == NULL)
        return NULL;
    last->page->tick = mr_extent_tick(last);
    return last->page;
}

/* Lists the first and the last extent of each row of holes. */
static moor_status list_holes(mr_zone *zone)
{
    for (mr_space *space = zone->spaces; space != NULL; space = space->next) {
        mr_extent **extents = (mr_extent **)space->extents.items;
        for (size_t i = mr_space_first_hole(space); i < space->extents.count; i++) {
            if (extents[i]->hole == NULL)
                continue;
            moor_status status = mr_vector_reserve(&zone->holes, 2);
            if (status != MOOR_OK) {
                zone->holes.count = 0;
                return status;
            }
            (void)mr_vector_push(&zone->holes, extents[i]);
            while (i + 1 < space->extents.count && extents[i + 1]->hole != NULL)
                i++;
            (void)mr_vector_push(&zone->holes, extents[i]);
        }
    }
    return MOOR_OK;
}

/* Where the only holes are the end of the only space, the best fit among the free ranges is the
 * best of all, so hits can go on. Needs the arena's lock. */
static void open_if_unbroken(mr_zone *zone)
{
    mr_ranges_set_frontier(&zone->ranges, 0);
    if (zone->holes.count != 2 || zone->spaces->next != NULL)
        return;
    const mr_extent *first = zone->holes.items[0];
    const mr_extent *last = zone->holes.items[1];
    if (last->hole->after != &zone->ranges.edge)
        return;
    mr_ranges_set_frontier(&zone->ranges, first->start);
    if (mr_range_is_free(first->hole->before))
        mr_ranges_refile(&zone->ranges, first->hole->before, first->hole->before->size);
    zone->defers = false;
}

/* Follows a listing of the holes. Where that is too long to make for each block, an index of the
 * runs takes its place, for enough blocks to pay for the next. Needs the arena's lock. */
static void review(mr_arena *arena, mr_zone *zone, bool full)
{
    size_t extents = 0;
    for (mr_space *space = zone->spaces; space != NULL; space = space->next)
        extents += space->extents.count - mr_space_first_hole(space);
    if (zone->holes.count / 2 <= MR_CROWDED && extents <= MR_MANY_PAGES) {
        mr_runs_drop(zone);
        if (zone->defers && !full)
            open_if_unbroken(zone);
        return;
    }
    zone->defers = true;
    zone->until_review = extents;
    if (!arena->crowded)
        mr_arena_crowd(arena);
    if (!zone->indexed)
        mr_runs_build(zone);
}

static bool fits(const mr_request *request, mr_run run)
{
    return mr_align_up(run.start, request->alignment) - run.start + request->size <= run.size;
}

/* Keeps the smaller of two that fit, or else the lower. */
static void keep_better(const mr_request *request, mr_run *best, mr_run other)
{
    if (fits(request, other) &&
        (other.size != best->size ? other.size < best->size : other.start < best->start))
        *best = other;
}

/* After a sample of runs that are large enough but not aligned, takes one that is sure to fit. */
static mr_run best_indexed_run(const mr_request *request)
{
    mr_run best = {UINTPTR_MAX, SIZE_MAX, NULL};
    for (mr_space *space = request->zone->spaces; space != NULL; space = space->next) {
        uintptr_t base = space->region.base;
        mr_run run = mr_runs_from(space, request->size, base);
        for (size_t tries = 0; run.size != 0 && !fits(request, run); tries++)
            run = tries < MR_SAMPLE
                      ? mr_runs_from(space, run.size, run.start + MR_GRANULE)
                      : mr_runs_from(space, request->size + request->alignment - MR_GRANULE, base);
        keep_better(request, &best, run);
    }
    return best;
}

/* The `space` of a run with no hole is NULL. */
static mr_run best_listed_run(const mr_request *request)
{
    const mr_zone *zone = request->zone;
    mr_run best = {UINTPTR_MAX, SIZE_MAX, NULL};
    mr_run present = {0};
    /* They come in order of size. */
    for (const mr_range *range = NULL;
         best.size == SIZE_MAX &&
         (range = mr_ranges_next_free(&zone->ranges, range, request->size)) != NULL;) {
        if (!mr_range_is_hole(range->before) && !mr_range_is_hole(range->after))
            keep_better(request, &best, (mr_run){range->start, range->size, NULL});
    }
    for (size_t i = 0; i < zone->holes.count; i += 2) {
        const mr_extent *first = zone->holes.items[i];
        const mr_range *before = first->hole->before;
        const mr_range *last = ((const mr_extent *)zone->holes.items[i + 1])->hole;
        if (first->start != present.start + present.size)
            present.start = mr_range_is_free(before) ? before->start : first->start;
        last = mr_range_is_free(last->after) ? last->after : last;
        present = (mr_run){present.start, mr_range_end(last) - present.start, first->space};
        if (!mr_range_is_hole(last->after))
            keep_better(request, &best, present);
    }
    return best;
}

moor_status mr_compact_find(mr_request *request, mr_space **space, uintptr_t *start)
{
    mr_arena *arena = request->arena;
    mr_zone *zone = request->zone;
    bool full = mr_paged_has_been_full(arena->heap);
    if (zone->holes_changed && !full)
        MR_TRY(release_large_pages(request));
    zone->holes_changed = false;
    mr_arena_lock(arena);
    if (zone->indexed && zone->until_review != 0) {
        zone->until_review--;
    } else {
        mr_arena_unlock(arena);
        if (zone->holes.count == 0)
            MR_TRY(list_holes(zone));
        mr_arena_lock(arena);
        review(arena, zone, full);
    }
    mr_run best = zone->indexed ? best_indexed_run(request) : best_listed_run(request);
    mr_page *last = NULL;
    *start = best.size != SIZE_MAX ? mr_align_up(best.start, request->alignment) : 0;
    if (full && *start != 0)
        last = large_last_page(request, mr_arena_space(arena, *start), *start);
    *space = best.space;
    if (*space != NULL && mr_space_around(*space, *start, request->size) != NULL)
        *space = NULL;
    mr_arena_unlock(arena);
    if (last == NULL || mr_mapping_waits(arena->heap) || !mr_arena_lends(arena, request))
        return MOOR_OK;
    mr_space *around = last->active->space;
    size_t held = zone->held;
    MR_TRY(release_own(request, last));
    if (zone->held != held)
        *space = around;
    return MOOR_OK;
}

/* With the free end of the page before it. Needs the arena's lock. */
static void find_largest_gap(const mr_request *request, mr_space **space, uintptr_t *start)
{
    size_t largest = request->size + request->alignment;
    for (mr_space *each = request->zone->spaces; each != NULL; each = each->next) {
        for (size_t i = mr_space_first_hole(each); i < each->extents.count; i++) {
            const mr_extent *gap = each->extents.items[i];
            if (gap->page != NULL || gap->size < largest)
                continue;
            const mr_range *before = gap->hole->before;
            *start = mr_align_up(mr_range_is_free(before) ? before->start : gap->start,
                                 request->alignment);
            *space = each;
            largest = gap->size;
        }
    }
}

moor_status mr_compact_find_mapped(mr_request *request, mr_space **space, uintptr_t *start)
{
    if (request->zone->holes.count == 0)
        MR_TRY(list_holes(request->zone));
    request->zone->holes_changed = false;
    mr_arena_lock(request->arena);
    request->zone->defers = true;
    mr_free_run_lowest(request, space, start);
    if (*start == 0)
        find_largest_gap(request, space, start);
    mr_arena_unlock(request->arena);
    return MOOR_OK;
}
