/* The range allocator: cuts and merges ranges of numbers, and never touches what they stand for.
 *
 * - Ranges tile spans. Neighbours within a span are linked, and two free ones are never adjacent.
 * - Starts and sizes are multiples of MR_GRANULE.
 * - A free range is in one size bin (32 to a doubling), or in an ordered list, which is sorted by
 *   address and searched first. So the policy is first fit for ranges of `ordered_from` bytes and
 *   more, and good fit for the rest. The lists are bounded, so both take constant time. There
 *   are two, so that a search for much need not step over the leftovers.
 * - With MR_BEST_FIT there are no such lists. Each bin is sorted by size and then address, so the
 *   smallest range that fits is taken, and the one that ends at the `frontier` only if no other
 *   fits. A walk stops after MR_SORTED_MAX ranges, so in a fuller bin the fit is only good.
 * - Nodes are type-stable, and the tracker reads them without a lock: hence MR_STORE.
 * - There is no lock here. Cutting needs spare nodes (mr_ranges_reserve); merging never does.
 */
#ifndef MR_RANGE_RANGE_H
#define MR_RANGE_RANGE_H

#include "base/slab.h"

#include <moorage/moorage.h>

#define MR_GRANULE_SHIFT 8
#define MR_GRANULE ((size_t)1 << MR_GRANULE_SHIFT)
#define MR_MAX_SIZE ((size_t)1 << 47)

/* Two values of `ordered_from` that are policies of their own. */
#define MR_GOOD_FIT SIZE_MAX
#define MR_BEST_FIT ((size_t)0)

enum {
    MR_SUB_BIN_BITS = 5,
    MR_BIN_WORDS = 19, /* covers MR_MAX_SIZE, and leaves an empty bin above it */
    MR_BINS = 64 * MR_BIN_WORDS,
    MR_ORDERED_MAX = 128,
    MR_SORTED_MAX = 64,
    MR_FRONTIER_BIN = MR_BINS - 2, /* above that of any size */
    MR_TAKEN = 0,                  /* the bin of size 0, which no free range has */
    MR_ORDERED = MR_BINS,          /* and the next, for the upper list */
    MR_UPPER_SHIFT = 4,            /* that holds ranges from ordered_from << this */
};

typedef struct mr_range {
    uintptr_t start;
    size_t size;
    struct mr_range *before;
    struct mr_range *after;
    struct mr_range *next; /* in its list; the taker's while taken */
    void *link;            /* the pointer that points here in that list; likewise */
    uint16_t bin;
    /* The rest is always the taker's. `flags` and `sequence` are 0 in what it gives back. */
    uint16_t flags;
    uint32_t slack;
    uint64_t sequence;
} mr_range;

_Static_assert(sizeof(mr_range) == MR_CACHE_LINE, "a range is one cache line");

typedef struct mr_ranges {
    mr_range *spare;
    mr_range *ordered[2];
    size_t ordered_from;
    size_t ordered_room;
    uint64_t used_words; /* which words of used_bins are nonzero */
    uint64_t used_bins[MR_BIN_WORDS];
    mr_range *bins[MR_BINS];
    /* Sentinels save a branch at each link. `edge` is taken and empty: it ends every bin and
     * stands beside each span. `last` fits everything, and ends the ordered lists. */
    mr_range edge;
    mr_range last;
    mr_slab *slabs;
    mr_slab *unused_slabs; /* from before a reset, the smallest first */
    uintptr_t frontier;
} mr_ranges;

/* Empties `ranges`, which is all zero or was in use. Its nodes stay readable, and are used again
 * as they are needed, but most of their RAM goes back. */
void mr_ranges_reset(mr_ranges *ranges, size_t ordered_from);
void mr_ranges_destroy(mr_ranges *ranges);

/* Changes the policy, and files every free range anew. */
void mr_ranges_set_fit(mr_ranges *ranges, size_t ordered_from);

/* Fills the ordered lists with ranges that went to the bins while those were full. */
void mr_ranges_reorder(mr_ranges *ranges);

/* For best fit: says where the memory could be extended. A free range that ends there already must
 * then be refiled. */
void mr_ranges_set_frontier(mr_ranges *ranges, uintptr_t frontier);

/* Makes sure of two spare nodes, which is enough for any one call below. */
moor_status mr_ranges_reserve(mr_ranges *ranges);

/* Adds a span, as one taken range. */
mr_range *mr_ranges_add_span(mr_ranges *ranges, uintptr_t start, size_t size);

/* Removes a taken range that is a whole span. */
void mr_ranges_remove_span(mr_ranges *ranges, mr_range *range);

/* Cuts a taken range after `size` bytes, and returns the second part. */
mr_range *mr_ranges_split(mr_ranges *ranges, mr_range *range, size_t size);

/* Extends a taken range over the taken one after it. */
void mr_ranges_join(mr_ranges *ranges, mr_range *range);

/* Takes any part of a free range. */
mr_range *mr_ranges_take_at(mr_ranges *ranges, mr_range *range, uintptr_t start, size_t size);

/* Iterates over the free ranges of at least `size` bytes, from NULL to NULL. */
mr_range *mr_ranges_next_free(const mr_ranges *ranges, const mr_range *range, size_t size);

/* The free range that holds all of [start, start + size), or NULL. Linear in those that big. */
mr_range *mr_ranges_around(const mr_ranges *ranges, uintptr_t start, size_t size);

/* Like mr_ranges_find, but with an alignment, and NULL only if no free range will do. */
mr_range *mr_ranges_search(const mr_ranges *ranges, size_t size, size_t alignment);

/* Checks every invariant that can be reached from the free ranges. */
bool mr_ranges_valid(const mr_ranges *ranges);

#include "range/fit.h"

#endif
