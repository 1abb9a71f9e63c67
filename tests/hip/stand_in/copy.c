/* Copies and fills. */
#include "inside.h"

static mr_hip_result enter_queue(const char *call, mr_hip_stream stream, int *device)
{
    REQUIRE(enter_stream(call, stream, device));
    if (stream == NULL && mr_sim_ruin_stream(MODEL, *device, stream, call))
        return refuse(MR_HIP_CAPTURE_IMPLICIT);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemcpyAsync(void *to, const void *from, size_t size, mr_hip_copy_kind kind,
                             mr_hip_stream stream)
{
    int device;
    REQUIRE(enter_queue(__func__, stream, &device));
    /* The runtime goes by the addresses, whatever the kind. */
    if (kind > MR_HIP_BY_ADDRESS)
        return BREACH(MR_HIP_INVALID_VALUE, "of a kind not modelled");
    return as_invalid(FORWARD(copy, device, stream, stand_in_route((uintptr_t)to, (uintptr_t)from),
                              (moor_transfer){to, from, size}));
}

mr_hip_result hipMemsetAsync(void *to, int byte, size_t size, mr_hip_stream stream)
{
    int device;
    REQUIRE(enter_queue(__func__, stream, &device));
    return as_invalid(FORWARD(fill, device, stream, (uintptr_t)to, (uint8_t)byte, size));
}

/* NOLINTBEGIN(readability-non-const-parameter): the parameters are the runtime's. */
mr_hip_result hipMemcpyBatchAsync(void **to, void **from, size_t *sizes, size_t count,
                                  mr_hip_copy_attributes *attributes, size_t *firsts,
                                  size_t attribute_count, size_t *failed, mr_hip_stream stream)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    if (mr_sim_ruin_stream(MODEL, device, stream, __func__))
        return refuse(MR_HIP_CAPTURE_UNSUPPORTED);
    if (count == 0 || attributes != NULL || firsts != NULL || attribute_count != 0)
        return BREACH(MR_HIP_NOT_SUPPORTED, "that is empty, or has attributes");
    *failed = 0;
    return as_invalid(stand_in_batch(device, stream, to, from, sizes, count));
}
/* NOLINTEND(readability-non-const-parameter) */
