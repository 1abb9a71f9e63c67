/* Captures that nobody has announced: their memory is safe, and no call ruins them. */
#include "heap/fixture.h"

#include <moorage/copy.h>
#include <moorage/host.h>
#include <moorage/sleep.h>

#define BLOCK (64 * MR_MIB)

static void open_busy(void **state, size_t limit)
{
    world_open((world_options){.sim = {.busy = true}, .policy = policy_of(state), .limit = limit});
}

static size_t roomy(void **state)
{
    skip_unless(RIG_WATCHES_GRAPHS);
    return policy_of(state) == MOOR_POLICY_FIXED ? 16 * BLOCK : 0;
}

static void assert_launch_spares_a_new_block(mr_sim_graph *graph, lane on)
{
    block live = block_new(BLOCK, on);
    graph_launch(graph, on);
    block_free(live, on);
    mr_sim_graph_destroy(world.sim, graph);
    world_sync();
    world_assert_empties();
    world_finish();
}

static void an_attached_streams_graph_keeps_its_scratch_memory(void **state)
{
    open_busy(state, roomy(state));
    lane on = lane_attached(0);
    block_free(block_new(BLOCK, on), on);
    capture_begin(on, NULL);
    block_free(block_new(BLOCK, on), on);
    assert_launch_spares_a_new_block(capture_end_unannounced(on), on);
}

static void it_keeps_an_older_block_that_is_freed_in_it(void **state)
{
    open_busy(state, roomy(state));
    lane on = lane_attached(0);
    block older = block_new(BLOCK, on);
    capture_begin(on, NULL);
    block_write(&older, on);
    block_free(older, on);
    assert_launch_spares_a_new_block(capture_end_unannounced(on), on);
}

static void and_one_that_is_declared_in_it(void **state)
{
    open_busy(state, roomy(state));
    lane on = lane_attached(0);
    block older = block_new(BLOCK, LEGACY_LANE);
    lane_follow(on, LEGACY_LANE);
    capture_begin(on, NULL);
    block_write(&older, on);
    assert_ok(moor_use(world.context, older.pointer, on.stream));
    mr_sim_graph *graph = capture_end_unannounced(on);
    assert_ok(moor_free(world.context, older.pointer, NULL));
    world_sync();
    block live = block_new(BLOCK, LEGACY_LANE);
    lane_follow(on, LEGACY_LANE);
    graph_launch(graph, on);
    block_check(live, on);
    world_finish();
}

static void and_one_that_is_freed_on_another_stream_meanwhile(void **state)
{
    for (int declared = 0; declared < 2; declared++) {
        open_busy(state, roomy(state));
        lane on = lane_attached(0);
        lane other = lane_attached(0);
        lane owner = declared ? other : on;
        block older = block_new(BLOCK, owner);
        assert_ok(moor_use(world.context, older.pointer, on.stream));
        world_sync();
        capture_begin(on, NULL);
        block_write(&older, on);
        assert_ok(moor_free(world.context, older.pointer, other.stream));
        mr_sim_graph *graph = capture_end_unannounced(on);
        world_sync();
        block live = block_new(BLOCK, owner);
        lane_follow(on, owner);
        graph_launch(graph, on);
        block_check(live, on);
        world_finish();
    }
}

static void a_promise_for_one_stream_leaves_the_others_safe(void **state)
{
    open_busy(state, roomy(state));
    lane promised = lane_attached(0);
    lane on = lane_attached(0);
    assert_ok(moor_stream_set_captures_announced(promised.stream, 1));
    block_free(block_new(MR_MIB, promised), promised);
    assert_int_equal(calls_of(MR_SIM_OP_STREAM_CAPTURING), 0);
    block_free(block_new(BLOCK, on), on);
    capture_begin(on, NULL);
    block_free(block_new(BLOCK, on), on);
    assert_launch_spares_a_new_block(capture_end_unannounced(on), on);
}

static void an_announcement_for_the_device_covers_only_private_pools(void **state)
{
    open_busy(state, roomy(state));
    lane on = lane_attached(0);
    block_free(block_new(BLOCK, on), on);
    assert_ok(moor_device_capture_begin(world.context, 0));
    capture_begin(on, NULL);
    block_free(block_new(BLOCK, on), on);
    mr_sim_graph *graph = capture_end_unannounced(on);
    assert_ok(moor_device_capture_end(world.context, 0));
    assert_launch_spares_a_new_block(graph, on);
}

static void a_promise_can_be_taken_back(void **state)
{
    open_busy(state, roomy(state));
    assert_ok(moor_set_captures_announced(world.context, 1));
    lane on = lane_attached(0);
    block_free(block_new(BLOCK, on), on);
    assert_int_equal(calls_of(MR_SIM_OP_STREAM_CAPTURING), 0);
    assert_ok(moor_set_captures_announced(world.context, 0));
    capture_begin(on, NULL);
    block_free(block_new(BLOCK, on), on);
    assert_launch_spares_a_new_block(capture_end_unannounced(on), on);
}

/* ---- Calls beside a capture that none of them sees ---- */

static void lend_and_drop(lane on)
{
    block lent = block_new(BLOCK, on);
    assert_ok(moor_use(world.context, lent.pointer, MOOR_STREAM_UNKNOWN));
    block_free(lent, on);
}

