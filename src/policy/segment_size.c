#include "policy/segmented.h"

#include "base/system.h"

#include <pthread.h>

/* Blocks below this share segments, which grow with the zone up to this size. One holds a whole
 * number of the block that asks for it, since more of that size are likely to follow. */
#define SHARED_SEGMENT (32 * MR_MIB)

/* A tail takes a block of whole units into one more, and weights mostly have such sizes. Those
 * share larger segments, so that fewer units are lost. */
#define TAILED_SHARE 16
#define TAILED_SEGMENT (256 * MR_MIB)

/* Pinned RAM is lost to the whole machine, so those segments are cut to fit. One holds a whole
 * number of blocks, and is shared only if what its end may lose is small: it has room for this
 * many, or the blocks seem to be all alike. It is about this share of the pool, within a bound. */
#define PINNED_LEAST_BLOCKS 32
#define PINNED_SHARE 128
#define PINNED_SHARED_SEGMENT (256 * MR_MIB)

/* The budget is the peak, this share of it, and a segment for small blocks. It is well below what
 * the pool is meant to stay under, since live blocks keep segments that a request cannot use. */
#define BUDGET_SHARE 4

/* Under a budget, blocks of changing sizes share a segment only if it has room for this many. With
 * fewer, its end would lose too much. */
#define LEAST_SHARERS 4

/* Headroom makes a segment this share of its zone, or else is this share of the request. */
#define ZONE_SHARE 8
#define REQUEST_SHARE 4

/* Headroom may never be used, so it takes at most this share of what a limit leaves. */
#define ROOM_SHARE 8

static size_t or_no_limit(size_t limit)
{
    return limit != 0 ? limit : SIZE_MAX;
}

mr_demand mr_demand_of(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    size_t reserved = heap->pool.reserved;
    size_t peak = mr_segmented_of(heap)->peak;
    size_t used = 0;
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        size_t now = arena->rounded + arena->pending_bytes;
        /* A peak above what it holds is from before it lost segments. */
        size_t most =
            mr_max(now, arena->peak_rounded <= mr_arena_held(arena) ? arena->peak_rounded : 0);
        mr_arena_unlock(arena);
        peak = mr_max(peak, most);
        /* Another thread's counts at its peak, or each would undo the other's growth. */
        used += arena->grower == (uintptr_t)pthread_self() ? now : most;
    }
    /* A trim makes the pool forget a higher peak. */
    mr_demand demand = {.peak = mr_max(mr_min(peak, reserved), used + request->size),
                        .unused = reserved - mr_min(reserved, used)};
    demand.rising = demand.peak > mr_segmented_of(heap)->peak;
    mr_segmented_of(heap)->peak = demand.peak;
    for (size_t i = 0; i < heap->free_pages.count; i++) {
        const mr_page *page = heap->free_pages.items[i];
        size_t size = page->size < request->size ? page->size : 0;
        demand.too_small += size;
        demand.outgrown += size >= request->size - request->size / 4 ? size : 0;
    }
    return demand;
}

size_t mr_budget_left(const mr_heap *heap, mr_demand demand)
{
    size_t budget = demand.peak + demand.peak / BUDGET_SHARE + MR_SEGMENT_UNIT;
    return budget - mr_min(budget, heap->pool.reserved + heap->incoming);
}

/* Were all segments cut to fit, every new largest size would call the source, and so would every
 * unlucky order of frees. Only memory that failed to serve the request earns it headroom, so a pool
 * that is merely being filled gets none. While the peak rises, sizes may too, and a segment of
 * several blocks would be outgrown long before it is idle. */
size_t mr_headroom(const mr_request *request, mr_demand demand)
{
    size_t shared = mr_min(request->zone->held / ZONE_SHARE, demand.unused);
    if (!demand.rising && shared >= LEAST_SHARERS * request->size)
        return shared - request->size;
    return mr_min(demand.outgrown, request->size) / REQUEST_SHARE;
}

static size_t pinned_segment_size(const mr_request *request, size_t headroom)
{
    const mr_heap *heap = request->pool->heap;
    const mr_plan *plan = &heap->source.plan;
    size_t bound = mr_min(mr_heap_room(heap), or_no_limit(plan->options.piece_size));
    size_t wanted =
        mr_max(MR_SEGMENT_UNIT, mr_min(heap->pool.reserved / PINNED_SHARE, PINNED_SHARED_SEGMENT));
    size_t step = mr_align_up(request->size, request->alignment);
    size_t blocks = mr_min(mr_min(wanted, bound), or_no_limit(heap->cache_limit)) / step;
    bool shared =
        request->effort == MR_EASY && !request->own_pages && blocks > 1 &&
        (blocks >= PINNED_LEAST_BLOCKS || request->size == mr_segmented_of(heap)->last_size);
    size_t size = shared ? blocks * step : request->size;
    size = mr_max(size, mr_min(request->size + headroom, mr_align_down(bound, plan->page)));
    size_t whole_pages = mr_align_up(size, plan->page);
    /* The rest of the last page is not worth a boundary, or a failure. */
    return whole_pages <= bound || (size > bound && whole_pages <= mr_heap_room(heap)) ? whole_pages
                                                                                       : size;
}

static size_t wanted_size(const mr_request *request, size_t headroom)
{
    size_t needed = request->size + request->alignment - MR_GRANULE;
    const mr_heap *heap = request->pool->heap;
    if (heap->source.type == MR_SOURCE_PINNED)
        return pinned_segment_size(request, headroom);
    if (request->own_pages && mr_align_up(needed, MR_SEGMENT_UNIT) <= mr_heap_room(heap))
        return mr_align_up(needed, MR_SEGMENT_UNIT);
    if (request->effort == MR_HARD || request->own_pages)
        return needed;
    size_t share = request->zone == &request->arena->zones[MR_LARGE] ? 4 : 32;
    size_t wanted = mr_min(request->zone->held / share, SHARED_SEGMENT);
    if (heap->tail != 0 && (needed - MR_GRANULE) % MR_SEGMENT_UNIT == 0)
        wanted = mr_max(wanted, mr_min(request->zone->held / TAILED_SHARE, TAILED_SEGMENT));
    /* A driver takes whole units of device memory anyway, but RAM by the page. */
    size_t unit = MR_SEGMENT_UNIT;
    if (!mr_kind_on_device(heap->kind)) {
        wanted = mr_max(wanted, MR_SEGMENT_UNIT);
        if (wanted / needed < LEAST_SHARERS && request->size != mr_segmented_of(heap)->last_size)
            wanted = 0;
        unit = mr_system_page();
    }
    size_t size = mr_align_up(mr_max(needed + headroom, wanted - wanted % needed), unit);
    size_t room = mr_heap_room(heap) - mr_min(mr_heap_room(heap), heap->source.overhead);
    return mr_max(needed, mr_min(size, mr_align_down(room, MR_GRANULE)));
}

size_t mr_new_segment_size(const mr_request *request, size_t headroom)
{
    const mr_heap *heap = request->pool->heap;
    size_t room = mr_heap_room(heap) - mr_min(mr_heap_room(heap), request->size);
    headroom = mr_min(headroom, mr_min(room / ROOM_SHARE, or_no_limit(heap->cache_limit)));
    return mr_align_up(wanted_size(request, headroom), heap->source.unit);
}
