#include "residency/tags.h"

#include "base/meta.h"
#include "base/status.h"
#include "residency/sleep.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

moor_status mr_pool_tag(moor_pool *pool, const char *tag)
{
    mr_mutex_lock(&pool->heap->lock);
    moor_status status = mr_pool_check_awake(pool);
    if (status == MOOR_OK && tag != NULL)
        status = mr_pool_check_unprotected(pool);
    if (status == MOOR_OK)
        mr_pool_set_tag(pool, tag != NULL ? tag : "");
    mr_mutex_unlock(&pool->heap->lock);
    return status;
}

moor_status mr_pool_protect(moor_pool *pool)
{
    mr_mutex_lock(&pool->heap->lock);
    bool tagged = pool->tag[0] != '\0';
    if (!tagged)
        MR_STORE(pool->protected_from_loss, true);
    mr_mutex_unlock(&pool->heap->lock);
    return tagged ? mr_fail(MOOR_ERR_BUSY, "the pool has a tag, and so may sleep") : MOOR_OK;
}

moor_status mr_pool_check_unprotected(const moor_pool *pool)
{
    if (!MR_LOAD(pool->protected_from_loss))
        return MOOR_OK;
    return mr_fail(MOOR_ERR_BUSY, "the pool also holds memory of libraries that know nothing of "
                                  "Moorage; use a pool of your own, or moorage run --no-preload");
}

static moor_status add_pools(mr_pool_set *all, mr_heap *heap, const char *tag, mr_wakefulness state,
                             bool *known)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&heap->lock);
    for (moor_pool *pool = &heap->pool; pool != NULL && status == MOOR_OK;
         pool = mr_pool_next(pool)) {
        if (tag != NULL ? strcmp(pool->tag, tag) != 0 : pool->tag[0] == '\0')
            continue;
        *known = true;
        if ((state & (pool->sleep_state != NULL ? MR_ASLEEP : MR_AWAKE)) != 0)
            status = mr_vector_push(&all->pools, pool);
    }
    mr_mutex_unlock(&heap->lock);
    return status;
}

moor_status mr_pool_set_gather(mr_pool_set *all, const char *tag, mr_wakefulness state)
{
    mr_allocator *allocator = all->allocator;
    moor_status status = MOOR_OK;
    bool known = tag == NULL;
    mr_mutex_lock(&allocator->lock);
    for (mr_heap *heap = allocator->heaps; heap != NULL && status == MOOR_OK; heap = heap->next) {
        if (heap->policy->maps_pages && (status = mr_vector_push(&all->heaps, heap)) == MOOR_OK)
            heap->refs++;
    }
    mr_mutex_unlock(&allocator->lock);
    MR_TRY(status);
    for (size_t i = 0; i < all->heaps.count && (tag == NULL || *tag != '\0');) {
        size_t before = all->pools.count;
        MR_TRY(add_pools(all, all->heaps.items[i], tag, state, &known));
        if (all->pools.count != before) {
            i++;
            continue;
        }
        /* A callback that destroyed this one would wait for its own thread's reference. */
        mr_heap_unref(all->heaps.items[i]);
        mr_vector_remove(&all->heaps, i);
    }
    return known ? MOOR_OK : mr_fail(MOOR_ERR_INVALID, "no pool has the tag \"%.80s\"", tag);
}

moor_moved mr_pool_set_sizes(const mr_pool_set *all)
{
    moor_moved sum = MOOR_MOVED_INIT;
    for (size_t i = 0; i < all->pools.count; i++) {
        const moor_pool *pool = all->pools.items[i];
        mr_mutex_lock(&pool->heap->lock);
        moor_moved sizes = mr_sleep_sizes(pool);
        mr_mutex_unlock(&pool->heap->lock);
        sum.device += sizes.device;
        sum.copied += sizes.copied;
    }
    return sum;
}

static moor_tag_use use_of(const moor_pool *pool)
{
    moor_tag_use use = {.struct_size = sizeof use};
    mr_mutex_lock(&pool->heap->lock);
    memcpy(use.tag, pool->tag, sizeof use.tag);
    for (mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        use.requested += arena->table.pool == pool ? arena->requested : 0;
        mr_arena_unlock(arena);
    }
    use.reserved = pool->reserved;
    use.asleep = pool->asleep;
    use.saved = mr_sleep_sizes(pool).copied;
    for (const moor_pool *child = pool;
         !mr_pool_is_private(pool) && (child = mr_pool_next(child));) {
        use.reserved -= child->reserved;
        use.asleep -= child->asleep;
    }
    mr_mutex_unlock(&pool->heap->lock);
    return use;
}

static int by_tag(const void *left, const void *right)
{
    return strcmp(((const moor_tag_use *)left)->tag, ((const moor_tag_use *)right)->tag);
}

moor_status mr_pool_set_uses(const mr_pool_set *all, moor_tag_use **uses, size_t *count)
{
    moor_tag_use *list = *uses = mr_meta_alloc(all->pools.count * sizeof *list);
    if (list == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (size_t i = 0; i < all->pools.count; i++)
        list[i] = use_of(all->pools.items[i]);
    qsort(list, all->pools.count, sizeof *list, by_tag);
    *count = 0;
    for (const moor_tag_use *each = list; each != list + all->pools.count; each++) {
        if (*count != 0 && by_tag(&list[*count - 1], each) == 0) {
            list[*count - 1].requested += each->requested;
            list[*count - 1].reserved += each->reserved;
            list[*count - 1].asleep += each->asleep;
            list[*count - 1].saved += each->saved;
        } else if (each->tag[0] != '\0') {
            list[(*count)++] = *each;
        }
    }
    return MOOR_OK;
}

moor_status mr_pool_set_release(mr_pool_set *all, moor_status status)
{
    char cause[MR_MESSAGE_SIZE];
    (void)snprintf(cause, sizeof cause, "%s", moor_error_message());
    for (size_t i = 0; i < all->heaps.count; i++) {
        mr_heap *heap = all->heaps.items[i];
        mr_heap_announce(heap, NULL);
        mr_heap_unref(heap);
    }
    mr_vector_destroy(&all->heaps);
    mr_vector_destroy(&all->pools);
    return status != MOOR_OK ? mr_fail(status, "%s", cause) : MOOR_OK;
}
