#include "access/pinning.h"

#include "base/status.h"
#include "heap/pending.h"
#include "heap/place.h"

static void settle_on(mr_heap *heap, mr_device *device)
{
    MR_STORE(heap->device, device);
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        MR_STORE(arena->table.device, device->index);
        mr_arena_unlock(arena);
    }
}

static moor_status bind(mr_heap *heap, mr_device *device)
{
    bool first = heap->device == NULL;
    moor_status status = MOOR_OK;
    for (mr_space *space = NULL;
         status == MOOR_OK && (space = mr_heap_next_space(heap, space)) != NULL;) {
        mr_backing backing = space->backing;
        if (backing.pinned != NULL)
            status = mr_pinned_bind(backing.pinned, device->index);
        else if (backing.size != 0)
            status = mr_pins_reach(heap->source.pins, backing.address,
                                   backing.address + backing.size, device->index);
    }
    if (status == MOOR_OK) {
        heap->source.devices |= (uint64_t)1 << device->index;
        if (first)
            settle_on(heap, device);
        return MOOR_OK;
    }
    for (mr_space *space = NULL; first && (space = mr_heap_next_space(heap, space)) != NULL;) {
        if (space->backing.pinned != NULL)
            mr_pinned_unbind(space->backing.pinned);
    }
    return status;
}

moor_status mr_heap_bind(mr_heap *heap, mr_device *device)
{
    MR_TRY(mr_device_open(device));
    mr_mutex_lock(&heap->lock);
    moor_status status = bind(heap, device);
    mr_mutex_unlock(&heap->lock);
    return status;
}

static moor_status not_registered(uintptr_t base)
{
    return mr_fail(MOOR_ERR_UNKNOWN_POINTER,
                   "no registered block or region of that size, of a pinned pool, begins at %p",
                   (void *)base);
}

static moor_status shares_registration(uintptr_t base)
{
    return mr_fail(MOOR_ERR_BUSY,
                   "the block at %p shares its registration with others; allocate it from a "
                   "growing pool with MOOR_ALLOC_OWN_PAGES",
                   (void *)base);
}

static moor_status still_held(uintptr_t base)
{
    return mr_fail(MOOR_ERR_BUSY, "a pool or a registered range lies inside the memory at %p",
                   (void *)base);
}

static moor_status unpin(mr_space *space)
{
    mr_pinned *ram = space->backing.pinned;
    for (mr_region *view = &space->region; view != NULL; view = view->next_view)
        MR_STORE(view->pageable, true);
    return mr_pinned_unpin(ram);
}

static bool reaches_edge(const mr_ranges *ranges, const mr_range *beside, const mr_range *beyond)
{
    return beside == &ranges->edge || (mr_range_is_free(beside) && beyond == &ranges->edge);
}

static moor_status close_around(mr_space *space, uintptr_t base)
{
    const mr_ranges *ranges = &space->zone->ranges;
    const mr_block *block = *mr_block_table_find(&space->arena->table, base);
    if (block == NULL)
        return not_registered(base);
    if (block->link != NULL && ((const mr_extra *)block->link)->children != 0)
        return still_held(base);
    if (!reaches_edge(ranges, block->before, block->before->before) ||
        !reaches_edge(ranges, block->after, block->after->after))
        return shares_registration(base);
    mr_space_set_closed_locked(space, true);
    return MOOR_OK;
}

static moor_status unpin_segment(mr_heap *heap, mr_space *space, uintptr_t base)
{
    mr_pending_reclaim(heap, true);
    mr_arena_lock(space->arena);
    moor_status status = close_around(space, base);
    mr_arena_unlock(space->arena);
    MR_TRY(status);
    return unpin(space);
}

static moor_status check_named(const mr_allocator *allocator, const mr_heap *heap,
                               const mr_region *region, uintptr_t base, size_t size)
{
    moor_info block;
    bool live = mr_tracker_find(&allocator->tracker, base, MR_MAX_DEPTH, &block) != NULL &&
                block.offset == 0 && (size == 0 || size == block.size);
    if (!heap->policy->one_region)
        return live ? MOOR_OK : not_registered(base);
    if (live && block.rounded != region->size)
        return shares_registration(base);
    if (base != region->base ||
        (!live && size != 0 && mr_align_up(size, MR_GRANULE) != region->size))
        return not_registered(base);
    return mr_pinned_await(mr_heap_fixed_ram(heap), SIZE_MAX, 0) == MOOR_ERR_BUSY ? MOOR_ERR_BUSY
                                                                                  : MOOR_OK;
}

moor_status mr_pool_unpin(mr_allocator *allocator, uintptr_t base, size_t size)
{
    mr_pin pin;
    mr_region *region = mr_tracker_region(&allocator->tracker, base);
    const mr_arena *arena = region != NULL ? mr_arena_of(region) : NULL;
    mr_heap *heap = arena != NULL ? MR_LOAD(arena->heap) : NULL;
    if (heap == NULL || heap->source.type != MR_SOURCE_PINNED || MR_LOAD(region->pageable) ||
        MR_LOAD(heap->device) == NULL ||
        !mr_pins_from(&allocator->pins, base, MOOR_NO_DEVICE, &pin) || pin.base > base)
        return not_registered(base);
    MR_TRY(check_named(allocator, heap, region, base, size));
    MR_TRY(mr_allocator_sync(allocator, NULL));
    mr_mutex_lock(&heap->lock);
    moor_status status;
    if (!heap->policy->one_region)
        status = unpin_segment(heap, (mr_space *)region, base);
    else
        status = mr_heap_encloses_pool(heap) ? still_held(base) : unpin(heap->first_view);
    mr_mutex_unlock(&heap->lock);
    return status;
}

void mr_pool_await_pinned(mr_allocator *allocator, uintptr_t base, size_t size,
                          mr_hold_target target)
{
    /* A block is handed out only once it is pinned. */
    if (target.type != MR_TARGET_REGION)
        return;
    const mr_region *region = mr_tracker_region_at(&allocator->tracker, base, target.depth);
    mr_pinned *ram = mr_heap_fixed_ram(mr_arena_of(region)->heap);
    if (ram != NULL)
        (void)mr_pinned_await(ram, base + size - mr_pinned_base(ram), MOOR_FOREVER);
}
