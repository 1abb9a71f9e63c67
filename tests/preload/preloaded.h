/* What the tests of both vendors' hooks have in common. Each defines `start`. */
#ifndef TESTS_PRELOAD_PRELOADED_H
#define TESTS_PRELOAD_PRELOADED_H

#include "sim/stand_in.h"
#include "support/child.h"

#include <dlfcn.h>
#include <stdlib.h>

/* The first that the loader finds, where a bare name may be this program's own copy. */
#define SHARED(name) ((__typeof__(name) *)dlsym(RTLD_DEFAULT, #name))

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, judge)
#define LIMITED(name) cmocka_unit_test_setup_teardown(name, start_limited, judge)

static mr_sim *sim;

static int start(void **state);

/* Under a limit, a freed block goes to the heap at once, and its address is the next to be used. */
static inline int start_limited(void **state)
{
    assert_int_equal(setenv("MOORAGE_LIMIT", "8GiB", 1), 0);
    return start(state);
}

static inline int judge(void **state)
{
    (void)state;
    assert_ok(mr_sim_sync_all(sim));
    assert_string_equal(mr_sim_violations(sim).first, "");
    return 0;
}

#endif
