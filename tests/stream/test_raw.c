/* Raw streams that have been used long enough for their calls to be hits. */
#include "heap/heap.h"

#include "heap/fixture.h"
#include "heap/validator.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>

#define BLOCK (16 * MR_MIB)

static void open_busy(void **state)
{
    world_open((world_options){.sim = {.busy = true}, .policy = policy_of(state)});
}

static void pairs(lane on, size_t size, size_t count)
{
    for (size_t i = 0; i < count; i++)
        block_free(block_new(size, on), on);
}

static lane warmed(lane on)
{
    pairs(on, MR_KIB, 1000);
    return on;
}

/* Destroys the stream, whose handle then stands for a new one. */
static void reuse_handle(lane on)
{
    lane_destroy(on);
    skip_unless(lane_raw().native == on.native);
}

static void a_reused_handle_gets_none_of_the_former_streams_memory(void **state)
{
    open_busy(state);
    lane on = warmed(lane_raw());
    block first = block_new(BLOCK, on);
    block_free(first, on);
    reuse_handle(on);
    block_free(block_new(BLOCK, on), on);
    world_finish();
}

/* No fence of the later stream may pass for one of the former's, nor the other way round. */
static void frees_on_a_reused_handle_wait_for_both_streams(void **state)
{
    for (size_t count = 1; count <= 32; count *= 32) {
        block held[32];
        open_busy(state);
        lane on = warmed(lane_raw());
        lane other = lane_attached(0);
        for (size_t i = 0; i < count; i++)
            held[i] = block_new(BLOCK, on);
        assert_ok(moor_pool_set_limit(world.pool, (count + 1) * BLOCK));
        lane_follow(other, on);
        reuse_handle(on);
        lane_follow(on, other);
        for (size_t i = 0; i < count; i++)
            block_free(held[i], on);
        lane taker = lane_attached(0);
        for (size_t i = 0; i < count; i++)
            held[i] = block_new(BLOCK, taker);
        assert_heap_valid(world.pool);
        world_finish();
    }
}

static void a_later_stream_does_not_fence_the_former_ones_work(void **state)
{
    block held[32];
    open_busy(state);
    lane on = warmed(lane_raw());
    for (size_t i = 0; i < MR_COUNT(held); i++)
        held[i] = block_new(BLOCK, on);
    reuse_handle(on);
    for (size_t i = 0; i < MR_COUNT(held); i++)
        assert_ok(moor_free(world.context, held[i].pointer, on.stream));
    lane taker = lane_attached(0);
    for (size_t i = 0; i < MR_COUNT(held); i++)
        held[i] = block_new(BLOCK, taker);
    world_finish();
}

/* The memory that the pool gains when a new stream allocates `size` bytes, with all work finished.
 */
static size_t growth_for_another_stream(size_t size)
{
    world_sync();
    size_t before = stats_of(world.pool).reserved;
    (void)block_new(size, lane_attached(0));
    assert_int_equal(stats_of(world.pool).host_waits, 0);
    return stats_of(world.pool).reserved - before;
}

static void a_quiet_stream_strands_nothing(void **state)
{
    open_busy(state);
    lane on = warmed(lane_raw());
    pairs(on, MR_GIB, 1);
    pairs(on, BLOCK, 1);
    assert_int_equal(growth_for_another_stream(MR_GIB), 0);
    world_finish();
}

static void many_vanished_streams_strand_nothing(void **state)
{
    open_busy(state);
    for (size_t i = 0; i < 70; i++) {
        lane on = warmed(lane_raw());
        pairs(on, BLOCK, 1);
        lane_destroy(on);
        world_sync();
    }
    assert_in_range(stats_of(world.pool).reserved, 1, 2 * BLOCK);
    assert_int_equal(stats_of(world.pool).host_waits, 0);
    world_assert_empties();
    world_finish();
}

/* A wait for the whole device would never end. Only pages can be had without one, since the driver
 * waits when it frees a segment. */
static void open_with_a_stalled_stream(void)
{
    world_open((world_options){.sim = {.busy = true, .capacity = 256 * BLOCK},
                               .policy = MOOR_POLICY_PAGED});
    lane on = warmed(lane_raw());
    pairs(on, BLOCK, 2);
    lane_stall(lane_raw());
}

static void a_shortage_needs_no_stalled_stream(void **state)
{
    (void)state;
    open_with_a_stalled_stream();
    pairs(lane_attached(0), 256 * BLOCK, 1);
    mr_sim_resume_all(world.sim);
    world_finish();
}

static void a_trim_needs_no_stalled_stream(void **state)
{
    (void)state;
    open_with_a_stalled_stream();
    assert_ok(moor_pool_trim(world.pool, 0));
    assert_int_equal(stats_of(world.pool).reserved, 0);
    mr_sim_resume_all(world.sim);
    world_finish();
}

/* The stream waits for the block's other user, and takes a part of it. */
static void nor_does_the_rest_of_a_block_that_was_pending(void **state)
{
    (void)state;
    world_open((world_options){.sim = {.busy = true, .capacity = 256 * BLOCK},
                               .policy = MOOR_POLICY_PAGED,
                               .slack = BLOCK});
    lane on = lane_raw();
    lane other = lane_attached(0);
    block large = block_new(256 * BLOCK, on);
    lane_follow(other, on);
    block_check(large, other);
    assert_ok(moor_use(world.context, large.pointer, other.stream));
    block_free(large, on);
    (void)block_new(BLOCK, on);
    lane_stall(lane_raw());
    pairs(other, 255 * BLOCK, 1);
    mr_sim_resume_all(world.sim);
    world_finish();
}

