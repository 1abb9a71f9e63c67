#include "pool/lifecycle.h"

#include "access/grant.h"
#include "base/bytes.h"
#include "base/meta.h"
#include "base/status.h"
#include "heap/check.h"
#include "heap/importers.h"
#include "heap/nic_hooks.h"
#include "policy/fixed.h"
#include "policy/paged.h"
#include "policy/segmented.h"
#include "policy/traits.h"
#include "residency/sleep.h"
#include "residency/sparse.h"

#include <assert.h>

#define FIXED_FLAGS (MOOR_POOL_RDMA | MOOR_POOL_SYMMETRIC)
#define SHARING_FLAGS (MOOR_POOL_SHAREABLE | MOOR_POOL_CLASSIC_IPC)

static moor_status check_options(const moor_pool_options *options)
{
    bool fixed = options->policy == MOOR_POLICY_FIXED ||
                 (options->policy == MOOR_POLICY_DEFAULT && options->size != 0);
    uintptr_t base = (uintptr_t)options->base;
    if ((unsigned)options->policy > MOOR_POLICY_FIXED ||
        (options->flags & ~(FIXED_FLAGS | SHARING_FLAGS)) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown pool policy %d or flags %#x",
                       (int)options->policy, options->flags);
    if ((unsigned)options->driver_pages > MOOR_PAGES_GIGABYTE_ONLY || options->reserved != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown driver_pages %d, or `reserved` is not 0",
                       (int)options->driver_pages);
    if (options->driver_pages != MOOR_PAGES_DEFAULT && options->policy == MOOR_POLICY_PAGED)
        return mr_fail(MOOR_ERR_INVALID, "a paged pool cannot choose its driver_pages");
    if (fixed ? options->size == 0 : options->size != 0 || base != 0)
        return mr_fail(MOOR_ERR_INVALID, "a fixed pool needs a size, and no other takes one");
    if (!fixed && (options->flags & FIXED_FLAGS))
        return mr_fail(MOOR_ERR_INVALID,
                       "MOOR_POOL_RDMA and MOOR_POOL_SYMMETRIC are for a fixed pool");
    if (fixed && options->cache_limit != 0)
        return mr_fail(MOOR_ERR_INVALID, "a fixed pool cannot cap its cache");
    if (options->size > MR_MAX_REQUEST || base > UINTPTR_MAX - MR_MAX_SIZE)
        return mr_fail(MOOR_ERR_TOO_LARGE, "a region of %zu bytes at %p is out of reach",
                       options->size, options->base);
    if (options->padding > MR_MAX_PADDING)
        return mr_fail(MOOR_ERR_TOO_LARGE, "a padding of %zu is above %zu", options->padding,
                       MR_MAX_PADDING);
    if (base != 0 && mr_align_up(base, MR_GRANULE) + MR_GRANULE > base + options->size)
        return mr_fail(MOOR_ERR_INVALID, "the %zu bytes at %p hold no aligned block", options->size,
                       options->base);
    return MOOR_OK;
}

static moor_status choose_policy(mr_heap *heap, const moor_pool_options *options)
{
    bool mappable = heap->kind == MOOR_DEVICE && heap->source.type == MR_SOURCE_BACKEND &&
                    options->driver_pages == MOOR_PAGES_DEFAULT;
    if (mr_kind_on_device(heap->kind) && heap->source.type == MR_SOURCE_BACKEND) {
        assert(heap->device != NULL);
        MR_TRY(mr_device_open(heap->device));
        const mr_device_props *props = &heap->device->props;
        mappable &= props->granularity != 0 &&
                    (!props->pages_on_request || options->policy == MOOR_POLICY_PAGED);
    }
    if (options->policy == MOOR_POLICY_PAGED && !mappable)
        return mr_fail(
            MOOR_ERR_UNSUPPORTED,
            "a paged pool needs the backend's own device memory, on a device that can map");
    if (mappable && options->size == 0 && options->policy != MOOR_POLICY_SEGMENTED)
        mappable = mr_paging_meets(heap, options);
    if (options->policy == MOOR_POLICY_PAGED && !mappable)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "a paged pool's memory cannot be shared as its flags require; leave the "
                       "policy at its default");
    if (options->size != 0)
        heap->policy =
            options->flags & MOOR_POOL_SYMMETRIC ? &mr_symmetric_policy : &mr_fixed_policy;
    else if (mappable && options->policy != MOOR_POLICY_SEGMENTED)
        heap->policy = &mr_paged_policy;
    else
        heap->policy = &mr_segmented_policy;
    return MOOR_OK;
}

