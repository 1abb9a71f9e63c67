#include "report/narrow.h"

#include <stdlib.h>

/* `kept` shares the arrays of `whole`, and is written behind where that is read. */
typedef struct narrowing {
    const trace *whole;
    trace *kept;
    uint8_t place;
    bool *ours; /* for each slot, whether its block is of the place */
    size_t use;
    size_t segment;
    size_t failure;
} narrowing;

static void keep_entries_before(narrowing *n, size_t index)
{
    const trace *whole = n->whole;
    trace *kept = n->kept;
    uint32_t before = (uint32_t)kept->event_count;
    while (n->use < whole->use_count && whole->uses[n->use].before <= index) {
        trace_use use = whole->uses[n->use++];
        use.before = before;
        if (n->ours[use.slot])
            kept->uses[kept->use_count++] = use;
    }
    while (n->segment < whole->segment_count && whole->segments[n->segment].before <= index) {
        trace_segment segment = whole->segments[n->segment++];
        segment.before = before;
        if (segment.place == n->place)
            kept->segments[kept->segment_count++] = segment;
    }
    while (n->failure < whole->failure_count && whole->failures[n->failure].before <= index) {
        trace_failure failure = whole->failures[n->failure++];
        failure.before = before;
        if (failure.place == n->place)
            kept->failures[kept->failure_count++] = failure;
    }
}

bool narrow_trace(trace *whole, uint8_t place)
{
    trace kept = *whole;
    narrowing n = {.whole = whole, .kept = &kept, .place = place};
    n.ours = calloc((size_t)whole->slot_count + 1, sizeof *n.ours);
    if (n.ours == NULL)
        return false;
    kept.event_count = kept.earlier_count = kept.block_count = 0;
    kept.use_count = kept.segment_count = kept.failure_count = 0;
    kept.peak_live_bytes = whole->places[place].peak_live_bytes;
    for (size_t i = 0, block = 0; i < whole->event_count; i++) {
        trace_event event = whole->events[i];
        keep_entries_before(&n, i);
        block += event.action == TRACE_ALLOCATE;
        n.ours[event.slot] = event.place == place;
        if (event.place != place)
            continue;
        if (event.action == TRACE_ALLOCATE)
            kept.blocks[kept.block_count++] = whole->blocks[block - 1];
        if (whole->times != NULL)
            kept.times[kept.event_count] = whole->times[i];
        kept.earlier_count += i < whole->earlier_count;
        kept.events[kept.event_count++] = event;
    }
    keep_entries_before(&n, whole->event_count);
    free(n.ours);
    *whole = kept;
    return true;
}
