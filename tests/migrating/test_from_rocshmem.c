/* rocSHMEM's MemoryAllocator, as its symmetric heap and its internal objects use it. */
#include "sim/stand_in.h"
#include "support/scene.h"

#include <moorage/share.h>

#define HEAP (16 * MR_MIB)

static moor_pool *symmetric_heap(moor_kind kind, int device)
{
    return pool_with((moor_pool_options){
        .kind = kind, .device = device, .flags = MOOR_POOL_SYMMETRIC, .size = HEAP});
}

static char *base_of(moor_pool *pool)
{
    void *base = NULL;
    size_t size;
    assert_ok(moor_pool_region(pool, &base, &size));
    return base;
}

/* ---- Its callers ---- */

/* Their uncached heap was silently fine-grained on ROCm 6.0 to 6.4, and chosen at build time. */
TEST(each_variant_of_the_heap_is_chosen_at_run_time_and_is_what_it_says)
{
    static const moor_kind kinds[] = {MOOR_DEVICE,  MOOR_FINE_GRAINED,    MOOR_UNCACHED,
                                      MOOR_MANAGED, MOOR_PINNED_COHERENT, MOOR_HOST};
    for (size_t i = 0; i < MR_COUNT(kinds); i++) {
        moor_pool_info info = MOOR_POOL_INFO_INIT;
        moor_pool *heap = symmetric_heap(kinds[i], 0);
        char *block = take_on(heap, 1000, MOOR_STREAM_IDLE);
        assert_ok(moor_pool_query(heap, &info));
        assert_true(info.kind == kinds[i] && info_of(block).kind == kinds[i]);
        if (kinds[i] != MOOR_HOST)
            assert_int_equal(mr_sim_peek_pointer(rig.sim, (uintptr_t)block).kind, kinds[i]);
        assert_ok(moor_pool_destroy(heap, MOOR_DESTROY_FORCE));
    }
}

TEST(two_ranks_get_the_same_offsets_and_share_by_ipc)
{
    moor_pool *heaps[] = {symmetric_heap(MOOR_FINE_GRAINED, 0),
                          symmetric_heap(MOOR_FINE_GRAINED, 1)};
    char *blocks[2][8] = {{NULL}};
    moor_ticket ticket;
    void *view = NULL;
    uint64_t seed = 1;
    for (int step = 0; step < 200; step++) {
        size_t slot = test_below(&seed, 8);
        size_t size = any_size(&seed, 19);
        for (int rank = 0; rank < 2; rank++) {
            give_on(blocks[rank][slot], MOOR_STREAM_IDLE);
            blocks[rank][slot] = take_on(heaps[rank], size, MOOR_STREAM_IDLE);
        }
        assert_int_equal(blocks[0][slot] - base_of(heaps[0]), blocks[1][slot] - base_of(heaps[1]));
    }
    mr_sim_host_write(rig.sim, (uintptr_t)blocks[1][0], 1, 9);
    assert_ok(moor_export(ctx, blocks[1][0], &ticket));
    assert_ok(moor_import(ctx, &ticket, 0, &view, NULL));
    expect(NULL, view, 1, 9);
}

static unsigned flags_given;
static int failure;

static int like_hip_malloc(void **pointer, size_t size)
{
    *pointer = failure == 0 ? malloc(size) : NULL;
    return failure;
}

static int like_hip_ext_malloc(void **pointer, size_t size, unsigned flags)
{
    flags_given = flags;
    return like_hip_malloc(pointer, size);
}

static int like_hip_free(void *pointer)
{
    free(pointer);
    return 0;
}

static int like_posix_memalign(void **pointer, size_t alignment, size_t size)
{
    return failure != 0 ? failure : posix_memalign(pointer, alignment, size);
}

static void *like_malloc(size_t size)
{
    return failure == 0 ? malloc(size) : NULL;
}

/* Theirs exited on a HIP error, and dropped that of posix_memalign. */
TEST(each_constructor_is_a_source_whose_failure_is_a_status)
{
    static const moor_source sources[] = {
        {sizeof(moor_source), .alloc_flags = like_hip_ext_malloc, .free_status = like_hip_free,
         .flags = 3},
        {sizeof(moor_source), .alloc_status = like_hip_malloc, .free_status = like_hip_free},
        {sizeof(moor_source), .alloc_plain = like_malloc, .free_plain = free},
        {sizeof(moor_source), .alloc_aligned = like_posix_memalign, .free_plain = free,
         .alignment = 64},
    };
    for (size_t i = 0; i < MR_COUNT(sources); i++) {
        void *refused;
        moor_kind kind = i == 0 ? MOOR_MANAGED : MOOR_HOST;
        moor_pool *pool = pool_with((moor_pool_options){.kind = kind, .source = &sources[i]});
        failure = 2;
        assert_status(moor_alloc(pool, 100, MOOR_STREAM_IDLE, &refused), MOOR_ERR_OUT_OF_MEMORY);
        failure = 0;
        char *object = take_on(pool, 100, MOOR_STREAM_IDLE);
        memset(object, 1, 100);
        assert_int_equal(info_of(object).kind, kind);
        give_on(object, MOOR_STREAM_IDLE);
    }
    assert_int_equal(flags_given, 3);
}

/* ---- Its faults ---- */

TEST(blocks_merge_align_and_refuse_a_bad_free)
{
    moor_pool *heap = symmetric_heap(MOOR_UNCACHED, 0);
    char *blocks[64];
    for (size_t i = 0; i < MR_COUNT(blocks); i++) {
        blocks[i] =
            take_with(heap, 128, MOOR_STREAM_IDLE, (moor_alloc_options){.alignment = 65536});
        assert_int_equal((uintptr_t)blocks[i] % 65536, 0);
    }
    assert_status(moor_free(ctx, blocks[0] + 8, MOOR_STREAM_IDLE), MOOR_ERR_INTERIOR_POINTER);
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        give_on(blocks[i * 27 % MR_COUNT(blocks)], MOOR_STREAM_IDLE);
    assert_status(moor_free(ctx, blocks[0], MOOR_STREAM_IDLE), MOOR_ERR_DOUBLE_FREE);
    assert_ptr_equal(take_on(heap, HEAP, MOOR_STREAM_IDLE), base_of(heap));
}

TEST(a_block_is_resized_by_a_copy_in_stream_order)
{
    char back[8] = "";
    moor_pool *heap = symmetric_heap(MOOR_DEVICE, 0);
    char *block = take(heap, 1000);
    assert_ok(moor_copy(ctx, block, "kept", 5));
    char *larger = take(heap, 5000);
    assert_ok(moor_copy_async(ctx, larger, block, 1000, NULL));
    give(block);
    assert_ok(moor_copy(ctx, back, larger, 5));
    assert_string_equal(back, "kept");
}

TEST(a_heap_of_a_custom_size_takes_that_and_no_more)
{
    (void)symmetric_heap(MOOR_FINE_GRAINED, 0);
    assert_int_equal(mr_sim_count(rig.sim).peak_physical[0], HEAP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(each_variant_of_the_heap_is_chosen_at_run_time_and_is_what_it_says),
        SCENE(two_ranks_get_the_same_offsets_and_share_by_ipc),
        SCENE(each_constructor_is_a_source_whose_failure_is_a_status),
        SCENE(blocks_merge_align_and_refuse_a_bad_free),
        SCENE(a_block_is_resized_by_a_copy_in_stream_order),
        SCENE(a_heap_of_a_custom_size_takes_that_and_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
