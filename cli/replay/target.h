/* What a trace is replayed on: a backend, a context, its default pool on device 0, and streams. */
#ifndef CLI_REPLAY_TARGET_H
#define CLI_REPLAY_TARGET_H

#include "replay/meter.h"
#include "sim/sim.h"

/* More than any GPU has. */
#define REPLAY_LARGEST_CARD ((size_t)1 << 40)

typedef struct replay_settings {
    const char *backend; /* NULL: MOORAGE_BACKEND, else the vendor's driver, else sim */
    size_t limit;        /* 0: the library's default */
    size_t late_limit;   /* set once the first pass is over; 0: none */
    size_t card;         /* the memory of each device of the model; 0: REPLAY_LARGEST_CARD */
    bool busy;
    int devices; /* needed; 0 means 1 */
} replay_settings;

typedef struct replay_target {
    mr_backend *backend;
    mr_sim *sim;    /* NULL on other backends */
    bool no_driver; /* sim was taken because no driver is installed */
    size_t late_limit;
    moor_context *context;
    moor_pool *pool;
    moor_stream **streams; /* the first is NULL, the default stream */
} replay_target;

/* On failure the library's message says why, and nothing is left to close. */
moor_status replay_target_open(const replay_settings *settings, size_t stream_count,
                               replay_target *target);

meter_reading replay_target_read(const replay_target *target);

/* `verdict` gets what the model found in all, with anything left held counted as a violation.
 * On other backends it is empty. */
moor_status replay_target_close(replay_target *target, mr_sim_verdict *verdict);

#endif
