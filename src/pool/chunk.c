#include "pool/chunk.h"

#include "base/status.h"
#include "pool/check.h"
#include "pool/place.h"
#include "pool/traits.h"

moor_status mr_chunk_get(mr_arena *arena, mr_zone *zone, mr_shape shape, mr_space **made,
                         bool *refused)
{
    mr_heap *heap = arena->heap;
    size_t size = shape.size;
    mr_lot lot;
    mr_space *space = NULL;
    if (size > mr_heap_room(heap))
        return mr_heap_over_limit(heap, size);
    moor_status status = mr_source_get(&heap->source, shape, &lot);
    *refused = status == MOOR_ERR_OUT_OF_MEMORY;
    MR_TRY(status);

    uintptr_t address = lot.address;
    uintptr_t base = mr_align_up(address, MR_GRANULE);
    size_t usable = heap->source.overhead != 0 ? size - heap->source.overhead
                                               : mr_align_down(address + size, MR_GRANULE) - base;
    status = mr_space_create(arena, zone, base, usable, &space);
    if (status == MOOR_OK) {
        MR_STORE(space->region.pageable, lot.pinned != NULL && mr_pinned_pageable(lot.pinned));
        MR_STORE(space->region.whole, heap->policy == &mr_fixed_policy);
        MR_STORE(space->region.traits, mr_lot_traits(heap, lot));
        space->region.lent = heap->source.type == MR_SOURCE_RANGE;
        status = mr_tracker_add(&heap->commons->tracker, &space->region);
        if (status != MOOR_OK)
            mr_space_retire(space);
    }
    if (status != MOOR_OK) {
        (void)mr_source_put(&heap->source, lot);
        return status;
    }
    space->lot = lot;
    if (lot.pinned != NULL)
        space->seams = mr_pinned_seams(lot.pinned);
    if (space->seams.stride != 0)
        mr_heap_guard(heap, 1);
    mr_pool_count_reserved(&heap->pool, (ptrdiff_t)size);
    *made = space;
    return MOOR_OK;
}

moor_status mr_chunk_put(mr_heap *heap, mr_space *space)
{
    /* Out of the tracker first: the source may hand the address to another thread at once. */
    mr_tracker_remove(&heap->commons->tracker, &space->region);
    mr_pool_count_reserved(&heap->pool, -(ptrdiff_t)space->lot.size);
    mr_check_returned(heap, &space->region);
    mr_space_set_closed(space, false);
    if (space->seams.stride != 0)
        mr_heap_guard(heap, -1);
    return mr_source_put(&heap->source, space->lot);
}
