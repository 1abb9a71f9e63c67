/* Where a block may lie, in a heap that has constrained spaces: those with boundaries between
 * driver registrations or an RDMA pool's parts, and closed ones, which keep one block to
 * themselves. While a heap has boundaries, or an arena a closed space, its allocations leave the
 * fast path, which knows of neither. */
#ifndef MR_HEAP_PLACE_H
#define MR_HEAP_PLACE_H

#include "heap/heap.h"

/* Whether a block of that size can lie anywhere: between two boundaries, or rightly across them. */
static inline bool mr_boundaries_admit(const mr_boundaries *boundaries, size_t size)
{
    return boundaries->stride == 0 || size <= boundaries->stride || size > boundaries->cross_above;
}

/* The lowest start for the request within [from, to) that the boundaries allow, or 0. */
uintptr_t mr_place(const mr_request *request, const mr_space *space, uintptr_t from, uintptr_t to);

/* A free range of `zone` for the request, and the block's start in it. Needs the arena's lock. */
mr_range *mr_place_search(const mr_request *request, const mr_arena *arena, const mr_zone *zone,
                          uintptr_t *start);

/* The next two need the heap lock, and no arena's. */

/* Counts a constraint on placement in or out. Once it returns, every allocation minds the count. */
void mr_heap_constrain(mr_heap *heap, int change);

void mr_space_set_closed(mr_space *space, bool closed);

#endif
