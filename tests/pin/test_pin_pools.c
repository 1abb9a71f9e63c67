/* Pinned pools: their options, their devices and their cache. */
#include "pin/pins.h"

#include <pthread.h>

#define NO_SUCH_NODE 63

TEST(blocks_are_resident_pinned_and_known)
{
    for (size_t fixed = 0; fixed <= 16 * MIB; fixed += 16 * MIB) {
        static unsigned char present[8 * MIB / 4096];
        moor_pool *pool = pinned_pool(1, fixed, PLAIN);
        char *block = take(pool, 8 * MIB);
        assert_int_equal(mincore(block, 8 * MIB, present), 0);
        assert_true(EMULATED || memchr(present, 0, 8 * MIB / SMALL_PAGE) == NULL);
        assert_in_one_piece(block, 8 * MIB);
        assert_int_equal(info_of(block).kind, MOOR_PINNED);
        assert_int_equal(info_of(block).device, 1);
        assert_int_equal(stats_of(pool).locked, registered());
        assert_int_equal(stats_of(pool).reserved, registered());
        assert_ok(moor_pool_wait(pool, 0));
        destroy(pool);
        assert_int_equal(registered(), 0);
        assert_false(is_mapped(block, 1));
    }
    assert_int_equal(mr_sim_count(rig.sim).opened, 2);
}

static bool asks_for(moor_huge_pages choice, const char *flag)
{
    return machine_has_flag(take(pinned_pool(0, 0, HOST(.huge_pages = choice)), 4 * MIB), flag);
}

TEST(huge_pages_follow_the_option_then_the_variable)
{
    if (EMULATED || access("/sys/kernel/mm/transparent_hugepage", F_OK) != 0)
        skip();
    assert_true(asks_for(MOOR_HUGE_DEFAULT, "hg"));
    assert_true(asks_for(MOOR_HUGE_NONE, "nh"));
    assert_int_equal(setenv("MOORAGE_HUGE_PAGES", "none", 1), 0);
    scene_open(NULL, NULL);
    assert_true(asks_for(MOOR_HUGE_DEFAULT, "nh"));
    assert_true(machine_has_flag(take(default_pool(MOOR_PINNED, 0), 4 * MIB), "nh"));
    assert_true(asks_for(MOOR_HUGE_TRANSPARENT, "hg"));
}

static char *inherited;

static void expect_not_inherited(void)
{
    assert_false(is_mapped(inherited, 1));
}

static void write_inherited(void)
{
    assert_int_equal(inherited[3 * MIB], 1);
    inherited[3 * MIB] = 2;
}

TEST(a_child_of_fork_shares_the_memory_on_request)
{
    inherited = take(pinned_pool(0, 0, HOST(.flags = MOOR_HOST_INHERITED)), 4 * MIB);
    inherited[3 * MIB] = 1;
    machine_join(machine_fork(write_inherited));
    assert_int_equal(inherited[3 * MIB], 2);
    assert_pinned(inherited, 4 * MIB);
}

TEST(a_child_of_fork_lacks_the_memory_on_request)
{
    skip_unless(!EMULATED);
    expect_refusal(0, MIB, HOST(.flags = MOOR_HOST_DONT_FORK | MOOR_HOST_INHERITED),
                   MOOR_ERR_INVALID);
    inherited = take(pinned_pool(0, 0, HOST(.flags = MOOR_HOST_DONT_FORK)), 100);
    machine_join(machine_fork(expect_not_inherited));
}

/* ---- Progress ---- */

typedef struct watch {
    pthread_t caller;
    size_t stop_at; /* 0: never */
    size_t done;
    size_t total;
    size_t calls;
    bool sound;
    moor_pool *pool; /* if known, its statistics are read */
} watch;

static int follow(void *user, size_t done, size_t total)
{
    watch *seen = user;
    moor_stats stats = MOOR_STATS_INIT;
    seen->sound &= pthread_equal(pthread_self(), seen->caller) && done >= seen->done &&
                   done <= total && (seen->calls++ == 0 || total == seen->total) &&
                   (seen->pool == NULL || moor_pool_stats(seen->pool, &stats) == MOOR_OK);
    seen->done = done;
    seen->total = total;
    return seen->stop_at != 0 && done >= seen->stop_at;
}

static watch watching(size_t stop_at, moor_pool *pool)
{
    return (watch){pthread_self(), stop_at, .sound = true, .pool = pool};
}

