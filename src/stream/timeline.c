#include "stream/timeline.h"

#include "base/meta.h"
#include "base/status.h"
#include "stream/device.h"

#include <limits.h>
#include <stdlib.h>

#define EVERY_TICK UINT64_MAX

/* Other threads may keep the legacy stream from ever being idle, but their frees record fences. So
 * a wait for a queried fence looks this often for one that has taken its place. */
#define QUERY_TIMEOUT_MS 20

/* Everything static here runs under the stream's lock. */

static uint64_t last_fenced(const moor_stream *stream)
{
    return stream->fence_count != 0 ? stream->fences[stream->fence_count - 1].tick
                                    : stream->reached;
}

static void swap_fences(moor_stream *stream, size_t a, size_t b)
{
    mr_fence moved = stream->fences[a];
    stream->fences[a] = stream->fences[b];
    stream->fences[b] = moved;
}

static void find_waitable(moor_stream *stream)
{
    size_t i = stream->fence_count;
    while (i > 0 && !stream->fences[i - 1].eager)
        i--;
    MR_STORE(stream->waitable, i > 0 ? stream->fences[i - 1].tick : 0);
}

/* Drops every other fence. The oldest stays, or a stream that is always busy would never be seen
 * to finish anything. */
static void thin_out(moor_stream *stream)
{
    size_t kept = 1;
    for (size_t i = 3; i < MR_FENCES; i += 2)
        swap_fences(stream, kept++, i);
    stream->fence_count = kept;
    find_waitable(stream);
}

static void reach_tick(moor_stream *stream, uint64_t tick)
{
    size_t finished = 0;
    while (finished < stream->fence_count && stream->fences[finished].tick <= tick)
        finished++;
    for (size_t i = finished; i < stream->fence_count; i++)
        swap_fences(stream, i - finished, i);
    stream->fence_count -= finished;
    if (tick > stream->reached)
        MR_STORE(stream->reached, tick);
}

/* Where the next fence goes. It takes the place of a queried one. */
static size_t next_slot(moor_stream *stream)
{
    if (stream->fence_count != 0 && stream->fences[stream->fence_count - 1].queried)
        return stream->fence_count - 1;
    if (stream->fence_count == MR_FENCES)
        thin_out(stream);
    return stream->fence_count;
}

static void set_newest(moor_stream *stream, size_t slot, mr_fence fence)
{
    fence.event = stream->fences[slot].event;
    stream->fences[slot] = fence;
    stream->fence_count = slot + 1;
    find_waitable(stream);
}

static uint64_t end_tick(moor_stream *stream)
{
    return __atomic_fetch_add(&stream->now, 1, __ATOMIC_SEQ_CST);
}

static bool record(moor_stream *stream, bool eager, bool whole_device)
{
    mr_device *device = stream->device;
    mr_backend *backend = device->backend;
    uint64_t tick = end_tick(stream);
    /* Freeing host memory must not create a context on a device that nobody uses. */
    if (!mr_device_started(device)) {
        reach_tick(stream, tick);
        return true;
    }
    if ((whole_device &&
         !(backend->ops->event_record_device != NULL && mr_device_knows_captures(device))) ||
        mr_device_open(device) != MOOR_OK)
        return false;
    size_t slot = next_slot(stream);
    if (stream->fences[slot].event == NULL &&
        backend->ops->event_create(backend, device->index, &stream->fences[slot].event) !=
            MOOR_OK) {
        /* Out of events: the newest one can be moved up to now. */
        if (slot-- == 0)
            return false;
    }
    mr_event event = stream->fences[slot].event;
    moor_status status =
        whole_device ? backend->ops->event_record_device(backend, device->index, event)
                     : backend->ops->event_record(backend, device->index, event, stream->native);
    if (status == MOOR_OK)
        set_newest(stream, slot, (mr_fence){.tick = tick, .eager = eager});
    return status == MOOR_OK;
}

/* For the records that a capture on any other stream forbids. */
static void record_unless_capturing(moor_stream *stream, bool eager)
{
    mr_device *device = stream->device;
    mr_mutex_lock(&device->gate);
    if (device->captures == 0)
        (void)record(stream, eager, stream->type != MR_STREAM_LEGACY);
    mr_mutex_unlock(&device->gate);
}

static bool may_be_capturing(const moor_stream *stream)
{
    return stream->capture != NULL || MR_LOAD(stream->device->unnamed_captures) != 0;
}

