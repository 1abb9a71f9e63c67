/* The tokens of a JSON text of any length.
 *
 * PyTorch's profiler has long written names and values without escaping them, and its users cannot
 * mend a file of gigabytes. So commas are not checked, any bare word is a value, an unknown escape
 * stands for itself, and a quote ends a string only before punctuation. */
#ifndef CLI_TRACE_JSON_H
#define CLI_TRACE_JSON_H

#include "trace/text.h"

#define JSON_MAX_DEPTH 64

typedef enum json_token {
    JSON_END, /* of the text, or after a refusal */
    JSON_OBJECT,
    JSON_ARRAY,
    JSON_CLOSE,
    JSON_KEY,
    JSON_STRING,
    JSON_WORD /* a number, true, false or null */
} json_token;

/* Set the first two fields and leave the rest zero. */
typedef struct json {
    trace_text *source;
    trace_report *report;
    const char *at;
    const char *end;
    unsigned depth;   /* objects and arrays that are open after the token */
    uint64_t objects; /* a bit for each of those, from the innermost: whether it is an object */
    /* Of a key, string or word: NUL-terminated, and cut if it is longer. */
    char text[512];
    size_t length;
} json;

/* Keeps report->line up to date. */
json_token json_next(json *reader);

#endif
