#include "heap/importers.h"

/* A block is asked about often enough that its wait grows by at most this fraction, and at every
 * poll while no more than so many wait. */
#define DELAY_SHARE 8
#define FEW 64

static bool is_held(const mr_allocator *allocator, uint64_t byte)
{
    return byte != 0 && mr_import_lock_held(&allocator->tracker.import_locks, byte);
}

void mr_importers_await(mr_block_table *table, mr_extra *extra)
{
    extra->awaited = (mr_awaited_import){.next = table->awaited_imports};
    MR_STORE(table->awaited_imports, extra);
}

bool mr_block_is_imported(mr_allocator *allocator, uintptr_t address)
{
    moor_info info;
    mr_block_table *table;
    mr_region *region = mr_tracker_find(&allocator->tracker, address, MR_MAX_DEPTH, &info);
    const mr_block *block =
        region != NULL && info.pool != NULL ? mr_region_lock_block(region, &info, &table) : NULL;
    if (block == NULL)
        return false;
    uint64_t byte = mr_extra_import_byte(block->link);
    mr_spin_unlock(&table->lock);
    return is_held(allocator, byte);
}

static bool is_due(mr_awaited_import *awaited, size_t count)
{
    size_t period = mr_min(++awaited->polls / DELAY_SHARE, count / FEW);
    if (awaited->polls - awaited->asked_at < period)
        return false;
    awaited->asked_at = awaited->polls;
    return true;
}

/* The list is taken off the block table meanwhile, so that hits go on during the system calls. */
static void poll_arena(mr_arena *arena, bool thorough)
{
    mr_arena_lock(arena);
    mr_extra *first = arena->table.awaited_imports;
    MR_STORE(arena->table.awaited_imports, NULL);
    mr_arena_unlock(arena);

    size_t count = 0;
    for (const mr_extra *extra = first; extra != NULL; extra = extra->awaited.next)
        count++;
    mr_extra **link = &first;
    for (mr_extra *extra; (extra = *link) != NULL;) {
        if (!(thorough || is_due(&extra->awaited, count)) ||
            is_held(arena->heap->allocator, extra->import_byte)) {
            link = &extra->awaited.next;
            continue;
        }
        *link = extra->awaited.next;
        /* Last, since a free that is still under way may then recycle the extra record. */
        MR_STORE(extra->import_byte, 0);
    }

    mr_arena_lock(arena);
    *link = arena->table.awaited_imports;
    MR_STORE(arena->table.awaited_imports, first);
    mr_arena_unlock(arena);
}

void mr_importers_poll(mr_heap *heap, bool thorough)
{
    if (!MR_LOAD(heap->allocator->tracker.import_locks.open))
        return;
    for (mr_arena *arena = NULL; (arena = mr_heap_next_watched(heap, MR_WATCH_PENDING, arena));) {
        if (MR_LOAD(arena->table.awaited_imports) != NULL)
            poll_arena(arena, thorough);
    }
}

const mr_extra *mr_arena_imported(mr_arena *arena)
{
    const mr_block_table *table = &arena->table;
    mr_arena_lock(arena);
    const mr_extra *extra =
        table->exported != 0 || table->awaited_imports != NULL ? table->extras : NULL;
    mr_arena_unlock(arena);
    while (extra != NULL && !is_held(arena->heap->allocator, mr_extra_import_byte(extra)))
        extra = extra->next_made;
    return extra;
}
