/* What growing pools of pinned, host and managed memory hold, and how much they ask of their
 * sources for that. No block is touched. */
#include "support/scene.h"

#include <pthread.h>

#define MIB MR_MIB
#define SLOTS 4096

/* ThreadSanitizer is slow to map large ranges. */
#ifdef __SANITIZE_THREAD__
#define SEEDS 2
#else
#define SEEDS 12
#endif

/* Some blocks, and the test's own count of what they and their pool have cost. */
static struct {
    moor_pool *pool;
    char *blocks[SLOTS];
    size_t sizes[SLOTS];
    size_t live;
    size_t peak;
    size_t segments; /* that were ever made */
    size_t bytes;    /* of those */
} run;

static moor_kind kind;

static void begin_with(moor_pool_options options)
{
    if (run.pool != NULL)
        assert_ok(moor_pool_destroy(run.pool, MOOR_DESTROY_FORCE));
    memset(&run, 0, sizeof run);
    options.kind = kind;
    run.pool = pool_with(options);
}

#define begin() begin_with((moor_pool_options){0})

static void drop(size_t slot)
{
    give(run.blocks[slot]);
    run.live -= run.sizes[slot];
    run.blocks[slot] = NULL;
    run.sizes[slot] = 0;
}

static void drop_all(void)
{
    for (size_t slot = 0; slot < SLOTS; slot++)
        drop(slot);
}

static int count_segment(void *block, const moor_page *page)
{
    if ((uintptr_t)block - (uintptr_t)page->base >= page->size)
        return 0;
    run.segments++;
    run.bytes += page->size;
    return 1;
}

/* Frees what the slot had first. False if the pool is out of memory. */
static bool try_put(size_t slot, size_t size)
{
    void *block = NULL;
    drop(slot);
    size_t before = stats_of(run.pool).reserved;
    moor_status status = moor_alloc(run.pool, size, NULL, &block);
    if (status == MOOR_ERR_OUT_OF_MEMORY)
        return false;
    assert_ok(status);
    if (stats_of(run.pool).reserved != before)
        assert_ok(moor_pool_walk_pages(run.pool, count_segment, block));
    run.blocks[slot] = block;
    run.live += run.sizes[slot] = size;
    run.peak = mr_max(run.peak, run.live);
    return true;
}

#define put(slot, size) assert_true(try_put(slot, size))

#define assert_held_within(percent)                                                                \
    assert_in_range(stats_of(run.pool).peak_reserved, run.peak, run.peak / 100 * (percent))

#define assert_asked_within(times) assert_in_range(run.bytes, run.peak, (times)*run.peak)

/* As realloc does it, in slots 0 and 1. */
static void resize(size_t step, size_t size)
{
    put(step % 2, size);
    drop(1 - step % 2);
}

static void grow_buffer(size_t steps)
{
    for (size_t step = 1; step <= steps; step++)
        resize(step, step * MIB);
}

TEST(one_growing_buffer_holds_little_more_than_its_two_copies)
{
    for (size_t steps = 16; steps <= 1024; steps *= 4) {
        begin();
        grow_buffer(steps);
        assert_held_within(150);
        assert_asked_within(8);
        assert_in_range(run.segments, 1, 64);
    }
}

TEST(blocks_that_outlive_a_growing_buffer_do_not_keep_its_segments)
{
    for (size_t kept = 4 * MR_KIB; kept <= MIB; kept *= 4) {
        begin();
        for (size_t step = 1; step <= 400; step++) {
            resize(step, step * MIB);
            put(1 + step, kept);
        }
        assert_held_within(200);
        assert_asked_within(10);
    }
}

static size_t uniform(uint64_t *seed, size_t step)
{
    (void)step;
    return MIB + test_below(seed, 31 * MIB);
}

static size_t nearly_alike(uint64_t *seed, size_t step)
{
    (void)step;
    return 15 * MIB + test_below(seed, 2 * MIB);
}

static size_t rising(uint64_t *seed, size_t step)
{
    return MIB + step * 32 * MR_KIB + test_below(seed, MIB);
}

static size_t in_phases(uint64_t *seed, size_t step)
{
    size_t least = MIB << step / 100 * 3 % 5;
    return least + test_below(seed, least);
}

static void churn(size_t (*next_size)(uint64_t *, size_t), size_t slots, uint64_t seed)
{
    bool in_order = seed % 2 == 0;
    begin();
    for (size_t step = 0; step < 1000; step++) {
        size_t slot = in_order ? step % slots : test_below(&seed, slots);
        put(slot, next_size(&seed, step));
    }
    assert_held_within(150);
    assert_asked_within(8);
    assert_in_range(run.segments, 1, 24 * slots);
}

TEST(ever_changing_sizes_hold_at_most_half_more_than_their_peak)
{
    size_t (*const patterns[])(uint64_t *, size_t) = {uniform, nearly_alike, rising, in_phases};
    for (size_t i = 0; i < MR_COUNT(patterns); i++) {
        for (size_t slots = 1; slots <= 64; slots *= 4) {
            for (uint64_t seed = 0; seed < SEEDS; seed++)
                churn(patterns[i], slots, seed);
        }
    }
}

