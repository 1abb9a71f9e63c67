/* The short way through a batch, which has 80 ns for a transfer before the link runs dry.
 *
 * A window is a range around a transfer that has passed every check, as wide as the same answers
 * hold. Later transfers within it can go straight into a table or a list. Windows last for the
 * call, since the caller may not free or unpin what it is copying. */
#ifndef MR_COPY_WINDOWS_H
#define MR_COPY_WINDOWS_H

#include "copy/side.h"

typedef struct mr_window {
    uintptr_t base;
    size_t size;
    uintptr_t to_alias; /* added to an address */
    /* If set, the window spans many blocks, likely this block table's, and each is still to be
     * found. */
    mr_block_table *crowd;
    bool on_device;
} mr_window;

/* Those of the sources, or of the destinations. All zero is a set with no room. */
typedef struct mr_windows {
    mr_window *items; /* by base */
    size_t count;
    size_t room;
    const mr_region *occupied; /* a fixed pool's that was found to have live blocks */
    uintptr_t block;           /* the last that was found in a crowd */
    size_t block_size;
} mr_windows;

/* Adds the window around the side's present transfer, which is declared, and which the kernel
 * finds at `alias`. */
void mr_windows_learn(mr_windows *windows, const mr_side *side, uintptr_t address, uintptr_t alias);

/* The last that begins at or below `address`, or else the first. There is at least one. Scattered
 * addresses would defeat a branch. */
MR_INLINE mr_window *mr_windows_nearest(const mr_windows *windows, uintptr_t address)
{
    mr_window *low = windows->items;
    for (size_t left = windows->count; left > 1; left -= left / 2)
        low = low[left / 2].base <= address ? low + left / 2 : low;
    return low;
}

/* Says whether a transfer is the start of a block of `crowd`, and if so declares its use. `ahead`
 * transfers follow `next`, and `to` says which of their sides is meant. */
bool mr_windows_enter_crowd(mr_windows *windows, mr_block_table *crowd, const moor_transfer *next,
                            size_t ahead, bool to, moor_stream *stream);

#endif
