/* The life of arenas: finding, making and rebinding them, and setting them aside. */
#include "heap/heap.h"

#include "base/meta.h"
#include "base/rover.h"
#include "base/status.h"
#include "heap/pending.h"

/* Nothing tells when a raw stream is destroyed, so past this many arenas, theirs are reused. */
#define ARENAS_KEPT 64

/* An arena that holds more is not handed to a graph, which would keep it all. */
#define SMALL_ENOUGH_TO_SEAL (4 * MR_MIB)

static void cache(moor_pool *pool, moor_stream *stream, mr_arena *arena)
{
    if (mr_pool_is_private(pool))
        return;
    MR_STORE(stream->arenas[pool->slot], arena);
    moor_stream *key = MR_LOAD(arena->alloc_key);
    if ((uintptr_t)key < MR_STREAM_CONSTANTS)
        MR_STORE(pool->by_constant[(uintptr_t)key], arena);
}

mr_arena *mr_arena_find(moor_pool *pool, moor_stream *stream)
{
    mr_arena *arena = MR_LOAD(stream->arenas[pool->slot]);
    if (arena != NULL && mr_arena_serves(arena, pool, stream))
        return arena;
    arena = mr_range_map_floor(&pool->by_stream, (uintptr_t)stream);
    if (arena == NULL || !mr_arena_serves(arena, pool, stream))
        return NULL;
    cache(pool, stream, arena);
    return arena;
}

mr_arena *mr_pool_next_arena(const moor_pool *pool, const mr_arena *arena)
{
    return mr_range_map_ceiling(&pool->by_stream, arena != NULL ? (uintptr_t)arena->stream + 1 : 0);
}

bool mr_arena_sealed(mr_arena *arena)
{
    const moor_pool *pool = arena->table.pool;
    if (pool->sleep_state != NULL)
        return true;
    if (mr_pool_is_private(pool) && !mr_stream_poll(pool->graphs, pool->seal))
        return true;
    return MR_LOAD(arena->stream->type) == MR_STREAM_GRAPH && !mr_stream_poll(arena->stream, 1);
}

static bool needs_finished_work(const mr_heap *heap, const moor_stream *stream)
{
    mr_stream_type type = MR_LOAD(stream->type);
    return !mr_kind_on_device(heap->kind) || type == MR_STREAM_IDLE || type == MR_STREAM_DEVICE;
}

/* Needs the arena's lock. No work of its former stream may be unfinished. */
static void bind(mr_arena *arena, moor_pool *pool, moor_stream *stream)
{
    for (size_t z = 0; z < MR_ZONES; z++) {
        for (mr_space *space = arena->zones[z].spaces; space != NULL; space = space->next) {
            for (size_t i = 0; i < space->extents.count; i++) {
                mr_extent *extent = space->extents.items[i];
                extent->tick = extent->counted_tick = 0;
            }
        }
    }
    arena->last_tick = arena->floor_tick = arena->unfenced_tick = arena->waited_by = 0;
    /* A new run of numbers, above any that the stream drew in another arena. */
    arena->table.sequence = 0;
    arena->binding = ++arena->heap->bindings;
    arena->finished_only = needs_finished_work(arena->heap, stream);
    bool holds = arena->zones[MR_LARGE].held != 0;
    if (holds)
        mr_holders_remove(arena);
    MR_STORE(arena->stream, mr_stream_ref(stream));
    if (holds)
        mr_holders_add(arena);
    MR_STORE(arena->table.pool, pool);
    MR_STORE(arena->vacated, false);
    mr_arena_set_keys(arena);
}

static bool worth_rebinding(const mr_arena *arena, const moor_pool *pool, const moor_stream *stream)
{
    const moor_pool *former = arena->table.pool;
    mr_stream_type type = MR_LOAD(arena->stream->type);
    if (mr_serves_a_graph(pool, stream) && mr_arena_held(arena) > SMALL_ENOUGH_TO_SEAL)
        return false;
    return arena->vacated || type == MR_STREAM_CLOSED || type == MR_STREAM_GRAPH ||
           (type == MR_STREAM_RAW && arena->heap->arena_count >= ARENAS_KEPT) ||
           (mr_pool_is_private(former) && former->refs == 0);
}

/* Once a closed stream has finished, its live blocks can pass for the new stream's: that only adds
 * order. Survivors of short-lived streams then share pages, and do not keep an arena each. */
