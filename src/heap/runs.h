/* An index of a zone's runs, which are the longest rows of addresses that no block has: free ranges
 * and holes alike. So only an allocation or a free changes one, and no move of a page does.
 *
 * Hits do not keep it, so the zone must defer them while it is `indexed`. If memory for the index
 * runs out it is dropped, and nothing fails. Everything here needs the arena's lock. */
#ifndef MR_HEAP_RUNS_H
#define MR_HEAP_RUNS_H

#include "heap/arena.h"

/* May leave the zone without one. Its arena must list its free pages, so that every free goes
 * through mr_arena_give. */
void mr_runs_build(mr_zone *zone);
void mr_runs_drop(mr_zone *zone);

/* These two tell an indexed zone of a block that has been freed, or cut. */
void mr_runs_give(mr_space *space, uintptr_t start, size_t size);
void mr_runs_take(mr_space *space, uintptr_t start, size_t size);

/* A run, or with a size of 0, none. */
typedef struct mr_run {
    uintptr_t start;
    size_t size;
    mr_space *space;
} mr_run;

/* The space's first run, in order of size and then address, from that size and address on. */
mr_run mr_runs_from(mr_space *space, size_t size, uintptr_t start);

#endif
