/* The CSV of RMM's logging adaptor. Rows are in the order in which they took effect. The Time
 * column only labels them, so one that a spreadsheet has spoilt is dropped and not refused. */
#include "trace/number.h"
#include "trace/table.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum {
    ACTION,
    POINTER,
    SIZE,
    STREAM,
    THREAD,
    TIME
};

#define DIGITS "0123456789"
#define MINUTE (UINT64_C(60) * 1000000000)
#define DAY (1440 * MINUTE)

/* The column has no date. */
typedef struct day_clock {
    uint64_t midnight;
    uint64_t last;
} day_clock;

typedef enum row_action {
    ALLOCATE,
    FREE,
    FAILURE,
    UNKNOWN
} row_action;

static row_action parse_action(const char *text)
{
    if (strcasecmp(text, "allocate") == 0)
        return ALLOCATE;
    if (strcasecmp(text, "free") == 0)
        return FREE;
    return strcasecmp(text, "allocate failure") == 0 ? FAILURE : UNKNOWN;
}

static bool is_event(const trace_row *row)
{
    bool has_action = false;
    bool has_pointer = false;
    for (size_t i = 0; i < row->count; i++) {
        has_action |= parse_action(row->fields[i]) != UNKNOWN;
        has_pointer |= strncasecmp(row->fields[i], "0x", 2) == 0;
    }
    return has_action && has_pointer;
}

static bool is_pointer(const char *text)
{
    uint64_t value;
    return strncasecmp(text, "0x", 2) == 0 && trace_parse_handle(text, &value) == NULL;
}

/* An action, and after the next separator the start of a pointer. */
static bool holds_action(const char *line)
{
    static const char *const words[] = {"allocate failure", "allocate", "free"};
    for (size_t i = 0; i < sizeof words / sizeof words[0]; i++) {
        for (const char *at = line; (at = strcasestr(at, words[i])) != NULL; at++) {
            const char *after = at + strlen(words[i]);
            size_t gap = strspn(after, "\"',;\t| ");
            if (strcspn(after, ",;\t|") < gap && (at == line || !isalpha((unsigned char)at[-1])) &&
                (strncasecmp(after + gap, "0x", 2) == 0 || strncmp(after + gap, "(nil)", 5) == 0))
                return true;
        }
    }
    return false;
}

static bool ends_in_digit(const char *text)
{
    return *text != '\0' && isdigit((unsigned char)text[strlen(text) - 1]);
}

/* RMM numbers its threads and writes times with colons. Either may have been rewritten, but a line
 * that has words for one and no time for the other is another program's. */
static bool begins_unlike_a_row(const char *thread, const char *time)
{
    return *thread != '\0' && !ends_in_digit(thread) && *time != '\0' && strchr(time, ':') == NULL;
}

/* For a line with an action but no pointer: "gpu,0,free,1024,MiB,ok" is not a damaged row. */
static bool has_other_cells(const trace_row *row, const size_t *fields)
{
    static const size_t columns[] = {THREAD, TIME, SIZE, STREAM};
    size_t fitting = 0;
    size_t others = 0;
    for (size_t i = 0; i < sizeof columns / sizeof columns[0]; i++) {
        const char *text = trace_row_field(row, fields[columns[i]]);
        bool fits = columns[i] == TIME ? strchr(text, ':') != NULL : ends_in_digit(text);
        fitting += fits;
        others += !fits && *text != '\0';
    }
    return (others >= 2 && fitting < 2) || begins_unlike_a_row(trace_row_field(row, fields[THREAD]),
                                                               trace_row_field(row, fields[TIME]));
}

/* Other output may also land in the middle of a row, and leave either half on a line of its own. */
static bool is_other_output(const char *line, const trace_row *row, const size_t *fields)
{
    if (holds_action(line) || is_pointer(trace_row_field(row, fields[POINTER])))
        return false;
    if (parse_action(trace_row_field(row, fields[ACTION])) != UNKNOWN &&
        !has_other_cells(row, fields))
        return false;
    for (size_t i = 0; i + 1 < row->count; i++) {
        if (is_pointer(row->fields[i]) && isdigit((unsigned char)row->fields[i + 1][0]))
            return false;
    }
    return true;
}

static bool begins_action(const char *text)
{
    return strncasecmp(text, "allocate failure", strlen(text)) == 0 ||
           strncasecmp(text, "free", strlen(text)) == 0;
}

static size_t row_start(const trace_row *row, const size_t *fields)
{
    /* Columns in another order have been through a spreadsheet, and there any text may be a row. */
    if (fields[THREAD] != 0 || fields[TIME] != 1 || fields[ACTION] != 2)
        return 0;
    for (size_t i = 0; i == 0 || i < row->count; i++) {
        const char *thread = trace_row_field(row, i);
        const char *time = trace_row_field(row, i + 1);
        bool timed = strspn(time, DIGITS) == 2 && time[2] == ':';
        bool action = begins_action(trace_row_field(row, i + 2));
        bool first = i == 0 && thread[strspn(thread, DIGITS)] == '\0';
        if (first ? timed || action : ends_in_digit(thread) && timed && action)
            return i;
    }
    return SIZE_MAX;
}

