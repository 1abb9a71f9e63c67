/* Finds libcuda and its functions, and puts its errors into words. */
#include "backend/cuda/driver.h"
#include "backend/vendor.h"

#define LIBRARY "libcuda.so.1"

moor_status mr_cuda_load(mr_cu_api *api)
{
#define REQUIRED(name, parameters) {#name, offsetof(mr_cu_api, name), true},
#define OPTIONAL(name, parameters) {#name, offsetof(mr_cu_api, name), false},
    static const mr_symbol symbols[] = {MR_CU_REQUIRED(REQUIRED) MR_CU_OPTIONAL(OPTIONAL)};
    static const char *const names[] = {LIBRARY, NULL};
    void *library;
    MR_TRY(mr_library_open("the NVIDIA driver", names, &library));
    const char *missing = mr_library_bind(library, symbols, MR_COUNT(symbols), api);
    if (missing != NULL)
        return mr_fail(MOOR_ERR_DRIVER,
                       LIBRARY " lacks %s; a driver for CUDA 12.0 or later is needed", missing);
    return MOOR_OK;
}

moor_status mr_cuda_failure(const mr_cuda *cuda, const char *call, mr_cu_result result)
{
    const char *name = NULL;
    if (cuda->api.cuGetErrorName(result, &name) != MR_CU_SUCCESS || name == NULL)
        name = "an unnamed error";
    return mr_fail(result == MR_CU_OUT_OF_MEMORY ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_DRIVER,
                   "%s failed with %s (%u)", call, name, result);
}
