/* The records of a Moorage recording that are about blocks, from all its sections, in order. */
#ifndef CLI_TRACE_SECTIONS_H
#define CLI_TRACE_SECTIONS_H

#include "record/format.h"
#include "trace/input.h"

typedef struct trace_logged {
    const mr_record_block *record; /* as long as its type needs; valid until the next is read */
    uint64_t time;
    uint64_t context;
    uint32_t thread;
    /* Among the builder's strings. Only a flight recording has these. */
    uint32_t name;
    uint32_t stack;
    uint64_t spilled; /* of a block whose SPILL record is gone */
    uint8_t quarter;  /* as in a trace_block */
} trace_logged;

typedef struct trace_sections trace_sections;

/* Returns NULL after a refusal. `input` stays the caller's. */
trace_sections *trace_sections_open(trace_input *input, trace_report *report);
/* NULL is allowed. */
void trace_sections_close(trace_sections *all);

/* Sets report->line to the record's offset. False at the end, or with report->failed set. */
bool trace_sections_next(trace_sections *all, trace_logged *logged);

#endif
