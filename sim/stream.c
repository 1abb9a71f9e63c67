/* Stream handles, the default streams, and events. An event is the clock of its last record. */
#include "sim/model.h"

#include <stdlib.h>

typedef struct event {
    int device;
    mr_sim_clock clock;
} event;

/* ---- Streams ---- */

moor_status mr_sim_stream_open(mr_sim *sim, int device, bool blocking, bool ours, void **stream)
{
    MR_TRY(mr_sim_valid_device(sim, device, "stream_create"));
    mr_sim_queue *queue = mr_sim_queue_new(sim, device);
    if (queue == NULL)
        return mr_sim_no_memory();
    uint64_t handle = mr_sim_table_add(sim, &sim->streams, queue);
    if (handle == 0) {
        mr_sim_queue_retire(sim, queue);
        return mr_sim_no_memory();
    }
    queue->blocking = blocking && !sim->options.one_default_stream;
    queue->ours = ours;
    sim->our_streams += ours;
    *stream = (void *)(uintptr_t)handle;
    return MOOR_OK;
}

static bool is_legacy(const void *stream)
{
    return stream == NULL || stream == MR_NATIVE_LEGACY;
}

moor_status mr_sim_stream_close(mr_sim *sim, int device, void *stream)
{
    mr_sim_queue *queue;
    if (is_legacy(stream) || stream == MR_NATIVE_PER_THREAD)
        return mr_sim_refuse(sim, MR_SIM_RULE, "stream_destroy of a default stream");
    MR_TRY(mr_sim_stream_find(sim, device, stream, "stream_destroy", &queue));
    MR_TRY(mr_sim_disturb_queue(sim, queue, "stream_destroy"));
    if (sim->options.destroy_waits)
        MR_TRY(mr_sim_block_on(sim, &queue->clock, "stream_destroy"));
    mr_sim_table_remove(&sim->streams, (uintptr_t)stream);
    sim->our_streams -= queue->ours;
    mr_sim_queue_retire(sim, queue);
    return MOOR_OK;
}

static mr_sim_queue *legacy_queue(mr_sim *sim, int device)
{
    if (sim->devices[device].legacy == NULL)
        sim->devices[device].legacy = mr_sim_queue_new(sim, device);
    return sim->devices[device].legacy;
}

/* A thread is known by a serial, since a new thread may inherit the pthread_t of one that ended. */
static mr_sim_queue *thread_queue(mr_sim *sim, int device)
{
    uint64_t thread = (uintptr_t)pthread_getspecific(sim->thread_key);
    if (thread == 0) {
        thread = ++sim->serial;
        if (pthread_setspecific(sim->thread_key, (void *)(uintptr_t)thread) != 0)
            return NULL;
    }
    for (size_t i = 0; i < sim->queues.count; i++) {
        mr_sim_queue *queue = sim->queues.items[i];
        if (queue->thread == thread && queue->device == device)
            return queue;
    }
    mr_sim_queue *queue = mr_sim_queue_new(sim, device);
    if (queue != NULL) {
        queue->thread = thread;
        queue->blocking = true;
    }
    return queue;
}

moor_status mr_sim_stream_find(mr_sim *sim, int device, void *stream, const char *call,
                               mr_sim_queue **queue)
{
    MR_TRY(mr_sim_valid_device(sim, device, call));
    if (is_legacy(stream) || stream == MR_NATIVE_PER_THREAD) {
        bool shared = is_legacy(stream) || sim->options.one_default_stream;
        *queue = shared ? legacy_queue(sim, device) : thread_queue(sim, device);
        return *queue != NULL ? MOOR_OK : mr_sim_no_memory();
    }
    *queue = mr_sim_table_get(&sim->streams, (uintptr_t)stream);
    if (*queue == NULL)
        return mr_sim_refuse(sim, MR_SIM_DEAD_HANDLE, "%s on %p, which is no live stream", call,
                             stream);
    if ((*queue)->device != device)
        return mr_sim_refuse(sim, MR_SIM_RULE, "%s for device %d on a stream of device %d", call,
                             device, (*queue)->device);
    return MOOR_OK;
}

