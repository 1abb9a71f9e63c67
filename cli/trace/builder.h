/* Turns what a log says, in its own pointers and stream handles, into a consistent trace. Every
 * format goes through here, so all of them treat gaps and contradictions alike. Calls return false
 * after a refusal. */
#ifndef CLI_TRACE_BUILDER_H
#define CLI_TRACE_BUILDER_H

#include "trace/places.h"
#include "trace/strings.h"

#define TRACE_MAX_EVENTS 500000000

/* One thing that happened, as it was logged. Each call reads the fields that bear on it. */
typedef struct trace_record {
    trace_action action;
    uint64_t pointer;
    /* Tells apart blocks that are live at one address, as those of two simulated devices can be. */
    uint32_t space;
    uint64_t size;
    bool sized; /* a free need not state its size */
    moor_kind kind;
    int device;
    trace_handle stream;
    bool timed; /* if any event is not, the trace has no times */
    uint64_t time;
    uint32_t name;
    uint64_t spilled; /* the block's bytes in RAM */
    uint32_t stack;
    uint8_t quarter; /* as in a trace_block */
    uint64_t device_free;
} trace_record;

/* Set `report` and `lean`, and leave the rest zero. A reader sets built.origin. */
typedef struct trace_builder {
    trace_report *report;
    bool lean;
    bool untimed;
    trace built; /* has the arrays only at the end */
    trace_array events, times, blocks, uses, segments, failures, slots;
    trace_strings strings;
    trace_places places;
    uint64_t first_time;
    uint64_t live_bytes;
    uint64_t live_by_place[TRACE_MAX_PLACES];
    uint64_t reserved_by_place[TRACE_MAX_PLACES];
    uint32_t vacant;   /* the first vacant slot plus 1, or 0 */
    trace_index live;  /* block to slot */
    trace_index empty; /* pointer to how many blocks of no bytes are live there */
} trace_builder;

/* An allocation or a free. */
bool trace_builder_add(trace_builder *builder, const trace_record *record);

/* These three pass over a block that is not live: its free earns the warning. */
bool trace_builder_use(trace_builder *builder, const trace_record *record);
void trace_builder_rename(trace_builder *builder, const trace_record *record);
void trace_builder_spill(trace_builder *builder, const trace_record *record);

/* The traced allocator takes (TRACE_ALLOCATE) or gives back a range. */
bool trace_builder_segment(trace_builder *builder, const trace_record *record);
bool trace_builder_failure(trace_builder *builder, const trace_record *record);

/* The number of a name, for a record. It is cut to a length that a person would read. */
uint32_t trace_builder_name(trace_builder *builder, const char *text, size_t length);

/* Marks the places that have come up so far. */
void trace_builder_mark_partial(trace_builder *builder);

bool trace_builder_is_live(const trace_builder *builder, const trace_record *record);

/* Whether `record` frees a live block with the very size and stream it was allocated with. */
bool trace_builder_confirms(const trace_builder *builder, const trace_record *record);

/* Hands the trace over unless the report holds a refusal, and releases the builder either way. */
bool trace_builder_finish(trace_builder *builder, trace *out);

#endif
