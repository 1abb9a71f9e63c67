/* Keeps the device memory that Moorage has cached from being missed. */
#ifndef PRELOAD_CACHE_H
#define PRELOAD_CACHE_H

#include "preload/devices.h"

/* Gives back what every device has cached, and says whether there was any. */
bool pre_cache_release(void);

/* The result of a driver's call, which is made again if memory was short and some was cached. */
#define PRE_RETRYING(call)                                                                         \
    __extension__({                                                                                \
        mr_cu_result first_ = (call);                                                              \
        first_ == MR_CU_OUT_OF_MEMORY &&pre_cache_release() ? (call) : first_;                     \
    })

/* Gives back what the device has cached beyond its bound. Call it once the device is idle. */
void pre_cache_bound(pre_device *device);

#endif
