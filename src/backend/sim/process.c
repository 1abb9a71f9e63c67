/* What the kernel has mapped at a range of this process's addresses. */
#include "backend/sim/model.h"

#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

/* `path` is a shared mapping's. The file may be deleted by now, so its folder is asked. */
static bool on_disk(char *path)
{
    static const char *const in_ram[] = {"/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"};
    if (path == NULL)
        return false;
    for (size_t i = 0; i < MR_COUNT(in_ram); i++) {
        if (strncmp(path, in_ram[i], strlen(in_ram[i])) == 0)
            return false;
    }
    struct statfs system;
    strrchr(path, '/')[1] = '\0';
    return statfs(path, &system) == 0 && system.f_type != TMPFS_MAGIC &&
           system.f_type != HUGETLBFS_MAGIC;
}

mr_sim_mapped mr_sim_inspect(uintptr_t start, uintptr_t end)
{
    mr_sim_mapped found = {.readable = true, .writable = true};
    /* Without /proc the model has to trust the caller. */
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL)
        return found;
    char *line = NULL;
    size_t room = 0;
    while (start < end && getline(&line, &room, maps) > 0) {
        char *rest;
        uintptr_t low = strtoull(line, &rest, 16);
        uintptr_t high = strtoull(rest + 1, &rest, 16);
        if (high <= start)
            continue;
        if (low > start || rest[1] != 'r')
            break;
        bool shared = rest[4] == 's';
        found.writable &= rest[2] == 'w' && !(shared && on_disk(strchr(rest, '/')));
        found.partly_private |= !shared;
        start = high;
    }
    free(line);
    (void)fclose(maps);
    found.readable = start >= end;
    return found;
}
