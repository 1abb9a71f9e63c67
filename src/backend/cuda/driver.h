/* What the files of the cuda backend share: the loaded driver, and the way to call it. */
#ifndef MR_BACKEND_CUDA_DRIVER_H
#define MR_BACKEND_CUDA_DRIVER_H

#include "backend/backend.h"
#include "backend/cuda/abi.h"
#include "base/status.h"
#include "base/util.h"

#include <pthread.h>

/* Written by the first device_open, which comes before every other use. */
typedef struct mr_cuda_device {
    mr_cu_context context; /* the primary one, retained; NULL until the device is open */
    mr_device_props props;
    unsigned supported; /* MR_CUDA_PAGE_* that the device's attributes promise */
    /* What the first page was granted, with MR_CUDA_PAGE_SETTLED. Uses MR_LOAD and MR_STORE. */
    unsigned granted;
    int multiprocessors;
    /* NULL until gather_load sets them, under `opening`. `kernel` uses MR_LOAD and MR_STORE. */
    mr_cu_module module;
    mr_cu_function block_kernel;
    mr_cu_function kernel;
    mr_cu_result compile_refusal; /* likewise under `opening` */
    uint64_t enabled;             /* owners that this backend enabled it for; under `opening` */
} mr_cuda_device;

/* The lowest is the first to be given up. NCCL needs it to register memory across NVLink nodes. */
#define MR_CUDA_PAGE_FABRIC 0x1U
#define MR_CUDA_PAGE_SHAREABLE 0x2U
#define MR_CUDA_PAGE_RDMA 0x4U
#define MR_CUDA_PAGE_SETTLED 0x8U

typedef struct mr_cuda {
    mr_backend backend;
    mr_cu_api api;
    /* Serialises device_open, and so guards the writing of `devices`. Held across driver calls. */
    pthread_mutex_t opening;
    mr_cu_device handles[MR_MAX_DEVICES];
    mr_cuda_device devices[MR_MAX_DEVICES];
} mr_cuda;

/* ---- driver.c ---- */

moor_status mr_cuda_load(mr_cu_api *api);

/* Sets the message. */
moor_status mr_cuda_failure(const mr_cuda *cuda, const char *call, mr_cu_result result)
    __attribute__((cold));

/* ---- Calling ----
 * A call scope is one or more calls on one device. It lends the thread that device's context and,
 * if asked, the relaxed capture mode; leaving gives back what the thread had. */

typedef struct mr_cuda_scope {
    const mr_cuda *cuda;
    const char *call;    /* the last one made */
    mr_cu_result result; /* of that */
    bool pushed;
    bool relaxed;
    mr_cu_capture_mode former_mode;
} mr_cuda_scope;

