/* Type-stable storage: chunks that stay readable until all of them are destroyed together. */
#ifndef MR_BASE_SLAB_H
#define MR_BASE_SLAB_H

#include "base/util.h"

typedef struct mr_slab {
    struct mr_slab *next;
    void *memory;
    size_t size;
    size_t carved;
} mr_slab;

/* Adds a zeroed chunk, aligned to a cache line, to the front of the list. NULL on failure. */
void *mr_slab_add(mr_slab **list, size_t size);

/* A zeroed record of whole cache lines from the newest slab, or from a new one of twice the size.
 */
void *mr_slab_carve(mr_slab **list, size_t size);

/* Gives a large chunk's RAM back. Readers then see zeroes or the old contents. */
void mr_slab_discard(mr_slab *slab);

void mr_slabs_destroy(mr_slab **list);

#endif
