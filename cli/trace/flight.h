/* The flight recording of a process under `moorage run --report`. */
#ifndef CLI_TRACE_FLIGHT_H
#define CLI_TRACE_FLIGHT_H

#include "record/flight_format.h"
#include "trace/trace.h"

/* As trace_load. Nothing in `flight` is trusted, since a program that crashes may have written over
 * it. `size` is that of its file. Unless the process is `finished`, the run's peak is unknown. */
bool trace_load_flight(const mr_flight *flight, size_t size, bool finished, const char *name,
                       trace *out, trace_message *error);

#endif
