/* Fields of a binary input, each in one piece. */
#ifndef CLI_TRACE_BYTES_H
#define CLI_TRACE_BYTES_H

#include "trace/input.h"

/* The most that can be taken at once. */
#define TRACE_MAX_TAKE TRACE_CHUNK

typedef struct trace_bytes {
    trace_input *input;
    uint64_t taken;
    size_t start; /* buffer[start, end) is unread */
    size_t end;
    unsigned char buffer[2 * TRACE_MAX_TAKE];
} trace_bytes;

/* NULL after a refusal. Release it with free; `input` stays the caller's. */
trace_bytes *trace_bytes_open(trace_input *input, trace_report *report);

/* Whether `size` bytes are at hand after reading more. */
bool trace_bytes_fill(trace_bytes *bytes, size_t size);

/* The next `size` bytes, valid until the next call. NULL, and nothing is taken, if the input has
 * fewer or was refused. */
static inline const unsigned char *trace_bytes_take(trace_bytes *bytes, size_t size)
{
    if (bytes->end - bytes->start < size && !trace_bytes_fill(bytes, size))
        return NULL;
    bytes->start += size;
    bytes->taken += size;
    return bytes->buffer + bytes->start - size;
}

#endif
