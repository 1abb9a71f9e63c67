/* Arrays that grow at the end. */
#ifndef CLI_TRACE_ARRAY_H
#define CLI_TRACE_ARRAY_H

#include "trace/report.h"

/* All zero is an empty array. Release `items` with free. */
typedef struct trace_array {
    void *items;
    size_t count;
    size_t capacity;
} trace_array;

/* Makes room for `more` further items. False after a refusal. */
bool trace_array_reserve(trace_array *array, size_t item_size, size_t more, trace_report *report);

/* The first of `more` new items, which are not cleared, or NULL after a refusal. `more` is not 0.
 */
static inline void *trace_array_extend(trace_array *array, size_t item_size, size_t more,
                                       trace_report *report)
{
    if (array->capacity - array->count < more &&
        !trace_array_reserve(array, item_size, more, report))
        return NULL;
    array->count += more;
    return (char *)array->items + (array->count - more) * item_size;
}

#define TRACE_PUSH(array, type, report) ((type *)trace_array_extend(array, sizeof(type), 1, report))
#define TRACE_AT(array, type, index) ((type *)(array)->items + (index))

#endif
