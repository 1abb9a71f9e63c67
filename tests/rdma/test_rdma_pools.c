/* RDMA pools, on two fake NICs. */
#include "rdma/nics.h"

#include <errno.h>

#define POOL_SIZE (200 * MR_MIB)
#define REGION (64 * MR_MIB)

static moor_status attach(moor_pool *pool, uint64_t flags)
{
    return moor_rdma_attach(pool, (moor_nic *[]){fakes[0].nic, fakes[1].nic}, 2, RW, flags);
}

static moor_pool *pool_on_two_nics(moor_kind kind)
{
    fakes[1].offsets = true;
    open_nic(0, .max_region = REGION);
    open_nic(1, .max_region = 2 * REGION);
    rig.backend->pins_lazily = true;
    return pool_with((moor_pool_options){.kind = kind, .flags = MOOR_POOL_RDMA, .size = POOL_SIZE});
}

static moor_key key_on(size_t index, const char *pointer, size_t length)
{
    moor_key key = MOOR_KEY_INIT;
    assert_ok(moor_rdma_key(fakes[index].nic, pointer, length, &key));
    assert_true(fake_nic_serves(&fakes[index], &key, pointer, length, RW));
    return key;
}

/* Scenario 32. */
static void every_block_has_one_key_on_each_nic(moor_kind kind)
{
    char *blocks[32] = {0};
    uint64_t seed = kind;
    moor_pool *pool = pool_on_two_nics(kind);
    assert_ok(attach(pool, 0));
    assert_true(fakes[0].bytes == POOL_SIZE && fakes[1].bytes == POOL_SIZE && fakes[0].count == 4);
    assert_int_equal(fakes[0].slots[0].made.kind, kind);
    for (size_t round = 0; round < 3000; round++) {
        char **slot = &blocks[test_below(&seed, MR_COUNT(blocks))];
        size_t size = any_size(&seed, 26);
        give_on(*slot, MOOR_STREAM_IDLE);
        *slot = NULL;
        if (moor_alloc(pool, size, NULL, (void **)slot) != MOOR_OK)
            continue;
        size_t inside = test_below(&seed, size);
        assert_int_equal(key_on(0, *slot, size).remote_address, (uintptr_t)*slot);
        assert_true(key_on(1, *slot + inside, size - inside).remote_address < REGION);
    }
    assert_true(fakes[0].calls == 4 && stats_of(pool).allocations > 2500);
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    assert_int_equal(fakes[0].count + fakes[1].count, 0);
}

TEST(a_pool_of_device_memory_in_parts)
{
    every_block_has_one_key_on_each_nic(MOOR_DEVICE);
}

TEST(a_pool_of_pinned_memory_in_parts)
{
    every_block_has_one_key_on_each_nic(MOOR_PINNED);
}

TEST(a_pool_of_pageable_memory_in_parts)
{
    every_block_has_one_key_on_each_nic(MOOR_HOST);
}

TEST(all_of_a_pool_in_parts_can_be_used_but_no_block_is_larger_than_one)
{
    void *block;
    moor_key key = MOOR_KEY_INIT;
    moor_pool *pool = pool_on_two_nics(MOOR_DEVICE);
    char *crossing = take(pool, REGION + 1);
    assert_status(attach(pool, 0), MOOR_ERR_BUSY);
    give(crossing);
    assert_ok(attach(pool, 0));
    assert_int_not_equal(moor_alloc(pool, REGION + 1, NULL, &block), MOOR_OK);
    for (size_t left = POOL_SIZE; left != 0; left -= mr_min(left, REGION))
        take(pool, mr_min(left, REGION));
    assert_status(moor_rdma_key(fakes[0].nic, crossing + REGION - 1, 2, &key),
                  MOOR_ERR_OUT_OF_RANGE);
    assert_status(moor_rdma_key(fakes[0].nic, own, 1, &key), MOOR_ERR_UNKNOWN_POINTER);
}

