#include "preload/cuda/pools.h"

#include "preload/core/zeros.h"
#include "preload/cuda/peers.h"

/* Until the program has chosen a pool, the current ones are the defaults. */
static atomic_bool chosen;

bool pre_pool_is_default(const pre_device *device, const mr_cu_pool *pool)
{
    mr_cu_pool meant = pool != NULL ? *pool : device->default_pool;
    if (pool == NULL && chosen &&
        DRIVER(cuDeviceGetMemPool)(&meant, device->index) != MR_CU_SUCCESS)
        return false;
    return meant != NULL && meant == device->default_pool;
}

mr_cu_result cuDeviceSetMemPool(mr_cu_device device, mr_cu_pool pool)
{
    chosen = true;
    return DRIVER(cuDeviceSetMemPool)(device, pool);
}

mr_cu_result cuMemSetMemPool(mr_cu_place *place, mr_cu_memory_type type, mr_cu_pool pool)
{
    chosen = true;
    return DRIVER(cuMemSetMemPool)(place, type, pool);
}

/* The device whose default pool that is, if the driver has accepted the call; else NULL. The device
 * need not have been in use. */
static pre_device *device_of(mr_cu_result result, mr_cu_pool pool)
{
    mr_cu_pool each;
    for (int index = 0; result == MR_CU_SUCCESS && index < pre_device_count; index++) {
        if (pre_devices[index].state == PRE_OPEN && pre_devices[index].default_pool == pool)
            return &pre_devices[index];
    }
    for (int index = 0; result == MR_CU_SUCCESS && index < PRE_MAX_DEVICES; index++) {
        result = DRIVER(cuDeviceGetDefaultMemPool)(&each, index);
        if (result == MR_CU_SUCCESS && each == pool)
            return pre_device_at(index);
    }
    return NULL;
}

/* The cache serves every kind of allocation, so none of it counts as the pool's. */
mr_cu_result cuMemPoolGetAttribute(mr_cu_pool pool, mr_cu_pool_attribute attribute, void *value)
{
    mr_cu_result result = DRIVER(cuMemPoolGetAttribute)(pool, attribute, value);
    const pre_device *device = device_of(result, pool);
    if (device != NULL && (attribute == MR_CU_POOL_USED || attribute == MR_CU_POOL_RESERVED))
        *(uint64_t *)value += device->ordered_bytes;
    if (device != NULL &&
        (attribute == MR_CU_POOL_USED_PEAK || attribute == MR_CU_POOL_RESERVED_PEAK))
        *(uint64_t *)value += device->ordered_peak;
    return result;
}

mr_cu_result cuMemPoolSetAttribute(mr_cu_pool pool, mr_cu_pool_attribute attribute, void *value)
{
    mr_cu_result result = DRIVER(cuMemPoolSetAttribute)(pool, attribute, value);
    pre_device *device = device_of(result, pool);
    if (device != NULL && attribute == MR_CU_POOL_USED_PEAK)
        device->ordered_peak = device->ordered_bytes;
    if (device != NULL && attribute == MR_CU_POOL_THRESHOLD)
        device->release_threshold = *(const uint64_t *)value;
    return result;
}

/* Access is never taken away, since plain blocks lie in the same pages. */
mr_cu_result cuMemPoolSetAccess(mr_cu_pool pool, const mr_cu_access *grants, size_t count)
{
    mr_cu_result result = DRIVER(cuMemPoolSetAccess)(pool, grants, count);
    pre_device *device = device_of(result, pool);
    for (size_t i = 0; device != NULL && i < count; i++) {
        if (grants[i].location.type == MR_CU_ON_DEVICE && grants[i].flags != MR_CU_NO_ACCESS &&
            grants[i].location.id != device->index &&
            !pre_peers_grant(device, grants[i].location.id))
            return MR_CU_OUT_OF_MEMORY;
    }
    return result;
}

mr_cu_result cuMemPoolTrimTo(mr_cu_pool pool, size_t keep)
{
    mr_cu_result result = DRIVER(cuMemPoolTrimTo)(pool, keep);
    pre_device *device = device_of(result, pool);
    if (device != NULL && device->state == PRE_OPEN) {
        size_t used = device->ordered_bytes;
        (void)pre_zeros_flush(device);
        (void)moor_pool_trim(device->heap, keep > used ? keep - used : 0);
    }
    return result;
}
