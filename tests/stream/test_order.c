/* Reuse in stream order: the ways in which applications have been hurt by other pools. */
#include "heap/fixture.h"

#include "backend/stand_in/controls.h"
#include "base/meta.h"

#include <dlfcn.h>
#include <pthread.h>

#define BLOCK (64 * MR_MIB)

/* With a slack of the user's, streams wait for each other. test_waits.c has the default. */
#define SLACK (128 * MR_MIB)

static void open_busy(void **state, size_t limit)
{
    world_open((world_options){
        .sim = {.busy = true}, .slack = SLACK, .policy = policy_of(state), .limit = limit});
}

static void assert_host_never_waited(void)
{
    assert_int_equal(stats_of(world.pool).host_waits, 0);
    assert_int_equal(mr_sim_count(world.sim).host_waits, 0);
}

static void reuse_on_one_stream_needs_no_wait(void **state)
{
    open_busy(state, BLOCK);
    lane a = lane_attached(0);
    lane_stall(a);
    for (int round = 0; round < 10; round++)
        block_free(block_new(BLOCK, a), a);
    assert_host_never_waited();
    assert_int_equal(mr_sim_count(world.sim).stream_waits, 0);
    world_finish();
}

/* The limit leaves no other place for the second block. */
static void overwrite_behind_a_stalled_read(void **state, bool declare)
{
    open_busy(state, BLOCK);
    lane a = lane_attached(0);
    lane b = lane_attached(0);
    block first = block_new(BLOCK, a);
    lane_follow(b, a);
    lane_stall(b);
    block_check(first, b);
    if (declare)
        assert_ok(moor_use(world.context, first.pointer, b.stream));
    assert_ok(moor_free(world.context, first.pointer, a.stream));
    block_check(block_new(BLOCK, a), a);
    if (!declare)
        assert_ok(mr_sim_sync(world.sim, 0, a.native));
}

static void a_declared_reader_sees_the_original(void **state)
{
    overwrite_behind_a_stalled_read(state, true);
    world_finish();
}

static void an_undeclared_reader_is_overwritten(void **state)
{
    overwrite_behind_a_stalled_read(state, false);
    mr_sim_resume_all(world.sim);
    world_sync();
    assert_int_not_equal(mr_sim_violations(world.sim).of[MR_SIM_RACE], 0);
    assert_int_not_equal(mr_sim_violations(world.sim).of[MR_SIM_WRONG_TAG], 0);
}

static size_t peak_of_a_stalled_pipeline(moor_policy policy, uint64_t seed)
{
    world_open((world_options){.sim = {.seed = seed},
                               .slack = SLACK,
                               .policy = policy,
                               .limit = policy == MOOR_POLICY_FIXED ? 5 * BLOCK : 0});
    lane producer = lane_attached(0);
    lane consumer = lane_attached(0);
    lane_stall(producer);
    for (int round = 0; round < 100; round++) {
        block made = block_new(BLOCK, producer);
        lane_follow(consumer, producer);
        block_free(made, consumer);
    }
    moor_stats stats = stats_of(world.pool);
    assert_host_never_waited();
    assert_int_not_equal(stats.stream_waits, 0);
    assert_int_equal(stats.stream_waits, mr_sim_count(world.sim).stream_waits);
    world_finish();
    return stats.peak_reserved;
}

static void a_stalled_pipeline_reuses_a_few_blocks(void **state)
{
    size_t peak = peak_of_a_stalled_pipeline(policy_of(state), 1);
    assert_in_range(peak, BLOCK, 6 * BLOCK);
    for (uint64_t seed = 2; seed < 5; seed++)
        assert_int_equal(peak_of_a_stalled_pipeline(policy_of(state), seed), peak);
}

/* Weights are gathered one layer ahead on one stream, and used and freed on another. Gradients
 * go the other way. */
static void sharded_training_stays_small(void **state)
{
    uint64_t random = 1;
    open_busy(state, policy_of(state) == MOOR_POLICY_FIXED ? 16 * BLOCK : 0);
    lane gather = lane_attached(0);
    lane compute = lane_attached(0);
    lane reduce = lane_attached(0);
    block weights = block_new(BLOCK, gather);
    for (int layer = 0; layer < 500; layer++) {
        lane_follow(compute, gather);
        block next = block_new(BLOCK - test_below(&random, BLOCK / 2), gather);
        block gradient = block_new(weights.size, compute);
        block_free(weights, compute);
        lane_follow(reduce, compute);
        block_free(gradient, reduce);
        weights = next;
    }
    block_free(weights, gather);
    assert_host_never_waited();
    /* Without reuse it would be about 750 blocks. Segments fit changing sizes badly. */
    assert_in_range(stats_of(world.pool).peak_reserved, BLOCK,
                    (policy_of(state) == MOOR_POLICY_SEGMENTED ? 32 : 16) * BLOCK);
    world_assert_empties();
    world_finish();
}

