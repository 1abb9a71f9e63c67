/* One line on standard error that says how far long work has come. It appears only on a terminal,
 * and only once the command has run for a moment. For one thread only. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdint.h>

/* `doing` is a short string, such as "reading"; its type suits callbacks. A `total` of 0 means that
 * `done` counts bytes of an unknown whole. Costs a look at the clock. */
void cli_progress(void *doing, uint64_t done, uint64_t total);

/* Keeps it from ever appearing. */
void cli_progress_hide(void);

/* Erases the line. Call it before any other output. */
void cli_progress_clear(void);

#endif
