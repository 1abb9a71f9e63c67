/* A hit calls neither the driver nor the C library's allocator. The linker routes the calls of
 * this program, the library's included, through the counting functions here. */
#include "heap/fast_path.h"
#include "support/scene.h"

#include <sys/types.h>

static size_t mallocs;

#define COUNTED(type, name, parameters, arguments)                                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        mallocs++;                                                                                 \
        return __real_##name arguments;                                                            \
    }

COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *old, size_t size), (old, size))
COUNTED(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNTED(int, posix_memalign, (void **out, size_t alignment, size_t size), (out, alignment, size))
COUNTED(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
        (at, size, access, flags, file, offset))

typedef struct {
    size_t mallocs;
    uint64_t calls;
} cost;

static cost pass(moor_pool *pool, moor_stream *stream, size_t alignment, unsigned size_bits)
{
    cost before = {mallocs, mr_sim_count(rig.sim).calls};
    char *blocks[32] = {0};
    uint64_t seed = 1;
    for (size_t step = 0; step < 2000; step++) {
        char **block = &blocks[test_below(&seed, MR_COUNT(blocks))];
        size_t size = any_size(&seed, size_bits);
        give_on(*block, stream);
        *block = alignment == 0
                     ? take_on(pool, size, stream)
                     : take_with(pool, size, stream,
                                 (moor_alloc_options){.alignment = alignment, .padding = 32});
        assert_int_equal(info_of(*block + size - 1).size, size);
    }
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        give_on(blocks[i], stream);
    return (cost){mallocs - before.mallocs, mr_sim_count(rig.sim).calls - before.calls};
}

static void assert_warm_is_free(moor_pool *pool, moor_stream *stream, size_t alignment,
                                unsigned size_bits)
{
    /* The misses of a cold pass show that both counters count. */
    cost cold = pass(pool, stream, alignment, size_bits);
    assert_true(cold.mallocs > 0);
    assert_true(cold.calls > 0 || policy == MOOR_POLICY_FIXED);
    for (int i = 0; i < 3; i++)
        (void)pass(pool, stream, alignment, size_bits);
    cost warm = pass(pool, stream, alignment, size_bits);
    assert_int_equal(warm.mallocs, 0);
    assert_int_equal(warm.calls, 0);
}

TEST(hits_on_the_default_stream_are_free)
{
    assert_warm_is_free(pool_of(policy), NULL, 0, 22);
}

TEST(hits_on_an_attached_stream_are_free)
{
    assert_ok(moor_set_captures_announced(ctx, 1));
    assert_warm_is_free(pool_of(policy), new_stream(0), 0, 22);
}

static uint64_t questions_in(mr_sim_counters counted)
{
    return counted.calls_of[MR_SIM_OP_STREAM_CAPTURING] +
           counted.calls_of[MR_SIM_OP_STREAM_IDENTIFY];
}

TEST(without_the_promise_a_hit_asks_one_question)
{
    moor_pool *pool = pool_of(policy);
    moor_stream *stream = new_stream(0);
    give_on(take_on(pool, 1, stream), stream);
    mr_sim_counters before = mr_sim_count(rig.sim);
    give_on(take_on(pool, 1, stream), stream);
    mr_sim_counters after = mr_sim_count(rig.sim);
    assert_in_range(after.calls - before.calls, 0, 2);
    assert_int_equal(after.calls - before.calls, questions_in(after) - questions_in(before));
}

/* Such a block has a segment to itself, which closes the fast path while it lives. */
TEST(hits_come_back_after_a_block_with_its_own_pages)
{
    moor_pool *pool = pool_of(policy);
    give(take_with(pool, 1, NULL, (moor_alloc_options){.flags = MOOR_ALLOC_OWN_PAGES}));
    give(take(pool, 1));
    void *pointer = NULL;
    assert_true(mr_alloc_fast(pool, 1, MR_GRANULE, NULL, &pointer));
    give(pointer);
}

TEST(a_hit_keeps_to_its_alignment)
{
    moor_pool *pool = pool_of(policy);
    take(pool, 1);
    for (size_t alignment = MR_GRANULE; alignment <= 64 * MR_KIB; alignment *= 2) {
        void *pointer = NULL;
        /* This also makes sure of the spare nodes that a hit needs. */
        give(take_with(pool, 1, NULL, (moor_alloc_options){.alignment = alignment, .padding = 1}));
        assert_true(mr_alloc_fast(pool, 1, alignment, NULL, &pointer));
        assert_int_equal((uintptr_t)pointer % alignment, 0);
        assert_ptr_equal(info_of(pointer).base, pointer);
    }
}

TEST(hits_with_no_stream_are_free)
{
    assert_warm_is_free(pool_of(policy), MOOR_STREAM_IDLE, 0, 22);
}

TEST(hits_with_options_and_exact_peaks_are_free)
{
    moor_pool *pool = pool_of(policy);
    assert_ok(moor_pool_exact_peaks(pool));
    assert_warm_is_free(pool, NULL, 4096, 22);
}

TEST(small_hits_beside_another_stream_are_free)
{
    moor_pool *pool = pool_of(policy);
    take(pool, 1);
    assert_ok(moor_set_captures_announced(ctx, 1));
    assert_warm_is_free(pool, new_stream(0), 0, 16);
}

/* Tries first, as a caller with a lock would. Returns how many tries succeeded. */
static size_t try_first(moor_pool *pool, moor_stream *stream)
{
    void *blocks[32] = {0};
    uint64_t seed = 1;
    size_t served = 0;
    for (size_t step = 0; step < 1000; step++) {
        void **block = &blocks[test_below(&seed, MR_COUNT(blocks))], *old = *block;
        size_t size = any_size(&seed, 25);
        cost before = {mallocs, mr_sim_count(rig.sim).calls};
        bool done = old != NULL ? moor_try_free(ctx, old, stream)
                                : moor_try_alloc(pool, size, 512, stream, block);
        assert_int_equal(mallocs, before.mallocs);
        assert_int_equal(mr_sim_count(rig.sim).calls, before.calls);
        served += done;
        if (!done) {
            assert_ptr_equal(*block, old);
            if (old != NULL)
                give_on(old, stream);
            else
                *block = take_with(pool, size, stream, (moor_alloc_options){.alignment = 512});
        }
        moor_info info = MOOR_INFO_INIT;
        if (old != NULL) {
            assert_int_not_equal(moor_lookup(ctx, old, 1, &info), MOOR_OK);
            *block = NULL;
        } else {
            assert_int_equal(info_of(*block).size, size);
            assert_int_equal((uintptr_t)*block % 512, 0);
        }
    }
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        give_on(blocks[i], stream);
    return served;
}

TEST(a_try_serves_hits_and_never_calls_the_driver)
{
    moor_pool *pool = pool_of(policy);
    assert_true(try_first(pool, NULL) > 700);
    moor_stream *stream = new_stream(0);
    assert_int_equal(try_first(pool, stream), 0);
    assert_int_equal(try_first(pool, moor_stream_raw(moor_stream_native(new_stream(0)))), 0);
    /* Beside other streams, frees record fences. */
    assert_ok(moor_set_captures_announced(ctx, 1));
    assert_true(try_first(pool, stream) > 0);
    assert_true(try_first(pool, NULL) > 0);
}

TEST(a_try_declines_what_is_wrong_or_needs_ordering)
{
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, 1000);
    void *pointer = NULL;
    assert_false(moor_try_alloc(NULL, 1, 0, NULL, &pointer));
    assert_false(moor_try_alloc(pool, 1, 0, NULL, NULL));
    assert_false(moor_try_alloc(pool, 0, 0, NULL, &pointer));
    assert_false(moor_try_alloc(pool, SIZE_MAX, 0, NULL, &pointer));
    assert_false(moor_try_alloc(pool, 1, 768, NULL, &pointer));
    assert_false(moor_try_alloc(pool, 1, 2 * MOOR_MAX_ALIGNMENT, NULL, &pointer));
    assert_null(pointer);
    assert_false(moor_try_free(NULL, block, NULL));
    assert_false(moor_try_free(ctx, NULL, NULL));
    assert_false(moor_try_free(ctx, block + 256, NULL));
    assert_false(moor_try_free(ctx, block, MOOR_STREAM_UNKNOWN));
    give(take(pool, 1));
    assert_true(moor_try_alloc(pool, 1, 0, NULL, &pointer));
    assert_true(moor_try_free(ctx, pointer, NULL));
    assert_false(moor_try_free(ctx, pointer, NULL));
    assert_ok(moor_use(ctx, block, new_stream(0)));
    assert_false(moor_try_free(ctx, block, NULL));
    give(block);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(hits_on_the_default_stream_are_free),
        ON_EACH_POLICY(hits_on_an_attached_stream_are_free),
        ON_EACH_POLICY(without_the_promise_a_hit_asks_one_question),
        ON_GROWING(hits_come_back_after_a_block_with_its_own_pages),
        ON_EACH_POLICY(a_hit_keeps_to_its_alignment),
        ON_EACH_POLICY(hits_with_no_stream_are_free),
        ON_EACH_POLICY(hits_with_options_and_exact_peaks_are_free),
        ON_GROWING(a_try_serves_hits_and_never_calls_the_driver),
        ON_EACH_POLICY(a_try_declines_what_is_wrong_or_needs_ordering),
        ON_GROWING(small_hits_beside_another_stream_are_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
