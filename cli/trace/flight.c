#include "trace/flight.h"

#include "base/util.h"
#include "trace/recording.h"

#include <inttypes.h>

#define LONGEST_FRAME 600

typedef struct reader {
    const mr_flight *flight;
    mr_flight_head head;
    trace_builder *builder;
    trace_index stacks; /* from an index in the words to a number among the builder's strings */
    uint32_t next_earlier;
    uint64_t next;
    mr_flight_event event;
} reader;

/* Returns its length, which is 0 for a bad index. */
static size_t text_at(const reader *r, uint32_t index, const char **text)
{
    bool known = index != 0 && index < r->head.word_count;
    size_t room = known ? (r->head.word_count - index) * sizeof *r->flight->words : 0;
    *text = known ? (const char *)&r->flight->words[index] : "";
    return strnlen(*text, mr_min(room, LONGEST_FRAME));
}

static uint32_t number_stack(reader *r, uint32_t index)
{
    char stack[MR_FLIGHT_FRAMES * (LONGEST_FRAME + 1)];
    const uint32_t *known = trace_index_find(&r->stacks, index);
    if (known != NULL || index == 0 || index >= r->head.word_count)
        return known != NULL ? *known : 0;
    const uint32_t *words = &r->flight->words[index];
    size_t count = mr_min(mr_min(words[0], MR_FLIGHT_FRAMES), r->head.word_count - index - 1);
    char *end = stack;
    for (size_t i = 1; i <= count; i++) {
        const char *frame;
        size_t length = text_at(r, words[i], &frame);
        trace_clean_text(memcpy(end, frame, length), length);
        end += length;
        *end++ = '\n';
    }
    uint32_t number = trace_strings_add(&r->builder->strings, stack,
                                        (size_t)(end - stack) - (count != 0), r->builder->report);
    if (!trace_index_add(&r->stacks, index, number))
        trace_set_error(r->builder->report, "out of memory");
    return number;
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
    const char *name;
    if (r->builder->report->failed || !take_event(r))
        return false;
    /* The text of a name does not follow its record here. */
    if (r->event.record.type == MR_RECORD_NAME)
        r->event.record.stream = 0;
    size_t length = text_at(r, r->event.name, &name);
    *logged = (trace_logged){.record = &r->event.record,
                             .time = r->event.time,
                             .context = r->event.context,
                             .thread = r->event.thread,
                             .name = trace_builder_name(r->builder, name, length),
                             .stack = number_stack(r, r->event.stack)};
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
    trace_index_destroy(&r.stacks);
    if (trace_builder_finish(&builder, out))
        return true;
    *error = report.error;
    return false;
}
