/* A block table: the live blocks of one arena, hashed by their base.
 *
 * A block is a taken range with `next` as its hash chain, `link` as its extra record, `slack` as
 * rounded less asked size, and a `sequence` that is positive exactly while it is live. Sequence
 * numbers are never reused, so a reader that sees the same one before and after its copy has a true
 * copy. */
#ifndef MR_TRACK_BLOCK_TABLE_H
#define MR_TRACK_BLOCK_TABLE_H

#include "base/lock.h"
#include "range/range.h"
#include "track/extra.h"

typedef mr_range mr_block;

/* Block tables draw sequence numbers in runs of this many, so that they share no counter. */
#define MR_SEQUENCE_RUN ((uint64_t)1 << 20)

/* The sequence of a block that is freed but still in the block table; see heap/quick_cache.h. */
#define MR_QUICK_CACHED UINT64_MAX

typedef struct mr_block_table {
    /* Read by lookups, and seldom written. `kind` and `device` change only while no block is
     * live, and so does `pool`, but for passing from a released private pool to its parent and
     * for the binding of a pinned pool to a device.
     * Readers load `shift` before `buckets`, so they never index past the table. */
    mr_block **buckets;
    unsigned shift;
    moor_kind kind;
    int device;
    moor_pool *pool;
    mr_slab *tables; /* the one in use first */
    struct mr_block_table *next;
    uint64_t *sequences;       /* the tracker's counter of runs */
    size_t exported;           /* live blocks that have a ticket (share.h); under the lock */
    mr_extra *awaited_imports; /* of freed ones; see heap/importers.h */

    /* Guards all writing to the block table, its blocks, their extra records and their regions'
     * starts, and the arena around it. Innermost of all locks; nobody holds two. */
    _Alignas(MR_CACHE_LINE) mr_spin lock;
    size_t count;
    size_t room; /* blocks before the table must grow */
    uint64_t sequence;
    size_t children; /* regions inside its blocks */
    size_t holds;    /* on memory in them */
    mr_extra *spare_extras;
    mr_extra *extras;
} mr_block_table;

MR_INLINE size_t mr_block_table_slot(uintptr_t start, unsigned shift)
{
    return (start >> MR_GRANULE_SHIFT) * 0x9e3779b97f4a7c15U >> shift;
}

MR_INLINE size_t mr_block_asked(const mr_block *block)
{
    return block->size - block->slack;
}

/* Whether a block can be added without mr_block_table_reserve. */
MR_INLINE bool mr_block_table_has_room(const mr_block_table *table)
{
    return table->count < table->room && table->sequence % MR_SEQUENCE_RUN != 0;
}

MR_INLINE void mr_block_table_add(mr_block_table *table, mr_block *block, size_t asked,
                                  mr_extra *extra)
{
    mr_block **bucket = &table->buckets[mr_block_table_slot(block->start, table->shift)];
    MR_STORE(block->slack, (uint32_t)(block->size - asked));
    MR_STORE(block->link, extra);
    MR_STORE(block->next, *bucket);
    MR_STORE(block->sequence, table->sequence++);
    MR_STORE(*bucket, block);
    table->count++;
}

/* The link that points to the block with that base; it points to NULL if there is none. */
MR_INLINE mr_block **mr_block_table_find(const mr_block_table *table, uintptr_t start)
{
    mr_block **link = &table->buckets[mr_block_table_slot(start, table->shift)];
    while (*link != NULL && MR_UNLIKELY((*link)->start != start))
        link = &(*link)->next;
    return link;
}

MR_INLINE void mr_block_table_remove(mr_block_table *table, mr_block **link)
{
    mr_block *block = *link;
    MR_STORE(*link, block->next);
    MR_STORE(block->sequence, 0);
    table->count--;
}

/* Makes mr_block_table_has_room true. Must succeed once before any other use of the block table. */
moor_status mr_block_table_reserve(mr_block_table *table);
void mr_block_table_destroy(mr_block_table *table);

/* Gives back most of the RAM of a block table that has no block. */
void mr_block_table_shrink(mr_block_table *table);

/* Iterates over the live blocks in no order, from NULL to NULL. */
mr_block *mr_block_table_next(const mr_block_table *table, const mr_block *block);

/* An empty extra record, or NULL for lack of memory. */
mr_extra *mr_block_table_new_extra(mr_block_table *table);
void mr_block_table_drop_extra(mr_block_table *table, mr_extra *extra);

/* A live block's extra record, made if need be. NULL for lack of memory. */
mr_extra *mr_block_table_extra(mr_block_table *table, mr_block *block);

#endif
