/* Sleep and wake by tag, and sparse buffers. */
#include "heap/fixture.h"

#include "base/meta.h"

#include <moorage/copy.h>
#include <moorage/sleep.h>
#include <moorage/tracker.h>

#include <string.h>

enum {
    SAMPLE = 512
};

static size_t physical(void)
{
    return mr_sim_count(world.sim).physical[0];
}

/* Real bytes, at both ends and at each MiB, so that a page put back in the wrong place shows. */
static void visit_samples(block held, bool writing)
{
    unsigned char wanted[SAMPLE];
    unsigned char found[SAMPLE];
    for (size_t at = 0; at < held.size + MR_MIB - SAMPLE; at += MR_MIB) {
        size_t offset = mr_min(at, held.size - SAMPLE);
        char *place = (char *)held.pointer + offset;
        for (size_t i = 0; i < SAMPLE; i++)
            wanted[i] = (unsigned char)((held.tag + offset + i) * 0x9e3779b97f4a7c15U >> 56);
        if (writing) {
            assert_ok(moor_copy(world.context, place, wanted, SAMPLE));
        } else {
            assert_ok(moor_copy(world.context, found, place, SAMPLE));
            assert_memory_equal(found, wanted, SAMPLE);
        }
    }
}

static block with_bytes(moor_pool *pool, size_t size, uint64_t seed)
{
    block made = {.size = size, .tag = seed << 40};
    assert_ok(moor_alloc(pool, size, NULL, &made.pointer));
    visit_samples(made, true);
    return made;
}

static void check_bytes(block held)
{
    visit_samples(held, false);
}

static moor_pool *tagged(const char *tag)
{
    moor_pool *pool;
    assert_ok(moor_private_pool_create(world.pool, &pool));
    assert_ok(moor_pool_tag(pool, tag));
    return pool;
}

static moor_pool *pinned_pool(void)
{
    moor_pool *pool;
    assert_ok(moor_pool_default(world.context, MOOR_PINNED, 0, &pool));
    return pool;
}

static void a_tag_sleeps_and_wakes_with_its_contents_while_others_work(void **state)
{
    (void)state;
    void *refused;
    world_open((world_options){0});
    moor_pool *weights = tagged("weights");
    moor_pool *cache = tagged("cache");
    block awake = with_bytes(world.pool, 3 * MR_MIB, 1);
    size_t untagged = physical();
    block kept[] = {with_bytes(weights, 9 * MR_MIB + 256, 2), with_bytes(weights, 1024, 3)};
    block dropped = with_bytes(cache, 6 * MR_MIB, 4);
    size_t all = physical();

    assert_ok(moor_sleep(world.context, "weights", 0));
    assert_ok(moor_sleep(world.context, "cache", MOOR_SLEEP_DROP));
    assert_ok(moor_sleep(world.context, NULL, MOOR_SLEEP_DROP));
    assert_int_equal(physical(), untagged);
    assert_int_equal(stats_of(world.pool).reserved, untagged);
    assert_int_equal(stats_of(world.pool).asleep, all - untagged);
    assert_int_equal(stats_of(world.pool).cached, untagged - awake.size);
    assert_int_equal(stats_of(weights).reserved, 0);
    assert_int_equal(stats_of(pinned_pool()).requested, stats_of(weights).asleep);
    assert_status(moor_alloc(weights, 256, NULL, &refused), MOOR_ERR_BUSY);
    block meanwhile = with_bytes(world.pool, 20 * MR_MIB, 5);
    assert_ok(moor_pool_trim(world.pool, 0));

    assert_ok(moor_wake(world.context, "weights"));
    assert_status(moor_alloc(cache, 256, NULL, &refused), MOOR_ERR_BUSY);
    assert_ok(moor_wake(world.context, NULL));
    visit_samples(dropped, true);
    block each[] = {awake, meanwhile, kept[0], kept[1], dropped, with_bytes(weights, MR_MIB, 6)};
    for (size_t i = 0; i < MR_COUNT(each); i++)
        check_bytes(each[i]);
    assert_int_equal(stats_of(world.pool).asleep, 0);
    assert_int_equal(stats_of(world.pool).reserved, physical());
    assert_int_equal(stats_of(pinned_pool()).blocks, 0);
    world_finish();
}

