/* Fitting: what a paged pool needs when memory is scarce, and what a few blocks cost. */
#include "base/system.h"
#include "heap/fixture.h"
#include "heap/validator.h"

#include <moorage/sleep.h>

#include <string.h>
#include <sys/resource.h>

#define CELL (8 * MR_MIB)
#define AMPLE (64 * MR_GIB)

enum {
    SLOTS = 48,
    STEPS = 600
};

static void open_busy(size_t limit, size_t capacity)
{
    world_open((world_options){
        .sim = {.busy = true, .capacity = capacity}, .policy = MOOR_POLICY_PAGED, .limit = limit});
}

/* The bytes of the cells that the blocks touch, in a space that begins at `base`. */
static size_t touched(const block *blocks, uintptr_t base, size_t cell)
{
    static bool used[AMPLE / MR_SIM_GRANULARITY];
    size_t bytes = 0;
    memset(used, 0, sizeof used);
    for (const block *each = blocks; each < blocks + SLOTS; each++) {
        size_t offset = (uintptr_t)each->pointer - base;
        for (size_t at = offset / cell; each->pointer != NULL && at * cell < offset + each->size;
             at++) {
            bytes += used[at] ? 0 : cell;
            used[at] = true;
        }
    }
    return bytes;
}

/* Plays a seeded program and frees what it leaves. Returns the most that its blocks touched. */
static size_t play_in(size_t cell, uint64_t seed, lane on, size_t offsets[STEPS])
{
    block blocks[SLOTS] = {0};
    uintptr_t base = 0;
    size_t need = 0;
    for (size_t step = 0; step < STEPS; step++) {
        block *chosen = &blocks[test_below(&seed, SLOTS)];
        if (chosen->pointer != NULL)
            block_free(*chosen, on);
        *chosen = block_new(MR_MIB + test_below(&seed, MR_MIB << test_below(&seed, 9)), on);
        base = step == 0 ? (uintptr_t)chosen->pointer : base;
        offsets[step] = (uintptr_t)chosen->pointer - base;
        need = mr_max(need, touched(blocks, base, cell));
    }
    assert_heap_valid(world.pool);
    for (const block *each = blocks; each < blocks + SLOTS; each++) {
        if (each->pointer != NULL)
            block_free(*each, on);
    }
    return need;
}

static size_t play(uint64_t seed, lane on, size_t offsets[STEPS])
{
    return play_in(CELL, seed, on, offsets);
}

static void
a_program_needs_the_cells_that_it_touches_under_any_limit_and_on_every_pass(void **state)
{
    static const size_t margins[] = {0, 2 * MR_MIB, 6 * MR_MIB, 100 * MR_MIB};
    size_t expected[STEPS];
    size_t offsets[STEPS];
    (void)state;
    for (uint64_t seed = 1; seed <= 4; seed++) {
        open_busy(AMPLE, 0);
        size_t need = play(seed, LEGACY_LANE, expected);
        assert_int_equal(stats_of(world.pool).host_waits, 0);
        assert_true(stats_of(world.pool).peak_reserved > need);
        world_finish();
        for (size_t i = 0; i < MR_COUNT(margins); i++) {
            open_busy(need + margins[i], 0);
            lane on = seed % 2 != 0 ? LEGACY_LANE : lane_attached(0);
            for (int pass = 0; pass < 2; pass++) {
                (void)play(seed, on, offsets);
                assert_memory_equal(offsets, expected, sizeof offsets);
            }
            world_finish();
        }
    }
}

