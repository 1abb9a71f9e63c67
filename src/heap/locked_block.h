/* Keeping a block's pages in place while they are exported. */
#ifndef MR_HEAP_LOCKED_BLOCK_H
#define MR_HEAP_LOCKED_BLOCK_H

#include "heap/query.h"

/* A block that was live and awake once the heap lock was held. Until that is let go, its
 * pages stay where they are even if it is freed. */
typedef struct {
    moor_info info;
    mr_region *region;
    mr_heap *heap;
    mr_allocator *allocator;
    const mr_source *source;
    const mr_backing *backing; /* unless the heap maps pages */
    mr_extent *const *extents; /* if it does: those that the block touches */
    size_t extent_count;
    uint64_t *export_id; /* and that of their space */
    uint64_t secret[2];
} mr_locked_block;

/* Finds the innermost block above depth `below` that holds `address`. */
moor_status mr_block_lock(mr_allocator *allocator, uintptr_t address, unsigned below,
                          mr_locked_block *block);
void mr_block_unlock(const mr_locked_block *block);

#endif
