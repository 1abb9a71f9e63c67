/* Tells a signal that was meant for this process alone from one that its whole job got.
 *
 * A scheduler, a shell or a notebook signals all the processes of a job, and a command that got the
 * signal twice might abandon its checkpoint. The kernel does not say who else got one, so an idle
 * child notes those that reach it. */
#ifndef CLI_RUN_SIGNALS_H
#define CLI_RUN_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

/* The signals must be blocked. `command` is among this process's arguments. Without a child, every
 * signal seems to be for this process alone. */
void run_signals_start(const sigset_t *watched, const char *command);

/* Whether the child got that signal too. It waits a moment for that. */
bool run_signals_reached_job(int number);

void run_signals_stop(void);

#endif
