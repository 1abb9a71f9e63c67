#include "trace/report.h"

#include "trace/strings.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static_assert(TRACE_WARNING_KINDS <= TRACE_MAX_WARNINGS, "each kind needs a place in a trace");

/* A long path must not crowd out the cause, and its end says the most. */
#define LONGEST_NAME 200

__attribute__((format(printf, 3, 0))) static void
compose(const trace_report *report, trace_message *message, const char *format, va_list args)
{
    size_t length = strlen(report->name);
    const char *dots = length > LONGEST_NAME ? "..." : "";
    const char *name = report->name + (length > LONGEST_NAME ? length - LONGEST_NAME : 0);
    const char *unit = report->unit != NULL ? report->unit : "line";
    char *text = message->text;
    size_t room = sizeof message->text;
    int used = report->line != 0
                   ? snprintf(text, room, "%s%s: %s %zu: ", dots, name, unit, report->line)
                   : snprintf(text, room, "%s%s: ", dots, name);
    (void)vsnprintf(text + used, room - (size_t)used, format, args);
    /* Messages quote the file, which must not get to steer a terminal, and may cut it within a
     * character. */
    trace_clean_text(text, strlen(text));
}

void trace_set_error(trace_report *report, const char *format, ...)
{
    if (report->failed)
        return;
    report->failed = true;
    va_list args;
    va_start(args, format);
    compose(report, &report->error, format, args);
    va_end(args);
}

void trace_refuse_kind(trace_report *report, const char *format, ...)
{
    char look[sizeof report->error.text];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(look, sizeof look, format, args);
    va_end(args);
    trace_set_error(report,
                    "%s. Moorage reads its own recordings, PyTorch's memory snapshots and profiler "
                    "traces, RMM's logs and minimalloc's CSV",
                    look);
}

void trace_warn(trace_report *report, trace_warning kind, const char *format, ...)
{
    if (report->counts[kind]++ != 0)
        return;
    va_list args;
    va_start(args, format);
    compose(report, &report->firsts[kind], format, args);
    va_end(args);
}

void trace_copy_warnings(const trace_report *report, trace *out)
{
    for (size_t kind = 0; kind < TRACE_WARNING_KINDS; kind++) {
        if (report->counts[kind] == 0)
            continue;
        trace_message *warning = &out->warnings[out->warning_count++];
        *warning = report->firsts[kind];
        size_t used = strlen(warning->text);
        if (report->counts[kind] > 1)
            (void)snprintf(warning->text + used, sizeof warning->text - used,
                           " (and %zu more like it)", report->counts[kind] - 1);
    }
}