static void a_heap_that_has_been_full_needs_only_the_smallest_pages_that_are_touched(void **state)
{
    size_t offsets[STEPS];
    (void)state;
    for (uint64_t seed = 1; seed <= 4; seed++) {
        open_busy(AMPLE, 0);
        size_t need = play_in(MR_SIM_GRANULARITY, seed, LEGACY_LANE, offsets);
        assert_true(play(seed, LEGACY_LANE, offsets) > need + 4 * CELL);
        world_finish();
        open_busy(seed % 2 != 0 ? need : 0, seed % 2 != 0 ? 0 : need);
        block_free(block_new(need - 4 * CELL, LEGACY_LANE), LEGACY_LANE);
        block_free(block_new(need - 2 * CELL, LEGACY_LANE), LEGACY_LANE);
        for (int pass = 0; pass < 2; pass++)
            (void)play(seed, LEGACY_LANE, offsets);
        world_finish();
    }
}

static void assert_plays_without_a_wait(void)
{
    size_t offsets[STEPS];
    uint64_t waits = stats_of(world.pool).host_waits;
    (void)play(1, LEGACY_LANE, offsets);
    assert_int_equal(stats_of(world.pool).host_waits, waits);
    world_finish();
}

static void a_heap_is_full_no_more_after_a_higher_limit_or_a_trim(void **state)
{
    (void)state;
    for (int trimmed = 0; trimmed < 2; trimmed++) {
        open_busy(8 * MR_GIB, 0);
        block_free(block_new(8 * MR_GIB, LEGACY_LANE), LEGACY_LANE);
        assert_ok(trimmed ? moor_pool_trim(world.pool, 0)
                          : moor_pool_set_limit(world.pool, 32 * MR_GIB));
        assert_plays_without_a_wait();
    }
}

static void neither_a_hopeless_request_nor_a_sleeping_block_fills_a_heap(void **state)
{
    moor_pool *pool;
    block made;
    (void)state;
    open_busy(8 * MR_GIB, 0);
    assert_ok(moor_private_pool_create(world.pool, &pool));
    assert_ok(moor_pool_tag(pool, "cache"));
    assert_ok(block_try_from(pool, 7 * MR_GIB, LEGACY_LANE, &made));
    assert_ok(moor_sleep(world.context, "cache", MOOR_SLEEP_DROP));
    assert_int_equal(block_try(9 * MR_GIB, LEGACY_LANE, &made), MOOR_ERR_OUT_OF_MEMORY);
    assert_plays_without_a_wait();
}

static void a_program_needs_no_more_beside_a_sparse_buffer_or_a_graphs_scratch(void **state)
{
    const size_t other = 8 * MR_GIB;
    size_t offsets[STEPS];
    (void)state;
    for (uint64_t seed = 1; seed <= 12; seed++) {
        moor_sparse *sparse;
        moor_pool *pool;
        block scratch;
        open_busy(AMPLE, 0);
        size_t need = play(seed, LEGACY_LANE, offsets);
        world_finish();
        open_busy(other + need, 0);
        if (seed % 2 != 0) {
            assert_ok(moor_sparse_create(world.pool, other, 256 * MR_MIB, &sparse));
            assert_ok(moor_sparse_commit(sparse, 0, other));
        } else {
            assert_ok(moor_private_pool_create(world.pool, &pool));
            assert_ok(block_try_from(pool, other, LEGACY_LANE, &scratch));
            block_free(scratch, LEGACY_LANE);
        }
        (void)play(seed, LEGACY_LANE, offsets);
        world_finish();
    }
}

static void a_limit_that_is_set_after_a_first_pass_serves_as_well(void **state)
{
    size_t offsets[STEPS];
    (void)state;
    open_busy(AMPLE, 0);
    size_t need = play(7, LEGACY_LANE, offsets);
    world_finish();
    open_busy(0, 0);
    (void)play(7, LEGACY_LANE, offsets);
    assert_true(stats_of(world.pool).reserved > need);
    assert_ok(moor_pool_set_limit(world.pool, need));
    (void)play(7, LEGACY_LANE, offsets);
    world_finish();
}

