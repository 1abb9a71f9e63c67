/* link.h on libfabric: reliable endpoints of the provider ONE_SIDED_PROVIDER at the local address
 * ONE_SIDED_ADDRESS. The defaults are tcp and loopback. */
#include "../check.h"
#include "link.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <string.h>

struct link_nic {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
};

struct endpoint {
    struct fid_av *addresses;
    struct fid_cq *completions;
    struct fid_ep *ep;
    fi_addr_t peer;
};

static void check_fabric(ssize_t result)
{
    require(result == 0, fi_strerror((int)-result));
}

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value != NULL ? value : otherwise;
}

link_nic *link_nic_open(moor_nic_options *options)
{
    /* The verbs provider's own cache gives every key every right. This must come before the first
     * call of libfabric. */
    require(setenv("FI_MR_CACHE_MAX_COUNT", "0", 0) == 0, "out of memory");
    struct fi_info *hints = fi_allocinfo();
    require(hints != NULL, "out of memory");
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->fabric_attr->prov_name = strdup(setting("ONE_SIDED_PROVIDER", "tcp"));
    /* A moor_key has what each of these asks of a program. */
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    /* Moorage deregisters on whichever thread gives memory back. */
    hints->domain_attr->threading = FI_THREAD_SAFE;

    link_nic *self = checked_calloc(1, sizeof *self);
    check_fabric(fi_getinfo(FI_VERSION(1, 9), setting("ONE_SIDED_ADDRESS", "127.0.0.1"), NULL,
                            FI_SOURCE, hints, &self->info));
    fi_freeinfo(hints);
    check_fabric(fi_fabric(self->info->fabric_attr, &self->fabric, NULL));
    check_fabric(fi_domain(self->fabric, self->info, &self->domain, NULL));
    options->fabric = self->domain;
    options->fabric_info = self->info;
    return self;
}

void link_nic_close(link_nic *self)
{
    require(fi_close(&self->domain->fid) == 0, "memory is still registered");
    check_fabric(fi_close(&self->fabric->fid));
    fi_freeinfo(self->info);
    free(self);
}

endpoint *endpoint_open(link_nic *on, endpoint_name *name)
{
    endpoint *self = checked_calloc(1, sizeof *self);
    struct fi_av_attr table = {.type = FI_AV_TABLE};
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_CONTEXT};
    check_fabric(fi_av_open(on->domain, &table, &self->addresses, NULL));
    check_fabric(fi_cq_open(on->domain, &queue, &self->completions, NULL));
    check_fabric(fi_endpoint(on->domain, on->info, &self->ep, NULL));
    check_fabric(fi_ep_bind(self->ep, &self->addresses->fid, 0));
    check_fabric(fi_ep_bind(self->ep, &self->completions->fid, FI_TRANSMIT | FI_RECV));
    check_fabric(fi_enable(self->ep));

    size_t size = sizeof name->bytes;
    *name = (endpoint_name){0};
    check_fabric(fi_getname(&self->ep->fid, name->bytes, &size));
    return self;
}

void endpoint_connect(endpoint *self, const endpoint_name *peer)
{
    require(fi_av_insert(self->addresses, peer->bytes, 1, &self->peer, 0, NULL) == 1,
            "cannot connect");
}

void endpoint_close(endpoint *self)
{
    check_fabric(fi_close(&self->ep->fid));
    check_fabric(fi_close(&self->completions->fid));
    check_fabric(fi_close(&self->addresses->fid));
    free(self);
}

bool endpoint_post(endpoint *self, const request *what)
{
    void *descriptor = what->local_key.descriptor;
    ssize_t result = what->write
                         ? fi_write(self->ep, what->local, what->length, descriptor, self->peer,
                                    what->remote.address, what->remote.key, self)
                         : fi_read(self->ep, what->local, what->length, descriptor, self->peer,
                                   what->remote.address, what->remote.key, self);
    if (result == -FI_EAGAIN)
        return false;
    check_fabric(result);
    return true;
}

outcome endpoint_poll(endpoint *self)
{
    struct fi_cq_entry completion;
    ssize_t count = fi_cq_read(self->completions, &completion, 1);
    if (count == -FI_EAGAIN)
        return NOTHING_YET;
    if (count == 1)
        return DONE;
    struct fi_cq_err_entry error = {0};
    require(fi_cq_readerr(self->completions, &error, 0) == 1, "cannot poll");
    return error.op_context == self ? REFUSED : NOTHING_YET;
}
