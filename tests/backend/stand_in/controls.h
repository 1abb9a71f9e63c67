/* What is special to the stand-in for libcuda.so.1. It is stricter than a driver where drivers
 * differ: every call on memory, a stream or an event needs that device's context to be current. */
#ifndef TESTS_BACKEND_STAND_IN_CONTROLS_H
#define TESTS_BACKEND_STAND_IN_CONTROLS_H

#include "backend/cuda/abi.h"
#include "support/stand_in.h"

/* From this version on, cuGetProcAddress gives a cuMemAlloc that the preload cannot know. */
#define STAND_IN_FUTURE 99000

/* Change these only while no other thread is in the driver. */
typedef struct stand_in_quirks {
    mr_cu_result init_result;  /* of cuInit */
    bool plain_pages;          /* the attributes offer no handles and no RDMA */
    bool refuse_descriptors;   /* offered, but cuMemCreate refuses */
    bool refuse_rdma;          /* likewise */
    bool refuse_fabric;        /* likewise, as where no IMEX channel is open to the user */
    bool before_fabric;        /* a driver before 12.3, which lacks that attribute */
    bool rdma_denies_access;   /* under WSL2, cuMemSetAccess fails on a page that is RDMA-capable */
    bool refuse_dmabuf;        /* offered, but the export is refused */
    bool refuse_ipc;           /* likewise */
    bool unmaps_several;       /* cuMemUnmap takes a run of whole mappings */
    mr_cu_result batch_result; /* of a batch of copies */
} stand_in_quirks;

typedef struct stand_in_controls {
    stand_in_quirks quirks;
    atomic_int retains[MR_MAX_DEVICES]; /* of each primary context */
    atomic_int modules;                 /* loaded */
    atomic_ulong peer_copies;
    atomic_bool last_page_shareable;
    atomic_bool last_page_rdma;
    atomic_bool last_page_fabric;
} stand_in_controls;

#endif
