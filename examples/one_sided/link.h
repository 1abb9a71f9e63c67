/* The part of an RDMA program that is not Moorage's: opening a NIC, connecting and moving bytes.
 * verbs.c and fabric.c each do it. They end the program if that fails. */
#ifndef EXAMPLES_ONE_SIDED_LINK_H
#define EXAMPLES_ONE_SIDED_LINK_H

#include <moorage/rdma.h>

#include <stdbool.h>

/* A protection domain, or a libfabric domain. */
typedef struct link_nic link_nic;
/* One end of a connection. */
typedef struct endpoint endpoint;

typedef struct endpoint_name {
    unsigned char bytes[64];
} endpoint_name;

/* What a peer must be told to reach some bytes. */
typedef struct remote {
    uint64_t address;
    uint64_t key;
} remote;

typedef struct request {
    bool write; /* to the remote bytes; else read them */
    void *local;
    size_t length;
    moor_key local_key;
    remote remote;
} request;

typedef enum outcome {
    NOTHING_YET,
    DONE,
    REFUSED
} outcome;

/* Also sets the fields of `options` that name the NIC to Moorage. */
link_nic *link_nic_open(moor_nic_options *options);
void link_nic_close(link_nic *self);

endpoint *endpoint_open(link_nic *on, endpoint_name *name);
void endpoint_connect(endpoint *self, const endpoint_name *peer);
void endpoint_close(endpoint *self);

/* One request at a time. False: poll, and try again. */
bool endpoint_post(endpoint *self, const request *what);
/* A provider in software moves bytes only while both ends poll. */
outcome endpoint_poll(endpoint *self);

#endif
