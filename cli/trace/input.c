#include "trace/input.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

/* zlib's gzread would do, but it ignores whatever follows a member unless that starts like gzip,
 * and so drops the rest of a file that is damaged there. */
struct trace_input {
    trace_report *report;
    trace_options options;
    const char *path;
    FILE *file;
    uint64_t file_size; /* 0 if unknown */
    uint64_t file_done;
    bool gzip;
    bool in_member;
    uint64_t total;
    z_stream stream; /* next_in and avail_in describe `raw` for plain files too */
    size_t peeked;   /* bytes of `head` that the next read returns */
    unsigned char head[TRACE_PEEK_SIZE];
    unsigned char raw[TRACE_CHUNK];
};

/* Whether any raw bytes are at hand. */
static bool fill(trace_input *input)
{
    if (input->stream.avail_in == 0) {
        input->stream.next_in = input->raw;
        input->stream.avail_in = (uInt)fread(input->raw, 1, sizeof input->raw, input->file);
        if (ferror(input->file))
            return trace_refuse(input->report, "cannot read it: %s", strerror(errno));
        input->file_done += input->stream.avail_in;
        if (input->options.progress != NULL)
            input->options.progress(input->options.user, input->file_done, input->file_size);
    }
    return input->stream.avail_in != 0;
}

static bool open_file(trace_input *input, const char *path)
{
    input->file = input->options.file;
    if (input->file == NULL) {
        bool standard = strcmp(path, "-") == 0;
        input->path = standard ? "/dev/stdin" : path;
        input->file = standard ? stdin : fopen(path, "rbe");
    }
    if (input->file == NULL)
        return trace_refuse(input->report, "cannot open it: %s", strerror(errno));
    struct stat info;
    int descriptor = fileno(input->file);
    if (descriptor >= 0 && fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode))
        input->file_size = (uint64_t)info.st_size;
    return true;
}

trace_input *trace_input_open(const char *path, const trace_options *options, trace_report *report)
{
    trace_input *input = calloc(1, sizeof *input);
    if (input == NULL) {
        trace_set_error(report, "out of memory");
        return NULL;
    }
    input->report = report;
    input->options = *options;
    if (open_file(input, path) && fill(input) && input->raw[0] == 0x1f && input->raw[1] == 0x8b) {
        input->gzip = inflateInit2(&input->stream, MAX_WBITS + 16) == Z_OK;
        if (!input->gzip)
            trace_set_error(report, "out of memory");
    }
    if (!report->failed)
        return input;
    trace_input_close(input);
    return NULL;
}

void trace_input_close(trace_input *input)
{
    if (input->gzip)
        (void)inflateEnd(&input->stream);
    if (input->file != NULL && input->file != stdin && input->options.file == NULL)
        (void)fclose(input->file);
    free(input);
}

const char *trace_input_path(const trace_input *input)
{
    return input->path;
}

static void copy_some(z_stream *stream)
{
    uInt size = stream->avail_in < stream->avail_out ? stream->avail_in : stream->avail_out;
    memcpy(stream->next_out, stream->next_in, size);
    stream->next_in += size;
    stream->avail_in -= size;
    stream->next_out += size;
    stream->avail_out -= size;
}

static void inflate_some(trace_input *input)
{
    z_stream *stream = &input->stream;
    if (!input->in_member && *stream->next_in == 0) {
        /* Block devices and archivers pad with zeros. */
        stream->next_in++;
        stream->avail_in--;
        return;
    }
    int result = inflate(stream, Z_NO_FLUSH);
    input->in_member = result != Z_STREAM_END;
    if (result == Z_STREAM_END)
        (void)inflateReset(stream);
    else if (result != Z_OK)
        trace_set_error(input->report, "the gzip data is corrupt (%s)",
                        stream->msg != NULL ? stream->msg : zError(result));
}

size_t trace_input_read(trace_input *input, void *buffer, unsigned size)
{
    z_stream *stream = &input->stream;
    trace_report *report = input->report;
    /* Reading runs ahead of parsing, so the line being parsed is not where a fault lies. */
    size_t line = report->line;
    report->line = 0;
    memcpy(buffer, input->head, input->peeked);
    stream->next_out = (unsigned char *)buffer + input->peeked;
    stream->avail_out = size - (unsigned)input->peeked;
    input->peeked = 0;
    while (stream->avail_out != 0 && !report->failed && fill(input)) {
        if (input->gzip)
            inflate_some(input);
        else
            copy_some(stream);
    }
    if (stream->avail_out != 0 && input->in_member)
        trace_set_error(report, "the gzip data is cut short; to use what there is, pipe it "
                                "through `gzip -dc` and give - as the trace");
    input->total += size - stream->avail_out;
    if (input->total > (uint64_t)TRACE_MAX_UNPACKED_GIB << 30)
        trace_set_error(report, "it holds more than the limit of %d GiB", TRACE_MAX_UNPACKED_GIB);
    if (input->total > (uint64_t)TRACE_RATIO_FROM_GIB << 30 &&
        input->total / TRACE_MAX_RATIO > input->file_done)
        trace_set_error(report,
                        "it unpacks to over %d GiB and more than the limit of %d times its size; "
                        "if it is real, pipe it through `gzip -dc` and give -",
                        TRACE_RATIO_FROM_GIB, TRACE_MAX_RATIO);
    report->line = line;
    return report->failed ? 0 : size - stream->avail_out;
}

size_t trace_input_peek(trace_input *input, const unsigned char **bytes)
{
    unsigned char head[TRACE_PEEK_SIZE];
    input->peeked = trace_input_read(input, head, sizeof head);
    memcpy(input->head, head, input->peeked);
    *bytes = input->head;
    return input->peeked;
}
