/* The process's own context, and the counts of those who share one. */
#include "support/scene.h"

#include <moorage/client.h>

#include <pthread.h>

typedef struct {
    moor_client_use uses[8];
    size_t count;
    size_t stop_at;
} listing;

static int list_use(void *user, const moor_client_use *use)
{
    listing *list = user;
    list->uses[list->count++] = *use;
    return list->count == list->stop_at;
}

static listing listed(size_t stop_at)
{
    listing list = {.stop_at = stop_at};
    assert_ok(moor_client_walk(ctx, list_use, &list));
    return list;
}

static moor_client *client_named(const char *name)
{
    moor_client *client = NULL;
    assert_ok(moor_client_get(ctx, name, &client));
    return client;
}

static void assert_use(moor_client_use use, moor_client_use expected)
{
    assert_int_equal(use.struct_size, sizeof use);
    assert_string_equal(use.name, expected.name);
    assert_int_equal(use.kind, expected.kind);
    assert_int_equal(use.device, expected.device);
    assert_int_equal(use.bytes, expected.bytes);
    assert_int_equal(use.peak, expected.peak);
}

TEST(each_client_kind_and_device_is_counted_apart)
{
    moor_client *cupy = client_named("cupy");
    client_named("idle");
    assert_ok(moor_client_count(client_named("torch"), MOOR_DEVICE, 1, 7));
    assert_ok(moor_client_count(cupy, MOOR_DEVICE, 1, 100));
    assert_ok(moor_client_count(client_named("cupy"), MOOR_DEVICE, 1, -60));
    assert_ok(moor_client_count(cupy, MOOR_PINNED, MOOR_NO_DEVICE, 5));
    assert_ok(moor_client_count(cupy, MOOR_PINNED, MOOR_NO_DEVICE, -5));
    listing list = listed(8);
    assert_int_equal(list.count, 3);
    assert_use(list.uses[0], (moor_client_use){0, "cupy", MOOR_PINNED, MOOR_NO_DEVICE, 0, 5});
    assert_use(list.uses[1], (moor_client_use){0, "cupy", MOOR_DEVICE, 1, 40, 100});
    assert_use(list.uses[2], (moor_client_use){0, "torch", MOOR_DEVICE, 1, 7, 7});
    assert_int_equal(listed(2).count, 2);
}

TEST(a_refused_count_changes_nothing)
{
    char name[MOOR_NAME_SIZE + 1] = {0};
    moor_client *client = client_named("a");
    assert_status(moor_client_get(ctx, name, &client), MOOR_ERR_INVALID);
    assert_status(moor_client_get(ctx, memset(name, 'x', MOOR_NAME_SIZE), &client),
                  MOOR_ERR_INVALID);
    assert_ok(moor_client_count(client, MOOR_HOST, 0, 10));
    assert_status(moor_client_count(client, MOOR_HOST, 0, -11), MOOR_ERR_INVALID);
    assert_status(moor_client_count(client, MOOR_HOST, 0, PTRDIFF_MAX), MOOR_ERR_INVALID);
    assert_status(moor_client_count(client, (moor_kind)MR_KINDS, 0, 1), MOOR_ERR_INVALID);
    assert_status(moor_client_count(client, MOOR_DEVICE, MOOR_NO_DEVICE, 1), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_client_count(client, MOOR_HOST, 2, 1), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_client_count(client, MOOR_HOST, -2, 1), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_client_count(NULL, MOOR_HOST, 0, 1), MOOR_ERR_INVALID);
    listing list = listed(8);
    assert_int_equal(list.count, 1);
    assert_use(list.uses[0], (moor_client_use){0, "a", MOOR_HOST, 0, 10, 10});
}

TEST(foreign_memory_counts_until_it_is_removed)
{
    uint64_t ids[2];
    moor_client *client = client_named("a");
    assert_status(moor_client_add_foreign(client, 0, 0, ids), MOOR_ERR_INVALID);
    assert_status(moor_client_add_foreign(client, 0, SIZE_MAX, ids), MOOR_ERR_INVALID);
    assert_status(moor_client_add_foreign(client, 2, 1, ids), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_client_fail_foreign(client, 0, 0), MOOR_ERR_INVALID);
    assert_status(moor_client_fail_foreign(client, 2, 1), MOOR_ERR_BAD_DEVICE);
    assert_ok(moor_client_fail_foreign(client, 0, 7));
    assert_ok(moor_client_add_foreign(client, 0, 10, &ids[0]));
    assert_ok(moor_client_add_foreign(client, 0, 5, &ids[1]));
    assert_true(ids[0] != ids[1]);
    assert_status(moor_client_remove_foreign(client, 0, 10, 0), MOOR_ERR_INVALID);
    assert_ok(moor_client_remove_foreign(client, 0, 10, ids[0]));
    assert_use(listed(8).uses[0], (moor_client_use){0, "a", MOOR_DEVICE, 0, 5, 15});
}

enum {
    THREADS = 4,
    ROUNDS = 50000
};

static void *count_up(void *unused)
{
    moor_client *client;
    if (moor_client_get(ctx, "shared", &client) != MOOR_OK)
        return unused;
    for (int i = 0; i < ROUNDS; i++)
        (void)moor_client_count(client, MOOR_DEVICE, 0, 1);
    return unused;
}

TEST(threads_lose_no_count)
{
    pthread_t threads[THREADS];
    size_t all = (size_t)THREADS * ROUNDS;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_up, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_use(listed(8).uses[0], (moor_client_use){0, "shared", MOOR_DEVICE, 0, all, all});
}

TEST(the_default_context_is_one_and_stays_open)
{
    moor_context *first = NULL;
    moor_context *second = NULL;
    assert_int_equal(setenv("MOORAGE_BACKEND", "none such", 1), 0);
    assert_status(moor_context_default(&first), MOOR_ERR_INVALID);
    assert_int_equal(setenv("MOORAGE_BACKEND", "host", 1), 0);
    assert_ok(moor_context_default(&first));
    assert_status(moor_close(first), MOOR_ERR_INVALID);
    assert_ok(moor_context_default(&second));
    assert_ptr_equal(first, second);
    assert_string_equal(moor_backend_name(first), "host");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(each_client_kind_and_device_is_counted_apart), SCENE(a_refused_count_changes_nothing),
        SCENE(foreign_memory_counts_until_it_is_removed),    SCENE(threads_lose_no_count),
        SCENE(the_default_context_is_one_and_stays_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
