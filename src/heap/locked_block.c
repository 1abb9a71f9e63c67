#include "heap/locked_block.h"

#include "base/status.h"

void mr_block_unlock(const mr_locked_block *block)
{
    mr_mutex_unlock(&block->heap->lock);
    mr_heap_unref(block->heap);
}

static void describe_memory(mr_locked_block *block, mr_space *space)
{
    const mr_heap *heap = block->heap;
    uintptr_t base = (uintptr_t)block->info.base;
    block->allocator = heap->allocator;
    block->source = &heap->source;
    block->backing = &(heap->first_view != NULL ? heap->first_view : space)->backing;
    if (heap->policy->maps_pages) {
        size_t first = mr_space_index(space, base);
        block->export_id = &space->export_id;
        block->extents = (mr_extent *const *)space->extents.items + first;
        block->extent_count = mr_space_index(space, base + block->info.rounded - 1) + 1 - first;
    }
}

static moor_status check_live(mr_locked_block *block)
{
    mr_block_table *table;
    const mr_block *live = mr_region_lock_block(block->region, &block->info, &table);
    if (live == NULL)
        return mr_tracker_unknown((uintptr_t)block->info.base);
    const moor_pool *pool = table->pool;
    const mr_extra *extra = live->link;
    for (size_t i = 0; i < MR_COUNT(block->secret); i++)
        block->secret[i] = extra != NULL ? extra->secret[i] : 0;
    mr_space *space = mr_arena_space((mr_arena *)table, live->start);
    mr_spin_unlock(&table->lock);
    describe_memory(block, space);
    return mr_pool_check_awake(pool);
}

moor_status mr_block_lock(mr_allocator *allocator, uintptr_t address, unsigned below,
                          mr_locked_block *block)
{
    block->region = mr_tracker_find(&allocator->tracker, address, below, &block->info);
    if (block->region == NULL)
        return mr_tracker_unknown(address);
    if (block->info.pool == NULL)
        return mr_fail(MOOR_ERR_WRONG_ORIGIN,
                       "only a pool's block can be exported, and %p is in none", (void *)address);
    block->heap = mr_region_heap(block->region);
    if (!mr_heap_try_ref(allocator, block->heap))
        return mr_tracker_unknown(address);
    mr_mutex_lock(&block->heap->lock);
    moor_status status = check_live(block);
    if (status != MOOR_OK)
        mr_block_unlock(block);
    return status;
}
