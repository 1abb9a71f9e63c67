/* The range allocator's hot operations, inline. Include range.h, not this. */
#ifndef MR_RANGE_FIT_H
#define MR_RANGE_FIT_H

MR_INLINE bool mr_range_is_free(const mr_range *range)
{
    return range->bin != MR_TAKEN;
}

MR_INLINE uintptr_t mr_range_end(const mr_range *range)
{
    return range->start + range->size;
}

/* Sizes as small floating-point numbers: exact up to 64 granules, then rounded down. */
MR_INLINE unsigned mr_bin_of(size_t size)
{
    size_t granules = size >> MR_GRANULE_SHIFT;
    unsigned shift = mr_highest_bit(granules | 1U << MR_SUB_BIN_BITS) - MR_SUB_BIN_BITS;
    return (shift << MR_SUB_BIN_BITS) + (unsigned)(granules >> shift);
}

MR_INLINE unsigned mr_bin_for(const mr_ranges *ranges, const mr_range *range)
{
    return mr_range_end(range) == ranges->frontier ? MR_FRONTIER_BIN : mr_bin_of(range->size);
}

/* Which ordered list is for a size of at least `ordered_from`. */
MR_INLINE unsigned mr_list_of(const mr_ranges *ranges, size_t size)
{
    return size >> MR_UPPER_SHIFT >= ranges->ordered_from;
}

/* The head of the first bin from `bin` on that has a range, or NULL. */
MR_INLINE mr_range *mr_bins_from(const mr_ranges *ranges, unsigned bin)
{
    unsigned word = bin / 64;
    uint64_t bits = ranges->used_bins[word] & ~(uint64_t)0 << bin % 64;
    if (bits == 0) {
        uint64_t words = ranges->used_words & ~(uint64_t)1 << word;
        if (MR_UNLIKELY(words == 0))
            return NULL;
        word = mr_lowest_bit(words);
        bits = ranges->used_bins[word];
    }
    return ranges->bins[word * 64 + mr_lowest_bit(bits)];
}

MR_INLINE void mr_list_insert(mr_range **link, mr_range *range)
{
    mr_range *next = *link;
    MR_STORE(range->next, next);
    MR_STORE(range->link, link);
    MR_STORE(next->link, &range->next);
    MR_STORE(*link, range);
}

/* `link` is in that bin. */
MR_INLINE void mr_bin_insert(mr_ranges *ranges, unsigned bin, mr_range **link, mr_range *range)
{
    range->bin = (uint16_t)bin;
    ranges->used_bins[bin / 64] |= (uint64_t)1 << bin % 64;
    ranges->used_words |= (uint64_t)1 << bin / 64;
    mr_list_insert(link, range);
}

/* Best fit is out of line, and behind tests that the other policies' hits do not reach. */
void mr_best_fit_file(mr_ranges *ranges, mr_range *range);
mr_range *mr_best_fit_find(const mr_ranges *ranges, size_t size);

MR_INLINE void mr_ranges_file(mr_ranges *ranges, mr_range *range)
{
    if (range->size >= ranges->ordered_from) {
        if (MR_LIKELY(ranges->ordered_room != 0)) {
            unsigned list = mr_list_of(ranges, range->size);
            mr_range **link = &ranges->ordered[list];
            while ((*link)->start < range->start)
                link = &(*link)->next;
            range->bin = (uint16_t)(MR_ORDERED + list);
            ranges->ordered_room--;
            mr_list_insert(link, range);
            return;
        }
        if (ranges->ordered_from == MR_BEST_FIT) {
            mr_best_fit_file(ranges, range);
            return;
        }
    }
    unsigned bin = mr_bin_of(range->size);
    mr_bin_insert(ranges, bin, &ranges->bins[bin], range);
}

/* Leaves `range->bin` as it was. */
MR_INLINE void mr_ranges_unfile(mr_ranges *ranges, mr_range *range)
{
    unsigned bin = range->bin;
    mr_range *next = range->next;
    mr_range **link = range->link;
    MR_STORE(*link, next);
    MR_STORE(next->link, link);
    if (bin >= MR_ORDERED) {
        ranges->ordered_room++;
        return;
    }
    uint64_t emptied = ranges->bins[bin] == &ranges->edge;
    uint64_t bits = ranges->used_bins[bin / 64] ^ emptied << bin % 64;
    ranges->used_bins[bin / 64] = bits;
    ranges->used_words ^= (uint64_t)(bits == 0) << bin / 64;
}

