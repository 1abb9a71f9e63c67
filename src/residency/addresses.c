#include "residency/addresses.h"

#include "base/bytes.h"
#include "base/status.h"
#include "policy/paged.h"
#include "stream/argument.h"

/* Needs the heap lock. */
static moor_status add(mr_request *request, uintptr_t base, size_t size, bool small)
{
    moor_pool *pool = request->pool;
    const mr_device *device = request->stream->device;
    if (device != NULL && device != pool->heap->device)
        return mr_fail(MOOR_ERR_BAD_DEVICE, "the stream and the pool are on different devices");
    if (mr_pool_is_private(pool) && pool->refs == 0)
        return mr_fail(MOOR_ERR_INVALID, "the private pool has been released");
    MR_TRY(mr_pool_check_awake(pool));
    MR_TRY(mr_request_bind(request));
    request->zone = &request->arena->zones[small ? MR_SMALL : MR_LARGE];
    return mr_paged_add_space_at(request, base, size);
}

moor_status mr_pool_add_addresses(moor_pool *pool, uintptr_t base, size_t size, bool small,
                                  moor_stream *argument)
{
    mr_heap *heap = pool->heap;
    mr_request request = {.pool = pool};
    if (!heap->policy->maps_pages)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "only a paged pool can be given addresses");
    if (base == 0 || size == 0 || size > MR_MAX_REQUEST || base + size < base)
        return mr_fail(MOOR_ERR_INVALID, "no pool can have the %zu bytes at %p", size,
                       (void *)base);
    if ((base | size) % mr_granularity(heap) != 0)
        return mr_fail(MOOR_ERR_BAD_ALIGNMENT, "a pool's addresses come in multiples of %s",
                       MR_BYTES(mr_granularity(heap)));
    MR_TRY(mr_stream_enter(heap->allocator, heap->device, pool, argument, &request.stream));
    mr_mutex_lock(&heap->lock);
    moor_status status = add(&request, base, size, small);
    mr_mutex_unlock(&heap->lock);
    mr_stream_leave(request.stream);
    return status;
}
