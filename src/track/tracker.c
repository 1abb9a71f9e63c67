/* The tracker's writers: regions, nesting, foreign ranges and labels. */
#include "track/tracker.h"

#include "base/meta.h"
#include "base/status.h"
#include "track/guesses.h"

/* The guesses follow the direct table in one mapping. */
#define DIRECT_BYTES (MR_DIRECT_SLOTS * sizeof(void *) + sizeof(mr_guesses))

moor_status mr_tracker_init(mr_tracker *tracker)
{
    tracker->direct = mr_meta_map(DIRECT_BYTES);
    if (tracker->direct == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    tracker->guesses = (mr_guesses *)(tracker->direct + MR_DIRECT_SLOTS);
    tracker->depths = 1;
    return MOOR_OK;
}

void mr_tracker_destroy(mr_tracker *tracker)
{
    mr_slabs_destroy(&tracker->foreign_slabs);
    for (size_t depth = 0; depth < MR_MAX_DEPTH; depth++)
        mr_range_map_destroy(&tracker->levels[depth]);
    mr_meta_unmap(tracker->direct, DIRECT_BYTES);
    mr_import_locks_close(&tracker->import_locks);
}

void mr_tracker_disable_in_child(mr_tracker *tracker)
{
    mr_meta_discard(tracker->direct, DIRECT_BYTES);
    MR_STORE(tracker->depths, 0);
    for (mr_block_table *table = tracker->tables; table != NULL; table = table->next)
        (void)mr_spin_try(&table->lock);
}

moor_status mr_tracker_add_table(mr_tracker *tracker, mr_block_table *table)
{
    table->sequences = &tracker->sequences;
    MR_TRY(mr_block_table_reserve(table));
    mr_mutex_lock(&tracker->lock);
    table->next = tracker->tables;
    MR_STORE(tracker->tables, table);
    mr_mutex_unlock(&tracker->lock);
    return MOOR_OK;
}

mr_block *mr_region_lock_block(mr_region *region, const moor_info *info, mr_block_table **table)
{
    *table = MR_LOAD(region->table);
    mr_spin_lock(&(*table)->lock);
    mr_block *block = *mr_block_table_find(*table, (uintptr_t)info->base);
    if (block != NULL && block->sequence == info->sequence)
        return block;
    mr_spin_unlock(&(*table)->lock);
    return NULL;
}

moor_status mr_block_count_child(mr_region *region, const moor_info *info, int change, bool hold)
{
    mr_block_table *table;
    mr_block *block = mr_region_lock_block(region, info, &table);
    if (block == NULL)
        return mr_tracker_unknown((uintptr_t)info->base);
    mr_extra *extra = mr_block_table_extra(table, block);
    if (extra != NULL) {
        extra->children += (size_t)change;
        *(hold ? &table->holds : &table->children) += (size_t)change;
    }
    mr_spin_unlock(&table->lock);
    return extra != NULL ? MOOR_OK : MOOR_ERR_OUT_OF_MEMORY;
}

/* Adds `change` to the number of regions inside the record that `info` describes. */
static moor_status count_child(mr_region *parent, const moor_info *info, int change)
{
    if (info->pool == NULL) {
        MR_STORE(parent->children, parent->children + (uint32_t)change);
        return MOOR_OK;
    }
    return mr_block_count_child(parent, info, change, false);
}

static bool is_direct(const mr_region *region)
{
    return region->depth == 0 && MR_LOAD(region->table) != NULL &&
           (region->base | region->size) % MR_DIRECT_UNIT == 0;
}

static bool needs_guesses(const mr_region *region)
{
    return region->depth == 0 && !is_direct(region);
}

static moor_status insert(mr_tracker *tracker, mr_region *region)
{
    mr_range_map *level = &tracker->levels[region->depth];
    const mr_region *other = mr_range_map_floor(level, region->base + region->size - 1);
    if (other != NULL && other->base + other->size > region->base)
        return mr_fail(MOOR_ERR_OVERLAP, "the %zu bytes at %p overlap %s of %zu bytes at %p",
                       region->size, (void *)region->base,
                       MR_LOAD(other->table) != NULL ? "a pool's region" : "a foreign range",
                       other->size, (void *)other->base);
    MR_TRY(mr_range_map_insert(level, region->base, region));
    if (needs_guesses(region))
        mr_guesses_add(tracker, region);
    return MOOR_OK;
}

static void take_out(mr_tracker *tracker, const mr_region *region)
{
    mr_range_map_remove(&tracker->levels[region->depth], region->base);
    if (needs_guesses(region))
        mr_guesses_remove(tracker, region);
}

/* Slots are shared by addresses far apart. A region that loses one is still in the map. */
static void swap_direct(mr_tracker *tracker, const mr_region *region, const mr_region *from,
                        mr_region *to)
{
    size_t end = (region->base + region->size) >> MR_DIRECT_SHIFT;
    if (!is_direct(region))
        return;
    for (size_t unit = region->base >> MR_DIRECT_SHIFT; unit < end; unit++) {
        if (tracker->direct[unit % MR_DIRECT_SLOTS] == from)
            MR_STORE(tracker->direct[unit % MR_DIRECT_SLOTS], to);
    }
}

static moor_status add_region(mr_tracker *tracker, mr_region *region)
{
    moor_info outer;
    mr_region *parent = mr_tracker_find(tracker, region->base, MR_MAX_DEPTH, &outer);
    if (parent == NULL || outer.offset + region->size > outer.size) {
        region->depth = 0;
        MR_TRY(insert(tracker, region));
        swap_direct(tracker, region, NULL, region);
        return MOOR_OK;
    }
    if (outer.depth + 1 == MR_MAX_DEPTH)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "pools nest at most %d deep", MR_MAX_DEPTH);
    region->depth = (uint16_t)(outer.depth + 1);
    MR_TRY(count_child(parent, &outer, 1));
    if (tracker->depths == region->depth)
        MR_STORE(tracker->depths, region->depth + 1U);
    moor_status status = insert(tracker, region);
    if (status != MOOR_OK)
        (void)count_child(parent, &outer, -1);
    return status;
}

