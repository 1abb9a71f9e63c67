/* What the device has no room for lies in RAM, and comes back. */
#include "base/meta.h"
#include "heap/fixture.h"
#include "heap/validator.h"

#include <moorage/share.h>
#include <moorage/sleep.h>

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CARD (256 * MR_MIB)
#define SPILL (512 * MR_MIB)
#define PAGE MR_SIM_GRANULARITY

typedef enum {
    BY_LIMIT,
    BY_DEVICE
} bound;

static void open_bounded(bound by)
{
    world_open((world_options){.sim = {.busy = true, .capacity = by == BY_DEVICE ? CARD : 0},
                               .policy = MOOR_POLICY_PAGED,
                               .limit = by == BY_LIMIT ? CARD : 0});
    assert_ok(moor_pool_set_spill(world.pool, SPILL));
}

static bool is_spilled(block held)
{
    moor_info info = MOOR_INFO_INIT;
    assert_ok(moor_lookup(world.context, held.pointer, held.size, &info));
    return (info.traits & MOOR_TRAIT_SPILLED) != 0;
}

static int add_if_spilled(void *bytes, const moor_page *page)
{
    *(size_t *)bytes += (page->flags & MOOR_PAGE_SPILLED) != 0 ? page->size : 0;
    return 0;
}

static void assert_in_ram(size_t held, size_t live)
{
    size_t walked = 0;
    assert_ok(moor_pool_walk_pages(world.pool, add_if_spilled, &walked));
    assert_int_equal(walked, held);
    assert_int_equal(mr_sim_count(world.sim).ram_pages, held);
    assert_int_equal(stats_of(world.pool).spilled, held);
    assert_int_equal(stats_of(world.pool).spilled_live, live);
    assert_heap_valid(world.pool);
}

static void only_the_part_that_does_not_fit_lies_in_ram(void **state)
{
    (void)state;
    for (bound by = BY_LIMIT; by <= BY_DEVICE; by++) {
        open_bounded(by);
        block first = block_new(200 * MR_MIB, LEGACY_LANE);
        assert_in_ram(0, 0);
        block second = block_new(100 * MR_MIB, LEGACY_LANE);
        assert_in_ram(44 * MR_MIB, 44 * MR_MIB);
        assert_true(!is_spilled(first) && is_spilled(second));
        moor_stats stats = stats_of(world.pool);
        size_t capacity;
        assert_ok(moor_pool_capacity(world.pool, &capacity));
        assert_int_equal(capacity, CARD);
        assert_int_equal(stats.reserved, CARD);
        assert_int_equal(stats.cached, 0);
        assert_int_equal(stats.peak_requested, 300 * MR_MIB);
        block_free(first, LEGACY_LANE);
        block_free(second, LEGACY_LANE);
        assert_in_ram(44 * MR_MIB, 0);
        assert_int_equal(stats_of(world.pool).cached, CARD);
        assert_ok(moor_pool_trim(world.pool, 0));
        assert_in_ram(0, 0);
        assert_int_equal(stats_of(world.pool).peak_spilled, 44 * MR_MIB);
        world_finish();
    }
}

static void the_next_step_lies_on_the_device_and_a_later_large_one_reuses_the_ram(void **state)
{
    (void)state;
    for (bound by = BY_LIMIT; by <= BY_DEVICE; by++) {
        open_bounded(by);
        uint64_t made = 0;
        for (int step = 0; step < 6; step++) {
            block blocks[10];
            size_t count = step % 2 == 0 ? 10 : 7;
            for (size_t i = 0; i < count; i++)
                blocks[i] = block_new(32 * MR_MIB, LEGACY_LANE);
            assert_in_ram(64 * MR_MIB, step % 2 == 0 ? 64 * MR_MIB : 0);
            made = step == 0 ? calls_of(MR_SIM_OP_RAM_PAGE_CREATE) : made;
            while (count-- > 0)
                block_free(blocks[count], LEGACY_LANE);
        }
        assert_int_equal(calls_of(MR_SIM_OP_RAM_PAGE_CREATE), made);
        world_finish();
    }
}

static void small_blocks_share_a_page_and_a_block_may_exceed_the_device(void **state)
{
    (void)state;
    for (bound by = BY_LIMIT; by <= BY_DEVICE; by++) {
        open_bounded(by);
        (void)block_new(2 * CARD, LEGACY_LANE);
        for (int i = 0; i < 100; i++)
            assert_true(is_spilled(block_new(4 * MR_KIB, LEGACY_LANE)));
        assert_in_ram(CARD + PAGE, CARD + 400 * MR_KIB);
        world_finish();
    }
}

