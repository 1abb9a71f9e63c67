/* The process's one flight recording. Trouble with it never fails a call: it ends the recording
 * with one warning. */
#ifndef MR_RECORD_FLIGHT_H
#define MR_RECORD_FLIGHT_H

#include "record/flight_format.h"

/* Hands a recording's file to whoever will read it. The descriptor stays the caller's. -1
 * tells the reader that there will be none. */
typedef bool mr_flight_deliver_fn(int fd);

/* For a context that is being opened. Returns its number, which is never 0. The recording is made
 * and delivered at the first event, and a copy is delivered after a failed allocation. */
uint32_t mr_flight_join(mr_flight_deliver_fn *deliver);

/* `record` is as for mr_log_append. */
void mr_flight_append(uint32_t context, const uint64_t *record);

/* A child of fork makes a recording of its own, if it opens a context. */
void mr_flight_reset_in_child(void);

#endif
