#include "heap/scan.h"

#include "base/status.h"
#include "heap/nic_hooks.h"

#include <pthread.h>

/* Threads that took each other's spare pages at every swing would queue on the heap lock. So an
 * arena up to this size keeps them while another thread is allocating from it. */
#define WORKING_SET (256 * MR_MIB)

mr_readiness mr_readiness_of(const mr_request *request, const mr_arena *donor, uint64_t tick)
{
    if (mr_stream_reached(donor->stream, tick))
        return MR_READY;
    if (request == NULL || request->scrubbed)
        return MR_BEHIND_WORK;
    const mr_arena *taker = request->arena;
    if (donor == taker || (donor->waited_by == taker->binding && tick <= donor->waited_tick))
        return MR_READY;
    if (request->waits == MR_NO_WAIT || taker->stream != request->stream)
        return MR_BEHIND_WORK;
    if (donor->stream == taker->stream)
        return MR_READY;
    return request->waits == MR_STREAM_WAITS && mr_stream_waitable(donor->stream, tick)
               ? MR_WAITABLE
               : MR_BEHIND_WORK;
}

bool mr_order_after(mr_request *request, mr_arena *donor, uint64_t tick, uint64_t *inherited)
{
    const mr_arena *taker = request->arena;
    mr_readiness readiness = mr_readiness_of(request, donor, tick);
    if (readiness == MR_BEHIND_WORK)
        return false;
    if (readiness == MR_WAITABLE) {
        uint64_t covered;
        if (!mr_request_wait(request, (mr_sync_point){donor->stream, tick}, &covered))
            return false;
        donor->waited_by = taker->binding;
        donor->waited_tick = covered;
    }
    if (mr_stream_reached(donor->stream, tick))
        *inherited = 0;
    else
        *inherited = donor->stream == taker->stream ? tick : mr_stream_now(taker->stream);
    return true;
}

/* A pool that was set aside for its tag, and is known to have met no capture, has no graph that
 * needs its pages in place. They still go to no other arena. */
static bool moves_own_pages(const mr_arena *arena)
{
    const moor_pool *pool = arena->table.pool;
    const mr_device *device = arena->heap->device;
    return mr_pool_is_private(pool) && pool->tag[0] != '\0' && pool->sleep_state == NULL &&
           mr_device_knows_captures(device) && MR_LOAD(device->captures) == 0 &&
           MR_LOAD(device->captures_seen) == pool->captures_seen;
}

static bool keeps_its_pages(mr_arena *arena)
{
    const moor_pool *pool = arena->table.pool;
    bool for_tag = pool->for_tag && pool->refs != 0 && pool->sleep_state == NULL &&
                   MR_LOAD(arena->stream->type) != MR_STREAM_GRAPH;
    return !for_tag && mr_arena_sealed(arena);
}

bool mr_arena_lends(mr_arena *arena, const mr_request *request)
{
    moor_pool *pool = arena->table.pool;
    if (mr_arena_held(arena) == 0)
        return false;
    if (request != NULL && request->arena == arena && moves_own_pages(arena))
        return true;
    if (keeps_its_pages(arena)) {
        if (mr_pool_is_private(pool) && pool->refs == 0)
            mr_awaited_add(&arena->heap->awaited, (mr_sync_point){pool->graphs, pool->seal});
        return false;
    }
    if (request == NULL || request->effort == MR_HARD || mr_arena_held(arena) > WORKING_SET ||
        arena->grower == (uintptr_t)pthread_self())
        return true;
    mr_arena_lock(arena);
    bool quiet = arena->allocations == arena->allocations_seen;
    arena->allocations_seen = arena->allocations;
    mr_arena_unlock(arena);
    return quiet || MR_LOAD(arena->stream->type) == MR_STREAM_CLOSED;
}

/* The free range around an extent, or NULL. A walk of the free ranges is mostly the quicker way,
 * and costs no more than the scan before it. But an arena that lists its pages has no such scan.
 * An idle segment has no block to search from, but keeps its range's node while it stays idle. */
static mr_range *range_around(const mr_extent *extent)
{
    const mr_space *space = extent->space;
    if (!space->arena->lists_freed)
        return mr_ranges_around(&space->zone->ranges, extent->start, extent->size);
    if (extent->size != space->region.size)
        return mr_space_around(space, extent->start, extent->size);
    mr_range *range = extent->freed_in;
    bool idle = mr_list_has(mr_freed_list(extent), &extent->link) && mr_range_is_free(range) &&
                range->start == extent->start && range->size == extent->size;
    return idle ? range : NULL;
}

