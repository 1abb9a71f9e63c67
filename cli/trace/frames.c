#include "trace/frames.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_LINE (2 * PICKLE_KEPT_TEXT + 32)

typedef struct seen_stack {
    pickle_list frames;
    uint32_t number;
} seen_stack;

/* With C++ frames, every stack begins inside the code that took it. */
static bool is_unwinder(pickle_text name)
{
    static const char *const marks[] = {"unwind::unwind", "CapturedTraceback::gather",
                                        "gather_with_cpp"};
    for (size_t i = 0; i < sizeof marks / sizeof marks[0]; i++) {
        if (memmem(name.chars, name.length, marks[i], strlen(marks[i])) != NULL)
            return true;
    }
    return false;
}

static char *put(char *to, const char *text, size_t length)
{
    return mempcpy(to, text, length);
}

/* As "name (file:line)", less what is unknown. Returns the length. */
static size_t format_frame(const pickle *data, pickle_value frame, char line[LONGEST_LINE])
{
    pickle_text name = pickle_as_text(data, pickle_get(data, frame, "name"));
    pickle_value file_value = pickle_get(data, frame, "filename");
    pickle_text file = pickle_as_text(data, file_value);
    uint64_t number = 0;
    if (is_unwinder(name))
        return 0;
    char *end = put(line, name.chars, name.length);
    if (file.length != 0 && !pickle_is(data, file_value, "??")) {
        end = put(put(end, " (", 2), file.chars, file.length);
        if (pickle_as_number(data, pickle_get(data, frame, "line"), &number) && number != 0)
            end += snprintf(end, 24, ":%" PRIu64, number);
        *end++ = ')';
    }
    trace_clean_text(line, (size_t)(end - line));
    return (size_t)(end - line);
}

static uint32_t format_stack(trace_frames *frames, pickle_list list)
{
    trace_report *report = frames->builder->report;
    trace_array *text = &frames->text;
    text->count = 0;
    for (size_t i = 0; i < list.count; i++) {
        char line[LONGEST_LINE];
        size_t length = format_frame(frames->data, list.items[i], line);
        if (length == 0)
            continue;
        char *to = trace_array_extend(text, 1, length + 1, report);
        if (to == NULL)
            return 0;
        *put(to, line, length) = '\n';
    }
    if (text->count == 0)
        return 0;
    return trace_strings_add(&frames->builder->strings, text->items, text->count - 1, report);
}

uint32_t trace_frames_number(trace_frames *frames, pickle_value list)
{
    trace_report *report = frames->builder->report;
    pickle_list own = pickle_as_list(frames->data, list);
    if (frames->builder->lean || own.count == 0)
        return 0;
    own.count = own.count < TRACE_MAX_FRAMES ? own.count : TRACE_MAX_FRAMES;
    uint64_t hash = own.count;
    for (size_t i = 0; i < own.count; i++)
        hash = trace_mix(hash ^ own.items[i]);
    const uint32_t *known = trace_index_find(&frames->by_hash, hash);
    if (known != NULL) {
        const seen_stack *other = TRACE_AT(&frames->seen, seen_stack, *known);
        bool same = other->frames.count == own.count &&
                    memcmp(other->frames.items, own.items, own.count * sizeof *own.items) == 0;
        return same ? other->number : format_stack(frames, own);
    }
    seen_stack *added = TRACE_PUSH(&frames->seen, seen_stack, report);
    if (added == NULL)
        return 0;
    *added = (seen_stack){own, format_stack(frames, own)};
    if (!trace_index_add(&frames->by_hash, hash, (uint32_t)(frames->seen.count - 1)))
        trace_set_error(report, "out of memory");
    return added->number;
}

void trace_frames_destroy(trace_frames *frames)
{
    trace_index_destroy(&frames->by_hash);
    free(frames->seen.items);
    free(frames->text.items);
}
