/* A backend that fills in almost nothing. */
#include "support/test.h"

#include "backend/backend.h"

static int own_node(mr_backend *backend, int device)
{
    (void)backend;
    return device + 7;
}

static moor_status copy_unless_empty(mr_backend *backend, int device, void *stream, mr_route route,
                                     moor_transfer transfer)
{
    (void)backend, (void)device, (void)route;
    ++*(int *)stream;
    return transfer.size != 0 ? MOOR_OK : MOOR_ERR_DRIVER;
}

static void only_what_is_left_out_gets_a_default(void **state)
{
    (void)state;
    static const mr_backend_ops own = {"bare", .device_node = own_node, .copy = copy_unless_empty};
    const moor_transfer transfers[] = {{.size = 1}, {.size = 0}, {.size = 1}};
    mr_backend bare = {.ops = &own};
    uintptr_t address;
    int copies = 0;
    mr_backend_add_defaults(&bare);
    assert_int_equal(bare.ops->device_node(&bare, 1), 8);
    assert_status(bare.ops->reserve(&bare, 0, 4096, &address), MOOR_ERR_UNSUPPORTED);
    assert_string_equal(moor_error_message(), "the bare backend has no mappings");
    assert_status(bare.ops->copy_many(&bare, 0, &copies, (mr_route){0}, transfers, 3),
                  MOOR_ERR_DRIVER);
    assert_int_equal(copies, 2);
    /* The heap chooses how to wait by whether this one is there. */
    assert_true(bare.ops->event_record_device == NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_what_is_left_out_gets_a_default)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
