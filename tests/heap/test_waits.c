/* Waits under the default settings: the host's are bounded, and streams get none. */
#include "heap/fixture.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>

#define BLOCK (160 * MR_MIB) /* above the default slack */

static void open_busy(void **state, size_t limit)
{
    world_open((world_options){.sim = {.busy = true}, .policy = policy_of(state), .limit = limit});
}

static void rendezvous(lane on)
{
    assert_ok(mr_sim_rendezvous(world.sim, on.device, on.native, 1));
}

static lane lane_of(int type)
{
    return type == 0 ? lane_attached(0) : type == 1 ? lane_raw() : LEGACY_LANE;
}

typedef enum {
    ON_ITS_STREAM,
    USED_BY_THE_RECEIVER,
    LENT,
    WAYS
} way_of_freeing;

/* A receive is queued, a block that it may use is freed, and the sender needs as much. */
static void exchange(lane receiver, lane sender, way_of_freeing way)
{
    lane owner = way == USED_BY_THE_RECEIVER ? sender : receiver;
    block held = block_new(BLOCK, owner);
    lane_follow(receiver, owner);
    rendezvous(receiver);
    if (way != ON_ITS_STREAM)
        assert_ok(moor_use(world.context, held.pointer,
                           way == LENT ? MOOR_STREAM_UNKNOWN : receiver.stream));
    assert_ok(moor_free(world.context, held.pointer, owner.stream));
    held = block_new(BLOCK, sender);
    rendezvous(sender);
    block_free(held, sender);
}

static void a_receive_and_its_send_do_not_deadlock(void **state)
{
    for (int types = 0; types < 8; types++) {
        for (way_of_freeing way = 0; way < WAYS; way++) {
            open_busy(state, 0);
            lane receiver = lane_of(types % 3);
            lane sender = lane_of(types / 3);
            for (int round = 0; round < 4; round++)
                exchange(receiver, sender, way);
            world_sync();
            assert_int_equal(mr_sim_count(world.sim).stream_waits, 0);
            world_finish();
        }
    }
}

static void at_the_limit_they_get_an_error_and_no_deadlock(void **state)
{
    block second;
    open_busy(state, BLOCK);
    lane receiver = lane_attached(0);
    lane sender = lane_attached(0);
    block first = block_new(BLOCK, receiver);
    rendezvous(receiver);
    block_free(first, receiver);
    assert_status(block_try(BLOCK, sender, &second), MOOR_ERR_OUT_OF_MEMORY);
    rendezvous(sender);
    block_free(block_new(BLOCK, sender), sender);
    world_finish();
}

/* An event on the legacy stream would put the send behind the receive. */
static void no_miss_orders_two_blocking_streams(void **state)
{
    for (int variant = 0; variant < 4; variant++) {
        lane lanes[2] = {0};
        open_busy(state, 0);
        block_free(block_new(BLOCK, LEGACY_LANE), LEGACY_LANE);
        world_sync();
        for (int i = 0; i < 2; i++) {
            assert_ok(mr_sim_stream_create_blocking(world.sim, 0, &lanes[i].native));
            lanes[i].stream = moor_stream_raw(lanes[i].native);
            if (variant % 2 != 0)
                assert_ok(moor_stream_attach(world.context, 0, lanes[i].native, &lanes[i].stream));
        }
        void *pointer;
        rendezvous(lanes[0]);
        assert_ok(moor_alloc(world.pool, BLOCK, lanes[1].stream, &pointer));
        if (variant >= 2)
            assert_ok(moor_alloc(world.pool, 2 * BLOCK, NULL, &pointer));
        rendezvous(lanes[1]);
        world_sync();
        world_finish();
    }
}

