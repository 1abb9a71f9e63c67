/* The general path of a free, and the declaration of further uses. */
#include "heap/fast_path.h"

#include "base/status.h"
#include "heap/check.h"
#include "heap/importers.h"
#include "heap/pending.h"
#include "heap/wait.h"

void mr_free_fencing(mr_arena *arena, mr_space *space, mr_range *range)
{
    moor_stream *stream = arena->stream;
    bool raw = MR_LOAD(stream->type) == MR_STREAM_RAW;
    bool due = (mr_arena_give(arena, space, range) && MR_LOAD(stream->slow_free) != 0) || raw;
    if (raw)
        __atomic_fetch_add(&stream->fences_coming, 1, __ATOMIC_RELAXED);
    mr_arena_unlock(arena);
    if (due)
        mr_stream_fence(stream, true);
    if (raw)
        __atomic_fetch_sub(&stream->fences_coming, 1, __ATOMIC_RELEASE);
}

bool mr_free_hinted(mr_allocator *allocator, uintptr_t address, moor_stream *argument)
{
    mr_space *space = MR_LOAD(*mr_hint_for(allocator, address));
    mr_arena *arena = space != NULL ? MR_LOAD(space->home) : NULL;
    if (arena == NULL || !mr_spin_try(&arena->table.lock))
        return false;
    if (MR_LIKELY(mr_space_holds(space, arena, address)))
        return mr_free_locked(arena, space, address, argument, arena->caches_quick);
    mr_arena_unlock(arena);
    return false;
}

static moor_status not_a_pool_block(const moor_info *info)
{
    return mr_fail(MOOR_ERR_WRONG_ORIGIN, "the range at %p was made elsewhere and only tracked",
                   info->base);
}

static moor_status encloses_pool(uintptr_t address)
{
    return mr_fail(MOOR_ERR_BUSY, "a pool or a registered range lies inside the block at %p",
                   (void *)address);
}

/* Says why `address`, whose innermost region is `region`, is no base of a live block there. */
static moor_status refuse(const mr_tracker *tracker, const mr_region *region, uintptr_t address)
{
    moor_info info;
    const mr_region *holder = mr_tracker_find(tracker, address, MR_MAX_DEPTH, &info);
    if (region == NULL)
        return mr_tracker_unknown(address);
    bool innermost =
        holder != NULL && mr_tracker_region_at(tracker, address, (unsigned)info.depth) == region;
    if (innermost && info.pool == NULL)
        return not_a_pool_block(&info);
    if (innermost && info.offset != 0)
        return mr_fail(MOOR_ERR_INTERIOR_POINTER, "%p is %zu bytes into the block at %p",
                       (void *)address, info.offset, info.base);
    if (!innermost && holder != NULL && info.offset == 0 && info.pool != NULL)
        return encloses_pool(address);
    return mr_fail(MOOR_ERR_DOUBLE_FREE, "%p is a pool's address, but no live block is there",
                   (void *)address);
}

/* Locks the arena that has a live block at `address` and returns the link to it, or returns NULL.
 */
static mr_block **lock_block(mr_region *region, uintptr_t address, mr_space **space)
{
    for (mr_region *view = region; view != NULL; view = MR_LOAD(view->next_view)) {
        mr_arena *arena = mr_arena_of(view);
        mr_arena_lock(arena);
        mr_block **link = mr_block_table_find(&arena->table, address);
        if (*link != NULL) {
            *space = mr_arena_space(arena, address);
            return link;
        }
        mr_arena_unlock(arena);
    }
    return NULL;
}

/* The timeline that must pass before the block is free of `stream`'s work. Work under capture runs
 * whenever its graph does; within the graph's own device memory, the order of capture is enough. */
static moor_stream *timeline_for(moor_stream *stream, const mr_arena *arena)
{
    const moor_pool *pool = arena->table.pool;
    const moor_pool *capture = MR_LOAD(stream->capture);
    if (capture != NULL && (capture != pool || arena->finished_only))
        return capture->graphs;
    return stream;
}

