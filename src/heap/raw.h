/* Hits on raw streams. Each call asks the driver which stream its handle is.
 *
 * A raw stream may be gone by the time that anybody wants its pages, so each free records a fence.
 * Without one, only a wait for the whole device could reclaim them, and that wait never ends if
 * some stream is stalled on the caller. */
#ifndef MR_HEAP_RAW_H
#define MR_HEAP_RAW_H

#include "heap/heap.h"

/* These are as in fast_path.h, for an argument that is raw or MOOR_STREAM_PER_THREAD. */
bool mr_alloc_raw(moor_pool *pool, size_t size, size_t alignment, moor_stream *argument,
                  void **pointer);
bool mr_free_raw(mr_allocator *allocator, uintptr_t address, moor_stream *argument);

/* For a miss that was given `stream`. If that is raw, and has waited for another stream in order to
 * take more memory than it now uses, the rest gets a fence too. */
void mr_raw_fence_taken(mr_arena *arena, moor_stream *stream);

#endif
