/* The public calls on pools. */
#include "context/context.h"

#include "access/pinning.h"
#include "base/args.h"
#include "policy/paged.h"
#include "pool/lifecycle.h"
#include "record/record.h"
#include "residency/unspill.h"

moor_status moor_pool_create(moor_context *context, const moor_pool_options *options,
                             moor_pool **pool)
{
    moor_pool_options given;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(pool);
    MR_TRY(mr_struct_read(&given, sizeof given, options));
    MR_TRY(mr_allocator_resolve(&context->allocator, &given.device));
    MR_TRY(mr_heap_create(&context->allocator, &given, pool));
    mr_context_note_pool(context, given.kind);
    return MOOR_OK;
}

moor_status moor_pool_destroy(moor_pool *pool, uint64_t flags)
{
    MR_REQUIRE_PARENT(pool);
    MR_SKIP_FORKED(mr_pool_allocator(pool));
    if ((flags & ~(uint64_t)MOOR_DESTROY_FORCE) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown flags for moor_pool_destroy");
    if (mr_pool_is_default(pool))
        return mr_fail(MOOR_ERR_INVALID, "a default pool lasts as long as its context");
    if (mr_recording() && flags != 0)
        mr_record_destroy(pool);
    return mr_heap_destroy(pool->heap, flags != 0);
}

moor_status moor_pool_query(moor_pool *pool, moor_pool_info *info)
{
    MR_REQUIRE_POOL(pool);
    MR_REQUIRE(info);
    moor_pool_info own = mr_heap_info(pool->heap);
    return mr_struct_write(info, &own, sizeof own);
}

moor_status moor_pool_region(moor_pool *pool, void **base, size_t *size)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    MR_REQUIRE(base);
    MR_REQUIRE(size);
    const mr_region *region = mr_heap_region(pool->heap);
    if (region == NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "only a fixed pool is one region");
    *base = (void *)region->base;
    *size = region->size;
    return MOOR_OK;
}

moor_status moor_pool_wait(moor_pool *pool, uint64_t timeout_ms)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    mr_pinned *ram = mr_heap_fixed_ram(pool->heap);
    return ram != NULL ? mr_pinned_await(ram, SIZE_MAX, timeout_ms) : MOOR_OK;
}

moor_status moor_pool_cancel(moor_pool *pool)
{
    MR_REQUIRE_PARENT(pool);
    MR_SKIP_FORKED(mr_pool_allocator(pool));
    mr_pinned *ram = mr_heap_fixed_ram(pool->heap);
    if (ram != NULL)
        mr_pinned_cancel(ram);
    return MOOR_OK;
}

moor_status moor_pool_stats(moor_pool *pool, moor_stats *stats)
{
    moor_stats own;
    MR_REQUIRE_POOL(pool);
    MR_REQUIRE(stats);
    mr_pool_stats(pool, &own);
    return mr_struct_write(stats, &own, sizeof own);
}

moor_status moor_pool_reset_peaks(moor_pool *pool)
{
    MR_REQUIRE_POOL(pool);
    mr_pool_reset_peaks(pool);
    return MOOR_OK;
}

moor_status moor_pool_exact_peaks(moor_pool *pool)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    mr_heap_exact_peaks(pool->heap);
    return MOOR_OK;
}

moor_status moor_pool_set_limit(moor_pool *pool, size_t limit)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    moor_status status = mr_heap_set_limit(pool->heap, limit);
    mr_heap_announce(pool->heap, NULL);
    return status;
}

moor_status moor_pool_trim(moor_pool *pool, size_t keep)
{
    MR_REQUIRE_PARENT(pool);
    MR_SKIP_FORKED(mr_pool_allocator(pool));
    moor_status status = mr_heap_trim(pool->heap, keep);
    if (status == MOOR_OK)
        status = mr_heap_trim_spill(pool->heap);
    mr_heap_announce(pool->heap, NULL);
    return status;
}

moor_status moor_pool_capacity(moor_pool *pool, size_t *bytes)
{
    MR_REQUIRE_PARENT(pool);
    MR_REQUIRE(bytes);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    return mr_paged_capacity(pool->heap, bytes);
}

moor_status moor_pool_set_spill(moor_pool *pool, size_t limit)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    MR_TRY(mr_spill_set(pool->heap, limit));
    return mr_heap_trim_spill(pool->heap);
}

moor_status moor_pool_unspill(moor_pool *pool)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    moor_status status = mr_heap_unspill(pool->heap);
    mr_heap_announce(pool->heap, NULL);
    return status;
}

moor_status moor_pool_on_pressure(moor_pool *pool, moor_pressure_fn *callback, void *user)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    mr_heap_on_pressure(pool->heap, callback, user);
    return MOOR_OK;
}

moor_status moor_pool_on_event(moor_pool *pool, moor_event_fn *callback, void *user)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    mr_heap_on_event(pool->heap, callback, user);
    return MOOR_OK;
}

moor_status moor_private_pool_create(moor_pool *parent, moor_pool **pool)
{
    MR_REQUIRE_PARENT(parent);
    MR_REFUSE_FORKED(mr_pool_allocator(parent));
    MR_REQUIRE(pool);
    return mr_private_create(parent->heap, NULL, pool);
}

moor_status moor_private_pool_retain(moor_pool *pool)
{
    MR_REQUIRE_POOL(pool);
    return mr_private_ref(pool, 1);
}

moor_status moor_private_pool_release(moor_pool *pool)
{
    MR_REQUIRE(pool);
    MR_SKIP_FORKED(mr_pool_allocator(pool));
    return mr_private_ref(pool, -1);
}
