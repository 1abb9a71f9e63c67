/* The checking mode. The host paints a block when no work uses it, and so waits for that work.
 * Where it cannot, as during a capture, the block goes unchecked. No lock may be held for these
 * calls, unless they say so. */
#ifndef MR_HEAP_CHECK_H
#define MR_HEAP_CHECK_H

#include "heap/heap.h"

/* Whether the mode is on, and the new heap's memory is Moorage's to write to. */
bool mr_check_applies(const mr_heap *heap);

/* What to add to each block for its guard. A fixed pool is often sized for its blocks exactly, so
 * its guards are only what rounding leaves. */
static inline size_t mr_check_guard_size(const mr_heap *heap)
{
    return heap->checked && !heap->policy->one_region ? MR_GRANULE : 0;
}

/* Paints the request's new block, with zeros if it was promised those, and its guard. */
void mr_check_fresh(const mr_request *request);

/* Before a free: inspects the guard and paints the block. MOOR_ERR_OVERRUN if the guard is damaged;
 * what is no block is left for the free to refuse. */
moor_status mr_check_freed(mr_allocator *allocator, uintptr_t address, moor_stream *given,
                           bool idle);

/* For a pool whose contents are lost. The heap lock may be held. */
void mr_check_forget(const moor_pool *pool);

/* For memory that goes back to the source. Likewise. */
void mr_check_returned(const mr_heap *heap, const mr_region *region);

#endif
