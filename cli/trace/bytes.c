#include "trace/bytes.h"

#include <stdlib.h>
#include <string.h>

trace_bytes *trace_bytes_open(trace_input *input, trace_report *report)
{
    trace_bytes *bytes = calloc(1, sizeof *bytes);
    if (bytes == NULL)
        trace_set_error(report, "out of memory");
    else
        bytes->input = input;
    return bytes;
}

bool trace_bytes_fill(trace_bytes *bytes, size_t size)
{
    bytes->end -= bytes->start;
    memmove(bytes->buffer, bytes->buffer + bytes->start, bytes->end);
    bytes->start = 0;
    bytes->end += trace_input_read(bytes->input, bytes->buffer + bytes->end, TRACE_MAX_TAKE);
    return bytes->end >= size;
}
