/* Pools of one region, their own or the caller's. */
#include "support/scene.h"

#include <sys/mman.h>

static char *region_of(moor_pool *pool, size_t *size)
{
    void *base = NULL;
    assert_ok(moor_pool_region(pool, &base, size));
    return base;
}

static void assert_full(moor_pool *pool)
{
    void *block = NULL;
    assert_status(moor_alloc(pool, 1, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
}

TEST(more_than_half_leaves_all_the_rest)
{
    moor_stream *streams[] = {NULL, new_stream(0)};
    for (size_t i = 0; i < 2; i++) {
        moor_pool *pool = pool_with((moor_pool_options){.size = MR_GIB});
        char *first = take(pool, 513 * MR_MIB);
        char *rest = take_on(pool, 511 * MR_MIB, streams[i]);
        assert_full(pool);
        give(first);
        give(rest);
        assert_ptr_equal(take(pool, MR_GIB), first);
    }
}

TEST(an_odd_size_is_all_usable)
{
    for (size_t size = 1; size < 3000000; size = size * 7 + 2) {
        moor_pool *pool = pool_with((moor_pool_options){.size = size});
        stamp(NULL, take(pool, size), size, 1);
        assert_full(pool);
    }
}

TEST(the_callers_range_is_never_touched_and_may_be_unaligned)
{
    char *mapped = mmap(NULL, MR_MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t size = 0;
    assert_ptr_not_equal(mapped, MAP_FAILED);
    moor_pool *pool = pool_with((moor_pool_options){
        .kind = MOOR_HOST, .device = MOOR_NO_DEVICE, .base = mapped + 3, .size = MR_MIB - 10});
    char *base = region_of(pool, &size);
    assert_ptr_equal(base, mapped + 256);
    assert_int_equal(size, MR_MIB - 512);
    for (size_t offset = 0; offset < size; offset += 256)
        assert_in_range((uintptr_t)take(pool, 200), (uintptr_t)base, (uintptr_t)base + size - 256);
    assert_full(pool);
    for (size_t i = 0; i < size / 256; i++)
        give(base + i * 5 % (size / 256) * 256);
    assert_ptr_equal(take(pool, size), base);
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    /* This fails on addresses that have been unmapped. */
    assert_int_equal(mprotect(mapped, MR_MIB, PROT_READ), 0);
    assert_int_equal(munmap(mapped, MR_MIB), 0);
}

enum {
    CALLS = 4000
};

static void record_offsets(moor_pool *pool, moor_stream *stream, size_t *offsets)
{
    void *blocks[64] = {0};
    size_t size = 0;
    char *base = region_of(pool, &size);
    uint64_t seed = 1;
    for (size_t i = 0; i < CALLS; i++) {
        void **block = &blocks[test_below(&seed, MR_COUNT(blocks))];
        moor_alloc_options options = {sizeof options,
                                      .alignment = (size_t)1 << test_below(&seed, 13)};
        give_on(*block, stream);
        *block = NULL;
        size = any_size(&seed, 25);
        offsets[i] = SIZE_MAX;
        if (moor_alloc_with(pool, size, stream, &options, block) != MOOR_OK)
            continue;
        offsets[i] = (size_t)((char *)*block - base);
        stamp(stream, *block, size, i + 1);
    }
    assert_true(stats_of(pool).failed_allocations > 0);
}

/* Ranks of a symmetric heap differ in base, history and the pace of their devices. */
TEST(the_same_calls_give_the_same_offsets_in_any_context)
{
    static size_t offsets[2][CALLS];
    record_offsets(pool_with((moor_pool_options){.size = 96 * MR_MIB}), NULL, offsets[0]);
    scene_open(&(mr_sim_options){.busy = true, .seed = 7}, NULL);
    moor_pool *earlier = pool_of(MOOR_POLICY_PAGED);
    take(earlier, MR_MIB);
    assert_ok(moor_pool_destroy(earlier, MOOR_DESTROY_FORCE));
    record_offsets(pool_with((moor_pool_options){.base = ELSEWHERE + 4096, .size = 96 * MR_MIB}),
                   new_stream(0), offsets[1]);
    assert_memory_equal(offsets[0], offsets[1], sizeof offsets[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(more_than_half_leaves_all_the_rest),
        SCENE(an_odd_size_is_all_usable),
        SCENE(the_callers_range_is_never_touched_and_may_be_unaligned),
        SCENE(the_same_calls_give_the_same_offsets_in_any_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
