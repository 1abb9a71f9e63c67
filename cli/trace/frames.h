/* The stacks of a PyTorch snapshot, as text. */
#ifndef CLI_TRACE_FRAMES_H
#define CLI_TRACE_FRAMES_H

#include "trace/builder.h"
#include "trace/pickle.h"

/* Further ones, the outermost, are left out. */
#define TRACE_MAX_FRAMES 512

/* Set the first two fields and leave the rest zero. */
typedef struct trace_frames {
    const pickle *data;
    trace_builder *builder;
    /* Stacks repeat, and share their frames, so one that was seen is not formatted again. */
    trace_index by_hash; /* to `seen` */
    trace_array seen;
    trace_array text;
} trace_frames;

/* The number among the builder's strings of a list of frames; 0 for anything else. */
uint32_t trace_frames_number(trace_frames *frames, pickle_value list);

void trace_frames_destroy(trace_frames *frames);

#endif
