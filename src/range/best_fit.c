/* Best fit that leaves the frontier for last. Where a block goes then does not depend on how much
 * lies beyond the frontier, so a region that serves some calls serves them at any greater size. */
#include "range/range.h"

static bool comes_before(const mr_range *range, const mr_range *other)
{
    return range->size != other->size ? range->size < other->size : range->start < other->start;
}

void mr_best_fit_file(mr_ranges *ranges, mr_range *range)
{
    unsigned bin = mr_bin_for(ranges, range);
    mr_range **link = &ranges->bins[bin];
    for (unsigned steps = 0;
         *link != &ranges->edge && comes_before(*link, range) && steps < MR_SORTED_MAX; steps++)
        link = &(*link)->next;
    mr_bin_insert(ranges, bin, link, range);
}

mr_range *mr_best_fit_find(const mr_ranges *ranges, size_t size)
{
    unsigned bin = mr_bin_of(size);
    mr_range *range = ranges->bins[bin];
    for (unsigned steps = 0; range != &ranges->edge && steps < MR_SORTED_MAX; steps++) {
        if (range->size >= size)
            return range;
        range = range->next;
    }
    range = mr_bins_from(ranges, bin + 1);
    return range != NULL && range->size >= size ? range : NULL;
}

void mr_ranges_set_frontier(mr_ranges *ranges, uintptr_t frontier)
{
    mr_range *former = ranges->bins[MR_FRONTIER_BIN];
    ranges->frontier = frontier;
    if (former != &ranges->edge)
        mr_ranges_refile(ranges, former, former->size);
}
