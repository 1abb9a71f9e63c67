/* Linear copies and fills. The driver checks their ends against Moorage's pages, so they are
 * checked against the blocks here. Large copies of pageable memory are staged by Moorage. */
#include "preload/blocks.h"
#include "preload/captures.h"
#include "preload/streams.h"

#include <moorage/copy.h>

/* Below this, moor_copy itself leaves the staging to the driver. */
#define STAGED_FROM ((size_t)4 << 20)

typedef enum direction {
    TO_DEVICE = 1,
    TO_HOST = 2,
    EITHER = TO_DEVICE | TO_HOST,
    ON_DEVICE = 0
} direction;

typedef struct request {
    mr_cu_address to;
    mr_cu_address from;
    size_t size;
    direction allowed;
} request;

typedef enum memory {
    PAGEABLE,
    THIS_DEVICE,
    OTHER
} memory;

static memory memory_at(mr_cu_address address, const pre_device *device)
{
    unsigned type = 0;
    unsigned managed = 0;
    int index = -1;
    mr_cu_pointer_attribute attributes[] = {MR_CU_POINTER_TYPE, MR_CU_POINTER_MANAGED,
                                            MR_CU_POINTER_DEVICE};
    void *values[] = {&type, &managed, &index};
    if (DRIVER(cuPointerGetAttributes)(3, attributes, values, address) != MR_CU_SUCCESS)
        return OTHER;
    if (type == 0)
        return PAGEABLE;
    return type == MR_CU_MEMORY_DEVICE && managed == 0 && index == device->index ? THIS_DEVICE
                                                                                 : OTHER;
}

static bool is_staged(request copy, const pre_device *device)
{
    memory to = memory_at(copy.to, device);
    memory from = to != OTHER ? memory_at(copy.from, device) : OTHER;
    return ((copy.allowed & TO_DEVICE) != 0 && to == THIS_DEVICE && from == PAGEABLE) ||
           ((copy.allowed & TO_HOST) != 0 && to == PAGEABLE && from == THIS_DEVICE);
}

/* The driver reads so large a source only once the stream has reached the copy. After any failure
 * the driver does the whole copy again, and so gives its own error. */
static bool stage(request copy, mr_cu_stream native, bool blocking)
{
    moor_stream *stream;
    if (copy.size < STAGED_FROM || copy.allowed == ON_DEVICE || pre_capturing())
        return false;
    const pre_device *device = pre_stream_find(native, &stream);
    if (device == NULL || !is_staged(copy, device) ||
        DRIVER(cuStreamSynchronize)(native) != MR_CU_SUCCESS ||
        moor_copy_async(pre_context, (void *)copy.to, (void *)copy.from, copy.size, stream) !=
            MOOR_OK ||
        (blocking && DRIVER(cuStreamSynchronize)(native) != MR_CU_SUCCESS))
        return false;
    (void)pre_count(PRE_COPY);
    return true;
}

/* Says whether the call has been dealt with, and if so sets its result. */
static bool intervene(request copy, mr_cu_stream stream, bool blocking, mr_cu_result *result)
{
    bool overrun = pre_block_overrun(copy.to, copy.size) || pre_block_overrun(copy.from, copy.size);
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
        request copy = {(uintptr_t)to, (uintptr_t)(source), size, allowed};                        \
        return intervene(copy, stream, true, &result) ? result : DRIVER(name)(to, from, size);     \
    }
#define QUEUED(name, First, Second, source, allowed, meant)                                        \
    mr_cu_result name(First to, Second from, size_t size, mr_cu_stream stream)                     \
    {                                                                                              \
        mr_cu_result result;                                                                       \
        request copy = {(uintptr_t)to, (uintptr_t)(source), size, allowed};                        \
        return intervene(copy, meant, false, &result) ? result                                     \
                                                      : DRIVER(name)(to, from, size, stream);      \
    }
#define VARIANTS(blocking, queued, ...)                                                            \
    BLOCKING(blocking, __VA_ARGS__, NULL)                                                          \
    BLOCKING(blocking##_ptds, __VA_ARGS__, PRE_STREAM_PER_THREAD)                                  \
    QUEUED(queued, __VA_ARGS__, stream)                                                            \
    QUEUED(queued##_ptsz, __VA_ARGS__, pre_per_thread(stream))
/* NOLINTEND(bugprone-macro-parentheses) */

VARIANTS(cuMemcpy, cuMemcpyAsync, mr_cu_address, mr_cu_address, from, EITHER)
VARIANTS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, mr_cu_address, const void *, from, TO_DEVICE)
VARIANTS(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, mr_cu_address, from, TO_HOST)
VARIANTS(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, mr_cu_address, mr_cu_address, from, ON_DEVICE)
VARIANTS(cuMemsetD8_v2, cuMemsetD8Async, mr_cu_address, unsigned char, 0, ON_DEVICE)