/* Rounding to a padding that divides the granule, adding it, and rounding to the granule comes to
 * one addition and one mask. */
static size_t bias_for(size_t padding)
{
    bool simple = padding == 0 || (mr_is_power_of_two(padding) && padding <= MR_GRANULE);
    return simple ? padding + MR_GRANULE - 1 : 0;
}

static moor_status set_up(mr_heap *heap, const moor_pool_options *options)
{
    MR_TRY(mr_allocator_place(heap->allocator, options->kind, options->device, &heap->device));
    MR_TRY(check_options(options));
    MR_TRY(mr_source_init(&heap->source, &heap->allocator->pins, &heap->allocator->settings,
                          options, heap->device));
    heap->kind = options->kind;
    heap->checked = mr_check_applies(heap);
    heap->limit = options->limit;
    heap->padding = options->padding;
    heap->tail = mr_kind_on_device(heap->kind) ? heap->allocator->backend->tail : 0;
    heap->cache_limit = options->cache_limit;
    heap->access = heap->device != NULL ? (uint64_t)1 << heap->device->index : 0;
    heap->pool.heap = heap;
    heap->pool.bias = bias_for(mr_max(heap->padding, heap->tail));
    heap->pool.large_from = MR_LARGE_FROM;
    heap->pool.slot =
        __atomic_fetch_add(&heap->allocator->next_slot, 1, __ATOMIC_RELAXED) % MR_ARENA_SLOTS;
    MR_TRY(choose_policy(heap, options));
    heap->policy_state = mr_meta_alloc(heap->policy->state_size);
    if (heap->policy_state == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    MR_TRY(mr_heap_require_traits(heap, options));
    MR_TRY(mr_spill_set(heap, options->spill));
    return heap->policy->start(heap, options);
}

static void free_heap(mr_heap *heap)
{
    while (heap->arenas != NULL) {
        mr_arena *arena = heap->arenas;
        heap->arenas = arena->next;
        mr_arena_retire(arena);
    }
    while (heap->private_pools != NULL) {
        moor_pool *pool = heap->private_pools;
        heap->private_pools = pool->next_private;
        mr_stream_unref(pool->graphs);
        mr_range_map_destroy(&pool->by_stream);
        mr_meta_free(pool);
    }
    if (heap->policy_state != NULL && heap->policy->stop != NULL)
        heap->policy->stop(heap);
    mr_meta_free(heap->policy_state);
    mr_grants_forget(heap);
    mr_range_map_destroy(&heap->pool.by_stream);
    mr_vector_destroy(&heap->free_pages);
    mr_meta_free(heap);
}

moor_status mr_heap_create(mr_allocator *allocator, const moor_pool_options *options,
                           moor_pool **made)
{
    mr_heap *heap = mr_meta_alloc(sizeof *heap);
    if (heap == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    heap->allocator = allocator;
    mr_mutex_lock(&allocator->lock);
    moor_status status = mr_range_map_insert(&allocator->heaps_by_address, (uintptr_t)heap, heap);
    mr_mutex_unlock(&allocator->lock);
    if (status != MOOR_OK) {
        mr_meta_free(heap);
        return status;
    }
    status = set_up(heap, options);
    if (status != MOOR_OK) {
        mr_mutex_lock(&allocator->lock);
        mr_range_map_remove(&allocator->heaps_by_address, (uintptr_t)heap);
        mr_mutex_unlock(&allocator->lock);
        free_heap(heap);
        return status;
    }
    heap->announced = heap->pool.reserved;
    mr_mutex_lock(&allocator->lock);
    heap->next = allocator->heaps;
    heap->link = &allocator->heaps;
    if (heap->next != NULL)
        heap->next->link = &heap->next;
    allocator->heaps = heap;
    mr_mutex_unlock(&allocator->lock);
    *made = &heap->pool;
    return MOOR_OK;
}

moor_status mr_heap_dismantle(mr_heap *heap)
{
    mr_allocator *allocator = heap->allocator;
    /* Its progress callback may be reading the pool's figures. */
    if (mr_heap_fixed_ram(heap) != NULL)
        mr_pinned_cancel(mr_heap_fixed_ram(heap));
    mr_mutex_lock(&allocator->lock);
    for (unsigned tries = 0; heap->refs != 0; mr_mutex_lock(&allocator->lock)) {
        mr_mutex_unlock(&allocator->lock);
        mr_backoff(&tries);
    }
    *heap->link = heap->next;
    if (heap->next != NULL)
        heap->next->link = heap->link;
    mr_range_map_remove(&allocator->heaps_by_address, (uintptr_t)heap);
    mr_mutex_unlock(&allocator->lock);

    mr_sleep_end_all(heap);
    moor_status status = mr_heap_detach(heap);
    status = mr_first_failure(status, mr_sparse_destroy_all(heap));
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next)
        mr_arena_abandon(arena);
    for (mr_space *space = NULL; (space = mr_heap_next_space(heap, space)) != NULL;)
        status = mr_first_failure(status, heap->policy->dismantle(heap, space));
    status = mr_first_failure(status, mr_heap_flush(heap, MR_RETURN_ALL));
    free_heap(heap);
    return status;
}

/* An importer's mapping keeps pages and files alive, but vendors forbid freeing an allocation that
 * is open through classic IPC. */
static moor_status check_unopened(const mr_heap *heap)
{
    if (heap->policy->maps_pages || heap->source.in_files)
        return MOOR_OK;
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        if (mr_arena_imported(arena) != NULL)
            return mr_fail(MOOR_ERR_BUSY, "a block of the pool is still imported");
    }
    return MOOR_OK;
}

