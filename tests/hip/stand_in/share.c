/* Export and import, within the one model. A real runtime would not open its own IPC handles. */
#include "inside.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>

/* The runtime's descriptors pass to children. */
static int inheritable(mr_page_file file)
{
    (void)fcntl(file.fd, F_SETFD, 0);
    return file.fd;
}

mr_hip_result hipMemExportToShareableHandle(void *fd, mr_hip_page page, mr_hip_handle_type type,
                                            unsigned long long flags)
{
    int device;
    mr_page_file file;
    REQUIRE(enter_unsafe(__func__, &device));
    if (type != MR_HIP_HANDLE_FD || flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "of a type not modelled, or with flags");
    REQUIRE(FORWARD(page_export, device, (uintptr_t)page, &file));
    *(int *)fd = is_release(7, 14) ? held_descriptor(page, file.fd) : inheritable(file);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemImportFromShareableHandle(mr_hip_page *page, void *fd, mr_hip_handle_type type)
{
    int device;
    mr_page_handle handle;
    REQUIRE(enter_unsafe(__func__, &device));
    mr_page_file file = {.fd = (int)(uintptr_t)fd};
    bool by_value = since(7, 1) || quirks.import_by_value;
    if (type != MR_HIP_HANDLE_FD || (!by_value && (uintptr_t)fd <= INT_MAX))
        return BREACH(MR_HIP_INVALID_VALUE,
                      "of another type, or with a value that it would crash on");
    if (!by_value)
        memcpy(&file.fd, fd, sizeof file.fd);
    REQUIRE(FORWARD(page_import, device, file, 0, &handle));
    *page = (mr_hip_page)(uintptr_t)handle;
    if (is_release(7, 14) && quirks.import != NEEDS_NO_NUMBER)
        note_page(*page, file.fd, true);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipIpcGetMemHandle(mr_hip_ipc_handle *handle, void *pointer)
{
    int device;
    mr_ipc_handle made;
    REQUIRE(enter_unsafe(__func__, &device));
    mr_pointer_props props = mr_sim_peek_pointer(MODEL, (uintptr_t)pointer).props;
    if (!props.ipc)
        return refuse(MR_HIP_INVALID_VALUE);
    REQUIRE(FORWARD(ipc_export, device, props.base, &made));
    memcpy(handle, &made, sizeof made);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipIpcOpenMemHandle(void **pointer, mr_hip_ipc_handle handle, unsigned flags)
{
    int device;
    mr_ipc_handle given;
    uintptr_t address;
    REQUIRE(enter_unsafe(__func__, &device));
    if (flags != (since(6, 0) ? MR_HIP_IPC_LAZY_PEER : MR_HIP_IPC_LAZY_PEER_5))
        return BREACH(MR_HIP_INVALID_VALUE, "with another version's flag");
    memcpy(&given, &handle, sizeof given);
    REQUIRE(FORWARD(ipc_open, device, &given, &address));
    *pointer = (void *)address;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipIpcCloseMemHandle(void *pointer)
{
    int device;
    REQUIRE(enter_unsafe(__func__, &device));
    REQUIRE(wait_for_device(__func__, device));
    return FORWARD(ipc_close, device, (uintptr_t)pointer);
}

/* The dma-buf is the whole allocation. */
unsigned hsa_amd_portable_export_dmabuf(const void *pointer, size_t size, int *fd, uint64_t *offset)
{
    mr_page_file file;
    mr_sim_pointer found = mr_sim_peek_pointer(MODEL, (uintptr_t)pointer);
    if (found.mapped || found.props.type != MR_MEMORY_DEVICE)
        return stand_in_breach(MR_HIP_INVALID_VALUE, __func__, "of what is no allocation");
    *offset = (uintptr_t)pointer - found.start;
    moor_status status = MODEL_OP(dmabuf_export, found.device, found.start, *offset + size, &file);
    if (status != MOOR_OK)
        return status == MOOR_ERR_OUT_OF_MEMORY ? MR_HSA_OUT_OF_RESOURCES : MR_HIP_UNKNOWN;
    *fd = inheritable(file);
    return 0;
}
