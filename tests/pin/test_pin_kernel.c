/* What only a real kernel shows: NUMA placement, reserved huge pages and cgroup limits. It changes
 * the machine's settings, so it runs only in the guest that guest/run.sh boots, which has two
 * nodes of 512 MiB, each with one CPU and half of the reserved huge pages. */
#include "pin/pins.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/mempolicy.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define HUGE (2 * MIB)
#define ALL_HUGE (32 * HUGE)
#define CGROUPS "/sys/fs/cgroup"
#define STRICT MOOR_HOST_STRICT_PLACEMENT
#define ON_NODE(node, ...) HOST(.placement = MOOR_PLACE_ON_NODE, .place = (node), __VA_ARGS__)
#define RESERVED HOST(.huge_pages = MOOR_HUGE_RESERVED)

static size_t number_in(const char *folder, const char *name, const char *key)
{
    size_t number = 0;
    assert_true(mr_system_number(folder, name, key, &number));
    return number;
}

static void write_to(const char *path, const char *text)
{
    int file = open(path, O_WRONLY);
    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    assert_int_equal(close(file), 0);
}

static size_t free_huge(void)
{
    return HUGE * (number_in("/proc", "meminfo", "HugePages_Free:") -
                   number_in("/proc", "meminfo", "HugePages_Rsvd:"));
}

/* Asks about every page. One that is absent is on no node. */
static size_t bytes_on(int node, const char *base, size_t size)
{
    size_t bytes = 0;
    for (size_t at = 0; at < size; at += MIB) {
        const void *pages[MIB / 4096];
        int nodes[MIB / 4096];
        for (size_t i = 0; i < MR_COUNT(pages); i++)
            pages[i] = base + at + i * 4096;
        assert_int_equal(syscall(SYS_move_pages, 0, MR_COUNT(pages), pages, NULL, nodes, 0), 0);
        for (size_t i = 0; i < MR_COUNT(pages); i++)
            bytes += nodes[i] == node ? 4096 : 0;
    }
    return bytes;
}

#define expect_on(node, made, size)                                                                \
    do {                                                                                           \
        moor_pool *pool_ = (made);                                                                 \
        assert_int_equal(bytes_on(node, take(pool_, size), size), size);                           \
        assert_int_equal(stats_of(pool_).misplaced, 0);                                            \
    } while (0)

/* ---- Placement ---- */

TEST(memory_lands_on_the_node_asked_for)
{
    model_with(.nodes = {1, 0});
    for (int node = 0; node < 2; node++) {
        expect_on(node, pinned_pool(0, 16 * MIB, ON_NODE(node, .flags = STRICT)), 16 * MIB);
        expect_on(node, pinned_pool(0, 0, ON_NODE(node, .huge_pages = MOOR_HUGE_NONE)), 16 * MIB);
        expect_on(node, pinned_pool(0, 0, ON_NODE(node, .huge_pages = MOOR_HUGE_RESERVED)),
                  4 * MIB);
        moor_host_options near = HOST(.placement = MOOR_PLACE_NEAR_DEVICE, .place = 1 - node);
        expect_on(node, pinned_pool(MOOR_NO_DEVICE, 0, near), 4 * MIB);

        int file = memfd_create("pool", 0);
        moor_host_options late =
            ON_NODE(node, .flags = MOOR_HOST_BACKGROUND | MOOR_HOST_SHARED_FILE, .fd = file,
                    .piece_size = 4 * MIB);
        expect_on(node, pinned_pool(0, 16 * MIB, late), 16 * MIB);
        assert_int_equal(close(file), 0);
    }
}

TEST(a_block_freed_on_one_node_is_not_reused_near_another)
{
    model_with(.nodes = {0, 1});
    char *first = take(default_pool(MOOR_PINNED, 0), 8 * MIB);
    assert_int_equal(bytes_on(0, first, 8 * MIB), 8 * MIB);
    give_on(first, MOOR_STREAM_IDLE);
    expect_on(1, default_pool(MOOR_PINNED, 1), 8 * MIB);
}

static void under_numactl(void)
{
    scene_open(NULL, NULL);
    unsigned long only_node_1 = 2;
    assert_int_equal(syscall(SYS_set_mempolicy, MPOL_BIND, &only_node_1, 8UL), 0);
    expect_on(1, default_pool(MOOR_PINNED, 0), 32 * MIB);
    expect_on(0, pinned_pool(0, 0, HOST(.placement = MOOR_PLACE_NEAR_DEVICE)), 32 * MIB);
}

