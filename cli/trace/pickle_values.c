/* Looking at a pickle that has been read. */
#include "trace/pickle.h"

#include <stdlib.h>
#include <string.h>

static pickle_span span_of(const pickle *data, pickle_value value, pickle_type type)
{
    if (pickle_type_of(value) != type)
        return (pickle_span){0};
    return *TRACE_AT(&data->spans, pickle_span, value >> PICKLE_TYPE_BITS);
}

static pickle_list items_of(const pickle *data, pickle_span span)
{
    if (span.count == 0)
        return (pickle_list){0};
    return (pickle_list){TRACE_AT(&data->items, pickle_value, span.start), span.count};
}

pickle_list pickle_as_list(const pickle *data, pickle_value value)
{
    return items_of(data, span_of(data, value, PICKLE_LIST));
}

pickle_text pickle_as_text(const pickle *data, pickle_value value)
{
    pickle_span span = span_of(data, value, PICKLE_TEXT);
    return (pickle_text){span.count != 0 ? TRACE_AT(&data->chars, char, span.start) : "",
                         span.count};
}

bool pickle_as_number(const pickle *data, pickle_value value, uint64_t *number)
{
    if (pickle_type_of(value) == PICKLE_SMALL)
        *number = value >> PICKLE_TYPE_BITS;
    else if (pickle_type_of(value) == PICKLE_LARGE)
        *number = *TRACE_AT(&data->numbers, uint64_t, value >> PICKLE_TYPE_BITS);
    else
        return false;
    return true;
}

static bool equals(pickle_text text, const char *other, size_t length)
{
    return text.length == length && memcmp(text.chars, other, length) == 0;
}

bool pickle_is(const pickle *data, pickle_value value, const char *text)
{
    return equals(pickle_as_text(data, value), text, strlen(text));
}

pickle_value pickle_get(const pickle *data, pickle_value dict, const char *key)
{
    pickle_list pairs = items_of(data, span_of(data, dict, PICKLE_DICT));
    size_t length = strlen(key);
    /* From the end, since the last setting of a key is the one that holds. */
    for (size_t at = pairs.count; at != 0 && pairs.count / 2 <= PICKLE_MAX_KEYS; at -= 2) {
        if (equals(pickle_as_text(data, pairs.items[at - 2]), key, length))
            return pairs.items[at - 1];
    }
    return PICKLE_NONE;
}

void pickle_destroy(pickle *data)
{
    free(data->spans.items);
    free(data->chars.items);
    free(data->items.items);
    free(data->numbers.items);
}
