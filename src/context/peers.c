/* The public calls that grant and revoke peer access. */
#include "context/context.h"

#include "access/grant.h"
#include "base/args.h"

typedef moor_status change_fn(mr_heap *heap, const moor_info *block, uint64_t devices);

static moor_status set_of(mr_allocator *allocator, const int *devices, size_t count, uint64_t *set)
{
    mr_device *checked;
    *set = 0;
    for (size_t i = 0; i < count; i++) {
        MR_TRY(mr_allocator_place(allocator, MOOR_DEVICE, devices[i], &checked));
        *set |= (uint64_t)1 << devices[i];
    }
    return MOOR_OK;
}

/* A pool can lie inside an imported block, whose mapping is not the pool's to open. It stays open
 * until the import is revoked, since other blocks lie in it too. */
static moor_status change_heap(change_fn *change, moor_pool *pool, const moor_info *block,
                               uint64_t devices)
{
    mr_imports *imports = &mr_pool_context(pool)->imports;
    const mr_region *region = mr_heap_region(pool->heap);
    if (change == mr_grant && region != NULL && mr_imports_contain(imports, region->base))
        MR_TRY(mr_imports_change_access(imports, region->base, devices, true));
    return change(pool->heap, block, devices);
}

static moor_status change_pool(change_fn *change, moor_pool *pool, int device)
{
    uint64_t set;
    MR_TRY(set_of(mr_pool_allocator(pool), &device, 1, &set));
    return change_heap(change, pool, NULL, set);
}

moor_status moor_pool_grant(moor_pool *pool, int device)
{
    MR_REQUIRE_PARENT(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    return change_pool(mr_grant, pool, device);
}

moor_status moor_pool_revoke(moor_pool *pool, int device)
{
    MR_REQUIRE_PARENT(pool);
    MR_SKIP_FORKED(mr_pool_allocator(pool));
    return change_pool(mr_revoke, pool, device);
}

static moor_status change_block(change_fn *change, moor_context *context, const void *pointer,
                                const int *devices, size_t count)
{
    mr_allocator *allocator = &context->allocator;
    moor_info block;
    uint64_t set;
    if (pointer == NULL || devices == NULL || count == 0)
        return mr_fail(MOOR_ERR_INVALID, "peer access needs a pointer and at least one device");
    MR_TRY(set_of(allocator, devices, count, &set));
    if (mr_tracker_find(&allocator->tracker, (uintptr_t)pointer, MR_MAX_DEPTH, &block) == NULL)
        return mr_tracker_unknown((uintptr_t)pointer);
    if (block.pool == NULL && mr_imports_contain(&context->imports, (uintptr_t)pointer))
        return mr_imports_change_access(&context->imports, (uintptr_t)pointer, set,
                                        change == mr_grant);
    if (block.pool == NULL)
        return mr_fail(MOOR_ERR_WRONG_ORIGIN, "the range at %p is no block of a pool", block.base);
    return change_heap(change, block.pool, &block, set);
}

moor_status moor_grant(moor_context *context, const void *pointer, const int *devices, size_t count)
{
    MR_REQUIRE_CONTEXT(context);
    return change_block(mr_grant, context, pointer, devices, count);
}

moor_status moor_revoke(moor_context *context, const void *pointer, const int *devices,
                        size_t count)
{
    MR_REQUIRE(context);
    MR_SKIP_FORKED(&context->allocator);
    return change_block(mr_revoke, context, pointer, devices, count);
}