static void destroy_other_pool(void *user, const moor_event *event)
{
    moor_pool **other = user;
    (void)event;
    if (*other != NULL)
        assert_ok(moor_pool_destroy(*other, 0));
    *other = NULL;
}

/* As a garbage collector may, from any callback. */
static void a_callback_may_destroy_a_pool_that_takes_no_part(void **state)
{
    (void)state;
    moor_pool *other;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    world_open((world_options){0});
    block kept = with_bytes(tagged("weights"), MR_MIB, 1);
    assert_ok(moor_pool_create(world.context, &options, &other));
    assert_ok(moor_pool_on_event(pinned_pool(), destroy_other_pool, (void *)&other));
    assert_ok(moor_sleep(world.context, "weights", 0));
    assert_null(other);
    assert_ok(moor_wake(world.context, "weights"));
    check_bytes(kept);
    world_finish();
}

static void a_graph_replays_after_the_wake(void **state)
{
    (void)state;
    world_open((world_options){.sim = {.busy = true}});
    moor_pool *pool = tagged("graphs");
    lane on = lane_attached(0);
    capture_begin(on, pool);
    block_free(block_new(5 * MR_MIB, on), on);
    mr_sim_graph *graph = capture_end(on);
    graph_launch(graph, on);
    assert_ok(moor_sleep(world.context, "graphs", MOOR_SLEEP_DROP));
    assert_int_equal(physical(), 0);
    assert_ok(moor_wake(world.context, "graphs"));
    graph_launch(graph, on);
    mr_sim_graph_destroy(world.sim, graph);
    world_finish();
}

static void pages_that_have_moved_leave_no_mapping_behind(void **state)
{
    (void)state;
    block blocks[12];
    uint64_t random = 1;
    world_open((world_options){0});
    assert_ok(moor_pool_tag(world.pool, "all"));
    for (size_t round = 0; round < 6; round++) {
        for (size_t i = 0; i < MR_COUNT(blocks); i++) {
            if (round != 0 && test_below(&random, 2) == 0)
                continue;
            if (round != 0)
                assert_ok(moor_free(world.context, blocks[i].pointer, NULL));
            blocks[i] = with_bytes(world.pool, (1 + test_below(&random, 4 + 4 * round)) * MR_MIB,
                                   round * 100 + i);
        }
        assert_ok(moor_sleep(world.context, "all", 0));
        assert_int_equal(physical() + mr_sim_count(world.sim).mappings, 0);
        assert_ok(moor_wake(world.context, "all"));
        for (size_t i = 0; i < MR_COUNT(blocks); i++)
            check_bytes(blocks[i]);
    }
    assert_true(stats_of(world.pool).pages_moved > 0);
    world_finish();
}

static void a_wake_that_fails_halfway_holds_nothing_and_can_be_tried_again(void **state)
{
    (void)state;
    block regions[4];
    world_open((world_options){0});
    for (size_t i = 0; i < MR_COUNT(regions); i++)
        regions[i] = with_bytes(tagged("model"), 4 * MR_MIB, i);
    assert_ok(moor_sleep(world.context, "model", 0));

    assert_ok(moor_pool_set_limit(world.pool, 10 * MR_MIB));
    assert_status(moor_wake(world.context, "model"), MOOR_ERR_OUT_OF_MEMORY);
    assert_non_null(strstr(moor_error_message(), "limit"));
    assert_int_equal(physical(), 0);
    assert_ok(moor_pool_set_limit(world.pool, 0));
    mr_sim_fail_nth(world.sim, MR_SIM_ONLY(MR_SIM_OP_MAP), 3, MOOR_ERR_DRIVER);
    assert_status(moor_wake(world.context, "model"), MOOR_ERR_DRIVER);
    assert_int_equal(physical(), 0);

    assert_ok(moor_wake(world.context, "model"));
    for (size_t i = 0; i < MR_COUNT(regions); i++)
        check_bytes(regions[i]);
    world_finish();
}