/* What a free must wait for beyond its declared uses. Returns how many. */
static size_t streams_to_await(const mr_arena *arena, moor_stream *given, bool exported,
                               moor_stream *streams[MR_POINTS_OF_A_FREE])
{
    const moor_pool *pool = arena->table.pool;
    size_t count = 0;
    moor_stream *own = timeline_for(arena->stream, arena);
    moor_stream *other = timeline_for(given, arena);
    /* The host writes to such memory at once, so a later capture may not have it either. */
    if (!mr_kind_on_device(arena->heap->kind) && mr_pool_is_private(pool) &&
        MR_LOAD(pool->refs) != 0)
        own = pool->graphs;
    if ((own != arena->stream || arena->finished_only || exported) &&
        MR_LOAD(own->type) != MR_STREAM_IDLE)
        streams[count++] = own;
    if (other != own && MR_LOAD(other->type) != MR_STREAM_IDLE)
        streams[count++] = other;
    return count;
}

static bool lasts_as_long_as_a_graph(const moor_stream *stream)
{
    mr_stream_type type = MR_LOAD(stream->type);
    return type == MR_STREAM_GRAPH ||
           (type == MR_STREAM_DEVICE && stream != &stream->device->whole);
}

/* One stream that finishes after both, for when there is no memory to note two. */
static moor_stream *covering_both(mr_allocator *allocator, moor_stream *const streams[2])
{
    if (lasts_as_long_as_a_graph(streams[0]) || lasts_as_long_as_a_graph(streams[1]) ||
        streams[0]->device != streams[1]->device)
        return &allocator->never;
    return &streams[0]->device->whole;
}

/* Adds `streams` to the block's declared uses, making an extra record if two need one. Returns the
 * extra record, or NULL with the one sync point's stream in `only`. Every sync point has a
 * reference to its stream. */
static mr_extra *collect_points(mr_arena *arena, mr_extra *extra, moor_stream **streams,
                                size_t count, moor_stream **only)
{
    if (extra == NULL && count == 2)
        extra = mr_block_table_new_extra(&arena->table);
    /* An extra record with uses has had the room for these since the first use. */
    if (extra != NULL && mr_extra_reserve(extra, count) != MOOR_OK) {
        mr_block_table_drop_extra(&arena->table, extra);
        extra = NULL;
    }
    if (extra == NULL) {
        *only =
            mr_stream_ref(count == 1 ? streams[0] : covering_both(arena->heap->allocator, streams));
        return NULL;
    }
    for (size_t i = 0; i < extra->point_count; i++) {
        moor_stream *used = extra->points[i].stream;
        extra->points[i].stream = mr_stream_ref(timeline_for(used, arena));
        mr_stream_unref(used);
    }
    for (size_t i = 0; i < count; i++) {
        if (!mr_extra_has(extra, streams[i]))
            extra->points[extra->point_count++].stream = mr_stream_ref(streams[i]);
    }
    return extra;
}

/* Returns whether only a wait for the whole device can reach it. */
static bool set_point(mr_sync_point *point, const moor_stream *given)
{
    point->tick = mr_stream_now(point->stream);
    mr_stream_fence(point->stream, point->stream == given);
    return mr_stream_needs_sync(point->stream, point->tick);
}

/* Makes the block pending. Enters with the arena's lock held, and leaves without it. */
static void defer(mr_arena *arena, mr_block *block, mr_extra *extra, moor_stream *given,
                  moor_stream **streams, size_t count)
{
    mr_sync_point only = {0};
    moor_stream *own = mr_stream_ref(arena->stream);
    bool fence_own = !arena->finished_only && (mr_arena_fence_due(arena, block->size) ||
                                               MR_LOAD(own->type) == MR_STREAM_RAW);
    bool unfenced = fence_own && own != given && MR_LOAD(own->type) == MR_STREAM_RAW;
    extra = collect_points(arena, extra, streams, count, &only.stream);
    mr_arena_count_pending(arena, (ptrdiff_t)block->size);
    mr_arena_unlock(arena);

    if (fence_own)
        mr_stream_fence(own, own == given);
    size_t size = mr_max(block->size, unfenced ? MR_LEAST_UNFENCED_ARENA : MR_LEAST_UNFENCED_BLOCK);
    mr_stream_unref(own);
    if (extra == NULL)
        unfenced |= set_point(&only, given);
    for (size_t i = 0; extra != NULL && i < extra->point_count; i++)
        unfenced |= set_point(&extra->points[i], given);
    mr_pending_add(arena, block, extra, only);
    if (unfenced)
        mr_heap_left_unfenced(arena->heap, size);
}

