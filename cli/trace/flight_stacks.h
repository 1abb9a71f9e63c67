/* The names and stacks of a flight recording, as text. The program may have written over them. */
#ifndef CLI_TRACE_FLIGHT_STACKS_H
#define CLI_TRACE_FLIGHT_STACKS_H

#include "record/flight_format.h"
#include "trace/builder.h"

/* Set the first three fields and leave the rest zero. */
typedef struct trace_flight_stacks {
    const uint32_t *words;
    uint32_t word_count;
    trace_builder *builder;
    trace_index places; /* from an index in the words to one in `stacks` or `natives` */
    trace_array stacks;
    trace_array natives;
} trace_flight_stacks;

/* Numbers among the builder's strings. */
typedef struct trace_flight_stack {
    uint32_t index; /* in the words */
    uint32_t text;
    uint32_t holder; /* 0 unless it has native frames */
} trace_flight_stack;

/* Note every stack first and then finish, so that each library's file is read once. */
void trace_flight_note_stack(trace_flight_stacks *all, uint32_t index);
void trace_flight_finish_stacks(trace_flight_stacks *all);

/* All zero for one that was not noted. */
trace_flight_stack trace_flight_stack_at(const trace_flight_stacks *all, uint32_t index);

uint32_t trace_flight_name_at(const trace_flight_stacks *all, uint32_t index);

void trace_flight_stacks_destroy(trace_flight_stacks *all);

#endif
