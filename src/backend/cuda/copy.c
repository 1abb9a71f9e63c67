/* Copies and fills by the driver. */
#include "backend/cuda/driver.h"
#include "backend/vendor.h"
#include "base/meta.h"

static bool crosses_devices(mr_route route)
{
    return route.direction == MR_DEVICE_TO_DEVICE && route.to_device != route.from_device;
}

static bool is_capturing(mr_cuda_scope *scope, void *stream)
{
    return !mr_cuda_is_legacy(stream) && mr_cuda_near_capture(scope, stream);
}

static void queue_copy(mr_cuda_scope *scope, void *stream, mr_route route, moor_transfer transfer)
{
    const mr_cuda_device *devices = scope->cuda->devices;
    mr_cu_address to = (uintptr_t)transfer.to;
    mr_cu_address from = (uintptr_t)transfer.from;
    if (route.direction == MR_TO_DEVICE) {
        MR_CUDA_DO(scope, cuMemcpyHtoDAsync_v2, to, transfer.from, transfer.size, stream);
    } else if (route.direction == MR_TO_HOST) {
        MR_CUDA_DO(scope, cuMemcpyDtoHAsync_v2, transfer.to, from, transfer.size, stream);
    } else if (crosses_devices(route) && !is_capturing(scope, stream)) {
        MR_CUDA_DO(scope, cuMemcpyPeerAsync, to, devices[route.to_device].context, from,
                   devices[route.from_device].context, transfer.size, stream);
    } else {
        /* A graph cannot be trusted to take the peer copy; this one finds the devices itself. */
        MR_CUDA_DO(scope, cuMemcpyDtoDAsync_v2, to, from, transfer.size, stream);
    }
}

moor_status mr_cuda_copy(mr_backend *backend, int device, void *stream, mr_route route,
                         moor_transfer transfer)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (mr_cuda_would_ruin(&scope, stream))
        return mr_cuda_leave_busy(&scope, "a copy on the legacy stream");
    queue_copy(&scope, stream, route, transfer);
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_fill(mr_backend *backend, int device, void *stream, uintptr_t address,
                         uint8_t byte, size_t size)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (mr_cuda_would_ruin(&scope, stream))
        return mr_cuda_leave_busy(&scope, "a fill on the legacy stream");
    MR_CUDA_DO(&scope, cuMemsetD8Async, address, byte, size, stream);
    return mr_cuda_leave(&scope);
}

/* ---- Batches ---- */

static bool can_batch(mr_cuda_scope *scope, void *stream, mr_route route)
{
    return scope->cuda->backend.quick_lists && !crosses_devices(route) &&
           !mr_cuda_is_legacy(stream) && !is_capturing(scope, stream);
}

static void call_batch(mr_cuda_scope *scope, void *stream, mr_cu_address *to, mr_cu_address *from,
                       size_t *sizes, size_t count)
{
    mr_cu_copy_attributes attributes = {.source_order = MR_CU_IN_STREAM_ORDER};
    size_t first = 0;
    size_t failed;
    if (scope->cuda->api.cuMemcpyBatchAsync_v2 != NULL)
        MR_CUDA_DO(scope, cuMemcpyBatchAsync_v2, to, from, sizes, count, &attributes, &first, 1,
                   stream);
    else
        MR_CUDA_DO(scope, cuMemcpyBatchAsync, to, from, sizes, count, &attributes, &first, 1,
                   &failed, stream);
}

/* False if the transfers are still to be queued. A failure of the driver's is left in the scope. */
static bool queue_batch(mr_cuda_scope *scope, void *stream, const moor_transfer *transfers,
                        size_t count)
{
    mr_columns batch;
    if (!mr_columns_make(transfers, count, &batch))
        return false;
    if (batch.count != 0)
        call_batch(scope, stream, (mr_cu_address *)batch.to, (mr_cu_address *)batch.from,
                   batch.sizes, batch.count);
    mr_meta_free(batch.to);
    /* A library that is newer than the kernel's module has the function, and may refuse it. */
    return !mr_cuda_ignore(scope, MR_CU_NOT_SUPPORTED) &&
           !mr_cuda_ignore(scope, MR_CU_NEEDS_NEWER_DRIVER);
}

moor_status mr_cuda_copy_many(mr_backend *backend, int device, void *stream, mr_route route,
                              const moor_transfer *transfers, size_t count)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (mr_cuda_would_ruin(&scope, stream))
        return mr_cuda_leave_busy(&scope, "a copy on the legacy stream");
    if (count < 2 || !can_batch(&scope, stream, route) ||
        !queue_batch(&scope, stream, transfers, count)) {
        for (size_t i = 0; i < count; i++)
            queue_copy(&scope, stream, route, transfers[i]);
    }
    return mr_cuda_leave(&scope);
}
