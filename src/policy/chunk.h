/* Chunks: spaces that are one backing allocation from the heap's source, for segmented and fixed
 * pools.
 *
 * A source may wait for the whole device, so it is called without the heap lock. */
#ifndef MR_POLICY_CHUNK_H
#define MR_POLICY_CHUNK_H

#include "heap/heap.h"

/* The state of such a policy begins with this. The heap lock guards it. */
typedef struct mr_chunks {
    size_t outgoing; /* bytes that are on their way back to the source */
    struct mr_return *returns;
    uint32_t calls_ended;
    bool busy; /* the last mr_chunks_drain failed */
} mr_chunks;

/* Adds a chunk to the request's zone, as a space that is one gap, and counts it as reserved. Needs
 * the heap lock, and lets go of it meanwhile, so the request may get another arena. */
moor_status mr_chunk_get(mr_request *request, mr_shape shape, mr_space **made);

/* Takes a chunk out of the heap, and leaves its backing allocation to mr_chunks_return. Needs the
 * heap lock. The space is left to be retired. */
void mr_chunk_remove(mr_heap *heap, mr_space *space);

/* Whether a request that has a choice may give chunks back now. If the source's free waits for the
 * devices, this first waits a short while for all their work. Needs the heap lock, and lets go of
 * it meanwhile. */
bool mr_chunks_drain(mr_heap *heap);

/* Gives removed chunks back to the source: MOOR_ERR_BUSY, and they are left, if that would wait for
 * a stream that is stuck. No lock may be held. */
moor_status mr_chunks_return(mr_heap *heap, mr_returns which);

/* For a request that found no room: MR_RETRY if other threads' calls to the source may make some,
 * and else `status`. Needs the heap lock, and lets go of it while it waits for one of them. */
moor_status mr_chunks_await(mr_request *request, moor_status status);

#endif
