/* `moorage run --report`. */
#ifndef CLI_RUN_REPORTER_H
#define CLI_RUN_REPORTER_H

#include <stdbool.h>

/* Forks, and returns true in the child, which is to become the command. The parent passes signals
 * on to it, writes the pages of the run's processes, and then ends as the command did. `command` is
 * the command's name, among this process's arguments. Complains if it gives false. */
bool cli_start_reporter(const char *page, const char *command);

#endif
