#include "base/rover.h"

#include <string.h>

void *mr_rover_find(void **rover, mr_search search)
{
    if (search.count <= MR_FEW)
        *rover = NULL;
    for (size_t left = mr_min(search.count, MR_FEW); left != 0; left--) {
        if (*rover == NULL)
            *rover = search.first;
        if (search.accept(*rover, search.user))
            return *rover;
        memcpy(rover, (const char *)*rover + search.next_offset, sizeof *rover);
    }
    return NULL;
}
