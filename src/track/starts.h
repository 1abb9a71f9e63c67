/* Where the live blocks of one region start, so that an interior pointer finds its block's base.
 *
 * A block under MR_CELL bytes sets a bit per granule, and the search never looks further back than
 * that. A larger block sets a bit per cell, which no other such block starts in, and leaves its
 * offset in the cell beside it. So neither kind writes to memory in proportion to its size.
 *
 * One writer at a time; readers take no lock. No start ever lies inside a live block, so a search
 * from inside a block that stays live finds that block whatever else changes.
 */
#ifndef MR_TRACK_STARTS_H
#define MR_TRACK_STARTS_H

#include "range/range.h"

#define MR_CELL_SHIFT 16
#define MR_CELL ((size_t)1 << MR_CELL_SHIFT)
#define MR_NO_START SIZE_MAX

typedef struct mr_starts {
    uint64_t *small;   /* a bit per granule */
    uint64_t *large;   /* a bit per cell */
    uint64_t *summary; /* a bit per nonzero word of `large` */
    uint8_t *within;   /* per cell: the granule at which its large block starts */
    size_t capacity;   /* bytes covered. None of these fields changes after init. */
} mr_starts;

moor_status mr_starts_init(mr_starts *starts, size_t capacity);
void mr_starts_destroy(mr_starts *starts);

/* Gives the RAM of an empty table back. */
void mr_starts_discard(mr_starts *starts);

MR_INLINE void mr_starts_add(mr_starts *starts, size_t offset, size_t size)
{
    size_t granule = offset >> MR_GRANULE_SHIFT;
    if (size < MR_CELL) {
        uint64_t *word = &starts->small[granule / 64];
        MR_STORE(*word, *word | (uint64_t)1 << granule % 64);
        return;
    }
    size_t cell = offset >> MR_CELL_SHIFT;
    uint64_t *word = &starts->large[cell / 64];
    uint64_t *summary = &starts->summary[cell / 4096];
    MR_STORE(starts->within[cell], (uint8_t)granule);
    MR_STORE(*word, *word | (uint64_t)1 << cell % 64);
    MR_STORE(*summary, *summary | (uint64_t)1 << cell / 64 % 64);
}

MR_INLINE void mr_starts_remove(mr_starts *starts, size_t offset, size_t size)
{
    if (size < MR_CELL) {
        size_t granule = offset >> MR_GRANULE_SHIFT;
        uint64_t *word = &starts->small[granule / 64];
        MR_STORE(*word, *word ^ (uint64_t)1 << granule % 64);
        return;
    }
    size_t cell = offset >> MR_CELL_SHIFT;
    uint64_t *word = &starts->large[cell / 64];
    uint64_t *summary = &starts->summary[cell / 4096];
    uint64_t bits = *word ^ (uint64_t)1 << cell % 64;
    MR_STORE(*word, bits);
    MR_STORE(*summary, *summary ^ (uint64_t)(bits == 0) << cell / 64 % 64);
}

/* The highest set bit at or below `bit`, looking at no word below `lowest_word`. */
MR_INLINE size_t mr_bit_at_or_below(const uint64_t *words, size_t bit, size_t lowest_word)
{
    size_t word = bit / 64;
    uint64_t bits = MR_LOAD(words[word]) & ~(uint64_t)0 >> (63 - bit % 64);
    while (bits == 0) {
        if (word == lowest_word)
            return MR_NO_START;
        bits = MR_LOAD(words[--word]);
    }
    return word * 64 + mr_highest_bit(bits);
}

/* The nearest start of a small block at or before `offset`, or MR_NO_START. */
MR_INLINE size_t mr_starts_small(const mr_starts *starts, size_t offset)
{
    size_t lowest = offset > MR_CELL ? (offset - MR_CELL) >> MR_GRANULE_SHIFT : 0;
    size_t granule = mr_bit_at_or_below(starts->small, offset >> MR_GRANULE_SHIFT, lowest / 64);
    return granule == MR_NO_START ? MR_NO_START : granule << MR_GRANULE_SHIFT;
}

/* The same for large blocks. */
MR_INLINE size_t mr_starts_large(const mr_starts *starts, size_t offset)
{
    for (size_t from = offset >> MR_CELL_SHIFT;;) {
        size_t cell = mr_bit_at_or_below(starts->large, from, from / 64);
        if (cell == MR_NO_START) {
            size_t word =
                from < 64 ? MR_NO_START : mr_bit_at_or_below(starts->summary, from / 64 - 1, 0);
            if (word == MR_NO_START)
                return MR_NO_START;
            from = word * 64 + 63;
            continue;
        }
        size_t start = cell << MR_CELL_SHIFT | (size_t)MR_LOAD(starts->within[cell])
                                                   << MR_GRANULE_SHIFT;
        if (start <= offset)
            return start;
        if (cell == 0)
            return MR_NO_START;
        from = cell - 1;
    }
}

/* The nearest start of either kind, for a region that has mostly small blocks. */
MR_INLINE size_t mr_starts_nearest(const mr_starts *starts, size_t offset)
{
    size_t small = mr_starts_small(starts, offset);
    if (small == MR_NO_START)
        return mr_starts_large(starts, offset);
    size_t cell =
        mr_bit_at_or_below(starts->large, offset >> MR_CELL_SHIFT, (small >> MR_CELL_SHIFT) / 64);
    if (cell == MR_NO_START || cell < small >> MR_CELL_SHIFT)
        return small;
    size_t large = mr_starts_large(starts, offset);
    return large != MR_NO_START && large > small ? large : small;
}

#endif
