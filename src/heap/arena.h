/* An arena: the part of a heap that one stream allocates from, for one pool.
 *
 * Every free range of an arena may be used at once by work on its stream. In a `finished_only`
 * arena no queued work uses any free range at all. A block stays in the arena that it came from,
 * wherever it is freed; if that needs more than the arena's own order, it is pending until then.
 *
 * Small and large blocks lie in separate zones, so that small survivors pin no large page. A third
 * has the blocks for which the device had no room, and a fourth those that asked for RAM; see
 * policy/spill.c.
 *
 * The block table's lock guards everything that the fast path touches. The binding to a pool and
 * stream, and what says "heap lock", change only with the heap lock held as well.
 */
#ifndef MR_HEAP_ARENA_H
#define MR_HEAP_ARENA_H

#include "heap/space.h"

#include <assert.h>

enum {
    MR_SMALL,
    MR_LARGE,
    MR_SPILL,
    MR_RAM,
    MR_ZONES
};

enum {
    MR_QUICK_SLOTS = 16
};

/* Pages in RAM have one of so many sizes, in steps of the least granularity. */
#define MR_RAM_PAGE_SIZES 32
#define MR_RAM_PAGE_STEP (2 * MR_MIB)

/* Why a miss must look at an arena; see watch.c. */
typedef enum mr_watch {
    MR_WATCH_PENDING, /* it has pending blocks */
    MR_WATCH_PAGES,   /* it may have a wholly free page to give up */
    MR_WATCH_HOSTS,   /* it may have a free range to lend */
    MR_WATCHES
} mr_watch;

/* Equal to no stream argument. */
#define MR_NO_KEY ((moor_stream *)MR_RAW_BIT)

/* The key of a raw stream. It too equals no argument. */
MR_INLINE moor_stream *mr_raw_key(const moor_stream *stream)
{
    return (moor_stream *)((uintptr_t)stream | 1);
}

typedef struct mr_zone {
    /* The space that served the last allocation, which saves looking it up. */
    uintptr_t recent_base;
    size_t recent_size;
    mr_starts *recent_starts;
    size_t hits_from;   /* with fewer `rounded` bytes in the arena, the policy hears of a block */
    bool defers;        /* the policy places each block, since the best place may be in a hole */
    bool indexed;       /* see runs.h */
    bool holes_changed; /* heap lock: since a block was last placed */
    mr_ranges ranges;
    mr_vector holes;     /* heap lock: empty while out of date; see policy/compact.c */
    size_t until_review; /* heap lock: the placements before they are next listed, if `indexed` */
    mr_space *spaces;    /* heap lock */
    size_t held;         /* heap lock: physical bytes */
} mr_zone;

/* See policy/trough.c. */
typedef struct mr_trough {
    size_t live;          /* the arena's `rounded` there */
    size_t held;          /* and the bytes of its pages */
    size_t moved;         /* bytes, since it was last there */
    mr_list displaced;    /* the pages that have an origin, */
    size_t pages;         /* and how many they are */
    uint64_t allocations; /* the arena's, when pages last went back */
} mr_trough;

/* What an arena adds to its pool's statistics. */
typedef struct mr_tally {
    size_t blocks;
    size_t requested;
    size_t rounded;
    size_t asleep; /* a part of `rounded` */
    size_t spilled;
    size_t pending;
    size_t peak_requested;
    size_t peak_rounded;
    uint64_t allocations;
} mr_tally;