static void pages_move_around_small_survivors(void **state)
{
    enum {
        PAIRS = 32
    };
    block large[PAIRS];
    block survivors[PAIRS];
    (void)state;
    world_open((world_options){.sim = {.busy = true}});
    lane a = lane_attached(0);
    for (size_t i = 0; i < PAIRS; i++) {
        large[i] = block_new(2 * BLOCK, a);
        survivors[i] = block_new(i % 2 == 0 ? MR_KIB : MR_MIB, a);
    }
    size_t before = stats_of(world.pool).reserved;
    for (size_t i = 0; i < PAIRS; i++)
        block_free(large[i], a);
    block whole = block_new(PAIRS * BLOCK * 3 / 2, a);
    assert_int_not_equal(stats_of(world.pool).pages_moved, 0);
    assert_in_range(stats_of(world.pool).reserved, 0, before);
    assert_host_never_waited();
    for (size_t i = 0; i < PAIRS; i++)
        block_free(survivors[i], a);
    block_free(whole, a);
    world_assert_empties();
    world_finish();
}

static void two_streams_take_turns_under_a_tight_limit(void **state)
{
    open_busy(state, 4 * BLOCK + 4 * BLOCK / 10);
    lane lanes[] = {lane_attached(0), lane_attached(0)};
    for (size_t turn = 0; turn < 100; turn++) {
        block held[4];
        for (size_t i = 0; i < MR_COUNT(held); i++)
            held[i] = block_new(BLOCK, lanes[turn % 2]);
        for (size_t i = 0; i < MR_COUNT(held); i++)
            block_free(held[i], lanes[turn % 2]);
    }
    assert_host_never_waited();
    world_assert_empties();
    world_finish();
}

static void *free_behind_a_stalled_write(void *unused)
{
    lane_stall(PER_THREAD_LANE);
    block_free(block_new(BLOCK, PER_THREAD_LANE), PER_THREAD_LANE);
    return unused;
}

static void *allocate_and_write(void *made)
{
    *(block *)made = block_new(BLOCK, PER_THREAD_LANE);
    return NULL;
}

static void on_a_new_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, work, argument), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void per_thread_streams_are_told_apart(void **state)
{
    for (int first_has_gone = 0; first_has_gone < 2; first_has_gone++) {
        block second;
        open_busy(state, BLOCK);
        if (first_has_gone)
            on_a_new_thread(free_behind_a_stalled_write, NULL);
        else
            (void)free_behind_a_stalled_write(NULL);
        on_a_new_thread(allocate_and_write, &second);
        rig_assert_clean(&world.rig);
        block_free(second, LEGACY_LANE);
        world_assert_empties();
        world_finish();
    }
}

static void a_recycled_handle_is_another_stream(void **state)
{
    for (int raw = 0; raw < 2; raw++) {
        open_busy(state, 2 * BLOCK);
        /* With a second stream about, a free records a fence that the heir can wait for. */
        (void)lane_attached(0);
        lane old = raw ? lane_raw() : lane_attached(0);
        lane_stall(old);
        block outlives = block_new(BLOCK, old);
        block_free(block_new(BLOCK, old), old);
        lane_destroy(old);

        lane heir = raw ? lane_raw() : lane_attached(0);
        assert_ptr_equal(heir.native, old.native);
        block_free(block_new(BLOCK, heir), heir);
        assert_ok(moor_free(world.context, outlives.pointer, heir.stream));
        mr_sim_resume_all(world.sim);
        block_free(block_new(2 * BLOCK, heir), heir);
        lane_destroy(heir);
        world_assert_empties();
        world_finish();
    }
}

/* The driver's own entry points. The model alone has no current device. */
typedef struct contexts {
    mr_cu_result (*retain)(mr_cu_context *, mr_cu_device);
    mr_cu_result (*release)(mr_cu_device);
    mr_cu_result (*push)(mr_cu_context);
    mr_cu_result (*pop)(mr_cu_context *);
} contexts;