/* Each layer keeps its outputs and frees its temporaries, which leaves gaps between them. */
static size_t forward(void)
{
    const size_t unit = 97 * MR_MIB;
    for (int layer = 0; layer < 24; layer++) {
        block small = block_new(unit, LEGACY_LANE);
        (void)block_new(unit, LEGACY_LANE);
        block large = block_new(3 * unit, LEGACY_LANE);
        block_free(small, LEGACY_LANE);
        (void)block_new(4 * unit, LEGACY_LANE);
        block_free(large, LEGACY_LANE);
    }
    return stats_of(world.pool).peak_requested;
}

static void a_device_that_others_have_nearly_filled_counts_as_a_limit(void **state)
{
    const size_t capacity = 80 * MR_GIB;
    uintptr_t others;
    (void)state;
    open_busy(AMPLE, capacity);
    size_t live = forward();
    world_finish();
    open_busy(0, capacity);
    mr_backend *backend = world.rig.backend;
    size_t taken = mr_align_down(capacity - live - live / 50, CELL);
    (void)block_new(1, LEGACY_LANE);
    assert_ok(moor_pool_trim(world.pool, 0));
    assert_ok(backend->ops->alloc(backend, 0, (mr_memory){.kind = MOOR_DEVICE}, taken, &others));
    (void)forward();
    assert_ok(backend->ops->free(backend, 0, MOOR_DEVICE, others, taken));
    world_finish();
}

static void the_last_of_the_device_is_left_while_pages_can_move(void **state)
{
    (void)state;
    open_busy(0, 16 * MR_GIB);
    (void)block_new(9 * MR_GIB, LEGACY_LANE);
    block first = block_new(3 * MR_GIB, LEGACY_LANE);
    (void)block_new(MR_MIB, LEGACY_LANE);
    block_free(first, LEGACY_LANE);
    (void)block_new(4 * MR_GIB, LEGACY_LANE);
    assert_in_range(stats_of(world.pool).peak_reserved, 13 * MR_GIB, 15 * MR_GIB);
    world_finish();
}

static void a_single_stream_past_half_of_the_device_does_not_wait(void **state)
{
    size_t offsets[STEPS];
    (void)state;
    for (uint64_t seed = 1; seed <= 4; seed++) {
        open_busy(0, 64 * MR_GIB);
        block early = block_new(18 * MR_GIB, LEGACY_LANE);
        (void)block_new(15 * MR_GIB, LEGACY_LANE);
        block_free(early, LEGACY_LANE);
        (void)block_new(19 * MR_GIB, LEGACY_LANE);
        (void)play(seed, LEGACY_LANE, offsets);
        assert_int_equal(stats_of(world.pool).host_waits, 0);
        world_finish();
    }
}

static void a_few_more_free_bytes_on_the_device_change_no_address(void **state)
{
    size_t expected[STEPS];
    size_t offsets[STEPS];
    (void)state;
    for (size_t more = 0; more <= 192 * MR_MIB; more += 64 * MR_MIB) {
        open_busy(0, 3 * MR_GIB + more);
        (void)play(3, LEGACY_LANE, more == 0 ? expected : offsets);
        world_finish();
        if (more != 0)
            assert_memory_equal(offsets, expected, sizeof offsets);
    }
}

/* Returns how often the host waited. */
static uint64_t allocate_behind_stuck_work(size_t slack)
{
    const size_t size = 256 * MR_MIB;
    open_busy(4 * size + 2 * CELL, 0);
    assert_ok(moor_set_slack(world.context, slack));
    lane on = lane_attached(0);
    block low = block_new(size, on);
    (void)block_new(CELL, on);
    block spare = block_new(size, on);
    (void)block_new(CELL, on);
    lane_stall(on);
    block_free(low, on);
    /* This takes the pages of the lowest addresses, which the stalled work still uses. */
    (void)block_new(3 * size, on);
    block_free(spare, on);
    for (int round = 0; round < 5; round++)
        block_free(block_new(size, on), on);
    uint64_t waits = stats_of(world.pool).host_waits;
    mr_sim_resume_all(world.sim);
    world_finish();
    return waits;
}

