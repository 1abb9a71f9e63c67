#include "copy/world.h"

#include "base/status.h"
#include "context/context.h"
#include "support/rig.h"
#include "support/test.h"

#include <moorage/host.h>
#include <moorage/tracker.h>

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_TRANSFERS 60

void shrink_tuning(moor_context *context)
{
    context->copier.tuning = (mr_copy_tuning){
        .tables = {.size = 8 * sizeof(moor_transfer), .per_slab = 3, .slabs = 2},
        .long_tables = {.size = 64 * sizeof(moor_transfer), .per_slab = 1, .slabs = 2},
        .stages = {.size = 96 * MR_KIB, .per_slab = 2, .slabs = 2},
        .staged_from = 8 * MR_KIB,
        .threads = 3,
    };
}

/* ---- Areas ---- */

/* Straight through the backend, so that the code under test has no part in the verdict. */
static moor_status move_whole(world *w, const area *a, mr_direction direction, char *host)
{
    const mr_backend_ops *ops = w->backend->ops;
    moor_transfer transfer = {a->base, host, w->area_size};
    if (direction == MR_TO_HOST)
        transfer = (moor_transfer){host, a->base, w->area_size};
    if (a->device == MOOR_NO_DEVICE) {
        memcpy(transfer.to, transfer.from, transfer.size);
        return MOOR_OK;
    }
    void *stream = w->raw[a->device];
    MR_TRY(ops->copy(w->backend, a->device, stream, (mr_route){.direction = direction}, transfer));
    return ops->stream_sync(w->backend, a->device, stream);
}

static void add(world *w, const char *name, void *base, int device)
{
    area *a = &w->areas[w->count++];
    *a = (area){.name = name, .base = base, .device = device, .model = malloc(w->area_size)};
    for (size_t i = 0; i < w->area_size; i += sizeof(uint64_t))
        memcpy(a->model + i, &(uint64_t){test_random(&w->seed)}, sizeof(uint64_t));
    assert_ok(move_whole(w, a, MR_TO_DEVICE, a->model));
}

static void *block_of(world *w, moor_kind kind, int device)
{
    moor_pool *pool;
    void *block;
    assert_ok(moor_pool_default(w->context, kind, device, &pool));
    assert_ok(moor_alloc(pool, w->area_size, MOOR_STREAM_IDLE, &block));
    return block;
}

static void *vacant_region(world *w, moor_kind kind)
{
    moor_pool_options options = {sizeof options, .kind = kind, .size = w->area_size};
    moor_pool *pool;
    void *base;
    size_t size;
    assert_ok(moor_pool_create(w->context, &options, &pool));
    assert_ok(moor_pool_region(pool, &base, &size));
    return base;
}

static void *plain(world *w, size_t index, moor_kind kind)
{
    assert_ok(w->backend->ops->alloc(w->backend, 0, (mr_memory){.kind = kind}, w->area_size,
                                     &w->plain[index]));
    return (void *)w->plain[index];
}

/* In eighths: somebody else's, two of ours that meet, pageable, three pieces of one hold, pageable.
 * The tracker calls it all pinned, and is not to be believed. */
