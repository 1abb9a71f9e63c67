#include "stream/device.h"

#include "base/meta.h"
#include "base/rover.h"
#include "base/status.h"

#include <pthread.h>

/* Added to `refs` while a stream is given a new life, so that mr_stream_try_ref fails. */
#define RENEWING (INT64_MIN / 2)

/* A raw stream that nothing references may be used again, so it is kept while there are few. */
#define RAW_STREAMS_KEPT 64

void mr_device_init(mr_device *device, mr_backend *backend, int index)
{
    device->backend = backend;
    device->index = index;
    device->legacy.device = device->whole.device = device;
    mr_stream_reset(&device->legacy, MR_STREAM_LEGACY, MR_NATIVE_LEGACY);
    mr_stream_reset(&device->whole, MR_STREAM_DEVICE, NULL);
}

void mr_device_destroy(mr_device *device)
{
    while (device->streams != NULL) {
        moor_stream *stream = device->streams;
        device->streams = stream->next;
        mr_stream_destroy(stream);
        mr_meta_free(stream);
    }
    mr_range_map_destroy(&device->attached);
    mr_range_map_destroy(&device->raw);
    mr_range_map_destroy(&device->graphs);
    mr_stream_destroy(&device->legacy);
    mr_stream_destroy(&device->whole);
}

moor_status mr_device_open_first(mr_device *device)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&device->open_lock);
    if (!device->opened) {
        status = device->backend->ops->device_open(device->backend, device->index, &device->props);
        MR_STORE(device->opened, status == MOOR_OK);
    }
    mr_mutex_unlock(&device->open_lock);
    return status;
}

/* Iterates over the streams that may have work, from NULL to NULL, holding the present one. One
 * that is being given a new life has none yet. */
static moor_stream *ref_next(mr_device *device, moor_stream *stream)
{
    if (stream == NULL)
        return mr_stream_ref(&device->whole);
    mr_stream_unref(stream);
    if (stream == &device->legacy)
        return NULL;
    stream = stream == &device->whole ? MR_LOAD(device->streams) : stream->next;
    while (stream != NULL && !mr_stream_try_ref(stream))
        stream = stream->next;
    return stream != NULL ? stream : mr_stream_ref(&device->legacy);
}

static moor_status wait_for_all(mr_device *device)
{
    if (!mr_device_started(device))
        return MOOR_OK;
    MR_TRY(mr_device_open(device));
    if (!mr_device_knows_captures(device))
        return device->backend->ops->device_sync_beside_captures(device->backend, device->index);
    return device->backend->ops->device_sync(device->backend, device->index);
}

static moor_status sync_streams(mr_device *device)
{
    mr_mutex_lock(&device->sync_lock);
    for (moor_stream *stream = NULL; (stream = ref_next(device, stream)) != NULL;)
        mr_stream_before_sync(stream);
    moor_status status = wait_for_all(device);
    for (moor_stream *stream = NULL;
         status == MOOR_OK && (stream = ref_next(device, stream)) != NULL;)
        mr_stream_after_sync(stream);
    mr_mutex_unlock(&device->sync_lock);
    return status;
}

bool mr_device_exclude_captures(mr_device *device, size_t *calls)
{
    mr_mutex_lock(&device->gate);
    bool clear = device->captures == 0;
    __atomic_fetch_add(calls, clear, __ATOMIC_RELAXED);
    mr_mutex_unlock(&device->gate);
    return clear;
}

moor_status mr_device_sync(mr_device *device)
{
    if (!mr_device_exclude_captures(device, &device->syncs))
        return mr_fail(MOOR_ERR_BUSY, "a graph is being captured on device %d", device->index);
    moor_status status = sync_streams(device);
    __atomic_fetch_sub(&device->syncs, 1, __ATOMIC_RELEASE);
    return status;
}

moor_status mr_device_await_known(mr_device *device, uint64_t deadline)
{
    for (unsigned tries = 0; MR_LOAD(device->syncs) != 0; mr_backoff(&tries)) {
        if (mr_clock_ms() >= deadline)
            return MOOR_ERR_BUSY;
    }
    moor_status status = MOOR_OK;
    for (moor_stream *stream = NULL; (stream = ref_next(device, stream)) != NULL;) {
        if (status == MOOR_OK)
            status = mr_stream_await_all(stream, deadline);
    }
    return status;
}

