/* The policies of one region: a fixed pool's, and a symmetric pool's, which adds a layout. */
#ifndef MR_POLICY_FIXED_H
#define MR_POLICY_FIXED_H

#include "policy/chunk.h"

extern const mr_policy mr_fixed_policy;
extern const mr_policy mr_symmetric_policy;

typedef struct mr_fixed {
    mr_chunks chunks;
    uintptr_t untouched;      /* from here to the end, nothing was ever handed to an arena */
    struct mr_layout *layout; /* of a symmetric pool; fixed once the heap is made */
} mr_fixed;

static inline mr_fixed *mr_fixed_of(const mr_heap *heap)
{
    return heap->policy_state;
}

/* The end of the region, or of as much as its background pinning got done. */
uintptr_t mr_fixed_usable_end(const mr_heap *heap);
/* Says why the request does not fit. */
moor_status mr_fixed_no_room(const mr_request *request);

#endif
