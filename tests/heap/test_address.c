/* A preferred address is honoured whenever its range is free. */
#include "support/scene.h"

#define LARGE (32 * MR_MIB)

static char *prefer(moor_pool *pool, size_t size, moor_stream *stream, void *address)
{
    return take_with(pool, size, stream, (moor_alloc_options){.address = address});
}

static moor_status require(moor_pool *pool, size_t size, moor_stream *stream, void *address)
{
    moor_alloc_options options = {sizeof options, .address = address,
                                  .flags = MOOR_ALLOC_REQUIRE_ADDRESS};
    void *block = NULL;
    moor_status status = moor_alloc_with(pool, size, stream, &options, &block);
    assert_ptr_equal(block, status == MOOR_OK ? address : NULL);
    return status;
}

/* The block must be found and usable too. */
static void assert_honoured(moor_pool *pool, size_t size, moor_stream *stream, char *address)
{
    assert_ptr_equal(prefer(pool, size, stream, address), address);
    assert_ptr_equal(info_of(address + size - 1).base, address);
    stamp(stream, address, size, 99);
    expect(stream, address, size, 99);
}

TEST(the_middle_of_a_free_range_leaves_both_ends_free)
{
    moor_pool *pool = pool_of(policy);
    char *base = take(pool, LARGE);
    give(base);
    size_t reserved = stats_of(pool).reserved;
    assert_honoured(pool, MR_MIB, NULL, base + 5 * MR_MIB + 256);
    assert_honoured(pool, 5 * MR_MIB + 256, NULL, base);
    assert_honoured(pool, LARGE - 6 * MR_MIB - 256, NULL, base + 6 * MR_MIB + 256);
    assert_int_equal(stats_of(pool).reserved, reserved);
}

TEST(a_block_may_lie_where_one_of_another_size_class_did)
{
    moor_pool *pool = pool_of(policy);
    char *large = take(pool, LARGE);
    char *small = take(pool, 100);
    give(large);
    give(small);
    assert_honoured(pool, 100, NULL, large + 256);
    assert_honoured(pool, MR_MIB, NULL, small);
    give(large + 256);
    give(small);
    assert_honoured(pool, LARGE, NULL, large);
}

TEST(an_address_that_cannot_be_had_is_passed_over_or_refused)
{
    moor_pool *pool = pool_of(policy);
    char *base = take(pool, LARGE);
    char *strangers = take(pool_of(policy), 4096);
    give(strangers);
    give(base);
    assert_honoured(pool, 4096, NULL, base + 8192);
    char *addresses[] = {base + 8192, base + 4096 + 256, base + 12288 - 256,         base + 1,
                         strangers,   ELSEWHERE,         (char *)(UINTPTR_MAX - 255)};
    for (size_t i = 0; i < MR_COUNT(addresses); i++) {
        moor_stats before = stats_of(pool);
        assert_status(require(pool, 4096, NULL, addresses[i]), MOOR_ERR_ADDRESS_TAKEN);
        assert_int_equal(stats_of(pool).blocks, before.blocks);
        assert_int_equal(stats_of(pool).reserved, before.reserved);
        char *instead = prefer(pool, 4096, NULL, addresses[i]);
        assert_ptr_not_equal(instead, addresses[i]);
        give(instead);
    }
    assert_status(require(pool, 4096, NULL, NULL), MOOR_ERR_ADDRESS_TAKEN);
    assert_ok(require(pool, 4096, NULL, base + 4096));
}

TEST(alignment_and_padding_come_before_the_address)
{
    moor_pool *pool = pool_of(policy);
    char *base = take(pool, LARGE);
    give(base);
    assert_honoured(pool, 256, NULL, base + 512);
    assert_ptr_not_equal(
        take_with(pool, 256, NULL, (moor_alloc_options){.address = base + 256, .padding = 32}),
        base + 256);
    char *aligned = take_with(
        pool, 256, NULL, (moor_alloc_options){.address = base + MR_MIB + 256, .alignment = 512});
    assert_int_equal((uintptr_t)aligned % 512, 0);
}

TEST(an_address_comes_back_after_its_pages_moved_away)
{
    for (int still_away = 0; still_away < 2; still_away++) {
        moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
        char *old = take(pool, LARGE);
        take(pool, LARGE);
        stamp(NULL, old, LARGE, 1);
        give(old);
        char *moved = take(pool, 2 * LARGE);
        assert_true(stats_of(pool).pages_moved > 0);
        stamp(NULL, moved, 2 * LARGE, 2);
        if (!still_away)
            give(moved);
        finish_work();
        assert_honoured(pool, LARGE, NULL, old);
        if (still_away)
            expect(NULL, moved, 2 * LARGE, 2);
        assert_int_equal(stats_of(pool).reserved, (3 + (size_t)still_away) * LARGE);
    }
}

