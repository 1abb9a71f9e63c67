/* Pages and allocations across processes, and for NICs. */
#include "backend/hip/runtime.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(mr_hip_ipc_handle) == sizeof(mr_ipc_handle), "the handle is kept whole");

static mr_page_file kept_from_children(int fd, uint64_t offset)
{
    (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
    return (mr_page_file){fd, offset};
}

/* The digits of its PCI address, which are the same in every process. Never 0. */
static uint64_t name_of_device(mr_hip_scope *scope, int device)
{
    char bus[32] = "";
    uint64_t name = 1;
    MR_HIP_DO(scope, hipDeviceGetPCIBusId, bus, sizeof bus - 1, device);
    for (const char *at = bus; *at != '\0'; at++) {
        if (isxdigit((unsigned char)*at))
            name = name << 4 | strtoul((char[]){*at, '\0'}, NULL, 16);
    }
    return name;
}

static bool export_page(mr_hip_scope *scope, mr_page_handle page, int *fd)
{
    return MR_HIP_CALL(scope, hipMemExportToShareableHandle, fd, (mr_hip_page)(uintptr_t)page,
                       MR_HIP_HANDLE_FD, 0);
}

/* A page fills its descriptor. So the offset is free to name the only device that may import it,
 * where there is such a rule. */
moor_status mr_hip_page_export(mr_backend *backend, int device, mr_page_handle page,
                               mr_page_file *file)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    uint64_t only = mr_hip_peers_spoil_pages(scope.hip) ? name_of_device(&scope, device) : 0;
    int fd = -1;
    int again = -1;
    /* Builds of 7.14 give out a descriptor that they go on using, and so the same one twice. */
    if (export_page(&scope, page, &fd) && mr_hip_holds_descriptors(scope.hip)) {
        if (!export_page(&scope, page, &again))
            (void)close(fd); /* only a new one can fail to come */
        else if (again == fd)
            fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        else
            (void)close(again);
    }
    MR_TRY(mr_hip_leave(&scope));
    if (fd < 0)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, MR_HIP_NO_DESCRIPTOR);
    *file = kept_from_children(fd, only);
    return MOOR_OK;
}

moor_status mr_hip_page_import(mr_backend *backend, int device, mr_page_file file, size_t size,
                               mr_page_handle *page)
{
    (void)size;
    mr_hip *hip = (mr_hip *)backend;
    if (hip->devices[device].props.granularity == 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "this HIP runtime maps no pages on device %d", device);
    mr_hip_scope scope = mr_hip_begin(backend);
    bool allowed = file.offset == 0 || file.offset == name_of_device(&scope, device);
    MR_TRY(mr_hip_leave(&scope));
    return allowed ? mr_hip_import(hip, device, file.fd, page)
                   : mr_fail(MOOR_ERR_UNSUPPORTED, MR_HIP_NO_PAGED_PEERS);
}

moor_status mr_hip_ipc_export(mr_backend *backend, int device, uintptr_t address,
                              mr_ipc_handle *handle)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    mr_hip_ipc_handle made = {0};
    MR_HIP_DO(&scope, hipIpcGetMemHandle, &made, (void *)address);
    MR_TRY(mr_hip_leave(&scope));
    memcpy(handle, &made, sizeof made);
    return MOOR_OK;
}

moor_status mr_hip_ipc_open(mr_backend *backend, int device, const mr_ipc_handle *handle,
                            uintptr_t *address)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    unsigned flag = mr_hip_since(scope.hip, 6, 0) ? MR_HIP_IPC_LAZY_PEER : MR_HIP_IPC_LAZY_PEER_5;
    mr_hip_ipc_handle given;
    void *start = NULL;
    memcpy(&given, handle, sizeof given);
    if (MR_HIP_CALL(&scope, hipIpcOpenMemHandle, &start, given, flag))
        *address = (uintptr_t)start;
    return mr_hip_leave(&scope);
}

moor_status mr_hip_ipc_close(mr_backend *backend, int device, uintptr_t address)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    MR_HIP_DO(&scope, hipIpcCloseMemHandle, (void *)address);
    return mr_hip_leave_teardown(&scope);
}

/* A dma-buf of AMD's is one allocation, so mapped pages have none. */
moor_status mr_hip_dmabuf_export(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 mr_page_file *file)
{
    (void)device;
    mr_hsa_dmabuf_export *export = ((const mr_hip *)backend)->api.hsa_amd_portable_export_dmabuf;
    mr_pointer_props props;
    int fd = -1;
    uint64_t offset = 0;
    if (export == NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "a dma-buf needs ROCm 5.6 or later");
    MR_TRY(mr_hip_pointer_props(backend, address, &props));
    if (!props.ipc)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "on hip, only the device memory of a pool that is not paged has a dma-buf");
    unsigned result = export((void *)address, size, &fd, &offset);
    if (result != 0)
        return mr_fail(result == MR_HSA_OUT_OF_RESOURCES ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_DRIVER,
                       "hsa_amd_portable_export_dmabuf failed (%#x)", result);
    *file = kept_from_children(fd, offset);
    return MOOR_OK;
}
