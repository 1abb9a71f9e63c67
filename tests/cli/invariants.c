#include "cli/invariants.h"

#include <stdlib.h>

#define INVARIANT(condition)                                                                       \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return #condition;                                                                     \
    } while (0)

typedef struct tally {
    uint64_t live, peak;
} tally;

static void count(tally *sum, const trace_event *event)
{
    sum->live += event->action == TRACE_ALLOCATE ? event->size : 0 - event->size;
    sum->peak = sum->live > sum->peak ? sum->live : sum->peak;
}

static const char *check_events(const trace *t, const trace_event **slots)
{
    tally all = {0};
    tally places[TRACE_MAX_PLACES] = {{0}};
    size_t blocks = 0;
    size_t use = 0;
    for (size_t i = 0; i < t->event_count; i++) {
        const trace_event *event = &t->events[i];
        INVARIANT(event->slot < t->slot_count && event->stream < t->stream_count);
        INVARIANT(event->place < t->place_count && event->size != 0);
        INVARIANT(t->times == NULL || (i == 0 ? t->times[0] == 0 : t->times[i] >= t->times[i - 1]));
        const trace_event *held = slots[event->slot];
        bool allocates = event->action == TRACE_ALLOCATE;
        INVARIANT(allocates
                      ? held == NULL
                      : held != NULL && held->size == event->size && held->place == event->place);
        INVARIANT(allocates || i >= t->earlier_count);
        slots[event->slot] = allocates ? event : NULL;
        blocks += allocates;
        count(&all, event);
        count(&places[event->place], event);
        for (; use < t->use_count && t->uses[use].before == i + 1; use++) {
            INVARIANT(t->uses[use].slot < t->slot_count && slots[t->uses[use].slot] != NULL);
            INVARIANT(t->uses[use].stream < t->stream_count);
        }
    }
    INVARIANT(use == t->use_count && blocks == t->block_count && all.peak == t->peak_live_bytes);
    for (size_t i = 0; i < t->place_count; i++)
        INVARIANT(places[i].peak == t->places[i].peak_live_bytes);
    return NULL;
}

static const char *check_rest(const trace *t)
{
    INVARIANT(t->event_count + t->failure_count != 0 && t->earlier_count <= t->event_count);
    INVARIANT(t->string_count != 0 && t->strings[0][0] == '\0');
    for (size_t i = 0; i < t->string_count; i++) {
        for (const char *at = t->strings[i]; *at != '\0'; at++)
            INVARIANT((unsigned char)*at >= ' ' || *at == '\n');
    }
    for (size_t i = 0; i < t->block_count; i++)
        INVARIANT(t->blocks[i].name < t->string_count && t->blocks[i].stack < t->string_count);
    for (size_t i = 0; i < t->stream_count; i++)
        INVARIANT(t->streams[i].device >= TRACE_NO_DEVICE && t->streams[i].device < 64);
    for (size_t i = 0; i < t->segment_count; i++) {
        INVARIANT(t->segments[i].before <= t->event_count && t->segments[i].place < t->place_count);
        INVARIANT(i == 0 || t->segments[i - 1].before <= t->segments[i].before);
    }
    for (size_t i = 0; i < t->failure_count; i++) {
        INVARIANT(t->failures[i].before <= t->event_count && t->failures[i].place < t->place_count);
        INVARIANT(t->failures[i].stack < t->string_count &&
                  t->failures[i].stream < t->stream_count);
        INVARIANT(t->failures[i].outcome != TRACE_FATAL || t->fatal_bytes >= t->failures[i].size);
    }
    return NULL;
}

const char *broken_invariant(const trace *loaded)
{
    const trace_event **slots = calloc((size_t)loaded->slot_count + 1, sizeof(trace_event *));
    const char *broken = slots != NULL ? check_events(loaded, slots) : "out of memory";
    free(slots);
    return broken != NULL ? broken : check_rest(loaded);
}
