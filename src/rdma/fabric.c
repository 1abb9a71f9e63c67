#include "rdma/transport.h"

#include "base/status.h"
#include "base/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A key may be the application's own, or still be in use when the count comes round. */
#define KEY_TRIES 4096

/* For the whole process, since several NICs may share one domain. */
static uint32_t keys_requested;

/* From the upper half of the key space, which applications seldom use. */
static uint64_t next_key(unsigned bits)
{
    uint64_t half = (uint64_t)1 << (bits - 1);
    return half + __atomic_fetch_add(&keys_requested, 1, __ATOMIC_RELAXED) % half;
}

#define REMOTE_RIGHTS (MR_FI_REMOTE_READ | MR_FI_REMOTE_WRITE)

static uint64_t local_rights(uint64_t access)
{
    return MR_FI_SEND | MR_FI_WRITE |
           ((access & MOOR_ACCESS_LOCAL_WRITE) ? MR_FI_RECV | MR_FI_READ : 0);
}

/* libfabric has no right for atomics alone. */
static uint64_t remote_rights(uint64_t access)
{
    if (access & MOOR_ACCESS_REMOTE_ATOMIC)
        return REMOTE_RIGHTS;
    return ((access & MOOR_ACCESS_REMOTE_READ) ? MR_FI_REMOTE_READ : 0) |
           ((access & MOOR_ACCESS_REMOTE_WRITE) ? MR_FI_REMOTE_WRITE : 0);
}

static int request(const mr_transport *transport, mr_fi_mr_attr *attr, uint64_t flags,
                   mr_fid_mr **mr)
{
    mr_fid_domain *domain = (mr_fid_domain *)transport->options.fabric;
    if (transport->fabric.mode & MR_FI_MR_PROV_KEY)
        return -domain->mr->regattr(&domain->fid, attr, flags, mr);
    for (unsigned tries = 0; tries < KEY_TRIES; tries++) {
        attr->requested_key = next_key(transport->fabric.key_bits);
        int code = -domain->mr->regattr(&domain->fid, attr, flags, mr);
        if (code != MR_FI_ENOKEY)
            return code;
    }
    return ENOSPC;
}

static int bind_to_endpoint(const mr_transport *transport, mr_fid *mr)
{
    int code = -mr->ops->bind(mr, (mr_fid *)transport->options.fabric_endpoint, 0);
    if (code == 0)
        code = -mr->ops->control(mr, MR_FI_ENABLE, NULL);
    if (code != 0)
        (void)mr->ops->close(mr);
    return code;
}

static int open_region(const mr_transport *transport, mr_fi_mr_attr attr, uint64_t flags,
                       mr_fid_mr **mr)
{
    int code = request(transport, &attr, flags, mr);
    if (code == 0 && (transport->fabric.mode & MR_FI_MR_ENDPOINT))
        code = bind_to_endpoint(transport, &(*mr)->fid);
    return code;
}

static int close_region(mr_fid *mr)
{
    return mr != NULL ? -mr->ops->close(mr) : 0;
}

/* rxm lets a peer read what may be sent, and it or iWARP lets one write what may be received. Where
 * that would add to a key's rights, the local ones get a region of their own, whose key nobody
 * learns. It is the context of the other. */
static bool needs_two_regions(const mr_transport *transport, uint64_t access)
{
    uint64_t remote = remote_rights(access);
    return transport->fabric.widens &&
           (remote == MR_FI_REMOTE_WRITE ||
            (remote == MR_FI_REMOTE_READ && (access & MOOR_ACCESS_LOCAL_WRITE)));
}

