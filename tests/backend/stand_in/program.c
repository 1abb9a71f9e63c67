/* The calls that programs make and the backend does not, for the tests of the preload. */
#include "inside.h"

#include "base/util.h"

#include <string.h>

/* ---- Looking functions up ---- */

typedef struct entry {
    const char *name;
    int since;
    unsigned flag;
    void (*function)(void);
} entry;

/* As if a later driver had changed the parameters of cuMemAlloc. */
static mr_cu_result future_allocation(void)
{
    return MR_CU_NOT_SUPPORTED;
}

/* The newest that the version allows, and among those the per-thread one if that is asked for. */
mr_cu_result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                                 mr_cu_lookup_result *found)
{
#define ENTRY(name, function, since, flag)                                                         \
    {                                                                                              \
#name, since, flag, (void (*)(void))(function)                                             \
    }
    static const entry entries[] = {
        ENTRY(cuInit, cuInit, 2000, MR_CU_LEGACY),
        ENTRY(cuGetProcAddress, cuGetProcAddress, 11030, MR_CU_LEGACY),
        ENTRY(cuGetProcAddress, cuGetProcAddress_v2, 12000, MR_CU_LEGACY),
        ENTRY(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, MR_CU_LEGACY),
        ENTRY(cuMemAlloc, cuMemAlloc_v2, 3020, MR_CU_LEGACY),
        ENTRY(cuMemFree, cuMemFree_v2, 3020, MR_CU_LEGACY),
        ENTRY(cuMemAllocAsync, cuMemAllocAsync, 11020, MR_CU_LEGACY),
        ENTRY(cuMemAllocAsync, cuMemAllocAsync_ptsz, 11020, MR_CU_PER_THREAD),
        ENTRY(cuMemFreeAsync, cuMemFreeAsync, 11020, MR_CU_LEGACY),
        ENTRY(cuMemFreeAsync, cuMemFreeAsync_ptsz, 11020, MR_CU_PER_THREAD),
        ENTRY(cuMemCreate, cuMemCreate, 10020, MR_CU_LEGACY),
        ENTRY(cuMemRelease, cuMemRelease, 10020, MR_CU_LEGACY),
        ENTRY(cuMemMap, cuMemMap, 10020, MR_CU_LEGACY),
        ENTRY(cuMemUnmap, cuMemUnmap, 10020, MR_CU_LEGACY),
        ENTRY(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, MR_CU_LEGACY),
        ENTRY(cuCtxPushCurrent, cuCtxPushCurrent_v2, 4000, MR_CU_LEGACY),
        ENTRY(cuMemAlloc, future_allocation, STAND_IN_FUTURE, MR_CU_LEGACY),
    };
    const entry *best = NULL;
    for (const entry *each = entries; each != entries + MR_COUNT(entries); each++) {
        if (strcmp(each->name, name) == 0 && each->since <= version &&
            (each->flag == MR_CU_LEGACY || flags == MR_CU_PER_THREAD) &&
            (best == NULL || each->since >= best->since))
            best = each;
    }
    *function = best != NULL ? (void *)best->function : NULL;
    if (found != NULL)
        *found = best == NULL;
    return MR_CU_SUCCESS;
}

mr_cu_result cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    REQUIRE(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function != NULL ? MR_CU_SUCCESS : MR_CU_NOT_FOUND;
}

/* ---- Pools. The stand-in's own stream-ordered memory is plain memory. ---- */

struct mr_cu_pool_tag {
    mr_cu_pool chosen;
};

static struct mr_cu_pool_tag pools[MR_MAX_DEVICES];

mr_cu_result cuDeviceGetDefaultMemPool(mr_cu_pool *pool, mr_cu_device device)
{
    REQUIRE(stand_in_enter());
    if (device >= mr_sim_backend(MODEL)->device_count)
        return MR_CU_INVALID_DEVICE;
    *pool = &pools[device];
    return MR_CU_SUCCESS;
}

mr_cu_result cuDeviceGetMemPool(mr_cu_pool *pool, mr_cu_device device)
{
    *pool = pools[device].chosen;
    return *pool != NULL ? MR_CU_SUCCESS : cuDeviceGetDefaultMemPool(pool, device);
}

mr_cu_result cuDeviceSetMemPool(mr_cu_device device, mr_cu_pool pool)
{
    pools[device].chosen = pool;
    return stand_in_enter();
}

mr_cu_result cuMemPoolGetAttribute(mr_cu_pool pool, mr_cu_pool_attribute attribute, void *value)
{
    (void)pool, (void)attribute;
    *(uint64_t *)value = 0;
    return stand_in_enter();
}

mr_cu_result cuMemPoolSetAttribute(mr_cu_pool pool, mr_cu_pool_attribute attribute, void *value)
{
    (void)pool;
    if (attribute == MR_CU_POOL_USED_PEAK && *(uint64_t *)value != 0)
        return MR_CU_INVALID_VALUE;
    return stand_in_enter();
}

mr_cu_result cuMemPoolSetAccess(mr_cu_pool pool, const mr_cu_access *grants, size_t count)
{
    (void)pool, (void)grants, (void)count;
    return stand_in_enter();
}