moor_status mr_tracker_add(mr_tracker *tracker, mr_region *region)
{
    mr_mutex_lock(&tracker->lock);
    moor_status status = add_region(tracker, region);
    mr_mutex_unlock(&tracker->lock);
    return status;
}

void mr_tracker_remove(mr_tracker *tracker, mr_region *region)
{
    moor_info outer;
    mr_mutex_lock(&tracker->lock);
    swap_direct(tracker, region, region, NULL);
    take_out(tracker, region);
    mr_region *parent = mr_tracker_find(tracker, region->base, region->depth, &outer);
    if (parent != NULL)
        (void)count_child(parent, &outer, -1);
    mr_mutex_unlock(&tracker->lock);
}

static uint64_t next_sequence(mr_tracker *tracker)
{
    if (tracker->foreign_sequence % MR_SEQUENCE_RUN == 0)
        tracker->foreign_sequence =
            __atomic_fetch_add(&tracker->sequences, MR_SEQUENCE_RUN, __ATOMIC_RELAXED) + 1;
    return tracker->foreign_sequence++;
}

uint64_t mr_tracker_sequence(mr_tracker *tracker)
{
    mr_mutex_lock(&tracker->lock);
    uint64_t sequence = next_sequence(tracker);
    mr_mutex_unlock(&tracker->lock);
    return sequence;
}

static moor_status add_foreign(mr_tracker *tracker, const moor_foreign *range, uint8_t traits,
                               const void *owner)
{
    if (tracker->spare_foreign == NULL) {
        mr_foreign *made = mr_slab_carve(&tracker->foreign_slabs, sizeof *made);
        if (made == NULL)
            return MOOR_ERR_OUT_OF_MEMORY;
        made->next_made = tracker->made_foreign;
        tracker->made_foreign = tracker->spare_foreign = made;
    }
    mr_foreign *foreign = tracker->spare_foreign;
    MR_STORE(foreign->region.base, (uintptr_t)range->base);
    MR_STORE(foreign->region.size, range->size);
    MR_STORE(foreign->region.traits, traits);
    MR_STORE(foreign->owner, owner);
    MR_STORE(foreign->region.kind, range->kind);
    MR_STORE(foreign->region.device, range->device);
    mr_label_write(&foreign->label, &range->label, MOOR_LABEL_ALL);
    MR_STORE(foreign->region.labelled, !mr_label_is_empty(&foreign->label));
    MR_TRY(insert(tracker, &foreign->region));
    tracker->foreign_bytes[range->device + 1] += range->size;
    tracker->spare_foreign = foreign->next_spare;
    MR_STORE(foreign->region.sequence, next_sequence(tracker));
    return MOOR_OK;
}

