/* The contract for copies, fills and gathers, and the mistakes with them that the model catches. */
#include "backend/stand_in/controls.h"
#include "backend/subject.h"

#define SIZE (256 * MR_KIB)
#define TO_DEVICE ((mr_route){.direction = MR_TO_DEVICE})
#define TO_HOST ((mr_route){.direction = MR_TO_HOST})
#define WITHIN_DEVICE ((mr_route){.direction = MR_DEVICE_TO_DEVICE})

/* The argument "no_batches" says that the driver is too old for them. */
static bool without_batches;

/* Each of SIZE bytes. `in` and `out` are registrations that meet at a boundary. */
static uint8_t *in;
static uint8_t *out;
static uint8_t *pageable;
static uint8_t *device;
static moor_transfer *table; /* a pinned allocation */
static void *stream;

static void scramble(uint8_t *bytes, uint64_t seed)
{
    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)test_random(&seed);
}

static void wait_for(void *awaited)
{
    assert_ok(OP(backend, stream_sync, 0, awaited));
}

static void open_with(mr_sim_options options)
{
    subject_open(options);
    in = (uint8_t *)map_host(3 * SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, -1);
    out = in + SIZE;
    pageable = out + SIZE;
    scramble(in, 1);
    pin((uintptr_t)in, SIZE);
    pin((uintptr_t)out, SIZE);
    device = (uint8_t *)new_memory(backend, MOOR_DEVICE, SIZE);
    table = (moor_transfer *)new_memory(backend, MOOR_PINNED, SIZE);
    stream = new_stream(backend, 0);
    assert_ok(OP(backend, gather_load, 0));
}

static int set_up(void **state)
{
    (void)state;
    open_with((mr_sim_options){.busy = true});
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    assert_ok(OP(backend, device_sync, 0));
    assert_ok(OP(backend, stream_destroy, 0, stream));
    assert_ok(OP(backend, free, 0, MOOR_PINNED, (uintptr_t)table, SIZE));
    assert_ok(OP(backend, free, 0, MOOR_DEVICE, (uintptr_t)device, SIZE));
    unpin((uintptr_t)in, SIZE);
    unpin((uintptr_t)out, SIZE);
    subject_close();
    return munmap(in, 3 * SIZE);
}

static void reopen_with(mr_sim_options options)
{
    assert_int_equal(tear_down(NULL), 0);
    open_with(options);
}

static moor_status try_copy(mr_route route, void *to, const void *from, size_t size)
{
    return OP(backend, copy, 0, stream, route, (moor_transfer){to, from, size});
}

#define do_copy(...) assert_ok(try_copy(__VA_ARGS__))

static void *alias(const void *pinned)
{
    return (void *)alias_on(0, (uintptr_t)pinned);
}

static void gather(size_t count)
{
    assert_ok(OP(backend, gather, 0, stream, (uintptr_t)alias(table), count, 0));
}

static void expect_on_device(const uint8_t *expected)
{
    do_copy(TO_HOST, out, device, SIZE);
    wait_for(stream);
    assert_memory_equal(out, expected, SIZE);
}

/* ---- Every backend ---- */

/* Cuts the first half of `in` into pieces, which go to the device in reverse order. */
static size_t scatter(uint64_t *seed, uint8_t *expected, const uint8_t *from)
{
    size_t count = 0;
    for (size_t done = 0; done < SIZE / 2; count++) {
        size_t size = test_below(seed, (size_t)2 << test_below(seed, 15));
        size_t at = SIZE - done - size;
        table[count] = (moor_transfer){device + at, from + done, size};
        memcpy(expected + at, in + done, size);
        done += size;
    }
    return count;
}

static void random_step(uint64_t *seed, uint8_t *expected)
{
    size_t size = test_below(seed, SIZE / 4);
    size_t low = test_below(seed, SIZE / 4);
    size_t high = SIZE / 2 + test_below(seed, SIZE / 4);
    switch (test_below(seed, 6)) {
    case 0:
        do_copy(TO_DEVICE, device + low, in + high, size);
        memcpy(expected + low, in + high, size);
        break;
    case 1:
        do_copy(WITHIN_DEVICE, device + high, device + low, size);
        memcpy(expected + high, expected + low, size);
        break;
    case 2:
        assert_ok(OP(backend, fill, 0, stream, (uintptr_t)device + low, (uint8_t)size, 3 * size));
        memset(expected + low, (uint8_t)size, 3 * size);
        break;
    case 3:
        assert_ok(OP(backend, copy_many, 0, stream, TO_DEVICE, table, scatter(seed, expected, in)));
        break;
    case 4:
        gather(scatter(seed, expected, alias(in)));
        wait_for(stream);
        break;
    default:
        expect_on_device(expected);
    }
}

