/* The process's one log. Its order is one in which the calls that made its records happened.
 * Trouble with the file never fails a call: it ends the recording with one warning. */
#ifndef MR_RECORD_LOG_H
#define MR_RECORD_LOG_H

#include "base/util.h"
#include "record/format.h"

/* A bit for each recorder that is on, so that a hit looks at one byte. */
enum {
    MR_RECORDER_LOG = 1,
    MR_RECORDER_FLIGHT = 2
};
extern __attribute__((visibility("hidden"))) uint8_t mr_recorders;

/* For tests: threads get shards of their own as soon as they can, however seldom they alternate. */
extern bool mr_log_always_shard;

/* Reads MOORAGE_TRACE for a context that is being opened, and starts the log if it is the first to
 * want it. Returns the context's number in the log, or 0 if it is not recorded. */
uint64_t mr_log_join(void);

/* Ends a context that has a number. The file is complete whenever none is open. */
void mr_log_leave(void);

#define MR_LOG_LONGEST 16

/* `record` is a block record with no pattern, of at most MR_LOG_LONGEST words. */
void mr_log_append(uint64_t context, const uint64_t *record);

#endif
