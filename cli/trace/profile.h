/* The JSON that PyTorch's profiler exports, in the format of Chrome's traces. */
#ifndef CLI_TRACE_PROFILE_H
#define CLI_TRACE_PROFILE_H

#include "trace/builder.h"
#include "trace/text.h"

/* Judges by the beginning of a text. */
bool trace_is_profile(const char *head);

/* Reads to the end, or to a refusal in the builder's report. */
void trace_read_profile(trace_text *text, trace_builder *builder);

#endif
