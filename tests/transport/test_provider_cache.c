/* libfabric's verbs provider with its own cache of registrations on, as it is by default. */
#include "transport/wire.h"

TEST(a_key_dies_with_its_registration)
{
    port *via = PLAIN_PORT;
    char *memory = map_at(NULL, CHUNK);
    held lease = hold(via, memory, CHUNK);
    assert_int_equal(peer_writes(via, lease.key, memory, CHUNK), ARRIVED);
    let_go(lease);
    assert_int_equal(peer_writes(via, lease.key, memory, CHUNK), DENIED);
    unmap(memory, CHUNK);
}

TEST(a_key_with_fewer_rights_is_refused)
{
    char *memory = map_at(NULL, CHUNK);
    held lease = {.key = MOOR_KEY_INIT};
    for (int too_late = 0; too_late < 2; too_late++) {
        port *via = PLAIN_PORT;
        uint64_t access = too_late ? MOOR_ACCESS_REMOTE_READ : MOOR_ACCESS_REMOTE_WRITE;
        assert_status(moor_rdma_acquire(via->nic, memory, CHUNK, access, &lease.key, &lease.lease),
                      MOOR_ERR_UNSUPPORTED);
        assert_contains(moor_error_message(), "FI_MR_CACHE_MAX_COUNT=0");
        assert_int_equal(setenv("FI_MR_CACHE_MAX_COUNT", "0", 1), 0);
    }
    lease = hold_for(&ports[0], memory, CHUNK, MOOR_ACCESS_LOCAL_WRITE);
    assert_int_equal(we_read(&ports[0], lease.key, memory, CHUNK), ARRIVED);
    assert_int_equal(peer_writes(&ports[0], lease.key, memory, CHUNK), DENIED);
    let_go(lease);
    unmap(memory, CHUNK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WIRE(a_key_dies_with_its_registration),
        WIRE(a_key_with_fewer_rights_is_refused),
    };
    (void)setenv("FI_MR_CACHE_MAX_COUNT", "1024", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
