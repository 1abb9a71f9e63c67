/* Programs built against earlier and later releases, whose structs are shorter or longer. */
#include "support/scene.h"

#include "base/args.h"

typedef struct {
    size_t struct_size;
    size_t fields[3];
} sample;

/* A struct of this release, and what a later one might add. */
#define LONGER(type)                                                                               \
    struct {                                                                                       \
        type known;                                                                                \
        size_t later[2];                                                                           \
    }

TEST(fields_that_the_caller_lacks_read_as_zero)
{
    sample ours = {9, {9, 9, 9}};
    assert_ok(mr_struct_read(&ours, sizeof ours, &(sample){2 * sizeof(size_t), {1, 2, 3}}));
    assert_memory_equal(ours.fields, ((size_t[]){1, 0, 0}), sizeof ours.fields);
    assert_ok(mr_struct_read(&ours, sizeof ours, NULL));
    assert_int_equal(ours.fields[0], 0);
}

TEST(a_size_that_was_never_set_is_refused)
{
    const size_t sizes[] = {0, 4, 12, 1 << 20, SIZE_MAX - 7};
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    void *block = take(pool, 1);
    for (size_t i = 0; i < MR_COUNT(sizes); i++) {
        moor_info info = {sizes[i], .size = 77};
        moor_stats stats = {sizes[i], .blocks = 77};
        moor_usage usage = {sizes[i], .device = 77};
        assert_status(moor_lookup(ctx, block, 1, &info), MOOR_ERR_INVALID);
        assert_status(moor_pool_stats(pool, &stats), MOOR_ERR_INVALID);
        assert_status(moor_device_usage(ctx, 0, &usage), MOOR_ERR_INVALID);
        assert_true(info.size == 77 && stats.blocks == 77 && usage.device == 77);
        assert_status(moor_open(&(moor_options){.struct_size = sizes[i]}, &ctx), MOOR_ERR_INVALID);
        assert_status(moor_pool_create(ctx, &(moor_pool_options){.struct_size = sizes[i]}, &pool),
                      MOOR_ERR_INVALID);
        assert_status(
            moor_alloc_with(pool, 1, NULL, &(moor_alloc_options){.struct_size = sizes[i]}, &block),
            MOOR_ERR_INVALID);
        assert_status(moor_track(ctx, &(moor_foreign){sizes[i], .base = ELSEWHERE, .size = 1}),
                      MOOR_ERR_INVALID);
        assert_contains(moor_error_message(), "_INIT");
    }
}

TEST(older_options_leave_the_rest_at_its_default)
{
    moor_alloc_options options = {offsetof(moor_alloc_options, padding), .alignment = 4096,
                                  .padding = 1024, .flags = UINT64_MAX};
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    void *block = take(pool, 1);
    assert_ok(moor_alloc_with(pool, 1, NULL, &options, &block));
    assert_int_equal((uintptr_t)block % 4096, 0);
    assert_int_equal(info_of(block).rounded, 256);
}

TEST(newer_options_are_taken_unless_they_ask_for_more)
{
    LONGER(moor_pool_options) options = {.known = {sizeof options, .limit = MR_GIB}};
    moor_pool *pool = NULL;
    assert_ok(moor_pool_create(ctx, &options.known, &pool));
    assert_int_equal(stats_of(pool).limit, MR_GIB);
    options.later[1] = (size_t)1 << 63;
    assert_status(moor_pool_create(ctx, &options.known, &pool), MOOR_ERR_UNSUPPORTED);
}

TEST(older_results_are_not_overrun)
{
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    char *block = take(pool, 100);
    moor_info info = {offsetof(moor_info, rounded), .rounded = 77, .label.id = 77};
    moor_stats stats = {offsetof(moor_stats, rounded), .rounded = 77, .host_waits = 77};
    assert_ok(moor_lookup(ctx, block + 5, 1, &info));
    assert_ok(moor_pool_stats(pool, &stats));
    assert_int_equal(info.struct_size, offsetof(moor_info, rounded));
    assert_true(info.offset == 5 && info.rounded == 77 && info.label.id == 77);
    assert_true(stats.requested == 100 && stats.rounded == 77 && stats.host_waits == 77);
}

TEST(newer_results_get_zeroes)
{
    LONGER(moor_info) info = {.known.struct_size = sizeof info, .later = {77, 77}};
    assert_ok(moor_lookup(ctx, take(pool_of(MOOR_POLICY_PAGED), 100), 1, &info.known));
    assert_int_equal(info.known.struct_size, sizeof info);
    assert_int_equal(info.known.size, 100);
    assert_int_equal(info.later[0] | info.later[1], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(fields_that_the_caller_lacks_read_as_zero),
        SCENE(a_size_that_was_never_set_is_refused),
        SCENE(older_options_leave_the_rest_at_its_default),
        SCENE(newer_options_are_taken_unless_they_ask_for_more),
        SCENE(older_results_are_not_overrun),
        SCENE(newer_results_get_zeroes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