static void a_wake_takes_back_what_the_pool_has_cached_meanwhile(void **state)
{
    (void)state;
    world_open((world_options){.limit = 16 * MR_MIB});
    block kept = with_bytes(tagged("weights"), 12 * MR_MIB, 1);
    assert_ok(moor_sleep(world.context, "weights", 0));
    block_free(block_new(16 * MR_MIB, LEGACY_LANE), LEGACY_LANE);
    assert_ok(moor_wake(world.context, "weights"));
    check_bytes(kept);
    world_finish();
}

static uint64_t allocations_left;

static bool fail_in_turn(size_t size)
{
    (void)size;
    return allocations_left-- != 1;
}

/* Returns whether the fault was reached. */
static bool sleep_and_wake_with_fault(bool driver, uint64_t nth)
{
    /* A page or an event that the driver does not take back is lost, whatever Moorage does. */
    uint64_t ops =
        MR_SIM_ANY & ~MR_SIM_ONLY(MR_SIM_OP_PAGE_RELEASE) & ~MR_SIM_ONLY(MR_SIM_OP_EVENT_DESTROY);
    world_open((world_options){.announced = true});
    block kept[] = {with_bytes(tagged("a"), 3 * MR_MIB, 1), with_bytes(tagged("a"), MR_MIB, 2)};
    size_t awake = physical();
    if (driver)
        mr_sim_fail_nth(world.sim, ops, nth, MOOR_ERR_DRIVER);
    allocations_left = driver ? 0 : nth;
    mr_meta_gate = fail_in_turn;
    if (moor_sleep(world.context, "a", 0) != MOOR_OK)
        assert_int_equal(physical(), awake);
    else if (moor_wake(world.context, "a") != MOOR_OK)
        assert_int_equal(physical(), 0);
    bool reached = driver ? mr_sim_count(world.sim).faults != 0 : allocations_left - 1 >= nth;
    mr_meta_gate = NULL;
    mr_sim_fail_nth(world.sim, ops, 0, MOOR_ERR_DRIVER);
    assert_ok(moor_wake(world.context, "a"));
    check_bytes(kept[0]);
    check_bytes(kept[1]);
    assert_int_equal(stats_of(world.pool).reserved, awake);
    assert_int_equal(stats_of(pinned_pool()).blocks, 0);
    world_finish();
    return reached;
}

static void any_driver_call_may_fail(void **state)
{
    (void)state;
    uint64_t nth = 1;
    while (sleep_and_wake_with_fault(true, nth))
        nth++;
    assert_true(nth > 15);
}

static void note_physical(void *at_last_wait, mr_sim_op op, int device)
{
    (void)device;
    if (op == MR_SIM_OP_EVENT_DONE || op == MR_SIM_OP_STREAM_SYNC)
        *(size_t *)at_last_wait = physical();
}

/* The model reports a page that is unmapped before its copy is known to have finished. */
static void pages_go_back_while_later_ones_are_copied(void **state)
{
    (void)state;
    skip_unless(RIG_NEVER_WAITS);
    const size_t counts[] = {2, 32, 33, 150};
    for (size_t i = 0; i < MR_COUNT(counts); i++) {
        moor_sparse *sparse;
        size_t at_last_wait = SIZE_MAX;
        moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
        world_open((world_options){.sim = {.busy = true}});
        assert_ok(moor_sparse_create(tagged("a"), MR_GIB, 2 * MR_MIB, &sparse));
        assert_ok(moor_sparse_query(sparse, &info));
        block kept = {info.base, counts[i] * 2 * MR_MIB, i};
        assert_ok(moor_sparse_commit(sparse, 0, kept.size));
        visit_samples(kept, true);
        mr_sim_set_hook(world.sim, note_physical, &at_last_wait);
        assert_ok(moor_sleep(world.context, "a", 0));
        mr_sim_set_hook(world.sim, NULL, NULL);
        assert_in_range(at_last_wait, 1, kept.size / 32 + 2 * MR_MIB);
        assert_int_equal(physical(), 0);
        assert_ok(moor_wake(world.context, "a"));
        check_bytes(kept);
        world_finish();
    }
}

