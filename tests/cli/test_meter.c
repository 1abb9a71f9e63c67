#include "support/test.h"

#include "base/util.h"
#include "replay/meter.h"
#include "sim/sim.h"

#include <string.h>

typedef struct fixture {
    mr_sim *sim;
    mr_backend *backend;
} fixture;

static int set_up(void **state)
{
    static fixture f;
    mr_device_props props;
    assert_ok(mr_sim_open(NULL, &f.sim));
    assert_ok(meter_open(mr_sim_backend(f.sim), &f.backend));
    assert_ok(f.backend->ops->device_open(f.backend, 0, &props));
    *state = &f;
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    f->backend->ops->close(f->backend);
    return 0;
}

/* The model counts for itself, so it is the reference. */
static void expect_physical(const fixture *f, size_t bytes)
{
    meter_reading reading = meter_read(f->backend);
    mr_sim_counters counters = mr_sim_count(f->sim);
    assert_int_equal(reading.physical, bytes);
    assert_int_equal(reading.physical, counters.physical[0]);
    assert_int_equal(reading.peak_physical, counters.peak_physical[0]);
    assert_int_equal(reading.calls, counters.calls);
    assert_int_equal(reading.host_waits, counters.host_waits);
    assert_int_equal(reading.stream_waits, counters.stream_waits);
}

/* An operation added to the contract must not be left NULL here. */
static void every_operation_is_passed_on(void **state)
{
    const mr_backend_ops *ops = ((fixture *)*state)->backend->ops;
    uintptr_t words[sizeof *ops / sizeof(uintptr_t)];
    memcpy(words, ops, sizeof words);
    for (size_t i = 0; i < MR_COUNT(words); i++)
        assert_int_not_equal(words[i], 0);
    assert_string_equal(ops->name, "sim");
}

static void a_page_counts_once_and_until_its_last_mapping_goes(void **state)
{
    const size_t size = 2 * MR_SIM_GRANULARITY;
    fixture *f = *state;
    mr_backend *b = f->backend;
    uintptr_t base;
    mr_page_handle page;
    assert_ok(b->ops->reserve(b, 0, 2 * size, &base));
    mr_sim_fail_nth(f->sim, MR_SIM_ANY, 1, MOOR_ERR_OUT_OF_MEMORY);
    assert_status(b->ops->page_create(b, 0, size, &page), MOOR_ERR_OUT_OF_MEMORY);
    expect_physical(f, 0);
    assert_ok(b->ops->page_create(b, 0, size, &page));
    assert_ok(b->ops->map(b, 0, base, size, page));
    assert_ok(b->ops->map(b, 0, base + size, size, page));
    expect_physical(f, size);
    assert_ok(b->ops->page_release(b, 0, page));
    assert_ok(b->ops->unmap(b, 0, base, size));
    expect_physical(f, size);
    assert_ok(b->ops->unmap(b, 0, base + size, size));
    expect_physical(f, 0);
}

static void only_device_memory_counts(void **state)
{
    const size_t size = MR_SIM_GRANULARITY;
    fixture *f = *state;
    mr_backend *b = f->backend;
    uintptr_t device;
    uintptr_t pinned;
    assert_ok(b->ops->alloc(b, 0, (mr_memory){.kind = MOOR_DEVICE}, size, &device));
    assert_ok(b->ops->alloc(b, 0, (mr_memory){.kind = MOOR_PINNED}, size, &pinned));
    expect_physical(f, size);
    assert_ok(b->ops->free(b, 0, MOOR_PINNED, pinned, size));
    assert_ok(b->ops->free(b, 0, MOOR_DEVICE, device, size));
    expect_physical(f, 0);
}

static void a_query_is_not_a_wait(void **state)
{
    fixture *f = *state;
    mr_backend *b = f->backend;
    mr_event event;
    bool done;
    assert_ok(b->ops->event_create(b, 0, &event));
    assert_ok(b->ops->event_record(b, 0, event, MR_NATIVE_LEGACY));
    assert_ok(b->ops->stream_wait(b, 0, MR_NATIVE_PER_THREAD, event));
    assert_ok(b->ops->event_done(b, 0, event, 0, &done));
    assert_ok(b->ops->event_done(b, 0, event, 10, &done));
    assert_ok(b->ops->device_sync(b, 0));
    assert_int_equal(meter_read(b).host_waits, 2);
    assert_int_equal(meter_read(b).stream_waits, 1);
    expect_physical(f, 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(every_operation_is_passed_on),
        TEST(a_page_counts_once_and_until_its_last_mapping_goes),
        TEST(only_device_memory_counts),
        TEST(a_query_is_not_a_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
