/* The little of libibverbs and libfabric that registration needs, so that the library builds
 * without their headers. A struct that is only read through a pointer stops at the last field used.
 * tests/rdma/test_rdma_abi.c holds all of it against the real headers. */
#ifndef MR_RDMA_ABI_H
#define MR_RDMA_ABI_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

/* ---- libibverbs ---- */

enum {
    MR_IBV_ACCESS_LOCAL_WRITE = 1,
    MR_IBV_ACCESS_REMOTE_WRITE = 2,
    MR_IBV_ACCESS_REMOTE_READ = 4,
    MR_IBV_ACCESS_REMOTE_ATOMIC = 8,
};

typedef struct mr_ibv_pd {
    void *context;
} mr_ibv_pd;

typedef struct mr_ibv_mr {
    uint32_t before[9];
    uint32_t lkey;
    uint32_t rkey;
} mr_ibv_mr;

typedef struct mr_ibv_device_attr {
    uint64_t before[10];
    uint64_t max_mr_size;
    uint32_t between[12];
    int max_mr;
    uint32_t after[23];
} mr_ibv_device_attr;

/* ---- libfabric. It is reached through the tables of its own objects. ---- */

#define MR_FI_READ ((uint64_t)1 << 8)
#define MR_FI_WRITE ((uint64_t)1 << 9)
#define MR_FI_RECV ((uint64_t)1 << 10)
#define MR_FI_SEND ((uint64_t)1 << 11)
#define MR_FI_REMOTE_READ ((uint64_t)1 << 12)
#define MR_FI_REMOTE_WRITE ((uint64_t)1 << 13)
#define MR_FI_MR_DMABUF ((uint64_t)1 << 40)
#define MR_FI_HMEM ((uint64_t)1 << 47)
#define MR_FI_KEY_NOTAVAIL UINT64_MAX
/* In no public header: the verbs provider's own, from 1.9 on (include/ofi_util.h). */
#define MR_OFI_MR_NOCACHE ((uint64_t)1 << 60)

enum {
    MR_FI_MR_BASIC = 1,
    MR_FI_MR_RAW = 1 << 3,
    MR_FI_MR_VIRT_ADDR = 1 << 4,
    MR_FI_MR_PROV_KEY = 1 << 6,
    MR_FI_MR_ENDPOINT = 1 << 9,
    MR_FI_ENABLE = 6,
    MR_FI_ENOKEY = 266,
    MR_FI_HMEM_CUDA = 1,
    MR_FI_HMEM_ROCR = 2,
    MR_FI_OPT_ENDPOINT = 0,
    MR_FI_OPT_CUDA_API_PERMITTED = 10,
    MR_FI_CUDA_API_VERSION = 1 << 16 | 18, /* the first that has that option */
    MR_FI_DMABUF_VERSION = 1 << 16 | 20,   /* the first that has MR_FI_MR_DMABUF */
};

typedef struct mr_fid mr_fid;

typedef struct mr_fi_ops {
    size_t size;
    int (*close)(mr_fid *fid);
    int (*bind)(mr_fid *fid, mr_fid *other, uint64_t flags);
    int (*control)(mr_fid *fid, int command, void *argument);
} mr_fi_ops;

struct mr_fid {
    size_t fclass;
    void *context;
    const mr_fi_ops *ops;
};

typedef struct mr_fid_mr {
    mr_fid fid;
    void *mem_desc;
    uint64_t key;
} mr_fid_mr;

typedef struct mr_fi_mr_dmabuf {
    int fd;
    uint64_t offset;
    size_t len;
    void *base_addr; /* the address of the file's first byte */
} mr_fi_mr_dmabuf;

typedef struct mr_fi_mr_attr {
    union {
        const struct iovec *mr_iov;
        const mr_fi_mr_dmabuf *dmabuf;
    };
    size_t iov_count;
    uint64_t access;
    uint64_t offset;
    uint64_t requested_key;
    void *context;
    size_t auth_key_size;
    uint8_t *auth_key;
    int iface;
    union {
        uint64_t reserved;
        int index;
    } device;
    uint64_t later[16]; /* later releases read further fields, for which zero is the default */
} mr_fi_mr_attr;

typedef struct mr_fi_ops_mr {
    size_t size;
    void *before[2];
    int (*regattr)(mr_fid *domain, const mr_fi_mr_attr *attr, uint64_t flags, mr_fid_mr **mr);
} mr_fi_ops_mr;

typedef struct mr_fid_domain {
    mr_fid fid;
    void *ops;
    const mr_fi_ops_mr *mr;
} mr_fid_domain;

typedef struct mr_fi_ops_ep {
    size_t size;
    void *before[2];
    int (*setopt)(mr_fid *endpoint, int level, int name, const void *value, size_t size);
} mr_fi_ops_ep;

typedef struct mr_fid_ep {
    mr_fid fid;
    const mr_fi_ops_ep *ops;
} mr_fid_ep;

typedef struct mr_fi_domain_attr {
    uint32_t before[9];
    int mr_mode;
    size_t mr_key_size;
    uint64_t between[16];
    size_t mr_cnt;
} mr_fi_domain_attr;

typedef struct mr_fi_fabric_attr {
    void *fabric;
    const char *name;
    const char *prov_name;
    uint32_t prov_version;
    uint32_t api_version;
} mr_fi_fabric_attr;

typedef struct mr_fi_info {
    void *next;
    uint64_t caps;
    uint64_t between[10];
    const mr_fi_domain_attr *domain_attr;
    const mr_fi_fabric_attr *fabric_attr;
} mr_fi_info;

#endif
