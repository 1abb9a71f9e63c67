#include "preload/hip/devices.h"

#include "preload/core/process.h"

/* The runtime's allocations take whole pages of this size. */
#define PAGE ((size_t)4096)

static size_t unit_of(const pre_block *block)
{
    (void)block;
    return PAGE;
}

static bool open_device(pre_device *device, size_t *capacity)
{
    (void)RUNTIME(hipDeviceTotalMem)(capacity, device->index);
    return true;
}

static bool zero(const pre_device *device, uintptr_t base, size_t size, void *stream)
{
    (void)device;
    return RUNTIME(hipMemsetAsync)((void *)base, 0, size, stream) == MR_HIP_SUCCESS;
}

/* Pinned blocks lie in the runtime's own allocations. A device may find registered memory at
 * another address than the host does, and programs give hipHostMalloc's to their kernels. */
static const pre_vendor hip = {.backend = "hip",
                               .other_backend = "Moorage's backend is not hip",
                               .pinned_kind = MOOR_PINNED_COHERENT,
                               .least_unit = PAGE,
                               .unit_of = unit_of,
                               .open = open_device,
                               .zero = zero};

int pre_hip_current(void)
{
    int index;
    return RUNTIME(hipGetDevice)(&index) == MR_HIP_SUCCESS ? index : -1;
}

pre_device *pre_hip_opened(int index)
{
    bool known = pre_served_vendor == &hip && index >= 0 && index < pre_device_count;
    return known && pre_device_has_heap(&pre_devices[index]) ? &pre_devices[index] : NULL;
}

const char *pre_hip_open(int index, pre_device **device)
{
    *device = pre_hip_opened(index);
    if (*device != NULL)
        return (*device)->state == PRE_OPEN ? NULL : pre_device_refusal(*device);
    if (pre_hip_major() != 6 && pre_hip_major() != 7)
        return "HIP's version is neither 6 nor 7";
    /* A claim would keep CUDA from being served. */
    if (pre_vendor_obstacle(&hip) != NULL)
        return pre_process_obstacle() != NULL ? pre_process_obstacle() : hip.other_backend;
    *device = pre_device_claim(&hip, index);
    return pre_device_open(*device) ? NULL : pre_device_refusal(*device);
}

/* The preload serves nothing from pages here, so the runtime answers for them as it would. */
pre_owner pre_hip_find(const void *pointer, pre_block *block)
{
    pre_owner owner =
        pre_served_vendor == &hip ? pre_block_find((uintptr_t)pointer, block) : PRE_DRIVERS;
    return owner != PRE_MAPPED ? owner : PRE_DRIVERS;
}

mr_hip_result hipMemGetInfo(size_t *available, size_t *capacity)
{
    mr_hip_result result = RUNTIME(hipMemGetInfo)(available, capacity);
    if (result != MR_HIP_SUCCESS || available == NULL || pre_hip_passes(PRE_CALLER))
        return result;
    pre_hip_begin();
    int index = pre_hip_current();
    pre_device *device = pre_hip_opened(index);
    /* Programs size themselves by this before they allocate. */
    if (device == NULL && pre_limit_is_set())
        (void)pre_hip_open(index, &device);
    if (device != NULL && !device->paged)
        *available = pre_cache_available(device, *available);
    return pre_hip_finish(MR_HIP_SUCCESS);
}
