/* Fills holes with pages: choose them all, map them all, and only then make them free range. */
#include "policy/paged.h"

#include "base/status.h"
#include "memory/mapping.h"
#include "policy/traits.h"

size_t mr_populate_overshoot(const mr_heap *heap)
{
    size_t largest = mr_granularity(heap);
    for (size_t i = 0; i < heap->free_pages.count; i++)
        largest = mr_max(largest, ((const mr_page *)heap->free_pages.items[i])->size);
    return largest;
}

/* No wait first, then few moves, then leaving large free ranges whole. */
static bool better(const mr_page *page, const mr_page *best)
{
    if (page->readiness != best->readiness)
        return page->readiness < best->readiness;
    return page->size != best->size ? page->size > best->size : page->run < best->run;
}

/* A small zone below this share of the heap has no pages worth moving to large blocks. */
#define NEGLIGIBLE_SHARE 256

/* A zone takes no page that a few of its blocks would pin. While the small zone is a small part of
 * the heap, its pages are not worth a move to the large one. */
static bool suits(const mr_request *request, const mr_page *page, size_t wanted)
{
    const mr_heap *heap = request->pool->heap;
    const mr_space *from = page->active->space;
    bool from_small = from->zone == &from->arena->zones[MR_SMALL];
    bool to_small = request->zone == &request->arena->zones[MR_SMALL];
    if (request->effort == MR_HARD)
        return true;
    if (request->arena->compact && !mr_paged_has_room(heap, page->size))
        return true;
    /* What a private pool grows by is lost to the others, so it moves its pages first. */
    if (request->arena->compact && from->arena == request->arena &&
        !mr_pool_is_private(request->pool))
        return from_small && to_small;
    if (from_small == to_small)
        return page->size <= 2 * (request->zone->held + wanted);
    if (to_small)
        return page->size <= mr_max(mr_granularity(heap), request->zone->held / 2);
    return from->zone->held > heap->pool.reserved / NEGLIGIBLE_SHARE;
}

/* To avoid failure, a block gets any page, and a new one is cut to what it needs. */
static bool keeps_to_cells(const mr_request *request)
{
    return request->arena->compact && request->effort == MR_EASY && !request->own_pages &&
           !request->keeps_mappings;
}

/* Cells are many and alike, so filling them takes no look at every free page for each. */
static mr_page *choose_free_page(const mr_request *request, size_t wanted, size_t most, bool in_ram)
{
    mr_heap *heap = request->pool->heap;
    mr_vector *pages = &heap->free_pages;
    mr_paged *paged = mr_paged_of(heap);
    bool cells = keeps_to_cells(request);
    mr_page *best = NULL;
    if (!mr_inactive_allowed(heap) ||
        (cells && most <= paged->passed_over && mr_paged_has_room(heap, most)))
        return NULL;
    while (pages->count != 0 && !mr_page_scanned(heap, pages->items[pages->count - 1]))
        pages->count--;
    for (size_t i = pages->count; i-- > 0;) {
        mr_page *page = pages->items[i];
        if (!mr_page_scanned(heap, page) || page->size > most || page->in_ram != in_ram ||
            (best != NULL && better(best, page)) || !suits(request, page, wanted))
            continue;
        best = page;
        if (cells && page->size == most && page->readiness == MR_READY)
            break;
    }
    paged->passed_over = best == NULL && pages->count != 0 ? most : 0;
    return best;
}

static moor_status new_page(mr_request *request, size_t wanted, size_t most, mr_page **page)
{
    mr_heap *heap = request->pool->heap;
    size_t room = mr_align_down(mr_heap_room(heap), mr_granularity(heap));
    size_t size = keeps_to_cells(request) ? most : mr_min(mr_new_page_size(request, wanted), most);
    if (request->keeps_mappings)
        size = mr_min(size, mr_compact_cell(heap));
    if (room == 0)
        return mr_heap_over_limit(heap, wanted);
    size = mr_min(size, room);
    moor_status status = mr_page_create(heap, size, false, page);
    request->source_refused = status == MOOR_ERR_OUT_OF_MEMORY;
    if (request->source_refused) {
        mr_paged *paged = mr_paged_of(heap);
        paged->available = mr_min(paged->available, heap->pool.reserved + size);
    }
    return status;
}

