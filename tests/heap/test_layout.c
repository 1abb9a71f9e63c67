/* Alignment, tail padding, and the pages that neighbours share. */
#include "support/scene.h"

TEST(every_alignment_up_to_the_maximum_is_met)
{
    moor_pool *pool = pool_bounded(16 * MR_GIB);
    for (size_t alignment = 1; alignment <= MOOR_MAX_ALIGNMENT; alignment *= 2) {
        for (size_t size = 100; size <= 3000000; size *= 30000) {
            char *block = take_with(pool, size, NULL, (moor_alloc_options){.alignment = alignment});
            assert_int_equal((uintptr_t)block % mr_max(alignment, MOOR_MIN_ALIGNMENT), 0);
            assert_int_equal(info_of(block).rounded, mr_align_up(size, 256));
            stamp(NULL, block, size, alignment);
        }
    }
}

TEST(a_paged_pool_holds_no_memory_for_the_gap_before_an_aligned_block)
{
    moor_pool *pool = pool_with((moor_pool_options){.limit = 8 * PAGE});
    for (int i = 0; i < 8; i++)
        take_with(pool, 1, NULL, (moor_alloc_options){.alignment = MOOR_MAX_ALIGNMENT});
    assert_int_equal(physical(0), 8 * PAGE);
}

/* The heap is large enough for pages of 128 MiB, and the sizes end at all depths of one. */
TEST(a_block_that_begins_in_a_huge_blocks_last_page_keeps_little_of_it)
{
    for (size_t extra = MR_MIB; extra < 128 * MR_MIB; extra += 14 * MR_MIB) {
        moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
        char *ballast = take(pool, 16 * MR_GIB);
        size_t size = MR_GIB + extra;
        char *huge = take(pool, size);
        char *neighbour = take(pool, MR_MIB);
        assert_ptr_equal(neighbour, huge + size);
        give(ballast);
        give(huge);
        assert_ok(moor_pool_trim(pool, 0));
        assert_in_range(physical(0), PAGE, 64 * MR_MIB);
        give(neighbour);
        assert_ok(moor_pool_trim(pool, 0));
    }
}

/* Counted out, so as to share no formula with the library. */
static size_t padded(size_t size, size_t padding)
{
    size_t whole = 0;
    while (whole < size)
        whole += padding;
    return whole + padding;
}

/* Only the rounding to 256 can be seen, so a whole granule less the padded size goes in front. */
TEST(the_size_is_rounded_up_to_the_padding_which_is_then_added)
{
    static const size_t cases[][2] = {{1, 64}, {32, 64}, {33, 96}};
    moor_pool *pool = pool_with((moor_pool_options){.padding = 32});
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        size_t front = 256 - cases[i][1];
        assert_int_equal(padded(cases[i][0], 32), cases[i][1]);
        assert_int_equal(info_of(take(pool, front + cases[i][0])).rounded, 256);
        assert_int_equal(info_of(take(pool, front + 32 + cases[i][0])).rounded, 512);
    }
}

TEST(any_padding_works_as_a_pools_default_and_for_one_block)
{
    static const size_t paddings[] = {1, 3, 32, 48, 128, 255, 256, 257, 512, 1000, 4096};
    moor_pool *other = pool_with((moor_pool_options){.padding = 2048});
    for (size_t i = 0; i < MR_COUNT(paddings); i++) {
        moor_pool *pool = pool_with((moor_pool_options){.padding = paddings[i]});
        for (size_t size = 1; size <= 1100; size++) {
            char *blocks[] = {
                take(pool, size), take_with(pool, size, NULL, (moor_alloc_options){0}),
                take_with(other, size, NULL, (moor_alloc_options){.padding = paddings[i]})};
            for (size_t b = 0; b < MR_COUNT(blocks); b++) {
                assert_int_equal(info_of(blocks[b]).size, size);
                assert_int_equal(info_of(blocks[b]).rounded,
                                 mr_align_up(padded(size, paddings[i]), 256));
                assert_status(look_up(blocks[b], size + 1), MOOR_ERR_OUT_OF_RANGE);
                give(blocks[b]);
            }
        }
    }
}

TEST(a_huge_padding_keeps_the_size_as_asked)
{
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    char *block = take_with(pool, 1, NULL, (moor_alloc_options){.padding = MR_GIB});
    assert_int_equal(info_of(block).size, 1);
    assert_int_equal(info_of(block).rounded, 2 * MR_GIB);
    give(block);
    assert_int_equal(stats_of(pool).requested, 0);
}

TEST(a_tail_is_backed_and_holds_no_neighbour)
{
    struct {
        char *base;
        size_t extent;
        uint64_t tag;
    } blocks[64] = {0};
    uint64_t seed = 1;
    moor_pool *pool = pool_of(policy);
    for (uint64_t tag = 1; tag <= 3000; tag++) {
        size_t i = test_below(&seed, MR_COUNT(blocks));
        if (blocks[i].base != NULL)
            expect(NULL, blocks[i].base, blocks[i].extent, blocks[i].tag);
        give(blocks[i].base);
        size_t size = mr_align_up(any_size(&seed, 23), (size_t)1 << test_below(&seed, 22));
        moor_alloc_options options = {.padding = 31 + any_size(&seed, 12),
                                      .alignment = (size_t)1 << test_below(&seed, 24)};
        blocks[i].base = take_with(pool, size, NULL, options);
        blocks[i].extent = padded(size, options.padding);
        blocks[i].tag = tag;
        assert_int_equal((uintptr_t)blocks[i].base % options.alignment, 0);
        stamp(NULL, blocks[i].base, blocks[i].extent, tag);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(every_alignment_up_to_the_maximum_is_met),
        SCENE(a_paged_pool_holds_no_memory_for_the_gap_before_an_aligned_block),
        SCENE(a_block_that_begins_in_a_huge_blocks_last_page_keeps_little_of_it),
        SCENE(the_size_is_rounded_up_to_the_padding_which_is_then_added),
        SCENE(any_padding_works_as_a_pools_default_and_for_one_block),
        SCENE(a_huge_padding_keeps_the_size_as_asked),
        ON_EACH_POLICY(a_tail_is_backed_and_holds_no_neighbour),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
