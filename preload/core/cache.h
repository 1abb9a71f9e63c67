/* Keeps the device memory that Moorage has cached from being missed. */
#ifndef PRELOAD_CORE_CACHE_H
#define PRELOAD_CORE_CACHE_H

#include "preload/core/devices.h"

/* Gives back what every device has cached, and says whether there was any. */
bool pre_cache_release(void);

/* Gives back what the device has cached beyond its bound. Call it once the device is idle. */
void pre_cache_bound(pre_device *device);

/* What the program may still allocate, given what the driver says is free. */
size_t pre_cache_available(pre_device *device, size_t available);

#endif
