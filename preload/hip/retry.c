/* The calls that are the runtime's alone, but may need memory that Moorage has cached. */
#include "preload/hip/errors.h"

#define RETRY(name, words)                                                                         \
    mr_hip_result name(PRE_WORDS_##words(PRE_WORD))                                                \
    {                                                                                              \
        return PRE_HIP_WITH_ROOM(RUNTIME(name)(PRE_WORDS_##words(PRE_PASS)));                      \
    }
PRE_HIP_RETRIED(RETRY)

mr_hip_result hipMalloc3D(mr_hip_pitched *pitched, mr_hip_extent extent)
{
    return PRE_HIP_WITH_ROOM(RUNTIME(hipMalloc3D)(pitched, extent));
}

mr_hip_result hipMalloc3DArray(mr_hip_array *array, const mr_hip_format *format,
                               mr_hip_extent extent, unsigned flags)
{
    return PRE_HIP_WITH_ROOM(RUNTIME(hipMalloc3DArray)(array, format, extent, flags));
}

mr_hip_result hipMallocMipmappedArray(mr_hip_mipmap *mipmap, const mr_hip_format *format,
                                      mr_hip_extent extent, unsigned levels, unsigned flags)
{
    return PRE_HIP_WITH_ROOM(
        RUNTIME(hipMallocMipmappedArray)(mipmap, format, extent, levels, flags));
}
