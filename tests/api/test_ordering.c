/* Waiting for a stream, on the host or on another stream. */
#include "support/scene.h"

TEST(a_follower_sees_its_leaders_work)
{
    moor_stream *streams[] = {NULL, new_stream(0), new_stream(0), MOOR_STREAM_PER_THREAD};
    char *block = take(default_pool(MOOR_DEVICE, 0), 64);
    moor_stream *leader = NULL;
    stamp(leader, block, 64, 1);
    for (uint64_t tag = 1; tag < 10; tag++) {
        moor_stream *follower = streams[tag % MR_COUNT(streams)];
        assert_ok(moor_stream_follow(ctx, 0, follower, leader));
        expect(follower, block, 64, tag);
        stamp(follower, block, 64, tag + 1);
        leader = follower;
    }
    assert_int_equal(mr_sim_count(rig.sim).host_waits, 0);
    assert_ok(
        moor_stream_follow(ctx, 0, MOOR_STREAM_IDLE, moor_stream_raw(moor_stream_native(leader))));
    mr_sim_host_check(rig.sim, (uintptr_t)block, 64, 10);
}

TEST(what_is_no_stream_of_the_device_is_refused)
{
    moor_stream *other = new_stream(1);
    assert_int_equal(moor_stream_follow(NULL, 0, MOOR_STREAM_IDLE, NULL), MOOR_ERR_INVALID);
    assert_int_equal(moor_stream_follow(ctx, 2, MOOR_STREAM_IDLE, NULL), MOOR_ERR_BAD_DEVICE);
    assert_int_equal(moor_stream_follow(ctx, 0, MOOR_STREAM_IDLE, other), MOOR_ERR_BAD_DEVICE);
    assert_int_equal(moor_stream_follow(ctx, 0, NULL, other), MOOR_ERR_BAD_DEVICE);
    assert_int_equal(moor_stream_follow(ctx, 0, MOOR_STREAM_UNKNOWN, NULL), MOOR_ERR_INVALID);
    assert_ok(moor_stream_follow(ctx, 0, NULL, MOOR_STREAM_IDLE));
}

TEST(a_capture_is_left_alone)
{
    void *native = NULL;
    mr_sim_graph *graph = NULL;
    assert_ok(mr_sim_stream_create(rig.sim, 0, &native));
    moor_stream *capturing = moor_stream_raw(native);
    assert_ok(mr_sim_capture_begin(rig.sim, 0, native));
    assert_int_equal(moor_stream_follow(ctx, 0, MOOR_STREAM_IDLE, capturing), MOOR_ERR_BUSY);
    assert_int_equal(moor_stream_follow(ctx, 0, capturing, NULL), MOOR_ERR_BUSY);
    assert_int_equal(moor_stream_follow(ctx, 0, NULL, capturing), MOOR_ERR_BUSY);
    assert_ok(moor_stream_follow(ctx, 0, capturing, capturing));
    assert_ok(mr_sim_capture_end(rig.sim, 0, native, &graph));
    mr_sim_graph_destroy(rig.sim, graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_follower_sees_its_leaders_work),
        SCENE(what_is_no_stream_of_the_device_is_refused),
        SCENE(a_capture_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
