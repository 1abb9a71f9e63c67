/* The segmented policy: its state, and how large a new segment should be. */
#ifndef MR_POLICY_SEGMENTED_H
#define MR_POLICY_SEGMENTED_H

#include "policy/chunk.h"

extern const mr_policy mr_segmented_policy;

typedef struct mr_segmented {
    mr_chunks chunks;
    size_t last_size; /* of the request that last needed a segment */
} mr_segmented;

static inline mr_segmented *mr_segmented_of(const mr_heap *heap)
{
    return heap->policy_state;
}

#define MR_SEGMENT_UNIT (2 * MR_MIB)

/* Needs the heap lock, and a scan for the request. */
size_t mr_new_segment_size(const mr_request *request);

#endif
