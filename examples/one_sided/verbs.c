/* link.h on libibverbs: reliable connections on the first port of the first NIC. */
#include "../check.h"
#include "link.h"

#include <infiniband/verbs.h>
#include <string.h>

#define PORT 1

struct link_nic {
    struct ibv_pd *domain;
    struct ibv_port_attr port;
    union ibv_gid gid;
    int gid_index;
};

struct endpoint {
    link_nic *link_nic;
    struct ibv_cq *completions;
    struct ibv_qp *pair;
};

typedef struct verbs_name {
    union ibv_gid gid;
    uint32_t pair;
    uint32_t lid;
} verbs_name;

link_nic *link_nic_open(moor_nic_options *options)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    require(devices != NULL && devices[0] != NULL, "this machine has no NIC");
    struct ibv_context *device = ibv_open_device(devices[0]);
    require(device != NULL, "cannot open the NIC");
    ibv_free_device_list(devices);

    link_nic *self = checked_calloc(1, sizeof *self);
    self->domain = ibv_alloc_pd(device);
    require(self->domain != NULL && ibv_query_port(device, PORT, &self->port) == 0,
            "cannot use the NIC");
    /* RoCE lists the addresses that cannot be routed first, so take the last of the first few. */
    for (int i = 0; i < self->port.gid_tbl_len && i < 8; i++) {
        union ibv_gid gid;
        if (ibv_query_gid(device, PORT, i, &gid) == 0 && gid.global.interface_id != 0) {
            self->gid = gid;
            self->gid_index = i;
        }
    }
    options->verbs = self->domain;
    return self;
}

void link_nic_close(link_nic *self)
{
    struct ibv_context *device = self->domain->context;
    require(ibv_dealloc_pd(self->domain) == 0, "memory is still registered");
    require(ibv_close_device(device) == 0, "cannot close the NIC");
    free(self);
}

endpoint *endpoint_open(link_nic *on, endpoint_name *name)
{
    endpoint *self = checked_calloc(1, sizeof *self);
    self->link_nic = on;
    self->completions = ibv_create_cq(on->domain->context, 4, NULL, NULL, 0);
    require(self->completions != NULL, "cannot make a completion queue");
    struct ibv_qp_init_attr wanted = {
        .send_cq = self->completions,
        .recv_cq = self->completions,
        .cap = {.max_send_wr = 4, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    self->pair = ibv_create_qp(on->domain, &wanted);
    require(self->pair != NULL, "cannot make a queue pair");

    verbs_name mine = {on->gid, self->pair->qp_num, on->port.lid};
    *name = (endpoint_name){0};
    memcpy(name->bytes, &mine, sizeof mine);
    return self;
}

void endpoint_connect(endpoint *self, const endpoint_name *peer)
{
    static const struct {
        enum ibv_qp_state state;
        int fields;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    verbs_name theirs;
    memcpy(&theirs, peer->bytes, sizeof theirs);
    struct ibv_qp_attr settings = {
        .port_num = PORT,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = {.grh = {.dgid = theirs.gid,
                            .sgid_index = self->link_nic->gid_index,
                            .hop_limit = 1},
                    .dlid = theirs.lid,
                    .is_global = 1,
                    .port_num = PORT},
        .path_mtu = self->link_nic->port.active_mtu,
        .dest_qp_num = theirs.pair,
        .max_dest_rd_atomic = 1,
        .max_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 18, /* 4 us times 2 to this power: a second */
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        settings.qp_state = steps[i].state;
        require(ibv_modify_qp(self->pair, &settings, IBV_QP_STATE | steps[i].fields) == 0,
                "cannot connect");
    }
}

void endpoint_close(endpoint *self)
{
    require(ibv_destroy_qp(self->pair) == 0 && ibv_destroy_cq(self->completions) == 0,
            "cannot close the queues");
    free(self);
}

bool endpoint_post(endpoint *self, const request *what)
{
    struct ibv_sge local = {(uintptr_t)what->local, what->length, what->local_key.local_key};
    struct ibv_send_wr *failed;
    struct ibv_send_wr work = {
        .sg_list = &local,
        .num_sge = 1,
        .opcode = what->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
        .wr.rdma = {what->remote.address, what->remote.key},
    };
    require(ibv_post_send(self->pair, &work, &failed) == 0, "cannot post a request");
    return true;
}

outcome endpoint_poll(endpoint *self)
{
    struct ibv_wc completion;
    int count = ibv_poll_cq(self->completions, 1, &completion);
    require(count >= 0, "cannot poll");
    if (count == 0)
        return NOTHING_YET;
    if (completion.status == IBV_WC_REM_ACCESS_ERR || completion.status == IBV_WC_LOC_PROT_ERR)
        return REFUSED;
    require(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
    return DONE;
}