typedef struct mr_arena {
    mr_block_table table;
    /* The stream argument with which an allocation, or a free, may take the fast path. */
    moor_stream *alloc_key;
    moor_stream *free_key;
    moor_stream *stream;
    size_t requested;
    size_t rounded;
    size_t peak_requested;
    size_t peak_rounded;
    uint64_t allocations;
    uint64_t last_tick;  /* covers all work on the free ranges */
    uint64_t floor_tick; /* covers the frees that stamped no page */
    bool lists_freed;    /* see `freed`; changes under the heap lock too */
    bool dormant;        /* unchanged since it was tallied, and closed to hits; see stats.c */
    mr_zone zones[MR_ZONES];
    bool caches_quick;   /* see quick_cache.h */
    unsigned quick_used; /* a bit for each slot in use */
    mr_block *quick_slots[MR_QUICK_SLOTS];

    struct mr_heap *heap;
    moor_stream *open_alloc_key; /* the keys while no space is closed */
    moor_stream *open_free_key;
    size_t closed; /* spaces; see place.h */
    bool finished_only;
    bool compact; /* heap lock too; see policy/compact.c */
    bool crowded; /* likewise; see scan.h */
    bool vacated; /* a released private pool's, now its parent's: it serves no stream */
    bool counted; /* in the heap's exact peaks */
    uint64_t unfenced_tick;
    size_t unfenced; /* bytes of the pages that became free during that tick */

    mr_block *pending; /* oldest first, linked by `next`; only the heap lock's holder removes */
    mr_block **pending_end;
    size_t pending_bytes;
    uintptr_t spill_end; /* heap lock: where the pages of its last spilled block end, or 0 */
    size_t spilled;      /* bytes of its live blocks that lie in RAM */
    /* Bytes of the device's pages in its spill zones, less what live blocks have of them. */
    size_t beside_spilled;
    /* Under a cap on the cache, or once a scan has found too much to walk at each miss: the extents
     * of all wholly free pages, as they became so. A hit removes none, so some may be in use again.
     */
    mr_list freed;
    mr_list freed_in_ram[MR_RAM_PAGE_SIZES]; /* in its place for pages in RAM, by their size */
    size_t largest_freed;    /* of the pages that entered it since policy/compact.c looked */
    bool may_have_free_page; /* false only while none is wholly free, and every free stamps */
    bool watched[MR_WATCHES];
    struct mr_arena *next_watched[MR_WATCHES];
    /* The peaks that only the parent pool still counts, from before a rebinding or a reset. */
    size_t former_peak_requested;
    size_t former_peak_rounded;
    mr_tally tallied; /* its part of the heap's; under the heap's `tally.lock` */
    struct mr_arena *next_changed;
    mr_link peaked; /* under that lock too */

    /* Guarded by the heap lock. */
    struct mr_arena *next; /* in the heap; may be walked without a lock */
    uint64_t binding;      /* unique to each binding within the heap */
    uint64_t waited_by;    /* the binding that last waited for this arena's stream, */
    uint64_t waited_tick;  /* and how far */
    uintptr_t grower;      /* the thread that last missed here */
    uint64_t allocations_seen;
    mr_link holder; /* while its large zone holds memory */
    mr_trough trough;
} mr_arena;

/* Finishes what hits have left undone: the frees of quick-cached blocks. Ends a dormancy too. */
void mr_arena_catch_up(mr_arena *arena);

MR_INLINE void mr_arena_lock(mr_arena *arena)
{
    mr_spin_lock(&arena->table.lock);
    if (MR_UNLIKELY((arena->quick_used | arena->dormant) != 0))
        mr_arena_catch_up(arena);
}

MR_INLINE void mr_arena_unlock(mr_arena *arena)
{
    mr_spin_unlock(&arena->table.lock);
}

MR_INLINE mr_arena *mr_arena_of(const mr_region *region)
{
    return (mr_arena *)MR_LOAD(region->table);
}

static inline size_t mr_arena_held(const mr_arena *arena)
{
    return arena->zones[MR_SMALL].held + arena->zones[MR_LARGE].held + arena->zones[MR_SPILL].held +
           arena->zones[MR_RAM].held;
}

static inline bool mr_arena_may_hold_ram(const mr_arena *arena)
{
    return arena->zones[MR_SPILL].held + arena->zones[MR_RAM].held != 0;
}

static inline mr_zone *mr_other_zone(mr_arena *arena, const mr_zone *zone)
{
    return &arena->zones[zone == &arena->zones[MR_SMALL]];
}

/* The arena's space that holds `address`, one of its own. */
mr_space *mr_arena_space(const mr_arena *arena, uintptr_t address);

/* Everything from here to the next heading needs the arena's lock. */

void mr_zone_remember(mr_arena *arena, mr_zone *zone, uintptr_t address);

MR_INLINE void mr_arena_count_block(mr_arena *arena, size_t asked, size_t size)
{
    arena->allocations++;
    arena->requested += asked;
    arena->rounded += size;
    arena->peak_requested = mr_max(arena->peak_requested, arena->requested);
    arena->peak_rounded = mr_max(arena->peak_rounded, arena->rounded);
}

/* Makes a taken range a live block. The block table must have room. */
MR_INLINE void mr_arena_list(mr_arena *arena, mr_zone *zone, mr_block *block, size_t asked,
                             mr_extra *extra)
{
    uintptr_t start = block->start;
    size_t size = block->size;
    if (MR_UNLIKELY(start - zone->recent_base >= zone->recent_size))
        mr_zone_remember(arena, zone, start);
    mr_block_table_add(&arena->table, block, asked, extra);
    mr_starts_add(zone->recent_starts, start - zone->recent_base, size);
    mr_arena_count_block(arena, asked, size);
}

/* Makes a live block a taken range again. */
MR_INLINE void mr_arena_unlist(mr_arena *arena, mr_space *space, mr_block **link)
{
    const mr_block *block = *link;
    assert(block != NULL);
    size_t size = block->size;
    arena->requested -= mr_block_asked(block);
    arena->rounded -= size;
    mr_starts_remove(&space->region.starts, block->start - space->region.base, size);
    mr_block_table_remove(&arena->table, link);
}

