/* From an address to a record that probably covers it, in at most four loads and no search.
 *
 * A radix tree of cells of 16 GiB, 32 MiB, 64 KiB and 4 KiB, in which a record stands in the
 * largest cells that it fills. It is only a hint: distant addresses share cells of the root, the
 * later of two records wins a cell, and one is left out when there is no memory. Writers must be
 * serialised. Readers take no lock; a node is only ever reused at its own level, and freed at the
 * end. */
#ifndef MR_RDMA_HINTS_H
#define MR_RDMA_HINTS_H

#include "base/util.h"

enum {
    MR_HINT_LEVELS = 4,
    MR_HINT_ROOT = 4096,
    MR_HINT_NODE = 1 /* in a cell that leads to a node */
};

/* All zero is an empty one. */
typedef struct mr_hints {
    uintptr_t root[MR_HINT_ROOT];
    uintptr_t *spare[MR_HINT_LEVELS];
} mr_hints;

MR_INLINE unsigned mr_hint_shift(unsigned level)
{
    return level < 3 ? 34 - 9 * level : 12;
}

MR_INLINE size_t mr_hint_width(unsigned level)
{
    return level == 0 ? MR_HINT_ROOT : level < 3 ? 512 : 16;
}

MR_INLINE size_t mr_hint_cell(uintptr_t address, unsigned level)
{
    return (address >> mr_hint_shift(level)) % mr_hint_width(level);
}

MR_INLINE void *mr_hints_find(const mr_hints *hints, uintptr_t address)
{
    uintptr_t cell = MR_LOAD(hints->root[mr_hint_cell(address, 0)]);
#pragma GCC unroll 3
    for (unsigned level = 1; level < MR_HINT_LEVELS; level++) {
        if (!(cell & MR_HINT_NODE))
            break;
        cell = MR_LOAD(((const uintptr_t *)(cell - MR_HINT_NODE))[mr_hint_cell(address, level)]);
    }
    return (void *)cell;
}

/* `record` is aligned, and the range is not empty. */
void mr_hints_add(mr_hints *hints, uintptr_t start, uintptr_t end, const void *record);
void mr_hints_remove(mr_hints *hints, uintptr_t start, uintptr_t end, const void *record);
void mr_hints_destroy(mr_hints *hints);

#endif
