#include "heap/check.h"

#include "base/kind.h"
#include "base/sanitizers.h"
#include "base/status.h"
#include "heap/scan.h"

#include <string.h>

/* As floating-point numbers of any width, these are NaNs or vast. */
#define FRESH_BYTE 0xff
#define FREED_BYTE 0xfe
#define GUARD_BYTE 0xfd

#define LONGEST_GUARD (2 * MR_GRANULE)

/* A block, and where its guard begins and ends. */
typedef struct {
    const mr_heap *heap;
    uintptr_t base;
    size_t guard;
    size_t size;
} subject;

static subject subject_of(const mr_heap *heap, uintptr_t base, size_t guard, size_t size)
{
    return (subject){heap, base, guard, mr_min(size, guard + LONGEST_GUARD)};
}

bool mr_check_applies(const mr_heap *heap)
{
    const mr_source *source = &heap->source;
    return heap->allocator->settings.check && source->type != MR_SOURCE_RANGE &&
           !(source->type == MR_SOURCE_PINNED && mr_plan_has(&source->plan, MOOR_HOST_SHARED_FILE));
}

/* Whether the stream's work so far has finished. `given`: this call was given the stream. */
static bool finish(moor_stream *stream, bool given)
{
    uint64_t tick = mr_stream_now(stream);
    if (mr_stream_poll(stream, tick))
        return true;
    if (given)
        mr_stream_catch_up(stream);
    if (mr_stream_needs_sync(stream, tick))
        return mr_device_sync(stream->device) == MOOR_OK;
    return mr_stream_await(stream, tick, mr_clock_ms() + MR_TIMEOUT_MS) == MOOR_OK;
}

static void paint_on_host(subject block, uint8_t byte, uint8_t *old_guard)
{
    char *base = (char *)block.base;
    mr_sanitizers_tell(block.base, block.size, MR_BYTES_DEFINED);
    if (old_guard != NULL)
        memcpy(old_guard, base + block.guard, block.size - block.guard);
    memset(base, byte, block.guard);
    memset(base + block.guard, GUARD_BYTE, block.size - block.guard);
    size_t usable = byte != FREED_BYTE ? block.guard : 0;
    mr_sanitizers_tell(block.base + usable, block.size - usable, MR_BYTES_FORBIDDEN);
    /* Memcheck does not see what a device writes. */
    if (block.heap->kind == MOOR_HOST && byte == FRESH_BYTE)
        mr_sanitizers_tell(block.base, usable, MR_BYTES_UNDEFINED);
}

static moor_status queue_painting(subject block, void *stream, uint8_t byte, uint8_t *old_guard)
{
    mr_backend *backend = block.heap->allocator->backend;
    int device = block.heap->device->index;
    uintptr_t guard = block.base + block.guard;
    size_t length = block.size - block.guard;
    if (length != 0 && old_guard != NULL)
        MR_TRY(backend->ops->copy(backend, device, stream, (mr_route){.direction = MR_TO_HOST},
                                  (moor_transfer){old_guard, (void *)guard, length}));
    else if (length != 0)
        MR_TRY(backend->ops->fill(backend, device, stream, guard, GUARD_BYTE, length));
    return backend->ops->fill(backend, device, stream, block.base, byte, block.guard);
}

/* Fills the block with `byte`, and lays its guard, or with `old_guard` reads that. */
static moor_status paint(subject block, uint8_t byte, uint8_t *old_guard)
{
    if (mr_kind_on_host(block.heap->kind)) {
        paint_on_host(block, byte, old_guard);
        return MOOR_OK;
    }
    mr_backend *backend = block.heap->allocator->backend;
    int device = block.heap->device->index;
    void *stream = NULL;
    MR_TRY(mr_device_open(block.heap->device));
    MR_TRY(backend->ops->stream_create(backend, device, &stream));
    moor_status status = queue_painting(block, stream, byte, old_guard);
    /* Paint that is still queued would land on the block's next contents. */
    if (backend->ops->stream_sync(backend, device, stream) != MOOR_OK)
        status = mr_first_failure(MOOR_ERR_DRIVER, mr_device_sync(block.heap->device));
    return mr_first_failure(status, backend->ops->stream_destroy(backend, device, stream));
}

