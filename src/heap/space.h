/* A space: one region of addresses as one arena sees it, and the physical memory behind it.
 *
 * Its extents are sorted by address. Each is one of
 *   active:  a page's one address in use; its bytes are blocks and free ranges;
 *   inactive: still mapped to a page that is now active elsewhere;
 *   a gap:   nothing of this arena's.
 * What is not active is covered by one taken range, its hole, and so is in no free list. A segment
 * is a space with one page that is never remapped. A view of a fixed pool lists only its gaps.
 *
 * Changes need the heap lock and the arena's lock; either is enough for reading. The
 * exceptions are the ticks, `link` and `freed_in`, which frees write under the arena's lock alone.
 */
#ifndef MR_HEAP_SPACE_H
#define MR_HEAP_SPACE_H

#include "base/list.h"
#include "base/vector.h"
#include "heap/allocator.h"
#include "memory/source.h"

/* In a range's flags. A hole's `link` is its extent. */
#define MR_RANGE_HOLE 1U

static inline bool mr_range_is_hole(const mr_range *range)
{
    return (range->flags & MR_RANGE_HOLE) != 0;
}

/* Whether the arena that is looking may have memory that another has freed. */
typedef enum mr_readiness {
    MR_READY,    /* the work on it has finished, or comes before the taker's */
    MR_WAITABLE, /* after a wait between the streams */
    MR_BEHIND_WORK,
} mr_readiness;

typedef struct mr_page {
    mr_page_handle handle;
    size_t size;
    bool absent; /* its pool is asleep: it has no memory, and is mapped nowhere */
    bool in_ram; /* see policy/spill.c; changes under its arena's lock too */
    bool moving; /* from there to the device, so no scan lists it */
    struct mr_extent *active;
    struct mr_extent *mappings; /* the active one too */
    struct mr_extent *origin;   /* the inactive one that it is to go back to; see policy/trough.c */
    mr_link displaced;          /* in its arena's trough, while it has an origin */
    /* Scratch of the scan, and valid while `scanned` is the heap's round. */
    uint64_t scanned;
    uint64_t tick;
    size_t run; /* the size of the free range around it */
    mr_readiness readiness;
    uint64_t seen;
    uint64_t listed; /* the last round that met it, whether or not it could be used */
} mr_page;

typedef struct mr_extent {
    uintptr_t start;
    size_t size;
    struct mr_space *space;
    mr_page *page;
    mr_range *hole;
    uint64_t tick;         /* of the arena's stream: the last work that may use these addresses */
    uint64_t counted_tick; /* when it last counted towards a fence */
    uint64_t peers;        /* devices that were given this mapping for a block in it */
    struct mr_extent *next_mapping;
    struct mr_extent **mapping_link; /* the pointer that points here among its page's mappings */
    mr_link link; /* in the heap's inactive extents, or if active, perhaps in its arena's `freed` */
    mr_range *freed_in; /* while in `freed`: the free range around it when it was put there */
    mr_page *incoming;  /* while a page is being brought here */
} mr_extent;

typedef struct mr_space {
    mr_region region;
    struct mr_arena *arena;
    struct mr_arena *home; /* the same while it is in a zone, else NULL; read without a lock */
    struct mr_zone *zone;
    mr_vector extents;
    uint64_t export_id; /* random once a block has been exported; the heap lock alone guards it */
    mr_backing backing; /* what to give back to the source */
    struct mr_return *chunk; /* see chunk.c */
    mr_boundaries boundaries;
    bool closed; /* it takes no further block; see place.h */
    struct mr_space *next;
    struct mr_space **link; /* the pointer that points here in its zone */
    uintptr_t holes_from;   /* no hole starts below this */
    uintptr_t rover;        /* where a search of too many extents ended; see policy/free_run.c */
    mr_range_map runs_by_start; /* these two while its zone is indexed; see runs.h */
    mr_range_map runs_by_size;
} mr_space;

static inline uintptr_t mr_extent_end(const mr_extent *extent)
{
    return extent->start + extent->size;
}

static inline mr_extent *mr_extent_of(mr_link *link)
{
    return MR_CONTAINER(link, mr_extent, link);
}

/* Adds a space that is one gap to a zone. It is not yet in the tracker. */
moor_status mr_space_create(struct mr_arena *arena, struct mr_zone *zone, uintptr_t base,
                            size_t size, mr_space **made);

/* Undoes that. The space's ranges must be one hole, unless its arena is being emptied too. */
void mr_space_retire(mr_space *space);

/* Hands a space that is one hole to another zone, of any arena. */
moor_status mr_space_move(mr_space *space, struct mr_arena *arena, struct mr_zone *zone);

/* Frees the context's spare spaces. */
void mr_spaces_destroy(mr_allocator *allocator);

/* The index of the first extent that ends above `address`. */
size_t mr_space_index(const mr_space *space, uintptr_t address);

/* That of the first hole. Needs the heap lock. */
size_t mr_space_first_hole(mr_space *space);

/* The free range that holds all of [start, start + size), or NULL. Needs the arena's lock. */
mr_range *mr_space_around(const mr_space *space, uintptr_t start, size_t size);

/* The next three take the arena's lock themselves. */

/* Makes [start, start + size), which lies in one gap, a gap of its own. */
moor_status mr_space_cut(mr_space *space, uintptr_t start, size_t size, mr_extent **gap);

/* Merges a gap with the gaps beside it. */
void mr_gap_merge(mr_extent *gap);

/* Turns an extent's hole into free range, last used at `tick` of the arena's stream. */
void mr_extent_fill(mr_extent *extent, uint64_t tick);

/* Turns an extent that lies in the free range `range` into a hole. Needs the arena's lock, and
 * nodes reserved. */
void mr_extent_empty(mr_extent *extent, mr_range *range);

#endif
