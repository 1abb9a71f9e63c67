/* PyTorch's memory snapshots. */
#ifndef CLI_TRACE_SNAPSHOT_H
#define CLI_TRACE_SNAPSHOT_H

#include "trace/builder.h"
#include "trace/input.h"

/* Reads to the end, or to a refusal in the builder's report. */
void trace_read_snapshot(trace_input *input, trace_builder *builder);

#endif
