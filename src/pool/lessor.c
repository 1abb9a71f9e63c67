#include "pool/lessor.h"

#include "base/status.h"
#include "pool/importers.h"
#include "pool/sparse.h"

moor_status mr_heap_recall(const mr_heap *heap, uintptr_t base, size_t size)
{
    mr_lessor *lessor = MR_LOAD(heap->lessor);
    if (lessor != NULL && !lessor->recall(lessor, heap, base, size))
        return mr_fail(MOOR_ERR_BUSY,
                       "a network card holds a key for some of the %zu bytes at %p; release it "
                       "with moor_rdma_release first",
                       size, (void *)base);
    return MOOR_OK;
}

static moor_status recall_arena(const mr_arena *arena)
{
    for (size_t z = 0; z < MR_ZONES; z++) {
        for (const mr_space *space = arena->zones[z].spaces; space != NULL; space = space->next)
            MR_TRY(mr_heap_recall(arena->heap, space->region.base, space->region.size));
    }
    return MOOR_OK;
}

moor_status mr_heap_recall_pool(const mr_heap *heap, const moor_pool *pool)
{
    for (const mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        if (pool == NULL || arena->shelf.pool == pool)
            MR_TRY(recall_arena(arena));
    }
    for (const moor_pool *each = &heap->pool; each != NULL; each = mr_pool_next(each)) {
        for (const moor_sparse *sparse = each->sparse;
             sparse != NULL && (pool == NULL || each == pool); sparse = sparse->next)
            MR_TRY(mr_heap_recall(heap, sparse->base, mr_sparse_size(sparse)));
    }
    return MOOR_OK;
}

/* An importer's mapping keeps pages and files alive, but vendors forbid freeing an allocation that
 * is open through classic IPC. */
static moor_status check_unopened(const mr_heap *heap)
{
    if (heap->policy == &mr_paged_policy || heap->source.in_files)
        return MOOR_OK;
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        if (mr_arena_is_imported(arena))
            return mr_fail(MOOR_ERR_BUSY, "a block of the pool is still imported");
    }
    return MOOR_OK;
}

moor_status mr_heap_recall_all(mr_heap *heap)
{
    mr_mutex_lock(&heap->supply);
    moor_status status = check_unopened(heap);
    if (status == MOOR_OK)
        status = mr_heap_recall_pool(heap, NULL);
    mr_mutex_unlock(&heap->supply);
    return status;
}
