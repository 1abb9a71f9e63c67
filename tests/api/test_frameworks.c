/* The calls that a framework's allocator needs beyond the everyday ones. */
#include "support/scene.h"

#define BLOCK (64 * MR_MIB)

typedef struct {
    const char *wanted;
    moor_page holder;
    size_t bytes;
} census;

static int count_page(void *user, const moor_page *page)
{
    census *seen = user;
    seen->bytes += page->size;
    if ((size_t)(seen->wanted - (char *)page->base) < page->size)
        seen->holder = *page;
    return 0;
}

static census census_of(moor_pool *pool, const char *wanted)
{
    census seen = {.wanted = wanted};
    assert_ok(moor_pool_walk_pages(pool, count_page, &seen));
    return seen;
}

TEST(pages_add_up_and_name_their_owners)
{
    moor_pool *pool = pool_of(policy);
    moor_pool *graphs = NULL;
    moor_stream *side = new_stream(0);
    uint64_t mapped = policy == MOOR_POLICY_PAGED ? MOOR_PAGE_MAPPED : 0;
    assert_ok(moor_private_pool_create(pool, &graphs));
    char *small = take(pool, 100);
    give(take(pool, BLOCK));
    char *moved = take_on(pool, BLOCK, side);
    char *private = take_on(graphs, BLOCK, side);

    assert_int_equal(census_of(pool, small).bytes, physical(0));
    assert_int_equal(census_of(pool, small).holder.flags, mapped | MOOR_PAGE_SMALL);
    assert_null(census_of(pool, small).holder.native_stream);
    assert_int_equal(census_of(pool, moved).holder.flags, mapped);
    assert_ptr_equal(census_of(pool, moved).holder.native_stream, moor_stream_native(side));
    assert_ptr_equal(census_of(pool, moved).holder.pool, pool);
    assert_ptr_equal(census_of(pool, private).holder.pool, graphs);
    assert_int_equal(census_of(graphs, private).bytes, stats_of(graphs).reserved);
    assert_int_equal(moor_pool_walk_pages(pool_of(MOOR_POLICY_FIXED), count_page, NULL),
                     MOOR_ERR_UNSUPPORTED);
}

TEST(an_unnamed_capture_survives_streams_that_join_it)
{
    moor_pool *pool = pool_bounded(4 * BLOCK);
    moor_pool *graphs = NULL;
    moor_stream *origin = new_stream(0);
    moor_stream *joiner = new_stream(0);
    mr_sim_graph *graph = NULL;
    void *refused = NULL;
    assert_ok(moor_private_pool_create(pool, &graphs));
    /* The graph has no memory but these. */
    char *cached[4];
    for (size_t i = 0; i < MR_COUNT(cached); i++)
        cached[i] = take_on(pool, BLOCK, joiner);
    for (size_t i = 0; i < MR_COUNT(cached); i++)
        give_on(cached[i], joiner);

    assert_ok(moor_device_capture_begin(ctx, 0));
    assert_ok(mr_sim_capture_begin(rig.sim, 0, moor_stream_native(origin)));
    char *first = take_on(graphs, BLOCK, origin);
    stamp(origin, first, BLOCK, 1);
    assert_ok(mr_sim_wait(rig.sim, 0, moor_stream_native(joiner), 0, moor_stream_native(origin)));
    char *second = take_on(graphs, BLOCK, joiner);
    expect(joiner, first, BLOCK, 1);
    assert_ok(moor_use(ctx, first, joiner));
    give_on(first, origin);
    give_on(second, joiner);
    assert_ptr_not_equal(take_on(graphs, BLOCK, origin), first);
    /* A conditional node ends and begins the announcement in mid-capture. */
    assert_ok(moor_device_capture_end(ctx, 0));
    assert_ok(moor_device_capture_begin(ctx, 0));
    assert_int_equal(moor_alloc(graphs, 2 * BLOCK, origin, &refused), MOOR_ERR_OUT_OF_MEMORY);
    assert_ok(moor_pool_trim(pool, 0));
    assert_ok(mr_sim_wait(rig.sim, 0, moor_stream_native(origin), 0, moor_stream_native(joiner)));
    assert_ok(mr_sim_capture_end(rig.sim, 0, moor_stream_native(origin), &graph));
    assert_ok(moor_device_capture_end(ctx, 0));

    assert_ptr_equal(take_on(graphs, BLOCK, origin), first);
    assert_int_equal(moor_device_capture_end(ctx, 0), MOOR_ERR_INVALID);
    assert_int_equal(moor_device_capture_begin(ctx, 99), MOOR_ERR_BAD_DEVICE);
    assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, NULL));
    mr_sim_graph_destroy(rig.sim, graph);
}

static uint64_t waits_with_slack(size_t slack)
{
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    moor_pool *pool = pool_of(policy);
    moor_stream *streams[] = {new_stream(0), new_stream(0)};
    assert_ok(moor_set_slack(ctx, slack));
    for (size_t i = 0; i < MR_COUNT(streams); i++) {
        char *block = take_on(pool, BLOCK, streams[i]);
        stamp(streams[i], block, BLOCK, i);
        give_on(block, streams[i]);
    }
    return stats_of(pool).stream_waits;
}

TEST(the_slack_can_change)
{
    assert_int_not_equal(waits_with_slack(1), 0);
    assert_int_equal(waits_with_slack(MOOR_SLACK_NEVER_WAIT), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_GROWING(pages_add_up_and_name_their_owners),
        ON_GROWING(an_unnamed_capture_survives_streams_that_join_it),
        ON_GROWING(the_slack_can_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
