#include "trace/profile_events.h"

#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define EARLIER_NAME "allocated before the profile began"

typedef struct device_state {
    const profile_event *first;
    const profile_event *last;
    uint64_t reserved;
} device_state;

static int by_moment(const void *left, const void *right)
{
    const profile_event *a = left;
    const profile_event *b = right;
    return trace_moment_compare(a->moment, b->moment);
}

static int by_time(const void *left, const void *right)
{
    const profile_event *a = left;
    const profile_event *b = right;
    if (a->moment.time != b->moment.time)
        return a->moment.time < b->moment.time ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static trace_record record_of(const profile_event *event)
{
    return (trace_record){.action = event->frees ? TRACE_FREE : TRACE_ALLOCATE,
                          .pointer = event->address,
                          .size = event->size,
                          .sized = true,
                          .kind = event->device == TRACE_NO_DEVICE ? MOOR_HOST : MOOR_DEVICE,
                          .device = event->device,
                          .timed = true,
                          .time = event->moment.time,
                          .name = event->name,
                          .stack = event->stack};
}

static void label(profile_event *events, size_t count, trace_spans *spans)
{
    qsort(events, count, sizeof *events, by_moment);
    for (profile_event *event = events; event != events + count; event++) {
        trace_record labels = {0};
        if (!event->frees)
            trace_spans_label(spans, event->moment, &labels);
        event->name = labels.name;
        event->stack = labels.stack;
    }
}

/* The file has only the total, so these segments have no address. */
static void follow_reserved(trace_builder *builder, device_state *state, const profile_event *event)
{
    trace_record change = record_of(event);
    bool grew = event->reserved > state->reserved;
    change.action = grew ? TRACE_ALLOCATE : TRACE_FREE;
    change.pointer = 0;
    change.size = grew ? event->reserved - state->reserved : state->reserved - event->reserved;
    state->reserved = event->reserved;
    if (change.size != 0)
        (void)trace_builder_segment(builder, &change);
}

static uint64_t live_on(const trace_builder *builder, int device)
{
    moor_kind kind = device == TRACE_NO_DEVICE ? MOOR_HOST : MOOR_DEVICE;
    uint8_t place = builder->places.known[device + 1][kind];
    return place != 0 ? builder->live_by_place[place - 1] : 0;
}

static void add_earlier(trace_builder *builder, trace_record block, uint64_t start)
{
    block.action = TRACE_ALLOCATE;
    block.time = start;
    block.name = trace_builder_name(builder, EARLIER_NAME, strlen(EARLIER_NAME));
    block.stack = 0;
    (void)trace_builder_add(builder, &block);
}

/* A block whose first event is its free was there from the start. */
static void add_earlier_freed(trace_builder *builder, const profile_event *events, size_t count)
{
    trace_index seen = {0};
    for (const profile_event *event = events; event != events + count; event++) {
        if (builder->report->failed)
            break;
        if (event->failed || trace_index_find(&seen, event->address) != NULL)
            continue;
        if (!trace_index_add(&seen, event->address, 0))
            trace_set_error(builder->report, "out of memory");
        else if (event->frees)
            add_earlier(builder, record_of(event), events[0].moment.time);
    }
    trace_index_destroy(&seen);
}

/* What else PyTorch counted at a device's first event stays to the end, as one block. */
static void add_earlier_rest(trace_builder *builder, const profile_event *first, uint64_t start)
{
    uint64_t before = first->allocated;
    if (first->frees)
        before += first->size;
    else if (!first->failed)
        before -= mr_min(before, first->size);
    trace_record rest = record_of(first);
    rest.size = before - mr_min(before, live_on(builder, first->device));
    rest.pointer = 0;
    rest.space = (uint32_t)(first->device + 2);
    if (rest.size != 0)
        add_earlier(builder, rest, start);
}

void profile_build(profile_event *events, size_t count, trace_spans *spans)
{
    trace_builder *builder = spans->builder;
    trace_report *report = builder->report;
    device_state states[TRACE_MAX_DEVICES + 1] = {{0}}; /* TRACE_NO_DEVICE first */
    label(events, count, spans);
    qsort(events, count, sizeof *events, by_time);
    for (const profile_event *event = events; event != events + count; event++) {
        device_state *state = &states[event->device + 1];
        state->first = state->first != NULL ? state->first : event;
        state->last = event;
    }

    report->line = 0;
    for (device_state *state = states; state != states + MR_COUNT(states); state++) {
        if (state->first != NULL)
            follow_reserved(builder, state, state->first);
    }
    add_earlier_freed(builder, events, count);
    for (device_state *state = states; state != states + MR_COUNT(states); state++) {
        if (state->first != NULL)
            add_earlier_rest(builder, state->first, events[0].moment.time);
    }
    builder->built.earlier_count = builder->events.count;
    for (size_t i = 0; i < builder->places.places.count; i++)
        TRACE_AT(&builder->places.places, trace_place, i)->partial = builder->live_by_place[i] != 0;

    for (const profile_event *event = events; event != events + count && !report->failed; event++) {
        device_state *state = &states[event->device + 1];
        trace_record record = record_of(event);
        report->line = event->line;
        follow_reserved(builder, state, event);
        (void)(event->failed ? trace_builder_failure : trace_builder_add)(builder, &record);
        uint64_t live = live_on(builder, event->device);
        if (event == state->last && event->allocated != 0 && event->allocated != live)
            trace_warn(report, TRACE_WARN_TOTALS,
                       "PyTorch counts %" PRIu64 " bytes here, but the events add up to %" PRIu64
                       "; the profiler may have missed a thread",
                       event->allocated, live);
    }
}
