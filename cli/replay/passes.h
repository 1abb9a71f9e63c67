/* Plays traces against the default pools: one cold pass that is measured in every way, then warm
 * ones that are only timed. A pass plays each trace in turn and frees what it leaves live. */
#ifndef CLI_REPLAY_PASSES_H
#define CLI_REPLAY_PASSES_H

#include "base/status.h"
#include "base/util.h"
#include "replay/kernels.h"

/* More events than this get one warm pass. */
#define REPLAY_LONG 1000000

typedef struct replay_place {
    trace_place place; /* with the trace's own number for the device */
    size_t peak_reserved;
} replay_place;

typedef struct replay_result {
    /* Of the first pass. */
    uint64_t events;
    uint64_t peak_live_bytes;  /* what the traces ask for, whether or not they got it */
    uint64_t fatal_request;    /* the largest that ended a traced program, or 0 */
    uint64_t skipped_failures; /* requests that failed in a traced program, and are not made */
    uint64_t largest_skipped;
    bool doubtful; /* one of them may have ended its program */
    bool partial;  /* a trace lacks a part of its run */
    uint64_t failed_allocations;
    uint64_t peak_spilled;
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

static inline uint64_t replay_peak_of(const trace_place *place)
{
    return mr_max(place->peak_live_bytes, place->fatal_bytes);
}

/* Whether the traces show all that their programs would have needed. */
static inline bool replay_peak_known(const replay_result *result)
{
    return !result->partial && !result->doubtful && result->fatal_request == 0;
}

/* replay_target_open with as many devices and streams as the traces need. */
moor_status replay_open_for(replay_settings settings, const trace *traces, size_t count,
                            replay_target *target);

/* An allocation that finds no memory is counted and its free is skipped. Any other failure ends the
 * replay, and the library's message says why. */
moor_status replay_passes(const replay_target *target, const trace *traces, size_t count,
                          replay_result *result);

typedef struct replay_view {
    const trace *played;
    const replay_handles *handles;
    const replay_block *blocks; /* by slot */
    size_t done;                /* events of `played` */
    unsigned pass;              /* from 1 */
} replay_view;

typedef struct replay_observer {
    size_t every; /* events between calls, which are timed with them */
    bool one_pass;
    bool no_fatal_requests;
    void (*callback)(void *user, const replay_view *view);
    void *user;
} replay_observer;

/* replay_passes with an observer, which may be NULL. */
moor_status replay_observed(const replay_target *target, const trace *traces, size_t count,
                            const replay_observer *observer, replay_result *result);

/* A replay on a model of its own, with no limit or spill, that asks only what fits. It fails at the
 * first allocation that finds no memory, and only then has `result` a `first_failure`. The model
 * judges nothing, which is faster, but its streams keep the pace of any other replay. */
moor_status replay_trial(replay_settings settings, const trace *traces, size_t count,
                         replay_observer observer, replay_result *result);

#endif
