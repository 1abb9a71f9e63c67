/* The part of libamdhip64's binary interface that the preload needs beyond the backend's. A test
 * holds it against the vendor's header, where that is of HIP 7.1 or later. */
#ifndef PRELOAD_HIP_ABI_H
#define PRELOAD_HIP_ABI_H

#include "backend/hip/abi.h"

#define PRE_HIP_TYPES(X)                                                                           \
    X(mr_hip_extent, struct mr_hip_extent, hipExtent)                                              \
    X(mr_hip_pitched, struct mr_hip_pitched_tag, hipPitchedPtr)                                    \
    X(mr_hip_format, struct mr_hip_format_tag, hipChannelFormatDesc)                               \
    X(mr_hip_array, struct mr_hip_array_tag *, hipArray_t)                                         \
    X(mr_hip_mipmap, struct mr_hip_mipmap_tag *, hipMipmappedArray_t)                              \
    X(mr_hip_pool, struct mr_hip_pool_tag *, hipMemPool_t)                                         \
    X(mr_hip_edge, struct mr_hip_edge_tag, hipGraphEdgeData)                                       \
    X(mr_hip_range_handle, unsigned, hipMemRangeHandleType)                                        \
    X(mr_hip_lookup_result, unsigned, hipDriverProcAddressQueryResult)                             \
    X(mr_hip_entry_result, unsigned, hipDriverEntryPointQueryResult)
PRE_HIP_TYPES(MR_HIP_TYPEDEF)

struct mr_hip_extent {
    size_t width;
    size_t height;
    size_t depth;
};

#define PRE_HIP_CONSTANTS(X)                                                                       \
    X(MR_HIP_TO_DEVICE, 1, hipMemcpyHostToDevice)                                                  \
    X(MR_HIP_TO_HOST, 2, hipMemcpyDeviceToHost)                                                    \
    X(MR_HIP_PITCH_ALIGNMENT, 82, hipDeviceAttributeTexturePitchAlignment)                         \
    X(MR_HIP_POINTER_SYNC_MEMOPS, 6, HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS)                            \
    X(MR_HIP_POINTER_BUFFER_ID, 7, HIP_POINTER_ATTRIBUTE_BUFFER_ID)                                \
    X(MR_HIP_POINTER_SIZE, 12, HIP_POINTER_ATTRIBUTE_RANGE_SIZE)                                   \
    X(MR_HIP_POINTER_FLAGS, 16, HIP_POINTER_ATTRIBUTE_ACCESS_FLAGS)
enum {
    PRE_HIP_CONSTANTS(MR_HIP_ENUMERATOR)
};

#define PRE_HIP_LEGACY ((mr_hip_stream)1)
#define PRE_HIP_PER_THREAD ((mr_hip_stream)2)

/* A row is one exported function and its parameters. Most calls that use the default stream have a
 * second form, for the per-thread one. */
/* clang-format off */
#define PRE_HIP_TWO(X, name, parameters) X(name, parameters) X(name##_spt, parameters)