static void be_descheduled(int number)
{
    (void)number;
    (void)poll(NULL, 0, 200);
}

static void *free_on_its_arenas_stream(void *pointer)
{
    void *native = world.pool->heap->arenas->stream->native;
    assert_ok(moor_free(world.context, pointer, moor_stream_raw(native)));
    return NULL;
}

/* The stream's lock stops the free when it has given up its pages, and a signal keeps it there. */
static void nor_does_a_trim_between_a_free_and_its_fence(void **state)
{
    pthread_t thread;
    (void)state;
    world_open((world_options){.sim.busy = true, .policy = MOOR_POLICY_PAGED});
    block held = block_new(BLOCK, warmed(lane_raw()));
    moor_stream *stream = world.pool->heap->arenas->stream;
    lane_stall(lane_raw());
    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = be_descheduled}, NULL),
                     0);
    mr_mutex_lock(&stream->lock);
    assert_int_equal(pthread_create(&thread, NULL, free_on_its_arenas_stream, held.pointer), 0);
    for (moor_info info = MOOR_INFO_INIT;
         moor_lookup(world.context, held.pointer, 0, &info) == MOOR_OK;)
        (void)poll(NULL, 0, 1);
    assert_int_equal(pthread_kill(thread, SIGUSR1), 0);
    (void)poll(NULL, 0, 20);
    mr_mutex_unlock(&stream->lock);
    moor_status trimmed = moor_pool_trim(world.pool, 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_ok(trimmed);
    assert_int_equal(stats_of(world.pool).reserved, 0);
    mr_sim_resume_all(world.sim);
    world_finish();
}

static void a_capture_keeps_what_it_allocates_and_frees(void **state)
{
    open_busy(state);
    lane on = warmed(lane_raw());
    block older = block_new(BLOCK, on);
    pairs(on, BLOCK, 2);
    capture_begin(on, NULL);
    block scratch = block_new(BLOCK, on);
    block_free(scratch, on);
    block_free(older, on);
    mr_sim_graph *graph = capture_end(on);
    for (size_t i = 0; i < 4; i++) {
        block later = block_new(BLOCK, on);
        assert_false(blocks_overlap(later, older) || blocks_overlap(later, scratch));
    }
    mr_sim_graph_destroy(world.sim, graph);
    world_finish();
}

static void *free_on_own_thread(void *held)
{
    lane_follow(PER_THREAD_LANE, LEGACY_LANE);
    block_free(*(block *)held, PER_THREAD_LANE);
    return NULL;
}

static void another_threads_default_stream_is_another_stream(void **state)
{
    pthread_t thread;
    skip_unless(RIG_HAS_THREAD_STREAMS);
    open_busy(state);
    lane on = warmed(PER_THREAD_LANE);
    block held = block_new(BLOCK, on);
    assert_int_equal(pthread_create(&thread, NULL, free_on_own_thread, &held), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    pairs(on, BLOCK, 1);
    world_finish();
}

/* Frees in bursts, so that pages change hands. */
static void *churn(void *argument)
{
    block held[8] = {0};
    lane on = *(const lane *)argument;
    uint64_t seed = (uintptr_t)on.native;
    for (size_t step = 0; step < 2000; step++) {
        block *one = &held[step % 16 < 8 ? step % 8 : test_below(&seed, 8)];
        if (one->size != 0)
            block_free(*one, on);
        *one = step % 200 < 190 ? block_new(1 + test_below(&seed, BLOCK >> step % 12), on)
                                : (block){0};
        if (step % 5 == 0)
            assert_in_range(stats_of(world.pool).blocks, one->size != 0, 4 * MR_COUNT(held));
    }
    for (size_t i = 0; i < MR_COUNT(held); i++) {
        if (held[i].size != 0)
            block_free(held[i], on);
    }
    return NULL;
}

static void threads_with_their_own_streams_and_a_shared_one(void **state)
{
    world_open((world_options){.policy = policy_of(state), .crowded = true});
    lane shared = lane_raw();
    lane lanes[] = {shared, shared, lane_raw(), RIG_HAS_THREAD_STREAMS ? PER_THREAD_LANE : shared};
    pthread_t threads[MR_COUNT(lanes)];
    for (size_t i = 0; i < MR_COUNT(lanes); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &lanes[i]), 0);
    for (size_t i = 0; i < MR_COUNT(lanes); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_heap_valid(world.pool);
    world_assert_empties();
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        GROWING_POLICY_TESTS(a_reused_handle_gets_none_of_the_former_streams_memory),
        GROWING_POLICY_TESTS(frees_on_a_reused_handle_wait_for_both_streams),
        GROWING_POLICY_TESTS(a_later_stream_does_not_fence_the_former_ones_work),
        GROWING_POLICY_TESTS(a_quiet_stream_strands_nothing),
        GROWING_POLICY_TESTS(many_vanished_streams_strand_nothing),
        WORLD_TEST(a_shortage_needs_no_stalled_stream),
        WORLD_TEST(a_trim_needs_no_stalled_stream),
        WORLD_TEST(nor_does_the_rest_of_a_block_that_was_pending),
        WORLD_TEST(nor_does_a_trim_between_a_free_and_its_fence),
        GROWING_POLICY_TESTS(a_capture_keeps_what_it_allocates_and_frees),
        GROWING_POLICY_TESTS(another_threads_default_stream_is_another_stream),
        GROWING_POLICY_TESTS(threads_with_their_own_streams_and_a_shared_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
