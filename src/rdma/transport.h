/* One way to register memory: verbs, libfabric or the caller's callbacks. */
#ifndef MR_RDMA_TRANSPORT_H
#define MR_RDMA_TRANSPORT_H

#include "backend/backend.h"
#include "rdma/abi.h"

#include <moorage/rdma.h>

typedef struct mr_verbs {
    int (*query_device)(void *context, mr_ibv_device_attr *attr);
    mr_ibv_mr *(*reg_mr)(void *pd, void *address, size_t size, int access);
    mr_ibv_mr *(*reg_dmabuf_mr)(void *pd, uint64_t offset, size_t size, uint64_t address, int fd,
                                int access);
    int (*dereg_mr)(mr_ibv_mr *mr);
} mr_verbs;

typedef struct mr_transport mr_transport;

struct mr_transport {
    moor_nic_options options;
    mr_backend *backend;
    const char *call; /* what registers, for messages */
    size_t max_size;  /* the NIC's own limits; 0 if it names none */
    size_t max_count;
    bool takes_dmabuf;
    /* Refuses device memory that the transport cannot take at all. May be NULL. */
    moor_status (*check_device)(const mr_transport *transport, const moor_registration *wanted);
    /* Refuses what it cannot take by address. May be NULL. */
    moor_status (*check_address)(const mr_transport *transport, const moor_registration *wanted);
    /* Both return 0 or an errno value. `dmabuf` is NULL to register by address. */
    int (*enter)(const mr_transport *transport, moor_registration *registration,
                 const mr_page_file *dmabuf);
    int (*leave)(const mr_transport *transport, const moor_registration *registration);
    union {
        mr_verbs verbs;
        struct {
            int mode;
            unsigned key_bits;
            int iface; /* of the backend's device memory; 0 if libfabric has none for it */
            bool hmem;
            bool verbs;        /* the provider is that, alone or under rxm */
            bool widens;       /* it adds remote rights to local ones */
            bool caches;       /* and gives all rights to what is not a dma-buf */
            bool syncs_memops; /* EFA, unless its endpoint is told not to */
        } fabric;
    };
};

/* Leaves nothing to undo. */
moor_status mr_transport_open(mr_transport *transport, mr_backend *backend,
                              const moor_nic_options *options);

/* Whether it is memory that the host cannot address. */
bool mr_transport_on_device(const mr_transport *transport, moor_kind kind);

/* Whether it is device memory that is mapped page by page. */
bool mr_transport_is_mapped(const mr_transport *transport, const moor_registration *wanted);

/* MOOR_ERR_OUT_OF_MEMORY if it may help to deregister something else. */
moor_status mr_transport_register(const mr_transport *transport, moor_registration *registration);
moor_status mr_transport_deregister(const mr_transport *transport,
                                    const moor_registration *registration);

/* These fill in a transport that has its options and backend. */
moor_status mr_verbs_open(mr_transport *transport);
moor_status mr_fabric_open(mr_transport *transport);

#endif