static void past_the_bound_comes_the_ordinary_error_and_nothing_is_lost(void **state)
{
    block none;
    (void)state;
    for (bound by = BY_LIMIT; by <= BY_DEVICE; by++) {
        open_bounded(by);
        block kept = block_new(CARD + SPILL - PAGE, LEGACY_LANE);
        assert_int_equal(block_try(2 * PAGE, LEGACY_LANE, &none), MOOR_ERR_OUT_OF_MEMORY);
        assert_non_null(strstr(moor_error_message(), "512.00 MiB that may spill"));
        assert_int_equal(block_try(64 * MR_GIB, LEGACY_LANE, &none), MOOR_ERR_OUT_OF_MEMORY);
        assert_in_ram(SPILL - PAGE, SPILL - PAGE);
        block_free(kept, LEGACY_LANE);
        assert_ok(moor_pool_set_spill(world.pool, 0));
        assert_in_ram(0, 0);
        assert_int_equal(block_try(CARD + PAGE, LEGACY_LANE, &none), MOOR_ERR_OUT_OF_MEMORY);
        assert_non_null(strstr(moor_error_message(), "MOORAGE_SPILL"));
        world_finish();
    }
}

static void the_whole_bound_serves_whatever_the_sizes_before(void **state)
{
    block none;
    (void)state;
    for (bound by = BY_LIMIT; by <= BY_DEVICE; by++) {
        size_t count = 0;
        open_bounded(by);
        (void)block_new(CARD, LEGACY_LANE);
        assert_int_equal(block_try(SPILL + PAGE, LEGACY_LANE, &none), MOOR_ERR_OUT_OF_MEMORY);
        assert_int_equal(stats_of(world.pool).peak_spilled, 0);
        block_free(block_new(SPILL, LEGACY_LANE), LEGACY_LANE);
        while (block_try(PAGE + 512, LEGACY_LANE, &none) == MOOR_OK)
            count++;
        assert_int_equal(count, SPILL / (PAGE + 512));
        world_finish();
    }
}

static int free_it(void *held, const moor_pressure *pressure)
{
    if (pressure->attempt == 0)
        block_free(*(block *)held, LEGACY_LANE);
    return pressure->attempt == 0;
}

static void queued_work_and_the_pressure_callback_come_first(void **state)
{
    (void)state;
    open_bounded(BY_LIMIT);
    lane other = lane_attached(0);
    block_free(block_new(200 * MR_MIB, other), other);
    block held = block_new(200 * MR_MIB, LEGACY_LANE);
    assert_ok(moor_pool_on_pressure(world.pool, free_it, &held));
    (void)block_new(200 * MR_MIB, LEGACY_LANE);
    assert_int_equal(stats_of(world.pool).peak_spilled, 0);
    world_finish();
}

static void one_line_says_when_it_first_happens(void **state)
{
    char said[256] = "";
    FILE *file = tmpfile();
    int former = dup(STDERR_FILENO);
    (void)state;
    open_bounded(BY_LIMIT);
    assert_int_equal(dup2(fileno(file), STDERR_FILENO), STDERR_FILENO);
    for (int i = 0; i < 3; i++)
        (void)block_new(200 * MR_MIB, LEGACY_LANE);
    assert_int_equal(dup2(former, STDERR_FILENO), STDERR_FILENO);
    assert_true(pread(fileno(file), said, sizeof said - 1, 0) > 0);
    assert_string_equal(
        said,
        "moorage: device 0 is full; up to 512.00 MiB will lie in RAM, where work is slower\n");
    assert_int_equal(close(former) | fclose(file), 0);
    world_finish();
}

static void *allocate_past_the_limit(void *pointer)
{
    return moor_alloc(world.pool, 300 * MR_MIB, NULL, pointer) == MOOR_OK ? pointer : NULL;
}

