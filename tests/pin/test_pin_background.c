/* Pools that pin on a further thread. The test holds that thread inside the driver, so what is and
 * is not ready at each point does not depend on timing. */
#include "pin/pins.h"

#include <pthread.h>

#define PIECE (4 * MIB)
#define SIZE (4 * PIECE)
#define BACKGROUND(...) HOST(.flags = MOOR_HOST_BACKGROUND, .piece_size = PIECE, __VA_ARGS__)

static atomic_size_t allowed; /* registrations that may exist */
static atomic_bool held;      /* one more is being held up */

static void nap(void)
{
    (void)usleep(200);
}

static void turnstile(void *user, mr_sim_op op, int device)
{
    (void)user, (void)device;
    if (op != MR_SIM_OP_HOST_REGISTER)
        return;
    for (; mr_sim_count(rig.sim).registrations >= allowed; nap())
        held = true;
}

static moor_pool *held_after(size_t pieces, size_t size, moor_host_options host)
{
    allowed = pieces;
    held = false;
    mr_sim_set_hook(rig.sim, turnstile, NULL);
    moor_pool *pool = pinned_pool(0, size, host);
    while (!held)
        nap();
    return pool;
}

/* Late enough that the caller is most likely waiting by then; either order must work. */
static void *allow_later(void *pieces)
{
    (void)usleep(20000);
    allowed = (uintptr_t)pieces;
    return NULL;
}

static pthread_t allow_soon(size_t pieces)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, allow_later, (void *)pieces), 0);
    return thread;
}