void mr_sim_stream_prepare(mr_sim *sim, mr_sim_queue *queue)
{
    mr_sim_queue *legacy = sim->devices[queue->device].legacy;
    if (queue->blocking && legacy != NULL)
        mr_sim_enqueue_wait(sim, queue, &legacy->clock);
    if (queue != legacy)
        return;
    for (size_t i = 0; i < sim->queues.count; i++) {
        const mr_sim_queue *other = sim->queues.items[i];
        if (other->blocking && other->device == queue->device)
            mr_sim_enqueue_wait(sim, queue, &other->clock);
    }
}

moor_status mr_sim_stream_identify(mr_sim *sim, int device, void *stream, uint64_t *id,
                                   uint64_t *capture)
{
    mr_sim_queue *queue;
    MR_TRY(mr_sim_stream_find(sim, device, stream, "stream_identify", &queue));
    *capture = queue->capture != NULL ? mr_sim_capture_id(queue->capture) : 0;
    if (*capture == 0)
        *id = queue->id;
    return MOOR_OK;
}

static moor_status find_uncaptured(mr_sim *sim, int device, void *stream, const char *call,
                                   mr_sim_queue **queue)
{
    MR_TRY(mr_sim_stream_find(sim, device, stream, call, queue));
    if (mr_sim_capture_near(sim, *queue) != NULL)
        return mr_fail(MOOR_ERR_BUSY, "sim: %s would disturb a graph capture", call);
    return MOOR_OK;
}

moor_status mr_sim_stream_sync(mr_sim *sim, int device, void *stream)
{
    mr_sim_queue *queue;
    sim->counters.host_waits++;
    MR_TRY(find_uncaptured(sim, device, stream, "stream_sync", &queue));
    mr_sim_stream_prepare(sim, queue);
    return mr_sim_block_on(sim, &queue->clock, "stream_sync");
}

/* ---- Whole devices ---- */

static void add_device_work(mr_sim *sim, int device, mr_sim_clock *clock)
{
    for (size_t i = 0; i < sim->queues.count; i++) {
        const mr_sim_queue *queue = sim->queues.items[i];
        if (device == MR_SIM_ALL_DEVICES || queue->device == device)
            mr_sim_clock_join(sim, clock, &queue->clock);
    }
}

moor_status mr_sim_block_on(mr_sim *sim, const mr_sim_clock *clock, const char *call)
{
    if (!mr_sim_await(sim, clock))
        return mr_sim_refuse(sim, MR_SIM_DEADLOCK, "%s would wait for ever for stalled work", call);
    return MOOR_OK;
}

moor_status mr_sim_await_device(mr_sim *sim, int device, const char *call)
{
    mr_sim_clock all = {0};
    add_device_work(sim, device, &all);
    moor_status status = mr_sim_block_on(sim, &all, call);
    mr_sim_clock_free(&all);
    return status;
}

moor_status mr_sim_drain(mr_sim *sim, int device, const char *call)
{
    MR_TRY(mr_sim_disturb_device(sim, device, call));
    return mr_sim_await_device(sim, device, call);
}

bool mr_sim_hurry_device(mr_sim *sim, int device)
{
    mr_sim_clock all = {0};
    add_device_work(sim, device, &all);
    bool finished = mr_sim_hurry(sim, &all);
    mr_sim_clock_free(&all);
    return finished;
}

/* ---- Events ---- */

static void drop_event(mr_sim *sim, void *object)
{
    (void)sim;
    mr_sim_clock_free(&((event *)object)->clock);
    free(object);
}

static moor_status find_event(mr_sim *sim, int device, mr_event handle, const char *call,
                              event **found)
{
    *found = mr_sim_table_get(&sim->events, (uintptr_t)handle);
    if (*found == NULL)
        return mr_sim_refuse(sim, MR_SIM_DEAD_HANDLE, "%s of %p, which is no live event", call,
                             (void *)handle);
    if (device != MR_SIM_ALL_DEVICES && (*found)->device != device)
        return mr_sim_refuse(sim, MR_SIM_RULE, "%s on device %d of an event of device %d", call,
                             device, (*found)->device);
    return MOOR_OK;
}

