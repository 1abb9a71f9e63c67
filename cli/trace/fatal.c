#include "trace/fatal.h"

#include "base/util.h"

/* A dying program may still allocate a little, in a handler or on another thread. It has survived
 * once it allocates more than this part of what was live at the failure. */
#define SURVIVAL_DIVISOR 100

static uint64_t saturated_sum(uint64_t a, uint64_t b)
{
    return a + b >= a ? a + b : UINT64_MAX;
}

void trace_find_fatal(trace *built, uint64_t *live)
{
    uint64_t allocated_since[TRACE_MAX_PLACES] = {0};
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
            if (allocates)
                allocated_since[event->place] =
                    saturated_sum(allocated_since[event->place], event->size);
        }
        uint64_t here = live[failure->place];
        failure->fatal = allocated_since[failure->place] <= here / SURVIVAL_DIVISOR;
        if (!failure->fatal)
            continue;
        trace_place *place = &built->places[failure->place];
        place->fatal_bytes = mr_max(place->fatal_bytes, saturated_sum(here, failure->size));
        built->fatal_bytes = mr_max(built->fatal_bytes, saturated_sum(all_live, failure->size));
    }
}
