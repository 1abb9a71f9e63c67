/* The cache of registrations, on a fake NIC. */
#include "rdma/nics.h"

#include <moorage/share.h>

#include <moorage/sleep.h>

#include <errno.h>

TEST(leases_are_counted_and_own_memory_stays_registered)
{
    open_nic(0, .flags = 0);
    char *block = take(default_pool(MOOR_DEVICE, 0), MR_MIB);
    leased many[40];
    for (size_t i = 0; i < MR_COUNT(many); i++)
        many[i] = lease(block + i, MR_MIB - i);
    assert_int_equal(nic_stats().held, 1);
    for (size_t i = 0; i < MR_COUNT(many); i++) {
        assert_status(moor_nic_close(fakes[0].nic), MOOR_ERR_BUSY);
        assert_int_equal(release(many[i]), many[0].key.generation);
    }
    assert_status(moor_rdma_release(many[0].lease), MOOR_ERR_INVALID);
    assert_status(moor_rdma_release(many[39].lease), MOOR_ERR_INVALID);
    moor_nic_stats stats = nic_stats();
    assert_true(stats.misses == 1 && stats.hits == 39 && stats.held == 0 && stats.entries == 1);
    assert_true(fakes[0].slots[0].made.kind == MOOR_DEVICE && fakes[0].count == 1);
    assert_ok(moor_nic_close(fakes[0].nic));
    assert_int_equal(fakes[0].count, 0);
}

TEST(overlaps_merge_and_a_leased_part_keeps_its_key)
{
    open_nic(0, .flags = 0);
    char *block = take(default_pool(MOOR_DEVICE, 0), MR_MIB);
    leased low = lease(block, MR_MIB / 4);
    release(lease(block + MR_MIB / 2, MR_MIB / 2));
    uint64_t merged = release(lease(block + 100, MR_MIB / 2));
    assert_true(fake_nic_serves(&fakes[0], &low.key, block, MR_MIB / 4, RW));
    assert_int_equal(fakes[0].count, 2);
    release(low);
    assert_int_equal(fakes[0].count, 1);
    assert_int_equal(release(lease(block, MR_MIB)), merged);
}

TEST(no_key_has_a_right_over_bytes_for_which_nobody_asked_it)
{
    leased reading;
    leased again;
    open_nic(0, .flags = 0);
    char *block = take(default_pool(MOOR_DEVICE, 0), MR_MIB);
    assert_ok(try_lease(block, MR_MIB, MOOR_ACCESS_REMOTE_READ, &reading));
    leased writing = lease(block, MR_MIB / 4);
    assert_false(fake_nic_serves(&fakes[0], &reading.key, block, 1, MOOR_ACCESS_REMOTE_WRITE));
    assert_int_equal(writing.key.length, MR_MIB / 4);
    assert_ok(try_lease(block, 8, MOOR_ACCESS_REMOTE_WRITE, &again));
    assert_int_equal(release(again), release(writing));
    release(reading);
}