moor_status mr_heap_deregister_all(mr_heap *heap)
{
    mr_mutex_lock(&heap->lock);
    moor_status status = check_unopened(heap);
    if (status == MOOR_OK)
        status = mr_heap_deregister_pool(heap, NULL);
    mr_mutex_unlock(&heap->lock);
    return status;
}

moor_status mr_heap_destroy(mr_heap *heap, bool force)
{
    moor_stats stats;
    mr_pool_stats(&heap->pool, &stats);
    if (stats.blocks != 0 && !force)
        return mr_fail(MOOR_ERR_BUSY, "the pool has %zu live blocks of %s", stats.blocks,
                       MR_BYTES(stats.requested));
    if (!force && mr_heap_has_sparse(heap))
        return mr_fail(MOOR_ERR_BUSY, "the pool has a sparse buffer");
    if (mr_heap_encloses_pool(heap))
        return mr_fail(MOOR_ERR_BUSY, "another pool or a registered range lies inside the pool");
    if (mr_heap_serves_graphs(heap))
        return mr_fail(MOOR_ERR_BUSY, "a private pool or a graph still holds the pool's memory");
    MR_TRY(mr_heap_deregister_all(heap));
    MR_TRY(mr_allocator_sync(heap->allocator, heap->device));
    return mr_heap_dismantle(heap);
}

moor_status mr_allocator_destroy(mr_allocator *allocator)
{
    moor_status status = MOOR_OK;
    for (mr_heap *heap = allocator->heaps; heap != NULL; heap = heap->next)
        mr_sleep_end_all(heap);
    /* Inner pools go first, since their sources may free into the outer ones. */
    while (allocator->heaps != NULL) {
        mr_heap *heap = allocator->heaps;
        while (heap->next != NULL && mr_heap_encloses_pool(heap))
            heap = heap->next;
        status = mr_first_failure(status, mr_heap_dismantle(heap));
    }
    mr_range_map_destroy(&allocator->heaps_by_address);
    mr_arenas_destroy(allocator);
    mr_spaces_destroy(allocator);
    for (int index = 0; index < allocator->backend->device_count; index++)
        mr_device_destroy(&allocator->devices[index]);
    mr_meta_free(allocator->devices);
    mr_pins_close(&allocator->pins);
    mr_tracker_destroy(&allocator->tracker);
    return status;
}
