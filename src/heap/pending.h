/* Blocks that are freed but must wait for work outside their arena's own order, or for their
 * importers.
 *
 * A pending block is a taken range. Its one sync point is kept in the range itself, so that the
 * common free needs no memory; several are kept in an extra record. Each sync point has a reference
 * to its stream. */
#ifndef MR_HEAP_PENDING_H
#define MR_HEAP_PENDING_H

#include "heap/heap.h"

/* A free adds at most these to a block's declared uses: its own stream and the one it is given. */
#define MR_POINTS_OF_A_FREE 2

/* Drops the streams that an extra record references; the second, the extra record too. They need
 * the block table's lock.
 */
void mr_extra_clear_points(mr_extra *extra);
void mr_extra_release(mr_block_table *table, mr_extra *extra);

/* Queues a block whose size is already in `pending_bytes`, to wait for its extra record's sync
 * points or, with no extra record, for `point`. Frees it instead if they are all reached. Takes the
 * arena's lock. */
void mr_pending_add(mr_arena *arena, mr_block *block, mr_extra *extra, mr_sync_point point);

/* Forgets all of them. Needs the arena's lock. */
void mr_pending_abandon(mr_arena *arena);

/* The rest needs the heap lock. */

/* Frees the heap's pending blocks whose work has finished and whose importers have let go, and
 * begins a new list of what is awaited with the sync points of the others. */
void mr_pending_reclaim(mr_heap *heap, bool thorough);

/* The bytes that only a wait for whole devices can free. Sets their bits. */
size_t mr_pending_unfenced(mr_heap *heap, uint64_t *devices);

/* MR_RETRY if more than the slack is pending in the request's arena, and the host can wait for it.
 */
moor_status mr_pending_await(mr_request *request);

/* Makes the request's stream wait for the oldest block from `*cursor` on that it can wait for, and
 * frees that block and the later ones that the same waits cover. Returns false if there is none,
 * or the effort does not call for it. */
bool mr_pending_wait(mr_request *request, mr_block ***cursor);

#endif
