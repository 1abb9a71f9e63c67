#include "range/range.h"

#include <string.h>

#define FIRST_SLAB (4 * MR_KIB)
#define LARGEST_SLAB (2 * MR_MIB)

static void add_spares(mr_ranges *ranges, const mr_slab *slab)
{
    mr_range *nodes = slab->memory;
    for (size_t i = slab->size / sizeof *nodes; i-- > 0;) {
        nodes[i].flags = 0;
        MR_STORE(nodes[i].sequence, 0);
        MR_STORE(nodes[i].next, ranges->spare);
        ranges->spare = &nodes[i];
    }
}

static void move_first_slab(mr_slab **from, mr_slab **to)
{
    mr_slab *slab = *from;
    *from = slab->next;
    slab->next = *to;
    *to = slab;
}

static size_t most_ordered(const mr_ranges *ranges)
{
    return ranges->ordered_from != MR_BEST_FIT ? MR_ORDERED_MAX : 0;
}

void mr_ranges_reset(mr_ranges *ranges, size_t ordered_from)
{
    MR_STORE(ranges->last.start, UINTPTR_MAX);
    MR_STORE(ranges->last.size, SIZE_MAX);
    ranges->ordered[0] = ranges->ordered[1] = &ranges->last;
    ranges->ordered_from = ordered_from;
    ranges->ordered_room = most_ordered(ranges);
    ranges->frontier = 0;
    ranges->used_words = 0;
    memset(ranges->used_bins, 0, sizeof ranges->used_bins);
    for (size_t bin = 0; bin < MR_BINS; bin++)
        ranges->bins[bin] = &ranges->edge;
    ranges->spare = NULL;
    while (ranges->slabs != NULL) {
        mr_slab_discard(ranges->slabs);
        move_first_slab(&ranges->slabs, &ranges->unused_slabs);
    }
}

void mr_ranges_destroy(mr_ranges *ranges)
{
    mr_slabs_destroy(&ranges->slabs);
    mr_slabs_destroy(&ranges->unused_slabs);
}

void mr_ranges_set_fit(mr_ranges *ranges, size_t ordered_from)
{
    mr_range *unfiled = NULL;
    for (mr_range *range; (range = mr_ranges_next_free(ranges, NULL, 0)) != NULL; unfiled = range) {
        mr_ranges_unfile(ranges, range);
        MR_STORE(range->next, unfiled);
    }
    ranges->ordered_from = ordered_from;
    ranges->ordered_room = most_ordered(ranges);
    ranges->frontier = 0;
    for (mr_range *range; (range = unfiled) != NULL;) {
        unfiled = range->next;
        mr_ranges_file(ranges, range);
    }
}

void mr_ranges_reorder(mr_ranges *ranges)
{
    while (ranges->ordered_room != 0 && ranges->ordered_from < MR_MAX_SIZE) {
        /* A lower bin may have smaller ranges too. */
        mr_range *range = mr_bins_from(ranges, mr_bin_of(ranges->ordered_from - 1) + 1);
        if (range == NULL)
            return;
        mr_ranges_unfile(ranges, range);
        mr_ranges_file(ranges, range);
    }
}

