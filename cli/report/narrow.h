#ifndef CLI_REPORT_NARROW_H
#define CLI_REPORT_NARROW_H

#include "trace/trace.h"

/* Drops all that happened in other places. Places, streams, slots and strings keep their numbers.
 * Fails only for lack of memory, and then changes nothing. */
bool narrow_trace(trace *whole, uint8_t place);

#endif
