/* The names of a run's pages, and the bound on how many of them stay on disk. */
#ifndef CLI_RUN_PAGES_H
#define CLI_RUN_PAGES_H

#include "base/vector.h"

#include <stdbool.h>

/* Each has a bound of its own, so that ordinary pages do not push out those that are wanted. */
typedef enum run_outcome {
    RUN_ENDED_WELL,
    RUN_ENDED_BADLY,
    RUN_RAN_OUT
} run_outcome;

typedef struct run_page {
    char *name;
    bool has_pid;
    bool finished;
    run_outcome outcome;
} run_page;

/* Set `name`, and leave the rest zero. */
typedef struct run_pages {
    const char *name;
    mr_vector all; /* the finished ones are in the order in which they finished */
    bool has_removed;
} run_pages;

/* Gives a page whose name no other has, or NULL for lack of memory. `rank` may be -1. */
run_page *run_pages_add(run_pages *pages, int rank, int process);

/* Once its file will not be written again. The page is not to be used afterwards. */
void run_pages_finish(run_pages *pages, run_page *page);

#endif
