/* The public calls for sleep and wake. */
#include "context/context.h"

#include "base/args.h"
#include "residency/sleep.h"
#include "residency/tags.h"

#include <moorage/sleep.h>

#include <string.h>

moor_status moor_pool_tag(moor_pool *pool, const char *tag)
{
    MR_REQUIRE_POOL(pool);
    if (tag != NULL && (*tag == '\0' || strnlen(tag, MOOR_NAME_SIZE) == MOOR_NAME_SIZE))
        return mr_fail(MOOR_ERR_INVALID, "a tag has 1 to %d bytes", MOOR_NAME_SIZE - 1);
    if (!mr_heap_maps_pages(pool->heap))
        return mr_fail(MOOR_ERR_UNSUPPORTED, "only a paged pool can sleep");
    return mr_pool_tag(pool, tag);
}

static moor_context *context_of(const mr_pool_set *all)
{
    return MR_CONTAINER(all->allocator, moor_context, allocator);
}

static moor_status each(const mr_pool_set *all, moor_status (*step)(moor_pool *))
{
    for (size_t i = 0; i < all->pools.count; i++)
        MR_TRY(step(all->pools.items[i]));
    return MOOR_OK;
}

static moor_status each_regardless(const mr_pool_set *all, moor_status (*step)(moor_pool *))
{
    moor_status status = MOOR_OK;
    for (size_t i = 0; i < all->pools.count; i++)
        status = mr_first_failure(status, step(all->pools.items[i]));
    return status;
}

/* Copies are waited for even after a failure, since their memory is about to go. */
static moor_status settle(const mr_pool_set *all, moor_status status)
{
    moor_status settled = each_regardless(all, mr_sleep_settle);
    if (settled != MOOR_OK)
        (void)mr_allocator_sync(all->allocator, NULL);
    return mr_first_failure(status, settled);
}

static void end_all(const mr_pool_set *all)
{
    for (size_t i = 0; i < all->pools.count; i++)
        mr_sleep_end(all->pools.items[i]);
}

static moor_status try_waking(const mr_pool_set *all)
{
    moor_status status = settle(all, each(all, mr_sleep_restore));
    if (status == MOOR_OK)
        end_all(all);
    else
        (void)each_regardless(all, mr_sleep_evict);
    return status;
}

static moor_status shed_cache(moor_pool *pool)
{
    MR_TRY(mr_heap_trim(pool->heap, 0));
    return mr_heap_trim_spill(pool->heap);
}

static moor_status save(const mr_pool_set *all)
{
    for (size_t i = 0; i < all->pools.count; i++) {
        moor_pool *pool = all->pools.items[i];
        moor_pool *pinned;
        MR_TRY(
            moor_pool_default(context_of(all), MOOR_PINNED, mr_pool_device(pool)->index, &pinned));
        MR_TRY(mr_sleep_save(pool, pinned));
    }
    return MOOR_OK;
}

static moor_status fall_asleep(const mr_pool_set *all, bool keep)
{
    if (all->pools.count == 0)
        return MOOR_OK;
    mr_process_note_sleep();
    MR_TRY(mr_allocator_sync(all->allocator, NULL));
    MR_TRY(mr_imports_settle(&context_of(all)->imports));
    MR_TRY(each(all, shed_cache));
    moor_status status = each(all, mr_sleep_begin);
    if (status == MOOR_OK && keep)
        status = settle(all, save(all));
    if (status != MOOR_OK) {
        end_all(all);
        return status;
    }
    status = each(all, mr_sleep_evict);
    if (status != MOOR_OK)
        (void)try_waking(all);
    return status;
}

static moor_status check_no_capture(moor_pool *pool)
{
    if (MR_LOAD(mr_pool_device(pool)->captures) != 0)
        return mr_fail(MOOR_ERR_BUSY, "a pool cannot wake during a capture");
    return MOOR_OK;
}

static moor_status wake_up(const mr_pool_set *all)
{
    MR_TRY(each(all, check_no_capture));
    return try_waking(all);
}

/* Callbacks can run inside these calls, so one that finds another under way does not wait for it.
 */
static moor_status take_turn(moor_context *context)
{
    if (__atomic_exchange_n(&context->changing_sleep, true, __ATOMIC_ACQUIRE))
        return mr_fail(MOOR_ERR_BUSY, "another sleep or wake is under way");
    return MOOR_OK;
}

moor_status moor_sleep(moor_context *context, const char *tag, uint64_t flags)
{
    MR_REQUIRE_CONTEXT(context);
    mr_pool_set all = {.allocator = &context->allocator};
    if ((flags & ~(uint64_t)MOOR_SLEEP_DROP) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown flags for moor_sleep");
    MR_TRY(take_turn(context));
    moor_status status = mr_pool_set_gather(&all, tag, false);
    if (status == MOOR_OK)
        status = fall_asleep(&all, flags == 0);
    MR_STORE(context->changing_sleep, false);
    return mr_pool_set_release(&all, status);
}

moor_status moor_wake(moor_context *context, const char *tag)
{
    MR_REQUIRE_CONTEXT(context);
    mr_pool_set all = {.allocator = &context->allocator};
    MR_TRY(take_turn(context));
    moor_status status = mr_pool_set_gather(&all, tag, true);
    if (status == MOOR_OK)
        status = wake_up(&all);
    MR_STORE(context->changing_sleep, false);
    return mr_pool_set_release(&all, status);
}