TEST(progress_rises_to_the_total_on_the_calling_thread)
{
    watch seen = watching(0, NULL);
    moor_host_options host = HOST(.piece_size = 16 * MIB, .progress = follow, .user = &seen);
    pinned_pool(0, 64 * MIB, host);
    assert_true(seen.sound && seen.calls > 1);
    assert_int_equal(seen.done, 64 * MIB);
    assert_int_equal(seen.total, 64 * MIB);

    seen = watching(0, pinned_pool(0, 0, host));
    take(seen.pool, 32 * MIB);
    assert_true(seen.sound);
    assert_int_equal(seen.done, 32 * MIB);
}

TEST(a_cancelled_call_keeps_nothing)
{
    static const size_t stops[] = {1, 20 * MIB, 32 * MIB};
    for (size_t i = 0; i < 2 * MR_COUNT(stops); i++) {
        watch seen = watching(stops[i / 2], NULL);
        moor_host_options host = HOST(.flags = i % 2 * MOOR_HOST_PREFER_PINNED,
                                      .piece_size = 8 * MIB, .progress = follow, .user = &seen);
        expect_refusal(0, 32 * MIB, host, MOOR_ERR_CANCELLED);
        moor_pool *pool = pinned_pool(0, 0, host);
        seen = watching(stops[i / 2], pool);
        assert_status(try_take(pool, 32 * MIB), MOOR_ERR_CANCELLED);
        assert_int_equal(registered(), 0);
        assert_int_equal(stats_of(pool).reserved, 0);
        seen = watching(0, pool);
        take(pool, 100);
        destroy(pool);
    }
}

/* ---- Devices ---- */

TEST(a_pool_with_no_device_touches_none_until_it_is_bound)
{
    for (size_t fixed = 0; fixed <= 2 * MIB; fixed += 2 * MIB) {
        model_with(.distinct_aliases = true);
        moor_pool *pool = pinned_pool(MOOR_NO_DEVICE, fixed, PLAIN);
        char *block = take(pool, MIB);
        block[5] = 7;
        assert_int_equal(mr_sim_count(rig.sim).opened, 0);
        assert_int_equal(registered(), 0);
        assert_true(stats_of(pool).locked >= MIB);
        assert_int_equal(piece_count(block, MIB), 0);
        assert_status(try_alias(block, 1, 1), MOOR_ERR_UNKNOWN_POINTER);

        assert_ok(moor_pool_grant(pool, 1));
        assert_in_one_piece(block, MIB);
        assert_int_equal(block[5], 7);
        assert_int_equal(info_of(block).device, 1);
        assert_int_equal(alias_of(block + 5, 10, 1), true_alias(block + 5, 1));
        char *later = take(pool, fixed != 0 ? MIB : 16 * MIB);
        assert_in_one_piece(later, MIB);
        destroy(pool);
        assert_int_equal(mr_sim_count(rig.sim).opened, 2);
        assert_false(rig.backend->ops->device_started(rig.backend, 0));
    }
}

TEST(a_bound_pool_waits_for_its_devices_work)
{
    model_with(.busy = true);
    moor_pool *pool = pinned_pool(MOOR_NO_DEVICE, 0, PLAIN);
    char *block = take(pool, 4096);
    assert_ok(moor_pool_grant(pool, 0));
    assert_ok(mr_sim_write(rig.sim, 0, NULL, (uintptr_t)block, 4096, 1));
    give(block);
    mr_sim_host_write(rig.sim, (uintptr_t)take(pool, 4096), 4096, 2);
}

TEST(binding_is_all_or_nothing)
{
    moor_pool *pool = pinned_pool(MOOR_NO_DEVICE, 6 * MIB, HOST(.piece_size = 2 * MIB));
    char *block = take(pool, MIB);
    mr_sim_fail_nth(rig.sim, REGISTER, 3, MOOR_ERR_DRIVER);
    mr_sim_fail_all(rig.sim, MR_SIM_ONLY(MR_SIM_OP_HOST_ALIAS), MOOR_ERR_DRIVER);
    assert_status(moor_pool_grant(pool, 0), MOOR_ERR_DRIVER);
    assert_int_equal(registered(), 0);
    assert_int_equal(info_of(block).device, MOOR_NO_DEVICE);
    mr_sim_fail_nth(rig.sim, 0, 0, MOOR_OK);
    mr_sim_fail_all(rig.sim, 0, MOOR_OK);
    assert_status(moor_pool_grant(pool, 2), MOOR_ERR_BAD_DEVICE);
    assert_ok(moor_pool_grant(pool, 0));
    assert_int_equal(registered(), 6 * MIB);
}

