/* Allocations. */
#include "inside.h"

static mr_hip_result allocate(const char *call, moor_kind kind, size_t size, void **pointer)
{
    int device;
    uintptr_t address = 0;
    REQUIRE(enter_unsafe(call, &device));
    if (size != 0)
        REQUIRE(FORWARD(alloc, device, (mr_memory){.kind = kind}, size, &address));
    *pointer = (void *)address;
    return MR_HIP_SUCCESS;
}

static mr_hip_result release(const char *call, bool pinned, void *pointer)
{
    int device;
    REQUIRE(enter_unsafe(call, &device));
    if (pointer == NULL)
        return MR_HIP_SUCCESS;
    uintptr_t address = (uintptr_t)pointer;
    mr_sim_pointer found = mr_sim_peek_pointer(MODEL, address);
    if (mr_kind_pinned(found.kind) != pinned)
        return refuse(stand_in_breach(MR_HIP_INVALID_VALUE, call, "of the other call's memory"));
    /* The backend counts on this wait, so here the host learns that the work has finished. */
    REQUIRE(FORWARD(device_sync_beside_captures, found.device));
    return FORWARD(free, found.device, found.kind, address, mr_sim_size_at(MODEL, address));
}

mr_hip_result hipMalloc(void **pointer, size_t size)
{
    return allocate(__func__, MOOR_DEVICE, size, pointer);
}

/* The flags are values, not bits. */
mr_hip_result hipExtMallocWithFlags(void **pointer, size_t size, unsigned flags)
{
    if (flags == MR_HIP_UNCACHED && since(5, 5))
        return allocate(__func__, MOOR_UNCACHED, size, pointer);
    if (flags > MR_HIP_FINE_GRAINED)
        return BREACH(MR_HIP_INVALID_VALUE, "with flags that this version lacks");
    return allocate(__func__, flags != 0 ? MOOR_FINE_GRAINED : MOOR_DEVICE, size, pointer);
}

mr_hip_result hipMallocManaged(void **pointer, size_t size, unsigned flags)
{
    if (flags != MR_HIP_ATTACH_GLOBAL)
        return BREACH(MR_HIP_INVALID_VALUE, "that is not attached globally");
    return allocate(__func__, MOOR_MANAGED, size, pointer);
}

mr_hip_result hipHostMalloc(void **pointer, size_t size, unsigned flags)
{
    bool coherent = (flags & MR_HIP_HOST_COHERENT) != 0;
    bool noncoherent = (flags & MR_HIP_HOST_NONCOHERENT) != 0;
    if (coherent && noncoherent)
        return BREACH(MR_HIP_INVALID_VALUE, "that is both coherent and not");
    if ((flags & MR_HIP_HOST_PORTABLE) == 0)
        return BREACH(MR_HIP_INVALID_VALUE, "that is not portable");
    moor_kind other = noncoherent ? MOOR_PINNED_NONCOHERENT : MOOR_PINNED;
    return allocate(__func__, coherent ? MOOR_PINNED_COHERENT : other, size, pointer);
}

mr_hip_result hipFree(void *pointer)
{
    return release(__func__, false, pointer);
}

mr_hip_result hipHostFree(void *pointer)
{
    return release(__func__, true, pointer);
}