/* Enters with the arena's lock held, and leaves without it. `idle`: the caller vouches for all
 * of this process's work. */
static void release(mr_space *space, mr_block **link, moor_stream *given, bool idle)
{
    mr_arena *arena = space->arena;
    mr_block *block = *link;
    mr_extra *extra = block->link;
    moor_stream *streams[MR_POINTS_OF_A_FREE];
    bool exported = mr_extra_exported(extra);
    size_t count = idle ? 0 : streams_to_await(arena, given, exported, streams);
    arena->table.exported -= exported;
    arena->spilled -= extra != NULL ? extra->spilled : 0;
    if (extra != NULL && space->region.spill)
        arena->beside_spilled += block->size - extra->spilled;
    if (arena->counted)
        mr_heap_count_live(arena->heap, -(ptrdiff_t)mr_block_asked(block), -(ptrdiff_t)block->size);
    mr_arena_unlist(arena, space, link);
    if (mr_extra_import_byte(extra) != 0) {
        mr_importers_await(&arena->table, extra);
        if (idle)
            mr_extra_clear_points(extra);
    } else if (extra != NULL && (idle || (extra->point_count == 0 && !exported))) {
        mr_extra_release(&arena->table, extra);
        extra = NULL;
    }
    if (!idle && !arena->finished_only)
        arena->last_tick = mr_stream_now(arena->stream);

    if (count != 0 || extra != NULL) {
        defer(arena, block, extra, given, streams, count);
    } else if (!idle && MR_LOAD(given->slow_free) != 0) {
        mr_free_fencing(arena, space, block);
    } else {
        (void)mr_arena_give(arena, space, block);
        mr_arena_unlock(arena);
    }
}

/* The next stream from `*cursor` on, with a reference, that may work on the block and could be in a
 * capture that nobody announced. The one that the call was given has been asked. */
static moor_stream *next_to_ask(const mr_arena *arena, const mr_extra *extra,
                                const moor_stream *argument, size_t *cursor)
{
    while (*cursor <= (extra != NULL ? extra->point_count : 0)) {
        moor_stream *stream = *cursor == 0 ? arena->stream : extra->points[*cursor - 1].stream;
        ++*cursor;
        if (stream != argument && MR_LOAD(stream->asks))
            return mr_stream_ref(stream);
    }
    return NULL;
}

/* A use under capture keeps the block for as long as the graph lives. Returns the stream to free
 * on: `given`, or one that also outlasts `other` if the use cannot be noted. */
static moor_stream *declare_capture(mr_allocator *allocator, uintptr_t address, moor_stream *other,
                                    moor_stream *given)
{
    if (!mr_stream_found_capturing(other) || mr_use(allocator, address, other) == MOOR_OK)
        return given;
    moor_stream *both[2] = {given, NULL};
    bool entered = mr_stream_enter(allocator, other->device, NULL, other, &both[1]) == MOOR_OK;
    moor_stream *covering = covering_both(allocator, both);
    if (entered)
        mr_stream_leave(both[1]);
    return covering;
}

