#include "support/rig.h"

#include "support/test.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Of the rig that is open through the stand-in. */
static stand_in_driver *driver;
static const mr_backend_ops *vendor_ops;
static mr_backend_ops rigged_ops;
static void *library;

/* To a driver a wait with patience is only a row of queries, which a busy model would never answer
 * and a stalled one would answer slowly. So the stand-in is told what the one query stands for. */
static moor_status event_done(mr_backend *backend, int device, mr_event event, unsigned patience_ms,
                              bool *done)
{
    driver->set_patience(patience_ms);
    return vendor_ops->event_done(backend, device, event, 0, done);
}

stand_in_driver *rig_load_stand_in(void)
{
    const char *name = getenv("MOORAGE_TEST_LIBRARY");
    if (name == NULL)
        name = "libcuda.so.1";
    library = dlopen(name, RTLD_NOW | RTLD_NODELETE);
    stand_in_driver *found = library != NULL ? dlsym(library, STAND_IN_SYMBOL) : NULL;
    if (found == NULL)
        fail_msg("LD_LIBRARY_PATH does not lead to the stand-in for %s: %s", name, dlerror());
    return found;
}

test_rig rig_open(const mr_sim_options *options)
{
    const char *name = getenv("MOORAGE_TEST_BACKEND");
    test_rig rig = {0};
    assert_ok(mr_sim_open(options, &rig.sim));
    rig.backend = mr_sim_backend(rig.sim);
    if (name == NULL || strcmp(name, "sim") == 0)
        return rig;

    rig.driver = driver = rig_load_stand_in();
    if (strcmp(name, "cuda") == 0)
        rig.stand_in = driver->vendor->controls;
    driver->attach(rig.sim);
    assert_ok(mr_backend_open(name, &rig.backend));
    vendor_ops = rig.backend->ops;
    rigged_ops = *vendor_ops;
    rigged_ops.event_done = event_done;
    rig.backend->ops = &rigged_ops;
    return rig;
}

void (*rig_symbol(const char *name))(void)
{
    void (*function)(void);
    void *found = dlsym(library, name);
    if (found == NULL)
        fail_msg("the stand-in lacks %s", name);
    memcpy(&function, &found, sizeof function);
    return function;
}

#define CALL(name, parameters, ...)                                                                \
    assert_int_equal(((int(*) parameters)rig_symbol(name))(__VA_ARGS__), 0)

void rig_choose_device(test_rig *rig, int device)
{
    static int chosen;
    const char *name = rig->backend->ops->name;
    bool undo = device == MOOR_NO_DEVICE;
    void *context = NULL;
    if (rig->driver == NULL) {
        mr_sim_set_device(rig->sim, undo ? 0 : device);
    } else if (strcmp(name, "hip") == 0) {
        CALL("hipSetDevice", (int), undo ? 0 : device);
    } else if (strcmp(name, "ascend") == 0) {
        CALL(undo ? "aclrtResetDevice" : "aclrtSetDevice", (int), undo ? chosen : device);
    } else if (undo) {
        CALL("cuCtxPopCurrent_v2", (void **), &context);
        CALL("cuDevicePrimaryCtxRelease_v2", (int), chosen);
    } else {
        CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, device);
        CALL("cuCtxPushCurrent_v2", (void *), context);
    }
    chosen = device;
}

/* Gives the number of things that the stand-in still holds. */
static int shut(test_rig *rig)
{
    int held = 0;
    if (rig->driver != NULL) {
        rig->backend->ops->close(rig->backend);
        held = rig->driver->vendor->held();
        rig->driver->attach(NULL);
    }
    mr_sim_close(rig->sim);
    *rig = (test_rig){0};
    return held;
}

void rig_close(test_rig *rig)
{
    (void)shut(rig);
}

void rig_assert_clean(test_rig *rig)
{
    mr_sim_resume_all(rig->sim);
    (void)mr_sim_sync_all(rig->sim);
    mr_sim_verdict verdict = mr_sim_violations(rig->sim);
    if (verdict.total != 0)
        fail_msg("%llu violations; the first: %s", (unsigned long long)verdict.total,
                 verdict.first);
}

void rig_finish(test_rig *rig)
{
    rig_assert_clean(rig);
    mr_sim_held held = mr_sim_leaks(rig->sim);
    if (held.total != 0)
        fail_msg("still held: %s", held.text);
    assert_int_equal(shut(rig), 0);
}