static void fail_waits_after_an_unmap(void *failing, mr_sim_op op, int device)
{
    (void)device;
    if (op == MR_SIM_OP_UNMAP)
        mr_sim_fail_all(world.sim, *(uint64_t *)failing, MOOR_ERR_DRIVER);
}

static void a_page_stays_until_its_copy_is_known_to_have_finished(void **state)
{
    (void)state;
    skip_unless(RIG_NEVER_WAITS);
    uint64_t waits = MR_SIM_ONLY(MR_SIM_OP_EVENT_DONE) | MR_SIM_ONLY(MR_SIM_OP_STREAM_SYNC);
    world_open((world_options){.announced = true});
    moor_pool *pool = tagged("a");
    block kept[] = {with_bytes(pool, 4 * MR_MIB, 1), with_bytes(pool, 4 * MR_MIB, 2)};
    mr_sim_set_hook(world.sim, fail_waits_after_an_unmap, &waits);
    assert_status(moor_sleep(world.context, "a", 0), MOOR_ERR_DRIVER);
    mr_sim_set_hook(world.sim, NULL, NULL);
    mr_sim_fail_all(world.sim, 0, MOOR_ERR_DRIVER);
    assert_true(physical() >= kept[1].size);
    assert_ok(moor_wake(world.context, "a"));
    check_bytes(kept[0]);
    check_bytes(kept[1]);
    world_finish();
}

static void a_sleeping_pool_takes_frees_and_grants_and_can_be_destroyed(void **state)
{
    (void)state;
    world_open((world_options){0});
    assert_ok(moor_pool_tag(world.pool, "all"));
    block freed = with_bytes(world.pool, 4 * MR_MIB, 1);
    block kept = with_bytes(world.pool, 4 * MR_MIB, 2);
    assert_ok(moor_sleep(world.context, "all", 0));
    assert_ok(moor_free(world.context, freed.pointer, NULL));
    assert_ok(moor_pool_trim(world.pool, 0));
    assert_ok(moor_pool_grant(world.pool, 1));
    assert_status(moor_device_reset(world.context, 0, NULL), MOOR_ERR_BUSY);
    assert_ok(moor_wake(world.context, "all"));
    check_bytes(kept);
    lane peer = lane_attached(1);
    block_write(&kept, peer);

    assert_ok(moor_sleep(world.context, "all", 0));
    assert_ok(moor_pool_destroy(world.pool, MOOR_DESTROY_FORCE));
    assert_int_equal(stats_of(pinned_pool()).blocks, 0);
    world_finish();
}

static void what_cannot_sleep_is_refused(void **state)
{
    (void)state;
    moor_pool *inner;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    world_open((world_options){0});
    moor_pool *pool = tagged("a");
    lane on = lane_attached(0);
    block outer = with_bytes(pool, 4 * MR_MIB, 1);
    assert_status(moor_sleep(world.context, "b", 0), MOOR_ERR_INVALID);
    assert_status(moor_sleep(world.context, "", 0), MOOR_ERR_INVALID);
    assert_status(moor_wake(world.context, "b"), MOOR_ERR_INVALID);
    assert_status(moor_sleep(world.context, "a", 2), MOOR_ERR_INVALID);
    assert_status(moor_pool_tag(pinned_pool(), "a"), MOOR_ERR_UNSUPPORTED);

    capture_begin(on, pool);
    assert_status(moor_sleep(world.context, "a", 0), MOOR_ERR_BUSY);
    mr_sim_graph_destroy(world.sim, capture_end(on));

    options.base = outer.pointer;
    options.size = MR_MIB;
    assert_ok(moor_pool_create(world.context, &options, &inner));
    assert_status(moor_sleep(world.context, "a", 0), MOOR_ERR_BUSY);
    check_bytes(outer);
    assert_ok(moor_pool_destroy(inner, 0));
    assert_ok(moor_sleep(world.context, "a", 0));
    world_finish();
}

static moor_sparse_info info_of(moor_sparse *sparse)
{
    moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
    assert_ok(moor_sparse_query(sparse, &info));
    return info;
}

