/* Segmented pools: each segment is one chunk and one page. A wholly free one goes to another
 * arena with its address. Device memory goes back to the source, as a rule, only on a trim or to
 * avoid failure, since the source's free may wait for the whole device. Other memory is lost to the
 * whole machine, so those pools keep to a budget. */
#include "policy/chunk.h"

#include "base/meta.h"
#include "base/status.h"
#include "heap/place.h"
#include "heap/scan.h"
#include "policy/segmented.h"

/* A small block in a free segment this many times its own would keep that from the source. */
#define OVERSIZE 4

/* So would one in a larger block's segment. Under a budget, the large zone therefore has only the
 * blocks that are within this factor of the largest. */
#define LARGE_SPREAD 8

/* A zone below this share of the peak may grow past the budget. That loses less than if its few
 * blocks held on to a large segment. */
#define MINOR_ZONE 128

static moor_status start(mr_heap *heap, const moor_pool_options *options)
{
    (void)options;
    heap->smallest_page = MR_SEGMENT_UNIT;
    return MOOR_OK;
}

static bool has_room(const mr_request *request, const mr_page *page)
{
    const mr_extent *extent = page->active;
    /* The driver puts other allocations in the rest of a unit, and shares that whole. */
    if (request->scrubbed && !request->pool->heap->source.in_files &&
        page->size % MR_SEGMENT_UNIT != 0 && page->size != mr_new_segment_size(request, 0))
        return false;
    return mr_place(request, extent->space, extent->start, mr_extent_end(extent)) != 0;
}

