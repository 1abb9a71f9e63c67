/* All that closes the fast paths, folded into one key for allocations and one for frees. */
#include "heap/heap.h"

static moor_stream *key_of(const mr_arena *arena)
{
    const mr_heap *heap = arena->heap;
    if (heap->events.callback != NULL || heap->exact || heap->checked ||
        heap->policy->claim != NULL || arena->vacated || arena->table.pool->sleep_state != NULL ||
        mr_pool_is_private(arena->table.pool))
        return MR_NO_KEY;
    switch (MR_LOAD(arena->stream->type)) {
    case MR_STREAM_ATTACHED:
        return arena->stream;
    case MR_STREAM_LEGACY:
        return NULL;
    case MR_STREAM_RAW:
        return mr_raw_key(arena->stream);
    case MR_STREAM_IDLE:
        return MOOR_STREAM_IDLE;
    default:
        return MR_NO_KEY;
    }
}

void mr_arena_apply_keys(mr_arena *arena)
{
    bool open = arena->closed == 0 && !arena->dormant;
    MR_STORE(arena->alloc_key, open ? arena->open_alloc_key : MR_NO_KEY);
    MR_STORE(arena->free_key, open ? arena->open_free_key : MR_NO_KEY);
}

void mr_space_set_closed_locked(mr_space *space, bool closed)
{
    space->arena->closed += (size_t)(closed - space->closed);
    MR_STORE(space->closed, closed);
    mr_arena_apply_keys(space->arena);
}

void mr_arena_set_keys(mr_arena *arena)
{
    mr_heap *heap = arena->heap;
    moor_stream *key = key_of(arena);
    arena->open_alloc_key = heap->pool.bias != 0 && heap->constraints == 0 ? key : MR_NO_KEY;
    bool general = heap->cache_limit != 0 || (arena->finished_only && key != MOOR_STREAM_IDLE);
    arena->open_free_key = general ? MR_NO_KEY : key;
    mr_arena_apply_keys(arena);
    arena->may_have_free_page = true;
    mr_arena_watch_memory(arena);
    /* Not in a fixed pool, whose offsets would then depend on who else takes the lock. */
    arena->caches_quick =
        key == MOOR_STREAM_IDLE && !mr_kind_on_device(heap->kind) && !heap->policy->one_region;
    if (heap->exact && !arena->counted) {
        arena->counted = true;
        mr_heap_count_live(heap, (ptrdiff_t)arena->requested, (ptrdiff_t)arena->rounded);
    }
    if ((uintptr_t)arena->open_alloc_key < MR_STREAM_CONSTANTS)
        MR_STORE(heap->pool.by_constant[(uintptr_t)arena->open_alloc_key], arena);
}

void mr_arena_rekey(mr_arena *arena)
{
    mr_arena_lock(arena);
    mr_arena_set_keys(arena);
    mr_arena_unlock(arena);
}
