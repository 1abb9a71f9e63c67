#include "preload/hip/errors.h"

/* Older than any error that the runtime holds. */
static _Thread_local mr_hip_result unread;

static void set_aside(mr_hip_result error)
{
    if (error != MR_HIP_SUCCESS && pre_hip_major() >= 7)
        unread = error;
}

void pre_hip_begin(void)
{
    set_aside(RUNTIME(hipGetLastError)());
}

void pre_hip_clear(void)
{
    (void)RUNTIME(hipGetLastError)();
}

/* No call sets the last error, so the runtime is given one that ends in the same way. Any other
 * failure is a faulted device's, which the runtime goes on reporting. */
mr_hip_result pre_hip_finish(mr_hip_result result)
{
    int device;
    void *pointer;
    pre_hip_clear();
    if (result == MR_HIP_SUCCESS)
        (void)RUNTIME(hipGetDevice)(&device);
    else if (result == MR_HIP_INVALID_VALUE)
        (void)RUNTIME(hipGetDevice)(NULL);
    else if (result == MR_HIP_OUT_OF_MEMORY)
        (void)RUNTIME(hipMalloc)(&pointer, SIZE_MAX);
    else
        set_aside(result);
    return result;
}

mr_hip_result pre_hip_refuse(void)
{
    return pre_hip_finish(MR_HIP_INVALID_VALUE);
}

mr_hip_result hipPeekAtLastError(void)
{
    mr_hip_result newer = RUNTIME(hipPeekAtLastError)();
    return newer != MR_HIP_SUCCESS ? newer : unread;
}

mr_hip_result hipGetLastError(void)
{
    mr_hip_result newer = RUNTIME(hipGetLastError)();
    mr_hip_result older = unread;
    unread = MR_HIP_SUCCESS;
    return newer != MR_HIP_SUCCESS ? newer : older;
}
