/* A NIC made of callbacks, with limits like a real one's. It notices a registration whose
 * memory goes before it does. */
#ifndef TESTS_RDMA_FAKE_NIC_H
#define TESTS_RDMA_FAKE_NIC_H

#include "sim/sim.h"

#include <moorage/rdma.h>

#include <pthread.h>

#define FAKE_NIC_SLOTS 4096

typedef struct fake_nic_slot {
    moor_registration made;
    bool live;
} fake_nic_slot;

typedef struct fake_nic {
    /* Set these first. Zero means no limit, and no failure. */
    size_t most_count;
    size_t most_bytes;
    size_t failing_call; /* counts registrations from 1 */
    int failure;         /* its errno value */
    bool offsets;        /* remote addresses count from each registration's start */

    moor_nic *nic;
    mr_sim *sim;
    pthread_mutex_t lock; /* guards the rest */
    size_t calls;
    size_t count;
    size_t bytes;
    size_t stale; /* times that a registration was seen without its memory */
    size_t used;  /* slots that have ever been */
    fake_nic_slot slots[FAKE_NIC_SLOTS];
} fake_nic;

/* `options` need not have callbacks. Takes the model's hook, so only the last NIC opened looks
 * before each of the driver's calls; all look when they deregister. */
void fake_nic_open(fake_nic *own, moor_context *context, mr_sim *sim, moor_nic_options options);

/* Whether a request with that key would reach those bytes with those rights. */
bool fake_nic_serves(fake_nic *own, const moor_key *key, const void *pointer, size_t length,
                     uint64_t access);

/* For when its context is closed: expects no registration left, and that none was ever stale. */
void fake_nic_finish(fake_nic *own);

#endif
