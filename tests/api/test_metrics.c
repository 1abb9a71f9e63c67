/* The buffer and the threads. test_metrics_parsed.py checks what the text says. */
#include "support/scene.h"

#include "base/meta.h"

#include <moorage/metrics.h>

#include <pthread.h>

static const moor_metrics_format formats[] = {MOOR_METRICS_JSON, MOOR_METRICS_PROMETHEUS};

TEST(text_is_cut_as_snprintf_cuts_it)
{
    static char whole[8192];
    static char part[sizeof whole];
    moor_pool *pool;
    assert_ok(moor_pool_default(ctx, MOOR_DEVICE, 0, &pool));
    for (size_t f = 0; f < MR_COUNT(formats); f++) {
        size_t length;
        size_t needed;
        assert_ok(moor_metrics(ctx, formats[f], NULL, 0, &needed));
        assert_ok(moor_metrics(ctx, formats[f], whole, sizeof whole, &length));
        assert_int_equal(length, needed);
        assert_int_equal(strlen(whole), needed);
        for (size_t room = 1; room <= needed + 1; room++) {
            memset(part, '?', room + 1);
            assert_ok(moor_metrics(ctx, formats[f], part, room, &length));
            assert_int_equal(length, needed);
            assert_memory_equal(part, whole, room - 1);
            assert_memory_equal(part + room - 1, "\0?", 2);
        }
    }
}

static bool refuse(size_t size)
{
    (void)size;
    return false;
}

TEST(a_refusal_writes_nothing)
{
    char text[] = "kept";
    size_t length = 7;
    assert_status(moor_metrics(NULL, MOOR_METRICS_JSON, text, 5, &length), MOOR_ERR_INVALID);
    assert_status(moor_metrics(ctx, MOOR_METRICS_JSON, NULL, 5, &length), MOOR_ERR_INVALID);
    assert_status(moor_metrics(ctx, MOOR_METRICS_JSON, text, 5, NULL), MOOR_ERR_INVALID);
    assert_status(moor_metrics(ctx, (moor_metrics_format)2, text, 5, &length), MOOR_ERR_INVALID);
    moor_pool *sampled;
    assert_ok(moor_pool_default(ctx, MOOR_DEVICE, 0, &sampled));
    mr_meta_gate = refuse;
    moor_status starved = moor_metrics(ctx, MOOR_METRICS_JSON, text, 5, &length);
    mr_meta_gate = NULL;
    assert_status(starved, MOOR_ERR_OUT_OF_MEMORY);
    assert_string_equal(text, "kept");
    assert_int_equal(length, 7);
}

static void *churn_pools(void *result)
{
    moor_status status = MOOR_OK;
    for (int round = 0; round < 100 && status == MOOR_OK; round++) {
        moor_pool *pool;
        void *block;
        status = moor_pool_create(ctx, NULL, &pool);
        if (status == MOOR_OK)
            status = moor_alloc(pool, 1000, NULL, &block);
        if (status == MOOR_OK)
            status = moor_pool_destroy(pool, MOOR_DESTROY_FORCE);
    }
    MR_STORE(*(int *)result, (int)status);
    return NULL;
}

TEST(pools_may_come_and_go_meanwhile)
{
    pthread_t thread;
    int result = -1;
    bool whole = true;
    assert_int_equal(pthread_create(&thread, NULL, churn_pools, &result), 0);
    do {
        char text[2048];
        size_t length;
        whole &= moor_metrics(ctx, MOOR_METRICS_JSON, text, sizeof text, &length) == MOOR_OK &&
                 length < sizeof text && strcmp(text + length - 3, "]}\n") == 0;
    } while (MR_LOAD(result) == -1);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(result, MOOR_OK);
    assert_true(whole);
}

TEST(a_default_pool_stays_one_when_it_is_bound_to_a_device)
{
    static char text[8192];
    moor_pool *pool;
    size_t length;
    assert_ok(moor_pool_default(ctx, MOOR_PINNED, MOOR_NO_DEVICE, &pool));
    assert_ok(moor_pool_grant(pool, 0));
    assert_ok(moor_metrics(ctx, MOOR_METRICS_JSON, text, sizeof text, &length));
    assert_non_null(strstr(text, "\"default\", \"kind\": \"pinned\", \"device\": 0"));
    assert_status(moor_pool_destroy(pool, 0), MOOR_ERR_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(text_is_cut_as_snprintf_cuts_it),
        SCENE(a_refusal_writes_nothing),
        SCENE(a_default_pool_stays_one_when_it_is_bound_to_a_device),
        SCENE(pools_may_come_and_go_meanwhile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
