/* Grants. The model reports a kernel that touches memory to which its device has no access. */
#include "support/scene.h"

#include <moorage/sleep.h>

#include <pthread.h>

/* Ascend can only cut the link between two devices, once no page needs it. */
#define REVOKES_BY_PAGE (!rig_on("ascend"))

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
    assert_ok(rig.backend->ops->device_open(rig.backend, 1, &(mr_device_props){0}));
    assert_ok(mr_sim_write(rig.sim, 1, NULL, (uintptr_t)block, SIZE, 1));
    scene_close();
}

/* ---- Revoking, and single blocks ---- */

static const int one[] = {1};
static const int both[] = {1, 2};

static bool may_use(int device, const char *byte)
{
    return mr_sim_may_use(rig.sim, device, (uintptr_t)byte);
}

static uint64_t devices_of(moor_pool *pool)
{
    moor_pool_info info = MOOR_POOL_INFO_INIT;
    assert_ok(moor_pool_query(pool, &info));
    return info.devices;
}

TEST(a_revoke_waits_for_the_peer_and_covers_present_and_later_memory)
{
    scene_open(&(mr_sim_options){.devices = 3, .busy = true}, NULL);
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, SIZE);
    assert_ok(moor_pool_revoke(pool, 1));
    assert_ok(moor_pool_grant(pool, 1));
    assert_ok(moor_pool_grant(pool, 1));
    assert_ok(moor_pool_grant(pool, 2));
    assert_ok(moor_grant(ctx, block, one, 1));
    assert_int_equal(devices_of(pool), 7);
    assert_ok(mr_sim_write(rig.sim, 1, NULL, (uintptr_t)block, SIZE, 1));
    assert_ok(moor_pool_revoke(pool, 1));
    assert_ok(moor_pool_revoke(pool, 0));
    assert_int_equal(devices_of(pool), 5);
    char *later = take(pool, SIZE);
    for (int device = 0; device < 3; device++) {
        assert_int_equal(reaches(device, block, SIZE), device != 1);
        assert_int_equal(reaches(device, later, SIZE), device != 1);
    }
    assert_ok(moor_grant(ctx, later, one, 1));
    assert_true(reaches(1, later, SIZE));
}

TEST(a_blocks_access_lasts_while_any_grant_needs_it)
{
    moor_pool *pool = pool_of(policy);
    char *blocks[] = {take(pool, 100), take(pool, 100), take(pool, 100)};
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        assert_ok(moor_grant(ctx, blocks[i] + 99, (int[]){0, 1, 1}, 3));
    assert_int_equal(devices_of(pool), 1);
    assert_ok(moor_revoke(ctx, blocks[0], one, 1));
    assert_ok(moor_revoke(ctx, blocks[0], one, 1));
    assert_true(reaches(1, blocks[1], 100));

    /* A block at the same address does not inherit the grant. */
    give(blocks[1]);
    take_with(pool, 100, NULL,
              (moor_alloc_options){.address = blocks[1], .flags = MOOR_ALLOC_REQUIRE_ADDRESS});
    assert_ok(moor_revoke(ctx, blocks[2], one, 1));
    assert_false(reaches(1, blocks[1], 100));

    assert_ok(moor_grant(ctx, blocks[0], one, 1));
    assert_ok(moor_pool_grant(pool, 1));
    assert_ok(moor_revoke(ctx, blocks[0], one, 1));
    assert_true(reaches(1, blocks[0], 100));
}

TEST(a_block_of_a_paged_pool_opens_only_its_pages_and_keeps_them_through_sleep)
{
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    moor_sparse *sparse = NULL;
    moor_sparse_info buffer = MOOR_SPARSE_INFO_INIT;
    size_t size = SIZE - rig.backend->tail;
    char *blocks[] = {take(pool, size), take(pool, size), take(pool, size)};
    assert_ok(moor_sparse_create(pool, PAGE, 0, &sparse));
    assert_ok(moor_sparse_commit(sparse, 0, PAGE));
    assert_ok(moor_sparse_query(sparse, &buffer));
    assert_ok(moor_pool_tag(pool, "weights"));
    assert_ok(moor_grant(ctx, blocks[0], one, 1));
    assert_ok(moor_grant(ctx, blocks[1], one, 1));
    assert_false(may_use(1, blocks[2]) || may_use(1, buffer.base));

    assert_ok(moor_sleep(ctx, NULL, MOOR_SLEEP_DROP));
    assert_ok(moor_revoke(ctx, blocks[1], one, 1));
    assert_ok(moor_grant(ctx, blocks[2], one, 1));
    assert_ok(moor_wake(ctx, NULL));
    assert_true(reaches(1, blocks[0], SIZE) && reaches(1, blocks[2], SIZE));
    assert_false(may_use(1, blocks[1]) || may_use(1, buffer.base));

    for (int allow = 1; allow >= 0; allow--) {
        assert_ok(moor_sleep(ctx, NULL, MOOR_SLEEP_DROP));
        assert_ok(allow ? moor_pool_grant(pool, 1) : moor_pool_revoke(pool, 1));
        assert_ok(moor_wake(ctx, NULL));
        assert_int_equal(may_use(1, buffer.base) + may_use(1, blocks[0]) + may_use(1, blocks[1]),
                         3 * allow);
    }
}

