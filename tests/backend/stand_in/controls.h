/* A stand-in for libcuda.so.1 over the device model, so that the real cuda backend runs without a
 * GPU. It adds CUDA's own rules to the model's, and reports breaches in the model's verdict. It is
 * stricter than a driver where drivers differ: every call on memory, a stream or an event needs
 * that device's context to be current.
 *
 * Calls that do an operation's work pass through the model's backend table, so counters, faults and
 * the hook act as they do without the stand-in. */
#ifndef TESTS_BACKEND_STAND_IN_CONTROLS_H
#define TESTS_BACKEND_STAND_IN_CONTROLS_H

#include "backend/cuda/abi.h"
#include "backend/sim/sim.h"

#include <stdatomic.h>

/* The exported name of the one stand_in_controls. */
#define STAND_IN_SYMBOL "moorage_stand_in"

/* A device's PCI address, from its number. No real machine has this domain. */
#define STAND_IN_BUS_FORMAT "FFFE:%02X:00.0"

/* Change these only while no other thread is in the driver. */
typedef struct stand_in_quirks {
    mr_cu_result init_result;  /* of cuInit */
    bool shut_down;            /* every call gives CUDA_ERROR_DEINITIALIZED, as at exit */
    bool plain_pages;          /* the attributes offer neither descriptors nor RDMA */
    bool refuse_descriptors;   /* offered, but cuMemCreate refuses */
    bool refuse_rdma;          /* likewise */
    mr_cu_result batch_result; /* of a batch of copies */
} stand_in_quirks;

typedef struct stand_in_controls {
    /* Makes `sim` the machine and clears all that follows. Without one, cuInit makes its own. */
    void (*attach)(mr_sim *sim);
    /* The model takes this thread's next cuEventQuery for a host wait of so long. */
    void (*set_patience)(unsigned patience_ms);

    mr_sim *sim;
    stand_in_quirks quirks;
    atomic_ulong calls;                 /* every entry into the library */
    atomic_int retains[MR_MAX_DEVICES]; /* of each primary context */
    atomic_int modules;                 /* loaded */
    atomic_ulong peer_copies;
    atomic_bool last_page_shareable;
    atomic_bool last_page_rdma;
} stand_in_controls;

#endif
