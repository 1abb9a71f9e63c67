/* Copies and fills by the runtime, which refuses empty ones. */
#include "backend/ascend/driver.h"
#include "base/meta.h"

/* ACL copies between two devices only once each may reach the other. */
static moor_status link_route(mr_backend *backend, int device, mr_route route)
{
    if (route.direction != MR_DEVICE_TO_DEVICE)
        return MOOR_OK;
    MR_TRY(mr_ascend_link(backend, route.to_device, route.from_device));
    MR_TRY(mr_ascend_link(backend, route.from_device, route.to_device));
    MR_TRY(mr_ascend_link(backend, device, route.from_device));
    return mr_ascend_link(backend, device, route.to_device);
}

static moor_status check_ends(mr_backend *backend, int device, mr_route route,
                              const moor_transfer *transfers, size_t count)
{
    bool with_host = route.direction != MR_DEVICE_TO_DEVICE;
    for (const moor_transfer *each = transfers; each < transfers + count; each++) {
        if (each->size != 0 && route.direction != MR_TO_HOST)
            MR_TRY(mr_ascend_check_copy(backend, device, each->to, with_host));
        if (each->size != 0 && route.direction != MR_TO_DEVICE)
            MR_TRY(mr_ascend_check_copy(backend, device, each->from, with_host));
    }
    return MOOR_OK;
}

/* ACL makes a blocking copy of memory that it did not pin itself, which includes what HAL did. In
 * a thread that is not relaxed, that would ruin any capture in the process. */
static void queue_copies(mr_ascend_scope *scope, void *stream, mr_route route,
                         const moor_transfer *transfers, size_t count)
{
    static const unsigned kinds[] = {[MR_TO_DEVICE] = MR_ACL_TO_DEVICE,
                                     [MR_TO_HOST] = MR_ACL_TO_HOST,
                                     [MR_DEVICE_TO_DEVICE] = MR_ACL_DEVICE_TO_DEVICE};
    const mr_acl_api *api = scope->api;
    unsigned mode = MR_ACL_RELAXED;
    bool relaxed = api->aclmdlRICaptureThreadExchangeMode != NULL &&
                   api->aclmdlRICaptureThreadExchangeMode(&mode) == MR_ACL_SUCCESS;
    for (const moor_transfer *each = transfers; each < transfers + count; each++) {
        if (each->size != 0)
            MR_ACL_DO(scope, aclrtMemcpyAsync, each->to, each->size, each->from, each->size,
                      kinds[route.direction], mr_ascend_stream(stream));
    }
    if (relaxed)
        (void)api->aclmdlRICaptureThreadExchangeMode(&mode);
}

moor_status mr_ascend_copy(mr_backend *backend, int device, void *stream, mr_route route,
                           moor_transfer transfer)
{
    MR_TRY(check_ends(backend, device, route, &transfer, 1));
    MR_TRY(link_route(backend, device, route));
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    queue_copies(&scope, stream, route, &transfer, 1);
    /* With an older driver, ACL returns while it still uses pageable memory. */
    if (route.direction != MR_DEVICE_TO_DEVICE && transfer.size != 0 &&
        !mr_ascend_is_pinned(scope.api,
                             route.direction == MR_TO_HOST ? transfer.to : transfer.from))
        MR_ACL_DO(&scope, aclrtSynchronizeStream, mr_ascend_stream(stream));
    return mr_ascend_leave(&scope);
}

moor_status mr_ascend_fill(mr_backend *backend, int device, void *stream, uintptr_t address,
                           uint8_t byte, size_t size)
{
    /* ACL fills by copying from the host. */
    if (size != 0)
        MR_TRY(mr_ascend_check_copy(backend, device, (void *)address, true));
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    if (size != 0)
        MR_ACL_DO(&scope, aclrtMemsetAsync, (void *)address, size, byte, size,
                  mr_ascend_stream(stream));
    return mr_ascend_leave(&scope);
}

/* False if the transfers are still to be queued. A failure of ACL's is left in the scope. */
static bool queue_batch(mr_ascend_scope *scope, int device, void *stream, mr_route route,
                        const moor_transfer *transfers, size_t count)
{
    void **to = mr_meta_alloc(count * (2 * sizeof *to + sizeof(size_t)));
    if (to == NULL)
        return false;
    void **from = to + count;
    size_t *sizes = (size_t *)(from + count);
    size_t used = 0;
    for (const moor_transfer *each = transfers; each < transfers + count; each++) {
        if (each->size == 0)
            continue;
        to[used] = each->to;
        from[used] = (void *)each->from;
        sizes[used++] = each->size;
    }
    mr_acl_batch ends = {.to.type = MR_ACL_ON_HOST, .from.type = MR_ACL_ON_HOST};
    size_t first = 0;
    size_t failed;
    *(route.direction == MR_TO_DEVICE ? &ends.to : &ends.from) =
        (mr_acl_location){(uint32_t)device, MR_ACL_ON_DEVICE};
    if (used != 0)
        MR_ACL_DO(scope, aclrtMemcpyBatchAsync, to, sizes, from, sizes, used, &ends, &first, 1,
                  &failed, mr_ascend_stream(stream));
    mr_meta_free((void *)to);
    return !mr_ascend_do_without(scope);
}

moor_status mr_ascend_copy_many(mr_backend *backend, int device, void *stream, mr_route route,
                                const moor_transfer *transfers, size_t count)
{
    MR_TRY(check_ends(backend, device, route, transfers, count));
    MR_TRY(link_route(backend, device, route));
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    /* A batch goes to or from the host, and checks its memory, of which it must know all. */
    bool batches = count > 1 && route.direction != MR_DEVICE_TO_DEVICE &&
                   ((const mr_ascend *)backend)->recent && !mr_ascend_pins_beneath_acl() &&
                   scope.api->aclrtMemcpyBatchAsync != NULL && !mr_ascend_capturing(&scope, stream);
    if (!batches || !queue_batch(&scope, device, stream, route, transfers, count))
        queue_copies(&scope, stream, route, transfers, count);
    return mr_ascend_leave(&scope);
}
