/* How pools ask the layer that registers memory with network cards (src/rdma), which lies below
 * them. Only a heap of which something was ever registered asks as it grows and shrinks. */
#ifndef MR_HEAP_LESSOR_H
#define MR_HEAP_LESSOR_H

#include "heap/heap.h"

/* These take the cards' locks, which come after a supply lock. No arena's lock may be held. */
typedef struct mr_lessor {
    /* Whether a lease covers any of the range. */
    bool (*leased)(struct mr_lessor *lessor, const mr_heap *heap, uintptr_t base, size_t size);
    /* Deregisters what is cached of it, before its memory moves or goes. False if a lease stands in
     * the way. */
    bool (*recall)(struct mr_lessor *lessor, const mr_heap *heap, uintptr_t base, size_t size);
    /* Deregisters a fixed pool's region. */
    moor_status (*detach)(struct mr_lessor *lessor, mr_heap *heap);
} mr_lessor;

static inline bool mr_heap_leased(const mr_heap *heap, uintptr_t base, size_t size)
{
    mr_lessor *lessor = MR_LOAD(heap->lessor);
    return lessor != NULL && lessor->leased(lessor, heap, base, size);
}

/* MOOR_ERR_BUSY if any of the range is leased. */
moor_status mr_heap_recall(const mr_heap *heap, uintptr_t base, size_t size);

static inline moor_status mr_heap_detach(mr_heap *heap)
{
    return heap->rdma.attached != 0 ? heap->lessor->detach(heap->lessor, heap) : MOOR_OK;
}

#endif
