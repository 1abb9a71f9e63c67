#include "rdma/transport.h"

#include "base/status.h"

#include <errno.h>
#include <string.h>

/* A key may be the application's own, or still be in use when the count comes round. */
#define KEY_TRIES 4096

/* For the whole process, since several cards may share one domain. */
static uint32_t keys_requested;

/* From the upper half of the key space, which applications seldom use. */
static uint64_t next_key(unsigned bits)
{
    uint64_t half = (uint64_t)1 << (bits - 1);
    return half + __atomic_fetch_add(&keys_requested, 1, __ATOMIC_RELAXED) % half;
}

static uint64_t rights(uint64_t access)
{
    uint64_t atomic = access & MOOR_ACCESS_REMOTE_ATOMIC;
    return MR_FI_SEND | MR_FI_WRITE |
           ((access & MOOR_ACCESS_LOCAL_WRITE) ? MR_FI_RECV | MR_FI_READ : 0) |
           (atomic || (access & MOOR_ACCESS_REMOTE_READ) ? MR_FI_REMOTE_READ : 0) |
           (atomic || (access & MOOR_ACCESS_REMOTE_WRITE) ? MR_FI_REMOTE_WRITE : 0);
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

static int enter(const mr_transport *transport, moor_registration *registration,
                 const mr_page_file *dmabuf)
{
    struct iovec range = {registration->base, registration->size};
    mr_fi_mr_attr attr = {.mr_iov = &range, .iov_count = 1, .access = rights(registration->access)};
    mr_fi_mr_dmabuf file;
    mr_fid_mr *mr = NULL;
    if (mr_transport_on_device(transport, registration->kind)) {
        attr.iface = transport->fabric.iface;
        attr.device.index = registration->device;
    }
    if (dmabuf != NULL) {
        file = (mr_fi_mr_dmabuf){dmabuf->fd, dmabuf->offset, registration->size,
                                 (void *)((uintptr_t)registration->base - dmabuf->offset)};
        attr.dmabuf = &file;
    }
    int code = request(transport, &attr, dmabuf != NULL ? MR_FI_MR_DMABUF : 0, &mr);
    if (code == 0 && (transport->fabric.mode & MR_FI_MR_ENDPOINT))
        code = bind_to_endpoint(transport, &mr->fid);
    if (code != 0)
        return code;
    /* Only now, since some providers choose the key when the region is enabled. */
    registration->handle = mr;
    registration->descriptor = mr->mem_desc;
    registration->local_key = registration->remote_key = mr->key;
    if (!(transport->fabric.mode & MR_FI_MR_VIRT_ADDR))
        registration->remote_address = 0;
    return 0;
}

static int leave(const mr_transport *transport, const moor_registration *registration)
{
    mr_fid *mr = registration->handle;
    (void)transport;
    return -mr->ops->close(mr);
}

/* A provider without FI_HMEM would take the address for the host's, and fault on it later. */
static moor_status check_device(const mr_transport *transport)
{
    if (transport->fabric.iface == 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "libfabric knows no device memory of backend %s",
                       transport->backend->ops->name);
    if (!transport->fabric.hmem)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "device memory needs a libfabric domain that was opened with FI_HMEM");
    return MOOR_OK;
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
    if ((mode & MR_FI_MR_ENDPOINT) && transport->options.fabric_endpoint == NULL)
        return mr_fail(MOOR_ERR_INVALID, "the provider has FI_MR_ENDPOINT; set fabric_endpoint");
    size_t key_size = info->domain_attr->mr_key_size;
    transport->fabric.mode = mode;
    transport->fabric.key_bits = key_size != 0 && key_size < 4 ? 8 * (unsigned)key_size : 32;
    transport->fabric.iface = iface_of(transport->backend->ops->name);
    transport->fabric.hmem = (info->caps & MR_FI_HMEM) != 0;
    transport->takes_dmabuf = info->fabric_attr->api_version >= MR_FI_DMABUF_VERSION;
    transport->call = "fi_mr_regattr";
    transport->max_count = info->domain_attr->mr_cnt;
    transport->check_device = check_device;
    transport->enter = enter;
    transport->leave = leave;
    return MOOR_OK;
}
