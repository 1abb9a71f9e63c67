/* Limits, trimming, and running out of memory. */
#include "support/scene.h"

#include "base/bytes.h"

#define UNIT (16 * MR_MIB)

static char message[512];

/* Keeps the message, and expects that nothing but the count of failures rose. */
static void run_out(moor_pool *pool, size_t size)
{
    void *block = pool;
    moor_stats before = stats_of(pool);
    size_t held = physical(0);
    assert_status(moor_alloc(pool, size, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
    (void)snprintf(message, sizeof message, "%s", moor_error_message());
    moor_stats after = stats_of(pool);
    assert_ptr_equal(block, pool);
    assert_int_equal(after.failed_allocations, before.failed_allocations + 1);
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.rounded, before.rounded);
    assert_true(after.reserved <= before.reserved && physical(0) <= held);
}

static void run_out_and_go_on(moor_pool *pool, const char *cause)
{
    char *block = take(pool, 3 * UNIT);
    char cached[64];
    stamp(NULL, block, 3 * UNIT, 1);
    run_out(pool, 2 * UNIT + 1);
    (void)snprintf(cached, sizeof cached, "%s cached", MR_BYTES(stats_of(pool).cached));
    assert_contains(message, "33554433 bytes");
    assert_contains(message, "48.00 MiB live");
    assert_contains(message, cached);
    assert_contains(message, cause);
    if (strstr(cause, "limit") == NULL)
        assert_null(strstr(message, "pool's limit"));
    stamp(NULL, take(pool, UNIT), UNIT, 2);
    expect(NULL, block, 3 * UNIT, 1);
}

TEST(the_message_names_the_pools_own_bound)
{
    run_out_and_go_on(pool_bounded(4 * UNIT), policy == MOOR_POLICY_FIXED
                                                  ? "fixed region of 64.00 MiB"
                                                  : "limit of 64.00 MiB");
}

TEST(the_message_names_the_driver_when_the_device_is_full)
{
    scene_open(&(mr_sim_options){.capacity = 4 * UNIT}, NULL);
    run_out_and_go_on(pool_with((moor_pool_options){.policy = policy, .limit = MR_GIB}),
                      rig.driver != NULL ? rig.driver->vendor->out_of_memory : "sim");
}

TEST(a_request_beyond_any_device_fails_without_harm)
{
    moor_pool *pool = pool_of(policy);
    give(take(pool, UNIT));
    size_t reserved = stats_of(pool).reserved;
    run_out(pool, (size_t)1 << 45);
    assert_int_equal(stats_of(pool).reserved, reserved);
    assert_int_equal(stats_of(pool).host_waits, 0);
}

TEST(cached_memory_of_any_shape_serves_one_block_of_the_whole_limit)
{
    moor_pool *pool = pool_bounded(4 * UNIT);
    moor_stream *other = new_stream(0);
    give(take(pool, 100));
    give_on(take_on(pool, UNIT, other), other);
    give_on(take(pool, UNIT), other);
    stamp(NULL, take(pool, 4 * UNIT), 4 * UNIT, 1);
    assert_int_equal(mr_sim_count(rig.sim).peak_physical[0], 4 * UNIT);
}

TEST(a_limit_that_is_no_multiple_of_the_page_is_filled_but_not_passed)
{
    size_t limit = 5 * PAGE + 300 * MR_KIB;
    moor_pool *pool = pool_bounded(limit);
    void *block = NULL;
    while (moor_alloc(pool, 64 * MR_KIB, NULL, &block) == MOOR_OK)
        assert_true(stats_of(pool).reserved <= limit);
    assert_in_range(stats_of(pool).requested, 5 * PAGE, limit);
    assert_int_equal(stats_of(pool).limit, limit);
}

TEST(a_lower_limit_trims_and_stops_growth_until_it_is_lifted)
{
    moor_pool *pool = pool_of(policy);
    char *blocks[4];
    for (size_t i = 0; i < 4; i++)
        blocks[i] = take(pool, UNIT);
    stamp(NULL, blocks[0], UNIT, 1);
    give(blocks[2]);
    give(blocks[3]);
    assert_ok(moor_pool_set_limit(pool, 3 * UNIT));
    assert_int_equal(physical(0), 3 * UNIT);
    assert_ok(moor_pool_set_limit(pool, UNIT));
    assert_int_equal(physical(0), 2 * UNIT);
    run_out(pool, 1);
    expect(NULL, blocks[0], UNIT, 1);
    assert_ok(moor_pool_set_limit(pool, 0));
    assert_int_equal(stats_of(pool).limit, 0);
    take(pool, 8 * UNIT);
}

TEST(a_fixed_pool_neither_shrinks_nor_starts_above_its_limit)
{
    moor_pool *pool = pool_of(MOOR_POLICY_FIXED);
    moor_pool_options options = {sizeof options, .size = 2 * UNIT, .limit = UNIT};
    assert_status(moor_pool_create(ctx, &options, &pool), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(moor_pool_set_limit(pool, UNIT), MOOR_ERR_UNSUPPORTED);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).limit, 0);
    assert_int_equal(physical(0), FIXED_SIZE);
}

