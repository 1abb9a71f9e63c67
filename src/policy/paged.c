/* Paged pools: each zone has spaces of reserved addresses, into which pages are mapped. */
#include "policy/paged.h"

#include "base/bytes.h"
#include "base/status.h"
#include "heap/place.h"
#include "heap/take.h"
#include "memory/mapping.h"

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

static moor_status prepare_to_map(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    request->wants_to_map = mr_mapping_waits(heap) && !request->may_map;
    if (request->wants_to_map)
        return MR_RETRY;
    mr_inactive_prune(heap);
    return MOOR_OK;
}

/* A sample may lack the pages that could return to the block's addresses with no driver call. */
static moor_status complete_sample(mr_request *request, const mr_space *space, uintptr_t address)
{
    for (size_t i = mr_space_index(space, address); request->samples && i < space->extents.count;
         i++) {
        const mr_extent *extent = space->extents.items[i];
        if (extent->start >= address + request->size)
            break;
        if (extent->page != NULL && extent->hole != NULL)
            MR_TRY(mr_scan_add(request, extent->page));
    }
    return MOOR_OK;
}

/* Follows a scan. Where the free pages are too large for their new place and there is no room for
 * others, as many are released as make that room. */
static moor_status populate_or_replace(mr_request *request, mr_space *space, uintptr_t address)
{
    mr_heap *heap = request->pool->heap;
    size_t scanned;
    MR_TRY(complete_sample(request, space, address));
    moor_status status = mr_populate(request, space, address);
    if (status != MOOR_ERR_OUT_OF_MEMORY || mr_paged_of(heap)->passed_over == 0)
        return status;
    size_t before = heap->pool.reserved;
    size_t needed = request->size + 2 * mr_granularity(heap);
    MR_TRY(mr_heap_shed_for(request, needed));
    if (before - heap->pool.reserved < needed && request->arena->compact && !request->samples)
        MR_TRY(mr_compact_await(request, MOOR_OK));
    if (before == heap->pool.reserved)
        return status;
    MR_TRY(mr_scan(heap, request, &scanned));
    MR_TRY(complete_sample(request, space, address));
    return mr_populate(request, space, address);
}

/* What fails with a sample of the free pages is tried again with all. */
static moor_status populate_or_rescan(mr_request *request, mr_space *space, uintptr_t address)
{
    moor_status status = populate_or_replace(request, space, address);
    if (!request->samples || status != MOOR_ERR_OUT_OF_MEMORY)
        return status;
    request->samples = false;
    MR_TRY(mr_scan_for_miss(request));
    mr_paged_note_miss(request->pool->heap, request->size);
    return populate_or_replace(request, space, address);
}

static moor_status populate_at(mr_request *request, mr_space *space, uintptr_t address)
{
    MR_TRY(mr_scan_for_miss(request));
    if (request->arena->compact)
        mr_paged_note_miss(request->pool->heap, request->size);
    return populate_or_rescan(request, space, address);
}

