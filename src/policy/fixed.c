/* Fixed pools: one chunk, of which each arena has a view. A byte is a gap in every view but that
 * of the arena that has it. Arenas take the untouched end from below, as little as will do, and
 * after that free ranges from each other. On one stream the offsets depend on the calls alone. */
#include "policy/fixed.h"

#include "base/bytes.h"
#include "base/meta.h"
#include "base/status.h"
#include "heap/place.h"
#include "heap/scan.h"
#include "policy/symmetric.h"

#define LARGEST_STEP (2 * MR_MIB)

static moor_status start(mr_heap *heap, const moor_pool_options *options)
{
    mr_request whole = {.pool = &heap->pool, .stream = &heap->allocator->idle};
    size_t size = options->size;
    if (heap->source.type != MR_SOURCE_RANGE)
        size = mr_align_up(size, heap->source.unit) + heap->source.overhead;
    heap->smallest_page = MR_MAX_SIZE; /* it has no pages, and no range is that large */
    heap->pool.large_from = SIZE_MAX;
    if (options->flags & MOOR_POOL_SYMMETRIC)
        MR_TRY(mr_layout_create(heap));
    mr_mutex_lock(&heap->lock);
    moor_status status = mr_chunk_get(&whole, (mr_shape){.size = size}, &heap->first_view);
    mr_mutex_unlock(&heap->lock);
    (void)mr_chunks_return(heap, MR_RETURN_ALL);
    MR_TRY(status);
    mr_fixed_of(heap)->untouched = heap->first_view->region.base;
    if (mr_fixed_of(heap)->layout != NULL)
        mr_layout_cover(heap);
    return MOOR_OK;
}

static mr_space *view_of(const mr_arena *arena)
{
    return arena->zones[MR_SMALL].spaces;
}

static moor_status ensure_view(mr_arena *arena)
{
    mr_region *first = &arena->heap->first_view->region;
    mr_space *view = NULL;
    if (view_of(arena) != NULL)
        return MOOR_OK;
    MR_TRY(mr_space_create(arena, &arena->zones[MR_SMALL], first->base, first->size, &view));
    view->boundaries = arena->heap->first_view->boundaries;
    MR_STORE(view->region.pageable, first->pageable);
    MR_STORE(view->region.traits, first->traits);
    MR_STORE(view->region.next_view, first->next_view);
    MR_STORE(first->next_view, &view->region);
    return MOOR_OK;
}

uintptr_t mr_fixed_usable_end(const mr_heap *heap)
{
    const mr_region *region = &heap->first_view->region;
    const mr_pinned *ram = mr_heap_fixed_ram(heap);
    return region->base +
           (ram != NULL ? mr_align_down(mr_pinned_prospect(ram), MR_GRANULE) : region->size);
}

/* MOOR_ERR_BUSY if the pinning has just stopped short of `end`. It never takes the heap lock, so
 * it can be waited for here. */
static moor_status touch_up_to(mr_arena *arena, uintptr_t end)
{
    mr_heap *heap = arena->heap;
    mr_pinned *ram = mr_heap_fixed_ram(heap);
    mr_extent *gap;
    if (ram != NULL && mr_pinned_await(ram, end - mr_pinned_base(ram), MOOR_FOREVER) != MOOR_OK)
        return MOOR_ERR_BUSY;
    MR_TRY(mr_space_cut(view_of(arena), mr_fixed_of(heap)->untouched,
                        end - mr_fixed_of(heap)->untouched, &gap));
    mr_fixed_of(heap)->untouched = end;
    mr_arena_lock(arena);
    mr_ranges_set_frontier(&arena->zones[MR_SMALL].ranges, end);
    mr_arena_unlock(arena);
    mr_extent_fill(gap, 0);
    return MOOR_OK;
}

/* Where the request would end if it were put at the untouched end, or 0 if it does not fit. */
static uintptr_t end_if_untouched(const mr_request *request)
{
    const mr_space *view = view_of(request->arena);
    uintptr_t from = mr_fixed_of(request->pool->heap)->untouched;
    uintptr_t limit = mr_fixed_usable_end(request->pool->heap);
    if (from == limit)
        return 0;
    const mr_extent *gap = view->extents.items[view->extents.count - 1];
    mr_arena_lock(request->arena);
    if (gap->start == from && mr_range_is_free(gap->hole->before))
        from = gap->hole->before->start;
    mr_arena_unlock(request->arena);
    uintptr_t start = mr_place(request, view, from, limit);
    return start != 0 ? start + request->size : 0;
}

