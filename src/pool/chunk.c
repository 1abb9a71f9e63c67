#include "pool/chunk.h"

#include "base/status.h"

moor_status mr_chunk_get(mr_arena *arena, mr_zone *zone, size_t size, mr_space **made,
                         bool *refused)
{
    mr_heap *heap = arena->heap;
    uintptr_t address = 0;
    mr_space *space = NULL;
    if (size > mr_heap_room(heap))
        return mr_heap_over_limit(heap, size);
    moor_status status = mr_source_get(&heap->source, size, &address);
    *refused = status == MOOR_ERR_OUT_OF_MEMORY;
    MR_TRY(status);

    uintptr_t base = mr_align_up(address, MR_GRANULE);
    size_t usable = heap->source.overhead != 0 ? size - heap->source.overhead
                                               : mr_align_down(address + size, MR_GRANULE) - base;
    status = mr_space_create(arena, zone, base, usable, &space);
    if (status == MOOR_OK) {
        status = mr_tracker_add(&heap->commons->tracker, &space->region);
        if (status != MOOR_OK)
            mr_space_retire(space);
    }
    if (status != MOOR_OK) {
        (void)mr_source_put(&heap->source, address, size);
        return status;
    }
    space->source_base = address;
    space->source_size = size;
    mr_pool_count_reserved(&heap->pool, (ptrdiff_t)size);
    *made = space;
    return MOOR_OK;
}

moor_status mr_chunk_put(mr_heap *heap, mr_space *space)
{
    /* Out of the tracker first: the source may hand the address to another thread at once. */
    mr_tracker_remove(&heap->commons->tracker, &space->region);
    mr_pool_count_reserved(&heap->pool, -(ptrdiff_t)space->source_size);
    return mr_source_put(&heap->source, space->source_base, space->source_size);
}

moor_status mr_chunk_grant(mr_heap *heap, mr_device *peer)
{
    mr_backend *backend = heap->commons->backend;
    MR_TRY(mr_device_open(heap->device));
    MR_TRY(mr_device_open(peer));
    return backend->ops->enable_peer(backend, peer->index, heap->device->index);
}
