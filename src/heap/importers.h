/* What a heap knows of the processes that have imported its blocks; see track/import_lock.h.
 *
 * A block gets its byte, and each lock on that is taken, while it is live and the heap lock is
 * held. Once freed, it is pending until a holder of the heap lock has found the byte unlocked. */
#ifndef MR_HEAP_IMPORTERS_H
#define MR_HEAP_IMPORTERS_H

#include "heap/heap.h"

/* For the free of a block that has a byte. Needs the block table's lock. */
void mr_importers_await(mr_block_table *table, mr_extra *extra);

/* Whether an importer has the live block at `address`. */
bool mr_block_is_imported(mr_allocator *allocator, uintptr_t address);

/* The rest needs the heap lock. */

/* Takes the byte from freed blocks that no importer has. Unless `thorough`, it bounds its system
 * calls by asking less often about blocks that have long been held, if there are many. */
void mr_importers_poll(mr_heap *heap, bool thorough);

/* The extra record of a block of the arena, live or freed, that an importer has; or NULL. */
const mr_extra *mr_arena_imported(mr_arena *arena);

#endif
