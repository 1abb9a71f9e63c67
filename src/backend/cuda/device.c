/* Opening and closing, devices and their primary contexts, and the table of operations. */
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/driver.h"
#include "backend/vendor.h"
#include "base/meta.h"

#include <stdio.h>

#define KINDS (MR_COMMON_KINDS | MR_KIND_BIT(MOOR_MANAGED) | MR_KIND_BIT(MOOR_WRITE_COMBINED))

static moor_status join_device(mr_cuda *cuda, int device)
{
    mr_cu_device handle = cuda->handles[device];
    mr_cuda_device opened = {0};
    mr_cuda_scope scope = mr_cuda_begin(&cuda->backend);
    mr_cuda_relax(&scope);
    if (!MR_CUDA_CALL(&scope, cuDevicePrimaryCtxRetain, &opened.context, handle))
        return mr_cuda_leave(&scope);
    scope.pushed = MR_CUDA_CALL(&scope, cuCtxPushCurrent_v2, opened.context);
    MR_CUDA_DO(&scope, cuDeviceTotalMem_v2, &opened.props.capacity, handle);
    MR_CUDA_DO(&scope, cuDeviceGetAttribute, &opened.multiprocessors, MR_CU_MULTIPROCESSORS,
               handle);
    mr_cuda_probe_pages(&scope, handle, &opened);
    moor_status status = mr_cuda_leave(&scope);
    if (status == MOOR_OK)
        cuda->devices[device] = opened;
    else
        (void)cuda->api.cuDevicePrimaryCtxRelease_v2(handle);
    return status;
}

static moor_status device_open(mr_backend *backend, int device, mr_device_props *props)
{
    mr_cuda *cuda = (mr_cuda *)backend;
    (void)pthread_mutex_lock(&cuda->opening);
    moor_status status =
        cuda->devices[device].context != NULL ? MOOR_OK : join_device(cuda, device);
    if (status == MOOR_OK)
        *props = cuda->devices[device].props;
    (void)pthread_mutex_unlock(&cuda->opening);
    return status;
}

static moor_status free_memory(mr_backend *backend, int device, size_t *bytes)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    size_t capacity;
    MR_CUDA_DO(&scope, cuMemGetInfo_v2, bytes, &capacity);
    return mr_cuda_leave(&scope);
}

static bool device_started(mr_backend *backend, int device)
{
    const mr_cuda *cuda = (const mr_cuda *)backend;
    unsigned flags;
    int active = 0;
    mr_cu_result result =
        cuda->api.cuDevicePrimaryCtxGetState(cuda->handles[device], &flags, &active);
    /* In doubt, there may be work. */
    return result == MR_CU_SUCCESS ? active != 0 : result != MR_CU_DEINITIALIZED;
}

static moor_status device_sync(mr_backend *backend, int device)
{
    /* Relaxed, so that captures on other devices survive. */
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (scope.result == MR_CU_SUCCESS)
        (void)mr_cuda_set_result(&scope, "cuCtxSynchronize", scope.cuda->api.cuCtxSynchronize());
    return mr_cuda_leave_teardown(&scope);
}

/* The driver knows only which CUDA it supports; its own number is another library's to tell. */
static moor_status driver_version(mr_backend *backend, char *text, size_t room)
{
    mr_cuda_scope scope = mr_cuda_begin(backend);
    int version = 0;
    if (MR_CUDA_CALL(&scope, cuDriverGetVersion, &version))
        (void)snprintf(text, room, "%d.%d", version / 1000, version % 1000 / 10);
    return mr_cuda_leave(&scope);
}

static moor_status current_device(mr_backend *backend, int *device)
{
    mr_cuda_scope scope = mr_cuda_begin(backend);
    mr_cu_context context = NULL;
    mr_cu_device handle = scope.cuda->handles[0];
    if (MR_CUDA_CALL(&scope, cuCtxGetCurrent, &context) && context != NULL)
        MR_CUDA_DO(&scope, cuCtxGetDevice, &handle);
    MR_TRY(mr_cuda_leave(&scope));
    for (int index = 0; index < backend->device_count; index++) {
        if (scope.cuda->handles[index] == handle) {
            *device = index;
            return MOOR_OK;
        }
    }
    return mr_fail(MOOR_ERR_BAD_DEVICE, "the current device is not among the first %d",
                   backend->device_count);
}

static void leave_device(mr_cuda *cuda, int device)
{
    if (cuda->devices[device].module != NULL) {
        mr_cuda_scope scope = mr_cuda_enter_relaxed(&cuda->backend, device);
        MR_CUDA_DO(&scope, cuModuleUnload, cuda->devices[device].module);
        (void)mr_cuda_leave_teardown(&scope);
    }
    (void)cuda->api.cuDevicePrimaryCtxRelease_v2(cuda->handles[device]);
}

static void close_backend(mr_backend *backend)
{
    mr_cuda *cuda = (mr_cuda *)backend;
    for (int device = 0; device < backend->device_count; device++) {
        if (cuda->devices[device].context != NULL)
            leave_device(cuda, device);
    }
    (void)pthread_mutex_destroy(&cuda->opening);
    mr_meta_free(cuda);
}

#define ENTRY(name) .name = mr_cuda_##name,

static const mr_backend_ops ops = {
    .name = "cuda",
    .close = close_backend,
    .driver_version = driver_version,
    .current_device = current_device,
    .device_open = device_open,
    .free_memory = free_memory,
    .device_started = device_started,
    .device_sync = device_sync,
    /* Both cuCtxSynchronize and cuCtxRecordEvent ruin a capture in any mode. That a free waits is
     * in the programming guide, and tests/gpu/test_capture.cpp holds the driver to it. */
    .device_sync_beside_captures = mr_sync_by_freeing,
    MR_CUDA_OPERATIONS(ENTRY) /* those of the other files */
};

static moor_status start(mr_cuda *cuda)
{
    MR_TRY(mr_cuda_load(&cuda->api));
    mr_cuda_scope scope = mr_cuda_begin(&cuda->backend);
    int count = 0;
    MR_CUDA_DO(&scope, cuInit, 0);
    if (MR_CUDA_CALL(&scope, cuDeviceGetCount, &count) && count < 1)
        scope.result = MR_CU_NO_DEVICE;
    count = count < MR_MAX_DEVICES ? count : MR_MAX_DEVICES;
    for (int device = 0; device < count; device++)
        MR_CUDA_DO(&scope, cuDeviceGet, &cuda->handles[device], device);
    cuda->backend = (mr_backend){&ops,
                                 count,
                                 .driver = &ops,
                                 .pin_unit = 1,
                                 .kinds = KINDS,
                                 .legacy = MR_LEGACY_QUERIED,
                                 .maps_ram = true,
                                 .quick_lists = cuda->api.cuMemcpyBatchAsync_v2 != NULL ||
                                                cuda->api.cuMemcpyBatchAsync != NULL,
                                 .first_export_is_slow = true};
    for (int device = 0; device < count; device++)
        cuda->backend.shares[device] = mr_cuda_probe_shares(&scope, cuda->handles[device]);
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_open(mr_backend **backend)
{
    mr_cuda *cuda = mr_meta_alloc(sizeof *cuda);
    if (cuda == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    moor_status status = start(cuda);
    if (status != MOOR_OK) {
        mr_meta_free(cuda);
        return status;
    }
    (void)pthread_mutex_init(&cuda->opening, NULL);
    *backend = &cuda->backend;
    return MOOR_OK;
}
