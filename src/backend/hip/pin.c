/* Registrations of host memory, and what the runtime knows of an address. */
#include "backend/hip/runtime.h"

int mr_hip_device_node(mr_backend *backend, int device)
{
    mr_hip_scope scope = mr_hip_begin(backend);
    char bus[32] = "";
    return MR_HIP_CALL(&scope, hipDeviceGetPCIBusId, bus, sizeof bus - 1, device)
               ? mr_node_of_bus(bus)
               : -1;
}

static mr_memory_type type_of(const mr_hip *hip, const mr_hip_pointer *pointer)
{
    bool old = !mr_hip_since(hip, 6, 0);
    if (pointer->managed != 0)
        return MR_MEMORY_MANAGED;
    if (pointer->type == (old ? MR_HIP_MEMORY_HOST_5 : MR_HIP_MEMORY_HOST))
        return MR_MEMORY_PINNED;
    if (pointer->type == (old ? MR_HIP_MEMORY_DEVICE_5 : MR_HIP_MEMORY_DEVICE))
        return MR_MEMORY_DEVICE;
    return MR_MEMORY_PAGEABLE;
}

/* The allocation, registration or single mapping that holds the address. */
static mr_pointer_props look_up(mr_hip_scope *scope, uintptr_t address)
{
    static const mr_pointer_props pageable;
    mr_hip_pointer pointer = {0};
    void *base = NULL;
    size_t size = 0;
    /* ROCm 5 calls every address invalid that it does not know, and 6 still NULL. */
    if (!MR_HIP_CALL(scope, hipPointerGetAttributes, &pointer, (void *)address)) {
        (void)mr_hip_ignore(scope, MR_HIP_INVALID_VALUE);
        return pageable;
    }
    mr_memory_type type = type_of(scope->hip, &pointer);
    /* This gives no base for a registration, and the attribute for the size has only 32 bits. */
    if (type != MR_MEMORY_PAGEABLE &&
        MR_HIP_CALL(scope, hipMemGetAddressRange, &base, &size, (void *)address) && base == NULL &&
        type == MR_MEMORY_PINNED)
        MR_HIP_DO(scope, hipPointerGetAttribute, &base, MR_HIP_POINTER_BASE, (void *)address);
    (void)mr_hip_ignore(scope, MR_HIP_NOT_FOUND);
    /* What others have pinned beneath HIP looks like device memory with no base. */
    if (base == NULL || address - (uintptr_t)base >= size)
        return pageable;
    return (mr_pointer_props){type, type == MR_MEMORY_PINNED ? 0 : pointer.device, (uintptr_t)base,
                              .size = size};
}

/* Only a mapping has rights of access. Runtimes before 6.1 map nothing. */
static bool is_mapping(mr_hip_scope *scope, mr_pointer_props props)
{
    mr_hip_location location = {MR_HIP_ON_DEVICE, props.device};
    unsigned long long access;
    if (props.type != MR_MEMORY_DEVICE || !mr_hip_since(scope->hip, 6, 1))
        return false;
    bool found = MR_HIP_CALL(scope, hipMemGetAccess, &access, &location, (void *)props.base);
    (void)mr_hip_ignore(scope, MR_HIP_INVALID_VALUE);
    return found;
}

/* The runtime does not say where a reservation lies, so the run of mappings stands for it. */
static void widen_to_run(mr_hip_scope *scope, mr_pointer_props *props)
{
    for (int below = 0; below < 2; below++) {
        for (;;) {
            mr_pointer_props next =
                look_up(scope, below ? props->base - 1 : props->base + props->size);
            if (next.device != props->device || !is_mapping(scope, next))
                break;
            size_t end = mr_max(props->base + props->size, next.base + next.size);
            props->base = mr_min(props->base, next.base);
            props->size = end - props->base;
        }
    }
}

moor_status mr_hip_pointer_props(mr_backend *backend, uintptr_t address, mr_pointer_props *props)
{
    mr_hip_scope scope = mr_hip_begin(backend);
    mr_pointer_props found = look_up(&scope, address);
    if (is_mapping(&scope, found))
        widen_to_run(&scope, &found);
    else
        found.ipc = found.type == MR_MEMORY_DEVICE;
    MR_TRY(mr_hip_leave(&scope));
    *props = found;
    return MOOR_OK;
}

/* The runtime pins a byte twice without a word, and then finds only the registration that begins
 * nearest below an address. That also shows an overlap at no cost: after registering, the last byte
 * leads back to the first only if no other registration begins between them.
 *
 * There is no pinning for reading only. The flag of that name also ends coherence with the host. */
moor_status mr_hip_host_register(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 bool read_only)
{
    (void)read_only;
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    mr_memory_type first = look_up(&scope, address).type;
    bool taken = first == MR_MEMORY_PINNED;
    if (first == MR_MEMORY_PAGEABLE &&
        MR_HIP_CALL(&scope, hipHostRegister, (void *)address, size,
                    MR_HIP_REGISTER_PORTABLE | MR_HIP_REGISTER_MAPPED)) {
        mr_hip_scope check = mr_hip_begin(backend);
        taken =
            look_up(&check, address + size - 1).base != address && check.result == MR_HIP_SUCCESS;
        if (taken)
            MR_HIP_DO(&scope, hipHostUnregister, (void *)address);
    }
    taken |= mr_hip_ignore(&scope, MR_HIP_ALREADY_REGISTERED);
    MR_TRY(mr_hip_leave(&scope));
    if (taken)
        return mr_fail(MOOR_ERR_OVERLAP, "some of the %zu bytes at %p are pinned already (%d)",
                       size, (void *)address, MR_HIP_ALREADY_REGISTERED);
    if (first != MR_MEMORY_PAGEABLE)
        return mr_fail(MOOR_ERR_DRIVER, "hipHostRegister cannot take %p, which is a device's",
                       (void *)address);
    return MOOR_OK;
}

moor_status mr_hip_host_unregister(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    (void)size;
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    MR_HIP_DO(&scope, hipHostUnregister, (void *)address);
    return mr_hip_leave_teardown(&scope);
}

moor_status mr_hip_host_alias(mr_backend *backend, int device, uintptr_t address, uintptr_t *alias)
{
    mr_hip_scope scope = mr_hip_enter(backend, device);
    void *found = NULL;
    if (MR_HIP_CALL(&scope, hipHostGetDevicePointer, &found, (void *)address, 0))
        *alias = (uintptr_t)found;
    return mr_hip_leave(&scope);
}
