/* What large pinned blocks cost, at the sizes that users reported. */
#include "pin/pins.h"

TEST(sizes_are_not_rounded_to_powers_of_two)
{
    spare_the_ram();
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    size_t size = MR_GIB + 4 * MR_KIB;
    char *block = take(pool, size);
    assert_in_one_piece(block, size);
    assert_in_range(registered(), size, size + 2 * MIB);
    assert_int_equal(stats_of(pool).requested, size);
    assert_int_equal(stats_of(pool).locked, registered());
    give(block);
    assert_ok(moor_pool_trim(pool, 0));

    size = 36 * MIB;
    for (int i = 0; i < 100; i++)
        take(pool, size);
    assert_in_range(registered(), 100 * size, 103 * size);
    assert_int_equal(stats_of(pool).requested, 100 * size);
    assert_int_equal(stats_of(pool).locked, registered());
}

TEST(many_awkward_blocks_waste_under_three_percent)
{
    static const size_t sizes[] = {70 * MR_KIB, MIB + 4 * MR_KIB, 2 * MIB + 1, 5 * MIB / 2,
                                   11 * MIB};
    spare_the_ram();
    for (size_t i = 0; i < MR_COUNT(sizes); i++) {
        moor_pool *pool = pinned_pool(0, 0, PLAIN);
        while (stats_of(pool).requested < 256 * MIB)
            take(pool, sizes[i]);
        size_t asked = stats_of(pool).requested;
        if (registered() > asked + asked / 100 * 3)
            fail_msg("%zu bytes in blocks of %zu lock %zu", asked, sizes[i], registered());
        destroy(pool);
    }
}

/* A loader with a few batches in flight, whose sizes go from `least` to `most`. */
static void expect_bounded_cache(size_t least, size_t most, bool rising)
{
    char *batches[2] = {0};
    const size_t rounds = 200;
    uint64_t seed = 7;
    moor_pool *pool = pinned_pool(0, 0, PLAIN);
    for (size_t i = 0; i < rounds; i++) {
        char **batch = &batches[i % MR_COUNT(batches)];
        size_t step = rising ? i : test_below(&seed, rounds);
        give_on(*batch, MOOR_STREAM_IDLE);
        *batch = take_on(pool, least + (most - least) / rounds * step, MOOR_STREAM_IDLE);
    }
    assert_in_range(registered(), 0, 4 * MR_COUNT(batches) * most);
    destroy(pool);
}

TEST(changing_sizes_do_not_bloat_the_cache)
{
    spare_the_ram();
    expect_bounded_cache(MIB, 8 * MIB, true);
    expect_bounded_cache(4 * MIB, 100 * MIB, true);
    expect_bounded_cache(30 * MIB, 34 * MIB, false);
}

/* ThreadSanitizer takes as much RAM again for what is touched. */
#ifdef __SANITIZE_THREAD__
#define CAP (64 * MIB)
#else
#define CAP (256 * MIB)
#endif

TEST(freed_memory_goes_back_to_the_system)
{
    moor_pool *pool = pool_with((moor_pool_options){.kind = MOOR_PINNED, .cache_limit = CAP});
    size_t start = machine_resident();
    char *large = take(pool, 4 * CAP);
    char *small = take(pool, CAP / 2);
    assert_true(machine_resident() >= start + 4 * CAP);
    give_on(small, MOOR_STREAM_IDLE);
    give_on(large, MOOR_STREAM_IDLE);
    assert_true(registered() <= CAP);
    assert_true(machine_resident() <= start + 2 * CAP);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(registered(), 0);
    assert_int_equal(stats_of(pool).locked, 0);
    assert_true(machine_resident() <= start + 16 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(sizes_are_not_rounded_to_powers_of_two),
        PINS(many_awkward_blocks_waste_under_three_percent),
        PINS(changing_sizes_do_not_bloat_the_cache),
        PINS(freed_memory_goes_back_to_the_system),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
