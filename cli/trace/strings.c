#include "trace/strings.h"

#include <stdlib.h>
#include <string.h>

/* The length of the printable character at `at`, or 0. */
static size_t printable(const unsigned char *at, size_t room)
{
    /* The least code that needs so many bytes; for two, the first after the control characters. */
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
    if (*at < 0x80)
        return *at >= ' ' && *at != 0x7f;
    size_t length = (size_t)__builtin_clz(~((unsigned)*at << 24));
    if (length < 2 || length > 4 || length > room)
        return 0;
    uint32_t code = *at & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (at[i] >> 6 != 2)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

void trace_clean_text(char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t step = printable((const unsigned char *)text + at, length - at);
        if (step == 0)
            text[at++] = '?';
        at += step;
    }
}

static uint64_t hash_text(const char *text, size_t length)
{
    uint64_t hash = length;
    for (size_t at = 0; at < length; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, text + at, length - at < sizeof word ? length - at : sizeof word);
        hash = trace_mix(hash ^ word);
    }
    return hash;
}

static bool keep(trace_strings *set, const char *text, size_t length, trace_report *report)
{
    set->bytes += length + 1;
    if (set->bytes > (size_t)TRACE_MAX_STRINGS_MIB << 20)
        return trace_refuse(report, "its names and stacks take more than the limit of %d MiB",
                            TRACE_MAX_STRINGS_MIB);
    char *copy = strndup(text, length);
    char **entry = copy != NULL ? TRACE_PUSH(&set->texts, char *, report) : NULL;
    if (entry == NULL) {
        free(copy);
        return trace_refuse(report, "out of memory");
    }
    *entry = copy;
    return true;
}

uint32_t trace_strings_add(trace_strings *set, const char *text, size_t length,
                           trace_report *report)
{
    if ((set->texts.count == 0 && !keep(set, "", 0, report)) || length == 0)
        return 0;
    /* A text whose hash another has taken goes under the next number. */
    uint64_t key = hash_text(text, length);
    for (const uint32_t *known; (known = trace_index_find(&set->by_hash, key)) != NULL; key++) {
        const char *other = *TRACE_AT(&set->texts, char *, *known);
        if (strncmp(other, text, length) == 0 && other[length] == '\0')
            return *known;
    }
    uint32_t number = (uint32_t)set->texts.count;
    if (!keep(set, text, length, report))
        return 0;
    if (!trace_index_add(&set->by_hash, key, number))
        trace_set_error(report, "out of memory");
    return number;
}

void trace_strings_hand_over(trace_strings *set, trace *out)
{
    out->strings = set->texts.items;
    out->string_count = (uint32_t)set->texts.count;
    trace_index_destroy(&set->by_hash);
}
