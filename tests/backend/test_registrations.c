/* The contract for pinning host memory, and the driver's rules that the model adds to it. */
#include "backend/subject.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SIZE (16 * MR_MIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)

static uintptr_t ram; /* SIZE private bytes */

static int set_up(void **state)
{
    (void)state;
    ram = map_host(SIZE, READ_WRITE, MAP_PRIVATE, -1);
    subject_open((mr_sim_options){0});
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    subject_close();
    return munmap((void *)ram, SIZE);
}

static moor_status try_pin(uintptr_t address, size_t size, bool read_only)
{
    return OP(backend, host_register, 0, address, size, read_only);
}

static void expect_props(uintptr_t address, mr_pointer_props expected)
{
    mr_pointer_props props;
    assert_ok(OP(backend, pointer_props, address, &props));
    assert_int_equal(props.type, expected.type);
    assert_int_equal(props.device, expected.device);
    assert_int_equal(props.base, expected.base);
    assert_int_equal(props.size, expected.size);
    assert_int_equal(props.read_only, expected.read_only);
    assert_int_equal(props.ipc, expected.ipc);
}

/* ---- Every backend ---- */

static void aliases_are_linear(void **state)
{
    (void)state;
    assert_int_equal(backend->pin_unit, 1);
    assert_non_null(backend->driver);
    pin(ram + 3, SIZE - 3);
    assert_int_equal(alias_on(0, ram + SIZE - 1) - alias_on(0, ram + 3), SIZE - 4);
    unpin(ram + 3, SIZE - 3);
    expect_props(ram + 3, (mr_pointer_props){0});
}

static void backends_of_one_driver_say_so(void **state)
{
    (void)state;
    mr_backend *other = NULL;
    assert_ok(mr_backend_open(backend->ops->name, &other));
    assert_int_equal(other->driver == backend->driver, mr_sim_of(backend) == NULL);
    other->ops->close(other);
}

/* ---- On a rig ---- */

static void registrations_are_exact_and_may_share_a_page(void **state)
{
    (void)state;
    pin(ram + 100, 100);
    pin(ram + 1000, 100);
    assert_status(try_pin(ram, 4096, false), MOOR_ERR_OVERLAP);
    assert_message_has("(712)");
    assert_status(try_pin(ram + 199, 2, false), MOOR_ERR_OVERLAP);
    pin(ram + 200, 800);
    expect_props(ram + 99, (mr_pointer_props){0});
    expect_props(ram + 199, (mr_pointer_props){MR_MEMORY_PINNED, .base = ram + 100, .size = 100});
    assert_int_equal(mr_sim_pins_in(sim, ram + 150, 4096).count, 3);
    assert_int_equal(mr_sim_pins_in(sim, ram + 150, 4096).bytes, 950);
    assert_int_equal(mr_sim_count(sim).registered, 1000);
    assert_int_equal(mr_sim_leaks(sim).total, 3);
    unpin(ram + 100, 100);
    unpin(ram + 200, 800);
    unpin(ram + 1000, 100);
    assert_int_equal(mr_sim_count(sim).registered, 0);
}