bool mr_device_drains(mr_device *device, uint64_t deadline)
{
    uint64_t tick = mr_stream_now(&device->whole);
    if (!mr_device_started(device))
        return true;
    if (MR_LOAD(device->captures) != 0 || MR_LOAD(device->syncs) != 0)
        return false;
    if (!mr_stream_poll(&device->whole, tick) && mr_stream_fenced(&device->whole, tick))
        (void)mr_stream_await(&device->whole, tick, deadline);
    return mr_stream_reached(&device->whole, tick);
}

static void decide_asking(moor_stream *stream)
{
    const mr_device *device = stream->device;
    MR_STORE(stream->asks, stream->attachments != 0 && !stream->announces && !device->announces &&
                               !device->backend->never_captures);
}

void mr_stream_set_announces(moor_stream *stream, bool announces)
{
    mr_mutex_lock(&stream->device->lock);
    stream->announces = announces;
    decide_asking(stream);
    mr_mutex_unlock(&stream->device->lock);
}

void mr_device_set_announces(mr_device *device, bool announces)
{
    mr_mutex_lock(&device->lock);
    if (announces != MR_LOAD(device->announces))
        __atomic_fetch_add(&device->captures_seen, 1, __ATOMIC_RELEASE);
    MR_STORE(device->announces, announces);
    for (moor_stream *stream = device->streams; stream != NULL; stream = stream->next)
        decide_asking(stream);
    mr_mutex_unlock(&device->lock);
}

/* A wait that began before a capture was announced would still ruin it. No further one can begin.
 */
static void outlast_syncs(const mr_device *device)
{
    for (unsigned tries = 0; MR_LOAD(device->syncs) + MR_LOAD(device->queries) != 0;)
        mr_backoff(&tries);
}

/* With a second working stream, pages may have to change hands, so frees begin to fence. */
static void add_working(mr_device *device, moor_stream *stream)
{
    if (++device->working < 2) {
        device->lone = stream;
        return;
    }
    moor_stream *fencing[] = {&device->legacy, device->lone, stream};
    for (size_t i = 0; i < MR_COUNT(fencing); i++)
        __atomic_fetch_or(&fencing[i]->slow_free, MR_SLOW_FREE_FENCING, __ATOMIC_RELEASE);
}

moor_stream *mr_device_legacy(mr_device *device)
{
    if (MR_UNLIKELY(!MR_LOAD(device->legacy_used))) {
        mr_mutex_lock(&device->lock);
        if (!device->legacy_used)
            add_working(device, &device->legacy);
        MR_STORE(device->legacy_used, true);
        mr_mutex_unlock(&device->lock);
    }
    return &device->legacy;
}

static bool graph_lives(const moor_stream *stream)
{
    return stream->graph != NULL && !MR_LOAD(stream->graph->gone);
}

