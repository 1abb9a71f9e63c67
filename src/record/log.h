/* The process's one log. Records enter it under one lock, so its order is one in which they
 * happened. Trouble with the file never fails a call: it ends the recording with one warning. */
#ifndef MR_RECORD_LOG_H
#define MR_RECORD_LOG_H

#include "base/util.h"
#include "record/format.h"

extern __attribute__((visibility("hidden"))) bool mr_log_on;

/* Reads MOORAGE_TRACE for a context that is being opened, and starts the log if it is the first to
 * want it. Returns the context's number in the log, or 0 if it is not recorded. */
uint64_t mr_log_join(void);

/* `record` has its type and length set, and is at most half of MR_RECORD_ROOM long. */
void mr_log_append(uint64_t context, const void *record);

/* Makes the file complete as it stands. Later records continue it. */
void mr_log_settle(void);

#endif
