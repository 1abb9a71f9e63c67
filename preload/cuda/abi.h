/* The part of libcuda's binary interface that the preload needs beyond the backend's. A test holds
 * it against the vendor's header wherever that is installed. */
#ifndef PRELOAD_CUDA_ABI_H
#define PRELOAD_CUDA_ABI_H

#include "backend/cuda/abi.h"
#include "preload/core/library.h"

#define PRE_CU_TYPES(X)                                                                            \
    X(mr_cu_pool, struct mr_cu_pool_tag *, CUmemoryPool)                                           \
    X(mr_cu_pool_attribute, unsigned, CUmemPool_attribute)                                         \
    X(mr_cu_place, struct mr_cu_location, CUmemLocation)                                           \
    X(mr_cu_memory_type, unsigned, CUmemAllocationType)                                            \
    X(mr_cu_edge, struct mr_cu_edge_tag, CUgraphEdgeData)                                          \
    X(mr_cu_affinity, struct mr_cu_affinity_tag, CUexecAffinityParam)                              \
    X(mr_cu_context_options, struct mr_cu_context_options_tag, CUctxCreateParams)                  \
    X(mr_cu_lookup_result, unsigned, CUdriverProcAddressQueryResult)
PRE_CU_TYPES(MR_CU_TYPEDEF)

#define PRE_CU_CONSTANTS(X)                                                                        \
    X(MR_CU_INVALID_HANDLE, 400, CUDA_ERROR_INVALID_HANDLE)                                        \
    X(MR_CU_NOT_FOUND, 500, CUDA_ERROR_NOT_FOUND)                                                  \
    X(MR_CU_PEER_UNSUPPORTED, 217, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)                             \
    X(MR_CU_LEGACY, 1, CU_GET_PROC_ADDRESS_LEGACY_STREAM)                                          \
    X(MR_CU_PER_THREAD, 2, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)                          \
    X(MR_CU_CONTEXT_SYNC_MEMOPS, 0x80, CU_CTX_SYNC_MEMOPS)                                         \
    X(MR_CU_POINTER_HOST, 4, CU_POINTER_ATTRIBUTE_HOST_POINTER)                                    \
    X(MR_CU_POINTER_SYNC_MEMOPS, 6, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)                              \
    X(MR_CU_POINTER_BUFFER_ID, 7, CU_POINTER_ATTRIBUTE_BUFFER_ID)                                  \
    X(MR_CU_POINTER_HANDLE_TYPES, 14, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES)                   \
    X(MR_CU_POINTER_RDMA, 15, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE)                     \
    X(MR_CU_POINTER_POOL, 17, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)                                 \
    X(MR_CU_POINTER_MAPPING_SIZE, 18, CU_POINTER_ATTRIBUTE_MAPPING_SIZE)                           \
    X(MR_CU_POINTER_MAPPING_BASE, 19, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR)                      \
    X(MR_CU_POOL_THRESHOLD, 4, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)                                  \
    X(MR_CU_POOL_RESERVED, 5, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)                                \
    X(MR_CU_POOL_RESERVED_PEAK, 6, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)                              \
    X(MR_CU_POOL_USED, 7, CU_MEMPOOL_ATTR_USED_MEM_CURRENT)                                        \
    X(MR_CU_POOL_USED_PEAK, 8, CU_MEMPOOL_ATTR_USED_MEM_HIGH)

enum {
    PRE_CU_CONSTANTS(MR_CU_ENUMERATOR)
};

#define PRE_STREAM_LEGACY ((mr_cu_stream)1)
#define PRE_STREAM_PER_THREAD ((mr_cu_stream)2)

/* A row is one exported function: the name that cuGetProcAddress knows it by, the suffix of its
 * symbol, the version and flag with which cuGetProcAddress first gives it, and its parameters.
 *
 * A call that uses the default stream has a second row, for the per-thread one, from CUDA 7.0. */