static void a_sparse_buffer_grows_and_shrinks_in_place(void **state)
{
    (void)state;
    moor_sparse *sparse;
    moor_info found = MOOR_INFO_INIT;
    world_open((world_options){.sim = {.busy = true}});
    lane on = lane_attached(0);
    assert_ok(moor_sparse_create(world.pool, 100 * MR_GIB, 0, &sparse));
    char *base = info_of(sparse).base;
    assert_int_equal(physical(), 0);
    assert_ok(moor_lookup(world.context, base + MR_GIB, 1, &found));
    assert_ptr_equal(found.base, base);
    assert_status(moor_untrack(world.context, base), MOOR_ERR_WRONG_ORIGIN);

    block first = {base + MR_MIB, 2 * MR_MIB, 0};
    assert_ok(moor_sparse_commit(sparse, MR_MIB, first.size));
    assert_int_equal(info_of(sparse).committed, 4 * MR_MIB);
    block_write(&first, on);
    block second = {base + 3 * MR_MIB, 7 * MR_MIB, 0};
    assert_ok(moor_sparse_commit(sparse, 0, 10 * MR_MIB));
    block_write(&second, on);
    assert_int_equal(stats_of(world.pool).reserved, 10 * MR_MIB);
    assert_int_equal(stats_of(world.pool).cached, 0);

    assert_ok(moor_sparse_release(sparse, 3 * MR_MIB, 7 * MR_MIB, on.stream));
    assert_int_equal(physical(), 4 * MR_MIB);
    block_check(first, on);
    assert_status(moor_sparse_commit(sparse, 100 * MR_GIB - 1, 2), MOOR_ERR_OUT_OF_RANGE);
    assert_status(moor_sparse_commit(sparse, 1, SIZE_MAX), MOOR_ERR_OUT_OF_RANGE);
    assert_status(moor_pool_destroy(world.pool, 0), MOOR_ERR_BUSY);
    assert_ok(moor_sparse_destroy(sparse));
    assert_int_equal(physical() + stats_of(world.pool).reserved, 0);
    assert_status(moor_sparse_create(world.pool, MR_GIB, 3 * MR_MIB, &sparse), MOOR_ERR_INVALID);
    world_finish();
}

static void a_commit_is_all_or_nothing_and_within_the_limit(void **state)
{
    (void)state;
    moor_sparse *sparse;
    world_open((world_options){.limit = 16 * MR_MIB});
    block_free(block_new(16 * MR_MIB, LEGACY_LANE), LEGACY_LANE);
    assert_ok(moor_sparse_create(world.pool, MR_GIB, 4 * MR_MIB, &sparse));
    assert_ok(moor_sparse_commit(sparse, 4 * MR_MIB, 1));
    block old = {(char *)info_of(sparse).base + 4 * MR_MIB, 4 * MR_MIB, 1};
    visit_samples(old, true);
    assert_status(moor_sparse_commit(sparse, 0, 17 * MR_MIB), MOOR_ERR_OUT_OF_MEMORY);
    mr_sim_fail_nth(world.sim, MR_SIM_ONLY(MR_SIM_OP_SET_ACCESS), 3, MOOR_ERR_DRIVER);
    assert_status(moor_sparse_commit(sparse, 0, 16 * MR_MIB), MOOR_ERR_DRIVER);
    assert_int_equal(physical(), 4 * MR_MIB);
    check_bytes(old);
    assert_ok(moor_sparse_commit(sparse, 0, 16 * MR_MIB));
    world_finish();
}

static void a_sparse_buffer_sleeps_with_its_pool(void **state)
{
    (void)state;
    moor_sparse *kept;
    moor_sparse *destroyed;
    world_open((world_options){0});
    moor_pool *pool = tagged("cache");
    assert_ok(moor_sparse_create(pool, MR_GIB, 0, &destroyed));
    assert_ok(moor_sparse_create(pool, MR_GIB, 0, &kept));
    assert_ok(moor_sparse_commit(destroyed, 0, 6 * MR_MIB));
    assert_ok(moor_sparse_commit(kept, 512 * MR_MIB, 4 * MR_MIB));
    block part = {(char *)info_of(kept).base + 512 * MR_MIB, 4 * MR_MIB, 1};
    visit_samples(part, true);

    assert_ok(moor_sleep(world.context, "cache", 0));
    assert_int_equal(physical(), 0);
    assert_status(moor_sparse_commit(kept, 0, 1), MOOR_ERR_BUSY);
    assert_ok(moor_sparse_destroy(destroyed));
    assert_int_equal(stats_of(world.pool).asleep, 4 * MR_MIB);
    assert_ok(moor_wake(world.context, "cache"));
    check_bytes(part);
    assert_int_equal(physical(), 4 * MR_MIB);
    assert_int_equal(stats_of(pool).reserved, 4 * MR_MIB);
    assert_int_equal(stats_of(world.pool).cached, 0);
    assert_ok(moor_sleep(world.context, "cache", 0));
    world_finish();
}

