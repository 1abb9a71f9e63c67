#include "policy/paged.h"

#define NO_FIT SIZE_MAX

/* A search of more would take longer than the mapping that it might save. */
#define MOST_EXTENTS 8192

/* A run of free ranges and holes, followed upwards from its first byte. */
typedef struct {
    const mr_heap *heap;
    const mr_space *space;
    uint64_t id;
    uintptr_t first;
    uintptr_t start; /* of the block, aligned */
    uintptr_t end;
    uintptr_t barrier; /* the lowest page ahead that the run has already reactivated */
    uintptr_t stopped;
    bool scanned; /* else it knows only of the free pages in its own arena */
} free_run;

static bool is_free(const free_run *run, const mr_page *page)
{
    const mr_extent *active = page->active;
    if (run->scanned)
        return mr_page_scanned(run->heap, page);
    return active->space->arena == run->space->arena &&
           mr_space_around(active->space, active->start, active->size) != NULL;
}

/* A page can be in one place only, so it may not be counted twice within the run. */
static bool reactivate(free_run *run, const mr_extent *inactive)
{
    mr_page *page = inactive->page;
    if (!is_free(run, page) || page->seen == run->id)
        return false;
    uintptr_t at = page->active->start;
    if (page->active->space == run->space && at >= run->first) {
        if (at < inactive->start)
            return false;
        run->barrier = mr_min(run->barrier, at);
    }
    page->seen = run->id;
    return true;
}

/* The bytes that would have to be mapped, or NO_FIT. */
static size_t follow(free_run *run, const mr_range *range, size_t overshoot)
{
    for (;; range = range->after) {
        run->stopped = range->start;
        if (mr_range_is_free(range)) {
            if (mr_min(mr_range_end(range), run->barrier) >= run->end)
                return 0;
            if (mr_range_end(range) > run->barrier)
                return NO_FIT;
            continue;
        }
        if (!mr_range_is_hole(range))
            return NO_FIT;
        const mr_extent *extent = range->link;
        if (extent->page == NULL)
            return mr_extent_end(extent) >= run->end + overshoot
                       ? run->end - mr_max(extent->start, run->start)
                       : NO_FIT;
        if (!reactivate(run, extent))
            return NO_FIT;
        if (mr_extent_end(extent) >= run->end)
            return 0;
    }
}

/* The run that has that hole as its first. */
static free_run run_from(const mr_request *request, const mr_extent *extent, const mr_range **first)
{
    mr_heap *heap = request->pool->heap;
    *first = mr_range_is_free(extent->hole->before) ? extent->hole->before : extent->hole;
    uintptr_t start = mr_align_up((*first)->start, request->alignment);
    return (free_run){.heap = heap,
                      .space = extent->space,
                      .id = ++mr_paged_of(heap)->runs,
                      .first = (*first)->start,
                      .start = start,
                      .end = start + request->size,
                      .barrier = UINTPTR_MAX};
}

typedef struct {
    const mr_request *request;
    size_t overshoot;
    size_t cost;
    mr_space *space;
    uintptr_t start;
} choice;

/* Tries the runs that begin in at most `count` extents from `index` on. */
static void try_runs(choice *best, mr_space *space, size_t index, size_t count)
{
    uintptr_t resume = 0;
    for (; index < space->extents.count && count != 0 && best->cost != 0; index++, count--) {
        const mr_extent *extent = space->extents.items[index];
        if (extent->hole == NULL || extent->start < resume)
            continue;
        const mr_range *first;
        free_run run = run_from(best->request, extent, &first);
        run.scanned = true;
        size_t cost = follow(&run, first, best->overshoot);
        /* A later start within the same run would only be shorter. */
        resume = run.stopped + (cost != NO_FIT);
        if (cost < best->cost)
            *best = (choice){best->request, best->overshoot, cost, space, run.start};
    }
}

/* Among more than `most` extents, tries so many from where the last search ended, and the last. */
static void search(choice *best, size_t most)
{
    for (mr_space *space = best->request->zone->spaces; space != NULL && best->cost != 0;
         space = space->next) {
        size_t count = space->extents.count;
        size_t index = mr_space_first_hole(space);
        if (count - index > most) {
            index = mr_max(index, mr_space_index(space, space->rover));
            space->rover = most < count - index
                               ? ((const mr_extent *)space->extents.items[index + most])->start
                               : 0;
        }
        try_runs(best, space, index, most);
        if (most < count - index)
            try_runs(best, space, count - 1, 1);
    }
}

bool mr_free_run_find(mr_request *request, size_t overshoot, mr_space **found, uintptr_t *start)
{
    choice best = {.request = request, .overshoot = overshoot, .cost = NO_FIT};
    mr_arena_lock(request->arena);
    if (mr_request_is_hasty(request) || request->samples)
        search(&best, request->arena->crowded ? MR_SAMPLE : MOST_EXTENTS);
    if (best.cost == NO_FIT)
        search(&best, SIZE_MAX);
    mr_arena_unlock(request->arena);
    *found = best.space;
    *start = best.start;
    return best.cost != NO_FIT;
}

void mr_free_run_lowest(const mr_request *request, mr_space **found, uintptr_t *start)
{
    const mr_zone *zone = request->zone;
    uintptr_t lowest = UINTPTR_MAX;
    for (const mr_range *range = NULL;
         (range = mr_ranges_next_free(&zone->ranges, range, request->size)) != NULL;) {
        uintptr_t aligned = mr_align_up(range->start, request->alignment);
        if (aligned + request->size <= mr_range_end(range))
            lowest = mr_min(lowest, aligned);
    }
    *found = NULL;
    for (size_t row = 0; row < zone->holes.count; row += 2) {
        const mr_extent *extent = zone->holes.items[row];
        const mr_extent *last = zone->holes.items[row + 1];
        while (extent->start < lowest) {
            const mr_range *first;
            free_run run = run_from(request, extent, &first);
            if (run.start < lowest && follow(&run, first, 0) == 0) {
                lowest = run.start;
                *found = extent->space;
            }
            const mr_range *next = extent->hole;
            while (next->start <= run.stopped && next != last->hole)
                next = next->after;
            if (next == extent->hole || next->start <= run.stopped)
                break;
            extent = next->link;
        }
    }
    *start = lowest != UINTPTR_MAX ? lowest : 0;
}