/* clang-format off */
#define PRE_ONE(X, name, suffix, since, parameters) X(name, suffix, since, MR_CU_LEGACY, parameters)
#define PRE_TWO(X, name, suffix, further, since, parameters) \
    PRE_ONE(X, name, suffix, since, parameters) \
    X(name, suffix##further, ((since) < 7000 ? 7000 : (since)), MR_CU_PER_THREAD, parameters)

/* What the preload takes over or follows. */
#define PRE_HOOKED(X) PRE_HOOKED_13_0(X) \
    /* captures.c */ \
    PRE_TWO(X, cuStreamBeginRecaptureToGraph, , _ptsz, 13030, \
            (mr_cu_stream, mr_cu_capture_mode, mr_cu_graph, void (*)(void), void *))

/* The part of that which CUDA 13.0 has. */
#define PRE_HOOKED_13_0(X) \
    /* resolve.c */ \
    PRE_ONE(X, cuGetProcAddress, , 11030, (const char *, void **, int, uint64_t)) \
    PRE_ONE(X, cuGetProcAddress, _v2, 12000, \
            (const char *, void **, int, uint64_t, mr_cu_lookup_result *)) \
    /* contexts.c */ \
    PRE_ONE(X, cuDevicePrimaryCtxRetain, , 7000, (mr_cu_context *, mr_cu_device)) \
    PRE_ONE(X, cuDevicePrimaryCtxRelease, , 7000, (mr_cu_device)) \
    PRE_ONE(X, cuDevicePrimaryCtxRelease, _v2, 11000, (mr_cu_device)) \
    PRE_ONE(X, cuDevicePrimaryCtxReset, , 7000, (mr_cu_device)) \
    PRE_ONE(X, cuDevicePrimaryCtxReset, _v2, 11000, (mr_cu_device)) \
    PRE_ONE(X, cuCtxCreate, _v2, 3020, (mr_cu_context *, unsigned, mr_cu_device)) \
    PRE_ONE(X, cuCtxCreate, _v3, 11040, \
            (mr_cu_context *, mr_cu_affinity *, int, unsigned, mr_cu_device)) \
    PRE_ONE(X, cuCtxCreate, _v4, 12050, \
            (mr_cu_context *, mr_cu_context_options *, unsigned, mr_cu_device)) \
    /* peers.c */ \
    PRE_ONE(X, cuCtxEnablePeerAccess, , 4000, (mr_cu_context, unsigned)) \
    /* streams.c */ \
    PRE_ONE(X, cuStreamCreate, , 2000, (mr_cu_stream *, unsigned)) \
    PRE_ONE(X, cuStreamCreateWithPriority, , 5050, (mr_cu_stream *, unsigned, int)) \
    PRE_ONE(X, cuStreamDestroy, , 2000, (mr_cu_stream)) \
    PRE_ONE(X, cuStreamDestroy, _v2, 4000, (mr_cu_stream)) \
    /* captures.c */ \
    PRE_TWO(X, cuStreamBeginCapture, , _ptsz, 10000, (mr_cu_stream)) \
    PRE_TWO(X, cuStreamBeginCapture, _v2, _ptsz, 10010, (mr_cu_stream, mr_cu_capture_mode)) \
    PRE_TWO(X, cuStreamBeginCaptureToGraph, , _ptsz, 12030, \
            (mr_cu_stream, mr_cu_graph, const mr_cu_node *, const mr_cu_edge *, size_t, \
             mr_cu_capture_mode)) \
    PRE_TWO(X, cuStreamEndCapture, , _ptsz, 10000, (mr_cu_stream, mr_cu_graph *)) \
    /* plain.c */ \
    PRE_ONE(X, cuMemAlloc, _v2, 3020, (mr_cu_address *, size_t)) \
    PRE_ONE(X, cuMemAllocPitch, _v2, 3020, (mr_cu_address *, size_t *, size_t, size_t, unsigned)) \
    PRE_ONE(X, cuMemFree, _v2, 3020, (mr_cu_address)) \
    /* ordered.c */ \
    PRE_TWO(X, cuMemAllocAsync, , _ptsz, 11020, (mr_cu_address *, size_t, mr_cu_stream)) \
    PRE_TWO(X, cuMemAllocFromPoolAsync, , _ptsz, 11020, \
            (mr_cu_address *, size_t, mr_cu_pool, mr_cu_stream)) \
    PRE_TWO(X, cuMemFreeAsync, , _ptsz, 11020, (mr_cu_address, mr_cu_stream)) \
    /* pools.c */ \
    PRE_ONE(X, cuDeviceSetMemPool, , 11020, (mr_cu_device, mr_cu_pool)) \
    PRE_ONE(X, cuMemSetMemPool, , 13000, (mr_cu_place *, mr_cu_memory_type, mr_cu_pool)) \
    PRE_ONE(X, cuMemPoolGetAttribute, , 11020, (mr_cu_pool, mr_cu_pool_attribute, void *)) \
    PRE_ONE(X, cuMemPoolSetAttribute, , 11020, (mr_cu_pool, mr_cu_pool_attribute, void *)) \
    PRE_ONE(X, cuMemPoolSetAccess, , 11020, (mr_cu_pool, const mr_cu_access *, size_t)) \
    PRE_ONE(X, cuMemPoolTrimTo, , 11020, (mr_cu_pool, size_t)) \
    /* pinned.c */ \
    PRE_ONE(X, cuMemAllocHost, _v2, 3020, (void **, size_t)) \
    PRE_ONE(X, cuMemHostAlloc, , 2020, (void **, size_t, unsigned)) \
    PRE_ONE(X, cuMemFreeHost, , 2000, (void *)) \
    PRE_ONE(X, cuMemHostGetFlags, , 2030, (unsigned *, void *)) \
    PRE_ONE(X, cuMemHostRegister, _v2, 6050, (void *, size_t, unsigned)) \
    PRE_ONE(X, cuMemHostUnregister, , 4000, (void *)) \
    /* created.c */ \
    PRE_ONE(X, cuMemCreate, , 10020, \
            (mr_cu_page *, size_t, const mr_cu_page_properties *, unsigned long long)) \
    PRE_ONE(X, cuMemRelease, , 10020, (mr_cu_page)) \
    PRE_ONE(X, cuMemMap, , 10020, (mr_cu_address, size_t, size_t, mr_cu_page, unsigned long long)) \
    PRE_ONE(X, cuMemUnmap, , 10020, (mr_cu_address, size_t)) \
    /* cache.c */ \
    PRE_ONE(X, cuMemGetInfo, _v2, 3020, (size_t *, size_t *)) \
    PRE_ONE(X, cuCtxSynchronize, , 2000, (void)) \
    PRE_ONE(X, cuCtxSynchronize, _v2, 13000, (mr_cu_context)) \
    /* queries.c */ \
    PRE_ONE(X, cuMemGetAddressRange, _v2, 3020, (mr_cu_address *, size_t *, mr_cu_address)) \
    PRE_ONE(X, cuMemRetainAllocationHandle, , 11000, (mr_cu_page *, void *)) \
    PRE_ONE(X, cuPointerGetAttribute, , 4000, (void *, mr_cu_pointer_attribute, mr_cu_address)) \
    PRE_ONE(X, cuPointerGetAttributes, , 7000, \
            (unsigned, mr_cu_pointer_attribute *, void **, mr_cu_address)) \
    PRE_ONE(X, cuPointerSetAttribute, , 6000, \
            (const void *, mr_cu_pointer_attribute, mr_cu_address)) \
    /* ipc.c */ \
    PRE_ONE(X, cuIpcGetMemHandle, , 4010, (mr_cu_ipc_handle *, mr_cu_address)) \
    PRE_ONE(X, cuIpcOpenMemHandle, , 4010, (mr_cu_address *, mr_cu_ipc_handle, unsigned)) \
    PRE_ONE(X, cuIpcOpenMemHandle, _v2, 11000, (mr_cu_address *, mr_cu_ipc_handle, unsigned)) \
    PRE_ONE(X, cuIpcCloseMemHandle, , 4010, (mr_cu_address)) \
    /* copies.c */ \
    PRE_TWO(X, cuMemcpy, , _ptds, 4000, (mr_cu_address, mr_cu_address, size_t)) \
    PRE_TWO(X, cuMemcpyHtoD, _v2, _ptds, 3020, (mr_cu_address, const void *, size_t)) \
    PRE_TWO(X, cuMemcpyDtoH, _v2, _ptds, 3020, (void *, mr_cu_address, size_t)) \
    PRE_TWO(X, cuMemcpyDtoD, _v2, _ptds, 3020, (mr_cu_address, mr_cu_address, size_t)) \
    PRE_TWO(X, cuMemsetD8, _v2, _ptds, 3020, (mr_cu_address, unsigned char, size_t)) \
    PRE_TWO(X, cuMemcpyAsync, , _ptsz, 4000, (mr_cu_address, mr_cu_address, size_t, mr_cu_stream)) \
    PRE_TWO(X, cuMemcpyHtoDAsync, _v2, _ptsz, 3020, \
            (mr_cu_address, const void *, size_t, mr_cu_stream)) \
    PRE_TWO(X, cuMemcpyDtoHAsync, _v2, _ptsz, 3020, (void *, mr_cu_address, size_t, mr_cu_stream)) \
    PRE_TWO(X, cuMemcpyDtoDAsync, _v2, _ptsz, 3020, \
            (mr_cu_address, mr_cu_address, size_t, mr_cu_stream)) \
    PRE_TWO(X, cuMemsetD8Async, , _ptsz, 3020, (mr_cu_address, unsigned char, size_t, mr_cu_stream))

/* Calls that may need device memory of the driver's own, and that retry.c only repeats. Each of
 * their parameters is a pointer or an integer, so the number of those stands for the list. */
#define PRE_RETRIED(X) \
    PRE_ONE(X, cuMemAllocManaged, , 6000, 3) \
    PRE_ONE(X, cuArrayCreate, _v2, 3020, 2) \
    PRE_ONE(X, cuArray3DCreate, _v2, 3020, 2) \
    PRE_ONE(X, cuMipmappedArrayCreate, , 5000, 3) \
    PRE_ONE(X, cuCtxSetLimit, , 3010, 2) \
    PRE_ONE(X, cuModuleLoad, , 2000, 2) \
    PRE_ONE(X, cuModuleLoadData, , 2000, 2) \
    PRE_ONE(X, cuModuleLoadDataEx, , 2010, 5) \
    PRE_ONE(X, cuModuleLoadFatBinary, , 2000, 2) \
    PRE_ONE(X, cuModuleGetFunction, , 2000, 3) \
    PRE_ONE(X, cuModuleGetGlobal, _v2, 3020, 4) \
    PRE_ONE(X, cuLibraryGetModule, , 12000, 2) \
    PRE_ONE(X, cuLibraryGetGlobal, , 12000, 4) \
    PRE_ONE(X, cuKernelGetFunction, , 12000, 2) \
    PRE_ONE(X, cuGraphInstantiate, , 10000, 5) \
    PRE_ONE(X, cuGraphInstantiate, _v2, 11000, 5) \
    PRE_ONE(X, cuGraphInstantiateWithFlags, , 11040, 3) \
    PRE_TWO(X, cuGraphInstantiateWithParams, , _ptsz, 12000, 3) \
    PRE_TWO(X, cuGraphUpload, , _ptsz, 11010, 2) \
    PRE_TWO(X, cuGraphLaunch, , _ptsz, 10000, 2) \
    PRE_TWO(X, cuLaunchKernel, , _ptsz, 4000, 11) \
    PRE_TWO(X, cuLaunchKernelEx, , _ptsz, 11060, 4) \
    PRE_TWO(X, cuLaunchCooperativeKernel, , _ptsz, 9000, 10)

/* What the preload only calls, by symbol. */
#define PRE_CALLED(X) \
    X(cuCtxGetCurrent, (mr_cu_context *)) \
    X(cuCtxGetDevice, (mr_cu_device *)) \
    X(cuCtxPushCurrent_v2, (mr_cu_context)) \
    X(cuCtxPopCurrent_v2, (mr_cu_context *)) \
    X(cuCtxGetFlags, (unsigned *)) \
    X(cuCtxSetFlags, (unsigned)) \
    X(cuCtxDisablePeerAccess, (mr_cu_context)) \
    X(cuDeviceCanAccessPeer, (int *, mr_cu_device, mr_cu_device)) \
    X(cuDeviceTotalMem_v2, (size_t *, mr_cu_device)) \
    X(cuDeviceGetDefaultMemPool, (mr_cu_pool *, mr_cu_device)) \
    X(cuDeviceGetMemPool, (mr_cu_pool *, mr_cu_device)) \
    X(cuStreamIsCapturing, (mr_cu_stream, mr_cu_capture_status *)) \
    X(cuStreamSynchronize, (mr_cu_stream))
/* clang-format on */

#endif
