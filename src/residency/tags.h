/* Tags, and the pools that a call for sleep or wake names by one. */
#ifndef MR_RESIDENCY_TAGS_H
#define MR_RESIDENCY_TAGS_H

#include "heap/heap.h"

#include <moorage/sleep.h>

/* A NULL tag clears it. Refused while the pool is asleep. */
moor_status mr_pool_tag(moor_pool *pool, const char *tag);

/* The heaps are referenced, so none is destroyed meanwhile. */
typedef struct mr_pool_set {
    mr_allocator *allocator;
    mr_vector heaps;
    mr_vector pools;
} mr_pool_set;

typedef enum mr_wakefulness {
    MR_AWAKE,
    MR_ASLEEP,
} mr_wakefulness;

/* Adds the pools in that state with that tag, or with any for NULL. */
moor_status mr_pool_set_gather(mr_pool_set *all, const char *tag, mr_wakefulness state);

/* The sum of mr_sleep_sizes. */
moor_moved mr_pool_set_sizes(const mr_pool_set *all);

/* Returns `status` with its message. Event callbacks run here, with no lock held. */
moor_status mr_pool_set_release(mr_pool_set *all, moor_status status);

/* See moor_tag_walk. `visit` runs with no lock held. */
moor_status mr_tag_walk(mr_allocator *allocator, moor_tag_fn *visit, void *user);

/* See moor_pool_protect. */
moor_status mr_pool_protect(moor_pool *pool);
moor_status mr_pool_check_unprotected(const moor_pool *pool);

#endif
