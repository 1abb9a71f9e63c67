/* Fields from lines of separated values, with the quoting of RFC 4180. */
#ifndef CLI_TRACE_CSV_H
#define CLI_TRACE_CSV_H

#include "trace/text.h"

#define TRACE_MAX_FIELDS 256

typedef struct trace_row {
    char separator; /* a space stands for any number of them */
    char quote;
    size_t count; /* empty fields at the end are not counted */
    /* Unquoted, with the blanks around them removed. */
    const char *fields[TRACE_MAX_FIELDS];
    /* The field in which the file stops without a line end, or SIZE_MAX. It may be cut short. */
    size_t last_of_file;
    char storage[TRACE_MAX_LINE + 2];
} trace_row;

typedef enum trace_split {
    TRACE_SPLIT_OK,
    TRACE_SPLIT_OPEN_QUOTE,
    TRACE_SPLIT_STRAY_QUOTE,
    TRACE_SPLIT_TOO_WIDE
} trace_split;

/* Splits `line` at row->separator. A quoted field may run on into further lines of `more`, unless
 * that is NULL. */
trace_split trace_row_split(trace_row *row, trace_line line, trace_text *more);

/* "" for a field that the row lacks. */
static inline const char *trace_row_field(const trace_row *row, size_t index)
{
    return index < row->count ? row->fields[index] : "";
}

#endif