static void join(pthread_t thread)
{
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static int tear_down(void **state)
{
    allowed = SIZE_MAX;
    return pins_tear_down(state);
}

TEST(the_first_blocks_are_usable_while_the_rest_is_pinned)
{
    moor_pool *pool = held_after(1, SIZE, BACKGROUND());
    moor_stream *stream = new_stream(0);
    char *first = take_on(pool, MIB, stream);
    char *second = take(pool, MIB);
    assert_in_one_piece(first, MIB);
    assert_int_equal(alias_of(second, MIB, 0), true_alias(second, 0));
    assert_int_equal(piece_count(base_of(pool), SIZE), 1);
    assert_int_equal(stats_of(pool).locked, PIECE);
    assert_status(moor_pool_wait(pool, 0), MOOR_ERR_BUSY);
    assert_status(moor_pool_wait(pool, 2), MOOR_ERR_BUSY);
    memset(first, 7, MIB);
    stamp(stream, first, MIB, 1);
    give(second);

    allowed = SIZE_MAX;
    assert_ok(moor_pool_wait(pool, MOOR_FOREVER));
    assert_pinned(base_of(pool), SIZE);
    assert_int_equal(stats_of(pool).locked, SIZE);
    assert_null(memchr(first, 0, MIB));
    assert_ok(moor_pool_cancel(pool));
    assert_ok(moor_pool_wait(pool, 0));
}

TEST(an_allocation_waits_for_just_the_pieces_it_needs)
{
    moor_pool *pool = held_after(1, SIZE, BACKGROUND());
    pthread_t thread = allow_soon(2);
    for (int i = 0; i < 2; i++) {
        char *block = take(pool, 3 * MIB);
        assert_in_one_piece(block, 3 * MIB);
    }
    assert_int_equal(registered(), 2 * PIECE);
    join(thread);
}

TEST(a_long_timeout_does_not_wrap_around)
{
    moor_pool *pool = held_after(1, SIZE, BACKGROUND());
    pthread_t thread = allow_soon(SIZE_MAX);
    assert_ok(moor_pool_wait(pool, MOOR_FOREVER - 1));
    join(thread);
}

TEST(pieces_are_256_mib_by_default_and_larger_blocks_are_refused)
{
    spare_the_ram();
    moor_pool *pool = pinned_pool(0, 260 * MIB, HOST(.flags = MOOR_HOST_BACKGROUND));
    assert_int_not_equal(try_take(pool, 256 * MIB + 1), MOOR_OK);
    assert_message_has("piece");
    char *block = take(pool, 256 * MIB);
    assert_in_one_piece(block, 256 * MIB);
    assert_ok(moor_pool_wait(pool, MOOR_FOREVER));
    assert_int_equal(mr_sim_count(rig.sim).registrations, 2);
}

/* The pool keeps what it has, and says why there is no more. */
static void expect_stopped(moor_pool *pool, size_t least, size_t most, moor_status cause)
{
    assert_status(moor_pool_wait(pool, MOOR_FOREVER), cause);
    size_t kept = registered();
    assert_in_range(kept, least, most);
    assert_int_equal(stats_of(pool).locked, kept);
    char *block = NULL;
    for (size_t taken = 0; taken < kept; taken += PIECE) {
        block = take(pool, PIECE);
        assert_in_one_piece(block, PIECE);
    }
    assert_status(try_take(pool, 256), MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has(cause == MOOR_ERR_CANCELLED ? "cancelled" : "OUT_OF_MEMORY (2)");
    give(block);
    assert_ptr_equal(take(pool, PIECE), block);
}

static void *allow_slowly(void *unused)
{
    for (size_t seen; (seen = allowed) != SIZE_MAX; (void)usleep(20000))
        (void)atomic_compare_exchange_strong(&allowed, &seen, seen + 1);
    return unused;
}

TEST(a_cancelled_pool_keeps_its_finished_pieces)
{
    pthread_t thread;
    spare_the_ram();
    moor_pool *pool = held_after(1, 1024 * PIECE, BACKGROUND());
    assert_int_equal(pthread_create(&thread, NULL, allow_slowly, NULL), 0);
    assert_ok(moor_pool_cancel(pool));
    size_t kept = registered();
    allowed = SIZE_MAX;
    join(thread);
    assert_ok(moor_pool_cancel(pool));
    expect_stopped(pool, kept, kept, MOOR_ERR_CANCELLED);
}

static pthread_t creator;
static atomic_bool on_creator;

static int stop_at_two_pieces(void *user, size_t done, size_t total)
{
    (void)user, (void)done, (void)total;
    on_creator = pthread_equal(pthread_self(), creator) != 0;
    return registered() >= 2 * PIECE;
}

TEST(the_callback_cancels_from_the_background_thread)
{
    creator = pthread_self();
    moor_pool *pool = pinned_pool(0, SIZE, BACKGROUND(.progress = stop_at_two_pieces));
    expect_stopped(pool, PIECE, 3 * PIECE, MOOR_ERR_CANCELLED);
    assert_false(on_creator);
}

TEST(a_failure_midway_reaches_whoever_needs_more)
{
    model_with(.register_total_cap = 2 * PIECE);
    moor_pool *pool = pinned_pool(0, SIZE, BACKGROUND());
    assert_status(moor_pool_wait(pool, MOOR_FOREVER), MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("OUT_OF_MEMORY (2)");
    expect_stopped(pool, 2 * PIECE, 2 * PIECE, MOOR_ERR_OUT_OF_MEMORY);
}

TEST(a_waiting_allocation_wakes_with_the_failure)
{
    moor_pool *pool = held_after(1, SIZE, BACKGROUND());
    take(pool, PIECE);
    mr_sim_fail_all(rig.sim, REGISTER, MOOR_ERR_DRIVER);
    pthread_t thread = allow_soon(SIZE_MAX);
    assert_status(try_take(pool, 100), MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has(rig.stand_in != NULL ? "cuMemHostRegister" : "host_register");
    assert_status(moor_pool_wait(pool, 0), MOOR_ERR_DRIVER);
    join(thread);
}

TEST(a_pool_that_prefers_pinned_is_pageable_only_if_its_first_piece_fails)
{
    moor_host_options host =
        HOST(.flags = MOOR_HOST_BACKGROUND | MOOR_HOST_PREFER_PINNED, .piece_size = PIECE);
    model_with(.register_total_cap = 2 * PIECE);
    expect_stopped(pinned_pool(0, SIZE, host), 2 * PIECE, 2 * PIECE, MOOR_ERR_OUT_OF_MEMORY);
    moor_pool *pool = pinned_pool(0, SIZE, host);
    assert_ok(moor_pool_wait(pool, 0));
    assert_int_equal(info_of(take(pool, SIZE)).kind, MOOR_HOST);
    assert_int_equal(stats_of(pool).pin_failures, 1);
}

TEST(a_grant_during_the_fill_covers_every_piece)
{
    model_with(.distinct_aliases = true);
    moor_pool *pool = held_after(2, SIZE, BACKGROUND());
    pthread_t thread = allow_soon(SIZE_MAX);
    assert_ok(moor_pool_grant(pool, 1));
    join(thread);
    for (size_t taken = 0; taken < SIZE; taken += PIECE) {
        char *block = take(pool, PIECE);
        assert_int_equal(alias_of(block, PIECE, 1), true_alias(block, 1));
    }
}

TEST(a_pool_with_no_device_can_be_bound_while_it_fills)
{
    moor_pool *pool = pinned_pool(MOOR_NO_DEVICE, 6 * MIB,
                                  HOST(.flags = MOOR_HOST_BACKGROUND, .piece_size = 2 * MIB));
    assert_ok(moor_pool_grant(pool, 1));
    assert_ok(moor_pool_wait(pool, MOOR_FOREVER));
    assert_pinned(base_of(pool), 6 * MIB);
    assert_int_equal(mr_sim_count(rig.sim).opened, 2);
}

/* Unlike the turnstile, this holds the thread up outside the pin table's lock. */
static int pause_midway(void *user, size_t done, size_t total)
{
    (void)user;
    while (done > total / 2 && allowed == 0)
        nap();
    return 0;
}

TEST(a_hold_on_the_region_waits_for_the_fill_and_does_not_stop_it)
{
    allowed = 0;
    moor_pool *pool = pinned_pool(0, SIZE, BACKGROUND(.progress = pause_midway));
    hold(base_of(pool), PIECE);
    pthread_t thread = allow_soon(SIZE_MAX);
    hold(base_of(pool), SIZE);
    join(thread);
    assert_ok(moor_pool_wait(pool, MOOR_FOREVER));
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_pinned(base_of(pool), SIZE);
}

TEST(destroying_or_closing_during_the_fill_leaves_nothing)
{
    for (size_t pieces = 0; pieces < 4; pieces++) {
        moor_pool *pool = held_after(1 + pieces / 2, SIZE, BACKGROUND());
        char *base = base_of(pool);
        pthread_t thread = allow_soon(SIZE_MAX);
        if (pieces % 2 == 0)
            assert_ok(moor_pool_destroy(pool, 0));
        else
            scene_open(NULL, NULL);
        join(thread);
        assert_not_pinned(base, SIZE);
    }
    for (int i = 0; i < 20; i++)
        destroy(pinned_pool(0, SIZE, BACKGROUND()));
}

#undef PINS
#define PINS(test) cmocka_unit_test_setup_teardown(test, pins_set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(the_first_blocks_are_usable_while_the_rest_is_pinned),
        PINS(an_allocation_waits_for_just_the_pieces_it_needs),
        PINS(a_long_timeout_does_not_wrap_around),
        PINS(pieces_are_256_mib_by_default_and_larger_blocks_are_refused),
        PINS(a_cancelled_pool_keeps_its_finished_pieces),
        PINS(the_callback_cancels_from_the_background_thread),
        PINS(a_failure_midway_reaches_whoever_needs_more),
        PINS(a_waiting_allocation_wakes_with_the_failure),
        PINS(a_pool_that_prefers_pinned_is_pageable_only_if_its_first_piece_fails),
        PINS(a_grant_during_the_fill_covers_every_piece),
        PINS(a_pool_with_no_device_can_be_bound_while_it_fills),
        PINS(a_hold_on_the_region_waits_for_the_fill_and_does_not_stop_it),
        PINS(destroying_or_closing_during_the_fill_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
