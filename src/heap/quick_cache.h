/* The quick cache. Host buffers come and go in a few recurring sizes, so in a growing host pool a
 * block that is freed with MOOR_STREAM_IDLE keeps its range and its place in the block table, dead,
 * for the next request of that size. There is one slot for each hash of the size.
 *
 * mr_arena_lock empties the slots; whoever takes the block table's lock directly must look at a
 * block's sequence before its link. A quick-cached block's link is not NULL, which sends a second
 * free of it to the general path. Everything here needs the arena's lock. */
#ifndef MR_HEAP_QUICK_CACHE_H
#define MR_HEAP_QUICK_CACHE_H

#include "heap/arena.h"

MR_INLINE unsigned mr_quick_slot_of(size_t rounded)
{
    return (unsigned)(rounded * 0x9e3779b97f4a7c15U >> 32) % MR_QUICK_SLOTS;
}

/* For a live block with no extra record. Returns false if its slot is taken. */
MR_INLINE bool mr_quick_put(mr_arena *arena, mr_space *space, mr_block *block)
{
    unsigned quick_slot = mr_quick_slot_of(block->size);
    if (arena->quick_used >> quick_slot & 1)
        return false;
    arena->requested -= mr_block_asked(block);
    arena->rounded -= block->size;
    MR_STORE(block->sequence, MR_QUICK_CACHED);
    MR_STORE(block->link, space);
    arena->quick_slots[quick_slot] = block;
    arena->quick_used |= 1U << quick_slot;
    return true;
}

/* Makes a quick-cached block of that size live, or returns NULL. The block table must have room. */
MR_INLINE mr_block *mr_quick_take(mr_arena *arena, size_t asked, size_t rounded)
{
    unsigned quick_slot = mr_quick_slot_of(rounded);
    mr_block *block = arena->quick_slots[quick_slot];
    if (!(arena->quick_used >> quick_slot & 1) || block->size != rounded)
        return NULL;
    arena->quick_used ^= 1U << quick_slot;
    MR_STORE(block->slack, (uint32_t)(rounded - asked));
    MR_STORE(block->link, NULL);
    MR_STORE(block->sequence, arena->table.sequence++);
    mr_arena_count_block(arena, asked, rounded);
    return block;
}

#endif
