/* Follows graph captures. What a call may do during one depends on the modes of the capture and of
 * the thread, so while there is any, the driver decides. */
#ifndef PRELOAD_CUDA_CAPTURES_H
#define PRELOAD_CUDA_CAPTURES_H

#include "preload/core/captures.h"
#include "preload/cuda/driver.h"

/* The handle by which a per-thread variant's stream is known to the other calls. */
static inline mr_cu_stream pre_per_thread(mr_cu_stream stream)
{
    return stream != NULL ? stream : PRE_STREAM_PER_THREAD;
}

/* Whether the stream is part of a capture, or the driver refuses to say, as it does once a kernel
 * has faulted. */
bool pre_stream_unfit(mr_cu_stream stream);

/* Waits for the current context as a free does. That spares a capture, or else fails and ruins it,
 * just where a free would. */
mr_cu_result pre_wait_as_free(void);

/* Forgets the captures that end with their stream or context. The other argument is NULL. */
void pre_captures_drop(mr_cu_stream stream, mr_cu_context context);

#endif
