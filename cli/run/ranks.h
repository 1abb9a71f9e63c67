/* The processes of a run that have sent a flight recording, and the pages that they are owed. */
#ifndef CLI_RUN_RANKS_H
#define CLI_RUN_RANKS_H

#include "run/pages.h"

#include <stdbool.h>
#include <sys/types.h>

/* Set `pages.name` and `command`, and leave the rest zero. */
typedef struct run_ranks {
    run_pages pages;
    pid_t command;
    const int *command_status; /* from waitpid, once that process has ended */
    mr_vector open;            /* those that still run, or whose page is not finished */
} run_ranks;

/* Takes over the descriptor of a recording, or of a copy of one. */
void run_ranks_receive(run_ranks *ranks, int fd);

/* Starts the pages that are due, each in a child process, and forgets the ranks that are done. With
 * `last_call`, a rank that still runs is treated as ended. */
void run_ranks_attend(run_ranks *ranks, bool last_call);

#endif