TEST(a_pool_inside_a_paged_block_is_granted_its_pages)
{
    skip_unless(REVOKES_BY_PAGE);
    char *block = take(pool_of(MOOR_POLICY_PAGED), 2 * SIZE);
    moor_pool *low = pool_with((moor_pool_options){.base = block, .size = SIZE});
    moor_pool *high = pool_with((moor_pool_options){.base = block + SIZE, .size = SIZE});
    char *inner = take(high, 100);
    assert_ok(moor_pool_grant(low, 1));
    assert_true(reaches(1, block, SIZE) && devices_of(low) == 3 && !may_use(1, inner));
    assert_ok(moor_grant(ctx, inner, one, 1));
    assert_ok(moor_pool_revoke(low, 1));
    assert_true(reaches(1, inner, 100) && devices_of(low) == 1 && !may_use(1, block));
    assert_ok(moor_pool_revoke(high, 1));
    assert_false(may_use(1, inner));
}

TEST(the_drivers_switch_stays_on_for_other_pools_and_contexts)
{
    moor_context *other = NULL;
    moor_pool *theirs = NULL;
    moor_pool *pools[] = {pool_of(MOOR_POLICY_SEGMENTED), pool_of(MOOR_POLICY_FIXED)};
    char *block = take(pools[0], 100);
    assert_ok(mr_open_on(rig.backend, NULL, &other));
    assert_ok(moor_pool_create(other, &(moor_pool_options){sizeof(moor_pool_options), .size = PAGE},
                               &theirs));
    assert_ok(moor_pool_grant(theirs, 1));
    for (size_t i = 0; i < 2; i++)
        assert_ok(moor_pool_grant(pools[i], 1));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(moor_pool_revoke(pools[i], 1));
        assert_true(may_use(1, block));
    }
    assert_ok(moor_pool_revoke(theirs, 1));
    assert_false(may_use(1, block));
    assert_ok(moor_close(other));
}

TEST(a_list_with_a_bad_device_changes_nothing)
{
    scene_open(&(mr_sim_options){.devices = 3, .isolated = 1U << 2}, NULL);
    char *block = take(pool_of(policy), SIZE);
    track(ELSEWHERE, 100, 0);
    assert_status(moor_grant(ctx, block, both, 2), MOOR_ERR_NOT_PEER);
    assert_status(moor_grant(ctx, block, (int[]){1, 3}, 2), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_grant(ctx, block, one, 0), MOOR_ERR_INVALID);
    assert_status(moor_grant(ctx, block, NULL, 1), MOOR_ERR_INVALID);
    assert_status(moor_grant(ctx, ELSEWHERE, one, 1), MOOR_ERR_WRONG_ORIGIN);
    assert_status(moor_grant(ctx, ELSEWHERE + 100, one, 1), MOOR_ERR_UNKNOWN_POINTER);
    assert_false(may_use(1, block));
    assert_ok(moor_grant(ctx, block, one, 1));
    assert_status(moor_revoke(ctx, block, both, 2), MOOR_ERR_NOT_PEER);
    assert_status(moor_pool_revoke(default_pool(MOOR_PINNED, 0), 1), MOOR_ERR_UNSUPPORTED);
    assert_true(may_use(1, block));
}

#define ACCESS_OPS                                                                                 \
    (MR_SIM_ONLY(MR_SIM_OP_SET_ACCESS) | MR_SIM_ONLY(MR_SIM_OP_CLEAR_ACCESS) |                     \
     MR_SIM_ONLY(MR_SIM_OP_ENABLE_PEER) | MR_SIM_ONLY(MR_SIM_OP_DISABLE_PEER))

/* Two bits for each of the block's granules. */
static uint64_t access_to(const char *block)
{
    uint64_t bits = 0;
    for (size_t at = 0; at < 2 * SIZE; at += PAGE)
        bits = bits << 2 | (uint64_t)may_use(1, block + at) << 1 | may_use(2, block + at);
    return bits;
}

TEST(a_failure_at_any_call_is_rolled_back)
{
    scene_open(&(mr_sim_options){.devices = 3}, NULL);
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, 2 * SIZE);
    take(pool, 100);
    const uint64_t outcomes[] = {UINT64_MAX, 0, UINT64_MAX / 3 * 2, 0};
    for (size_t step = 0; step < MR_COUNT(outcomes); step++) {
        uint64_t before = access_to(block);
        uint64_t devices = devices_of(pool);
        moor_status status = MOOR_ERR_DRIVER;
        for (uint64_t nth = 1; status != MOOR_OK; nth++) {
            assert_true(access_to(block) == before && devices_of(pool) == devices);
            mr_sim_fail_nth(rig.sim, ACCESS_OPS, nth, MOOR_ERR_DRIVER);
            status = step < 2 ? (step == 0 ? moor_grant : moor_revoke)(ctx, block, both, 2)
                              : (step == 2 ? moor_pool_grant : moor_pool_revoke)(pool, 1);
            assert_true(status == MOOR_ERR_DRIVER || (status == MOOR_OK && nth > 1));
        }
        mr_sim_fail_nth(rig.sim, 0, 0, MOOR_OK);
        assert_int_equal(access_to(block), outcomes[step]);
    }
}

