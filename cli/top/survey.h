/* Finds the user's processes that are on Moorage, and asks each for its figures. */
#ifndef CLI_TOP_SURVEY_H
#define CLI_TOP_SURVEY_H

#include "base/vector.h"
#include "top/board.h"

#include <sys/types.h>

/* Its texts are valid UTF-8 with no control character. */
typedef struct top_process {
    pid_t pid;
    char name[16];
    char command[256];   /* cut if it is longer */
    const char *silence; /* why there are no figures, or NULL */
    mr_top_table table;  /* sorted */
    /* Only during the survey. */
    mr_board *board;
    uint32_t request;
} top_process;

/* Fills an empty vector, by rising id. `wanted` chooses among the processes, unless `count` is 0.
 * Complains if it gives false. */
bool top_survey(const pid_t *wanted, size_t count, mr_vector *processes);

void top_forget(mr_vector *processes);

#endif
