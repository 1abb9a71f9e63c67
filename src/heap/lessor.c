#include "heap/lessor.h"

#include "base/status.h"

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
