/* Turns what a log says, in its own pointers and stream handles, into a consistent trace. Every
 * format goes through here, so all of them treat gaps and contradictions alike. Calls return false
 * after a refusal. */
#ifndef CLI_TRACE_BUILDER_H
#define CLI_TRACE_BUILDER_H

#include "trace/index.h"
#include "trace/report.h"

#define TRACE_MAX_EVENTS 500000000
#define TRACE_MAX_STREAMS 65536

/* The vendor's handles for its default streams; a null handle is the legacy stream too. */
#define TRACE_HANDLE_LEGACY 1
#define TRACE_HANDLE_PER_THREAD 2

/* One allocation or free as it was logged. */
typedef struct trace_record {
    trace_action action;
    uint64_t pointer;
    uint64_t size;
    bool sized; /* a free need not state its size */
    uint64_t stream;
    uint64_t thread; /* matters only with TRACE_HANDLE_PER_THREAD */
} trace_record;

/* Set `report` and leave the rest zero. */
typedef struct trace_builder {
    trace_report *report;
    trace built;
    size_t event_capacity;
    uint64_t live_bytes;
    struct trace_slot *slots;
    size_t slot_capacity;
    uint32_t vacant;     /* the first vacant slot plus 1, or 0 */
    trace_index live;    /* pointer to slot */
    trace_index empty;   /* pointer to how many blocks of no bytes are live there */
    trace_index streams; /* handle to stream */
    trace_index threads; /* thread to its default stream */
} trace_builder;

bool trace_builder_add(trace_builder *builder, const trace_record *record);

/* Whether `record` frees a live block with the very size and stream it was allocated with. */
bool trace_builder_confirms(const trace_builder *builder, const trace_record *record);

/* Hands the trace over unless the report holds a refusal, and releases the builder either way. */
bool trace_builder_finish(trace_builder *builder, trace *out);

#endif
