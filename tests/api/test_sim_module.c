/* The shared library, with the device model loaded as a module. */
#include "support/test.h"

#include <moorage/pool.h>

#include <limits.h>
#include <pthread.h>

static const moor_options on_sim = {sizeof on_sim, .backend = "sim"};

/* The model needs thread-specific keys, and says so in words of its own. */
static void the_models_message_reaches_the_caller(void **state)
{
    (void)state;
    static pthread_key_t keys[PTHREAD_KEYS_MAX];
    moor_context *context;
    size_t count = 0;
    assert_ok(moor_open(&on_sim, &context));
    assert_ok(moor_close(context));
    while (count < PTHREAD_KEYS_MAX && pthread_key_create(&keys[count], NULL) == 0)
        count++;
    moor_status status = moor_open(&on_sim, &context);
    while (count > 0)
        assert_int_equal(pthread_key_delete(keys[--count]), 0);
    assert_int_equal(status, MOOR_ERR_OUT_OF_MEMORY);
    assert_string_equal(moor_error_message(), "sim: no thread-specific key is left");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_models_message_reaches_the_caller)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
