#include "copy/windows.h"

#include "residency/sparse.h"

#include <string.h>

/* A pool's block of this size gets a window of its own. */
#define LARGE_BLOCK MR_MIB

/* A window in a sparse buffer reaches at most this many pages each way. */
#define SPARSE_REACH 1024

/* ---- Learning ---- */

typedef struct bounds {
    uintptr_t low;
    uintptr_t high;
} bounds;

static void narrow(bounds *range, uintptr_t low, uintptr_t high)
{
    range->low = mr_max(range->low, low);
    range->high = mr_min(range->high, high);
}

static uintptr_t end_of(const mr_region *region)
{
    return MR_LOAD(region->base) + MR_LOAD(region->size);
}

/* Leaves out the regions of one depth, whose blocks would have bounds and uses of their own. */
static void avoid_regions(bounds *range, const mr_tracker *tracker, size_t depth, uintptr_t address)
{
    if (depth >= MR_LOAD(tracker->depths))
        return;
    const mr_region *below = mr_range_map_floor(&tracker->levels[depth], address);
    const mr_region *above = mr_range_map_ceiling(&tracker->levels[depth], address);
    narrow(range, below != NULL ? end_of(below) : 0,
           above != NULL ? MR_LOAD(above->base) : UINTPTR_MAX);
}

static void avoid_uncommitted(bounds *range, const moor_sparse *sparse, uintptr_t address)
{
    size_t slot = (address - sparse->base) / sparse->page_size;
    size_t low = slot;
    size_t high = slot + 1;
    while (low != 0 && slot - low < SPARSE_REACH && MR_LOAD(sparse->pages[low - 1]) != NULL)
        low--;
    while (high < sparse->slots && high - slot < SPARSE_REACH &&
           MR_LOAD(sparse->pages[high]) != NULL)
        high++;
    narrow(range, mr_sparse_address(sparse, low), mr_sparse_address(sparse, high));
}

/* As it is where another process allocates from a shared pool. */
static bool is_empty(mr_windows *windows, const mr_region *region)
{
    moor_stats stats;
    if (windows->occupied == region)
        return false;
    mr_pool_stats(MR_LOAD(MR_LOAD(region->table)->pool), &stats);
    if (stats.blocks != 0)
        windows->occupied = region;
    return stats.blocks == 0;
}

static bounds find_bounds(mr_windows *windows, const mr_side *side, uintptr_t address,
                          mr_block_table **crowd)
{
    const mr_tracker *tracker = &side->allocator->tracker;
    const moor_info *block = &side->block;
    const mr_region *region = side->region;
    bounds range = {side->stretch->base, side->stretch->base + side->stretch->size};
    if (block->size != 0 && block->pool != NULL && block->size < LARGE_BLOCK) {
        *crowd = MR_LOAD(region->table);
        if (mr_side_on_device(side) && !mr_kind_on_host(block->kind))
            range = (bounds){0, UINTPTR_MAX};
        narrow(&range, MR_LOAD(region->base), end_of(region));
    } else if (block->size != 0) {
        narrow(&range, (uintptr_t)block->base, (uintptr_t)block->base + block->size);
        avoid_regions(&range, tracker, block->depth + 1, address);
    } else if (region != NULL && MR_LOAD(region->table) != NULL && is_empty(windows, region)) {
        narrow(&range, MR_LOAD(region->base), end_of(region));
    } else {
        avoid_regions(&range, tracker, 0, address);
    }
    if (side->sparse != NULL)
        avoid_uncommitted(&range, side->sparse, address);
    return range;
}

void mr_windows_learn(mr_windows *windows, const mr_side *side, uintptr_t address, uintptr_t alias)
{
    mr_block_table *crowd = NULL;
    if (windows->count == windows->room)
        return;
    bounds range = find_bounds(windows, side, address, &crowd);
    if (address < range.low || address >= range.high)
        return;
    /* It begins no lower than the nearest, so that a search for this address finds it. */
    mr_window *place = mr_windows_nearest(windows, address);
    bool replaces = false;
    if (windows->count != 0 && place->base <= address) {
        uintptr_t end = place->base + place->size;
        narrow(&range, end <= address ? end : place->base, UINTPTR_MAX);
        replaces = range.low == place->base;
        place += !replaces;
    }
    if (!replaces)
        memmove(place + 1, place,
                (size_t)(windows->items + windows->count++ - place) * sizeof *place);
    *place = (mr_window){range.low, range.high - range.low, alias - address, crowd,
                         mr_side_on_device(side)};
}

/* ---- Crowds ---- */

/* Transfers between one step of fetching and the next. */
#define STEP ((size_t)6)

static uintptr_t address_in(const moor_transfer *transfer, bool to)
{
    return (uintptr_t)(to ? transfer->to : transfer->from);
}

static mr_block **bucket_of(const mr_block_table *table, const moor_transfer *transfer, bool to)
{
    return &table->buckets[mr_block_table_slot(address_in(transfer, to), table->shift)];
}

static const mr_extra *extra_in(mr_block **bucket)
{
    return *bucket != NULL ? (*bucket)->link : NULL;
}

/* Thousands of scattered blocks are far from the cache, and each record leads to the next. So the
 * records of later transfers are fetched a step at a time. The block table is locked. Out of line,
 * GCC would take this for a function with no effect, and drop it. */
MR_INLINE void fetch_ahead(const mr_block_table *table, const moor_transfer *next, bool to)
{
    __builtin_prefetch(bucket_of(table, next + 4 * STEP, to));
    __builtin_prefetch(*bucket_of(table, next + 3 * STEP, to));
    const mr_extra *extra = extra_in(bucket_of(table, next + 2 * STEP, to));
    if (extra != NULL) {
        __builtin_prefetch(&extra->children);
        __builtin_prefetch(&extra->point_room);
    }
    extra = extra_in(bucket_of(table, next + STEP, to));
    if (extra != NULL)
        __builtin_prefetch(extra->points);
}

bool mr_windows_enter_crowd(mr_windows *windows, mr_block_table *crowd, const moor_transfer *next,
                            size_t ahead, bool to, moor_stream *stream)
{
    uintptr_t address = address_in(next, to);
    mr_spin_lock(&crowd->lock);
    if (ahead >= 4 * STEP)
        fetch_ahead(crowd, next, to);
    mr_block *block = *mr_block_table_find(crowd, address);
    bool live = block != NULL && block->sequence != MR_QUICK_CACHED;
    const mr_extra *extra = live ? block->link : NULL;
    bool found = live && next->size <= mr_block_asked(block) &&
                 (extra == NULL || extra->children == 0) &&
                 mr_use_locked(crowd, block, stream) == MOOR_OK;
    if (found) {
        windows->block = address;
        windows->block_size = mr_block_asked(block);
    }
    mr_spin_unlock(&crowd->lock);
    return found;
}
