/* The public calls for sleep and wake. */
#include "context/context.h"

#include "base/args.h"
#include "residency/sleep.h"

#include <moorage/sleep.h>

#include <string.h>

moor_status moor_pool_tag(moor_pool *pool, const char *tag)
{
    MR_REQUIRE(pool);
    MR_REFUSE_FORKED(pool->heap->allocator);
    if (tag != NULL && (*tag == '\0' || strnlen(tag, MOOR_NAME_SIZE) == MOOR_NAME_SIZE))
        return mr_fail(MOOR_ERR_INVALID, "a tag has 1 to %d bytes", MOOR_NAME_SIZE - 1);
    if (!pool->heap->policy->maps_pages)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "only a paged pool can sleep");
    mr_mutex_lock(&pool->heap->lock);
    moor_status status = mr_pool_check_awake(pool);
    if (status == MOOR_OK)
        (void)snprintf(pool->tag, sizeof pool->tag, "%s", tag != NULL ? tag : "");
    mr_mutex_unlock(&pool->heap->lock);
    return status;
}

/* The pools that one call acts on. Their heaps are visited, so none is destroyed meanwhile. */
typedef struct {
    moor_context *context;
    mr_vector heaps;
    mr_vector pools;
} pool_set;

static moor_status invite(pool_set *all, mr_heap *heap, const char *tag, bool asleep, bool *known)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&heap->lock);
    for (moor_pool *pool = &heap->pool; pool != NULL && status == MOOR_OK;
         pool = mr_pool_next(pool)) {
        if (tag != NULL ? strcmp(pool->tag, tag) != 0 : pool->tag[0] == '\0')
            continue;
        *known = true;
        if ((pool->sleep_state != NULL) == asleep)
            status = mr_vector_push(&all->pools, pool);
    }
    mr_mutex_unlock(&heap->lock);
    return status;
}

static void leave(mr_heap *heap)
{
    mr_mutex_lock(&heap->allocator->lock);
    heap->visitors--;
    mr_mutex_unlock(&heap->allocator->lock);
}

static moor_status gather(pool_set *all, const char *tag, bool asleep)
{
    mr_allocator *allocator = &all->context->allocator;
    moor_status status = MOOR_OK;
    bool known = tag == NULL;
    mr_mutex_lock(&allocator->lock);
    for (mr_heap *heap = allocator->heaps; heap != NULL && status == MOOR_OK; heap = heap->next) {
        if (heap->policy->maps_pages && (status = mr_vector_push(&all->heaps, heap)) == MOOR_OK)
            heap->visitors++;
    }
    mr_mutex_unlock(&allocator->lock);
    MR_TRY(status);
    for (size_t i = 0; i < all->heaps.count && (tag == NULL || *tag != '\0');) {
        size_t before = all->pools.count;
        MR_TRY(invite(all, all->heaps.items[i], tag, asleep, &known));
        if (all->pools.count != before) {
            i++;
            continue;
        }
        /* A callback that destroyed this one would wait for its own thread's visit. */
        leave(all->heaps.items[i]);
        mr_vector_remove(&all->heaps, i);
    }
    return known ? MOOR_OK : mr_fail(MOOR_ERR_INVALID, "no pool has the tag \"%.80s\"", tag);
}

/* Event callbacks run here, with no lock held. */
static moor_status disperse(pool_set *all, moor_status status)
{
    char cause[MR_MESSAGE_SIZE];
    (void)snprintf(cause, sizeof cause, "%s", moor_error_message());
    for (size_t i = 0; i < all->heaps.count; i++) {
        mr_heap *heap = all->heaps.items[i];
        mr_heap_announce(heap, NULL);
        leave(heap);
    }
    mr_vector_destroy(&all->heaps);
    mr_vector_destroy(&all->pools);
    return status != MOOR_OK ? mr_fail(status, "%s", cause) : MOOR_OK;
}

static moor_status each(const pool_set *all, moor_status (*step)(moor_pool *))
{
    for (size_t i = 0; i < all->pools.count; i++)
        MR_TRY(step(all->pools.items[i]));
    return MOOR_OK;
}

static moor_status each_regardless(const pool_set *all, moor_status (*step)(moor_pool *))
{
    moor_status status = MOOR_OK;
    for (size_t i = 0; i < all->pools.count; i++)
        status = mr_first_failure(status, step(all->pools.items[i]));
    return status;
}

/* Copies are waited for even after a failure, since their memory is about to go. */
static moor_status settle(const pool_set *all, moor_status status)
{
    moor_status settled = each_regardless(all, mr_sleep_settle);
    if (settled != MOOR_OK)
        (void)mr_allocator_sync(&all->context->allocator, NULL);
    return mr_first_failure(status, settled);
}

static void end_all(const pool_set *all)
{
    for (size_t i = 0; i < all->pools.count; i++) {
        moor_pool *pool = all->pools.items[i];
        if (pool->sleep_state != NULL)
            mr_sleep_end(pool);
    }
}

static moor_status try_waking(const pool_set *all)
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
    return mr_heap_trim(pool->heap, 0);
}

static moor_status save(const pool_set *all)
{
    for (size_t i = 0; i < all->pools.count; i++) {
        moor_pool *pool = all->pools.items[i];
        moor_pool *pinned;
        MR_TRY(moor_pool_default(all->context, MOOR_PINNED, pool->heap->device->index, &pinned));
        MR_TRY(mr_sleep_save(pool, pinned));
    }
    return MOOR_OK;
}

static moor_status fall_asleep(const pool_set *all, bool keep)
{
    if (all->pools.count == 0)
        return MOOR_OK;
    mr_process_note_sleep();
    MR_TRY(mr_allocator_sync(&all->context->allocator, NULL));
    MR_TRY(mr_imports_settle(&all->context->imports));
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
    if (MR_LOAD(pool->heap->device->captures) != 0)
        return mr_fail(MOOR_ERR_BUSY, "a pool cannot wake during a capture");
    return MOOR_OK;
}

static moor_status wake_up(const pool_set *all)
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
    pool_set all = {.context = context};
    MR_REQUIRE(context);
    MR_REFUSE_FORKED(&context->allocator);
    if ((flags & ~(uint64_t)MOOR_SLEEP_DROP) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown flags for moor_sleep");
    MR_TRY(take_turn(context));
    moor_status status = gather(&all, tag, false);
    if (status == MOOR_OK)
        status = fall_asleep(&all, flags == 0);
    MR_STORE(context->changing_sleep, false);
    return disperse(&all, status);
}

moor_status moor_wake(moor_context *context, const char *tag)
{
    pool_set all = {.context = context};
    MR_REQUIRE(context);
    MR_REFUSE_FORKED(&context->allocator);
    MR_TRY(take_turn(context));
    moor_status status = gather(&all, tag, true);
    if (status == MOOR_OK)
        status = wake_up(&all);
    MR_STORE(context->changing_sleep, false);
    return disperse(&all, status);
}