static bool begin_renewal(void *item, void *user)
{
    moor_stream *stream = item;
    const mr_device *device = user;
    int64_t unreferenced = 0;
    if (graph_lives(stream) ||
        (MR_LOAD(stream->type) == MR_STREAM_RAW && device->stream_count < RAW_STREAMS_KEPT))
        return false;
    return __atomic_compare_exchange_n(&stream->refs, &unreferenced, RENEWING, false,
                                       __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

/* These, and find_or_add, need the device's lock. */

static mr_range_map *map_for(mr_device *device, mr_stream_type type)
{
    if (type == MR_STREAM_ATTACHED)
        return &device->attached;
    return type == MR_STREAM_RAW ? &device->raw : type == MR_STREAM_GRAPH ? &device->graphs : NULL;
}

static moor_stream *listed(mr_device *device, mr_stream_type type, uintptr_t key)
{
    moor_stream *stream = mr_range_map_floor(map_for(device, type), key);
    return stream != NULL && stream->key == key ? stream : NULL;
}

static void unlist(mr_device *device, const moor_stream *stream)
{
    mr_stream_type type = MR_LOAD(stream->type);
    if (map_for(device, type) != NULL && listed(device, type, stream->key) == stream)
        mr_range_map_remove(map_for(device, type), stream->key);
}

/* A stream in the device's list, with one reference. */
static moor_status new_stream(mr_device *device, mr_stream_type type, void *native, uintptr_t key,
                              uint64_t id, moor_stream **made)
{
    moor_stream *stream = mr_rover_find(
        &device->rover, (mr_search){device->streams, device->stream_count,
                                    offsetof(moor_stream, next), begin_renewal, device});
    if (stream == NULL) {
        stream = mr_meta_alloc(sizeof *stream);
        if (stream == NULL)
            return MOOR_ERR_OUT_OF_MEMORY;
        stream->device = device;
        stream->refs = RENEWING;
        stream->next = device->streams;
        MR_STORE(device->streams, stream);
        MR_STORE(device->stream_count, device->stream_count + 1);
    } else {
        device->working -= stream->type == MR_STREAM_RAW;
        unlist(device, stream);
    }
    mr_range_map *map = map_for(device, type);
    if (map != NULL && mr_range_map_insert(map, key, stream) != MOOR_OK) {
        mr_stream_reset(stream, MR_STREAM_IDLE, NULL);
        __atomic_fetch_sub(&stream->refs, RENEWING, __ATOMIC_RELEASE);
        return MOOR_ERR_OUT_OF_MEMORY;
    }
    mr_stream_reset(stream, type, native);
    stream->key = key;
    MR_STORE(stream->id, id);
    if (type == MR_STREAM_ATTACHED || type == MR_STREAM_RAW)
        add_working(device, stream);
    __atomic_fetch_add(&stream->refs, 1 - RENEWING, __ATOMIC_RELEASE);
    *made = stream;
    return MOOR_OK;
}

static bool try_ref_raw(moor_stream *stream, uint64_t id)
{
    if (stream == NULL || !mr_stream_try_ref(stream))
        return false;
    if (MR_LOAD(stream->type) == MR_STREAM_RAW && stream->id == id)
        return true;
    mr_stream_unref(stream);
    return false;
}

/* Streams that join one capture share its id, so a graph stream is found by its handle. A thread's
 * own address is no handle's. */
static moor_status find_or_add(mr_device *device, mr_stream_type type, void *native, uint64_t id,
                               moor_stream **found)
{
    uintptr_t key = type == MR_STREAM_RAW            ? id
                    : native == MR_NATIVE_PER_THREAD ? (uintptr_t)pthread_self()
                                                     : (uintptr_t)native;
    moor_stream *stream = listed(device, type, key);
    if (stream != NULL && stream->id == id && stream->native == native) {
        *found = mr_stream_ref(stream);
        return MOOR_OK;
    }
    if (stream != NULL)
        unlist(device, stream);
    MR_TRY(new_stream(device, type, native, key, id, &stream));
    moor_status status = type == MR_STREAM_GRAPH ? mr_stream_watch_graph(stream) : MOOR_OK;
    if (status != MOOR_OK) {
        unlist(device, stream);
        mr_stream_unref(stream);
        return status;
    }
    *found = stream;
    return MOOR_OK;
}

moor_status mr_device_raw(mr_device *device, void *native, moor_stream **stream, bool *capturing)
{
    uint64_t id = 0;
    uint64_t capture = 0;
    *capturing = false;
    if (MR_UNLIKELY(!MR_LOAD(device->raw_seen)))
        MR_STORE(device->raw_seen, true);
    MR_TRY(mr_device_open(device));
    MR_TRY(device->backend->ops->stream_identify(device->backend, device->index, native, &id,
                                                 &capture));
    *capturing = capture != 0;
    moor_stream **cached = &device->by_id[id % MR_RAW_SLOTS];
    moor_stream *found = MR_LOAD(*cached);
    if (capture != 0 || !try_ref_raw(found, id)) {
        mr_mutex_lock(&device->lock);
        moor_status status = capture != 0
                                 ? find_or_add(device, MR_STREAM_GRAPH, native, capture, &found)
                                 : find_or_add(device, MR_STREAM_RAW, native, id, &found);
        mr_mutex_unlock(&device->lock);
        MR_TRY(status);
        if (capture == 0)
            MR_STORE(*cached, found);
    }
    mr_stream_catch_up(found);
    *stream = found;
    return MOOR_OK;
}

moor_status mr_device_timeline(mr_device *device, moor_stream **stream)
{
    mr_mutex_lock(&device->lock);
    moor_status status = new_stream(device, MR_STREAM_DEVICE, NULL, 0, 0, stream);
    mr_mutex_unlock(&device->lock);
    return status;
}

moor_status mr_device_attach(mr_device *device, void *native, bool owned, moor_stream **attached)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&device->lock);
    moor_stream *stream = listed(device, MR_STREAM_ATTACHED, (uintptr_t)native);
    if (stream == NULL)
        status = new_stream(device, MR_STREAM_ATTACHED, native, (uintptr_t)native, 0, &stream);
    if (status == MOOR_OK) {
        stream->owned |= owned;
        stream->attachments++;
        decide_asking(stream);
        *attached = stream;
    }
    mr_mutex_unlock(&device->lock);
    return status;
}

