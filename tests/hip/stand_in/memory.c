/* Allocations. */
#include "inside.h"

#include <pthread.h>
#include <search.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the trees */
/* The addresses that belong to each device alone. Pinned memory belongs to all that there are. */
static void *owned[MR_MAX_DEVICES];

static int compare(const void *left, const void *right)
{
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

static void keep(void *pointer)
{
    (void)pointer;
}

void reset_allocations(void)
{
    for (int device = 0; device < MR_MAX_DEVICES; device++) {
        tdestroy(owned[device], keep);
        owned[device] = NULL;
    }
}

static void note_allocation(int device, moor_kind kind, void *pointer)
{
    (void)pthread_mutex_lock(&lock);
    if (!mr_kind_pinned(kind) || mr_sim_backend(MODEL)->device_count == 1)
        (void)tsearch(pointer, &owned[device], compare);
    (void)pthread_mutex_unlock(&lock);
}

static mr_hip_result end_allocation(void *pointer)
{
    uintptr_t address = (uintptr_t)pointer;
    mr_sim_pointer found = mr_sim_peek_pointer(MODEL, address);
    /* The backend counts on this wait, so here the host learns that the work has finished. */
    REQUIRE(FORWARD(device_sync_beside_captures, found.device));
    (void)pthread_mutex_lock(&lock);
    (void)tdelete(pointer, &owned[found.device], compare);
    (void)pthread_mutex_unlock(&lock);
    return FORWARD(free, found.device, found.kind, address, mr_sim_size_at(MODEL, address));
}

mr_hip_result purge_allocations(int device)
{
    while (owned[device] != NULL)
        REQUIRE(end_allocation(*(void **)owned[device]));
    return MR_HIP_SUCCESS;
}

/* The runtime asks how much is free, for its log. */
static mr_hip_result out_of_memory(void)
{
    size_t available;
    size_t capacity;
    (void)EXPORTED(hipMemGetInfo)(&available, &capacity);
    return refuse(MR_HIP_OUT_OF_MEMORY);
}

/* A capture is considered before the arguments are, here and in a free. */
static mr_hip_result allocate(const char *call, moor_kind kind, size_t size, void **pointer)
{
    int device;
    uintptr_t address = 0;
    REQUIRE(enter_unsafe(call, &device));
    if (pointer == NULL)
        return refuse(MR_HIP_INVALID_VALUE);
    if (size > PTRDIFF_MAX)
        return refuse(MR_HIP_OUT_OF_MEMORY);
    if (size != 0) {
        moor_status status = MODEL_OP(alloc, device, (mr_memory){.kind = kind}, size, &address);
        REQUIRE(status == MOOR_ERR_OUT_OF_MEMORY ? out_of_memory() : stand_in_result(status));
        note_allocation(device, kind, (void *)address);
    }
    *pointer = (void *)address;
    return MR_HIP_SUCCESS;
}

static mr_hip_result release(const char *call, bool pinned, void *pointer)
{
    int device;
    REQUIRE(enter_unsafe(call, &device));
    if (pointer == NULL)
        return MR_HIP_SUCCESS;
    if (mr_kind_pinned(mr_sim_peek_pointer(MODEL, (uintptr_t)pointer).kind) != pinned)
        return refuse(stand_in_breach(MR_HIP_INVALID_VALUE, call, "of the other call's memory"));
    return end_allocation(pointer);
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