static void free_with_current(int device, block held, lane on)
{
    if (world.rig.stand_in == NULL) {
        block_free(held, on);
        return;
    }
    contexts driver;
    mr_cu_context before;
    mr_cu_context after;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    *(void **)&driver.retain = dlsym(library, "cuDevicePrimaryCtxRetain");
    *(void **)&driver.release = dlsym(library, "cuDevicePrimaryCtxRelease_v2");
    *(void **)&driver.push = dlsym(library, "cuCtxPushCurrent_v2");
    *(void **)&driver.pop = dlsym(library, "cuCtxPopCurrent_v2");
    assert_int_equal(driver.retain(&before, device), MR_CU_SUCCESS);
    assert_int_equal(driver.push(before), MR_CU_SUCCESS);
    block_free(held, on);
    assert_int_equal(driver.pop(&after), MR_CU_SUCCESS);
    assert_ptr_equal(after, before);
    assert_int_equal(driver.release(device), MR_CU_SUCCESS);
    assert_int_equal(dlclose(library), 0);
}

static void a_thread_frees_while_the_other_device_is_current(void **state)
{
    moor_pool *pools[2];
    block held[2];
    lane lanes[] = {PER_THREAD_LANE, PER_THREAD_LANE};
    (void)state;
    world_open((world_options){.sim = {.busy = true}});
    for (int device = 0; device < 2; device++) {
        lanes[device].device = device;
        assert_ok(moor_pool_default(world.context, MOOR_DEVICE, device, &pools[device]));
        assert_ok(block_try_from(pools[device], BLOCK, lanes[device], &held[device]));
    }
    for (int device = 0; device < 2; device++)
        free_with_current(1 - device, held[device], lanes[device]);
    assert_int_equal(calls_of(MR_SIM_OP_EVENT_RECORD), 2);
    for (int device = 0; device < 2; device++) {
        assert_ok(moor_pool_trim(pools[device], 0));
        assert_int_equal(mr_sim_count(world.sim).physical[device], 0);
    }
    world_finish();
}

static bool refuse(size_t size)
{
    (void)size;
    return false;
}

static void frees_succeed_when_nothing_can_be_allocated(void **state)
{
    enum {
        COUNT = 2000
    };
    static struct {
        block block;
        lane home;
    } held[COUNT];
    uint64_t random = 1;
    open_busy(state, 4 * MR_GIB);
    /* The library has not met the last two when the frees begin. */
    lane lanes[] = {lane_attached(0), lane_attached(0), LEGACY_LANE,
                    lane_raw(),       lane_raw(),       PER_THREAD_LANE};
    for (size_t i = 0; i < COUNT; i++) {
        size_t place = test_below(&random, i + 1);
        lane home = lanes[test_below(&random, 4)];
        held[i] = held[place];
        held[place].home = home;
        held[place].block = block_new(1 + test_below(&random, 2 * MR_MIB), home);
        if (i % 5 == 0)
            assert_ok(moor_use(world.context, held[place].block.pointer, lanes[i % 2].stream));
    }
    mr_meta_gate = refuse;
    mr_sim_fail_all(world.sim, MR_SIM_ANY, MOOR_ERR_OUT_OF_MEMORY);
    for (size_t i = 0; i < COUNT; i++) {
        lane on = lanes[test_below(&random, MR_COUNT(lanes))];
        lane_follow(on, held[i].home);
        block_free(held[i].block, on);
    }
    assert_int_equal(stats_of(world.pool).requested, 0);
    mr_meta_gate = NULL;
    mr_sim_fail_all(world.sim, 0, MOOR_OK);
    block_free(block_new(4 * MR_GIB, lanes[0]), lanes[0]);
    world_assert_empties();
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TESTS(reuse_on_one_stream_needs_no_wait),
        POLICY_TESTS(a_declared_reader_sees_the_original),
        POLICY_TESTS(an_undeclared_reader_is_overwritten),
        POLICY_TESTS(a_stalled_pipeline_reuses_a_few_blocks),
        POLICY_TESTS(sharded_training_stays_small),
        WORLD_TEST(pages_move_around_small_survivors),
        POLICY_TESTS(two_streams_take_turns_under_a_tight_limit),
        POLICY_TESTS(per_thread_streams_are_told_apart),
        POLICY_TESTS(a_recycled_handle_is_another_stream),
        WORLD_TEST(a_thread_frees_while_the_other_device_is_current),
        POLICY_TESTS(frees_succeed_when_nothing_can_be_allocated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
