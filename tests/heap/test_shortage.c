/* A pool that is short of memory must find all that it has, and at a bearable cost. */
#include "heap/fixture.h"

#include <stdlib.h>

static void a_graph_gets_the_untouched_end_with_what_lies_before_it(void **state)
{
    moor_pool *private_pool;
    (void)state;
    world_open((world_options){.policy = MOOR_POLICY_FIXED, .limit = 100 * MR_MIB});
    lane on = lane_attached(0);
    block_free(block_new(60 * MR_MIB, on), on);
    world_sync();
    assert_ok(moor_private_pool_create(world.pool, &private_pool));
    capture_begin(on, private_pool);
    block_free(block_new(80 * MR_MIB, on), on);
    mr_sim_graph *graph = capture_end(on);
    graph_launch(graph, on);
    mr_sim_graph_destroy(world.sim, graph);
    assert_ok(moor_private_pool_release(private_pool));
    world_finish();
}

static void one_small_block_does_not_keep_a_segment_from_other_streams(void **state)
{
    size_t limit = 1024 * MR_MIB;
    (void)state;
    for (moor_kind kind = MOOR_DEVICE; kind <= MOOR_PINNED; kind++) {
        world_open((world_options){
            .sim = {.busy = true}, .kind = kind, .policy = MOOR_POLICY_SEGMENTED, .limit = limit});
        lane first = lane_attached(0);
        lane second = lane_attached(0);
        block_free(block_new(limit, first), first);
        block small = block_new(MR_KIB, first);
        block_free(block_new(limit / 2, second), second);
        block_free(block_new(limit - MR_MIB, first), first);
        block_free(small, first);
        world_assert_empties();
        world_finish();
    }
}

static void there_may_be_more_streams_than_pages(void **state)
{
    enum {
        STREAMS = 40
    };
    lane lanes[STREAMS];
    block held[STREAMS];
    world_open(
        (world_options){.sim = {.busy = true}, .policy = policy_of(state), .limit = 64 * MR_MIB});
    for (size_t i = 0; i < STREAMS; i++) {
        lanes[i] = lane_attached(0);
        block_free(block_new(MR_KIB, lanes[i]), lanes[i]);
        held[i] = block_new(MR_KIB, lanes[i]);
    }
    for (size_t i = 0; i < STREAMS; i++)
        block_free(held[i], lanes[i]);
    world_assert_empties();
    world_finish();
}

/* Stands for another thread, which gets to the memory first each time that the host waits. */
static struct {
    lane on[2];
    size_t wins;
    bool running;
} rival;

static void take_it_first(void *user, mr_sim_op op, int device)
{
    (void)user;
    (void)device;
    if (op != MR_SIM_OP_EVENT_DONE || rival.running || rival.wins == 20 ||
        stats_of(world.pool).host_waits == rival.wins)
        return;
    rival.running = true;
    lane on = rival.on[++rival.wins % 2];
    world_sync();
    block_free(block_new(8 * MR_MIB, on), on);
    rival.running = false;
}

static void a_waiter_that_is_overtaken_waits_again(void **state)
{
    (void)state;
    world_open((world_options){.sim = {.busy = true}, .kind = MOOR_PINNED, .limit = 8 * MR_MIB});
    lane on = lane_attached(0);
    rival.on[0] = lane_attached(0);
    rival.on[1] = lane_attached(0);
    rival.wins = 0;
    block_free(block_new(8 * MR_MIB, rival.on[0]), rival.on[0]);
    mr_sim_set_hook(world.sim, take_it_first, NULL);
    block_free(block_new(8 * MR_MIB, on), on);
    mr_sim_set_hook(world.sim, NULL, NULL);
    assert_int_equal(rival.wins, 20);
    world_finish();
}

static void one_wait_frees_all_the_pending_blocks_that_it_covers(void **state)
{
    size_t size = 4 * MR_KIB;
    size_t count = 4096;
    block *held = calloc(count, sizeof *held);
    assert_non_null(held);
    world_open((world_options){
        .sim = {.busy = true}, .policy = policy_of(state), .limit = count * size, .slack = 1});
    lane producer = lane_attached(0);
    lane consumer = lane_attached(0);
    for (size_t i = 0; i < count; i++)
        held[i] = block_new(size, producer);
    lane_follow(consumer, producer);
    for (size_t i = 0; i < count; i++)
        block_free(held[i], consumer);
    for (size_t i = 0; i < count; i++)
        held[i] = block_new(size, producer);
    assert_in_range(stats_of(world.pool).stream_waits, 1, 64);
    assert_int_equal(stats_of(world.pool).host_waits, 0);
    free(held);
    world_finish();
}

static void numbers_rise_on_a_stream_that_changes_arenas(void **state)
{
    enum {
        STREAMS = 100
    };
    lane lanes[STREAMS];
    uint64_t last[STREAMS] = {0};
    (void)state;
    world_open((world_options){0});
    for (size_t i = 0; i < STREAMS; i++)
        lanes[i] = lane_raw();
    for (size_t step = 0; step < 3 * STREAMS; step += 2) {
        block held[2];
        for (size_t k = 0; k < 2; k++) {
            size_t i = (step + k + step / STREAMS) % STREAMS;
            moor_info info = MOOR_INFO_INIT;
            held[k] = block_new(MR_KIB, lanes[i]);
            assert_ok(moor_lookup(world.context, held[k].pointer, 1, &info));
            assert_true(info.sequence > last[i]);
            last[i] = info.sequence;
        }
        for (size_t k = 0; k < 2; k++)
            block_free(held[k], lanes[(step + k + step / STREAMS) % STREAMS]);
        world_sync();
    }
    world_finish();
}

