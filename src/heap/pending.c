#include "heap/pending.h"

#include "heap/importers.h"
#include "heap/scan.h"

#define NOTED 2U

/* Keeps `sequence` negative, so that no reader takes the block for a live one. */
#define TICK_BIT ((uint64_t)1 << 63)

typedef struct {
    const mr_sync_point *items;
    size_t count;
    mr_sync_point only;
} points;

static void points_of(const mr_block *block, points *out)
{
    if (block->flags & NOTED) {
        const mr_extra *extra = block->link;
        out->items = extra->points;
        out->count = extra->point_count;
    } else {
        out->only = (mr_sync_point){block->link, block->sequence & ~TICK_BIT};
        out->items = &out->only;
        out->count = 1;
    }
}

static bool all_points(const mr_block *block, bool (*test)(const moor_stream *, uint64_t))
{
    points all;
    points_of(block, &all);
    for (size_t i = 0; i < all.count; i++) {
        if (!test(all.items[i].stream, all.items[i].tick))
            return false;
    }
    return true;
}

static bool is_reusable(const mr_block *block)
{
    return ((block->flags & NOTED) == 0 || mr_extra_import_byte(block->link) == 0) &&
           all_points(block, mr_stream_reached);
}

void mr_extra_clear_points(mr_extra *extra)
{
    while (extra->point_count != 0)
        mr_stream_unref(extra->points[--extra->point_count].stream);
}

void mr_extra_release(mr_block_table *table, mr_extra *extra)
{
    mr_extra_clear_points(extra);
    mr_block_table_drop_extra(table, extra);
}

static void drop_points(mr_arena *arena, mr_block *block)
{
    if (block->flags & NOTED)
        mr_extra_release(&arena->table, block->link);
    else
        mr_stream_unref(block->link);
    block->flags = 0;
    MR_STORE(block->sequence, 0);
    mr_arena_count_pending(arena, -(ptrdiff_t)block->size);
}

static void finish(mr_arena *arena, mr_block *block)
{
    drop_points(arena, block);
    (void)mr_arena_give(arena, mr_arena_space(arena, block->start), block);
}

static mr_block *unqueue(mr_arena *arena, mr_block **link)
{
    mr_block *block = *link;
    MR_STORE(*link, block->next);
    if (*link == NULL)
        arena->pending_end = link;
    return block;
}

void mr_pending_add(mr_arena *arena, mr_block *block, mr_extra *extra, mr_sync_point point)
{
    mr_arena_lock(arena);
    block->flags = extra != NULL ? NOTED : 0;
    MR_STORE(block->link, extra != NULL ? (void *)extra : (void *)point.stream);
    MR_STORE(block->sequence, TICK_BIT | point.tick);
    if (is_reusable(block)) {
        finish(arena, block);
    } else {
        MR_STORE(block->next, NULL);
        MR_STORE(*arena->pending_end, block);
        arena->pending_end = &block->next;
    }
    mr_arena_unlock(arena);
}

void mr_pending_abandon(mr_arena *arena)
{
    MR_STORE(arena->table.awaited_imports, NULL);
    while (arena->pending != NULL)
        drop_points(arena, unqueue(arena, &arena->pending));
}

/* Frees what is known to have finished, and notes what the rest waits for. Returns its bytes. */
static size_t sweep(mr_heap *heap)
{
    size_t left = 0;
    heap->awaited.count = 0;
    for (mr_arena *arena = NULL; (arena = mr_heap_next_watched(heap, MR_WATCH_PENDING, arena));) {
        if (MR_LOAD(arena->pending_bytes) == 0)
            continue;
        mr_arena_lock(arena);
        for (mr_block **link = &arena->pending; *link != NULL;) {
            if (is_reusable(*link)) {
                finish(arena, unqueue(arena, link));
                continue;
            }
            points all;
            points_of(*link, &all);
            for (size_t i = 0; i < all.count; i++)
                mr_awaited_add(&heap->awaited, all.items[i]);
            left += (*link)->size;
            link = &(*link)->next;
        }
        mr_arena_unlock(arena);
    }
    return left;
}

void mr_pending_reclaim(mr_heap *heap, bool thorough)
{
    mr_importers_poll(heap, thorough);
    size_t left = sweep(heap);
    if (left == 0)
        return;
    for (size_t i = 0; i < heap->awaited.count; i++)
        (void)mr_heap_poll(heap, heap->awaited.points[i]);
    (void)sweep(heap);
}

/* Another process is in no stream's order, so what it could reach waits for the work to finish. */
static bool was_exported(const mr_block *block)
{
    return (block->flags & NOTED) != 0 && mr_extra_exported(block->link);
}

