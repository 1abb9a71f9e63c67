/* Linear copies and fills. Their ends are checked against the blocks, and large copies of pageable
 * memory are staged by Moorage. */
#include "preload/core/copies.h"

#include "preload/core/captures.h"
#include "preload/hip/devices.h"

#include <moorage/copy.h>
#include <moorage/stream.h>

static pre_memory memory_at(uintptr_t address, const pre_device *device)
{
    mr_hip_pointer found;
    if (RUNTIME(hipPointerGetAttributes)(&found, (void *)address) != MR_HIP_SUCCESS)
        return PRE_OTHER_MEMORY;
    if (found.type == MR_HIP_MEMORY_UNKNOWN)
        return PRE_PAGEABLE;
    return found.type == MR_HIP_MEMORY_DEVICE && found.managed == 0 && found.device == device->index
               ? PRE_THIS_DEVICE
               : PRE_OTHER_MEMORY;
}

/* The source is read only once the stream has reached the copy. After any failure the runtime does
 * the whole copy again, and so gives its own error. */
static bool stage(pre_copy copy, mr_hip_stream native, bool blocking)
{
    pre_device *device;
    int index = pre_hip_current();
    moor_stream *stream = native == PRE_HIP_PER_THREAD ? MOOR_STREAM_PER_THREAD : NULL;
    if (native != NULL && native != PRE_HIP_PER_THREAD) {
        if (RUNTIME(hipStreamGetDevice)(native, &index) != MR_HIP_SUCCESS)
            return false;
        stream = moor_stream_raw(native);
    }
    return pre_hip_open(index, &device) == NULL && pre_copy_is_staged(copy, device, memory_at) &&
           RUNTIME(hipStreamSynchronize)(native) == MR_HIP_SUCCESS &&
           moor_copy_async(pre_context, (void *)copy.to, (void *)copy.from, copy.size, stream) ==
               MOOR_OK &&
           (!blocking || RUNTIME(hipStreamSynchronize)(native) == MR_HIP_SUCCESS);
}

/* Says whether the call has been dealt with, and if so sets its result. A wait for any stream may
 * ruin a capture, so nothing is staged beside one. */
static bool intervene(pre_copy copy, mr_hip_stream stream, bool blocking, const void *caller,
                      mr_hip_result *result)
{
    if (pre_hip_passes(caller))
        return false;
    if (pre_copy_overruns(copy)) {
        *result = pre_hip_refuse();
        return true;
    }
    if (!pre_copy_may_be_staged(copy) || copy.to == 0 || copy.from == 0 || !pre_captures_hold())
        return false;
    pre_hip_begin();
    bool staged = stage(copy, pre_hip_stream(stream), blocking);
    pre_captures_release();
    *result = pre_hip_finish(MR_HIP_SUCCESS);
    if (staged)
        (void)pre_count(PRE_COPY);
    return staged;
}

static pre_direction direction_of(mr_hip_copy_kind kind)
{
    if (kind == MR_HIP_BY_ADDRESS)
        return PRE_EITHER;
    if (kind == MR_HIP_TO_DEVICE)
        return PRE_TO_DEVICE;
    return kind == MR_HIP_TO_HOST ? PRE_TO_HOST : PRE_NEITHER;
}

/* The parameters of each shape of call, and its arguments. */
#define COPY void *to, const void *from, size_t size
#define DEVICE_COPY void *to, void *from, size_t size
#define FILL void *to, int byte, size_t size
#define KIND mr_hip_copy_kind kind
#define STREAM mr_hip_stream stream

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and lists. */
#define HOOK(name, parameters, arguments, source, allowed, meant, blocking)                        \
    mr_hip_result name parameters                                                                  \
    {                                                                                              \
        mr_hip_result result;                                                                      \
        pre_copy copy = {(uintptr_t)to, (uintptr_t)(source), size, allowed};                       \
        return intervene(copy, meant, blocking, PRE_CALLER, &result) ? result                      \
                                                                     : RUNTIME(name) arguments;    \
    }
#define BY_KIND(name, parameters, arguments, meant, blocking)                                      \
    HOOK(name, parameters, arguments, from, direction_of(kind), meant, blocking)
#define BY_NAME(name, shape, allowed)                                                              \
    HOOK(name, (shape), (to, from, size), from, allowed, NULL, true)                               \
    HOOK(name##Async, (shape, STREAM), (to, from, size, stream), from, allowed, stream, false)
#define FILLS(suffix)                                                                              \
    HOOK(hipMemset##suffix, (FILL), (to, byte, size), 0, PRE_NEITHER, NULL, true)                  \
    HOOK(hipMemsetAsync##suffix, (FILL, STREAM), (to, byte, size, stream), 0, PRE_NEITHER, stream, \
         false)
/* NOLINTEND(bugprone-macro-parentheses) */

BY_KIND(hipMemcpy, (COPY, KIND), (to, from, size, kind), NULL, true)
BY_KIND(hipMemcpy_spt, (COPY, KIND), (to, from, size, kind), PRE_HIP_PER_THREAD, true)
BY_KIND(hipMemcpyWithStream, (COPY, KIND, STREAM), (to, from, size, kind, stream), stream, true)
BY_KIND(hipMemcpyAsync, (COPY, KIND, STREAM), (to, from, size, kind, stream), stream, false)
BY_KIND(hipMemcpyAsync_spt, (COPY, KIND, STREAM), (to, from, size, kind, stream),
        pre_hip_per_thread(stream), false)
BY_NAME(hipMemcpyHtoD, COPY, PRE_TO_DEVICE)
BY_NAME(hipMemcpyDtoH, DEVICE_COPY, PRE_TO_HOST)
BY_NAME(hipMemcpyDtoD, DEVICE_COPY, PRE_NEITHER)
FILLS()
FILLS(_spt)
