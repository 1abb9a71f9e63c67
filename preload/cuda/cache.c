#include "preload/cuda/cache.h"

#include "preload/cuda/unspill.h"

/* The driver's pools give memory back when the program synchronises. */
static mr_cu_result synchronised(mr_cu_result result, pre_device *device)
{
    if (result != MR_CU_SUCCESS || device == NULL || !device->ordered)
        return result;
    if (pre_device_count == 1)
        pre_unspill(device);
    pre_cache_bound(device);
    return result;
}

mr_cu_result cuCtxSynchronize(void)
{
    return synchronised(DRIVER(cuCtxSynchronize)(), pre_device_current());
}

mr_cu_result cuCtxSynchronize_v2(mr_cu_context context)
{
    return synchronised(DRIVER(cuCtxSynchronize_v2)(context),
                        context != NULL ? pre_device_of(context) : pre_device_current());
}

mr_cu_result cuMemGetInfo_v2(size_t *available, size_t *capacity)
{
    mr_cu_device index = -1;
    mr_cu_result result = DRIVER(cuMemGetInfo_v2)(available, capacity);
    if (result != MR_CU_SUCCESS || available == NULL || pre_served_vendor != &pre_cuda ||
        DRIVER(cuCtxGetDevice)(&index) != MR_CU_SUCCESS || index >= pre_device_count)
        return result;
    pre_device *device = &pre_devices[index];
    /* Programs size themselves by this before they allocate. */
    if (device->state == PRE_UNUSED && device->primary != NULL && pre_limit_is_set())
        (void)pre_device_open(device);
    *available = pre_cache_available(device, *available);
    return result;
}
