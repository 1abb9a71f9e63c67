/* Segmented pools: each segment is one chunk and one page. A wholly free one goes to another
 * arena with its address, and back to the source only on a trim or to avoid failure, since the
 * source's free may wait for the whole device. */
#include "pool/chunk.h"

#include "base/meta.h"
#include "base/status.h"
#include "pool/place.h"
#include "pool/survey.h"

#define SEGMENT_UNIT (2 * MR_MIB)

/* Blocks below this share segments, which grow with the zone up to this size. */
#define SHARED_SEGMENT (32 * MR_MIB)

/* A small block in a free segment this many times its own would keep that from the source. */
#define OVERSIZE 4

/* Pinned RAM is lost to the whole machine, so those segments are cut to fit. One holds a whole
 * number of blocks, and is shared only if what its end may lose is small: it has room for this
 * many, or the blocks seem to be all alike. It is about this share of the pool, within a bound. */
#define PINNED_LEAST_BLOCKS 32
#define PINNED_SHARE 128
#define PINNED_SHARED_SEGMENT (256 * MR_MIB)

static moor_status start(mr_heap *heap, const moor_pool_options *options)
{
    (void)options;
    heap->smallest_page = SEGMENT_UNIT;
    return MOOR_OK;
}

static size_t or_no_limit(size_t limit)
{
    return limit != 0 ? limit : SIZE_MAX;
}

static size_t pinned_segment_size(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    const mr_plan *plan = &heap->source.plan;
    size_t bound = mr_min(mr_heap_room(heap), or_no_limit(plan->options.piece_size));
    size_t wanted =
        mr_max(SEGMENT_UNIT, mr_min(heap->pool.reserved / PINNED_SHARE, PINNED_SHARED_SEGMENT));
    size_t step = mr_align_up(request->size, request->alignment);
    size_t blocks = mr_min(mr_min(wanted, bound), or_no_limit(heap->cache_limit)) / step;
    bool shared = request->effort == MR_EASY && !request->own_pages && blocks > 1 &&
                  (blocks >= PINNED_LEAST_BLOCKS || request->size == heap->segmented.last_size);
    size_t size = shared ? blocks * step : request->size;
    size_t whole_pages = mr_align_up(size, plan->page);
    /* The rest of the last page is not worth a seam, or a failure. */
    return whole_pages <= bound || (size > bound && whole_pages <= mr_heap_room(heap)) ? whole_pages
                                                                                       : size;
}

static size_t segment_size(const mr_request *request, size_t needed)
{
    const mr_heap *heap = request->pool->heap;
    if (heap->source.type == MR_SOURCE_PINNED)
        return pinned_segment_size(request);
    if (request->own_pages && mr_align_up(needed, SEGMENT_UNIT) <= mr_heap_room(heap))
        return mr_align_up(needed, SEGMENT_UNIT);
    if (request->effort == MR_HARD || request->own_pages)
        return needed;
    size_t share = request->zone == &request->arena->zones[MR_LARGE] ? 4 : 32;
    size_t size = mr_align_up(mr_max(needed, mr_min(request->zone->held / share, SHARED_SEGMENT)),
                              SEGMENT_UNIT);
    size_t room = mr_heap_room(heap) - mr_min(mr_heap_room(heap), heap->source.overhead);
    return mr_max(needed, mr_min(size, mr_align_down(room, MR_GRANULE)));
}

static bool has_room(const mr_request *request, const mr_page *page)
{
    const mr_extent *extent = page->active;
    return mr_place(request, extent->space, extent->start, mr_extent_end(extent)) != 0;
}

static mr_page *smallest_offer(const mr_request *request, size_t most)
{
    const mr_heap *heap = request->pool->heap;
    mr_page *best = NULL;
    for (size_t i = 0; i < heap->offers.count; i++) {
        mr_page *page = heap->offers.items[i];
        if (mr_page_offered(heap, page) && page->size <= most && has_room(request, page) &&
            (best == NULL || page->readiness < best->readiness ||
             (page->readiness == best->readiness && page->size < best->size)))
            best = page;
    }
    return best;
}