mr_cu_result cuMemPoolTrimTo(mr_cu_pool pool, size_t keep)
{
    (void)pool, (void)keep;
    return stand_in_enter();
}

/* Under capture it would make a node, which no mode forbids. */
mr_cu_result cuMemAllocAsync(mr_cu_address *pointer, size_t size, mr_cu_stream stream)
{
    (void)stream;
    mr_cu_capture_mode mode = MR_CU_MODE_RELAXED;
    REQUIRE(cuThreadExchangeStreamCaptureMode(&mode));
    mr_cu_result result = cuMemAlloc_v2(pointer, size);
    REQUIRE(cuThreadExchangeStreamCaptureMode(&mode));
    return result;
}

mr_cu_result cuMemAllocAsync_ptsz(mr_cu_address *pointer, size_t size, mr_cu_stream stream)
{
    return cuMemAllocAsync(pointer, size, stream != NULL ? stream : PRE_STREAM_PER_THREAD);
}

mr_cu_result cuMemAllocFromPoolAsync(mr_cu_address *pointer, size_t size, mr_cu_pool pool,
                                     mr_cu_stream stream)
{
    (void)pool;
    return cuMemAllocAsync(pointer, size, stream);
}

mr_cu_result cuMemFreeAsync(mr_cu_address pointer, mr_cu_stream stream)
{
    (void)stream;
    return cuMemFree_v2(pointer);
}

mr_cu_result cuMemFreeAsync_ptsz(mr_cu_address pointer, mr_cu_stream stream)
{
    return cuMemFreeAsync(pointer, stream != NULL ? stream : PRE_STREAM_PER_THREAD);
}

mr_cu_result cuMemAllocPitch_v2(mr_cu_address *pointer, size_t *pitch, size_t width, size_t height,
                                unsigned element)
{
    if (element != 4 && element != 8 && element != 16)
        return MR_CU_INVALID_VALUE;
    *pitch = mr_align_up(width, 512);
    return cuMemAlloc_v2(pointer, *pitch * height);
}

/* ---- Addresses ---- */

mr_cu_result cuMemGetAddressRange_v2(mr_cu_address *base, size_t *size, mr_cu_address address)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (mr_sim_size_at(MODEL, address) == 0)
        return MR_CU_NOT_FOUND;
    *base = mr_sim_peek_pointer(MODEL, address).start;
    *size = mr_sim_size_at(MODEL, address);
    return MR_CU_SUCCESS;
}

mr_cu_result cuPointerGetAttribute(void *value, mr_cu_pointer_attribute attribute,
                                   mr_cu_address address)
{
    REQUIRE(stand_in_enter());
    if (mr_sim_size_at(MODEL, address) == 0)
        return MR_CU_INVALID_VALUE;
    return cuPointerGetAttributes(1, &attribute, &value, address);
}

/* Mapped memory refuses it, and no other is modelled. */
mr_cu_result cuPointerSetAttribute(const void *value, mr_cu_pointer_attribute attribute,
                                   mr_cu_address address)
{
    (void)value, (void)attribute, (void)address;
    return MR_CU_NOT_SUPPORTED;
}

/* It fails for registered memory. All that the stand-in allocates is portable. */
mr_cu_result cuMemHostGetFlags(unsigned *flags, void *pointer)
{
    REQUIRE(stand_in_enter());
    mr_sim_pointer found = mr_sim_peek_pointer(MODEL, (uintptr_t)pointer);
    if (found.props.type != MR_MEMORY_PINNED || found.registered)
        return MR_CU_INVALID_VALUE;
    *flags = MR_CU_HOST_PORTABLE | MR_CU_HOST_MAPPED;
    return MR_CU_SUCCESS;
}

/* ---- Captures. The graph is the model's. ---- */

mr_cu_result cuStreamBeginCapture_v2(mr_cu_stream stream, mr_cu_capture_mode mode)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (stream == NULL || stream == PRE_STREAM_LEGACY)
        return MR_CU_CAPTURE_UNSUPPORTED;
    if (mode != MR_CU_MODE_GLOBAL)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "in a mode that is not modelled");
    return stand_in_result(mr_sim_capture_begin(MODEL, device, stream));
}

mr_cu_result cuStreamEndCapture(mr_cu_stream stream, mr_cu_graph *graph)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    return stand_in_result(mr_sim_capture_end(MODEL, device, stream, (mr_sim_graph **)graph));
}

/* ---- Blocking copies ---- */

mr_cu_result cuMemcpyHtoD_v2(mr_cu_address to, const void *from, size_t size)
{
    REQUIRE(cuMemcpyHtoDAsync_v2(to, from, size, PRE_STREAM_LEGACY));
    return cuStreamSynchronize(PRE_STREAM_LEGACY);
}

mr_cu_result cuMemcpyDtoH_v2(void *to, mr_cu_address from, size_t size)
{
    REQUIRE(cuMemcpyDtoHAsync_v2(to, from, size, PRE_STREAM_LEGACY));
    return cuStreamSynchronize(PRE_STREAM_LEGACY);
}
