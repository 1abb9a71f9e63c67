#include "pin/marker.h"

#include "base/system.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void mr_marker_set(uintptr_t start, uintptr_t end)
{
    start = mr_align_down(start, mr_system_page());
    (void)madvise((void *)start, end - start, MADV_RANDOM);
}

void mr_marker_clear(uintptr_t start, uintptr_t end)
{
    start = mr_align_up(start, mr_system_page());
    end = mr_align_down(end, mr_system_page());
    if (start < end)
        (void)madvise((void *)start, end - start, MADV_NORMAL);
}

/* Each mapping's entry begins with its bounds, and ends with its flags. */
bool mr_marker_covers(uintptr_t start, uintptr_t end)
{
    char *line = NULL;
    size_t room = 0;
    uintptr_t low = 0;
    uintptr_t high = 0;
    FILE *smaps = fopen("/proc/thread-self/smaps", "re");
    if (smaps == NULL)
        return false;
    while (start < end && low <= start && getline(&line, &room, smaps) > 0) {
        char *rest;
        uintptr_t number = strtoull(line, &rest, 16);
        if (*rest == '-') {
            low = number;
            high = strtoull(rest + 1, NULL, 16);
        } else if (start < high && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " rr")) {
            start = high;
        }
    }
    free(line);
    (void)fclose(smaps);
    return start >= end;
}