moor_status mr_ranges_reserve(mr_ranges *ranges)
{
    if (ranges->spare != NULL && ranges->spare->next != NULL)
        return MOOR_OK;
    size_t size = ranges->slabs ? mr_min(2 * ranges->slabs->size, LARGEST_SLAB) : FIRST_SLAB;
    if (ranges->unused_slabs != NULL)
        move_first_slab(&ranges->unused_slabs, &ranges->slabs);
    else if (mr_slab_add(&ranges->slabs, size) == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    add_spares(ranges, ranges->slabs);
    return MOOR_OK;
}

mr_range *mr_ranges_add_span(mr_ranges *ranges, uintptr_t start, size_t size)
{
    return mr_ranges_node(ranges, start, size, &ranges->edge, &ranges->edge);
}

void mr_ranges_remove_span(mr_ranges *ranges, mr_range *range)
{
    mr_ranges_drop(ranges, range);
}

mr_range *mr_ranges_split(mr_ranges *ranges, mr_range *range, size_t size)
{
    mr_range *rest =
        mr_ranges_node(ranges, range->start + size, range->size - size, range, range->after);
    MR_STORE(range->size, size);
    return rest;
}

void mr_ranges_join(mr_ranges *ranges, mr_range *range)
{
    MR_STORE(range->size, range->size + range->after->size);
    mr_ranges_drop(ranges, range->after);
}

mr_range *mr_ranges_take_at(mr_ranges *ranges, mr_range *range, uintptr_t start, size_t size)
{
    if (start == range->start)
        return mr_ranges_take(ranges, range, size);
    mr_range *taken = mr_ranges_split(ranges, range, start - range->start);
    mr_ranges_refile(ranges, range, range->size);
    if (taken->size != size)
        mr_ranges_file(ranges, mr_ranges_split(ranges, taken, size));
    return taken;
}

/* The ordered lists come first, then the bins from that of `size` upwards. */
static mr_range *step(const mr_ranges *ranges, const mr_range *range, size_t size)
{
    mr_range *next = range == NULL ? ranges->ordered[0] : range->next;
    if (next == &ranges->last && (range == NULL || range->bin == MR_ORDERED))
        next = ranges->ordered[1];
    if (next == &ranges->last)
        return mr_bins_from(ranges, mr_bin_of(size));
    if (range != NULL && next == &ranges->edge)
        return mr_bins_from(ranges, range->bin + 1U);
    return next;
}

mr_range *mr_ranges_next_free(const mr_ranges *ranges, const mr_range *range, size_t size)
{
    mr_range *next = step(ranges, range, size);
    while (next != NULL && next->size < size)
        next = step(ranges, next, size);
    return next;
}

mr_range *mr_ranges_around(const mr_ranges *ranges, uintptr_t start, size_t size)
{
    mr_range *range = NULL;
    do
        range = mr_ranges_next_free(ranges, range, size);
    while (range != NULL && start - range->start > range->size - size);
    return range;
}

static bool fits(const mr_range *range, size_t size, size_t alignment)
{
    return mr_align_up(range->start, alignment) - range->start + size <= range->size;
}

mr_range *mr_ranges_search(const mr_ranges *ranges, size_t size, size_t alignment)
{
    mr_range *range = mr_ranges_find(ranges, size);
    if (range != NULL && fits(range, size, alignment))
        return range;
    if (size + alignment <= MR_MAX_SIZE) {
        range = mr_ranges_find(ranges, size + alignment - MR_GRANULE);
        if (range != NULL)
            return range;
    }
    range = NULL;
    do
        range = mr_ranges_next_free(ranges, range, size);
    while (range != NULL && !fits(range, size, alignment));
    return range;
}

static bool valid_free_range(const mr_ranges *ranges, const mr_range *range)
{
    const mr_range *before = range->before;
    const mr_range *after = range->after;
    if (before != &ranges->edge && (before->after != range || mr_range_end(before) != range->start))
        return false;
    if (after != &ranges->edge && (after->before != range || mr_range_end(range) != after->start))
        return false;
    if (range->bin >= MR_ORDERED ? range->size < ranges->ordered_from ||
                                       range->bin != MR_ORDERED + mr_list_of(ranges, range->size) ||
                                       range->next->start <= range->start
                                 : range->bin != mr_bin_for(ranges, range))
        return false;
    return !mr_range_is_free(before) && !mr_range_is_free(after) && range->sequence == 0 &&
           *(mr_range **)range->link == range && (range->start | range->size) % MR_GRANULE == 0;
}

bool mr_ranges_valid(const mr_ranges *ranges)
{
    for (unsigned bin = 0; bin < MR_BINS; bin++) {
        uint64_t word = ranges->used_bins[bin / 64];
        if ((word >> bin % 64 & 1) != (ranges->bins[bin] != &ranges->edge) ||
            (ranges->used_words >> bin / 64 & 1) != (word != 0))
            return false;
    }
    size_t ordered = 0;
    for (const mr_range *range = NULL; (range = mr_ranges_next_free(ranges, range, 0)) != NULL;) {
        if (!valid_free_range(ranges, range))
            return false;
        ordered += range->bin >= MR_ORDERED;
    }
    return ordered <= most_ordered(ranges) &&
           ordered + ranges->ordered_room == most_ordered(ranges);
}
