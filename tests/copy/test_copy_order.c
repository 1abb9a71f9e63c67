/* Copies beside stalled streams, frees and graph captures. */
#include "copy/calls.h"
#include "copy/world.h"

#define SIZE (64 * MR_KIB)

static const mr_sim_options late = {.busy = true, .distinct_aliases = true};

static moor_stream *stalled_stream(void)
{
    moor_stream *stream = new_stream(0);
    assert_ok(moor_copy_batch(ctx, NULL, 0, stream, NULL));
    assert_ok(mr_sim_stall(rig.sim, 0, moor_stream_native(stream)));
    return stream;
}

static uint64_t host_waits(void)
{
    return mr_sim_count(rig.sim).host_waits;
}

TEST(a_stream_can_be_waited_for)
{
    scene_open(&late, NULL);
    moor_stream *stream = new_stream(0);
    char *block = take_on(default_pool(MOOR_DEVICE, 0), SIZE, stream);
    char *host = take_on(default_pool(MOOR_PINNED, 0), SIZE, stream);
    assert_ok(moor_fill_async(ctx, block, 7, SIZE, stream));
    assert_ok(moor_copy_async(ctx, host, block, SIZE, stream));
    assert_int_equal(host[SIZE - 1], 0);
    assert_ok(moor_stream_sync(stream));
    assert_int_equal(host[SIZE - 1], 7);
    assert_status(moor_stream_sync(NULL), MOOR_ERR_INVALID);
    assert_ok(moor_stream_detach(stream));
    assert_status(moor_stream_sync(stream), MOOR_ERR_INVALID);
}

TEST(freed_blocks_wait_for_the_copies_on_them)
{
    for (int way = 0; way < 4; way++) {
        scene_open(&late, NULL);
        moor_stream *own = new_stream(0);
        moor_pool *device = pool_with((moor_pool_options){.size = SIZE});
        moor_pool *pinned = pool_with((moor_pool_options){.kind = MOOR_PINNED, .size = SIZE});
        char *block = take_on(device, SIZE, own);
        char *host = take_on(pinned, SIZE, own);
        moor_stream *stream = stalled_stream();
        if (way == 0)
            assert_ok(moor_copy_async(ctx, block, host, SIZE, stream));
        else if (way == 1)
            assert_ok(in_parts(host, block, SIZE, 16, stream, BY_KERNEL));
        else if (way == 2)
            assert_ok(in_parts(block, host, SIZE, 16, moor_stream_raw(moor_stream_native(stream)),
                               BY_DRIVER));
        else
            assert_ok(moor_fill_async(ctx, block, 1, SIZE, stream));
        give_on(block, own);
        give_on(host, own);
        assert_int_equal(stats_of(device).pending, SIZE);
        void *again = NULL;
        assert_status(moor_alloc(pinned, SIZE, own, &again),
                      way == 3 ? MOOR_OK : MOOR_ERR_OUT_OF_MEMORY);
        mr_sim_resume_all(rig.sim);
    }
}

TEST(a_batch_declares_each_of_many_blocks)
{
    enum {
        COUNT = 3000,
        BLOCK = 256
    };
    static moor_transfer list[COUNT];
    scene_open(&late, NULL);
    moor_pool *device = default_pool(MOOR_DEVICE, 0);
    moor_pool *pinned = default_pool(MOOR_PINNED, 0);
    moor_stream *owners[] = {new_stream(0), new_stream(0)};
    for (size_t i = 0; i < COUNT; i++) {
        char *host = take_on(pinned, BLOCK, owners[i % 7 == 0]);
        memset(host, (int)i, BLOCK);
        list[i * 11 % COUNT] =
            (moor_transfer){take_on(device, BLOCK, owners[i % 5 == 0]), host, BLOCK};
    }
    assert_ok(moor_copy_batch(ctx, list, COUNT, stalled_stream(), NULL));
    /* Two short tables, and then the device has enough. */
    assert_int_equal(calls_of(MR_SIM_OP_GATHER), 3);
    for (size_t i = 0; i < COUNT; i++) {
        if (i % 2 == 0)
            give_on(list[i * 11 % COUNT].to, owners[i % 5 == 0]);
        give_on((void *)list[i * 11 % COUNT].from, owners[i % 7 == 0]);
    }
    assert_int_equal(stats_of(device).pending, COUNT / 2 * BLOCK);
    for (size_t i = 0; i < COUNT; i++)
        memset(take_on(pinned, BLOCK, owners[i % 7 == 0]), (int)i + 1, BLOCK);
    mr_sim_resume_all(rig.sim);
    for (size_t i = 1; i < COUNT; i += 2)
        assert_all(list[i * 11 % COUNT].to, BLOCK, (int)i);
}

