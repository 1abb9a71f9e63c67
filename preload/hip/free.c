/* The calls that end blocks. The runtime must not be asked to free any address of Moorage's, since
 * it would free the whole segment. */
#include "preload/core/reset.h"
#include "preload/hip/wait.h"

static mr_hip_result free_waiting(pre_owner owner, const pre_block *block, const void *pointer)
{
    if (owner != PRE_OURS || block->base != (uintptr_t)pointer || block->service == PRE_IMPORT)
        return MR_HIP_INVALID_VALUE;
    mr_hip_result result = pre_hip_wait_for_users(block->device);
    if (result != MR_HIP_SUCCESS)
        return result;
    return pre_block_free_unused(block) ? MR_HIP_SUCCESS : MR_HIP_INVALID_VALUE;
}

/* Each of these calls takes either kind of memory. Given NULL, it still fails and ruins a capture
 * just where it otherwise would. */
static mr_hip_result release(__typeof__(hipFree) *call, void *pointer)
{
    pre_block block;
    pre_owner owner = pre_hip_find(pointer, &block);
    if (owner == PRE_DRIVERS)
        return call(pointer);
    pre_hip_begin();
    mr_hip_result result = call(NULL);
    return result != MR_HIP_SUCCESS ? result : pre_hip_finish(free_waiting(owner, &block, pointer));
}

mr_hip_result hipFree(void *pointer)
{
    return release(RUNTIME(hipFree), pointer);
}

mr_hip_result hipHostFree(void *pointer)
{
    return release(RUNTIME(hipHostFree), pointer);
}

mr_hip_result hipFreeHost(void *pointer)
{
    return release(RUNTIME(hipFreeHost), pointer);
}

/* For memory that is no pool's, the runtime waits as in hipFree. A graph cannot own a block. */
mr_hip_result hipFreeAsync(void *pointer, mr_hip_stream stream)
{
    pre_block block;
    mr_hip_capture_status status = MR_HIP_STATUS_NONE;
    pre_owner owner = pre_hip_find(pointer, &block);
    if (owner == PRE_DRIVERS)
        return RUNTIME(hipFreeAsync)(pointer, stream);
    pre_hip_begin();
    mr_hip_result result = pre_hip_stream(stream) != NULL
                               ? RUNTIME(hipStreamIsCapturing)(stream, &status)
                               : MR_HIP_SUCCESS;
    if (result != MR_HIP_SUCCESS)
        return result;
    return status != MR_HIP_STATUS_NONE ? pre_hip_refuse()
                                        : pre_hip_finish(free_waiting(owner, &block, pointer));
}

/* A reset destroys Moorage's streams, and frees all memory that belongs to this device alone. That
 * includes pinned memory only where there is no other device. */
static void retire(pre_device *device)
{
    (void)pthread_mutex_lock(&pre_lock);
    (void)pre_hip_wait_for_users(device);
    bool first = atomic_exchange(&device->state, PRE_RETIRED) == PRE_OPEN;
    (void)pre_reset_blocks(device, moor_device_count(pre_context) > 1 ? PRE_PINNED : PRE_SERVICES);
    /* A segment that an importer kept from going is the runtime's to free. */
    if (first)
        (void)moor_pool_trim(device->heap, 0);
    (void)moor_pool_trim(device->pinned, 0);
    (void)pthread_mutex_unlock(&pre_lock);
}

mr_hip_result hipDeviceReset(void)
{
    if (pre_context != NULL && !pre_hip_passes(PRE_CALLER)) {
        pre_hip_begin();
        pre_device *device = pre_hip_opened(pre_hip_current());
        if (device != NULL)
            retire(device);
        pre_hip_clear();
    }
    return RUNTIME(hipDeviceReset)();
}