static void stuck_work_at_the_best_fit_costs_one_wait_and_no_failure(void **state)
{
    (void)state;
    assert_int_equal(allocate_behind_stuck_work(0), 1);
    assert_int_equal(allocate_behind_stuck_work(128 * MR_MIB), 0);
    assert_int_equal(allocate_behind_stuck_work(MOOR_SLACK_NEVER_WAIT), 0);
}

static void a_small_block_gets_the_end_of_the_last_large_page(void **state)
{
    (void)state;
    for (size_t limit = 0; limit <= MR_GIB; limit += MR_GIB) {
        open_busy(limit, limit != 0 ? 0 : MR_GIB);
        (void)block_new(MR_GIB - MR_MIB, LEGACY_LANE);
        (void)block_new(512, LEGACY_LANE);
        world_finish();
    }
}

static void a_stream_or_private_pool_with_one_block_costs_little_whatever_came_before(void **state)
{
    (void)state;
    for (size_t limit = 0; limit <= AMPLE; limit += AMPLE) {
        open_busy(limit, 0);
        (void)block_new(16 * MR_GIB, LEGACY_LANE);
        block_free(block_new(16 * MR_GIB, LEGACY_LANE), LEGACY_LANE);
        world_sync();
        for (int i = 0; i < 8; i++) {
            moor_pool *private_pool;
            block kept;
            assert_ok(moor_private_pool_create(world.pool, &private_pool));
            assert_ok(block_try_from(private_pool, 256 * MR_KIB, LEGACY_LANE, &kept));
            (void)block_new(256 * MR_KIB, lane_attached(0));
            (void)block_new(256 * MR_KIB, lane_raw());
        }
        world_sync();
        assert_ok(moor_pool_trim(world.pool, 0));
        assert_in_range(stats_of(world.pool).reserved - 16 * MR_GIB, 1, 24 * (4 * MR_MIB));
        world_finish();
    }
}

#define TIGHT (144 * MR_MIB * SLOTS)

/* Replaces each of its blocks by a larger one, and says how many fitted. */
static size_t convert(const char *tag, bool after_a_capture, size_t limit)
{
    const size_t size = 128 * MR_MIB;
    block old[SLOTS];
    block made;
    moor_pool *pool;
    size_t done = 0;
    open_busy(limit, 0);
    assert_ok(moor_set_captures_announced(world.context, 1));
    assert_ok(moor_private_pool_create(world.pool, &pool));
    assert_ok(moor_pool_tag(pool, tag));
    for (size_t i = 0; i < SLOTS; i++) {
        assert_ok(block_try_from(pool, size, LEGACY_LANE, &old[i]));
        assert_ok(block_try_from(pool, MR_MIB, LEGACY_LANE, &made));
    }
    if (after_a_capture) {
        assert_ok(moor_device_capture_begin(world.context, 0));
        assert_ok(moor_device_capture_end(world.context, 0));
    }
    while (done < SLOTS && block_try_from(pool, size + size / 32, LEGACY_LANE, &made) == MOOR_OK)
        block_free(old[done++], LEGACY_LANE);
    assert_int_equal(stats_of(world.pool).pages_moved != 0, done == SLOTS);
    assert_in_range(stats_of(world.pool).reserved, 1, TIGHT);
    assert_heap_valid(world.pool);
    world_finish();
    return done;
}

static void a_tagged_pool_moves_its_pages_until_there_may_be_a_graph(void **state)
{
    (void)state;
    assert_int_equal(convert("weights", false, TIGHT), SLOTS);
    assert_int_equal(convert("weights", false, AMPLE), SLOTS);
    assert_in_range(convert("weights", true, TIGHT), 1, SLOTS / 2);
    assert_in_range(convert(NULL, false, TIGHT), 1, SLOTS / 2);
}

