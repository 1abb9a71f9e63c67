/* The general path of an allocation. One attempt takes, in this order:
 *   1. a free range of its own arena;
 *   2. pending blocks whose work has finished, then idle pages; past the slack, those that it can
 *      wait for (wait.h); then new ones;
 *   3. with MR_HARD, pages of any size, the other zone, and other arenas.
 * reclaim.c lists what is done between attempts, and then comes the pressure callback. After that
 * the block may spill. */
#include "heap/take.h"

#include "base/bytes.h"
#include "base/kind.h"
#include "base/status.h"
#include "heap/check.h"
#include "heap/pending.h"
#include "heap/raw.h"
#include "heap/reclaim.h"
#include "heap/scan.h"
#include "memory/scrub.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

/* Other threads can take the pages that a scan saw, or the range that growth added. Each such
 * loss is their progress, so this many in a row means that the memory is really contended. */
#define GROWTH_TRIES 64

typedef struct {
    uintptr_t address;
    bool required;
} placement;

static bool wants_more(const mr_request *request, moor_status status)
{
    return status == MOOR_OK && request->block == 0;
}

static moor_status take_or_grow(mr_request *request)
{
    mr_arena *arena = request->arena;
    mr_block **cursor = &arena->pending;
    moor_status status;
    do
        status = mr_take(request, request->zone);
    while (wants_more(request, status) && mr_pending_wait(request, &cursor));
    if (wants_more(request, status))
        MR_TRY(mr_pending_await(request));
    if (wants_more(request, status) && request->effort == MR_HARD) {
        request->placed = true;
        status = mr_take(request, mr_other_zone(arena, request->zone));
    }
    for (unsigned tries = 0; wants_more(request, status); tries++) {
        if (tries == GROWTH_TRIES)
            return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "other threads keep taking what becomes free");
        status = arena->heap->policy->grow(request);
        if (status == MOOR_OK || status == MOOR_ERR_BUSY)
            status = mr_take(request, request->zone);
    }
    if (status == MOOR_ERR_OUT_OF_MEMORY && request->effort == MR_HARD)
        MR_TRY(mr_take_elsewhere(request));
    if (status == MOOR_ERR_OUT_OF_MEMORY && request->effort == MR_HARD && request->block == 0)
        MR_TRY(mr_take_beside_spilled(request));
    return request->block != 0 ? MOOR_OK : status;
}

static moor_status take_alone(mr_request *request)
{
    MR_TRY(request->pool->heap->policy->grow(request));
    if (request->block != 0)
        return MOOR_OK;
    return mr_take_at(request, mr_align_up(request->own_space, request->alignment));
}

/* Only the heap lock's holder takes from this zone, so what growth has made ready is still there.
 */
static moor_status take_spilled(mr_request *request)
{
    request->effort = MR_HARD;
    request->zone = &request->arena->zones[request->in_ram ? MR_RAM : MR_SPILL];
    MR_TRY(request->pool->heap->policy->grow(request));
    return mr_take(request, request->zone);
}

moor_status mr_address_taken(const mr_request *request, uintptr_t address)
{
    return mr_fail(MOOR_ERR_ADDRESS_TAKEN,
                   "the %zu bytes at %p are not free, aligned memory of this pool", request->size,
                   (void *)address);
}

static moor_status take_required(mr_request *request, uintptr_t address)
{
    mr_block **cursor = &request->arena->pending;
    while (request->effort == MR_HARD && mr_pending_wait(request, &cursor))
        continue;
    moor_status status = mr_take_at(request, address);
    return wants_more(request, status) ? mr_address_taken(request, address) : status;
}

moor_status mr_request_bind(mr_request *request)
{
    MR_TRY(mr_arena_bind(request->pool, request->stream, &request->arena));
    request->zone = &request->arena->zones[request->size >= request->pool->large_from];
    request->arena->grower = (uintptr_t)pthread_self();
    return MOOR_OK;
}