TEST(a_grant_covers_present_and_future_blocks)
{
    model_with(.distinct_aliases = true);
    moor_pool *pool = pinned_pool(0, 0, PLAIN);
    char *early = take(pool, 1000);
    assert_status(try_alias(early, 1, 1), MOOR_ERR_NOT_PEER);
    assert_ok(moor_pool_grant(pool, 1));
    char *late = take(pool, 16 * MIB);
    for (int device = 0; device < 2; device++) {
        assert_int_equal(alias_of(early + 1, 999, device), true_alias(early + 1, device));
        assert_int_equal(alias_of(late + MIB, 15 * MIB, device), true_alias(late + MIB, device));
        assert_status(try_alias(early + 1, 1000, device), MOOR_ERR_OUT_OF_RANGE);
    }
}

TEST(a_block_is_not_reused_near_another_node)
{
    model_with(.nodes = {0, NO_SUCH_NODE});
    char *near = take(default_pool(MOOR_PINNED, 0), 4 * MIB);
    give_on(near, MOOR_STREAM_IDLE);
    moor_pool *far = default_pool(MOOR_PINNED, 1);
    assert_ptr_not_equal(take(far, 4 * MIB), near);
    /* Through the stand-in, nodes come from sysfs. */
    if (rig.stand_in != NULL)
        return;
    moor_pool *pool =
        pinned_pool(0, 4 * MIB, HOST(.placement = MOOR_PLACE_NEAR_DEVICE, .place = 1));
    assert_int_equal(stats_of(pool).misplaced, 4 * MIB);
    moor_host_options strict =
        HOST(.flags = MOOR_HOST_STRICT_PLACEMENT, .placement = MOOR_PLACE_NEAR_DEVICE, .place = 1);
    assert_int_not_equal(try_pool(0, 4 * MIB, strict, &pool), MOOR_OK);
    assert_message_has("NUMA node");
    pool = pinned_pool(1, 4 * MIB, HOST(.placement = MOOR_PLACE_ANYWHERE));
    assert_int_equal(stats_of(pool).misplaced, 0);
}

/* ---- Reuse and the cache ---- */

TEST(a_block_is_not_reused_before_its_copy_finishes)
{
    for (size_t fixed = 0; fixed <= 8 * MIB; fixed += 8 * MIB) {
        model_with(.busy = true);
        moor_pool *pool = pinned_pool(0, fixed, PLAIN);
        moor_stream *stream = new_stream(0);
        char *device = take_on(default_pool(MOOR_DEVICE, 0), 32 * MIB, stream);
        for (int i = 0; i < 32; i++) {
            char *block = take_on(pool, MIB, stream);
            mr_sim_host_write(rig.sim, (uintptr_t)block, MIB, (uint64_t)i + 1);
            raw_copy(stream, device + i * MIB, block, 4096);
            give_on(block, stream);
        }
        for (int i = 0; i < 32; i++)
            expect(stream, device + i * MIB, 4096, (uint64_t)i + 1);
    }
}

TEST(a_warm_block_costs_no_driver_call)
{
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    give_on(take_on(pool, MIB, MOOR_STREAM_IDLE), MOOR_STREAM_IDLE);
    uint64_t calls = mr_sim_count(rig.sim).calls;
    for (int i = 0; i < 10; i++)
        give_on(take_on(pool, MIB, MOOR_STREAM_IDLE), MOOR_STREAM_IDLE);
    assert_int_equal(mr_sim_count(rig.sim).calls, calls);
}

TEST(the_cache_limit_keeps_what_fits_and_spares_what_is_in_use)
{
    model_with(.busy = true);
    moor_pool *pool = pool_with((moor_pool_options){.kind = MOOR_PINNED, .cache_limit = 40 * MIB});
    moor_stream *stream = new_stream(0);
    give_on(take(pool, 32 * MIB), MOOR_STREAM_IDLE);
    assert_int_equal(registered(), 32 * MIB);

    char *busy = take_on(pool, 64 * MIB, stream);
    char *idle = take(pool, 32 * MIB);
    assert_ok(mr_sim_stall(rig.sim, 0, moor_stream_native(stream)));
    stamp(stream, busy, 64 * MIB, 1);
    give_on(busy, stream);
    assert_pinned(busy, 64 * MIB);
    mr_sim_resume_all(rig.sim);
    finish_work();
    give_on(idle, MOOR_STREAM_IDLE);
    assert_true(stats_of(pool).cached <= 40 * MIB);
    assert_int_equal(stats_of(pool).reserved, registered());
}

