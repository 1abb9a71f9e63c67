#include "heap/wait.h"

#include "base/rover.h"
#include "base/status.h"
#include "heap/pending.h"

/* The default slack: this much, or this share of the heap if that is more. */
#define LEAST_SLACK (128 * MR_MIB)
#define SLACK_SHARE 32

/* How long the host waits for a stream to finish any fence, before the heap grows instead. A stream
 * that is merely busy must not pass for stuck, or each stream would get a working set of its own.
 */
#define FENCE_TIMEOUT_MS 500

/* And for the known streams, before a free waits for the whole device. */
#define SYNC_TIMEOUT_MS 1000

static size_t default_slack(const mr_heap *heap)
{
    return mr_max(LEAST_SLACK, MR_LOAD(heap->pool.reserved) / SLACK_SHARE);
}

size_t mr_heap_slack(const mr_heap *heap)
{
    size_t slack = MR_LOAD(heap->allocator->settings.slack);
    return slack != 0 ? slack : default_slack(heap);
}

mr_wait_mode mr_wait_mode_of(const mr_heap *heap)
{
    size_t slack = MR_LOAD(heap->allocator->settings.slack);
    if (slack == MOOR_SLACK_NEVER_WAIT)
        return MR_NO_WAIT;
    return slack != 0 ? MR_STREAM_WAITS : MR_HOST_WAITS;
}

void mr_awaited_add(mr_awaited *awaited, mr_sync_point point)
{
    if (mr_stream_reached(point.stream, point.tick))
        return;
    size_t i = 0;
    while (i < awaited->count && awaited->points[i].stream != point.stream)
        i++;
    if (i < awaited->count)
        awaited->points[i].tick = mr_max(awaited->points[i].tick, point.tick);
    else if (i < MR_AWAITED_MAX)
        awaited->points[awaited->count++] = point;
}

bool mr_heap_poll(mr_heap *heap, mr_sync_point point)
{
    bool reached = mr_stream_poll(point.stream, point.tick);
    mr_awaited_add(&heap->awaited, point);
    return reached;
}

bool mr_request_wait(mr_request *request, mr_sync_point point, uint64_t *covered)
{
    *covered = point.tick;
    if (point.stream == request->stream || mr_stream_reached(point.stream, point.tick))
        return true;
    if (!mr_stream_wait(request->stream, point.stream, point.tick, covered))
        return false;
    mr_count(&request->pool->heap->stream_waits);
    return true;
}

bool mr_request_may_await(const mr_request *request, mr_sync_point point)
{
    return request->waits == MR_HOST_WAITS && request->effort == MR_EASY &&
           point.stream != request->stream && !mr_stream_stuck(point.stream) &&
           mr_stream_fenced(point.stream, point.tick);
}

moor_status mr_request_await(mr_request *request, mr_sync_point point)
{
    request->awaits = (mr_sync_point){mr_stream_ref(point.stream), point.tick};
    return MR_RETRY;
}

moor_status mr_request_await_own(mr_request *request, moor_status status)
{
    const mr_awaited *awaited = &request->pool->heap->awaited;
    if (request->waits != MR_HOST_WAITS || mr_stream_stuck(request->stream))
        return status;
    for (const mr_sync_point *point = awaited->points; point != awaited->points + awaited->count;
         point++) {
        if (point->stream == request->stream && mr_stream_fenced(point->stream, point->tick))
            return mr_request_await(request, *point);
    }
    return status;
}

moor_status mr_request_finish_awaiting(mr_request *request)
{
    mr_sync_point point = request->awaits;
    if (request->wants_to_map) {
        request->wants_to_map = false;
        request->may_map = true;
        return mr_heap_await_mapping(request->pool->heap);
    }
    if (point.stream == NULL)
        return MOOR_OK;
    request->awaits.stream = NULL;
    mr_count(&request->pool->heap->host_waits);
    moor_status status = mr_stream_await_progress(point.stream, point.tick, FENCE_TIMEOUT_MS);
    mr_stream_unref(point.stream);
    return status == MOOR_ERR_DRIVER ? status : MOOR_OK;
}

static mr_wait_result result_of(moor_status status)
{
    if (status == MOOR_ERR_DRIVER)
        return MR_WAIT_FAILED;
    return status == MOOR_OK ? MR_WAITED : MR_TIMED_OUT;
}

/* Takes a bit for each device. */
static mr_wait_result sync_devices(mr_heap *heap, uint64_t devices, uint64_t deadline)
{
    mr_wait_result result = MR_NOTHING_AWAITED;
    for (; devices != 0; devices &= devices - 1) {
        mr_device *device = &heap->allocator->devices[mr_lowest_bit(devices)];
        if (MR_LOAD(device->captures) != 0)
            continue;
        mr_count(&heap->host_waits);
        moor_status status = mr_device_await_known(device, deadline);
        /* A capture stands in the way of the second wait, which is no reason to wait longer. */
        if (status == MOOR_OK && (status = mr_device_sync(device)) == MOOR_ERR_BUSY)
            continue;
        result = mr_max(result, result_of(status));
    }
    return result;
}

