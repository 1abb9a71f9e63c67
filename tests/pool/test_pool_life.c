/* Destroying pools and closing contexts. */
#include "support/scene.h"

TEST(a_pool_with_a_live_block_goes_only_by_force)
{
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    moor_pool *pool = pool_of(policy);
    moor_stream *stream = new_stream(0);
    char *block = take_on(pool, 8 * MR_MIB, stream);
    stamp(stream, block, 8 * MR_MIB, 1);
    give_on(take(pool, 100), stream);
    assert_status(moor_pool_destroy(pool, 0), MOOR_ERR_BUSY);
    assert_ptr_equal(info_of(block).pool, pool);
    expect(stream, block, 8 * MR_MIB, 1);
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    assert_int_equal(physical(0), 0);
    assert_status(moor_free(ctx, block, stream), MOOR_ERR_UNKNOWN_POINTER);
}

TEST(no_force_removes_a_pool_from_under_another)
{
    moor_pool *pool = pool_of(policy);
    moor_pool *graphs = NULL;
    char *block = take(pool, 4096);
    moor_pool *inner = pool_with((moor_pool_options){.base = block, .size = 4096});
    assert_status(moor_pool_destroy(pool, MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);
    assert_status(moor_free(ctx, block, NULL), MOOR_ERR_BUSY);
    assert_ok(moor_pool_destroy(inner, 0));
    give(block);
    assert_ok(moor_private_pool_create(pool, &graphs));
    assert_status(moor_pool_destroy(pool, MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);
    assert_status(moor_pool_destroy(graphs, 0), MOOR_ERR_INVALID);
    assert_ok(moor_private_pool_release(graphs));
    assert_ok(moor_pool_destroy(pool, 0));
}

TEST(a_default_pool_is_not_destroyed)
{
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    assert_status(moor_pool_destroy(pool, MOOR_DESTROY_FORCE), MOOR_ERR_INVALID);
    assert_ptr_equal(info_of(take(pool, 1)).pool, pool);
}

/* Records are recycled from pool to pool, and streams remember them. */
TEST(a_new_pool_inherits_nothing_from_an_old_one)
{
    moor_stream *streams[] = {NULL, new_stream(0), MOOR_STREAM_IDLE};
    moor_pool *pools[40] = {0};
    uint64_t seed = 1;
    for (size_t step = 0; step < 600; step++) {
        moor_pool **pool = &pools[test_below(&seed, MR_COUNT(pools))];
        if (*pool != NULL)
            assert_ok(moor_pool_destroy(*pool, MOOR_DESTROY_FORCE));
        *pool = pool_of((moor_policy)(1 + test_below(&seed, 3)));
        for (size_t i = 0; i < MR_COUNT(streams); i++) {
            char *block = take_on(*pool, 100 + step, streams[i]);
            assert_ptr_equal(info_of(block).pool, *pool);
            assert_int_equal(info_of(block).label.id, 0);
            assert_ok(moor_annotate(ctx, block, &(moor_label){.id = 1}, MOOR_LABEL_ID));
        }
        assert_int_equal(stats_of(*pool).allocations, MR_COUNT(streams));
        assert_int_equal(stats_of(*pool).peak_requested, MR_COUNT(streams) * (100 + step));
    }
}

TEST(contexts_on_one_driver_know_nothing_of_each_other)
{
    moor_context *other = NULL;
    moor_pool *pool = NULL;
    char *own = take(default_pool(MOOR_DEVICE, 0), 100);
    assert_ok(mr_open_on(rig.backend, NULL, &other));
    assert_ok(moor_pool_default(other, MOOR_DEVICE, 0, &pool));
    void *theirs = take(pool, 100);
    assert_status(moor_free(ctx, theirs, NULL), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(moor_alloc(pool, 100, new_stream(0), &theirs), MOOR_ERR_INVALID);
    stamp(NULL, own, 100, 1);
    stamp(NULL, theirs, 100, 2);
    assert_ok(moor_close(other));
    expect(NULL, own, 100, 1);
    assert_int_equal(physical(0), PAGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(a_pool_with_a_live_block_goes_only_by_force),
        ON_EACH_POLICY(no_force_removes_a_pool_from_under_another),
        SCENE(a_default_pool_is_not_destroyed),
        SCENE(a_new_pool_inherits_nothing_from_an_old_one),
        SCENE(contexts_on_one_driver_know_nothing_of_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