static void *patchwork(world *w)
{
    size_t eighth = w->area_size / 8;
    char *base =
        mmap(NULL, w->area_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    moor_register_options cut = {sizeof cut, .piece_size = mr_max(eighth, (size_t)getpagesize())};
    moor_foreign range = {sizeof range, .base = base, .size = w->area_size, .kind = MOOR_PINNED};
    assert_true(base != MAP_FAILED);
    if (w->sim != NULL)
        assert_ok(mr_sim_foreign_register(w->sim, 0, (uintptr_t)base, eighth, NULL));
    assert_ok(moor_host_register(w->context, base + eighth, eighth + 3, 0, NULL));
    assert_ok(moor_host_register(w->context, base + 2 * eighth + 3, eighth - 100, 0, NULL));
    assert_ok(moor_host_register(w->context, base + 4 * eighth, 3 * eighth, 0, &cut));
    if (w->seed % 2)
        assert_ok(moor_track(w->context, &range));
    return w->patchwork = base;
}

static int devices_of(const world *w)
{
    return w->backend->device_count > 1 ? 2 : 1;
}

void world_open(world *w, moor_context *context, mr_sim *sim, size_t area_size, uint64_t seed)
{
    mr_backend *backend = context->allocator.backend;
    *w = (world){context, backend, sim, area_size, .seed = seed, .pageable = malloc(area_size)};
    for (int device = 0; device < devices_of(w); device++) {
        assert_ok(moor_stream_create(context, device, &w->attached[device]));
        assert_ok(backend->ops->stream_create(backend, device, &w->raw[device]));
        add(w, "device block", block_of(w, MOOR_DEVICE, device), device);
        add(w, "pinned block", block_of(w, MOOR_PINNED, device), MOOR_NO_DEVICE);
    }
    moor_foreign tracked = {sizeof tracked, .base = plain(w, 0, MOOR_DEVICE), .size = area_size};
    assert_ok(moor_track(context, &tracked));
    add(w, "tracked device range", tracked.base, 0);
    add(w, "plain device memory", plain(w, 1, MOOR_DEVICE), 0);
    add(w, "plain pinned memory", plain(w, 2, MOOR_PINNED), MOOR_NO_DEVICE);
    add(w, "vacant device region", vacant_region(w, MOOR_DEVICE), 0);
    add(w, "vacant pinned region", vacant_region(w, MOOR_PINNED), MOOR_NO_DEVICE);
    add(w, "pageable block", block_of(w, MOOR_HOST, MOOR_NO_DEVICE), MOOR_NO_DEVICE);
    add(w, "malloc", w->pageable, MOOR_NO_DEVICE);
    add(w, "patchwork", patchwork(w), MOOR_NO_DEVICE);
}

void world_close(world *w)
{
    const mr_backend_ops *ops = w->backend->ops;
    size_t eighth = w->area_size / 8;
    for (int device = 0; device < devices_of(w); device++) {
        assert_ok(ops->device_sync(w->backend, device));
        assert_ok(ops->stream_destroy(w->backend, device, w->raw[device]));
    }
    (void)moor_untrack(w->context, w->patchwork);
    assert_ok(moor_host_unregister(w->context, w->patchwork + eighth, 0));
    assert_ok(moor_host_unregister(w->context, w->patchwork + 2 * eighth + 3, 0));
    assert_ok(moor_host_unregister(w->context, w->patchwork + 4 * eighth, 0));
    if (w->sim != NULL)
        assert_ok(mr_sim_foreign_unregister(w->sim, (uintptr_t)w->patchwork, eighth));
    assert_int_equal(munmap(w->patchwork, w->area_size), 0);
    assert_ok(moor_untrack(w->context, (void *)w->plain[0]));
    for (size_t i = 0; i < MR_COUNT(w->plain); i++)
        assert_ok(
            ops->free(w->backend, 0, i < 2 ? MOOR_DEVICE : MOOR_PINNED, w->plain[i], w->area_size));
    for (size_t i = 0; i < w->count; i++)
        free(w->areas[i].model);
    free(w->pageable);
}

const char *world_differs(world *w)
{
    char *found = malloc(w->area_size);
    w->wrong[0] = '\0';
    for (const area *a = w->areas; a < w->areas + w->count && w->wrong[0] == '\0'; a++) {
        size_t at = 0;
        bool read = move_whole(w, a, MR_TO_HOST, found) == MOOR_OK;
        if (read && memcmp(found, a->model, w->area_size) == 0)
            continue;
        while (read && found[at] == a->model[at])
            at++;
        (void)snprintf(w->wrong, sizeof w->wrong, "%s, byte %zu", a->name, at);
    }
    free(found);
    return w->wrong[0] != '\0' ? w->wrong : NULL;
}

void world_relearn(world *w)
{
    for (int device = 0; device < devices_of(w); device++)
        (void)w->backend->ops->device_sync(w->backend, device);
    for (size_t i = 0; i < w->count; i++)
        (void)move_whole(w, &w->areas[i], MR_TO_HOST, w->areas[i].model);
}

/* ---- Calls ---- */

typedef struct turn {
    world *w;
    int device;
    moor_stream *stream;
    bool attached;
    bool blocking;
} turn;

static area *any_area(world *w)
{
    assert(w->count != 0);
    return &w->areas[test_below(&w->seed, w->count)];
}

/* Whether the stream can take it. One that is not attached is found by the first transfer. */
static bool suits(const turn *t, const area *to, const area *from, bool first)
{
    int device = to->device != MOOR_NO_DEVICE ? to->device : from->device;
    if (first && !t->attached)
        return device == t->device;
    return device == MOOR_NO_DEVICE || device == t->device ||
           (to->device != MOOR_NO_DEVICE && from->device != MOOR_NO_DEVICE);
}

static size_t any_size(world *w, size_t most)
{
    size_t bound = (size_t)2 << test_below(&w->seed, mr_highest_bit(most));
    return test_below(&w->seed, bound);
}

/* Takes a range above the cursor, leaving room for about `more` others. */
static size_t take(world *w, area *a, size_t size, size_t more)
{
    size_t offset = a->cursor + test_below(&w->seed, (w->area_size - a->cursor - size) / more + 1);
    a->cursor = offset + size;
    return offset;
}

static moor_transfer any_transfer(const turn *t, size_t index, size_t count)
{
    world *w = t->w;
    area *to;
    area *from;
    do {
        to = any_area(w);
        from = any_area(w);
    } while (!suits(t, to, from, index == 0));
    size_t size = any_size(w, w->area_size) + (index == 0);
    size = mr_min(size, (w->area_size - mr_max(to->cursor, from->cursor)) / (to == from ? 2 : 1));
    size_t more = 1 + count / 8;
    size_t to_offset = to == from ? to->cursor : take(w, to, size, more);
    from->cursor += to == from ? size : 0;
    size_t from_offset = take(w, from, size, more);
    memcpy(to->model + to_offset, from->model + from_offset, size);
    return (moor_transfer){to->base + to_offset, from->base + from_offset, size};
}

static moor_status any_fill(const turn *t)
{
    world *w = t->w;
    area *to = any_area(w);
    while (!suits(t, to, to, true) || (to->device != MOOR_NO_DEVICE && to->device != t->device))
        to = any_area(w);
    size_t size = any_size(w, w->area_size);
    size_t offset = take(w, to, size, 1);
    int byte = (int)test_below(&w->seed, 512);
    memset(to->model + offset, byte, size);
    return t->blocking ? moor_fill(w->context, to->base + offset, byte, size)
                       : moor_fill_async(w->context, to->base + offset, byte, size, t->stream);
}

static moor_status any_call(const turn *t)
{
    world *w = t->w;
    moor_transfer list[MOST_TRANSFERS];
    size_t choice = test_below(&w->seed, t->blocking ? 4 : 8);
    size_t count = choice < 4 ? 1 : 1 + test_below(&w->seed, MOST_TRANSFERS);
    for (size_t i = 0; i < w->count; i++)
        w->areas[i].cursor = 0;
    if (choice == 0)
        return any_fill(t);
    for (size_t i = 0; i < count; i++)
        list[i] = any_transfer(t, i, count);
    if (t->blocking)
        return moor_copy(w->context, list->to, list->from, list->size);
    if (choice < 4)
        return moor_copy_async(w->context, list->to, list->from, list->size, t->stream);
    moor_batch_options options = {sizeof options, .method = (moor_batch_method)(choice % 4 % 3)};
    if (options.method == MOOR_BATCH_KERNEL && !RIG_GATHERS)
        options.method = MOOR_BATCH_DEFAULT;
    options.width = (uint32_t)test_below(&w->seed, 4);
    return moor_copy_batch(w->context, list, count, t->stream, &options);
}

moor_status world_play(world *w, size_t calls)
{
    int device = test_below(&w->seed, 4) == 0 ? devices_of(w) - 1 : 0;
    size_t choice = test_below(&w->seed, 6);
    moor_stream *streams[] = {w->attached[device],
                              w->attached[device],
                              moor_stream_raw(w->raw[device]),
                              MOOR_STREAM_PER_THREAD,
                              NULL,
                              NULL};
    turn t = {w, device, streams[choice], .attached = choice < 2, .blocking = choice == 5};
    for (size_t i = 0; i < calls; i++)
        MR_TRY(any_call(&t));
    if (t.blocking)
        return MOOR_OK;
    return w->backend->ops->stream_sync(w->backend, device, moor_stream_native(t.stream));
}
