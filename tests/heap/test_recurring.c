/* Host blocks of recurring sizes are kept whole between a free and the next allocation. Nothing may
 * show it. */
#include "support/scene.h"

#include <pthread.h>

static int count_block(void *count, const moor_info *info)
{
    (void)info;
    ++*(size_t *)count;
    return 0;
}

/* Leaves the block freed on the fast path, which the first free of an address is not. */
static char *freed_again(moor_pool *pool, size_t size)
{
    char *block = NULL;
    for (int i = 0; i < 3; i++) {
        block = take_on(pool, size, MOOR_STREAM_IDLE);
        give_on(block, MOOR_STREAM_IDLE);
    }
    return block;
}

TEST(a_freed_block_is_gone_for_every_call)
{
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    size_t count = 0;
    assert_status(look_up(freed_again(pool, 5000) + 10, 1), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(moor_free(ctx, freed_again(pool, 5000), MOOR_STREAM_IDLE), MOOR_ERR_DOUBLE_FREE);
    assert_status(moor_use(ctx, freed_again(pool, 5000), NULL), MOOR_ERR_UNKNOWN_POINTER);
    (void)freed_again(pool, 5000);
    assert_ok(moor_walk(ctx, count_block, &count));
    assert_int_equal(count, 0);
    assert_int_equal(stats_of(pool).blocks + stats_of(pool).requested + stats_of(pool).rounded, 0);
    (void)freed_again(pool, 5000);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved, 0);
}

TEST(its_memory_serves_other_sizes_before_the_pool_grows)
{
    moor_pool *pool = default_pool(MOOR_HOST, 0);
    (void)freed_again(pool, 2 * MR_MIB);
    (void)take_on(pool, MR_MIB, MOOR_STREAM_IDLE);
    assert_int_equal(stats_of(pool).reserved, 2 * MR_MIB);
}

TEST(each_life_has_its_own_size_and_sequence_and_overlaps_no_other)
{
    moor_pool *pool = default_pool(MOOR_HOST, 0);
    struct {
        char *base;
        size_t size;
    } live[24] = {0};
    uint64_t seed = 3;
    uint64_t sequence = 0;
    size_t requested = 0;
    for (size_t step = 0; step < 20000; step++) {
        size_t slot = test_below(&seed, MR_COUNT(live));
        if (live[slot].base != NULL) {
            give_on(live[slot].base, MOOR_STREAM_IDLE);
            assert_status(look_up(live[slot].base, 1), MOOR_ERR_UNKNOWN_POINTER);
        }
        requested -= live[slot].size;
        size_t size = ((size_t)512 << 2 * test_below(&seed, 6)) - test_below(&seed, 200);
        char *base = take_on(pool, size, MOOR_STREAM_IDLE);
        live[slot].base = base;
        requested += live[slot].size = size;
        for (size_t i = 0; i < MR_COUNT(live); i++)
            assert_true(i == slot || live[i].base + live[i].size <= base ||
                        base + size <= live[i].base);
        moor_info info = info_of(base + size - 1);
        assert_int_equal(info.size, size);
        assert_true(info.sequence > sequence);
        sequence = info.sequence;
        if (step % 997 == 0)
            assert_int_equal(stats_of(pool).requested, requested);
    }
}

static bool stop_reading;

static void *read_until_stopped(void *block)
{
    moor_info info = MOOR_INFO_INIT;
    while (!MR_LOAD(stop_reading)) {
        moor_status status = moor_lookup(ctx, block, 1, &info);
        assert_true(status == MOOR_ERR_UNKNOWN_POINTER || (status == MOOR_OK && info.size == 1000));
    }
    return NULL;
}

TEST(a_reader_sees_it_live_or_not_at_all)
{
    moor_pool *pool = default_pool(MOOR_HOST, 0);
    pthread_t reader;
    stop_reading = false;
    assert_int_equal(pthread_create(&reader, NULL, read_until_stopped, freed_again(pool, 1000)), 0);
    for (int i = 0; i < 50000; i++)
        (void)freed_again(pool, 1000);
    MR_STORE(stop_reading, true);
    assert_int_equal(pthread_join(reader, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_freed_block_is_gone_for_every_call),
        SCENE(its_memory_serves_other_sizes_before_the_pool_grows),
        SCENE(each_life_has_its_own_size_and_sequence_and_overlaps_no_other),
        SCENE(a_reader_sees_it_live_or_not_at_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
