/* The stages of a reader: input (bytes), text (lines), csv (fields), table (columns), a format
 * (records) and the builder (events). A further table format is one more trace_format; any other
 * reads from the input and feeds the builder. */
#include "trace/trace.h"

#include "trace/table.h"

#include <stdlib.h>
#include <string.h>

static void read_input(trace_input *input, trace_builder *builder)
{
    trace_text *text = trace_text_open(input, builder->report);
    if (text != NULL) {
        trace_read_table(text, builder);
        trace_text_close(text);
    }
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
