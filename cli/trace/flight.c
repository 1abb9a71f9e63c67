#include "trace/flight.h"

#include "base/util.h"
#include "trace/flight_stacks.h"
#include "trace/recording.h"

#include <inttypes.h>

typedef struct reader {
    const mr_flight *flight;
    mr_flight_head head;
    trace_builder *builder;
    trace_flight_stacks stacks;
    uint32_t next_earlier;
    uint64_t next;
    mr_flight_event event;
} reader;

static void read_stacks(reader *r)
{
    r->stacks = (trace_flight_stacks){
        .words = r->flight->words, .word_count = r->head.word_count, .builder = r->builder};
    for (uint32_t i = 0; i < r->head.earlier_count; i++)
        trace_flight_note_stack(&r->stacks, r->flight->earlier[i].stack);
    for (uint64_t i = r->head.first; i != r->head.end; i++)
        trace_flight_note_stack(&r->stacks, r->flight->events[i % MR_FLIGHT_EVENTS].stack);
    trace_flight_finish_stacks(&r->stacks);
}

static bool take_event(reader *r)
{
    const mr_flight *flight = r->flight;
    while (r->next_earlier < r->head.earlier_count) {
        r->event = flight->earlier[r->next_earlier++];
        r->event.time = flight->events[r->head.first % MR_FLIGHT_EVENTS].time;
        if (r->event.record.address != 0 && r->event.number < r->head.first &&
            r->event.record.type == MR_RECORD_ALLOCATE)
            return true;
    }
    if (r->next == r->head.first)
        r->builder->built.earlier_count = r->builder->events.count;
    while (r->next != r->head.end) {
        r->event = flight->events[r->next % MR_FLIGHT_EVENTS];
        uint8_t type = r->event.record.type;
        if (r->event.number == r->next++ && type >= MR_RECORD_ALLOCATE && type <= MR_RECORD_SPILL)
            return true;
        trace_warn(r->builder->report, TRACE_WARN_GAP, "left out an event that was written over");
    }
    return false;
}

static bool next_logged(void *source, trace_logged *logged)
{
    reader *r = source;
    if (r->builder->report->failed || !take_event(r))
        return false;
    /* The text of a name does not follow its record here. */
    if (r->event.record.type == MR_RECORD_NAME)
        r->event.record.stream = 0;
    trace_flight_stack stack = trace_flight_stack_at(&r->stacks, r->event.stack);
    uint32_t name = r->event.name != 0 ? trace_flight_name_at(&r->stacks, r->event.name) : 0;
    *logged = (trace_logged){.record = &r->event.record,
                             .time = r->event.time,
                             .context = r->event.context,
                             .thread = r->event.thread,
                             .name = name != 0 ? name : stack.holder,
                             .stack = stack.text};
    return true;
}

bool trace_load_flight(const mr_flight *flight, const char *name, trace *out, trace_message *error)
{
    trace_report report = {.name = name};
    trace_builder builder = {.report = &report};
    reader r = {.flight = flight, .head = flight->head, .builder = &builder};
    r.next = r.head.first;
    if (r.head.end - r.head.first > MR_FLIGHT_EVENTS || r.head.earlier_count > MR_FLIGHT_EARLIER ||
        r.head.word_count > MR_FLIGHT_WORDS)
        trace_set_error(&report, "the program has written over its recording");
    else
        read_stacks(&r);
    trace_read_logged(next_logged, &r, &builder);
    if (r.head.first != 0)
        trace_warn(&report, TRACE_WARN_CUT,
                   "of its %" PRIu64
                   " events, only the last %d were kept, with the blocks that were "
                   "live before them",
                   r.head.end, MR_FLIGHT_EVENTS);
    if (r.head.lost_blocks != 0)
        trace_warn(&report, TRACE_WARN_TOTALS,
                   "more than %d blocks were live at once, so some older ones are missing",
                   MR_FLIGHT_EARLIER);
    if (r.head.lacks_texts)
        trace_warn(&report, TRACE_WARN_NOT_MODELLED,
                   "there were too many names and stacks, so the latest ones are missing");
    if (r.head.short_stacks != 0)
        trace_warn(&report, TRACE_WARN_SHORT_STACKS,
                   "%" PRIu64 " allocations came too fast to unwind the stack for each, so those "
                   "have only the frame that called the driver",
                   r.head.short_stacks);
    trace_flight_stacks_destroy(&r.stacks);
    if (trace_builder_finish(&builder, out))
        return true;
    *error = report.error;
    return false;
}
