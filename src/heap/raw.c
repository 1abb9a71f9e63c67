#include "heap/raw.h"

#include "base/kind.h"
#include "heap/fast_path.h"
#include "heap/wait.h"

/* Blocks may also have been taken from other pages than were freed, so this share of all that was
 * freed counts in any case. */
#define FREED_SHARE 16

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

/* Returns whether a fence is due. Memory that was freed and taken again strands nothing, so the
 * measure is how far the live bytes have fallen. */
MR_INLINE bool note_free(mr_arena *arena, uintptr_t start, size_t size)
{
    mr_free_notes *notes = &arena->notes;
    if (MR_UNLIKELY(arena->noted == 0)) {
        notes->most_live = notes->freed = notes->counted = 0;
        arena->may_have_free_page = true;
        mr_arena_watch_memory(arena);
    }
    notes->ranges[arena->noted++] = (mr_noted_range){start, start + size};
    notes->most_live = mr_max(notes->most_live, arena->rounded + size);
    notes->freed += size;
    size_t fallen = mr_max(notes->most_live - arena->rounded, notes->freed / FREED_SHARE);
    size_t before = notes->counted;
    notes->counted = mr_max(mr_max(before, fallen), MR_LOAD(arena->heap->smallest_page));
    return (notes->counted != before && mr_arena_fence_due(arena, notes->counted - before)) ||
           arena->noted == MR_COUNT(notes->ranges);
}

/* A block's size tells what its free strands only if it is from after the last fence, and lies in
 * pages. An older one may be all that was left in its page, and a segment may be of any size. */
MR_INLINE bool may_note(const mr_arena *arena, const mr_block *block)
{
    return block->sequence >= arena->notes.first_sequence && arena->frees_to_stamp == 0 &&
           !arena->lists_freed && arena->heap->policy->maps_pages;
}

/* Enters with the arena's lock held, and leaves without it. */
MR_INLINE bool free_locked(mr_arena *arena, mr_space *space, uintptr_t address,
                           const moor_stream *argument)
{
    mr_block **link = mr_free_find(arena, address, argument);
    if (MR_UNLIKELY(link == NULL))
        return false;
    mr_block *block = *link;
    size_t size = block->size;
    bool noted = may_note(arena, block);
    mr_arena_unlist(arena, space, link);
    arena->last_tick = mr_stream_now(arena->stream);
    bool due;
    if (noted) {
        due = mr_ranges_give(&space->zone->ranges, block)->size >=
                  MR_LOAD(arena->heap->smallest_page) &&
              note_free(arena, address, size);
    } else {
        arena->frees_to_stamp -= arena->frees_to_stamp != 0;
        /* Or it would count twice. */
        arena->notes.most_live -= mr_min(arena->notes.most_live, size);
        due = mr_arena_give(arena, space, block);
    }
    if (MR_UNLIKELY(due))
        mr_raw_fence(arena, true);
    else
        mr_arena_unlock(arena);
    return true;
}

bool mr_free_raw(mr_allocator *allocator, uintptr_t address, moor_stream *argument)
{
    mr_space *space = mr_space_guess(allocator, address);
    mr_arena *arena = space != NULL ? MR_LOAD(space->home) : NULL;
    moor_stream *stream = arena != NULL ? MR_LOAD(arena->stream) : NULL;
    if (MR_UNLIKELY(stream == NULL || MR_LOAD(arena->free_key) != argument ||
                    stream->device == NULL))
        return false;
    /* That one handle stands for several live streams. */
    bool per_thread = argument == MOOR_STREAM_PER_THREAD;
    mr_device *device = stream->device;
    uint64_t id = 0;
    if (per_thread ? !mr_device_identify(device, MR_NATIVE_PER_THREAD, &id)
                   : device->backend->ops->stream_capturing(device->backend, device->index,
                                                            mr_raw_native(argument)))
        return false;
    if (MR_UNLIKELY(!mr_spin_try(&arena->table.lock)))
        return false;
    if (MR_LIKELY(mr_space_holds(space, arena, address) && arena->stream == stream &&
                  (!per_thread || stream->id == id) && needs_no_fence(stream)))
        return free_locked(arena, space, address, argument);
    mr_arena_unlock(arena);
    return false;
}

/* The frees since the last fence were on a later stream with the same handle. */
static void strand(mr_arena *arena, const moor_stream *gone)
{
    mr_arena_lock(arena);
    mr_heap *heap = arena->heap;
    bool bound = arena->stream == gone;
    size_t bytes = arena->unfenced;
    if (bound) {
        arena->stranded_tick = arena->last_tick;
        mr_arena_set_batching(arena, false);
    }
    mr_arena_unlock(arena);
    if (bound)
        mr_heap_left_unfenced(heap, bytes);
}

static MR_NOINLINE void fence(mr_arena *arena, bool hit)
{
    moor_stream *stream = mr_stream_ref(arena->stream);
    if (arena->noted != 0)
        arena->floor_tick = arena->last_tick;
    arena->noted = 0;
    arena->notes.first_sequence = arena->table.sequence;
    bool may_batch = mr_arena_may_batch(arena);
    if (arena->batches ? !may_batch
                       : may_batch && arena->open_free_key != MR_NO_KEY &&
                             ++arena->fenced_frees == MR_FREES_BEFORE_BATCHING)
        mr_arena_set_batching(arena, may_batch);
    mr_arena_unlock(arena);
    uint64_t id;
    if (!hit || (mr_device_identify(stream->device, stream->native, &id) && id == stream->id))
        mr_stream_fence(stream, true);
    else
        strand(arena, stream);
    mr_stream_unref(stream);
}

void mr_raw_fence(mr_arena *arena, bool due)
{
    bool hit = arena->free_key != MR_NO_KEY;
    if (MR_LIKELY(hit && !due))
        mr_arena_unlock(arena);
    else
        fence(arena, hit);
}

void mr_raw_catch_up(mr_arena *arena)
{
    if (MR_LOAD(arena->stream->type) != MR_STREAM_RAW)
        return;
    mr_arena_lock(arena);
    uint64_t tick = arena->batches ? arena->last_tick : 0;
    arena->notes.first_sequence = arena->table.sequence;
    mr_arena_unlock(arena);
    if (tick != 0)
        mr_stream_cover(arena->stream, tick);
}
