/* Making room when memory runs short, for blocks, sparse commits and wakes alike. */
#ifndef MR_HEAP_RECLAIM_H
#define MR_HEAP_RECLAIM_H

#include "heap/heap.h"

/* Other threads can take the memory that the host has waited for. Each such loss is their progress,
 * so this many in a row means that the memory is really contended. */
#define MR_LOST_TURNS 1024

typedef struct mr_need {
    mr_heap *heap;
    /* Runs under the heap lock, and may let go of it meanwhile. */
    moor_status (*attempt)(const struct mr_need *need, mr_effort effort);
    void *user;
    mr_request *request; /* NULL for pages that come from the driver, and not from an arena */
} mr_need;

/* Makes the attempt, and again after each stage of reclaiming while it lacks memory. No lock may be
 * held. The pressure callback comes only after this has failed. */
moor_status mr_reclaim(const mr_need *need);

#endif
