#include "trace/fatal.h"

#include "base/util.h"

/* What a program allocated in one place after some moment. */
typedef struct sequel {
    uint64_t total;
    uint64_t largest;
} sequel;

static uint64_t saturated_sum(uint64_t a, uint64_t b)
{
    return a + b >= a ? a + b : UINT64_MAX;
}

/* A dying program still allocates, in a handler or on another thread, and a checkpoint may copy all
 * that is live. One that recovers asks for half instead, or goes on to allocate much more. */
static trace_outcome judge(uint64_t live, uint64_t size, sequel after)
{
    if (after.total <= live / 100)
        return TRACE_FATAL;
    if (after.largest >= size / 3 || after.total / 2 >= saturated_sum(live, size))
        return TRACE_SURVIVED;
    /* Beside a trial of an enormous workspace, any program allocates little. */
    return after.total <= (live != 0 ? live : size) / 16 ? TRACE_FATAL : TRACE_DOUBTFUL;
}

void trace_find_fatal(trace *built, uint64_t *live)
{
    sequel since[TRACE_MAX_PLACES] = {{0}};
    uint64_t all_live = 0;
    for (size_t i = 0; i < built->place_count; i++)
        all_live += live[i];
    size_t next = built->event_count;
    for (size_t i = built->failure_count; i-- != 0;) {
        trace_failure *failure = &built->failures[i];
        while (next > failure->before) {
            const trace_event *event = &built->events[--next];
            bool allocates = event->action == TRACE_ALLOCATE;
            uint64_t undo = allocates ? 0 - event->size : event->size;
            live[event->place] += undo;
            all_live += undo;
            if (allocates) {
                sequel *after = &since[event->place];
                after->total = saturated_sum(after->total, event->size);
                after->largest = mr_max(after->largest, event->size);
            }
        }
        uint64_t here = live[failure->place];
        sequel *after = &since[failure->place];
        failure->outcome = judge(here, failure->size, *after);
        /* A program may halve its request several times. */
        if (failure->outcome == TRACE_SURVIVED)
            after->largest = mr_max(after->largest, failure->size);
        if (failure->outcome != TRACE_FATAL)
            continue;
        trace_place *place = &built->places[failure->place];
        place->fatal_bytes = mr_max(place->fatal_bytes, saturated_sum(here, failure->size));
        built->fatal_bytes = mr_max(built->fatal_bytes, saturated_sum(all_live, failure->size));
    }
}
