/* Names and stacks, each kept once and made safe to print. */
#ifndef CLI_TRACE_STRINGS_H
#define CLI_TRACE_STRINGS_H

#include "trace/array.h"
#include "trace/index.h"

#define TRACE_MAX_STRINGS_MIB 1024

/* All zero is an empty set. */
typedef struct trace_strings {
    trace_array texts; /* of char *; the first, if any, is "" */
    trace_index by_hash;
    size_t bytes;
} trace_strings;

/* Replaces control characters, and bytes that are not UTF-8, by question marks. */
void trace_clean_text(char *text, size_t length);

/* The number of a clean text. It is 0 for an empty one, and after a refusal. */
uint32_t trace_strings_add(trace_strings *set, const char *text, size_t length,
                           trace_report *report);

/* Gives the texts to `out`, and releases the rest. */
void trace_strings_hand_over(trace_strings *set, trace *out);

#endif
