#include "heap/place.h"

uintptr_t mr_place(const mr_request *request, const mr_space *space, uintptr_t from, uintptr_t to)
{
    const mr_boundaries *boundaries = &space->boundaries;
    bool crosses = request->size > boundaries->cross_above;
    size_t part = MR_LOAD(request->pool->heap->rdma.part);
    if (!mr_boundaries_admit(boundaries, request->size) || (part != 0 && request->size > part))
        return 0;
    for (;;) {
        uintptr_t start = mr_align_up(from, request->alignment);
        if (start + request->size > to)
            return 0;
        size_t in_part = part != 0 ? (start - space->region.base) % part : 0;
        if (in_part != 0 && in_part + request->size > part) {
            from = start - in_part + part;
            continue;
        }
        if (boundaries->stride == 0)
            return start;
        size_t within = (start - space->region.base) % boundaries->stride;
        if (crosses ? !boundaries->objects || within == 0
                    : within + request->size <= boundaries->stride)
            return start;
        from = start - within + boundaries->stride;
    }
}

mr_range *mr_place_search(const mr_request *request, const mr_arena *arena, const mr_zone *zone,
                          uintptr_t *start)
{
    mr_range *range = NULL;
    if (MR_LIKELY(MR_LOAD(arena->heap->constraints) == 0 && arena->closed == 0)) {
        range = mr_ranges_search(&zone->ranges, request->size, request->alignment);
        *start = range != NULL ? mr_align_up(range->start, request->alignment) : 0;
        return range;
    }
    while ((range = mr_ranges_next_free(&zone->ranges, range, request->size)) != NULL) {
        const mr_space *space = mr_arena_space(arena, range->start);
        *start = space->closed ? 0 : mr_place(request, space, range->start, mr_range_end(range));
        if (*start != 0)
            break;
    }
    return range;
}

void mr_heap_constrain(mr_heap *heap, int change)
{
    bool before = heap->constraints != 0;
    MR_STORE(heap->constraints, heap->constraints + (size_t)change);
    for (mr_arena *arena = heap->arenas; arena != NULL && before != (heap->constraints != 0);
         arena = arena->next)
        mr_arena_rekey(arena);
}

void mr_space_set_closed(mr_space *space, bool closed)
{
    mr_arena_lock(space->arena);
    mr_space_set_closed_locked(space, closed);
    mr_arena_unlock(space->arena);
}
