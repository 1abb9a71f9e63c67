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

/* To a driver a wait with a timeout is only a row of queries, which a busy model would never answer
 * and a stalled one would answer slowly. So the stand-in is told what the one query stands for. */
static moor_status event_done(mr_backend *backend, int device, mr_event event, unsigned timeout_ms,
                              bool *done)
{
    driver->set_timeout(timeout_ms);
    moor_status status = vendor_ops->event_done(backend, device, event, 0, done);
    driver->set_timeout(0);
    return status;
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

/* hip and ascend try the driver's mapping once in a process. That is kept out of the tests' counts.
 */
static void pass_first_trial(const char *name)
{
    static bool passed;
    mr_sim *sim = NULL;
    mr_backend *backend = NULL;
    mr_device_props props;
    if (passed || strcmp(name, "cuda") == 0)
        return;
    assert_ok(mr_sim_open(NULL, &sim));
    driver->attach(sim);
    assert_ok(mr_backend_open(name, &backend));
    assert_ok(backend->ops->device_open(backend, 0, &props));
    if (props.granularity != 0) {
        uintptr_t address;
        assert_ok(backend->ops->reserve(backend, 0, props.granularity, &address));
        assert_ok(backend->ops->unreserve(backend, 0, address, props.granularity));
    }
    backend->ops->close(backend);
    mr_sim_close(sim);
    passed = true;
}

test_rig rig_open_model(const mr_sim_options *options)
{
    const char *name = getenv("MOORAGE_TEST_BACKEND");
    mr_sim_options shaped = options != NULL ? *options : (mr_sim_options){0};
    test_rig rig = {0};
    if (name != NULL && strcmp(name, "sim") != 0) {
        rig.driver = driver = rig_load_stand_in();
        if (strcmp(name, "cuda") == 0)
            rig.stand_in = driver->vendor->controls;
        if (driver->vendor->shape != NULL)
            driver->vendor->shape(&shaped);
        pass_first_trial(name);
    }
    assert_ok(mr_sim_open(&shaped, &rig.sim));
    if (rig.driver != NULL)
        driver->attach(rig.sim);
    else
        rig.backend = mr_sim_backend(rig.sim);
    return rig;
}

void rig_open_backend(test_rig *rig)
{
    if (rig->backend != NULL)
        return;
    assert_ok(mr_backend_open(getenv("MOORAGE_TEST_BACKEND"), &rig->backend));
    vendor_ops = rig->backend->ops;
    rigged_ops = *vendor_ops;
    rigged_ops.event_done = event_done;
    rig->backend->ops = &rigged_ops;
}

test_rig rig_open(const mr_sim_options *options)
{
    test_rig rig = rig_open_model(options);
    rig_open_backend(&rig);
    return rig;
}

bool rig_on(const char *prefix)
{
    const char *name = getenv("MOORAGE_TEST_STAND_IN");
    return name != NULL && strncmp(name, prefix, strlen(prefix)) == 0;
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
        (void)((int (*)(const char *))rig_symbol("aclInit"))(NULL);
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
        if (rig->backend != NULL)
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
