#include "policy/paged.h"

#define NO_FIT SIZE_MAX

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
} free_run;

/* A page can be in one place only, so it may not be counted twice within the run. */
static bool reactivate(free_run *run, const mr_extent *inactive)
{
    mr_page *page = inactive->page;
    if (!mr_page_scanned(run->heap, page) || page->seen == run->id)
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

bool mr_free_run_find(mr_request *request, size_t overshoot, mr_space **found, uintptr_t *start)
{
    mr_heap *heap = request->pool->heap;
    size_t best = NO_FIT;
    mr_arena_lock(request->arena);
    for (mr_space *space = request->zone->spaces; space != NULL && best != 0; space = space->next) {
        uintptr_t resume = 0;
        for (size_t i = 0; i < space->extents.count && best != 0; i++) {
            const mr_extent *extent = space->extents.items[i];
            if (extent->hole == NULL || extent->start < resume)
                continue;
            const mr_range *first =
                mr_range_is_free(extent->hole->before) ? extent->hole->before : extent->hole;
            free_run run = {.heap = heap,
                            .space = space,
                            .id = ++mr_paged_of(heap)->runs,
                            .first = first->start,
                            .start = mr_align_up(first->start, request->alignment),
                            .barrier = UINTPTR_MAX};
            run.end = run.start + request->size;
            size_t cost = follow(&run, first, overshoot);
            /* A later start within the same run would only be shorter. */
            resume = run.stopped + (cost != NO_FIT);
            if (cost < best) {
                best = cost;
                *found = space;
                *start = run.start;
            }
        }
    }
    mr_arena_unlock(request->arena);
    return best != NO_FIT;
}
