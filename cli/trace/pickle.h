/* Python's pickles, protocols 2 to 5, as plain data. Nothing is imported, called or built from a
 * class: the first instruction that would do so refuses the file.
 *
 * Values may be shared and may hold themselves, so whoever walks them must bound the walk. */
#ifndef CLI_TRACE_PICKLE_H
#define CLI_TRACE_PICKLE_H

#include "trace/array.h"
#include "trace/input.h"

#define PICKLE_MAX_NESTING 100
#define PICKLE_MAX_GIB 4
/* Longer texts keep this many bytes. */
#define PICKLE_KEPT_TEXT 1024

typedef enum pickle_type {
    PICKLE_NONE,
    PICKLE_OTHER, /* a float, boolean, set, or integer that is negative or past 64 bits */
    PICKLE_SMALL, /* this and the next are whole numbers */
    PICKLE_LARGE,
    PICKLE_TEXT,
    PICKLE_LIST, /* or tuple */
    PICKLE_DICT
} pickle_type;

/* A type in the low bits, and an index or a small number above. 0 is None. */
typedef uint32_t pickle_value;
#define PICKLE_TYPE_BITS 3

typedef struct pickle_span {
    uint32_t start;
    uint32_t count;
    uint32_t capacity;
    uint32_t depth;
} pickle_span;

typedef struct pickle {
    pickle_value root;
    trace_array spans; /* of texts, into `chars`; of containers, into `items` */
    trace_array chars;
    trace_array items; /* a dict's keys and values take turns */
    trace_array numbers;
} pickle;

bool trace_is_pickle(const unsigned char *head, size_t size);

/* False after a refusal. Destroy `out` either way. */
bool pickle_read(trace_input *input, pickle *out, trace_report *report);
void pickle_destroy(pickle *data);

static inline pickle_type pickle_type_of(pickle_value value)
{
    return (pickle_type)(value & ((1U << PICKLE_TYPE_BITS) - 1));
}

typedef struct pickle_list {
    const pickle_value *items;
    size_t count;
} pickle_list;

typedef struct pickle_text {
    const char *chars;
    size_t length;
} pickle_text;

/* Given a value of another type, these answer with an empty list, an empty text, false and None. */
pickle_list pickle_as_list(const pickle *data, pickle_value value);
pickle_text pickle_as_text(const pickle *data, pickle_value value);
bool pickle_as_number(const pickle *data, pickle_value value, uint64_t *number);
/* Also None if the key is absent, or the dict has more than this many keys. */
#define PICKLE_MAX_KEYS 256
pickle_value pickle_get(const pickle *data, pickle_value dict, const char *key);

bool pickle_is(const pickle *data, pickle_value value, const char *text);

#endif
