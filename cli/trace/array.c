#include "trace/array.h"

#include <stdlib.h>

bool trace_array_reserve(trace_array *array, size_t item_size, size_t more, trace_report *report)
{
    size_t larger = array->count + array->count / 2 + more + 64;
    void *items = reallocarray(array->items, larger, item_size);
    if (items == NULL)
        return trace_refuse(report, "out of memory");
    array->items = items;
    array->capacity = larger;
    return true;
}
