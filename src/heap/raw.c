#include "heap/raw.h"

#include "base/kind.h"
#include "heap/fast_path.h"

/* The general path records the fence that somebody has asked for. */
MR_INLINE bool needs_no_fence(const moor_stream *stream)
{
    return MR_LOAD(stream->wanted) == 0;
}

bool mr_alloc_raw(moor_pool *pool, size_t size, size_t alignment, moor_stream *argument,
                  void **pointer)
{
    mr_device *device = MR_LOAD(pool->heap->device);
    uint64_t id;
    if (MR_UNLIKELY(device == NULL || !mr_kind_on_device(pool->heap->kind) || device->forked ||
                    !MR_LOAD(device->raw_seen) || !MR_LOAD(device->opened) ||
                    !mr_device_identify(device, mr_raw_native(argument), &id)))
        return false;
    moor_stream *stream = MR_LOAD(device->by_id[id % MR_RAW_SLOTS]);
    if (MR_UNLIKELY(stream == NULL || MR_LOAD(stream->id) != id))
        stream = mr_range_map_floor(&device->raw, id);
    mr_arena *arena = stream != NULL ? MR_LOAD(stream->arenas[pool->slot]) : NULL;
    if (MR_UNLIKELY(arena == NULL || !mr_arena_try_key(arena, pool, mr_raw_key(stream))))
        return false;
    /* The arena keeps its stream from being renewed. */
    if (MR_LIKELY(stream->id == id && needs_no_fence(stream)))
        return mr_alloc_locked(arena, pool, size, alignment, false, pointer);
    mr_arena_unlock(arena);
    return false;
}

bool mr_free_raw(mr_allocator *allocator, uintptr_t address, moor_stream *argument)
{
    mr_space *space = mr_space_guess(allocator, address);
    mr_arena *arena = space != NULL ? MR_LOAD(space->home) : NULL;
    moor_stream *stream = arena != NULL ? MR_LOAD(arena->stream) : NULL;
    uint64_t id;
    if (MR_UNLIKELY(stream == NULL || MR_LOAD(arena->free_key) != mr_raw_key(stream) ||
                    !mr_device_identify(stream->device, mr_raw_native(argument), &id) ||
                    !mr_spin_try(&arena->table.lock)))
        return false;
    if (MR_UNLIKELY(!mr_space_holds(space, arena, address) || arena->stream != stream ||
                    stream->id != id || !needs_no_fence(stream))) {
        mr_arena_unlock(arena);
        return false;
    }
    /* The fence is recorded after the arena is unlocked, and may be given another stream. */
    mr_stream_ref(stream);
    bool hit = mr_free_locked(arena, space, address, mr_raw_key(stream), false);
    mr_stream_unref(stream);
    return hit;
}

void mr_raw_fence_taken(mr_arena *arena, moor_stream *stream)
{
    if (MR_LOAD(stream->type) != MR_STREAM_RAW || arena->stream != stream)
        return;
    mr_arena_lock(arena);
    uint64_t tick = arena->last_tick;
    mr_arena_unlock(arena);
    if (mr_stream_needs_sync(stream, tick))
        mr_stream_fence(stream, true);
}
