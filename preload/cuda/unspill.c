#include "preload/cuda/unspill.h"

#include "preload/core/captures.h"

#include <moorage/pool.h>

#include <glob.h>
#include <stdio.h>
#include <string.h>

#define LONGEST_PAUSE 1024

/* How the names of the library's threads for copies and for `moorage top` begin. */
#define OURS "moor-"

/* The driver's own threads have these names, and those that run the program's callbacks may not
 * call it. The second has a number of 11 digits. */
static bool queues_no_work(const char *name)
{
    return strcmp(name, "cuda-EvtHandlr\n") == 0 || strncmp(name, OURS, strlen(OURS)) == 0 ||
           (strncmp(name, "cuda", 4) == 0 && strspn(name + 4, "0123456789abcdef") == 11);
}

/* If so, no other can begin before this one returns. No other process has a block that has spilled.
 */
static bool is_the_only_thread(void)
{
    glob_t tasks;
    size_t working = 0;
    if (glob("/proc/self/task/*/comm", GLOB_NOSORT | GLOB_ERR, NULL, &tasks) != 0)
        return false;
    for (size_t i = 0; i < tasks.gl_pathc && working < 2; i++) {
        char name[32];
        FILE *file = fopen(tasks.gl_pathv[i], "re");
        working += file == NULL || fgets(name, sizeof name, file) == NULL || !queues_no_work(name);
        if (file != NULL)
            (void)fclose(file);
    }
    globfree(&tasks);
    return working == 1;
}

/* A program that is too large at every step would move its blocks to and fro, so each try is
 * followed by a longer pause. */
void pre_unspill(pre_device *device)
{
    size_t capacity = 0;
    if (device->state != PRE_OPEN || !device->spills || pre_capturing())
        return;
    moor_stats stats = pre_stats(device->heap);
    if (stats.spilled_live == 0 || moor_pool_capacity(device->heap, &capacity) != MOOR_OK ||
        stats.rounded > capacity || device->chances++ < device->pause)
        return;
    unsigned pause = 2 * device->pause + 1;
    device->pause = pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE;
    device->chances = 0;
    if (is_the_only_thread())
        (void)moor_pool_unspill(device->heap);
}
