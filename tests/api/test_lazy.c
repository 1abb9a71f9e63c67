/* What is asked of a device, and when: a device's context costs hundreds of MiB. */
#include "support/scene.h"

static uint64_t opened(void)
{
    return mr_sim_count(rig.sim).opened;
}

TEST(only_a_device_that_is_used_is_opened)
{
    moor_usage usage = MOOR_USAGE_INIT;
    assert_int_equal(opened(), 0);
    track(ELSEWHERE, 100, 0);
    assert_ok(moor_device_usage(ctx, 0, &usage));
    assert_ok(moor_device_reset(ctx, 0, NULL));
    assert_int_equal(opened(), 0);
    give(take(default_pool(MOOR_DEVICE, 1), 100));
    assert_ok(moor_close(ctx));
    ctx = NULL;
    assert_int_equal(opened(), 2);
}

TEST(host_pools_open_no_device)
{
    moor_stream *streams[] = {NULL, MOOR_STREAM_IDLE, MOOR_STREAM_UNKNOWN};
    for (int device = MOOR_NO_DEVICE; device < 2; device++) {
        moor_pool *pool = default_pool(MOOR_HOST, device);
        for (size_t i = 0; i < (device == MOOR_NO_DEVICE ? 20 : 30); i++)
            give_on(take_on(pool, MR_MIB, streams[i / 10]), streams[i / 10]);
        assert_ok(moor_pool_trim(pool, 0));
        assert_int_equal(stats_of(pool).reserved, 0);
        assert_ok(moor_pool_destroy(
            pool_with((moor_pool_options){.kind = MOOR_HOST, .device = device, .size = MR_MIB}),
            0));
    }
    assert_ok(moor_close(ctx));
    ctx = NULL;
    assert_int_equal(opened(), 0);
}

TEST(a_device_that_cannot_map_gets_segments_unless_pages_are_demanded)
{
    moor_pool_options paged = {sizeof paged, .policy = MOOR_POLICY_PAGED};
    scene_open(&(mr_sim_options){.no_mapping = true}, NULL);
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    assert_status(moor_pool_create(ctx, &paged, &pool), MOOR_ERR_UNSUPPORTED);
    char *block = take(pool, 8 * MR_MIB);
    stamp(NULL, block, 8 * MR_MIB, 1);
    assert_int_equal(stats_of(pool).reserved, physical(0));
    give(block);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(physical(0), 0);
    assert_int_equal(mr_sim_count(rig.sim).calls_of[MR_SIM_OP_RESERVE], 0);
}

TEST(a_small_program_on_many_streams_stays_small)
{
    for (int i = 0; i < 32; i++)
        take_on(default_pool(MOOR_DEVICE, 0), MR_KIB, new_stream(0));
    assert_in_range(physical(0), 32 * MR_KIB, 128 * MR_MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(only_a_device_that_is_used_is_opened),
        SCENE(host_pools_open_no_device),
        SCENE(a_device_that_cannot_map_gets_segments_unless_pages_are_demanded),
        SCENE(a_small_program_on_many_streams_stays_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
