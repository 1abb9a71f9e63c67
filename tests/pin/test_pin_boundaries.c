/* Pools in several registrations: where the boundaries fall, and that blocks keep clear of them. */
#include "pin/pins.h"

static void scramble(char *bytes, size_t size)
{
    uint64_t seed = size;
    for (size_t i = 0; i < size; i += 8)
        *(uint64_t *)(bytes + i) = test_random(&seed);
}

TEST(a_copy_across_a_boundary_is_split)
{
    moor_piece pieces[3];
    size_t count = 0;
    char *block = take(pinned_pool(0, 0, HOST(.piece_size = 64 * MIB)), 72 * MIB);
    char *across = block + 60 * MIB;
    char *device = take(default_pool(MOOR_DEVICE, 0), 8 * MIB);
    assert_ok(moor_host_pieces(ctx, across, 8 * MIB, pieces, 3, &count));
    assert_int_equal(count, 2);
    assert_true(pieces[0].base == across && pieces[0].size == 4 * MIB);
    assert_true(pieces[1].base == across + 4 * MIB && pieces[1].size == 4 * MIB);

    scramble(own, 8 * MIB);
    memcpy(across, own, 8 * MIB);
    assert_ok(moor_copy(ctx, device, across, 8 * MIB));
    memset(across, 0, 8 * MIB);
    assert_ok(moor_copy(ctx, across, device, 8 * MIB));
    assert_int_equal(memcmp(across, own, 8 * MIB), 0);
}

static void copy_each_object(const char *base, size_t size, size_t object)
{
    moor_stream *stream = new_stream(0);
    char *device = take_on(default_pool(MOOR_DEVICE, 0), object, stream);
    assert_true(pins_in(base, size).count > 1);
    for (size_t at = 0; at < size; at += object) {
        assert_in_one_piece(base + at, object);
        if (at % (64 * MIB) + object > 64 * MIB)
            raw_copy(stream, device, base + at, object);
    }
}

TEST(no_declared_object_crosses_a_boundary)
{
    const size_t object = 7 * MIB;
    spare_the_ram();
    moor_host_options host = HOST(.piece_size = 64 * MIB, .object_size = object);
    copy_each_object(take(pinned_pool(0, 0, host), 10 * object), 10 * object, object);
    copy_each_object(base_of(pinned_pool(0, 10 * object, host)), 10 * object, object);
    assert_ok(moor_host_register(ctx, own + 8, 10 * object, 0,
                                 REGISTERING(.piece_size = 64 * MIB, .object_size = object)));
    copy_each_object(own + 8, 10 * object, object);
}

TEST(objects_of_any_size_stay_whole_under_any_cap)
{
    uint64_t seed = 5;
    for (int round = 0; round < 12; round++) {
        size_t unit = round % 2 == 0 ? 1 : SMALL_PAGE;
        size_t object = (200 + test_below(&seed, 2000)) * (round % 4 == 0 ? 1001 : 4096);
        object = mr_align_up(object, round % 4 == 0 ? 1 : SMALL_PAGE);
        size_t size = (18 * MIB / object + 1) * object;
        moor_host_options host = HOST(.object_size = object);
        model_with(.pin_unit = unit, .register_call_cap = 17 * MIB);
        spare_the_ram();
        take(pinned_pool(0, 0, host), 100);
        moor_pool *pool = pinned_pool(0, round % 3 == 0 ? size : 0, host);
        copy_each_object(round % 3 == 0 ? base_of(pool) : take(pool, size), size, object);
    }
}

static void fail_from_the_third(void *user, mr_sim_op op, int device)
{
    (void)user, (void)device;
    if (op == MR_SIM_OP_HOST_REGISTER && mr_sim_count(rig.sim).registrations == 2)
        mr_sim_fail_all(rig.sim, REGISTER, MOOR_ERR_DRIVER);
}

