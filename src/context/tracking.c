/* The public calls on the tracker. */
#include "context/context.h"

#include "base/args.h"
#include "policy/traits.h"
#include "record/record.h"

moor_status moor_track(moor_context *context, const moor_foreign *range)
{
    moor_foreign given;
    mr_device *device;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(range);
    MR_TRY(mr_struct_read(&given, sizeof given, range));
    MR_TRY(mr_allocator_place(&context->allocator, given.kind, given.device, &device));
    MR_TRY(mr_label_check(&given.label));
    if (given.base == NULL || given.size == 0)
        return mr_fail(MOOR_ERR_INVALID, "a tracked range needs a base and a size");
    if (given.size > MR_MAX_REQUEST || given.size > UINTPTR_MAX - (uintptr_t)given.base)
        return mr_fail(MOOR_ERR_TOO_LARGE, "%zu bytes at %p are out of reach", given.size,
                       given.base);
    uint8_t traits = mr_foreign_traits(context->allocator.backend, given.kind,
                                       (uintptr_t)given.base, given.size);
    return mr_tracker_add_foreign(&context->allocator.tracker, &given, traits);
}

moor_status moor_untrack(moor_context *context, const void *pointer)
{
    MR_REQUIRE(context);
    MR_SKIP_FORKED(&context->allocator);
    if (mr_imports_contain(&context->imports, (uintptr_t)pointer))
        return mr_fail(MOOR_ERR_WRONG_ORIGIN, "%p is imported; use moor_unimport", pointer);
    return mr_tracker_remove_foreign(&context->allocator.tracker, (uintptr_t)pointer);
}

moor_status moor_annotate(moor_context *context, const void *pointer, const moor_label *label,
                          uint64_t fields)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(label);
    if ((fields & ~(uint64_t)MOOR_LABEL_ALL) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown label fields");
    if (fields & MOOR_LABEL_NAME)
        MR_TRY(mr_label_check(label));
    MR_TRY(mr_tracker_annotate(&context->allocator.tracker, (uintptr_t)pointer, label, fields));
    if (mr_recording() && (fields & MOOR_LABEL_NAME))
        mr_record_name(&context->allocator, pointer);
    return MOOR_OK;
}

moor_status moor_lookup_parent(moor_context *context, const moor_info *child, moor_info *parent)
{
    moor_info found;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(child);
    MR_REQUIRE(parent);
    uintptr_t address = (uintptr_t)child->base + child->offset;
    unsigned below = (unsigned)mr_min(child->depth, MR_MAX_DEPTH);
    if (mr_tracker_find(&context->allocator.tracker, address, below, &found) == NULL)
        return mr_fail(MOOR_ERR_UNKNOWN_POINTER, "nothing encloses the block at %p", child->base);
    return mr_struct_write(parent, &found, sizeof found);
}

typedef struct {
    int device;
    moor_usage *usage;
} tally;

static moor_status add_usage(void *user, moor_pool *pool)
{
    const tally *sum = user;
    moor_pool_info info = mr_heap_info(pool->heap);
    moor_stats stats;
    if (info.device != sum->device)
        return MOOR_OK;
    mr_pool_stats(pool, &stats);
    if (mr_kind_on_device(info.kind))
        sum->usage->device += stats.requested;
    else if (mr_kind_on_host(info.kind))
        sum->usage->host += stats.requested;
    else
        sum->usage->managed += stats.requested;
    return MOOR_OK;
}

moor_status moor_device_usage(moor_context *context, int device, moor_usage *usage)
{
    moor_usage own = MOOR_USAGE_INIT;
    mr_device *checked;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(usage);
    mr_allocator *allocator = &context->allocator;
    MR_TRY(mr_allocator_place(allocator, MOOR_HOST, device, &checked));
    (void)mr_allocator_each_pool(allocator, add_usage, &(tally){device, &own});
    own.foreign = mr_tracker_foreign_bytes(&allocator->tracker, device) +
                  mr_context_held_bytes(context, device);
    return mr_struct_write(usage, &own, sizeof own);
}

moor_status moor_walk(moor_context *context, moor_walk_fn *visit, void *user)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(visit);
    return mr_tracker_walk(&context->allocator.tracker, visit, user);
}

moor_status moor_print(moor_context *context, const void *address, FILE *out)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(out);
    return mr_tracker_print(&context->allocator.tracker, address, out);
}