bool mr_stream_last_fence(moor_stream *stream, bool wanted)
{
    mr_backend *backend = stream->device->backend;
    bool clear = true;
    if (wanted && stream == &stream->device->legacy)
        (void)mr_stream_poll(stream, mr_stream_now(stream));
    mr_mutex_lock(&stream->lock);
    if (wanted && stream->type == MR_STREAM_ATTACHED) {
        clear = stream->capture == NULL &&
                !backend->ops->stream_capturing(backend, stream->device->index, stream->native);
        if (clear)
            (void)record(stream, false, false);
    }
    mr_mutex_unlock(&stream->lock);
    return clear;
}

void mr_stream_fence(moor_stream *stream, bool given)
{
    mr_mutex_lock(&stream->lock);
    switch (stream->type) {
    case MR_STREAM_ATTACHED:
        if (!may_be_capturing(stream))
            (void)record(stream, true, false);
        break;
    case MR_STREAM_LEGACY:
        if (given && !may_be_capturing(stream))
            (void)record(stream, true, false);
        else
            record_unless_capturing(stream, true);
        break;
    case MR_STREAM_RAW:
        if (given)
            (void)record(stream, true, false);
        else
            MR_STORE(stream->wanted, mr_stream_now(stream));
        break;
    case MR_STREAM_DEVICE:
        if (!stream->withheld)
            record_unless_capturing(stream, true);
        break;
    default:
        break;
    }
    mr_mutex_unlock(&stream->lock);
}

void mr_stream_catch_up(moor_stream *stream)
{
    if (MR_LOAD(stream->wanted) == 0)
        return;
    mr_mutex_lock(&stream->lock);
    if (last_fenced(stream) >= stream->wanted || record(stream, false, false))
        MR_STORE(stream->wanted, 0);
    mr_mutex_unlock(&stream->lock);
}

void mr_stream_close(moor_stream *stream)
{
    mr_mutex_lock(&stream->lock);
    if (!may_be_capturing(stream) && record(stream, false, false) && stream->fence_count != 0) {
        stream->fences[stream->fence_count - 1].tick = EVERY_TICK;
        find_waitable(stream);
    }
    MR_STORE(stream->type, MR_STREAM_CLOSED);
    MR_STORE(stream->asks, false);
    __atomic_fetch_or(&stream->slow_free, MR_SLOW_FREE_OTHER, __ATOMIC_RELEASE);
    mr_mutex_unlock(&stream->lock);
}

static void record_lazy_on_legacy(moor_stream *stream)
{
    mr_device *device = stream->device;
    if (device->backend->legacy == MR_LEGACY_PLAIN || !mr_device_started(device))
        record_unless_capturing(stream, false);
    else if (device->backend->legacy == MR_LEGACY_QUERIED && mr_device_open(device) == MOOR_OK)
        set_newest(stream, next_slot(stream),
                   (mr_fence){.tick = end_tick(stream), .queried = true});
}

static void record_lazy(moor_stream *stream, uint64_t tick)
{
    switch (stream->type) {
    case MR_STREAM_ATTACHED:
        if (!may_be_capturing(stream))
            (void)record(stream, false, false);
        break;
    case MR_STREAM_RAW:
        MR_STORE(stream->wanted, mr_max(stream->wanted, tick));
        break;
    case MR_STREAM_LEGACY:
        record_lazy_on_legacy(stream);
        break;
    case MR_STREAM_CLOSED:
    case MR_STREAM_DEVICE:
        if (!stream->withheld)
            record_unless_capturing(stream, false);
        break;
    case MR_STREAM_GRAPH:
        if (stream->graph != NULL && MR_LOAD(stream->graph->gone))
            reach_tick(stream, EVERY_TICK);
        break;
    case MR_STREAM_IDLE:
        break;
    }
}

/* A capture forbids a query of the legacy stream. If this is true, `ask` must follow. */
static bool may_ask(const moor_stream *stream, mr_fence fence)
{
    return !fence.queried || mr_device_exclude_captures(stream->device, &stream->device->queries);
}

/* MOOR_ERR_BUSY if it has not finished. */
static moor_status ask(const moor_stream *stream, mr_fence fence, unsigned timeout_ms)
{
    mr_device *device = stream->device;
    bool done = false;
    moor_status status = device->backend->ops->event_done(
        device->backend, device->index, fence.queried ? NULL : fence.event, timeout_ms, &done);
    if (fence.queried)
        __atomic_fetch_sub(&device->queries, 1, __ATOMIC_RELEASE);
    return status == MOOR_OK && !done ? MOOR_ERR_BUSY : status;
}