static moor_status attempt_once(mr_request *request, placement place, mr_effort effort)
{
    request->effort = effort;
    request->source_refused = request->placed = request->keeps_mappings = request->samples = false;
    request->chosen = 0;
    request->pool->heap->awaited.count = 0;
    mr_pending_reclaim(request->pool->heap, request->effort == MR_HARD);
    mr_heap_note_unfenced(request->pool->heap);
    if (request->spills)
        return take_spilled(request);
    if (request->own_pages)
        return take_alone(request);
    if (place.required)
        return take_required(request, place.address);
    if (place.address != 0 && effort == MR_EASY) {
        moor_status status = mr_take_at(request, place.address);
        if (request->block != 0 || (status != MOOR_OK && status != MOOR_ERR_OUT_OF_MEMORY))
            return status;
    }
    if (request->zone->hits_from != 0)
        request->pool->heap->policy->rearrange(request);
    return take_or_grow(request);
}

/* Needs the heap lock, and may let go of it meanwhile. */
static moor_status attempt(const mr_need *need, mr_effort effort)
{
    mr_request *request = need->request;
    mr_heap *heap = need->heap;
    for (unsigned tries = 0;; tries++) {
        MR_TRY(mr_request_bind(request));
        moor_status status = attempt_once(request, *(const placement *)need->user, effort);
        mr_raw_fence_taken(request->arena, request->stream);
        if (status != MR_RETRY)
            return status;
        mr_mutex_unlock(&heap->lock);
        status = mr_request_finish_awaiting(request);
        mr_mutex_lock(&heap->lock);
        MR_TRY(status);
        /* Other threads may keep taking what this one waits for. */
        if (tries == MR_LOST_TURNS && request->waits == MR_HOST_WAITS)
            request->waits = MR_NO_WAIT;
    }
}

static moor_status attempt_with_reclaim(mr_request *request, placement place)
{
    return mr_reclaim(&(mr_need){request->pool->heap, attempt, &place, request});
}

/* The claimed address is free, so only work stands in the way. A free by another thread can add to
 * that just after the wait for it. */
static moor_status attempt_at_claim(mr_request *request, placement place)
{
    uint64_t began = mr_clock_ms();
    for (unsigned tries = 0; tries < GROWTH_TRIES && mr_clock_ms() - began < MR_TIMEOUT_MS;
         tries++) {
        placement claimed = {.required = true};
        MR_TRY(request->pool->heap->policy->claim(request, place.address, place.required,
                                                  &claimed.address));
        moor_status status = attempt_with_reclaim(request, claimed);
        if (status != MOOR_OK)
            request->pool->heap->policy->unclaim(request->pool->heap, claimed.address);
        if (status != MOOR_ERR_ADDRESS_TAKEN)
            return status;
    }
    return mr_fail(MOOR_ERR_BUSY, "the symmetric pool's next block lies where a graph, or work "
                                  "that does not finish, uses a freed one");
}

static moor_status out_of_memory(const mr_request *request, const char *cause)
{
    mr_heap *heap = request->pool->heap;
    moor_stats stats;
    mr_pool_stats(&heap->pool, &stats);
    bool could_spill =
        heap->policy->maps_pages && heap->allocator->backend->maps_ram && stats.spill_limit == 0;
    return mr_fail(
        MOOR_ERR_OUT_OF_MEMORY,
        "cannot allocate %s (%zu bytes) of %s memory on device %d: %s; the pool has %s "
        "live in %zu blocks and %s cached, of which %s waits for queued work or importers%s",
        MR_BYTES(request->asked), request->asked, mr_kind_name(heap->kind),
        mr_heap_device_index(heap), cause, MR_BYTES(stats.rounded), stats.blocks,
        MR_BYTES(stats.cached), MR_BYTES(stats.pending),
        could_spill ? "; with MOORAGE_SPILL=SIZE for a default pool, or moor_pool_set_spill, what "
                      "does not fit would go to RAM"
                    : "");
}

/* The write may block, so no lock is held. Nor is stderr's taken, which the program may hold. */
static void say_first_spill(mr_heap *heap)
{
    if (MR_LOAD(heap->spill.held) != 0 &&
        !__atomic_exchange_n(&heap->spill.said, true, __ATOMIC_RELAXED))
        (void)dprintf(
            STDERR_FILENO,
            "moorage: device %d is full; up to %s will lie in RAM, where work is slower\n",
            heap->device->index, MR_BYTES(MR_LOAD(heap->spill.limit)));
}

