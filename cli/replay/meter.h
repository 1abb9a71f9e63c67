/* A backend that passes every operation on to another and counts. What it reports does not rest on
 * the allocator's own statistics. For one thread only. */
#ifndef CLI_REPLAY_METER_H
#define CLI_REPLAY_METER_H

#include "backend/backend.h"

typedef struct meter_reading {
    uint64_t calls;
    uint64_t host_waits;
    uint64_t stream_waits;
    /* Device bytes. A released page counts until its last mapping goes. */
    size_t physical;
    size_t peak_physical;
} meter_reading;

/* On success `inner` belongs to the meter, and is closed with it. */
moor_status meter_open(mr_backend *inner, mr_backend **backend);

meter_reading meter_read(const mr_backend *backend);

#endif
