/* The library never prints unasked. */
#include "support/scene.h"

#include <unistd.h>

/* Asserts nothing itself, since a report would be swallowed. Gives the number of failures. */
static int misbehave(const char *backend)
{
    moor_options options = {sizeof options, .backend = backend, .limit = 4 * PAGE};
    moor_context *own = NULL;
    moor_pool *pool = NULL;
    void *block = NULL;
    if (moor_open(&options, &own) != MOOR_OK)
        return 1;
    int failures = moor_pool_default(own, MOOR_DEVICE, 77, &pool) != MOOR_OK;
    failures += moor_pool_default(own, MOOR_DEVICE, 0, &pool) != MOOR_OK;
    failures += moor_alloc(pool, SIZE_MAX, NULL, &block) != MOOR_OK;
    failures += moor_alloc(pool, 5 * PAGE, NULL, &block) != MOOR_OK;
    failures += moor_alloc(pool, PAGE, NULL, &block) != MOOR_OK;
    failures += moor_free(own, block, NULL) != MOOR_OK;
    failures += moor_free(own, block, NULL) != MOOR_OK;
    failures += moor_free(own, &block, NULL) != MOOR_OK;
    failures += moor_pool_trim(pool, 0) != MOOR_OK;
    failures += moor_alloc(pool, 1, NULL, &block) != MOOR_OK;
    return failures + (moor_close(own) != MOOR_OK);
}

static int print_on_request(const char *backend)
{
    (void)backend;
    return moor_print(ctx, NULL, stdout) != MOOR_OK;
}

static off_t bytes_printed(int (*action)(const char *), const char *backend, int failures)
{
    FILE *trap = tmpfile();
    assert_non_null(trap);
    assert_int_equal(fflush(NULL), 0);
    int saved[] = {dup(STDOUT_FILENO), dup(STDERR_FILENO)};
    (void)dup2(fileno(trap), STDOUT_FILENO);
    (void)dup2(fileno(trap), STDERR_FILENO);
    int got = action(backend);
    (void)fflush(NULL);
    for (int i = 0; i < 2; i++) {
        (void)dup2(saved[i], STDOUT_FILENO + i);
        (void)close(saved[i]);
    }
    off_t size = lseek(fileno(trap), 0, SEEK_END);
    assert_int_equal(fclose(trap), 0);
    assert_int_equal(got, failures);
    return size;
}

TEST(failures_and_leaks_print_nothing)
{
    assert_int_equal(bytes_printed(misbehave, "abacus", 1), 0);
    assert_int_equal(bytes_printed(misbehave, "host", 5), 0);
    assert_int_equal(bytes_printed(misbehave, moor_backend_name(ctx), 5), 0);
    assert_true(bytes_printed(print_on_request, NULL, 0) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(failures_and_leaks_print_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
