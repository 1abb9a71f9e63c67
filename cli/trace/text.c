#include "trace/text.h"

#include "trace/looks.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#define MARK "\xef\xbb\xbf"

struct trace_text {
    trace_input *input;
    trace_report *report;
    const char *encoding; /* NULL for UTF-8, which needs no decoder */
    iconv_t decoder;
    bool drained;
    bool invalid; /* what follows the buffer cannot be decoded */
    bool after_cr;
    size_t start; /* buffer[start, end) is unread, and buffer[end] is NUL */
    size_t end;
    size_t undecoded; /* bytes at the start of `chunk`, of a character that a read has split */
    char chunk[TRACE_CHUNK];
    char buffer[TRACE_MAX_LINE + 2 * TRACE_CHUNK];
};

/* What the byte-order mark says. iconv takes the byte order from it. */
static const char *marked_encoding(trace_input *input)
{
    const unsigned char *head;
    size_t size = trace_input_peek(input, &head);
    if (size >= 4 && (memcmp(head, "\xff\xfe\0\0", 4) == 0 || memcmp(head, "\0\0\xfe\xff", 4) == 0))
        return "UTF-32";
    if (size >= 2 && (memcmp(head, "\xff\xfe", 2) == 0 || memcmp(head, "\xfe\xff", 2) == 0))
        return "UTF-16";
    return NULL;
}

trace_text *trace_text_open(trace_input *input, trace_report *report)
{
    trace_text *text = calloc(1, sizeof *text);
    if (text == NULL) {
        trace_set_error(report, "out of memory");
        return NULL;
    }
    text->input = input;
    text->report = report;
    text->encoding = marked_encoding(input);
    if (text->encoding == NULL)
        return text;
    text->decoder = iconv_open("UTF-8", text->encoding);
    if ((intptr_t)text->decoder != -1)
        return text;
    trace_set_error(report, "this system's iconv cannot read %s; save the file as UTF-8",
                    text->encoding);
    free(text);
    return NULL;
}

void trace_text_close(trace_text *text)
{
    if (text != NULL && text->encoding != NULL)
        (void)iconv_close(text->decoder);
    free(text);
}

/* Adds the `size` bytes of the chunk to the buffer. */
static void decode(trace_text *text, size_t size)
{
    char *in = text->chunk;
    char *out = text->buffer + text->end;
    size_t room = sizeof text->buffer - 1 - text->end;
    text->invalid = iconv(text->decoder, &in, &size, &out, &room) == SIZE_MAX && errno == EILSEQ;
    text->drained |= text->invalid;
    text->end = (size_t)(out - text->buffer);
    text->undecoded = size;
    memmove(text->chunk, in, size);
}

static void refill(trace_text *text)
{
    text->end -= text->start;
    memmove(text->buffer, text->buffer + text->start, text->end);
    text->start = 0;
    char *to = text->encoding != NULL ? text->chunk + text->undecoded : text->buffer + text->end;
    size_t wanted = TRACE_CHUNK - text->undecoded;
    size_t size = trace_input_read(text->input, to, (unsigned)wanted);
    text->drained = size < wanted;
    if (text->encoding != NULL)
        decode(text, text->undecoded + size);
    else
        text->end += size;
    text->buffer[text->end] = '\0';
}

const char *trace_text_head(trace_text *text)
{
    if (text->end == 0 && !text->drained) {
        refill(text);
        text->start = strncmp(text->buffer, MARK, strlen(MARK)) == 0 ? strlen(MARK) : 0;
    }
    return text->buffer + text->start;
}

static bool refuse_encoding(trace_text *text)
{
    return trace_refuse(text->report, "it is not the %s that the file's byte-order mark states",
                        text->encoding);
}

size_t trace_text_take(trace_text *text, const char **bytes)
{
    while (text->start == text->end && !text->drained)
        refill(text);
    size_t size = text->end - text->start;
    *bytes = text->buffer + text->start;
    text->start = text->end;
    if (size == 0 && text->invalid)
        (void)refuse_encoding(text);
    return size;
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
    if (text->report->failed || (text->start == text->end && !text->invalid))
        return false;
    char *first = text->buffer + text->start;
    bool ended = text->start + length < text->end;
    text->report->line++;
    if (length > TRACE_MAX_LINE && text->report->line == 1) {
        trace_refuse_kind(text->report, "it is longer than the limit of %zu bytes, and %s",
                          TRACE_MAX_LINE, trace_look_of_text(first));
        return false;
    }
    if (length > TRACE_MAX_LINE)
        return trace_refuse(text->report, "it is longer than the limit of %zu bytes",
                            TRACE_MAX_LINE);
    if (!ended && text->invalid)
        return refuse_encoding(text);
    if (ended && first[length] == '\0') {
        trace_refuse_kind(text->report,
                          "it holds a zero byte, as binary data does; text must be UTF-8, or "
                          "UTF-16 or UTF-32 with a byte-order mark");
        return false;
    }
    text->after_cr = first[length] == '\r';
    text->start += length + ended;
    first[length] = '\0';
    /* On any line, because joining files leaves their byte-order marks inside. */
    size_t mark = strncmp(first, MARK, strlen(MARK)) == 0 ? strlen(MARK) : 0;
    *line = (trace_line){.text = first + mark, .length = length - mark, .ended = ended};
    return true;
}
