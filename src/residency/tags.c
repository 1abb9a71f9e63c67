#include "residency/tags.h"

#include "base/status.h"

#include <stdio.h>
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

static moor_status add_pools(mr_pool_set *all, mr_heap *heap, const char *tag, bool asleep,
                             bool *known)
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

moor_status mr_pool_set_gather(mr_pool_set *all, const char *tag, bool asleep)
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
        MR_TRY(add_pools(all, all->heaps.items[i], tag, asleep, &known));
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
