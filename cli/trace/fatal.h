/* Which failed allocations ended the traced program. */
#ifndef CLI_TRACE_FATAL_H
#define CLI_TRACE_FATAL_H

#include "trace/trace.h"

/* Sets `outcome` and `fatal_bytes`. `live` has each place's bytes at the end, and is used up. */
void trace_find_fatal(trace *built, uint64_t *live);

#endif
