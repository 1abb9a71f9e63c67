/* Allocations of every kind. */
#include "backend/hip/runtime.h"

static unsigned host_flags(moor_kind kind)
{
    unsigned flags = MR_HIP_HOST_PORTABLE | MR_HIP_HOST_MAPPED;
    if (kind == MOOR_PINNED_COHERENT)
        return flags | MR_HIP_HOST_COHERENT;
    return kind == MOOR_PINNED_NONCOHERENT ? flags | MR_HIP_HOST_NONCOHERENT : flags;
}

moor_status mr_hip_alloc(mr_backend *backend, int device, mr_memory memory, size_t size,
                         uintptr_t *address)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    void *pointer = NULL;
    if (mr_kind_pinned(memory.kind))
        MR_HIP_DO(&scope, hipHostMalloc, &pointer, size, host_flags(memory.kind));
    else if (memory.kind == MOOR_MANAGED)
        MR_HIP_DO(&scope, hipMallocManaged, &pointer, size, MR_HIP_ATTACH_GLOBAL);
    else if (memory.kind == MOOR_DEVICE)
        MR_HIP_DO(&scope, hipMalloc, &pointer, size);
    else
        MR_HIP_DO(&scope, hipExtMallocWithFlags, &pointer, size,
                  memory.kind == MOOR_UNCACHED ? MR_HIP_UNCACHED : MR_HIP_FINE_GRAINED);
    if (scope.result == MR_HIP_SUCCESS && pointer == NULL)
        scope.result = MR_HIP_OUT_OF_MEMORY;
    MR_TRY(mr_hip_leave(&scope));
    *address = (uintptr_t)pointer;
    return MOOR_OK;
}

moor_status mr_hip_free(mr_backend *backend, int device, moor_kind kind, uintptr_t address,
                        size_t size)
{
    (void)size;
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    if (mr_kind_pinned(kind))
        MR_HIP_DO(&scope, hipHostFree, (void *)address);
    else
        MR_HIP_DO(&scope, hipFree, (void *)address);
    return mr_hip_leave_teardown(&scope);
}
