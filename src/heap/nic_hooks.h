/* How pools ask the layer that registers memory with NICs (src/rdma), which lies above
 * them. Only a heap of which something was ever registered asks as it grows and shrinks. */
#ifndef MR_HEAP_NIC_HOOKS_H
#define MR_HEAP_NIC_HOOKS_H

#include "heap/query.h"

/* These take the NICs' locks, which come after a heap lock. No arena's lock may be held. */
typedef struct mr_nic_hooks {
    /* Whether a lease covers any of the range. */
    bool (*leased)(struct mr_nic_hooks *nic_hooks, const mr_heap *heap, uintptr_t base,
                   size_t size);
    /* Deregisters what is cached of it, before its memory moves or goes. False if a lease stands in
     * the way. */
    bool (*deregister_range)(struct mr_nic_hooks *nic_hooks, const mr_heap *heap, uintptr_t base,
                             size_t size);
    /* Deregisters a fixed pool's region. */
    moor_status (*detach)(struct mr_nic_hooks *nic_hooks, mr_heap *heap);
} mr_nic_hooks;

/* These two take the heap lock. An RDMA pool is attached under a nonzero `index` of the NICs', and
 * none of its blocks then crosses a multiple of a nonzero `part`. */
void mr_heap_set_nic_hooks(mr_heap *heap, mr_nic_hooks *hooks);
void mr_heap_set_attached(mr_heap *heap, unsigned index, size_t part);

static inline unsigned mr_heap_attached(const mr_heap *heap)
{
    return heap->rdma.attached;
}

/* The size of a fixed pool's parts, for NICs that register `most` bytes at once; 0 if it needs no
 * cutting. MOOR_ERR_BUSY if a live block would cross from one to the next. */
moor_status mr_heap_part_size(const mr_heap *heap, size_t most, size_t *part);

static inline bool mr_heap_leased(const mr_heap *heap, uintptr_t base, size_t size)
{
    mr_nic_hooks *nic_hooks = MR_LOAD(heap->nic_hooks);
    return nic_hooks != NULL && nic_hooks->leased(nic_hooks, heap, base, size);
}

/* MOOR_ERR_BUSY if any of the range is leased. */
moor_status mr_heap_deregister(const mr_heap *heap, uintptr_t base, size_t size);

static inline moor_status mr_heap_detach(mr_heap *heap)
{
    return heap->rdma.attached != 0 ? heap->nic_hooks->detach(heap->nic_hooks, heap) : MOOR_OK;
}

#endif