/* Locks the block table of the checked pool's block that begins at `address`, or returns NULL. */
static mr_block *lock_block(const mr_allocator *allocator, uintptr_t address, mr_arena **arena)
{
    moor_info info;
    mr_block_table *table = NULL;
    mr_region *region = mr_tracker_find(&allocator->tracker, address, MR_MAX_DEPTH, &info);
    if (region == NULL || info.pool == NULL || info.offset != 0 || !info.pool->heap->checked)
        return NULL;
    mr_block *block = mr_region_lock_block(region, &info, &table);
    *arena = (mr_arena *)table;
    return block;
}

void mr_check_fresh(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    subject fresh = subject_of(heap, request->block, request->padded, request->size);
    mr_arena *arena = NULL;
    if (mr_kind_on_host(heap->kind))
        mr_sanitizers_tell(fresh.base, request->size, MR_BYTES_DEFINED);
    /* A graph's scratch memory may lie under any block of its pool. */
    if (mr_serves_a_graph(request->pool, request->stream) ||
        (mr_kind_on_device(heap->kind) && !finish(request->stream, true)) ||
        paint(fresh, request->scrubbed ? 0 : FRESH_BYTE, NULL) != MOOR_OK)
        return;
    mr_block *block = lock_block(heap->allocator, fresh.base, &arena);
    if (block == NULL)
        return;
    mr_extra *extra = mr_block_table_extra(&arena->table, block);
    if (extra != NULL)
        extra->guard = fresh.guard;
    mr_arena_unlock(arena);
}

/* Takes the guard off a block that is about to be freed, and references the streams that may use
 * it. */
static bool claim(const mr_allocator *allocator, uintptr_t address, subject *found,
                  mr_awaited *users)
{
    mr_arena *arena = NULL;
    mr_block *block = lock_block(allocator, address, &arena);
    if (block == NULL)
        return false;
    mr_extra *extra = block->link;
    bool claimed = extra != NULL && extra->guard != 0 && extra->children == 0 &&
                   extra->point_count < MR_AWAITED_MAX &&
                   MR_LOAD(arena->table.pool->sleep_state) == NULL;
    if (claimed) {
        *found = subject_of(arena->heap, address, extra->guard, block->size);
        extra->guard = 0;
        users->points[users->count++].stream = mr_stream_ref(arena->stream);
        for (size_t i = 0; i < extra->point_count; i++)
            users->points[users->count++].stream = mr_stream_ref(extra->points[i].stream);
    }
    mr_arena_unlock(arena);
    return claimed;
}

static moor_status report(subject block, size_t offset)
{
    moor_status status =
        mr_fail(MOOR_ERR_OVERRUN, "byte %zu of the %zu-byte block at %p was written, past its end",
                offset, block.guard, (void *)block.base);
    (void)fprintf(stderr, "moorage: %s\n", moor_error_message());
    (void)mr_tracker_print(&block.heap->allocator->tracker, (void *)(block.base + offset), stderr);
    return status;
}

moor_status mr_check_freed(mr_allocator *allocator, uintptr_t address, moor_stream *given,
                           bool idle)
{
    subject freed;
    mr_awaited users = {0};
    uint8_t guard[LONGEST_GUARD] = {0};
    if (!claim(allocator, address, &freed, &users))
        return MOOR_OK;
    bool quiet = idle || finish(given, true);
    for (size_t i = 0; i < users.count; i++) {
        moor_stream *user = users.points[i].stream;
        quiet = quiet && (idle || user == given || finish(user, false));
        mr_stream_unref(user);
    }
    if (!quiet || paint(freed, FREED_BYTE, guard) != MOOR_OK)
        return MOOR_OK;
    for (size_t offset = freed.guard; offset < freed.size; offset++) {
        if (guard[offset - freed.guard] != GUARD_BYTE)
            return report(freed, offset);
    }
    return MOOR_OK;
}

void mr_check_forget(const moor_pool *pool)
{
    for (mr_arena *arena = pool->heap->arenas; arena != NULL && pool->heap->checked;
         arena = arena->next) {
        mr_arena_lock(arena);
        for (mr_block *block = NULL; arena->table.pool == pool &&
                                     (block = mr_block_table_next(&arena->table, block)) != NULL;) {
            if (block->link != NULL)
                ((mr_extra *)block->link)->guard = 0;
        }
        mr_arena_unlock(arena);
    }
}

void mr_check_returned(const mr_heap *heap, const mr_region *region)
{
    if (heap->checked && mr_kind_on_host(heap->kind))
        mr_sanitizers_tell(region->base, region->size, MR_BYTES_DEFINED);
}
