#include "trace/table.h"

#include "trace/looks.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TITLE_LINES 100000
/* Twice the rows of a worksheet. */
#define MAX_IDLE_LINES 2100000
#define ABSENT SIZE_MAX
#define EXPECTED_HEADER TRACE_RMM_HEADER " or id,lower,upper,size"

static const trace_format *const formats[] = {&trace_format_rmm, &trace_format_early_rmm,
                                              &trace_format_minimalloc, NULL};
static const char separators[] = ",;\t| ";

/* How well a row serves as a format's header. */
typedef struct layout {
    const trace_format *format;
    size_t fields[TRACE_MAX_COLUMNS]; /* where each column is, or ABSENT */
    size_t width;                     /* of the header */
    size_t needed;                    /* fields that a row must have to reach every column */
    size_t found;
    const char *missing; /* a required column */
    const char *repeated;
} layout;

/* The first line of each sort above the header, or 0. They may be a program's other output, which
 * only the lines below can show. */
typedef struct doubts {
    size_t header; /* lacks the column `missing` */
    const char *missing;
    size_t event;
    const trace_format *event_format;
} doubts;

typedef struct table {
    trace_text *text;
    trace_builder *builder;
    trace_report *report;
    layout layout;
    doubts above;
    void *state;
    size_t last_row;  /* the line of the header, or of the last row that the format took */
    const char *line; /* that the row was split from, unless that ran on into further ones */
    trace_row row;
} table;

/* Spreadsheets and data frames turn "Event Type" into event_type or Event.Type, and some writers
 * turn the header into a comment, so only letters and digits count. */
static bool is_named(const char *field, const char *name)
{
    for (; name != NULL; field++, name++) {
        while (*field != '\0' && !isalnum((unsigned char)*field))
            field++;
        while (*name != '\0' && !isalnum((unsigned char)*name))
            name++;
        if (tolower((unsigned char)*field) != tolower((unsigned char)*name))
            return false;
        if (*name == '\0')
            return true;
    }
    return false;
}

static bool names_column(const char *field, const trace_column *column)
{
    return is_named(field, column->name) || is_named(field, column->aliases[0]) ||
           is_named(field, column->aliases[1]);
}

static layout match_header(const trace_format *format, const trace_row *row)
{
    layout match = {.format = format, .width = row->count};
    for (size_t c = 0; c < TRACE_MAX_COLUMNS; c++) {
        const trace_column *column = &format->columns[c];
        match.fields[c] = ABSENT;
        for (size_t f = 0; column->name != NULL && f < row->count; f++) {
            if (!names_column(row->fields[f], column))
                continue;
            if (match.fields[c] != ABSENT)
                match.repeated = column->name;
            match.fields[c] = f;
            match.needed = f + 1 > match.needed ? f + 1 : match.needed;
        }
        match.found += match.fields[c] != ABSENT;
    }
    for (size_t c = 0; c < TRACE_MAX_COLUMNS; c++) {
        bool replaced = c + 1 < TRACE_MAX_COLUMNS && format->columns[c + 1].replaces_previous &&
                        match.fields[c + 1] != ABSENT;
        if (replaced && match.fields[c] != ABSENT)
            match.repeated = format->columns[c].name;
        if (format->columns[c].required && match.fields[c] == ABSENT && !replaced)
            match.missing = format->columns[c].name;
    }
    return match;
}

/* Refuses the file for the first doubtful line, if there is one. */
static void refuse_doubts(table *t)
{
    const doubts *above = &t->above;
    if (above->header != 0 && (above->event == 0 || above->header <= above->event)) {
        t->report->line = above->header;
        trace_set_error(t->report, "the header has no column named %s", above->missing);
    } else if (above->event != 0) {
        t->report->line = above->event;
        trace_set_error(t->report, "an event comes before any header such as " EXPECTED_HEADER);
    }
}

static void note_event(table *t, const trace_format *format)
{
    if (t->above.event == 0 || !format->events_are_numbers) {
        t->above.event = t->report->line;
        t->above.event_format = format;
    }
    if (!format->events_are_numbers)
        refuse_doubts(t);
}

/* True if the row just split is the header. Otherwise it is a title, or a refusal is set. */
static bool take_header(table *t)
{
    layout best = match_header(formats[0], &t->row);
    for (const trace_format *const *format = formats + 1; *format != NULL; format++) {
        layout match = match_header(*format, &t->row);
        bool whole = match.missing == NULL;
        if (whole == (best.missing == NULL) ? match.found > best.found : whole)
            best = match;
    }
    /* Any title splits at spaces, so that separator needs a header with nothing else in it. */
    if (t->row.separator == ' ' && (best.missing != NULL || best.found != best.width))
        return false;
    if (best.missing == NULL && best.repeated != NULL)
        return trace_refuse(t->report, "the header has two columns for %s", best.repeated);
    if (best.missing == NULL) {
        t->layout = best;
        if (t->above.event_format == best.format)
            refuse_doubts(t);
        return !t->report->failed;
    }
    if (best.found >= 3 && t->above.header == 0) {
        t->above.header = t->report->line;
        t->above.missing = best.missing;
    }
    for (const trace_format *const *format = formats; *format != NULL; format++) {
        if ((*format)->is_event(&t->row))
            note_event(t, *format);
    }
    return false;
}

