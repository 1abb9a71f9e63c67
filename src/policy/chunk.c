#include "policy/chunk.h"

#include "base/meta.h"
#include "base/status.h"
#include "heap/check.h"
#include "heap/place.h"
#include "heap/wait.h"
#include "policy/traits.h"

#include <pthread.h>

/* A request waits for other threads' calls to the source this often, for MR_TIMEOUT_MS in all. */
#define SOURCE_WAITS 256

/* How long a request that could grow instead waits for the devices; and after that has run out. */
#define DRAIN_MS 500
#define BUSY_DRAIN_MS 2

/* Made with the chunk, so that giving it back needs no memory. */
typedef struct mr_return {
    mr_backing backing;
    uintptr_t thread; /* that is to give it back; 0 once that has found the device stuck */
    struct mr_return *next;
} mr_return;

static mr_chunks *chunks_of(const mr_heap *heap)
{
    return heap->policy_state;
}

static void queue_return(mr_heap *heap, mr_return *entry)
{
    chunks_of(heap)->outgoing += entry->backing.size;
    entry->thread = (uintptr_t)pthread_self();
    entry->next = chunks_of(heap)->returns;
    MR_STORE(chunks_of(heap)->returns, entry);
}

static mr_return *take_returns(mr_heap *heap, mr_returns which)
{
    mr_return *taken = NULL;
    for (mr_return **link = &chunks_of(heap)->returns, *entry; (entry = *link) != NULL;) {
        if (which == MR_RETURN_ALL || entry->thread == (uintptr_t)pthread_self() ||
            (which == MR_RETURN_LEFT && entry->thread == 0)) {
            MR_STORE(*link, entry->next);
            entry->next = taken;
            taken = entry;
        } else {
            link = &entry->next;
        }
    }
    return taken;
}

static bool free_waits(const mr_heap *heap)
{
    if (heap->source.type == MR_SOURCE_BACKEND)
        return !heap->allocator->backend->frees_at_once;
    return heap->source.type == MR_SOURCE_PINNED;
}

/* The driver's free waits for the device and cannot be given up, so first see that it will end. */
static bool free_would_hang(mr_heap *heap, uint64_t devices)
{
    if (!free_waits(heap))
        return false;
    uint64_t deadline = mr_clock_ms() + MR_TIMEOUT_MS;
    for (; devices != 0; devices &= devices - 1) {
        mr_device *device = &heap->allocator->devices[mr_lowest_bit(devices)];
        if (MR_LOAD(device->captures) == 0 &&
            mr_device_await_known(device, deadline) == MOOR_ERR_BUSY)
            return true;
    }
    return false;
}

bool mr_chunks_drain(mr_heap *heap)
{
    uint64_t devices = heap->source.devices;
    /* The caller's own function may be the driver's free. */
    if (heap->source.type == MR_SOURCE_FUNCTIONS ? heap->kind == MOOR_HOST : !free_waits(heap))
        return true;
    if (mr_wait_mode_of(heap) != MR_HOST_WAITS)
        return devices == 0;
    uint64_t deadline = mr_clock_ms() + (chunks_of(heap)->busy ? BUSY_DRAIN_MS : DRAIN_MS);
    bool drained = true;
    mr_mutex_unlock(&heap->lock);
    for (; devices != 0 && drained; devices &= devices - 1)
        drained = mr_device_drains(&heap->allocator->devices[mr_lowest_bit(devices)], deadline);
    mr_mutex_lock(&heap->lock);
    chunks_of(heap)->busy = !drained;
    return drained;
}

moor_status mr_chunks_return(mr_heap *heap, mr_returns which)
{
    if (MR_LOAD(chunks_of(heap)->returns) == NULL)
        return MOOR_OK;
    mr_mutex_lock(&heap->lock);
    mr_return *taken = take_returns(heap, which);
    uint64_t devices = heap->source.devices;
    mr_mutex_unlock(&heap->lock);
    bool stuck = taken != NULL && which != MR_RETURN_ALL && free_would_hang(heap, devices);
    moor_status status = MOOR_OK;
    for (mr_return *entry; (entry = taken) != NULL;) {
        taken = entry->next;
        if (!stuck)
            status = mr_first_failure(status, mr_source_put(&heap->source, entry->backing));
        mr_mutex_lock(&heap->lock);
        chunks_of(heap)->outgoing -= entry->backing.size;
        if (stuck) {
            queue_return(heap, entry);
            entry->thread = 0;
        } else {
            mr_meta_free(entry);
        }
        mr_changes_signal(&chunks_of(heap)->calls_ended);
        mr_mutex_unlock(&heap->lock);
    }
    if (stuck)
        return mr_fail(MOOR_ERR_BUSY, "the driver takes cached memory back only after queued work, "
                                      "which does not finish");
    return status;
}

