#include "trace/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct encoding {
    size_t width; /* of a unit, in bytes; 0 until the first chunk is seen */
    bool big;
} encoding;

struct trace_text {
    trace_input *input;
    trace_report *report;
    encoding encoding;
    bool drained;
    bool after_cr;
    size_t start; /* buffer[start, end) is unread, and buffer[end] is NUL */
    size_t end;
    unsigned char chunk[TRACE_CHUNK];
    char buffer[TRACE_MAX_LINE + 2 * TRACE_CHUNK];
};

trace_text *trace_text_open(trace_input *input, trace_report *report)
{
    trace_text *text = calloc(1, sizeof *text);
    if (text == NULL) {
        trace_set_error(report, "out of memory");
        return NULL;
    }
    text->input = input;
    text->report = report;
    return text;
}

void trace_text_close(trace_text *text)
{
    free(text);
}

static uint32_t unit_at(const unsigned char *bytes, encoding code)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < code.width; i++)
        unit = unit << 8 | bytes[code.big ? i : code.width - 1 - i];
    return unit;
}

/* Without a byte-order mark, a wide encoding shows in the zero bytes of its first character. */
static encoding detect(const unsigned char *bytes, size_t size)
{
    static const encoding wide[] = {{4, false}, {4, true}, {2, false}, {2, true}};
    for (size_t i = 0; i < sizeof wide / sizeof wide[0]; i++) {
        uint32_t first = size >= wide[i].width ? unit_at(bytes, wide[i]) : 0;
        if (first == 0xfeff || (first != 0 && first <= 0xff))
            return wide[i];
    }
    return (encoding){1, false};
}

/* To UTF-8. Characters past 16 bits occur only in text that no format looks at, and become '?'. */
static size_t narrow(const unsigned char *bytes, size_t size, encoding code, char *out)
{
    size_t used = 0;
    for (size_t i = 0; i + code.width <= size; i += code.width) {
        uint32_t unit = unit_at(bytes + i, code);
        if (unit < 0x80) {
            out[used++] = (char)unit;
        } else if (unit < 0x800) {
            out[used++] = (char)(0xc0 | unit >> 6);
            out[used++] = (char)(0x80 | (unit & 0x3f));
        } else if (unit < 0xd800 || (unit > 0xdfff && unit <= 0xffff)) {
            out[used++] = (char)(0xe0 | unit >> 12);
            out[used++] = (char)(0x80 | (unit >> 6 & 0x3f));
            out[used++] = (char)(0x80 | (unit & 0x3f));
        } else {
            out[used++] = '?';
        }
    }
    /* Part of a character: leave a mark, so that the line is not taken for whole. */
    if (size % code.width != 0 && bytes[size - 1] != '\n')
        out[used++] = '?';
    return used;
}

static void refill(trace_text *text)
{
    text->end -= text->start;
    memmove(text->buffer, text->buffer + text->start, text->end);
    text->start = 0;
    size_t size = trace_input_read(text->input, text->chunk, TRACE_CHUNK);
    text->drained = size < TRACE_CHUNK;
    if (text->encoding.width == 0)
        text->encoding = detect(text->chunk, size);
    if (text->encoding.width == 1)
        memcpy(text->buffer + text->end, text->chunk, size);
    else
        size = narrow(text->chunk, size, text->encoding, text->buffer + text->end);
    text->end += size;
    text->buffer[text->end] = '\0';
}

/* The length of the next line, with all of it in the buffer unless it is too long. */
static size_t find_line(trace_text *text)
{
    for (;;) {
        if (text->after_cr && text->start < text->end) {
            text->start += text->buffer[text->start] == '\n';
            text->after_cr = false;
        }
        size_t length = strcspn(text->buffer + text->start, "\r\n");
        if (text->start + length < text->end || text->drained || length > TRACE_MAX_LINE)
            return length;
        refill(text);
    }
}

bool trace_text_next(trace_text *text, trace_line *line)
{
    size_t length = find_line(text);
    if (text->report->failed || text->start == text->end)
        return false;
    char *first = text->buffer + text->start;
    bool ended = text->start + length < text->end;
    text->report->line++;
    if (length > TRACE_MAX_LINE)
        return trace_refuse(text->report, "it is longer than the limit of %zu bytes",
                            TRACE_MAX_LINE);
    if (ended && first[length] == '\0')
        return trace_refuse(text->report,
                            "it holds a zero byte, but is neither a Moorage recording nor "
                            "a pickle");
    text->after_cr = first[length] == '\r';
    text->start += length + ended;
    first[length] = '\0';
    /* On any line, because joining files leaves their byte-order marks inside. */
    size_t mark = strncmp(first, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    *line = (trace_line){.text = first + mark, .length = length - mark, .ended = ended};
    return true;
}
