#include "support/test.h"

#include "base/lock.h"

#include <pthread.h>
#include <sched.h>

enum {
    THREADS = 4,
    ROUNDS = 20000,
    YIELD_EVERY = 512
};

typedef struct {
    bool use_mutex;
    mr_spin spin;
    mr_mutex mutex;
    size_t count;
} contest;

static void *count_under_lock(void *user)
{
    contest *shared = user;
    for (int round = 0; round < ROUNDS; round++) {
        if (shared->use_mutex)
            mr_mutex_lock(&shared->mutex);
        else
            mr_spin_lock(&shared->spin);
        size_t seen = shared->count;
        /* So that the others contend, even on one core. */
        if (round % YIELD_EVERY == 0)
            (void)sched_yield();
        shared->count = seen + 1;
        if (shared->use_mutex)
            mr_mutex_unlock(&shared->mutex);
        else
            mr_spin_unlock(&shared->spin);
    }
    return NULL;
}

static size_t count_together(bool use_mutex)
{
    contest shared = {.use_mutex = use_mutex};
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_under_lock, &shared), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    return shared.count;
}

static void a_spin_lock_loses_no_update(void **state)
{
    (void)state;
    assert_int_equal(count_together(false), THREADS * ROUNDS);
}

static void a_mutex_loses_no_update_and_no_sleeper(void **state)
{
    (void)state;
    assert_int_equal(count_together(true), THREADS * ROUNDS);
}

static void a_failed_try_leaves_the_lock_held(void **state)
{
    mr_spin lock = {0};
    (void)state;
    assert_true(mr_spin_try(&lock));
    assert_false(mr_spin_try(&lock));
    assert_false(mr_spin_try(&lock));
    mr_spin_unlock(&lock);
    assert_true(mr_spin_try(&lock));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spin_lock_loses_no_update),
        cmocka_unit_test(a_mutex_loses_no_update_and_no_sleeper),
        cmocka_unit_test(a_failed_try_leaves_the_lock_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
