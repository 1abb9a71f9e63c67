#include "preload/hip/wait.h"

#include "preload/core/captures.h"

/* A free waits for the device and, on a relaxed thread, spares every capture. */
static mr_hip_result free_a_byte(void)
{
    void *pointer;
    mr_hip_capture_mode mode = MR_HIP_MODE_RELAXED;
    mr_hip_result result = RUNTIME(hipThreadExchangeStreamCaptureMode)(&mode);
    if (result != MR_HIP_SUCCESS)
        return result;
    result = RUNTIME(hipMalloc)(&pointer, 1);
    bool pinned = result == MR_HIP_OUT_OF_MEMORY;
    if (pinned)
        result = RUNTIME(hipHostMalloc)(&pointer, 1, MR_HIP_HOST_PORTABLE);
    if (result == MR_HIP_SUCCESS)
        result = pinned ? RUNTIME(hipHostFree)(pointer) : RUNTIME(hipFree)(pointer);
    (void)RUNTIME(hipThreadExchangeStreamCaptureMode)(&mode);
    return result;
}

static mr_hip_result wait_for_current_device(void)
{
    if (!pre_captures_hold())
        return free_a_byte();
    mr_hip_result result = RUNTIME(hipDeviceSynchronize)();
    pre_captures_release();
    return result;
}

static mr_hip_result wait_for(int index, int current)
{
    if (index == current)
        return wait_for_current_device();
    mr_hip_result result = RUNTIME(hipSetDevice)(index);
    if (result == MR_HIP_SUCCESS)
        result = wait_for_current_device();
    (void)RUNTIME(hipSetDevice)(current);
    return result;
}

static bool is_active(int index)
{
    unsigned flags;
    int active = 1;
    (void)RUNTIME(hipDevicePrimaryCtxGetState)(index, &flags, &active);
    return active != 0;
}

/* The runtime waits for the owner alone, but its commands on other devices hold a reference to the
 * allocation. A block has no such protection from reuse. */
mr_hip_result pre_hip_wait_for_users(const pre_device *owner)
{
    int current = pre_hip_current();
    int count = moor_device_count(pre_context);
    /* Another device's fault is not this call's to report. */
    for (int index = 0; index < count; index++) {
        if (index != owner->index && is_active(index))
            (void)wait_for(index, current);
    }
    return wait_for(owner->index, current);
}