/* Elsewhere an apostrophe is only a character, so it quotes only where the header shows that. */
static char quote_of(const trace_row *header)
{
    const char *last = header->fields[header->count - 1];
    size_t length = strlen(last);
    return length > 2 && last[0] == '\'' && last[length - 1] == '\'' ? '\'' : '"';
}

static bool find_header(table *t)
{
    trace_line line;
    const char *look = trace_look_of_text(trace_text_head(t->text));
    t->row.quote = '"';
    while (t->report->line < MAX_TITLE_LINES && trace_text_next(t->text, &line)) {
        line = trace_rmm_isolate_header(line);
        for (const char *separator = separators; *separator != '\0'; separator++) {
            t->row.separator = *separator;
            if (trace_row_split(&t->row, line, NULL) == TRACE_SPLIT_OK && take_header(t)) {
                t->row.quote = quote_of(&t->row);
                return true;
            }
        }
    }
    size_t lines = t->report->line;
    refuse_doubts(t);
    t->report->line = 0;
    if (lines == 0)
        return trace_refuse(t->report, "it is empty");
    if (lines == 1)
        trace_refuse_kind(t->report, "%s: its one line is no header such as %s", look,
                          EXPECTED_HEADER);
    else
        trace_refuse_kind(t->report, "%s: lines 1 to %zu hold no header such as %s", look, lines,
                          EXPECTED_HEADER);
    return false;
}

static bool is_other_output(const table *t)
{
    const trace_format *format = t->layout.format;
    for (const trace_format *const *any = formats; *any != NULL; any++) {
        if (match_header(*any, &t->row).missing == NULL)
            return false;
    }
    return format->is_other_output != NULL && t->line != NULL &&
           format->is_other_output(t->line, &t->row, t->layout.fields);
}

/* For a line that cannot be read as a row. */
static bool leave_out_other_output(table *t)
{
    bool other = is_other_output(t);
    if (other)
        trace_warn(t->report, TRACE_WARN_OTHER_LINE,
                   "left out \"%.40s\", which is no row of the log", t->line);
    return other;
}

static void leave_out_cut_line(table *t)
{
    trace_warn(t->report, TRACE_WARN_CUT, "left out the last line, which is cut short");
}

void trace_warn_maybe_cut(const trace_format *format, const trace_cells *cells,
                          trace_report *report)
{
    trace_warn(report, TRACE_WARN_LAST_LINE,
               "the last line has no line end, so its %s may be cut short; it is read as it stands",
               format->columns[cells->maybe_cut].name);
}

static void handle_fault(table *t, const trace_cells *cells, trace_fault fault)
{
    const layout *expected = &t->layout;
    layout again = match_header(expected->format, &t->row);
    const char *name = expected->format->columns[fault.column].name;
    const char *text = cells->text[fault.column];
    if (memcmp(again.fields, expected->fields, sizeof again.fields) == 0)
        trace_warn(t->report, TRACE_WARN_SECOND_HEADER,
                   "the header comes again; the rows below are read as part of the same run");
    else if (again.missing == NULL)
        trace_set_error(t->report, "a second header has other columns than the first");
    else if (fault.column == cells->maybe_cut)
        leave_out_cut_line(t);
    else if (leave_out_other_output(t))
        return;
    else if (*text == '\0')
        trace_set_error(t->report, "%s is empty", name);
    else
        trace_set_error(t->report, "%s \"%.40s\" %s", name, text, fault.why);
}

static void read_row(table *t)
{
    const trace_row *row = &t->row;
    const layout *expected = &t->layout;
    bool misfit =
        row->count > expected->width ||
        (row->separator == ' ' && row->count < expected->width && row->last_of_file == SIZE_MAX);
    if (misfit && leave_out_other_output(t))
        return;
    if (row->count > expected->width) {
        trace_set_error(t->report, "it has %zu fields, but the header has %zu", row->count,
                        expected->width);
        return;
    }
    if (row->last_of_file < expected->needed - 1) {
        leave_out_cut_line(t);
        return;
    }
    if (row->separator == ' ' && row->count < expected->width) {
        trace_set_error(t->report,
                        "it has %zu of the header's %zu fields, and spaces do not show "
                        "which is missing",
                        row->count, expected->width);
        return;
    }
    trace_cells cells = {.separator = row->separator, .maybe_cut = SIZE_MAX, .state = t->state};
    bool blank = true;
    for (size_t c = 0; c < TRACE_MAX_COLUMNS; c++) {
        if (expected->fields[c] == ABSENT)
            continue;
        cells.text[c] = trace_row_field(row, expected->fields[c]);
        blank &= *cells.text[c] == '\0';
        if (expected->fields[c] == row->last_of_file)
            cells.maybe_cut = c;
    }
    /* Row numbers and notes often run on past the last event. */
    if (blank && cells.maybe_cut == SIZE_MAX)
        return;
    trace_fault fault = expected->format->read_row(&cells, t->builder);
    if (fault.why != NULL)
        handle_fault(t, &cells, fault);
    else
        t->last_row = t->report->line;
}

