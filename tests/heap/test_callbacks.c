/* The pressure and event callbacks. */
#include "support/scene.h"

#define UNIT (16 * MR_MIB)

typedef struct {
    moor_pool *pool;
    char *spare[4];
    size_t spares;
    size_t size;
    unsigned calls;
} hoard;

static int free_one(void *user, const moor_pressure *pressure)
{
    moor_pool *pool = pressure->pool;
    hoard *h = user;
    void *block = NULL;
    assert_ptr_equal(pool, h->pool);
    assert_int_equal(pressure->struct_size, sizeof *pressure);
    assert_int_equal(pressure->size, h->size);
    assert_null(pressure->stream);
    assert_int_equal(pressure->attempt, h->calls++);
    /* Would come back here, and be counted, if failures inside did call the callback. */
    assert_status(moor_alloc(pool, 5 * UNIT, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(moor_pool_grant(pool, 77), MOOR_ERR_BAD_DEVICE);
    if (h->spares == 0)
        return 0;
    give(h->spare[--h->spares]);
    assert_ok(moor_pool_trim(pool, 0));
    return 1;
}

TEST(the_pressure_callback_frees_until_the_block_fits)
{
    hoard h = {.pool = pool_bounded(4 * UNIT), .size = 3 * UNIT - 1};
    void *block = NULL;
    assert_ok(moor_pool_on_pressure(h.pool, free_one, &h));
    while (h.spares < 4)
        h.spare[h.spares++] = take(h.pool, UNIT);
    assert_int_equal(h.calls, 0);
    take(h.pool, h.size);
    assert_int_equal(h.calls, 3);

    h.calls = 0;
    assert_status(moor_alloc(h.pool, h.size, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(h.calls, 2);
    assert_contains(moor_error_message(), "50331647 bytes");
    assert_contains(moor_error_message(), "of 64.00 MiB");

    assert_status(moor_alloc(h.pool, SIZE_MAX, NULL, &block), MOOR_ERR_TOO_LARGE);
    assert_ok(moor_pool_on_pressure(h.pool, NULL, NULL));
    assert_status(moor_alloc(h.pool, h.size, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(h.calls, 2);
}

static int lift_limit(void *user, const moor_pressure *pressure)
{
    (void)user;
    assert_contains(moor_error_message(), "limit");
    assert_ok(moor_pool_on_pressure(pressure->pool, NULL, NULL));
    assert_ok(moor_pool_set_limit(pressure->pool, pressure->size));
    return pressure->attempt == 0;
}

TEST(the_pressure_callback_may_raise_the_limit_and_remove_itself)
{
    moor_pool *pool = pool_bounded(UNIT);
    assert_ok(moor_pool_on_pressure(pool, lift_limit, NULL));
    take(pool, 2 * UNIT);
    assert_int_equal(stats_of(pool).failed_allocations, 0);
}

typedef struct {
    size_t counts[MOOR_EVENT_OUT_OF_MEMORY + 1];
    moor_event last[MOOR_EVENT_OUT_OF_MEMORY + 1];
    size_t reserved;
    size_t requested;
} pin_table;

/* Static, since the teardown may still send events. */
static pin_table book;

static void record(void *user, const moor_event *event)
{
    pin_table *l = user;
    assert_int_equal(event->struct_size, sizeof *event);
    l->counts[event->type]++;
    l->last[event->type] = *event;
    if (event->type == MOOR_EVENT_ALLOC || event->type == MOOR_EVENT_FREE) {
        assert_int_equal(info_of(event->pointer).size, event->size);
        l->requested += event->type == MOOR_EVENT_ALLOC ? event->size : -event->size;
        assert_true(stats_of(event->pool).blocks > 0);
        return;
    }
    assert_null(event->pointer);
    if (event->type != MOOR_EVENT_OUT_OF_MEMORY)
        l->reserved += event->type == MOOR_EVENT_GROW ? event->size : -event->size;
}

static void observe(moor_pool *pool)
{
    book = (pin_table){.reserved = stats_of(pool).reserved, .requested = stats_of(pool).requested};
    assert_ok(moor_pool_on_event(pool, record, &book));
}

static void assert_last(moor_event_type type, moor_pool *pool, void *pointer, size_t size,
                        moor_stream *stream)
{
    assert_ptr_equal(book.last[type].pool, pool);
    assert_ptr_equal(book.last[type].pointer, pointer);
    assert_int_equal(book.last[type].size, size);
    assert_ptr_equal(book.last[type].stream, stream);
}

TEST(events_describe_the_calls_from_then_until_their_removal)
{
    moor_pool *pool = pool_bounded(4 * UNIT);
    moor_pool *graphs = NULL;
    moor_stream *stream = new_stream(0);
    void *block = take_on(pool, 1000, stream);
    observe(pool);
    give_on(block, stream);
    assert_last(MOOR_EVENT_FREE, pool, block, 1000, stream);
    assert_status(moor_free(ctx, block, stream), MOOR_ERR_DOUBLE_FREE);
    block = take_on(pool, 999, stream);
    assert_last(MOOR_EVENT_ALLOC, pool, block, 999, stream);
    assert_status(moor_alloc(pool, 4 * UNIT, MOOR_STREAM_UNKNOWN, &block), MOOR_ERR_OUT_OF_MEMORY);
    assert_last(MOOR_EVENT_OUT_OF_MEMORY, pool, NULL, 4 * UNIT, MOOR_STREAM_UNKNOWN);
    assert_ok(moor_private_pool_create(pool, &graphs));
    block = take(graphs, 5);
    assert_last(MOOR_EVENT_ALLOC, graphs, block, 5, NULL);
    assert_ok(moor_private_pool_release(graphs));
    assert_ok(moor_pool_on_event(pool, NULL, NULL));
    give_on(take_on(pool, 1000, stream), stream);
    assert_int_equal(book.counts[MOOR_EVENT_ALLOC], 2);
    assert_int_equal(book.counts[MOOR_EVENT_FREE], 1);
    assert_int_equal(book.counts[MOOR_EVENT_OUT_OF_MEMORY], 1);
}

TEST(events_add_up_to_the_statistics)
{
    moor_pool *pool = pool_of(policy);
    moor_stream *streams[] = {NULL, new_stream(0)};
    void *blocks[24] = {0};
    uint64_t seed = 1;
    observe(pool);
    for (size_t step = 0; step < 3000; step++) {
        void **block = &blocks[test_below(&seed, MR_COUNT(blocks))];
        moor_alloc_options options = {sizeof options, .address = step % 4 ? NULL : *block,
                                      .flags = step % 8 == 0};
        give_on(*block, streams[test_below(&seed, 2)]);
        *block = NULL;
        (void)moor_alloc_with(pool, any_size(&seed, 27), streams[test_below(&seed, 2)], &options,
                              block);
        assert_int_equal(book.reserved, stats_of(pool).reserved);
        if (step % 50 == 0)
            assert_ok(moor_pool_trim(pool, test_below(&seed, UNIT)));
        if (step % 130 == 0)
            assert_ok(moor_pool_set_limit(pool, test_below(&seed, 16) * UNIT));
        assert_int_equal(book.reserved, stats_of(pool).reserved);
        assert_int_equal(book.requested, stats_of(pool).requested);
    }
    assert_true(book.counts[MOOR_EVENT_OUT_OF_MEMORY] > 0);
    assert_int_equal(book.counts[MOOR_EVENT_OUT_OF_MEMORY], stats_of(pool).failed_allocations);
    assert_ok(moor_device_reset(ctx, 0, NULL));
    assert_int_equal(book.reserved, 0);
    assert_int_equal(book.requested, 0);
}

TEST(a_pool_trimmed_for_the_sake_of_another_says_so)
{
    scene_open(&(mr_sim_options){.capacity = 4 * UNIT}, NULL);
    moor_pool *hoarder = pool_of(policy);
    observe(hoarder);
    give(take(hoarder, 3 * UNIT));
    take(pool_of(policy), 3 * UNIT);
    assert_int_equal(book.reserved, stats_of(hoarder).reserved);
}

static void meddle(void *user, const moor_event *event)
{
    static bool inside;
    if (inside)
        return;
    inside = true;
    char *block = take(event->pool, 1000);
    assert_ptr_not_equal(block, event->pointer);
    give(block);
    assert_ok(moor_pool_trim(event->pool, 0));
    assert_ok(moor_pool_on_event(event->pool, meddle, user));
    assert_ok(moor_pool_destroy(pool_of(MOOR_POLICY_PAGED), 0));
    *(unsigned *)user |= 1U << event->type;
    inside = false;
}

TEST(every_event_may_call_the_library)
{
    moor_pool *pool = pool_bounded(4 * UNIT);
    unsigned seen = 0;
    void *block = NULL;
    assert_ok(moor_pool_on_event(pool, meddle, &seen));
    give(take(pool, 1000));
    give(take(pool, UNIT));
    assert_ok(moor_pool_trim(pool, 0));
    assert_status(moor_alloc(pool, 5 * UNIT, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
    assert_ok(moor_pool_on_event(pool, NULL, NULL));
    assert_int_equal(seen, 0x1f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(the_pressure_callback_frees_until_the_block_fits),
        ON_GROWING(the_pressure_callback_may_raise_the_limit_and_remove_itself),
        ON_EACH_POLICY(events_describe_the_calls_from_then_until_their_removal),
        ON_GROWING(events_add_up_to_the_statistics),
        ON_GROWING(a_pool_trimmed_for_the_sake_of_another_says_so),
        ON_GROWING(every_event_may_call_the_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
