/* Classic IPC, which the driver refuses for mapped pages. */
#include "preload/core/handles.h"
#include "preload/cuda/peers.h"
#include "preload/cuda/serve.h"

#include <string.h>

_Static_assert(sizeof(pre_handle) == sizeof(mr_cu_ipc_handle), "it stands for the driver's");

static mr_cu_result result_of(moor_status status)
{
    if (status == MOOR_ERR_OUT_OF_MEMORY)
        return MR_CU_OUT_OF_MEMORY;
    if (status == MOOR_ERR_INVALID)
        return MR_CU_INVALID_VALUE;
    return status == MOOR_ERR_NOT_PEER ? MR_CU_PEER_UNSUPPORTED : MR_CU_INVALID_HANDLE;
}

mr_cu_result cuIpcGetMemHandle(mr_cu_ipc_handle *out, mr_cu_address address)
{
    pre_block block;
    pre_owner owner = pre_block_find(address, &block);
    if (owner == PRE_DRIVERS)
        return DRIVER(cuIpcGetMemHandle)(out, address);
    if (owner == PRE_VACANT || block.service != PRE_PLAIN || out == NULL)
        return MR_CU_INVALID_VALUE;
    return pre_handle_make(&block, out) ? MR_CU_SUCCESS : MR_CU_NOT_SUPPORTED;
}

static mr_cu_result import(mr_cu_address *address, const pre_handle *given)
{
    mr_cu_device index = -1;
    mr_cu_result result = DRIVER(cuCtxGetDevice)(&index);
    if (result != MR_CU_SUCCESS)
        return result;
    if (pre_handle_from_here(given))
        return MR_CU_INVALID_CONTEXT;
    pre_block block = {.service = PRE_IMPORT, .device = pre_device_at(index)};
    /* An import needs nothing that a reset destroys. */
    if (block.device == NULL ||
        !(pre_device_open(block.device) || pre_device_has_heap(block.device)))
        return MR_CU_NOT_SUPPORTED;
    moor_status status = pre_import_open(given, &block);
    if (status != MOOR_OK)
        return result_of(status);
    pre_peers_grant_import(block.device, (void *)block.base);
    *address = block.base;
    return MR_CU_SUCCESS;
}

static mr_cu_result open_handle(__typeof__(cuIpcOpenMemHandle) *call, mr_cu_address *address,
                                mr_cu_ipc_handle bytes, unsigned flags)
{
    pre_handle given;
    memcpy(&given, &bytes, sizeof given);
    if (!pre_handle_marked(&given))
        return call(address, bytes, flags);
    if (address == NULL || (flags & ~(unsigned)MR_CU_IPC_LAZY_PEER) != 0)
        return MR_CU_INVALID_VALUE;
    /* One of the driver's may begin with the mark, and is then no ticket. */
    mr_cu_result result = import(address, &given);
    return result == MR_CU_INVALID_VALUE ? call(address, bytes, flags) : result;
}

mr_cu_result cuIpcOpenMemHandle(mr_cu_address *address, mr_cu_ipc_handle bytes, unsigned flags)
{
    return open_handle(DRIVER(cuIpcOpenMemHandle), address, bytes, flags);
}

mr_cu_result cuIpcOpenMemHandle_v2(mr_cu_address *address, mr_cu_ipc_handle bytes, unsigned flags)
{
    return open_handle(DRIVER(cuIpcOpenMemHandle_v2), address, bytes, flags);
}

mr_cu_result cuIpcCloseMemHandle(mr_cu_address address)
{
    pre_block block;
    pre_owner owner = pre_block_find(address, &block);
    if (owner == PRE_DRIVERS)
        return DRIVER(cuIpcCloseMemHandle)(address);
    if (owner != PRE_OURS || block.service != PRE_IMPORT || block.base != address)
        return MR_CU_INVALID_VALUE;
    mr_cu_result result = pre_wait_for_users(block.device);
    if (result == MR_CU_SUCCESS && !pre_import_close(address))
        return MR_CU_INVALID_VALUE;
    return result;
}
