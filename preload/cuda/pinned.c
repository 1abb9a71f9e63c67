/* Pinned allocations. To the driver they are registered memory, so the calls that would tell the
 * two apart are answered here. */
#include "preload/core/callers.h"
#include "preload/cuda/serve.h"

#define SERVED_FLAGS ((unsigned)MR_CU_HOST_PORTABLE | MR_CU_HOST_MAPPED)

static pre_outcome allocate(void **pointer, size_t size, unsigned flags, const void *caller)
{
    pre_block block = {.size = pointer != NULL ? size : 0, .service = PRE_PINNED, .flags = flags};
    if ((flags & ~SERVED_FLAGS) != 0)
        return PRE_LEFT("it was write-combined");
    pre_outcome outcome = pre_serve(&block, NULL, NULL, caller);
    if (pointer != NULL && pre_served(outcome))
        *pointer = (void *)block.base;
    return outcome;
}

mr_cu_result cuMemAllocHost_v2(void **pointer, size_t size)
{
    pre_outcome outcome = allocate(pointer, size, 0, PRE_CALLER);
    return PRE_OR_DRIVER(outcome, cuMemAllocHost_v2, pointer, size);
}

mr_cu_result cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    pre_outcome outcome = allocate(pointer, size, flags, PRE_CALLER);
    return PRE_OR_DRIVER(outcome, cuMemHostAlloc, pointer, size, flags);
}

mr_cu_result cuMemFreeHost(void *pointer)
{
    pre_block block;
    pre_owner owner = pre_block_find((uintptr_t)pointer, &block);
    if (owner == PRE_DRIVERS)
        return DRIVER(cuMemFreeHost)(pointer);
    if (owner != PRE_OURS || block.service != PRE_PINNED || block.base != (uintptr_t)pointer)
        return MR_CU_INVALID_VALUE;
    return pre_free_waiting(&block);
}

/* With unified addressing, the driver maps all pinned memory. */
mr_cu_result cuMemHostGetFlags(unsigned *flags, void *pointer)
{
    pre_block block;
    pre_owner owner = pre_block_find((uintptr_t)pointer, &block);
    if (owner == PRE_DRIVERS)
        return DRIVER(cuMemHostGetFlags)(flags, pointer);
    if (owner != PRE_OURS || block.service != PRE_PINNED || flags == NULL)
        return MR_CU_INVALID_VALUE;
    *flags = (block.flags & SERVED_FLAGS) | MR_CU_HOST_MAPPED;
    return MR_CU_SUCCESS;
}

static bool is_ours(void *pointer)
{
    pre_block block;
    return pre_block_find((uintptr_t)pointer, &block) != PRE_DRIVERS;
}

mr_cu_result cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags)
{
    if (is_ours(pointer))
        return MR_CU_INVALID_VALUE;
    return PRE_RETRYING(DRIVER(cuMemHostRegister_v2)(pointer, size, flags));
}

mr_cu_result cuMemHostUnregister(void *pointer)
{
    return is_ours(pointer) ? MR_CU_INVALID_VALUE : DRIVER(cuMemHostUnregister)(pointer);
}
