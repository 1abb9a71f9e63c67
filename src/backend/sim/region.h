/* What an address leads to. Shared by the code that makes memory and the code that touches it. */
#ifndef MR_BACKEND_SIM_REGION_H
#define MR_BACKEND_SIM_REGION_H

#include "backend/sim/model.h"

/* Physical device memory: a page, or what lies behind one allocation. */
typedef struct mr_sim_page {
    int device;
    size_t size;
    size_t holders; /* its handle, and each region */
    mr_sim_shadow shadow;
} mr_sim_page;

/* One mapping or allocation. */
typedef struct mr_sim_region {
    mr_span span;
    mr_sim_page *page; /* NULL for pinned memory */
    bool is_mapping;
    uint64_t access;    /* of a mapping: the devices that may use it */
    mr_sim_clock users; /* the work that has used these addresses */
} mr_sim_region;

#endif