static mr_page *smallest_free_page(const mr_request *request, size_t most)
{
    const mr_heap *heap = request->pool->heap;
    mr_page *best = NULL;
    for (size_t i = 0; i < heap->free_pages.count; i++) {
        mr_page *page = heap->free_pages.items[i];
        if (mr_page_scanned(heap, page) && page->size <= most && has_room(request, page) &&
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
    request->stale = page->size;
    mr_extent_fill(page->active, tick);
}

static moor_status adopt(mr_request *request, mr_page *page)
{
    MR_TRY(mr_page_claim(request, page));
    mr_space_set_closed(page->active->space, false);
    moor_status status = mr_space_move(page->active->space, request->arena, request->zone);
    if (status == MOOR_OK)
        open_to(request, page, page->tick);
    else
        mr_page_put_back(page);
    return status;
}

static moor_status add_segment(mr_request *request, size_t size, bool insist)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    mr_page *page = mr_meta_alloc(sizeof *page);
    if (page == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    mr_shape shape = {size + heap->source.overhead, request->alignment, request->size, insist};
    moor_status status = mr_chunk_get(request, shape, &space);
    if (status != MOOR_OK) {
        mr_meta_free(page);
        return status;
    }
    page->size = size;
    page->active = space->extents.items[0];
    page->active->page = page;
    MR_STORE(heap->smallest_page, mr_min(heap->smallest_page, size));
    mr_segmented_of(heap)->last_size = request->size;
    open_to(request, page, 0);
    /* The kernel gives zeros. No driver promises to. */
    if (heap->source.in_files)
        request->stale = 0;
    return MOOR_OK;
}

static moor_status dismantle(mr_heap *heap, mr_space *space)
{
    mr_meta_free(((mr_extent *)space->extents.items[0])->page);
    mr_chunk_remove(heap, space);
    return MOOR_OK;
}

static moor_status release(mr_heap *heap, mr_page *page)
{
    /* The source's free may synchronise the device, which a capture may forbid. */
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
    for (size_t i = heap->free_pages.count; i-- > 0;) {
        mr_page *page = heap->free_pages.items[i];
        const mr_space *space = page->active->space;
        if (!MR_LOAD(space->closed) || !space->region.pageable)
            continue;
        mr_vector_remove(&heap->free_pages, i);
        if (mr_page_claim(NULL, page) == MOOR_OK)
            MR_TRY(release(heap, page));
    }
    return MOOR_OK;
}

/* Pageable memory is no answer while idle pinned segments may be what stands in the way. */
static bool could_unpin(const mr_heap *heap)
{
    if (heap->sampled)
        return mr_plan_has(&heap->source.plan, MOOR_HOST_PREFER_PINNED);
    for (size_t i = 0; i < heap->free_pages.count; i++) {
        const mr_page *page = heap->free_pages.items[i];
        if (mr_plan_has(&heap->source.plan, MOOR_HOST_PREFER_PINNED) &&
            !page->active->space->region.pageable)
            return true;
    }
    return false;
}

static moor_status add_or_make_room(mr_request *request, size_t size)
{
    mr_heap *heap = request->pool->heap;
    bool insist = could_unpin(heap);
    moor_status status = add_segment(request, size, insist);
    size_t reserved = heap->pool.reserved;
    bool short_of_memory = status == MOOR_ERR_OUT_OF_MEMORY;
    if (insist ? short_of_memory || status == MOOR_ERR_DRIVER
               : short_of_memory && request->effort == MR_HARD) {
        MR_TRY(mr_heap_shed(heap, SIZE_MAX));
        if (insist || heap->pool.reserved < reserved)
            return add_segment(request, mr_new_segment_size(request, 0), false);
    }
    return status;
}

/* Where a free holds nobody up, the new segment takes the place of the largest idle one that it has
 * just outgrown. Only one goes, and a smaller, so a workload that repeats still settles. */
static moor_status drop_outgrown(const mr_request *request, size_t size)
{
    mr_heap *heap = request->pool->heap;
    mr_page *outgrown = NULL;
    if (heap->source.type != MR_SOURCE_BACKEND || !heap->allocator->backend->frees_at_once ||
        MR_LOAD(heap->device->captures) != 0)
        return MOOR_OK;
    MR_TRY(mr_scan_finished(request));
    for (size_t i = 0; i < heap->free_pages.count; i++) {
        mr_page *page = heap->free_pages.items[i];
        if (page->size < request->size && page->size > size / 2 &&
            (outgrown == NULL || page->size > outgrown->size))
            outgrown = page;
    }
    heap->free_pages.count = 0; /* or it would list a page that is gone */
    if (outgrown == NULL || mr_page_claim(NULL, outgrown) != MOOR_OK)
        return MOOR_OK;
    return release(heap, outgrown);
}

/* Sends the request to its arena's other zone, if a segment of up to `most` there has room. */
static bool change_zone(mr_request *request, size_t most)
{
    mr_arena *arena = request->arena;
    mr_zone *other = mr_other_zone(arena, request->zone);
    uintptr_t start;
    mr_arena_lock(arena);
    bool fits = mr_place_search(request, arena, other, &start) != NULL &&
                mr_arena_space(arena, start)->region.size <= most;
    mr_arena_unlock(arena);
    if (fits)
        request->zone = other;
    return fits;
}

/* Gives idle segments back until the budget has room for `size`. Only those go that are too small
 * for the request, so segments only ever get larger, and a workload that repeats settles. */
static moor_status shed_too_small(const mr_request *request, mr_demand demand, size_t size)
{
    mr_heap *heap = request->pool->heap;
    MR_TRY(mr_scan_finished(request));
    while (heap->free_pages.count != 0 && mr_budget_left(heap, demand) < size) {
        mr_page *page = heap->free_pages.items[--heap->free_pages.count];
        if (page->size < request->size && mr_page_claim(NULL, page) == MOOR_OK)
            MR_TRY(release(heap, page));
    }
    return MOOR_OK;
}

static moor_status add_within_budget(mr_request *request, mr_demand demand)
{
    mr_heap *heap = request->pool->heap;
    size_t headroom = mr_headroom(request, demand);
    size_t large_from = mr_min(request->pool->large_from, demand.peak / LARGE_SPREAD);
    MR_STORE(request->pool->large_from,
             mr_max(mr_max(large_from, request->size / LARGE_SPREAD), MR_LARGE_FROM));
    if (demand.too_small != 0 && mr_budget_left(heap, demand) < mr_new_segment_size(request, 0)) {
        bool drained = !mr_serves_a_graph(request->pool, request->stream) && mr_chunks_drain(heap);
        MR_TRY(mr_request_bind(request));
        /* Where outgrown segments must stay, doubling leaves the least behind. */
        if (!drained) {
            headroom = mr_max(headroom, mr_min(demand.outgrown, request->size));
            return add_or_make_room(request, mr_new_segment_size(request, headroom));
        }
        MR_TRY(shed_too_small(request, demand, mr_new_segment_size(request, headroom)));
    }
    /* Half of the headroom is always given, which bounds the calls to the source. */
    size_t left = mr_budget_left(heap, demand);
    headroom = mr_max(mr_min(headroom, left - mr_min(left, request->size)), headroom / 2);
    return add_or_make_room(request, mr_new_segment_size(request, headroom));
}

static moor_status grow(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_request_allow_sample(request);
    MR_TRY(mr_scan_for_miss(request));
    MR_TRY(discard_unpinned(heap));
    bool hard = request->effort == MR_HARD;
    bool budgeted = !mr_kind_on_device(heap->kind) && !hard && !request->own_pages;
    mr_demand demand = budgeted ? mr_demand_of(request) : (mr_demand){0};
    size_t size = mr_new_segment_size(request, 0);
    bool over = budgeted && mr_budget_left(heap, demand) < size &&
                request->zone->held + size > demand.peak / MINOR_ZONE;
    size_t suitable = OVERSIZE * mr_max(size, MR_SEGMENT_UNIT);
    bool any_will_do = hard || over || (budgeted && request->size >= MR_LARGE_FROM);
    size_t most = request->own_pages ? size : any_will_do ? SIZE_MAX : suitable;
    for (mr_page *page; (page = smallest_free_page(request, most)) != NULL;) {
        moor_status status = adopt(request, page);
        if (status != MOOR_ERR_BUSY)
            return status;
    }
    if (over && change_zone(request, suitable))
        return MOOR_OK;
    if (budgeted)
        return add_within_budget(request, demand);
    MR_TRY(drop_outgrown(request, size));
    moor_status status = add_or_make_room(request, size);
    return status == MOOR_ERR_OUT_OF_MEMORY && hard ? mr_chunks_await(request, status) : status;
}

static moor_status uncover(mr_request *request, mr_space *space, uintptr_t address)
{
    (void)address;
    request->arena = space->arena;
    request->zone = space->zone;
    return MOOR_OK;
}

const mr_policy mr_segmented_policy = {
    .id = MOOR_POLICY_SEGMENTED,
    .state_size = sizeof(mr_segmented),
    .flush = mr_chunks_return,
    .fit = {MR_GOOD_FIT, MR_GOOD_FIT},
    .start = start,
    .grow = grow,
    .uncover = uncover,
    .release = release,
    .dismantle = dismantle,
};