moor_status mr_sim_event_create(mr_sim *sim, int device, mr_event *handle)
{
    event *fresh = mr_sim_new(sim, sizeof *fresh);
    uint64_t number = fresh != NULL ? mr_sim_table_add(sim, &sim->events, fresh) : 0;
    if (number == 0) {
        free(fresh);
        return mr_sim_no_memory();
    }
    fresh->device = device;
    *handle = (mr_event)(uintptr_t)number;
    return MOOR_OK;
}

moor_status mr_sim_event_destroy(mr_sim *sim, int device, mr_event handle)
{
    event *found;
    MR_TRY(find_event(sim, device, handle, "event_destroy", &found));
    mr_sim_table_remove(&sim->events, (uintptr_t)handle);
    drop_event(sim, found);
    return MOOR_OK;
}

moor_status mr_sim_event_record(mr_sim *sim, int device, mr_event handle, void *stream)
{
    event *found;
    mr_sim_queue *queue;
    MR_TRY(find_event(sim, device, handle, "event_record", &found));
    MR_TRY(find_uncaptured(sim, device, stream, "event_record", &queue));
    mr_sim_stream_prepare(sim, queue);
    found->clock.count = 0;
    mr_sim_clock_join(sim, &found->clock, &queue->clock);
    return MOOR_OK;
}

moor_status mr_sim_event_record_device(mr_sim *sim, int device, mr_event handle)
{
    event *found;
    MR_TRY(find_event(sim, device, handle, "event_record_device", &found));
    MR_TRY(mr_sim_disturb_device(sim, device, "event_record_device"));
    found->clock.count = 0;
    add_device_work(sim, device, &found->clock);
    return MOOR_OK;
}

static bool is_done(mr_sim *sim, const mr_sim_clock *clock, bool waits)
{
    sim->counters.host_waits += waits;
    return waits ? mr_sim_await(sim, clock) : mr_sim_poll(sim, clock);
}

/* The legacy stream is idle only if the blocking streams are too. */
static moor_status legacy_done(mr_sim *sim, int device, bool waits, bool *done)
{
    mr_sim_queue *legacy;
    mr_sim_clock work = {0};
    MR_TRY(mr_sim_stream_find(sim, device, NULL, "event_done", &legacy));
    for (size_t i = 0; i < sim->queues.count; i++) {
        const mr_sim_queue *queue = sim->queues.items[i];
        if (queue == legacy || (queue->blocking && queue->device == device))
            mr_sim_clock_join(sim, &work, &queue->clock);
    }
    *done = mr_sim_capture_near(sim, legacy) == NULL && is_done(sim, &work, waits);
    mr_sim_clock_free(&work);
    return MOOR_OK;
}

moor_status mr_sim_event_done(mr_sim *sim, int device, mr_event handle, bool waits, bool *done)
{
    event *found;
    if (handle == NULL)
        return legacy_done(sim, device, waits, done);
    MR_TRY(find_event(sim, device, handle, "event_done", &found));
    *done = is_done(sim, &found->clock, waits);
    return MOOR_OK;
}

moor_status mr_sim_stream_wait(mr_sim *sim, int device, void *stream, mr_event handle)
{
    event *found;
    mr_sim_queue *queue;
    MR_TRY(find_event(sim, MR_SIM_ALL_DEVICES, handle, "stream_wait", &found));
    MR_TRY(find_uncaptured(sim, device, stream, "stream_wait", &queue));
    mr_sim_stream_prepare(sim, queue);
    mr_sim_enqueue_wait(sim, queue, &found->clock);
    sim->counters.stream_waits++;
    return MOOR_OK;
}

void mr_sim_streams_destroy(mr_sim *sim)
{
    mr_sim_table_destroy(sim, &sim->events, drop_event);
    mr_sim_table_destroy(sim, &sim->streams, NULL);
}
