/* Keeping a pool's memory in place while a hold on it lasts. Runs under the tracker's lock. */
#include "track/tracker.h"

#include "base/kind.h"
#include "base/status.h"

/* Whether any of the range is memory that a pool may unmap. */
static bool touches_pool(const mr_tracker *tracker, uintptr_t base, size_t size)
{
    for (const mr_region *region;
         (region = mr_range_map_floor(&tracker->levels[0], base + size - 1));) {
        if (region->base + region->size <= base)
            break;
        if (MR_LOAD(region->table) != NULL && !region->lent)
            return true;
        if (region->base <= base)
            break;
        size = region->base - base;
    }
    return false;
}

static moor_status device_memory(uintptr_t base)
{
    return mr_fail(MOOR_ERR_INVALID, "%p is device or managed memory", (void *)base);
}

static moor_status ref_target(mr_tracker *tracker, uintptr_t base, size_t size,
                              mr_hold_target *target)
{
    moor_info info;
    mr_region *holder = mr_tracker_find(tracker, base, MR_MAX_DEPTH, &info);
    mr_region *region = mr_tracker_region(tracker, base);
    if (holder != NULL && !mr_kind_on_host(info.kind))
        return device_memory(base);
    if (holder != NULL && info.offset + size <= info.size) {
        *target = (mr_hold_target){info.pool != NULL ? MR_TARGET_BLOCK : MR_TARGET_FOREIGN,
                                   (unsigned)info.depth, info.device};
        return info.pool != NULL ? mr_block_count_child(holder, &info, 1, true) : MOOR_OK;
    }
    if (region != NULL && region->whole && mr_region_contains(region, base + size - 1)) {
        const mr_block_table *table = MR_LOAD(region->table);
        if (!mr_kind_on_host(MR_LOAD(table->kind)))
            return device_memory(base);
        *target = (mr_hold_target){MR_TARGET_REGION, region->depth, MR_LOAD(table->device)};
        MR_STORE(region->holds, region->holds + 1);
        return MOOR_OK;
    }
    *target = (mr_hold_target){.type = MR_TARGET_NONE};
    if (holder != NULL && info.pool != NULL)
        return mr_fail(MOOR_ERR_OUT_OF_RANGE, "%zu bytes at %p pass the end of the block at %p",
                       size, (void *)base, info.base);
    if (region != NULL && MR_LOAD(region->table) != NULL && !region->whole)
        return mr_tracker_unknown(base);
    if (touches_pool(tracker, base, size))
        return mr_fail(MOOR_ERR_OVERLAP, "the %zu bytes at %p lie partly in a pool", size,
                       (void *)base);
    return MOOR_OK;
}

moor_status mr_tracker_ref_target(mr_tracker *tracker, uintptr_t base, size_t size,
                                  mr_hold_target *target)
{
    mr_mutex_lock(&tracker->lock);
    moor_status status = ref_target(tracker, base, size, target);
    mr_mutex_unlock(&tracker->lock);
    return status;
}

void mr_tracker_unref_target(mr_tracker *tracker, uintptr_t base, mr_hold_target target)
{
    moor_info info;
    mr_mutex_lock(&tracker->lock);
    if (target.type == MR_TARGET_BLOCK) {
        (void)mr_block_count_child(mr_tracker_find(tracker, base, target.depth + 1, &info), &info,
                                   -1, true);
    } else if (target.type == MR_TARGET_REGION) {
        mr_region *region = mr_tracker_region_at(tracker, base, target.depth);
        MR_STORE(region->holds, region->holds - 1);
    }
    mr_mutex_unlock(&tracker->lock);
}
