/* Between stream arguments and the driver's handles. */
#include "stream/argument.h"

void *moor_stream_native(const moor_stream *stream)
{
    if (mr_is_stream_object(stream))
        return stream->native;
    return mr_is_raw(stream) ? mr_raw_native(stream) : NULL;
}

moor_stream *moor_stream_raw(void *native)
{
    if (native == NULL || native == MR_NATIVE_LEGACY)
        return NULL;
    if (native == MR_NATIVE_PER_THREAD)
        return MOOR_STREAM_PER_THREAD;
    return (moor_stream *)((uintptr_t)native | MR_RAW_BIT);
}
