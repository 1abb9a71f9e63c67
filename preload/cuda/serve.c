#include "preload/cuda/serve.h"

#include "preload/cuda/captures.h"
#include "preload/cuda/peers.h"
#include "preload/cuda/pools.h"
#include "preload/cuda/streams.h"
#include "preload/cuda/unspill.h"

static const char *why_not_open(void)
{
    const pre_device *device = pre_device_current();
    bool refused = device != NULL && device->state != PRE_OPEN;
    return refused ? pre_device_refusal(device) : "it was not in a primary context";
}

pre_outcome pre_serve(pre_block *block, mr_cu_stream native, const mr_cu_pool *pool,
                      const void *caller)
{
    moor_stream *stream;
    if (block->size == 0)
        return PRE_LEFT("");
    if (pre_capturing())
        return PRE_LEFT("a graph was being captured");
    block->device = pre_stream_find(native, &stream);
    if (block->device == NULL)
        return PRE_LEFT(why_not_open());
    /* Moorage itself asks about an attached stream. */
    if (pre_is_default_stream(native) && pre_stream_unfit(native))
        return PRE_LEFT("the default stream could not be used");
    if (block->service == PRE_PLAIN && !pre_peers_allow_plain(block->device))
        return PRE_LEFT("another device has no peer access");
    if (block->service != PRE_ORDERED)
        stream = MOOR_STREAM_IDLE;
    else if (!block->device->paged)
        return PRE_LEFT("a segment would not outlive a reset");
    else if (!pre_pool_is_default(block->device, pool))
        return PRE_LEFT("it was not from the default pool");
    return pre_block_take(block, stream, caller);
}

mr_cu_result pre_wait_for_users(const pre_device *owner)
{
    mr_cu_context current = NULL;
    mr_cu_result result = DRIVER(cuCtxGetCurrent)(&current);
    if (result == MR_CU_SUCCESS && current != NULL && pre_device_of(current) == NULL)
        (void)pre_wait_as_free();
    for (int index = 0; result == MR_CU_SUCCESS && index < pre_device_count; index++) {
        mr_cu_context context = pre_devices[index].primary;
        if (context == NULL)
            continue;
        /* Another device's fault is not this free's to report. */
        mr_cu_result waited = pre_within(context, pre_wait_as_free);
        if (index == owner->index || waited == MR_CU_CAPTURE_UNSUPPORTED)
            result = waited;
    }
    return result;
}

mr_cu_result pre_free_waiting(const pre_block *block)
{
    mr_cu_result result = pre_wait_for_users(block->device);
    if (result != MR_CU_SUCCESS)
        return result;
    if (!pre_block_free_unused(block))
        return MR_CU_INVALID_VALUE;
    pre_unspill(block->device);
    return MR_CU_SUCCESS;
}