static MR_NOINLINE moor_status slow_path(mr_request *request, placement place,
                                         moor_stream *argument)
{
    char cause[MR_MESSAGE_SIZE];
    for (unsigned tries = 0;; tries++) {
        moor_status status = request->pool->heap->policy->claim != NULL
                                 ? attempt_at_claim(request, place)
                                 : attempt_with_reclaim(request, place);
        (void)mr_heap_flush(request->pool->heap, MR_RETURN_OWN);
        if (status == MOOR_OK && request->spills)
            say_first_spill(request->pool->heap);
        if (status != MOOR_ERR_OUT_OF_MEMORY)
            return status;
        /* Callbacks may make calls of their own that fail. */
        (void)snprintf(cause, sizeof cause, "%s", moor_error_message());
        if (!request->spills && mr_pool_relieve(request->pool, request->asked, argument, tries))
            continue;
        if (request->tentative)
            return out_of_memory(request, cause);
        if (!request->spills && MR_LOAD(request->pool->heap->spill.limit) != 0 &&
            !request->own_pages && !place.required) {
            request->spills = true;
            continue;
        }
        mr_count(&request->pool->heap->failed_allocations);
        mr_heap_announce(request->pool->heap, argument);
        mr_pool_emit(request->pool, MOOR_EVENT_OUT_OF_MEMORY, 0, request->asked, argument);
        return out_of_memory(request, cause);
    }
}

static moor_status read_flags(mr_request *request, const moor_alloc_options *options)
{
    const mr_heap *heap = request->pool->heap;
    uint64_t flags = options->flags & ~(uint64_t)MOOR_ALLOC_TENTATIVE;
    if ((flags &
         ~(uint64_t)(MOOR_ALLOC_REQUIRE_ADDRESS | MOOR_ALLOC_OWN_PAGES | MOOR_ALLOC_IN_RAM)) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown allocation flags %#" PRIx64, options->flags);
    request->tentative = flags != options->flags;
    request->spills = request->in_ram = (flags & MOOR_ALLOC_IN_RAM) != 0;
    if (request->in_ram && (options->address != NULL || flags != MOOR_ALLOC_IN_RAM))
        return mr_fail(MOOR_ERR_INVALID, "a block in RAM cannot have its own pages or an address");
    if (request->in_ram && MR_LOAD(heap->spill.limit) == 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "only a pool that may spill has blocks in RAM");
    request->own_pages = (flags & MOOR_ALLOC_OWN_PAGES) != 0;
    if (request->own_pages && (options->address != NULL || flags != MOOR_ALLOC_OWN_PAGES))
        return mr_fail(MOOR_ERR_INVALID, "a block with its own pages cannot choose its address");
    if (request->own_pages && heap->policy->one_region)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "a fixed pool gives no block its own pages");
    return MOOR_OK;
}

static moor_status measure(mr_request *request, const moor_alloc_options *options)
{
    const mr_heap *heap = request->pool->heap;
    size_t padding = mr_max(options->padding != 0 ? options->padding : heap->padding, heap->tail);
    size_t size = request->asked;
    MR_TRY(read_flags(request, options));
    request->scrubbed = request->own_pages && mr_source_exports(&heap->source);
    if (options->alignment != 0 &&
        (!mr_is_power_of_two(options->alignment) || options->alignment > MOOR_MAX_ALIGNMENT))
        return mr_fail(MOOR_ERR_BAD_ALIGNMENT, "an alignment of %zu is no power of two up to %zu",
                       options->alignment, MOOR_MAX_ALIGNMENT);
    if (size > MR_MAX_REQUEST)
        return mr_fail(MOOR_ERR_TOO_LARGE, "%zu bytes are more than the largest block, %s", size,
                       MR_BYTES(MR_MAX_REQUEST));
    if (padding > MR_MAX_PADDING)
        return mr_fail(MOOR_ERR_TOO_LARGE, "a padding of %zu bytes is more than the largest, %s",
                       padding, MR_BYTES(MR_MAX_PADDING));
    if (padding != 0)
        size = (size + padding - 1) / padding * padding + padding;
    request->padded = size;
    request->size = mr_align_up(size, MR_GRANULE) + mr_check_guard_size(request->pool->heap);
    request->alignment = mr_max(options->alignment, MR_GRANULE);
    /* A block that fills its pages needs nothing else to keep others out of them. */
    if (request->own_pages && request->pool->heap->policy->maps_pages) {
        size_t granularity = request->pool->heap->device->props.granularity;
        request->size = mr_align_up(request->size, granularity);
        request->alignment = mr_max(request->alignment, granularity);
    }
    return MOOR_OK;
}