mr_wait_result mr_awaited_unlock_and_wait(mr_heap *heap, unsigned timeout_ms, mr_sync_when when)
{
    /* The block that a sync point was listed for may be gone, and its reference with it. */
    mr_awaited awaited = {0};
    for (size_t i = 0; i < heap->awaited.count; i++) {
        if (mr_stream_try_ref(heap->awaited.points[i].stream))
            awaited.points[awaited.count++] = heap->awaited.points[i];
    }
    mr_mutex_unlock(&heap->lock);

    mr_wait_result result = MR_NOTHING_AWAITED;
    uint64_t deadline = mr_clock_ms() + timeout_ms;
    uint64_t unfenced = 0;
    for (size_t i = 0; i < awaited.count; i++) {
        mr_sync_point point = awaited.points[i];
        if (mr_stream_needs_sync(point.stream, point.tick)) {
            unfenced |= (uint64_t)1 << point.stream->device->index;
        } else if (result != MR_WAIT_FAILED && mr_stream_fenced(point.stream, point.tick)) {
            if (!mr_stream_reached(point.stream, point.tick))
                mr_count(&heap->host_waits);
            result = mr_max(result, result_of(mr_stream_await(point.stream, point.tick, deadline)));
        }
        mr_stream_unref(point.stream);
    }
    if (when != MR_SYNC_NEVER &&
        result <= (when == MR_SYNC_ALWAYS ? MR_WAITED : MR_NOTHING_AWAITED))
        result = mr_max(result, sync_devices(heap, unfenced, deadline));
    return result;
}

moor_status mr_heap_await_mapping(mr_heap *heap)
{
    if (!mr_mapping_waits(heap))
        return MOOR_OK;
    uint64_t deadline = mr_clock_ms() + MR_TIMEOUT_MS;
    mr_wait_result waited = heap->device->props.unmap_waits
                                ? sync_devices(heap, MR_LOAD(heap->access), deadline)
                                : result_of(mr_stream_await_all(&heap->device->legacy, deadline));
    if (waited == MR_TIMED_OUT)
        return mr_fail(MOOR_ERR_BUSY,
                       "this driver maps only after queued work, which does not finish");
    return waited == MR_WAIT_FAILED ? MOOR_ERR_DRIVER : MOOR_OK;
}

static size_t allowed_unfenced(const mr_heap *heap)
{
    return mr_max(default_slack(heap), MR_LOAD(heap->unfenced.allowed));
}

static size_t unfenced_in(mr_arena *arena)
{
    const moor_pool *pool = arena->table.pool;
    mr_arena_lock(arena);
    mr_sync_point last = {arena->stream, arena->last_tick};
    size_t cached = mr_arena_held(arena) - arena->rounded;
    mr_arena_unlock(arena);
    bool unfenced = (mr_pool_is_private(pool) && mr_stream_needs_sync(pool->graphs, pool->seal)) ||
                    (MR_LOAD(last.stream->type) == MR_STREAM_RAW &&
                     mr_stream_needs_sync(last.stream, last.tick));
    return unfenced ? mr_max(cached, MR_LEAST_UNFENCED_ARENA) : 0;
}

/* If more than is allowed lies behind work that no fence covers, a bit for each of its devices. */
static uint64_t count_unfenced(mr_heap *heap)
{
    uint64_t devices = 0;
    size_t bytes = mr_pending_unfenced(heap, &devices);
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        size_t more = unfenced_in(arena);
        devices |= more != 0 ? (uint64_t)1 << heap->device->index : 0;
        bytes += more;
    }
    MR_STORE(heap->unfenced.bytes, bytes);
    return bytes > allowed_unfenced(heap) ? devices : 0;
}

void mr_heap_note_unfenced(mr_heap *heap)
{
    /* The count visits every arena. */
    size_t harmless = heap->arena_count > MR_FEW ? allowed_unfenced(heap) : 0;
    if (!heap->unfenced.missed && MR_LOAD(heap->unfenced.bytes) > harmless)
        MR_STORE(heap->unfenced.missed, count_unfenced(heap) != 0);
}

void mr_heap_left_unfenced(mr_heap *heap, size_t bytes)
{
    if (__atomic_add_fetch(&heap->unfenced.bytes, bytes, __ATOMIC_RELAXED) <=
            allowed_unfenced(heap) ||
        !MR_LOAD(heap->unfenced.missed) || mr_wait_mode_of(heap) == MR_NO_WAIT)
        return;
    mr_mutex_lock(&heap->lock);
    uint64_t devices = count_unfenced(heap);
    mr_mutex_unlock(&heap->lock);
    mr_wait_result waited = sync_devices(heap, devices, mr_clock_ms() + SYNC_TIMEOUT_MS);
    /* Doubling keeps down the cost of work that is stuck at every try. */
    if (waited == MR_WAITED)
        MR_STORE(heap->unfenced.bytes, 0);
    if (devices != 0)
        MR_STORE(heap->unfenced.allowed, 2 * MR_LOAD(heap->unfenced.bytes));
}