/* To moor_use, NULL beside this block would be device 0's stream. */
TEST(a_use_is_declared_on_the_device_that_copies)
{
    scene_open(&late, NULL);
    moor_pool *pinned = pool_with((moor_pool_options){.kind = MOOR_PINNED, .size = SIZE});
    char *host = take(pinned, SIZE);
    char *block = device_block(1, SIZE);
    void *again;
    assert_ok(mr_sim_stall(rig.sim, 1, NULL));
    assert_ok(moor_copy_async(ctx, block, host, SIZE, NULL));
    give(host);
    assert_status(moor_alloc(pinned, SIZE, NULL, &again), MOOR_ERR_OUT_OF_MEMORY);
    mr_sim_resume_all(rig.sim);
}

TEST(batches_behind_a_stall_do_not_hold_up_the_host)
{
    enum {
        BATCHES = 200,
        ROW = 256
    };
    scene_open(&late, NULL);
    char *block = device_block(0, SIZE);
    char *host = pinned_block(SIZE, 8);
    moor_stream *stream = stalled_stream();
    uint64_t waits = host_waits();
    for (size_t i = 0; i < BATCHES; i++)
        assert_ok(in_parts(block + i * ROW, host + i * ROW, ROW, 8, stream, BY_DEFAULT));
    assert_int_equal(host_waits(), waits);
    assert_int_equal(calls_of(MR_SIM_OP_GATHER), BATCHES);
    mr_sim_resume_all(rig.sim);
    assert_all(block, (size_t)BATCHES * ROW, 8);
}

TEST(out_of_tables_the_host_waits_once_and_the_driver_takes_over)
{
    scene_open(&late, NULL);
    shrink_tuning(ctx);
    char *block = device_block(0, 3 * SIZE);
    char *host = pinned_block(SIZE, 9);
    moor_stream *stream = stalled_stream();
    uint64_t waits = host_waits();
    assert_ok(in_parts(block, host, SIZE, 128, stream, BY_KERNEL));
    size_t registered = mr_sim_count(rig.sim).registered;
    assert_ok(in_parts(block + SIZE, host, SIZE, 128, stream, BY_KERNEL));
    assert_ok(in_parts(block + 2 * SIZE, host, SIZE, 128, new_stream(0), BY_KERNEL));
    assert_int_equal(host_waits(), waits + 1);
    assert_int_equal(calls_of(MR_SIM_OP_GATHER), 6);
    assert_int_equal(mr_sim_count(rig.sim).registered, registered);
    mr_sim_resume_all(rig.sim);
    assert_all(block, 3 * SIZE, 9);

    assert_ok(in_parts(block, host, SIZE, 128, stream, BY_KERNEL));
    assert_int_equal(calls_of(MR_SIM_OP_GATHER), 6 + 128 / 8);
}

TEST(pageable_memory_is_read_before_the_call_returns)
{
    scene_open(&late, NULL);
    shrink_tuning(ctx);
    char *block = device_block(0, MR_MIB);
    char *host = mapped(MR_MIB, 1);
    assert_ok(moor_copy_async(ctx, block, host, MR_MIB, stalled_stream()));
    assert_int_equal(munmap(host, MR_MIB), 0);
    mr_sim_resume_all(rig.sim);
    assert_all(block, MR_MIB, 1);
}

TEST(host_copies_follow_the_default_stream_of_any_device)
{
    scene_open(&late, NULL);
    char *block = device_block(1, SIZE);
    char *host = mapped(SIZE, 0);
    char byte = 0;
    assert_ok(moor_host_register(ctx, host, SIZE, 0, NULL));
    assert_ok(moor_fill_async(ctx, block, 3, SIZE, NULL));
    assert_ok(moor_copy_async(ctx, host, block, SIZE, NULL));
    assert_ok(moor_copy(ctx, &byte, host, 1));
    assert_int_equal(byte, 3);
    moor_stream *raw = moor_stream_raw(moor_stream_native(new_stream(1)));
    assert_status(moor_copy_async(ctx, &byte, host, 1, raw), MOOR_ERR_BAD_DEVICE);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_int_equal(munmap(host, SIZE), 0);
}