/* The first aligned start in the zone at which nothing is mapped for all of the request, or 0. */
static uintptr_t find_gap(const mr_request *request, mr_space **found)
{
    for (*found = request->zone->spaces; *found != NULL; *found = (*found)->next) {
        for (size_t i = mr_space_first_hole(*found); i < (*found)->extents.count; i++) {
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
    MR_TRY(prepare_to_map(request));
    uintptr_t at = find_gap(request, &space);
    if (at == 0)
        MR_TRY(mr_paged_add_space(request, 0, &space, &at));
    mr_space_set_closed(space, true);
    moor_status status = populate_at(request, space, at);
    if (status == MOOR_OK)
        status = mr_take_at(request, at);
    mr_space_set_closed(space, false);
    request->own_space = at;
    request->stale = request->size;
    return status;
}

static bool fits_a_free_range(const mr_request *request)
{
    mr_arena_lock(request->arena);
    bool fits = mr_ranges_search(&request->zone->ranges, request->size, request->alignment) != NULL;
    mr_arena_unlock(request->arena);
    return fits;
}

/* MOOR_ERR_BUSY if the best fit is behind work for which the host may not wait. */
static moor_status grow_at_best_fit(mr_request *request)
{
    mr_space *space;
    uintptr_t at;
    /* A better place is not worth a wait for all queued work. */
    if (mr_mapping_waits(request->pool->heap) && fits_a_free_range(request))
        return MOOR_OK;
    MR_TRY(mr_compact_find(request, &space, &at));
    if (space != NULL || at == 0) {
        MR_TRY(prepare_to_map(request));
        if (at == 0)
            MR_TRY(mr_paged_add_space(request, 0, &space, &at));
        moor_status status = populate_at(request, space, at);
        if (status != MOOR_OK)
            return status == MOOR_ERR_BUSY ? mr_compact_await(request, status) : status;
    }
    request->chosen = at;
    return MOOR_OK;
}

/* A heap that has pages in RAM is full at each step, and the best fit would map gigabytes anew at
 * each. So a block takes the lowest place that is mapped already, whichever of their addresses the
 * free pages are at, or else new addresses above all those. That takes no address from a page and
 * changes no earlier choice, so a step that repeats finds all its mappings. */
static moor_status grow_where_mapped(mr_request *request)
{
    mr_space *space;
    uintptr_t at;
    MR_TRY(mr_compact_find_mapped(request, &space, &at));
    if (at == 0)
        return MOOR_ERR_BUSY;
    if (space != NULL) {
        MR_TRY(prepare_to_map(request));
        MR_TRY(populate_at(request, space, at));
    }
    request->chosen = at;
    return MOOR_OK;
}

static moor_status grow_with_fewest_mappings(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    uintptr_t at = 0;
    if (fits_a_free_range(request))
        return MOOR_OK;
    MR_TRY(prepare_to_map(request));
    MR_TRY(mr_scan_for_miss(request));
    size_t overshoot = mr_populate_overshoot(heap);
    if (!mr_free_run_find(request, overshoot, &space, &at))
        MR_TRY(mr_paged_add_space(request, overshoot, &space, &at));
    MR_TRY(populate_or_rescan(request, space, at));
    mr_trough_note_miss(request);
    return MOOR_OK;
}

/* So that its addresses serve again. */
static void retire_finished(mr_heap *heap, const mr_zone *zone)
{
    for (mr_space *space = zone->spaces; space != NULL; space = space->next) {
        /* A retirement merges the extent with the gaps on both sides. */
        for (size_t i = space->extents.count; i-- > 0; i = mr_min(i, space->extents.count)) {
            mr_extent *extent = space->extents.items[i];
            if (extent->page != NULL && extent->page->active != extent)
                (void)mr_inactive_retire(heap, extent);
        }
    }
}

/* Where the page before a gap is partly in use, the start of its free end; else the gap's. */
static uintptr_t packed_start(const mr_request *request, const mr_space *space, uintptr_t gap)
{
    size_t index = mr_space_index(space, gap);
    const mr_extent *extent = space->extents.items[index];
    uintptr_t start = gap;
    mr_arena_lock(request->arena);
    const mr_range *before = extent->hole->before;
    if (mr_range_is_free(before) &&
        before->start > ((const mr_extent *)space->extents.items[index - 1])->start)
        start = mr_align_up(before->start, request->alignment);
    mr_arena_unlock(request->arena);
    return start;
}

/* The gap behind the last block that spilled, if it has room. Else the first that has, or 0. So the
 * zone is searched only when its addresses run out. */
static uintptr_t next_gap(const mr_request *request, mr_space **found)
{
    uintptr_t start = mr_align_up(request->arena->spill_end, request->alignment);
    for (*found = request->zone->spaces; *found != NULL; *found = (*found)->next) {
        if (!mr_region_contains(&(*found)->region, start))
            continue;
        const mr_extent *extent = (*found)->extents.items[mr_space_index(*found, start)];
        if (extent->page == NULL && start + request->size <= mr_extent_end(extent))
            return mr_align_up(extent->start, request->alignment);
    }
    retire_finished(request->pool->heap, request->zone);
    return find_gap(request, found);
}

static moor_status populate_to_spill(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    size_t scanned;
    uintptr_t gap = next_gap(request, &space);
    MR_TRY(mr_scan(heap, request, &scanned));
    uintptr_t at = gap != 0 ? packed_start(request, space, gap) : 0;
    MR_TRY(mr_spill_check(request, request->size - mr_min(request->size, scanned + (gap - at))));
    if (gap == 0)
        MR_TRY(mr_paged_add_space(request, 0, &space, &at));
    MR_TRY(mr_populate(request, space, at));
    request->chosen = at;
    request->arena->spill_end = mr_align_up(at + request->size, mr_granularity(heap));
    return MOOR_OK;
}

static moor_status populate_in_ram(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    uintptr_t at = 0;
    size_t scanned;
    size_t missing = request->size;
    MR_TRY(mr_scan(heap, request, &scanned));
    for (size_t i = 0; i < heap->free_pages.count; i++) {
        const mr_page *page = heap->free_pages.items[i];
        missing -= page->in_ram ? mr_min(missing, page->size) : 0;
    }
    MR_TRY(mr_spill_check(request, missing));
    if (!mr_free_run_find(request, 0, &space, &at))
        MR_TRY(mr_paged_add_space(request, 0, &space, &at));
    return mr_populate(request, space, at);
}

/* A free range here may lie in RAM while the device has pages to give, so a block gets new
 * addresses if it can. That gains nothing for one smaller than a page, or where pages stay in
 * place. Idle pages in RAM that are too large for it make way for others. */
static moor_status grow_to_spill(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    moor_status (*populate)(mr_request *) = request->in_ram ? populate_in_ram : populate_to_spill;
    if ((request->in_ram || request->size < mr_granularity(heap) ||
         mr_arena_sealed(request->arena)) &&
        fits_a_free_range(request))
        return MOOR_OK;
    MR_TRY(prepare_to_map(request));
    moor_status status = populate(request);
    for (size_t held = heap->spill.held; status == MOOR_ERR_OUT_OF_MEMORY;
         held = heap->spill.held) {
        MR_TRY(mr_heap_shed_spill(heap, request->size));
        if (heap->spill.held == held)
            return fits_a_free_range(request) ? MOOR_OK : status;
        status = populate(request);
    }
    return status;
}

static moor_status grow(mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    if (request->spills)
        return grow_to_spill(request);
    if (request->size > heap->device->props.capacity)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "the device has %s in all",
                       MR_BYTES(heap->device->props.capacity));
    mr_compact_choose(request);
    if (request->arena->compact)
        mr_request_allow_sample(request);
    request->placed = true;
    if (request->own_pages)
        return grow_alone(request);
    if (request->arena->compact && request->zone == &request->arena->zones[MR_LARGE]) {
        request->keeps_mappings =
            heap->spill.held != 0 && request->effort == MR_EASY && !mr_arena_sealed(request->arena);
        moor_status status =
            request->keeps_mappings ? grow_where_mapped(request) : grow_at_best_fit(request);
        bool worth_another_place = status == MOOR_ERR_BUSY ||
                                   (status == MOOR_ERR_OUT_OF_MEMORY && request->effort == MR_HARD);
        if (!worth_another_place)
            return status;
    }
    return grow_with_fewest_mappings(request);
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
    return !free || whole ? MOOR_OK : populate_at(request, space, address);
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
    .fit = {MR_GOOD_FIT, MR_LARGE_FROM, MR_LARGE_FROM},
    .start = start,
    .grow = grow,
    .uncover = uncover,
    .release = release,
    .rearrange = mr_trough_check,
    .dismantle = dismantle,
};