/* The device's memory comes first. No page in RAM reaches past the block's last granule, since the
 * rest would be lost. MOOR_ERR_BUSY if a free page has been lost to another thread. */
static moor_status obtain_page(mr_request *request, size_t wanted, size_t most, mr_page **page)
{
    moor_status status = MOOR_ERR_OUT_OF_MEMORY;
    *page = request->in_ram ? NULL : choose_free_page(request, wanted, most, false);
    if (*page == NULL && !request->in_ram && !(request->spills && request->source_refused))
        status = new_page(request, wanted, most, page);
    if (*page == NULL && request->spills && status == MOOR_ERR_OUT_OF_MEMORY) {
        *page = choose_free_page(request, wanted, wanted, true);
        if (*page == NULL)
            status = mr_spill_page_create(request->pool->heap, wanted, page);
    }
    return *page != NULL && (*page)->active != NULL ? mr_page_claim(request, *page) : status;
}

static void give_up(mr_heap *heap, mr_page *page)
{
    if (page->active != NULL)
        mr_page_put_back(page);
    else
        (void)mr_page_destroy(heap, page);
}

/* Sets a page aside for the start of [at, at + most), which lies in a gap. */
static moor_status plan_page(mr_request *request, mr_space *space, uintptr_t *at, size_t wanted,
                             size_t most)
{
    mr_heap *heap = request->pool->heap;
    mr_page *page;
    mr_extent *target;
    moor_status status;
    MR_TRY(mr_vector_reserve(&mr_paged_of(heap)->targets, 1));
    do
        status = obtain_page(request, wanted, most, &page);
    while (status == MOOR_ERR_BUSY);
    MR_TRY(status);
    status = mr_space_cut(space, *at, page->size, &target);
    if (status != MOOR_OK) {
        give_up(heap, page);
        return status;
    }
    target->incoming = page;
    *at += page->size;
    return mr_vector_push(&mr_paged_of(heap)->targets, target);
}

static mr_extent *extent_at(const mr_space *space, uintptr_t address)
{
    return space->extents.items[mr_space_index(space, address)];
}

/* Reactivates each inactive extent, or else clears the address for another. */
static moor_status plan_inactive(mr_request *request, mr_space *space, uintptr_t at, uintptr_t end)
{
    mr_heap *heap = request->pool->heap;
    while (at < end) {
        mr_extent *extent = extent_at(space, at);
        at = mr_extent_end(extent);
        if (extent->page == NULL || extent->page->active == extent)
            continue;
        MR_TRY(mr_vector_reserve(&mr_paged_of(heap)->targets, 1));
        if (!mr_page_scanned(heap, extent->page) ||
            (keeps_to_cells(request) &&
             extent->size > mr_compact_end_room(heap, extent->start, end))) {
            MR_TRY(mr_inactive_retire(heap, extent));
            continue;
        }
        MR_TRY(mr_page_claim(request, extent->page));
        extent->incoming = extent->page;
        MR_TRY(mr_vector_push(&mr_paged_of(heap)->targets, extent));
    }
    return MOOR_OK;
}

static moor_status plan_gaps(mr_request *request, mr_space *space, uintptr_t at, uintptr_t end)
{
    while (at < end) {
        const mr_extent *extent = extent_at(space, at);
        size_t left = mr_extent_end(extent) - at;
        if (extent->page == NULL && keeps_to_cells(request))
            left = mr_min(left, mr_compact_page_room(space, at, end));
        size_t wanted = mr_min(left, end - at);
        if (extent->page != NULL)
            at += left;
        else
            MR_TRY(plan_page(request, space, &at, wanted, request->own_pages ? wanted : left));
    }
    return MOOR_OK;
}

