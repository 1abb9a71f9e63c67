/* CUDA's devices. The preload serves only a device's primary context, from the program's first
 * retain of it until a reset destroys it under Moorage. */
#ifndef PRELOAD_CUDA_DEVICES_H
#define PRELOAD_CUDA_DEVICES_H

#include "preload/core/devices.h"
#include "preload/cuda/driver.h"

/* The driver's allocations begin at multiples of the first. One of more than half the second has
 * pages of that size to itself. */
#define PRE_ALIGNMENT ((size_t)512)
#define PRE_PAGE ((size_t)2 << 20)

extern const pre_vendor pre_cuda;

static inline pre_device *pre_device_at(int index)
{
    return pre_device_claim(&pre_cuda, index);
}

/* The device of which `context`, or the current context, is the live primary one; else NULL. */
pre_device *pre_device_of(mr_cu_context context);
pre_device *pre_device_current(void);

#endif
