/* A chunk: one allocation from a source, as a space. Segmented and fixed pools are made of them.
 * Everything here runs under the supply lock. */
#ifndef MR_POOL_CHUNK_H
#define MR_POOL_CHUNK_H

#include "pool/heap.h"

/* Asks the source for memory, and adds its aligned part to a zone and to the tracker as
 * one gap. Sets `refused` if it was the source that failed. */
moor_status mr_chunk_get(mr_arena *arena, mr_zone *zone, mr_shape shape, mr_space **made,
                         bool *refused);

/* Takes it out of the tracker and gives it back. The space is left to be retired. */
moor_status mr_chunk_put(mr_heap *heap, mr_space *space);

#endif
