/* Events. One of HIP's keeps a bare pointer to the stream that last recorded it, and judges by what
 * that stream does now. Our events outlive streams, and are polled while those capture. */
#include "backend/hip/runtime.h"
#include "base/meta.h"

struct mr_native_event {
    mr_hip_event handle;
    /* Otherwise it is done. One thread may poll while another records, so this uses MR_LOAD and
     * MR_STORE. A record and a stream's wait never run at once. */
    bool recorded;
    mr_hip_stream stream;
    uint64_t thread; /* that recorded it */
};

/* From ROCm 6.2 on, hipEventQuery reads that stream though it be destroyed, and ruins a capture
 * that it has begun since. Timing an event against itself answers the same and does neither. */
static bool asks_by_timing(const mr_hip *hip)
{
    return mr_hip_since(hip, 6, 2);
}

static bool is_running(mr_hip_scope *scope, mr_event event)
{
    float ms;
    if (!MR_LOAD(event->recorded))
        return false;
    if (asks_by_timing(scope->hip))
        MR_HIP_DO(scope, hipEventElapsedTime, &ms, event->handle, event->handle);
    else
        MR_HIP_DO(scope, hipEventQuery, event->handle);
    return mr_hip_ignore(scope, MR_HIP_NOT_READY);
}

moor_status mr_hip_event_create(mr_backend *backend, int device, mr_event *event)
{
    mr_event fresh = mr_meta_alloc(sizeof *fresh);
    if (fresh == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    if (MR_HIP_CALL(&scope, hipEventCreateWithFlags, &fresh->handle,
                    asks_by_timing(scope.hip) ? 0 : MR_HIP_EVENT_NO_TIMING))
        *event = fresh;
    else
        mr_meta_free(fresh);
    return mr_hip_leave(&scope);
}

moor_status mr_hip_event_destroy(mr_backend *backend, int device, mr_event event)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    MR_HIP_DO(&scope, hipEventDestroy, event->handle);
    mr_meta_free(event);
    return mr_hip_leave_teardown(&scope);
}

moor_status mr_hip_event_record(mr_backend *backend, int device, mr_event event, void *stream)
{
    mr_hip_scope scope = mr_hip_enter(backend, device);
    mr_hip_stream handle = mr_hip_stream_of(stream);
    if (mr_hip_near_capture(&scope, handle))
        return mr_hip_leave_busy(&scope, "hipEventRecord");
    if (MR_HIP_CALL(&scope, hipEventRecord, event->handle, handle)) {
        event->stream = handle;
        event->thread = mr_hip_thread();
        MR_STORE(event->recorded, true);
    }
    return mr_hip_leave_teardown(&scope);
}

moor_status mr_hip_event_done(mr_backend *backend, int device, mr_event event, unsigned timeout_ms,
                              bool *done)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    mr_timeout timeout = {.ms = timeout_ms};
    bool running = is_running(&scope, event);
    while (running && mr_nap(&timeout))
        running = is_running(&scope, event);
    MR_TRY(mr_hip_leave_teardown(&scope));
    *done = !running;
    return MOOR_OK;
}

/* Another thread's default stream has no handle to ask about, and ends with that thread. */
static bool stream_is_there(mr_hip_scope *scope, mr_event event)
{
    int device;
    if ((void *)event->stream == MR_NATIVE_PER_THREAD)
        return event->thread == mr_hip_thread();
    if (event->stream != NULL && scope->hip->api.hipStreamGetDevice != NULL)
        MR_HIP_DO(scope, hipStreamGetDevice, event->stream, &device);
    return !mr_hip_ignore(scope, MR_HIP_DESTROYED);
}

/* Once the destruction of the event's stream has begun, though its work still runs, the runtime
 * skips the wait and reports success. It also refuses while that stream captures. */
static bool queue_wait(mr_hip_scope *scope, mr_hip_stream stream, mr_event event)
{
    MR_HIP_DO(scope, hipStreamWaitEvent, stream, event->handle, 0);
    return !mr_hip_ignore(scope, MR_HIP_CAPTURE_ISOLATION) && stream_is_there(scope, event);
}

/* An event that is done must not reach the runtime: its stream may have been freed, and before
 * ROCm 6.2 the wait reads that. */
moor_status mr_hip_stream_wait(mr_backend *backend, int device, void *stream, mr_event event)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    if (mr_hip_near_capture(&scope, mr_hip_stream_of(stream)))
        return mr_hip_leave_busy(&scope, "hipStreamWaitEvent");
    bool behind = !is_running(&scope, event) ||
                  queue_wait(&scope, mr_hip_stream_of(stream), event) || !is_running(&scope, event);
    MR_TRY(mr_hip_leave_teardown(&scope));
    return behind ? MOOR_OK
                  : mr_fail(MOOR_ERR_BUSY,
                            "HIP cannot wait for a stream that is capturing or may be gone");
}