/* What the preload takes over or follows. */
#define PRE_HIP_HOOKED(X) \
    /* resolve.c */ \
    PRE_HIP_TWO(X, hipGetProcAddress, \
                (const char *, void **, int, uint64_t, mr_hip_lookup_result *)) \
    PRE_HIP_TWO(X, hipGetDriverEntryPoint, \
                (const char *, void **, unsigned long long, mr_hip_entry_result *)) \
    /* errors.c */ \
    X(hipGetLastError, (void)) \
    X(hipPeekAtLastError, (void)) \
    /* devices.c */ \
    X(hipMemGetInfo, (size_t *, size_t *)) \
    /* captures.c */ \
    PRE_HIP_TWO(X, hipStreamBeginCapture, (mr_hip_stream, mr_hip_capture_mode)) \
    X(hipStreamBeginCaptureToGraph, (mr_hip_stream, mr_hip_graph, const mr_hip_node *, \
                                     const mr_hip_edge *, size_t, mr_hip_capture_mode)) \
    PRE_HIP_TWO(X, hipStreamEndCapture, (mr_hip_stream, mr_hip_graph *)) \
    /* allocate.c */ \
    X(hipMalloc, (void **, size_t)) \
    X(hipMallocPitch, (void **, size_t *, size_t, size_t)) \
    X(hipMemAllocPitch, (void **, size_t *, size_t, size_t, unsigned)) \
    X(hipHostMalloc, (void **, size_t, unsigned)) \
    X(hipHostAlloc, (void **, size_t, unsigned)) \
    X(hipMallocHost, (void **, size_t)) \
    X(hipMemAllocHost, (void **, size_t)) \
    X(hipMallocAsync, (void **, size_t, mr_hip_stream)) \
    X(hipMallocFromPoolAsync, (void **, size_t, mr_hip_pool, mr_hip_stream)) \
    /* free.c */ \
    X(hipFree, (void *)) \
    X(hipHostFree, (void *)) \
    X(hipFreeHost, (void *)) \
    X(hipFreeAsync, (void *, mr_hip_stream)) \
    X(hipDeviceReset, (void)) \
    /* queries.c */ \
    X(hipMemGetAddressRange, (void **, size_t *, void *)) \
    X(hipMemPtrGetInfo, (void *, size_t *)) \
    X(hipPointerGetAttributes, (mr_hip_pointer *, const void *)) \
    X(hipPointerGetAttribute, (void *, mr_hip_pointer_attribute, void *)) \
    X(hipDrvPointerGetAttributes, (unsigned, mr_hip_pointer_attribute *, void **, void *)) \
    X(hipPointerSetAttribute, (const void *, mr_hip_pointer_attribute, void *)) \
    X(hipHostGetFlags, (unsigned *, void *)) \
    X(hipHostRegister, (void *, size_t, unsigned)) \
    X(hipHostUnregister, (void *)) \
    /* ipc.c */ \
    X(hipIpcGetMemHandle, (mr_hip_ipc_handle *, void *)) \
    X(hipIpcOpenMemHandle, (void **, mr_hip_ipc_handle, unsigned)) \
    X(hipIpcCloseMemHandle, (void *)) \
    X(hipMemGetHandleForAddressRange, \
      (void *, void *, size_t, mr_hip_range_handle, unsigned long long)) \
    /* copies.c */ \
    PRE_HIP_TWO(X, hipMemcpy, (void *, const void *, size_t, mr_hip_copy_kind)) \
    PRE_HIP_TWO(X, hipMemcpyAsync, (void *, const void *, size_t, mr_hip_copy_kind, mr_hip_stream)) \
    X(hipMemcpyWithStream, (void *, const void *, size_t, mr_hip_copy_kind, mr_hip_stream)) \
    X(hipMemcpyHtoD, (void *, const void *, size_t)) \
    X(hipMemcpyDtoH, (void *, void *, size_t)) \
    X(hipMemcpyDtoD, (void *, void *, size_t)) \
    X(hipMemcpyHtoDAsync, (void *, const void *, size_t, mr_hip_stream)) \
    X(hipMemcpyDtoHAsync, (void *, void *, size_t, mr_hip_stream)) \
    X(hipMemcpyDtoDAsync, (void *, void *, size_t, mr_hip_stream)) \
    PRE_HIP_TWO(X, hipMemset, (void *, int, size_t)) \
    PRE_HIP_TWO(X, hipMemsetAsync, (void *, int, size_t, mr_hip_stream)) \
    /* retry.c */ \
    X(hipMalloc3D, (mr_hip_pitched *, mr_hip_extent)) \
    X(hipMalloc3DArray, (mr_hip_array *, const mr_hip_format *, mr_hip_extent, unsigned)) \
    X(hipMallocMipmappedArray, \
      (mr_hip_mipmap *, const mr_hip_format *, mr_hip_extent, unsigned, unsigned))

/* Further calls that retry.c only repeats, with the number of their parameters. Each of those is a
 * pointer or an integer. */
#define PRE_HIP_RETRIED(X) \
    X(hipExtMallocWithFlags, 3) \
    X(hipMallocManaged, 3) \
    X(hipMemCreate, 4) \
    X(hipMallocArray, 5) \
    X(hipArrayCreate, 2) \
    X(hipArray3DCreate, 2) \
    X(hipMipmappedArrayCreate, 3) \
    X(hipModuleLoad, 2) \
    X(hipModuleLoadData, 2) \
    X(hipModuleLoadDataEx, 5) \
    X(hipGraphInstantiate, 5) \
    X(hipGraphInstantiateWithFlags, 3)

/* What the preload only calls. */
#define PRE_HIP_CALLED(X) \
    X(hipRuntimeGetVersion, (int *)) \
    X(hipGetDevice, (int *)) \
    X(hipSetDevice, (int)) \
    X(hipDeviceGetAttribute, (int *, mr_hip_attribute, int)) \
    X(hipDeviceTotalMem, (size_t *, int)) \
    X(hipDevicePrimaryCtxGetState, (int, unsigned *, int *)) \
    X(hipDeviceSynchronize, (void)) \
    X(hipThreadExchangeStreamCaptureMode, (mr_hip_capture_mode *)) \
    X(hipStreamGetDevice, (mr_hip_stream, int *)) \
    X(hipStreamIsCapturing, (mr_hip_stream, mr_hip_capture_status *)) \
    X(hipStreamSynchronize, (mr_hip_stream))
/* clang-format on */

#endif