static moor_status free_on(mr_allocator *allocator, mr_region *region, uintptr_t address,
                           moor_stream *argument, moor_stream *given)
{
    size_t asked = argument == MOOR_STREAM_IDLE ? SIZE_MAX : 0;
    for (bool told = false;;) {
        mr_space *space = NULL;
        mr_block **link = lock_block(region, address, &space);
        if (link == NULL)
            return refuse(&allocator->tracker, region, address);
        mr_arena *arena = space->arena;
        const mr_extra *extra = (*link)->link;
        if (arena->free_key == argument && !arena->heap->policy->maps_pages)
            MR_STORE(*mr_hint_for(allocator, address), space);
        if (extra != NULL && extra->children != 0) {
            mr_arena_unlock(arena);
            return encloses_pool(address);
        }
        moor_stream *other = next_to_ask(arena, extra, argument, &asked);
        if (other != NULL) {
            mr_arena_unlock(arena);
            given = declare_capture(allocator, address, other, given);
            mr_stream_unref(other);
            continue;
        }
        mr_heap *heap = arena->heap;
        size_t size = mr_block_asked(*link);
        if (told || !mr_heap_observed(heap)) {
            release(space, link, given, argument == MOOR_STREAM_IDLE);
            if (heap->policy->claim != NULL)
                heap->policy->unclaim(heap, address);
            if (heap->cache_limit != 0) {
                mr_heap_cap(heap, size);
                mr_heap_announce(heap, argument);
            }
            return MOOR_OK;
        }
        moor_pool *pool = arena->table.pool;
        mr_arena_unlock(arena);
        mr_pool_emit(pool, MOOR_EVENT_FREE, address, size, argument);
        told = true;
    }
}

static mr_device *device_at(mr_allocator *allocator, int index)
{
    return index != MOOR_NO_DEVICE ? &allocator->devices[index] : NULL;
}

moor_status mr_free(mr_allocator *allocator, uintptr_t address, moor_stream *argument)
{
    if (MR_UNLIKELY(allocator->forked))
        return MOOR_OK;
    mr_region *region = mr_tracker_region(&allocator->tracker, address);
    const mr_arena *arena = region != NULL ? mr_arena_of(region) : NULL;
    if (arena == NULL)
        return refuse(&allocator->tracker, region, address);
    moor_stream *given = NULL;
    moor_status entered =
        mr_stream_enter(allocator, device_at(allocator, MR_LOAD(arena->table.device)),
                        MR_LOAD(arena->table.pool), argument, &given);
    if (entered != MOOR_OK && entered != MOOR_ERR_OUT_OF_MEMORY)
        return entered;
    /* Checking overwrites the block, which an importer may still read. */
    moor_status guard =
        allocator->settings.check && !mr_block_is_imported(allocator, address)
            ? mr_check_freed(allocator, address, given, argument == MOOR_STREAM_IDLE)
            : MOOR_OK;
    moor_status status =
        mr_first_failure(free_on(allocator, region, address, argument, given), guard);
    if (entered == MOOR_OK)
        mr_stream_leave(given);
    return status;
}

moor_status mr_use_locked(mr_block_table *table, mr_block *block, moor_stream *stream)
{
    const mr_arena *arena = (const mr_arena *)table;
    if (stream == arena->stream || MR_LOAD(stream->type) == MR_STREAM_IDLE)
        return MOOR_OK;
    mr_extra *extra = mr_block_table_extra(table, block);
    if (extra == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    if (!mr_extra_has(extra, stream)) {
        MR_TRY(mr_extra_reserve(extra, 1 + MR_POINTS_OF_A_FREE));
        extra->points[extra->point_count++].stream = mr_stream_ref(stream);
        MR_STORE(extra->used, true);
    }
    return MOOR_OK;
}

moor_status mr_use_found(mr_region *region, const moor_info *info, moor_stream *stream)
{
    mr_block_table *table = NULL;
    mr_block *block = mr_region_lock_block(region, info, &table);
    if (block == NULL)
        return mr_tracker_unknown((uintptr_t)info->base + info->offset);
    moor_status status = mr_use_locked(table, block, stream);
    mr_spin_unlock(&table->lock);
    return status;
}

moor_status mr_use(mr_allocator *allocator, uintptr_t address, moor_stream *argument)
{
    moor_info info;
    moor_stream *stream = NULL;
    mr_region *region = mr_tracker_find(&allocator->tracker, address, MR_MAX_DEPTH, &info);
    if (region == NULL)
        return mr_tracker_unknown(address);
    if (info.pool == NULL)
        return not_a_pool_block(&info);
    MR_TRY(mr_stream_enter(allocator, device_at(allocator, info.device), info.pool, argument,
                           &stream));
    moor_status status = mr_use_found(region, &info, stream);
    mr_stream_leave(stream);
    return status;
}