/* A query is dear, so try the two likely answers, all and none, before bisecting. */
static void query(moor_stream *stream)
{
    size_t finished = 0;
    size_t unfinished = stream->fence_count;
    for (unsigned step = 0; finished < unfinished; step++) {
        size_t probe = step == 0 ? unfinished - 1 : step == 1 ? 0 : (finished + unfinished) / 2;
        mr_fence fence = stream->fences[probe];
        if (may_ask(stream, fence) && ask(stream, fence, 0) == MOOR_OK)
            finished = probe + 1;
        else
            unfinished = probe;
    }
    if (finished != 0)
        reach_tick(stream, stream->fences[finished - 1].tick);
}

bool mr_stream_poll(moor_stream *stream, uint64_t tick)
{
    if (mr_stream_reached(stream, tick))
        return true;
    mr_mutex_lock(&stream->lock);
    if (last_fenced(stream) < tick)
        record_lazy(stream, tick);
    query(stream);
    mr_mutex_unlock(&stream->lock);
    return mr_stream_reached(stream, tick);
}

static const mr_fence *first_covering(const moor_stream *stream, uint64_t tick, bool eager)
{
    for (size_t i = 0; i < stream->fence_count; i++) {
        if (stream->fences[i].tick >= tick && (stream->fences[i].eager || !eager))
            return &stream->fences[i];
    }
    return NULL;
}

bool mr_stream_wait(moor_stream *waiter, moor_stream *stream, uint64_t tick, uint64_t *covered)
{
    mr_backend *backend = waiter->device->backend;
    mr_mutex_lock(&stream->lock);
    const mr_fence *fence = stream->reached >= tick ? NULL : first_covering(stream, tick, true);
    *covered = stream->reached;
    if (fence != NULL && backend->ops->stream_wait(backend, waiter->device->index, waiter->native,
                                                   fence->event) == MOOR_OK)
        *covered = fence->tick;
    mr_mutex_unlock(&stream->lock);
    return *covered >= tick;
}

static bool is_barred(const moor_stream *stream, mr_fence fence)
{
    return fence.queried && MR_LOAD(stream->device->captures) != 0;
}

bool mr_stream_fenced(moor_stream *stream, uint64_t tick)
{
    mr_mutex_lock(&stream->lock);
    const mr_fence *fence = first_covering(stream, tick, false);
    bool fenced = stream->reached >= tick || (fence != NULL && !is_barred(stream, *fence));
    mr_mutex_unlock(&stream->lock);
    return fenced;
}

static bool ends_with_the_device(const moor_stream *stream)
{
    return stream->type != MR_STREAM_GRAPH && !stream->withheld;
}

bool mr_stream_needs_sync(moor_stream *stream, uint64_t tick)
{
    for (unsigned tries = 0;; mr_backoff(&tries)) {
        bool coming = MR_LOAD(stream->fences_coming) != 0;
        mr_mutex_lock(&stream->lock);
        bool needs = last_fenced(stream) < tick && ends_with_the_device(stream);
        mr_mutex_unlock(&stream->lock);
        if (!needs || !coming)
            return needs;
    }
}

void mr_stream_before_sync(moor_stream *stream)
{
    mr_mutex_lock(&stream->lock);
    if (stream->type == MR_STREAM_CLOSED)
        stream->syncing = EVERY_TICK;
    else if (ends_with_the_device(stream))
        stream->syncing = end_tick(stream);
    mr_mutex_unlock(&stream->lock);
}

void mr_stream_after_sync(moor_stream *stream)
{
    mr_mutex_lock(&stream->lock);
    reach_tick(stream, stream->syncing);
    mr_mutex_unlock(&stream->lock);
}

moor_status mr_stream_await_all(moor_stream *stream, uint64_t deadline)
{
    mr_mutex_lock(&stream->lock);
    /* A barrier is no worse than the driver's own wait, which follows. */
    if (stream->type == MR_STREAM_LEGACY)
        record_unless_capturing(stream, false);
    else if (stream->type == MR_STREAM_ATTACHED)
        record_lazy(stream, mr_stream_now(stream));
    uint64_t tick = last_fenced(stream);
    mr_mutex_unlock(&stream->lock);
    return mr_stream_await(stream, tick, deadline);
}

