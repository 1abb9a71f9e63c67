#include "heap/nic_hooks.h"

#include "base/bytes.h"
#include "base/status.h"
#include "base/system.h"
#include "heap/place.h"

moor_status mr_heap_deregister(const mr_heap *heap, uintptr_t base, size_t size)
{
    mr_nic_hooks *nic_hooks = MR_LOAD(heap->nic_hooks);
    if (nic_hooks != NULL && !nic_hooks->deregister_range(nic_hooks, heap, base, size))
        return mr_fail(MOOR_ERR_BUSY,
                       "a NIC holds a key for some of the %zu bytes at %p; release it "
                       "with moor_rdma_release first",
                       size, (void *)base);
    return MOOR_OK;
}

/* Under the heap lock, so that a sleep that has begun unawares is seen. */
void mr_heap_set_nic_hooks(mr_heap *heap, mr_nic_hooks *hooks)
{
    if (MR_LOAD(heap->nic_hooks) != NULL)
        return;
    mr_mutex_lock(&heap->lock);
    MR_STORE(heap->nic_hooks, hooks);
    mr_mutex_unlock(&heap->lock);
}

void mr_heap_set_attached(mr_heap *heap, unsigned index, size_t part)
{
    mr_mutex_lock(&heap->lock);
    mr_heap_constrain(heap, (part != 0) - (heap->rdma.part != 0));
    heap->rdma.attached = index;
    MR_STORE(heap->rdma.part, part);
    mr_mutex_unlock(&heap->lock);
}

static moor_status check_uncrossed(const mr_heap *heap, size_t part)
{
    uintptr_t base = mr_heap_region(heap)->base;
    uintptr_t crossing = 0;
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        for (const mr_block *block = NULL; (block = mr_block_table_next(&arena->table, block));) {
            if ((block->start - base) % part + block->size > part)
                crossing = block->start;
        }
        mr_arena_unlock(arena);
    }
    if (crossing != 0)
        return mr_fail(MOOR_ERR_BUSY,
                       "the NIC's region size (max_region) makes parts of %s, and the live block "
                       "at %p would cross from one to the next",
                       MR_BYTES(part), (void *)crossing);
    return MOOR_OK;
}

moor_status mr_heap_part_size(const mr_heap *heap, size_t most, size_t *part)
{
    size_t stride = heap->first_view->boundaries.stride;
    /* Where the pool is pinned in smaller registrations, their boundaries serve for both. */
    size_t unit = stride != 0 && stride <= most ? stride : mr_system_page();
    *part = mr_heap_region(heap)->size > most ? most - most % unit : 0;
    return *part != 0 ? check_uncrossed(heap, *part) : MOOR_OK;
}
