/* Numbers in the cells of a table. Each parser returns NULL, or why the text cannot be trusted, in
 * words that follow the quoted text in a sentence. */
#ifndef CLI_TRACE_NUMBER_H
#define CLI_TRACE_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

/* A whole number. Digit grouping, a zero fraction and an exponent are taken where they have only
 * one reading; `separator` is the file's, which tells whether a comma can be a decimal mark. */
const char *trace_parse_whole(const char *text, char separator, uint64_t *value);

/* A pointer or handle: hexadecimal, with or without 0x, or "(nil)". Only identity matters in these,
 * so a column that was turned into decimal still reads consistently. */
const char *trace_parse_handle(const char *text, uint64_t *value);

/* Times only label events, so these two say no more than whether they gave nanoseconds. */

/* H:MM:SS, with a fraction after a dot, comma or colon. */
bool trace_parse_time_of_day(const char *text, uint64_t *nanoseconds);

/* Seconds, with a fraction after a dot or comma, and perhaps an exponent. */
bool trace_parse_seconds(const char *text, uint64_t *nanoseconds);

#endif
