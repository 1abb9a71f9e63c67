/* A libibverbs of four functions, which notes how it was asked to register. */
#ifndef TESTS_RDMA_VERBS_STAND_IN_H
#define TESTS_RDMA_VERBS_STAND_IN_H

#include <stddef.h>
#include <stdint.h>

typedef struct verbs_nic {
    /* What each way answers: 0 or an errno value. */
    int dmabuf_failure;
    int address_failure;
    /* If not 0, device memory is handles of this size, and peer memory takes no range across two.
     */
    size_t handle_size;

    int by_dmabuf; /* registrations made */
    int by_address;
    int live;
    int fd; /* a copy of the last dma-buf that was taken; the test closes it */
    uint64_t offset;
    uint64_t address;
    size_t size;
} verbs_nic;

extern verbs_nic verbs_stand_in;

#endif
