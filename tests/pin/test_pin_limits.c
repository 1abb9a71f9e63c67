/* What the machine allows. A request that cannot fit fails before it takes any RAM, and says which
 * limit it met and how to raise it. */
#include "pin/pins.h"

#include <sched.h>
#include <sys/resource.h>

#define NOBODY 65534
#define V2 "/sys/fs/cgroup"
#define V1 "/sys/fs/cgroup/memory"

static int note_progress(void *called, size_t done, size_t total)
{
    (void)total;
    *(bool *)called |= done > 0;
    return done > 0;
}

/* Whether the request gets as far as faulting pages in, where it is cancelled. */
static bool gets_started(size_t size, moor_huge_pages huge)
{
    bool started = false;
    moor_pool *pool;
    size_t mapped = machine_mapped();
    moor_status status = try_pool(0, size,
                                  HOST(.huge_pages = huge, .piece_size = 8 * MIB,
                                       .progress = note_progress, .user = &started),
                                  &pool);
    assert_int_equal(status, started ? MOOR_ERR_CANCELLED : MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(registered(), 0);
    assert_int_equal(machine_mapped(), mapped);
    return started;
}

#define fits(size) gets_started(size, MOOR_HUGE_DEFAULT)

TEST(reserved_huge_pages_and_ordinary_ram_are_judged_apart)
{
    machine_fake_memory(2 * MR_GIB, 16 * MR_GIB);
    assert_true(gets_started(7 * MR_GIB, MOOR_HUGE_RESERVED));
    assert_false(fits(7 * MR_GIB));
    assert_message_has("RAM");
    assert_message_has("2.00 GiB");
    assert_true(fits(MR_GIB));
    assert_false(gets_started(17 * MR_GIB, MOOR_HUGE_RESERVED));
    assert_message_has("nr_hugepages");
}

TEST(every_way_to_pin_checks_first)
{
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    machine_fake_memory(128 * MIB, 0);
    assert_status(try_take(pool, 200 * MIB), MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("RAM");
    expect_refusal(0, 200 * MIB, HOST(.flags = MOOR_HOST_BACKGROUND), MOOR_ERR_OUT_OF_MEMORY);
    expect_refusal(0, 2 * MIB, HOST(.huge_pages = MOOR_HUGE_RESERVED), MOOR_ERR_OUT_OF_MEMORY);
    int file = memfd_create("pool", 0);
    expect_refusal(0, 200 * MIB, HOST(.flags = MOOR_HOST_SHARED_FILE, .fd = file),
                   MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(close(file), 0);
    assert_status(moor_host_register(ctx, own, 200 * MIB, 0, NULL), MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(calls_of(MR_SIM_OP_HOST_REGISTER), 0);
}

TEST(memory_that_is_resident_already_needs_no_more_ram)
{
    int file = memfd_create("pool", 0);
    moor_host_options shared = HOST(.flags = MOOR_HOST_SHARED_FILE, .fd = file);
    pinned_pool(0, 96 * MIB, shared);
    (void)madvise(own, 96 * MIB, MADV_HUGEPAGE);
    for (size_t at = 0; at < 96 * MIB; at += SMALL_PAGE)
        own[at] = 1;
    machine_fake_memory(80 * MIB, 0);
    pinned_pool(0, 96 * MIB, shared);
    hold(own, 96 * MIB);
    assert_int_equal(close(file), 0);
}

/* ---- Control groups ---- */

static void fake_version_2(void)
{
    machine_fake_memory(64 * MR_GIB, 0);
    machine_fake("/proc/self/cgroup", "0::/pod/app\n");
    machine_fake("/proc/self/mountinfo",
                 "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                 "30 21 0:26 / " V2 " rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    machine_fake(V2 "/cgroup.controllers", "cpu memory hugetlb\n");
    machine_fake(V2 "/pod/app/memory.max", "max\n");
    machine_fake(V2 "/pod/app/memory.current", "%zu\n", 10 * MIB);
    machine_fake(V2 "/pod/app/cpu.max", "max 100000\n");
}

TEST(a_parents_limit_counts_and_its_file_cache_does_not)
{
    fake_version_2();
    assert_true(fits(8 * MR_GIB));
    machine_fake(V2 "/pod/memory.max", "%zu\n", 4 * MR_GIB);
    machine_fake(V2 "/pod/memory.current", "%zu\n", 3 * MR_GIB);
    machine_fake(
        V2 "/pod/memory.stat",
        "anon %zu\nfile %zu\nshmem %zu\ninactive_anon 0\ninactive_file %zu\nactive_file 0\n",
        MR_GIB, 2 * MR_GIB, MR_GIB, MR_GIB);
    assert_true(fits(3 * MR_GIB / 2));
    assert_false(fits(5 * MR_GIB / 2));
    assert_message_has("memory.max");
    assert_message_has("/pod");
    machine_fake(V2 "/pod/memory.current", "%zu\n", 6 * MR_GIB);
    assert_false(fits(16 * MIB));
}

/* As in a container without a cgroup namespace: the mount shows only the process's own group. */
static void fake_version_1(void)
{
    machine_fake_memory(64 * MR_GIB, 0);
    machine_fake("/proc/self/cgroup",
                 "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n0::/\n");
    machine_fake(
        "/proc/self/mountinfo",
        "31 21 0:27 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 21 0:28 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "33 21 0:29 /docker/abc " V1 " ro master:9 - cgroup cgroup rw,memory\n"
        "34 21 0:30 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw\n");
    machine_fake(V1 "/memory.limit_in_bytes", "9223372036854771712\n");
    machine_fake(V1 "/memory.usage_in_bytes", "%zu\n", 3 * MR_GIB);
    machine_fake(V1 "/memory.stat",
                 "inactive_file 0\ntotal_inactive_file %zu\ntotal_active_file 0\n", MR_GIB);
}

TEST(a_version_1_limit_counts_too)
{
    fake_version_1();
    assert_true(fits(8 * MR_GIB));
    machine_fake(V1 "/memory.limit_in_bytes", "%zu\n", 4 * MR_GIB);
    assert_true(fits(3 * MR_GIB / 2));
    assert_false(fits(5 * MR_GIB / 2));
    assert_message_has("memory.limit_in_bytes");
}

TEST(files_that_are_missing_or_garbled_tell_nothing)
{
    machine_fake("/proc/version", "none\n");
    assert_true(fits(64 * MIB));
    machine_fake("/proc/meminfo", "MemAvailable:\nMemFree: lots kB");
    machine_fake("/proc/self/cgroup", "::\n0::%02000d\n:", 1);
    machine_fake("/proc/self/mountinfo", "1 2 3\n - cgroup2\n\n");
    assert_true(fits(64 * MIB));
}

/* ---- Processors ---- */

static size_t helpers_for(size_t threads)
{
    /* The allowance may be read once for each context. */
    scene_open(NULL, NULL);
    size_t before = machine_threads_started();
    destroy(pinned_pool(0, 96 * MIB, HOST(.threads = threads)));
    return machine_threads_started() - before;
}

TEST(threads_stay_within_the_cpu_allowance)
{
    cpu_set_t all;
    cpu_set_t one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    if (CPU_COUNT(&all) < 2)
        skip();
    fake_version_2();
    assert_in_range(helpers_for(1000), 1, CPU_COUNT(&all) - 1);
    assert_int_equal(helpers_for(1), 0);
    machine_fake(V2 "/pod/cpu.max", "100000 100000\n");
    assert_int_equal(helpers_for(0), 0);

    fake_version_1();
    machine_fake("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    machine_fake("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    assert_int_equal(helpers_for(8), 0);
    machine_fake("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(helpers_for(2), 1);

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    size_t helpers = helpers_for(0);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(helpers, 0);
}

TEST(a_cuda_devices_node_comes_from_its_bus)
{
    if (rig.stand_in == NULL)
        skip();
    machine_fake("/sys/bus/pci/devices/fffe:00:00.0/numa_node", "-1\n");
    machine_fake("/sys/bus/pci/devices/fffe:01:00.0/numa_node", "63\n");
    assert_int_equal(rig.backend->ops->device_node(rig.backend, 0), -1);
    assert_int_equal(rig.backend->ops->device_node(rig.backend, 1), 63);
}

/* ---- Locked memory ---- */

static void as_an_ordinary_user(void)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    limit.rlim_cur = mr_min(limit.rlim_max, 4 * MIB);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    if (geteuid() == 0)
        assert_int_equal(setuid(NOBODY), 0);
    scene_open(NULL, NULL);

    expect_refusal(MOOR_NO_DEVICE, 16 * MIB, PLAIN, MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("ulimit -l");
    assert_int_equal(machine_locked(), 0);
    moor_pool *pool = pinned_pool(MOOR_NO_DEVICE, 0, HOST(.flags = MOOR_HOST_PREFER_PINNED));
    assert_int_equal(info_of(take(pool, 16 * MIB)).kind, MOOR_HOST);
    if (limit.rlim_cur == 4 * MIB)
        assert_int_equal(info_of(take(pinned_pool(MOOR_NO_DEVICE, 0, PLAIN), 3 * MIB)).kind,
                         MOOR_PINNED);

    /* A driver's pins are not charged to that limit, and the host backend locks nothing. */
    pinned_pool(0, 16 * MIB, PLAIN);
    scene_open_named("host");
    pinned_pool(0, 16 * MIB, PLAIN);
    hold(own, 16 * MIB);
    assert_int_equal(alias_of(own + 1, MIB, 0), (uintptr_t)own + 1);
}

TEST(the_memlock_limit_binds_only_memory_that_is_locked)
{
    machine_join(machine_fork(as_an_ordinary_user));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(reserved_huge_pages_and_ordinary_ram_are_judged_apart),
        PINS(every_way_to_pin_checks_first),
        PINS(memory_that_is_resident_already_needs_no_more_ram),
        PINS(a_parents_limit_counts_and_its_file_cache_does_not),
        PINS(a_version_1_limit_counts_too),
        PINS(files_that_are_missing_or_garbled_tell_nothing),
        PINS(threads_stay_within_the_cpu_allowance),
        PINS(a_cuda_devices_node_comes_from_its_bus),
        PINS(the_memlock_limit_binds_only_memory_that_is_locked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
