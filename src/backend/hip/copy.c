/* Copies and fills. The runtime finds every route from the addresses, between devices too. */
#include "backend/hip/runtime.h"
#include "base/meta.h"

/* False if the transfers are still to be queued. A failure of the runtime's is left in the scope.
 */
static bool queue_batch(mr_hip_scope *scope, mr_hip_stream stream, const moor_transfer *transfers,
                        size_t count)
{
    mr_columns batch;
    size_t failed = SIZE_MAX;
    if (!mr_columns_make(transfers, count, &batch))
        return false;
    /* ROCm 7.1 and 7.2 refuse any attributes. Should a later one demand them, it queues nothing. */
    if (batch.count != 0)
        MR_HIP_DO(scope, hipMemcpyBatchAsync, batch.to, batch.from, batch.sizes, batch.count, NULL,
                  NULL, 0, &failed, stream);
    mr_meta_free(batch.to);
    return failed != SIZE_MAX || !(mr_hip_ignore(scope, MR_HIP_NOT_SUPPORTED) ||
                                   mr_hip_ignore(scope, MR_HIP_INVALID_VALUE));
}

moor_status mr_hip_copy_many(mr_backend *backend, int device, void *stream, mr_route route,
                             const moor_transfer *transfers, size_t count)
{
    (void)route;
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    mr_hip_stream handle = mr_hip_stream_of(stream);
    bool batched = count > 1 && scope.hip->api.hipMemcpyBatchAsync != NULL;
    bool near = (handle == NULL || batched) && mr_hip_near_capture(&scope, handle);
    if (near && handle == NULL)
        return mr_hip_leave_busy(&scope, "a copy on the legacy stream");
    /* A batch passes a capture by, and runs at once. */
    if (!batched || near || !queue_batch(&scope, handle, transfers, count)) {
        for (size_t i = 0; i < count; i++)
            MR_HIP_DO(&scope, hipMemcpyAsync, transfers[i].to, transfers[i].from, transfers[i].size,
                      MR_HIP_BY_ADDRESS, handle);
    }
    return mr_hip_leave(&scope);
}

moor_status mr_hip_copy(mr_backend *backend, int device, void *stream, mr_route route,
                        moor_transfer transfer)
{
    return mr_hip_copy_many(backend, device, stream, route, &transfer, 1);
}

moor_status mr_hip_fill(mr_backend *backend, int device, void *stream, uintptr_t address,
                        uint8_t byte, size_t size)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    mr_hip_stream handle = mr_hip_stream_of(stream);
    if (handle == NULL && mr_hip_near_capture(&scope, handle))
        return mr_hip_leave_busy(&scope, "a fill on the legacy stream");
    MR_HIP_DO(&scope, hipMemsetAsync, (void *)address, byte, size, handle);
    return mr_hip_leave(&scope);
}