/* Makes a range that is free in `view` a gap there, and gives the tick that covers its work. */
static moor_status withdraw(mr_space *view, mr_extent *gap, uint64_t *tick)
{
    mr_ranges *ranges = &view->zone->ranges;
    MR_TRY(mr_ranges_reserve(ranges));
    MR_TRY(mr_vector_reserve(&view->extents, 1));
    mr_range *range = mr_space_around(view, gap->start, gap->size);
    if (range == NULL)
        return MOOR_ERR_BUSY;
    mr_vector_insert(&view->extents, mr_space_index(view, gap->start), gap);
    mr_extent_empty(gap, range);
    *tick = view->arena->last_tick;
    return MOOR_OK;
}

/* MOOR_ERR_BUSY if the donor has used the range, or freed anything unfenced, since it was seen. */
static moor_status transfer(mr_request *request, mr_arena *donor, uintptr_t start, size_t size)
{
    mr_extent *own;
    uint64_t tick = 0;
    MR_TRY(mr_space_cut(view_of(request->arena), start, size, &own));
    mr_extent *theirs = mr_meta_alloc(sizeof *theirs);
    moor_status status = MOOR_ERR_OUT_OF_MEMORY;
    if (theirs != NULL) {
        *theirs = (mr_extent){.start = start, .size = size, .space = view_of(donor)};
        mr_arena_lock(donor);
        status = withdraw(view_of(donor), theirs, &tick);
        mr_arena_unlock(donor);
    }
    if (status != MOOR_OK) {
        mr_meta_free(theirs);
    } else if (!mr_order_after(request, donor, tick, &tick)) {
        mr_extent_fill(theirs, 0);
        status = MOOR_ERR_BUSY;
    } else {
        mr_gap_merge(theirs);
        mr_extent_fill(own, tick);
        return MOOR_OK;
    }
    mr_gap_merge(own);
    return status;
}

static bool may_take_from(const mr_request *request, mr_arena *donor)
{
    /* Nothing moves here, so the arenas of one private pool may share what they have. */
    bool sibling = mr_pool_is_private(request->pool) && donor->table.pool == request->pool;
    if (donor == request->arena || !(sibling || mr_arena_lends(donor, request)))
        return false;
    mr_arena_lock(donor);
    mr_sync_point last = {donor->stream, donor->last_tick};
    mr_arena_unlock(donor);
    if (mr_readiness_of(request, donor, last.tick) != MR_READY)
        (void)mr_heap_poll(donor->heap, last);
    return mr_readiness_of(request, donor, last.tick) <=
           (request->effort == MR_HARD ? MR_WAITABLE : MR_READY);
}

/* Takes the upper half of a range that fits, or more if need be, so that misses stay rare. */
static moor_status take_fitting(mr_request *request, mr_arena *donor)
{
    uintptr_t start = 0;
    uintptr_t end = 0;
    mr_arena_lock(donor);
    const mr_range *range = mr_place_search(request, donor, &donor->zones[MR_SMALL], &start);
    if (range != NULL) {
        end = mr_range_end(range);
        uintptr_t highest = mr_align_down(end - request->size, request->alignment);
        if (mr_place(request, view_of(donor), highest, end) != 0)
            start = highest;
        if (!mr_serves_a_graph(request->pool, request->stream))
            start = mr_min(start, mr_align_down(end - range->size / 2, MR_GRANULE));
    }
    mr_arena_unlock(donor);
    return range != NULL ? transfer(request, donor, start, end - start) : MOOR_ERR_BUSY;
}

/* Takes all of the donor's free ranges that overlap [from, to), so that they merge with others. */
static moor_status take_all(mr_request *request, mr_arena *donor, uintptr_t from, uintptr_t to,
                            bool *moved)
{
    mr_vector bounds = {0};
    moor_status status = MOOR_OK;
    mr_arena_lock(donor);
    for (const mr_range *range = NULL;
         status == MOOR_OK &&
         (range = mr_ranges_next_free(&donor->zones[MR_SMALL].ranges, range, 0)) != NULL;) {
        if (range->start >= to || mr_range_end(range) <= from)
            continue;
        status = mr_vector_reserve(&bounds, 2);
        if (status == MOOR_OK) {
            bounds.items[bounds.count++] = (void *)mr_max(range->start, from);
            bounds.items[bounds.count++] = (void *)mr_min(mr_range_end(range), to);
        }
    }
    mr_arena_unlock(donor);
    for (size_t i = 0; i < bounds.count && status == MOOR_OK; i += 2) {
        uintptr_t start = (uintptr_t)bounds.items[i];
        status = transfer(request, donor, start, (uintptr_t)bounds.items[i + 1] - start);
        *moved |= status == MOOR_OK;
        if (status == MOOR_ERR_BUSY)
            status = MOOR_OK;
    }
    mr_vector_destroy(&bounds);
    return status;
}

