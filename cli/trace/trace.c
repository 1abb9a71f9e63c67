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

bool trace_load(const char *path, trace *out, trace_message *error)
{
    trace_report report = {.name = strcmp(path, "-") == 0 ? "standard input" : path};
    trace_builder builder = {.report = &report};
    trace_input *input = trace_input_open(path, &report);
    if (input != NULL) {
        read_input(input, &builder);
        trace_input_close(input);
    }
    if (trace_builder_finish(&builder, out))
        return true;
    *error = report.error;
    return false;
}

void trace_destroy(trace *loaded)
{
    free(loaded->events);
    *loaded = (trace){0};
}
