#include "track/guesses.h"

/* A larger region gets slots only for its beginning, so that none costs in proportion to its size.
 */
#define MOST_SLOTS 1024

#define LARGEST_FINE ((size_t)2 << MR_COARSE_SHIFT)

typedef struct {
    mr_region **table;
    size_t slots;
    unsigned shift;
    size_t first; /* unit */
    size_t last;
} units;

static bool is_fine(const mr_region *region)
{
    return region != NULL && MR_LOAD(region->table) == NULL && region->size <= LARGEST_FINE;
}

static units units_of(mr_guesses *guesses, const mr_region *region)
{
    units of = is_fine(region) ? (units){guesses->fine, MR_FINE_SLOTS, MR_FINE_SHIFT, 0, 0}
                               : (units){guesses->coarse, MR_COARSE_SLOTS, MR_COARSE_SHIFT, 0, 0};
    of.first = region->base >> of.shift;
    of.last = mr_min((region->base + region->size - 1) >> of.shift, of.first + MOST_SLOTS - 1);
    return of;
}

static mr_region *fine_below(const mr_tracker *tracker, const mr_region *region)
{
    mr_region *below = mr_range_map_floor(&tracker->levels[0], region->base - 1);
    return is_fine(below) ? below : NULL;
}

void mr_guesses_add(mr_tracker *tracker, mr_region *region)
{
    units of = units_of(tracker->guesses, region);
    if (is_fine(region)) {
        mr_region *below = fine_below(tracker, region);
        mr_region *above = mr_range_map_ceiling(&tracker->levels[0], region->base + 1);
        MR_STORE(region->above, is_fine(above) ? above : NULL);
        if (below != NULL) {
            MR_STORE(below->above, region);
            of.first += (below->base + below->size - 1) >> of.shift == of.first;
        }
    }
    for (size_t unit = of.first; unit <= of.last; unit++)
        MR_STORE(of.table[unit % of.slots], region);
}

void mr_guesses_remove(mr_tracker *tracker, const mr_region *region)
{
    units of = units_of(tracker->guesses, region);
    mr_region *above = is_fine(region) ? region->above : NULL;
    mr_region *below = is_fine(region) ? fine_below(tracker, region) : NULL;
    if (below != NULL)
        MR_STORE(below->above, above);
    for (size_t unit = of.first; unit <= of.last; unit++) {
        if (of.table[unit % of.slots] == region)
            MR_STORE(of.table[unit % of.slots],
                     above != NULL && above->base >> of.shift == unit ? above : NULL);
    }
}
