#include "preload/cuda/devices.h"

#include "preload/core/blocks.h"
#include "preload/cuda/peers.h"

#define HOST_PAGE ((size_t)4096)

pre_device *pre_device_of(mr_cu_context context)
{
    for (int index = 0; context != NULL && index < pre_device_count; index++) {
        if (pre_devices[index].primary == context)
            return &pre_devices[index];
    }
    return NULL;
}

pre_device *pre_device_current(void)
{
    mr_cu_context context = NULL;
    return DRIVER(cuCtxGetCurrent)(&context) == MR_CU_SUCCESS ? pre_device_of(context) : NULL;
}

/* A block is aligned and rounded as the driver's would be, so an overrun that did no harm there
 * does none here. Programs count on pinned buffers of whole pages for direct I/O. */
static size_t unit_of(const pre_block *block)
{
    if (block->service != PRE_ORDERED && block->size > PRE_PAGE / 2)
        return PRE_PAGE;
    return block->service == PRE_PINNED && block->size >= HOST_PAGE ? HOST_PAGE : PRE_ALIGNMENT;
}

static bool open_device(pre_device *device, size_t *capacity)
{
    mr_cu_pool pool;
    if (DRIVER(cuDeviceGetDefaultMemPool)(&pool, device->index) == MR_CU_SUCCESS)
        device->default_pool = pool;
    (void)DRIVER(cuDeviceTotalMem_v2)(capacity, device->index);
    return pre_peers_open(device);
}

static bool zero(const pre_device *device, uintptr_t base, size_t size, void *stream)
{
    mr_cu_context popped;
    if (DRIVER(cuCtxPushCurrent_v2)(device->primary) != MR_CU_SUCCESS)
        return false;
    mr_cu_result result = DRIVER(cuMemsetD8Async)(base, 0, size, stream);
    (void)DRIVER(cuCtxPopCurrent_v2)(&popped);
    return result == MR_CU_SUCCESS;
}

/* A child of fork shares the driver's pinned memory with its parent. */
static const moor_host_options inherited = {.struct_size = sizeof inherited,
                                            .flags = MOOR_HOST_INHERITED};

const pre_vendor pre_cuda = {.backend = "cuda",
                             .other_backend = "Moorage's backend is not cuda",
                             .pinned_kind = MOOR_PINNED,
                             .pinned_options = &inherited,
                             .least_unit = PRE_ALIGNMENT,
                             .unit_of = unit_of,
                             .open = open_device,
                             .zero = zero};