static void random_work_moves_every_byte(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 4; round++) {
        uint64_t seed = round;
        reopen_with(
            (mr_sim_options){.seed = seed, .busy = round & 1, .distinct_aliases = round & 2});
        assert_ok(OP(backend, fill, 0, stream, (uintptr_t)device, 0, SIZE));
        for (int i = 0; i < 100; i++)
            random_step(&seed, pageable);
        expect_on_device(pageable);
    }
}

static void pageable_memory_is_done_with_at_once(void **state)
{
    (void)state;
    memcpy(pageable, in, SIZE);
    do_copy(TO_DEVICE, device, pageable, SIZE);
    memset(pageable, 0, SIZE);
    do_copy(TO_HOST, pageable, device, SIZE);
    assert_memory_equal(pageable, in, SIZE);
}

static void a_kernel_crosses_boundaries_and_takes_a_table_on_the_device(void **state)
{
    (void)state;
    memset(out, 9, 100);
    table[0] = (moor_transfer){device + 1000, (uint8_t *)alias(in) + SIZE - 100, 200};
    do_copy(TO_DEVICE, device, table, sizeof *table);
    assert_ok(OP(backend, gather, 0, stream, (uintptr_t)device, 1, 1));
    do_copy(TO_HOST, pageable, device + 1000, 200);
    assert_memory_equal(pageable, in + SIZE - 100, 200);
}

static void batches_work_on_the_default_streams(void **state)
{
    (void)state;
    void *streams[] = {NULL, MR_NATIVE_LEGACY, MR_NATIVE_PER_THREAD};
    for (size_t i = 0; i < MR_COUNT(streams); i++) {
        moor_transfer halves[] = {{device, in, 7}, {device + 7, in + 7, SIZE - 7}};
        scramble(in, i);
        assert_ok(OP(backend, copy_many, 0, streams[i], TO_DEVICE, halves, 2));
        wait_for(streams[i]);
        expect_on_device(in);
    }
}

/* ---- On a rig ---- */

static void pinned_bytes_are_read_and_written_late(void **state)
{
    (void)state;
    do_copy(TO_DEVICE, device, in, SIZE);
    do_copy(TO_HOST, out, device, SIZE);
    for (int i = 0; i < 200; i++)
        assert_false(is_idle(backend, stream));
    assert_memory_equal(out, pageable, SIZE);
    scramble(in, 2);
    wait_for(stream);
    assert_memory_equal(out, in, SIZE);
}

static void bytes_and_tags_follow_a_page(void **state)
{
    (void)state;
    uintptr_t base = new_reservation(backend, 64 * MR_GIB);
    mr_page_handle page = new_page(backend, 32 * MR_GIB);
    map_usable(backend, base, 32 * MR_GIB, page);
    map_usable(backend, base + 32 * MR_GIB, 32 * MR_GIB, page);
    mr_sim_host_write(sim, (uintptr_t)in + 10, 10, 5);
    do_copy(TO_DEVICE, (void *)(base + 32 * MR_GIB - 15), in, SIZE / 2);
    do_copy(TO_HOST, out, (void *)(base + 32 * MR_GIB), SIZE);
    wait_for(stream);
    assert_memory_equal(out, in + 15, SIZE / 2 - 15);
    assert_memory_equal(out + SIZE / 2, pageable, SIZE / 2);
    mr_sim_host_check(sim, (uintptr_t)out, 5, 5);
    mr_sim_host_check(sim, (uintptr_t)out + 5, 5, 0);
    assert_ok(OP(backend, unmap, 0, base, 32 * MR_GIB));
    assert_ok(OP(backend, unmap, 0, base + 32 * MR_GIB, 32 * MR_GIB));
    assert_ok(OP(backend, page_release, 0, page));
    assert_ok(OP(backend, unreserve, 0, base, 64 * MR_GIB));
}