/* Every way of filling and copying the bytes. In the batch they come after many at `present`. */
static void expect_refusal(char *absent, char *present, moor_status status, const char *words)
{
    static char host[SAMPLE];
    moor_context *context = world.context;
    moor_transfer batch[33];
    void *other;
    assert_ok(moor_alloc(world.pool, MR_MIB, NULL, &other));
    assert_status(moor_fill(context, absent, 1, SAMPLE), status);
    assert_non_null(strstr(moor_error_message(), words));
    assert_status(moor_fill_async(context, absent, 1, SAMPLE, NULL), status);
    assert_status(moor_copy(context, absent, host, SAMPLE), status);
    assert_status(moor_copy_async(context, host, absent, SAMPLE, NULL), status);
    assert_status(moor_copy_async(context, other, absent, SAMPLE, NULL), status);
    for (size_t i = 0; i < MR_COUNT(batch); i++)
        batch[i] = (moor_transfer){(char *)other + i * SAMPLE,
                                   i + 1 < MR_COUNT(batch) ? present : absent, SAMPLE};
    assert_status(moor_copy_batch(context, batch, MR_COUNT(batch), NULL, NULL), status);
    assert_non_null(strstr(moor_error_message(), "transfer 32"));
    assert_ok(moor_free(context, other, NULL));
}

static char *block_inside(char *base, size_t size)
{
    moor_pool *inner;
    void *made;
    moor_pool_options options = {sizeof options, .base = base, .size = size};
    assert_ok(moor_pool_create(world.context, &options, &inner));
    assert_ok(moor_alloc(inner, size, NULL, &made));
    return made;
}

static void copies_and_fills_refuse_memory_that_is_not_there(void **state)
{
    (void)state;
    moor_sparse *sparse;
    void *small;
    void *awake;
    world_open((world_options){0});
    moor_pool *pool = tagged("weights");
    assert_ok(moor_alloc(world.pool, SAMPLE, NULL, &awake));
    assert_ok(moor_alloc(pool, SAMPLE, NULL, &small));
    assert_ok(moor_sparse_create(pool, MR_GIB, 0, &sparse));
    assert_ok(moor_sparse_commit(sparse, 2 * MR_MIB, 4 * MR_MIB));
    assert_ok(moor_sparse_commit(sparse, 16 * MR_MIB, 2 * MR_MIB));
    char *first = (char *)info_of(sparse).base + 2 * MR_MIB;
    char *nested = block_inside(first + 14 * MR_MIB, 4 * MR_MIB);
    expect_refusal(first - 1, first, MOOR_ERR_UNKNOWN_POINTER, "no memory");
    expect_refusal(first + 4 * MR_MIB - 1, first, MOOR_ERR_UNKNOWN_POINTER, "no memory");
    expect_refusal(nested + 2 * MR_MIB, nested, MOOR_ERR_UNKNOWN_POINTER, "no memory");

    assert_ok(moor_sleep(world.context, "weights", 0));
    char *asleep[] = {small, first, nested};
    for (size_t i = 0; i < MR_COUNT(asleep); i++)
        expect_refusal(asleep[i], awake, MOOR_ERR_BUSY, "\"weights\"");
    assert_ok(moor_wake(world.context, "weights"));
    for (size_t i = 0; i < MR_COUNT(asleep); i++)
        assert_ok(moor_fill(world.context, asleep[i], 1, SAMPLE));
    world_finish();
}