TEST(a_block_above_the_drivers_cap_is_pinned_in_pieces_or_not_at_all)
{
    model_with(.register_call_cap = 64 * MIB);
    spare_the_ram();
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    char *block = take(pool, 200 * MIB);
    assert_pinned(block, 200 * MIB);
    assert_in_range(piece_count(block, 200 * MIB), 4, 8);
    assert_int_equal(piece_count(block, 200 * MIB), pins_in(block, 200 * MIB).count);
    assert_int_equal(alias_of(block, 200 * MIB, 0), (uintptr_t)block);
    give(block);
    assert_ok(moor_pool_trim(pool, 0));

    mr_sim_set_hook(rig.sim, fail_from_the_third, NULL);
    assert_int_not_equal(try_take(pool, 200 * MIB), MOOR_OK);
    assert_true(mr_sim_count(rig.sim).faults > 0);
    assert_int_equal(registered(), 0);
    assert_int_equal(stats_of(pool).reserved, 0);
}

TEST(a_larger_segment_puts_no_boundary_in_a_block_that_the_driver_accepts)
{
    model_with(.register_call_cap = 25 * MIB);
    spare_the_ram();
    assert_ok(moor_set_captures_announced(ctx, 1));
    moor_pool *pool = pinned_pool(0, 0, PLAIN);
    give_on(take_on(pool, 23 * MIB, MOOR_STREAM_IDLE), MOOR_STREAM_IDLE);
    char *block = take_on(pool, 24 * MIB, MOOR_STREAM_IDLE);
    assert_in_range(registered(), 25 * MIB + 1, 30 * MIB);
    assert_in_one_piece(block, 24 * MIB);
}

TEST(a_passing_failure_puts_no_boundary_in_a_block_for_good)
{
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    mr_sim_fail_all(rig.sim, REGISTER, MOOR_ERR_OUT_OF_MEMORY);
    assert_status(try_take(pool, 32 * MIB), MOOR_ERR_OUT_OF_MEMORY);
    mr_sim_fail_all(rig.sim, 0, MOOR_OK);
    char *block = take(pool, 32 * MIB);
    assert_in_one_piece(block, 32 * MIB);
}

TEST(a_device_pointer_stops_where_the_addresses_jump)
{
    model_with(.distinct_aliases = true);
    char *block = take(pinned_pool(0, 0, HOST(.piece_size = 4 * MIB)), 8 * MIB);
    char *boundary = block + 4 * MIB;
    assert_int_equal(alias_of(boundary - 10, 10, 0), true_alias(boundary - 10, 0));
    assert_int_equal(alias_of(boundary, 4 * MIB, 0), true_alias(boundary, 0));
    assert_status(try_alias(boundary - 10, 11, 0), MOOR_ERR_OUT_OF_RANGE);
}

TEST(a_fixed_pool_serves_a_block_larger_than_its_pieces)
{
    moor_pool *pool = pinned_pool(0, 16 * MIB, HOST(.piece_size = 4 * MIB));
    for (int round = 0; round < 2; round++) {
        char *whole = take(pool, 16 * MIB);
        assert_int_equal(piece_count(whole, 16 * MIB), 4);
        give(whole);
        char *blocks[4];
        for (size_t i = 0; i < MR_COUNT(blocks); i++) {
            blocks[i] = take(pool, 3 * MIB);
            assert_in_one_piece(blocks[i], 3 * MIB);
        }
        assert_status(try_take(pool, 2 * MIB), MOOR_ERR_OUT_OF_MEMORY);
        for (size_t i = 0; i < MR_COUNT(blocks); i++)
            give(blocks[i]);
    }
}

TEST(an_address_on_a_boundary_is_not_given)
{
    void *block;
    moor_pool *pool = pinned_pool(0, 8 * MIB, HOST(.piece_size = 4 * MIB));
    moor_alloc_options options = {sizeof options, .address = base_of(pool) + 3 * MIB,
                                  .flags = MOOR_ALLOC_REQUIRE_ADDRESS};
    assert_status(moor_alloc_with(pool, 2 * MIB, NULL, &options, &block), MOOR_ERR_ADDRESS_TAKEN);
    assert_ok(moor_alloc_with(pool, MIB, NULL, &options, &block));
}

