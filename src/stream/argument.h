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

#endif