static void free_for_any_stream(lane on)
{
    assert_ok(moor_free(world.context, block_new(BLOCK, on).pointer, MOOR_STREAM_UNKNOWN));
}

static void free_after_a_raw_stream_is_gone(lane on)
{
    lane gone = lane_raw();
    block held = block_new(BLOCK, gone);
    lane_follow(on, gone);
    lane_destroy(gone);
    block_free(held, on);
}

static void use_a_private_pool(lane on)
{
    moor_pool *pool;
    block held;
    assert_ok(moor_private_pool_create(world.pool, &pool));
    assert_ok(block_try_from(pool, BLOCK, on, &held));
    block_free(held, on);
    assert_ok(moor_private_pool_release(pool));
}

static void (*const leavers[])(lane) = {lend_and_drop, free_for_any_stream,
                                        free_after_a_raw_stream_is_gone, use_a_private_pool};

static void repeat_beside_a_capture(void **state, size_t limit, size_t most)
{
    skip_unless(RIG_SYNCS_BESIDE_CAPTURES);
    for (size_t i = 0; i < MR_COUNT(leavers); i++) {
        open_busy(state, limit);
        lane unseen = lane_raw();
        lane on = lane_attached(0);
        capture_begin(unseen, NULL);
        for (int round = 0; round < 40; round++)
            leavers[i](on);
        assert_in_range(stats_of(world.pool).peak_reserved, BLOCK, most);
        world_assert_empties();
        mr_sim_graph_destroy(world.sim, capture_end(unseen));
        world_finish();
    }
}

static void memory_that_no_fence_covers_stays_bounded(void **state)
{
    repeat_beside_a_capture(state, 0, 5 * BLOCK);
}

static void and_comes_back_at_the_limit(void **state)
{
    repeat_beside_a_capture(state, BLOCK, BLOCK);
}

static void a_raw_handle_overrides_the_promise(void **state)
{
    skip_unless(RIG_NEVER_WAITS);
    open_busy(state, BLOCK);
    assert_ok(moor_set_captures_announced(world.context, 1));
    lend_and_drop(LEGACY_LANE);
    assert_int_equal(calls_of(MR_SIM_OP_EVENT_RECORD_DEVICE), 1);
    lane theirs = lane_raw();
    block_free(block_new(BLOCK, theirs), theirs);
    capture_begin(theirs, NULL);
    lend_and_drop(LEGACY_LANE);
    lend_and_drop(LEGACY_LANE);
    mr_sim_graph_destroy(world.sim, capture_end(theirs));
    world_finish();
}

static void calls_that_wait_for_the_device_spare_it(void **state)
{
    static _Alignas(65536) char own[65536];
    moor_pool *other;
    moor_sparse *sparse;
    (void)state;
    skip_unless(RIG_SYNCS_BESIDE_CAPTURES && RIG_MAPS_FOR_PEERS);
    world_open((world_options){.sim = {.busy = true}, .policy = MOOR_POLICY_PAGED});
    lane unseen = lane_raw();
    block kept = block_new(MR_MIB, LEGACY_LANE);
    capture_begin(unseen, NULL);

    assert_ok(moor_fill(world.context, kept.pointer, 1, kept.size));
    assert_ok(moor_host_register(world.context, own, sizeof own, 0, NULL));
    assert_ok(moor_host_unregister(world.context, own, sizeof own));
    assert_ok(moor_pool_grant(world.pool, 1));
    assert_ok(moor_pool_revoke(world.pool, 1));
    assert_ok(moor_sparse_create(world.pool, BLOCK, 0, &sparse));
    assert_ok(moor_sparse_commit(sparse, 0, BLOCK));
    assert_ok(moor_sparse_release(sparse, 0, BLOCK, MOOR_STREAM_UNKNOWN));
    assert_ok(moor_sparse_destroy(sparse));
    assert_ok(moor_pool_tag(world.pool, "all"));
    assert_ok(moor_sleep(world.context, "all", MOOR_SLEEP_DROP));
    assert_ok(moor_wake(world.context, "all"));
    assert_ok(moor_pool_create(
        world.context, &(moor_pool_options){sizeof(moor_pool_options), .size = BLOCK}, &other));
    assert_ok(moor_pool_destroy(other, 0));
    assert_ok(moor_pool_destroy(world.pool, MOOR_DESTROY_FORCE));

    mr_sim_graph_destroy(world.sim, capture_end(unseen));
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TESTS(an_attached_streams_graph_keeps_its_scratch_memory),
        POLICY_TESTS(it_keeps_an_older_block_that_is_freed_in_it),
        POLICY_TESTS(and_one_that_is_declared_in_it),
        POLICY_TESTS(and_one_that_is_freed_on_another_stream_meanwhile),
        POLICY_TESTS(a_promise_for_one_stream_leaves_the_others_safe),
        POLICY_TESTS(an_announcement_for_the_device_covers_only_private_pools),
        POLICY_TESTS(a_promise_can_be_taken_back),
        GROWING_POLICY_TESTS(memory_that_no_fence_covers_stays_bounded),
        POLICY_TESTS(and_comes_back_at_the_limit),
        POLICY_TESTS(a_raw_handle_overrides_the_promise),
        WORLD_TEST(calls_that_wait_for_the_device_spare_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