TEST(a_threads_own_policy_beats_only_the_default)
{
    machine_join(machine_fork(under_numactl));
}

TEST(a_full_node_fails_strict_placement_and_spills_the_preferred)
{
    const size_t size = 520 * MIB;
    expect_refusal(0, size, ON_NODE(1, .flags = STRICT), MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("node 1");
    moor_pool *pool = pinned_pool(0, size, ON_NODE(1));
    size_t spilled = bytes_on(0, base_of(pool), size);
    assert_in_range(spilled, 8 * MIB, size / 2);
    assert_in_range(stats_of(pool).misplaced, spilled / 2, spilled * 2);
}

/* As a container's default filter does. */
static void without_mbind(void)
{
    scene_open(NULL, NULL);
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mbind, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {MR_COUNT(rules), rules};
    cpu_set_t first;
    CPU_ZERO(&first);
    CPU_SET(0, &first);
    assert_int_equal(sched_setaffinity(0, sizeof first, &first), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    expect_refusal(0, 8 * MIB, ON_NODE(1, .flags = STRICT), MOOR_ERR_UNSUPPORTED);
    assert_message_has("SYS_NICE");
    assert_int_equal(stats_of(pinned_pool(0, 8 * MIB, ON_NODE(1))).misplaced, 8 * MIB);
}

TEST(where_binding_is_forbidden_strict_fails_and_preferred_says_so)
{
    machine_join(machine_fork(without_mbind));
}

/* ---- Kinds of pages ---- */

TEST(transparent_huge_pages_and_locks_are_real)
{
    moor_pool *pool = pinned_pool(0, 16 * MIB, HOST(.huge_pages = MOOR_HUGE_NONE));
    assert_int_equal(machine_in_huge_pages(base_of(pool)), 0);
    pool = pinned_pool(0, 16 * MIB, HOST(.flags = MOOR_HOST_DONT_FORK));
    assert_int_equal(machine_in_huge_pages(base_of(pool)), 16 * MIB);
    pool = pinned_pool(MOOR_NO_DEVICE, 16 * MIB, PLAIN);
    assert_int_equal(machine_in_huge_pages(base_of(pool)), 16 * MIB);
    assert_int_equal(machine_locked(), 16 * MIB);
    destroy(pool);
    assert_int_equal(machine_locked(), 0);
}

TEST(reserved_huge_pages_are_taken_run_out_and_come_back)
{
    moor_pool *pool = pinned_pool(0, 0, RESERVED);
    char *block = take(pool, ALL_HUGE - 3 * HUGE + 1);
    assert_true(machine_has_flag(block, "ht"));
    assert_int_equal(free_huge(), 2 * HUGE);
    expect_refusal(0, 2 * HUGE + 1, RESERVED, MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("nr_hugepages");
    assert_status(try_take(pool, 3 * HUGE), MOOR_ERR_OUT_OF_MEMORY);
    give(block);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(free_huge(), ALL_HUGE);

    expect_refusal(0, ALL_HUGE / 2 + HUGE,
                   ON_NODE(1, .flags = STRICT, .huge_pages = MOOR_HUGE_RESERVED),
                   MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("node1");
    pool = pinned_pool(0, ALL_HUGE, ON_NODE(1, .huge_pages = MOOR_HUGE_RESERVED));
    assert_int_equal(stats_of(pool).misplaced, ALL_HUGE / 2);
}

static moor_host_options shared;

static void second_rank(void)
{
    scene_open(NULL, NULL);
    char *base = base_of(pinned_pool(0, ALL_HUGE, shared));
    assert_string_equal(base + ALL_HUGE - 100, "first");
    memcpy(base, "second", 7);
}

TEST(ranks_share_all_the_huge_pages_through_a_memfd)
{
    shared = HOST(.flags = MOOR_HOST_SHARED_FILE, .fd = memfd_create("pool", MFD_HUGETLB));
    expect_refusal(0, ALL_HUGE + HUGE, shared, MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("nr_hugepages");
    moor_pool *pool = pinned_pool(1, ALL_HUGE, shared);
    assert_int_equal(free_huge(), 0);
    memcpy(base_of(pool) + ALL_HUGE - 100, "first", 6);
    destroy(pool);
    machine_join(machine_fork(second_rank));
    pool = pinned_pool(1, ALL_HUGE, shared);
    assert_string_equal(base_of(pool), "second");
    destroy(pool);
    assert_int_equal(close(shared.fd), 0);
    assert_int_equal(free_huge(), ALL_HUGE);
}

/* ---- Control groups ---- */

#define GROUP CGROUPS "/limited"
#define LIMIT (160 * MIB)

/* Runs `ranks` copies of `body` at once in one new group, none of which may be killed. */
static void run_limited(void (*body)(void), size_t ranks)
{
    int children[4];
    assert_int_equal(mkdir(GROUP, 0755), 0);
    write_to(GROUP "/memory.max", "160M");
    write_to(GROUP "/hugetlb.2MB.max", "8M");
    for (size_t i = 0; i < ranks; i++)
        children[i] = machine_fork(body);
    for (size_t i = 0; i < ranks; i++)
        machine_join(children[i]);
    assert_int_equal(number_in(GROUP, "memory.events", "oom"), 0);
    assert_int_equal(rmdir(GROUP), 0);
}

static void join_group(void)
{
    scene_open(NULL, NULL);
    write_to(GROUP "/cgroup.procs", "0");
}

static void ask_for_too_much(void)
{
    join_group();
    int file = memfd_create("pool", 0);
    expect_refusal(0, 200 * MIB, PLAIN, MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has(GROUP "/memory.max");
    expect_refusal(0, 200 * MIB, HOST(.flags = MOOR_HOST_BACKGROUND), MOOR_ERR_OUT_OF_MEMORY);
    expect_refusal(0, 200 * MIB, HOST(.flags = MOOR_HOST_SHARED_FILE, .fd = file),
                   MOOR_ERR_OUT_OF_MEMORY);
    assert_status(moor_host_register(ctx, own, 200 * MIB, 0, NULL), MOOR_ERR_OUT_OF_MEMORY);
    expect_refusal(0, 10 * MIB, RESERVED, MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("hugetlb.2MB.max");
    assert_true(number_in(GROUP, "memory.peak", "") < 16 * MIB);
    pinned_pool(0, 8 * MIB, RESERVED);
    pinned_pool(0, 140 * MIB, PLAIN);
}

TEST(a_request_above_the_cgroups_limit_fails_before_it_takes_ram)
{
    run_limited(ask_for_too_much, 1);
}

static void grow_until_refused(void)
{
    join_group();
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    while (try_take(pool, 3 * MIB) == MOOR_OK)
        continue;
    assert_message_has("memory.max");
    assert_in_range(stats_of(pool).requested, LIMIT * 3 / 4, LIMIT);
}

TEST(a_growing_pool_stops_short_of_the_limit)
{
    run_limited(grow_until_refused, 1);
}

static void ask_for_most(void)
{
    moor_pool *pool;
    join_group();
    moor_status status = try_pool(0, 120 * MIB, PLAIN, &pool);
    assert_true(status == MOOR_OK || status == MOOR_ERR_OUT_OF_MEMORY);
}

TEST(ranks_that_start_together_and_do_not_all_fit_are_not_killed)
{
    for (int round = 0; round < 3; round++)
        run_limited(ask_for_most, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(memory_lands_on_the_node_asked_for),
        PINS(a_block_freed_on_one_node_is_not_reused_near_another),
        PINS(a_threads_own_policy_beats_only_the_default),
        PINS(a_full_node_fails_strict_placement_and_spills_the_preferred),
        PINS(where_binding_is_forbidden_strict_fails_and_preferred_says_so),
        PINS(transparent_huge_pages_and_locks_are_real),
        PINS(reserved_huge_pages_are_taken_run_out_and_come_back),
        PINS(ranks_share_all_the_huge_pages_through_a_memfd),
        PINS(a_request_above_the_cgroups_limit_fails_before_it_takes_ram),
        PINS(a_growing_pool_stops_short_of_the_limit),
        PINS(ranks_that_start_together_and_do_not_all_fit_are_not_killed),
    };
    if (getenv("MOORAGE_TEST_GUEST") == NULL) {
        print_error("this belongs in a throw-away guest: run make test-vm\n");
        return 2;
    }
    assert_int_equal(mount("none", CGROUPS, "cgroup2", 0, NULL), 0);
    write_to(CGROUPS "/cgroup.subtree_control", "+memory +hugetlb");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
