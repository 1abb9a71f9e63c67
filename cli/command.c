#include "command.h"

#include "progress.h"

#include <stdarg.h>
#include <stdio.h>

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