static void open_to(mr_request *request, mr_page *page, uint64_t tick)
{
    mr_space_set_closed(page->active->space, request->own_pages);
    request->own_space = page->active->start;
    mr_extent_fill(page->active, tick);
}

static moor_status adopt(mr_request *request, mr_page *page)
{
    MR_TRY(mr_page_claim(request, page));
    moor_status status = mr_space_move(page->active->space, request->arena, request->zone);
    if (status == MOOR_OK)
        open_to(request, page, page->tick);
    else
        mr_page_put_back(page);
    return status;
}

static moor_status add_segment(mr_request *request, size_t size)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    mr_page *page = mr_meta_alloc(sizeof *page);
    if (page == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    moor_status status = mr_chunk_get(request->arena, request->zone, size + heap->source.overhead,
                                      request->alignment, &space, &request->source_refused);
    if (status != MOOR_OK) {
        mr_meta_free(page);
        return status;
    }
    page->size = size;
    page->active = space->extents.items[0];
    page->active->page = page;
    MR_STORE(heap->smallest_page, mr_min(heap->smallest_page, size));
    heap->segmented.last_size = request->size;
    open_to(request, page, 0);
    return MOOR_OK;
}

static moor_status dismantle(mr_heap *heap, mr_space *space)
{
    mr_meta_free(((mr_extent *)space->extents.items[0])->page);
    return mr_chunk_put(heap, space);
}

static moor_status release(mr_heap *heap, mr_page *page)
{
    /* The source's free may synchronise the device, which a capture forbids. */
    if (heap->device != NULL && MR_LOAD(heap->device->captures) != 0) {
        mr_page_put_back(page);
        return MOOR_OK;
    }
    mr_space *space = page->active->space;
    moor_status status = dismantle(heap, space);
    mr_space_retire(space);
    return status;
}

/* A segment whose block was unregistered is pinned no more, and must serve no other. */
static moor_status discard_unpinned(mr_heap *heap)
{
    for (size_t i = heap->offers.count; i-- > 0;) {
        mr_page *page = heap->offers.items[i];
        const mr_space *space = page->active->space;
        if (!space->closed || !space->region.pageable)
            continue;
        mr_vector_remove(&heap->offers, i);
        if (mr_page_claim(NULL, page) == MOOR_OK)
            MR_TRY(release(heap, page));
    }
    return MOOR_OK;
}

static moor_status grow(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    size_t needed = request->size + request->alignment - MR_GRANULE;
    size_t size = segment_size(request, needed);
    size_t offered;
    MR_TRY(mr_survey(heap, request, mr_request_reach(request), &offered));
    MR_TRY(discard_unpinned(heap));
    size_t most = request->own_pages           ? size
                  : request->effort == MR_HARD ? SIZE_MAX
                                               : OVERSIZE * mr_max(size, SEGMENT_UNIT);
    for (mr_page *page; (page = smallest_offer(request, most)) != NULL;) {
        moor_status status = adopt(request, page);
        if (status != MOOR_ERR_BUSY)
            return status;
    }
    moor_status status = add_segment(request, size);
    size_t reserved = heap->pool.reserved;
    if (status == MOOR_ERR_OUT_OF_MEMORY && request->effort == MR_HARD) {
        MR_TRY(mr_heap_shed(heap, SIZE_MAX, MR_REACH_DEVICE));
        if (heap->pool.reserved < reserved)
            return add_segment(request, size);
    }
    return status;
}

static moor_status uncover(mr_request *request, mr_space *space, uintptr_t address)
{
    (void)address;
    request->arena = space->arena;
    request->zone = space->zone;
    return MOOR_OK;
}

const mr_policy mr_segmented_policy = {
    .start = start,
    .grow = grow,
    .uncover = uncover,
    .release = release,
    .grant = mr_chunk_grant,
    .dismantle = dismantle,
};