TEST(a_blocking_copy_follows_the_default_streams_of_both_devices)
{
    scene_open(&late, NULL);
    char *near = device_block(0, SIZE);
    char *far = device_block(1, SIZE);
    assert_ok(moor_fill_async(ctx, far, 3, SIZE, NULL));
    assert_ok(moor_fill_async(ctx, near, 4, SIZE, NULL));
    assert_ok(moor_copy(ctx, near, far, SIZE));
    assert_all(near, SIZE, 3);
}

static void capture_on(moor_stream *stream)
{
    void *native = moor_stream_native(stream);
    char *block = device_block(0, SIZE);
    char *in = pinned_block(SIZE, 1);
    char *out = pinned_block(SIZE, 0);
    char *half_pinned = mapped(SIZE, 0);
    mr_sim_graph *graph;
    assert_ok(moor_host_register(ctx, half_pinned, SIZE / 2, 0, NULL));

    assert_ok(mr_sim_capture_begin(rig.sim, 0, native));
    assert_ok(in_parts(block, in, SIZE, 32, stream, BY_KERNEL));
    assert_ok(moor_fill_async(ctx, block, 7, 10, stream));
    assert_ok(moor_copy_async(ctx, out, block, SIZE, stream));
    assert_status(moor_copy_async(ctx, block, half_pinned, SIZE, stream), MOOR_ERR_BUSY);
    assert_status(moor_copy_async(ctx, half_pinned + SIZE / 2, block, 1, stream), MOOR_ERR_BUSY);
    assert_status(moor_copy_async(ctx, out, in, SIZE, stream), MOOR_ERR_BUSY);
    assert_status(moor_fill_async(ctx, out, 0, SIZE, stream), MOOR_ERR_BUSY);
    assert_status(moor_copy(ctx, block, in, SIZE), MOOR_ERR_BUSY);
    /* Another stream may load the kernel and pin its tables meanwhile. */
    assert_ok(moor_copy_batch(ctx, NULL, 0, new_stream(0), NULL));
    assert_ok(mr_sim_capture_end(rig.sim, 0, native, &graph));
    assert_int_equal(calls_of(MR_SIM_OP_GATHER), 0);

    for (int byte = 2; byte < 4; byte++) {
        memset(in, byte, SIZE);
        assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, native));
        assert_all(out, 10, 7);
        assert_all(out + 10, SIZE - 10, byte);
    }
    mr_sim_graph_destroy(rig.sim, graph);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_int_equal(munmap(half_pinned, SIZE), 0);
}

/* Blocking streams, so that touching the default one would ruin the capture. */
TEST(a_graph_replays_what_can_be_captured_and_survives_the_rest)
{
    for (int attached = 0; attached < 2; attached++) {
        void *native;
        scene_open(&late, NULL);
        assert_ok(mr_sim_stream_create_blocking(rig.sim, 0, &native));
        moor_stream *stream = moor_stream_raw(native);
        if (attached)
            assert_ok(moor_stream_attach(ctx, 0, native, &stream));
        capture_on(stream);
    }
}

TEST(a_graph_keeps_the_blocks_that_it_copies)
{
    moor_stream *stream = new_stream(0);
    void *native = moor_stream_native(stream);
    moor_pool *pinned = pool_with((moor_pool_options){.kind = MOOR_PINNED, .size = SIZE});
    char *host = take(pinned, SIZE);
    char *block = device_block(0, SIZE);
    mr_sim_graph *graph;
    void *again;
    assert_ok(mr_sim_capture_begin(rig.sim, 0, native));
    assert_ok(moor_copy_async(ctx, block, host, SIZE, moor_stream_raw(native)));
    assert_ok(mr_sim_capture_end(rig.sim, 0, native, &graph));
    give(host);
    assert_status(moor_alloc(pinned, SIZE, NULL, &again), MOOR_ERR_OUT_OF_MEMORY);
    mr_sim_graph_destroy(rig.sim, graph);
    assert_ok(moor_alloc(pinned, SIZE, NULL, &again));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_stream_can_be_waited_for),
        SCENE(freed_blocks_wait_for_the_copies_on_them),
        SCENE(a_batch_declares_each_of_many_blocks),
        SCENE(a_use_is_declared_on_the_device_that_copies),
        SCENE(batches_behind_a_stall_do_not_hold_up_the_host),
        SCENE(out_of_tables_the_host_waits_once_and_the_driver_takes_over),
        SCENE(pageable_memory_is_read_before_the_call_returns),
        SCENE(host_copies_follow_the_default_stream_of_any_device),
        SCENE(a_blocking_copy_follows_the_default_streams_of_both_devices),
        SCENE(a_graph_replays_what_can_be_captured_and_survives_the_rest),
        SCENE(a_graph_keeps_the_blocks_that_it_copies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
