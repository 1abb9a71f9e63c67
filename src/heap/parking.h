/* Parking. Host buffers come and go in a few recurring sizes, so in a growing host pool a block
 * that is freed with MOOR_STREAM_IDLE keeps its range and its place on the shelf, dead, for the
 * next request of that size. There is one bay for each hash of the size.
 *
 * mr_arena_lock empties the bays; whoever takes the shelf's lock directly must look at a block's
 * sequence before its link. A parked block's link is not NULL, which sends a second free of it to
 * the general path. Everything here needs the arena's lock. */
#ifndef MR_HEAP_PARKING_H
#define MR_HEAP_PARKING_H

#include "heap/arena.h"

MR_INLINE unsigned mr_bay_of(size_t rounded)
{
    return (unsigned)(rounded * 0x9e3779b97f4a7c15U >> 32) % MR_BAYS;
}

/* For a live block with no note. Returns false if its bay is taken. */
MR_INLINE bool mr_park(mr_arena *arena, mr_space *space, mr_block *block)
{
    unsigned bay = mr_bay_of(block->size);
    if (arena->parked >> bay & 1)
        return false;
    arena->requested -= mr_block_asked(block);
    arena->rounded -= block->size;
    MR_STORE(block->sequence, MR_PARKED);
    MR_STORE(block->link, space);
    arena->bays[bay] = block;
    arena->parked |= 1U << bay;
    return true;
}

/* Makes a parked block of that size live, or returns NULL. The shelf must have room. */
MR_INLINE mr_block *mr_take_parked(mr_arena *arena, size_t asked, size_t rounded)
{
    unsigned bay = mr_bay_of(rounded);
    mr_block *block = arena->bays[bay];
    if (!(arena->parked >> bay & 1) || block->size != rounded)
        return NULL;
    arena->parked ^= 1U << bay;
    MR_STORE(block->slack, (uint32_t)(rounded - asked));
    MR_STORE(block->link, NULL);
    MR_STORE(block->sequence, arena->shelf.sequence++);
    mr_arena_count_block(arena, asked, rounded);
    return block;
}

#endif