static int enter(const mr_transport *transport, moor_registration *registration,
                 const mr_page_file *dmabuf)
{
    struct iovec range = {registration->base, registration->size};
    mr_fi_mr_attr attr = {
        .mr_iov = &range, .iov_count = 1, .access = local_rights(registration->access)};
    uint64_t remote = remote_rights(registration->access);
    /* What that provider caches outlives its close. */
    uint64_t flags = transport->fabric.verbs ? MR_OFI_MR_NOCACHE : 0;
    mr_fi_mr_dmabuf file;
    mr_fid_mr *local = NULL;
    mr_fid_mr *mr = NULL;
    if (mr_transport_on_device(transport, registration->kind)) {
        attr.iface = transport->fabric.iface;
        attr.device.index = registration->device;
    }
    if (dmabuf != NULL) {
        file = (mr_fi_mr_dmabuf){dmabuf->fd, dmabuf->offset, registration->size,
                                 (void *)((uintptr_t)registration->base - dmabuf->offset)};
        attr.dmabuf = &file;
        flags = MR_FI_MR_DMABUF;
    }
    if (needs_two_regions(transport, registration->access)) {
        int code = open_region(transport, attr, flags, &local);
        if (code != 0)
            return code;
        attr.access = 0;
        attr.context = local;
    }
    attr.access |= remote;
    int code = open_region(transport, attr, flags, &mr);
    if (code != 0) {
        (void)close_region(attr.context);
        return code;
    }
    /* Only now, since some providers choose the key when the region is enabled. */
    registration->handle = mr;
    registration->descriptor = (local != NULL ? local : mr)->mem_desc;
    registration->local_key = mr->key;
    registration->remote_key = remote != 0 ? mr->key : MR_FI_KEY_NOTAVAIL;
    if (!(transport->fabric.mode & MR_FI_MR_VIRT_ADDR))
        registration->remote_address = 0;
    return 0;
}

static int leave(const mr_transport *transport, const moor_registration *registration)
{
    mr_fid *mr = registration->handle;
    mr_fid *local = needs_two_regions(transport, registration->access) ? mr->context : NULL;
    int code = close_region(mr);
    int further = close_region(local);
    return code != 0 ? code : further;
}

static moor_status check_address(const mr_transport *transport, const moor_registration *wanted)
{
    uint64_t remote = remote_rights(wanted->access);
    if (!transport->fabric.caches || remote == 0 || remote == REMOTE_RIGHTS)
        return MOOR_OK;
    return mr_fail(MOOR_ERR_UNSUPPORTED,
                   "while its own cache is on, libfabric's verbs provider lets every key both read "
                   "and write; set FI_MR_CACHE_MAX_COUNT=0 before libfabric starts, or ask for "
                   "MOOR_ACCESS_READ_WRITE");
}

/* EFA sets SYNC_MEMOPS on a region at its first transfer, and fails that if CUDA refuses, as it
 * does for mapped memory. The option that stops this cannot be read. */
static moor_status forbid_cuda_calls(const mr_transport *transport)
{
    mr_fid_ep *endpoint = (mr_fid_ep *)transport->options.fabric_endpoint;
    if (endpoint == NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "EFA sends a paged pool's memory only with FI_OPT_CUDA_API_PERMITTED off; "
                       "set fabric_endpoint, or use a segmented or fixed pool");
    int code = -endpoint->ops->setopt(&endpoint->fid, MR_FI_OPT_ENDPOINT,
                                      MR_FI_OPT_CUDA_API_PERMITTED, &(bool){false}, sizeof(bool));
    if (code != 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "turning FI_OPT_CUDA_API_PERMITTED off failed with errno %d; use a "
                       "segmented or fixed pool",
                       code);
    return MOOR_OK;
}

/* A provider without FI_HMEM would take the address for the host's, and fault on it later. */
static moor_status check_device(const mr_transport *transport, const moor_registration *wanted)
{
    if (transport->fabric.iface == 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "libfabric knows no device memory of backend %s",
                       transport->backend->ops->name);
    if (!transport->fabric.hmem)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "device memory needs a libfabric domain that was opened with FI_HMEM");
    if (transport->fabric.syncs_memops && mr_transport_is_mapped(transport, wanted))
        return forbid_cuda_calls(transport);
    return MOOR_OK;
}