/* Makes the call unless the scope has already failed, and says whether all is well. */
#define MR_CUDA_CALL(scope, name, ...)                                                             \
    ((scope)->result == MR_CU_SUCCESS &&                                                           \
     mr_cuda_set_result(scope, #name, (scope)->cuda->api.name(__VA_ARGS__)))

/* The same, leaving the outcome to a later call or to the end of the scope. */
#define MR_CUDA_DO(...) ((void)MR_CUDA_CALL(__VA_ARGS__))

MR_INLINE bool mr_cuda_set_result(mr_cuda_scope *scope, const char *call, mr_cu_result result)
{
    scope->call = call;
    scope->result = result;
    return result == MR_CU_SUCCESS;
}

/* Whether the last call gave `result`, which then counts as no failure. */
MR_INLINE bool mr_cuda_ignore(mr_cuda_scope *scope, mr_cu_result result)
{
    if (scope->result != result)
        return false;
    scope->result = MR_CU_SUCCESS;
    return true;
}

/* For calls that need no context. */
MR_INLINE mr_cuda_scope mr_cuda_begin(const mr_backend *backend)
{
    return (mr_cuda_scope){.cuda = (const mr_cuda *)backend};
}

MR_INLINE mr_cuda_scope mr_cuda_enter(const mr_backend *backend, int device)
{
    mr_cuda_scope scope = mr_cuda_begin(backend);
    mr_cu_context wanted = scope.cuda->devices[device].context;
    mr_cu_context current = NULL;
    if (MR_CUDA_CALL(&scope, cuCtxGetCurrent, &current) && current != wanted)
        scope.pushed = MR_CUDA_CALL(&scope, cuCtxPushCurrent_v2, wanted);
    return scope;
}

/* While any thread captures in global mode, calls that might synchronise fail and ruin its capture
 * unless the calling thread is relaxed. */
MR_INLINE void mr_cuda_relax(mr_cuda_scope *scope)
{
    scope->former_mode = MR_CU_MODE_RELAXED;
    scope->relaxed = MR_CUDA_CALL(scope, cuThreadExchangeStreamCaptureMode, &scope->former_mode);
}

MR_INLINE mr_cuda_scope mr_cuda_enter_relaxed(const mr_backend *backend, int device)
{
    mr_cuda_scope scope = mr_cuda_enter(backend, device);
    mr_cuda_relax(&scope);
    return scope;
}

MR_INLINE moor_status mr_cuda_leave(mr_cuda_scope *scope)
{
    mr_cu_context ours;
    if (scope->relaxed)
        (void)scope->cuda->api.cuThreadExchangeStreamCaptureMode(&scope->former_mode);
    if (scope->pushed)
        (void)scope->cuda->api.cuCtxPopCurrent_v2(&ours);
    if (MR_LIKELY(scope->result == MR_CU_SUCCESS))
        return MOOR_OK;
    return mr_cuda_failure(scope->cuda, scope->call, scope->result);
}

/* For giving things back and waiting for work. The driver may shut down at exit before our owner's
 * destructor runs; by then it has taken everything back and nothing is running. */
MR_INLINE moor_status mr_cuda_leave_teardown(mr_cuda_scope *scope)
{
    (void)mr_cuda_ignore(scope, MR_CU_DEINITIALIZED);
    return mr_cuda_leave(scope);
}

static inline bool mr_cuda_has(mr_cuda_scope *scope, mr_cu_device handle, mr_cu_attribute attribute)
{
    int value = 0;
    return MR_CUDA_CALL(scope, cuDeviceGetAttribute, &value, attribute, handle) && value != 0;
}

/* ---- Captures ---- */

MR_INLINE bool mr_cuda_is_legacy(const void *stream)
{
    return stream == NULL || stream == MR_NATIVE_LEGACY;
}

/* Whether touching the stream would join or ruin a capture. False if the scope has failed. */
MR_INLINE bool mr_cuda_near_capture(mr_cuda_scope *scope, void *stream)
{
    mr_cu_capture_status status = MR_CU_STATUS_NONE;
    if (MR_CUDA_CALL(scope, cuStreamIsCapturing, stream, &status))
        return status != MR_CU_STATUS_NONE;
    return mr_cuda_ignore(scope, MR_CU_CAPTURE_IMPLICIT);
}

static inline moor_status mr_cuda_leave_busy(mr_cuda_scope *scope, const char *call)
{
    (void)mr_cuda_leave(scope);
    return mr_fail(MOOR_ERR_BUSY, "%s would disturb a graph capture", call);
}

/* Whether queueing work on the stream would ruin a capture. */
MR_INLINE bool mr_cuda_would_ruin(mr_cuda_scope *scope, void *stream)
{
    return mr_cuda_is_legacy(stream) && mr_cuda_near_capture(scope, stream);
}

/* ---- The operations that are defined as mr_cuda_NAME, by file ---- */

/* clang-format off */
#define MR_CUDA_OPERATIONS(X) \
    /* peer.c */ X(can_reach) X(enable_peer) X(disable_peer) \
    /* memory.c */ X(alloc) X(free) X(reserve) X(reserve_at) X(unreserve) \
    X(page_create) X(page_release) \
        X(ram_page_create) X(map) X(unmap) X(set_access) X(clear_access) \
    /* share.c */ X(page_export) X(page_import) X(ipc_export) X(ipc_open) X(ipc_close) \
        X(dmabuf_export) \
    /* pin.c */ X(device_node) X(pointer_props) X(host_register) X(host_unregister) \
        X(host_alias) \
    /* copy.c */ X(copy) X(fill) X(copy_many) \
    /* gather.c */ X(gather_load) X(gather) X(gather_blocks) \
    /* stream.c */ X(stream_sync) X(stream_create) X(stream_destroy) X(stream_identify) \
        X(stream_capturing) X(watch_graph) X(stream_wait) X(event_record) X(event_record_device) \
        X(event_create) X(event_destroy) X(event_done)
/* clang-format on */

#define MR_CUDA_DECLARE(name) MR_OPERATION_TYPE(name) mr_cuda_##name;
MR_CUDA_OPERATIONS(MR_CUDA_DECLARE)

/* ---- memory.c ---- */

/* Fills in the device's granularity and what its pages may be. */
void mr_cuda_probe_pages(mr_cuda_scope *scope, mr_cu_device handle, mr_cuda_device *device);

/* ---- share.c ---- */

/* The device's MR_SHARES_*, as its attributes promise them. Needs no context. */
uint8_t mr_cuda_probe_shares(mr_cuda_scope *scope, mr_cu_device handle);

#endif
