/* What bounds pinned memory, or slows it. The verdicts are the library's own where it has one. */
#include "doctor/checks.h"

#include "base/bytes.h"
#include "base/threads.h"
#include "base/util.h"
#include "pin/budget.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define TRANSPARENT "/sys/kernel/mm/transparent_hugepage"

/* Less than this is too little for the pools that people pin. */
#define AMPLE MR_GIB

static void check_ram(doctor_output *output)
{
    size_t total;
    size_t available;
    if (!mr_system_number("/proc", "meminfo", "MemTotal:", &total) ||
        !mr_system_number("/proc", "meminfo", "MemAvailable:", &available)) {
        doctor_report(output,
                      &(doctor_finding){.topic = "ram",
                                        .status = DOCTOR_WARNING,
                                        .meaning = "Pinning too much gets the process killed.",
                                        .fix = "sudo mount -t proc proc /proc"},
                      "/proc/meminfo does not say how much is free");
        return;
    }
    doctor_finding finding = {.topic = "ram",
                              .meaning = "Moorage refuses to pin more than is available.",
                              .numbers = {{"total_bytes", total}, {"free_bytes", available}}};
    if (available < AMPLE) {
        finding.status = DOCTOR_WARNING;
        finding.fix = "ps -eo rss,pid,comm --sort=-rss | head  # shows who holds it";
    }
    doctor_report(output, &finding, "%s available of %s", MR_BYTES(available), MR_BYTES(total));
}

/* Tries it on a page of our own. */
static bool can_bind(int node)
{
    size_t size = mr_system_page();
    void *page = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return true;
    moor_status status = mr_numa_bind((uintptr_t)page, size, node, false);
    (void)munmap(page, size);
    return status == MOOR_OK;
}

static void check_node(void *output, const char *path, const char *name)
{
    size_t total = 0;
    size_t unused = 0;
    if (strncmp(name, "node", 4) != 0)
        return;
    int node = (int)strtol(name + 4, NULL, 10);
    if (!mr_numa_exists(node) || !mr_system_number(path, "meminfo", "MemTotal:", &total) ||
        total == 0)
        return;
    (void)mr_system_number(path, "meminfo", "MemFree:", &unused);
    doctor_finding finding = {
        .topic = "numa",
        .numbers = {{"node", (uint64_t)node}, {"total_bytes", total}, {"free_bytes", unused}}};
    if (!can_bind(node)) {
        finding.status = DOCTOR_WARNING;
        finding.meaning = "This process may not place memory there, so copies to a device on that "
                          "node are slower, and strict placement fails.";
        finding.fix = "docker run --cap-add SYS_NICE ...  # with the node in any --cpuset-mems";
    }
    doctor_line cpus = doctor_read(path, "cpulist", "");
    doctor_report(output, &finding, "node %d: %s free of %s, CPUs %s", node, MR_BYTES(unused),
                  MR_BYTES(total), cpus.text[0] != '\0' ? cpus.text : "none");
}

static void check_numa(doctor_output *output)
{
    doctor_finding finding = {.topic = "numa"};
    if (mr_numa_single()) {
        doctor_report(output, &finding, "one node, so all RAM is equally near");
        return;
    }
    finding.meaning = mr_numa_has_policy()
                          ? "This process has a NUMA policy, which pinned pools follow by default."
                          : "A pinned pool goes on the node nearest to its device.";
    doctor_report(output, &finding, "nodes %s",
                  doctor_read("/sys/devices/system/node", "online", "").text);
    (void)doctor_list("/sys/devices/system/node", check_node, output);
}

/* The word in brackets, from a line such as "always [madvise] never". */
static doctor_line transparent_mode(const char *name)
{
    doctor_line line = doctor_read(TRANSPARENT, name, "");
    doctor_line mode = {"absent"};
    const char *word = strchr(line.text, '[');
    if (word != NULL)
        (void)snprintf(mode.text, sizeof mode.text, "%.*s", (int)strcspn(word + 1, "]"), word + 1);
    return mode;
}

static void check_transparent(doctor_output *output, moor_huge_pages wanted)
{
    doctor_line mode = transparent_mode("enabled");
    doctor_finding finding = {.topic = "huge_pages", .meaning = "Pinned pools use them."};
    if (wanted > MOOR_HUGE_TRANSPARENT) {
        finding.meaning = "MOORAGE_HUGE_PAGES says not to use them.";
    } else if (strcmp(mode.text, "never") == 0 || strcmp(mode.text, "absent") == 0) {
        finding.status = DOCTOR_WARNING;
        finding.meaning = "Pinned pools get small pages, which take longer to pin.";
        finding.fix = strcmp(mode.text, "never") == 0
                          ? "echo madvise | sudo tee " TRANSPARENT "/enabled"
                          : "sudo sysctl vm.nr_hugepages=COUNT; export MOORAGE_HUGE_PAGES=reserved";
    }
    doctor_report(output, &finding, "transparent: %s", mode.text);

    mode = transparent_mode("shmem_enabled");
    if (strcmp(mode.text, "never") == 0 || strcmp(mode.text, "deny") == 0)
        doctor_report(
            output,
            &(doctor_finding){
                .topic = "huge_pages",
                .status = DOCTOR_NOTE,
                .meaning =
                    "Before Linux 6.1, pinned pools get small pages, which are slower to pin.",
                .fix = "echo advise | sudo tee " TRANSPARENT "/shmem_enabled"},
            "transparent, in shared memory: %s", mode.text);
}