moor_status mr_stream_await(moor_stream *stream, uint64_t tick, uint64_t deadline)
{
    for (;;) {
        mr_mutex_lock(&stream->lock);
        const mr_fence *found = first_covering(stream, tick, false);
        mr_fence fence = found != NULL ? *found : (mr_fence){0};
        mr_mutex_unlock(&stream->lock);
        uint64_t now = mr_clock_ms();
        if (mr_stream_reached(stream, tick))
            return MOOR_OK;
        if (found == NULL || now >= deadline)
            return MOOR_ERR_BUSY;
        uint64_t timeout_ms = mr_min(deadline - now, fence.queried ? QUERY_TIMEOUT_MS : UINT_MAX);
        if (!may_ask(stream, fence))
            return MOOR_OK;
        /* The owner's frees need the lock meanwhile. They can only move this event later. */
        moor_status status = ask(stream, fence, (unsigned)timeout_ms);
        if (status == MOOR_OK) {
            mr_mutex_lock(&stream->lock);
            reach_tick(stream, fence.tick);
            mr_mutex_unlock(&stream->lock);
        }
        /* A backend gives up early only on work that cannot finish. */
        if (status != MOOR_ERR_BUSY || !fence.queried || mr_clock_ms() < now + timeout_ms)
            return status;
    }
}

moor_status mr_stream_await_progress(moor_stream *stream, uint64_t tick, unsigned timeout_ms)
{
    for (;;) {
        uint64_t before = MR_LOAD(stream->reached);
        moor_status status = mr_stream_await(stream, tick, mr_clock_ms() + timeout_ms);
        if (status != MOOR_ERR_BUSY)
            return status;
        if (!mr_stream_poll(stream, tick) && MR_LOAD(stream->reached) == before) {
            MR_STORE(stream->stuck, tick);
            return status;
        }
    }
}

bool mr_stream_found_capturing(moor_stream *stream)
{
    mr_backend *backend = stream->device->backend;
    mr_mutex_lock(&stream->lock);
    bool capturing = MR_LOAD(stream->asks) &&
                     backend->ops->stream_capturing(backend, stream->device->index, stream->native);
    mr_mutex_unlock(&stream->lock);
    return capturing;
}

static void drop_token(mr_graph_token *token)
{
    if (token != NULL && __atomic_sub_fetch(&token->owners, 1, __ATOMIC_ACQ_REL) == 0)
        mr_meta_free(token);
}

static void graph_gone(void *user)
{
    mr_graph_token *token = user;
    MR_STORE(token->gone, true);
    drop_token(token);
}

moor_status mr_stream_watch_graph(moor_stream *stream)
{
    mr_backend *backend = stream->device->backend;
    mr_graph_token *token = mr_meta_alloc(sizeof *token);
    if (token == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    token->owners = 2;
    moor_status status = backend->ops->watch_graph(backend, stream->device->index, stream->native,
                                                   graph_gone, token);
    if (status != MOOR_OK) {
        mr_meta_free(token);
        return status;
    }
    MR_STORE(stream->graph, token);
    return MOOR_OK;
}

void mr_stream_reset(moor_stream *stream, mr_stream_type type, void *native)
{
    drop_token(stream->graph);
    MR_STORE(stream->graph, NULL);
    MR_STORE(stream->type, type);
    MR_STORE(stream->slow_free, type == MR_STREAM_RAW ? MR_SLOW_FREE_FENCING : 0);
    MR_STORE(stream->now, 1);
    MR_STORE(stream->reached, type == MR_STREAM_IDLE ? EVERY_TICK : 0);
    MR_STORE(stream->waitable, 0);
    MR_STORE(stream->wanted, 0);
    MR_STORE(stream->stuck, 0);
    MR_STORE(stream->asks, false);
    stream->announces = false;
    stream->syncing = 0;
    stream->native = native;
    MR_STORE(stream->id, 0);
    stream->fence_count = 0;
    stream->withheld = false;
    stream->owned = false;
}

void mr_stream_destroy(moor_stream *stream)
{
    mr_backend *backend = stream->device->backend;
    for (size_t i = 0; i < MR_FENCES; i++) {
        if (stream->fences[i].event != NULL)
            (void)backend->ops->event_destroy(backend, stream->device->index,
                                              stream->fences[i].event);
    }
    if (stream->type == MR_STREAM_ATTACHED && stream->owned)
        (void)backend->ops->stream_destroy(backend, stream->device->index, stream->native);
    drop_token(stream->graph);
}
