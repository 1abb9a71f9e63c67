/* Streams, and the watching of graphs. */
#include "backend/hip/runtime.h"
#include "base/meta.h"

/* Above every id that comes from the runtime or from a handle. Thread 0 is the legacy stream. */
#define DEFAULT_STREAM_ID(thread, device)                                                          \
    (UINT64_MAX - (thread)*MR_MAX_DEVICES - (uint64_t)(device))
#define NAMELESS_CAPTURE UINT64_MAX

uint64_t mr_hip_thread(void)
{
    static atomic_ullong threads;
    static _Thread_local uint64_t own;
    if (own == 0)
        own = ++threads;
    return own;
}

moor_status mr_hip_stream_create(mr_backend *backend, int device, void **stream)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    mr_hip_stream fresh = NULL;
    if (MR_HIP_CALL(&scope, hipStreamCreateWithFlags, &fresh, MR_HIP_STREAM_NON_BLOCKING))
        *stream = fresh;
    return mr_hip_leave(&scope);
}

/* The runtime waits for the stream's work. */
moor_status mr_hip_stream_destroy(mr_backend *backend, int device, void *stream)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    MR_HIP_DO(&scope, hipStreamDestroy, stream);
    return mr_hip_leave_teardown(&scope);
}

/* Streams have ids only from ROCm 7.1 on. Until then the handle will do: it comes back only after
 * hipStreamDestroy has waited, so a new stream is in order behind the old one's work. Handles are
 * aligned, and callers spread ids by their low bits. */
static uint64_t id_of(mr_hip_scope *scope, int device, void *stream)
{
    uintptr_t handle = (uintptr_t)stream;
    unsigned long long id = 0;
    if (stream == MR_NATIVE_PER_THREAD)
        return DEFAULT_STREAM_ID(mr_hip_thread(), device);
    if (scope->hip->api.hipStreamGetId == NULL)
        return handle ^ handle >> 4 ^ handle >> 12;
    MR_HIP_DO(scope, hipStreamGetId, stream, &id);
    return id + 1;
}

moor_status mr_hip_stream_identify(mr_backend *backend, int device, void *stream, uint64_t *id,
                                   uint64_t *capture)
{
    /* The legacy stream never captures, and asking about it fails while a blocking one does. */
    if (mr_hip_stream_of(stream) == NULL) {
        *id = DEFAULT_STREAM_ID(0, device);
        *capture = 0;
        return MOOR_OK;
    }
    /* Any other handle knows its device. */
    mr_hip_scope scope =
        stream == MR_NATIVE_PER_THREAD ? mr_hip_enter(backend, device) : mr_hip_begin(backend);
    mr_hip_capture_status status = MR_HIP_STATUS_NONE;
    unsigned long long sequence = 0; /* a ruined capture is not named */
    MR_HIP_DO(&scope, hipStreamGetCaptureInfo_v2, stream, &status, &sequence, NULL, NULL, NULL);
    uint64_t found = status == MR_HIP_STATUS_NONE ? id_of(&scope, device, stream) : 0;
    /* For a free from an exit handler, to which all streams are alike. */
    if (mr_hip_ignore(&scope, MR_HIP_DEINITIALIZED))
        found = UINT64_MAX;
    MR_TRY(mr_hip_leave(&scope));
    *capture = found != 0 ? 0 : sequence != 0 ? sequence : NAMELESS_CAPTURE;
    if (found != 0)
        *id = found;
    return MOOR_OK;
}

moor_status mr_hip_stream_sync(mr_backend *backend, int device, void *stream)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    if (mr_hip_near_capture(&scope, mr_hip_stream_of(stream)))
        return mr_hip_leave_busy(&scope, "hipStreamSynchronize");
    MR_HIP_DO(&scope, hipStreamSynchronize, mr_hip_stream_of(stream));
    return mr_hip_leave_teardown(&scope);
}

/* ---- Graphs ---- */

/* Takes the blank `watch`. A failure of the runtime's is left in the scope. */
static void give_to_graph(mr_hip_scope *scope, mr_hip_graph graph, mr_watch *watch, mr_watch wanted)
{
    mr_hip_user_object object = NULL;
    if (!MR_HIP_CALL(scope, hipUserObjectCreate, &object, watch, mr_watch_end, 1,
                     MR_HIP_OBJECT_NO_SYNC)) {
        mr_watch_end(watch);
        return;
    }
    if (MR_HIP_CALL(scope, hipGraphRetainUserObject, graph, object, 1, 0))
        *watch = wanted;
    (void)scope->hip->api.hipUserObjectRelease(object, 1);
}

/* Before ROCm 6.4 a user object may end while an executable graph, or a launch of one, lives on.
 * So the graph counts as alive until the backend closes. Takes the blank `watch`. */
static moor_status keep_until_close(mr_hip *hip, mr_watch *watch, mr_watch wanted)
{
    (void)pthread_mutex_lock(&hip->lists);
    moor_status status = mr_vector_push(&hip->watches, watch);
    (void)pthread_mutex_unlock(&hip->lists);
    if (status == MOOR_OK)
        *watch = wanted;
    else
        mr_watch_end(watch);
    return status;
}

moor_status mr_hip_watch_graph(mr_backend *backend, int device, void *stream, void (*gone)(void *),
                               void *user)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    mr_hip_capture_status state = MR_HIP_STATUS_NONE;
    mr_hip_graph graph = NULL;
    unsigned long long sequence;
    mr_watch *watch = NULL;
    if (mr_hip_stream_of(stream) != NULL)
        MR_HIP_DO(&scope, hipStreamGetCaptureInfo_v2, stream, &state, &sequence, &graph, NULL,
                  NULL);
    moor_status status =
        mr_watch_begin(state != MR_HIP_STATUS_NONE, state == MR_HIP_STATUS_INVALIDATED, &watch);
    if (status == MOOR_OK && mr_hip_since(scope.hip, 6, 4))
        give_to_graph(&scope, graph, watch, (mr_watch){gone, user});
    else if (status == MOOR_OK)
        status = keep_until_close((mr_hip *)backend, watch, (mr_watch){gone, user});
    MR_TRY(mr_hip_leave(&scope));
    return status;
}