/* The same bytes in blocks of each size in turn. */
static void recut(void)
{
    static const size_t counts[] = {2048, 1, 100, 3, 512, 16};
    for (size_t i = 0; i < MR_COUNT(counts); i++) {
        for (size_t slot = 0; slot < counts[i]; slot++)
            put(slot, 256 * MIB / counts[i]);
        drop_all();
    }
}

TEST(small_and_large_blocks_take_turns_in_the_same_memory)
{
    begin();
    recut();
    recut();
    assert_held_within(150);
    assert_asked_within(4);
}

static void regrow(void)
{
    grow_buffer(200);
    drop_all();
}

TEST(a_workload_that_repeats_leaves_the_source_alone)
{
    void (*const workloads[])(void) = {recut, regrow};
    for (size_t i = 0; i < MR_COUNT(workloads); i++) {
        begin();
        workloads[i]();
        workloads[i]();
        size_t segments = run.segments;
        for (int pass = 0; pass < 5; pass++)
            workloads[i]();
        assert_int_equal(run.segments, segments);
    }
}

static void load_batches(uint64_t seed, int passes)
{
    for (int pass = 0; pass < passes; pass++) {
        uint64_t again = seed;
        for (size_t step = 0; step < 64; step++)
            put(step % 4, uniform(&again, step));
        drop_all();
    }
}

/* Blocks land elsewhere in each pass, so a later one may still need a segment. */
TEST(random_sizes_that_repeat_settle)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        begin();
        load_batches(seed, 1);
        size_t first = run.segments;
        load_batches(seed, 9);
        size_t settled = run.segments;
        assert_in_range(settled, first, 2 * first);
        load_batches(seed, 20);
        assert_int_equal(run.segments, settled);
    }
}

TEST(a_trim_forgets_the_peak)
{
    begin();
    put(0, MR_GIB);
    drop(0);
    assert_ok(moor_pool_trim(run.pool, 0));
    run.peak = 0;
    for (size_t step = 0; step < 400; step++)
        put(step % 16, MIB + step * 32 * MR_KIB);
    assert_in_range(stats_of(run.pool).reserved, run.peak, run.peak / 2 * 3);
}

TEST(a_pool_can_be_filled_to_its_limit)
{
    static const size_t sizes[] = {70 * MR_KIB, 1100 * MR_KIB, 2100 * MR_KIB, 3 * MIB, 11 * MIB};
    const size_t limit = 128 * MIB;
    for (size_t i = 0; i < MR_COUNT(sizes); i++) {
        begin_with((moor_pool_options){.limit = limit});
        for (size_t slot = 0; try_put(slot, sizes[i]); slot++)
            continue;
        assert_in_range(run.live + sizes[i], limit - limit / 100, limit + sizes[i]);
    }
    begin_with((moor_pool_options){.limit = limit});
    grow_buffer(64);
    drop_all();
    put(0, limit);
}

/* ---- Giving back may wait for the device ---- */

static uint64_t frees(void)
{
    mr_sim_counters counted = mr_sim_count(rig.sim);
    return counted.calls_of[MR_SIM_OP_FREE] + counted.calls_of[MR_SIM_OP_HOST_UNREGISTER];
}

static void grow_idle(size_t from, size_t to)
{
    for (size_t size = from; size <= to; size += MIB)
        give_on(take_on(run.pool, size, MOOR_STREAM_IDLE), MOOR_STREAM_IDLE);
}

/* The model would report a free behind the receive, or a barrier before the send, as a deadlock. */
static void grow_between_receive_and_send(void *receiver, void *sender)
{
    begin();
    assert_ok(mr_sim_rendezvous(rig.sim, 0, receiver, 1));
    grow_idle(MIB, 64 * MIB);
    assert_int_equal(frees(), 0);
    assert_in_range(stats_of(run.pool).reserved, 128 * MIB, 5 * 64 * MIB);
    assert_ok(mr_sim_rendezvous(rig.sim, 0, sender, 1));
    finish_work();
    grow_idle(128 * MIB, 128 * MIB);
    assert_in_range(stats_of(run.pool).reserved, 128 * MIB, 192 * MIB);
}

TEST(a_pool_grows_rather_than_wait_for_a_receive_on_an_attached_stream)
{
    grow_between_receive_and_send(moor_stream_native(new_stream(0)),
                                  moor_stream_native(new_stream(0)));
}

TEST(nor_does_it_wait_for_one_on_an_unknown_blocking_stream)
{
    void *natives[2];
    for (size_t i = 0; i < 2; i++)
        assert_ok(mr_sim_stream_create_blocking(rig.sim, 0, &natives[i]));
    grow_between_receive_and_send(natives[0], natives[1]);
}

TEST(nor_on_an_unknown_stream_that_does_not_block)
{
    void *natives[2];
    for (size_t i = 0; i < 2; i++)
        assert_ok(mr_sim_stream_create(rig.sim, 0, &natives[i]));
    grow_between_receive_and_send(natives[0], natives[1]);
}

