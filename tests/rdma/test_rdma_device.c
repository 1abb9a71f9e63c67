/* How device memory reaches a card: through a dma-buf, or else by its address, which needs the
 * vendor's peer memory module. No card here takes either, so libibverbs and a libfabric domain are
 * stood in for. */
#include "rdma/verbs_stand_in.h"
#include "share/sharing.h"

#include <moorage/rdma.h>

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/fi_domain.h>

#define SIZE (3 * PAGE)

static moor_nic *nic;
static size_t open_before;

static void open_verbs(mr_sim_options model, verbs_card card)
{
    static struct ibv_pd domain;
    scene_open(&model, NULL);
    verbs_stand_in = card;
    open_before = descriptors();
    assert_ok(
        moor_nic_open(ctx, &(moor_nic_options){sizeof(moor_nic_options), .verbs = &domain}, &nic));
}

static moor_status lease_briefly(const char *block)
{
    moor_key key = MOOR_KEY_INIT;
    moor_lease *lease = NULL;
    moor_status status = moor_rdma_acquire(nic, block, SIZE, MOOR_ACCESS_READ_WRITE, &key, &lease);
    assert_true(status != MOOR_OK || key.remote_address == (uintptr_t)block);
    assert_ok(moor_rdma_release(lease));
    return status;
}

TEST(a_dmabuf_comes_first)
{
    uintptr_t start;
    size_t length;
    open_verbs((mr_sim_options){0}, (verbs_card){0});
    moor_pool *pool = pool_of(policy);
    take(pool, PAGE + 256);
    char *block = take(pool, SIZE);
    assert_ok(lease_briefly(block));
    const verbs_card *card = &verbs_stand_in;
    assert_true(card->by_dmabuf == 1 && card->by_address == 0);
    assert_true(mr_sim_dmabuf_range(rig.sim, card->fd, &start, &length));
    assert_true(start + card->offset == card->address && card->offset + card->size <= length);
    assert_true(card->address <= (uintptr_t)block &&
                (uintptr_t)block + SIZE <= card->address + card->size);
    assert_int_equal(close(card->fd), 0);
    assert_int_equal(descriptors(), open_before);
}

TEST(peer_memory_serves_where_the_card_or_the_device_has_no_dmabuf)
{
    for (int device_lacks = 0; device_lacks < 2; device_lacks++) {
        open_verbs((mr_sim_options){.no_dmabuf = device_lacks},
                   (verbs_card){.dmabuf_failure = device_lacks ? 0 : EOPNOTSUPP});
        assert_ok(lease_briefly(take(default_pool(MOOR_DEVICE, 0), SIZE)));
        assert_true(verbs_stand_in.by_dmabuf == 0 && verbs_stand_in.by_address == 1);
        assert_ok(moor_nic_close(nic));
        assert_true(verbs_stand_in.live == 0 && descriptors() == open_before);
    }
}

TEST(with_neither_the_message_says_what_is_needed)
{
    open_verbs((mr_sim_options){0},
               (verbs_card){.dmabuf_failure = EOPNOTSUPP, .address_failure = EFAULT});
    assert_status(lease_briefly(take(default_pool(MOOR_DEVICE, 0), SIZE)), MOOR_ERR_DRIVER);
    assert_contains(moor_error_message(), "needs dma-buf or the vendor's peer memory module");
}

static struct fi_mr_attr asked;

static int close_region(struct fid *region)
{
    (void)region;
    return 0;
}

static int register_region(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                           struct fid_mr **made)
{
    static struct fi_ops ops = {.close = close_region};
    static struct fid_mr region = {.fid.ops = &ops, .key = 7};
    (void)domain, (void)flags;
    asked = *attr;
    *made = &region;
    return 0;
}

TEST(libfabric_is_told_the_device_and_must_have_been_opened_for_it)
{
    static struct fi_ops_mr ops = {.regattr = register_region};
    static struct fid_domain domain = {.mr = &ops};
    struct fi_domain_attr attributes = {.mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY};
    struct fi_fabric_attr fabric = {.api_version = FI_VERSION(1, 15)};
    struct fi_info info = {.domain_attr = &attributes, .fabric_attr = &fabric};
    moor_nic_options options = {sizeof options, .fabric = &domain, .fabric_info = &info};
    char *block = take(default_pool(MOOR_DEVICE, 1), SIZE);
    assert_ok(moor_nic_open(ctx, &options, &nic));
    assert_status(lease_briefly(block), MOOR_ERR_UNSUPPORTED);
    assert_contains(moor_error_message(), "FI_HMEM");
    info.caps = FI_HMEM;
    assert_ok(moor_nic_open(ctx, &options, &nic));
    assert_ok(lease_briefly(block));
    assert_true(asked.iface == FI_HMEM_CUDA && asked.device.cuda == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(a_dmabuf_comes_first),
        SCENE(peer_memory_serves_where_the_card_or_the_device_has_no_dmabuf),
        SCENE(with_neither_the_message_says_what_is_needed),
        SCENE(libfabric_is_told_the_device_and_must_have_been_opened_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