/* Only this variable turns the cache off for all kinds of memory, and libfabric reads it once. If
 * it was set too late, the provider asks for writing, which a read-only page shows. */
static bool verbs_caches(const mr_transport *transport)
{
    const char *count = getenv("FI_MR_CACHE_MAX_COUNT");
    if (count == NULL || strcmp(count, "0") != 0)
        return true;
    struct iovec page = {.iov_len = mr_system_page()};
    mr_fi_mr_attr attr = {.mr_iov = &page, .iov_count = 1, .access = MR_FI_REMOTE_READ};
    mr_fid_mr *mr = NULL;
    page.iov_base = mmap(NULL, page.iov_len, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page.iov_base == MAP_FAILED)
        return true;
    int code = open_region(transport, attr, MR_OFI_MR_NOCACHE, &mr);
    if (code == 0)
        (void)close_region(&mr->fid);
    (void)munmap(page.iov_base, page.iov_len);
    return code != 0;
}

static void learn_provider(mr_transport *transport, const mr_fi_fabric_attr *fabric)
{
    const char *name = fabric->prov_name != NULL ? fabric->prov_name : "";
    transport->fabric.verbs = strcmp(name, "verbs") == 0 || strcmp(name, "verbs;ofi_rxm") == 0;
    transport->fabric.widens = transport->fabric.verbs || strstr(name, "ofi_rxm") != NULL;
    transport->fabric.caches = transport->fabric.verbs && verbs_caches(transport);
    transport->fabric.syncs_memops =
        strcmp(name, "efa") == 0 && strcmp(fabric->name, "efa-direct") != 0 &&
        fabric->api_version >= MR_FI_CUDA_API_VERSION && transport->fabric.iface == MR_FI_HMEM_CUDA;
}

static int iface_of(const char *backend)
{
    if (strcmp(backend, "hip") == 0)
        return MR_FI_HMEM_ROCR;
    return strcmp(backend, "cuda") == 0 || strcmp(backend, "sim") == 0 ? MR_FI_HMEM_CUDA : 0;
}

moor_status mr_fabric_open(mr_transport *transport)
{
    const mr_fi_info *info = (const mr_fi_info *)transport->options.fabric_info;
    if (info == NULL || info->domain_attr == NULL || info->fabric_attr == NULL)
        return mr_fail(MOOR_ERR_INVALID, "a libfabric domain needs the fabric_info that it has");
    int mode = info->domain_attr->mr_mode;
    if (mode & MR_FI_MR_BASIC)
        mode |= MR_FI_MR_VIRT_ADDR | MR_FI_MR_PROV_KEY;
    if (mode & MR_FI_MR_RAW)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "the provider has FI_MR_RAW, and a moor_key holds no "
                                             "raw key; register through callbacks");
    if ((mode & MR_FI_MR_ENDPOINT) && transport->options.fabric_endpoint == NULL)
        return mr_fail(MOOR_ERR_INVALID, "the provider has FI_MR_ENDPOINT; set fabric_endpoint");
    size_t key_size = info->domain_attr->mr_key_size;
    transport->fabric.mode = mode;
    transport->fabric.key_bits = key_size != 0 && key_size < 4 ? 8 * (unsigned)key_size : 32;
    transport->fabric.iface = iface_of(transport->backend->ops->name);
    transport->fabric.hmem = (info->caps & MR_FI_HMEM) != 0;
    learn_provider(transport, info->fabric_attr);
    transport->takes_dmabuf = info->fabric_attr->api_version >= MR_FI_DMABUF_VERSION;
    transport->call = "fi_mr_regattr";
    transport->max_count = info->domain_attr->mr_cnt;
    transport->check_device = check_device;
    transport->check_address = check_address;
    transport->enter = enter;
    transport->leave = leave;
    return MOOR_OK;
}
