/* Sparse buffers: reserved addresses with a page, or none, in each slot. */
#ifndef MR_RESIDENCY_SPARSE_H
#define MR_RESIDENCY_SPARSE_H

#include "heap/heap.h"

#include <moorage/sleep.h>

/* The heap lock guards `pages`, `committed` and `next`. Copies read `pages` without it. */
struct moor_sparse {
    moor_pool *pool;
    uintptr_t base;
    size_t page_size;
    size_t slots;
    mr_page **pages;
    size_t committed; /* bytes, asleep or not */
    moor_sparse *next;
};

static inline size_t mr_sparse_size(const moor_sparse *sparse)
{
    return sparse->slots * sparse->page_size;
}

static inline uintptr_t mr_sparse_address(const moor_sparse *sparse, size_t slot)
{
    return sparse->base + slot * sparse->page_size;
}

/* The sparse buffer whose range the region is, or NULL. */
static inline const moor_sparse *mr_sparse_of(const mr_region *region)
{
    return mr_arena_of(region) == NULL ? MR_LOAD(((const mr_foreign *)region)->owner) : NULL;
}

/* Keeps its pages as they are. This is the heap lock. */
static inline void mr_sparse_lock(const moor_sparse *sparse)
{
    mr_mutex_lock(&sparse->pool->heap->lock);
}

static inline void mr_sparse_unlock(const moor_sparse *sparse)
{
    mr_mutex_unlock(&sparse->pool->heap->lock);
}

/* Refuses [start, end), which lies in the buffer, unless all of it is committed. */
moor_status mr_sparse_check_committed(const moor_sparse *sparse, uintptr_t start, uintptr_t end);

moor_status mr_sparse_create(moor_pool *pool, size_t size, size_t page_size, moor_sparse **made);
moor_status mr_sparse_commit(moor_sparse *sparse, size_t offset, size_t size);

/* No queued work may use the memory that these give back. */
moor_status mr_sparse_release(moor_sparse *sparse, size_t offset, size_t size);
moor_status mr_sparse_destroy(moor_sparse *sparse);

/* For a heap that is being dismantled. Goes on past a failure. */
moor_status mr_sparse_destroy_all(mr_heap *heap);

#endif
