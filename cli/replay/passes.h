/* Plays traces against the default pools: one cold pass that is measured in every way, then warm
 * ones that are only timed. A pass plays each trace in turn and frees what it leaves live. */
#ifndef CLI_REPLAY_PASSES_H
#define CLI_REPLAY_PASSES_H

#include "base/status.h"
#include "replay/target.h"
#include "trace/trace.h"

/* More events than this get one warm pass. */
#define REPLAY_LONG 1000000

typedef struct replay_place {
    trace_place place; /* with the trace's own number for the device */
    size_t peak_reserved;
} replay_place;

typedef struct replay_result {
    /* Of the first pass. */
    uint64_t events;
    uint64_t peak_live_bytes; /* what the traces ask for, whether or not they got it */
    uint64_t failed_allocations;
    uint64_t pages_moved;
    size_t limit;
    meter_reading driver; /* its peak includes those of pools of host memory */
    size_t place_count;
    replay_place places[TRACE_MAX_PLACES];
    double cold_seconds;

    double warm_ns_per_op;
    uint64_t warm_failed_allocations;
    char first_failure[MR_MESSAGE_SIZE]; /* the library's message; empty if none failed */
} replay_result;

/* An allocation that finds no memory is counted and its free is skipped. Any other failure ends the
 * replay, and the library's message says why. */
moor_status replay_passes(const replay_target *target, const trace *traces, size_t count,
                          replay_result *result);

#endif