/* The same, and drops the extent from `freed` if it is in use again. Needs the arena's lock. */
static mr_range *still_free(mr_arena *arena, mr_extent *extent)
{
    mr_range *range = range_around(extent);
    if (range == NULL)
        mr_arena_forget_freed(arena, extent);
    return range;
}

static moor_status list_page(mr_heap *heap, const mr_extent *extent, const mr_range *range,
                             bool with_ram)
{
    if (extent->page->in_ram && (!with_ram || extent->page->moving))
        return MOOR_OK;
    extent->page->tick = mr_extent_tick(extent);
    extent->page->run = range->size;
    extent->page->listed = heap->round;
    return mr_vector_push(&heap->free_pages, extent->page);
}

/* Iterates over the wholly free pages of an arena, in its zones' order of free ranges. */
typedef struct {
    mr_arena *arena;
    size_t zones; /* it ends before this one */
    size_t zone;
    mr_range *range;
    const mr_space *space;
    size_t index;
    size_t ranges; /* so far */
} page_walk;

static mr_extent *next_free_page(page_walk *walk)
{
    while (walk->zone < walk->zones) {
        while (walk->range != NULL && walk->index < walk->space->extents.count) {
            mr_extent *extent = walk->space->extents.items[walk->index++];
            if (mr_extent_end(extent) > mr_range_end(walk->range))
                break;
            if (extent->start >= walk->range->start)
                return extent;
        }
        walk->range = mr_ranges_next_free(&walk->arena->zones[walk->zone].ranges, walk->range,
                                          walk->arena->heap->smallest_page);
        if (walk->range == NULL) {
            walk->zone++;
            continue;
        }
        walk->ranges++;
        walk->space = mr_arena_space(walk->arena, walk->range->start);
        walk->index = mr_space_index(walk->space, walk->range->start);
    }
    return NULL;
}

static void start_listing_freed(mr_arena *arena)
{
    page_walk walk = {.arena = arena, .zones = MR_ZONES};
    arena->lists_freed = true;
    for (mr_extent *extent; (extent = next_free_page(&walk)) != NULL;) {
        if (!mr_list_has(mr_freed_list(extent), &extent->link))
            mr_arena_note_freed(arena, extent, walk.range);
    }
}

void mr_arena_crowd(mr_arena *arena)
{
    arena->crowded = true;
    start_listing_freed(arena);
}

/* Adds those of an arena's list that are still free, the oldest first, until they have `bytes`. */
static moor_status list_oldest(mr_heap *heap, mr_arena *arena, const mr_list *list, size_t bytes)
{
    for (mr_link *link = list->oldest, *next; link != NULL && bytes != 0; link = next) {
        mr_extent *extent = mr_extent_of(link);
        next = link->newer;
        if (extent->page->listed == heap->round || extent->page->moving)
            continue;
        const mr_range *range = still_free(arena, extent);
        if (range == NULL)
            continue;
        MR_TRY(list_page(heap, extent, range, true));
        bytes -= mr_min(bytes, extent->size);
    }
    return MOOR_OK;
}

/* In place of a walk of the zones that have pages in RAM. A block that spills chooses among those
 * by their size, and so needs no more of each than would hold it. */
static moor_status list_spilled(mr_heap *heap, const mr_request *request, mr_arena *arena)
{
    MR_TRY(list_oldest(heap, arena, &arena->freed, SIZE_MAX));
    for (size_t i = 0; request != NULL && request->spills && i < MR_RAM_PAGE_SIZES; i++)
        MR_TRY(list_oldest(heap, arena, &arena->freed_in_ram[i], request->size));
    return MOOR_OK;
}

static moor_status list_all(mr_heap *heap, const mr_request *request, mr_arena *arena,
                            bool with_ram)
{
    /* A trim needs all pages in RAM, and a block that asks for RAM may find any mapped for it. */
    bool all_ram = with_ram && (request == NULL || request->in_ram);
    bool from_lists = arena->lists_freed && mr_arena_may_hold_ram(arena) && !all_ram;
    page_walk walk = {.arena = arena, .zones = from_lists ? MR_SPILL : MR_ZONES};
    size_t pages = 0;
    size_t in_ram = 0;
    for (const mr_extent *extent; (extent = next_free_page(&walk)) != NULL; pages++) {
        MR_TRY(list_page(heap, extent, walk.range, with_ram));
        in_ram += extent->page->in_ram;
    }
    if (from_lists)
        MR_TRY(list_spilled(heap, request, arena));
    else if (in_ram > MR_CROWDED && !arena->lists_freed)
        start_listing_freed(arena);
    if (walk.ranges + (mr_request_is_hasty(request) ? pages : 0) <= MR_CROWDED &&
        pages <= MR_MANY_PAGES)
        return MOOR_OK;
    heap->samples_earned += (walk.ranges + pages) / MR_SAMPLE;
    if (!arena->crowded)
        mr_arena_crowd(arena);
    return MOOR_OK;
}

