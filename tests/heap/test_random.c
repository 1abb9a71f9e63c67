/* Random programs on several streams. MOORAGE_TEST_SEEDS says how many each case runs, and
 * MOORAGE_TEST_FIRST_SEED where it starts. */
#include "heap/program.h"
#include "heap/validator.h"

#include <stdlib.h>

static uint64_t seed;

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text != NULL ? strtoull(text, NULL, 10) : otherwise;
}

/* With everything freed, no order of streams and no leftovers excuse a failure. */
static void assert_all_can_be_had(const program_options *options)
{
    const world_options *bounds = &options->world;
    size_t all = bounds->limit != 0 ? bounds->limit : bounds->sim.capacity;
    lane on = seed % 3 == 0 ? LEGACY_LANE : seed % 3 == 1 ? lane_raw() : lane_attached(0);
    assert_ok(moor_pool_set_limit(world.pool, bounds->limit));
    if (all != 0)
        block_free(block_new(all - MR_SIM_GRANULARITY - world.rig.backend->tail, on), on);
}

static void run_seed(moor_kind kind, moor_policy policy, size_t scale)
{
    program_options options = program_draw(seed, kind, policy);
    moor_pool *neighbour;
    options.largest *= scale;
    options.world.limit *= scale;
    options.world.sim.capacity *= scale;
    options.roomy &= scale == 1;
    world_open(options.world);
    program_run(&options);
    assert_all_can_be_had(&options);
    world_assert_empties();

    assert_ok(moor_pool_default(world.context, MOOR_DEVICE, 0, &neighbour));
    assert_ok(moor_pool_trim(neighbour, 0));
    mr_sim_counters counted = mr_sim_count(world.sim);
    moor_stats stats = stats_of(world.pool);
    if (policy != MOOR_POLICY_FIXED)
        assert_int_equal(counted.physical[0] + counted.registered + counted.mappings, 0);
    if (options.world.limit != 0)
        assert_in_range(stats.peak_reserved, 1, options.world.limit);
    if (options.world.slack == MOOR_SLACK_NEVER_WAIT || options.world.slack == 0)
        assert_int_equal(counted.stream_waits, 0);
    world_finish();
}

static void run_seeds(moor_kind kind, moor_policy policy, size_t scale)
{
    uint64_t first = setting("MOORAGE_TEST_FIRST_SEED", 1);
    uint64_t count = setting("MOORAGE_TEST_SEEDS", scale == 1 ? 60 : 15);
    for (seed = first; seed - first < count; seed++)
        run_seed(kind, policy, scale);
}

static void spilling_device_memory(void **state)
{
    uint64_t first = setting("MOORAGE_TEST_FIRST_SEED", 1);
    uint64_t spilled = 0;
    (void)state;
    if (rig_on("hip") || rig_on("ascend"))
        skip();
    for (seed = first; seed - first < setting("MOORAGE_TEST_SEEDS", 40); seed++) {
        program_options options = program_draw(seed, MOOR_DEVICE, MOOR_POLICY_PAGED);
        options.world.limit = seed % 2 * 2 * options.largest;
        options.world.sim.capacity = 2 * options.largest - options.world.limit;
        options.roomy = false;
        options.spills = true;
        world_open(options.world);
        assert_ok(moor_pool_set_spill(world.pool, 4 * options.largest));
        program_run(&options);
        assert_in_range(stats_of(world.pool).peak_spilled, 0, 4 * options.largest);
        spilled += stats_of(world.pool).peak_spilled;
        world_assert_empties();
        assert_int_equal(mr_sim_count(world.sim).ram_pages, 0);
        world_finish();
    }
    assert_true(spilled != 0);
}

/* Pages go back only with memory to spare, and after many allocations on one stream. */
static void pages_that_go_back_between_rounds(void **state)
{
    uint64_t first = setting("MOORAGE_TEST_FIRST_SEED", 1);
    size_t returned = 0;
    (void)state;
    if (rig_on("hip"))
        skip();
    for (seed = first; seed - first < setting("MOORAGE_TEST_SEEDS", 12); seed++) {
        program_options options = program_draw(seed, MOOR_DEVICE, MOOR_POLICY_PAGED);
        options.world.limit = options.world.sim.capacity = 0;
        options.world.cache_limit *= 256;
        options.lanes = 1 + options.lanes % 2;
        options.roomy = !options.faults;
        options.rounds = 10;
        world_open(options.world);
        program_run(&options);
        returned += arenas_that_returned_pages(world.pool);
        world_assert_empties();
        world_finish();
    }
    assert_true(returned != 0);
}

