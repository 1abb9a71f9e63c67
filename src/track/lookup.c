/* The tracker's readers. Nothing here takes a lock or writes shared memory. */
#include "track/tracker.h"

#include "base/args.h"
#include "track/guesses.h"

#include <string.h>

typedef enum {
    ABSENT,
    FOUND,
    CHANGED
} outcome;

/* Longer than any real chain: a reader that has gone this far has strayed into another list. */
#define LONGEST_CHAIN 4096

/* One record, copied out. Small enough to stay in registers. */
typedef struct {
    uintptr_t base;
    size_t rounded;
    size_t asked;
    uint64_t sequence;
    const uint64_t *live_sequence;
    const mr_label *label;
    moor_pool *pool;
    moor_kind kind;
    int device;
    bool pageable;
    uint8_t traits;
} record;

MR_INLINE bool unchanged(const record *found)
{
    return MR_LOAD(*found->live_sequence) == found->sequence;
}

MR_INLINE outcome read_block(const mr_block_table *table, uintptr_t start, uintptr_t address,
                             record *found)
{
    unsigned shift = MR_LOAD(table->shift);
    const mr_block *block = MR_LOAD(MR_LOAD(table->buckets)[mr_block_table_slot(start, shift)]);
    for (unsigned steps = 0;; block = MR_LOAD(block->next)) {
        if (MR_UNLIKELY(block == NULL || ++steps == LONGEST_CHAIN))
            return CHANGED;
        found->sequence = MR_LOAD(block->sequence);
        if (MR_LIKELY(MR_LOAD(block->start) == start))
            break;
    }
    found->base = start;
    found->live_sequence = &block->sequence;
    found->rounded = MR_LOAD(block->size);
    found->asked = found->rounded - MR_LOAD(block->slack);
    found->label = MR_LOAD(block->link); /* an extra record begins with its label */
    found->pool = MR_LOAD(table->pool);
    found->kind = found->pageable ? MOOR_HOST : MR_LOAD(table->kind);
    found->device = MR_LOAD(table->device);
    if (MR_UNLIKELY((int64_t)found->sequence <= 0 || !unchanged(found)))
        return found->sequence == MR_QUICK_CACHED && unchanged(found) ? ABSENT : CHANGED;
    return address - start < found->rounded ? FOUND : ABSENT;
}

MR_INLINE outcome read_view(const mr_region *view, uintptr_t address, record *found)
{
    const mr_block_table *table = MR_LOAD(view->table);
    uintptr_t base = MR_LOAD(view->base);
    size_t offset = address - base;
    if (MR_UNLIKELY(offset >= view->starts.capacity))
        return CHANGED;
    size_t start;
    found->pageable = MR_LOAD(view->pageable);
    found->traits = MR_LOAD(view->traits);
    if (MR_LOAD(view->mostly_large)) {
        /* The table of small starts is all but empty here, and reading it faults pages in. */
        start = mr_starts_large(&view->starts, offset);
        if (start != MR_NO_START && read_block(table, base + start, address, found) == FOUND)
            return FOUND;
    }
    start = mr_starts_nearest(&view->starts, offset);
    return start != MR_NO_START ? read_block(table, base + start, address, found) : ABSENT;
}

MR_INLINE outcome read_foreign(const mr_region *region, uintptr_t address, record *found)
{
    found->live_sequence = &region->sequence;
    found->sequence = MR_LOAD(region->sequence);
    found->base = MR_LOAD(region->base);
    found->rounded = found->asked = MR_LOAD(region->size);
    found->label = MR_LOAD(region->labelled) ? &((const mr_foreign *)region)->label : NULL;
    found->pool = NULL;
    found->kind = MR_LOAD(region->kind);
    found->device = MR_LOAD(region->device);
    found->traits = MR_LOAD(region->traits);
    bool contains = found->sequence != 0 && address - found->base < found->rounded;
    return contains && unchanged(found) ? FOUND : CHANGED;
}

/* All that every release's moor_info has. */
MR_INLINE void copy_out(const record *found, uintptr_t address, unsigned depth, moor_info *info)
{
    info->base = (void *)found->base;
    info->size = found->asked;
    info->offset = address - found->base;
    info->rounded = found->rounded;
    info->kind = found->kind;
    info->device = found->device;
    info->pool = found->pool;
    info->sequence = found->sequence;
    info->depth = depth;
    memset(&info->label, 0, sizeof info->label);
}

mr_region *mr_tracker_region_at(const mr_tracker *tracker, uintptr_t address, unsigned depth)
{
    mr_region *region = depth == 0 ? mr_tracker_direct(tracker, address) : NULL;
    if (region != NULL)
        return region;
    region = mr_range_map_floor(&tracker->levels[depth], address);
    return region != NULL && mr_region_contains(region, address) ? region : NULL;
}

mr_region *mr_tracker_region(const mr_tracker *tracker, uintptr_t address)
{
    mr_region *region = NULL;
    for (unsigned depth = MR_LOAD(tracker->depths); region == NULL && depth-- > 0;)
        region = mr_tracker_region_at(tracker, address, depth);
    return region;
}

