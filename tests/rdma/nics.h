/* A scene with two fake NICs, which a test opens itself. */
#ifndef TESTS_RDMA_NICS_H
#define TESTS_RDMA_NICS_H

#include "rdma/fake_nic.h"
#include "support/scene.h"

#include <sys/mman.h>
#include <unistd.h>

#define RW MOOR_ACCESS_READ_WRITE
#define HOST_PAGE ((size_t)getpagesize())
#define OWN_SIZE (64 * MR_MIB)

static fake_nic fakes[2];
static char *own; /* OWN_SIZE bytes that Moorage knows nothing of */

static inline int nics_set_up(void **state)
{
    own = mmap(NULL, OWN_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(own, MAP_FAILED);
    return scene_set_up(state);
}

static inline int nics_tear_down(void **state)
{
    (void)scene_tear_down(state);
    fake_nic_finish(&fakes[0]);
    fake_nic_finish(&fakes[1]);
    return munmap(own, OWN_SIZE);
}

#define WITH_NICS(test) cmocka_unit_test_setup_teardown(test, nics_set_up, nics_tear_down)

#define open_nic(index, ...)                                                                       \
    fake_nic_open(&fakes[index], ctx, rig.sim, (moor_nic_options){__VA_ARGS__})

/* On the first NIC. */
typedef struct leased {
    moor_lease *lease;
    moor_key key;
} leased;

static inline moor_status try_lease(const void *pointer, size_t length, uint64_t access,
                                    leased *got)
{
    *got = (leased){.key = MOOR_KEY_INIT};
    moor_status status =
        moor_rdma_acquire(fakes[0].nic, pointer, length, access, &got->key, &got->lease);
    assert_true(status != MOOR_OK ||
                fake_nic_serves(&fakes[0], &got->key, pointer, length, access));
    return status;
}

static inline leased lease(const void *pointer, size_t length)
{
    leased got;
    assert_ok(try_lease(pointer, length, RW, &got));
    return got;
}

/* Gives the generation that it had. */
static inline uint64_t release(leased held)
{
    assert_ok(moor_rdma_release(held.lease));
    return held.key.generation;
}

static inline moor_nic_stats nic_stats(void)
{
    moor_nic_stats stats = MOOR_NIC_STATS_INIT;
    assert_ok(moor_nic_get_stats(fakes[0].nic, &stats));
    return stats;
}

#endif
