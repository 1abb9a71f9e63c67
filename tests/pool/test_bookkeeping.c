/* The host memory that records a pool's blocks. */
#include "support/scene.h"

#include "base/system.h"
#include "support/child.h"

enum {
    FEW_BLOCKS = 40000,
    MANY_BLOCKS = 10 * FEW_BLOCKS
};

static char *blocks[MANY_BLOCKS];

static size_t resident(void)
{
    size_t bytes = 0;
    assert_true(mr_system_number("/proc/self", "status", "VmRSS:", &bytes));
    return bytes;
}

static void fill_and_destroy_a_pool(size_t count)
{
    moor_pool *pool = pool_with((moor_pool_options){.kind = MOOR_DEVICE});
    for (size_t i = 0; i < count; i++)
        blocks[i] = take(pool, 256);
    for (size_t i = 0; i < count; i++) {
        assert_ptr_equal(info_of(blocks[i] + 1).base, blocks[i]);
        give(blocks[i]);
    }
    assert_ok(moor_pool_destroy(pool, 0));
}

/* The larger pool has 27 MiB more of it. */
TEST(it_goes_back_with_the_pool)
{
    skip_unless(!SANITIZED && !EMULATED);
    memset(blocks, 1, sizeof blocks);
    fill_and_destroy_a_pool(FEW_BLOCKS);
    size_t after_few = resident();
    fill_and_destroy_a_pool(MANY_BLOCKS);
    assert_in_range(resident(), 1, after_few + 2 * MR_MIB);
}

TEST(later_pools_use_it_again_and_grow_beyond_it)
{
    fill_and_destroy_a_pool(FEW_BLOCKS / 2);
    fill_and_destroy_a_pool(10);
    fill_and_destroy_a_pool(FEW_BLOCKS * (size_t)2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(it_goes_back_with_the_pool),
        SCENE(later_pools_use_it_again_and_grow_beyond_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