moor_status mr_tracker_add_foreign(mr_tracker *tracker, const moor_foreign *range, uint8_t traits)
{
    mr_mutex_lock(&tracker->lock);
    moor_status status = add_foreign(tracker, range, traits, NULL);
    mr_mutex_unlock(&tracker->lock);
    return status;
}

moor_status mr_tracker_add_own(mr_tracker *tracker, const moor_foreign *range, const void *owner)
{
    mr_mutex_lock(&tracker->lock);
    moor_status status = add_foreign(tracker, range, MOOR_TRAIT_REMAPPABLE, owner);
    mr_mutex_unlock(&tracker->lock);
    return status;
}

static moor_status remove_foreign(mr_tracker *tracker, uintptr_t address, bool own)
{
    moor_info info;
    mr_foreign *foreign =
        (mr_foreign *)mr_tracker_find(tracker, address, own ? 1 : MR_MAX_DEPTH, &info);
    if (foreign == NULL)
        return mr_tracker_unknown(address);
    if (info.pool != NULL)
        return mr_fail(MOOR_ERR_WRONG_ORIGIN, "%p is in a pool's block; use moor_free",
                       (void *)address);
    if ((foreign->owner != NULL) != own)
        return mr_fail(MOOR_ERR_WRONG_ORIGIN, "the range at %p was not added with moor_track",
                       info.base);
    if (foreign->region.children != 0)
        return mr_fail(MOOR_ERR_BUSY, "a pool lies inside the range at %p", info.base);
    take_out(tracker, &foreign->region);
    MR_STORE(foreign->region.sequence, 0);
    tracker->foreign_bytes[foreign->region.device + 1] -= foreign->region.size;
    foreign->next_spare = tracker->spare_foreign;
    tracker->spare_foreign = foreign;
    return MOOR_OK;
}

moor_status mr_tracker_remove_foreign(mr_tracker *tracker, uintptr_t address)
{
    mr_mutex_lock(&tracker->lock);
    moor_status status = remove_foreign(tracker, address, false);
    mr_mutex_unlock(&tracker->lock);
    return status;
}

moor_status mr_tracker_remove_own(mr_tracker *tracker, uintptr_t address)
{
    mr_mutex_lock(&tracker->lock);
    moor_status status = remove_foreign(tracker, address, true);
    mr_mutex_unlock(&tracker->lock);
    return status;
}

moor_status mr_tracker_annotate(mr_tracker *tracker, uintptr_t address, const moor_label *label,
                                uint64_t fields)
{
    moor_info info;
    mr_region *region = mr_tracker_find(tracker, address, MR_MAX_DEPTH, &info);
    if (region == NULL)
        return mr_tracker_unknown(address);
    if (info.pool == NULL) {
        mr_foreign *foreign = (mr_foreign *)region;
        mr_mutex_lock(&tracker->lock);
        bool live = foreign->region.sequence == info.sequence;
        if (live) {
            MR_STORE(region->labelled, true);
            mr_label_write(&foreign->label, label, fields);
        }
        mr_mutex_unlock(&tracker->lock);
        return live ? MOOR_OK : mr_tracker_unknown(address);
    }
    mr_block_table *table;
    mr_block *block = mr_region_lock_block(region, &info, &table);
    if (block == NULL)
        return mr_tracker_unknown(address);
    mr_extra *extra = mr_block_table_extra(table, block);
    if (extra != NULL)
        mr_label_write(&extra->label, label, fields);
    mr_spin_unlock(&table->lock);
    return extra != NULL ? MOOR_OK : MOOR_ERR_OUT_OF_MEMORY;
}

size_t mr_tracker_foreign_bytes(mr_tracker *tracker, int device)
{
    mr_mutex_lock(&tracker->lock);
    size_t bytes = tracker->foreign_bytes[device + 1];
    mr_mutex_unlock(&tracker->lock);
    return bytes;
}

bool mr_tracker_has_nested(mr_tracker *tracker, int device)
{
    bool nested = false;
    mr_mutex_lock(&tracker->lock);
    for (const mr_foreign *each = tracker->made_foreign; each != NULL; each = each->next_made)
        nested |= each->region.children != 0 && each->region.device == device;
    /* A block table's count of children changes only under the tracker's lock too. */
    for (const mr_block_table *table = tracker->tables; table != NULL; table = table->next)
        nested |= table->children != 0 && MR_LOAD(table->device) == device;
    mr_mutex_unlock(&tracker->lock);
    return nested;
}