TEST(an_address_comes_back_after_a_trim)
{
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    char *old = take(pool, LARGE);
    give(old);
    assert_ok(moor_pool_trim(pool, 0));
    assert_honoured(pool, 1000, NULL, old + 3 * PAGE - 256);
    assert_int_equal(physical(0), 2 * PAGE);
    give(old + 3 * PAGE - 256);
    assert_honoured(pool, LARGE, NULL, old);
}

TEST(an_address_with_no_pages_respects_the_limit)
{
    moor_pool *pool = pool_with((moor_pool_options){.limit = LARGE});
    char *old = take(pool, LARGE);
    give(old);
    assert_ok(moor_pool_trim(pool, 0));
    take_on(pool, LARGE, new_stream(0));
    assert_status(require(pool, LARGE, NULL, old), MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(mr_sim_count(rig.sim).peak_physical[0], LARGE);
}

TEST(an_address_freed_on_a_finished_stream_is_honoured_on_any)
{
    moor_stream *streams[] = {NULL, new_stream(0), new_stream(0)};
    moor_pool *pool = pool_of(policy);
    for (size_t i = 0; i < 54; i++) {
        moor_stream *owner = streams[i % 3];
        size_t size = i < 27 ? 1000 : LARGE;
        char *block = take_on(pool, size, owner);
        stamp(owner, block, size, 1);
        give_on(block, streams[i / 3 % 3]);
        finish_work();
        assert_honoured(pool, size, streams[i / 9 % 3], block);
        give_on(block, streams[i / 9 % 3]);
    }
}

TEST(an_address_that_stalled_work_uses_is_not_handed_to_the_host)
{
    moor_stream *stream = new_stream(0);
    moor_pool *pool = pool_of(policy);
    char *block = take_on(pool, LARGE, stream);
    assert_ok(mr_sim_stall(rig.sim, 0, moor_stream_native(stream)));
    stamp(stream, block, LARGE, 1);
    give_on(block, stream);
    assert_status(require(pool, LARGE, MOOR_STREAM_IDLE, block), MOOR_ERR_ADDRESS_TAKEN);
    mr_sim_resume_all(rig.sim);
    assert_ok(require(pool, LARGE, MOOR_STREAM_IDLE, block));
    mr_sim_host_write(rig.sim, (uintptr_t)block, LARGE, 2);
}

TEST(sequence_numbers_rise_on_a_stream_wherever_its_blocks_lie)
{
    moor_stream *stream = new_stream(0);
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, 1000);
    uint64_t earlier = info_of(take_on(pool, 1000, stream)).sequence;
    give(block);
    finish_work();
    assert_honoured(pool, 1000, stream, block);
    assert_true(info_of(block).sequence > earlier);
}

enum {
    SAVED = 40
};

static void revive(bool on_another_stream)
{
    char *blocks[SAVED];
    size_t sizes[SAVED];
    uint64_t seed = 1;
    moor_pool *parent = pool_of(policy);
    moor_pool *graphs = NULL;
    moor_stream *streams[] = {new_stream(0), new_stream(0)};
    assert_ok(moor_private_pool_create(parent, &graphs));
    for (size_t i = 0; i < SAVED; i++) {
        sizes[i] = any_size(&seed, 25);
        blocks[i] = take_on(graphs, sizes[i], streams[0]);
        stamp(streams[0], blocks[i], sizes[i], i + 1);
    }
    for (size_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < SAVED; i++)
            give_on(blocks[i], streams[round != 0 && on_another_stream]);
        finish_work();
        assert_ok(moor_pool_trim(parent, 0));
        assert_status(require(parent, sizes[0], streams[0], blocks[0]), MOOR_ERR_ADDRESS_TAKEN);
        for (size_t i = SAVED; i-- > 0;) {
            assert_ok(require(graphs, sizes[i], streams[on_another_stream], blocks[i]));
            assert_ptr_equal(info_of(blocks[i]).pool, graphs);
            /* A graph's pages never move, so even the contents are as it left them. */
            expect(streams[on_another_stream], blocks[i], sizes[i], i + 1);
        }
    }
    assert_ok(moor_private_pool_release(graphs));
}

TEST(a_private_pools_blocks_are_revived_at_their_old_addresses)
{
    revive(false);
}

