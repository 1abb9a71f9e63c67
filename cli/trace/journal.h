/* What a recorded process had not yet written to its recording, if it was killed or still runs. */
#ifndef CLI_TRACE_JOURNAL_H
#define CLI_TRACE_JOURNAL_H

#include "record/format.h"

#include <stddef.h>

typedef struct trace_journal trace_journal;

/* NULL if there is none beside `recording`, or that is NULL. */
trace_journal *trace_journal_open(const char *recording, const mr_record_header *header);
/* NULL is allowed. */
void trace_journal_close(trace_journal *journal);

/* Completes the `size` bytes after the SECTION record at `offset` in the recording. */
void trace_journal_complete(trace_journal *journal, uint64_t offset, unsigned char *body,
                            size_t size);

#endif
