/* Makes room for the driver's own allocations. */
#ifndef PRELOAD_CUDA_CACHE_H
#define PRELOAD_CUDA_CACHE_H

#include "preload/core/cache.h"
#include "preload/cuda/devices.h"

/* The result of a driver's call, which is made again if memory was short and some was cached. */
#define PRE_RETRYING(call)                                                                         \
    __extension__({                                                                                \
        mr_cu_result first_ = (call);                                                              \
        first_ == MR_CU_OUT_OF_MEMORY &&pre_cache_release() ? (call) : first_;                     \
    })

#endif