TEST(a_registration_that_fails_at_any_part_is_rolled_back_and_names_the_limit)
{
    moor_pool *pool = pool_on_two_nics(MOOR_DEVICE);
    for (size_t part = 0; part < 8; part++) {
        fake_nic *failing = &fakes[part / 4];
        failing->failing_call = failing->calls + 1 + part % 4;
        failing->failure = EIO;
        assert_status(attach(pool, 0), MOOR_ERR_DRIVER);
        assert_contains(moor_error_message(), part < 4 ? "NIC 1 of 2" : "NIC 2 of 2");
        assert_int_equal(fakes[0].count + fakes[1].count, 0);
    }
    fakes[1].most_bytes = 150 * MR_MIB;
    assert_status(attach(pool, 0), MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(),
                    "limit of the NIC or its driver is met at 2 registrations");
    assert_int_equal(fakes[0].count + fakes[1].count, 0);
    give(take(pool, POOL_SIZE));
}

TEST(a_second_attach_and_an_end_with_live_blocks_need_force)
{
    void *base;
    size_t size;
    moor_pool *pool = pool_on_two_nics(MOOR_DEVICE);
    assert_ok(attach(pool, 0));
    assert_ok(moor_pool_region(pool, &base, &size));
    assert_true(base == fakes[0].slots[0].made.base && size == POOL_SIZE);
    char *block = take(pool, 100);
    moor_key old = key_on(0, block, 100);
    assert_status(attach(pool, 0), MOOR_ERR_BUSY);
    assert_status(moor_nic_close(fakes[0].nic), MOOR_ERR_BUSY);

    fakes[1].failing_call = fakes[1].calls + 2;
    fakes[1].failure = EIO;
    assert_status(attach(pool, MOOR_ATTACH_FORCE), MOOR_ERR_DRIVER);
    assert_int_equal(key_on(0, block, 100).generation, old.generation);
    assert_ok(attach(pool, MOOR_ATTACH_FORCE));
    assert_int_not_equal(key_on(0, block, 100).generation, old.generation);
    assert_int_equal(fakes[0].bytes, POOL_SIZE);

    assert_status(moor_pool_destroy(pool, 0), MOOR_ERR_BUSY);
    key_on(0, block, 100);
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    assert_ok(moor_nic_close(fakes[0].nic));
}

TEST(a_lease_on_a_pool_uses_its_part_and_outlasts_a_detach)
{
    moor_pool *pool = pool_on_two_nics(MOOR_DEVICE);
    assert_ok(attach(pool, 0));
    char *block = take(pool, 100);
    leased held = lease(block, 100);
    assert_int_equal(held.key.generation, key_on(0, block, 100).generation);
    assert_ok(moor_rdma_detach(pool));
    assert_true(fakes[0].count == 1 && fake_nic_serves(&fakes[0], &held.key, block, 100, RW));
    assert_status(moor_pool_destroy(pool, MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);
    release(held);
    assert_int_equal(fakes[0].count, 0);
}

TEST(only_a_fixed_pool_can_be_attached)
{
    (void)pool_on_two_nics(MOOR_DEVICE);
    assert_status(attach(pool_of(MOOR_POLICY_PAGED), 0), MOOR_ERR_UNSUPPORTED);
    assert_status(attach(pool_of(MOOR_POLICY_SEGMENTED), 0), MOOR_ERR_UNSUPPORTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_NICS(a_pool_of_device_memory_in_parts),
        WITH_NICS(a_pool_of_pinned_memory_in_parts),
        WITH_NICS(a_pool_of_pageable_memory_in_parts),
        WITH_NICS(all_of_a_pool_in_parts_can_be_used_but_no_block_is_larger_than_one),
        WITH_NICS(a_registration_that_fails_at_any_part_is_rolled_back_and_names_the_limit),
        WITH_NICS(a_second_attach_and_an_end_with_live_blocks_need_force),
        WITH_NICS(a_lease_on_a_pool_uses_its_part_and_outlasts_a_detach),
        WITH_NICS(only_a_fixed_pool_can_be_attached),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
