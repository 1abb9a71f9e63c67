#include "progress.h"

#include "base/bytes.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    FIRST_MS = 300,
    EVERY_MS = 100
};

static uint64_t due_ms; /* 0 before the first call */
static int shown;       /* the line's width */

void cli_progress(void *doing, uint64_t done, uint64_t total)
{
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    uint64_t now_ms = (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_nsec / 1000000;
    if (due_ms == 0)
        due_ms = isatty(STDERR_FILENO) ? now_ms + FIRST_MS : UINT64_MAX;
    if (now_ms < due_ms)
        return;
    due_ms = now_ms + EVERY_MS;
    char line[80];
    int width = total == 0 ? snprintf(line, sizeof line, "%.40s: %s", (char *)doing, MR_BYTES(done))
                           : snprintf(line, sizeof line, "%.40s: %.0f%%", (char *)doing,
                                      100.0 * (double)done / (double)total);
    /* Spaces cover the longer line before, so no escape sequence is needed. */
    (void)fprintf(stderr, "\r%-*s", shown, line);
    shown = width;
}

void cli_progress_hide(void)
{
    due_ms = UINT64_MAX;
}

void cli_progress_clear(void)
{
    if (shown != 0)
        (void)fprintf(stderr, "\r%*s\r", shown, "");
    shown = 0;
}
