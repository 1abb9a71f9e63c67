/* Memory that belongs to graphs, and what may happen beside a capture. */
#include "heap/fixture.h"

#include <pthread.h>

#define BLOCK (64 * MR_MIB)

static void open_busy(void **state, size_t limit)
{
    world_open((world_options){.sim = {.busy = true}, .policy = policy_of(state), .limit = limit});
}

static moor_pool *new_private_pool(void)
{
    moor_pool *pool;
    assert_ok(moor_private_pool_create(world.pool, &pool));
    return pool;
}

/* A graph that writes and checks a block, which it frees again. */
static mr_sim_graph *capture_scratch(lane on, moor_pool *private_pool, size_t size)
{
    capture_begin(on, private_pool);
    block_free(block_new(size, on), on);
    return capture_end(on);
}

static void assert_refused(size_t size, lane on)
{
    block none;
    assert_status(block_try(size, on, &none), MOOR_ERR_OUT_OF_MEMORY);
}

static void a_private_pool_is_lent_to_nobody_until_its_last_release(void **state)
{
    open_busy(state, 2 * BLOCK);
    lane a = lane_attached(0);
    lane replay = lane_raw();
    moor_pool *pool = new_private_pool();
    mr_sim_graph *graph = capture_scratch(a, pool, BLOCK);
    assert_ok(moor_private_pool_retain(pool));
    for (int holds = 2; holds > 0; holds--) {
        world_sync();
        assert_ok(moor_pool_trim(world.pool, 0));
        assert_in_range(stats_of(pool).reserved, BLOCK, 2 * BLOCK);
        assert_refused(2 * BLOCK, a);
        graph_launch(graph, replay);
        block_free(block_new(BLOCK / 2, a), a);
        assert_ok(moor_private_pool_release(pool));
    }
    /* The last launch is still queued, on a stream that the library has never seen. */
    mr_sim_graph_destroy(world.sim, graph);
    block_free(block_new(2 * BLOCK, a), a);
    world_assert_empties();
    world_finish();
}

static void a_released_pool_waits_for_a_stalled_launch(void **state)
{
    open_busy(state, BLOCK);
    assert_ok(moor_set_captures_announced(world.context, 1));
    lane a = lane_attached(0);
    lane replay = lane_raw();
    moor_pool *pool = new_private_pool();
    mr_sim_graph *graph = capture_scratch(a, pool, BLOCK);
    lane_stall(replay);
    graph_launch(graph, replay);
    mr_sim_graph_destroy(world.sim, graph);
    assert_ok(moor_private_pool_release(pool));
    assert_refused(BLOCK, a);
    mr_sim_resume_all(world.sim);
    block_free(block_new(BLOCK, a), a);
    world_finish();
}

static void graphs_share_a_private_pool(void **state)
{
    mr_sim_graph *graphs[4];
    open_busy(state, BLOCK);
    lane a = lane_attached(0);
    moor_pool *pool = new_private_pool();
    for (size_t i = 0; i < MR_COUNT(graphs); i++)
        graphs[i] = capture_scratch(a, pool, BLOCK - i * MR_MIB);
    for (size_t i = 0; i < 3 * MR_COUNT(graphs); i++)
        graph_launch(graphs[i % MR_COUNT(graphs)], a);
    assert_int_equal(stats_of(pool).allocations, MR_COUNT(graphs));
    assert_ok(moor_private_pool_release(pool));
    world_assert_empties();
    world_finish();
}

static void a_live_block_outlasts_its_private_pool(void **state)
{
    open_busy(state, 2 * BLOCK);
    lane a = lane_attached(0);
    lane b = lane_attached(0);
    moor_pool *pool = new_private_pool();
    capture_begin(a, pool);
    block output = block_new(BLOCK, a);
    block_free(block_new(BLOCK, a), a);
    graph_launch(capture_end(a), a);
    assert_ok(moor_private_pool_release(pool));
    block_free(block_new(BLOCK, b), b);
    assert_ok(moor_pool_trim(world.pool, 0));
    block_free(output, a);
    world_assert_empties();
    world_finish();
}

