/* NUMA placement, by system calls alone. */
#ifndef MR_PIN_NUMA_H
#define MR_PIN_NUMA_H

#include "base/system.h"

#include <moorage/moorage.h>

#define MR_NO_NODE (-1)

typedef struct mr_node_folder {
    char text[48];
} mr_node_folder;

/* Where sysfs describes a node. */
mr_node_folder mr_numa_folder(int node);

bool mr_numa_exists(int node);

/* Whether there is no node but 0, so that all memory is well placed. */
bool mr_numa_single(void);

/* Whether the calling thread has a policy, as numactl gives it. */
bool mr_numa_has_policy(void);

/* For pages that are faulted in later. MOOR_ERR_UNSUPPORTED if the kernel forbids it. */
moor_status mr_numa_bind(uintptr_t address, size_t size, int node, bool strict);

/* The node of a page that is present, or MR_NO_NODE if the kernel does not tell. */
int mr_numa_node_at(uintptr_t address);

#endif
