#include "heap/take.h"

#include "base/rover.h"
#include "base/status.h"
#include "heap/pending.h"
#include "heap/place.h"
#include "heap/runs.h"
#include "heap/scan.h"

static moor_status reserve(mr_arena *arena, mr_zone *zone)
{
    if (!mr_block_table_has_room(&arena->table))
        MR_TRY(mr_block_table_reserve(&arena->table));
    return mr_ranges_reserve(&zone->ranges);
}

static mr_block *cut(const mr_request *request, mr_zone *zone, mr_range *range, uintptr_t start)
{
    if (zone->indexed)
        mr_runs_take(mr_arena_space(request->arena, start), start, request->size);
    return mr_ranges_take_at(&zone->ranges, range, start, request->size);
}

static void list(mr_request *request, mr_zone *zone, mr_block *block, mr_extra *extra)
{
    mr_arena *arena = request->arena;
    mr_arena_list(arena, zone, block, request->asked, extra);
    if (arena->counted)
        mr_heap_count_live(arena->heap, (ptrdiff_t)request->asked, (ptrdiff_t)request->size);
    request->block = block->start;
}

static moor_status take_locked(mr_request *request, mr_zone *zone)
{
    if (!mr_arena_serves(request->arena, request->pool, request->stream) ||
        ((zone->defers || request->arena->rounded < zone->hits_from) && !request->placed))
        return MOOR_OK;
    uintptr_t start = request->chosen;
    mr_range *range =
        start != 0 ? mr_space_around(mr_arena_space(request->arena, start), start, request->size)
                   : NULL;
    request->chosen = 0;
    if (range == NULL)
        range = mr_place_search(request, request->arena, zone, &start);
    if (range == NULL)
        return MOOR_OK;
    MR_TRY(reserve(request->arena, zone));
    mr_extra *extra = request->spills ? mr_block_table_new_extra(&request->arena->table) : NULL;
    if (request->spills && extra == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    mr_block *block = cut(request, zone, range, start);
    list(request, zone, block, extra);
    if (request->spills) {
        request->arena->beside_spilled -= block->size;
        mr_arena_count_spilled(mr_arena_space(request->arena, start), block);
    }
    return MOOR_OK;
}

moor_status mr_take(mr_request *request, mr_zone *zone)
{
    mr_arena_lock(request->arena);
    moor_status status = take_locked(request, zone);
    mr_arena_unlock(request->arena);
    return status;
}

/* The heap's space that holds all of the request at `address`, or NULL. */
static mr_space *space_for(const mr_request *request, uintptr_t address)
{
    const mr_heap *heap = request->pool->heap;
    const mr_tracker *tracker = &heap->allocator->tracker;
    for (unsigned depth = 0; depth < MR_LOAD(tracker->depths); depth++) {
        mr_region *region = mr_tracker_region_at(tracker, address, depth);
        const mr_arena *arena = region != NULL ? mr_arena_of(region) : NULL;
        if (arena != NULL && MR_LOAD(arena->heap) == heap &&
            mr_region_contains(region, address + request->size - 1))
            return (mr_space *)region;
    }
    return NULL;
}

/* Whether a block for the request may lie in that arena of another stream. */
static bool may_borrow(const mr_request *request, mr_arena *host)
{
    if (mr_pool_is_private(host->table.pool) && !mr_pool_is_private(request->pool) &&
        !mr_arena_sealed(host))
        mr_arena_vacate(host);
    return host->table.pool == request->pool && MR_LOAD(host->stream->type) != MR_STREAM_GRAPH &&
           MR_LOAD(request->stream->type) != MR_STREAM_GRAPH;
}

/* Puts the request's stream after the host arena's frees so far. */
static bool follow_host(mr_request *request, mr_sync_point frees)
{
    uint64_t covered;
    return mr_heap_poll(request->pool->heap, frees) ||
           (request->waits == MR_STREAM_WAITS && request->effort == MR_HARD &&
            mr_stream_waitable(frees.stream, frees.tick) &&
            mr_request_wait(request, frees, &covered));
}

/* A block in another stream's arena notes its real stream as a further use. */
static moor_status note_borrowed(mr_request *request, mr_extra **extra)
{
    mr_block_table *table = &request->arena->table;
    *extra = mr_block_table_new_extra(table);
    if (*extra == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    if (mr_extra_reserve(*extra, 1 + MR_POINTS_OF_A_FREE) != MOOR_OK) {
        mr_block_table_drop_extra(table, *extra);
        return MOOR_ERR_OUT_OF_MEMORY;
    }
    (*extra)->points[(*extra)->point_count++].stream = mr_stream_ref(request->stream);
    return MOOR_OK;
}

/* Numbers rise within a stream, so a borrowed block draws its own from its stream's arena. */
static moor_status draw_sequence(mr_arena *own, uint64_t *sequence)
{
    mr_arena_lock(own);
    moor_status status = mr_block_table_reserve(&own->table);
    if (status == MOOR_OK)
        *sequence = own->table.sequence++;
    mr_arena_unlock(own);
    return status;
}

static void list_as(mr_request *request, mr_block *block, mr_extra *extra, uint64_t sequence)
{
    mr_block_table *table = &request->arena->table;
    uint64_t next = table->sequence;
    table->sequence = sequence;
    list(request, request->zone, block, extra);
    table->sequence = next;
}

static moor_status take_uncovered(mr_request *request, mr_arena *own, uintptr_t address)
{
    mr_arena *arena = request->arena;
    mr_ranges *ranges = &request->zone->ranges;
    bool borrowed = arena != own;
    uint64_t sequence = 0;
    MR_TRY(draw_sequence(own, &sequence));
    mr_arena_lock(arena);
    moor_status status = mr_ranges_reserve(ranges);
    mr_space *space = mr_arena_space(arena, address);
    mr_range *range = status == MOOR_OK ? mr_space_around(space, address, request->size) : NULL;
    if (range != NULL)
        range = cut(request, request->zone, range, address);
    mr_sync_point frees = {arena->stream, arena->last_tick};
    mr_arena_unlock(arena);
    if (range == NULL)
        return status;

    bool ordered = !borrowed || follow_host(request, frees);
    mr_extra *extra = NULL;
    mr_arena_lock(arena);
    status = mr_block_table_reserve(&arena->table);
    if (status == MOOR_OK && ordered && borrowed)
        status = note_borrowed(request, &extra);
    if (status == MOOR_OK && ordered)
        list_as(request, range, extra, sequence);
    else
        (void)mr_arena_give(arena, space, range);
    mr_arena_unlock(arena);
    return status;
}

moor_status mr_take_at(mr_request *request, uintptr_t address)
{
    const mr_policy *policy = request->pool->heap->policy;
    mr_space *space = address % request->alignment == 0 ? space_for(request, address) : NULL;
    if (space == NULL || MR_LOAD(space->region.spill) ||
        (MR_LOAD(space->closed) && !request->own_pages) ||
        mr_place(request, space, address, address + request->size) == 0)
        return MOOR_OK;
    if (!policy->one_region && space->arena != request->arena && !may_borrow(request, space->arena))
        return MOOR_OK;
    mr_request there = *request;
    moor_status status = policy->uncover(&there, space, address);
    if (status == MOOR_OK)
        status = take_uncovered(&there, request->arena, address);
    there.arena = request->arena;
    there.zone = request->zone;
    *request = there;
    return status == MOOR_ERR_BUSY ? MOOR_OK : status;
}

/* A borrowed block's free comes after its host's stream too. For these, that takes a record of the
 * whole device, which the caller has not asked for. */
static bool hard_to_fence(const moor_stream *stream)
{
    mr_stream_type type = MR_LOAD(stream->type);
    return type == MR_STREAM_RAW || type == MR_STREAM_DEVICE;
}

static moor_status borrow_from(mr_request *request, mr_arena *host, mr_zone *zone)
{
    uintptr_t address = 0;
    mr_arena_lock(host);
    const mr_range *range = mr_place_search(request, host, zone, &address);
    mr_arena_unlock(host);
    if (range == NULL)
        return MOOR_OK;
    mr_request there = *request;
    there.arena = host;
    there.zone = zone;
    moor_status status = take_uncovered(&there, request->arena, address);
    request->block = there.block;
    return status;
}

static moor_status try_host(mr_request *request, mr_arena *host)
{
    if (host == request->arena || hard_to_fence(host->stream) || !may_borrow(request, host))
        return MOOR_OK;
    for (size_t z = 0; z < MR_SPILL && request->block == 0; z++)
        MR_TRY(borrow_from(request, host, &host->zones[z]));
    if (request->block != 0)
        host->heap->last_host = host;
    return MOOR_OK;
}

moor_status mr_take_elsewhere(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    /* A fixed pool's arenas take any free range from each other already. */
    if (heap->policy->one_region || mr_pool_is_private(request->pool))
        return MOOR_OK;
    /* Or each search would pass all the hosts that are full. */
    if (heap->arena_count > MR_FEW && heap->last_host != NULL)
        MR_TRY(try_host(request, heap->last_host));
    for (mr_arena *host = NULL;
         request->block == 0 && (host = mr_heap_next_watched(heap, MR_WATCH_HOSTS, host));)
        MR_TRY(try_host(request, host));
    return MOOR_OK;
}

/* Where the request fits a free range and touches no page in RAM, or 0. */
static uintptr_t start_on_device(const mr_request *request, const mr_range *range)
{
    const mr_space *space = mr_arena_space(request->arena, range->start);
    uintptr_t start = mr_align_up(range->start, request->alignment);
    for (size_t i = mr_space_index(space, range->start);
         start + request->size <= mr_range_end(range); i++) {
        const mr_extent *extent = space->extents.items[i];
        if (extent->page->in_ram)
            start = mr_align_up(mr_extent_end(extent), request->alignment);
        else if (start + request->size <= mr_extent_end(extent))
            return start;
    }
    return 0;
}

moor_status mr_take_beside_spilled(mr_request *request)
{
    mr_request there = *request;
    there.zone = &request->arena->zones[MR_SPILL];
    there.spills = true;
    there.chosen = 0;
    mr_arena_lock(there.arena);
    for (const mr_range *range = NULL;
         there.chosen == 0 && there.size <= there.arena->beside_spilled &&
         (range = mr_ranges_next_free(&there.zone->ranges, range, there.size)) != NULL;)
        there.chosen = start_on_device(&there, range);
    moor_status status = there.chosen != 0 ? take_locked(&there, there.zone) : MOOR_OK;
    mr_arena_unlock(there.arena);
    request->block = there.block;
    return status;
}
