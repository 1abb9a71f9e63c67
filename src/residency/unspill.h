/* Bringing spilled memory back to the device, at the same addresses. */
#ifndef MR_RESIDENCY_UNSPILL_H
#define MR_RESIDENCY_UNSPILL_H

#include "heap/heap.h"

/* See moor_pool_unspill. No lock may be held. */
moor_status mr_heap_unspill(mr_heap *heap);

#endif
