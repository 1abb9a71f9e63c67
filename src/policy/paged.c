/* Paged pools: each zone has spaces of reserved addresses, into which pages are mapped. */
#include "policy/paged.h"

#include "base/bytes.h"
#include "base/status.h"
#include "heap/place.h"
#include "heap/take.h"
#include "memory/mapping.h"

/* A zone's first space. Pages that move use up addresses, which cost nothing until there are many
 * arenas; each further space of a zone is twice the last. */
#define SMALL_SPACE (4 * MR_GIB)
#define LARGE_SPACE (256 * MR_GIB)
#define ARENAS_WITH_LARGE_SPACES 32

static moor_status start(mr_heap *heap, const moor_pool_options *options)
{
    (void)options;
    uintptr_t address;
    heap->smallest_page = mr_granularity(heap);
    if (!heap->device->props.pages_on_request)
        return MOOR_OK;
    /* So that a refusal comes now, and not at the first allocation. */
    MR_TRY(mr_driver_reserve(heap->device, heap->smallest_page, &address));
    return mr_driver_unreserve(heap->device, address, heap->smallest_page);
}

static size_t space_size(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    if (request->zone->spaces != NULL)
        return mr_min(2 * request->zone->spaces->region.size, LARGE_SPACE);
    if (request->zone == &request->arena->zones[MR_SMALL] ||
        heap->arena_count > ARENAS_WITH_LARGE_SPACES)
        return SMALL_SPACE;
    return mr_min(LARGE_SPACE, mr_align_up(3 * heap->device->props.capacity, MR_DIRECT_UNIT));
}

static moor_status try_space(mr_request *request, size_t size, mr_space **made)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    uintptr_t address;
    /* One unit more, so that the aligned part is found by the tracker's direct table. */
    MR_TRY(mr_driver_reserve(heap->device, size + MR_DIRECT_UNIT, &address));
    moor_status status = mr_space_create(request->arena, request->zone,
                                         mr_align_up(address, MR_DIRECT_UNIT), size, &space);
    if (status == MOOR_OK) {
        status = mr_tracker_add(&heap->allocator->tracker, &space->region);
        if (status != MOOR_OK)
            mr_space_retire(space);
    }
    if (status != MOOR_OK) {
        (void)mr_driver_unreserve(heap->device, address, size + MR_DIRECT_UNIT);
        return status;
    }
    space->backing = (mr_backing){.address = address, .size = size + MR_DIRECT_UNIT};
    *made = space;
    return MOOR_OK;
}

static moor_status add_space(mr_request *request, size_t least, mr_space **space)
{
    least = mr_align_up(least, MR_DIRECT_UNIT);
    for (size_t size = mr_max(least, space_size(request));;
         size = mr_max(least, mr_align_down(size / 4, MR_DIRECT_UNIT))) {
        moor_status status = try_space(request, size, space);
        request->source_refused = status == MOOR_ERR_OUT_OF_MEMORY;
        if (!request->source_refused || size == least)
            return status;
    }
}

/* Fills the holes at `address`. The free pages may be too large for them,
 * whereas new ones are cut to fit. */
static moor_status populate_exactly(mr_request *request, mr_space *space, uintptr_t address)
{
    mr_heap *heap = request->pool->heap;
    size_t scanned;
    MR_TRY(mr_scan(heap, request, &scanned));
    moor_status status = mr_populate(request, space, address);
    if (status == MOOR_ERR_OUT_OF_MEMORY && scanned != 0) {
        MR_TRY(mr_heap_shed(heap, SIZE_MAX));
        MR_TRY(mr_scan(heap, request, &scanned));
        status = mr_populate(request, space, address);
    }
    return status;
}

/* The first aligned start in the zone at which nothing is mapped for all of the request, or 0. */
static uintptr_t find_gap(const mr_request *request, mr_space **found)
{
    for (*found = request->zone->spaces; *found != NULL; *found = (*found)->next) {
        for (size_t i = 0; i < (*found)->extents.count; i++) {
            const mr_extent *extent = (*found)->extents.items[i];
            uintptr_t start = mr_align_up(extent->start, request->alignment);
            if (extent->page == NULL && start + request->size <= mr_extent_end(extent))
                return start;
        }
    }
    return 0;
}

/* Brings pages that end where the block does, and takes the block. The space is closed meanwhile,
 * or another thread could use them first and leave work behind. */