static void an_older_block_freed_under_capture_stays_with_the_graph(void **state)
{
    for (int raw = 0; raw < 2; raw++) {
        open_busy(state, BLOCK);
        lane a = raw ? lane_raw() : lane_attached(0);
        moor_pool *pool = raw ? NULL : new_private_pool();
        block input = block_new(BLOCK, a);
        capture_begin(a, pool);
        block_free(input, a);
        mr_sim_graph *graph = capture_end(a);
        for (int launch = 0; launch < 2; launch++) {
            world_sync();
            assert_refused(BLOCK, a);
            assert_ok(moor_pool_trim(world.pool, 0));
            graph_launch(graph, a);
        }
        mr_sim_graph_destroy(world.sim, graph);
        if (raw)
            world_sync();
        else
            assert_ok(moor_private_pool_release(pool));
        block_free(block_new(BLOCK, a), a);
        world_assert_empties();
        world_finish();
    }
}

static void joined_streams_do_not_race_in_the_graph(void **state)
{
    open_busy(state, 8 * BLOCK);
    lane a = lane_attached(0);
    lane b = lane_attached(0);
    moor_pool *pool = new_private_pool();
    assert_ok(moor_capture_begin(b.stream, pool));
    capture_begin(a, pool);
    block declared = block_new(BLOCK, a);
    block handed_over = block_new(BLOCK, a);
    lane_follow(b, a);
    block_check(declared, b);
    assert_ok(moor_use(world.context, declared.pointer, b.stream));
    block_free(declared, a);
    block_free(handed_over, b);
    block_free(block_new(BLOCK, a), a);
    block_free(block_new(BLOCK, b), b);
    lane_follow(a, b);
    mr_sim_graph *graph = capture_end(a);
    assert_ok(moor_capture_end(b.stream));
    graph_launch(graph, b);
    graph_launch(graph, b);
    assert_ok(moor_private_pool_release(pool));
    world_assert_empties();
    world_finish();
}

