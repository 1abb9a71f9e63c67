/* Registrations of host memory, and what the driver knows of an address. */
#include "backend/cuda/driver.h"
#include "backend/vendor.h"

int mr_cuda_device_node(mr_backend *backend, int device)
{
    const mr_cuda *cuda = (const mr_cuda *)backend;
    char bus[32] = "";
    if (cuda->api.cuDeviceGetPCIBusId(bus, sizeof bus - 1, cuda->handles[device]) != MR_CU_SUCCESS)
        return -1;
    return mr_node_of_bus(bus);
}

/* The driver answers this for the current context's device. The owner's is one that exists. */
static bool is_read_only(mr_cuda_scope *scope, mr_cu_context owner, uintptr_t address)
{
    mr_cu_pointer_attribute attribute = MR_CU_POINTER_ACCESS;
    unsigned access = 0;
    void *answer = &access;
    if (owner == NULL)
        return false;
    scope->pushed = MR_CUDA_CALL(scope, cuCtxPushCurrent_v2, owner);
    MR_CUDA_DO(scope, cuPointerGetAttributes, 1, &attribute, &answer, address);
    return access == MR_CU_POINTER_READ_ONLY;
}

moor_status mr_cuda_pointer_props(mr_backend *backend, uintptr_t address, mr_pointer_props *props)
{
    unsigned type = 0;
    unsigned managed = 0;
    int device = 0;
    mr_cu_address base = 0;
    size_t size = 0;
    mr_cu_context owner = NULL;
    unsigned ipc = 0;
    mr_cu_pointer_attribute attributes[] = {
        MR_CU_POINTER_TYPE,    MR_CU_POINTER_DEVICE, MR_CU_POINTER_BASE,   MR_CU_POINTER_SIZE,
        MR_CU_POINTER_CONTEXT, MR_CU_POINTER_IPC,    MR_CU_POINTER_MANAGED};
    void *answers[] = {&type, &device, &base, &size, &owner, &ipc, &managed};
    mr_pointer_props found = {0};
    mr_cuda_scope scope = mr_cuda_begin(backend);
    /* Unlike the call for one attribute, this one succeeds on an address it does not know. */
    MR_CUDA_DO(&scope, cuPointerGetAttributes, MR_COUNT(attributes), attributes, answers, address);
    if (managed != 0)
        found = (mr_pointer_props){MR_MEMORY_MANAGED, device > 0 ? device : 0, base, .size = size};
    else if (type == MR_CU_MEMORY_HOST)
        found = (mr_pointer_props){MR_MEMORY_PINNED, 0, base, size,
                                   .read_only = is_read_only(&scope, owner, address)};
    else if (type != 0)
        found = (mr_pointer_props){MR_MEMORY_DEVICE, device, base, size, .ipc = ipc != 0};
    MR_TRY(mr_cuda_leave(&scope));
    *props = found;
    return MOOR_OK;
}

static bool is_pinned(mr_backend *backend, uintptr_t address)
{
    mr_pointer_props props;
    return mr_cuda_pointer_props(backend, address, &props) == MOOR_OK &&
           props.type == MR_MEMORY_PINNED;
}

moor_status mr_cuda_host_register(mr_backend *backend, int device, uintptr_t address, size_t size,
                                  bool read_only)
{
    unsigned flags = MR_CU_REGISTER_PORTABLE | MR_CU_REGISTER_MAPPED;
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuMemHostRegister_v2, (void *)address, size,
               read_only ? flags | MR_CU_REGISTER_READ_ONLY : flags);
    /* A range that starts in the driver's own pinned memory is merely called invalid. */
    bool taken = scope.result == MR_CU_ALREADY_REGISTERED ||
                 (scope.result == MR_CU_INVALID_VALUE && is_pinned(backend, address));
    moor_status status = mr_cuda_leave(&scope);
    return taken ? MOOR_ERR_OVERLAP : status;
}

moor_status mr_cuda_host_unregister(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    (void)size;
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuMemHostUnregister, (void *)address);
    return mr_cuda_leave_teardown(&scope);
}

moor_status mr_cuda_host_alias(mr_backend *backend, int device, uintptr_t address, uintptr_t *alias)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_address found = 0;
    if (MR_CUDA_CALL(&scope, cuMemHostGetDevicePointer_v2, &found, (void *)address, 0))
        *alias = found;
    return mr_cuda_leave(&scope);
}
