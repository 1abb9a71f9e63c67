/* Another process's block, mapped here with the pages or the allocation around it. */
#ifndef MR_SHARE_VIEW_H
#define MR_SHARE_VIEW_H

#include "share/mirror.h"

/* Where a block's replies come from: a broker, or a caller's socket. */
typedef struct mr_feed {
    mr_parcel *description; /* has passed mr_parcel_check; mr_view_map takes its lock */
    const uint64_t *secret;
    /* A reply that has too, with the pages from `first` on. The caller closes its descriptors. */
    moor_status (*next)(struct mr_feed *feed, size_t first, size_t wanted, mr_parcel *parcel);
    bool seeks; /* it can leave pages out, and gives no more than are wanted */
} mr_feed;

typedef struct mr_view {
    mr_allocator *allocator;
    mr_mirrors *mirrors;
    mr_device *device; /* NULL for host memory of no device */
    mr_wire_layout layout;
    moor_kind kind;    /* as it is here */
    uintptr_t start;   /* 0 until there is something to undo */
    size_t pinned;     /* of a file */
    mr_mirror_run run; /* of pages */
    uint64_t peers;    /* further devices that reach it; see peers.h */
    uint64_t switches; /* see access/switches.h */
    int switches_owner;
    void *lock; /* keeps the exporter from reusing the block */
} mr_view;

static inline uintptr_t mr_view_block(const mr_view *view)
{
    return view->start + view->layout.offset;
}

/* Given the first three fields, checks the feed's description and sets the next two. Calls no
 * driver.
 */
moor_status mr_view_describe(mr_view *view, const mr_feed *feed);

/* Whatever the result, follow with mr_view_unmap. */
moor_status mr_view_map(mr_view *view, mr_feed *feed);

/* For when no work uses it. Lets the exporter have the block back. Goes on past a failure. */
moor_status mr_view_unmap(mr_view *view);

#endif
