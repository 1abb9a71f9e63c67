#include "policy/segmented.h"

#include "heap/scan.h"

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

/* The most headroom that a single outgrown segment earns. */
#define PINNED_FIRST_HEADROOM (256 * MR_MIB)

static size_t or_no_limit(size_t limit)
{
    return limit != 0 ? limit : SIZE_MAX;
}

/* Were all segments cut to fit, each new largest size would strand one, without end; and giving
 * those back would make an allocation wait for the device. So the free segments that the request
 * has just outgrown earn its own some headroom, of no more than they waste. Needs a scan. */
static size_t headroom(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    size_t outgrown = 0;
    for (size_t i = 0; i < heap->free_pages.count; i++) {
        const mr_page *page = heap->free_pages.items[i];
        if (page->size < request->size && page->size > request->size / 2)
            outgrown += page->size;
    }
    size_t earned = mr_max(mr_min(outgrown, PINNED_FIRST_HEADROOM),
                           (outgrown - mr_min(outgrown, request->size)) / 2);
    return mr_min(mr_min(earned, request->size), or_no_limit(heap->cache_limit));
}

static size_t pinned_segment_size(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    const mr_plan *plan = &heap->source.plan;
    size_t bound = mr_min(mr_heap_room(heap), or_no_limit(plan->options.piece_size));
    size_t wanted =
        mr_max(MR_SEGMENT_UNIT, mr_min(heap->pool.reserved / PINNED_SHARE, PINNED_SHARED_SEGMENT));
    size_t step = mr_align_up(request->size, request->alignment);
    size_t blocks = mr_min(mr_min(wanted, bound), or_no_limit(heap->cache_limit)) / step;
    bool generous = request->effort == MR_EASY && !request->own_pages;
    bool shared =
        generous && blocks > 1 &&
        (blocks >= PINNED_LEAST_BLOCKS || request->size == mr_segmented_of(heap)->last_size);
    size_t size = shared ? blocks * step : request->size;
    if (generous)
        size = mr_max(size,
                      mr_min(request->size + headroom(request), mr_align_down(bound, plan->page)));
    size_t whole_pages = mr_align_up(size, plan->page);
    /* The rest of the last page is not worth a boundary, or a failure. */
    return whole_pages <= bound || (size > bound && whole_pages <= mr_heap_room(heap)) ? whole_pages
                                                                                       : size;
}

static size_t wanted_size(const mr_request *request)
{
    size_t needed = request->size + request->alignment - MR_GRANULE;
    const mr_heap *heap = request->pool->heap;
    if (heap->source.type == MR_SOURCE_PINNED)
        return pinned_segment_size(request);
    if (request->own_pages && mr_align_up(needed, MR_SEGMENT_UNIT) <= mr_heap_room(heap))
        return mr_align_up(needed, MR_SEGMENT_UNIT);
    if (request->effort == MR_HARD || request->own_pages)
        return needed;
    size_t share = request->zone == &request->arena->zones[MR_LARGE] ? 4 : 32;
    size_t wanted = mr_min(request->zone->held / share, SHARED_SEGMENT);
    if (heap->tail != 0 && (needed - MR_GRANULE) % MR_SEGMENT_UNIT == 0)
        wanted = mr_max(wanted, mr_min(request->zone->held / TAILED_SHARE, TAILED_SEGMENT));
    size_t size = mr_align_up(mr_max(needed, wanted - wanted % needed), MR_SEGMENT_UNIT);
    size_t room = mr_heap_room(heap) - mr_min(mr_heap_room(heap), heap->source.overhead);
    return mr_max(needed, mr_min(size, mr_align_down(room, MR_GRANULE)));
}

size_t mr_new_segment_size(const mr_request *request)
{
    return mr_align_up(wanted_size(request), request->pool->heap->source.unit);
}