static void the_driver_refuses_to_pass_an_end(void **state)
{
    (void)state;
    assert_status(try_copy(TO_DEVICE, device, out - 1, 2), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
    assert_status(try_copy(TO_HOST, pageable - 1, device, 2), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
    assert_status(OP(backend, fill, 0, stream, (uintptr_t)device + 1, 0, SIZE), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
    assert_status(try_copy(TO_DEVICE, out, in, 1), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
}

static void unordered_transfers_race(void **state)
{
    (void)state;
    do_copy(TO_DEVICE, device, in, 100);
    assert_ok(OP(backend, fill, 0, NULL, (uintptr_t)device + 99, 0, 1));
    expect_violation(MR_SIM_RACE);
    mr_sim_host_write(sim, (uintptr_t)in + 99, 1, 1);
    expect_violation(MR_SIM_RACE);
    wait_for(NULL);
    table[0] = (moor_transfer){device, alias(in), 100};
    table[1] = (moor_transfer){alias(out), device + 99, 1};
    gather(2);
    expect_violation(MR_SIM_RACE);
}

static void a_table_must_last_until_its_kernel_runs(void **state)
{
    (void)state;
    table[0] = (moor_transfer){device, alias(in), 100};
    gather(1);
    table[0].size = 99;
    wait_for(stream);
    expect_violation(MR_SIM_RACE);
}

static void expect_fault(moor_transfer transfer)
{
    table[0] = transfer;
    gather(1);
    wait_for(stream);
    expect_violation(MR_SIM_UNMAPPED);
}

static void a_kernel_reaches_only_what_its_device_may_use(void **state)
{
    (void)state;
    uintptr_t far = 0;
    expect_fault((moor_transfer){device, pageable - 1, 2});
    assert_ok(OP(backend, host_register, 0, (uintptr_t)pageable, SIZE, true));
    expect_fault((moor_transfer){pageable, device, 1});
    unpin((uintptr_t)pageable, SIZE);

    reopen_with((mr_sim_options){.distinct_aliases = true});
    open_device(backend, 1);
    assert_ok(OP(backend, alloc, 1, (mr_memory){.kind = MOOR_DEVICE}, 8, &far));
    expect_fault((moor_transfer){device, in, 1});
    expect_fault((moor_transfer){device, alias(out - 1), 2});
    expect_fault((moor_transfer){device, (void *)alias_on(1, (uintptr_t)in), 1});
    expect_fault((moor_transfer){device, (void *)far, 8});
    assert_ok(OP(backend, enable_peer, 0, 1));
    gather(1);
    wait_for(stream);
    assert_ok(OP(backend, free, 1, MOOR_DEVICE, far, 8));
}

static void a_table_written_behind_a_stall_is_still_judged(void **state)
{
    (void)state;
    table[0] = (moor_transfer){device + 1000, pageable, 1};
    assert_ok(mr_sim_stall(sim, 0, stream));
    do_copy(TO_DEVICE, device, table, sizeof *table);
    assert_ok(OP(backend, gather, 0, stream, (uintptr_t)device, 1, 0));
    assert_ok(mr_sim_resume(sim, 0, stream));
    wait_for(stream);
    expect_violation(MR_SIM_UNMAPPED);
}

static void devices_that_are_no_peers_can_still_copy(void **state)
{
    (void)state;
    uintptr_t far = 0;
    reopen_with((mr_sim_options){.isolated = 2});
    open_device(backend, 1);
    assert_ok(OP(backend, alloc, 1, (mr_memory){.kind = MOOR_DEVICE}, SIZE, &far));
    moor_transfer back[] = {{device, (void *)far, 1}, {device + 1, (void *)(far + 1), SIZE - 1}};
    do_copy(TO_DEVICE, device, in, SIZE);
    do_copy((mr_route){MR_DEVICE_TO_DEVICE, 1, 0}, (void *)far, device, SIZE);
    assert_ok(OP(backend, fill, 0, stream, (uintptr_t)device, 0, SIZE));
    assert_ok(OP(backend, copy_many, 0, stream, (mr_route){MR_DEVICE_TO_DEVICE, 0, 1}, back, 2));
    expect_on_device(in);
    if (rig.stand_in != NULL)
        assert_int_equal(rig.stand_in->peer_copies, 3);
    assert_ok(OP(backend, free, 1, MOOR_DEVICE, far, SIZE));
}

static void a_graph_moves_the_bytes_of_each_launch(void **state)
{
    (void)state;
    mr_sim_graph *graph = NULL;
    void *captured = MR_NATIVE_PER_THREAD;
    moor_transfer halves[] = {{device, in, 7}, {device + 7, in + 7, SIZE - 7}};
    assert_ok(mr_sim_capture_begin(sim, 0, captured));
    assert_ok(OP(backend, fill, 0, captured, (uintptr_t)device, 1, SIZE));
    assert_ok(OP(backend, copy_many, 0, captured, TO_DEVICE, halves, 2));
    assert_ok(OP(backend, gather, 0, captured, (uintptr_t)alias(table), 1, 0));
    assert_status(OP(backend, stream_sync, 0, captured), MOOR_ERR_BUSY);
    assert_status(OP(backend, stream_sync, 0, NULL), MOOR_ERR_BUSY);
    assert_status(OP(backend, copy, 0, NULL, TO_DEVICE, halves[0]), MOOR_ERR_BUSY);
    assert_status(OP(backend, copy_many, 0, NULL, TO_DEVICE, halves, 2), MOOR_ERR_BUSY);
    assert_status(OP(backend, fill, 0, NULL, (uintptr_t)device, 1, 1), MOOR_ERR_BUSY);
    assert_status(OP(backend, gather, 0, NULL, (uintptr_t)alias(table), 1, 0), MOOR_ERR_BUSY);
    assert_ok(mr_sim_capture_end(sim, 0, captured, &graph));
    table[0] = (moor_transfer){alias(out), device, SIZE};
    for (uint64_t launch = 0; launch < 2; launch++) {
        scramble(in, launch);
        assert_ok(mr_sim_graph_launch(sim, graph, 0, stream));
        wait_for(stream);
        assert_memory_equal(out, in, SIZE);
    }
    mr_sim_graph_destroy(sim, graph);
}

static void only_the_first_load_waits_for_the_device(void **state)
{
    (void)state;
    open_device(backend, 1);
    assert_ok(mr_sim_stall(sim, 0, stream));
    assert_ok(mr_sim_stall(sim, 1, NULL));
    assert_ok(OP(backend, gather_load, 0));
    assert_int_not_equal(OP(backend, gather_load, 1), MOOR_OK);
    expect_violation(MR_SIM_DEADLOCK);
    mr_sim_resume_all(sim);
}

static void a_batch_is_one_call_where_the_driver_has_one(void **state)
{
    (void)state;
    bool supported = !without_batches;
    moor_transfer halves[] = {{device, in, 7}, {device + 7, in + 7, SIZE - 7}};
    assert_ok(OP(backend, copy_many, 0, stream, TO_DEVICE, halves, 2));
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_COPY_MANY], supported);
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_COPY], supported ? 0 : 2);
    expect_on_device(in);
    if (rig.stand_in == NULL)
        return;
    rig.stand_in->quirks.batch_result = MR_CU_NOT_SUPPORTED;
    scramble(in, 3);
    assert_ok(OP(backend, copy_many, 0, stream, TO_DEVICE, halves, 2));
    expect_on_device(in);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest everywhere[] = {
        TEST(random_work_moves_every_byte),
        TEST(pageable_memory_is_done_with_at_once),
        TEST(a_kernel_crosses_boundaries_and_takes_a_table_on_the_device),
        TEST(batches_work_on_the_default_streams),
    };
    const struct CMUnitTest on_a_rig[] = {
        TEST(pinned_bytes_are_read_and_written_late),
        TEST(bytes_and_tags_follow_a_page),
        TEST(the_driver_refuses_to_pass_an_end),
        TEST(unordered_transfers_race),
        TEST(a_table_must_last_until_its_kernel_runs),
        TEST(a_kernel_reaches_only_what_its_device_may_use),
        TEST(a_table_written_behind_a_stall_is_still_judged),
        TEST(devices_that_are_no_peers_can_still_copy),
        TEST(a_graph_moves_the_bytes_of_each_launch),
        TEST(only_the_first_load_waits_for_the_device),
        TEST(a_batch_is_one_call_where_the_driver_has_one),
    };
    on_host = argc > 1 && strcmp(argv[1], "host") == 0;
    without_batches = argc > 1 && strcmp(argv[1], "no_batches") == 0;
    int failures = cmocka_run_group_tests(everywhere, NULL, NULL);
    return failures + (on_host ? 0 : cmocka_run_group_tests(on_a_rig, NULL, NULL));
}