/* Frees a taken range whose work is covered by `last_tick`, and stamps the pages that this leaves
 * wholly free. Returns whether enough has gone unfenced to record a fence now. */
bool mr_arena_give(mr_arena *arena, mr_space *space, mr_range *range);

/* The list that an active extent is in, if it is in any. */
static inline mr_list *mr_freed_list(const mr_extent *extent)
{
    mr_arena *arena = extent->space->arena;
    if (extent->page == NULL || !extent->page->in_ram)
        return &arena->freed;
    return &arena->freed_in_ram[mr_min((extent->size - 1) / MR_RAM_PAGE_STEP,
                                       MR_RAM_PAGE_SIZES - 1)];
}

/* Says that an extent's page has become wholly free, within `range`. */
void mr_arena_note_freed(mr_arena *arena, mr_extent *extent, mr_range *range);

/* Takes an active extent out of its list, if it is there. */
void mr_arena_forget_freed(mr_arena *arena, mr_extent *extent);

/* Says that no page of the device is wholly free just now. */
void mr_arena_note_none_free(mr_arena *arena);

void mr_arena_start_watch(mr_arena *arena, mr_watch reason);

/* Has misses look at the arena for that reason. */
static inline void mr_arena_watch(mr_arena *arena, mr_watch reason)
{
    if (!arena->watched[reason])
        mr_arena_start_watch(arena, reason);
}

static inline void mr_arena_watch_memory(mr_arena *arena)
{
    mr_arena_watch(arena, MR_WATCH_PAGES);
    mr_arena_watch(arena, MR_WATCH_HOSTS);
}

/* Needs the heap lock too. */
bool mr_arena_needs_watching(const mr_arena *arena, mr_watch reason);

/* Has the next statistics look at the arena, which is dormant or new. */
void mr_arena_note_changed(mr_arena *arena);

/* Starts the arena's peaks afresh, but for its share in the parent pool's. */
void mr_arena_bank_peaks(mr_arena *arena);

/* Counts a block as pending, or as no longer so. */
void mr_arena_count_pending(mr_arena *arena, ptrdiff_t change);

/* Counts anew what lies in RAM of a live block of a spill zone, which has an extra record. */
void mr_arena_count_spilled(const mr_space *space, const mr_block *block);

/* mr_arena_rekey, with the lock held. Needs the heap lock too. */
void mr_arena_set_keys(mr_arena *arena);

/* Follows a change of `closed` or `dormant`. */
void mr_arena_apply_keys(mr_arena *arena);

/* Only a request for its own pages takes from a closed space. */
void mr_space_set_closed_locked(mr_space *space, bool closed);

/* Counts freed bytes towards the next fence, and returns the same. */
bool mr_arena_fence_due(mr_arena *arena, size_t bytes);

static inline uint64_t mr_extent_tick(const mr_extent *extent)
{
    return mr_max(extent->tick, extent->space->arena->floor_tick);
}

/* Needs the heap lock too. */
void mr_arena_count_held(mr_arena *arena, mr_zone *zone, ptrdiff_t change);

/* ---- Binding ---- */

/* The arena of that pool and stream, or NULL. Without the heap lock, check it under its own. */
mr_arena *mr_arena_find(moor_pool *pool, moor_stream *stream);

static inline bool mr_arena_serves(const mr_arena *arena, const moor_pool *pool,
                                   const moor_stream *stream)
{
    return MR_LOAD(arena->table.pool) == pool && MR_LOAD(arena->stream) == stream &&
           !MR_LOAD(arena->vacated);
}

/* The rest needs the heap lock. */

/* Iterates over the arenas that serve a pool, from NULL to NULL. */
mr_arena *mr_pool_next_arena(const moor_pool *pool, const mr_arena *arena);

/* Finds the arena, or binds one that is no longer needed, or makes one. */
moor_status mr_arena_bind(moor_pool *pool, moor_stream *stream, mr_arena **bound);

/* Opens or closes the fast paths after a change of the heap's callbacks or counting. */
void mr_arena_rekey(mr_arena *arena);

/* Whether a graph may still use the arena's free ranges, or its pool is asleep. */
bool mr_arena_sealed(mr_arena *arena);

/* Hands an unsealed arena of a private pool to the parent, live blocks and all. */
void mr_arena_vacate(mr_arena *arena);

/* Forgets all blocks, live and pending, before the heap gives its memory back. */
void mr_arena_abandon(mr_arena *arena);

/* Sets an abandoned arena and its spaces aside for another heap. */
void mr_arena_retire(mr_arena *arena);

/* Frees the context's spare arenas. */
void mr_arenas_destroy(mr_allocator *allocator);

#endif
