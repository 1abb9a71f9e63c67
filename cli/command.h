/* What the commands of `moorage` share. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "trace/trace.h"

#include <getopt.h>

typedef enum cli_exit {
    CLI_OK = 0,
    CLI_FAILED = 1,  /* the work ran into a failure */
    CLI_UNUSABLE = 2 /* it could not start: arguments, files or backend */
} cli_exit;

/* One line on standard error, after the program's name. */
void cli_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* getopt_long, which after a complaint also points to the command's --help. */
int cli_next_option(int argc, char **argv, const char *letters, const struct option *options);

/* Shows progress, and prints the warnings or the error. */
bool cli_load_trace(const char *path, bool lean, trace *out);

/* argv[0] is the command's own name. */
cli_exit cli_doctor(int argc, char **argv);
cli_exit cli_replay(int argc, char **argv);
cli_exit cli_run(int argc, char **argv);
cli_exit cli_report(int argc, char **argv);
cli_exit cli_selftest(int argc, char **argv);
cli_exit cli_top(int argc, char **argv);

/* These complain if they give false. The last takes the argument of --spill. */
bool cli_parse_size(const char *option, const char *text, size_t *size);
bool cli_set_variable(const char *name, const char *value);
bool cli_set_spill(const char *text);

#endif
