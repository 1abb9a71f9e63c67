/* A pool that is short of memory must find all that it has, and at a bearable cost. */
#include "core/fixture.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(a_graph_gets_the_untouched_end_with_what_lies_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