TEST(unless_captures_are_announced_an_allocation_gives_nothing_back_to_the_driver)
{
    void *receiver;
    void *sender;
    assert_ok(moor_set_captures_announced(ctx, 0));
    assert_ok(mr_sim_stream_create(rig.sim, 0, &receiver));
    assert_ok(mr_sim_stream_create(rig.sim, 0, &sender));
    begin();
    assert_ok(mr_sim_rendezvous(rig.sim, 0, receiver, 1));
    grow_buffer(256);
    assert_int_equal(frees(), 0);
    assert_held_within(450);
    assert_ok(mr_sim_rendezvous(rig.sim, 0, sender, 1));
}

TEST(with_a_slack_of_the_users_an_allocation_gives_nothing_back_to_the_driver)
{
    static const size_t slacks[] = {MOOR_SLACK_NEVER_WAIT, 128 * MIB};
    for (size_t i = 0; i < MR_COUNT(slacks); i++) {
        assert_ok(moor_set_slack(ctx, slacks[i]));
        begin();
        uint64_t before = frees();
        grow_buffer(256);
        assert_int_equal(frees() - before, 0);
        assert_held_within(450);
    }
}

TEST(growth_beside_a_capture_that_nobody_announced_spares_it)
{
    mr_sim_graph *graph = NULL;
    assert_ok(moor_set_captures_announced(ctx, 0));
    void *native = moor_stream_native(new_stream(0));
    begin();
    assert_ok(mr_sim_capture_begin(rig.sim, 0, native));
    grow_idle(MIB, 64 * MIB);
    assert_ok(mr_sim_capture_end(rig.sim, 0, native, &graph));
    mr_sim_graph_destroy(rig.sim, graph);
}

TEST(work_on_a_freed_block_ends_before_its_segment_goes)
{
    scene_open(&(mr_sim_options){.pins_lazily = true, .seed = 5}, NULL);
    assert_ok(moor_set_captures_announced(ctx, 1));
    moor_stream *stream = new_stream(0);
    begin();
    for (size_t step = 1; step <= 100; step++) {
        char *block = take_on(run.pool, step * MIB, stream);
        stamp(stream, block, step * MIB, step);
        expect(stream, block, step * MIB, step);
        give_on(block, stream);
    }
    assert_true(frees() > 0);
}

static void *grow_beside_others(void *stream)
{
    for (size_t size = MIB; size <= 100 * MIB; size += MIB)
        give_on(take_on(run.pool, size, stream), stream);
    return NULL;
}

TEST(threads_grow_buffers_in_one_pool)
{
    pthread_t threads[3];
    begin();
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, grow_beside_others, new_stream(0)), 0);
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_in_range(stats_of(run.pool).peak_reserved, 0, MR_COUNT(threads) * 200 * MIB);
}

static int set_up(void **state)
{
    kind = (moor_kind)(uintptr_t)*state;
    run.pool = NULL;
    void *no_policy = NULL;
    (void)scene_set_up(&no_policy);
    rig.backend->pins_lazily = true;
    assert_ok(moor_set_captures_announced(ctx, 1));
    return 0;
}

#define ON_KIND(test, name)                                                                        \
    ((struct CMUnitTest){#test " " #name, test, set_up, scene_tear_down, (void *)MOOR_##name})
#define ON_THE_DRIVERS(test) ON_KIND(test, PINNED), ON_KIND(test, MANAGED)
#define ON_EACH_KIND(test) ON_THE_DRIVERS(test), ON_KIND(test, HOST)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_KIND(one_growing_buffer_holds_little_more_than_its_two_copies),
        ON_EACH_KIND(blocks_that_outlive_a_growing_buffer_do_not_keep_its_segments),
        ON_EACH_KIND(ever_changing_sizes_hold_at_most_half_more_than_their_peak),
        ON_EACH_KIND(small_and_large_blocks_take_turns_in_the_same_memory),
        ON_EACH_KIND(a_workload_that_repeats_leaves_the_source_alone),
        ON_EACH_KIND(random_sizes_that_repeat_settle),
        ON_EACH_KIND(a_trim_forgets_the_peak),
        ON_EACH_KIND(a_pool_can_be_filled_to_its_limit),
        ON_THE_DRIVERS(a_pool_grows_rather_than_wait_for_a_receive_on_an_attached_stream),
        ON_THE_DRIVERS(nor_does_it_wait_for_one_on_an_unknown_blocking_stream),
        ON_THE_DRIVERS(nor_on_an_unknown_stream_that_does_not_block),
        ON_THE_DRIVERS(
            unless_captures_are_announced_an_allocation_gives_nothing_back_to_the_driver),
        ON_THE_DRIVERS(with_a_slack_of_the_users_an_allocation_gives_nothing_back_to_the_driver),
        ON_THE_DRIVERS(growth_beside_a_capture_that_nobody_announced_spares_it),
        ON_THE_DRIVERS(work_on_a_freed_block_ends_before_its_segment_goes),
        ON_EACH_KIND(threads_grow_buffers_in_one_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