/* Adds to a sample the idle segments among the zone's smallest free ranges from `size` up. */
static moor_status list_segments(mr_heap *heap, mr_arena *arena, const mr_zone *zone, size_t size)
{
    const mr_ranges *ranges = &zone->ranges;
    const mr_range *range = NULL;
    for (size_t i = 0; i < MR_SAMPLE && (range = mr_ranges_next_free(ranges, range, size)); i++) {
        if (range->before != &ranges->edge || range->after != &ranges->edge)
            continue;
        const mr_extent *extent = mr_arena_space(arena, range->start)->extents.items[0];
        if (extent->page->listed != heap->round)
            MR_TRY(list_page(heap, extent, range, false));
    }
    return MOOR_OK;
}

/* The pages that have been free longest. Some may lie where the block is to go, and those behind
 * work must show whether they are more than the slack. A segment serves only by its size, so those
 * that fit best come too, and those that are only just too small. */
static moor_status list_enough(mr_heap *heap, const mr_request *request, mr_arena *arena)
{
    size_t slack = request->waits != MR_NO_WAIT ? mr_heap_slack(heap) : 0;
    size_t pages = 0;
    size_t bytes = 0;
    size_t behind = 0;
    mr_link *link = arena->freed.oldest;
    for (mr_link *next; link != NULL && (pages < MR_SAMPLE || bytes <= 2 * request->size ||
                                         (behind != 0 && behind <= slack));
         link = next) {
        mr_extent *extent = mr_extent_of(link);
        next = link->newer;
        const mr_range *range = still_free(arena, extent);
        if (range == NULL)
            continue;
        MR_TRY(list_page(heap, extent, range, false));
        pages++;
        bytes += extent->size;
        behind +=
            mr_readiness_of(request, arena, extent->page->tick) != MR_READY ? extent->size : 0;
    }
    heap->sampled |= link != NULL;
    for (size_t z = 0; link != NULL && !heap->policy->maps_pages && z < MR_SPILL; z++) {
        MR_TRY(list_segments(heap, arena, &arena->zones[z], request->size));
        MR_TRY(list_segments(heap, arena, &arena->zones[z], request->size - request->size / 4));
    }
    return MOOR_OK;
}

/* The extent of the page that last became wholly free and still is, or NULL. */
static mr_extent *newest_freed(mr_arena *arena)
{
    const mr_list *freed = &arena->freed;
    while (freed->newest != NULL && still_free(arena, mr_extent_of(freed->newest)) == NULL)
        continue;
    return freed->newest != NULL ? mr_extent_of(freed->newest) : NULL;
}

/* Which pages a scan lists. */
typedef struct {
    const mr_request *sample_for; /* or NULL for all */
    bool with_ram;
} scope;

static const mr_request *if_it_samples(const mr_request *request)
{
    return mr_request_is_hasty(request) || (request != NULL && request->samples) ? request : NULL;
}

/* Needs the arena's lock. */
static moor_status list_pages(mr_heap *heap, const mr_request *request, mr_arena *arena,
                              scope wanted)
{
    if (arena->lists_freed && !(wanted.with_ram && mr_arena_may_hold_ram(arena)) &&
        newest_freed(arena) == NULL)
        return MOOR_OK;
    /* Any number of them may be leased. */
    if (arena->crowded && wanted.sample_for != NULL && heap->nic_hooks == NULL)
        return list_enough(heap, wanted.sample_for, arena);
    return list_all(heap, request, arena, wanted.with_ram);
}

/* A segment that goes to another arena keeps its address. `request` is NULL when trimming. */
static bool displaces(const mr_heap *heap, const mr_request *request)
{
    return request == NULL || heap->policy->maps_pages;
}

/* A page that a NIC holds a key for stays where it is, even with no live block in it. */
static void withdraw_leased(mr_heap *heap, size_t first)
{
    size_t kept = first;
    for (size_t i = first; i < heap->free_pages.count; i++) {
        mr_page *page = heap->free_pages.items[i];
        if (!mr_heap_leased(heap, page->active->start, page->active->size))
            heap->free_pages.items[kept++] = page;
    }
    heap->free_pages.count = kept;
}

