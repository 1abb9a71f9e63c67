#include "trace/text.h"

#include <stdlib.h>
#include <string.h>

typedef enum encoding {
    UNDECIDED,
    BYTES,
    UTF16_LITTLE,
    UTF16_BIG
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

/* Without a byte-order mark, UTF-16 shows in the zero half of its first character. */
static encoding detect(const unsigned char *bytes, size_t size)
{
    if (size < 2)
        return BYTES;
    if ((bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] != 0 && bytes[1] == 0))
        return UTF16_LITTLE;
    if ((bytes[0] == 0xfe && bytes[1] == 0xff) || (bytes[0] == 0 && bytes[1] != 0))
        return UTF16_BIG;
    return BYTES;
}

/* To UTF-8. Surrogates occur only in text that no format looks at, so they are not paired up. */
static size_t narrow(const unsigned char *bytes, size_t size, bool big, char *out)
{
    size_t used = 0;
    for (size_t i = 0; i + 1 < size; i += 2) {
        unsigned unit = (unsigned)bytes[i + !big] << 8 | bytes[i + big];
        if (unit < 0x80) {
            out[used++] = (char)unit;
        } else if (unit < 0x800) {
            out[used++] = (char)(0xc0 | unit >> 6);
            out[used++] = (char)(0x80 | (unit & 0x3f));
        } else if (unit < 0xd800 || unit > 0xdfff) {
            out[used++] = (char)(0xe0 | unit >> 12);
            out[used++] = (char)(0x80 | (unit >> 6 & 0x3f));
            out[used++] = (char)(0x80 | (unit & 0x3f));
        } else {
            out[used++] = '?';
        }
    }
    /* Half a character: leave a mark, so that the line is not taken for whole. */
    if (size % 2 != 0 && bytes[size - 1] != '\n')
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
    if (text->encoding == UNDECIDED)
        text->encoding = detect(text->chunk, size);
    if (text->encoding == BYTES)
        memcpy(text->buffer + text->end, text->chunk, size);
    else
        size = narrow(text->chunk, size, text->encoding == UTF16_BIG, text->buffer + text->end);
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
