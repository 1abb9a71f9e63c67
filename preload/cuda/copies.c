/* Linear copies and fills. The driver checks their ends against Moorage's pages, so they are
 * checked against the blocks here. Large copies of pageable memory are staged by Moorage. */
#include "preload/core/copies.h"
#include "preload/cuda/captures.h"
#include "preload/cuda/streams.h"

#include <moorage/copy.h>

static pre_memory memory_at(uintptr_t address, const pre_device *device)
{
    unsigned type = 0;
    unsigned managed = 0;
    int index = -1;
    mr_cu_pointer_attribute attributes[] = {MR_CU_POINTER_TYPE, MR_CU_POINTER_MANAGED,
                                            MR_CU_POINTER_DEVICE};
    void *values[] = {&type, &managed, &index};
    if (DRIVER(cuPointerGetAttributes)(3, attributes, values, address) != MR_CU_SUCCESS)
        return PRE_OTHER_MEMORY;
    if (type == 0)
        return PRE_PAGEABLE;
    return type == MR_CU_MEMORY_DEVICE && managed == 0 && index == device->index ? PRE_THIS_DEVICE
                                                                                 : PRE_OTHER_MEMORY;
}

/* The driver reads so large a source only once the stream has reached the copy. After any failure
 * the driver does the whole copy again, and so gives its own error. */
static bool stage(pre_copy copy, mr_cu_stream native, bool blocking)
{
    moor_stream *stream;
    if (!pre_copy_may_be_staged(copy) || pre_capturing())
        return false;
    const pre_device *device = pre_stream_find(native, &stream);
    if (device == NULL || !pre_copy_is_staged(copy, device, memory_at) ||
        DRIVER(cuStreamSynchronize)(native) != MR_CU_SUCCESS ||
        moor_copy_async(pre_context, (void *)copy.to, (void *)copy.from, copy.size, stream) !=
            MOOR_OK ||
        (blocking && DRIVER(cuStreamSynchronize)(native) != MR_CU_SUCCESS))
        return false;
    (void)pre_count(PRE_COPY);
    return true;
}

/* Says whether the call has been dealt with, and if so sets its result. */
static bool intervene(pre_copy copy, mr_cu_stream stream, bool blocking, mr_cu_result *result)
{
    bool overrun = pre_copy_overruns(copy);
    *result = overrun ? MR_CU_INVALID_VALUE : MR_CU_SUCCESS;
    return overrun || stage(copy, stream, blocking);
}

/* The four variants of one call: blocking or on a stream, with either default stream. `Second` is
 * the type of the source, or of a fill's byte; `source` is the address that it stands for. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names. */
#define BLOCKING(name, First, Second, source, allowed, stream)                                     \
    mr_cu_result name(First to, Second from, size_t size)                                          \
    {                                                                                              \
        mr_cu_result result;                                                                       \
        pre_copy copy = {(uintptr_t)to, (uintptr_t)(source), size, allowed};                       \
        return intervene(copy, stream, true, &result) ? result : DRIVER(name)(to, from, size);     \
    }
#define QUEUED(name, First, Second, source, allowed, meant)                                        \
    mr_cu_result name(First to, Second from, size_t size, mr_cu_stream stream)                     \
    {                                                                                              \
        mr_cu_result result;                                                                       \
        pre_copy copy = {(uintptr_t)to, (uintptr_t)(source), size, allowed};                       \
        return intervene(copy, meant, false, &result) ? result                                     \
                                                      : DRIVER(name)(to, from, size, stream);      \
    }
#define VARIANTS(blocking, queued, ...)                                                            \
    BLOCKING(blocking, __VA_ARGS__, NULL)                                                          \
    BLOCKING(blocking##_ptds, __VA_ARGS__, PRE_STREAM_PER_THREAD)                                  \
    QUEUED(queued, __VA_ARGS__, stream)                                                            \
    QUEUED(queued##_ptsz, __VA_ARGS__, pre_per_thread(stream))
/* NOLINTEND(bugprone-macro-parentheses) */

VARIANTS(cuMemcpy, cuMemcpyAsync, mr_cu_address, mr_cu_address, from, PRE_EITHER)
VARIANTS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, mr_cu_address, const void *, from, PRE_TO_DEVICE)
VARIANTS(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, mr_cu_address, from, PRE_TO_HOST)
VARIANTS(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, mr_cu_address, mr_cu_address, from, PRE_NEITHER)
VARIANTS(cuMemsetD8_v2, cuMemsetD8Async, mr_cu_address, unsigned char, 0, PRE_NEITHER)
