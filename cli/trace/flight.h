/* The flight recording of a process under `moorage run --report`. */
#ifndef CLI_TRACE_FLIGHT_H
#define CLI_TRACE_FLIGHT_H

#include "record/flight_format.h"
#include "trace/trace.h"

/* As trace_load. Nothing in `flight` is trusted, since a program that crashes may have written over
 * it. */
bool trace_load_flight(const mr_flight *flight, const char *name, trace *out, trace_message *error);

#endif
