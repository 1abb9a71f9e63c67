#include "pin/budget.h"

#include "base/bytes.h"
#include "base/status.h"
#include "base/util.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Page tables and the driver's own records grow with what is pinned. */
#define OVERHEAD_SHARE 128

/* What is left for the rest of the process: this share of the limit, up to a bound. */
#define HEADROOM_SHARE 32
#define MOST_HEADROOM (256 * MR_MIB)

static size_t number_or_zero(const char *folder, const char *name, const char *key)
{
    size_t number = 0;
    (void)mr_system_number(folder, name, key, &number);
    return number;
}

static size_t less(size_t a, size_t b)
{
    return a - mr_min(a, b);
}

static bool fits(size_t size, size_t room, size_t limit, bool underway)
{
    size_t headroom = mr_min(limit / HEADROOM_SHARE, MOST_HEADROOM);
    return size + size / OVERHEAD_SHARE + (underway ? headroom / 2 : headroom) <= room;
}

static size_t cgroup_use(const mr_cgroup *cgroup)
{
    const char *folder = cgroup->folder;
    bool unified = cgroup->unified;
    size_t used = number_or_zero(folder, unified ? "memory.current" : "memory.usage_in_bytes", "");
    size_t cache =
        number_or_zero(folder, "memory.stat", unified ? "inactive_file" : "total_inactive_file") +
        number_or_zero(folder, "memory.stat", unified ? "active_file" : "total_active_file");
    return less(used, cache);
}

static bool tighten(const mr_cgroup *cgroup, const char *name, mr_cgroup_room *tightest)
{
    size_t limit;
    /* Version 1 writes "no limit" as a number near 2^63. */
    if (!mr_system_number(cgroup->folder, name, "", &limit) || limit >> 62 != 0)
        return false;
    size_t room = less(limit, cgroup_use(cgroup));
    if (room < tightest->room) {
        tightest->limit = limit;
        tightest->room = room;
        (void)snprintf(tightest->file, sizeof tightest->file, "%s/%s", cgroup->folder, name);
    }
    return true;
}

bool mr_cgroup_memory(mr_cgroup_room *tightest)
{
    mr_cgroup cgroup;
    bool limited = false;
    tightest->limit = tightest->room = SIZE_MAX;
    for (bool more = mr_cgroup_find("memory", &cgroup); more; more = mr_cgroup_parent(&cgroup)) {
        limited |=
            tighten(&cgroup, cgroup.unified ? "memory.max" : "memory.limit_in_bytes", tightest);
        /* Above this nothing is killed, but with nothing to reclaim the process all but stops. */
        if (cgroup.unified)
            limited |= tighten(&cgroup, "memory.high", tightest);
    }
    return limited;
}

static moor_status check_node(size_t size, int node, bool underway)
{
    mr_node_folder folder = mr_numa_folder(node);
    size_t room;
    if (!mr_system_number(folder.text, "meminfo", "MemFree:", &room))
        return MOOR_OK;
    room += number_or_zero(folder.text, "meminfo", "Active(file):") +
            number_or_zero(folder.text, "meminfo", "Inactive(file):");
    if (fits(size, room, number_or_zero(folder.text, "meminfo", "MemTotal:"), underway))
        return MOOR_OK;
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                   "%s and a margin do not fit in the %s of free RAM on NUMA node %d; free some, "
                   "or drop MOOR_HOST_STRICT_PLACEMENT",
                   MR_BYTES(size), MR_BYTES(room), node);
}

static moor_status check_cgroup(size_t size, bool underway)
{
    mr_cgroup_room cgroup;
    if (mr_cgroup_memory(&cgroup) && !fits(size, cgroup.room, cgroup.limit, underway))
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "%s and a margin do not fit in the %s left of the cgroup's memory limit of "
                       "%s; raise the container's limit (docker run --memory), which is %.200s",
                       MR_BYTES(size), MR_BYTES(cgroup.room), MR_BYTES(cgroup.limit), cgroup.file);
    return MOOR_OK;
}

moor_status mr_budget_ram(size_t size, int node, bool underway)
{
    size_t room;
    if (size == 0)
        return MOOR_OK;
    MR_TRY(check_cgroup(size, underway));
    if (mr_system_number("/proc", "meminfo", "MemAvailable:", &room) &&
        !fits(size, room, number_or_zero("/proc", "meminfo", "MemTotal:"), underway)) {
        size_t huge = number_or_zero("/proc", "meminfo", "HugePages_Free:") * mr_huge_page_size();
        if (huge >= size)
            return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                           "%s and a margin do not fit in the %s of free RAM (MemAvailable); %s of "
                           "reserved huge pages are free, for MOORAGE_HUGE_PAGES=reserved",
                           MR_BYTES(size), MR_BYTES(room), MR_BYTES(huge));
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "%s and a margin do not fit in the %s of free RAM (MemAvailable); free some "
                       "or add more, since pinned memory cannot be swapped",
                       MR_BYTES(size), MR_BYTES(room));
    }
    return node != MR_NO_NODE ? check_node(size, node, underway) : MOOR_OK;
}

