#include "heap/nic_hooks.h"

#include "base/status.h"

moor_status mr_heap_deregister(const mr_heap *heap, uintptr_t base, size_t size)
{
    mr_nic_hooks *nic_hooks = MR_LOAD(heap->nic_hooks);
    if (nic_hooks != NULL && !nic_hooks->deregister_range(nic_hooks, heap, base, size))
        return mr_fail(MOOR_ERR_BUSY,
                       "a network card holds a key for some of the %zu bytes at %p; release it "
                       "with moor_rdma_release first",
                       size, (void *)base);
    return MOOR_OK;
}
