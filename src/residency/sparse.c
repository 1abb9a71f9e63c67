#include "residency/sparse.h"

#include "base/meta.h"
#include "base/status.h"
#include "heap/nic_hooks.h"
#include "heap/reclaim.h"
#include "memory/mapping.h"
#include "policy/paged.h"
#include "residency/sleep.h"

static size_t table_size(const moor_sparse *sparse)
{
    return sparse->slots * sizeof(void *);
}

static moor_status track(const moor_sparse *sparse)
{
    mr_heap *heap = sparse->pool->heap;
    moor_foreign range = {.base = (void *)sparse->base,
                          .size = mr_sparse_size(sparse),
                          .device = heap->device->index,
                          .label.name = "sparse buffer"};
    return mr_tracker_add_own(&heap->allocator->tracker, &range, sparse);
}

static moor_status reserve(moor_sparse *sparse)
{
    mr_heap *heap = sparse->pool->heap;
    MR_TRY(mr_driver_reserve(heap->device, mr_sparse_size(sparse), &sparse->base));
    sparse->pages = mr_meta_map(table_size(sparse));
    moor_status status = sparse->pages != NULL ? track(sparse) : MOOR_ERR_OUT_OF_MEMORY;
    if (status == MOOR_OK)
        return MOOR_OK;
    if (sparse->pages != NULL)
        mr_meta_unmap((void *)sparse->pages, table_size(sparse));
    (void)mr_driver_unreserve(heap->device, sparse->base, mr_sparse_size(sparse));
    return status;
}

moor_status mr_sparse_create(moor_pool *pool, size_t size, size_t page_size, moor_sparse **made)
{
    mr_heap *heap = pool->heap;
    if (!heap->policy->maps_pages)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "a sparse buffer needs a paged pool");
    if (mr_pool_is_private(pool) && MR_LOAD(pool->refs) == 0)
        return mr_fail(MOOR_ERR_INVALID, "the private pool has been released");
    if (page_size == 0)
        page_size = mr_granularity(heap);
    if (size > MR_MAX_REQUEST || page_size > MR_MAX_REQUEST)
        return mr_fail(MOOR_ERR_TOO_LARGE, "a sparse buffer has at most %zu bytes", MR_MAX_REQUEST);
    if (size == 0 || page_size % mr_granularity(heap) != 0)
        return mr_fail(MOOR_ERR_INVALID,
                       "a sparse buffer needs a size, and pages that are multiples of %zu bytes",
                       mr_granularity(heap));
    moor_sparse *sparse = mr_meta_alloc(sizeof *sparse);
    if (sparse == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    *sparse = (moor_sparse){
        .pool = pool, .page_size = page_size, .slots = (size + page_size - 1) / page_size};
    moor_status status = reserve(sparse);
    if (status != MOOR_OK) {
        mr_meta_free(sparse);
        return status;
    }
    mr_mutex_lock(&heap->lock);
    sparse->next = pool->sparse;
    pool->sparse = sparse;
    mr_mutex_unlock(&heap->lock);
    *made = sparse;
    return MOOR_OK;
}

moor_status mr_sparse_check_committed(const moor_sparse *sparse, uintptr_t start, uintptr_t end)
{
    for (size_t slot = (start - sparse->base) / sparse->page_size;
         mr_sparse_address(sparse, slot) < end; slot++) {
        if (MR_LOAD(sparse->pages[slot]) == NULL)
            return mr_fail(MOOR_ERR_UNKNOWN_POINTER, "the sparse buffer has no memory at %p",
                           (void *)mr_sparse_address(sparse, slot));
    }
    return MOOR_OK;
}

/* Everything static from here on needs the heap lock. */

static void count(moor_sparse *sparse, const mr_page *page, ptrdiff_t change)
{
    MR_STORE(sparse->committed, sparse->committed + (size_t)change);
    if (page->absent) {
        mr_pool_count_asleep(sparse->pool, change);
        return;
    }
    mr_pool_count_committed(sparse->pool, change);
    if (mr_pool_is_private(sparse->pool))
        mr_pool_count_reserved(sparse->pool, change);
}

static moor_status fill_slot(moor_sparse *sparse, size_t slot)
{
    mr_heap *heap = sparse->pool->heap;
    mr_page *page;
    MR_TRY(mr_page_create(heap, sparse->page_size, false, &page));
    moor_status status = mr_page_map(heap, page, mr_sparse_address(sparse, slot));
    if (status != MOOR_OK) {
        (void)mr_page_destroy(heap, page);
        return status;
    }
    page->seen = heap->round;
    MR_STORE(sparse->pages[slot], page);
    count(sparse, page, (ptrdiff_t)page->size);
    return MOOR_OK;
}

/* A page that the driver does not unmap stays; or, given `abandoned`, sets that and is forgotten.
 */
