/* Streams, events and the watching of graphs. The contract's handles of the default streams are
 * CUDA's own, so handles pass through as they are. */
#include "backend/cuda/driver.h"
#include "backend/vendor.h"

/* The driver counts its ids up from the bottom, and ours come down from the top. */
#define LEGACY_ID(device) (UINT64_MAX - (uint64_t)(device))
#define NAMELESS_CAPTURE UINT64_MAX

/* ---- Streams ---- */

moor_status mr_cuda_stream_create(mr_backend *backend, int device, void **stream)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_stream fresh = NULL;
    if (MR_CUDA_CALL(&scope, cuStreamCreate, &fresh, MR_CU_STREAM_NON_BLOCKING))
        *stream = fresh;
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_stream_destroy(mr_backend *backend, int device, void *stream)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuStreamDestroy_v2, stream);
    return mr_cuda_leave_teardown(&scope);
}

static MR_NOINLINE moor_status identify_in_context(mr_backend *backend, int device, void *stream,
                                                   uint64_t *id, uint64_t *capture)
{
    /* The legacy stream never captures and never changes. Asking about it is not only needless:
     * it fails while a blocking stream captures. */
    if (mr_cuda_is_legacy(stream)) {
        *id = LEGACY_ID(device);
        *capture = 0;
        return MOOR_OK;
    }
    mr_cuda_scope scope = mr_cuda_enter(backend, device);
    mr_cu_capture_status status = MR_CU_STATUS_NONE;
    /* The driver need not name a capture that is already ruined. */
    uint64_t sequence = NAMELESS_CAPTURE;
    unsigned long long unique = 0;
    MR_CUDA_DO(&scope, cuStreamGetCaptureInfo_v2, stream, &status, &sequence, NULL, NULL, NULL);
    if (scope.result == MR_CU_SUCCESS && status != MR_CU_STATUS_NONE) {
        /* cuStreamGetId would ruin the capture. */
        *capture = sequence != 0 ? sequence : NAMELESS_CAPTURE;
    } else if (MR_CUDA_CALL(&scope, cuStreamGetId, stream, &unique)) {
        *id = unique;
        *capture = 0;
    } else if (mr_cuda_ignore(&scope, MR_CU_DEINITIALIZED)) {
        /* For a free from an exit handler. Nothing runs any more, so all streams are alike. */
        *id = UINT64_MAX;
        *capture = 0;
    }
    return mr_cuda_leave(&scope);
}

/* A stream knows its context, so none need be current. */
bool mr_cuda_stream_capturing(mr_backend *backend, int device, void *stream)
{
    (void)device;
    mr_cu_capture_status status = MR_CU_STATUS_NONE;
    return ((mr_cuda *)backend)->api.cuStreamIsCapturing(stream, &status) != MR_CU_SUCCESS ||
           status != MR_CU_STATUS_NONE;
}

moor_status mr_cuda_stream_identify(mr_backend *backend, int device, void *stream, uint64_t *id,
                                    uint64_t *capture)
{
    unsigned long long unique = 0;
    if ((uintptr_t)stream <= (uintptr_t)MR_NATIVE_PER_THREAD ||
        mr_cuda_stream_capturing(backend, device, stream) ||
        ((mr_cuda *)backend)->api.cuStreamGetId(stream, &unique) != MR_CU_SUCCESS)
        return identify_in_context(backend, device, stream, id, capture);
    *id = unique;
    *capture = 0;
    return MOOR_OK;
}

moor_status mr_cuda_stream_sync(mr_backend *backend, int device, void *stream)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (mr_cuda_near_capture(&scope, stream))
        return mr_cuda_leave_busy(&scope, "cuStreamSynchronize");
    MR_CUDA_DO(&scope, cuStreamSynchronize, stream);
    return mr_cuda_leave_teardown(&scope);
}

moor_status mr_cuda_stream_wait(mr_backend *backend, int device, void *stream, mr_event event)
{
    mr_cuda_scope scope = mr_cuda_enter(backend, device);
    if (mr_cuda_near_capture(&scope, stream))
        return mr_cuda_leave_busy(&scope, "cuStreamWaitEvent");
    MR_CUDA_DO(&scope, cuStreamWaitEvent, stream, (mr_cu_event)event, 0);
    return mr_cuda_leave_teardown(&scope);
}

/* ---- Events ---- */

