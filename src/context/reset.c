/* Resetting one device. It goes through the ordinary frees, so event callbacks see all of them. */
#include "context/context.h"

#include "base/args.h"
#include "heap/nic_hooks.h"
#include "pool/lifecycle.h"
#include "residency/tags.h"

typedef struct {
    moor_context *context;
    int device;
    mr_vector pools;
    size_t removed;
    moor_status status;
} sweep;

static int remove_entry(void *user, const moor_info *info)
{
    sweep *reset = user;
    if (info->device != reset->device)
        return 0;
    reset->status = info->pool != NULL ? moor_free(reset->context, info->base, MOOR_STREAM_IDLE)
                                       : moor_untrack(reset->context, info->base);
    reset->removed++;
    return reset->status != MOOR_OK;
}

static moor_status list_pool(void *user, moor_pool *pool)
{
    sweep *reset = user;
    return mr_heap_device_index(pool->heap) == reset->device ? mr_vector_push(&reset->pools, pool)
                                                             : MOOR_OK;
}

static moor_status reset_device(sweep *reset, mr_device *device)
{
    mr_allocator *allocator = &reset->context->allocator;
    MR_TRY(mr_allocator_each_pool(allocator, list_pool, reset));
    if (mr_tracker_has_nested(&allocator->tracker, reset->device))
        return mr_fail(MOOR_ERR_BUSY, "a pool lies inside the memory of device %d", reset->device);
    for (size_t i = 0; i < reset->pools.count; i++) {
        const moor_pool *pool = reset->pools.items[i];
        MR_TRY(mr_pool_check_unprotected(pool));
        if (mr_heap_sleeps(pool->heap) || mr_heap_has_sparse(pool->heap))
            return mr_fail(MOOR_ERR_BUSY, "a pool of device %d is asleep, or has a sparse buffer",
                           reset->device);
        if (mr_heap_serves_graphs(pool->heap))
            return mr_fail(MOOR_ERR_BUSY, "a private pool or a graph holds memory of device %d",
                           reset->device);
        MR_TRY(mr_heap_deregister_all(pool->heap));
    }
    /* Streams of other devices may use its memory too. */
    MR_TRY(mr_allocator_sync(allocator, device));
    MR_TRY(mr_context_release_holds(reset->context, &reset->device, &reset->removed));
    MR_TRY(mr_imports_clear(&reset->context->imports, &reset->device, &reset->removed));
    MR_TRY(mr_tracker_walk(&allocator->tracker, remove_entry, reset));
    MR_TRY(reset->status);
    for (size_t i = 0; i < reset->pools.count; i++)
        MR_TRY(moor_pool_trim(reset->pools.items[i], 0));
    return MOOR_OK;
}

moor_status moor_device_reset(moor_context *context, int device, size_t *count)
{
    sweep reset = {.context = context, .device = device};
    mr_device *checked;
    MR_REQUIRE(context);
    MR_TRY(mr_allocator_place(&context->allocator, MOOR_HOST, device, &checked));
    moor_status status = context->allocator.forked ? MOOR_OK : reset_device(&reset, checked);
    mr_vector_destroy(&reset.pools);
    if (status == MOOR_OK && count != NULL)
        *count = reset.removed;
    return status;
}
