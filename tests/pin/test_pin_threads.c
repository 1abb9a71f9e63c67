/* Pools, holds and lock-free questions from several threads at once. */
#include "pin/pins.h"

#include <pthread.h>
#include <stdio.h>

#define THREADS 4
#define ROUNDS 300
#define FIELD (64 * MR_KIB)

static moor_context *contexts[2];
static moor_pool *shared;
static atomic_int failures;

/* cmocka's assertions belong to the main thread. */
#define CHECK(condition) check(condition, #condition)

static bool check(bool sound, const char *text)
{
    if (!sound && failures++ == 0)
        (void)fprintf(stderr, "not so: %s (%s)\n", text, moor_error_message());
    return sound;
}

static void run(void *(*body)(void *))
{
    pthread_t threads[THREADS];
    failures = 0;
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, body, (void *)i), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_int_equal(failures, 0);
}

/* Has a kernel read the last byte at the address that the library gives. */
static void use(moor_context *context, const char *base, size_t size, int device)
{
    void *alias;
    size_t count = 0;
    const char *last = base + size - 1;
    CHECK(pins_in(base, size).bytes == size);
    CHECK(moor_host_pieces(context, base, size, NULL, 0, &count) == MOOR_OK);
    CHECK(count == pins_in(base, size).count);
    if (CHECK(moor_host_device_pointer(context, last, 1, device, &alias) == MOOR_OK))
        CHECK(mr_sim_check(rig.sim, device, MR_NATIVE_PER_THREAD, (uintptr_t)alias, 1, 0) ==
              MOOR_OK);
}

static void *hold_and_let_go(void *index)
{
    uint64_t seed = (uintptr_t)index;
    moor_context *context = contexts[seed % 2];
    int device = (int)(seed / 2);
    for (int i = 0; i < ROUNDS; i++) {
        /* No two threads share a base, so each undoes its own hold. */
        char *base = own + test_below(&seed, FIELD / THREADS) * THREADS + (uintptr_t)index;
        size_t size = any_size(&seed, 16);
        moor_info info = MOOR_INFO_INIT;
        if (!CHECK(moor_host_register(context, base, size, device, NULL) == MOOR_OK))
            break;
        use(context, base, size, device);
        CHECK(moor_lookup(context, base, size, &info) == MOOR_OK && info.kind == MOOR_PINNED);
        CHECK(moor_host_unregister(context, base, size) == MOOR_OK);
        void *alias;
        (void)moor_host_device_pointer(context, base, size, device, &alias);
    }
    return NULL;
}

TEST(overlapping_holds_come_and_go)
{
    model_with(.distinct_aliases = true);
    contexts[0] = ctx;
    assert_ok(mr_open_on(rig.backend, NULL, &contexts[1]));
    run(hold_and_let_go);
    assert_int_equal(registered(), 0);
    assert_ok(moor_close(contexts[1]));
}

static void *allocate_and_free(void *index)
{
    uint64_t seed = (uintptr_t)index;
    for (int i = 0; i < ROUNDS; i++) {
        void *block;
        moor_stats stats = MOOR_STATS_INIT;
        size_t size = any_size(&seed, 20);
        if (!CHECK(moor_alloc(shared, size, MOOR_STREAM_PER_THREAD, &block) == MOOR_OK))
            break;
        CHECK(pins_in(block, size).count == 1);
        use(ctx, block, size, 0);
        if (i % 16 == 0) {
            CHECK(moor_host_register(ctx, block, size, 1, NULL) == MOOR_OK);
            CHECK(moor_host_unregister(ctx, block, size) == MOOR_OK);
        }
        CHECK(moor_free(ctx, block, MOOR_STREAM_PER_THREAD) == MOOR_OK);
        CHECK(moor_pool_stats(shared, &stats) == MOOR_OK);
        if (i % 100 == 10 * (int)(uintptr_t)index)
            CHECK(moor_pool_trim(shared, 0) == MOOR_OK && moor_pool_grant(shared, 1) == MOOR_OK);
    }
    return NULL;
}

TEST(a_growing_pool_with_a_cache_limit_is_shared)
{
    model_with(.distinct_aliases = true);
    shared = pool_with((moor_pool_options){.kind = MOOR_PINNED, .cache_limit = 4 * MIB});
    run(allocate_and_free);
    assert_ok(moor_pool_trim(shared, 0));
    assert_int_equal(registered(), 0);
}

TEST(a_background_pool_is_shared_while_it_fills)
{
    model_with(.distinct_aliases = true);
    shared = pinned_pool(0, 64 * MIB, HOST(.flags = MOOR_HOST_BACKGROUND, .piece_size = 2 * MIB));
    run(allocate_and_free);
    assert_ok(moor_pool_wait(shared, MOOR_FOREVER));
}

static void *bind_or_allocate(void *index)
{
    void *block;
    if ((uintptr_t)index % 2 == 1)
        CHECK(moor_pool_grant(shared, 0) == MOOR_OK);
    if (!CHECK(moor_alloc(shared, 256 * MR_KIB, NULL, &block) == MOOR_OK))
        return NULL;
    CHECK(moor_pool_grant(shared, 0) == MOOR_OK);
    use(ctx, block, 256 * MR_KIB, 0);
    return NULL;
}

TEST(binding_races_with_allocation)
{
    for (int i = 0; i < 20; i++) {
        shared = pinned_pool(MOOR_NO_DEVICE, 0, PLAIN);
        run(bind_or_allocate);
        destroy(shared);
    }
}

static void *wait_or_cancel(void *index)
{
    moor_status status =
        (uintptr_t)index % 2 == 0 ? moor_pool_wait(shared, MOOR_FOREVER) : moor_pool_cancel(shared);
    CHECK(status == MOOR_OK || status == MOOR_ERR_CANCELLED);
    return NULL;
}

TEST(several_threads_wait_and_cancel)
{
    for (int i = 0; i < 10; i++) {
        shared =
            pinned_pool(0, 32 * MIB, HOST(.flags = MOOR_HOST_BACKGROUND, .piece_size = 2 * MIB));
        run(wait_or_cancel);
        assert_int_equal(stats_of(shared).locked, registered());
        destroy(shared);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(overlapping_holds_come_and_go),
        PINS(a_growing_pool_with_a_cache_limit_is_shared),
        PINS(a_background_pool_is_shared_while_it_fills),
        PINS(binding_races_with_allocation),
        PINS(several_threads_wait_and_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
