/* Threads lease random parts of blocks while pools grow, move pages and shrink under a small cache.
 * Every key must serve from its acquire to its release, and no registration may outlast its memory.
 */
#include "rdma/nics.h"

#include <stdatomic.h>

enum {
    BLOCKS = 12,
    LEASES = 20,
    STEPS = 4000
};

typedef struct held {
    leased got;
    char *pointer;
    size_t length;
    uint64_t access;
} held;

typedef struct user {
    uint64_t seed;
    moor_stream *stream;
    char *blocks[BLOCKS];
    size_t sizes[BLOCKS];
    held leases[LEASES];
    size_t granted;
} user;

static moor_pool *pools[3];
static char *common; /* a block that all threads lease */

static void end_lease(held *old)
{
    if (old->got.lease == NULL)
        return;
    assert_true(fake_nic_serves(&fakes[0], &old->got.key, old->pointer, old->length, old->access));
    release(old->got);
    old->got.lease = NULL;
}

static void lease_within(user *me, char *base, size_t size)
{
    held *slot = &me->leases[test_below(&me->seed, LEASES)];
    end_lease(slot);
    size_t offset = test_below(&me->seed, size);
    *slot = (held){.pointer = base + offset,
                   .length = 1 + test_below(&me->seed, mr_min(size - offset, 4 * MR_MIB)),
                   .access = test_below(&me->seed, 2) == 0 ? RW : test_below(&me->seed, 16)};
    moor_status status = try_lease(slot->pointer, slot->length, slot->access, &slot->got);
    assert_true(status == MOOR_OK || status == MOOR_ERR_OUT_OF_MEMORY);
    me->granted += status == MOOR_OK;
}

/* Leases on it may well be left. */
static void replace_block(user *me, size_t index)
{
    give_on(me->blocks[index], me->stream);
    me->blocks[index] = NULL;
    me->sizes[index] = any_size(&me->seed, 24);
    moor_status status = moor_alloc(pools[index % MR_COUNT(pools)], me->sizes[index], me->stream,
                                    (void **)&me->blocks[index]);
    assert_true(status == MOOR_OK || status == MOOR_ERR_OUT_OF_MEMORY);
}

static void *use(void *argument)
{
    user *me = argument;
    for (size_t step = 0; step < STEPS; step++) {
        size_t index = test_below(&me->seed, BLOCKS);
        size_t way = test_below(&me->seed, 100);
        if (way < 20 || me->blocks[index] == NULL)
            replace_block(me, index);
        else if (way < 50)
            lease_within(me, me->blocks[index], me->sizes[index]);
        else if (way < 65)
            lease_within(me, common, MR_MIB);
        else if (way < 72)
            lease_within(me, own, 8 * MR_MIB);
        else if (way < 96)
            end_lease(&me->leases[test_below(&me->seed, LEASES)]);
        else if (way < 98)
            assert_ok(moor_rdma_invalidate(fakes[0].nic, common, MR_MIB));
        else
            assert_ok(moor_pool_trim(pools[index % MR_COUNT(pools)], 0));
    }
    for (size_t i = 0; i < LEASES; i++)
        end_lease(&me->leases[i]);
    for (size_t i = 0; i < BLOCKS; i++)
        give_on(me->blocks[i], me->stream);
    return NULL;
}

static void run(size_t thread_count, moor_nic_options options)
{
    user users[4] = {0};
    pthread_t threads[MR_COUNT(users)];
    fakes[0].most_count = 60;
    fake_nic_open(&fakes[0], ctx, rig.sim, options);
    rig.backend->pins_lazily = true;
    pools[0] = pool_with((moor_pool_options){.limit = 128 * MR_MIB});
    pools[1] =
        pool_with((moor_pool_options){.policy = MOOR_POLICY_SEGMENTED, .limit = 128 * MR_MIB});
    pools[2] = pool_with((moor_pool_options){.kind = MOOR_PINNED, .cache_limit = 8 * MR_MIB});
    common = take(pools[0], MR_MIB);
    for (size_t i = 0; i < thread_count; i++) {
        users[i] = (user){.seed = i + thread_count, .stream = new_stream(0)};
        assert_int_equal(pthread_create(&threads[i], NULL, use, &users[i]), 0);
    }
    for (size_t i = 0; i < thread_count; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_true(users[i].granted > STEPS / 4);
    }
    moor_nic_stats stats = nic_stats();
    assert_true(stats.held == 0 && stats.entries == fakes[0].count &&
                stats.bytes == fakes[0].bytes);
    assert_true(stats.hits > 100 && stats.evictions > 0 && stats.invalidations > 100);
    give(common);
    for (size_t i = 0; i < MR_COUNT(pools); i++) {
        assert_ok(moor_pool_trim(pools[i], 0));
        assert_int_equal(stats_of(pools[i]).reserved, 0);
    }
    assert_ok(moor_rdma_invalidate(fakes[0].nic, own, OWN_SIZE));
    assert_int_equal(fakes[0].bytes, 0);
}

TEST(one_thread_under_the_caches_limits)
{
    run(1, (moor_nic_options){.max_entries = 24, .max_bytes = 48 * MR_MIB});
}

TEST(four_threads_under_the_nics)
{
    run(4, (moor_nic_options){.flags = MOOR_NIC_KEEP_FOREIGN});
}

int main(void)
{
    const struct CMUnitTest tests[] = {WITH_NICS(one_thread_under_the_caches_limits),
                                       WITH_NICS(four_threads_under_the_nics)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
