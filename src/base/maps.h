/* The kernel's list of this process's mappings, in order of address. */
#ifndef MR_BASE_MAPS_H
#define MR_BASE_MAPS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    uintptr_t start;
    uintptr_t end;
    int protection; /* PROT_READ and the like */
    bool shared;
    bool file;
    char path[512]; /* empty if there is none, and cut off if it is longer */
} mr_maps_line;

/* NULL, with errno, where there is no /proc. The caller closes it with fclose. */
FILE *mr_maps_open(void);

/* False at the end. */
bool mr_maps_next(FILE *maps, mr_maps_line *mapping);

#endif