TEST(a_trim_keeps_what_it_is_told_to)
{
    const size_t keeps[] = {SIZE_MAX, 7 * UNIT, 5 * UNIT, 3 * UNIT - 1, 1};
    char *blocks[8];
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    moor_pool *pool = pool_of(policy);
    moor_stream *streams[] = {NULL, new_stream(0)};
    for (size_t i = 0; i < 8; i++) {
        blocks[i] = take_on(pool, UNIT, streams[i % 2]);
        stamp(streams[i % 2], blocks[i], UNIT, i + 1);
    }
    for (size_t i = 0; i < 7; i++)
        give_on(blocks[i], streams[i / 2 % 2]);
    for (size_t i = 0; i < MR_COUNT(keeps); i++) {
        size_t most = mr_min(keeps[i], 7 * UNIT);
        assert_ok(moor_pool_trim(pool, keeps[i]));
        assert_in_range(stats_of(pool).cached, most / UNIT * UNIT, most);
        assert_int_equal(stats_of(pool).reserved, physical(0));
    }
    expect(streams[1], blocks[7], UNIT, 8);
}

TEST(a_full_device_takes_what_another_pool_has_cached)
{
    scene_open(&(mr_sim_options){.capacity = 4 * UNIT}, NULL);
    moor_pool *hoarder = pool_of(MOOR_POLICY_PAGED);
    give(take(hoarder, 3 * UNIT));
    take(pool_of(policy), 3 * UNIT);
    assert_int_equal(stats_of(hoarder).reserved + 3 * UNIT, physical(0));
}

TEST(a_fixed_pool_that_does_not_fit_the_device_is_not_made)
{
    scene_open(&(mr_sim_options){.capacity = 4 * UNIT}, NULL);
    moor_pool *hoarder = pool_of(policy);
    moor_pool *pool = NULL;
    moor_pool_options options = {sizeof options, .size = 3 * UNIT};
    char *block = take(hoarder, 3 * UNIT);
    assert_status(moor_pool_create(ctx, &options, &pool), MOOR_ERR_OUT_OF_MEMORY);
    assert_null(pool);
    give(block);
    assert_ok(moor_pool_trim(hoarder, 0));
    assert_ok(moor_pool_create(ctx, &options, &pool));
}

TEST(random_calls_never_pass_the_limit_nor_wedge_the_pool)
{
    moor_pool *pool = pool_bounded(8 * UNIT);
    moor_stream *streams[] = {NULL, new_stream(0)};
    void *blocks[24] = {0};
    uint64_t seed = 1;
    for (size_t step = 0; step < 4000; step++) {
        void **block = &blocks[test_below(&seed, MR_COUNT(blocks))];
        give_on(*block, streams[test_below(&seed, 2)]);
        *block = NULL;
        size_t before = physical(0);
        moor_status status =
            moor_alloc(pool, any_size(&seed, 27), streams[test_below(&seed, 2)], block);
        assert_true(status == MOOR_OK ||
                    (status == MOOR_ERR_OUT_OF_MEMORY && physical(0) <= before));
    }
    assert_true(stats_of(pool).failed_allocations > 0);
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        give(blocks[i]);
    take(pool, 8 * UNIT);
    assert_int_equal(mr_sim_count(rig.sim).peak_physical[0], 8 * UNIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(the_message_names_the_pools_own_bound),
        ON_GROWING(the_message_names_the_driver_when_the_device_is_full),
        ON_EACH_POLICY(a_request_beyond_any_device_fails_without_harm),
        ON_EACH_POLICY(cached_memory_of_any_shape_serves_one_block_of_the_whole_limit),
        ON_GROWING(a_limit_that_is_no_multiple_of_the_page_is_filled_but_not_passed),
        ON_GROWING(a_lower_limit_trims_and_stops_growth_until_it_is_lifted),
        SCENE(a_fixed_pool_neither_shrinks_nor_starts_above_its_limit),
        ON_GROWING(a_trim_keeps_what_it_is_told_to),
        ON_GROWING(a_full_device_takes_what_another_pool_has_cached),
        ON_GROWING(a_fixed_pool_that_does_not_fit_the_device_is_not_made),
        ON_EACH_POLICY(random_calls_never_pass_the_limit_nor_wedge_the_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
