/* Stream-ordered allocation from a device's default pool. */
#include "preload/core/callers.h"
#include "preload/cuda/captures.h"
#include "preload/cuda/serve.h"
#include "preload/cuda/streams.h"

/* `pool` is NULL for the device's current one. */
static mr_cu_result allocate(mr_cu_address *address, size_t size, const mr_cu_pool *pool,
                             mr_cu_stream stream, const void *caller)
{
    pre_block block = {.size = address != NULL ? size : 0, .service = PRE_ORDERED};
    pre_outcome outcome = pre_serve(&block, stream, pool, caller);
    if (address != NULL && pre_served(outcome))
        *address = block.base;
    if (pool == NULL)
        return PRE_OR_DRIVER(outcome, cuMemAllocAsync, address, size, stream);
    return PRE_OR_DRIVER(outcome, cuMemAllocFromPoolAsync, address, size, *pool, stream);
}

mr_cu_result cuMemAllocAsync(mr_cu_address *address, size_t size, mr_cu_stream stream)
{
    return allocate(address, size, NULL, stream, PRE_CALLER);
}

mr_cu_result cuMemAllocAsync_ptsz(mr_cu_address *address, size_t size, mr_cu_stream stream)
{
    return allocate(address, size, NULL, pre_per_thread(stream), PRE_CALLER);
}

mr_cu_result cuMemAllocFromPoolAsync(mr_cu_address *address, size_t size, mr_cu_pool pool,
                                     mr_cu_stream stream)
{
    return allocate(address, size, &pool, stream, PRE_CALLER);
}

mr_cu_result cuMemAllocFromPoolAsync_ptsz(mr_cu_address *address, size_t size, mr_cu_pool pool,
                                          mr_cu_stream stream)
{
    return allocate(address, size, &pool, pre_per_thread(stream), PRE_CALLER);
}

/* For a stream that Moorage cannot order the block behind, such as one of another context. */
static mr_cu_result free_after_stream(const pre_block *block, mr_cu_stream native)
{
    mr_cu_result result = DRIVER(cuStreamSynchronize)(native);
    if (result != MR_CU_SUCCESS)
        return result;
    return pre_block_free_unused(block) ? MR_CU_SUCCESS : MR_CU_INVALID_VALUE;
}

mr_cu_result cuMemFreeAsync(mr_cu_address address, mr_cu_stream native)
{
    pre_block block;
    moor_stream *stream;
    mr_cu_capture_status status = MR_CU_STATUS_NONE;
    pre_owner owner = pre_block_find(address, &block);
    if (owner == PRE_DRIVERS)
        return DRIVER(cuMemFreeAsync)(address, native);
    bool is_default = pre_is_default_stream(native);
    mr_cu_result result = is_default || pre_capturing()
                              ? DRIVER(cuStreamIsCapturing)(native, &status)
                              : MR_CU_SUCCESS;
    if (result != MR_CU_SUCCESS)
        return result;
    /* A capture can free only a graph's own allocation. */
    if (!pre_frees_device_block(owner, &block, address) || status != MR_CU_STATUS_NONE)
        return MR_CU_INVALID_VALUE;
    /* A default stream's name would stand for that of the block's device. */
    const pre_device *device = pre_stream_find(native, &stream);
    bool named = device == block.device ||
                 (device != NULL && block.device->state == PRE_OPEN && !is_default);
    if (named && pre_block_free(&block, stream) == MOOR_OK)
        return MR_CU_SUCCESS;
    return free_after_stream(&block, native);
}

mr_cu_result cuMemFreeAsync_ptsz(mr_cu_address address, mr_cu_stream stream)
{
    return cuMemFreeAsync(address, pre_per_thread(stream));
}
