/* GraphEngine's RdmaPoolAllocator, whose one region HCCL registers for remote reads. */
#include "support/scene.h"

#include <moorage/rdma.h>

#include <pthread.h>

static moor_registration with_hccl; /* its size is 0 while there is none */

static int hccl_register(void *user, moor_registration *registration)
{
    (void)user;
    registration->remote_key = 42;
    with_hccl = *registration;
    return 0;
}

static int hccl_deregister(void *user, const moor_registration *registration)
{
    (void)user;
    with_hccl.size -= registration->size;
    return 0;
}

static moor_pool *rdma_pool(void)
{
    return pool_with((moor_pool_options){.flags = MOOR_POOL_RDMA, .size = MR_GIB});
}

/* ---- Its callers ---- */

TEST(one_registration_covers_every_block_and_the_pool_can_begin_again)
{
    moor_nic *hccl;
    moor_nic_options options = {sizeof options, .register_memory = hccl_register,
                                .deregister_memory = hccl_deregister};
    assert_ok(moor_nic_open(ctx, &options, &hccl));
    for (int life = 0; life < 2; life++) {
        void *base;
        size_t size;
        moor_key key = MOOR_KEY_INIT;
        moor_pool *pool = rdma_pool();
        assert_ok(moor_rdma_attach(pool, &hccl, 1, MOOR_ACCESS_REMOTE_READ, 0));
        assert_status(moor_rdma_attach(pool, &hccl, 1, MOOR_ACCESS_REMOTE_READ, 0), MOOR_ERR_BUSY);
        assert_ok(moor_pool_region(pool, &base, &size));
        assert_true(with_hccl.base == base && with_hccl.size == MR_GIB && size == MR_GIB);
        assert_ptr_equal(take(pool, 1000), base);
        char *variable = take(pool, 3 * MR_MIB);
        assert_ok(moor_rdma_key(hccl, variable + 9, 100, &key));
        assert_true(key.remote_key == 42 && key.remote_address == (uintptr_t)variable + 9);
        assert_status(moor_pool_destroy(pool, 0), MOOR_ERR_BUSY);
        assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
        assert_true(with_hccl.size == 0 && physical(0) == 0);
    }
}

TEST(the_best_fit_is_taken_and_neighbours_merge_at_once)
{
    moor_pool *pool = rdma_pool();
    char *blocks[] = {take(pool, 8 * MR_MIB), take(pool, 1), take(pool, 4 * MR_MIB), take(pool, 1)};
    give(blocks[0]);
    give(blocks[2]);
    assert_ptr_equal(take(pool, 3 * MR_MIB), blocks[2]);
    assert_status(moor_free(ctx, blocks[2] + 1, NULL), MOOR_ERR_INTERIOR_POINTER);
    assert_status(moor_free(ctx, blocks[0], NULL), MOOR_ERR_DOUBLE_FREE);
    for (size_t i = 1; i < MR_COUNT(blocks); i++)
        give(blocks[i]);
    assert_ptr_equal(take(pool, MR_GIB - rig.backend->tail), blocks[0]);
}

/* ---- Its faults ---- */

TEST(more_than_half_leaves_the_rest_usable)
{
    moor_pool *pool = rdma_pool();
    take(pool, 513 * MR_MIB - rig.backend->tail);
    take(pool, 511 * MR_MIB - rig.backend->tail);
    assert_int_equal(stats_of(pool).cached, 0);
}

TEST(a_size_near_the_largest_does_not_wrap)
{
    void *block = NULL;
    moor_pool *pool = rdma_pool();
    for (size_t below = 0; below < 1024; below += 31)
        assert_status(moor_alloc(pool, SIZE_MAX - below, NULL, &block), MOOR_ERR_TOO_LARGE);
    assert_true(block == NULL && stats_of(pool).blocks == 0);
}

static void *read_the_region(void *pool)
{
    for (int round = 0; round < 1000; round++) {
        void *base;
        size_t size;
        assert_ok(moor_pool_region(pool, &base, &size));
        give(take(pool, size / 4));
    }
    return NULL;
}

TEST(threads_share_a_pool_and_closing_frees_it)
{
    pthread_t other;
    moor_pool *pool = rdma_pool();
    assert_int_equal(pthread_create(&other, NULL, read_the_region, pool), 0);
    read_the_region(pool);
    assert_int_equal(pthread_join(other, NULL), 0);
    assert_ok(moor_close(ctx));
    ctx = NULL;
    assert_int_equal(physical(0), 0);
}

/* The teardown has the verdict on the order. */
TEST(there_are_many_pools_with_alignment_statistics_and_stream_order)
{
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    moor_pool *pools[] = {rdma_pool(), rdma_pool()};
    take(pools[0], 1);
    for (uint64_t tag = 1; tag < 4; tag++) {
        moor_stream *stream = new_stream(0);
        char *block =
            take_with(pools[0], 600 * MR_MIB, stream, (moor_alloc_options){.alignment = MR_MIB});
        assert_int_equal((uintptr_t)block % MR_MIB, 0);
        stamp(stream, block, 600 * MR_MIB, tag);
        give_on(block, stream);
    }
    assert_true(stats_of(pools[0]).allocations == 4 && stats_of(pools[1]).allocations == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(one_registration_covers_every_block_and_the_pool_can_begin_again),
        SCENE(the_best_fit_is_taken_and_neighbours_merge_at_once),
        SCENE(more_than_half_leaves_the_rest_usable),
        SCENE(a_size_near_the_largest_does_not_wrap),
        SCENE(threads_share_a_pool_and_closing_frees_it),
        SCENE(there_are_many_pools_with_alignment_statistics_and_stream_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