static void fail_from_the_second_on(void *calls, mr_sim_op op, int device)
{
    (void)device;
    if ((MR_SIM_ONLY(op) & ACCESS_OPS) != 0 && ++*(int *)calls == 2)
        mr_sim_fail_all(rig.sim, ACCESS_OPS, MOOR_ERR_DRIVER);
}

TEST(a_rollback_that_fails_is_mended_by_the_next_call)
{
    skip_unless(REVOKES_BY_PAGE);
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    char *block = take(pool, 2 * SIZE);
    for (int allow = 0; allow < 2; allow++) {
        int calls = 0;
        if (allow)
            assert_ok(moor_pool_grant(pool, 1));
        mr_sim_set_hook(rig.sim, fail_from_the_second_on, &calls);
        assert_status(allow ? moor_pool_revoke(pool, 1) : moor_pool_grant(pool, 1),
                      MOOR_ERR_DRIVER);
        mr_sim_set_hook(rig.sim, NULL, NULL);
        mr_sim_fail_all(rig.sim, 0, MOOR_OK);
        assert_int_not_equal(may_use(1, block), allow);
        assert_ok(allow ? moor_pool_grant(pool, 1) : moor_pool_revoke(pool, 1));
        assert_int_equal(may_use(1, block), allow);
    }
}

typedef struct lender {
    pthread_t thread;
    moor_pool *pool;
    uint64_t seed;
    bool failed;
} lender;

/* Whatever the others do, a block is reachable from its grant until its revoke or free. */
static void *lend_blocks(void *argument)
{
    lender *self = argument;
    struct {
        void *base;
        size_t size;
    } held[6] = {{0}};
    for (int round = 0; round < 150 && !self->failed; round++) {
        size_t i = test_below(&self->seed, MR_COUNT(held));
        if (held[i].base != NULL) {
            self->failed |=
                !may_use(1, held[i].base) || !may_use(1, (char *)held[i].base + held[i].size - 1);
            self->failed |= round % 3 != 0 && moor_revoke(ctx, held[i].base, one, 1) != MOOR_OK;
            self->failed |= moor_free(ctx, held[i].base, NULL) != MOOR_OK;
        }
        held[i].size = any_size(&self->seed, 24);
        self->failed |= moor_alloc(self->pool, held[i].size, NULL, &held[i].base) != MOOR_OK ||
                        moor_grant(ctx, held[i].base, one, 1) != MOOR_OK;
    }
    return NULL;
}

TEST(threads_grant_and_revoke_neighbours)
{
    lender lenders[3];
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, 100);
    for (size_t i = 0; i < MR_COUNT(lenders); i++) {
        lenders[i] = (lender){.pool = pool, .seed = i + 1};
        assert_int_equal(pthread_create(&lenders[i].thread, NULL, lend_blocks, &lenders[i]), 0);
    }
    for (size_t i = 0; i < MR_COUNT(lenders); i++)
        assert_int_equal(pthread_join(lenders[i].thread, NULL), 0);
    for (size_t i = 0; i < MR_COUNT(lenders); i++)
        assert_false(lenders[i].failed);
    assert_ok(moor_pool_revoke(pool, 1));
    assert_false(may_use(1, block));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(grants_add_up_and_cover_present_and_later_memory),
        ON_EACH_POLICY(closing_waits_for_a_peer),
        SCENE(a_grant_follows_pages_that_move_and_come_back),
        ON_EACH_POLICY(a_device_that_is_no_peer_is_refused_and_left_alone),
        SCENE(pinned_memory_needs_no_grant_and_pageable_memory_takes_none),
        ON_EACH_POLICY(a_revoke_waits_for_the_peer_and_covers_present_and_later_memory),
        ON_EACH_POLICY(a_blocks_access_lasts_while_any_grant_needs_it),
        SCENE(a_block_of_a_paged_pool_opens_only_its_pages_and_keeps_them_through_sleep),
        SCENE(a_pool_inside_a_paged_block_is_granted_its_pages),
        SCENE(the_drivers_switch_stays_on_for_other_pools_and_contexts),
        ON_EACH_POLICY(a_list_with_a_bad_device_changes_nothing),
        ON_EACH_POLICY(a_failure_at_any_call_is_rolled_back),
        SCENE(a_rollback_that_fails_is_mended_by_the_next_call),
        ON_EACH_POLICY(threads_grant_and_revoke_neighbours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
