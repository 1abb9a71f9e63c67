/* What lookup says that a pointer supports, held against what then works. Scenario 26. */
#include "sharing.h"

#include "sim/stand_in.h"

static void assert_truthful(char *block, size_t size)
{
    uint64_t traits = info_of(block).traits;
    moor_ticket ticket;
    uintptr_t start = 0;
    size_t length = 0;
    uint64_t offset;
    int fd;
    assert_int_equal((traits & MOOR_TRAIT_CLASSIC_IPC) != 0,
                     mr_sim_peek_pointer(rig.sim, (uintptr_t)block).props.ipc);
    assert_int_equal(moor_export(ctx, block, &ticket) == MOOR_OK,
                     (traits & MOOR_TRAIT_EXPORT) != 0);
    assert_status(moor_export_dmabuf(ctx, block + 1, size - 1, &fd, &offset),
                  traits & MOOR_TRAIT_DMABUF ? MOOR_OK : MOOR_ERR_UNSUPPORTED);
    if ((traits & MOOR_TRAIT_DMABUF) == 0)
        return;
    assert_true(mr_sim_dmabuf_range(rig.sim, fd, &start, &length));
    assert_true(start + offset == (uintptr_t)block + 1 && offset + size - 1 <= length);
    assert_int_equal(close(fd), 0);
}

TEST(each_trait_is_kept_on_devices_with_and_without_it)
{
    for (int lacking = 0; lacking < 4; lacking++) {
        scene_open(&(mr_sim_options){.no_dmabuf = lacking & 1, .no_ipc = lacking & 2}, NULL);
        moor_pool *pool = pool_of(policy);
        take(pool, 300);
        assert_truthful(take(pool, 5000), 5000);
        char *large = take(pool, 3 * PAGE + 1);
        assert_truthful(large, 3 * PAGE + 1);
        assert_int_equal((info_of(large).traits & MOOR_TRAIT_REMAPPABLE) != 0,
                         policy == MOOR_POLICY_PAGED);
        assert_int_equal((info_of(large).traits & MOOR_TRAIT_DMABUF) == 0, lacking & 1);
    }
}

TEST(host_memory_and_foreign_ranges_tell_the_truth_too)
{
    uintptr_t theirs = 0;
    char *plain = take(default_pool(MOOR_PINNED, 0), 5000);
    char *shareable = take(
        pool_with((moor_pool_options){.kind = MOOR_PINNED, .flags = MOOR_POOL_SHAREABLE}), 5000);
    assert_true(info_of(plain).traits == 0 && info_of(shareable).traits == MOOR_TRAIT_EXPORT);
    assert_truthful(plain, 5000);
    assert_truthful(shareable, 5000);

    assert_ok(rig.backend->ops->alloc(rig.backend, 0, (mr_memory){0}, PAGE, &theirs));
    track((void *)theirs, PAGE, 0);
    assert_int_equal(info_of((void *)theirs).traits, MOOR_TRAIT_CLASSIC_IPC | MOOR_TRAIT_DMABUF);
    assert_truthful((char *)theirs, PAGE);
    assert_ok(rig.backend->ops->free(rig.backend, 0, MOOR_DEVICE, theirs, PAGE));
}

TEST(a_pool_that_requires_classic_ipc_has_it_or_is_refused)
{
    moor_pool *pool;
    moor_pool_options options = {sizeof options, .flags = MOOR_POOL_CLASSIC_IPC};
    char *block = take(pool_with(options), 5 * PAGE);
    assert_true(info_of(block).traits & MOOR_TRAIT_CLASSIC_IPC);
    assert_truthful(block, 5 * PAGE);

    options.policy = MOOR_POLICY_PAGED;
    assert_status(moor_pool_create(ctx, &options, &pool), MOOR_ERR_UNSUPPORTED);
    options.policy = MOOR_POLICY_DEFAULT;
    options.kind = MOOR_PINNED;
    assert_status(moor_pool_create(ctx, &options, &pool), MOOR_ERR_UNSUPPORTED);
    options.kind = MOOR_DEVICE;
    options.size = PAGE;
    options.base = take(pool_of(MOOR_POLICY_PAGED), PAGE);
    assert_status(moor_pool_create(ctx, &options, &pool), MOOR_ERR_UNSUPPORTED);
    options.base = NULL;
    scene_open(&(mr_sim_options){.no_ipc = true}, NULL);
    assert_status(moor_pool_create(ctx, &options, &pool), MOOR_ERR_UNSUPPORTED);
    assert_int_equal(physical(0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(each_trait_is_kept_on_devices_with_and_without_it),
        SCENE(host_memory_and_foreign_ranges_tell_the_truth_too),
        SCENE(a_pool_that_requires_classic_ipc_has_it_or_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
