#include "pin/numa.h"

#include "base/status.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NODES "/sys/devices/system/node"

enum {
    MOST_NODES = 1024
};

mr_node_folder mr_numa_folder(int node)
{
    mr_node_folder folder;
    (void)snprintf(folder.text, sizeof folder.text, NODES "/node%d", node);
    return folder;
}

bool mr_numa_exists(int node)
{
    if (node < 0 || node >= MOST_NODES)
        return false;
    FILE *file = mr_system_open(mr_numa_folder(node).text, "meminfo");
    if (file == NULL)
        return node == 0 && mr_numa_single();
    (void)fclose(file);
    return true;
}

bool mr_numa_single(void)
{
    char line[16] = "0";
    FILE *file = mr_system_open(NODES, "online");
    if (file != NULL) {
        if (fgets(line, sizeof line, file) != NULL)
            line[strcspn(line, "\n")] = '\0';
        (void)fclose(file);
    }
    return strcmp(line, "0") == 0;
}

bool mr_numa_has_policy(void)
{
    int mode = MPOL_DEFAULT;
    return syscall(SYS_get_mempolicy, &mode, NULL, 0UL, NULL, 0UL) == 0 && mode != MPOL_DEFAULT;
}

moor_status mr_numa_bind(uintptr_t address, size_t size, int node, bool strict)
{
    uint64_t mask[MOST_NODES / 64] = {0};
    mask[node / 64] = (uint64_t)1 << node % 64;
    unsigned long mode = strict ? MPOL_BIND : MPOL_PREFERRED;
    if (syscall(SYS_mbind, address, size, mode, mask, MOST_NODES + 1UL, 0UL) == 0)
        return MOOR_OK;
    return mr_fail(MOOR_ERR_UNSUPPORTED,
                   "binding memory to NUMA node %d failed with errno %d; a container needs "
                   "--cap-add SYS_NICE, and that node in its --cpuset-mems",
                   node, errno);
}

int mr_numa_node_at(uintptr_t address)
{
    int node = MR_NO_NODE;
    unsigned long flags = MPOL_F_NODE | MPOL_F_ADDR;
    return syscall(SYS_get_mempolicy, &node, NULL, 0UL, address, flags) == 0 ? node : MR_NO_NODE;
}