/* Notes in `passed` how far the request's stream now comes after each of the block's. */
static bool wait_for_points(mr_request *request, const mr_block *block, mr_awaited *passed)
{
    points all;
    points_of(block, &all);
    for (size_t i = 0; i < all.count; i++) {
        uint64_t covered;
        if (!mr_request_wait(request, all.items[i], &covered))
            return false;
        mr_awaited_add(passed, (mr_sync_point){all.items[i].stream, covered});
    }
    return true;
}

/* `passed` may be NULL. */
static bool comes_after(const mr_request *request, const mr_awaited *passed, const mr_block *block)
{
    points all;
    points_of(block, &all);
    for (size_t i = 0; i < all.count; i++) {
        mr_sync_point point = all.items[i];
        bool after = point.stream == request->stream || mr_stream_reached(point.stream, point.tick);
        for (size_t k = 0; passed != NULL && k < passed->count && !after; k++)
            after =
                passed->points[k].stream == point.stream && passed->points[k].tick >= point.tick;
        if (!after)
            return false;
    }
    return true;
}

size_t mr_pending_unfenced(mr_heap *heap, uint64_t *devices)
{
    size_t bytes = 0;
    for (mr_arena *arena = NULL; (arena = mr_heap_next_watched(heap, MR_WATCH_PENDING, arena));) {
        for (const mr_block *block = MR_LOAD(arena->pending); block != NULL;
             block = MR_LOAD(block->next)) {
            points all;
            uint64_t needed = 0;
            points_of(block, &all);
            for (size_t i = 0; i < all.count; i++) {
                if (mr_stream_needs_sync(all.items[i].stream, all.items[i].tick))
                    needed |= (uint64_t)1 << all.items[i].stream->device->index;
            }
            bytes += needed != 0 ? mr_max(block->size, MR_LEAST_UNFENCED_BLOCK) : 0;
            *devices |= needed;
        }
    }
    return bytes;
}

/* Whether the request's stream comes after all of the block's work, or can be made to. */
static bool can_follow(const mr_request *request, const mr_block *block)
{
    if (was_exported(block))
        return false;
    return request->waits == MR_STREAM_WAITS ? all_points(block, mr_stream_waitable)
                                             : comes_after(request, NULL, block);
}

static bool is_in_zone(const mr_request *request, const mr_block *block)
{
    return mr_arena_space(request->arena, block->start)->zone == request->zone;
}

moor_status mr_pending_await(mr_request *request)
{
    size_t behind = 0;
    size_t slack = mr_heap_slack(request->arena->heap);
    mr_sync_point oldest = {0};
    if (MR_LOAD(request->arena->pending_bytes) <= slack)
        return MOOR_OK;
    for (const mr_block *block = MR_LOAD(request->arena->pending);
         block != NULL && (behind <= slack || oldest.stream == NULL);
         block = MR_LOAD(block->next)) {
        points all;
        mr_sync_point last = {0};
        bool awaitable = !was_exported(block);
        points_of(block, &all);
        for (size_t i = 0; i < all.count && awaitable; i++) {
            mr_sync_point point = all.items[i];
            if (point.stream != request->stream && !mr_stream_reached(point.stream, point.tick))
                awaitable = mr_request_may_await(request, last = point);
        }
        behind += awaitable ? block->size : 0;
        if (awaitable && oldest.stream == NULL && is_in_zone(request, block))
            oldest = last;
    }
    return behind > slack && oldest.stream != NULL ? mr_request_await(request, oldest) : MOOR_OK;
}

bool mr_pending_wait(mr_request *request, mr_block ***cursor)
{
    mr_arena *arena = request->arena;
    bool hard = request->effort == MR_HARD;
    if (request->waits == MR_NO_WAIT ||
        (!hard && MR_LOAD(arena->pending_bytes) <= mr_heap_slack(arena->heap)))
        return false;
    mr_arena_lock(arena);
    mr_block **link = *cursor;
    while (*link != NULL && !(can_follow(request, *link) && (hard || is_in_zone(request, *link))))
        link = &(*link)->next;
    const mr_block *block = *link;
    mr_arena_unlock(arena);
    mr_awaited passed = {0};
    if (block == NULL || !wait_for_points(request, block, &passed))
        return false;
    mr_arena_lock(arena);
    arena->last_tick = mr_stream_now(arena->stream);
    finish(arena, unqueue(arena, link));
    /* Still under the lock, so that no sync point is of a later life of those streams. */
    for (mr_block **later = link; *later != NULL;) {
        if (!was_exported(*later) && comes_after(request, &passed, *later))
            finish(arena, unqueue(arena, later));
        else
            later = &(*later)->next;
    }
    mr_arena_unlock(arena);
    *cursor = link;
    return true;
}
