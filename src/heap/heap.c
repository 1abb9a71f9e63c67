/* Questions about a heap as a whole. */
#include "heap/heap.h"

#include "base/bytes.h"
#include "base/status.h"

mr_space *mr_heap_next_space(const mr_heap *heap, const mr_space *space)
{
    if (space != NULL && space->next != NULL)
        return space->next;
    const mr_arena *arena = space != NULL ? space->arena : heap->arenas;
    size_t zone = space != NULL ? (size_t)(space->zone - arena->zones) + 1 : 0;
    for (; arena != NULL; arena = arena->next, zone = 0) {
        for (; zone < MR_ZONES; zone++) {
            if (arena->zones[zone].spaces != NULL)
                return arena->zones[zone].spaces;
        }
    }
    return NULL;
}

bool mr_heap_encloses_pool(mr_heap *heap)
{
    const mr_space *fixed = heap->first_view;
    bool encloses = fixed != NULL && MR_LOAD(fixed->region.holds) != 0;
    for (mr_arena *arena = MR_LOAD(heap->arenas); arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        encloses |= arena->table.children != 0 || arena->table.holds != 0;
        mr_arena_unlock(arena);
    }
    return encloses;
}

moor_status mr_pool_check_awake(const moor_pool *pool)
{
    if (MR_LOAD(pool->sleep_state) != NULL)
        return mr_fail(MOOR_ERR_BUSY, "the pool tagged \"%s\" is asleep; call moor_wake first",
                       pool->tag);
    return MOOR_OK;
}

moor_status mr_heap_over_limit(const mr_heap *heap, size_t size)
{
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "the pool's limit of %s leaves no room for %s more",
                   MR_BYTES(heap->limit), MR_BYTES(size));
}
