/* Lines of text, ended by LF, CR LF or CR. A file is UTF-8 unless its byte-order mark says UTF-16
 * or UTF-32. */
#ifndef CLI_TRACE_TEXT_H
#define CLI_TRACE_TEXT_H

#include "trace/input.h"

typedef struct trace_line {
    const char *text; /* NUL-terminated, without the line end; valid until the next line is read */
    size_t length;
    bool ended; /* false only for a last line that has no line end */
} trace_line;

typedef struct trace_text trace_text;

/* Returns NULL after a refusal. `input` stays the caller's. */
trace_text *trace_text_open(trace_input *input, trace_report *report);
void trace_text_close(trace_text *text);

/* The first TRACE_CHUNK bytes or so, NUL-terminated and with no byte-order mark. They are still to
 * be read, and nothing may have been read yet. */
const char *trace_text_head(trace_text *text);

/* For a reader that needs no lines: the next bytes, valid until the next call. There are none at
 * the end, or with report->failed set. */
size_t trace_text_take(trace_text *text, const char **bytes);

/* Advances report->line. False at the end, or with report->failed set. */
bool trace_text_next(trace_text *text, trace_line *line);

#endif