static int name_the_seed(void **state)
{
    if (world.sim != NULL)
        print_error("The seed was %llu. %s\n", (unsigned long long)seed,
                    mr_sim_violations(world.sim).first);
    return world_abandon(state);
}

static void paged_device_memory(void **state)
{
    (void)state;
    run_seeds(MOOR_DEVICE, MOOR_POLICY_PAGED, 1);
}

/* Only heaps of some GiB have whole cells, and pages that are larger. */
static void large_paged_heaps(void **state)
{
    (void)state;
    run_seeds(MOOR_DEVICE, MOOR_POLICY_PAGED, 32);
}

static void segmented_device_memory(void **state)
{
    (void)state;
    run_seeds(MOOR_DEVICE, MOOR_POLICY_SEGMENTED, 1);
}

static void fixed_device_memory(void **state)
{
    (void)state;
    run_seeds(MOOR_DEVICE, MOOR_POLICY_FIXED, 1);
}

static void segmented_pinned_memory(void **state)
{
    (void)state;
    run_seeds(MOOR_PINNED, MOOR_POLICY_SEGMENTED, 1);
}

static void fixed_pinned_memory(void **state)
{
    (void)state;
    run_seeds(MOOR_PINNED, MOOR_POLICY_FIXED, 1);
}

static void pageable_host_memory(void **state)
{
    (void)state;
    run_seeds(MOOR_HOST, MOOR_POLICY_SEGMENTED, 1);
}

/* ---- The programs must be able to fail ---- */

static moor_status skip_wait(mr_backend *backend, int device, void *stream, mr_event event)
{
    (void)backend, (void)device, (void)stream, (void)event;
    return MOOR_OK;
}

static moor_status claim_done(mr_backend *backend, int device, mr_event event, unsigned timeout_ms,
                              bool *done)
{
    (void)backend, (void)device, (void)event, (void)timeout_ms;
    *done = true;
    return MOOR_OK;
}

static void assert_races_found(moor_policy policy, bool drop_waits)
{
    static mr_backend_ops broken;
    size_t caught = 0;
    for (seed = 1; seed <= 10; seed++) {
        program_options options = {
            .world = {.sim = {.busy = true}, .policy = policy, .limit = 256 * MR_MIB, .slack = 1},
            .seed = seed,
            .lanes = 4,
            .largest = 32 * MR_MIB};
        world_open(options.world);
        broken = *world.rig.backend->ops;
        if (drop_waits)
            broken.stream_wait = skip_wait;
        else
            broken.event_done = claim_done;
        world.rig.backend->ops = &broken;
        program_run(&options);
        caught += mr_sim_violations(world.sim).of[MR_SIM_RACE] != 0;
        (void)world_abandon(NULL);
    }
    assert_in_range(caught, 5, 10);
}

static void a_dropped_wait_is_caught(void **state)
{
    assert_races_found(policy_of(state), true);
}

static void an_event_done_too_early_is_caught(void **state)
{
    assert_races_found(policy_of(state), false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(paged_device_memory, name_the_seed),
        cmocka_unit_test_teardown(large_paged_heaps, name_the_seed),
        cmocka_unit_test_teardown(spilling_device_memory, name_the_seed),
        cmocka_unit_test_teardown(pages_that_go_back_between_rounds, name_the_seed),
        cmocka_unit_test_teardown(segmented_device_memory, name_the_seed),
        cmocka_unit_test_teardown(fixed_device_memory, name_the_seed),
        cmocka_unit_test_teardown(segmented_pinned_memory, name_the_seed),
        cmocka_unit_test_teardown(fixed_pinned_memory, name_the_seed),
        cmocka_unit_test_teardown(pageable_host_memory, name_the_seed),
        POLICY_TESTS(a_dropped_wait_is_caught),
        POLICY_TESTS(an_event_done_too_early_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
