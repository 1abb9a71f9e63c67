/* Turning free range into a block for a request. */
#ifndef MR_HEAP_TAKE_H
#define MR_HEAP_TAKE_H

#include "heap/heap.h"

/* Each sets the request's `block` if it finds the memory, and leaves it 0 otherwise. */

/* From the free ranges of one zone of the request's arena, if that still serves it. */
moor_status mr_take(mr_request *request, mr_zone *zone);

/* At that very address, from whichever of the pool's arenas has it. Needs the heap lock. */
moor_status mr_take_at(mr_request *request, uintptr_t address);

/* From the free ranges of other streams' arenas. Needs the heap lock. */
moor_status mr_take_elsewhere(mr_request *request);

/* From what is free of the device's pages in its spill zone, such as those that have returned. */
moor_status mr_take_beside_spilled(mr_request *request);

#endif
