/* cuMemAlloc, cuMemAllocPitch and cuMemFree. Arguments that the driver would refuse go to it. */
#include "preload/core/callers.h"
#include "preload/cuda/serve.h"

#include <limits.h>

static pre_outcome allocate(mr_cu_address *address, size_t size, const void *caller)
{
    pre_block block = {.size = address != NULL ? size : 0, .service = PRE_PLAIN};
    pre_outcome outcome = pre_serve(&block, NULL, NULL, caller);
    if (address != NULL && pre_served(outcome))
        *address = block.base;
    return outcome;
}

mr_cu_result cuMemAlloc_v2(mr_cu_address *address, size_t size)
{
    pre_outcome outcome = allocate(address, size, PRE_CALLER);
    return PRE_OR_DRIVER(outcome, cuMemAlloc_v2, address, size);
}

mr_cu_result cuMemAllocPitch_v2(mr_cu_address *address, size_t *pitch, size_t width, size_t height,
                                unsigned element)
{
    size_t padded = (width + PRE_ALIGNMENT - 1) & ~(PRE_ALIGNMENT - 1);
    size_t size;
    if (pitch == NULL || padded > INT_MAX || (element != 4 && element != 8 && element != 16) ||
        __builtin_mul_overflow(padded, height, &size))
        size = 0;
    pre_outcome outcome = allocate(address, size, PRE_CALLER);
    if (pitch != NULL && pre_served(outcome))
        *pitch = padded;
    return PRE_OR_DRIVER(outcome, cuMemAllocPitch_v2, address, pitch, width, height, element);
}

mr_cu_result cuMemFree_v2(mr_cu_address address)
{
    pre_block block;
    pre_owner owner = pre_block_find(address, &block);
    if (owner == PRE_DRIVERS)
        return DRIVER(cuMemFree_v2)(address);
    if (!pre_frees_device_block(owner, &block, address))
        return MR_CU_INVALID_VALUE;
    if (block.service == PRE_PLAIN || block.device->state == PRE_RETIRED)
        return pre_free_waiting(&block);
    /* The caller vouches for the work on a stream-ordered block, and the driver does not wait. */
    return pre_block_free(&block, MOOR_STREAM_IDLE) == MOOR_OK ? MR_CU_SUCCESS
                                                               : MR_CU_INVALID_VALUE;
}