static void the_drivers_own_memory_is_known_and_not_registered(void **state)
{
    (void)state;
    uintptr_t pinned = new_memory(backend, MOOR_PINNED, PAGE);
    uintptr_t reserved = new_reservation(backend, 4 * PAGE);
    mr_page_handle page = new_page(backend, PAGE);
    uintptr_t other = 0;
    open_device(backend, 1);
    assert_ok(OP(backend, alloc, 1, (mr_memory){.kind = MOOR_DEVICE}, 300, &other));
    map_usable(backend, reserved + PAGE, PAGE, page);
    expect_props(pinned + 5, (mr_pointer_props){MR_MEMORY_PINNED, .base = pinned, .size = PAGE});
    expect_props(other + 5, (mr_pointer_props){MR_MEMORY_DEVICE, 1, other, 300, .ipc = true});
    expect_props(reserved + PAGE,
                 (mr_pointer_props){MR_MEMORY_DEVICE, 0, reserved, 4 * PAGE, .ipc = false});
    assert_status(try_pin(pinned + 5, 10, false), MOOR_ERR_OVERLAP);
    assert_status(try_pin(other, 10, false), MOOR_ERR_DRIVER);
    assert_status(OP(backend, host_unregister, 0, pinned, PAGE), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
    assert_ok(OP(backend, unmap, 0, reserved + PAGE, PAGE));
    assert_ok(OP(backend, page_release, 0, page));
    assert_ok(OP(backend, unreserve, 0, reserved, 4 * PAGE));
    assert_ok(OP(backend, free, 1, MOOR_DEVICE, other, 300));
    assert_ok(OP(backend, free, 0, MOOR_PINNED, pinned, PAGE));
}

static void questions_open_no_device(void **state)
{
    (void)state;
    subject_close();
    rig = rig_open(&(mr_sim_options){.nodes = {-1, 3}});
    backend = rig.backend;
    expect_props(ram, (mr_pointer_props){0});
    assert_int_equal(OP(backend, device_node, 0), -1);
    /* The cuda backend asks sysfs, which does not know the stand-in's devices. */
    assert_int_equal(OP(backend, device_node, 1), rig.driver != NULL ? -1 : 3);
    assert_false(OP(backend, device_started, 0) || OP(backend, device_started, 1));
}

static void unfit_memory_is_refused(void **state)
{
    (void)state;
    assert_int_equal(mprotect((void *)(ram + PAGE), PAGE, PROT_NONE), 0);
    assert_int_equal(mprotect((void *)(ram + 3 * PAGE), PAGE, PROT_READ), 0);
    assert_status(try_pin(ram, PAGE + 1, false), MOOR_ERR_DRIVER);
    assert_message_has("INVALID_VALUE (1)");
    assert_status(try_pin(ram + 2 * PAGE, PAGE + 1, false), MOOR_ERR_DRIVER);
    assert_status(try_pin(4096, 1, false), MOOR_ERR_DRIVER);
    rig_assert_clean(&rig);
    assert_status(try_pin(ram + 3 * PAGE, PAGE, true), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_DEADLOCK);
}

static void a_shared_file_on_disk_is_pinned_only_for_reading(void **state)
{
    (void)state;
    struct statfs system;
    char name[] = "registration-XXXXXX";
    int file = mkstemp(name);
    assert_true(file >= 0 && unlink(name) == 0 && ftruncate(file, PAGE) == 0);
    assert_int_equal(fstatfs(file, &system), 0);
    uintptr_t shared = map_host(PAGE, READ_WRITE, MAP_SHARED, file);
    uintptr_t private = map_host(PAGE, READ_WRITE, MAP_PRIVATE, file);
    if (system.f_type != TMPFS_MAGIC)
        assert_status(try_pin(shared, PAGE, false), MOOR_ERR_DRIVER);
    assert_ok(try_pin(shared, PAGE, true));
    expect_props(shared, (mr_pointer_props){MR_MEMORY_PINNED, 0, shared, PAGE, .read_only = true});
    pin(private, PAGE);
    unpin(private, PAGE);
    unpin(shared, PAGE);
    assert_int_equal(munmap((void *)shared, PAGE) | munmap((void *)private, PAGE) | close(file), 0);
}

static void shared_ram_is_pinned_for_writing(void **state)
{
    (void)state;
    int files[] = {-1, memfd_create("test", 0)};
    assert_int_equal(ftruncate(files[1], PAGE), 0);
    for (size_t i = 0; i < MR_COUNT(files); i++) {
        uintptr_t shared = map_host(PAGE, READ_WRITE, MAP_SHARED, files[i]);
        pin(shared, PAGE);
        unpin(shared, PAGE);
        assert_int_equal(munmap((void *)shared, PAGE), 0);
    }
    assert_int_equal(close(files[1]), 0);
}

static void unregistering_needs_the_base_idle_and_mapped(void **state)
{
    (void)state;
    pin(ram, PAGE);
    assert_status(OP(backend, host_unregister, 0, ram + 1, PAGE - 1), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
    assert_status(OP(backend, host_unregister, 0, ram + PAGE, PAGE), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
    assert_ok(mr_sim_write(sim, 0, NULL, ram + 8, 8, 1));
    unpin(ram, PAGE);
    expect_violation(MR_SIM_UNMAPPED);
    assert_int_equal(mr_sim_count(sim).driver_waits, 1);

    uintptr_t gone = map_host(PAGE, READ_WRITE, MAP_PRIVATE, -1);
    pin(gone, PAGE);
    assert_int_equal(munmap((void *)(gone + 4096), 4096), 0);
    unpin(gone, PAGE);
    expect_violation(MR_SIM_UNMAPPED);
    assert_int_equal(munmap((void *)gone, 4096) | munmap((void *)(gone + 8192), PAGE - 8192), 0);
}

static void caps_fail_with_a_code(void **state)
{
    (void)state;
    subject_open((mr_sim_options){.register_call_cap = PAGE, .register_total_cap = PAGE + 10});
    assert_status(try_pin(ram, PAGE + 1, false), MOOR_ERR_DRIVER);
    assert_message_has("INVALID_VALUE (1)");
    pin(ram, PAGE);
    assert_status(try_pin(ram + PAGE, 11, false), MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("OUT_OF_MEMORY (2)");
    unpin(ram, PAGE);
    pin(ram + PAGE, 11);
    unpin(ram + PAGE, 11);
}

static void a_larger_unit_is_enforced(void **state)
{
    (void)state;
    subject_open((mr_sim_options){.pin_unit = 4096});
    assert_int_equal(mr_sim_backend(sim)->pin_unit, 4096);
    assert_status(try_pin(ram + 1, 4096, false), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
    assert_status(try_pin(ram, 4095, false), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
}

static void distinct_aliases_lead_to_the_same_bytes(void **state)
{
    (void)state;
    subject_open((mr_sim_options){.distinct_aliases = true});
    open_device(backend, 1);
    pin(ram, PAGE);
    pin(ram + PAGE, PAGE);
    uintptr_t alias = alias_on(0, ram + 100);
    assert_int_not_equal(alias, ram + 100);
    assert_int_not_equal(alias, alias_on(1, ram + 100));
    assert_int_not_equal(alias_on(0, ram + PAGE), alias_on(0, ram + PAGE - 1) + 1);
    mr_sim_host_write(sim, ram + 100, 8, 7);
    assert_ok(mr_sim_check(sim, 0, NULL, alias, 8, 7));
    rig_assert_clean(&rig);
    assert_ok(mr_sim_check(sim, 1, NULL, alias, 8, 7));
    expect_violation(MR_SIM_UNMAPPED);
    unpin(ram, PAGE);
    unpin(ram + PAGE, PAGE);
    assert_ok(mr_sim_check(sim, 0, NULL, alias, 8, 7));
    expect_violation(MR_SIM_UNMAPPED);
}

static void a_foreign_registration_is_seen_but_not_ours(void **state)
{
    (void)state;
    uintptr_t alias = 0;
    subject_open((mr_sim_options){.distinct_aliases = true});
    assert_ok(mr_sim_foreign_register(sim, 0, ram, PAGE, &alias));
    assert_int_equal(alias_on(0, ram), alias);
    assert_status(try_pin(ram + 1, PAGE, false), MOOR_ERR_OVERLAP);
    assert_int_equal(mr_sim_leaks(sim).total, 0);
    assert_status(OP(backend, host_unregister, 0, ram, PAGE), MOOR_ERR_DRIVER);
    expect_violation(MR_SIM_RULE);
    assert_ok(mr_sim_foreign_unregister(sim, ram, PAGE));
    assert_int_equal(mr_sim_pins_in(sim, ram, SIZE).count, 0);
}

static void pinning_leaves_a_capture_alone(void **state)
{
    (void)state;
    mr_sim_graph *graph = NULL;
    assert_ok(mr_sim_capture_begin(sim, 0, MR_NATIVE_PER_THREAD));
    pin(ram, PAGE);
    expect_props(alias_on(0, ram), (mr_pointer_props){MR_MEMORY_PINNED, 0, ram, .size = PAGE});
    unpin(ram, PAGE);
    assert_ok(mr_sim_capture_end(sim, 0, MR_NATIVE_PER_THREAD, &graph));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest everywhere[] = {
        TEST(aliases_are_linear),
        TEST(backends_of_one_driver_say_so),
    };
    const struct CMUnitTest on_a_rig[] = {
        TEST(registrations_are_exact_and_may_share_a_page),
        TEST(the_drivers_own_memory_is_known_and_not_registered),
        TEST(questions_open_no_device),
        TEST(unfit_memory_is_refused),
        TEST(a_shared_file_on_disk_is_pinned_only_for_reading),
        TEST(shared_ram_is_pinned_for_writing),
        TEST(unregistering_needs_the_base_idle_and_mapped),
        TEST(caps_fail_with_a_code),
        TEST(a_larger_unit_is_enforced),
        TEST(distinct_aliases_lead_to_the_same_bytes),
        TEST(a_foreign_registration_is_seen_but_not_ours),
        TEST(pinning_leaves_a_capture_alone),
    };
    on_host = argc > 1 && strcmp(argv[1], "host") == 0;
    int failures = cmocka_run_group_tests(everywhere, NULL, NULL);
    return failures + (on_host ? 0 : cmocka_run_group_tests(on_a_rig, NULL, NULL));
}
