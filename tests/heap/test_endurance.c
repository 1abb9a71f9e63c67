/* What the heap holds must not grow with the length of a run. */
#include "heap/fixture.h"

#include <string.h>

enum {
    SURVIVORS = 24
};

typedef struct usage {
    size_t events;
    size_t mappings;
    size_t reservations;
    size_t physical;
} usage;

static uint64_t random_state;
static block survivors[SURVIVORS];
static lane lanes[2];

static size_t any_size(void)
{
    return 1 + test_below(&random_state, (128 * MR_MIB) >> test_below(&random_state, 3) * 4);
}

/* The allocating stream wrote the old one, and may be gone. */
static void replace_a_survivor(lane on)
{
    block *old = &survivors[test_below(&random_state, SURVIVORS)];
    assert_ok(moor_free(world.context, old->pointer, on.stream));
    *old = block_new(any_size(), on);
}

static usage peak_over(void (*round)(void), size_t rounds)
{
    usage peak = {0};
    for (size_t i = 0; i < rounds; i++) {
        round();
        if (i % 16 != 0)
            continue;
        mr_sim_held held = mr_sim_leaks(world.sim);
        peak.events = mr_max(peak.events, held.events);
        peak.mappings = mr_max(peak.mappings, held.mappings);
        peak.reservations = mr_max(peak.reservations, held.reservations);
        peak.physical = mr_max(peak.physical, mr_sim_count(world.sim).physical[0]);
        world_sync();
    }
    return peak;
}

/* Steady growth would triple each figure. Peaks of a random load creep, but do not double.
 * Inactive mappings take longer than this to reach their bound, and have a case of their own. */
static void assert_flat(void **state, void (*round)(void), size_t rounds)
{
    moor_policy policy = policy_of(state);
    random_state = 1;
    memset(survivors, 0, sizeof survivors);
    world_open((world_options){.sim = {.busy = true},
                               .policy = policy,
                               .limit = policy == MOOR_POLICY_FIXED ? 4 * MR_GIB : 0});
    lanes[0] = lane_attached(0);
    lanes[1] = lane_attached(0);
    usage early = peak_over(round, rounds);
    usage late = peak_over(round, 2 * rounds);
    assert_in_range(late.events, 0, 2 * early.events);
    assert_in_range(late.reservations, 0, 2 * early.reservations);
    assert_in_range(late.physical, 1, 2 * early.physical);
    for (size_t i = 0; i < SURVIVORS; i++)
        assert_ok(moor_free(world.context, survivors[i].pointer, lanes[0].stream));
    world_sync();
    world_assert_empties();
    world_finish();
}

static void on_old_streams(void)
{
    replace_a_survivor(lanes[test_below(&random_state, 2)]);
}

static void on_a_passing_stream(lane on)
{
    block_free(block_new(any_size(), on), on);
    replace_a_survivor(on);
    lane_destroy(on);
}

static void on_a_new_attached_stream(void)
{
    on_a_passing_stream(lane_attached(0));
}

static void on_a_new_raw_stream(void)
{
    on_a_passing_stream(lane_raw());
}

static void in_a_graph(lane on, moor_pool *private_pool)
{
    capture_begin(on, private_pool);
    block_free(block_new(any_size(), on), on);
    mr_sim_graph *graph = capture_end(on);
    graph_launch(graph, lanes[1]);
    mr_sim_graph_destroy(world.sim, graph);
}

static void in_a_new_private_pool(void)
{
    moor_pool *private_pool;
    assert_ok(moor_private_pool_create(world.pool, &private_pool));
    in_a_graph(lanes[0], private_pool);
    assert_ok(moor_private_pool_release(private_pool));
}

static void in_a_new_raw_capture(void)
{
    lane on = lane_raw();
    in_a_graph(on, NULL);
    lane_destroy(on);
}

static void ever_changing_sizes(void **state)
{
    assert_flat(state, on_old_streams, 8000);
}

static void ever_new_attached_streams(void **state)
{
    assert_flat(state, on_a_new_attached_stream, 600);
}

static void ever_new_raw_streams(void **state)
{
    assert_flat(state, on_a_new_raw_stream, 600);
}

static void ever_new_private_pools(void **state)
{
    assert_flat(state, in_a_new_private_pool, 600);
}

static void ever_new_raw_captures(void **state)
{
    assert_flat(state, in_a_new_raw_capture, 600);
}

static void at_a_new_address(void)
{
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    block *last = &survivors[0];
    options.address = (char *)last->pointer + last->size;
    options.flags = MOOR_ALLOC_REQUIRE_ADDRESS;
    block_free(*last, lanes[0]);
    assert_ok(moor_alloc_with(world.pool, last->size, lanes[0].stream, &options, &last->pointer));
    block_write(last, lanes[0]);
}

static void inactive_mappings_are_bounded(void **state)
{
    size_t rounds = 12000;
    (void)state;
    world_open((world_options){.sim = {.busy = true}, .limit = 2 * MR_SIM_GRANULARITY});
    lanes[0] = lane_attached(0);
    survivors[0] = block_new(MR_SIM_GRANULARITY, lanes[0]);
    usage early = peak_over(at_a_new_address, rounds);
    usage late = peak_over(at_a_new_address, rounds);
    assert_true(stats_of(world.pool).pages_moved > 2 * early.mappings);
    assert_in_range(late.mappings, 1, early.mappings + early.mappings / 8);
    block_free(survivors[0], lanes[0]);
    world_assert_empties();
    assert_int_equal(mr_sim_count(world.sim).mappings, 0);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TESTS(ever_changing_sizes),   POLICY_TESTS(ever_new_attached_streams),
        POLICY_TESTS(ever_new_raw_streams),  POLICY_TESTS(ever_new_private_pools),
        POLICY_TESTS(ever_new_raw_captures), WORLD_TEST(inactive_mappings_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
