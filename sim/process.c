/* What the kernel has mapped at a range of this process's addresses. */
#include "base/maps.h"
#include "sim/model.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>

/* `path` is a shared mapping's. The file may be deleted by now, so its folder is asked. */
static bool on_disk(char *path)
{
    static const char *const in_ram[] = {"/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"};
    if (path[0] != '/')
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
    FILE *maps = mr_maps_open();
    if (maps == NULL)
        return found;
    for (mr_maps_line next; start < end && mr_maps_next(maps, &next);) {
        if (next.end <= start)
            continue;
        if (next.start > start || !(next.protection & PROT_READ))
            break;
        found.writable &= (next.protection & PROT_WRITE) && !(next.shared && on_disk(next.path));
        found.partly_private |= !next.shared;
        start = next.end;
    }
    (void)fclose(maps);
    found.readable = start >= end;
    return found;
}
