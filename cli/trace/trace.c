/* The stages of a reader: input (bytes), then either text (lines), csv (fields) and table
 * (columns), or text and json (tokens), or bytes (binary fields), then a format (records) and the
 * builder (events). A further table format is one more trace_format. */
#include "trace/trace.h"

#include "trace/looks.h"
#include "trace/pickle.h"
#include "trace/profile.h"
#include "trace/recording.h"
#include "trace/snapshot.h"
#include "trace/table.h"

#include <stdlib.h>
#include <string.h>

static void read_text(trace_input *input, trace_builder *builder)
{
    trace_text *text = trace_text_open(input, builder->report);
    if (text != NULL && trace_is_profile(trace_text_head(text)))
        trace_read_profile(text, builder);
    else if (text != NULL)
        trace_read_table(text, builder);
    trace_text_close(text);
}

static void read_input(trace_input *input, trace_builder *builder)
{
    const unsigned char *head;
    size_t size = trace_input_peek(input, &head);
    const char *other = trace_look_of_bytes(head, size);
    if (trace_is_recording(head, size))
        trace_read_recording(input, builder);
    else if (trace_is_pickle(head, size))
        trace_read_snapshot(input, builder);
    else if (other != NULL)
        trace_refuse_kind(builder->report, "%s", other);
    else
        read_text(input, builder);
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
                                        [TRACE_FROM_MINIMALLOC] = "minimalloc CSV",
                                        [TRACE_FROM_PROFILER] = "PyTorch profiler trace"};
    return names[origin];
}