/* Lists one arena's pages, and asks its stream about those that are not ready. */
static moor_status list_arena(mr_heap *heap, const mr_request *request, mr_arena *arena,
                              scope wanted)
{
    size_t first = heap->free_pages.count;
    mr_arena_lock(arena);
    moor_status status = list_pages(heap, request, arena, wanted);
    if (status == MOOR_OK && heap->free_pages.count == first)
        mr_arena_note_none_free(arena);
    mr_arena_unlock(arena);
    if (MR_UNLIKELY(heap->nic_hooks != NULL) && displaces(heap, request))
        withdraw_leased(heap, first);

    mr_sync_point latest = {arena->stream, 0};
    for (size_t i = first; i < heap->free_pages.count; i++) {
        const mr_page *page = heap->free_pages.items[i];
        if (mr_readiness_of(request, arena, page->tick) != MR_READY)
            latest.tick = mr_max(latest.tick, page->tick);
    }
    (void)mr_heap_poll(heap, latest);
    return status;
}

/* Has the host wait for the oldest work in the arena that has most pages behind any. */
static moor_status await_oldest(mr_request *request)
{
    const mr_vector *free_pages = &request->pool->heap->free_pages;
    mr_sync_point best = {0};
    size_t most = 0;
    size_t total = 0;
    for (size_t i = 0; i < free_pages->count;) {
        const mr_arena *arena = ((const mr_page *)free_pages->items[i])->active->space->arena;
        mr_sync_point oldest = {arena->stream, UINT64_MAX};
        size_t behind = 0;
        for (const mr_page *page;
             i < free_pages->count && (page = free_pages->items[i])->active->space->arena == arena;
             i++) {
            if (page->readiness != MR_READY) {
                oldest.tick = mr_min(oldest.tick, page->tick);
                behind += page->size;
            }
        }
        if (behind == 0 || !mr_request_may_await(request, oldest))
            continue;
        total += behind;
        if (behind > most) {
            most = behind;
            best = oldest;
        }
    }
    return total > mr_heap_slack(request->pool->heap) ? mr_request_await(request, best) : MOOR_OK;
}

static moor_status scan(mr_heap *heap, mr_request *request, scope wanted, size_t *bytes)
{
    size_t totals[MR_BEHIND_WORK + 1] = {0};
    bool own_seen = false;
    heap->round++;
    heap->free_pages.count = heap->samples_earned = 0;
    heap->sampled = false;
    for (mr_arena *arena = NULL; (arena = mr_heap_next_watched(heap, MR_WATCH_PAGES, arena));) {
        own_seen |= request != NULL && arena == request->arena;
        if (mr_arena_lends(arena, request))
            MR_TRY(list_arena(heap, request, arena, wanted));
    }
    /* The arena of a pool for graphs is not watched, since it lends only to itself. */
    if (request != NULL && !own_seen && mr_arena_lends(request->arena, request))
        MR_TRY(list_arena(heap, request, request->arena, wanted));
    for (size_t i = 0; i < heap->free_pages.count; i++) {
        mr_page *page = heap->free_pages.items[i];
        page->readiness = mr_readiness_of(request, page->active->space->arena, page->tick);
        totals[page->readiness] += page->size;
    }

    heap->idle = totals[MR_READY] + totals[MR_WAITABLE] + totals[MR_BEHIND_WORK];

    /* A wait costs overlap, so it needs a reason. */
    bool wait =
        request != NULL && (request->effort == MR_HARD ||
                            (totals[MR_READY] < request->size &&
                             totals[MR_WAITABLE] + totals[MR_BEHIND_WORK] > mr_heap_slack(heap)));
    if (wait)
        MR_TRY(await_oldest(request));
    size_t kept = 0;
    for (size_t i = 0; i < heap->free_pages.count; i++) {
        mr_page *page = heap->free_pages.items[i];
        if (page->readiness == MR_READY || (wait && page->readiness == MR_WAITABLE)) {
            page->scanned = heap->round;
            heap->free_pages.items[kept++] = page;
        }
    }
    heap->free_pages.count = kept;
    *bytes = totals[MR_READY] + (wait ? totals[MR_WAITABLE] : 0);
    return MOOR_OK;
}

