/* What the files of the hip backend share: the loaded runtime, and the way to call it. */
#ifndef MR_BACKEND_HIP_RUNTIME_H
#define MR_BACKEND_HIP_RUNTIME_H

#include "backend/hip/abi.h"
#include "backend/span.h"
#include "backend/vendor.h"
#include "base/status.h"
#include "base/util.h"
#include "base/vector.h"

#include <pthread.h>

typedef struct mr_hip_device {
    mr_device_props props; /* zero until the first device_open, which comes before every use */
    uint64_t enabled;      /* owners to which this backend gave the device access */
} mr_hip_device;

typedef struct mr_hip {
    mr_backend backend;
    mr_hip_api api;
    int version;
    /* Guards the writing of `devices`. Held across the runtime's calls. */
    pthread_mutex_t opening;
    mr_hip_device devices[MR_MAX_DEVICES];
    /* Guards what follows, and is held across no call. */
    pthread_mutex_t lists;
    mr_span *reservations; /* as the runtime gave them */
    mr_vector watches;     /* of graphs whose end the runtime cannot report */
    /* Of imports.c, by handle and by address. */
    mr_span *imports;
    mr_span *import_mappings;
} mr_hip;

MR_INLINE bool mr_hip_since(const mr_hip *hip, int major, int minor)
{
    return hip->version >= MR_HIP_VERSION(major, minor);
}

/* Whether the runtime may hold the descriptors of pages, and confuse them with its caller's. */
MR_INLINE bool mr_hip_holds_descriptors(const mr_hip *hip)
{
    return mr_hip_since(hip, 7, 14) && !mr_hip_since(hip, 7, 15);
}

/* In these releases a page moves when a second device is given access, in any process, and its own
 * device goes on using the old place. */
MR_INLINE bool mr_hip_peers_spoil_pages(const mr_hip *hip)
{
    return mr_hip_since(hip, 7, 14) && !mr_hip_since(hip, 7, 16);
}

#define MR_HIP_NO_DESCRIPTOR                                                                       \
    "no file descriptor is left, and HIP 7.14 holds one for each page (raise ulimit -n)"
#define MR_HIP_NO_PAGED_PEERS                                                                      \
    "on HIP 7.14 and 7.15, a second device's access to paged memory corrupts it; use a segmented " \
    "pool"

/* ---- runtime.c ---- */

/* Set once the process exits. HIP then tears itself down, and crashes if it is called. Uses MR_LOAD
 * and MR_STORE. */
extern bool mr_hip_gone;

/* Fills in the functions, the version and the number of devices. */
moor_status mr_hip_load(mr_hip *hip);

/* Whether the machine has a card, or the process has loaded the runtime anyway. */
bool mr_hip_likely(void);

/* Sets the message. */
moor_status mr_hip_failure(const mr_hip *hip, const char *call, mr_hip_result result)
    __attribute__((cold));

/* Takes a failure out of the thread's last error, where the application would take it for its
 * own. */
void mr_hip_hide(const mr_hip *hip, mr_hip_result result);

/* ---- Calling ----
 * A call scope is one or more calls on one device. It makes that device the thread's and, if asked,
 * relaxes its capture mode; leaving gives back what the thread had. */

typedef struct mr_hip_scope {
    const mr_hip *hip;
    const char *call;     /* the last one made */
    mr_hip_result result; /* of that */
    int former_device;    /* or -1 if it was not changed */
    bool relaxed;
    mr_hip_capture_mode former_mode;
} mr_hip_scope;

