/* The program's streams in primary contexts. Each is attached at its first use by the preload, and
 * detached before the driver destroys it. */
#ifndef PRELOAD_CUDA_STREAMS_H
#define PRELOAD_CUDA_STREAMS_H

#include "preload/cuda/devices.h"

static inline bool pre_is_default_stream(mr_cu_stream native)
{
    return (uintptr_t)native <= (uintptr_t)PRE_STREAM_PER_THREAD;
}

/* The open device of `native`, with Moorage's name for the stream; else NULL. */
pre_device *pre_stream_find(mr_cu_stream native, moor_stream **stream);

/* Before a reset destroys them. */
void pre_streams_drop(const pre_device *device);

#endif
