/* The Python calls and operators of a profiler trace, and the stack that they make at a moment. */
#ifndef CLI_TRACE_SPANS_H
#define CLI_TRACE_SPANS_H

#include "trace/builder.h"

typedef enum trace_span_type {
    TRACE_SPAN_PYTHON,
    TRACE_SPAN_OPERATOR,
    TRACE_SPAN_ANNOTATION
} trace_span_type;

typedef struct trace_moment {
    uint64_t thread;
    uint64_t time;
} trace_moment;

/* By thread, then by time. */
static inline int trace_moment_compare(trace_moment a, trace_moment b)
{
    if (a.thread != b.thread)
        return a.thread < b.thread ? -1 : 1;
    return (a.time > b.time) - (a.time < b.time);
}

/* Set `builder` and leave the rest zero. */
typedef struct trace_spans {
    trace_builder *builder;
    trace_array all;
    trace_strings names;
    bool sorted;
    size_t next;      /* of `all`: the first that has not been opened */
    trace_array open; /* outermost first */
    trace_array text;
} trace_spans;

/* In any order. */
void trace_spans_add(trace_spans *spans, trace_span_type type, const char *name, trace_moment start,
                     uint64_t duration);

/* Sets the stack of `record` to the spans around a moment. With no Python call among them, the
 * outermost operator also becomes its name. Moments must not fall from one call to the next. */
void trace_spans_label(trace_spans *spans, trace_moment moment, trace_record *record);

void trace_spans_destroy(trace_spans *spans);

#endif
