/* Peer access: who has been granted what, and keeping the driver in line with that.
 *
 * A grant is kept by the heap that got the memory from the driver, which for a pool inside a block
 * is an outer one. A block's grant ends with the block, but frees know nothing of it: the access
 * lingers until a revoke finds the grant dead, or the mapping goes. */
#ifndef MR_ACCESS_GRANT_H
#define MR_ACCESS_GRANT_H

#include "heap/heap.h"

/* All or nothing. `block` is a live one of the heap, or NULL for all its memory, present and
 * future. The devices exist. No lock may be held. */
moor_status mr_grant(mr_heap *heap, const moor_info *block, uint64_t devices);
moor_status mr_revoke(mr_heap *heap, const moor_info *block, uint64_t devices);

/* For a heap that is going. Calls no driver. */
void mr_grants_forget(mr_heap *heap);

/* ---- The inside ---- */

/* An item of a heap's `grants.parts`. */
typedef struct mr_granted {
    uintptr_t base;
    size_t size;
    uint64_t devices;
    /* It lasts as long as this block, which holds `base`. */
    uint64_t sequence;
    unsigned depth;
    const mr_heap *asker; /* only compared */
    uint64_t leaving;     /* what the revoke under way has taken from `devices` */
} mr_granted;

/* One step of access for the driver. It is made under the heap's lock of grants. */
typedef struct mr_access_change {
    mr_heap *heap;
    const mr_granted *part; /* its range; NULL for all of the heap */
    uint64_t devices;
    bool allow; /* if not, their work has finished, and `part` has lost them or is dead */
} mr_access_change;

/* Those of `devices` that some part overlapping [start, end) has. */
uint64_t mr_granted_within(const mr_heap *heap, uintptr_t start, uintptr_t end, uint64_t devices);

/* grant_pages.c, for a heap that maps pages. All or nothing. Needs the heap lock. */
moor_status mr_pages_change_access(const mr_access_change *change);

#endif