TEST(the_cache_limit_holds_for_every_kind_and_size)
{
    static const moor_kind kinds[] = {MOOR_DEVICE, MOOR_PINNED, MOOR_HOST};
    for (size_t k = 0; k < MR_COUNT(kinds); k++) {
        uint64_t seed = k;
        char *blocks[200];
        moor_pool *pool = pool_with((moor_pool_options){.kind = kinds[k], .cache_limit = 4 * MIB});
        for (size_t i = 0; i < MR_COUNT(blocks); i++)
            blocks[i] = take_on(pool, any_size(&seed, 22), MOOR_STREAM_IDLE);
        assert_true(stats_of(pool).reserved > 16 * MIB);
        for (size_t i = 0; i < MR_COUNT(blocks); i++)
            give_on(blocks[i * 7 % MR_COUNT(blocks)], MOOR_STREAM_IDLE);
        assert_in_range(stats_of(pool).reserved, 0, 4 * MIB);
    }
}

TEST(a_limit_bounds_what_is_pinned)
{
    moor_pool *pool = pool_with((moor_pool_options){.kind = MOOR_PINNED, .limit = 24 * MIB});
    give_on(take(pool, 16 * MIB), MOOR_STREAM_IDLE);
    take(pool, 20 * MIB);
    assert_status(try_take(pool, 8 * MIB), MOOR_ERR_OUT_OF_MEMORY);
    assert_in_range(registered(), 20 * MIB, 24 * MIB);
}

/* ---- Pinning that fails ---- */

TEST(idle_pinned_memory_is_given_up_before_pageable_is_taken)
{
    model_with(.register_total_cap = 12 * MIB);
    moor_pool *pool = pinned_pool(0, 0, HOST(.flags = MOOR_HOST_PREFER_PINNED));
    give_on(take(pool, 6 * MIB), MOOR_STREAM_IDLE);
    assert_int_equal(info_of(take(pool, 8 * MIB)).kind, MOOR_PINNED);
    assert_int_equal(stats_of(pool).pin_failures, 0);
    assert_int_equal(info_of(take(pool, 8 * MIB)).kind, MOOR_HOST);
}