static void forget_arenas(moor_stream *stream)
{
    for (size_t slot = 0; slot < MR_ARENA_SLOTS; slot++)
        MR_STORE(stream->arenas[slot], NULL);
}

moor_status mr_device_detach(moor_stream *stream)
{
    mr_device *device = stream->device;
    moor_status status = MOOR_OK;
    mr_mutex_lock(&device->lock);
    if (stream->attachments == 0)
        status = mr_fail(MOOR_ERR_INVALID, "the stream is already detached");
    else if (stream->attachments == 1 && MR_LOAD(stream->capture) != NULL)
        status = mr_fail(MOOR_ERR_BUSY, "the stream is capturing; call moor_capture_end first");
    bool last = status == MOOR_OK && --stream->attachments == 0;
    if (last) {
        device->working--;
        unlist(device, stream);
    }
    mr_mutex_unlock(&device->lock);
    if (!last)
        return status;
    forget_arenas(stream);
    mr_stream_close(stream);
    if (stream->owned)
        status =
            device->backend->ops->stream_destroy(device->backend, device->index, stream->native);
    mr_stream_unref(stream);
    return status;
}

static void count_capture(mr_device *device, int change)
{
    mr_mutex_lock(&device->gate);
    MR_STORE(device->captures, device->captures + (size_t)change);
    __atomic_fetch_add(&device->captures_seen, 1, __ATOMIC_RELEASE);
    mr_mutex_unlock(&device->gate);
}

static moor_status set_capture(moor_stream *stream, moor_pool *pool, moor_pool **previous)
{
    if (stream->type != MR_STREAM_ATTACHED)
        return mr_fail(MOOR_ERR_INVALID, "the stream is detached");
    if (pool != NULL && stream->capture != NULL)
        return mr_fail(MOOR_ERR_BUSY, "a capture is already announced on this stream");
    if (pool == NULL && stream->capture == NULL)
        return mr_fail(MOOR_ERR_INVALID, "no capture is announced on this stream");
    count_capture(stream->device, pool != NULL ? 1 : -1);
    *previous = stream->capture;
    MR_STORE(stream->capture, pool);
    __atomic_fetch_xor(&stream->slow_free, MR_SLOW_FREE_OTHER, __ATOMIC_RELEASE);
    forget_arenas(stream);
    return MOOR_OK;
}

moor_status mr_device_capture(moor_stream *stream, moor_pool *pool, moor_pool **previous)
{
    /* Neither can be fenced during the capture, and the graph may want the pages they freed. */
    if (pool != NULL) {
        moor_stream *legacy = &stream->device->legacy;
        (void)mr_stream_poll(stream, mr_stream_now(stream));
        if (MR_LOAD(stream->device->legacy_used))
            (void)mr_stream_poll(legacy, mr_stream_now(legacy));
    }
    mr_mutex_lock(&stream->lock);
    moor_status status = set_capture(stream, pool, previous);
    mr_mutex_unlock(&stream->lock);
    if (status == MOOR_OK && pool != NULL)
        outlast_syncs(stream->device);
    return status;
}

static void fence_before_capture(mr_device *device)
{
    bool capturing = false;
    for (moor_stream *stream = NULL; (stream = ref_next(device, stream)) != NULL;) {
        /* The legacy stream comes last. */
        bool wanted = stream != &device->legacy || (!capturing && MR_LOAD(device->legacy_used));
        capturing |= !mr_stream_last_fence(stream, wanted);
    }
}

void mr_device_capture_begin(mr_device *device)
{
    mr_mutex_lock(&device->announcing);
    MR_STORE(device->unnamed_captures, device->unnamed_captures + 1);
    if (device->unnamed_captures == 1)
        fence_before_capture(device);
    count_capture(device, 1);
    mr_mutex_unlock(&device->announcing);
    outlast_syncs(device);
}

moor_status mr_device_capture_end(mr_device *device)
{
    mr_mutex_lock(&device->announcing);
    bool announced = device->unnamed_captures != 0;
    if (announced) {
        count_capture(device, -1);
        MR_STORE(device->unnamed_captures, device->unnamed_captures - 1);
    }
    mr_mutex_unlock(&device->announcing);
    if (!announced)
        return mr_fail(MOOR_ERR_INVALID, "no capture is announced on device %d", device->index);
    return MOOR_OK;
}