static void a_raw_capture_keeps_its_memory_until_the_graph_is_gone(void **state)
{
    open_busy(state, BLOCK);
    lane a = lane_raw();
    lane b = lane_attached(0);
    mr_sim_graph *graph = capture_scratch(a, NULL, BLOCK);
    assert_refused(BLOCK, a);
    assert_ok(moor_pool_trim(world.pool, 0));
    assert_status(moor_pool_destroy(world.pool, MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);
    lane_stall(a);
    graph_launch(graph, a);
    mr_sim_graph_destroy(world.sim, graph);
    assert_refused(BLOCK, b);
    rig_assert_clean(&world.rig);
    block_free(block_new(BLOCK, b), b);
    world_assert_empties();
    world_finish();
}

static void a_graph_may_outlive_the_context(void **state)
{
    open_busy(state, BLOCK);
    mr_sim_graph *graph = capture_scratch(lane_raw(), NULL, BLOCK);
    assert_ok(moor_close(world.context));
    world.context = NULL;
    mr_sim_graph_destroy(world.sim, graph);
    world_finish();
}

static void reach_the_limit_under_capture(void **state, bool raw)
{
    open_busy(state, 4 * BLOCK);
    lane a = raw ? lane_raw() : lane_attached(0);
    lane b = lane_attached(0);
    lane gone = lane_raw();
    moor_pool *pool = raw ? NULL : new_private_pool();
    block held[] = {block_new(BLOCK, a), block_new(BLOCK, a), block_new(BLOCK, b),
                    block_new(BLOCK, gone)};
    lane_destroy(gone);
    lane_follow(b, a);
    block_free(held[0], a);
    block_free(held[1], b);
    block_free(held[2], b);
    assert_ok(moor_free(world.context, held[3].pointer, b.stream));

    size_t count = 0;
    moor_status status = MOOR_OK;
    capture_begin(a, pool);
    while (count < MR_COUNT(held) && (status = block_try(BLOCK, a, &held[count])) == MOOR_OK)
        count++;
    if (status != MOOR_OK)
        assert_status(status, MOOR_ERR_OUT_OF_MEMORY);
    assert_int_not_equal(count, 0);
    assert_refused(4 * BLOCK, a);
    while (count != 0)
        block_free(held[--count], a);
    mr_sim_graph *graph = capture_end(a);
    graph_launch(graph, lane_raw());
    mr_sim_graph_destroy(world.sim, graph);
    if (raw)
        world_sync();
    else
        assert_ok(moor_private_pool_release(pool));
    world_assert_empties();
    world_finish();
}

static void the_limit_ruins_no_announced_capture(void **state)
{
    reach_the_limit_under_capture(state, false);
}

static void the_limit_ruins_no_raw_capture(void **state)
{
    reach_the_limit_under_capture(state, true);
}

/* The source's free may wait for the whole device. */
static void no_segment_is_freed_under_an_announced_capture(void **state)
{
    (void)state;
    world_open((world_options){.policy = MOOR_POLICY_SEGMENTED, .limit = 2 * BLOCK});
    lane a = lane_attached(0);
    block_free(block_new(BLOCK, a), a);
    world_sync();
    capture_begin(a, new_private_pool());
    assert_refused(2 * BLOCK, a);
    assert_int_equal(calls_of(MR_SIM_OP_FREE), 0);
    (void)capture_end(a);
    world_finish();
}

static void a_block_for_any_stream_is_freed_beside_a_raw_capture(void **state)
{
    block held = {.size = BLOCK};
    open_busy(state, 2 * BLOCK);
    lane a = lane_raw();
    lane b = lane_attached(0);
    assert_ok(moor_alloc(world.pool, BLOCK, MOOR_STREAM_UNKNOWN, &held.pointer));
    block_write(&held, b);
    capture_begin(a, NULL);
    block_free(block_new(BLOCK, a), a);
    block_free(held, b);
    mr_sim_graph_destroy(world.sim, capture_end(a));
    world_assert_empties();
    world_finish();
}

/* Nothing calls on the capture's handle again and its graph lives on, so the library cannot know
 * that it has ended. */
static void a_trim_reaches_past_an_old_raw_capture(void **state)
{
    open_busy(state, 2 * BLOCK);
    lane a = lane_raw();
    lane b = lane_attached(0);
    mr_sim_graph *graph = capture_scratch(a, NULL, BLOCK);
    lane_destroy(a);
    lane gone = PER_THREAD_LANE;
    block held = block_new(BLOCK, gone);
    assert_ok(moor_free(world.context, held.pointer, b.stream));
    assert_ok(moor_pool_trim(world.pool, 0));
    block_free(block_new(BLOCK, b), b);
    mr_sim_graph_destroy(world.sim, graph);
    world_finish();
}

static void a_small_graph_leaves_the_cache_to_others(void **state)
{
    block held[16];
    open_busy(state, MR_COUNT(held) * BLOCK);
    lane a = lane_attached(0);
    for (size_t i = 0; i < MR_COUNT(held); i++)
        held[i] = block_new(BLOCK, a);
    for (size_t i = 0; i < MR_COUNT(held); i++)
        block_free(held[i], a);
    world_sync();
    graph_launch(capture_scratch(a, new_private_pool(), MR_KIB), a);
    block_free(block_new(12 * BLOCK, a), a);
    world_finish();
}

static void a_failure_under_capture_leaves_the_cache_to_others(void **state)
{
    open_busy(state, 4 * BLOCK);
    lane a = lane_attached(0);
    block weights = block_new(BLOCK, a);
    block_free(block_new(3 * BLOCK, a), a);
    world_sync();
    capture_begin(a, new_private_pool());
    assert_refused(4 * BLOCK, a);
    (void)capture_end(a);
    block_free(block_new(3 * BLOCK, a), a);
    block_free(weights, a);
    world_finish();
}

static void *work_beside_the_capture(void *unused)
{
    lane own = lane_attached(0);
    for (int round = 0; round < 50; round++) {
        lane on = round % 2 == 0 ? own : PER_THREAD_LANE;
        block held = block_new(MR_MIB << round % 5, on);
        block_check(held, on);
        assert_ok(
            moor_free(world.context, held.pointer, round % 3 ? on.stream : MOOR_STREAM_UNKNOWN));
        assert_ok(moor_pool_trim(world.pool, 0));
    }
    lane_destroy(own);
    return unused;
}

static void another_thread_works_during_an_announced_capture(void **state)
{
    pthread_t thread;
    open_busy(state, 32 * BLOCK);
    lane a = lane_attached(0);
    moor_pool *pool = new_private_pool();
    block_free(block_new(BLOCK, a), a);
    block_free(block_new(BLOCK, LEGACY_LANE), LEGACY_LANE);
    capture_begin(a, pool);
    assert_int_equal(pthread_create(&thread, NULL, work_beside_the_capture, NULL), 0);
    for (size_t round = 1; round <= 50; round++)
        block_free(block_new(round * MR_MIB / 4, a), a);
    assert_int_equal(pthread_join(thread, NULL), 0);
    graph_launch(capture_end(a), a);
    assert_int_equal(calls_of(MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES), 0);
    assert_ok(moor_private_pool_release(pool));
    world_assert_empties();
    world_finish();
}

static void a_ruined_capture_gives_its_memory_back(void **state)
{
    mr_sim_graph *graph;
    open_busy(state, BLOCK);
    lane a = lane_attached(0);
    moor_pool *pool = new_private_pool();
    capture_begin(a, pool);
    block held = block_new(BLOCK, a);
    assert_status(mr_sim_sync_all(world.sim), MOOR_ERR_DRIVER);
    assert_status(mr_sim_capture_end(world.sim, 0, a.native, &graph), MOOR_ERR_DRIVER);
    mr_sim_clear_violations(world.sim);
    assert_ok(moor_capture_end(a.stream));
    assert_ok(moor_private_pool_release(pool));
    assert_ok(moor_free(world.context, held.pointer, a.stream));
    block_free(block_new(BLOCK, a), a);
    world_assert_empties();
    world_finish();
}

static void misuse_is_refused_and_changes_nothing(void **state)
{
    moor_pool *other;
    block none;
    open_busy(state, 2 * BLOCK);
    lane a = lane_attached(0);
    moor_pool *pool = new_private_pool();
    assert_ok(moor_pool_default(world.context, MOOR_PINNED, 0, &other));
    assert_status(moor_capture_end(a.stream), MOOR_ERR_INVALID);
    assert_status(moor_capture_begin(NULL, pool), MOOR_ERR_INVALID);
    assert_status(moor_capture_begin(lane_raw().stream, pool), MOOR_ERR_INVALID);
    assert_status(moor_capture_begin(a.stream, NULL), MOOR_ERR_INVALID);
    assert_status(moor_capture_begin(a.stream, world.pool), MOOR_ERR_INVALID);
    assert_status(moor_capture_begin(lane_attached(1).stream, pool), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_private_pool_create(pool, &other), MOOR_ERR_INVALID);
    assert_status(moor_private_pool_retain(world.pool), MOOR_ERR_INVALID);
    assert_status(moor_private_pool_release(world.pool), MOOR_ERR_INVALID);
    assert_status(moor_pool_destroy(world.pool, MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);

    capture_begin(a, pool);
    assert_status(moor_capture_begin(a.stream, pool), MOOR_ERR_BUSY);
    assert_status(moor_stream_detach(a.stream), MOOR_ERR_BUSY);
    assert_status(block_try_from(other, BLOCK, a, &none), MOOR_ERR_INVALID);
    block_free(block_new(BLOCK, a), a);
    graph_launch(capture_end(a), a);

    assert_ok(moor_private_pool_release(pool));
    assert_status(moor_private_pool_release(pool), MOOR_ERR_INVALID);
    assert_status(moor_private_pool_retain(pool), MOOR_ERR_INVALID);
    assert_status(moor_capture_begin(a.stream, pool), MOOR_ERR_INVALID);
    assert_status(block_try_from(pool, BLOCK, a, &none), MOOR_ERR_INVALID);
    world_assert_empties();
    assert_ok(moor_pool_destroy(world.pool, 0));
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TESTS(a_private_pool_is_lent_to_nobody_until_its_last_release),
        POLICY_TESTS(a_released_pool_waits_for_a_stalled_launch),
        POLICY_TESTS(graphs_share_a_private_pool),
        POLICY_TESTS(a_live_block_outlasts_its_private_pool),
        POLICY_TESTS(an_older_block_freed_under_capture_stays_with_the_graph),
        POLICY_TESTS(joined_streams_do_not_race_in_the_graph),
        POLICY_TESTS(a_raw_capture_keeps_its_memory_until_the_graph_is_gone),
        POLICY_TESTS(a_graph_may_outlive_the_context),
        POLICY_TESTS(the_limit_ruins_no_announced_capture),
        POLICY_TESTS(the_limit_ruins_no_raw_capture),
        WORLD_TEST(no_segment_is_freed_under_an_announced_capture),
        POLICY_TESTS(a_block_for_any_stream_is_freed_beside_a_raw_capture),
        GROWING_POLICY_TESTS(a_trim_reaches_past_an_old_raw_capture),
        POLICY_TESTS(a_small_graph_leaves_the_cache_to_others),
        POLICY_TESTS(a_failure_under_capture_leaves_the_cache_to_others),
        POLICY_TESTS(another_thread_works_during_an_announced_capture),
        POLICY_TESTS(a_ruined_capture_gives_its_memory_back),
        POLICY_TESTS(misuse_is_refused_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
