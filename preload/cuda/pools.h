/* Makes the driver's default pools speak for the blocks that Moorage serves in their place. */
#ifndef PRELOAD_CUDA_POOLS_H
#define PRELOAD_CUDA_POOLS_H

#include "preload/cuda/devices.h"

/* Whether `*pool`, or the device's current pool if that is NULL, is the device's default one. */
bool pre_pool_is_default(const pre_device *device, const mr_cu_pool *pool);

#endif
