/* HCC's am_* calls, as the HIP runtime that was built on them used them. */
#include "pin/pins.h"

#include <pthread.h>
#include <stdio.h>

static moor_usage usage_of(int device)
{
    moor_usage usage = MOOR_USAGE_INIT;
    assert_ok(moor_device_usage(ctx, device, &usage));
    return usage;
}

static bool peer_reaches(const void *pointer)
{
    return mr_sim_may_use(rig.sim, 1, (uintptr_t)pointer);
}

/* ---- Its callers ---- */

TEST(a_runtime_keeps_its_device_flags_and_context_with_each_block)
{
    static const moor_kind kinds[] = {MOOR_DEVICE, MOOR_PINNED_NONCOHERENT, MOOR_PINNED_COHERENT};
    uint64_t sequence = 0;
    char bytes[] = "through am_copy";
    for (size_t i = 0; i < MR_COUNT(kinds); i++) {
        char back[sizeof bytes] = "";
        char *block = take_on(default_pool(kinds[i], 1), 1000, MOOR_STREAM_IDLE);
        moor_label label = {.id = 1, .flags = 0x40 + (uint32_t)i, .pointer = &rig};
        assert_ok(moor_annotate(ctx, block + 999, &label, MOOR_LABEL_ALL));
        label.flags++;
        label.pointer = NULL;
        assert_ok(moor_annotate(ctx, block, &label, MOOR_LABEL_FLAGS));
        moor_info info = info_of(block + 500);
        assert_true(info.base == block && info.offset == 500 && info.size == 1000);
        assert_true(info.kind == kinds[i] && info.device == 1 && info.pool != NULL);
        assert_true(info.label.id == 1 && info.label.flags == label.flags);
        assert_ptr_equal(info.label.pointer, &rig);
        assert_true(info.sequence != 0 && info.sequence != sequence);
        sequence = info.sequence;
        assert_ok(moor_copy(ctx, block + 7, bytes, sizeof bytes));
        assert_ok(moor_copy(ctx, back, block + 7, sizeof bytes));
        assert_string_equal(back, bytes);
    }
    assert_true(usage_of(1).device == 1000 && usage_of(1).host == 2000 && usage_of(0).device == 0);
}

TEST(enabling_a_peer_covers_later_blocks_and_can_be_undone)
{
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    char *early = take(pool, 100);
    assert_ok(moor_pool_grant(pool, 1));
    char *late = take(pool, 64 * MIB);
    assert_true(peer_reaches(early) && peer_reaches(late + 63 * MIB));
    assert_ok(moor_pool_revoke(pool, 1));
    assert_false(peer_reaches(early) || peer_reaches(late));

    assert_ok(moor_grant(ctx, late + 5, (int[]){0, 1, 1}, 3));
    assert_true(peer_reaches(late));
    assert_ok(moor_revoke(ctx, late, (int[]){1}, 1));
    assert_false(peer_reaches(late));
}

TEST(a_device_reset_frees_forgets_and_unlocks)
{
    size_t count = 0;
    char *other = take(default_pool(MOOR_DEVICE, 1), 100);
    take(default_pool(MOOR_DEVICE, 0), 100);
    track(ELSEWHERE, 4096, 0);
    hold(own, MIB);
    assert_ok(moor_device_reset(ctx, 0, &count));
    assert_true(count == 3 && physical(0) == 0 && registered() == 0);
    assert_status(look_up(ELSEWHERE, 1), MOOR_ERR_UNKNOWN_POINTER);
    assert_ok(look_up(other, 100));
}

/* ---- Its faults ---- */

TEST(an_aligned_block_has_its_true_base_and_size)
{
    void *block;
    moor_alloc_options odd = {sizeof odd, .alignment = 768};
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    take(pool, 1);
    char *aligned = take_with(pool, 1000, NULL, (moor_alloc_options){.alignment = 65536});
    assert_true((uintptr_t)aligned % 65536 == 0 && info_of(aligned).base == aligned);
    assert_ok(look_up(aligned, 1000));
    assert_status(look_up(aligned, 1001), MOOR_ERR_OUT_OF_RANGE);
    assert_status(moor_alloc_with(pool, 1, NULL, &odd, &block), MOOR_ERR_BAD_ALIGNMENT);
}

