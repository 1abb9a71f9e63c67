#include "base/maps.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

FILE *mr_maps_open(void)
{
    /* The process's own entry is empty once its first thread has exited. */
    FILE *maps = fopen("/proc/thread-self/maps", "re");
    return maps != NULL ? maps : fopen("/proc/self/maps", "re");
}

bool mr_maps_next(FILE *maps, mr_maps_line *mapping)
{
    char line[sizeof mapping->path];
    char *at;
    if (fgets(line, sizeof line, maps) == NULL)
        return false;
    for (int c = strchr(line, '\n') != NULL ? '\n' : 0; c != '\n' && c != EOF;)
        c = getc(maps);
    /* start-end rwxp offset major:minor inode path */
    mapping->start = strtoull(line, &at, 16);
    mapping->end = strtoull(at + 1, &at, 16);
    const char *minor = strchr(at, ':');
    if (minor == NULL)
        return false;
    mapping->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
                          (at[3] == 'x' ? PROT_EXEC : 0);
    mapping->shared = at[4] == 's';
    (void)strtoull(minor + 1, &at, 16);
    mapping->file = strtoull(at, &at, 10) != 0;
    at += strspn(at, " ");
    size_t length = strcspn(at, "\n");
    memcpy(mapping->path, at, length);
    mapping->path[length] = '\0';
    return true;
}
