/* The memory events of a profiler trace, and how they become a trace's events. */
#ifndef CLI_TRACE_PROFILE_EVENTS_H
#define CLI_TRACE_PROFILE_EVENTS_H

#include "trace/spans.h"

typedef struct profile_event {
    trace_moment moment;
    size_t order; /* in the file */
    size_t line;
    uint64_t address;
    uint64_t size;
    /* PyTorch's totals for the device, after the event. */
    uint64_t allocated;
    uint64_t reserved;
    uint32_t name;
    uint32_t stack;
    int device; /* TRACE_NO_DEVICE for the CPU */
    bool frees;
    bool failed;
} profile_event;

/* Sorts the events, since the file has them by thread, and gives them to the spans' builder. */
void profile_build(profile_event *events, size_t count, trace_spans *spans);

#endif
