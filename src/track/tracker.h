/* The pointer index: from any address to the innermost live block or foreign range around it.
 *
 * An address leads to a region, the region's starts to a base, and the block table to the block.
 * Regions of one depth never overlap; a region inside a block or foreign range is one level deeper.
 * Readers take no lock. Regions, block tables, blocks and extra records are recycled but never
 * freed before the tracker is destroyed, so a stale pointer leads to a wrong record, which its
 * check then rejects.
 */
#ifndef MR_TRACK_TRACKER_H
#define MR_TRACK_TRACKER_H

#include "track/block_table.h"
#include "track/import_lock.h"
#include "track/range_map.h"
#include "track/starts.h"

#define MR_MAX_DEPTH 8

/* A region that begins and ends on multiples of this is found with one load. */
#define MR_DIRECT_SHIFT 30
#define MR_DIRECT_UNIT ((size_t)1 << MR_DIRECT_SHIFT)
#define MR_DIRECT_SLOTS ((size_t)1 << (48 - MR_DIRECT_SHIFT))

/* A lookup of a foreign range with no label reads only its first cache line. */
typedef struct mr_region {
    uintptr_t base;
    size_t size;
    mr_block_table *table; /* NULL for a foreign range */
    bool mostly_large;     /* which starts to search first */
    bool pageable;         /* whatever kind its block table has */
    bool whole;            /* a fixed pool's, which may be used where no block is live */
    bool lent;             /* and that pool lies on the caller's own range */
    bool spill;            /* its pages may lie in RAM, or be exchanged under live blocks */
    uint8_t traits;        /* MOOR_TRAIT_* */
    uint16_t depth;
    union {
        mr_starts starts;
        struct {               /* of a foreign range */
            uint64_t sequence; /* 0 while it is spare */
            moor_kind kind;
            int device;
            struct mr_region *above; /* see guesses.h */
            uint32_t children;
            bool labelled;
        };
    };
    /* Further views of the same addresses, each with the blocks of another block table. */
    struct mr_region *next_view;
    size_t holds; /* on the whole; changes under the tracker's lock */
} mr_region;

/* Fails if others cannot be given the memory at `address`, in that region, because it may spill. */
moor_status mr_region_refuse_spill(const mr_region *region, uintptr_t address);

typedef struct mr_foreign {
    _Alignas(MR_CACHE_LINE) mr_region region;
    mr_label label;
    const void *owner; /* of a range that Moorage made, else NULL */
    struct mr_foreign *next_spare;
    struct mr_foreign *next_made;
} mr_foreign;

typedef struct mr_tracker {
    mr_region **direct; /* depth 0 only */
    struct mr_guesses *guesses;
    unsigned depths; /* how many levels have ever been used */
    mr_range_map levels[MR_MAX_DEPTH];

    /* Guards writing to the above and to foreign ranges. Taken before a block table's lock. */
    _Alignas(MR_CACHE_LINE) mr_mutex lock;
    mr_block_table *tables; /* only grows, and may be walked without the lock */
    mr_foreign *spare_foreign;
    mr_foreign *made_foreign;
    mr_slab *foreign_slabs;
    size_t foreign_bytes[MR_MAX_DEVICES + 1]; /* MOOR_NO_DEVICE first */
    uint64_t foreign_sequence;
    uint64_t sequences;

    mr_import_locks import_locks; /* a block's byte is its sequence number */
} mr_tracker;

moor_status mr_tracker_init(mr_tracker *tracker);
void mr_tracker_destroy(mr_tracker *tracker);

/* In a child of fork, where a record may be half written for ever: makes every reader find nothing
 * without looking at one, and leaves every block table locked. */
void mr_tracker_disable_in_child(mr_tracker *tracker);

/* Readies an all-zero block table. It must outlive the tracker's readers. */
moor_status mr_tracker_add_table(mr_tracker *tracker, mr_block_table *table);

/* Adds a pool's region. If it lies inside a live block or foreign range, that one cannot go before
 * the region is removed. Any other overlap is refused. */
