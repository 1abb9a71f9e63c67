#include "trace/strings.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

/* Through iconv, since mbrtowc would need a UTF-8 locale to be installed. */
void trace_clean_text(char *text, size_t length)
{
    while (length != 0 && *text >= ' ' && *text <= '~') {
        text++;
        length--;
    }
    if (length == 0)
        return;
    iconv_t decoder = iconv_open("WCHAR_T", "UTF-8");
    bool opened = (intptr_t)decoder != -1;
    for (char *end = text + length; text != end;) {
        wchar_t code = 0;
        char *next = text;
        size_t left = (size_t)(end - text);
        if (opened)
            (void)iconv(decoder, &next, &left, &(char *){(char *)&code}, &(size_t){sizeof code});
        if (code < ' ' || (code > '~' && code < 0xa0) || code > 0x10ffff)
            *text++ = '?';
        else
            text = next;
    }
    if (opened)
        (void)iconv_close(decoder);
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
