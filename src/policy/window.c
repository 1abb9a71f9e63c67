#include "policy/paged.h"

#define NO_WINDOW SIZE_MAX

/* A run of free ranges and holes, followed upwards from its first byte. */
typedef struct {
    const mr_heap *heap;
    const mr_space *space;
    uint64_t id;
    uintptr_t first;
    uintptr_t start; /* of the block, aligned */
    uintptr_t end;
    uintptr_t barrier; /* the lowest page ahead that the run has already called back */
    uintptr_t stopped;
} run;

/* A page can be in one place only, so it may not be counted twice within the run. */
static bool call_back(run *window, const mr_extent *inactive)
{
    mr_page *page = inactive->page;
    if (!mr_page_scanned(window->heap, page) || page->seen == window->id)
        return false;
    uintptr_t at = page->active->start;
    if (page->active->space == window->space && at >= window->first) {
        if (at < inactive->start)
            return false;
        window->barrier = mr_min(window->barrier, at);
    }
    page->seen = window->id;
    return true;
}

/* The bytes that would have to be mapped, or NO_WINDOW. */
static size_t follow(run *window, const mr_range *range, size_t overshoot)
{
    for (;; range = range->after) {
        window->stopped = range->start;
        if (mr_range_is_free(range)) {
            if (mr_min(mr_range_end(range), window->barrier) >= window->end)
                return 0;
            if (mr_range_end(range) > window->barrier)
                return NO_WINDOW;
            continue;
        }
        if (!(range->flags & MR_RANGE_HOLE))
            return NO_WINDOW;
        const mr_extent *extent = range->link;
        if (extent->page == NULL)
            return mr_extent_end(extent) >= window->end + overshoot
                       ? window->end - mr_max(extent->start, window->start)
                       : NO_WINDOW;
        if (!call_back(window, extent))
            return NO_WINDOW;
        if (mr_extent_end(extent) >= window->end)
            return 0;
    }
}

bool mr_window_find(mr_request *request, size_t overshoot, mr_space **found, uintptr_t *start)
{
    mr_heap *heap = request->pool->heap;
    size_t best = NO_WINDOW;
    mr_arena_lock(request->arena);
    for (mr_space *space = request->zone->spaces; space != NULL && best != 0; space = space->next) {
        uintptr_t resume = 0;
        for (size_t i = 0; i < space->extents.count && best != 0; i++) {
            const mr_extent *extent = space->extents.items[i];
            if (extent->hole == NULL || extent->start < resume)
                continue;
            const mr_range *first =
                mr_range_is_free(extent->hole->before) ? extent->hole->before : extent->hole;
            run window = {.heap = heap,
                          .space = space,
                          .id = ++mr_paged_of(heap)->windows,
                          .first = first->start,
                          .start = mr_align_up(first->start, request->alignment),
                          .barrier = UINTPTR_MAX};
            window.end = window.start + request->size;
            size_t cost = follow(&window, first, overshoot);
            /* A later start within the same run would only be shorter. */
            resume = window.stopped + (cost != NO_WINDOW);
            if (cost < best) {
                best = cost;
                *found = space;
                *start = window.start;
            }
        }
    }
    mr_arena_unlock(request->arena);
    return best != NO_WINDOW;
}
