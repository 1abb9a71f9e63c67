#include "heap/nic_hooks.h"

#include "base/status.h"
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

void mr_heap_set_part_size(mr_heap *heap, size_t size)
{
    mr_mutex_lock(&heap->lock);
    mr_heap_constrain(heap, (size != 0) - (heap->rdma.part != 0));
    MR_STORE(heap->rdma.part, size);
    mr_mutex_unlock(&heap->lock);
}