TEST(pageable_memory_goes_only_to_those_who_prefer_pinned)
{
    mr_sim_fail_all(rig.sim, REGISTER, MOOR_ERR_OUT_OF_MEMORY);
    assert_status(try_take(default_pool(MOOR_PINNED, 0), MIB), MOOR_ERR_OUT_OF_MEMORY);
    expect_refusal(0, 8 * MIB, PLAIN, MOOR_ERR_OUT_OF_MEMORY);
    for (size_t fixed = 0; fixed <= 8 * MIB; fixed += 8 * MIB) {
        moor_pool *pool = pinned_pool(0, fixed, HOST(.flags = MOOR_HOST_PREFER_PINNED));
        char *block = take(pool, MIB);
        memset(block, 1, MIB);
        assert_int_equal(info_of(block).kind, MOOR_HOST);
        assert_int_equal(stats_of(pool).pin_failures, 1);
        assert_int_equal(stats_of(pool).locked, 0);
        assert_int_equal(piece_count(block, MIB), 0);
        assert_status(try_alias(block, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    }
}

TEST(each_block_of_a_mixed_pool_is_marked_truly)
{
    uint64_t seed = 1;
    size_t pageable = 0;
    char *blocks[40] = {0};
    model_with(.register_total_cap = 16 * MIB);
    moor_pool *pool =
        pinned_pool(0, 0, HOST(.flags = MOOR_HOST_PREFER_PINNED, .piece_size = 4 * MIB));
    for (int i = 0; i < 400; i++) {
        char **slot = &blocks[test_below(&seed, MR_COUNT(blocks))];
        size_t size = 1 + test_below(&seed, i % 8 == 0 ? 10 * MIB : MIB);
        give_on(*slot, MOOR_STREAM_IDLE);
        *slot = take(pool, size);
        bool pinned = info_of(*slot).kind == MOOR_PINNED;
        assert_int_equal(pins_in(*slot, size).bytes, pinned ? size : 0);
        pageable += !pinned;
        if (i % 100 == 99)
            assert_ok(moor_pool_trim(pool, 0));
    }
    assert_in_range(pageable, 1, 399);
    assert_int_equal(stats_of(pool).locked, registered());
}

TEST(a_cap_on_all_pins_is_reported_in_full)
{
    model_with(.register_total_cap = 48 * MIB);
    pinned_pool(0, 30 * MIB, PLAIN);
    expect_refusal(0, 22 * MIB, PLAIN, MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has(rig.stand_in != NULL ? "cuMemHostRegister" : "host_register");
    assert_message_has("OUT_OF_MEMORY (2)");
    assert_message_has("22.00 MiB");
    assert_message_has("30.00 MiB already");
}

/* ---- Bad input ---- */

TEST(bad_options_are_refused)
{
    const moor_host_options invalid[] = {
        HOST(.flags = (uint64_t)1 << 40),
        HOST(.huge_pages = (moor_huge_pages)4),
        HOST(.placement = (moor_placement)4),
        HOST(.placement = MOOR_PLACE_ON_NODE, .place = -1),
        HOST(.flags = MOOR_HOST_SHARED_FILE, .fd = -1),
        HOST(.piece_size = 2 * MIB, .object_size = 3 * MIB),
        HOST(.fd = 5),
        HOST(.place = 1),
        HOST(.placement = MOOR_PLACE_ANYWHERE, .place = 1),
        {.struct_size = 0},
    };
    for (size_t i = 0; i < MR_COUNT(invalid); i++)
        expect_refusal(0, 8 * MIB, invalid[i], MOOR_ERR_INVALID);
    expect_refusal(0, 0, HOST(.flags = MOOR_HOST_BACKGROUND), MOOR_ERR_INVALID);
    expect_refusal(0, 0, HOST(.flags = MOOR_HOST_SHARED_FILE), MOOR_ERR_INVALID);
    expect_refusal(2, MIB, PLAIN, MOOR_ERR_BAD_DEVICE);
    expect_refusal(0, MIB, HOST(.placement = MOOR_PLACE_NEAR_DEVICE, .place = 2),
                   MOOR_ERR_BAD_DEVICE);
    expect_refusal(0, SIZE_MAX - 5, PLAIN, MOOR_ERR_TOO_LARGE);
    expect_refusal(0, (size_t)1 << 45, PLAIN, MOOR_ERR_OUT_OF_MEMORY);

    moor_pool *pool;
    moor_pool_options on_device = {sizeof on_device, MOOR_DEVICE, .host = &PLAIN};
    assert_status(moor_pool_create(ctx, &on_device, &pool), MOOR_ERR_INVALID);
    assert_status(moor_pool_wait(NULL, 0), MOOR_ERR_INVALID);
    assert_status(moor_pool_cancel(NULL), MOOR_ERR_INVALID);
    assert_ok(moor_pool_wait(default_pool(MOOR_DEVICE, 0), 0));
    assert_int_equal(calls_of(MR_SIM_OP_HOST_REGISTER), 0);
}

TEST(extreme_options_do_no_harm)
{
    const moor_host_options odd[] = {
        HOST(.threads = SIZE_MAX),
        HOST(.piece_size = SIZE_MAX),
        HOST(.piece_size = 1),
        HOST(.piece_size = MIB + 1),
        HOST(.object_size = SIZE_MAX),
        HOST(.object_size = 1),
        HOST(.piece_size = SIZE_MAX, .object_size = SIZE_MAX - 1),
        HOST(.placement = MOOR_PLACE_ON_NODE, .place = INT32_MAX),
    };
    for (size_t i = 0; i < MR_COUNT(odd); i++) {
        moor_pool *pool;
        moor_status status = try_pool(0, 2 * MIB + 4096, odd[i], &pool);
        if (status != MOOR_OK) {
            assert_int_equal(status, MOOR_ERR_INVALID);
            continue;
        }
        assert_pinned(base_of(pool), 2 * MIB + 4096);
        destroy(pool);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(blocks_are_resident_pinned_and_known),
        PINS(huge_pages_follow_the_option_then_the_variable),
        PINS(a_child_of_fork_shares_the_memory_on_request),
        PINS(a_child_of_fork_lacks_the_memory_on_request),
        PINS(progress_rises_to_the_total_on_the_calling_thread),
        PINS(a_cancelled_call_keeps_nothing),
        PINS(a_pool_with_no_device_touches_none_until_it_is_bound),
        PINS(a_bound_pool_waits_for_its_devices_work),
        PINS(binding_is_all_or_nothing),
        PINS(a_grant_covers_present_and_future_blocks),
        PINS(a_block_is_not_reused_near_another_node),
        PINS(a_block_is_not_reused_before_its_copy_finishes),
        PINS(a_warm_block_costs_no_driver_call),
        PINS(the_cache_limit_keeps_what_fits_and_spares_what_is_in_use),
        PINS(the_cache_limit_holds_for_every_kind_and_size),
        PINS(a_limit_bounds_what_is_pinned),
        PINS(idle_pinned_memory_is_given_up_before_pageable_is_taken),
        PINS(pageable_memory_goes_only_to_those_who_prefer_pinned),
        PINS(each_block_of_a_mixed_pool_is_marked_truly),
        PINS(a_cap_on_all_pins_is_reported_in_full),
        PINS(bad_options_are_refused),
        PINS(extreme_options_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
