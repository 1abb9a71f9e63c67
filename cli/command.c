#include "command.h"

#include "base/bytes.h"
#include "progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void cli_complain(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    cli_progress_clear();
    (void)fputs("moorage: ", stderr);
    (void)vfprintf(stderr, format, args);
    (void)fputc('\n', stderr);
    va_end(args);
}

int cli_next_option(int argc, char **argv, const char *letters, const struct option *options)
{
    /* getopt starts its own complaints with argv[0]. */
    char *command = argv[0];
    char name[32];
    (void)snprintf(name, sizeof name, "moorage %s", command);
    argv[0] = name;
    int option = getopt_long(argc, argv, letters, options, NULL);
    argv[0] = command;
    if (option == '?')
        cli_complain("see %s --help", name);
    return option;
}

bool cli_load_trace(const char *path, bool lean, trace *out)
{
    trace_options options = {.lean = lean, .progress = cli_progress, .user = "reading"};
    trace_message error;
    if (!trace_load_with(path, &options, out, &error)) {
        cli_complain("%s", error.text);
        return false;
    }
    for (size_t i = 0; i < out->warning_count; i++)
        cli_complain("warning: %s", out->warnings[i].text);
    return true;
}

bool cli_parse_size(const char *option, const char *text, size_t *size)
{
    if (mr_bytes_parse(text, size) && *size != 0)
        return true;
    cli_complain("%s takes a size above 0, such as 1.5GiB or 800MB, not \"%s\"", option, text);
    return false;
}

bool cli_set_variable(const char *name, const char *value)
{
    if (setenv(name, value, 1) == 0)
        return true;
    cli_complain("out of memory");
    return false;
}

bool cli_set_spill(const char *text)
{
    size_t size;
    return cli_parse_size("--spill", text, &size) && cli_set_variable("MOORAGE_SPILL", text);
}