/* Output with no line end, such as a progress bar, runs into the next row's first field, and its
 * separators make further fields before that. They are dropped unless they hold a part of a row. */
static void drop_leading_output(table *t)
{
    trace_row *row = &t->row;
    size_t count = row->count;
    size_t extra = count - t->layout.width;
    const char *first = row->fields[0];
    if (first[strspn(first, "0123456789")] == '\0' || is_other_output(t))
        return;
    row->count = extra + 1;
    bool other = t->layout.format->is_other_output("", row, t->layout.fields);
    row->count = other ? t->layout.width : count;
    if (!other)
        return;
    memmove((void *)row->fields, (void *)(row->fields + extra), row->count * sizeof first);
    if (row->last_of_file != SIZE_MAX)
        row->last_of_file -= extra;
}

/* A last line with no line end may be a progress bar, or a bar and then a row that is cut short. */
static bool leave_out_last_output(table *t)
{
    size_t start = t->layout.format->row_start(&t->row, t->layout.fields);
    if (start == SIZE_MAX)
        return leave_out_other_output(t);
    bool cut = start != 0 && t->row.count - start < t->layout.width;
    if (cut)
        leave_out_cut_line(t);
    return cut;
}

static void read_line(table *t, trace_line line)
{
    size_t number = t->report->line;
    /* A log pasted from a web page brings its fence along. */
    bool comment = line.text[0] == '#' || strcmp(line.text, "```") == 0;
    const trace_format *format = t->layout.format;
    /* A log with no column of notes has no field of several lines, so there another program's quote
     * must not take the next rows along. */
    bool bare = format->is_other_output != NULL && t->layout.found == t->layout.width;
    if (bare)
        line = trace_rmm_isolate_header(line);
    trace_split split = trace_row_split(&t->row, line, comment || bare ? NULL : t->text);
    t->line =
        bare || (split != TRACE_SPLIT_OPEN_QUOTE && t->report->line == number) ? line.text : NULL;
    if (comment) {
        /* An event may be commented out, or start with a spreadsheet's error such as #N/A. */
        if (split == TRACE_SPLIT_OK && t->layout.format->is_event(&t->row))
            trace_set_error(t->report, "it starts with # like a comment, but holds an event; "
                                       "remove the # or the line");
        return;
    }
    if (split != TRACE_SPLIT_OK && (line.ended || split != TRACE_SPLIT_OPEN_QUOTE) &&
        leave_out_other_output(t))
        return;
    if (split == TRACE_SPLIT_OK && bare && !line.ended && leave_out_last_output(t))
        return;
    switch (split) {
    case TRACE_SPLIT_OK:
        if (bare && t->row.count > t->layout.width)
            drop_leading_output(t);
        if (t->row.count != 0)
            read_row(t);
        break;
    case TRACE_SPLIT_OPEN_QUOTE:
        t->report->line = number;
        if (line.ended)
            trace_set_error(t->report, "a quote is opened and never closed");
        else
            leave_out_cut_line(t);
        break;
    case TRACE_SPLIT_STRAY_QUOTE:
        trace_set_error(t->report, "a field goes on after its closing quote");
        break;
    case TRACE_SPLIT_TOO_WIDE:
        trace_set_error(t->report, "it has more than the limit of %d fields", TRACE_MAX_FIELDS);
        break;
    }
}

static void read_rows(table *t)
{
    const trace_format *format = t->layout.format;
    t->builder->built.origin = format->origin;
    t->state = calloc(1, format->state_size);
    if (t->state == NULL) {
        trace_set_error(t->report, "out of memory");
        return;
    }
    t->last_row = t->report->line;
    for (trace_line line; trace_text_next(t->text, &line);) {
        read_line(t, line);
        if (t->report->line - t->last_row > MAX_IDLE_LINES)
            trace_set_error(t->report, "more than the limit of %d lines in a row hold no event",
                            MAX_IDLE_LINES);
    }
    if (format->finish != NULL)
        format->finish(t->state, t->builder);
    free(t->state);
}

void trace_read_table(trace_text *text, trace_builder *builder)
{
    table *t = calloc(1, sizeof *t);
    if (t == NULL) {
        trace_set_error(builder->report, "out of memory");
        return;
    }
    t->builder = builder;
    t->report = builder->report;
    t->text = text;
    if (find_header(t))
        read_rows(t);
    free(t);
}
