/* What the kernel makes of registrations with verbs: pinned bytes, their limit, domains and fork.
 */
#include "transport/wire.h"

#include "pin/machine.h"

#include <sys/resource.h>
#include <unistd.h>

#define LIMIT (4 * MIB)
#define NOBODY 65534

TEST(a_pool_is_pinned_once_for_each_domain_and_a_key_opens_only_its_own)
{
    port *one = PLAIN_PORT;
    port *other = PLAIN_PORT;
    moor_pool *pool = host_pool(2 * MIB);
    assert_ok(attach(pool, MOOR_ACCESS_READ_WRITE, 0));
    char *block = take(pool, CHUNK);
    held lease = hold(one, block, CHUNK);
    assert_int_equal(pinned(), 4 * MIB);
    let_go(lease);

    assert_int_equal(peer_writes(one, key_of(one, block, CHUNK), block, CHUNK), ARRIVED);
    assert_int_equal(peer_writes(other, key_of(one, block, CHUNK), block, CHUNK), DENIED);
}

/* libfabric's rxm is laxer: it lets a peer read whatever may be sent. */
TEST(local_rights_open_nothing_to_a_peer_and_receiving_needs_its_own)
{
    port *via = PLAIN_PORT;
    char *memory = map_at(NULL, CHUNK);
    held sending = hold_for(via, memory, CHUNK, 0);
    assert_int_equal(we_write(via, sending.key, memory, CHUNK), ARRIVED);
    assert_int_equal(we_read(via, sending.key, memory, CHUNK), DENIED);
    held receiving = hold_for(via, memory, CHUNK, MOOR_ACCESS_LOCAL_WRITE);
    assert_int_equal(we_read(via, receiving.key, memory, CHUNK), ARRIVED);
    assert_int_equal(peer_writes(via, receiving.key, memory, CHUNK), DENIED);
    assert_int_equal(peer_reads(via, receiving.key, memory, CHUNK), DENIED);
    let_go(sending);
    let_go(receiving);
    unmap(memory, CHUNK);
}

TEST(a_range_with_a_hole_is_refused_and_pins_nothing)
{
    port *via = PLAIN_PORT;
    char *memory = map_at(NULL, 3 * CHUNK);
    assert_int_equal(mprotect(memory + CHUNK, CHUNK, PROT_NONE), 0);
    held none = {.key = MOOR_KEY_INIT};
    assert_int_not_equal(moor_rdma_acquire(via->nic, memory, 3 * CHUNK, MOOR_ACCESS_READ_WRITE,
                                           &none.key, &none.lease),
                         MOOR_OK);
    assert_int_equal(pinned(), 0);
    assert_int_equal(stats_on(via).entries, 0);
    unmap(memory, 3 * CHUNK);
}

/* ---- An ordinary user's limit ---- */

static void (*limited_body)(void);

static void drop_rights_and_run(void)
{
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}), 0);
    if (geteuid() == 0)
        assert_int_equal(setuid(NOBODY), 0);
    wire_open();
    limited_body();
    wire_close();
}

#define LIMITED(name)                                                                              \
    static void name##_body(void);                                                                 \
    TEST(name)                                                                                     \
    {                                                                                              \
        limited_body = name##_body;                                                                \
        machine_join(machine_fork(drop_rights_and_run));                                           \
    }                                                                                              \
    static void name##_body(void)

#define assert_over_limit(call)                                                                    \
    do {                                                                                           \
        assert_status(call, MOOR_ERR_OUT_OF_MEMORY);                                               \
        assert_contains(moor_error_message(), "RLIMIT_MEMLOCK");                                   \
        assert_contains(moor_error_message(), "4.00 MiB");                                         \
    } while (0)

LIMITED(a_pool_that_passes_the_limit_part_way_is_rolled_back)
{
    port *first = PORT(.max_region = MIB);
    port *second = PLAIN_PORT;
    moor_pool *pool = host_pool(3 * MIB);
    assert_over_limit(attach(pool, MOOR_ACCESS_READ_WRITE, 0));
    assert_int_equal(pinned(), 0);
    assert_int_equal(stats_on(first).pool_bytes + stats_on(second).pool_bytes, 0);

    /* It is whole again, and fits on one NIC. */
    char *block = take(pool, 3 * MIB);
    assert_ok(moor_rdma_attach(pool, &second->nic, 1, MOOR_ACCESS_READ_WRITE, 0));
    assert_key_works(second, key_of(second, block, CHUNK), block, CHUNK);
}

LIMITED(idle_entries_make_room_and_held_ones_stay)
{
    enum {
        BUFFERS = 12
    };
    port *via = PORT(.flags = MOOR_NIC_KEEP_FOREIGN);
    char *buffers[BUFFERS];
    /* With gaps, so that none merge. */
    char *memory = map_at(NULL, BUFFERS * (MIB + CHUNK));
    for (size_t i = 0; i < BUFFERS; i++)
        buffers[i] = memory + i * (MIB + CHUNK);

    held kept[3] = {hold(via, buffers[0], MIB)};
    for (size_t i = 1; i < BUFFERS; i++) {
        held passing = hold(via, buffers[i], MIB);
        assert_int_equal(peer_writes(via, passing.key, buffers[i], CHUNK), ARRIVED);
        let_go(passing);
    }
    assert_true(stats_on(via).evictions >= BUFFERS - 3);

    kept[1] = hold(via, buffers[1], MIB);
    kept[2] = hold(via, buffers[2], MIB);
    held none = {.key = MOOR_KEY_INIT};
    assert_over_limit(moor_rdma_acquire(via->nic, buffers[3], MIB, MOOR_ACCESS_READ_WRITE,
                                        &none.key, &none.lease));
    assert_int_equal(pinned(), 3 * MIB);
    for (size_t i = 0; i < MR_COUNT(kept); i++) {
        assert_int_equal(peer_writes(via, kept[i].key, buffers[i], CHUNK), ARRIVED);
        let_go(kept[i]);
    }
}