static bool may_inherit_blocks(const mr_arena *arena, const moor_pool *pool,
                               const moor_stream *stream)
{
    mr_stream_type type = MR_LOAD(stream->type);
    return MR_LOAD(arena->stream->type) == MR_STREAM_CLOSED && arena->table.pool == pool &&
           type == MR_STREAM_ATTACHED && mr_stream_reached(arena->stream, UINT64_MAX);
}

typedef struct {
    moor_pool *pool;
    moor_stream *stream;
} binding;

static bool try_rebind(void *item, void *user)
{
    mr_arena *arena = item;
    moor_pool *pool = ((const binding *)user)->pool;
    moor_stream *stream = ((const binding *)user)->stream;
    bool vacated = arena->vacated;
    moor_stream *former = arena->stream;
    moor_pool *former_pool = arena->table.pool;
    if (!worth_rebinding(arena, pool, stream) || mr_arena_sealed(arena))
        return false;
    mr_arena_lock(arena);
    bool closed = MR_LOAD(former->type) == MR_STREAM_CLOSED;
    bool hopeless = !closed && arena->table.count != 0;
    uint64_t tick = closed ? mr_stream_now(former) : arena->last_tick;
    mr_arena_unlock(arena);
    if (hopeless || !mr_stream_poll(former, tick) ||
        mr_range_map_insert(&pool->by_stream, (uintptr_t)stream, arena) != MOOR_OK)
        return false;

    mr_arena_lock(arena);
    bool empty = arena->table.count == 0 && arena->pending_bytes == 0;
    bool unused = (empty || may_inherit_blocks(arena, pool, stream)) &&
                  mr_stream_reached(former, arena->last_tick);
    if (unused) {
        if (former_pool != pool) {
            ptrdiff_t held = (ptrdiff_t)mr_arena_held(arena);
            if (mr_pool_is_private(former_pool))
                mr_pool_count_reserved(former_pool, -held);
            if (mr_pool_is_private(pool))
                mr_pool_count_reserved(pool, held);
            mr_arena_bank_peaks(arena);
            __atomic_fetch_add(&arena->heap->banked_allocations, arena->allocations,
                               __ATOMIC_RELAXED);
            arena->allocations = 0;
        }
        bind(arena, pool, stream);
    }
    mr_arena_unlock(arena);
    if (!unused) {
        mr_range_map_remove(&pool->by_stream, (uintptr_t)stream);
        return false;
    }
    if (!vacated)
        mr_range_map_remove(&former_pool->by_stream, (uintptr_t)former);
    mr_stream_unref(former);
    return true;
}

static void set_aside(mr_allocator *allocator, mr_arena *arena)
{
    mr_mutex_lock(&allocator->spare_lock);
    arena->next = allocator->spare_arenas;
    allocator->spare_arenas = arena;
    mr_mutex_unlock(&allocator->spare_lock);
}

static mr_arena *obtain(mr_allocator *allocator)
{
    mr_mutex_lock(&allocator->spare_lock);
    mr_arena *arena = allocator->spare_arenas;
    if (arena != NULL)
        allocator->spare_arenas = arena->next;
    mr_mutex_unlock(&allocator->spare_lock);
    if (arena != NULL)
        return arena;
    arena = mr_meta_alloc(sizeof *arena);
    if (arena != NULL && mr_tracker_add_table(&allocator->tracker, &arena->table) != MOOR_OK) {
        mr_meta_free(arena);
        return NULL;
    }
    return arena;
}

static mr_arena *make(moor_pool *pool, moor_stream *stream)
{
    mr_heap *heap = pool->heap;
    mr_arena *arena = obtain(heap->allocator);
    if (arena == NULL)
        return NULL;
    if (mr_range_map_insert(&pool->by_stream, (uintptr_t)stream, arena) != MOOR_OK) {
        set_aside(heap->allocator, arena);
        return NULL;
    }
    mr_arena_lock(arena);
    MR_STORE(arena->heap, heap);
    arena->pending_end = &arena->pending;
    MR_STORE(arena->table.kind, heap->kind);
    MR_STORE(arena->table.device, mr_heap_device_index(heap));
    for (size_t z = 0; z < MR_ZONES; z++) {
        mr_ranges_reset(&arena->zones[z].ranges, heap->policy->fit[z]);
        arena->zones[z].defers = false;
        arena->zones[z].hits_from = 0;
    }
    arena->trough = (mr_trough){0};
    arena->compact = arena->crowded = false;
    arena->lists_freed = heap->cache_limit != 0;
    arena->tallied = (mr_tally){0};
    arena->peaked = (mr_link){0};
    bind(arena, pool, stream);
    mr_arena_note_changed(arena);
    mr_arena_unlock(arena);
    arena->next = heap->arenas;
    MR_STORE(heap->arenas, arena);
    MR_STORE(heap->arena_count, heap->arena_count + 1);
    return arena;
}

