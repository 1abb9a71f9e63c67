/* One pool's sleep. While it has a sleep state, its arenas are sealed and serve no allocation, so
 * each page stays at its address; the page's record stays too, and only the memory is absent.
 *
 * The steps are separate so that several pools can take them together, all or nothing. The caller
 * serialises them, and holds no other lock. */
#ifndef MR_RESIDENCY_SLEEP_H
#define MR_RESIDENCY_SLEEP_H

#include "heap/heap.h"

#include <moorage/sleep.h>

/* mr_heap_deregister for all of a pool, or of a heap if `pool` is NULL. Needs the heap lock. */
moor_status mr_heap_deregister_pool(const mr_heap *heap, const moor_pool *pool);

/* Lists the pool's pages and closes it. No work may be queued on its device. */
moor_status mr_sleep_begin(moor_pool *pool);

/* Queues copies of the pages into blocks of `pinned`. */
moor_status mr_sleep_save(moor_pool *pool, moor_pool *pinned);

/* What the sleep has taken and kept; zeros if the pool is awake. Needs the heap lock. */
moor_moved mr_sleep_sizes(const moor_pool *pool);

/* Waits for the copies that were queued. */
moor_status mr_sleep_settle(moor_pool *pool);

/* Gives each page's memory back once its copy, if it has one, is known to have finished. */
moor_status mr_sleep_evict(moor_pool *pool);

/* Whether any page has gone since the sleep began, so that only a wake can undo that. */
bool mr_sleep_has_evicted(const moor_pool *pool);

/* Gets memory for the absent pages, and queues copies of what was saved. */
moor_status mr_sleep_restore(moor_pool *pool);

/* Opens the pool again, and frees what was saved. No copy may be queued. */
void mr_sleep_end(moor_pool *pool);

/* Before any heap is dismantled, since what was saved lies in another. Pages stay absent. */
void mr_sleep_end_all(mr_heap *heap);

/* Forgets the pages in a range, which are about to be destroyed. Needs the heap lock. `sleep_state`
 * may be NULL. */
void mr_sleep_leave_out(struct mr_sleep_state *sleep_state, uintptr_t base, size_t size);

#endif
