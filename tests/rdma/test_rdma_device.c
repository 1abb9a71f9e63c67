/* How device memory reaches a NIC: through a dma-buf, or else by its address, which needs the
 * vendor's peer memory module. No NIC here takes either, so libibverbs and a libfabric domain are
 * stood in for. */
#include "rdma/verbs_stand_in.h"
#include "share/sharing.h"

#include <moorage/rdma.h>

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#define SIZE (3 * PAGE)

static moor_nic *nic;
static size_t open_before;

static void open_verbs(mr_sim_options model, verbs_nic verbs)
{
    static struct ibv_pd domain;
    scene_open(&model, NULL);
    verbs_stand_in = verbs;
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
    open_verbs((mr_sim_options){0}, (verbs_nic){0});
    moor_pool *pool = pool_of(policy);
    take(pool, PAGE + 256);
    char *block = take(pool, SIZE);
    assert_ok(lease_briefly(block));
    const verbs_nic *verbs = &verbs_stand_in;
    assert_true(verbs->by_dmabuf == 1 && verbs->by_address == 0);
    assert_true(mr_sim_dmabuf_range(rig.sim, verbs->fd, &start, &length));
    assert_true(start + verbs->offset == verbs->address && verbs->offset + verbs->size <= length);
    assert_true(verbs->address <= (uintptr_t)block &&
                (uintptr_t)block + SIZE <= verbs->address + verbs->size);
    assert_int_equal(close(verbs->fd), 0);
    assert_int_equal(descriptors(), open_before);
}

TEST(peer_memory_serves_where_the_nic_or_the_device_has_no_dmabuf)
{
    for (int device_lacks = 0; device_lacks < 2; device_lacks++) {
        open_verbs((mr_sim_options){.no_dmabuf = device_lacks},
                   (verbs_nic){.dmabuf_failure = device_lacks ? 0 : EOPNOTSUPP});
        assert_ok(lease_briefly(take(default_pool(MOOR_DEVICE, 0), SIZE)));
        assert_true(verbs_stand_in.by_dmabuf == 0 && verbs_stand_in.by_address == 1);
        assert_ok(moor_nic_close(nic));
        assert_true(verbs_stand_in.live == 0 && descriptors() == open_before);
    }
}

TEST(a_block_that_has_spilled_is_refused)
{
    open_verbs((mr_sim_options){.pins_lazily = true}, (verbs_nic){0});
    moor_pool *pool = pool_with((moor_pool_options){.limit = PAGE, .spill = SIZE});
    assert_status(lease_briefly(take(pool, SIZE)), MOOR_ERR_UNSUPPORTED);
    assert_contains(moor_error_message(), "spilled to RAM");
    assert_int_equal(verbs_stand_in.by_dmabuf + verbs_stand_in.by_address, 0);
}

TEST(with_neither_the_message_says_what_is_needed)
{
    open_verbs((mr_sim_options){0},
               (verbs_nic){.dmabuf_failure = EOPNOTSUPP, .address_failure = EFAULT});
    assert_status(lease_briefly(take(default_pool(MOOR_DEVICE, 0), SIZE)), MOOR_ERR_DRIVER);
    assert_contains(moor_error_message(), "needs dma-buf or the vendor's peer memory module");
}