/* Keeps the pages that are in place already from being taken, and refuses what cannot succeed
 * before any stream is made to wait for it. */
static moor_status check_enough_pages(const mr_request *request, const mr_space *space,
                                      uintptr_t at, uintptr_t end)
{
    mr_heap *heap = request->pool->heap;
    size_t missing = 0;
    for (size_t i = mr_space_index(space, at); at < end; i++) {
        const mr_extent *extent = space->extents.items[i];
        if (extent->hole == NULL)
            extent->page->scanned = 0;
        else
            missing += mr_min(mr_extent_end(extent), end) - at;
        at = mr_extent_end(extent);
    }
    for (size_t i = 0; i < heap->free_pages.count && missing != 0; i++) {
        const mr_page *page = heap->free_pages.items[i];
        if (mr_page_scanned(heap, page))
            missing -= mr_min(missing, page->size);
    }
    return request->spills || missing <= mr_heap_room(heap) ? MOOR_OK
                                                            : mr_heap_over_limit(heap, missing);
}

/* Maps the targets that are gaps, and sets `mapped` to the index of the first that is not done. */
static moor_status map_targets(mr_heap *heap, size_t *mapped)
{
    const mr_vector *targets = &mr_paged_of(heap)->targets;
    size_t run = 0;
    for (size_t i = 0; i < targets->count; i++) {
        const mr_extent *target = targets->items[i];
        if (target->page != NULL)
            continue;
        MR_TRY(mr_driver_map(heap->device, target->start, target->size, target->incoming->handle));
        *mapped = i + 1;
        run += target->size;
        if (i + 1 < targets->count &&
            ((const mr_extent *)targets->items[i + 1])->start == mr_extent_end(target))
            continue;
        MR_TRY(mr_driver_set_access(heap->device, mr_extent_end(target) - run, run, heap->access));
        run = 0;
    }
    return MOOR_OK;
}

static void roll_back(mr_heap *heap, size_t mapped)
{
    for (size_t i = 0; i < mr_paged_of(heap)->targets.count; i++) {
        mr_extent *target = mr_paged_of(heap)->targets.items[i];
        if (target->page == NULL && i < mapped)
            (void)mr_driver_unmap(heap->device, target->start, target->size);
        give_up(heap, target->incoming);
        target->incoming = NULL;
        if (target->page == NULL)
            mr_gap_merge(target);
    }
}

moor_status mr_populate(mr_request *request, mr_space *space, uintptr_t start)
{
    mr_heap *heap = request->pool->heap;
    uintptr_t from = mr_align_down(start, mr_granularity(heap));
    uintptr_t end = mr_align_up(start + request->size, mr_granularity(heap));
    size_t mapped = 0;
    mr_paged_of(heap)->targets.count = 0;
    mr_paged_of(heap)->passed_over = 0;
    MR_TRY(check_enough_pages(request, space, from, end));
    moor_status status = plan_inactive(request, space, from, end);
    if (status == MOOR_OK)
        status = plan_gaps(request, space, from, end);
    if (status == MOOR_OK) {
        status = map_targets(heap, &mapped);
        request->source_refused = status == MOOR_ERR_OUT_OF_MEMORY;
    }
    if (status != MOOR_OK) {
        roll_back(heap, mapped);
        return status;
    }
    MR_STORE(space->region.traits, request->spills ? MOOR_TRAIT_REMAPPABLE : mr_paged_traits(heap));
    for (size_t i = 0; i < mr_paged_of(heap)->targets.count; i++) {
        mr_extent *target = mr_paged_of(heap)->targets.items[i];
        mr_page_activate(heap, target);
        mr_extent_fill(target, target->page->tick);
    }
    return MOOR_OK;
}
