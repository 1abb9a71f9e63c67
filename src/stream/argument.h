#ifndef MR_STREAM_ARGUMENT_H
#define MR_STREAM_ARGUMENT_H

#include "stream/timeline.h"

#include <moorage/stream.h>

/* A stream argument is a constant, an attached stream, or a raw handle with this bit set. */
#define MR_RAW_BIT ((uintptr_t)1 << 63)
enum {
    MR_STREAM_CONSTANTS = 4
};

MR_INLINE bool mr_is_stream_object(const moor_stream *argument)
{
    return (intptr_t)argument >= MR_STREAM_CONSTANTS;
}

MR_INLINE bool mr_is_raw(const moor_stream *argument)
{
    return (intptr_t)argument < 0 || argument == MOOR_STREAM_PER_THREAD;
}

/* The handle of such an argument. */
MR_INLINE void *mr_raw_native(const moor_stream *argument)
{
    return argument == MOOR_STREAM_PER_THREAD ? MR_NATIVE_PER_THREAD
                                              : (void *)((uintptr_t)argument & ~MR_RAW_BIT);
}

#endif