/* ---- Random use ---- */

#define PIECE (16 * MIB)
#define STREAMS 3

typedef struct slot {
    char *block;
    size_t size;
    uint64_t tag;
} slot;

static void refill(slot *next, moor_pool *pool, moor_stream *stream, uint64_t *seed)
{
    void *block;
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    size_t dice = test_below(seed, 16);
    size_t size = dice == 0  ? PIECE + 1 + test_below(seed, 2 * PIECE)
                  : dice < 6 ? 1 + test_below(seed, PIECE)
                             : any_size(seed, 20);
    options.alignment = dice % 4 == 3 ? (size_t)256 << test_below(seed, 12) : 0;
    moor_status status = moor_alloc_with(pool, size, stream, &options, &block);
    *next = (slot){0};
    if (status == MOOR_ERR_OUT_OF_MEMORY)
        return;
    assert_ok(status);
    *next = (slot){block, size, test_random(seed)};
    assert_pinned(block, size);
    if (size <= PIECE)
        assert_in_one_piece(block, size);
    mr_sim_host_write(rig.sim, (uintptr_t)block, size, next->tag);
}

static void churn(moor_pool *pool, uint64_t seed)
{
    slot slots[24] = {0};
    moor_stream *streams[STREAMS];
    size_t served = 0;
    for (size_t i = 0; i < STREAMS; i++)
        streams[i] = new_stream(0);
    for (int step = 0; step < 1000; step++) {
        slot *next = &slots[test_below(&seed, MR_COUNT(slots))];
        moor_stream *last = streams[test_below(&seed, STREAMS)];
        if (next->block != NULL) {
            expect(last, next->block, next->size, next->tag);
            give_on(next->block, last);
        }
        refill(next, pool, streams[test_below(&seed, STREAMS)], &seed);
        served += next->block != NULL;
        if (step % 250 == 249)
            assert_ok(moor_pool_trim(pool, 0));
    }
    assert_true(served > 700);
}

static void churn_on_models(size_t fixed, uint64_t flags)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        bool capped = seed >= 2;
        model_with(.seed = seed, .busy = seed % 2 == 1, .register_call_cap = capped ? PIECE : 0);
        spare_the_ram();
        churn(pinned_pool(0, fixed, HOST(.flags = flags, .piece_size = capped ? 0 : PIECE)), seed);
    }
}

TEST(no_block_of_a_growing_pool_crosses_a_boundary)
{
    churn_on_models(0, 0);
}

TEST(no_block_of_a_fixed_pool_crosses_a_boundary)
{
    churn_on_models(150 * MIB, 0);
}

TEST(no_block_of_a_background_pool_crosses_a_boundary)
{
    churn_on_models(150 * MIB, MOOR_HOST_BACKGROUND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(a_copy_across_a_boundary_is_split),
        PINS(no_declared_object_crosses_a_boundary),
        PINS(objects_of_any_size_stay_whole_under_any_cap),
        PINS(a_block_above_the_drivers_cap_is_pinned_in_pieces_or_not_at_all),
        PINS(a_larger_segment_puts_no_boundary_in_a_block_that_the_driver_accepts),
        PINS(a_passing_failure_puts_no_boundary_in_a_block_for_good),
        PINS(a_device_pointer_stops_where_the_addresses_jump),
        PINS(a_fixed_pool_serves_a_block_larger_than_its_pieces),
        PINS(an_address_on_a_boundary_is_not_given),
        PINS(no_block_of_a_growing_pool_crosses_a_boundary),
        PINS(no_block_of_a_fixed_pool_crosses_a_boundary),
        PINS(no_block_of_a_background_pool_crosses_a_boundary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