static void any_allocation_of_bookkeeping_may_fail(void **state)
{
    (void)state;
    uint64_t nth = 1;
    while (sleep_and_wake_with_fault(false, nth))
        nth++;
    assert_true(nth > 5);
}

static int note_use(void *uses, const moor_tag_use *use)
{
    assert_in_range(use->tag[0], 'a', 'b');
    ((moor_tag_use *)uses)[use->tag[0] - 'a'] = *use;
    return 0;
}

static void assert_use(char tag, moor_tag_use wanted)
{
    moor_tag_use uses[2] = {0};
    assert_ok(moor_tag_walk(world.context, note_use, uses));
    assert_int_equal(uses[tag - 'a'].requested, wanted.requested);
    assert_int_equal(uses[tag - 'a'].reserved, wanted.reserved);
    assert_int_equal(uses[tag - 'a'].asleep, wanted.asleep);
    assert_int_equal(uses[tag - 'a'].saved, wanted.saved);
}

static void what_moves_is_counted_by_call_and_by_tag(void **state)
{
    (void)state;
    moor_moved moved = MOOR_MOVED_INIT;
    const size_t a = 300 * MR_MIB;
    const size_t b = 2 * MR_MIB;
    world_open((world_options){0});
    assert_ok(moor_pool_tag(world.pool, "b"));
    block blocks[] = {with_bytes(tagged("a"), a - b, 1), with_bytes(world.pool, b, 2),
                      with_bytes(tagged("a"), b, 3)};
    size_t held = physical() - b;
    assert_use('a', (moor_tag_use){.requested = a, .reserved = held});
    for (uint64_t release = 0; release < 2; release++) {
        assert_ok(moor_sleep_with(world.context, "a", 0, &moved));
        assert_true(moved.device == held && moved.copied == held);
        assert_use('a', (moor_tag_use){.requested = a, .asleep = held, .saved = held});
        assert_use('b', (moor_tag_use){.requested = b, .reserved = b});
        assert_ok(moor_sleep_with(world.context, NULL, MOOR_SLEEP_DROP, &moved));
        assert_true(moved.device == b && moved.copied == 0);
        assert_use('b', (moor_tag_use){.requested = b, .asleep = b});
        assert_ok(moor_wake_with(world.context, NULL, release * MOOR_WAKE_RELEASE, &moved));
        assert_true(moved.device == held + b && moved.copied == held);
        assert_int_equal(stats_of(pinned_pool()).reserved == 0, release);
        check_bytes(blocks[0]);
        check_bytes(blocks[2]);
    }
    assert_status(moor_wake_with(world.context, NULL, 2, NULL), MOOR_ERR_INVALID);
    assert_status(moor_sleep_with(world.context, NULL, 0, &(moor_moved){0}), MOOR_ERR_INVALID);
    assert_status(moor_tag_walk(world.context, NULL, NULL), MOOR_ERR_INVALID);
    assert_int_equal(physical(), held + b);
    world_finish();
}

static void a_pool_takes_the_addresses_that_it_is_given(void **state)
{
    (void)state;
    skip_unless(!rig_on("hip") && !rig_on("ascend"));
    const size_t size = 64 * MR_MIB;
    char *base = (char *)(MR_SIM_ADDRESS_HIGH - 2 * size);
    void *placed;
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    options.address = base + MR_MIB;
    options.flags = MOOR_ALLOC_REQUIRE_ADDRESS;
    world_open((world_options){0});
    moor_pool *pool = tagged("a");
    assert_status(moor_alloc_with(pool, MR_MIB, NULL, &options, &placed), MOOR_ERR_ADDRESS_TAKEN);
    assert_status(moor_pool_add_addresses(NULL, base, size, 0, NULL), MOOR_ERR_INVALID);
    assert_status(moor_pool_add_addresses(pool, base, size, 1, NULL), MOOR_ERR_INVALID);
    assert_status(moor_pool_add_addresses(pool, base, SIZE_MAX, 0, NULL), MOOR_ERR_INVALID);
    assert_status(moor_pool_add_addresses(pool, base + 1, size, 0, NULL), MOOR_ERR_BAD_ALIGNMENT);
    assert_status(moor_pool_add_addresses(pool, base, size / 2, 0, NULL), MOOR_ERR_ADDRESS_TAKEN);
    assert_status(moor_pool_add_addresses(pinned_pool(), base, size, 0, NULL),
                  MOOR_ERR_UNSUPPORTED);
    assert_ok(moor_pool_add_addresses(pool, base, size, 0, NULL));
    assert_int_equal(physical(), 0);
    assert_ok(moor_alloc_with(pool, MR_MIB, NULL, &options, &placed));
    assert_ptr_equal(placed, options.address);
    assert_status(moor_pool_add_addresses(world.pool, base, size, 0, NULL), MOOR_ERR_ADDRESS_TAKEN);
    assert_ok(moor_sleep(world.context, "a", 0));
    assert_status(moor_pool_add_addresses(pool, base + size, size, 0, NULL), MOOR_ERR_BUSY);
    world_finish();
}

