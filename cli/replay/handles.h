/* The pools and streams of a target that stand for those of one trace. The devices that the trace
 * uses become 0, 1 and so on, in their order, so one rank's trace needs only one device. */
#ifndef CLI_REPLAY_HANDLES_H
#define CLI_REPLAY_HANDLES_H

#include "replay/target.h"
#include "trace/trace.h"

typedef struct replay_handles {
    moor_pool *pools[TRACE_MAX_PLACES];
    int place_devices[TRACE_MAX_PLACES];
    moor_stream **streams;
    int *stream_devices; /* of the ordinary streams but number 0 */
} replay_handles;

/* At least 1. */
int replay_devices_needed(const trace *played);

/* `target` has as many streams as the trace. What this makes in it lasts until it is closed.
 * Destroy `handles` whatever the result. */
moor_status replay_handles_make(const replay_target *target, const trace *played,
                                replay_handles *handles);
void replay_handles_destroy(replay_handles *handles);

#endif
