/* The gather kernel. */
#include "backend/cuda/driver.h"

moor_status mr_cuda_gather_load(mr_backend *backend, int device)
{
    (void)backend;
    return mr_fail(MOOR_ERR_UNSUPPORTED, "there is no gather kernel for device %d", device);
}

moor_status mr_cuda_gather(mr_backend *backend, int device, void *stream, uintptr_t table,
                           size_t count, unsigned width)
{
    (void)stream;
    (void)table;
    (void)count;
    (void)width;
    return mr_cuda_gather_load(backend, device);
}
