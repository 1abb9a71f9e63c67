/* Export and import, within the one model. A real driver would not open its own IPC handles. */
#include "inside.h"

#include <string.h>

mr_cu_result cuMemExportToShareableHandle(void *fd, mr_cu_page page, mr_cu_handle_type type,
                                          unsigned long long flags)
{
    int device;
    mr_page_file file;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (type != MR_CU_HANDLE_FD || flags != 0 || !moorage_stand_in.last_page_shareable)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "of a type that the page lacks");
    REQUIRE(FORWARD(page_export, device, page, &file));
    *(int *)fd = file.fd;
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemImportFromShareableHandle(mr_cu_page *page, void *fd, mr_cu_handle_type type)
{
    int device;
    mr_page_handle handle;
    mr_page_file file = {.fd = (int)(intptr_t)fd};
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (type != MR_CU_HANDLE_FD)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "of a type not modelled");
    REQUIRE(FORWARD(page_import, device, file, 0, &handle));
    *page = handle;
    return MR_CU_SUCCESS;
}

mr_cu_result cuIpcGetMemHandle(mr_cu_ipc_handle *handle, mr_cu_address pointer)
{
    int device;
    mr_ipc_handle made;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    /* Any address names its whole allocation. A caller cannot know which ones are refused. */
    mr_pointer_props props = mr_sim_peek_pointer(MODEL, pointer).props;
    if (!props.ipc)
        return MR_CU_INVALID_VALUE;
    if (moorage_stand_in.quirks.refuse_ipc)
        return MR_CU_NOT_SUPPORTED;
    REQUIRE(FORWARD(ipc_export, device, props.base, &made));
    memcpy(handle, &made, sizeof made);
    return MR_CU_SUCCESS;
}

mr_cu_result cuIpcOpenMemHandle_v2(mr_cu_address *pointer, mr_cu_ipc_handle handle, unsigned flags)
{
    int device;
    mr_ipc_handle given;
    uintptr_t address;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    if (flags != MR_CU_IPC_LAZY_PEER)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "without its one flag");
    memcpy(&given, &handle, sizeof given);
    REQUIRE(FORWARD(ipc_open, device, &given, &address));
    *pointer = address;
    return MR_CU_SUCCESS;
}

mr_cu_result cuIpcCloseMemHandle(mr_cu_address pointer)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    return FORWARD(ipc_close, device, pointer);
}

mr_cu_result cuMemGetHandleForAddressRange(void *fd, mr_cu_address start, size_t size,
                                           mr_cu_range_handle_type type, unsigned long long flags)
{
    int device;
    mr_page_file file;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    if (type != MR_CU_RANGE_DMABUF || flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with options not modelled");
    if (moorage_stand_in.quirks.refuse_dmabuf)
        return MR_CU_NOT_SUPPORTED;
    REQUIRE(FORWARD(dmabuf_export, device, start, size, &file));
    *(int *)fd = file.fd;
    return MR_CU_SUCCESS;
}
