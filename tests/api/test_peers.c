/* Grants. The model reports a kernel that touches memory to which its device has no access. */
#include "support/scene.h"

#define SIZE (32 * MR_MIB)

static bool reaches(int device, const char *block, size_t size)
{
    rig_assert_clean(&rig);
    assert_ok(mr_sim_write(rig.sim, device, NULL, (uintptr_t)block, size, 1));
    finish_work();
    mr_sim_verdict verdict = mr_sim_violations(rig.sim);
    assert_int_equal(verdict.total, verdict.of[MR_SIM_UNMAPPED]);
    mr_sim_clear_violations(rig.sim);
    return verdict.total == 0;
}

TEST(grants_add_up_and_cover_present_and_later_memory)
{
    scene_open(&(mr_sim_options){.devices = 3}, NULL);
    moor_pool *pool = pool_of(policy);
    moor_pool *graphs = NULL;
    assert_ok(moor_private_pool_create(pool, &graphs));
    char *blocks[6] = {take(pool, 100), take_on(pool, SIZE, new_stream(0)), take(graphs, SIZE)};
    assert_false(reaches(1, blocks[0], 100));
    assert_ok(moor_pool_grant(pool, 1));
    assert_false(reaches(2, blocks[0], 100));
    blocks[3] = take(pool, SIZE);
    for (int device = 0; device < 3; device++)
        assert_ok(moor_pool_grant(pool, device));
    blocks[4] = take_on(pool, SIZE, new_stream(0));
    blocks[5] = take(graphs, SIZE);
    for (size_t i = 0; i < 3 * MR_COUNT(blocks); i++)
        assert_true(reaches((int)(i % 3), blocks[i / 3], info_of(blocks[i / 3]).size));
    assert_ok(moor_private_pool_release(graphs));
}

TEST(a_grant_follows_pages_that_move_and_come_back)
{
    for (int grant_first = 0; grant_first < 2; grant_first++) {
        moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
        char *home = take(pool, SIZE);
        take(pool, SIZE);
        if (grant_first)
            assert_ok(moor_pool_grant(pool, 1));
        give(home);
        char *away = take(pool, 2 * SIZE);
        assert_true(stats_of(pool).pages_moved > 0);
        assert_ok(moor_pool_grant(pool, 1));
        assert_true(reaches(1, away, 2 * SIZE));
        give(away);
        size_t maps = mr_sim_count(rig.sim).calls_of[MR_SIM_OP_MAP];
        assert_ptr_equal(take_with(pool, SIZE, NULL, (moor_alloc_options){.address = home}), home);
        assert_int_equal(mr_sim_count(rig.sim).calls_of[MR_SIM_OP_MAP], maps);
        assert_true(reaches(1, home, SIZE));
    }
}

TEST(a_device_that_is_no_peer_is_refused_and_left_alone)
{
    scene_open(&(mr_sim_options){.devices = 3, .isolated = 1U << 2}, NULL);
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, SIZE);
    assert_status(moor_pool_grant(pool, 2), MOOR_ERR_NOT_PEER);
    assert_int_equal(mr_sim_count(rig.sim).opened, 1);
    assert_true(reaches(0, take(pool, SIZE), SIZE));
    assert_ok(moor_pool_grant(pool, 1));
    assert_true(reaches(1, block, SIZE));
    assert_false(reaches(2, block, SIZE));
}

TEST(pinned_memory_needs_no_grant_and_pageable_memory_takes_none)
{
    assert_ok(moor_pool_grant(default_pool(MOOR_PINNED, 0), 1));
    assert_status(moor_pool_grant(default_pool(MOOR_HOST, 0), 1), MOOR_ERR_UNSUPPORTED);
}

/* No call names the peer's stream, so only the grant says that its work matters. */
TEST(closing_waits_for_a_peer)
{
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, SIZE);
    assert_ok(moor_pool_grant(pool, 1));
    /* The application has its own hold on the peer's context. */
    assert_ok(rig.backend->ops->device_open(rig.backend, 1, &(mr_device_facts){0}));
    assert_ok(mr_sim_write(rig.sim, 1, NULL, (uintptr_t)block, SIZE, 1));
    scene_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(grants_add_up_and_cover_present_and_later_memory),
        ON_EACH_POLICY(closing_waits_for_a_peer),
        SCENE(a_grant_follows_pages_that_move_and_come_back),
        ON_EACH_POLICY(a_device_that_is_no_peer_is_refused_and_left_alone),
        SCENE(pinned_memory_needs_no_grant_and_pageable_memory_takes_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
