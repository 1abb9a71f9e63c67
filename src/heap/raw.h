/* Hits on raw streams.
 *
 * An allocation asks the driver which stream its handle is. A free asks only whether that is
 * capturing: if the handle has come to stand for another stream, the arena's own can record no
 * further fence, so the free's tick is reached only by a wait for the whole device.
 *
 * A raw stream may be gone by the time that anybody wants its pages, so at first each free records
 * a fence. While memory is plentiful, an arena that has seen many frees *batches* them, and leaves
 * pages without a fence up to about its share of the slack. So short-lived streams strand nothing,
 * and what n others strand grows with the logarithm of n.
 *
 * While no other stream looks for its pages, such an arena only notes the ranges of the recent
 * blocks that it frees. The next fence makes those notes needless, and mr_arena_lock turns them
 * into stamps. */
#ifndef MR_HEAP_RAW_H
#define MR_HEAP_RAW_H

#include "heap/heap.h"

#define MR_FREES_BEFORE_BATCHING 256

/* These are as in fast_path.h, for an argument that is raw or MOOR_STREAM_PER_THREAD. */
bool mr_alloc_raw(moor_pool *pool, size_t size, size_t alignment, moor_stream *argument,
                  void **pointer);
bool mr_free_raw(mr_allocator *allocator, uintptr_t address, moor_stream *argument);

/* Ends a free on the arena's own raw stream: unlocks, and records a fence if one is `due` or the
 * arena is not batching. */
void mr_raw_fence(mr_arena *arena, bool due);

/* For a miss that was given the arena's stream: fences its frees, since their addresses may have to
 * be unmapped. */
void mr_raw_catch_up(mr_arena *arena);

#endif
