/* GraphEngine's NpuMemoryAllocator, as its executors use it. */
#include "support/scene.h"

/* ---- Its callers ---- */

TEST(a_task_takes_each_type_of_memory_on_the_current_device_and_frees_without_naming_it)
{
    void *empty = &rig;
    rig_choose_device(&rig, 1);
    moor_pool *pools[] = {default_pool(MOOR_DEVICE, MOOR_CURRENT_DEVICE),
                          default_pool(MOOR_HOST, MOOR_CURRENT_DEVICE),
                          pool_with((moor_pool_options){.device = MOOR_CURRENT_DEVICE,
                                                        .flags = MOOR_POOL_RDMA,
                                                        .size = 4 * MR_MIB})};
    rig_choose_device(&rig, MOOR_NO_DEVICE);
    for (size_t i = 0; i < MR_COUNT(pools); i++) {
        char *output = take(pools[i], 5000);
        assert_true(info_of(output).pool == pools[i] && info_of(output).device == 1);
        assert_int_equal(info_of(output).kind, i == 1 ? MOOR_HOST : MOOR_DEVICE);
        give(output);
        assert_int_equal(stats_of(pools[i]).blocks, 0);
    }
    assert_ok(moor_alloc(pools[0], 0, NULL, &empty));
    assert_null(empty);
    give(NULL);
}

TEST(padding_is_a_tail_after_rounding)
{
    static const struct {
        size_t padding;
        size_t size;
        size_t needs;
    } cases[] = {{32, 1, 64},    {32, 224, 256}, {32, 225, 288},
                 {32, 256, 288}, {512, 1, 1024}, {1000, 1001, 3000}};
    moor_pool *padded = pool_with((moor_pool_options){.padding = 32});
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        size_t own = cases[i].padding != 32 ? cases[i].padding : 0;
        char *block = take_with(padded, cases[i].size, NULL, (moor_alloc_options){.padding = own});
        assert_int_equal(info_of(block).rounded, mr_align_up(cases[i].needs, MOOR_MIN_ALIGNMENT));
        assert_int_equal(info_of(block).size, cases[i].size);
    }
}

TEST(a_compiled_subgraph_gets_its_workspace_back_and_a_hint_costs_nothing)
{
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    char *lower = take(pool, 8 * MR_MIB);
    char *workspace = take(pool, 8 * MR_MIB);
    take(pool, 8 * MR_MIB);
    give(lower);
    give(workspace);
    size_t reserved = stats_of(pool).reserved;
    moor_alloc_options hint = {.address = workspace};
    assert_ptr_equal(take_with(pool, 6 * MR_MIB, NULL, hint), workspace);
    assert_ptr_equal(take_with(pool, 8 * MR_MIB, NULL, hint), lower);
    assert_int_equal(stats_of(pool).reserved, reserved);
}

/* ---- Its faults ---- */

TEST(devices_are_checked_have_caches_of_their_own_and_all_are_released)
{
    moor_pool *pool;
    assert_status(moor_pool_default(ctx, MOOR_DEVICE, 2, &pool), MOOR_ERR_BAD_DEVICE);
    char *first = take(default_pool(MOOR_DEVICE, 0), MR_MIB);
    give(first);
    char *second = take(default_pool(MOOR_DEVICE, 1), MR_MIB);
    assert_true(mr_sim_may_use(rig.sim, 1, (uintptr_t)second));
    assert_false(mr_sim_may_use(rig.sim, 0, (uintptr_t)second));
    assert_ok(moor_close(ctx));
    ctx = NULL;
    assert_int_equal(physical(0) + physical(1), 0);
}

/* The teardown has the verdict. */
TEST(a_freed_block_waits_for_its_stream)
{
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    moor_pool *pool = pool_with((moor_pool_options){.limit = 10 * MR_MIB});
    for (uint64_t tag = 1; tag < 4; tag++) {
        moor_stream *stream = new_stream(0);
        char *block = take_on(pool, 8 * MR_MIB, stream);
        stamp(stream, block, 8 * MR_MIB, tag);
        expect(stream, block, 8 * MR_MIB, tag);
        give_on(block, stream);
    }
}

TEST(a_size_just_over_a_bin_does_not_take_the_next)
{
    static const size_t sizes[] = {128 * MR_MIB + 1, MR_GIB + 1};
    for (size_t i = 0; i < MR_COUNT(sizes); i++) {
        moor_pool *pool = pool_of(policy);
        take(pool, sizes[i]);
        assert_in_range(stats_of(pool).reserved, sizes[i], sizes[i] + sizes[i] / 16);
    }
}

TEST(options_are_only_read_so_threads_can_share_them)
{
    static const moor_alloc_options shared = {sizeof shared, .padding = 32};
    void *block;
    assert_ok(moor_alloc_with(default_pool(MOOR_DEVICE, 0), 256, NULL, &shared, &block));
    assert_int_equal(info_of(block).rounded, 512);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_task_takes_each_type_of_memory_on_the_current_device_and_frees_without_naming_it),
        SCENE(padding_is_a_tail_after_rounding),
        SCENE(a_compiled_subgraph_gets_its_workspace_back_and_a_hint_costs_nothing),
        SCENE(devices_are_checked_have_caches_of_their_own_and_all_are_released),
        SCENE(a_freed_block_waits_for_its_stream),
        ON_GROWING(a_size_just_over_a_bin_does_not_take_the_next),
        SCENE(options_are_only_read_so_threads_can_share_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