/* A request waits for a stuck device once, and is then out of memory. */
static moor_status return_for(mr_request *request, mr_returns which)
{
    moor_status status = mr_chunks_return(request->pool->heap, which);
    if (status != MOOR_ERR_BUSY)
        return status;
    request->source_waits = SOURCE_WAITS;
    return MOOR_ERR_OUT_OF_MEMORY;
}

moor_status mr_chunks_await(mr_request *request, moor_status status)
{
    mr_heap *heap = request->pool->heap;
    if (heap->incoming + chunks_of(heap)->outgoing == 0 || request->source_waits++ >= SOURCE_WAITS)
        return status;
    uint32_t seen = MR_LOAD(chunks_of(heap)->calls_ended);
    mr_mutex_unlock(&heap->lock);
    status = return_for(request, MR_RETURN_LEFT);
    (void)mr_changes_await(&chunks_of(heap)->calls_ended, seen,
                           mr_clock_ms() + MR_TIMEOUT_MS / SOURCE_WAITS);
    mr_mutex_lock(&heap->lock);
    return status != MOOR_OK ? status : MR_RETRY;
}

/* MR_RETRY if the heap was bound to a further device meanwhile, for which the backing allocation is
 * not pinned. */
static moor_status get_backing(mr_request *request, mr_shape shape, mr_return *entry)
{
    mr_heap *heap = request->pool->heap;
    mr_awaited awaited = heap->awaited;
    uint64_t devices = heap->source.devices;
    heap->incoming += shape.size;
    mr_mutex_unlock(&heap->lock);
    moor_status status = return_for(request, MR_RETURN_OWN);
    if (status == MOOR_OK)
        status = mr_source_get(&heap->source, shape, devices, &entry->backing);
    mr_mutex_lock(&heap->lock);
    heap->incoming -= shape.size;
    mr_changes_signal(&chunks_of(heap)->calls_ended);
    heap->awaited = awaited;
    request->source_refused = status == MOOR_ERR_OUT_OF_MEMORY;
    if (status != MOOR_OK)
        entry->backing.size = 0;
    return status == MOOR_OK && devices != heap->source.devices ? MR_RETRY : status;
}

static moor_status add_space(mr_request *request, mr_backing backing, mr_space **made)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    uintptr_t base = mr_align_up(backing.address, MR_GRANULE);
    size_t usable = heap->source.overhead != 0
                        ? backing.size - heap->source.overhead
                        : mr_align_down(backing.address + backing.size, MR_GRANULE) - base;
    MR_TRY(mr_request_bind(request));
    MR_TRY(mr_space_create(request->arena, request->zone, base, usable, &space));
    MR_STORE(space->region.pageable, backing.pinned != NULL && mr_pinned_pageable(backing.pinned));
    MR_STORE(space->region.whole, heap->policy->one_region);
    MR_STORE(space->region.traits, mr_backing_traits(heap, backing));
    space->region.lent = heap->source.type == MR_SOURCE_RANGE;
    moor_status status = mr_tracker_add(&heap->allocator->tracker, &space->region);
    if (status != MOOR_OK) {
        mr_space_retire(space);
        return status;
    }
    space->backing = backing;
    if (backing.pinned != NULL)
        space->boundaries = mr_pinned_boundaries(backing.pinned);
    if (space->boundaries.stride != 0)
        mr_heap_constrain(heap, 1);
    mr_pool_count_reserved(&heap->pool, (ptrdiff_t)backing.size);
    *made = space;
    return MOOR_OK;
}

moor_status mr_chunk_get(mr_request *request, mr_shape shape, mr_space **made)
{
    mr_heap *heap = request->pool->heap;
    size_t room = mr_heap_room(heap);
    if (shape.size > room)
        return mr_heap_over_limit(heap, shape.size);
    /* What is on its way back no longer counts as reserved, but the source has not got it yet. */
    if (room - shape.size < chunks_of(heap)->outgoing)
        return mr_chunks_await(request, mr_heap_over_limit(heap, shape.size));
    mr_return *entry = mr_meta_alloc(sizeof *entry);
    if (entry == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    moor_status status = get_backing(request, shape, entry);
    if (status == MOOR_OK)
        status = add_space(request, entry->backing, made);
    if (status == MOOR_OK)
        (*made)->chunk = entry;
    else if (entry->backing.size != 0)
        queue_return(heap, entry);
    else
        mr_meta_free(entry);
    return status;
}

void mr_chunk_remove(mr_heap *heap, mr_space *space)
{
    /* Out of the tracker first: the source may hand the address to another thread at once. */
    mr_tracker_remove(&heap->allocator->tracker, &space->region);
    mr_pool_count_reserved(&heap->pool, -(ptrdiff_t)space->backing.size);
    mr_check_returned(heap, &space->region);
    mr_space_set_closed(space, false);
    if (space->boundaries.stride != 0)
        mr_heap_constrain(heap, -1);
    queue_return(heap, space->chunk);
}
