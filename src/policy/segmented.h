/* The segmented policy: its state, how much a pool may hold, and how large a new segment is. */
#ifndef MR_POLICY_SEGMENTED_H
#define MR_POLICY_SEGMENTED_H

#include "policy/chunk.h"

extern const mr_policy mr_segmented_policy;

typedef struct mr_segmented {
    mr_chunks chunks;
    size_t last_size; /* of the request that last needed a segment */
    size_t peak;      /* the most that was in use, as far as misses have seen */
} mr_segmented;

static inline mr_segmented *mr_segmented_of(const mr_heap *heap)
{
    return heap->policy_state;
}

#define MR_SEGMENT_UNIT (2 * MR_MIB)

/* What sizes a request's segment in a pool of pinned, host or managed memory. */
typedef struct mr_demand {
    size_t peak;      /* bytes in use, the request's included */
    size_t unused;    /* bytes that the pool holds beyond those in use now */
    size_t too_small; /* bytes of the idle segments that are smaller than the request */
    size_t outgrown;  /* the part of those that has at least three quarters of its size */
    bool rising;      /* the peak has risen since the last miss */
} mr_demand;

/* All of these need the heap lock. */

/* Notes the peak. Needs a scan for the request too. */
mr_demand mr_demand_of(const mr_request *request);

/* How much the pool may grow before it must make do with what it has. */
size_t mr_budget_left(const mr_heap *heap, mr_demand demand);

/* What a new segment should have beyond the request, budget permitting. */
size_t mr_headroom(const mr_request *request, mr_demand demand);

size_t mr_new_segment_size(const mr_request *request, size_t headroom);

#endif
