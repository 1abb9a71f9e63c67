/* Pages and allocations across processes, and for network cards. */
#include "backend/hip/runtime.h"

#include <fcntl.h>
#include <string.h>

_Static_assert(sizeof(mr_hip_ipc_handle) == sizeof(mr_ipc_handle), "the handle is kept whole");

static mr_page_file kept_from_children(int fd, uint64_t offset)
{
    (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
    return (mr_page_file){fd, offset};
}

moor_status mr_hip_page_export(mr_backend *backend, int device, mr_page_handle page,
                               mr_page_file *file)
{
    mr_hip_visit visit = mr_hip_enter_relaxed(backend, device);
    int fd = -1;
    if (MR_HIP_CALL(&visit, hipMemExportToShareableHandle, &fd, (mr_hip_page)(uintptr_t)page,
                    MR_HIP_HANDLE_FD, 0))
        *file = kept_from_children(fd, 0);
    return mr_hip_leave(&visit);
}

moor_status mr_hip_page_import(mr_backend *backend, int device, mr_page_file file, size_t size,
                               mr_page_handle *page)
{
    (void)size;
    const mr_hip *hip = (const mr_hip *)backend;
    if (hip->devices[device].facts.granularity == 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "this HIP runtime maps no pages on device %d", device);
    /* ROCm 7.1 changed this from the descriptor's address to its value. */
    void *descriptor = mr_hip_since(hip, 7, 1) ? (void *)(intptr_t)file.fd : &file.fd;
    mr_hip_visit visit = mr_hip_enter_relaxed(backend, device);
    mr_hip_page imported = NULL;
    if (MR_HIP_CALL(&visit, hipMemImportFromShareableHandle, &imported, descriptor,
                    MR_HIP_HANDLE_FD))
        *page = (uintptr_t)imported;
    return mr_hip_leave(&visit);
}

moor_status mr_hip_ipc_export(mr_backend *backend, int device, uintptr_t address,
                              mr_ipc_handle *handle)
{
    mr_hip_visit visit = mr_hip_enter_relaxed(backend, device);
    mr_hip_ipc_handle made = {0};
    MR_HIP_DO(&visit, hipIpcGetMemHandle, &made, (void *)address);
    MR_TRY(mr_hip_leave(&visit));
    memcpy(handle, &made, sizeof made);
    return MOOR_OK;
}

moor_status mr_hip_ipc_open(mr_backend *backend, int device, const mr_ipc_handle *handle,
                            uintptr_t *address)
{
    mr_hip_visit visit = mr_hip_enter_relaxed(backend, device);
    unsigned flag = mr_hip_since(visit.hip, 6, 0) ? MR_HIP_IPC_LAZY_PEER : MR_HIP_IPC_LAZY_PEER_5;
    mr_hip_ipc_handle given;
    void *start = NULL;
    memcpy(&given, handle, sizeof given);
    if (MR_HIP_CALL(&visit, hipIpcOpenMemHandle, &start, given, flag))
        *address = (uintptr_t)start;
    return mr_hip_leave(&visit);
}

moor_status mr_hip_ipc_close(mr_backend *backend, int device, uintptr_t address)
{
    mr_hip_visit visit = mr_hip_enter_relaxed(backend, device);
    MR_HIP_DO(&visit, hipIpcCloseMemHandle, (void *)address);
    return mr_hip_leave_teardown(&visit);
}

/* A dma-buf of AMD's is one allocation, so mapped pages have none. */
moor_status mr_hip_dmabuf_export(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 mr_page_file *file)
{
    (void)device;
    mr_hsa_dmabuf_export *export = ((const mr_hip *)backend)->api.hsa_amd_portable_export_dmabuf;
    mr_pointer_facts facts;
    int fd = -1;
    uint64_t offset = 0;
    if (export == NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "a dma-buf needs ROCm 5.6 or later");
    MR_TRY(mr_hip_pointer_facts(backend, address, &facts));
    if (!facts.ipc)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "on hip, only the device memory of a pool that is not paged has a dma-buf");
    unsigned result = export((void *)address, size, &fd, &offset);
    if (result != 0)
        return mr_fail(result == MR_HSA_OUT_OF_RESOURCES ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_DRIVER,
                       "hsa_amd_portable_export_dmabuf failed (%#x)", result);
    *file = kept_from_children(fd, offset);
    return MOOR_OK;
}