/* No call of the library's is made during the capture, so nothing can find it. */
static void a_graph_that_nobody_announced_keeps_a_tagged_pools_pages_in_place(void **state)
{
    (void)state;
    for (int announced_later = 0; announced_later < 2; announced_later++) {
        moor_pool *pool;
        block scratch;
        block kept;
        open_busy(0, 0);
        lane on = lane_attached(0);
        assert_ok(moor_private_pool_create(world.pool, &pool));
        assert_ok(moor_pool_tag(pool, "weights"));
        assert_ok(block_try_from(pool, 256 * MR_MIB, on, &scratch));
        assert_ok(block_try_from(pool, CELL, on, &kept));
        capture_begin(on, NULL);
        block_write(&scratch, on);
        mr_sim_graph *graph = capture_end_unannounced(on);
        assert_ok(moor_set_captures_announced(world.context, announced_later));
        assert_ok(moor_free(world.context, scratch.pointer, on.stream));
        assert_ok(block_try_from(pool, 512 * MR_MIB, on, &kept));
        assert_ok(moor_pool_set_limit(world.pool, MR_GIB));
        assert_int_equal(block_try_from(pool, 300 * MR_MIB, on, &scratch), MOOR_ERR_OUT_OF_MEMORY);
        graph_launch(graph, on);
        block_check(kept, on);
        world_sync();
        mr_sim_graph_destroy(world.sim, graph);
        world_finish();
    }
}

static size_t addresses_in_use(void)
{
    size_t bytes = 0;
    assert_true(mr_system_number("/proc/self", "status", "VmSize:", &bytes));
    return bytes;
}

static void streams_leave_most_of_a_limit_on_addresses(void **state)
{
    struct rlimit former;
    moor_context *context;
    moor_pool *pool;
    moor_status status = MOOR_OK;
    (void)state;
    assert_int_equal(getrlimit(RLIMIT_AS, &former), 0);
    assert_ok(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &context));
    assert_ok(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    size_t before = addresses_in_use();
    /* A sanitizer or an emulator takes far more addresses than the limit is about. */
    if (before < 4 * MR_GIB) {
        assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){16 * MR_GIB, former.rlim_max}), 0);
        for (int i = 0; i < 16 && status == MOOR_OK; i++) {
            moor_alloc_options aligned = {sizeof aligned, .alignment = 128 * MR_MIB};
            moor_stream *stream;
            void *pointer;
            status = moor_stream_create(context, 0, &stream);
            if (status == MOOR_OK)
                status = moor_alloc(pool, MR_KIB, stream, &pointer);
            if (status == MOOR_OK)
                status = moor_alloc_with(pool, MR_MIB, stream, i == 0 ? &aligned : NULL, &pointer);
        }
        assert_int_equal(setrlimit(RLIMIT_AS, &former), 0);
        assert_ok(status);
        assert_in_range(addresses_in_use(), before, before + 4 * MR_GIB);
    }
    assert_ok(moor_close(context));
}

/* The start of the smallest gap between sorted blocks that fits, or else the end of the last. */
static size_t best_gap(const block *blocks, size_t count, size_t size, uintptr_t *start)
{
    size_t best = count;
    size_t least = SIZE_MAX;
    for (size_t i = 1; i < count; i++) {
        size_t gap =
            (uintptr_t)blocks[i].pointer - (uintptr_t)blocks[i - 1].pointer - blocks[i - 1].size;
        if (gap >= size && gap < least) {
            least = gap;
            best = i;
        }
    }
    *start = (uintptr_t)blocks[best - 1].pointer + blocks[best - 1].size;
    return best;
}

