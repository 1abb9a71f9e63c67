/* What the host backend asks of the operating system. */
#include "backend/calls.h"
#include "base/meta.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static mr_backend *backend;
static int file; /* the backend's one descriptor */

static int lowest_free_descriptor(void)
{
    int probe = dup(STDOUT_FILENO);
    assert_int_equal(close(probe), 0);
    return probe;
}

static int set_up(void **state)
{
    (void)state;
    file = lowest_free_descriptor();
    assert_ok(mr_backend_open("host", &backend));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    backend->ops->close(backend);
    assert_int_equal(lowest_free_descriptor(), file);
    return 0;
}

static size_t resident(void)
{
    struct stat props;
    assert_int_equal(fstat(file, &props), 0);
    return (size_t)props.st_blocks * 512;
}

static void many_pages_take_one_descriptor_and_give_their_ram_back(void **state)
{
    (void)state;
    size_t count = mr_min(2000, open_device(backend, 0).capacity / PAGE);
    int next = lowest_free_descriptor();
    uintptr_t base = new_reservation(backend, count * PAGE);
    for (size_t i = 0; i < count; i++) {
        mr_page_handle page = new_page(backend, PAGE);
        map_usable(backend, base + i * PAGE, PAGE, page);
        assert_ok(OP(backend, page_release, 0, page));
        *(size_t *)(base + i * PAGE) = i;
    }
    assert_int_equal(lowest_free_descriptor(), next);
    assert_int_equal(fcntl(file, F_GETFD), FD_CLOEXEC);
    assert_true(resident() > 0);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(*(size_t *)(base + i * PAGE), i);
        assert_ok(OP(backend, unmap, 0, base + i * PAGE, PAGE));
    }
    assert_int_equal(resident(), 0);
    assert_ok(OP(backend, unreserve, 0, base, count * PAGE));
}

static void a_child_that_lets_go_leaves_the_parent_its_bytes(void **state)
{
    (void)state;
    uintptr_t base = new_reservation(backend, PAGE);
    mr_page_handle page = new_page(backend, PAGE);
    int outcome = -1;
    map_usable(backend, base, PAGE, page);
    assert_ok(OP(backend, page_release, 0, page));
    *(volatile int *)base = 42;
    pid_t child = fork();
    if (child == 0)
        _exit((int)OP(backend, unmap, 0, base, PAGE));
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    assert_int_equal(*(volatile int *)base, 42);
    assert_ok(OP(backend, unmap, 0, base, PAGE));
    assert_ok(OP(backend, unreserve, 0, base, PAGE));
}

static void a_file_size_limit_is_an_error_and_not_a_signal(void **state)
{
    (void)state;
    struct rlimit former;
    mr_page_handle page;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &former), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){PAGE, former.rlim_max}), 0);
    moor_status status = OP(backend, page_create, 0, 2 * PAGE, &page);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &former), 0);
    assert_status(status, MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("ulimit -f");
}

static bool refuse(size_t size)
{
    (void)size;
    return false;
}

static void giving_back_needs_no_memory(void **state)
{
    (void)state;
    uintptr_t base = new_reservation(backend, 2 * PAGE);
    mr_page_handle page = new_page(backend, PAGE);
    mr_page_handle more;
    map_usable(backend, base, PAGE, page);
    mr_meta_gate = refuse;
    assert_status(OP(backend, page_create, 0, PAGE, &more), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(OP(backend, map, 0, base + PAGE, PAGE, page), MOOR_ERR_OUT_OF_MEMORY);
    assert_ok(OP(backend, unmap, 0, base, PAGE));
    assert_ok(OP(backend, page_release, 0, page));
    assert_ok(OP(backend, unreserve, 0, base, 2 * PAGE));
    mr_meta_gate = NULL;
    assert_status(OP(backend, page_release, 0, page), MOOR_ERR_DRIVER);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(many_pages_take_one_descriptor_and_give_their_ram_back),
        TEST(a_child_that_lets_go_leaves_the_parent_its_bytes),
        TEST(a_file_size_limit_is_an_error_and_not_a_signal),
        TEST(giving_back_needs_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