static void a_pool_for_a_tag_gives_up_its_free_pages_even_after_captures(void **state)
{
    (void)state;
    for (int crowded = 0; crowded < 2; crowded++) {
        moor_pool *pool;
        block temporary;
        world_open((world_options){.limit = 400 * MR_MIB, .crowded = crowded});
        lane on = lane_attached(0);
        assert_status(moor_tagged_pool_create(world.pool, "", &pool), MOOR_ERR_INVALID);
        assert_ok(moor_tagged_pool_create(world.pool, "a", &pool));
        assert_status(moor_tagged_pool_create(pool, "b", &pool), MOOR_ERR_INVALID);
        block kept = with_bytes(pool, 2 * MR_MIB, 1);
        assert_status(moor_capture_begin(on.stream, pool), MOOR_ERR_INVALID);
        capture_begin(on, tagged("b"));
        mr_sim_graph_destroy(world.sim, capture_end(on));
        for (int round = 0; round < 3; round++) {
            assert_ok(block_try_from(pool, 300 * MR_MIB, on, &temporary));
            block_free(temporary, on);
            if (round == 0)
                block_free(block_new(300 * MR_MIB, LEGACY_LANE), LEGACY_LANE);
            else if (round == 1)
                assert_ok(moor_pool_trim(world.pool, 0));
            else
                assert_ok(moor_sleep(world.context, "a", 0));
            assert_true(stats_of(pool).reserved + stats_of(pool).asleep <=
                        (round == 0 ? 100 : 4) * MR_MIB);
        }
        assert_ok(moor_wake(world.context, "a"));
        check_bytes(kept);
        world_finish();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(a_tag_sleeps_and_wakes_with_its_contents_while_others_work),
        WORLD_TEST(a_callback_may_destroy_a_pool_that_takes_no_part),
        WORLD_TEST(a_graph_replays_after_the_wake),
        WORLD_TEST(pages_that_have_moved_leave_no_mapping_behind),
        WORLD_TEST(a_wake_that_fails_halfway_holds_nothing_and_can_be_tried_again),
        WORLD_TEST(a_wake_takes_back_what_the_pool_has_cached_meanwhile),
        WORLD_TEST(any_driver_call_may_fail),
        WORLD_TEST(pages_go_back_while_later_ones_are_copied),
        WORLD_TEST(a_page_stays_until_its_copy_is_known_to_have_finished),
        WORLD_TEST(any_allocation_of_bookkeeping_may_fail),
        WORLD_TEST(a_sleeping_pool_takes_frees_and_grants_and_can_be_destroyed),
        WORLD_TEST(what_moves_is_counted_by_call_and_by_tag),
        WORLD_TEST(a_pool_takes_the_addresses_that_it_is_given),
        WORLD_TEST(a_pool_for_a_tag_gives_up_its_free_pages_even_after_captures),
        WORLD_TEST(what_cannot_sleep_is_refused),
        WORLD_TEST(a_sparse_buffer_grows_and_shrinks_in_place),
        WORLD_TEST(a_commit_is_all_or_nothing_and_within_the_limit),
        WORLD_TEST(a_sparse_buffer_sleeps_with_its_pool),
        WORLD_TEST(copies_and_fills_refuse_memory_that_is_not_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