/* After a free range changed size. It passed no other, so its place by address still holds. */
MR_INLINE void mr_ranges_refile(mr_ranges *ranges, mr_range *range, size_t size)
{
    if (range->bin ==
        (size >= ranges->ordered_from ? MR_ORDERED + mr_list_of(ranges, size) : mr_bin_of(size)))
        return;
    mr_ranges_unfile(ranges, range);
    mr_ranges_file(ranges, range);
}

MR_INLINE mr_range *mr_ranges_node(mr_ranges *ranges, uintptr_t start, size_t size,
                                   mr_range *before, mr_range *after)
{
    mr_range *node = ranges->spare;
    ranges->spare = node->next;
    MR_STORE(node->start, start);
    MR_STORE(node->size, size);
    node->bin = MR_TAKEN;
    node->before = before;
    node->after = after;
    before->after = node;
    after->before = node;
    return node;
}

MR_INLINE void mr_ranges_drop(mr_ranges *ranges, mr_range *node)
{
    node->before->after = node->after;
    node->after->before = node->before;
    MR_STORE(node->next, ranges->spare);
    ranges->spare = node;
}

/* A free range of at least `size` bytes, or NULL. Within the bin of `size` not all are tried,
 * so a fit can be missed; mr_ranges_search misses none. */
MR_INLINE mr_range *mr_ranges_find(const mr_ranges *ranges, size_t size)
{
    if (size >= ranges->ordered_from) {
        unsigned list = mr_list_of(ranges, size);
        mr_range *range = ranges->ordered[list];
        while (range->size < size)
            range = range->next;
        /* Whatever is in the upper list fits a size of the lower. */
        mr_range *upper = list == 0 ? ranges->ordered[1] : range;
        range = upper->start < range->start ? upper : range;
        if (MR_LIKELY(range != &ranges->last))
            return range;
        if (ranges->ordered_from == MR_BEST_FIT)
            return mr_best_fit_find(ranges, size);
    }
    unsigned bin = mr_bin_of(size);
    return mr_bins_from(ranges, bin + (ranges->bins[bin]->size < size));
}

/* Takes the first `size` bytes of a free range. Needs one spare node. */
MR_INLINE mr_range *mr_ranges_take(mr_ranges *ranges, mr_range *range, size_t size)
{
    size_t rest = range->size - size;
    if (rest == 0) {
        mr_ranges_unfile(ranges, range);
        range->bin = MR_TAKEN;
        return range;
    }
    uintptr_t start = range->start;
    mr_range *taken = mr_ranges_node(ranges, start, size, range->before, range);
    MR_STORE(range->start, start + size);
    MR_STORE(range->size, rest);
    mr_ranges_refile(ranges, range, rest);
    return taken;
}

/* Gives a taken range back, and returns the free range that it is now part of. */
MR_INLINE mr_range *mr_ranges_give(mr_ranges *ranges, mr_range *range)
{
    mr_range *before = range->before;
    mr_range *after = range->after;
    uintptr_t start = range->start;
    size_t size = range->size;
    mr_range *kept = after;
    if (mr_range_is_free(before)) {
        start = before->start;
        size += before->size;
        kept = before;
        if (mr_range_is_free(after)) {
            size += after->size;
            /* Keep the one in the higher bin: it is the likelier to stay where it is. */
            mr_range *lost = after->bin > before->bin ? before : after;
            kept = after->bin > before->bin ? after : before;
            mr_ranges_unfile(ranges, lost);
            mr_ranges_drop(ranges, lost);
        }
    } else if (mr_range_is_free(after)) {
        size += after->size;
    } else {
        mr_ranges_file(ranges, range);
        return range;
    }
    mr_ranges_drop(ranges, range);
    MR_STORE(kept->start, start);
    MR_STORE(kept->size, size);
    mr_ranges_refile(ranges, kept, size);
    return kept;
}

#endif
