/* The CSV of the logger that RMM had until mid-2020. Its frees all state a size of 0. */
#include "trace/number.h"
#include "trace/table.h"

#include <string.h>
#include <strings.h>

enum {
    TYPE,
    ADDRESS,
    SIZE,
    STREAM,
    DEVICE,
    START,
    LOCATION
};

static bool is_type(const char *text)
{
    return strcasecmp(text, "Alloc") == 0 || strcasecmp(text, "Realloc") == 0 ||
           strcasecmp(text, "Free") == 0;
}

static bool is_event(const trace_row *row)
{
    bool has_type = false;
    bool has_address = false;
    for (size_t i = 0; i < row->count; i++) {
        has_type |= is_type(row->fields[i]);
        has_address |= strncasecmp(row->fields[i], "0x", 2) == 0;
    }
    return has_type && has_address;
}

static trace_fault read_numbers(const trace_cells *cells, trace_record *record)
{
    uint64_t device = 0;
    trace_fault fault = {ADDRESS, trace_parse_handle(cells->text[ADDRESS], &record->pointer)};
    if (fault.why == NULL && record->sized)
        fault = (trace_fault){
            SIZE, trace_parse_whole(cells->text[SIZE], cells->separator, &record->size)};
    if (fault.why == NULL && cells->text[STREAM] != NULL)
        fault =
            (trace_fault){STREAM, trace_parse_handle(cells->text[STREAM], &record->stream.value)};
    if (fault.why == NULL && cells->text[DEVICE] != NULL)
        fault = (trace_fault){DEVICE,
                              trace_parse_whole(cells->text[DEVICE], cells->separator, &device)};
    if (fault.why == NULL && device >= TRACE_MAX_DEVICES)
        fault = (trace_fault){DEVICE, "is past the limit on devices"};
    record->device = (int)device;
    return fault;
}

/* A Realloc row has only the new address. The old block was freed first, so that is often its own.
 */
static void end_resized(trace_builder *builder, trace_record record)
{
    record.action = TRACE_FREE;
    record.sized = false;
    if (trace_builder_is_live(builder, &record))
        (void)trace_builder_add(builder, &record);
    else
        trace_warn(builder->report, TRACE_WARN_NOT_MODELLED,
                   "a Realloc does not say which block it replaces, so that one stays live");
}

static trace_fault read_row(const trace_cells *cells, trace_builder *builder)
{
    const char *location = cells->text[LOCATION];
    if (!is_type(cells->text[TYPE]))
        return (trace_fault){TYPE, "is none of Alloc, Realloc and Free"};
    bool frees = strcasecmp(cells->text[TYPE], "Free") == 0;
    trace_record record = {.action = frees ? TRACE_FREE : TRACE_ALLOCATE, .sized = !frees};
    trace_fault fault = read_numbers(cells, &record);
    if (fault.why != NULL)
        return fault;

    if (cells->text[STREAM] == NULL || cells->text[DEVICE] == NULL)
        trace_warn(builder->report, TRACE_WARN_MISSING_COLUMN, "there is no %s column, so it is 0",
                   cells->text[STREAM] == NULL ? "Stream" : "Device ID");
    else if (record.stream.value == TRACE_HANDLE_PER_THREAD)
        trace_warn(builder->report, TRACE_WARN_MISSING_COLUMN,
                   "stream 0x2 is one stream for each thread, but this log names no threads; all "
                   "of them are taken as one");
    if (cells->maybe_cut < START)
        trace_warn_maybe_cut(&trace_format_early_rmm, cells, builder->report);
    record.timed = !builder->lean && cells->text[START] != NULL &&
                   trace_parse_seconds(cells->text[START], &record.time);
    /* Without a file, the logger still writes the colon and a line number. */
    if (!frees && location != NULL && *location != ':')
        record.stack = trace_builder_name(builder, location, strlen(location));
    if (strcasecmp(cells->text[TYPE], "Realloc") == 0)
        end_resized(builder, record);
    (void)trace_builder_add(builder, &record);
    return fault;
}

const trace_format trace_format_early_rmm = {
    .origin = TRACE_FROM_RMM,
    .columns = {[TYPE] = {.name = "Event Type", .required = true},
                [ADDRESS] = {.name = "Address", .required = true},
                [SIZE] = {.name = "Size (bytes)", .required = true},
                [STREAM] = {.name = "Stream"},
                [DEVICE] = {.name = "Device ID"},
                [START] = {.name = "Start"},
                [LOCATION] = {.name = "Location"}},
    .is_event = is_event,
    .read_row = read_row,
    .state_size = 1,
};
