/* minimalloc's CSV: a row for each buffer, live over [lower, upper), in any order. A column named
 * "end" holds the last moment of life instead. The times are steps of a schedule, not of a clock.
 */
#include "trace/number.h"
#include "trace/table.h"

#include <stdlib.h>
#include <string.h>

enum {
    ID,
    LOWER,
    UPPER,
    END,
    SIZE,
    GAPS,
    OFFSET
};

typedef struct buffer {
    uint64_t size;
    uint64_t offset;
    uint32_t name;
} buffer;

typedef struct moment {
    int64_t time;
    uint32_t buffer;
    bool begins;
} moment;

typedef struct schedule {
    trace_array buffers;
    trace_array moments;
    uint64_t rows;
    uint64_t sum_of_sizes;
    uint64_t sum_of_lowers;
    uint64_t sum_of_uppers;
} schedule;

static bool is_event(const trace_row *row)
{
    size_t numbers = 0;
    uint64_t value;
    for (size_t i = 0; i < row->count; i++)
        numbers += trace_parse_whole(row->fields[i], row->separator, &value) == NULL;
    return row->count >= 4 && numbers >= 3;
}

static trace_fault read_step(const trace_cells *cells, size_t column, int64_t *step)
{
    const char *text = cells->text[column];
    uint64_t value = 0;
    const char *why = trace_parse_whole(text + (*text == '-'), cells->separator, &value);
    if (why == NULL && value >= INT64_MAX)
        return (trace_fault){column, "does not fit in 63 bits"};
    *step = why == NULL && *text == '-' ? -(int64_t)value : (int64_t)value;
    return (trace_fault){column, why};
}

static trace_fault read_life(const trace_cells *cells, int64_t *lower, int64_t *upper)
{
    size_t last = cells->text[UPPER] != NULL ? UPPER : END;
    trace_fault fault = read_step(cells, LOWER, lower);
    if (fault.why == NULL)
        fault = read_step(cells, last, upper);
    if (fault.why != NULL)
        return fault;
    *upper += last == END;
    return (trace_fault){last, *upper < *lower ? "comes before the buffer's start" : NULL};
}

static bool has(const trace_cells *cells, size_t column)
{
    return cells->text[column] != NULL && *cells->text[column] != '\0';
}

static void keep(schedule *all, const buffer *read, int64_t lower, int64_t upper,
                 trace_report *report)
{
    uint32_t number = (uint32_t)all->buffers.count;
    if (number == TRACE_MAX_EVENTS / 2) {
        trace_set_error(report, "more than the limit of %d events", TRACE_MAX_EVENTS);
        return;
    }
    buffer *added = TRACE_PUSH(&all->buffers, buffer, report);
    moment *ends = trace_array_extend(&all->moments, sizeof *ends, 2, report);
    if (added == NULL || ends == NULL)
        return;
    *added = *read;
    ends[0] = (moment){lower, number, true};
    ends[1] = (moment){upper, number, false};
}

/* A spreadsheet's row of totals reads as a fine buffer, and is known only by its numbers. A row
 * with a number in its name may be a buffer all the same. */
static bool leave_out_total(const trace_cells *cells, uint64_t size, int64_t lower, int64_t upper,
                            trace_report *report)
{
    schedule *all = cells->state;
    uint64_t stated_upper = (uint64_t)upper - (cells->text[UPPER] == NULL);
    bool sums = all->rows >= 2 && size == all->sum_of_sizes &&
                (uint64_t)lower == all->sum_of_lowers && stated_upper == all->sum_of_uppers;
    bool numbered = has(cells, ID) && strpbrk(cells->text[ID], "0123456789") != NULL;
    if (sums)
        trace_warn(report, TRACE_WARN_TOTALS, "the row holds the totals of those above; it is %s",
                   numbered ? "read as a buffer all the same" : "left out");
    if (sums && !numbered)
        return true;
    all->rows++;
    all->sum_of_sizes += size;
    all->sum_of_lowers += (uint64_t)lower;
    all->sum_of_uppers += stated_upper;
    return false;
}

static trace_fault read_row(const trace_cells *cells, trace_builder *builder)
{
    trace_report *report = builder->report;
    buffer read = {0};
    int64_t lower = 0;
    int64_t upper = 0;
    trace_fault fault = read_life(cells, &lower, &upper);
    if (fault.why == NULL)
        fault =
            (trace_fault){SIZE, trace_parse_whole(cells->text[SIZE], cells->separator, &read.size)};
    if (fault.why == NULL && has(cells, OFFSET))
        fault = (trace_fault){
            OFFSET, trace_parse_whole(cells->text[OFFSET], cells->separator, &read.offset)};
    if (fault.why != NULL || leave_out_total(cells, read.size, lower, upper, report))
        return fault;

    if (cells->maybe_cut >= LOWER && cells->maybe_cut <= SIZE)
        trace_warn_maybe_cut(&trace_format_minimalloc, cells, report);
    if (has(cells, GAPS))
        trace_warn(report, TRACE_WARN_NOT_MODELLED,
                   "the buffer has gaps, but a block is held throughout its life");
    if (has(cells, ID))
        read.name = trace_builder_name(builder, cells->text[ID], strlen(cells->text[ID]));
    if (upper == lower)
        trace_warn(report, TRACE_WARN_NULL_BLOCK,
                   "left out a buffer that ends where it starts, and so is never live");
    else if (read.size != 0)
        keep(cells->state, &read, lower, upper, report);
    return fault;
}

/* At one step, frees come first; then the file's order holds. */
static int by_time(const void *left, const void *right)
{
    const moment *a = left;
    const moment *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    if (a->begins != b->begins)
        return a->begins ? 1 : -1;
    return (a->buffer > b->buffer) - (a->buffer < b->buffer);
}

static void finish(void *state, trace_builder *builder)
{
    schedule *all = state;
    builder->report->line = 0;
    if (!builder->report->failed && all->moments.count != 0)
        qsort(all->moments.items, all->moments.count, sizeof(moment), by_time);
    for (size_t i = 0; i < all->moments.count && !builder->report->failed; i++) {
        const moment *now = TRACE_AT(&all->moments, moment, i);
        const buffer *which = TRACE_AT(&all->buffers, buffer, now->buffer);
        trace_record record = {.action = now->begins ? TRACE_ALLOCATE : TRACE_FREE,
                               .pointer = which->offset,
                               .space = now->buffer + 1,
                               .size = which->size,
                               .sized = true,
                               .name = which->name};
        (void)trace_builder_add(builder, &record);
    }
    free(all->buffers.items);
    free(all->moments.items);
}

const trace_format trace_format_minimalloc = {
    .origin = TRACE_FROM_MINIMALLOC,
    .columns = {[ID] = {.name = "id", .aliases = {"buffer", "buffer_id"}},
                [LOWER] = {.name = "lower", .required = true, .aliases = {"begin", "start"}},
                [UPPER] = {.name = "upper", .required = true},
                [END] = {.name = "end", .replaces_previous = true},
                [SIZE] = {.name = "size", .required = true},
                [GAPS] = {.name = "gaps"},
                [OFFSET] = {.name = "offset"}},
    .is_event = is_event,
    .events_are_numbers = true,
    .read_row = read_row,
    .state_size = sizeof(schedule),
    .finish = finish,
};