static void a_full_standard_error_blocks_no_other_thread(void **state)
{
    static char bytes[64 * MR_KIB];
    int ends[2];
    int former = dup(STDERR_FILENO);
    pthread_t thread;
    void *pointer;
    void *result;
    (void)state;
    open_bounded(BY_LIMIT);
    assert_int_equal(pipe(ends), 0);
    int room = fcntl(ends[1], F_SETPIPE_SZ, 1);
    assert_in_range(room, 1, sizeof bytes);
    assert_int_equal(write(ends[1], bytes, (size_t)room), room);
    assert_int_equal(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
    assert_int_equal(pthread_create(&thread, NULL, allocate_past_the_limit, &pointer), 0);
    while (stats_of(world.pool).spilled == 0)
        (void)sched_yield();
    assert_ok(moor_pool_set_limit(world.pool, 0));
    assert_true(read(ends[0], bytes, sizeof bytes) > 0);
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_int_equal(dup2(former, STDERR_FILENO), STDERR_FILENO);
    assert_int_equal(close(former) | close(ends[0]) | close(ends[1]), 0);
    assert_non_null(result);
    assert_ok(moor_free(world.context, pointer, NULL));
    world_finish();
}

static void a_spilled_block_returns_as_far_as_there_is_room(void **state)
{
    (void)state;
    for (bound by = BY_LIMIT; by <= BY_DEVICE; by++) {
        open_bounded(by);
        lane on = lane_attached(0);
        block one = block_new(CARD / 2, on);
        block two = block_new(CARD / 2, on);
        block weights = block_new(192 * MR_MIB, on);
        block_free(one, on);
        assert_int_equal(moor_pool_unspill(world.pool), MOOR_ERR_OUT_OF_MEMORY);
        assert_in_ram(64 * MR_MIB, 64 * MR_MIB);
        assert_true(is_spilled(weights));
        block_check(weights, on);
        block_free(two, on);
        assert_ok(moor_pool_unspill(world.pool));
        assert_in_ram(0, 0);
        assert_false(is_spilled(weights));
        block_free(weights, on);
        world_assert_empties();
        world_finish();
    }
}

static void a_return_takes_another_pools_cache_and_passes_over_what_is_too_large(void **state)
{
    moor_pool *other;
    block cached;
    (void)state;
    open_bounded(BY_DEVICE);
    assert_ok(moor_pool_create(world.context, &(moor_pool_options)MOOR_POOL_OPTIONS_INIT, &other));
    assert_ok(block_try_from(other, 32 * MR_MIB, LEGACY_LANE, &cached));
    (void)block_new(CARD - 32 * MR_MIB, LEGACY_LANE);
    block large = block_new(64 * MR_MIB, LEGACY_LANE);
    block small = block_new(8 * MR_MIB, LEGACY_LANE);
    block_free(cached, LEGACY_LANE);
    assert_int_equal(moor_pool_unspill(world.pool), MOOR_ERR_OUT_OF_MEMORY);
    assert_true(is_spilled(large) && !is_spilled(small));
    block_check(small, LEGACY_LANE);
    world_finish();
}

/* The small pages have been free longest, and would do for the large blocks too. */
static void among_many_free_pages_in_ram_each_block_takes_its_own_size(void **state)
{
    enum {
        SMALL = 600,
        BLOCKS = SMALL + 20
    };
    const size_t held = SMALL * PAGE + (BLOCKS - SMALL) * 4 * PAGE;
    block blocks[BLOCKS];
    (void)state;
    open_bounded(BY_LIMIT);
    assert_ok(moor_pool_set_spill(world.pool, 2 * held));
    (void)block_new(CARD, LEGACY_LANE);
    for (size_t step = 0; step < 3; step++) {
        for (size_t i = BLOCKS; i-- > 0;)
            blocks[i] = block_new(i < SMALL ? PAGE : 4 * PAGE, LEGACY_LANE);
        assert_in_ram(held, held);
        for (size_t i = 0; i < BLOCKS; i++)
            block_free(blocks[i], LEGACY_LANE);
    }
    assert_ok(moor_pool_trim(world.pool, 0));
    assert_in_ram(0, 0);
    world_finish();
}

static const mr_backend_ops *real_ops;

static moor_status reserve_little(mr_backend *backend, int device, size_t size, uintptr_t *address)
{
    return size > 9 * PAGE ? MOOR_ERR_OUT_OF_MEMORY
                           : real_ops->reserve(backend, device, size, address);
}

/* Where addresses are scarce, as under ulimit -v, a space may be no larger than its one page. */
static void a_free_page_in_ram_that_fills_its_space_is_not_lost(void **state)
{
    static mr_backend_ops scarce;
    moor_alloc_options options = {sizeof options, .flags = MOOR_ALLOC_IN_RAM};
    void *pointer;
    (void)state;
    world_open((world_options){.policy = MOOR_POLICY_PAGED, .limit = CARD, .cache_limit = CARD});
    assert_ok(moor_pool_set_spill(world.pool, SPILL));
    real_ops = world.rig.backend->ops;
    scarce = *real_ops;
    scarce.reserve = reserve_little;
    world.rig.backend->ops = &scarce;
    assert_ok(moor_alloc_with(world.pool, 8 * PAGE, NULL, &options, &pointer));
    world.rig.backend->ops = real_ops;
    assert_ok(moor_free(world.context, pointer, NULL));
    assert_in_ram(8 * PAGE, 0);
    assert_ok(moor_pool_trim(world.pool, 0));
    assert_in_ram(0, 0);
    world_finish();
}

static moor_status try_with(size_t size, uint64_t flags, void **pointer)
{
    moor_alloc_options options = {sizeof options, .flags = flags};
    return moor_alloc_with(world.pool, size, NULL, &options, pointer);
}

static void the_rest_of_a_page_that_has_returned_serves_any_block(void **state)
{
    (void)state;
    open_bounded(BY_LIMIT);
    block filler = block_new(CARD, LEGACY_LANE);
    (void)block_new(4 * MR_KIB, LEGACY_LANE);
    block_free(filler, LEGACY_LANE);
    assert_ok(moor_pool_unspill(world.pool));
    assert_ok(moor_pool_set_spill(world.pool, 0));
    (void)block_new(CARD - PAGE, LEGACY_LANE);
    block beside = block_new(PAGE / 2, LEGACY_LANE);
    assert_false(is_spilled(beside));
    assert_in_ram(0, 0);
    block_free(beside, LEGACY_LANE);
    world_finish();
}

static void a_tentative_block_does_not_spill_and_its_failure_is_not_counted(void **state)
{
    void *pointer;
    (void)state;
    open_bounded(BY_LIMIT);
    assert_ok(try_with(CARD, MOOR_ALLOC_TENTATIVE, &pointer));
    assert_int_equal(try_with(PAGE, MOOR_ALLOC_TENTATIVE, &pointer), MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(stats_of(world.pool).failed_allocations, 0);
    assert_in_ram(0, 0);
    world_finish();
}

static void a_block_that_asks_for_ram_stays_there_within_the_same_bound(void **state)
{
    void *pointer;
    void *none;
    (void)state;
    for (bound by = BY_LIMIT; by <= BY_DEVICE; by++) {
        open_bounded(by);
        block_free(block_new(CARD + SPILL / 2, LEGACY_LANE), LEGACY_LANE);
        assert_ok(try_with(SPILL - PAGE, MOOR_ALLOC_IN_RAM, &pointer));
        assert_int_equal(try_with(2 * PAGE, MOOR_ALLOC_IN_RAM, &none), MOOR_ERR_OUT_OF_MEMORY);
        assert_int_equal(try_with(CARD + 2 * PAGE, 0, &none), MOOR_ERR_OUT_OF_MEMORY);
        assert_ok(moor_pool_unspill(world.pool));
        assert_in_ram(SPILL - PAGE, SPILL - PAGE);
        assert_int_equal(try_with(PAGE, MOOR_ALLOC_IN_RAM | MOOR_ALLOC_OWN_PAGES, &none),
                         MOOR_ERR_INVALID);
        assert_ok(moor_free(world.context, pointer, NULL));
        assert_ok(moor_pool_set_spill(world.pool, 0));
        assert_in_ram(0, 0);
        assert_int_equal(try_with(PAGE, MOOR_ALLOC_IN_RAM, &none), MOOR_ERR_UNSUPPORTED);
        world_finish();
    }
}

/* Every other block goes, and larger ones need the pages at other addresses. */
static void a_repeated_step_of_a_heap_with_pages_in_ram_maps_nothing(void **state)
{
    void *in_ram;
    uint64_t mapped = 0;
    (void)state;
    open_bounded(BY_LIMIT);
    assert_ok(try_with(PAGE, MOOR_ALLOC_IN_RAM, &in_ram));
    for (int step = 0; step < 4; step++) {
        block blocks[16];
        mapped = calls_of(MR_SIM_OP_MAP);
        for (size_t i = 0; i < 15; i++)
            blocks[i] = block_new(16 * MR_MIB, LEGACY_LANE);
        for (size_t i = 0; i < 15; i += 2)
            block_free(blocks[i], LEGACY_LANE);
        block first = block_new(64 * MR_MIB, LEGACY_LANE);
        block second = block_new(64 * MR_MIB, LEGACY_LANE);
        block_free(first, LEGACY_LANE);
        for (size_t i = 0; i < 8; i += 2)
            blocks[i] = block_new(16 * MR_MIB, LEGACY_LANE);
        block_free(second, LEGACY_LANE);
        for (size_t i = 0; i < 15; i += i < 7 ? 1 : 2)
            block_free(blocks[i], LEGACY_LANE);
    }
    assert_int_equal(calls_of(MR_SIM_OP_MAP), mapped);
    assert_in_ram(PAGE, PAGE);
    world_finish();
}

static void a_graphs_scratch_spills_is_reused_and_returns(void **state)
{
    moor_pool *pool;
    (void)state;
    open_bounded(BY_LIMIT);
    lane on = lane_attached(0);
    block filler = block_new(CARD, on);
    assert_ok(moor_private_pool_create(world.pool, &pool));
    capture_begin(on, pool);
    for (int i = 0; i < 20; i++)
        block_free(block_new(64 * MR_MIB, on), on);
    assert_int_equal(moor_pool_unspill(world.pool), MOOR_ERR_BUSY);
    mr_sim_graph *graph = capture_end(on);
    assert_ok(moor_pool_trim(world.pool, 0));
    assert_in_ram(64 * MR_MIB, 0);
    graph_launch(graph, on);
    block_free(filler, on);
    assert_ok(moor_pool_unspill(world.pool));
    assert_in_ram(0, 0);
    graph_launch(graph, on);
    world_sync();
    mr_sim_graph_destroy(world.sim, graph);
    assert_ok(moor_private_pool_release(pool));
    world_finish();
}

static void the_part_in_ram_stays_there_through_a_sleep(void **state)
{
    (void)state;
    open_bounded(BY_LIMIT);
    assert_ok(moor_pool_tag(world.pool, "weights"));
    block held = block_new(CARD + 8 * PAGE, LEGACY_LANE);
    block_free(block_new(8 * PAGE, LEGACY_LANE), LEGACY_LANE);
    assert_ok(moor_sleep(world.context, "weights", 0));
    assert_int_equal(stats_of(world.pool).asleep, CARD);
    assert_int_equal(stats_of(world.pool).cached, 0);
    assert_ok(moor_wake(world.context, "weights"));
    assert_in_ram(8 * PAGE, 8 * PAGE);
    block_free(held, LEGACY_LANE);
    world_finish();
}

static void what_cannot_spill_or_be_shared_is_refused_by_name(void **state)
{
    moor_ticket ticket;
    int fd;
    uint64_t offset;
    moor_pool *pool;
    void *pointer;
    moor_pool_options options = {sizeof options, .policy = MOOR_POLICY_SEGMENTED, .spill = SPILL};
    moor_alloc_options own = {sizeof own, .flags = MOOR_ALLOC_OWN_PAGES};
    (void)state;
    open_bounded(BY_LIMIT);
    block held = block_new(CARD + PAGE, LEGACY_LANE);
    assert_int_equal(moor_export(world.context, held.pointer, &ticket), MOOR_ERR_UNSUPPORTED);
    assert_non_null(strstr(moor_error_message(), "spilled"));
    assert_int_equal(moor_export_dmabuf(world.context, held.pointer, PAGE, &fd, &offset),
                     MOOR_ERR_UNSUPPORTED);
    assert_non_null(strstr(moor_error_message(), "spilled"));
    assert_int_equal(moor_alloc_with(world.pool, PAGE, NULL, &own, &pointer),
                     MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(moor_pool_create(world.context, &options, &pool), MOOR_ERR_UNSUPPORTED);
    assert_non_null(strstr(moor_error_message(), "paged"));
    assert_non_null(strstr(moor_error_message(), "without --spill, MOORAGE_SPILL"));
    world_finish();
}

static void the_machines_ram_bounds_it_too(void **state)
{
    block none;
    (void)state;
    world_open((world_options){.policy = MOOR_POLICY_PAGED, .limit = CARD});
    world.rig.backend->pins_lazily = false;
    assert_ok(moor_pool_set_spill(world.pool, SIZE_MAX));
    assert_int_equal(block_try((size_t)1 << 45, LEGACY_LANE, &none), MOOR_ERR_OUT_OF_MEMORY);
    assert_non_null(strstr(moor_error_message(), "do not fit"));
    assert_in_ram(0, 0);
    world_finish();
}

static uint64_t meta_left;

static bool meta_gate(size_t size)
{
    (void)size;
    return --meta_left != 0;
}

/* Each call that reports the fault works when it is repeated. Returns whether the fault struck. */
static bool spill_and_return_despite(moor_status fault, uint64_t nth)
{
    /* What a driver refuses to take back stays held, which the sweep of the self-test covers. */
    const uint64_t ops =
        MR_SIM_ANY & ~(MR_SIM_ONLY(MR_SIM_OP_UNMAP) | MR_SIM_ONLY(MR_SIM_OP_UNRESERVE) |
                       MR_SIM_ONLY(MR_SIM_OP_PAGE_RELEASE) | MR_SIM_ONLY(MR_SIM_OP_FREE) |
                       MR_SIM_ONLY(MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES));
    block held;
    void *asked;
    open_bounded(BY_DEVICE);
    block filler = block_new(CARD - 4 * PAGE, LEGACY_LANE);
    meta_left = fault == MOOR_OK ? nth : 0;
    mr_meta_gate = meta_gate;
    if (fault != MOOR_OK)
        mr_sim_fail_nth(world.sim, ops, nth, fault);
    if (block_try(80 * MR_MIB, LEGACY_LANE, &held) != MOOR_OK)
        held = block_new(80 * MR_MIB, LEGACY_LANE);
    if (try_with(80 * MR_MIB, MOOR_ALLOC_IN_RAM, &asked) != MOOR_OK)
        assert_ok(try_with(80 * MR_MIB, MOOR_ALLOC_IN_RAM, &asked));
    block_free(filler, LEGACY_LANE);
    if (moor_pool_unspill(world.pool) != MOOR_OK)
        assert_ok(moor_pool_unspill(world.pool));
    bool struck =
        fault == MOOR_OK ? meta_left == 0 || meta_left > nth : mr_sim_count(world.sim).faults != 0;
    mr_meta_gate = NULL;
    mr_sim_fail_nth(world.sim, ops, 0, fault);
    assert_in_ram(80 * MR_MIB, 80 * MR_MIB);
    block_free(held, LEGACY_LANE);
    world_finish();
    return struck;
}

static void no_failed_call_loses_a_byte(void **state)
{
    /* The first stands for a failed allocation of bookkeeping. */
    static const moor_status faults[] = {MOOR_OK, MOOR_ERR_DRIVER, MOOR_ERR_OUT_OF_MEMORY};
    (void)state;
    for (size_t i = 0; i < MR_COUNT(faults); i++) {
        uint64_t nth = 1;
        while (spill_and_return_despite(faults[i], nth))
            nth++;
        assert_true(nth > 10);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(only_the_part_that_does_not_fit_lies_in_ram),
        WORLD_TEST(the_next_step_lies_on_the_device_and_a_later_large_one_reuses_the_ram),
        WORLD_TEST(small_blocks_share_a_page_and_a_block_may_exceed_the_device),
        WORLD_TEST(past_the_bound_comes_the_ordinary_error_and_nothing_is_lost),
        WORLD_TEST(the_whole_bound_serves_whatever_the_sizes_before),
        WORLD_TEST(queued_work_and_the_pressure_callback_come_first),
        WORLD_TEST(one_line_says_when_it_first_happens),
        WORLD_TEST(a_full_standard_error_blocks_no_other_thread),
        WORLD_TEST(a_spilled_block_returns_as_far_as_there_is_room),
        WORLD_TEST(a_return_takes_another_pools_cache_and_passes_over_what_is_too_large),
        WORLD_TEST(the_rest_of_a_page_that_has_returned_serves_any_block),
        WORLD_TEST(a_tentative_block_does_not_spill_and_its_failure_is_not_counted),
        WORLD_TEST(a_block_that_asks_for_ram_stays_there_within_the_same_bound),
        WORLD_TEST(a_repeated_step_of_a_heap_with_pages_in_ram_maps_nothing),
        WORLD_TEST(a_graphs_scratch_spills_is_reused_and_returns),
        WORLD_TEST(among_many_free_pages_in_ram_each_block_takes_its_own_size),
        WORLD_TEST(a_free_page_in_ram_that_fills_its_space_is_not_lost),
        WORLD_TEST(the_part_in_ram_stays_there_through_a_sleep),
        WORLD_TEST(what_cannot_spill_or_be_shared_is_refused_by_name),
        WORLD_TEST(the_machines_ram_bounds_it_too),
        WORLD_TEST(no_failed_call_loses_a_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
