#include "residency/tags.h"

#include "base/meta.h"
#include "base/status.h"
#include "heap/query.h"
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
        if (state == (pool->sleep_state != NULL ? MR_ASLEEP : MR_AWAKE))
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

typedef struct {
    mr_vector uses; /* one for each pool */
    moor_status status;
} listing;

static void list_pool(void *user, const mr_heap *heap, const char *tag, const mr_holding *held)
{
    (void)heap;
    listing *list = user;
    moor_tag_use *use = mr_meta_alloc(sizeof *use);
    if (use == NULL || mr_vector_push(&list->uses, use) != MOOR_OK) {
        mr_meta_free(use);
        list->status = MOOR_ERR_OUT_OF_MEMORY;
        return;
    }
    *use = (moor_tag_use){.struct_size = sizeof *use,
                          .requested = held->live - mr_min(held->live, held->committed),
                          .reserved = held->reserved,
                          .asleep = held->asleep,
                          .saved = held->saved};
    (void)snprintf(use->tag, sizeof use->tag, "%s", tag);
}

static moor_status list_heap(void *user, moor_pool *pool)
{
    if (pool->heap->policy->maps_pages)
        mr_heap_each_tag(pool->heap, list_pool, user);
    return ((listing *)user)->status;
}

static int by_tag(const void *left, const void *right)
{
    const moor_tag_use *a = *(void *const *)left;
    const moor_tag_use *b = *(void *const *)right;
    return strcmp(a->tag, b->tag);
}

static void visit_sums(const mr_vector *uses, moor_tag_fn *visit, void *user)
{
    qsort(uses->items, uses->count, sizeof *uses->items, by_tag);
    for (size_t i = 0; i < uses->count; i++) {
        const moor_tag_use *use = uses->items[i];
        if (i + 1 < uses->count && by_tag(&uses->items[i], &uses->items[i + 1]) == 0) {
            moor_tag_use *next = uses->items[i + 1];
            next->requested += use->requested;
            next->reserved += use->reserved;
            next->asleep += use->asleep;
            next->saved += use->saved;
        } else if (visit(user, use) != 0) {
            return;
        }
    }
}

moor_status mr_tag_walk(mr_allocator *allocator, moor_tag_fn *visit, void *user)
{
    listing list = {.status = MOOR_OK};
    if (mr_allocator_each_pool(allocator, list_heap, &list) == MOOR_OK && list.uses.count != 0)
        visit_sums(&list.uses, visit, user);
    for (size_t i = 0; i < list.uses.count; i++)
        mr_meta_free(list.uses.items[i]);
    mr_vector_destroy(&list.uses);
    return list.status;
}
