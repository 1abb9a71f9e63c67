/* Each check of `moorage selftest`, again and again, with each of its driver calls and each of its
 * allocations of bookkeeping failing in turn. The call that reports the fault must work when it is
 * repeated, the check must find its bytes, and nothing may be left but what the driver refused to
 * take back. */
#include "base/meta.h"
#include "selftest/checks.h"
#include "share/sharing.h"

#include <stdatomic.h>

typedef enum fault_kind {
    DRIVER_FAILS,
    DRIVER_IS_FULL,
    HOST_IS_FULL,
    FAULT_KINDS
} fault_kind;

/* The exporter's thread makes calls too. */
static struct {
    const selftest_check *check;
    fault_kind kind;
    uint64_t nth;
    atomic_ullong seen;
    _Atomic(mr_sim_op) op;
    bool reported;
} fault;

static bool gate(size_t size)
{
    (void)size;
    return ++fault.seen != fault.nth;
}

static void note_op(void *user, mr_sim_op op, int device)
{
    (void)user, (void)device;
    if (op != MR_SIM_OP_DEVICE_STARTED && op != MR_SIM_OP_DEVICE_NODE && !gate(0))
        fault.op = op;
}

static bool struck(void)
{
    return fault.seen >= fault.nth;
}

/* The fault explains one failure. A wait that fails is one that did not end in time. */
static bool excused(moor_status status)
{
    bool waited = fault.op == MR_SIM_OP_EVENT_DONE ||
                  fault.op == MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES ||
                  fault.op == MR_SIM_OP_FREE; /* with which a wait for the device ends */
    bool plausible = status == MOOR_ERR_OUT_OF_MEMORY || status == MOOR_ERR_DRIVER ||
                     (status == MOOR_ERR_BUSY && waited);
    bool excuse = plausible && struck() && !fault.reported && moor_error_message()[0] != '\0';
    fault.reported |= excuse;
    return excuse;
}

/* A page that stays mapped keeps its reservation too. */
static bool only_the_refused_is_left(mr_sim_held held)
{
    switch (atomic_load(&fault.op)) {
    case MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES: /* a stand-in's free begins with it */
    case MR_SIM_OP_FREE:
    case MR_SIM_OP_PAGE_RELEASE:
    case MR_SIM_OP_UNRESERVE:
    case MR_SIM_OP_EVENT_DESTROY:
    case MR_SIM_OP_STREAM_DESTROY:
    case MR_SIM_OP_HOST_UNREGISTER:
        return held.total <= 1;
    case MR_SIM_OP_UNMAP:
        return held.total == 0 || (held.mappings == 1 && held.total <= 3);
    default:
        return held.total == 0;
    }
}

static void run_once(void)
{
    static _Alignas(uint64_t) char scratch[SELFTEST_SCRATCH];
    selftest_run run = {.scratch = scratch, .again = excused};
    rig = rig_open(&(mr_sim_options){.busy = true});
    rig.backend->pins_lazily = true;
    if (fault.kind == HOST_IS_FULL) {
        mr_meta_gate = gate;
    } else {
        mr_sim_set_hook(rig.sim, note_op, NULL);
        mr_sim_fail_nth(rig.sim, MR_SIM_ANY, fault.nth,
                        fault.kind == DRIVER_FAILS ? MOOR_ERR_DRIVER : MOOR_ERR_OUT_OF_MEMORY);
    }
    moor_status status = mr_open_on(rig.backend, NULL, &ctx);
    assert_ok(excused(status) ? mr_open_on(rig.backend, NULL, &ctx) : status);
    run.context = ctx;
    status = fault.check->run(&run);
    if (status != MOOR_OK)
        fail_msg("%s gave %s: %s", run.call != NULL ? run.call : "the check",
                 moor_status_name(status), moor_error_message());
    status = moor_close(ctx);
    ctx = NULL;
    if (!excused(status))
        assert_ok(status);
    mr_meta_gate = NULL;
    rig_assert_clean(&rig);
    if (!only_the_refused_is_left(mr_sim_leaks(rig.sim)))
        fail_msg("still held: %s", mr_sim_leaks(rig.sim).text);
    rig_close(&rig);
}

static void sweep(void **state)
{
    size_t open_before = descriptors();
    fault.check = *state;
    for (fault.kind = 0; fault.kind < FAULT_KINDS; fault.kind++) {
        fault.nth = 0;
        do {
            fault.nth++;
            fault.seen = 0;
            fault.op = MR_SIM_OPS;
            fault.reported = false;
            run_once();
        } while (struck());
        assert_true(fault.nth > 1);
    }
    assert_int_equal(descriptors(), open_before);
}

static int name_the_fault(void **state)
{
    (void)state;
    mr_meta_gate = NULL;
    if (rig.sim == NULL)
        return 0;
    print_error("The fault was of kind %d, in call %llu, to %s. %s\n", (int)fault.kind,
                (unsigned long long)fault.nth,
                fault.op != MR_SIM_OPS ? mr_sim_op_name(fault.op) : "allocate bookkeeping",
                mr_sim_violations(rig.sim).first);
    (void)moor_close(ctx);
    ctx = NULL;
    rig_close(&rig);
    return 0;
}

int main(void)
{
    struct CMUnitTest tests[32];
    size_t count = 0;
    forget_variables();
    for (const selftest_check *check = selftest_checks; check->name != NULL; check++) {
        /* Its calls come in no fixed order. The torture test has faults on several threads. */
        if (check->run != selftest_threads)
            tests[count++] =
                (struct CMUnitTest){check->name, sweep, NULL, name_the_fault, (void *)check};
    }
    return _cmocka_run_group_tests("sweep", tests, count, NULL, NULL);
}