TEST(peer_memory_takes_one_page_of_a_paged_pool_at_a_time)
{
    moor_key key = MOOR_KEY_INIT;
    moor_lease *lease;
    open_verbs((mr_sim_options){.no_dmabuf = true}, (verbs_nic){.handle_size = PAGE});
    char *block = take(pool_with((moor_pool_options){.limit = SMALL_PAGES_LIMIT}), SIZE);
    assert_status(lease_briefly(block), MOOR_ERR_DRIVER);
    assert_contains(moor_error_message(), "segmented or fixed pool");
    for (size_t at = 0; at < SIZE; at += PAGE) {
        assert_ok(moor_rdma_acquire(nic, block + at, PAGE, 0, &key, &lease));
        assert_ok(moor_rdma_release(lease));
    }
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

static struct fi_domain_attr attributes;
static struct fi_fabric_attr fabric;
static struct fi_info info;

static void describe(char *provider, uint32_t version)
{
    attributes = (struct fi_domain_attr){.mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY};
    fabric =
        (struct fi_fabric_attr){.name = provider, .prov_name = provider, .api_version = version};
    info = (struct fi_info){.caps = FI_HMEM, .domain_attr = &attributes, .fabric_attr = &fabric};
}

static moor_status open_fabric(struct fid_ep *endpoint)
{
    static struct fi_ops_mr ops = {.regattr = register_region};
    static struct fid_domain domain = {.mr = &ops};
    moor_nic_options options = {sizeof options, .fabric = &domain, .fabric_info = &info,
                                .fabric_endpoint = endpoint};
    return moor_nic_open(ctx, &options, &nic);
}

TEST(libfabric_is_told_the_device_and_must_have_been_opened_for_it)
{
    char *block = take(default_pool(MOOR_DEVICE, 1), SIZE);
    describe(NULL, FI_VERSION(1, 15));
    info.caps = 0;
    assert_ok(open_fabric(NULL));
    assert_status(lease_briefly(block), MOOR_ERR_UNSUPPORTED);
    assert_contains(moor_error_message(), "FI_HMEM");
    info.caps = FI_HMEM;
    assert_ok(open_fabric(NULL));
    assert_ok(lease_briefly(block));
    assert_true(asked.iface == FI_HMEM_CUDA && asked.device.cuda == 1);
}

TEST(a_provider_whose_keys_are_raw_is_refused)
{
    describe("gni", FI_VERSION(1, 15));
    attributes.mr_mode |= FI_MR_RAW;
    assert_status(open_fabric(NULL), MOOR_ERR_UNSUPPORTED);
    assert_contains(moor_error_message(), "FI_MR_RAW");
}

TEST(the_verbs_providers_cache_does_not_reach_a_dmabuf)
{
    moor_key key = MOOR_KEY_INIT;
    moor_lease *lease = NULL;
    char *block = take(default_pool(MOOR_DEVICE, 0), SIZE);
    assert_int_equal(unsetenv("FI_MR_CACHE_MAX_COUNT"), 0);
    for (int minor = 19; minor <= 20; minor++) {
        describe("verbs", FI_VERSION(1, minor));
        assert_ok(open_fabric(NULL));
        assert_status(moor_rdma_acquire(nic, block, SIZE, MOOR_ACCESS_REMOTE_READ, &key, &lease),
                      minor == 20 ? MOOR_OK : MOOR_ERR_UNSUPPORTED);
    }
    assert_ok(moor_rdma_release(lease));
}

/* While this is set, EFA's first transfer from a region sets SYNC_MEMOPS on it, and fails for
 * mapped memory. The option is in the headers from 1.18 on, and cannot be read back. */
static bool cuda_api_permitted;

static int set_option(fid_t endpoint, int level, int name, const void *value, size_t size)
{
    (void)endpoint;
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_XPU_TRIGGER + 1 || size != sizeof(bool))
        return -FI_ENOPROTOOPT;
    cuda_api_permitted = *(const bool *)value;
    return 0;
}

TEST(efa_gets_no_memory_that_it_could_not_send)
{
    static struct fi_ops_ep ops = {.setopt = set_option};
    static struct fid_ep endpoint = {.ops = &ops};
    bool paged = policy == MOOR_POLICY_PAGED;
    char *block = take(pool_of(policy), SIZE);
    describe("efa", FI_VERSION(1, 18));
    cuda_api_permitted = true;
    assert_ok(open_fabric(NULL));
    assert_status(lease_briefly(block), paged ? MOOR_ERR_UNSUPPORTED : MOOR_OK);
    assert_ok(open_fabric(&endpoint));
    assert_ok(lease_briefly(block));
    assert_int_equal(cuda_api_permitted, !paged);
    fabric.name = "efa-direct";
    assert_ok(open_fabric(NULL));
    assert_ok(lease_briefly(block));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(a_dmabuf_comes_first),
        SCENE(peer_memory_serves_where_the_nic_or_the_device_has_no_dmabuf),
        SCENE(a_block_that_has_spilled_is_refused),
        SCENE(with_neither_the_message_says_what_is_needed),
        SCENE(peer_memory_takes_one_page_of_a_paged_pool_at_a_time),
        SCENE(libfabric_is_told_the_device_and_must_have_been_opened_for_it),
        SCENE(a_provider_whose_keys_are_raw_is_refused),
        SCENE(the_verbs_providers_cache_does_not_reach_a_dmabuf),
        ON_GROWING(efa_gets_no_memory_that_it_could_not_send),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
