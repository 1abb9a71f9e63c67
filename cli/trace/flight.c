/* A peak that is higher than any among the events goes before them: the trace begins with the
 * blocks that were live at that peak, frees those that have gone since, and allocates the rest. */
#include "trace/flight.h"

#include "base/util.h"
#include "trace/flight_stacks.h"
#include "trace/recording.h"

#include <inttypes.h>

/* The passes over the earlier blocks, and then the events. */
typedef enum stage {
    FIRST_BLOCKS,
    FREES_AFTER_PEAK,
    BLOCKS_AFTER_PEAK,
    EVENTS
} stage;

typedef struct reader {
    const mr_flight *flight;
    mr_flight_head head;
    trace_builder *builder;
    trace_flight_stacks stacks;
    bool from_peak[MR_FLIGHT_PLACES];
    stage stage;
    uint32_t next_earlier;
    uint64_t next;
    mr_flight_event event;
    uint64_t spilled;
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

static bool belongs_to_stage(const reader *r, const mr_flight_event *block)
{
    size_t place = mr_flight_place(&block->record);
    bool live = block->record.type == MR_RECORD_ALLOCATE;
    if (block->record.address == 0 || block->number >= r->head.first ||
        (!live && block->record.type != MR_RECORD_FREE))
        return false;
    if (!r->from_peak[place])
        return live && r->stage == FIRST_BLOCKS;
    if (block->number > r->flight->peaks[place].number)
        return live && r->stage == BLOCKS_AFTER_PEAK;
    return r->stage == FIRST_BLOCKS || (!live && r->stage == FREES_AFTER_PEAK);
}

static bool take_earlier(reader *r)
{
    mr_flight_event *event = &r->event;
    do {
        if (r->next_earlier == r->head.earlier_count)
            return false;
        *event = r->flight->earlier[r->next_earlier++];
    } while (!belongs_to_stage(r, event));
    /* Its address may since have gone to a block of another place. */
    if (event->record.type == MR_RECORD_FREE)
        event->context = UINT32_MAX - event->context * MR_FLIGHT_PLACES -
                         (uint32_t)mr_flight_place(&event->record);
    event->record.type = r->stage == FREES_AFTER_PEAK ? MR_RECORD_FREE : MR_RECORD_ALLOCATE;
    r->spilled = event->spilled;
    event->time = r->flight->events[r->head.first % MR_FLIGHT_EVENTS].time;
    return true;
}

static bool take_event(reader *r)
{
    const mr_flight *flight = r->flight;
    for (; r->stage != EVENTS; r->stage++, r->next_earlier = 0) {
        if (take_earlier(r))
            return true;
        if (r->stage == FIRST_BLOCKS)
            r->builder->built.earlier_count = r->builder->events.count;
    }
    r->spilled = 0;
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
                             .stack = stack.text,
                             .spilled = r->spilled};
    if (r->stage != EVENTS)
        logged->quarter = (uint8_t)(r->event.number / (r->head.end / 4 + 1) % 4);
    return true;
}

static size_t number_of(const trace_place *place)
{
    return mr_flight_place(
        &(mr_record_block){.kind = (uint8_t)place->kind, .device = (int8_t)place->device});
}

/* Reads the events once without their stacks, to find their own peaks. */
static bool choose_peaks(reader *r)
{
    trace_builder builder = {.report = &(trace_report){.name = ""}, .lean = true};
    reader trial = {.flight = r->flight, .head = r->head, .builder = &builder, .next = r->next};
    uint64_t peaks[MR_FLIGHT_PLACES] = {0};
    trace events = {0};
    bool any = false;
    trial.stacks = (trace_flight_stacks){.words = r->flight->words, .builder = &builder};
    trace_read_logged(next_logged, &trial, &builder);
    (void)trace_builder_finish(&builder, &events);
    for (size_t i = 0; i < events.place_count; i++)
        peaks[number_of(&events.places[i])] = events.places[i].peak_live_bytes;
    trace_destroy(&events);
    for (size_t i = 0; i < MR_FLIGHT_PLACES; i++)
        any |= r->from_peak[i] = r->flight->peaks[i].bytes > peaks[i];
    return any;
}

static void mark_places(const reader *r, bool finished, trace *out)
{
    bool counted = r->head.lost_blocks == 0 && r->builder->report->counts[TRACE_WARN_GAP] == 0;
    for (trace_place *place = out->places; place != out->places + out->place_count; place++) {
        place->partial |= !finished || !counted;
        place->has_peak = finished && counted &&
                          place->peak_live_bytes >= r->flight->peaks[number_of(place)].bytes;
    }
}

bool trace_load_flight(const mr_flight *flight, size_t size, bool finished, const char *name,
                       trace *out, trace_message *error)
{
    trace_report report = {.name = name};
    trace_builder builder = {.report = &report};
    reader r = {.flight = flight, .head = flight->head, .builder = &builder};
    size_t room = mr_flight_earlier_room(size);
    r.next = r.head.first;
    if (r.head.end - r.head.first > MR_FLIGHT_EVENTS || r.head.earlier_count > room ||
        r.head.word_count > MR_FLIGHT_WORDS)
        trace_set_error(&report, "the program has written over its recording");
    else
        read_stacks(&r);
    bool from_peak = !report.failed && r.head.first != 0 && choose_peaks(&r);
    trace_read_logged(next_logged, &r, &builder);
    if (r.head.first != 0)
        trace_warn(
            &report, TRACE_WARN_CUT,
            "of its %" PRIu64 " events, only the last %" PRIu64
            " were kept, with the blocks that were live before them%s",
            r.head.end, r.head.end - r.head.first,
            from_peak ? ". Where an earlier peak was higher, the graph begins there and leaves out "
                        "what came and went in between"
                      : "");
    if (r.head.lost_blocks != 0)
        trace_warn(&report, TRACE_WARN_TOTALS,
                   "more than %zu blocks were live at once, so some older ones are missing%s", room,
                   room < MR_FLIGHT_EARLIER ? "; a higher ulimit -f keeps more" : "");
    if (r.head.lacks_texts)
        trace_warn(&report, TRACE_WARN_NOT_MODELLED,
                   "there were too many names and stacks, so the latest ones are missing");
    if (r.head.short_stacks != 0)
        trace_warn(&report, TRACE_WARN_SHORT_STACKS,
                   "%" PRIu64 " allocations came too fast to unwind the stack for each, so those "
                   "have only the frame that called the driver",
                   r.head.short_stacks);
    trace_flight_stacks_destroy(&r.stacks);
    if (!trace_builder_finish(&builder, out)) {
        *error = report.error;
        return false;
    }
    mark_places(&r, finished, out);
    return true;
}