static moor_status grow_alone(mr_request *request)
{
    mr_space *space = NULL;
    uintptr_t at = find_gap(request, &space);
    if (at == 0) {
        MR_TRY(add_space(request, request->size, &space));
        at = space->region.base;
    }
    mr_space_set_closed(space, true);
    moor_status status = populate_exactly(request, space, at);
    if (status == MOOR_OK)
        status = mr_take_at(request, at);
    mr_space_set_closed(space, false);
    request->own_space = at;
    request->stale = request->size;
    return status;
}

static moor_status prepare_to_map(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    request->wants_to_map = mr_mapping_waits(heap) && !request->may_map;
    if (request->wants_to_map)
        return MR_RETRY;
    mr_inactive_prune(heap);
    return MOOR_OK;
}

static moor_status grow(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    uintptr_t at = 0;
    size_t scanned;
    if (request->size > heap->device->props.capacity)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "the device has %s in all",
                       MR_BYTES(heap->device->props.capacity));
    MR_TRY(prepare_to_map(request));
    if (request->own_pages)
        return grow_alone(request);
    MR_TRY(mr_scan(heap, request, &scanned));
    size_t overshoot = mr_populate_overshoot(heap);
    if (!mr_free_run_find(request, overshoot, &space, &at)) {
        MR_TRY(add_space(request, request->size + overshoot, &space));
        at = space->region.base;
    }
    return mr_populate(request, space, at);
}

/* Whether no block, live or pending, overlaps [at, end). Sets `whole` if there is no hole. */
static bool unoccupied(const mr_space *space, uintptr_t at, uintptr_t end, bool *whole)
{
    const mr_range *range = NULL;
    *whole = true;
    for (size_t i = mr_space_index(space, at); at < end; i++) {
        const mr_extent *extent = space->extents.items[i];
        uintptr_t stop = mr_min(mr_extent_end(extent), end);
        if (extent->hole != NULL)
            *whole = false;
        else if (range == NULL || mr_range_end(range) < stop)
            range = mr_space_around(space, at, stop - at);
        if (extent->hole == NULL && range == NULL)
            return false;
        at = stop;
    }
    return true;
}

static moor_status uncover(mr_request *request, mr_space *space, uintptr_t address)
{
    bool whole;
    request->arena = space->arena;
    request->zone = space->zone;
    MR_TRY(prepare_to_map(request));
    mr_arena_lock(space->arena);
    bool free = unoccupied(space, address, address + request->size, &whole);
    mr_arena_unlock(space->arena);
    return !free || whole ? MOOR_OK : populate_exactly(request, space, address);
}

static moor_status release(mr_heap *heap, mr_page *page)
{
    /* The work at its former addresses came before that at the active one, which has finished. */
    mr_extent *active = page->active;
    moor_status status = mr_page_unmap_inactive(heap, page);
    if (status == MOOR_OK)
        status = mr_extent_unmap(heap, active);
    if (status != MOOR_OK) {
        mr_page_put_back(page);
        return status;
    }
    mr_gap_merge(active);
    return mr_page_destroy(heap, page);
}

static moor_status dismantle(mr_heap *heap, mr_space *space)
{
    moor_status status = MOOR_OK;
    bool vacant = true;
    mr_tracker_remove(&heap->allocator->tracker, &space->region);
    for (size_t i = 0; i < space->extents.count; i++) {
        mr_extent *extent = space->extents.items[i];
        mr_page *page = extent->page;
        if (page == NULL)
            continue;
        moor_status unmapped = mr_extent_unmap(heap, extent);
        if (unmapped != MOOR_OK)
            mr_extent_forget(heap, extent);
        vacant &= unmapped == MOOR_OK;
        status = mr_first_failure(status, unmapped);
        if (page->mappings == NULL)
            status = mr_first_failure(status, mr_page_destroy(heap, page));
    }
    if (!vacant)
        return status;
    return mr_first_failure(
        status, mr_driver_unreserve(heap->device, space->backing.address, space->backing.size));
}

static void stop(mr_heap *heap)
{
    mr_vector_destroy(&mr_paged_of(heap)->targets);
}

const mr_policy mr_paged_policy = {
    .id = MOOR_POLICY_PAGED,
    .maps_pages = true,
    .state_size = sizeof(mr_paged),
    .stop = stop,
    .fit = {MR_GOOD_FIT, MR_LARGE_FROM},
    .start = start,
    .grow = grow,
    .uncover = uncover,
    .release = release,
    .dismantle = dismantle,
};