moor_status mr_scan(mr_heap *heap, mr_request *request, size_t *bytes)
{
    return scan(heap, request, (scope){if_it_samples(request), request != NULL && request->spills},
                bytes);
}

moor_status mr_scan_for_miss(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    size_t bytes;
    MR_TRY(mr_scan(heap, request, &bytes));
    if (request->samples)
        heap->samples_left -= heap->samples_left != 0;
    else if (!mr_request_is_hasty(request))
        heap->samples_left = heap->samples_earned;
    return MOOR_OK;
}

moor_status mr_scan_finished(const mr_request *request)
{
    size_t bytes;
    return scan(request->pool->heap, NULL, (scope){request->samples ? request : NULL, false},
                &bytes);
}

moor_status mr_scan_add(mr_request *request, mr_page *page)
{
    mr_heap *heap = request->pool->heap;
    mr_arena *arena = request->arena;
    if (page->listed == heap->round || page->active->space->arena != arena ||
        !mr_arena_lends(arena, request) || heap->nic_hooks != NULL)
        return MOOR_OK;
    mr_arena_lock(arena);
    const mr_range *range = page->in_ram ? NULL : range_around(page->active);
    moor_status status = range != NULL ? list_page(heap, page->active, range, false) : MOOR_OK;
    mr_arena_unlock(arena);
    if (range != NULL && status == MOOR_OK) {
        page->readiness = MR_READY;
        page->scanned = heap->round;
    }
    return status;
}

moor_status mr_scan_with_ram(mr_heap *heap, size_t *bytes)
{
    return scan(heap, NULL, (scope){NULL, true}, bytes);
}

/* Work finishes in order, so the first page that is behind any ends the list. */
static moor_status list_freed(mr_heap *heap, mr_arena *arena)
{
    const mr_list *freed = &arena->freed;
    moor_status status = MOOR_OK;
    mr_arena_lock(arena);
    const mr_extent *newest = newest_freed(arena);
    uint64_t latest = newest != NULL ? mr_extent_tick(newest) : 0;
    mr_arena_unlock(arena);
    (void)mr_heap_poll(heap, (mr_sync_point){arena->stream, latest});

    mr_arena_lock(arena);
    for (mr_link *link = freed->oldest, *next; link != NULL && status == MOOR_OK; link = next) {
        mr_extent *extent = mr_extent_of(link);
        next = link->newer;
        if (still_free(arena, extent) == NULL)
            continue;
        extent->page->tick = mr_extent_tick(extent);
        if (!mr_stream_reached(arena->stream, extent->page->tick))
            break;
        status = mr_vector_push(&heap->free_pages, extent->page);
    }
    if (freed->oldest == NULL)
        mr_arena_note_none_free(arena);
    mr_arena_unlock(arena);
    return status;
}

moor_status mr_scan_freed(mr_heap *heap, size_t *bytes)
{
    heap->free_pages.count = 0;
    for (mr_arena *arena = NULL; (arena = mr_heap_next_watched(heap, MR_WATCH_PAGES, arena));) {
        if (mr_arena_lends(arena, NULL))
            MR_TRY(list_freed(heap, arena));
    }
    if (heap->nic_hooks != NULL)
        withdraw_leased(heap, 0);
    *bytes = 0;
    for (size_t i = 0; i < heap->free_pages.count; i++)
        *bytes += ((const mr_page *)heap->free_pages.items[i])->size;
    return MOOR_OK;
}

moor_status mr_page_claim(mr_request *request, mr_page *page)
{
    mr_extent *extent = page->active;
    mr_arena *donor = extent->space->arena;
    mr_ranges *ranges = &extent->space->zone->ranges;
    page->scanned = 0;

    mr_arena_lock(donor);
    uint64_t tick = extent->tick = mr_extent_tick(extent);
    bool own = request != NULL && request->arena == donor;
    mr_range *range = own || tick <= page->tick ? range_around(extent) : NULL;
    moor_status status = range != NULL ? mr_ranges_reserve(ranges) : MOOR_ERR_BUSY;
    if (status == MOOR_OK)
        mr_extent_empty(extent, range);
    mr_arena_unlock(donor);

    MR_TRY(status);
    /* Only now that no block can come to lie in it, and be leased. */
    if ((displaces(donor->heap, request) &&
         mr_heap_deregister(donor->heap, extent->start, extent->size) != MOOR_OK) ||
        (request != NULL && !mr_order_after(request, donor, tick, &page->tick))) {
        mr_page_put_back(page);
        return MOOR_ERR_BUSY;
    }
    return MOOR_OK;
}
