/* Where the stages of a reader say what went wrong. */
#ifndef CLI_TRACE_REPORT_H
#define CLI_TRACE_REPORT_H

#include "trace/trace.h"

typedef enum trace_warning {
    TRACE_WARN_CUT,
    TRACE_WARN_LAST_LINE,
    TRACE_WARN_UNKNOWN_FREE,
    TRACE_WARN_MISSING_FREE,
    TRACE_WARN_OTHER_SIZE,
    TRACE_WARN_NULL_BLOCK,
    TRACE_WARN_MISSING_COLUMN,
    TRACE_WARN_SECOND_HEADER,
    TRACE_WARN_NOT_MODELLED,
    TRACE_WARN_NO_HISTORY,
    TRACE_WARN_GAP,
    TRACE_WARN_TOTALS,
    TRACE_WARN_SPILL,
    TRACE_WARN_OTHER_LINE,
    TRACE_WARN_SHORT_STACKS,
    TRACE_WARNING_KINDS
} trace_warning;

typedef struct trace_report {
    const char *name;
    size_t line;      /* being read, from 1; messages leave it out while it is 0 */
    const char *unit; /* what `line` counts, if not lines */
    bool failed;
    trace_message error;
    size_t counts[TRACE_WARNING_KINDS];
    trace_message firsts[TRACE_WARNING_KINDS];
} trace_report;

/* Only the first refusal is kept, since later ones are its consequences. */
void trace_set_error(trace_report *report, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

/* Refuses the input and evaluates to false. A macro, so that analysers see the value. */
#define trace_refuse(...) (trace_set_error(__VA_ARGS__), false)

/* For a file that is no trace at all. It adds which kinds can be read. */
void trace_refuse_kind(trace_report *report, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

void trace_warn(trace_report *report, trace_warning kind, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

void trace_copy_warnings(const trace_report *report, trace *out);

#endif