TEST(each_mistake_has_its_own_status_and_frees_nothing)
{
    char *block = take(default_pool(MOOR_DEVICE, 0), 1000);
    moor_foreign overlapping = {sizeof overlapping, .base = ELSEWHERE + 4095, .size = 2};
    track(ELSEWHERE, 4096, 0);
    assert_status(moor_free(ctx, block + 1, NULL), MOOR_ERR_INTERIOR_POINTER);
    assert_status(moor_free(ctx, ELSEWHERE, NULL), MOOR_ERR_WRONG_ORIGIN);
    assert_status(moor_untrack(ctx, block), MOOR_ERR_WRONG_ORIGIN);
    assert_status(moor_track(ctx, &overlapping), MOOR_ERR_OVERLAP);
    assert_status(moor_free(ctx, own, NULL), MOOR_ERR_UNKNOWN_POINTER);
    assert_ok(moor_untrack(ctx, ELSEWHERE + 9));
    give(block);
    assert_status(moor_free(ctx, block, NULL), MOOR_ERR_DOUBLE_FREE);
}

TEST(the_last_byte_of_a_block_is_printed_as_its_own)
{
    char text[1024] = "";
    char *block = take(default_pool(MOOR_DEVICE, 0), 1000);
    FILE *out = fmemopen(text, sizeof text - 1, "w");
    assert_ok(moor_print(ctx, block + 999, out));
    assert_int_equal(fclose(out), 0);
    assert_contains(text, "999");
}

TEST(a_locked_range_is_one_record_whether_or_not_its_addresses_differ)
{
    for (int distinct = 0; distinct < 2; distinct++) {
        model_with(.distinct_aliases = distinct);
        assert_ok(moor_host_register(ctx, own, MIB, 0, REGISTERING(.more_devices = 1 << 1)));
        assert_int_equal(usage_of(0).foreign, MIB);
        assert_ptr_equal(info_of((void *)alias_of(own + 9, 1, 1)).base, own);
        let_go(own, MIB);
        assert_true(usage_of(0).foreign == 0 && registered() == 0);
    }
}

TEST(host_memory_that_cannot_be_mapped_leaves_no_record)
{
    void *block;
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    mr_sim_fail_all(rig.sim, MR_SIM_ONLY(MR_SIM_OP_HOST_ALIAS), MOOR_ERR_DRIVER);
    assert_status(moor_alloc(pool, MIB, NULL, &block), MOOR_ERR_DRIVER);
    mr_sim_fail_all(rig.sim, 0, MOOR_OK);
    assert_true(usage_of(0).host == 0 && registered() == 0 && stats_of(pool).reserved == 0);
}

/* Each thread may be given the address that the other has just freed. */
static void *replace_and_look_up(void *size)
{
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    for (int round = 0; round < 20000; round++) {
        char *block = take(pool, (size_t)size);
        assert_int_equal(info_of(block).size, (size_t)size);
        give(block);
        moor_info info = MOOR_INFO_INIT;
        if (moor_lookup(ctx, block, 1, &info) == MOOR_OK)
            assert_true(info.size == 1001 + 1002 - (size_t)size && info.base == block);
    }
    return NULL;
}

TEST(lookups_race_with_frees_and_no_block_ends_up_untracked)
{
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, replace_and_look_up, (void *)1001), 0);
    replace_and_look_up((void *)1002);
    assert_int_equal(pthread_join(other, NULL), 0);
    assert_int_equal(usage_of(0).device, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(a_runtime_keeps_its_device_flags_and_context_with_each_block),
        PINS(enabling_a_peer_covers_later_blocks_and_can_be_undone),
        PINS(a_device_reset_frees_forgets_and_unlocks),
        PINS(an_aligned_block_has_its_true_base_and_size),
        PINS(each_mistake_has_its_own_status_and_frees_nothing),
        PINS(the_last_byte_of_a_block_is_printed_as_its_own),
        PINS(a_locked_range_is_one_record_whether_or_not_its_addresses_differ),
        PINS(host_memory_that_cannot_be_mapped_leaves_no_record),
        SCENE(lookups_race_with_frees_and_no_block_ends_up_untracked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
