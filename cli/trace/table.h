/* Traces that are tables of text. This part finds the header below any title rows, and with it the
 * separator, the format and the order of the columns; a format only gives meaning to cells. */
#ifndef CLI_TRACE_TABLE_H
#define CLI_TRACE_TABLE_H

#include "trace/builder.h"
#include "trace/csv.h"

#define TRACE_MAX_COLUMNS 7
#define TRACE_RMM_HEADER "Thread,Time,Action,Pointer,Size,Stream"

typedef struct trace_column {
    const char *name; /* matched in any letter case */
    bool required;
    const char *aliases[2];
    bool replaces_previous; /* a header may have this column instead of the one before it */
} trace_column;

/* One row, in the order of the format's columns. */
typedef struct trace_cells {
    const char *text[TRACE_MAX_COLUMNS]; /* NULL for a column that the file lacks */
    char separator;
    /* The column in which the file stops without a line end, or SIZE_MAX. */
    size_t maybe_cut;
    void *state; /* the format's own, zero at first */
} trace_cells;

/* A cell that a format cannot read. `why` follows the quoted text in a sentence. */
typedef struct trace_fault {
    size_t column;
    const char *why; /* NULL: no fault */
} trace_fault;

typedef struct trace_format {
    trace_origin origin;
    trace_column columns[TRACE_MAX_COLUMNS]; /* the unused ones have no name */
    /* Whether a row above any header is one of this format's events rather than a title. */
    bool (*is_event)(const trace_row *row);
    bool events_are_numbers; /* which any program may print, so only this format's header tells */
    /* For a log that may share its file with a program's other output, and else NULL: whether a
     * line that cannot be read is some of that, rather than a damaged row. `row` may lack fields.
     */
    bool (*is_other_output)(const char *line, const trace_row *row, const size_t *fields);
    /* With that, for a last line that has no line end: the field in which a row may begin, or
     * SIZE_MAX. */
    size_t (*row_start)(const trace_row *row, const size_t *fields);
    /* Gives the builder nothing if it returns a fault. */
    trace_fault (*read_row)(const trace_cells *cells, trace_builder *builder);
    size_t state_size;
    /* If not NULL, called after the last row, and after a refusal too. */
    void (*finish)(void *state, trace_builder *builder);
} trace_format;

extern const trace_format trace_format_rmm;
extern const trace_format trace_format_early_rmm;
extern const trace_format trace_format_minimalloc;

/* The line, less any output without a line end that has run into RMM's header. */
trace_line trace_rmm_isolate_header(trace_line line);

/* Warns that the file may have been cut inside the row's `maybe_cut` column. */
void trace_warn_maybe_cut(const trace_format *format, const trace_cells *cells,
                          trace_report *report);

/* Reads to the end, or to a refusal in the builder's report. */
void trace_read_table(trace_text *text, trace_builder *builder);

#endif