trace_line trace_rmm_isolate_header(trace_line line)
{
    const size_t length = sizeof TRACE_RMM_HEADER - 1;
    if (line.length <= length || strcmp(line.text + line.length - length, TRACE_RMM_HEADER) != 0)
        return line;
    const char *header = line.text + line.length - length;
    const char *before = header - 1;
    while (before > line.text && *before == ' ')
        before--;
    /* After a comma it is a header with further columns, and a row before it must not be lost. */
    if (*before == ',' || holds_action(line.text))
        return line;
    return (trace_line){.text = header, .length = length, .ended = line.ended};
}

/* A progress bar runs into the thread's number. Those of tqdm end in a bracket, or by moving the
 * cursor up. Other output may end in digits of its own, and then the number cannot be known. */
static const char *after_progress_bar(const char *thread)
{
    const char *bracket = strrchr(thread, ']');
    const char *rest = bracket != NULL ? bracket + 1 : thread;
    rest += strspn(rest, " ");
    while (strncmp(rest, "\033[A", 3) == 0)
        rest += 3;
    return rest;
}

static trace_fault read_stream(const trace_cells *cells, trace_report *report, trace_record *record)
{
    if (cells->text[STREAM] == NULL) {
        trace_warn(report, TRACE_WARN_MISSING_COLUMN,
                   "there is no Stream column, so this event goes to the default stream");
        return (trace_fault){0};
    }
    const char *why = trace_parse_handle(cells->text[STREAM], &record->stream.value);
    if (why != NULL || record->stream.value != TRACE_HANDLE_PER_THREAD)
        return (trace_fault){STREAM, why};
    if (cells->text[THREAD] != NULL)
        return (trace_fault){THREAD, trace_parse_whole(after_progress_bar(cells->text[THREAD]),
                                                       cells->separator, &record->stream.thread)};
    trace_warn(report, TRACE_WARN_MISSING_COLUMN,
               "stream 0x2 is one stream for each thread, but there is no Thread column; all of "
               "them are taken as one");
    return (trace_fault){0};
}

static void read_time(const trace_cells *cells, trace_record *record)
{
    day_clock *days = cells->state;
    uint64_t time;
    record->timed = cells->text[TIME] != NULL && trace_parse_time_of_day(cells->text[TIME], &time);
    if (!record->timed)
        return;
    if (time + DAY / 2 < days->last)
        days->midnight += DAY;
    /* A thread that logs late may still be in the day before. */
    if (days->midnight == 0 || time < days->last + DAY - MINUTE)
        days->last = time;
    record->time = days->midnight + days->last;
}

/* The program got no memory, so an unreadable row is nothing to refuse the file for. */
static trace_fault read_failure(const trace_cells *cells, trace_builder *builder)
{
    trace_record record = {0};
    if (cells->text[STREAM] != NULL)
        (void)read_stream(cells, builder->report, &record);
    if (cells->maybe_cut == SIZE)
        trace_warn_maybe_cut(&trace_format_rmm, cells, builder->report);
    if (trace_parse_whole(cells->text[SIZE], cells->separator, &record.size) == NULL)
        (void)trace_builder_failure(builder, &record);
    return (trace_fault){0};
}

static trace_fault read_row(const trace_cells *cells, trace_builder *builder)
{
    row_action action = parse_action(cells->text[ACTION]);
    if (action == UNKNOWN)
        return (trace_fault){ACTION, "is none of allocate, free and allocate failure"};
    if (strncasecmp(cells->text[POINTER], "0x", 2) != 0 && cells->text[THREAD] != NULL &&
        cells->text[TIME] != NULL && begins_unlike_a_row(cells->text[THREAD], cells->text[TIME]))
        return (trace_fault){THREAD, "is not a number"};
    if (action == FAILURE)
        return read_failure(cells, builder);

    trace_record record = {.action = action == FREE ? TRACE_FREE : TRACE_ALLOCATE,
                           .sized = action == ALLOCATE || *cells->text[SIZE] != '\0'};
    trace_fault fault = {POINTER, trace_parse_handle(cells->text[POINTER], &record.pointer)};
    if (fault.why == NULL && record.sized)
        fault = (trace_fault){SIZE,
                              trace_parse_whole(cells->text[SIZE], cells->separator, &record.size)};
    if (fault.why == NULL)
        fault = read_stream(cells, builder->report, &record);
    if (fault.why != NULL)
        return fault;

    if (cells->maybe_cut != SIZE_MAX && cells->maybe_cut != TIME &&
        !trace_builder_confirms(builder, &record))
        trace_warn_maybe_cut(&trace_format_rmm, cells, builder->report);
    if (!builder->lean)
        read_time(cells, &record);
    (void)trace_builder_add(builder, &record);
    return fault;
}

const trace_format trace_format_rmm = {
    .origin = TRACE_FROM_RMM,
    .columns = {[ACTION] = {.name = "Action", .required = true},
                [POINTER] = {.name = "Pointer", .required = true},
                [SIZE] = {.name = "Size", .required = true},
                [STREAM] = {.name = "Stream"},
                [THREAD] = {.name = "Thread"},
                [TIME] = {.name = "Time"}},
    .is_event = is_event,
    .is_other_output = is_other_output,
    .row_start = row_start,
    .read_row = read_row,
    .state_size = sizeof(day_clock),
};
