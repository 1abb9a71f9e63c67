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

/* ---- memory.c ---- */

/* Fills in the device's granularity and what its pages may be. */
void mr_cuda_probe_pages(mr_cuda_scope *scope, mr_cu_device handle, mr_cuda_device *device);

moor_status mr_cuda_alloc(mr_backend *backend, int device, mr_memory memory, size_t size,
                          uintptr_t *address);
moor_status mr_cuda_free(mr_backend *backend, int device, moor_kind kind, uintptr_t address,
                         size_t size);
moor_status mr_cuda_reserve(mr_backend *backend, int device, size_t size, uintptr_t *address);
moor_status mr_cuda_unreserve(mr_backend *backend, int device, uintptr_t address, size_t size);
moor_status mr_cuda_page_create(mr_backend *backend, int device, size_t size, mr_page_handle *page);
moor_status mr_cuda_page_release(mr_backend *backend, int device, mr_page_handle page);
moor_status mr_cuda_map(mr_backend *backend, int device, uintptr_t address, size_t size,
                        mr_page_handle page);
moor_status mr_cuda_unmap(mr_backend *backend, int device, uintptr_t address, size_t size);
moor_status mr_cuda_set_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                               uint64_t devices);
moor_status mr_cuda_clear_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 uint64_t devices);

/* ---- peer.c ---- */

moor_status mr_cuda_can_reach(mr_backend *backend, int from, int owner, bool *can);
moor_status mr_cuda_enable_peer(mr_backend *backend, int from, int owner);
moor_status mr_cuda_disable_peer(mr_backend *backend, int from, int owner);

/* ---- share.c ---- */

/* The device's MR_SHARES_*, as its attributes promise them. Needs no context. */
uint8_t mr_cuda_probe_shares(mr_cuda_scope *scope, mr_cu_device handle);

moor_status mr_cuda_page_export(mr_backend *backend, int device, mr_page_handle page,
                                mr_page_file *file);
moor_status mr_cuda_page_import(mr_backend *backend, int device, mr_page_file file, size_t size,
                                mr_page_handle *page);
moor_status mr_cuda_ipc_export(mr_backend *backend, int device, uintptr_t address,
                               mr_ipc_handle *handle);
moor_status mr_cuda_ipc_open(mr_backend *backend, int device, const mr_ipc_handle *handle,
                             uintptr_t *address);
moor_status mr_cuda_ipc_close(mr_backend *backend, int device, uintptr_t address);
moor_status mr_cuda_dmabuf_export(mr_backend *backend, int device, uintptr_t address, size_t size,
                                  mr_page_file *file);

/* ---- pin.c ---- */

int mr_cuda_device_node(mr_backend *backend, int device);
moor_status mr_cuda_pointer_props(mr_backend *backend, uintptr_t address, mr_pointer_props *props);
moor_status mr_cuda_host_register(mr_backend *backend, int device, uintptr_t address, size_t size,
                                  bool read_only);
moor_status mr_cuda_host_unregister(mr_backend *backend, int device, uintptr_t address,
                                    size_t size);
moor_status mr_cuda_host_alias(mr_backend *backend, int device, uintptr_t address,
                               uintptr_t *alias);

/* ---- copy.c ---- */

moor_status mr_cuda_copy(mr_backend *backend, int device, void *stream, mr_route route,
                         moor_transfer transfer);
moor_status mr_cuda_fill(mr_backend *backend, int device, void *stream, uintptr_t address,
                         uint8_t byte, size_t size);
moor_status mr_cuda_copy_many(mr_backend *backend, int device, void *stream, mr_route route,
                              const moor_transfer *transfers, size_t count);

/* ---- gather.c ---- */

moor_status mr_cuda_gather_load(mr_backend *backend, int device);
moor_status mr_cuda_gather(mr_backend *backend, int device, void *stream, uintptr_t table,
                           size_t count, unsigned width);

/* ---- stream.c ---- */

moor_status mr_cuda_stream_create(mr_backend *backend, int device, void **stream);
moor_status mr_cuda_stream_destroy(mr_backend *backend, int device, void *stream);
moor_status mr_cuda_stream_identify(mr_backend *backend, int device, void *stream, uint64_t *id,
                                    uint64_t *capture);
moor_status mr_cuda_watch_graph(mr_backend *backend, int device, void *stream, void (*gone)(void *),
                                void *user);
bool mr_cuda_stream_capturing(mr_backend *backend, int device, void *stream);
moor_status mr_cuda_stream_sync(mr_backend *backend, int device, void *stream);
moor_status mr_cuda_stream_wait(mr_backend *backend, int device, void *stream, mr_event event);
moor_status mr_cuda_event_record(mr_backend *backend, int device, mr_event event, void *stream);
moor_status mr_cuda_event_record_device(mr_backend *backend, int device, mr_event event);
moor_status mr_cuda_event_create(mr_backend *backend, int device, mr_event *event);
moor_status mr_cuda_event_destroy(mr_backend *backend, int device, mr_event event);
moor_status mr_cuda_event_done(mr_backend *backend, int device, mr_event event, unsigned timeout_ms,
                               bool *done);

#endif
