/* Holds our declarations of libibverbs and libfabric against their headers. */
#include "rdma/abi.h"
#include "support/test.h"

#include <infiniband/verbs.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#define SAME(ours, theirs) assert_int_equal(ours, theirs)
#define SAME_FIELD(ours, theirs, field)                                                            \
    assert_true(offsetof(ours, field) == offsetof(struct theirs, field) &&                         \
                sizeof(__typeof__(((ours *)0)->field)) ==                                          \
                    sizeof(__typeof__(((struct theirs *)0)->field)))

static void verbs(void **state)
{
    (void)state;
    SAME(MR_IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE);
    SAME(MR_IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE);
    SAME(MR_IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_READ);
    SAME(MR_IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC);
    SAME(sizeof(mr_ibv_device_attr), sizeof(struct ibv_device_attr));
    SAME_FIELD(mr_ibv_pd, ibv_pd, context);
    SAME_FIELD(mr_ibv_mr, ibv_mr, lkey);
    SAME_FIELD(mr_ibv_mr, ibv_mr, rkey);
    SAME_FIELD(mr_ibv_device_attr, ibv_device_attr, max_mr_size);
    SAME_FIELD(mr_ibv_device_attr, ibv_device_attr, max_mr);
}

static void libfabrics_constants(void **state)
{
    (void)state;
    SAME(MR_FI_READ, FI_READ);
    SAME(MR_FI_WRITE, FI_WRITE);
    SAME(MR_FI_RECV, FI_RECV);
    SAME(MR_FI_SEND, FI_SEND);
    SAME(MR_FI_REMOTE_READ, FI_REMOTE_READ);
    SAME(MR_FI_REMOTE_WRITE, FI_REMOTE_WRITE);
    SAME(MR_FI_HMEM, FI_HMEM);
    SAME(MR_FI_MR_BASIC, FI_MR_BASIC);
    SAME(MR_FI_MR_RAW, FI_MR_RAW);
    SAME(MR_FI_KEY_NOTAVAIL, FI_KEY_NOTAVAIL);
    SAME(MR_FI_OPT_ENDPOINT, FI_OPT_ENDPOINT);
    SAME(MR_FI_OPT_CUDA_API_PERMITTED, FI_OPT_XPU_TRIGGER + 1);
    SAME(MR_FI_MR_VIRT_ADDR, FI_MR_VIRT_ADDR);
    SAME(MR_FI_MR_PROV_KEY, FI_MR_PROV_KEY);
    SAME(MR_FI_MR_ENDPOINT, FI_MR_ENDPOINT);
    SAME(MR_FI_ENABLE, FI_ENABLE);
    SAME(MR_FI_ENOKEY, FI_ENOKEY);
    SAME(MR_FI_HMEM_CUDA, FI_HMEM_CUDA);
    SAME(MR_FI_HMEM_ROCR, FI_HMEM_ROCR);
    SAME(MR_FI_DMABUF_VERSION, FI_VERSION(1, 20));
#ifdef FI_MR_DMABUF
    SAME(MR_FI_MR_DMABUF, FI_MR_DMABUF);
    SAME_FIELD(mr_fi_mr_dmabuf, fi_mr_dmabuf, offset);
    SAME_FIELD(mr_fi_mr_dmabuf, fi_mr_dmabuf, len);
    SAME_FIELD(mr_fi_mr_dmabuf, fi_mr_dmabuf, base_addr);
#endif
}

static void libfabrics_structs(void **state)
{
    (void)state;
    SAME(sizeof(mr_fid), sizeof(struct fid));
    SAME_FIELD(mr_fid, fid, context);
    SAME_FIELD(mr_fid, fid, ops);
    SAME_FIELD(mr_fid_ep, fid_ep, ops);
    SAME_FIELD(mr_fi_ops_ep, fi_ops_ep, setopt);
    SAME_FIELD(mr_fi_ops, fi_ops, close);
    SAME_FIELD(mr_fi_ops, fi_ops, bind);
    SAME_FIELD(mr_fi_ops, fi_ops, control);
    SAME_FIELD(mr_fid_mr, fid_mr, mem_desc);
    SAME_FIELD(mr_fid_mr, fid_mr, key);
    SAME_FIELD(mr_fid_domain, fid_domain, mr);
    SAME_FIELD(mr_fi_ops_mr, fi_ops_mr, regattr);
    assert_true(sizeof(mr_fi_mr_attr) >= sizeof(struct fi_mr_attr));
    SAME_FIELD(mr_fi_mr_attr, fi_mr_attr, mr_iov);
    SAME_FIELD(mr_fi_mr_attr, fi_mr_attr, iov_count);
    SAME_FIELD(mr_fi_mr_attr, fi_mr_attr, access);
    SAME_FIELD(mr_fi_mr_attr, fi_mr_attr, requested_key);
    SAME_FIELD(mr_fi_mr_attr, fi_mr_attr, context);
    SAME_FIELD(mr_fi_mr_attr, fi_mr_attr, iface);
    SAME_FIELD(mr_fi_mr_attr, fi_mr_attr, device);
    SAME_FIELD(mr_fi_domain_attr, fi_domain_attr, mr_mode);
    SAME_FIELD(mr_fi_domain_attr, fi_domain_attr, mr_key_size);
    SAME_FIELD(mr_fi_domain_attr, fi_domain_attr, mr_cnt);
    SAME_FIELD(mr_fi_fabric_attr, fi_fabric_attr, name);
    SAME_FIELD(mr_fi_fabric_attr, fi_fabric_attr, prov_name);
    SAME_FIELD(mr_fi_fabric_attr, fi_fabric_attr, api_version);
    SAME_FIELD(mr_fi_info, fi_info, caps);
    SAME_FIELD(mr_fi_info, fi_info, domain_attr);
    SAME_FIELD(mr_fi_info, fi_info, fabric_attr);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(verbs),
                                       cmocka_unit_test(libfabrics_constants),
                                       cmocka_unit_test(libfabrics_structs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
