/* The fast paths: one lock, and no system call, malloc or driver call. Each returns false,
 * having changed nothing, when the general path must take over. */
#ifndef MR_HEAP_FAST_PATH_H
#define MR_HEAP_FAST_PATH_H

#include "heap/heap.h"
#include "heap/quick_cache.h"

MR_INLINE bool mr_alloc_fast(moor_pool *pool, size_t size, moor_stream *argument, void **pointer)
{
    mr_arena *arena;
    if (mr_is_stream_object(argument))
        arena = MR_LOAD(argument->arenas[pool->slot]);
    else if (MR_LIKELY((intptr_t)argument >= 0))
        arena = MR_LOAD(pool->by_constant[(uintptr_t)argument]);
    else
        return false;
    if (MR_UNLIKELY(arena == NULL || size - 1 >= MR_MAX_REQUEST))
        return false;
    size_t rounded = mr_align_down(size + pool->bias, MR_GRANULE);
    mr_zone *zone = &arena->zones[rounded >= MR_LOAD(pool->large_from)];
    if (MR_UNLIKELY(!mr_spin_try(&arena->table.lock)))
        return false;
    mr_range *range = NULL;
    if (MR_LIKELY(arena->alloc_key == argument && arena->table.pool == pool &&
                  mr_block_table_has_room(&arena->table))) {
        if (argument == MOOR_STREAM_IDLE && (range = mr_quick_take(arena, size, rounded)) != NULL) {
            *pointer = (void *)range->start;
            mr_arena_unlock(arena);
            return true;
        }
        if (MR_LIKELY(zone->ranges.spare != NULL && !zone->defers))
            range = mr_ranges_find(&zone->ranges, rounded);
    }
    if (MR_UNLIKELY(range == NULL)) {
        mr_arena_unlock(arena);
        return false;
    }
    *pointer = (void *)range->start;
    mr_arena_list(arena, zone, mr_ranges_take(&zone->ranges, range, rounded), size, NULL);
    mr_arena_unlock(arena);
    return true;
}

/* Finishes the free of a taken range on the arena's own stream, with the lock held: stamps its
 * pages, unlocks, and records a fence if one is due. */
void mr_free_fencing(mr_arena *arena, mr_space *space, mr_range *range);

/* Enters with the arena's lock held, and leaves without it. */
MR_INLINE bool mr_free_locked(mr_arena *arena, mr_space *space, uintptr_t address,
                              moor_stream *argument, bool may_cache)
{
    mr_block **link = mr_block_table_find(&arena->table, address);
    mr_block *block = *link;
    if (MR_UNLIKELY(block == NULL || block->link != NULL || arena->free_key != argument ||
                    MR_LOAD(arena->stream->slow_free) > MR_SLOW_FREE_FENCING)) {
        mr_arena_unlock(arena);
        return false;
    }
    if (may_cache && mr_quick_put(arena, space, block)) {
        mr_arena_unlock(arena);
        return true;
    }
    mr_arena_unlist(arena, space, link);
    arena->last_tick = mr_stream_now(arena->stream);
    if (MR_LOAD(arena->stream->slow_free) != 0) {
        mr_free_fencing(arena, space, block);
        return true;
    }
    arena->floor_tick = arena->last_tick;
    (void)mr_ranges_give(&space->zone->ranges, block);
    mr_arena_unlock(arena);
    return true;
}

MR_INLINE mr_space **mr_hint_for(mr_allocator *allocator, uintptr_t address)
{
    return &allocator->hints[address / (2 * MR_MIB) % MR_HINTS];
}

/* For segments and fixed pools, which the tracker does not find with one load. */
bool mr_free_hinted(mr_allocator *allocator, uintptr_t address, moor_stream *argument);

MR_INLINE bool mr_free_fast(mr_allocator *allocator, uintptr_t address, moor_stream *argument)
{
    mr_space *space = (mr_space *)mr_tracker_direct(&allocator->tracker, address);
    if (MR_UNLIKELY(space == NULL))
        return mr_free_hinted(allocator, address, argument);
    mr_arena *arena = mr_arena_of(&space->region);
    return MR_LIKELY(mr_spin_try(&arena->table.lock)) &&
           mr_free_locked(arena, space, address, argument, false);
}

#endif