moor_status mr_arena_bind(moor_pool *pool, moor_stream *stream, mr_arena **bound)
{
    mr_arena *arena = mr_arena_find(pool, stream);
    if (arena == NULL) {
        mr_heap *heap = pool->heap;
        arena = mr_rover_find(&heap->rovers.rebinding,
                              (mr_search){heap->arenas, heap->arena_count, offsetof(mr_arena, next),
                                          try_rebind, &(binding){pool, stream}});
        if (arena == NULL)
            arena = make(pool, stream);
        if (arena == NULL)
            return MOOR_ERR_OUT_OF_MEMORY;
        cache(pool, stream, arena);
    }
    *bound = arena;
    return MOOR_OK;
}

void mr_arena_vacate(mr_arena *arena)
{
    mr_range_map_remove(&arena->table.pool->by_stream, (uintptr_t)arena->stream);
    mr_arena_lock(arena);
    mr_pool_count_reserved(arena->table.pool, -(ptrdiff_t)mr_arena_held(arena));
    MR_STORE(arena->vacated, true);
    MR_STORE(arena->table.pool, &arena->heap->pool);
    mr_arena_unlock(arena);
}

void mr_arena_abandon(mr_arena *arena)
{
    mr_block_table *table = &arena->table;
    mr_arena_lock(arena);
    for (mr_block *block = mr_block_table_next(table, NULL), *next; block != NULL; block = next) {
        next = mr_block_table_next(table, block);
        mr_arena_unlist(arena, mr_arena_space(arena, block->start),
                        mr_block_table_find(table, block->start));
        if (block->link != NULL)
            mr_extra_release(table, block->link);
    }
    table->exported = arena->spilled = 0;
    mr_pending_abandon(arena);
    mr_arena_unlock(arena);
}

void mr_arena_retire(mr_arena *arena)
{
    mr_allocator *allocator = arena->heap->allocator;
    for (size_t z = 0; z < MR_ZONES; z++) {
        while (arena->zones[z].spaces != NULL)
            mr_space_retire(arena->zones[z].spaces);
        arena->zones[z].held = 0;
        mr_vector_destroy(&arena->zones[z].holes);
    }
    mr_arena_lock(arena);
    mr_stream_unref(arena->stream);
    MR_STORE(arena->heap, NULL);
    MR_STORE(arena->table.pool, NULL);
    MR_STORE(arena->stream, NULL);
    MR_STORE(arena->alloc_key, MR_NO_KEY);
    arena->peak_requested = arena->peak_rounded = arena->allocations = 0;
    arena->former_peak_requested = arena->former_peak_rounded = 0;
    for (size_t reason = 0; reason < MR_WATCHES; reason++)
        arena->watched[reason] = false;
    arena->counted = false;
    arena->closed = arena->beside_spilled = 0;
    arena->freed = (mr_list){0};
    for (size_t i = 0; i < MR_RAM_PAGE_SIZES; i++)
        arena->freed_in_ram[i] = (mr_list){0};
    for (size_t z = 0; z < MR_ZONES; z++)
        mr_ranges_reset(&arena->zones[z].ranges, MR_GOOD_FIT);
    mr_block_table_shrink(&arena->table);
    mr_arena_unlock(arena);
    set_aside(allocator, arena);
}

void mr_arenas_destroy(mr_allocator *allocator)
{
    while (allocator->spare_arenas != NULL) {
        mr_arena *arena = allocator->spare_arenas;
        allocator->spare_arenas = arena->next;
        for (size_t z = 0; z < MR_ZONES; z++)
            mr_ranges_destroy(&arena->zones[z].ranges);
        mr_block_table_destroy(&arena->table);
        mr_meta_free(arena);
    }
}
