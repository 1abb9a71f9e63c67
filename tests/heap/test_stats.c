#include "support/scene.h"

typedef struct {
    char *base;
    size_t size;
} held;

/* Random calls on so many streams, counted by hand. */
static void count_along(moor_pool *pool, size_t stream_count, bool exact)
{
    moor_stream *streams[] = {new_stream(0), NULL, new_stream(0), MOOR_STREAM_IDLE};
    held blocks[48] = {0};
    moor_stats known = {0};
    uint64_t seed = stream_count;
    for (size_t step = 1; step <= 4000; step++) {
        held *b = &blocks[test_below(&seed, MR_COUNT(blocks))];
        moor_stream *stream = streams[test_below(&seed, stream_count)];
        if (b->base != NULL) {
            give_on(b->base, stream);
            known.blocks--;
            known.requested -= b->size;
            known.rounded -= mr_align_up(b->size, 256);
            b->base = NULL;
        } else {
            b->size = any_size(&seed, 25);
            b->base = take_on(pool, b->size, stream);
            known.blocks++;
            known.allocations++;
            known.requested += b->size;
            known.rounded += mr_align_up(b->size, 256);
        }
        if (step % 700 == 0)
            assert_ok(moor_pool_trim(pool, 0));
        if (step % 500 == 0) {
            assert_ok(moor_pool_reset_peaks(pool));
            mr_sim_reset_peaks(rig.sim);
            known.peak_requested = known.peak_rounded = 0;
        }
        known.peak_requested = mr_max(known.peak_requested, known.requested);
        known.peak_rounded = mr_max(known.peak_rounded, known.rounded);

        moor_stats stats = stats_of(pool);
        assert_int_equal(stats.blocks, known.blocks);
        assert_int_equal(stats.allocations, known.allocations);
        assert_int_equal(stats.requested, known.requested);
        assert_int_equal(stats.rounded, known.rounded);
        assert_int_equal(stats.reserved, physical(0));
        assert_int_equal(stats.cached, stats.reserved - known.rounded);
        assert_true(stats.pending <= stats.cached);
        assert_int_equal(stats.peak_reserved, mr_sim_count(rig.sim).peak_physical[0]);
        assert_in_range(stats.peak_requested, known.peak_requested,
                        exact ? known.peak_requested : stats.peak_reserved);
        assert_in_range(stats.peak_rounded, known.peak_rounded,
                        exact ? known.peak_rounded : stats.peak_reserved);
    }
}

TEST(every_figure_is_exact_on_one_stream)
{
    count_along(pool_of(policy), 1, true);
}

TEST(peaks_are_upper_bounds_across_streams)
{
    count_along(pool_of(policy), 4, false);
}

TEST(peaks_are_exact_across_streams_on_request)
{
    moor_pool *pool = pool_of(policy);
    assert_ok(moor_pool_exact_peaks(pool));
    count_along(pool, 4, true);
}

TEST(exact_peaks_start_from_what_is_live)
{
    moor_pool *pool = pool_of(policy);
    moor_stream *stream = new_stream(0);
    give(take(pool, MR_MIB));
    char *early = take(pool, 1000);
    take_on(pool, 500, stream);
    assert_ok(moor_pool_exact_peaks(pool));
    assert_int_equal(stats_of(pool).peak_requested, 1500);
    give(early);
    take_on(pool, 1001, stream);
    assert_int_equal(stats_of(pool).peak_requested, 1501);
}

TEST(pending_bytes_wait_for_queued_work)
{
    moor_pool *pool = pool_of(policy);
    moor_stream *other = new_stream(0);
    assert_ok(mr_sim_stall(rig.sim, 0, moor_stream_native(other)));
    give_on(take(pool, 1000), other);
    assert_int_equal(stats_of(pool).pending, 1024);
    assert_int_equal(stats_of(pool).cached, stats_of(pool).reserved);
    mr_sim_resume_all(rig.sim);
    finish_work();
    take(pool, 64 * MR_MIB);
    assert_int_equal(stats_of(pool).pending, 0);
}

TEST(a_pools_figures_include_its_private_pools)
{
    moor_pool *pool = pool_of(policy);
    moor_pool *graphs = NULL;
    assert_ok(moor_private_pool_create(pool, &graphs));
    take(pool, 100);
    char *block = take(graphs, 8 * MR_MIB);
    assert_int_equal(stats_of(graphs).requested, 8 * MR_MIB);
    assert_int_equal(stats_of(pool).requested, 8 * MR_MIB + 100);
    assert_int_equal(stats_of(pool).reserved, physical(0));
    give(block);
    assert_ok(moor_private_pool_release(graphs));
    finish_work();
    /* A new stream may take the private pool's arena over, and its history must stay. */
    take_on(pool, 100, new_stream(0));
    assert_int_equal(stats_of(pool).allocations, 3);
    assert_true(stats_of(pool).peak_requested >= 8 * MR_MIB + 100);
}

/* Statistics pass over the arenas that they have found unchanged. */
TEST(a_reset_reaches_the_peaks_of_many_quiet_streams)
{
    moor_pool *pool = pool_of(policy);
    moor_stream *streams[50];
    for (size_t i = 0; i < MR_COUNT(streams); i++)
        take_on(pool, 100, streams[i] = new_stream(0));
    for (size_t step = 1; step <= 3; step++) {
        size_t peak = 100 * MR_COUNT(streams);
        for (size_t i = 0; i < MR_COUNT(streams); i += step, peak += 1000)
            give_on(take_on(pool, 1000, streams[i]), streams[i]);
        for (int reading = 0; reading < 3; reading++)
            assert_int_equal(stats_of(pool).peak_requested, peak);
        assert_ok(moor_pool_reset_peaks(pool));
        assert_int_equal(stats_of(pool).peak_requested, 100 * MR_COUNT(streams));
        assert_int_equal(stats_of(pool).peak_rounded, 256 * MR_COUNT(streams));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(every_figure_is_exact_on_one_stream),
        ON_EACH_POLICY(peaks_are_upper_bounds_across_streams),
        ON_EACH_POLICY(peaks_are_exact_across_streams_on_request),
        ON_EACH_POLICY(exact_peaks_start_from_what_is_live),
        ON_EACH_POLICY(pending_bytes_wait_for_queued_work),
        ON_EACH_POLICY(a_pools_figures_include_its_private_pools),
        ON_GROWING(a_reset_reaches_the_peaks_of_many_quiet_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
