/* Moorage's own recordings. */
#ifndef CLI_TRACE_RECORDING_H
#define CLI_TRACE_RECORDING_H

#include "trace/builder.h"
#include "trace/sections.h"

bool trace_is_recording(const unsigned char *head, size_t size);

/* Reads to the end, or to a refusal in the builder's report. */
void trace_read_recording(trace_input *input, trace_builder *builder);

/* The same for records from anywhere, until `next` gives false. */
void trace_read_logged(bool (*next)(void *source, trace_logged *logged), void *source,
                       trace_builder *builder);

#endif
