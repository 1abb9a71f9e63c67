/* When fences are recorded and waited for, and when they must not be. */
#include "heap/fixture.h"

#define BLOCK (64 * MR_MIB)

static void open_busy(void **state, size_t limit, size_t slack)
{
    world_open((world_options){
        .sim = {.busy = true}, .policy = policy_of(state), .limit = limit, .slack = slack});
}

static void rendezvous(lane on)
{
    assert_ok(mr_sim_rendezvous(world.sim, on.device, on.native, 1));
}

/* The first half of a collective is queued on `a`. Had `b` been made to wait for it, the second
 * half would never start. */
static void allocate_inside_a_collective(lane b)
{
    block second;
    moor_status status = block_try(BLOCK, b, &second);
    if (status != MOOR_OK)
        assert_status(status, MOOR_ERR_OUT_OF_MEMORY);
    rendezvous(b);
    rig_assert_clean(&world.rig);
    if (status != MOOR_OK)
        second = block_new(BLOCK, b);
    block_free(second, b);
    world_finish();
}

static void no_stream_waits_for_a_late_fence(void **state)
{
    open_busy(state, BLOCK, 1);
    lane a = lane_attached(0);
    /* With no second stream yet, this free has no reason to record a fence. */
    block_free(block_new(BLOCK, a), a);
    rendezvous(a);
    allocate_inside_a_collective(lane_attached(0));
}

static void no_stream_waits_for_a_collective_queued_before_a_detach(void **state)
{
    open_busy(state, BLOCK, 1);
    lane a = lane_attached(0);
    block_free(block_new(BLOCK, a), a);
    rendezvous(a);
    lane_destroy(a);
    allocate_inside_a_collective(lane_attached(0));
}

static void no_stream_waits_for_a_collective_queued_before_a_capture(void **state)
{
    moor_pool *graphs;
    open_busy(state, BLOCK, 1);
    lane a = lane_attached(0);
    block_free(block_new(BLOCK, a), a);
    rendezvous(a);
    assert_ok(moor_private_pool_create(world.pool, &graphs));
    assert_ok(moor_capture_begin(a.stream, graphs));
    assert_ok(moor_capture_end(a.stream));
    assert_ok(moor_private_pool_release(graphs));
    allocate_inside_a_collective(lane_attached(0));
}

/* The later free's fence covers the collective, so this is the program that needs never-wait. */
static void never_wait_is_safe_with_a_collective_queued_before_a_later_free(void **state)
{
    open_busy(state, BLOCK + 2 * MR_MIB, MOOR_SLACK_NEVER_WAIT);
    lane a = lane_attached(0);
    block first = block_new(BLOCK, a);
    block small = block_new(MR_KIB, a);
    block_free(first, a);
    rendezvous(a);
    lane b = lane_attached(0);
    block_free(small, a);
    allocate_inside_a_collective(b);
}

static void an_eager_fence_lends_memory_inside_a_collective(void **state)
{
    open_busy(state, BLOCK, 1);
    lane a = lane_attached(0);
    lane b = lane_attached(0);
    block_free(block_new(BLOCK, a), a);
    rendezvous(a);
    block_free(block_new(BLOCK, b), b);
    rendezvous(b);
    assert_int_equal(mr_sim_count(world.sim).host_waits, 0);
    world_finish();
}

static void a_quiet_stream_strands_no_pages(void **state)
{
    for (int type = 0; type < 3; type++) {
        world_open((world_options){.policy = policy_of(state)});
        lane a = type == 0 ? lane_attached(0) : type == 1 ? lane_raw() : LEGACY_LANE;
        block_free(block_new(BLOCK, a), a);
        size_t before = stats_of(world.pool).reserved;
        world_sync();
        lane b = lane_attached(0);
        block_free(block_new(BLOCK, b), b);
        assert_int_equal(stats_of(world.pool).reserved, before);
        assert_int_equal(mr_sim_count(world.sim).host_waits, 0);
        world_finish();
    }
}

/* The block's last work is on a stream that vanished without a word, and so has no fence. */
static void memory_behind_a_destroyed_raw_stream_comes_back(void **state)
{
    open_busy(state, BLOCK, 0);
    lane b = lane_attached(0);
    lane gone = lane_raw();
    block held = block_new(BLOCK, gone);
    lane_destroy(gone);
    assert_ok(moor_free(world.context, held.pointer, b.stream));
    block_free(block_new(BLOCK, b), b);
    world_assert_empties();
    world_finish();
}

