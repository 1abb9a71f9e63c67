/* Pages and allocations across processes. Relaxed, like the rest of memory's calls. */
#include "backend/cuda/driver.h"

#include <fcntl.h>
#include <string.h>

_Static_assert(sizeof(mr_cu_ipc_handle) == sizeof(mr_ipc_handle), "the handle is kept whole");

uint8_t mr_cuda_probe_shares(mr_cuda_scope *scope, mr_cu_device handle)
{
    return (uint8_t)((mr_cuda_has(scope, handle, MR_CU_HAS_FD_HANDLES) ? MR_SHARES_PAGES : 0) |
                     (mr_cuda_has(scope, handle, MR_CU_HAS_IPC) ? MR_SHARES_IPC : 0) |
                     (mr_cuda_has(scope, handle, MR_CU_HAS_DMABUF) ? MR_SHARES_ANY_DMABUF : 0));
}

moor_status mr_cuda_page_export(mr_backend *backend, int device, mr_page_handle page,
                                mr_page_file *file)
{
    const mr_cuda_device *state = &((mr_cuda *)backend)->devices[device];
    int fd = -1;
    if ((MR_LOAD(state->granted) & MR_CUDA_PAGE_SHAREABLE) == 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "the driver gives device %d no pages to share; use a segmented pool",
                       device);
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (MR_CUDA_CALL(&scope, cuMemExportToShareableHandle, &fd, page, MR_CU_HANDLE_FD, 0)) {
        (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
        *file = (mr_page_file){.fd = fd};
    }
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_page_import(mr_backend *backend, int device, mr_page_file file, size_t size,
                                mr_page_handle *page)
{
    (void)size;
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_page imported = 0;
    if (MR_CUDA_CALL(&scope, cuMemImportFromShareableHandle, &imported, (void *)(intptr_t)file.fd,
                     MR_CU_HANDLE_FD))
        *page = imported;
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_ipc_export(mr_backend *backend, int device, uintptr_t address,
                               mr_ipc_handle *handle)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_ipc_handle theirs = {0};
    if (MR_CUDA_CALL(&scope, cuIpcGetMemHandle, &theirs, address))
        memcpy(handle, &theirs, sizeof theirs);
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_ipc_open(mr_backend *backend, int device, const mr_ipc_handle *handle,
                             uintptr_t *address)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_ipc_handle theirs;
    mr_cu_address start = 0;
    memcpy(&theirs, handle, sizeof theirs);
    if (MR_CUDA_CALL(&scope, cuIpcOpenMemHandle_v2, &start, theirs, MR_CU_IPC_LAZY_PEER))
        *address = start;
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_ipc_close(mr_backend *backend, int device, uintptr_t address)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuIpcCloseMemHandle, address);
    return mr_cuda_leave_teardown(&scope);
}

moor_status mr_cuda_dmabuf_export(mr_backend *backend, int device, uintptr_t address, size_t size,
                                  mr_page_file *file)
{
    int fd = -1;
    if ((MR_LOAD(backend->shares[device]) & MR_SHARES_DMABUF) == 0)
        return mr_fail(
            MOOR_ERR_UNSUPPORTED,
            "the driver has no dma-buf for device %d; that needs its open kernel modules", device);
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (MR_CUDA_CALL(&scope, cuMemGetHandleForAddressRange, &fd, address, size, MR_CU_RANGE_DMABUF,
                     0)) {
        (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
        *file = (mr_page_file){.fd = fd};
    }
    /* In a container, the attribute can promise what the driver then refuses. */
    bool refused = scope.result == MR_CU_NOT_SUPPORTED || scope.result == MR_CU_NOT_PERMITTED;
    moor_status status = mr_cuda_leave(&scope);
    return refused ? MOOR_ERR_UNSUPPORTED : status;
}
