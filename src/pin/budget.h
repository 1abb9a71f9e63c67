/* Whether the machine has room. Pinned pages cannot be reclaimed, so a process that faults in more
 * than there is gets killed rather than refused. Each check fails with MOOR_ERR_OUT_OF_MEMORY, and
 * names the limit and how to raise it. A limit that cannot be read is taken to be absent. */
#ifndef MR_PIN_BUDGET_H
#define MR_PIN_BUDGET_H

#include "pin/numa.h"

/* Ordinary pages: free RAM, that of `node` unless it is MR_NO_NODE, and the cgroups' limits.
 * `underway` is for a second look at what is left of an accepted request, and asks less margin. */
moor_status mr_budget_ram(size_t size, int node, bool underway);

/* Pages that a driver makes. They may not be charged to the cgroup, so the `earlier` bytes of them
 * count against its limit too. */
moor_status mr_budget_driver_ram(size_t size, size_t earlier);

/* Reserved huge pages of `page` bytes. */
moor_status mr_budget_huge(size_t size, size_t page, int node);

/* The size of the kernel's default reserved huge page. */
size_t mr_huge_page_size(void);

moor_status mr_budget_memlock(size_t size);

/* Says that the memlock limit stands in the way. */
moor_status mr_over_memlock(size_t size);

/* The tightest memory limit among the process's cgroups, and what is left under it. */
typedef struct mr_cgroup_room {
    size_t limit;
    size_t room; /* counting the page cache as free */
    char file[MR_PATH_SIZE + 32];
} mr_cgroup_room;

bool mr_cgroup_memory(mr_cgroup_room *tightest);

#endif