moor_status mr_tracker_add(mr_tracker *tracker, mr_region *region);
void mr_tracker_remove(mr_tracker *tracker, mr_region *region);

moor_status mr_tracker_add_foreign(mr_tracker *tracker, const moor_foreign *range, uint8_t traits);
moor_status mr_tracker_remove_foreign(mr_tracker *tracker, uintptr_t address);
/* The same for a range that Moorage maps outside its pools' arenas, which only it may remove. */
moor_status mr_tracker_add_own(mr_tracker *tracker, const moor_foreign *range, const void *owner);
moor_status mr_tracker_remove_own(mr_tracker *tracker, uintptr_t address);

moor_status mr_tracker_annotate(mr_tracker *tracker, uintptr_t address, const moor_label *label,
                                uint64_t fields);

/* What a hold on host memory keeps from going away. */
typedef struct mr_hold_target {
    enum {
        MR_TARGET_NONE,
        MR_TARGET_FOREIGN, /* it lies in a tracked range, and keeps nothing */
        MR_TARGET_BLOCK,
        MR_TARGET_REGION,
    } type;
    unsigned depth;
    int device;
} mr_hold_target;

/* Refuses device memory, and a pool's addresses unless they lie in one block or fixed region. */
moor_status mr_tracker_ref_target(mr_tracker *tracker, uintptr_t base, size_t size,
                                  mr_hold_target *target);
void mr_tracker_unref_target(mr_tracker *tracker, uintptr_t base, mr_hold_target target);

/* A sequence number for a record that is kept elsewhere. */
uint64_t mr_tracker_sequence(mr_tracker *tracker);

/* Bytes of the foreign ranges on `device`. */
size_t mr_tracker_foreign_bytes(mr_tracker *tracker, int device);

/* Whether a region lies inside any block or foreign range of `device`. */
bool mr_tracker_has_nested(mr_tracker *tracker, int device);

MR_INLINE bool mr_region_contains(const mr_region *region, uintptr_t address)
{
    return address - MR_LOAD(region->base) < MR_LOAD(region->size);
}

/* The region at depth 0 that holds `address`, if it is one of those found with one load. */
MR_INLINE mr_region *mr_tracker_direct(const mr_tracker *tracker, uintptr_t address)
{
    mr_region *region = MR_LOAD(tracker->direct[(address >> MR_DIRECT_SHIFT) % MR_DIRECT_SLOTS]);
    return MR_LIKELY(region != NULL && mr_region_contains(region, address)) ? region : NULL;
}

/* The region of that depth that holds `address`, or NULL. */
mr_region *mr_tracker_region_at(const mr_tracker *tracker, uintptr_t address, unsigned depth);

/* The deepest one. */
mr_region *mr_tracker_region(const mr_tracker *tracker, uintptr_t address);

/* Finds the innermost record above depth `below` whose rounded extent holds `address`, and fills
 * all of `info` but its struct_size. Returns its region, or NULL if there is none. */
mr_region *mr_tracker_find(const mr_tracker *tracker, uintptr_t address, unsigned below,
                           moor_info *info);

/* moor_lookup, with arguments that are not NULL. */
moor_status mr_tracker_lookup(const mr_tracker *tracker, uintptr_t address, size_t length,
                              moor_info *info);

/* Locks the block table of the block that mr_tracker_find returned, and returns the block. Returns
 * NULL with nothing locked if it has been freed since. */
mr_block *mr_region_lock_block(mr_region *region, const moor_info *info, mr_block_table **table);

/* Counts a region inside that block, or a hold on it, in or out. Needs the tracker's lock. */
moor_status mr_block_count_child(mr_region *region, const moor_info *info, int change, bool hold);

/* Says that no live block or range holds `address`. */
moor_status mr_tracker_unknown(uintptr_t address);

moor_status mr_tracker_walk(mr_tracker *tracker, moor_walk_fn *visit, void *user);
moor_status mr_tracker_print(mr_tracker *tracker, const void *address, FILE *out);
/* The same table of the pools' live blocks alone, or nothing if there are none. */
void mr_tracker_print_leaks(mr_tracker *tracker, FILE *out);

#endif
