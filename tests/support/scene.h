/* A context on a rig, for tests of the public interface. The teardown closes it, and expects that
 * the model saw no violation and that nothing is still held. */
#ifndef TESTS_SUPPORT_SCENE_H
#define TESTS_SUPPORT_SCENE_H

#include "support/rig.h"
#include "support/test.h"

#include "base/util.h"
#include "context/open.h"

#include <moorage/pool.h>
#include <moorage/stream.h>
#include <moorage/tracker.h>

#include <stdlib.h>
#include <string.h>

/* qemu-user drops advice about memory, and answers mincore in its host's pages. */
#ifndef EMULATED
#define EMULATED 0
#endif

#define PAGE MR_SIM_GRANULARITY
#define FIXED_SIZE MR_GIB

/* Addresses that neither the model nor the process uses. */
#define ELSEWHERE ((char *)((uintptr_t)1 << 54))

static test_rig rig;
static moor_context *ctx;
/* Of the running test, if it was listed with ON_POLICY. */
static moor_policy policy;

static inline void forget_variables(void)
{
    const char *names[] = {"MOORAGE_BACKEND", "MOORAGE_LIMIT", "MOORAGE_SLACK",
                           "MOORAGE_POLICY",  "MOORAGE_CHECK", "MOORAGE_SPILL"};
    for (size_t i = 0; i < MR_COUNT(names); i++)
        assert_int_equal(unsetenv(names[i]), 0);
}

static inline void scene_close(void)
{
    moor_status closed = moor_close(ctx);
    ctx = NULL;
    if (rig.sim != NULL)
        rig_finish(&rig);
    assert_ok(closed);
}

/* Replaces the present scene. Either argument may be NULL. */
static inline void scene_open(const mr_sim_options *model, const moor_options *options)
{
    scene_close();
    rig = rig_open(model);
    assert_ok(mr_open_on(rig.backend, options, &ctx));
}

/* Replaces it by a context of its own backend, with no rig. */
static inline void scene_open_named(const char *backend)
{
    moor_options options = MOOR_OPTIONS_INIT;
    options.backend = backend;
    scene_close();
    assert_ok(moor_open(&options, &ctx));
}

static inline int scene_set_up(void **state)
{
    policy = (moor_policy)(uintptr_t)*state;
    forget_variables();
    /* A failed verdict leaves its rig open. */
    if (rig.sim != NULL)
        rig_close(&rig);
    scene_open(NULL, NULL);
    return 0;
}

static inline int scene_tear_down(void **state)
{
    (void)state;
    scene_close();
    return 0;
}

#define SCENE(test) cmocka_unit_test_setup_teardown(test, scene_set_up, scene_tear_down)
#define ON_POLICY(test, name)                                                                      \
    ((struct CMUnitTest){#test " " #name, test, scene_set_up, scene_tear_down,                     \
                         (void *)MOOR_POLICY_##name})
#define ON_GROWING(test) ON_POLICY(test, PAGED), ON_POLICY(test, SEGMENTED)
#define ON_EACH_POLICY(test) ON_GROWING(test), ON_POLICY(test, FIXED)

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (strstr(text, part) == NULL)                                                            \
            fail_msg("\"%s\" is not in: %s", part, text);                                          \
    } while (0)

static inline moor_pool *pool_with(moor_pool_options options)
{
    moor_pool *pool = NULL;
    options.struct_size = sizeof options;
    skip_unless(options.policy != MOOR_POLICY_PAGED || RIG_MAPS);
    assert_ok(moor_pool_create(ctx, &options, &pool));
    return pool;
}

/* Device memory of device 0. */
static inline moor_pool *pool_of(moor_policy chosen)
{
    return pool_with((moor_pool_options){.policy = chosen,
                                         .size = chosen == MOOR_POLICY_FIXED ? FIXED_SIZE : 0});
}

/* A pool of the test's policy that can hold `bytes` and no more. */
static inline moor_pool *pool_bounded(size_t bytes)
{
    if (policy == MOOR_POLICY_FIXED)
        return pool_with((moor_pool_options){.size = bytes});
    return pool_with((moor_pool_options){.policy = policy, .limit = bytes});
}

static inline moor_pool *default_pool(moor_kind kind, int device)
{
    moor_pool *pool = NULL;
    assert_ok(moor_pool_default(ctx, kind, device, &pool));
    return pool;
}

static inline moor_stream *new_stream(int device)
{
    moor_stream *stream = NULL;
    assert_ok(moor_stream_create(ctx, device, &stream));
    return stream;
}

static inline char *take_with(moor_pool *pool, size_t size, moor_stream *stream,
                              moor_alloc_options options)
{
    void *block = NULL;
    options.struct_size = sizeof options;
    assert_ok(moor_alloc_with(pool, size, stream, &options, &block));
    return block;
}

static inline char *take_on(moor_pool *pool, size_t size, moor_stream *stream)
{
    void *block = NULL;
    assert_ok(moor_alloc(pool, size, stream, &block));
    return block;
}

static inline char *take(moor_pool *pool, size_t size)
{
    return take_on(pool, size, NULL);
}

#define give_on(block, stream) assert_ok(moor_free(ctx, block, stream))
#define give(block) give_on(block, NULL)

static inline void track(void *base, size_t size, int device)
{
    moor_foreign range = {sizeof range, .base = base, .size = size, .device = device};
    assert_ok(moor_track(ctx, &range));
}

static inline moor_stats stats_of(moor_pool *pool)
{
    moor_stats stats = MOOR_STATS_INIT;
    assert_ok(moor_pool_stats(pool, &stats));
    return stats;
}

static inline moor_info info_of(const void *pointer)
{
    moor_info info = MOOR_INFO_INIT;
    assert_ok(moor_lookup(ctx, pointer, 1, &info));
    return info;
}

static inline moor_status look_up(const void *pointer, size_t length)
{
    moor_info info = MOOR_INFO_INIT;
    return moor_lookup(ctx, pointer, length, &info);
}

static inline size_t physical(int device)
{
    return mr_sim_count(rig.sim).physical[device];
}

/* Queue work that tags the bytes, or expects the tag. The teardown has the verdict. */
static inline void stamp(moor_stream *stream, const void *block, size_t size, uint64_t tag)
{
    assert_ok(mr_sim_write(rig.sim, 0, moor_stream_native(stream), (uintptr_t)block, size, tag));
}

static inline void expect(moor_stream *stream, const void *block, size_t size, uint64_t tag)
{
    assert_ok(mr_sim_check(rig.sim, 0, moor_stream_native(stream), (uintptr_t)block, size, tag));
}

static inline void finish_work(void)
{
    assert_ok(mr_sim_sync_all(rig.sim));
}

/* From 1 byte to 2^bits, each doubling as likely as the next. */
static inline size_t any_size(uint64_t *seed, unsigned bits)
{
    return 1 + test_below(seed, (size_t)2 << test_below(seed, bits));
}

#endif
