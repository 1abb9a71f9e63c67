/* Loading and launching the kernels of gather.cu. */
#include "backend/cuda/driver.h"

#include "backend/cuda/gather_ptx.inc"

#define WARPS (GATHER_THREADS / 32)

/* On an H200, three blocks fill a PCIe 5 link, and eight slow a matrix product three times as much
 * as four. */
#define DEFAULT_WIDTH 4

/* No later try would change these. */
static bool cannot_compile(mr_cu_result result)
{
    return result == MR_CU_INVALID_PTX || result == MR_CU_NO_COMPILER ||
           result == MR_CU_UNSUPPORTED_PTX || result == MR_CU_COMPILER_DISABLED ||
           result == MR_CU_NO_BINARY || result == MR_CU_NOT_SUPPORTED;
}

static moor_status load(mr_cuda *cuda, int index)
{
    mr_cuda_device *device = &cuda->devices[index];
    mr_cu_module module = device->module;
    mr_cu_function kernel = NULL;
    if (device->kernel != NULL)
        return MOOR_OK;
    if (device->compile_refusal == MR_CU_SUCCESS) {
        mr_cuda_scope scope = mr_cuda_enter_relaxed(&cuda->backend, index);
        if (module == NULL && MR_CUDA_CALL(&scope, cuModuleLoadData, &module, gather_ptx))
            device->module = module;
        MR_CUDA_DO(&scope, cuModuleGetFunction, &device->block_kernel, module,
                   "moor_gather_blocks");
        if (MR_CUDA_CALL(&scope, cuModuleGetFunction, &kernel, module, "moor_gather"))
            MR_STORE(device->kernel, kernel);
        moor_status status = mr_cuda_leave(&scope);
        if (!cannot_compile(scope.result))
            return status;
        device->compile_refusal = scope.result;
    }
    (void)mr_cuda_failure(cuda, "compiling the gather kernel", device->compile_refusal);
    return MOOR_ERR_UNSUPPORTED;
}

moor_status mr_cuda_gather_load(mr_backend *backend, int device)
{
    mr_cuda *cuda = (mr_cuda *)backend;
    if (MR_LIKELY(MR_LOAD(cuda->devices[device].kernel) != NULL))
        return MOOR_OK;
    (void)pthread_mutex_lock(&cuda->opening);
    moor_status status = load(cuda, device);
    (void)pthread_mutex_unlock(&cuda->opening);
    return status;
}

/* `items` is the work for one warp each. */
static moor_status launch(mr_backend *backend, int device, void *stream, mr_cu_function kernel,
                          void **parameters, size_t items, unsigned width)
{
    if (items == 0)
        return MOOR_OK;
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (mr_cuda_would_ruin(&scope, stream))
        return mr_cuda_leave_busy(&scope, "a kernel on the legacy stream");
    unsigned blocks = (unsigned)mr_min(width != 0 ? width : DEFAULT_WIDTH, (items - 1) / WARPS + 1);
    MR_CUDA_DO(&scope, cuLaunchKernel, kernel, blocks, 1, 1, GATHER_THREADS, 1, 1, 0, stream,
               parameters, NULL);
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_gather(mr_backend *backend, int device, void *stream, uintptr_t table,
                           size_t count, unsigned width)
{
    uint64_t values[] = {table, count};
    return launch(backend, device, stream, MR_LOAD(((mr_cuda *)backend)->devices[device].kernel),
                  (void *[]){&values[0], &values[1]}, count, width);
}

moor_status mr_cuda_gather_blocks(mr_backend *backend, int device, void *stream,
                                  const mr_block_launch *blocks, unsigned width)
{
    _Static_assert(sizeof *blocks <= 4096, "a kernel's parameters have at most 4 KiB");
    return launch(backend, device, stream, ((mr_cuda *)backend)->devices[device].block_kernel,
                  (void *[]){(void *)blocks},
                  (size_t)blocks->pairs * blocks->planes * blocks->parts, width);
}