/* Makes the call unless the scope has already failed, and says whether all is well. */
#define MR_HIP_CALL(scope, name, ...)                                                              \
    ((scope)->result == MR_HIP_SUCCESS &&                                                          \
     mr_hip_set_result(scope, #name, (scope)->hip->api.name(__VA_ARGS__)))

/* The same, leaving the outcome to a later call or to the end of the scope. */
#define MR_HIP_DO(...) ((void)MR_HIP_CALL(__VA_ARGS__))

MR_INLINE bool mr_hip_set_result(mr_hip_scope *scope, const char *call, mr_hip_result result)
{
    scope->call = call;
    scope->result = result;
    if (MR_UNLIKELY(result != MR_HIP_SUCCESS))
        mr_hip_hide(scope->hip, result);
    return result == MR_HIP_SUCCESS;
}

/* Whether the last call gave `result`, which then counts as no failure. */
MR_INLINE bool mr_hip_ignore(mr_hip_scope *scope, mr_hip_result result)
{
    bool same = scope->result == result;
    if (same)
        scope->result = MR_HIP_SUCCESS;
    return same;
}

/* For calls that do not depend on the current device. */
MR_INLINE mr_hip_scope mr_hip_begin(const mr_backend *backend)
{
    return (mr_hip_scope){.hip = (const mr_hip *)backend,
                          .call = "a call at exit",
                          .result = MR_LOAD(mr_hip_gone) ? MR_HIP_DEINITIALIZED : MR_HIP_SUCCESS,
                          .former_device = -1};
}

MR_INLINE mr_hip_scope mr_hip_enter(const mr_backend *backend, int device)
{
    mr_hip_scope scope = mr_hip_begin(backend);
    int current = 0;
    if (MR_HIP_CALL(&scope, hipGetDevice, &current) && current != device &&
        MR_HIP_CALL(&scope, hipSetDevice, device))
        scope.former_device = current;
    return scope;
}

/* While any thread captures in global mode, calls that might synchronise fail and ruin its capture
 * unless the calling thread is relaxed. Their number grows from release to release. */
MR_INLINE mr_hip_scope mr_hip_enter_relaxed(const mr_backend *backend, int device)
{
    mr_hip_scope scope = mr_hip_enter(backend, device);
    scope.former_mode = MR_HIP_MODE_RELAXED;
    scope.relaxed = MR_HIP_CALL(&scope, hipThreadExchangeStreamCaptureMode, &scope.former_mode);
    return scope;
}

MR_INLINE moor_status mr_hip_leave(mr_hip_scope *scope)
{
    const mr_hip *hip = scope->hip;
    if (scope->relaxed)
        (void)hip->api.hipThreadExchangeStreamCaptureMode(&scope->former_mode);
    if (scope->former_device >= 0)
        (void)hip->api.hipSetDevice(scope->former_device);
    return MR_LIKELY(scope->result == MR_HIP_SUCCESS)
               ? MOOR_OK
               : mr_hip_failure(hip, scope->call, scope->result);
}

/* For giving things back and waiting for work, which succeed once the runtime is gone. */
MR_INLINE moor_status mr_hip_leave_teardown(mr_hip_scope *scope)
{
    (void)mr_hip_ignore(scope, MR_HIP_DEINITIALIZED);
    return mr_hip_leave(scope);
}

/* ---- Streams ---- */

/* Before ROCm 6.2 only NULL names the legacy stream, and later some calls still know no other. */
MR_INLINE mr_hip_stream mr_hip_stream_of(void *stream)
{
    return stream == MR_NATIVE_LEGACY ? NULL : stream;
}

/* Whether touching the stream would join or ruin a capture. False if the scope has failed. */
MR_INLINE bool mr_hip_near_capture(mr_hip_scope *scope, mr_hip_stream stream)
{
    mr_hip_capture_status status = MR_HIP_STATUS_NONE;
    unsigned long long id;
    /* Before ROCm 5.5 the legacy stream knows nothing of captures, and the question is an error. */
    if (stream != NULL || mr_hip_since(scope->hip, 5, 5))
        MR_HIP_DO(scope, hipStreamGetCaptureInfo_v2, stream, &status, &id, NULL, NULL, NULL);
    return mr_hip_ignore(scope, MR_HIP_CAPTURE_IMPLICIT) || status != MR_HIP_STATUS_NONE;
}

static inline moor_status mr_hip_leave_busy(mr_hip_scope *scope, const char *call)
{
    (void)mr_hip_leave(scope);
    return mr_fail(MOOR_ERR_BUSY, "%s would disturb a graph capture", call);
}

/* ---- The operations that are defined as mr_hip_NAME, by file ---- */

/* clang-format off */
#define MR_HIP_OPERATIONS(X) \
    /* peer.c */ X(can_reach) X(enable_peer) X(disable_peer) \
    /* memory.c */ X(alloc) X(free) \
    /* pages.c */ X(reserve) X(unreserve) X(page_create) X(map) X(unmap) X(set_access) \
        X(clear_access) \
    /* imports.c */ X(page_release) \
    /* share.c */ X(page_export) X(page_import) X(ipc_export) X(ipc_open) X(ipc_close) \
        X(dmabuf_export) \
    /* pin.c */ X(device_node) X(pointer_props) X(host_register) X(host_unregister) \
        X(host_alias) \
    /* copy.c */ X(copy) X(fill) X(copy_many) \
    /* stream.c */ X(stream_sync) X(stream_create) X(stream_destroy) X(stream_identify) \
        X(watch_graph) \
    /* event.c */ X(stream_wait) X(event_record) X(event_create) X(event_destroy) X(event_done)
/* clang-format on */

#define MR_HIP_DECLARE(name) MR_OPERATION_TYPE(name) mr_hip_##name;
MR_HIP_OPERATIONS(MR_HIP_DECLARE)

/* pages.c: 0 unless the runtime's version and the kind of device allow mapping. */
size_t mr_hip_granularity(mr_hip_scope *scope, int device);

/* `reserve` for the trial itself. */
moor_status mr_hip_reserve_untried(mr_backend *backend, int device, size_t size,
                                   uintptr_t *address);

/* trial.c: MOOR_ERR_UNSUPPORTED unless the runtime maps as the contract needs. The first call maps,
 * and so waits for queued work. */
moor_status mr_hip_try_mapping(mr_backend *backend, int device);

/* imports.c: gives the runtime a descriptor that stays the caller's. */
moor_status mr_hip_import(mr_hip *hip, int device, int fd, mr_page_handle *page);

/* Each mapping and unmapping is noted. The second gives the page whose handle the mapping held and
 * which the caller is to release, or 0. */
moor_status mr_hip_note_mapping(mr_hip *hip, uintptr_t address, mr_page_handle page);
mr_page_handle mr_hip_note_unmapping(mr_hip *hip, uintptr_t address);

/* stream.c: nonzero, and never that of another thread, even one that has ended. */
uint64_t mr_hip_thread(void);

#endif
