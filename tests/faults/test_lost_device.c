/* A device is lost in the middle of each check of `moorage selftest`: from some call on, the driver
 * fails them all. Calls must report that, and neither hang, crash nor call it a shortage. */
#include "selftest/checks.h"
#include "share/sharing.h"

#include <stdatomic.h>
#include <sys/mman.h>

static atomic_llong calls_left;
static atomic_bool map_failed;

static void lose_in_time(void *user, mr_sim_op op, int device)
{
    (void)user, (void)device;
    if (--calls_left == 0)
        mr_sim_fail_all(rig.sim, MR_SIM_ANY, MOOR_ERR_DRIVER);
    if (calls_left <= 0 && op == MR_SIM_OP_MAP)
        map_failed = true;
}

/* Says whether the device was lost before the check's end. */
static bool lose_it_at(const selftest_check *check, long long call)
{
    /* Never used again, since the lost driver may have it registered for good. */
    char *scratch =
        mmap(NULL, SELFTEST_SCRATCH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(scratch, MAP_FAILED);
    rig = rig_open(&(mr_sim_options){.busy = true});
    rig.backend->pins_lazily = true;
    assert_ok(mr_open_on(rig.backend, NULL, &ctx));
    calls_left = call;
    map_failed = false;
    mr_sim_set_hook(rig.sim, lose_in_time, NULL);
    moor_status status = check->run(&(selftest_run){ctx, .scratch = scratch});
    bool lost = calls_left <= 0;
    /* HIP's map fails without a word, and that is taken for a shortage. */
    bool fitting = status == MOOR_ERR_DRIVER || (map_failed && rig_on("hip"));
    if (status != MOOR_OK && !(lost && fitting))
        fail_msg("%s, lost at call %lld, gave %s: %s", check->name, call, moor_status_name(status),
                 moor_error_message());

    status = moor_close(ctx);
    ctx = NULL;
    assert_true(status == MOOR_OK || status == MOOR_ERR_DRIVER);
    assert_int_equal(mr_sim_violations(rig.sim).of[MR_SIM_DEAD_HANDLE], 0);
    rig_close(&rig);
    return lost;
}

static void every_call_says_so_and_the_context_closes(void **state)
{
    size_t open_before = descriptors();
    (void)state;
    forget_variables();
    for (const selftest_check *check = selftest_checks; check->name != NULL; check++) {
        for (long long call = 1; lose_it_at(check, call); call += 1 + call / 16)
            continue;
    }
    assert_int_equal(descriptors(), open_before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_call_says_so_and_the_context_closes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
