/* What a program gets from the driver stays the driver's, if it is linked to Moorage. */
#include "backend/cuda/abi.h"

#include <moorage/client.h>
#include <moorage/tracker.h>

mr_cu_result cuInit(unsigned flags);
mr_cu_result cuDevicePrimaryCtxRetain(mr_cu_context *context, mr_cu_device device);
mr_cu_result cuCtxPushCurrent_v2(mr_cu_context context);
mr_cu_result cuMemAlloc_v2(mr_cu_address *address, size_t size);

int main(void)
{
    mr_cu_context primary;
    mr_cu_address block;
    moor_context *context;
    if (cuInit(0) != 0 || cuDevicePrimaryCtxRetain(&primary, 0) != 0 ||
        cuCtxPushCurrent_v2(primary) != 0 || cuMemAlloc_v2(&block, 100) != 0 ||
        moor_context_default(&context) != MOOR_OK)
        return 1;
    moor_foreign range = {
        .struct_size = sizeof range, .base = (void *)block, .size = 100, .kind = MOOR_DEVICE};
    return moor_track(context, &range) != MOOR_OK || moor_device_reset(context, 0, NULL) != MOOR_OK;
}