static moor_status gather(mr_request *request, uintptr_t from, uintptr_t to, bool *moved)
{
    for (mr_arena *donor = request->pool->heap->arenas; donor != NULL; donor = donor->next) {
        if (may_take_from(request, donor))
            MR_TRY(take_all(request, donor, from, to, moved));
    }
    return MOOR_OK;
}

static bool could_fit(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    size_t part = MR_LOAD(heap->rdma.part);
    return request->size <= (part != 0 ? part : heap->pool.reserved) &&
           mr_boundaries_admit(&heap->first_view->boundaries, request->size);
}

moor_status mr_fixed_no_room(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    const mr_space *view = heap->first_view;
    mr_pinned *ram = mr_heap_fixed_ram(heap);
    size_t part = MR_LOAD(heap->rdma.part);
    if (part != 0 && request->size > part)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "the NIC's region size (max_region) makes parts of %s, and no block may "
                       "cross from one to the next",
                       MR_BYTES(part));
    if (!mr_boundaries_admit(&view->boundaries, request->size))
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "the pool is pinned in pieces of %s, and the block would lie in two; raise "
                       "piece_size",
                       MR_BYTES(view->boundaries.stride));
    if (mr_fixed_usable_end(heap) != view->region.base + view->region.size) {
        (void)mr_pinned_await(ram, SIZE_MAX, 0); /* for its message */
        return MOOR_ERR_OUT_OF_MEMORY;
    }
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                   "the pool's fixed region of %s has no free range that large",
                   MR_BYTES(view->region.size));
}

static moor_status grow(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    const mr_region *region = &heap->first_view->region;
    MR_TRY(ensure_view(request->arena));
    uintptr_t end = end_if_untouched(request);
    if (end != 0) {
        size_t step = mr_align_up(mr_min(LARGEST_STEP, region->size / 64), MR_GRANULE);
        end = mr_max(end, mr_min(mr_fixed_of(heap)->untouched + step, mr_fixed_usable_end(heap)));
        return touch_up_to(request->arena, end);
    }
    for (mr_arena *donor = heap->arenas; donor != NULL; donor = donor->next) {
        moor_status status =
            may_take_from(request, donor) ? take_fitting(request, donor) : MOOR_ERR_BUSY;
        if (status != MOOR_ERR_BUSY)
            return status;
    }
    bool moved = false;
    mr_request gatherer = *request;
    if (mr_serves_a_graph(request->pool, request->stream)) {
        /* The ranges merge in the idle arena, from which the next try takes what it needs. */
        gatherer.pool = &heap->pool;
        gatherer.stream = &heap->allocator->idle;
        gatherer.arena = heap->first_view->arena;
        gatherer.zone = &gatherer.arena->zones[MR_SMALL];
        end = mr_fixed_usable_end(heap);
        moved = mr_fixed_of(heap)->untouched != end;
        if (moved)
            MR_TRY(touch_up_to(gatherer.arena, end));
    }
    MR_TRY(gather(&gatherer, 0, UINTPTR_MAX, &moved));
    return moved ? MOOR_OK : mr_fixed_no_room(request);
}

static moor_status uncover(mr_request *request, mr_space *space, uintptr_t address)
{
    uintptr_t end = address + request->size;
    bool moved = false;
    (void)space;
    MR_TRY(ensure_view(request->arena));
    if (end > mr_fixed_of(request->pool->heap)->untouched)
        MR_TRY(touch_up_to(request->arena, end));
    return gather(request, address, end, &moved);
}

static moor_status dismantle(mr_heap *heap, mr_space *view)
{
    if (view == heap->first_view)
        mr_chunk_remove(heap, view);
    return MOOR_OK;
}

#define OF_ONE_REGION                                                                              \
    .id = MOOR_POLICY_FIXED, .one_region = true, .fit = {MR_BEST_FIT, MR_BEST_FIT},                \
    .state_size = sizeof(mr_fixed), .start = start, .grow = grow, .uncover = uncover,              \
    .dismantle = dismantle, .could_fit = could_fit, .flush = mr_chunks_return

const mr_policy mr_fixed_policy = {OF_ONE_REGION};

const mr_policy mr_symmetric_policy = {OF_ONE_REGION, .claim = mr_layout_claim,
                                       .unclaim = mr_layout_release, .stop = mr_layout_destroy};
