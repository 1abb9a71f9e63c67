/* Registrations, and questions about addresses. */
#include "inside.h"

#include <stdio.h>

mr_cu_result cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags)
{
    int device;
    uintptr_t address = (uintptr_t)pointer;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    /* The model lets every device's kernels use pinned memory, which only these flags promise. */
    if ((flags & ~(unsigned)MR_CU_REGISTER_READ_ONLY) !=
        (MR_CU_REGISTER_PORTABLE | MR_CU_REGISTER_MAPPED))
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "that is not portable and mapped");
    mr_cu_result result = stand_in_invalid(
        FORWARD(host_register, device, address, size, (flags & MR_CU_REGISTER_READ_ONLY) != 0));
    if (result == MR_CU_ALREADY_REGISTERED && !mr_sim_peek_pointer(MODEL, address).registered &&
        mr_sim_size_at(MODEL, address) != 0)
        return MR_CU_INVALID_VALUE;
    return result;
}

mr_cu_result cuMemHostUnregister(void *pointer)
{
    int device;
    uintptr_t address = (uintptr_t)pointer;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    size_t size = mr_sim_size_at(MODEL, address);
    if (size == 0)
        return stand_in_breach(MR_CU_NOT_REGISTERED, __func__, "of pageable memory");
    return stand_in_invalid(FORWARD(host_unregister, device, address, size));
}

mr_cu_result cuMemHostGetDevicePointer_v2(mr_cu_address *alias, void *pointer, unsigned flags)
{
    int device;
    uintptr_t address;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with flags");
    REQUIRE(stand_in_invalid(FORWARD(host_alias, device, (uintptr_t)pointer, &address)));
    *alias = address;
    return MR_CU_SUCCESS;
}

static mr_cu_result answer(const mr_pointer_props *props, int owner,
                           mr_cu_pointer_attribute attribute, void *value)
{
    static const unsigned types[] = {[MR_MEMORY_PINNED] = MR_CU_MEMORY_HOST,
                                     [MR_MEMORY_DEVICE] = MR_CU_MEMORY_DEVICE,
                                     [MR_MEMORY_MANAGED] = MR_CU_MEMORY_DEVICE};
    bool known = props->type != MR_MEMORY_PAGEABLE;
    switch (attribute) {
    case MR_CU_POINTER_TYPE:
        *(unsigned *)value = types[props->type];
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_MANAGED:
        *(unsigned *)value = props->type == MR_MEMORY_MANAGED;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_DEVICE:
        *(int *)value = known ? owner : -2;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_IPC:
        *(unsigned *)value = props->ipc;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_BASE:
        *(mr_cu_address *)value = props->base;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_SIZE:
        *(size_t *)value = props->size;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_CONTEXT:
        *(mr_cu_context *)value = known ? stand_in_context_of(owner) : NULL;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_SYNC_MEMOPS:
        *(unsigned *)value = 0;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_BUFFER_ID:
        *(unsigned long long *)value = props->base;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_POOL:
        *(mr_cu_pool *)value = NULL;
        return MR_CU_SUCCESS;
    case MR_CU_POINTER_ACCESS:
        *(unsigned *)value = props->read_only ? MR_CU_POINTER_READ_ONLY : MR_CU_READ_WRITE;
        return stand_in_enter_context("a query for access", &owner);
    default:
        return stand_in_breach(MR_CU_INVALID_VALUE, "a pointer's attribute", "is not modelled");
    }
}

mr_cu_result cuPointerGetAttributes(unsigned count, mr_cu_pointer_attribute *attributes,
                                    void **values, mr_cu_address address)
{
    REQUIRE(stand_in_enter());
    mr_sim_pointer found = mr_sim_peek_pointer(MODEL, address);
    /* The backend asks about access in a second call, which is part of the same operation. */
    if (count > 1)
        REQUIRE(FORWARD(pointer_props, address, &found.props));
    for (unsigned i = 0; i < count; i++)
        REQUIRE(answer(&found.props, found.device, attributes[i], values[i]));
    return MR_CU_SUCCESS;
}

mr_cu_result cuDeviceGetPCIBusId(char *text, int room, mr_cu_device device)
{
    REQUIRE(stand_in_enter());
    (void)snprintf(text, (size_t)room, STAND_IN_BUS_FORMAT, (unsigned)device);
    return MR_CU_SUCCESS;
}