moor_status mr_budget_driver_ram(size_t size, size_t earlier)
{
    MR_TRY(check_cgroup(size + earlier, false));
    return mr_budget_ram(size, MR_NO_NODE, false);
}

size_t mr_huge_page_size(void)
{
    size_t size = number_or_zero("/proc", "meminfo", "Hugepagesize:");
    return mr_is_power_of_two(size) ? size : 2 * MR_MIB;
}

static moor_status too_few_huge(size_t wanted, size_t free_pages, size_t page, const char *folder)
{
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                   "%zu reserved huge pages of %s are needed and %zu are free; add %zu to "
                   "%s/nr_hugepages (sysctl vm.nr_hugepages), or use transparent ones",
                   wanted, MR_BYTES(page), free_pages, wanted - free_pages, folder);
}

static moor_status check_huge_cgroup(size_t size, size_t page)
{
    mr_cgroup cgroup;
    char limit_name[64];
    char use_name[64];
    size_t limit;
    size_t count = page >= MR_GIB ? page >> 30 : page >= MR_MIB ? page >> 20 : page >> 10;
    const char *unit = page >= MR_GIB ? "GB" : page >= MR_MIB ? "MB" : "KB";
    for (bool more = mr_cgroup_find("hugetlb", &cgroup); more; more = mr_cgroup_parent(&cgroup)) {
        (void)snprintf(limit_name, sizeof limit_name, "hugetlb.%zu%s.%s", count, unit,
                       cgroup.unified ? "max" : "limit_in_bytes");
        (void)snprintf(use_name, sizeof use_name, "hugetlb.%zu%s.%s", count, unit,
                       cgroup.unified ? "current" : "usage_in_bytes");
        if (mr_system_number(cgroup.folder, limit_name, "", &limit) &&
            size > less(limit, number_or_zero(cgroup.folder, use_name, "")))
            return mr_fail(
                MOOR_ERR_OUT_OF_MEMORY,
                "%s more of reserved huge pages pass the cgroup's limit of %s; raise the "
                "container's limit, which is %.200s/%s",
                MR_BYTES(size), MR_BYTES(limit), cgroup.folder, limit_name);
    }
    return MOOR_OK;
}

moor_status mr_budget_huge(size_t size, size_t page, int node)
{
    char folder[128];
    size_t wanted = (size + page - 1) / page;
    size_t free_pages;
    (void)snprintf(folder, sizeof folder, "/sys/kernel/mm/hugepages/hugepages-%zukB", page >> 10);
    if (mr_system_number(folder, "free_hugepages", "", &free_pages)) {
        free_pages = less(free_pages, number_or_zero(folder, "resv_hugepages", "")) +
                     less(number_or_zero(folder, "nr_overcommit_hugepages", ""),
                          number_or_zero(folder, "surplus_hugepages", ""));
    } else if (page == mr_huge_page_size() &&
               mr_system_number("/proc", "meminfo", "HugePages_Free:", &free_pages)) {
        free_pages = less(free_pages, number_or_zero("/proc", "meminfo", "HugePages_Rsvd:"));
    } else {
        free_pages = SIZE_MAX;
    }
    if (wanted > free_pages)
        return too_few_huge(wanted, free_pages, page, folder);
    if (node != MR_NO_NODE) {
        (void)snprintf(folder, sizeof folder, "%s/hugepages/hugepages-%zukB",
                       mr_numa_folder(node).text, page >> 10);
        if (mr_system_number(folder, "free_hugepages", "", &free_pages) && wanted > free_pages)
            return too_few_huge(wanted, free_pages, page, folder);
    }
    return check_huge_cgroup(size, page);
}

static size_t memlock_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_cur : SIZE_MAX;
}

static bool may_lock_any(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective >> CAP_IPC_LOCK & 1);
}

moor_status mr_over_memlock(size_t size)
{
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                   "locking %s beside the %s already locked passes the memlock limit of %s; raise "
                   "it with ulimit -l, or docker run --ulimit memlock=-1",
                   MR_BYTES(size), MR_BYTES(number_or_zero("/proc/self", "status", "VmLck:")),
                   MR_BYTES(memlock_limit()));
}

moor_status mr_budget_memlock(size_t size)
{
    size_t limit = memlock_limit();
    if (limit == SIZE_MAX || may_lock_any() ||
        size <= less(limit, number_or_zero("/proc/self", "status", "VmLck:")))
        return MOOR_OK;
    return mr_over_memlock(size);
}