/* Chooses the pool that serves the request's stream just now, and says whether that may wait. */
static moor_status route(mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    const moor_stream *stream = request->stream;
    moor_pool *capture = MR_LOAD(stream->capture);
    if (mr_kind_on_device(heap->kind) && stream->device != NULL && stream->device != heap->device)
        return mr_fail(MOOR_ERR_BAD_DEVICE, "the stream is on device %d, the pool on device %d",
                       stream->device->index, heap->device->index);
    if (mr_pool_is_private(request->pool)) {
        if (MR_LOAD(request->pool->refs) == 0)
            return mr_fail(MOOR_ERR_INVALID, "the private pool has been released");
    } else if (capture != NULL) {
        if (capture->heap != heap)
            return mr_fail(MOOR_ERR_INVALID,
                           "the stream is capturing into a private pool of another parent");
        request->pool = capture;
    } else {
        mr_stream_type type = MR_LOAD(stream->type);
        if (mr_kind_on_device(heap->kind) && MR_LOAD(heap->device->unnamed_captures) == 0 &&
            (type == MR_STREAM_ATTACHED || type == MR_STREAM_LEGACY || type == MR_STREAM_RAW))
            request->waits = mr_wait_mode_of(heap);
    }
    return MOOR_OK;
}

static moor_status allocate(mr_request *request, placement place, moor_stream *argument)
{
    MR_TRY(route(request));
    MR_TRY(mr_pool_check_awake(request->pool));
    if (place.address == 0 && !place.required && !request->own_pages && !request->in_ram &&
        request->pool->heap->policy->claim == NULL) {
        request->arena = mr_arena_find(request->pool, request->stream);
        if (request->arena != NULL)
            (void)mr_take(
                request,
                &request->arena->zones[request->size >= MR_LOAD(request->pool->large_from)]);
    }
    return request->block != 0 ? MOOR_OK : slow_path(request, place, argument);
}

moor_status mr_alloc(moor_pool *pool, size_t size, moor_stream *argument,
                     const moor_alloc_options *options, void **pointer)
{
    mr_heap *heap = pool->heap;
    mr_request request = {.pool = pool, .asked = size};
    placement place = {(uintptr_t)options->address,
                       (options->flags & MOOR_ALLOC_REQUIRE_ADDRESS) != 0};
    MR_TRY(measure(&request, options));
    if (size != 0) {
        MR_TRY(mr_stream_enter(heap->allocator, MR_LOAD(heap->device), pool, argument,
                               &request.stream));
        moor_status status = allocate(&request, place, argument);
        bool served = status == MOOR_OK;
        if (served && request.scrubbed)
            status = mr_scrub(&heap->source, heap->checked, request.own_space, request.stale);
        if (status == MOOR_OK && heap->checked)
            mr_check_fresh(&request);
        mr_stream_leave(request.stream);
        if (!served)
            return status;
        if (mr_heap_observed(heap)) {
            mr_heap_announce(heap, argument);
            mr_pool_emit(request.pool, MOOR_EVENT_ALLOC, request.block, size, argument);
        }
        if (status != MOOR_OK) {
            (void)mr_free(heap->allocator, request.block, MOOR_STREAM_IDLE);
            return status;
        }
    }
    *pointer = (void *)request.block;
    return MOOR_OK;
}