/* There is no room to grow, so the pages must come from samples of the free ones. */
static void a_block_takes_the_best_fit_among_very_many_holes(void **state)
{
    static block blocks[2400];
    uint64_t seed = 1;
    size_t count = 0;
    (void)state;
    world_open((world_options){.policy = MOOR_POLICY_PAGED, .limit = AMPLE});
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        blocks[i] =
            block_new(i % 2 == 0 ? MR_MIB : 2 * CELL + 256 * test_below(&seed, 30000), LEGACY_LANE);
    for (size_t i = 0; i < MR_COUNT(blocks); i++) {
        if (i % 2 == 0)
            blocks[count++] = blocks[i];
        else
            block_free(blocks[i], LEGACY_LANE);
    }
    world_sync();
    assert_ok(moor_pool_set_limit(world.pool, stats_of(world.pool).reserved * 3 / 5));
    size_t indexed = 0;
    size_t sampled = 0;
    for (size_t step = 0; step < STEPS / 2; step++) {
        uintptr_t start;
        size_t size = MR_MIB + 256 * test_below(&seed, 100000);
        size_t at = best_gap(blocks, count, size, &start);
        memmove(blocks + at + 1, blocks + at, (count - at) * sizeof *blocks);
        blocks[at] = block_new(size, LEGACY_LANE);
        assert_int_equal((uintptr_t)blocks[at].pointer, start);
        indexed += is_indexed(world.pool);
        sampled += last_scan_was_sample(world.pool);
        at = 1 + test_below(&seed, count);
        block_free(blocks[at], LEGACY_LANE);
        memmove(blocks + at, blocks + at + 1, (count - at) * sizeof *blocks);
        world_sync();
    }
    assert_int_equal(indexed, STEPS / 2);
    assert_in_range(sampled, STEPS / 8, STEPS);
    assert_heap_valid(world.pool);
    world_finish();
}

static void the_one_segment_that_fits_is_found_among_very_many_of_another_stream(void **state)
{
    static block blocks[1500];
    (void)state;
    world_open((world_options){.policy = MOOR_POLICY_SEGMENTED});
    lane taker = lane_attached(0);
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        blocks[i] = block_new(32 * MR_MIB + (i % 100 == 99 ? 32 * MR_MIB : 0), LEGACY_LANE);
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        block_free(blocks[i], LEGACY_LANE);
    world_sync();
    size_t reserved = stats_of(world.pool).reserved;
    size_t sampled = 0;
    for (size_t i = 0; i < MR_COUNT(blocks) / 100; i++) {
        (void)block_new(64 * MR_MIB, taker);
        sampled += last_scan_was_sample(world.pool);
    }
    assert_int_equal(stats_of(world.pool).reserved, reserved);
    assert_int_not_equal(sampled, 0);
    assert_heap_valid(world.pool);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(a_program_needs_the_cells_that_it_touches_under_any_limit_and_on_every_pass),
        WORLD_TEST(a_heap_that_has_been_full_needs_only_the_smallest_pages_that_are_touched),
        WORLD_TEST(a_heap_is_full_no_more_after_a_higher_limit_or_a_trim),
        WORLD_TEST(neither_a_hopeless_request_nor_a_sleeping_block_fills_a_heap),
        WORLD_TEST(a_program_needs_no_more_beside_a_sparse_buffer_or_a_graphs_scratch),
        WORLD_TEST(a_limit_that_is_set_after_a_first_pass_serves_as_well),
        WORLD_TEST(a_device_that_others_have_nearly_filled_counts_as_a_limit),
        WORLD_TEST(the_last_of_the_device_is_left_while_pages_can_move),
        WORLD_TEST(a_single_stream_past_half_of_the_device_does_not_wait),
        WORLD_TEST(a_few_more_free_bytes_on_the_device_change_no_address),
        WORLD_TEST(stuck_work_at_the_best_fit_costs_one_wait_and_no_failure),
        WORLD_TEST(a_small_block_gets_the_end_of_the_last_large_page),
        WORLD_TEST(a_stream_or_private_pool_with_one_block_costs_little_whatever_came_before),
        WORLD_TEST(a_tagged_pool_moves_its_pages_until_there_may_be_a_graph),
        WORLD_TEST(a_graph_that_nobody_announced_keeps_a_tagged_pools_pages_in_place),
        WORLD_TEST(streams_leave_most_of_a_limit_on_addresses),
        WORLD_TEST(a_block_takes_the_best_fit_among_very_many_holes),
        WORLD_TEST(the_one_segment_that_fits_is_found_among_very_many_of_another_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
