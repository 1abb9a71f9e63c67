/* With memory to spare, work that repeats soon stops calling the driver. */
#include "heap/fixture.h"
#include "heap/validator.h"

#include <pthread.h>

enum {
    SLOTS = 24,
    WARM_UP = 4
};

static lane open_busy(void)
{
    world_open(
        (world_options){.sim = {.busy = true}, .announced = true, .policy = MOOR_POLICY_PAGED});
    return lane_attached(0);
}

static uint64_t memory_calls(void)
{
    return calls_of(MR_SIM_OP_PAGE_CREATE) + calls_of(MR_SIM_OP_MAP) +
           calls_of(MR_SIM_OP_SET_ACCESS) + calls_of(MR_SIM_OP_UNMAP);
}

/* Blocks of ever larger sizes replace each other, so that few fit where others were. */
static void step(uint64_t seed, lane on)
{
    block blocks[SLOTS] = {0};
    for (size_t i = 0; i < 600; i++) {
        block *chosen = &blocks[test_below(&seed, SLOTS)];
        if (chosen->pointer != NULL)
            block_free(*chosen, on);
        *chosen = block_new(i % 3 == 0 ? MR_MIB + test_below(&seed, (i + 1) * MR_MIB) : 512, on);
    }
    for (const block *each = blocks; each < blocks + SLOTS; each++)
        block_free(*each, on);
}

/* Plays `kinds` different steps in turn, and expects that to settle. */
static void assert_settles(uint64_t seed, uint64_t kinds, size_t warm_up, lane on)
{
    if (rig_on("hip"))
        skip();
    uint64_t moved = stats_of(world.pool).pages_moved;
    for (size_t i = 0; i < warm_up * kinds; i++)
        step(seed + i % kinds, on);
    assert_true(stats_of(world.pool).pages_moved > moved);
    assert_heap_valid(world.pool);
    uint64_t calls = memory_calls();
    for (size_t i = 0; i < 4 * kinds; i++)
        step(seed + i % kinds, on);
    assert_int_equal(memory_calls(), calls);
}

static void steps_that_repeat_beside_lasting_blocks_stop_calling_the_driver(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 6; seed++) {
        lane on = open_busy();
        block weights = block_new(seed * MR_GIB, on);
        assert_settles(10 * seed, 1 + seed % 3, WARM_UP, on);
        block_free(weights, on);
        world_assert_empties();
        world_finish();
    }
}

static void they_do_so_again_after_a_trim(void **state)
{
    (void)state;
    lane on = open_busy();
    assert_settles(1, 1, WARM_UP, on);
    world_assert_empties();
    assert_settles(1, 1, WARM_UP, on);
    world_finish();
}

static void they_do_so_when_more_stays_live_than_before_and_the_heap_does_not_grow(void **state)
{
    (void)state;
    lane on = open_busy();
    block lasting = block_new(2 * MR_GIB, on);
    assert_settles(1, 1, WARM_UP, on);
    block_free(lasting, on);
    step(1, on);
    size_t reserved = stats_of(world.pool).reserved;
    lasting = block_new(2 * MR_GIB, on);
    assert_settles(1, 1, 4 * WARM_UP, on);
    assert_in_range(stats_of(world.pool).reserved, reserved, reserved + reserved / 64);
    block_free(lasting, on);
    world_finish();
}

static void a_short_loop_keeps_the_place_that_its_pages_moved_to(void **state)
{
    (void)state;
    lane on = open_busy();
    block blocks[SLOTS];
    for (size_t i = 0; i < SLOTS; i++)
        blocks[i] = block_new(64 * MR_MIB, on);
    for (size_t i = 0; i < SLOTS; i += 2)
        block_free(blocks[i], on);
    /* The first shows where the trough is. */
    for (size_t i = 0; i < 2 * WARM_UP; i++)
        block_free(block_new((i < WARM_UP ? 256 : 512) * MR_MIB, on), on);
    for (size_t i = 0; i < 200; i++) {
        void *hit;
        assert_true(moor_try_alloc(world.pool, 512 * MR_MIB, 256, on.stream, &hit));
        assert_ok(moor_free(world.context, hit, on.stream));
    }
    assert_int_not_equal(stats_of(world.pool).pages_moved, 0);
    world_finish();
}

/* Where mapping waits for queued work, each miss does too, even if it maps nothing. */
static void a_long_loop_that_has_settled_waits_for_no_work(void **state)
{
    (void)state;
    lane on = open_busy();
    block blocks[SLOTS];
    uint64_t calls = 0;
    for (size_t i = 0; i < SLOTS; i++)
        blocks[i] = block_new(64 * MR_MIB, on);
    for (size_t i = 0; i < SLOTS; i += 2)
        block_free(blocks[i], on);
    for (size_t i = 0; i < 4 * WARM_UP; i++) {
        calls = mr_sim_count(world.sim).calls;
        block_free(block_new((i < WARM_UP ? 256 : 512) * MR_MIB, on), on);
        for (size_t small = 0; small < 200; small++)
            block_free(block_new(512, on), on);
    }
    assert_int_equal(mr_sim_count(world.sim).calls, calls);
    assert_int_not_equal(stats_of(world.pool).pages_moved, 0);
    world_finish();
}

static bool stopping;

static void *disturb(void *on)
{
    for (uint64_t seed = 1; !MR_LOAD(stopping);)
        block_free(block_new(1 + test_below(&seed, 8 * MR_MIB), *(lane *)on), *(lane *)on);
    return NULL;
}

static void pages_go_back_safely_while_threads_use_this_stream_and_another(void **state)
{
    (void)state;
    world_open((world_options){.announced = true, .policy = MOOR_POLICY_PAGED});
    lane lanes[2] = {lane_attached(0), lane_attached(0)};
    pthread_t threads[2];
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, disturb, &lanes[i]), 0);
    for (size_t i = 0; i < 30; i++)
        step(1, lanes[0]);
    MR_STORE(stopping, true);
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_heap_valid(world.pool);
    world_assert_empties();
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(steps_that_repeat_beside_lasting_blocks_stop_calling_the_driver),
        WORLD_TEST(they_do_so_again_after_a_trim),
        WORLD_TEST(they_do_so_when_more_stays_live_than_before_and_the_heap_does_not_grow),
        WORLD_TEST(a_short_loop_keeps_the_place_that_its_pages_moved_to),
        WORLD_TEST(a_long_loop_that_has_settled_waits_for_no_work),
        WORLD_TEST(pages_go_back_safely_while_threads_use_this_stream_and_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
