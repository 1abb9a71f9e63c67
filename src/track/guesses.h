/* Guesses at the region of depth 0 that holds an address, which spare most lookups the tree.
 *
 * Each table has a slot for a unit of addresses, which units far apart share. A coarse slot has a
 * large region that overlaps its unit. A fine one has the lowest small foreign range that does, and
 * each of those points to the next above it. Any guess may be stale, and the record itself decides.
 * Writing needs the tracker's lock. */
#ifndef MR_TRACK_GUESSES_H
#define MR_TRACK_GUESSES_H

#include "track/tracker.h"

enum {
    MR_COARSE_SHIFT = 19,
    MR_COARSE_SLOTS = 1 << 15,
    MR_FINE_SHIFT = 12,
    MR_FINE_SLOTS = 1 << 19,
    MR_GUESS_STEPS = 6
};

/* Mapped, so that only the parts in use take RAM. */
typedef struct mr_guesses {
    mr_region *coarse[MR_COARSE_SLOTS];
    mr_region *fine[MR_FINE_SLOTS];
} mr_guesses;

/* These follow the region's entry into the map of depth 0, and its removal. */
void mr_guesses_add(mr_tracker *tracker, mr_region *region);
void mr_guesses_remove(mr_tracker *tracker, const mr_region *region);

/* A region that holds `address`, or NULL. */
MR_INLINE mr_region *mr_guess(const mr_guesses *guesses, uintptr_t address)
{
    mr_region *region = MR_LOAD(guesses->coarse[(address >> MR_COARSE_SHIFT) % MR_COARSE_SLOTS]);
    if (region != NULL && mr_region_contains(region, address))
        return region;
    region = MR_LOAD(guesses->fine[(address >> MR_FINE_SHIFT) % MR_FINE_SLOTS]);
    for (unsigned steps = 0; region != NULL && steps < MR_GUESS_STEPS; steps++) {
        if (mr_region_contains(region, address))
            return region;
        if (((MR_LOAD(region->base) + MR_LOAD(region->size) - 1) ^ address) >> MR_FINE_SHIFT != 0)
            break;
        region = MR_LOAD(region->above);
    }
    return NULL;
}

#endif