moor_status mr_cuda_event_record(mr_backend *backend, int device, mr_event event, void *stream)
{
    mr_cuda_scope scope = mr_cuda_enter(backend, device);
    if (mr_cuda_near_capture(&scope, stream))
        return mr_cuda_leave_busy(&scope, "cuEventRecord");
    MR_CUDA_DO(&scope, cuEventRecord, (mr_cu_event)event, stream);
    /* Another thread may have begun a capture just then. The record adds nothing to its graph, but
     * a query of the event would ruin it. */
    if (!mr_cuda_is_legacy(stream) && mr_cuda_near_capture(&scope, stream))
        return mr_cuda_leave_busy(&scope, "cuEventRecord");
    return mr_cuda_leave_teardown(&scope);
}

moor_status mr_cuda_event_record_device(mr_backend *backend, int device, mr_event event)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    bool supported = scope.cuda->api.cuCtxRecordEvent != NULL;
    if (supported)
        MR_CUDA_DO(&scope, cuCtxRecordEvent, scope.cuda->devices[device].context,
                   (mr_cu_event)event);
    if (!supported || mr_cuda_ignore(&scope, MR_CU_NOT_SUPPORTED)) {
        MR_TRY(mr_cuda_leave(&scope));
        return mr_fail(MOOR_ERR_UNSUPPORTED, "this driver has no event for a whole device");
    }
    return mr_cuda_leave_teardown(&scope);
}

moor_status mr_cuda_event_create(mr_backend *backend, int device, mr_event *event)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_event fresh = NULL;
    if (MR_CUDA_CALL(&scope, cuEventCreate, &fresh, MR_CU_EVENT_NO_TIMING))
        *event = (mr_event)fresh;
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_event_destroy(mr_backend *backend, int device, mr_event event)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuEventDestroy_v2, (mr_cu_event)event);
    return mr_cuda_leave_teardown(&scope);
}

static void query(mr_cuda_scope *scope, mr_event event)
{
    if (event != NULL)
        MR_CUDA_DO(scope, cuEventQuery, (mr_cu_event)event);
    else if (mr_cuda_near_capture(scope, MR_NATIVE_LEGACY))
        scope->result = MR_CU_NOT_READY;
    else
        MR_CUDA_DO(scope, cuStreamQuery, MR_NATIVE_LEGACY);
}

moor_status mr_cuda_event_done(mr_backend *backend, int device, mr_event event, unsigned timeout_ms,
                               bool *done)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_timeout timeout = {.ms = timeout_ms};
    bool running;
    do {
        query(&scope, event);
        running = mr_cuda_ignore(&scope, MR_CU_NOT_READY);
    } while (running && mr_nap(&timeout));
    /* Once the driver has shut down, nothing is running. */
    MR_TRY(mr_cuda_leave_teardown(&scope));
    *done = !running;
    return MOOR_OK;
}

/* ---- Graphs ---- */

/* Takes the blank `watch`. A failure of the driver's is left in the scope. */
static void attach_watch(mr_cuda_scope *scope, mr_cu_graph graph, mr_watch *watch, mr_watch wanted)
{
    mr_cu_user_object object = NULL;
    if (!MR_CUDA_CALL(scope, cuUserObjectCreate, &object, watch, mr_watch_end, 1,
                      MR_CU_OBJECT_NO_SYNC)) {
        mr_watch_end(watch);
        return;
    }
    /* Our own reference keeps the watch alive until it is filled in. */
    if (MR_CUDA_CALL(scope, cuGraphRetainUserObject, graph, object, 1, 0))
        *watch = wanted;
    (void)scope->cuda->api.cuUserObjectRelease(object, 1);
}

moor_status mr_cuda_watch_graph(mr_backend *backend, int device, void *stream, void (*gone)(void *),
                                void *user)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_capture_status state = MR_CU_STATUS_NONE;
    mr_cu_graph graph = NULL;
    uint64_t sequence;
    mr_watch *watch = NULL;
    MR_CUDA_DO(&scope, cuStreamGetCaptureInfo_v2, stream, &state, &sequence, &graph, NULL, NULL);
    (void)mr_cuda_ignore(&scope, MR_CU_CAPTURE_IMPLICIT);
    moor_status status =
        mr_watch_begin(state != MR_CU_STATUS_NONE, state != MR_CU_STATUS_ACTIVE, &watch);
    if (status == MOOR_OK)
        attach_watch(&scope, graph, watch, (mr_watch){gone, user});
    MR_TRY(mr_cuda_leave(&scope));
    return status;
}
