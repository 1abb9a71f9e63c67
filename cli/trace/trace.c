/* The stages of a reader: input (bytes), then either text (lines), csv (fields) and table (columns)
 * or bytes (binary fields), then a format (records) and the builder (events). A further table
 * format is one more trace_format. */
#include "trace/trace.h"

#include "trace/pickle.h"
#include "trace/recording.h"
#include "trace/snapshot.h"
#include "trace/table.h"

#include <stdlib.h>
#include <string.h>

/* Files that people do mistake for a trace, or pack another way. */
static const char *explain_other(const unsigned char *head, size_t size)
{
#define MARK(text) text, sizeof(text) - 1
    static const struct {
        const char *mark;
        size_t size;
        const char *why;
    } others[] = {
        {MARK("PK\3\4"), "it is a zip archive, such as a workbook or what torch.save writes; give "
                         "a CSV file, or the pickle from torch.cuda.memory._dump_snapshot"},
        {MARK("\x28\xb5\x2f\xfd"), "it is packed with zstd; pipe it through `zstd -dc` and give -"},
        {MARK("\xfd\x37zXZ"), "it is packed with xz; pipe it through `xz -dc` and give -"},
        {MARK("BZh91AY"), "it is packed with bzip2; pipe it through `bzip2 -dc` and give -"},
        {MARK("\x1f\x8b"), "it is gzipped twice; pipe it through `gzip -dc` and give -"},
        {MARK("\x89MOOR"), "it is a Moorage recording that was cut short, or copied as text"},
        {MARK("(dp0\n"), "it is a pickle of protocol 0; write it with protocol 2 to 5"},
        {MARK("}q\0"), "it is a pickle of protocol 1; write it with protocol 2 to 5"},
    };
    for (size_t i = 0; i < sizeof others / sizeof others[0]; i++) {
        if (size >= others[i].size && memcmp(head, others[i].mark, others[i].size) == 0)
            return others[i].why;
    }
    return NULL;
}

static void read_input(trace_input *input, trace_builder *builder)
{
    const unsigned char *head;
    size_t size = trace_input_peek(input, &head);
    const char *other = explain_other(head, size);
    if (trace_is_recording(head, size))
        trace_read_recording(input, builder);
    else if (trace_is_pickle(head, size))
        trace_read_snapshot(input, builder);
    else if (other != NULL)
        trace_set_error(builder->report, "%s", other);
    else
        trace_read_table(input, builder);
}

bool trace_load_with(const char *path, const trace_options *options, trace *out,
                     trace_message *error)
{
    trace_report report = {.name = strcmp(path, "-") == 0 ? "standard input" : path};
    trace_builder builder = {.report = &report, .lean = options->lean};
    trace_input *input = trace_input_open(path, options, &report);
    if (input != NULL) {
        read_input(input, &builder);
        trace_input_close(input);
    }
    if (trace_builder_finish(&builder, out))
        return true;
    *error = report.error;
    return false;
}

bool trace_load(const char *path, trace *out, trace_message *error)
{
    return trace_load_with(path, &(trace_options){0}, out, error);
}

void trace_destroy(trace *loaded)
{
    for (uint32_t i = 0; i < loaded->string_count; i++)
        free(loaded->strings[i]);
    free(loaded->strings);
    free(loaded->events);
    free(loaded->places);
    free(loaded->streams);
    free(loaded->uses);
    free(loaded->blocks);
    free(loaded->times);
    free(loaded->segments);
    free(loaded->failures);
    *loaded = (trace){0};
}

const char *trace_origin_name(trace_origin origin)
{
    static const char *const names[] = {[TRACE_FROM_RMM] = "RMM log",
                                        [TRACE_FROM_MOORAGE] = "Moorage recording",
                                        [TRACE_FROM_PYTORCH] = "PyTorch snapshot",
                                        [TRACE_FROM_MINIMALLOC] = "minimalloc CSV"};
    return names[origin];
}