static void a_segment_is_not_freed_behind_a_stuck_stream(void **state)
{
    block larger;
    (void)state;
    world_open((world_options){
        .sim = {.busy = true}, .policy = MOOR_POLICY_SEGMENTED, .limit = 2 * BLOCK});
    lane receiver = lane_attached(0);
    lane sender = lane_attached(0);
    block_free(block_new(BLOCK, sender), sender);
    world_sync();
    rendezvous(receiver);
    assert_status(block_try(BLOCK * 3 / 2, sender, &larger), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(moor_pool_trim(world.pool, 0), MOOR_ERR_BUSY);
    assert_int_equal(calls_of(MR_SIM_OP_FREE), 0);
    rendezvous(sender);
    block_free(block_new(BLOCK * 3 / 2, sender), sender);
    assert_int_equal(calls_of(MR_SIM_OP_FREE), 1);
    world_finish();
}

static void a_segment_left_behind_stuck_work_serves_another_pool_later(void **state)
{
    moor_pool *other;
    block taken;
    (void)state;
    world_open((world_options){.sim = {.busy = true, .capacity = BLOCK * 3 / 2},
                               .policy = MOOR_POLICY_SEGMENTED});
    lane receiver = lane_attached(0);
    lane sender = lane_attached(0);
    block_free(block_new(BLOCK, sender), sender);
    world_sync();
    rendezvous(receiver);
    assert_status(moor_pool_trim(world.pool, 0), MOOR_ERR_BUSY);
    rendezvous(sender);
    assert_ok(moor_pool_default(world.context, MOOR_DEVICE, 0, &other));
    assert_ptr_not_equal(other, world.pool);
    assert_ok(block_try_from(other, BLOCK, sender, &taken));
    block_free(taken, sender);
    world_finish();
}

static void a_stuck_fence_costs_one_wait(void **state)
{
    for (int pending = 0; pending < 2; pending++) {
        open_busy(state, 0);
        lane stuck = lane_attached(0);
        lane other = lane_attached(0);
        for (uint64_t stall = 1; stall <= 3; stall++) {
            block held = block_new(BLOCK, pending ? other : stuck);
            lane_follow(stuck, other);
            lane_stall(stuck);
            block_free(held, stuck);
            for (int miss = 0; miss < 10; miss++)
                (void)block_new(BLOCK, other);
            assert_int_equal(stats_of(world.pool).host_waits, stall);
            mr_sim_resume_all(world.sim);
            world_sync();
        }
        world_finish();
    }
}

static void a_pipeline_stays_within_the_slack(void **state)
{
    size_t size = 32 * MR_MIB;
    for (int type = 0; type < 3; type++) {
        open_busy(state, 0);
        lane producer = lane_of(type);
        lane consumer = lane_attached(0);
        for (int round = 0; round < 100; round++) {
            block made = block_new(size, producer);
            lane_follow(consumer, producer);
            block_free(made, consumer);
        }
        assert_in_range(stats_of(world.pool).peak_reserved, size, 128 * MR_MIB + 2 * size);
        assert_int_equal(mr_sim_count(world.sim).stream_waits, 0);
        world_finish();
    }
}

static void streams_that_take_turns_share_their_memory(void **state)
{
    open_busy(state, 0);
    lane lanes[] = {lane_attached(0), lane_attached(0), lane_raw()};
    for (size_t turn = 0; turn < 12; turn++)
        block_free(block_new(4 * BLOCK, lanes[turn % 3]), lanes[turn % 3]);
    assert_in_range(stats_of(world.pool).peak_reserved, 4 * BLOCK, 5 * BLOCK);
    assert_int_equal(mr_sim_count(world.sim).stream_waits, 0);
    world_finish();
}

static void one_stream_never_waits(void **state)
{
    for (int type = 0; type < 3; type++) {
        open_busy(state, 0);
        lane on = lane_of(type);
        lane_stall(on);
        for (size_t round = 1; round <= 20; round++) {
            block large = block_new(round * BLOCK / 4, on);
            (void)block_new(MR_MIB, on);
            block_free(large, on);
        }
        assert_int_equal(mr_sim_count(world.sim).host_waits, 0);
        world_finish();
    }
}

/* ---- No lock is held while the driver waits ---- */

static struct {
    uint64_t ops;
    sem_t entered;
    sem_t released;
    atomic_bool gave_up;
} trap;

/* The deadline only turns a hang into a failure. */
static void hold_in_the_driver(void *user, mr_sim_op op, int device)
{
    struct timespec deadline;
    (void)user, (void)device;
    if ((trap.ops & MR_SIM_ONLY(op)) == 0)
        return;
    mr_sim_set_hook(world.sim, NULL, NULL);
    sem_post(&trap.entered);
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 20;
    trap.gave_up = sem_timedwait(&trap.released, &deadline) != 0;
}

static void assert_misses_proceed(uint64_t ops, void *(*waiter)(void *), void *argument)
{
    pthread_t thread;
    lane own = lane_attached(0);
    trap.ops = ops;
    sem_init(&trap.entered, 0, 0);
    sem_init(&trap.released, 0, 0);
    mr_sim_set_hook(world.sim, hold_in_the_driver, NULL);
    assert_int_equal(pthread_create(&thread, NULL, waiter, argument), 0);
    sem_wait(&trap.entered);
    /* A driver registers nothing while it unregisters, so a pinned pool cannot grow. */
    if (!(ops & MR_SIM_ONLY(MR_SIM_OP_HOST_UNREGISTER)))
        (void)block_new(2 * BLOCK, own);
    assert_int_equal(calls_of(MR_SIM_OP_FREE), 0);
    assert_ok(moor_pool_reset_peaks(world.pool));
    sem_post(&trap.released);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_false(trap.gave_up);
    sem_destroy(&trap.entered);
    sem_destroy(&trap.released);
    world_finish();
}

#define DEVICE_WAITS                                                                               \
    (MR_SIM_ONLY(MR_SIM_OP_DEVICE_SYNC) | MR_SIM_ONLY(MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES))

static void *trim(void *unused)
{
    assert_ok(moor_pool_trim(world.pool, 0));
    return unused;
}

static void *release(void *private_pool)
{
    assert_ok(moor_private_pool_release(private_pool));
    return trim(NULL);
}

static void misses_proceed_while_a_thread_waits_for_the_device(void **state)
{
    moor_pool *graphs;
    block held;
    open_busy(state, 0);
    assert_ok(moor_private_pool_create(world.pool, &graphs));
    assert_ok(block_try_from(graphs, BLOCK, LEGACY_LANE, &held));
    block_free(held, LEGACY_LANE);
    assert_misses_proceed(DEVICE_WAITS, release, graphs);
}

static void misses_proceed_while_a_thread_frees_a_segment(void **state)
{
    (void)state;
    for (moor_kind kind = MOOR_DEVICE; kind <= MOOR_PINNED; kind++) {
        world_open((world_options){.kind = kind, .policy = MOOR_POLICY_SEGMENTED});
        block first = block_new(32 * MR_MIB, LEGACY_LANE);
        block_free(block_new(32 * MR_MIB, LEGACY_LANE), LEGACY_LANE);
        block_free(first, LEGACY_LANE);
        assert_misses_proceed(
            MR_SIM_ONLY(kind == MOOR_DEVICE ? MR_SIM_OP_FREE : MR_SIM_OP_HOST_UNREGISTER), trim,
            NULL);
    }
}

/* ---- Races ---- */

static void *churn_streams(void *unused)
{
    for (int round = 0; round < 2000; round++) {
        moor_stream *stream;
        assert_ok(moor_stream_create(world.context, 0, &stream));
        assert_ok(moor_stream_detach(stream));
    }
    return unused;
}

static void announcements_and_waits_pass_over_streams_that_are_being_recycled(void **state)
{
    pthread_t thread;
    (void)state;
    world_open((world_options){0});
    assert_int_equal(pthread_create(&thread, NULL, churn_streams, NULL), 0);
    for (int round = 0; round < 2000; round++) {
        assert_ok(moor_device_capture_begin(world.context, 0));
        assert_ok(moor_device_capture_end(world.context, 0));
        if (round % 16 != 0)
            continue;
        assert_ok(moor_free(world.context, block_new(1, LEGACY_LANE).pointer, MOOR_STREAM_UNKNOWN));
        (void)trim(NULL);
    }
    assert_int_equal(pthread_join(thread, NULL), 0);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        GROWING_POLICY_TESTS(a_receive_and_its_send_do_not_deadlock),
        POLICY_TESTS(at_the_limit_they_get_an_error_and_no_deadlock),
        GROWING_POLICY_TESTS(no_miss_orders_two_blocking_streams),
        WORLD_TEST(a_segment_is_not_freed_behind_a_stuck_stream),
        WORLD_TEST(a_segment_left_behind_stuck_work_serves_another_pool_later),
        GROWING_POLICY_TESTS(a_stuck_fence_costs_one_wait),
        GROWING_POLICY_TESTS(a_pipeline_stays_within_the_slack),
        GROWING_POLICY_TESTS(streams_that_take_turns_share_their_memory),
        GROWING_POLICY_TESTS(one_stream_never_waits),
        GROWING_POLICY_TESTS(misses_proceed_while_a_thread_waits_for_the_device),
        WORLD_TEST(misses_proceed_while_a_thread_frees_a_segment),
        WORLD_TEST(announcements_and_waits_pass_over_streams_that_are_being_recycled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
