/* What the layers above `pool` may ask of a heap. They name none of its fields, and none of these
 * takes the heap lock. */
#ifndef MR_HEAP_QUERY_H
#define MR_HEAP_QUERY_H

#include "heap/heap.h"

static inline mr_allocator *mr_pool_allocator(const moor_pool *pool)
{
    return pool->heap->allocator;
}

/* NULL for MOOR_NO_DEVICE. */
static inline mr_device *mr_pool_device(const moor_pool *pool)
{
    return MR_LOAD(pool->heap->device);
}

static inline moor_kind mr_heap_kind(const mr_heap *heap)
{
    return heap->kind;
}

static inline moor_pool_info mr_heap_info(const mr_heap *heap)
{
    return (moor_pool_info){.kind = heap->kind,
                            .device = mr_heap_device_index(heap),
                            .policy = heap->policy->id,
                            .devices = MR_LOAD(heap->access)};
}

static inline bool mr_heap_maps_pages(const mr_heap *heap)
{
    return heap->policy->maps_pages;
}

static inline bool mr_heap_has_spilled(const mr_heap *heap)
{
    return MR_LOAD(heap->spill.held) != 0;
}

/* NULL unless it is one region. */
static inline const mr_region *mr_heap_region(const mr_heap *heap)
{
    return heap->first_view != NULL ? &heap->first_view->region : NULL;
}

/* The region must be a heap's. */
static inline mr_heap *mr_region_heap(const mr_region *region)
{
    return MR_LOAD(mr_arena_of(region)->heap);
}

/* Whether it is the heap's own pool or a private one. `pool` is only compared, so it may be gone.
 * Only for a heap that is being destroyed. */
bool mr_heap_has_pool(const mr_heap *heap, const moor_pool *pool);

/* Calls `visit` for each heap's own pool, newest first, until one fails. The allocator's lock is
 * held, so `visit` may take only arenas' locks. */
moor_status mr_allocator_each_pool(mr_allocator *allocator,
                                   moor_status (*visit)(void *user, moor_pool *pool), void *user);

/* In bytes. */
typedef struct mr_holding {
    size_t live; /* blocks as asked, and the committed parts of sparse buffers */
    size_t committed;
    size_t reserved;
    size_t cached;
    size_t pinned;
    size_t asleep;
    size_t saved;       /* the part of `asleep` that has a copy; only for a tag */
    size_t spilled;     /* the part of `live` that lies in RAM */
    size_t spill_cache; /* RAM that is held for spilling, and in no live block */
} mr_holding;

/* With its private pools. */
mr_holding mr_heap_holding(mr_heap *heap);

/* Calls `visit` for each of the heap's pools that has a tag, with what that tag covers there.
 * Needs the allocator's lock, which mr_allocator_each_pool holds. */
typedef void mr_tag_fn(void *user, const mr_heap *heap, const char *tag, const mr_holding *held);
void mr_heap_each_tag(mr_heap *heap, mr_tag_fn *visit, void *user);

#endif