static outcome read_level(const mr_tracker *tracker, uintptr_t address, unsigned depth,
                          mr_region **region, moor_info *info)
{
    outcome result = ABSENT;
    record found;
    for (mr_region *view = mr_tracker_region_at(tracker, address, depth); view != NULL;
         view = MR_LOAD(view->next_view)) {
        outcome here = MR_LOAD(view->table) == NULL ? read_foreign(view, address, &found)
                                                    : read_view(view, address, &found);
        if (here == CHANGED)
            result = CHANGED;
        if (here != FOUND)
            continue;
        copy_out(&found, address, depth, info);
        info->traits = found.traits;
        if (found.label != NULL)
            mr_label_read(found.label, &info->label);
        if (found.label != NULL && found.pool != NULL) {
            const mr_extra *extra = (const mr_extra *)found.label;
            info->traits |= (MR_LOAD(extra->spilled) != 0 ? MOOR_TRAIT_SPILLED : 0) |
                            (MR_LOAD(extra->used) ? MOOR_TRAIT_USED : 0);
        }
        *region = view;
        return unchanged(&found) ? FOUND : CHANGED;
    }
    return result;
}

mr_region *mr_tracker_find(const mr_tracker *tracker, uintptr_t address, unsigned below,
                           moor_info *info)
{
    mr_region *region = NULL;
    for (unsigned depth = (unsigned)mr_min(below, MR_LOAD(tracker->depths)); depth-- > 0;) {
        outcome result;
        for (unsigned tries = 0;
             (result = read_level(tracker, address, depth, &region, info)) == CHANGED;)
            mr_backoff(&tries);
        if (result == FOUND)
            return region;
    }
    return NULL;
}

moor_status mr_tracker_unknown(uintptr_t address)
{
    return mr_fail(MOOR_ERR_UNKNOWN_POINTER, "%p is in no live block or tracked range",
                   (void *)address);
}

moor_status mr_region_refuse_spill(const mr_region *region, uintptr_t address)
{
    if (region == NULL || !MR_LOAD(region->spill))
        return MOOR_OK;
    return mr_fail(MOOR_ERR_UNSUPPORTED,
                   "the block at %p spilled to RAM when it was allocated, and cannot be shared or "
                   "registered; copy it to a new block",
                   (void *)address);
}

MR_INLINE bool within(size_t offset, size_t length, size_t size)
{
    return offset < size && length <= size - offset;
}

static MR_NOINLINE moor_status lookup_any(const mr_tracker *tracker, uintptr_t address,
                                          size_t length, moor_info *info)
{
    moor_info found;
    if (mr_tracker_find(tracker, address, MR_MAX_DEPTH, &found) == NULL)
        return mr_tracker_unknown(address);
    if (!within(found.offset, length, found.size))
        return mr_fail(MOOR_ERR_OUT_OF_RANGE,
                       "%zu bytes at offset %zu pass the end of the %zu bytes at %p", length,
                       found.offset, found.size, found.base);
    if (info->struct_size != sizeof found)
        return mr_struct_write(info, &found, sizeof found);
    found.struct_size = sizeof found;
    *info = found;
    return MOOR_OK;
}

/* Gives a record that has no label and nothing inside, and so is the whole answer. */
MR_INLINE bool answer(const record *found, uintptr_t address, size_t length, moor_info *info)
{
    if (MR_UNLIKELY(found->label != NULL || !within(address - found->base, length, found->asked)))
        return false;
    /* Programs from before there were traits keep the short path too. */
    if (MR_LIKELY(info->struct_size == sizeof *info))
        info->traits = found->traits;
    else if (info->struct_size != offsetof(moor_info, traits))
        return false;
    copy_out(found, address, 0, info);
    return true;
}

MR_INLINE bool answer_foreign(const mr_region *region, uintptr_t address, size_t length,
                              moor_info *info)
{
    record found;
    return read_foreign(region, address, &found) == FOUND && MR_LOAD(region->children) == 0 &&
           unchanged(&found) && answer(&found, address, length, info);
}

/* A block with no extra record has nothing inside. */
MR_INLINE bool answer_block(const mr_region *region, uintptr_t address, size_t length,
                            moor_info *info)
{
    record found;
    return read_view(region, address, &found) == FOUND && answer(&found, address, length, info);
}

static MR_NOINLINE moor_status lookup_block(const mr_tracker *tracker, uintptr_t address,
                                            size_t length, moor_info *info, const mr_region *region)
{
    return MR_LIKELY(answer_block(region, address, length, info))
               ? MOOR_OK
               : lookup_any(tracker, address, length, info);
}

static MR_NOINLINE moor_status lookup_guessed(const mr_tracker *tracker, uintptr_t address,
                                              size_t length, moor_info *info)
{
    const mr_region *region = mr_guess(tracker->guesses, address);
    if (region != NULL && MR_LOAD(region->table) != NULL)
        return lookup_block(tracker, address, length, info, region);
    return MR_LIKELY(region != NULL && answer_foreign(region, address, length, info))
               ? MOOR_OK
               : lookup_any(tracker, address, length, info);
}

moor_status mr_tracker_lookup(const mr_tracker *tracker, uintptr_t address, size_t length,
                              moor_info *info)
{
    const mr_region *region = mr_tracker_direct(tracker, address);
    return MR_LIKELY(region != NULL) ? lookup_block(tracker, address, length, info, region)
                                     : lookup_guessed(tracker, address, length, info);
}