/* Scenario 28. */
TEST(pages_under_a_lease_are_neither_unmapped_nor_lent)
{
    void *other;
    open_nic(0, .flags = 0);
    moor_pool *pool = pool_with((moor_pool_options){.limit = 256 * MR_MIB});
    char *block = take(pool, 100 * MR_MIB);
    leased held = lease(block, 100 * MR_MIB);
    give(take(pool, 120 * MR_MIB));
    give(block);
    assert_ok(moor_pool_trim(pool, 0));
    assert_in_range(stats_of(pool).reserved, 100 * MR_MIB, 104 * MR_MIB);
    assert_status(moor_alloc(pool, 200 * MR_MIB, new_stream(0), &other), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(moor_pool_destroy(pool, MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);
    assert_true(fake_nic_serves(&fakes[0], &held.key, block, 100 * MR_MIB, RW));
    release(held);
    take_on(pool, 200 * MR_MIB, new_stream(0));
    assert_int_equal(fakes[0].count, 0);
}

/* Scenario 29. */
TEST(sleep_deregisters_first_and_is_refused_under_a_lease)
{
    open_nic(0, .flags = 0);
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    char *block = take(pool, 3 * PAGE);
    leased held = lease(block, 3 * PAGE);
    assert_ok(moor_pool_tag(pool, "cache"));
    assert_status(moor_sleep(ctx, "cache", MOOR_SLEEP_DROP), MOOR_ERR_BUSY);
    uint64_t before = release(held);
    assert_ok(moor_sleep(ctx, "cache", MOOR_SLEEP_DROP));
    assert_int_equal(fakes[0].count, 0);
    assert_status(try_lease(block, 1, RW, &held), MOOR_ERR_BUSY);
    assert_ok(moor_wake(ctx, "cache"));
    assert_int_not_equal(release(lease(block, 3 * PAGE)), before);
}

TEST(a_sparse_buffer_is_leased_only_where_it_is_committed)
{
    moor_sparse *sparse;
    moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
    leased held;
    open_nic(0, .flags = 0);
    assert_ok(moor_sparse_create(pool_of(MOOR_POLICY_PAGED), 8 * PAGE, 0, &sparse));
    assert_ok(moor_sparse_commit(sparse, 0, 2 * PAGE));
    assert_ok(moor_sparse_query(sparse, &info));
    assert_status(try_lease(info.base, 3 * PAGE, RW, &held), MOOR_ERR_UNKNOWN_POINTER);
    held = lease(info.base, 2 * PAGE);
    assert_status(moor_sparse_release(sparse, PAGE, PAGE, NULL), MOOR_ERR_BUSY);
    release(held);
    assert_ok(moor_sparse_release(sparse, PAGE, PAGE, NULL));
    assert_int_equal(fakes[0].count, 0);
}

static void map_anew(void)
{
    assert_ptr_equal(
        mmap(own, MR_MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        own);
}

/* Scenario 30. */
TEST(foreign_memory_is_not_cached_past_its_release)
{
    open_nic(0, .flags = 0);
    leased first = lease(own, MR_MIB);
    assert_int_equal(release(lease(own + 5, 100)), first.key.generation);
    release(first);
    assert_int_equal(fakes[0].count, 0);
    map_anew();
    assert_int_not_equal(release(lease(own, MR_MIB)), first.key.generation);
}

TEST(on_request_it_is_kept_until_it_is_invalidated)
{
    open_nic(0, .flags = MOOR_NIC_KEEP_FOREIGN);
    uint64_t first = release(lease(own, MR_MIB));
    leased held = lease(own, MR_MIB);
    assert_int_equal(held.key.generation, first);
    assert_ok(moor_rdma_invalidate(fakes[0].nic, own + MR_MIB - 1, 1));
    assert_int_not_equal(release(lease(own, MR_MIB)), first);
    assert_true(fake_nic_serves(&fakes[0], &held.key, own, MR_MIB, RW));
    release(held);
    assert_int_equal(fakes[0].count, 1);
}

static bool can_watch(void)
{
    moor_nic *nic = NULL;
    open_nic(1, .flags = 0);
    moor_nic_options options = {sizeof options, .flags = MOOR_NIC_WATCH_FOREIGN,
                                .register_memory = (moor_register_fn *)(void (*)(void))abort,
                                .deregister_memory = (moor_deregister_fn *)(void (*)(void))abort};
    moor_status status = moor_nic_open(ctx, &options, &nic);
    assert_true(status == MOOR_OK || status == MOOR_ERR_UNSUPPORTED);
    assert_ok(moor_nic_close(nic));
    return status == MOOR_OK;
}

TEST(or_until_the_monitor_sees_its_pages_go)
{
    skip_unless(can_watch());
    open_nic(0, .flags = MOOR_NIC_WATCH_FOREIGN);
    uint64_t last = release(lease(own, MR_MIB));
    for (int round = 0; round < 200; round++) {
        assert_int_equal(release(lease(own, MR_MIB)), last);
        if (round % 2 == 0)
            map_anew();
        else
            assert_int_equal(madvise(own + MR_MIB / 2, HOST_PAGE, MADV_DONTNEED), 0);
        uint64_t fresh = release(lease(own, MR_MIB));
        assert_int_not_equal(fresh, last);
        last = fresh;
    }
    assert_int_equal(fakes[0].count, 1);
}

/* Scenario 31: the limits are the NIC's, of which the cache is told nothing. */
TEST(idle_entries_make_room_and_leased_ones_stay)
{
    size_t size = 256 * MR_KIB;
    leased kept[4];
    leased refused;
    fakes[0].most_count = 64;
    fakes[0].most_bytes = 8 * MR_MIB;
    open_nic(0, .flags = 0);
    char *block = take(default_pool(MOOR_DEVICE, 0), 10000 * size);
    for (size_t i = 0; i < 10000; i++) {
        leased held = lease(block + i * size, i / 500 % 2 == 0 ? size : HOST_PAGE);
        if (i < MR_COUNT(kept))
            kept[i] = held;
        else
            release(held);
    }
    assert_true(nic_stats().evictions > 9900);
    assert_status(try_lease(block + 9 * size, 8 * MR_MIB - size, RW, &refused),
                  MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "limit");
    for (size_t i = 0; i < MR_COUNT(kept); i++) {
        assert_true(fake_nic_serves(&fakes[0], &kept[i].key, block + i * size, size, RW));
        release(kept[i]);
    }
}

TEST(the_caches_own_limits_hold_and_are_named)
{
    leased refused;
    open_nic(0, .max_entries = 2, .max_bytes = 4 * MR_MIB, .max_region = 3 * MR_MIB);
    char *block = take(default_pool(MOOR_DEVICE, 0), 32 * MR_MIB);
    assert_status(try_lease(block, 3 * MR_MIB + 1, RW, &refused), MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "max_region");
    leased first = lease(block, 3 * MR_MIB);
    assert_status(try_lease(block + 8 * MR_MIB, 2 * MR_MIB, RW, &refused), MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "max_bytes");
    leased second = lease(block + 8 * MR_MIB, 1);
    assert_status(try_lease(block + 16 * MR_MIB, 1, RW, &refused), MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "max_entries");
    assert_int_equal(nic_stats().held, 2);
    release(second);
    release(lease(block + 16 * MR_MIB, 1));
    assert_int_equal(fakes[0].count, 2);
    release(first);
}

TEST(what_is_no_memory_or_passes_its_block_is_refused)
{
    leased refused;
    open_nic(0, .flags = 0);
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    char *block = take(pool, 4096);
    char *freed = take(pool, 4096);
    give(freed);
    assert_status(try_lease(block, 4097, RW, &refused), MOOR_ERR_OUT_OF_RANGE);
    assert_status(try_lease(freed, 1, RW, &refused), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(try_lease(block, 0, RW, &refused), MOOR_ERR_INVALID);
    assert_status(try_lease(block, 1, 0x10, &refused), MOOR_ERR_INVALID);
    assert_status(try_lease(block, SIZE_MAX, RW, &refused), MOOR_ERR_TOO_LARGE);
    fakes[0].failing_call = 1;
    fakes[0].failure = EINVAL;
    assert_status(try_lease(block, 1, RW, &refused), MOOR_ERR_DRIVER);
    assert_null(refused.lease);
    release(lease(block, 1));
}

TEST(no_key_outlives_an_import)
{
    moor_ticket ticket;
    void *view = NULL;
    open_nic(0, .flags = MOOR_NIC_KEEP_FOREIGN);
    moor_pool *pool =
        pool_with((moor_pool_options){.kind = MOOR_HOST, .flags = MOOR_POOL_SHAREABLE});
    assert_ok(moor_export(ctx, take(pool, MR_MIB), &ticket));
    assert_ok(moor_import(ctx, &ticket, 0, &view, NULL));
    leased held = lease(view, MR_MIB);
    assert_status(moor_unimport(ctx, view), MOOR_ERR_BUSY);
    release(held);
    assert_int_equal(nic_stats().entries, 1);
    assert_ok(moor_unimport(ctx, view));
    assert_int_equal(nic_stats().entries, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_NICS(leases_are_counted_and_own_memory_stays_registered),
        WITH_NICS(overlaps_merge_and_a_leased_part_keeps_its_key),
        WITH_NICS(no_key_has_a_right_over_bytes_for_which_nobody_asked_it),
        WITH_NICS(pages_under_a_lease_are_neither_unmapped_nor_lent),
        WITH_NICS(sleep_deregisters_first_and_is_refused_under_a_lease),
        WITH_NICS(a_sparse_buffer_is_leased_only_where_it_is_committed),
        WITH_NICS(foreign_memory_is_not_cached_past_its_release),
        WITH_NICS(on_request_it_is_kept_until_it_is_invalidated),
        WITH_NICS(or_until_the_monitor_sees_its_pages_go),
        WITH_NICS(idle_entries_make_room_and_leased_ones_stay),
        WITH_NICS(the_caches_own_limits_hold_and_are_named),
        WITH_NICS(what_is_no_memory_or_passes_its_block_is_refused),
        WITH_NICS(no_key_outlives_an_import),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
