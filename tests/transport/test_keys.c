/* Keys move the right bytes, and no others, on each real transport. */
#include "transport/wire.h"

TEST(any_pointer_in_a_pool_has_a_key_on_each_domain)
{
    port *both[] = {PLAIN_PORT, PLAIN_PORT};
    moor_pool *pool = host_pool(2 * MIB);
    assert_ok(attach(pool, MOOR_ACCESS_READ_WRITE, 0));
    (void)take(pool, 1000);
    char *inside = take(pool, MIB) + 4104;
    for (size_t i = 0; i < MR_COUNT(both); i++) {
        memset(inside - 8, 0, CHUNK + 16);
        assert_key_works(both[i], key_of(both[i], inside, CHUNK), inside, CHUNK);
        assert_memory_equal(inside - 8, &(uint64_t){0}, 8);
        assert_memory_equal(inside + CHUNK, &(uint64_t){0}, 8);
    }
}

TEST(every_block_of_a_pool_in_parts_has_one_key_for_all_its_bytes)
{
    enum {
        SIZE = 100 * 1024
    };
    port *via = PORT(.max_region = 256 * KIB);
    moor_pool *pool = host_pool(MIB);
    assert_ok(attach(pool, MOOR_ACCESS_READ_WRITE, 0));
    size_t blocks = 0, parts = 0;
    uint64_t part = 0;
    for (void *block; moor_alloc(pool, SIZE, NULL, &block) == MOOR_OK; blocks++) {
        moor_key key = key_of(via, block, SIZE);
        assert_int_equal(peer_writes(via, key, block, SIZE), ARRIVED);
        assert_int_equal(we_write(via, key, block, SIZE), ARRIVED);
        parts += key.generation != part;
        part = key.generation;
    }
    assert_int_equal(blocks, 8);
    assert_true(parts >= 4);
}

TEST(a_pools_keys_die_with_it_and_when_it_is_attached_anew)
{
    port *via = PLAIN_PORT;
    moor_pool *pool = host_pool(MIB);
    char *block = take(pool, CHUNK);
    assert_ok(attach(pool, MOOR_ACCESS_READ_WRITE, 0));
    moor_key first = key_of(via, block, CHUNK);
    assert_ok(attach(pool, MOOR_ACCESS_READ_WRITE, MOOR_ATTACH_FORCE));
    moor_key second = key_of(via, block, CHUNK);
    assert_int_equal(peer_writes(via, first, block, CHUNK), DENIED);
    assert_int_equal(peer_writes(via, second, block, CHUNK), ARRIVED);

    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    hang_up(via);
    assert_int_equal(pinned(), 0);
    request late = {true, peer.bytes, CHUNK, peer.key, remote_of(second)};
    assert_int_equal(carry_out(via, true, &late), REFUSED);
}

TEST(a_pool_can_be_read_or_written_only_if_that_was_asked_for)
{
    port *via = PLAIN_PORT;
    moor_pool *pool = host_pool(MIB);
    char *block = take(pool, CHUNK);
    assert_ok(attach(pool, MOOR_ACCESS_REMOTE_READ, 0));
    assert_int_equal(peer_reads(via, key_of(via, block, CHUNK), block, CHUNK), ARRIVED);
    assert_int_equal(peer_writes(via, key_of(via, block, CHUNK), block, CHUNK), DENIED);

    assert_ok(attach(pool, MOOR_ACCESS_REMOTE_WRITE, MOOR_ATTACH_FORCE));
    assert_int_equal(peer_writes(via, key_of(via, block, CHUNK), block, CHUNK), ARRIVED);
    assert_int_equal(peer_reads(via, key_of(via, block, CHUNK), block, CHUNK), DENIED);
}

TEST(a_lease_that_needs_more_rights_gets_them_and_the_earlier_key_does_not)
{
    port *via = PLAIN_PORT;
    char *memory = map_at(NULL, CHUNK);
    held reading = hold_for(via, memory, CHUNK, MOOR_ACCESS_REMOTE_READ);
    held writing = hold_for(via, memory, CHUNK, MOOR_ACCESS_REMOTE_WRITE);
    assert_int_equal(peer_writes(via, writing.key, memory, CHUNK), ARRIVED);
    assert_int_equal(peer_reads(via, reading.key, memory, CHUNK), ARRIVED);
    assert_int_equal(peer_writes(via, reading.key, memory, CHUNK), DENIED);
    let_go(reading);
    let_go(writing);
    unmap(memory, CHUNK);
}

TEST(keys_of_overlapping_leases_all_work_until_their_own_release)
{
    port *via = PLAIN_PORT;
    char *memory = map_at(NULL, 2 * CHUNK);
    char *starts[] = {memory + 8, memory + CHUNK / 2 + 24, memory + CHUNK / 4};
    held leases[MR_COUNT(starts)];
    for (size_t i = 0; i < MR_COUNT(starts); i++)
        leases[i] = hold(via, starts[i], CHUNK);
    for (size_t i = 0; i < MR_COUNT(starts); i++) {
        assert_key_works(via, leases[i].key, starts[i], CHUNK);
        let_go(leases[i]);
    }
    hang_up(via);
    assert_int_equal(pinned(), 0);
    assert_int_equal(peer_writes(via, leases[1].key, starts[1], CHUNK), DENIED);
    unmap(memory, 2 * CHUNK);
}

TEST(a_block_that_spans_pages_has_one_key_through_growth_and_trim)
{
    port *via = PLAIN_PORT;
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    char *first = take(pool, 2 * MIB);
    char *second = take(pool, 2 * MIB);
    give(first);
    give(second);
    char *block = take(pool, 4 * MIB);
    char *boundary = block + 2 * MIB - CHUNK / 2;
    assert_int_equal(stats_of(pool).reserved, 4 * MIB);

    held whole = hold(via, block, 4 * MIB);
    give(take(pool, 8 * MIB));
    assert_ok(moor_pool_trim(pool, 0));
    whole.key.remote_address += boundary - block;
    assert_key_works(via, whole.key, boundary, CHUNK);
    let_go(whole);
}

TEST(memory_that_cannot_be_written_can_be_sent)
{
    port *via = PLAIN_PORT;
    char *memory = map_at(NULL, CHUNK);
    uint64_t seed = fresh_seed();
    write_pattern(memory, CHUNK, seed);
    assert_int_equal(mprotect(memory, CHUNK, PROT_READ), 0);
    held source = hold_for(via, memory, CHUNK, 0);
    request what = {true, memory, CHUNK, source.key, remote_of(peer.key)};
    assert_int_equal(carry_out(via, false, &what), DONE);
    assert_true(has_pattern(peer.bytes, CHUNK, seed));
    what = (request){false, peer.bytes, CHUNK, peer.key, remote_of(source.key)};
    assert_int_equal(carry_out(via, true, &what), REFUSED);
    let_go(source);
    unmap(memory, CHUNK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WIRE(any_pointer_in_a_pool_has_a_key_on_each_domain),
        WIRE(every_block_of_a_pool_in_parts_has_one_key_for_all_its_bytes),
        WIRE(a_pools_keys_die_with_it_and_when_it_is_attached_anew),
        WIRE(a_pool_can_be_read_or_written_only_if_that_was_asked_for),
        WIRE(a_lease_that_needs_more_rights_gets_them_and_the_earlier_key_does_not),
        WIRE(keys_of_overlapping_leases_all_work_until_their_own_release),
        WIRE(a_block_that_spans_pages_has_one_key_through_growth_and_trim),
        WIRE(memory_that_cannot_be_written_can_be_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