static void check_reserved(doctor_output *output, moor_huge_pages wanted)
{
    size_t page = mr_huge_page_size();
    size_t total = 0;
    size_t unused = 0;
    (void)mr_system_number("/proc", "meminfo", "HugePages_Total:", &total);
    (void)mr_system_number("/proc", "meminfo", "HugePages_Free:", &unused);
    doctor_finding finding = {.topic = "huge_pages",
                              .numbers = {{"page_bytes", page},
                                          {"total_bytes", total * page},
                                          {"free_bytes", unused * page}}};
    bool lacking =
        wanted == MOOR_HUGE_RESERVED && mr_budget_huge(page, page, MR_NO_NODE) != MOOR_OK;
    if (lacking) {
        finding.status = DOCTOR_PROBLEM;
        finding.meaning = moor_error_message();
        finding.fix = "sudo sysctl vm.nr_hugepages=COUNT  # or unset MOORAGE_HUGE_PAGES";
    } else if (wanted == MOOR_HUGE_RESERVED) {
        finding.meaning = "Pinned pools use them, and fail when they run out.";
    } else if (unused != 0) {
        finding.status = DOCTOR_NOTE;
        finding.meaning = "That RAM lies idle unless a program asks for it.";
        finding.fix = "export MOORAGE_HUGE_PAGES=reserved";
    }
    doctor_report(output, &finding, "reserved: %zu free of %zu, of %s each", unused, total,
                  MR_BYTES(page));
}

static size_t soft_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : SIZE_MAX;
}

size_t doctor_memlock(void)
{
    size_t limit = soft_limit(RLIMIT_MEMLOCK);
    return limit == SIZE_MAX || mr_budget_memlock(limit + 1) == MOOR_OK ? SIZE_MAX : limit;
}

static void check_memlock(doctor_output *output)
{
    size_t limit = doctor_memlock();
    doctor_finding finding = {.topic = "memlock"};
    if (limit == SIZE_MAX) {
        doctor_report(output, &finding, "no limit%s",
                      soft_limit(RLIMIT_MEMLOCK) == SIZE_MAX ? "" : ", by CAP_IPC_LOCK");
        return;
    }
    finding.meaning = "Pinned pools on MOOR_NO_DEVICE can hold no more. Moorage does not hold a "
                      "device's pinned pools to it.";
    finding.numbers[0] = (doctor_number){"limit_bytes", limit};
    if (limit < AMPLE) {
        finding.status = DOCTOR_WARNING;
        finding.fix = DOCTOR_LIFT_MEMLOCK;
    }
    doctor_report(output, &finding, "a limit of %s", MR_BYTES(limit));
}

static void check_addresses(doctor_output *output)
{
    size_t limit = soft_limit(RLIMIT_AS);
    doctor_finding finding = {
        .topic = "addresses",
        .status = DOCTOR_WARNING,
        .meaning =
            "Paged pools and the driver reserve far more addresses than memory, and may fail.",
        .fix = "sudo prlimit --pid $$ --as=unlimited",
        .numbers = {{"limit_bytes", limit}}};
    if (limit != SIZE_MAX)
        doctor_report(output, &finding, "a limit of %s (ulimit -v)", MR_BYTES(limit));
}

static void check_cgroup(doctor_output *output)
{
    mr_cgroup_room cgroup;
    char fix[sizeof cgroup.file + 80];
    doctor_finding finding = {.topic = "cgroup"};
    if (!mr_cgroup_memory(&cgroup)) {
        doctor_report(output, &finding, "no memory limit");
        return;
    }
    finding.meaning = "Moorage refuses to pin more than is left.";
    finding.numbers[0] = (doctor_number){"limit_bytes", cgroup.limit};
    finding.numbers[1] = (doctor_number){"free_bytes", cgroup.room};
    if (cgroup.room < AMPLE) {
        (void)snprintf(fix, sizeof fix, "echo %zuG | sudo tee %s  # or docker run --memory",
                       cgroup.limit / MR_GIB * 2 + 2, cgroup.file);
        finding.status = DOCTOR_WARNING;
        finding.fix = fix;
    }
    doctor_report(output, &finding, "%s left of a memory limit of %s", MR_BYTES(cgroup.room),
                  MR_BYTES(cgroup.limit));
}

void doctor_check_host(doctor_output *output, const mr_settings *settings)
{
    size_t cpus = mr_cpu_allowance();
    check_ram(output);
    check_numa(output);
    check_transparent(output, settings->huge_pages);
    check_reserved(output, settings->huge_pages);
    check_memlock(output);
    check_addresses(output);
    check_cgroup(output);
    doctor_report(output,
                  &(doctor_finding){.topic = "cpus",
                                    .meaning = "Pinning uses at most that many threads.",
                                    .numbers = {{"cpus", cpus}}},
                  "%zu, by affinity and cgroup quota", cpus);
}
