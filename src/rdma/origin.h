/* Whose memory a range is, which decides how long its registration can be trusted. */
#ifndef MR_RDMA_ORIGIN_H
#define MR_RDMA_ORIGIN_H

#include "rdma/lease.h"
#include "residency/sparse.h"

typedef struct mr_origin {
    const mr_region *region; /* the innermost of a pool or sparse buffer; NULL for foreign memory */
    uintptr_t start;         /* the range in whole pages, as far as those are the same owner's */
    uintptr_t end;
    moor_kind kind;
    int device;
    /* If it is pages of a paged pool, which may sleep. */
    const moor_pool *sleeper;
    const moor_sparse *sparse;
} mr_origin;

/* Refuses a pool's addresses unless they lie in one live block, fixed region or sparse buffer. From
 * now on, the heaps around the range ask the NICs before memory goes. */
moor_status mr_origin_find(mr_nic_list *nic_list, mr_want want, mr_origin *origin);

/* These guard a sparse buffer's table of pages, and come before a NIC's lock. */
void mr_origin_lock(const mr_origin *origin);
void mr_origin_unlock(const mr_origin *origin);

/* Whether its pages are there. If a NIC's lock is held, they stay until that NIC is asked. */
moor_status mr_origin_check_present(const mr_origin *origin);

/* All of that for the region of a fixed pool. */
moor_status mr_origin_prepare_region(mr_nic_list *nic_list, const mr_region *region);

#endif