static moor_status empty_slot(moor_sparse *sparse, size_t slot, bool *abandoned)
{
    mr_heap *heap = sparse->pool->heap;
    mr_page *page = sparse->pages[slot];
    moor_status status = MOOR_OK;
    if (page == NULL)
        return MOOR_OK;
    if (!page->absent)
        status = mr_driver_unmap(heap->device, mr_sparse_address(sparse, slot), page->size);
    if (status != MOOR_OK && abandoned == NULL)
        return status;
    if (status != MOOR_OK)
        *abandoned = true;
    count(sparse, page, -(ptrdiff_t)page->size);
    MR_STORE(sparse->pages[slot], NULL);
    return mr_first_failure(status, mr_page_destroy(heap, page));
}

typedef struct {
    moor_sparse *sparse;
    size_t first;
    size_t end;
} slots;

static moor_status commit(const mr_need *need, mr_effort effort)
{
    (void)effort;
    const slots *wanted = need->user;
    moor_sparse *sparse = wanted->sparse;
    size_t first = wanted->first;
    size_t end = wanted->end;
    mr_heap *heap = need->heap;
    size_t missing = 0;
    MR_TRY(mr_pool_check_awake(sparse->pool));
    for (size_t slot = first; slot < end; slot++)
        missing += sparse->pages[slot] == NULL ? sparse->page_size : 0;
    if (missing > mr_heap_room(heap))
        return mr_heap_over_limit(heap, missing);
    /* A round of its own tells this call's pages from older ones. */
    heap->round++;
    moor_status status = MOOR_OK;
    size_t slot = first;
    for (; slot < end && status == MOOR_OK; slot++) {
        if (sparse->pages[slot] == NULL)
            status = fill_slot(sparse, slot);
    }
    while (status != MOOR_OK && slot-- > first) {
        if (sparse->pages[slot] != NULL && sparse->pages[slot]->seen == heap->round)
            (void)empty_slot(sparse, slot, &(bool){false});
    }
    return status;
}

moor_status mr_sparse_commit(moor_sparse *sparse, size_t offset, size_t size)
{
    mr_heap *heap = sparse->pool->heap;
    size_t end = (offset + size + sparse->page_size - 1) / sparse->page_size;
    MR_TRY(mr_heap_await_mapping(heap));
    slots wanted = {sparse, offset / sparse->page_size, end};
    return mr_reclaim(&(mr_need){heap, commit, &wanted, NULL});
}

moor_status mr_sparse_release(moor_sparse *sparse, size_t offset, size_t size)
{
    mr_heap *heap = sparse->pool->heap;
    size_t first = (offset + sparse->page_size - 1) / sparse->page_size;
    size_t end = (offset + size) / sparse->page_size;
    MR_TRY(mr_heap_await_mapping(heap));
    mr_mutex_lock(&heap->lock);
    moor_status status = mr_pool_check_awake(sparse->pool);
    if (status == MOOR_OK && first < end)
        status = mr_heap_deregister(heap, mr_sparse_address(sparse, first),
                                    (end - first) * sparse->page_size);
    for (size_t slot = first; slot < end && status == MOOR_OK; slot++)
        status = empty_slot(sparse, slot, NULL);
    mr_mutex_unlock(&heap->lock);
    return status;
}

static moor_status dismantle(moor_sparse *sparse)
{
    mr_heap *heap = sparse->pool->heap;
    moor_status status = MOOR_OK;
    bool abandoned = false;
    mr_sleep_leave_out(sparse->pool->sleep_state, sparse->base, mr_sparse_size(sparse));
    for (size_t slot = 0; sparse->committed != 0; slot++)
        status = mr_first_failure(status, empty_slot(sparse, slot, &abandoned));
    if (!abandoned)
        status = mr_first_failure(
            status, mr_driver_unreserve(heap->device, sparse->base, mr_sparse_size(sparse)));
    moor_sparse **link = &sparse->pool->sparse;
    while (*link != sparse)
        link = &(*link)->next;
    *link = sparse->next;
    mr_meta_unmap((void *)sparse->pages, table_size(sparse));
    mr_meta_free(sparse);
    return status;
}

moor_status mr_sparse_destroy(moor_sparse *sparse)
{
    mr_heap *heap = sparse->pool->heap;
    MR_TRY(mr_heap_deregister(heap, sparse->base, mr_sparse_size(sparse)));
    MR_TRY(mr_tracker_remove_own(&heap->allocator->tracker, sparse->base));
    mr_mutex_lock(&heap->lock);
    moor_status status = dismantle(sparse);
    mr_mutex_unlock(&heap->lock);
    return status;
}

moor_status mr_sparse_destroy_all(mr_heap *heap)
{
    moor_status status = MOOR_OK;
    for (moor_pool *pool = &heap->pool; pool != NULL; pool = mr_pool_next(pool)) {
        while (pool->sparse != NULL) {
            (void)mr_tracker_remove_own(&heap->allocator->tracker, pool->sparse->base);
            status = mr_first_failure(status, dismantle(pool->sparse));
        }
    }
    return status;
}
