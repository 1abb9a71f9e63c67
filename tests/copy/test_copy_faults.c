/* A call that meets a failure either reports it or is right, and the next one is right. */
#include "copy/world.h"
#include "support/scene.h"

#include "base/meta.h"
#include "base/status.h"
#include "context/context.h"

#include <errno.h>

#define AREA (32 * MR_KIB)
#define BLOCK 700
#define BLOCKS 40

static world w;
static long allocations_left;

static bool gate(size_t size)
{
    (void)size;
    return __atomic_sub_fetch(&allocations_left, 1, __ATOMIC_RELAXED) != 0;
}

static area *named(const char *name)
{
    area *a = w.areas;
    while (strcmp(a->name, name) != 0)
        a++;
    return a;
}

static moor_status whole(const char *to, const char *from, moor_stream *stream)
{
    memcpy(named(to)->model, named(from)->model, AREA);
    return moor_copy_async(ctx, named(to)->base, named(from)->base, AREA, stream);
}

static moor_status reversed(const char *to, const char *from, moor_stream *stream,
                            moor_batch_method method)
{
    moor_transfer list[BLOCKS];
    moor_batch_options options = {sizeof options, .method = method};
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t back = (BLOCKS - 1 - i) * BLOCK;
        list[i] = (moor_transfer){named(to)->base + i * BLOCK, named(from)->base + back, BLOCK};
        memcpy(named(to)->model + i * BLOCK, named(from)->model + back, BLOCK);
    }
    return moor_copy_batch(ctx, list, BLOCKS, stream, &options);
}

/* Reaches every driver call and allocation that copies make. */
static moor_status tour(void)
{
    moor_stream *raw = moor_stream_raw(w.raw[0]);
    area *block = named("device block");
    MR_TRY(whole("device block", "malloc", raw));
    MR_TRY(reversed("plain pinned memory", "device block", raw, MOOR_BATCH_DEFAULT));
    MR_TRY(reversed("plain device memory", "pinned block", raw,
                    RIG_GATHERS ? MOOR_BATCH_KERNEL : MOOR_BATCH_DEFAULT));
    MR_TRY(reversed("device block", "plain device memory", raw, MOOR_BATCH_DRIVER));
    MR_TRY(whole("pageable block", "device block", raw));
    MR_TRY(rig.backend->ops->stream_sync(rig.backend, 0, w.raw[0]));
    MR_TRY(whole("patchwork", "plain device memory", w.attached[0]));
    MR_TRY(whole("malloc", "patchwork", w.attached[0]));
    memset(block->model + 1, 9, 100);
    return moor_fill(ctx, block->base + 1, 9, 100);
}

static void begin(void)
{
    scene_open(&(mr_sim_options){.devices = 1, .busy = true, .distinct_aliases = true}, NULL);
    shrink_tuning(ctx);
    world_open(&w, ctx, rig.sim, AREA, 1);
}

static void assert_bytes_right(void)
{
    const char *wrong = world_differs(&w);
    if (wrong != NULL)
        fail_msg("wrong bytes: %s", wrong);
}

static void judge(moor_status status, moor_status injected)
{
    if (status != MOOR_OK) {
        assert_status(status, injected);
        world_relearn(&w);
    } else {
        assert_bytes_right();
    }
    assert_ok(tour());
    assert_bytes_right();
    world_close(&w);
}

TEST(each_driver_call_fails_in_turn)
{
    uint64_t nth = 0;
    for (bool met = true; met;) {
        begin();
        mr_sim_fail_nth(rig.sim, MR_SIM_ANY, ++nth, MOOR_ERR_DRIVER);
        moor_status status = tour();
        met = mr_sim_count(rig.sim).faults != 0;
        mr_sim_fail_nth(rig.sim, MR_SIM_ANY, 0, MOOR_ERR_DRIVER);
        judge(status, met ? MOOR_ERR_DRIVER : MOOR_OK);
    }
    assert_true(nth > 50);
}

TEST(each_allocation_fails_in_turn)
{
    long nth = 0;
    for (bool met = true; met;) {
        begin();
        allocations_left = ++nth;
        mr_meta_gate = gate;
        moor_status status = tour();
        mr_meta_gate = NULL;
        met = allocations_left <= 0;
        judge(status, met ? MOOR_ERR_OUT_OF_MEMORY : MOOR_OK);
    }
    assert_true(nth > 5);
}

TEST(copies_work_when_nothing_can_be_pinned)
{
    begin();
    mr_sim_fail_all(rig.sim, MR_SIM_ONLY(MR_SIM_OP_HOST_REGISTER), MOOR_ERR_OUT_OF_MEMORY);
    judge(tour(), MOOR_OK);
    assert_true(mr_sim_count(rig.sim).faults != 0);
    assert_int_equal(mr_sim_count(rig.sim).calls_of[MR_SIM_OP_GATHER], 0);
}

static bool refusing_threads;
static int threads_refused;

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument)
{
    threads_refused += refusing_threads;
    return refusing_threads ? EAGAIN : __real_pthread_create(thread, attributes, body, argument);
}

TEST(copies_work_when_no_thread_starts)
{
    begin();
    refusing_threads = true;
    judge(tour(), MOOR_OK);
    refusing_threads = false;
    assert_true(threads_refused != 0);
}

TEST(buffers_that_the_driver_pins_in_pieces_are_not_used)
{
    skip_unless(RIG_GATHERS);
    scene_open(&(mr_sim_options){.register_call_cap = 16 * MR_MIB}, NULL);
    shrink_tuning(ctx);
    ctx->copier.tuning.stages.size = 10 * MR_MIB;
    world_open(&w, ctx, rig.sim, AREA, 1);
    mr_sim_counters before = mr_sim_count(rig.sim);
    assert_ok(whole("device block", "malloc", NULL));
    mr_sim_counters after = mr_sim_count(rig.sim);
    assert_true(after.calls_of[MR_SIM_OP_HOST_UNREGISTER] >=
                before.calls_of[MR_SIM_OP_HOST_UNREGISTER] + 2);
    assert_int_equal(after.registered, before.registered);
    finish_work();
    judge(MOOR_OK, MOOR_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(each_driver_call_fails_in_turn),
        SCENE(each_allocation_fails_in_turn),
        SCENE(copies_work_when_nothing_can_be_pinned),
        SCENE(copies_work_when_no_thread_starts),
        SCENE(buffers_that_the_driver_pins_in_pieces_are_not_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