TEST(a_private_pools_blocks_are_revived_on_another_stream)
{
    revive(true);
}

TEST(a_released_private_pools_address_is_its_parents_again)
{
    moor_pool *parent = pool_of(policy);
    moor_pool *graphs = NULL;
    take(parent, 1);
    assert_ok(moor_set_captures_announced(ctx, 1));
    assert_ok(moor_private_pool_create(parent, &graphs));
    char *block = take(graphs, LARGE);
    give(block);
    assert_ok(moor_private_pool_release(graphs));
    finish_work();
    assert_honoured(parent, LARGE, NULL, block);
    assert_ptr_equal(info_of(block).pool, parent);
}

TEST(host_memory_comes_back_once_its_work_has_finished)
{
    moor_stream *streams[] = {NULL, new_stream(0), MOOR_STREAM_IDLE, MOOR_STREAM_PER_THREAD};
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    for (size_t i = 0; i < 16; i++) {
        char *block = take_on(pool, 1000, streams[i % 4]);
        give_on(block, streams[i % 4]);
        finish_work();
        assert_ptr_equal(prefer(pool, 1000, streams[i / 4], block), block);
    }
}

typedef struct {
    char *base;
    size_t size;
    moor_stream *stream;
    bool live;
} place;

static bool vacant(const place *places, const place *wanted)
{
    for (const place *p = places; p < places + SAVED; p++) {
        if (p->live && p->base < wanted->base + wanted->size && wanted->base < p->base + p->size)
            return false;
    }
    return true;
}

/* Segments are not trimmed here: once given back, their addresses are no longer the pool's. */
TEST(any_old_place_is_honoured_exactly_when_it_is_vacant)
{
    moor_stream *streams[] = {NULL, new_stream(0), new_stream(0)};
    moor_pool *pool = pool_of(policy);
    place places[SAVED] = {0};
    size_t outcomes[2] = {0};
    uint64_t seed = 1;
    for (size_t step = 0; step < 6000; step++) {
        place *p = &places[test_below(&seed, SAVED)];
        uint64_t tag = (uint64_t)(p - places) + 1;
        moor_stream *stream = streams[test_below(&seed, step < 2000 ? 1 : 3)];
        if (p->live) {
            expect(p->stream, p->base, p->size, tag);
            give_on(p->base, p->stream);
            p->live = false;
            continue;
        }
        if (p->base == NULL || test_below(&seed, 2) == 0) {
            p->size = mr_align_up(any_size(&seed, 26), 256);
            p->base = take_on(pool, p->size, stream);
        } else {
            finish_work();
            if (policy == MOOR_POLICY_PAGED && test_below(&seed, 32) == 0)
                assert_ok(moor_pool_trim(pool, 0));
            bool possible = vacant(places, p);
            char *got = prefer(pool, p->size, stream, p->base);
            if ((got == p->base) != possible)
                fail_msg("step %zu: %zu bytes at %p, vacant %d", step, p->size, (void *)p->base,
                         possible);
            outcomes[possible]++;
            p->base = got;
        }
        p->stream = stream;
        p->live = true;
        stamp(stream, p->base, p->size, tag);
    }
    assert_true(outcomes[0] > 100 && outcomes[1] > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(the_middle_of_a_free_range_leaves_both_ends_free),
        ON_EACH_POLICY(a_block_may_lie_where_one_of_another_size_class_did),
        ON_EACH_POLICY(an_address_that_cannot_be_had_is_passed_over_or_refused),
        ON_EACH_POLICY(alignment_and_padding_come_before_the_address),
        SCENE(an_address_comes_back_after_its_pages_moved_away),
        SCENE(an_address_comes_back_after_a_trim),
        SCENE(an_address_with_no_pages_respects_the_limit),
        ON_EACH_POLICY(an_address_freed_on_a_finished_stream_is_honoured_on_any),
        ON_EACH_POLICY(an_address_that_stalled_work_uses_is_not_handed_to_the_host),
        ON_EACH_POLICY(sequence_numbers_rise_on_a_stream_wherever_its_blocks_lie),
        ON_EACH_POLICY(a_private_pools_blocks_are_revived_at_their_old_addresses),
        ON_EACH_POLICY(a_private_pools_blocks_are_revived_on_another_stream),
        ON_EACH_POLICY(a_released_private_pools_address_is_its_parents_again),
        SCENE(host_memory_comes_back_once_its_work_has_finished),
        ON_EACH_POLICY(any_old_place_is_honoured_exactly_when_it_is_vacant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
