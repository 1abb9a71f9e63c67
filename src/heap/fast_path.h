/* The fast paths: one lock, and no system call, malloc or driver call. Each returns false,
 * having changed nothing, when the general path must take over. */
#ifndef MR_HEAP_FAST_PATH_H
#define MR_HEAP_FAST_PATH_H

#include "heap/heap.h"
#include "heap/quick_cache.h"

/* Takes the arena's lock if hits of that pool with that key are open there. */
MR_INLINE bool mr_arena_try_key(mr_arena *arena, const moor_pool *pool, const moor_stream *key)
{
    if (MR_UNLIKELY(!mr_spin_try(&arena->table.lock)))
        return false;
    if (MR_LIKELY(arena->alloc_key == key && arena->table.pool == pool))
        return true;
    mr_arena_unlock(arena);
    return false;
}

/* Makes a block of a free range, or returns NULL. */
MR_INLINE mr_block *mr_zone_cut(mr_zone *zone, size_t size, size_t alignment)
{
    mr_ranges *ranges = &zone->ranges;
    mr_range *range = ranges->spare != NULL && !zone->defers ? mr_ranges_find(ranges, size) : NULL;
    if (MR_UNLIKELY(range == NULL))
        return NULL;
    if (MR_LIKELY(alignment == MR_GRANULE || (range->start & (alignment - 1)) == 0))
        return mr_ranges_take(ranges, range, size);
    range = ranges->spare->next != NULL ? mr_ranges_search(ranges, size, alignment) : NULL;
    return range != NULL
               ? mr_ranges_take_at(ranges, range, mr_align_up(range->start, alignment), size)
               : NULL;
}

/* Enters with the arena's lock held, and leaves without it. `alignment` is a power of two from
 * MR_GRANULE to MOOR_MAX_ALIGNMENT. */
MR_INLINE bool mr_alloc_locked(mr_arena *arena, const moor_pool *pool, size_t size,
                               size_t alignment, bool may_cache, void **pointer)
{
    size_t rounded = mr_align_down(size + pool->bias, MR_GRANULE);
    mr_zone *zone = &arena->zones[rounded >= MR_LOAD(pool->large_from)];
    mr_block *block = NULL;
    if (MR_LIKELY(size - 1 < MR_MAX_REQUEST && mr_block_table_has_room(&arena->table))) {
        if (may_cache && (block = mr_quick_take(arena, size, rounded)) != NULL) {
            *pointer = (void *)block->start;
            mr_arena_unlock(arena);
            return true;
        }
        if (MR_LIKELY(arena->rounded >= zone->hits_from))
            block = mr_zone_cut(zone, rounded, alignment);
    }
    if (MR_UNLIKELY(block == NULL)) {
        mr_arena_unlock(arena);
        return false;
    }
    *pointer = (void *)block->start;
    mr_arena_list(arena, zone, block, size, NULL);
    mr_arena_unlock(arena);
    return true;
}

/* Raw streams have paths of their own, in raw.h. */
MR_INLINE bool mr_alloc_fast(moor_pool *pool, size_t size, size_t alignment, moor_stream *argument,
                             void **pointer)
{
    mr_arena *arena = mr_is_stream_object(argument) ? MR_LOAD(argument->arenas[pool->slot])
                                                    : MR_LOAD(pool->by_constant[(size_t)argument]);
    /* The general path empties the quick cache before it looks for an aligned place. */
    if (MR_UNLIKELY(arena == NULL || (alignment != MR_GRANULE && argument == MOOR_STREAM_IDLE)))
        return false;
    return MR_LIKELY(mr_arena_try_key(arena, pool, argument)) &&
           mr_alloc_locked(arena, pool, size, alignment, argument == MOOR_STREAM_IDLE, pointer);
}

/* Finishes the free of a taken range on the arena's own stream, with the lock held: stamps its
 * pages, unlocks, and records a fence if one is due. */
void mr_free_fencing(mr_arena *arena, mr_space *space, mr_range *range);

/* The link to a block that a hit may free. If there is none, unlocks the arena. */
MR_INLINE mr_block **mr_free_find(mr_arena *arena, uintptr_t address, const moor_stream *argument)
{
    mr_block **link = mr_block_table_find(&arena->table, address);
    if (MR_LIKELY(*link != NULL && (*link)->link == NULL && arena->free_key == argument &&
                  MR_LOAD(arena->stream->slow_free) <= MR_SLOW_FREE_FENCING))
        return link;
    mr_arena_unlock(arena);
    return NULL;
}

/* Frees the block at that link, and unlocks the arena. */
MR_INLINE void mr_free_found(mr_arena *arena, mr_space *space, mr_block **link, bool may_fence)
{
    mr_block *block = *link;
    mr_arena_unlist(arena, space, link);
    arena->last_tick = mr_stream_now(arena->stream);
    if (may_fence && (MR_LOAD(arena->stream->slow_free) | arena->lists_freed) != 0) {
        mr_free_fencing(arena, space, block);
        return;
    }
    arena->floor_tick = arena->last_tick;
    (void)mr_ranges_give(&space->zone->ranges, block);
    mr_arena_unlock(arena);
}

/* Enters with the arena's lock held, and leaves without it. */
MR_INLINE bool mr_free_locked(mr_arena *arena, mr_space *space, uintptr_t address,
                              moor_stream *argument, bool may_cache)
{
    mr_block **link = mr_free_find(arena, address, argument);
    if (MR_UNLIKELY(link == NULL))
        return false;
    if (may_cache && mr_quick_put(arena, space, *link))
        mr_arena_unlock(arena);
    else
        mr_free_found(arena, space, link, true);
    return true;
}

MR_INLINE mr_space **mr_hint_for(mr_allocator *allocator, uintptr_t address)
{
    return &allocator->hints[address / (2 * MR_MIB) % MR_HINTS];
}

/* The space that probably has the address, or NULL. */
MR_INLINE mr_space *mr_space_guess(mr_allocator *allocator, uintptr_t address)
{
    mr_space *space = (mr_space *)mr_tracker_direct(&allocator->tracker, address);
    return MR_LIKELY(space != NULL) ? space : MR_LOAD(*mr_hint_for(allocator, address));
}

/* A hint may be of a space that has since moved, or been given other addresses. While it is the
 * arena's and that is locked, it does neither. */
MR_INLINE bool mr_space_holds(const mr_space *space, const mr_arena *arena, uintptr_t address)
{
    return MR_LOAD(space->home) == arena && mr_region_contains(&space->region, address);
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

/* Leaves to the others each free that might record a fence. */
MR_INLINE bool mr_free_without_fence(mr_allocator *allocator, uintptr_t address,
                                     const moor_stream *argument)
{
    mr_space *space = mr_space_guess(allocator, address);
    mr_arena *arena = space != NULL ? MR_LOAD(space->home) : NULL;
    if (MR_UNLIKELY(arena == NULL || !mr_spin_try(&arena->table.lock)))
        return false;
    if (MR_UNLIKELY(!mr_space_holds(space, arena, address) || arena->free_key != argument ||
                    arena->caches_quick || arena->lists_freed ||
                    MR_LOAD(arena->stream->slow_free) != 0)) {
        mr_arena_unlock(arena);
        return false;
    }
    mr_block **link = mr_free_find(arena, address, argument);
    if (MR_UNLIKELY(link == NULL))
        return false;
    mr_free_found(arena, space, link, false);
    return true;
}

#endif