static const mr_backend_ops *real_ops;
static uint64_t timeout_spent;

static moor_status counting_event_done(mr_backend *backend, int device, mr_event event,
                                       unsigned timeout_ms, bool *done)
{
    moor_status status = real_ops->event_done(backend, device, event, timeout_ms, done);
    if (status == MOOR_OK && !*done)
        timeout_spent += timeout_ms;
    return status;
}

static void a_stalled_stream_does_not_hold_up_memory_behind_another(void **state)
{
    (void)state;
    world_open((world_options){.sim = {.busy = true}, .kind = MOOR_PINNED, .limit = 16 * MR_MIB});
    lane moving = lane_attached(0);
    lane stalled = lane_attached(0);
    block early = block_new(8 * MR_MIB, moving);
    block late = block_new(8 * MR_MIB, stalled);
    lane_stall(stalled);
    block_free(early, moving);
    block_free(late, stalled);

    real_ops = world.rig.backend->ops;
    mr_backend_ops counting = *real_ops;
    counting.event_done = counting_event_done;
    world.rig.backend->ops = &counting;
    block again;
    moor_status status = block_try(8 * MR_MIB, moving, &again);
    world.rig.backend->ops = real_ops;
    assert_ok(status);
    assert_in_range(timeout_spent, 0, 5000);
    world_finish();
}

static void a_failed_device_is_not_called_out_of_memory(void **state)
{
    block again;
    world_open((world_options){.sim = {.busy = true},
                               .policy = policy_of(state),
                               .limit = 8 * MR_MIB,
                               .slack = MOOR_SLACK_NEVER_WAIT});
    lane first = lane_attached(0);
    lane second = lane_attached(0);
    block_free(block_new(8 * MR_MIB, first), first);
    mr_sim_fail_all(world.sim, MR_SIM_ONLY(MR_SIM_OP_EVENT_DONE), MOOR_ERR_DRIVER);
    assert_status(block_try(8 * MR_MIB, second, &again), MOOR_ERR_DRIVER);
    if (policy_of(state) != MOOR_POLICY_FIXED)
        assert_status(moor_pool_trim(world.pool, 0), MOOR_ERR_DRIVER);
    mr_sim_fail_all(world.sim, 0, MOOR_OK);
    block_free(block_new(8 * MR_MIB, second), second);
    world_finish();
}

/* HIP reports a shortage only when a page is mapped. */
static void a_refused_mapping_trims_the_other_pools(void **state)
{
    static const mr_sim_op ops[] = {MR_SIM_OP_RESERVE, MR_SIM_OP_MAP, MR_SIM_OP_SET_ACCESS};
    (void)state;
    for (size_t i = 0; i < MR_COUNT(ops); i++) {
        moor_pool *other;
        block held;
        world_open((world_options){.policy = MOOR_POLICY_PAGED});
        assert_ok(moor_pool_default(world.context, MOOR_DEVICE, 0, &other));
        assert_ok(block_try_from(other, MR_MIB, LEGACY_LANE, &held));
        block_free(held, LEGACY_LANE);
        mr_sim_fail_all(world.sim, MR_SIM_ONLY(ops[i]), MOOR_ERR_OUT_OF_MEMORY);
        assert_status(block_try(MR_MIB, LEGACY_LANE, &held), MOOR_ERR_OUT_OF_MEMORY);
        assert_int_equal(stats_of(other).reserved, 0);
        world_finish();
    }
}

static int from_the_driver(void *user, void **pointer, size_t size)
{
    mr_backend *backend = user;
    mr_memory memory = {.kind = MOOR_DEVICE};
    return backend->ops->alloc(backend, 0, memory, size, (uintptr_t *)pointer) != MOOR_OK;
}

static int to_the_driver(void *user, void *pointer, size_t size)
{
    mr_backend *backend = user;
    return backend->ops->free(backend, 0, MOOR_DEVICE, (uintptr_t)pointer, size) != MOOR_OK;
}

static void a_refusal_by_the_callers_source_trims_the_other_pools(void **state)
{
    const size_t size = 200 * MR_MIB;
    moor_pool *own;
    block held;
    (void)state;
    world_open((world_options){.sim.capacity = size * 3 / 2, .policy = MOOR_POLICY_PAGED});
    moor_source source = MOOR_SOURCE_INIT;
    source.alloc_user = from_the_driver;
    source.free_user = to_the_driver;
    source.user = world.rig.backend;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.source = &source;
    assert_ok(moor_pool_create(world.context, &options, &own));
    block_free(block_new(size, LEGACY_LANE), LEGACY_LANE);
    assert_ok(block_try_from(own, size, LEGACY_LANE, &held));
    assert_int_equal(stats_of(world.pool).reserved, 0);
    block_free(held, LEGACY_LANE);
    assert_ok(moor_pool_destroy(own, 0));
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(a_refused_mapping_trims_the_other_pools),
        WORLD_TEST(a_refusal_by_the_callers_source_trims_the_other_pools),
        WORLD_TEST(a_graph_gets_the_untouched_end_with_what_lies_before_it),
        WORLD_TEST(one_small_block_does_not_keep_a_segment_from_other_streams),
        POLICY_TESTS(there_may_be_more_streams_than_pages),
        WORLD_TEST(a_waiter_that_is_overtaken_waits_again),
        POLICY_TESTS(one_wait_frees_all_the_pending_blocks_that_it_covers),
        POLICY_TESTS(a_failed_device_is_not_called_out_of_memory),
        WORLD_TEST(numbers_rise_on_a_stream_that_changes_arenas),
        WORLD_TEST(a_stalled_stream_does_not_hold_up_memory_behind_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
