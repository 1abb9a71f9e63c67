/* Device and pinned allocations. Arguments that the runtime would refuse go to it. */
#include "preload/hip/devices.h"

#define PLACEMENT_FLAGS ((unsigned)MR_HIP_HOST_PORTABLE | MR_HIP_HOST_MAPPED)

/* The whole of a hook. `attempt` gives a pre_outcome, and the rest is the runtime's call. */
#define SERVE(attempt, name, ...)                                                                  \
    __extension__({                                                                                \
        mr_hip_result served_;                                                                     \
        if (pre_hip_passes(PRE_CALLER)) {                                                          \
            served_ = RUNTIME(name)(__VA_ARGS__);                                                  \
        } else {                                                                                   \
            pre_hip_begin();                                                                       \
            pre_outcome outcome_ = (attempt);                                                      \
            served_ = outcome_.reason == NULL                                                      \
                          ? pre_hip_finish(outcome_.result)                                        \
                          : pre_fell_back(PRE_HIP_RETRYING(RUNTIME(name)(__VA_ARGS__)),            \
                                          outcome_.reason);                                        \
        }                                                                                          \
        served_;                                                                                   \
    })

/* Whether a capture forbids an allocation depends on its mode and the thread's. The runtime decides
 * that, and reports a fault, before it looks at the size. */
static bool may_allocate(void)
{
    void *nothing;
    return RUNTIME(hipMalloc)(&nothing, 0) == MR_HIP_SUCCESS;
}

static pre_outcome take(void **pointer, pre_block block, const void *caller)
{
    if (pointer == NULL || block.size == 0 || !may_allocate())
        return PRE_LEFT("");
    const char *obstacle = pre_hip_open(pre_hip_current(), &block.device);
    if (obstacle != NULL)
        return PRE_LEFT(obstacle);
    /* The runtime's switch for peer access does not cover pages. */
    if (block.service == PRE_PLAIN && block.device->paged)
        return PRE_LEFT("the heap is paged");
    pre_outcome outcome = pre_block_take(&block, MOOR_STREAM_IDLE, caller);
    *pointer = pre_served(outcome) ? (void *)block.base : NULL;
    return outcome;
}

/* ---- Device memory ---- */

static pre_outcome plain(void **pointer, size_t size, const void *caller)
{
    return take(pointer, (pre_block){.size = size, .service = PRE_PLAIN}, caller);
}

mr_hip_result hipMalloc(void **pointer, size_t size)
{
    return SERVE(plain(pointer, size, PRE_CALLER), hipMalloc, pointer, size);
}

/* 0 if it is unknown. The runtime collects all of a device's properties for each question. */
static size_t pitch_alignment(int index)
{
    static atomic_int known[PRE_MAX_DEVICES];
    int value = known[index];
    if (value == 0 &&
        RUNTIME(hipDeviceGetAttribute)(&value, MR_HIP_PITCH_ALIGNMENT, index) == MR_HIP_SUCCESS)
        known[index] = value;
    return value > 0 ? (size_t)value : 0;
}

static pre_outcome pitched(void **pointer, size_t *pitch, size_t width, size_t height,
                           const void *caller)
{
    pre_device *device;
    size_t size;
    if (pitch == NULL || width == 0 || height == 0)
        return PRE_LEFT("");
    const char *obstacle = pre_hip_open(pre_hip_current(), &device);
    if (obstacle != NULL)
        return PRE_LEFT(obstacle);
    size_t alignment = pitch_alignment(device->index);
    if (alignment == 0)
        return PRE_LEFT("the device does not say how it aligns rows");
    size_t padded = (width + alignment - 1) / alignment * alignment;
    if (padded < width || __builtin_mul_overflow(padded, height, &size))
        return PRE_LEFT("");
    pre_outcome outcome = plain(pointer, size, caller);
    if (pre_served(outcome))
        *pitch = padded;
    return outcome;
}

mr_hip_result hipMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height)
{
    return SERVE(pitched(pointer, pitch, width, height, PRE_CALLER), hipMallocPitch, pointer, pitch,
                 width, height);
}

mr_hip_result hipMemAllocPitch(void **pointer, size_t *pitch, size_t width, size_t height,
                               unsigned element)
{
    bool valid = element == 4 || element == 8 || element == 16;
    return SERVE(valid ? pitched(pointer, pitch, width, height, PRE_CALLER) : PRE_LEFT(""),
                 hipMemAllocPitch, pointer, pitch, width, height, element);
}

/* The runtime's pools have attributes, access lists and graph nodes that the hooks do not follow.
 */
static pre_outcome ordered(size_t size)
{
    return PRE_LEFT(size != 0 ? "it was stream-ordered" : "");
}

mr_hip_result hipMallocAsync(void **pointer, size_t size, mr_hip_stream stream)
{
    return SERVE(ordered(size), hipMallocAsync, pointer, size, stream);
}

mr_hip_result hipMallocFromPoolAsync(void **pointer, size_t size, mr_hip_pool pool,
                                     mr_hip_stream stream)
{
    return SERVE(ordered(size), hipMallocFromPoolAsync, pointer, size, pool, stream);
}

/* ---- Pinned memory ---- */

static pre_outcome pinned(void **pointer, size_t size, unsigned flags, unsigned served_flags,
                          const void *caller)
{
    if ((flags & ~served_flags) != 0)
        return PRE_LEFT(size != 0 ? "its flags asked for another kind of pinned memory" : "");
    return take(pointer, (pre_block){.size = size, .service = PRE_PINNED, .flags = flags}, caller);
}

mr_hip_result hipHostMalloc(void **pointer, size_t size, unsigned flags)
{
    return SERVE(pinned(pointer, size, flags, PLACEMENT_FLAGS | MR_HIP_HOST_COHERENT, PRE_CALLER),
                 hipHostMalloc, pointer, size, flags);
}

/* Later releases refuse the flag for coherence here. */
mr_hip_result hipHostAlloc(void **pointer, size_t size, unsigned flags)
{
    return SERVE(pinned(pointer, size, flags, PLACEMENT_FLAGS, PRE_CALLER), hipHostAlloc, pointer,
                 size, flags);
}

mr_hip_result hipMallocHost(void **pointer, size_t size)
{
    return SERVE(pinned(pointer, size, 0, 0, PRE_CALLER), hipMallocHost, pointer, size);
}

mr_hip_result hipMemAllocHost(void **pointer, size_t size)
{
    return SERVE(pinned(pointer, size, 0, 0, PRE_CALLER), hipMemAllocHost, pointer, size);
}