static void never_wait_adds_no_wait(void **state)
{
    open_busy(state, 2 * BLOCK, MOOR_SLACK_NEVER_WAIT);
    lane lanes[] = {lane_attached(0), lane_attached(0), lane_raw()};
    for (size_t turn = 0; turn < 30; turn++) {
        block held = block_new(2 * BLOCK, lanes[turn % 3]);
        lane_follow(lanes[turn % 2], lanes[turn % 3]);
        block_free(held, lanes[turn % 2]);
    }
    assert_int_equal(calls_of(MR_SIM_OP_STREAM_WAIT), 0);
    assert_int_not_equal(stats_of(world.pool).host_waits, 0);
    world_finish();
}

static uint64_t waits_with_blocks_in_use(void **state, size_t count, bool freed_elsewhere)
{
    block held[8];
    open_busy(state, 0, 4 * BLOCK + BLOCK / 2);
    lane a = lane_attached(0);
    lane b = lane_attached(0);
    for (size_t i = 0; i < count; i++)
        held[i] = block_new(BLOCK, freed_elsewhere ? b : a);
    lane_follow(a, b);
    for (size_t i = 0; i < count; i++)
        block_free(held[i], a);
    block_free(block_new(BLOCK, b), b);
    uint64_t waits = calls_of(MR_SIM_OP_STREAM_WAIT);
    world_finish();
    return waits;
}

static void streams_wait_only_past_the_slack(void **state)
{
    for (int freed_elsewhere = 0; freed_elsewhere < 2; freed_elsewhere++) {
        assert_int_equal(waits_with_blocks_in_use(state, 4, freed_elsewhere), 0);
        assert_int_not_equal(waits_with_blocks_in_use(state, 6, freed_elsewhere), 0);
    }
}

/* A stream keeps a bounded number of fences, so some of these share one. */
static void many_unfinished_fences_keep_their_order(void **state)
{
    block held[200];
    open_busy(state, MR_COUNT(held) * BLOCK, 1);
    lane a = lane_attached(0);
    lane b = lane_attached(0);
    lane_stall(a);
    for (size_t i = 0; i < MR_COUNT(held); i++)
        held[i] = block_new(BLOCK, a);
    for (size_t i = 0; i < MR_COUNT(held); i++)
        block_free(held[i], a);
    assert_in_range(mr_sim_count(world.sim).events, 1, MR_COUNT(held) / 2);
    for (size_t i = 0; i < MR_COUNT(held) * 9 / 10; i++)
        held[i] = block_new(BLOCK, b);
    for (size_t i = 0; i < MR_COUNT(held) * 9 / 10; i++)
        block_free(held[i], b);
    assert_int_equal(mr_sim_count(world.sim).host_waits, 0);
    world_finish();
}

static void a_stall_gives_errors_and_no_hang(void **state)
{
    block second;
    open_busy(state, BLOCK, MOOR_SLACK_NEVER_WAIT);
    lane a = lane_attached(0);
    lane b = lane_attached(0);
    lane_stall(a);
    block_free(block_new(BLOCK, a), a);
    assert_status(block_try(BLOCK, b, &second), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(moor_pool_trim(world.pool, 0), MOOR_ERR_BUSY);
    mr_sim_resume_all(world.sim);
    block_free(block_new(BLOCK, b), b);
    world_assert_empties();
    world_finish();
}

/* More streams stand in the way than one round of waiting covers. */
static void memory_behind_many_streams_comes_back(void **state)
{
    lane lanes[300];
    block held[MR_COUNT(lanes)];
    size_t limit = MR_COUNT(lanes) * BLOCK;
    open_busy(state, limit, MOOR_SLACK_NEVER_WAIT);
    lane a = lane_attached(0);
    for (size_t i = 0; i < MR_COUNT(lanes); i++) {
        lanes[i] = lane_attached(0);
        held[i] = block_new(BLOCK, a);
    }
    for (size_t i = 0; i < MR_COUNT(lanes); i++) {
        lane_follow(lanes[i], a);
        block_free(held[i], lanes[i]);
    }
    block_free(block_new(limit, a), a);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TESTS(no_stream_waits_for_a_late_fence),
        POLICY_TESTS(no_stream_waits_for_a_collective_queued_before_a_detach),
        POLICY_TESTS(no_stream_waits_for_a_collective_queued_before_a_capture),
        POLICY_TESTS(never_wait_is_safe_with_a_collective_queued_before_a_later_free),
        POLICY_TESTS(an_eager_fence_lends_memory_inside_a_collective),
        GROWING_POLICY_TESTS(a_quiet_stream_strands_no_pages),
        POLICY_TESTS(memory_behind_a_destroyed_raw_stream_comes_back),
        POLICY_TESTS(never_wait_adds_no_wait),
        GROWING_POLICY_TESTS(streams_wait_only_past_the_slack),
        POLICY_TESTS(many_unfinished_fences_keep_their_order),
        GROWING_POLICY_TESTS(a_stall_gives_errors_and_no_hang),
        POLICY_TESTS(memory_behind_many_streams_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
