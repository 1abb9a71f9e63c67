/* Drivers that are absent, broken or old. A process loads only one, so the argument names the one
 * test that fits what LD_LIBRARY_PATH leads to. */
#include "backend/calls.h"

#include <dlfcn.h>

static mr_backend *backend;

static void absent(void **state)
{
    (void)state;
    assert_status(mr_backend_open("cuda", &backend), MOOR_ERR_NO_DRIVER);
    assert_message_has("libcuda.so.1");
    assert_ok(mr_backend_open(NULL, &backend));
    assert_string_equal(backend->ops->name, "host");
    backend->ops->close(backend);
}

static void broken(void **state)
{
    (void)state;
    assert_status(mr_backend_open(NULL, &backend), MOOR_ERR_DRIVER);
    assert_message_has("cannot be loaded");
}

static void too_old(void **state)
{
    (void)state;
    assert_status(mr_backend_open(NULL, &backend), MOOR_ERR_DRIVER);
    assert_message_has("lacks cuStreamGetId");
}

static void without_device_events(void **state)
{
    (void)state;
    test_rig rig = rig_open(&(mr_sim_options){.busy = true});
    open_device(rig.backend, 0);
    mr_event event = new_event(rig.backend, 0);
    uintptr_t block = new_memory(rig.backend, MOOR_DEVICE, 8);
    assert_ok(mr_sim_write(rig.sim, 0, NULL, block, 8, 1));
    assert_ok(OP(rig.backend, event_record, 0, event, MR_NATIVE_LEGACY));
    assert_status(OP(rig.backend, event_record_device, 0, event), MOOR_ERR_UNSUPPORTED);
    assert_int_equal(mr_sim_count(rig.sim).host_waits, 0);
    assert_ok(OP(rig.backend, device_sync_beside_captures, 0));
    assert_true(is_done(rig.backend, event, 0));
    assert_ok(OP(rig.backend, free, 0, MOOR_DEVICE, block, 8));
    assert_ok(OP(rig.backend, event_destroy, 0, event));
    rig_finish(&rig);
}

static void without_a_rig(void **state)
{
    (void)state;
    assert_ok(mr_backend_open(NULL, &backend));
    assert_string_equal(backend->ops->name, "cuda");
    assert_int_equal(open_device(backend, 0).capacity, 80 * MR_GIB);
    assert_ok(OP(backend, page_release, 0, new_page(backend, PAGE)));
    backend->ops->close(backend);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(absent),        cmocka_unit_test(broken),
        cmocka_unit_test(too_old),       cmocka_unit_test(without_device_events),
        cmocka_unit_test(without_a_rig),
    };
    for (size_t i = 0; argc == 2 && i < MR_COUNT(tests); i++) {
        if (strcmp(argv[1], tests[i].name) != 0)
            continue;
        if (tests[i].test_func == absent && dlopen("libcuda.so.1", RTLD_LAZY) != NULL) {
            print_message("skipped: this machine has a driver\n");
            return 77;
        }
        const struct CMUnitTest chosen[] = {tests[i]};
        return cmocka_run_group_tests(chosen, NULL, NULL);
    }
    print_error("usage: %s TEST\n", argv[0]);
    return 2;
}
