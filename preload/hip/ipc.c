/* Sharing with other processes and with NICs. The runtime's handles stand for a whole segment, in
 * which the receiver would not find the block. */
#include "preload/core/handles.h"
#include "preload/hip/wait.h"

#include <string.h>

_Static_assert(sizeof(pre_handle) == sizeof(mr_hip_ipc_handle), "it stands for the runtime's");

mr_hip_result hipIpcGetMemHandle(mr_hip_ipc_handle *out, void *pointer)
{
    pre_block block;
    pre_owner owner = pre_hip_find(pointer, &block);
    if (owner == PRE_DRIVERS)
        return RUNTIME(hipIpcGetMemHandle)(out, pointer);
    if (owner != PRE_OURS || block.service != PRE_PLAIN || out == NULL)
        return pre_hip_refuse();
    pre_hip_begin();
    return pre_hip_finish(pre_handle_make(&block, out) ? MR_HIP_SUCCESS : MR_HIP_INVALID_VALUE);
}

/* An import needs nothing that a reset destroys. */
static moor_status import(void **pointer, const pre_handle *given)
{
    pre_block block = {.service = PRE_IMPORT};
    (void)pre_hip_open(pre_hip_current(), &block.device);
    if (block.device == NULL || !pre_device_has_heap(block.device))
        return MOOR_ERR_INVALID;
    moor_status status = pre_import_open(given, &block);
    if (status == MOOR_OK)
        *pointer = (void *)block.base;
    return status;
}

mr_hip_result hipIpcOpenMemHandle(void **pointer, mr_hip_ipc_handle bytes, unsigned flags)
{
    pre_handle given;
    memcpy(&given, &bytes, sizeof given);
    if (!pre_handle_marked(&given) || pre_hip_passes(PRE_CALLER) || pointer == NULL ||
        flags != MR_HIP_IPC_LAZY_PEER)
        return RUNTIME(hipIpcOpenMemHandle)(pointer, bytes, flags);
    if (pre_handle_from_here(&given))
        return pre_hip_refuse();
    pre_hip_begin();
    moor_status status = import(pointer, &given);
    if (status != MOOR_ERR_INVALID)
        return pre_hip_finish(status == MOOR_OK ? MR_HIP_SUCCESS : MR_HIP_INVALID_VALUE);
    pre_hip_clear();
    return RUNTIME(hipIpcOpenMemHandle)(pointer, bytes, flags);
}

mr_hip_result hipIpcCloseMemHandle(void *pointer)
{
    pre_block block;
    pre_owner owner = pre_hip_find(pointer, &block);
    if (owner == PRE_DRIVERS)
        return RUNTIME(hipIpcCloseMemHandle)(pointer);
    if (owner != PRE_OURS || block.service != PRE_IMPORT || block.base != (uintptr_t)pointer)
        return pre_hip_refuse();
    pre_hip_begin();
    mr_hip_result result = pre_hip_wait_for_users(block.device);
    if (result == MR_HIP_SUCCESS && !pre_import_close(block.base))
        result = MR_HIP_INVALID_VALUE;
    return pre_hip_finish(result);
}

/* The call cannot say where in the dma-buf the block lies. */
mr_hip_result hipMemGetHandleForAddressRange(void *handle, void *pointer, size_t size,
                                             mr_hip_range_handle type, unsigned long long flags)
{
    pre_block block;
    if (pre_hip_find(pointer, &block) != PRE_DRIVERS)
        return pre_hip_refuse();
    return RUNTIME(hipMemGetHandleForAddressRange)(handle, pointer, size, type, flags);
}