/* The limit is the process's, so what one NIC has cached must not starve another, nor a pool. */
LIMITED(idle_entries_make_room_for_another_nic_and_for_a_pool)
{
    port *one = PORT(.flags = MOOR_NIC_KEEP_FOREIGN);
    port *other = PORT(.flags = MOOR_NIC_KEEP_FOREIGN);
    char *memory = map_at(NULL, 3 * MIB);
    let_go(hold(one, memory, 3 * MIB));
    let_go(hold(other, memory, 3 * MIB));
    assert_ok(attach(host_pool(MIB), MOOR_ACCESS_READ_WRITE, 0));
    assert_int_equal(pinned(), 2 * MIB);
}

/* Merged with the held range it would pass the limit, and by itself it does not. */
LIMITED(a_range_that_fits_is_not_refused_for_what_it_overlaps)
{
    port *via = PLAIN_PORT;
    char *memory = map_at(NULL, 3 * MIB);
    char *edge = memory + 2 * MIB - CHUNK / 2;
    held large = hold(via, memory, 2 * MIB);
    held small = hold(via, edge, CHUNK);
    assert_int_equal(peer_writes(via, small.key, edge, CHUNK), ARRIVED);
    assert_int_equal(peer_writes(via, large.key, memory, CHUNK), ARRIVED);
    let_go(small);
    let_go(large);
}

LIMITED(an_ordinary_user_can_have_memory_watched)
{
    port *via = PORT(.flags = MOOR_NIC_WATCH_FOREIGN);
    char *memory = map_at(NULL, CHUNK);
    let_go(hold(via, memory, CHUNK));
    assert_int_equal(pinned(), CHUNK);
    held fresh = hold(via, map_at(memory, CHUNK), CHUNK);
    assert_int_equal(peer_writes(via, fresh.key, memory, CHUNK), ARRIVED);
    let_go(fresh);
}

/* ---- Fork ---- */

static held parents_lease;
static char *parents_memory;

/* A child shares the NIC's descriptor, so it could take the parent's registrations away. */
static void clean_up_as_a_child(void)
{
    held none = {.key = MOOR_KEY_INIT};
    assert_status(moor_rdma_acquire(ports[0].nic, parents_memory, 8, 0, &none.key, &none.lease),
                  MOOR_ERR_FORKED);
    memset(parents_memory, 0, CHUNK);
    unmap(parents_memory, 3 * CHUNK);
    let_go(parents_lease);
    assert_ok(moor_nic_close(ports[0].nic));
    assert_ok(moor_close(ctx));
}

TEST(keys_outlive_a_child_that_releases_and_closes_everything)
{
    port *via = PORT(.flags = MOOR_NIC_WATCH_FOREIGN);
    moor_pool *pool = host_pool(MIB);
    assert_ok(attach(pool, MOOR_ACCESS_READ_WRITE, 0));
    char *block = take(pool, CHUNK);
    parents_memory = map_at(NULL, 3 * CHUNK);
    parents_lease = hold(via, parents_memory, CHUNK);
    char *cached = parents_memory + 2 * CHUNK;
    held idle = hold(via, cached, CHUNK);
    let_go(idle);

    machine_join(machine_fork(clean_up_as_a_child));

    /* These store to the pages, which must not make copies that the NIC does not have. */
    assert_key_works(via, key_of(via, block, CHUNK), block, CHUNK);
    assert_key_works(via, parents_lease.key, parents_memory, CHUNK);
    held again = hold(via, cached, CHUNK);
    assert_int_equal(again.key.generation, idle.key.generation);
    assert_key_works(via, again.key, cached, CHUNK);
    let_go(again);
    let_go(parents_lease);
    unmap(parents_memory, 3 * CHUNK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WIRE(a_pool_is_pinned_once_for_each_domain_and_a_key_opens_only_its_own),
        WIRE(local_rights_open_nothing_to_a_peer_and_receiving_needs_its_own),
        WIRE(a_range_with_a_hole_is_refused_and_pins_nothing),
        cmocka_unit_test(a_pool_that_passes_the_limit_part_way_is_rolled_back),
        cmocka_unit_test(idle_entries_make_room_and_held_ones_stay),
        cmocka_unit_test(idle_entries_make_room_for_another_nic_and_for_a_pool),
        cmocka_unit_test(a_range_that_fits_is_not_refused_for_what_it_overlaps),
        cmocka_unit_test(an_ordinary_user_can_have_memory_watched),
        WIRE(keys_outlive_a_child_that_releases_and_closes_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
