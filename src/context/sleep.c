/* The public calls for sleep and wake. */
#include "context/context.h"

#include "base/args.h"
#include "residency/addresses.h"
#include "residency/sleep.h"
#include "residency/tags.h"

#include <moorage/sleep.h>

#include <string.h>

static moor_status check_tag(const moor_pool *pool, const char *tag)
{
    if (tag != NULL && (*tag == '\0' || strnlen(tag, MOOR_NAME_SIZE) == MOOR_NAME_SIZE))
        return mr_fail(MOOR_ERR_INVALID, "a tag has 1 to %d bytes", MOOR_NAME_SIZE - 1);
    if (!mr_heap_maps_pages(pool->heap))
        return mr_fail(MOOR_ERR_UNSUPPORTED, "only a paged pool can sleep");
    return MOOR_OK;
}

moor_status moor_pool_tag(moor_pool *pool, const char *tag)
{
    MR_REQUIRE_POOL(pool);
    MR_TRY(check_tag(pool, tag));
    return mr_pool_tag(pool, tag);
}

moor_status moor_tagged_pool_create(moor_pool *parent, const char *tag, moor_pool **pool)
{
    MR_REQUIRE_PARENT(parent);
    MR_REFUSE_FORKED(mr_pool_allocator(parent));
    MR_REQUIRE(tag);
    MR_REQUIRE(pool);
    MR_TRY(check_tag(parent, tag));
    return mr_private_create(parent->heap, tag, pool);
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

/* Nothing is evicted before all copies are queued. Those of a wake come after them. */
static void undo_sleep(const mr_pool_set *all)
{
    for (size_t i = 0; i < all->pools.count; i++) {
        if (mr_sleep_has_evicted(all->pools.items[i])) {
            (void)try_waking(all);
            return;
        }
    }
    (void)settle(all, MOOR_OK);
    end_all(all);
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
    if (status != MOOR_OK) {
        end_all(all);
        return status;
    }
    if (keep)
        status = save(all);
    if (status == MOOR_OK)
        status = each(all, mr_sleep_evict);
    if (status != MOOR_OK)
        undo_sleep(all);
    return status;
}

static moor_status check_no_capture(moor_pool *pool)
{
    if (MR_LOAD(mr_pool_device(pool)->captures) != 0)
        return mr_fail(MOOR_ERR_BUSY, "a pool cannot wake during a capture");
    return MOOR_OK;
}

/* The pools are awake whatever happens here, so a failure only leaves the memory cached. */
static void release_backups(const mr_pool_set *all)
{
    for (size_t i = 0; i < all->pools.count; i++) {
        moor_pool *pinned;
        if (moor_pool_default(context_of(all), MOOR_PINNED,
                              mr_pool_device(all->pools.items[i])->index, &pinned) == MOOR_OK)
            (void)mr_heap_trim(pinned->heap, 0);
    }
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

static moor_status finish(mr_pool_set *all, moor_status status, moor_moved sizes, moor_moved *moved)
{
    MR_STORE(context_of(all)->changing_sleep, false);
    MR_TRY(mr_pool_set_release(all, status));
    return moved != NULL ? mr_struct_write(moved, &sizes, sizeof sizes) : MOOR_OK;
}

static moor_status start(moor_context *context, uint64_t unknown_flags, const moor_moved *moved)
{
    if (unknown_flags != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown flags for a sleep or wake");
    if (moved != NULL)
        MR_TRY(mr_struct_check(moved));
    return take_turn(context);
}

moor_status moor_sleep_with(moor_context *context, const char *tag, uint64_t flags,
                            moor_moved *moved)
{
    MR_REQUIRE_CONTEXT(context);
    mr_pool_set all = {.allocator = &context->allocator};
    MR_TRY(start(context, flags & ~(uint64_t)MOOR_SLEEP_DROP, moved));
    moor_status status = mr_pool_set_gather(&all, tag, MR_AWAKE);
    if (status == MOOR_OK)
        status = fall_asleep(&all, flags == 0);
    return finish(&all, status, mr_pool_set_sizes(&all), moved);
}

moor_status moor_wake_with(moor_context *context, const char *tag, uint64_t flags,
                           moor_moved *moved)
{
    MR_REQUIRE_CONTEXT(context);
    mr_pool_set all = {.allocator = &context->allocator};
    MR_TRY(start(context, flags & ~(uint64_t)MOOR_WAKE_RELEASE, moved));
    moor_status status = mr_pool_set_gather(&all, tag, MR_ASLEEP);
    moor_moved sizes = mr_pool_set_sizes(&all);
    if (status == MOOR_OK)
        status = wake_up(&all);
    if (status == MOOR_OK && flags != 0 && sizes.copied != 0)
        release_backups(&all);
    return finish(&all, status, sizes, moved);
}

moor_status moor_sleep(moor_context *context, const char *tag, uint64_t flags)
{
    return moor_sleep_with(context, tag, flags, NULL);
}

moor_status moor_wake(moor_context *context, const char *tag)
{
    return moor_wake_with(context, tag, 0, NULL);
}

moor_status moor_pool_add_addresses(moor_pool *pool, void *base, size_t size, uint64_t flags,
                                    moor_stream *stream)
{
    MR_REQUIRE_POOL(pool);
    if ((flags & ~(uint64_t)MOOR_PAGE_SMALL) != 0)
        return mr_fail(MOOR_ERR_INVALID, "the only flag for addresses is MOOR_PAGE_SMALL");
    return mr_pool_add_addresses(pool, (uintptr_t)base, size, flags != 0, stream);
}

moor_status moor_tag_walk(moor_context *context, moor_tag_fn *visit, void *user)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(visit);
    return mr_tag_walk(&context->allocator, visit, user);
}
