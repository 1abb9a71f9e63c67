#include "rdma/origin.h"

#include "base/status.h"
#include "base/system.h"
#include "residency/sleep.h"

static void clamp(mr_origin *origin, uintptr_t base, size_t size)
{
    origin->start = mr_max(origin->start, base);
    origin->end = mr_min(origin->end, base + size);
}

static moor_status passes_end(mr_want want, const char *what, uintptr_t base)
{
    return mr_fail(MOOR_ERR_OUT_OF_RANGE, "%zu bytes at %p pass the end of the %s at %p",
                   want.end - want.start, (void *)want.start, what, (void *)base);
}

static moor_status in_pool(mr_nic_list *nic_list, const mr_region *region, mr_want want,
                           mr_origin *origin)
{
    mr_heap *heap = mr_region_heap(region);
    moor_info block = {0};
    if (!MR_LOAD(region->whole)) {
        if (mr_tracker_find(&nic_list->allocator->tracker, want.start, region->depth + 1, &block) !=
            region)
            return mr_tracker_unknown(want.start);
        if (want.end - (uintptr_t)block.base > block.rounded)
            return passes_end(want, "block", (uintptr_t)block.base);
        heap = block.pool->heap;
    }
    mr_heap_set_nic_hooks(heap, &nic_list->nic_hooks);
    if (mr_heap_maps_pages(heap))
        origin->sleeper = block.pool;
    if (origin->region == NULL) {
        origin->kind = MR_LOAD(region->pageable) ? MOOR_HOST : mr_heap_kind(heap);
        origin->device = mr_heap_device_index(heap);
    }
    return MOOR_OK;
}

static void in_sparse(mr_nic_list *nic_list, const moor_sparse *sparse, mr_origin *origin)
{
    mr_heap_set_nic_hooks(sparse->pool->heap, &nic_list->nic_hooks);
    origin->sparse = sparse;
    origin->sleeper = sparse->pool;
    if (origin->region == NULL) {
        origin->kind = MOOR_DEVICE;
        origin->device = mr_heap_device_index(sparse->pool->heap);
    }
}

/* Whether a pool or a sparse buffer begins within [start, end), or reaches into it. */
static bool touches_own(const mr_tracker *tracker, uintptr_t start, uintptr_t end)
{
    for (unsigned depth = 0; depth < MR_LOAD(tracker->depths); depth++) {
        for (uintptr_t below = end; below > start;) {
            const mr_region *region = mr_range_map_floor(&tracker->levels[depth], below - 1);
            uintptr_t base = region != NULL ? MR_LOAD(region->base) : 0;
            if (region == NULL || base + MR_LOAD(region->size) <= start)
                break;
            if (base < end && (mr_arena_of(region) != NULL || mr_sparse_of(region) != NULL))
                return true;
            below = mr_min(base, below - 1);
        }
    }
    return false;
}

static moor_status foreign(mr_allocator *allocator, mr_want want, mr_origin *origin)
{
    mr_backend *backend = allocator->backend;
    mr_pointer_props props;
    moor_info tracked;
    if (touches_own(&allocator->tracker, want.start, want.end))
        return mr_fail(MOOR_ERR_OVERLAP, "the %zu bytes at %p lie partly in a pool",
                       want.end - want.start, (void *)want.start);
    if (touches_own(&allocator->tracker, origin->start, origin->end))
        clamp(origin, want.start, want.end - want.start);
    MR_TRY(backend->ops->pointer_props(backend, want.start, &props));
    if (props.type == MR_MEMORY_DEVICE) {
        if (want.end - props.base > props.size)
            return passes_end(want, "device allocation", props.base);
        clamp(origin, props.base, props.size);
        origin->kind = MOOR_DEVICE;
        origin->device = props.device;
    } else if (props.type != MR_MEMORY_PAGEABLE) {
        origin->kind = props.type == MR_MEMORY_PINNED ? MOOR_PINNED : MOOR_MANAGED;
    } else if (mr_tracker_find(&allocator->tracker, want.start, MR_MAX_DEPTH, &tracked) != NULL) {
        origin->kind = tracked.kind;
        origin->device = tracked.device;
    }
    return MOOR_OK;
}

/* Among the regions above depth `below`. */
static moor_status find(mr_nic_list *nic_list, mr_want want, unsigned below, mr_origin *origin)
{
    mr_allocator *allocator = nic_list->allocator;
    *origin = (mr_origin){.start = mr_align_down(want.start, mr_system_page()),
                          .end = mr_align_up(want.end, mr_system_page()),
                          .kind = MOOR_HOST,
                          .device = MOOR_NO_DEVICE};
    for (unsigned depth = below; depth-- > 0;) {
        const mr_region *region = mr_tracker_region_at(&allocator->tracker, want.start, depth);
        const moor_sparse *sparse = region != NULL ? mr_sparse_of(region) : NULL;
        if (region == NULL || (sparse == NULL && mr_arena_of(region) == NULL))
            continue;
        MR_TRY(mr_region_refuse_spill(region, want.start));
        if (!mr_region_contains(region, want.end - 1))
            return passes_end(want, sparse != NULL ? "sparse buffer" : "pool", region->base);
        if (sparse != NULL)
            in_sparse(nic_list, sparse, origin);
        else
            MR_TRY(in_pool(nic_list, region, want, origin));
        clamp(origin, region->base, region->size);
        if (origin->region == NULL)
            origin->region = region;
    }
    if (origin->region == NULL)
        MR_TRY(foreign(allocator, want, origin));
    return mr_kind_on_device(origin->kind) ? mr_device_open(&allocator->devices[origin->device])
                                           : MOOR_OK;
}

moor_status mr_origin_find(mr_nic_list *nic_list, mr_want want, mr_origin *origin)
{
    return find(nic_list, want, MR_LOAD(nic_list->allocator->tracker.depths), origin);
}

void mr_origin_lock(const mr_origin *origin)
{
    if (origin->sparse != NULL)
        mr_sparse_lock(origin->sparse);
}

void mr_origin_unlock(const mr_origin *origin)
{
    if (origin->sparse != NULL)
        mr_sparse_unlock(origin->sparse);
}

moor_status mr_origin_prepare_region(mr_nic_list *nic_list, const mr_region *region)
{
    mr_origin origin;
    MR_TRY(find(nic_list, (mr_want){region->base, region->base + region->size, 0},
                region->depth + 1, &origin));
    mr_origin_lock(&origin);
    moor_status status = mr_origin_check_present(&origin);
    mr_origin_unlock(&origin);
    return status;
}

moor_status mr_origin_check_present(const mr_origin *origin)
{
    const moor_sparse *sparse = origin->sparse;
    if (origin->sleeper != NULL)
        MR_TRY(mr_pool_check_awake(origin->sleeper));
    return sparse != NULL ? mr_sparse_check_committed(sparse, origin->start, origin->end) : MOOR_OK;
}
