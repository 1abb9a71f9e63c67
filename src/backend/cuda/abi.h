/* The part of libcuda's binary interface that we use, so that building needs no SDK. A test holds
 * all of it against the vendor's header wherever that is installed. */
#ifndef MR_BACKEND_CUDA_ABI_H
#define MR_BACKEND_CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

/* Our name, its definition, and the vendor's name for it. */
#define MR_CU_TYPES(X)                                                                             \
    X(mr_cu_result, unsigned, CUresult)                                                            \
    X(mr_cu_device, int, CUdevice)                                                                 \
    X(mr_cu_attribute, unsigned, CUdevice_attribute)                                               \
    X(mr_cu_pointer_attribute, unsigned, CUpointer_attribute)                                      \
    X(mr_cu_capture_status, unsigned, CUstreamCaptureStatus)                                       \
    X(mr_cu_capture_mode, unsigned, CUstreamCaptureMode)                                           \
    X(mr_cu_granularity_kind, unsigned, CUmemAllocationGranularity_flags)                          \
    X(mr_cu_handle_type, unsigned, CUmemAllocationHandleType)                                      \
    X(mr_cu_range_handle_type, unsigned, CUmemRangeHandleType)                                     \
    X(mr_cu_ipc_handle, struct mr_cu_ipc_handle, CUipcMemHandle)                                   \
    X(mr_cu_address, unsigned long long, CUdeviceptr)                                              \
    X(mr_cu_page, unsigned long long, CUmemGenericAllocationHandle)                                \
    X(mr_cu_context, struct mr_cu_context_tag *, CUcontext)                                        \
    X(mr_cu_stream, struct mr_cu_stream_tag *, CUstream)                                           \
    X(mr_cu_event, struct mr_cu_event_tag *, CUevent)                                              \
    X(mr_cu_module, struct mr_cu_module_tag *, CUmodule)                                           \
    X(mr_cu_function, struct mr_cu_function_tag *, CUfunction)                                     \
    X(mr_cu_graph, struct mr_cu_graph_tag *, CUgraph)                                              \
    X(mr_cu_node, struct mr_cu_node_tag *, CUgraphNode)                                            \
    X(mr_cu_user_object, struct mr_cu_user_object_tag *, CUuserObject)                             \
    X(mr_cu_page_properties, struct mr_cu_page_properties, CUmemAllocationProp)                    \
    X(mr_cu_access, struct mr_cu_access, CUmemAccessDesc)

/* What belongs to batches of copies is listed apart, since older headers lack it. */
#define MR_CU_BATCH_TYPES(X)                                                                       \
    X(mr_cu_copy_attributes, struct mr_cu_copy_attributes, CUmemcpyAttributes)
#define MR_CU_BATCH_CONSTANTS(X)                                                                   \
    X(MR_CU_NEEDS_NEWER_DRIVER, 36, CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER)                         \
    X(MR_CU_IN_STREAM_ORDER, 1, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)

/* That test puts the vendor's types behind our names, to compare the functions below. */
#ifndef MR_CU_TYPEDEF
#define MR_CU_TYPEDEF(name, definition, vendor) typedef definition name;
#endif
MR_CU_TYPES(MR_CU_TYPEDEF)
MR_CU_BATCH_TYPES(MR_CU_TYPEDEF)

struct mr_cu_location {
    unsigned type;
    int id;
};

struct mr_cu_page_properties {
    unsigned type;
    unsigned handle_types;
    struct mr_cu_location location;
    void *windows_only;
    unsigned char compression;
    unsigned char rdma_capable;
    unsigned char unused[6];
};

struct mr_cu_ipc_handle {
    char bytes[64];
};

struct mr_cu_access {
    struct mr_cu_location location;
    unsigned flags;
};

struct mr_cu_copy_attributes {
    unsigned source_order;
    struct mr_cu_location hints[2];
    unsigned flags;
};

/* Likewise. The stand-in for the driver uses some that the backend does not. */
#define MR_CU_CONSTANTS(X)                                                                         \
    X(MR_CU_SUCCESS, 0, CUDA_SUCCESS)                                                              \
    X(MR_CU_INVALID_VALUE, 1, CUDA_ERROR_INVALID_VALUE)                                            \
    X(MR_CU_OUT_OF_MEMORY, 2, CUDA_ERROR_OUT_OF_MEMORY)                                            \
    X(MR_CU_NOT_INITIALIZED, 3, CUDA_ERROR_NOT_INITIALIZED)                                        \
    X(MR_CU_DEINITIALIZED, 4, CUDA_ERROR_DEINITIALIZED)                                            \
    X(MR_CU_NO_DEVICE, 100, CUDA_ERROR_NO_DEVICE)                                                  \
    X(MR_CU_INVALID_DEVICE, 101, CUDA_ERROR_INVALID_DEVICE)                                        \
    X(MR_CU_INVALID_CONTEXT, 201, CUDA_ERROR_INVALID_CONTEXT)                                      \
    X(MR_CU_NO_BINARY, 209, CUDA_ERROR_NO_BINARY_FOR_GPU)                                          \
    X(MR_CU_INVALID_PTX, 218, CUDA_ERROR_INVALID_PTX)                                              \
    X(MR_CU_NO_COMPILER, 221, CUDA_ERROR_JIT_COMPILER_NOT_FOUND)                                   \
    X(MR_CU_UNSUPPORTED_PTX, 222, CUDA_ERROR_UNSUPPORTED_PTX_VERSION)                              \
    X(MR_CU_COMPILER_DISABLED, 223, CUDA_ERROR_JIT_COMPILATION_DISABLED)                           \
    X(MR_CU_NOT_READY, 600, CUDA_ERROR_NOT_READY)                                                  \
    X(MR_CU_PEER_ALREADY_ENABLED, 704, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)                     \
    X(MR_CU_PEER_NOT_ENABLED, 705, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)                             \
    X(MR_CU_ALREADY_REGISTERED, 712, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)                    \
    X(MR_CU_NOT_REGISTERED, 713, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED)                            \
    X(MR_CU_NOT_PERMITTED, 800, CUDA_ERROR_NOT_PERMITTED)                                          \
    X(MR_CU_NOT_SUPPORTED, 801, CUDA_ERROR_NOT_SUPPORTED)                                          \
    X(MR_CU_CAPTURE_UNSUPPORTED, 900, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)                       \
    X(MR_CU_CAPTURE_IMPLICIT, 906, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)                             \
    X(MR_CU_UNKNOWN, 999, CUDA_ERROR_UNKNOWN)                                                      \
    X(MR_CU_MULTIPROCESSORS, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                         \
    X(MR_CU_HAS_MAPPING, 102, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)             \
    X(MR_CU_HAS_FD_HANDLES, 103, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)  \
    X(MR_CU_HAS_RDMA_PAGES, 110, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)      \
    X(MR_CU_HAS_DMABUF, 124, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)                                \
    X(MR_CU_HAS_IPC, 125, CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED)                                 \
    X(MR_CU_STATUS_NONE, 0, CU_STREAM_CAPTURE_STATUS_NONE)                                         \
    X(MR_CU_STATUS_ACTIVE, 1, CU_STREAM_CAPTURE_STATUS_ACTIVE)                                     \
    X(MR_CU_STATUS_INVALIDATED, 2, CU_STREAM_CAPTURE_STATUS_INVALIDATED)                           \
    X(MR_CU_MODE_GLOBAL, 0, CU_STREAM_CAPTURE_MODE_GLOBAL)                                         \
    X(MR_CU_MODE_RELAXED, 2, CU_STREAM_CAPTURE_MODE_RELAXED)                                       \
    X(MR_CU_PAGE_RESIDENT, 1, CU_MEM_ALLOCATION_TYPE_PINNED)                                       \
    X(MR_CU_HANDLE_FD, 1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)                                \
    X(MR_CU_RANGE_DMABUF, 1, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD)                                  \
    X(MR_CU_IPC_LAZY_PEER, 1, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)                                  \
    X(MR_CU_ON_DEVICE, 1, CU_MEM_LOCATION_TYPE_DEVICE)                                             \
    X(MR_CU_ON_NODE, 3, CU_MEM_LOCATION_TYPE_HOST_NUMA)                                            \
    X(MR_CU_NO_ACCESS, 0, CU_MEM_ACCESS_FLAGS_PROT_NONE)                                           \
    X(MR_CU_READ_WRITE, 3, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)                                     \
    X(MR_CU_LEAST_GRANULARITY, 0, CU_MEM_ALLOC_GRANULARITY_MINIMUM)                                \
    X(MR_CU_HOST_PORTABLE, 1, CU_MEMHOSTALLOC_PORTABLE)                                            \
    X(MR_CU_HOST_MAPPED, 2, CU_MEMHOSTALLOC_DEVICEMAP)                                             \
    X(MR_CU_HOST_WRITE_COMBINED, 4, CU_MEMHOSTALLOC_WRITECOMBINED)                                 \
    X(MR_CU_ATTACH_GLOBAL, 1, CU_MEM_ATTACH_GLOBAL)                                                \
    X(MR_CU_REGISTER_PORTABLE, 1, CU_MEMHOSTREGISTER_PORTABLE)                                     \
    X(MR_CU_REGISTER_MAPPED, 2, CU_MEMHOSTREGISTER_DEVICEMAP)                                      \
    X(MR_CU_REGISTER_READ_ONLY, 8, CU_MEMHOSTREGISTER_READ_ONLY)                                   \
    X(MR_CU_POINTER_CONTEXT, 1, CU_POINTER_ATTRIBUTE_CONTEXT)                                      \
    X(MR_CU_POINTER_TYPE, 2, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)                                     \
    X(MR_CU_POINTER_MANAGED, 8, CU_POINTER_ATTRIBUTE_IS_MANAGED)                                   \
    X(MR_CU_POINTER_DEVICE, 9, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)                                \
    X(MR_CU_POINTER_IPC, 10, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)                      \
    X(MR_CU_POINTER_BASE, 11, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)                               \
    X(MR_CU_POINTER_SIZE, 12, CU_POINTER_ATTRIBUTE_RANGE_SIZE)                                     \
    X(MR_CU_POINTER_ACCESS, 16, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS)                                 \
    X(MR_CU_POINTER_READ_ONLY, 1, CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ)                           \
    X(MR_CU_MEMORY_HOST, 1, CU_MEMORYTYPE_HOST)                                                    \
    X(MR_CU_MEMORY_DEVICE, 2, CU_MEMORYTYPE_DEVICE)                                                \
    X(MR_CU_STREAM_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING)                                        \
    X(MR_CU_EVENT_NO_TIMING, 2, CU_EVENT_DISABLE_TIMING)                                           \
    X(MR_CU_OBJECT_NO_SYNC, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)

/* These came with CUDA 12.3. */
#define MR_CU_FABRIC_CONSTANTS(X)                                                                  \
    X(MR_CU_HAS_FABRIC_HANDLES, 128, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)             \
    X(MR_CU_HANDLE_FABRIC, 8, CU_MEM_HANDLE_TYPE_FABRIC)

#define MR_CU_ENUMERATOR(name, value, vendor) name = (value),
enum {
    MR_CU_CONSTANTS(MR_CU_ENUMERATOR)
    MR_CU_BATCH_CONSTANTS(MR_CU_ENUMERATOR) MR_CU_FABRIC_CONSTANTS(MR_CU_ENUMERATOR)
};

/* Each function's exported name and parameters; all return mr_cu_result.
 *
 * The names are the exact symbols. Where there is a _v2, the bare name is an older function with
 * 32-bit sizes or other semantics. No name ends in _ptsz, since default streams are always passed
 * by their explicit handles. cuStreamGetCaptureInfo_v2 is the oldest that gives the graph.
 * cuStreamGetId, from CUDA 12.0, is the youngest that we cannot do without. */
/* clang-format off */
#define MR_CU_REQUIRED(X) \
    X(cuInit, (unsigned)) \
    X(cuDriverGetVersion, (int *)) \
    X(cuGetErrorName, (mr_cu_result, const char **)) \
    X(cuDeviceGetCount, (int *)) \
    X(cuDeviceGet, (mr_cu_device *, int)) \
    X(cuDeviceGetAttribute, (int *, mr_cu_attribute, mr_cu_device)) \
    X(cuDeviceTotalMem_v2, (size_t *, mr_cu_device)) \
    X(cuMemGetInfo_v2, (size_t *, size_t *)) \
    X(cuDeviceGetPCIBusId, (char *, int, mr_cu_device)) \
    X(cuDeviceCanAccessPeer, (int *, mr_cu_device, mr_cu_device)) \
    X(cuDevicePrimaryCtxRetain, (mr_cu_context *, mr_cu_device)) \
    X(cuDevicePrimaryCtxRelease_v2, (mr_cu_device)) \
    X(cuDevicePrimaryCtxGetState, (mr_cu_device, unsigned *, int *)) \
    X(cuCtxGetCurrent, (mr_cu_context *)) \
    X(cuCtxGetDevice, (mr_cu_device *)) \
    X(cuCtxPushCurrent_v2, (mr_cu_context)) \
    X(cuCtxPopCurrent_v2, (mr_cu_context *)) \
    X(cuCtxSynchronize, (void)) \
    X(cuCtxEnablePeerAccess, (mr_cu_context, unsigned)) \
    X(cuCtxDisablePeerAccess, (mr_cu_context)) \
    X(cuThreadExchangeStreamCaptureMode, (mr_cu_capture_mode *)) \
    X(cuMemAlloc_v2, (mr_cu_address *, size_t)) \
    X(cuMemAllocManaged, (mr_cu_address *, size_t, unsigned)) \
    X(cuMemFree_v2, (mr_cu_address)) \
    X(cuMemHostAlloc, (void **, size_t, unsigned)) \
    X(cuMemFreeHost, (void *)) \
    X(cuMemHostRegister_v2, (void *, size_t, unsigned)) \
    X(cuMemHostUnregister, (void *)) \
    X(cuMemHostGetDevicePointer_v2, (mr_cu_address *, void *, unsigned)) \
    X(cuPointerGetAttributes, (unsigned, mr_cu_pointer_attribute *, void **, mr_cu_address)) \
    X(cuMemGetAllocationGranularity, \
      (size_t *, const mr_cu_page_properties *, mr_cu_granularity_kind)) \
    X(cuMemAddressReserve, (mr_cu_address *, size_t, size_t, mr_cu_address, unsigned long long)) \
    X(cuMemAddressFree, (mr_cu_address, size_t)) \
    X(cuMemCreate, (mr_cu_page *, size_t, const mr_cu_page_properties *, unsigned long long)) \
    X(cuMemRelease, (mr_cu_page)) \
    X(cuMemMap, (mr_cu_address, size_t, size_t, mr_cu_page, unsigned long long)) \
    X(cuMemUnmap, (mr_cu_address, size_t)) \
    X(cuMemSetAccess, (mr_cu_address, size_t, const mr_cu_access *, size_t)) \
    X(cuMemExportToShareableHandle, (void *, mr_cu_page, mr_cu_handle_type, unsigned long long)) \
    X(cuMemImportFromShareableHandle, (mr_cu_page *, void *, mr_cu_handle_type)) \
    X(cuIpcGetMemHandle, (mr_cu_ipc_handle *, mr_cu_address)) \
    X(cuIpcOpenMemHandle_v2, (mr_cu_address *, mr_cu_ipc_handle, unsigned)) \
    X(cuIpcCloseMemHandle, (mr_cu_address)) \
    X(cuMemGetHandleForAddressRange, \
      (void *, mr_cu_address, size_t, mr_cu_range_handle_type, unsigned long long)) \
    X(cuMemcpyHtoDAsync_v2, (mr_cu_address, const void *, size_t, mr_cu_stream)) \
    X(cuMemcpyDtoHAsync_v2, (void *, mr_cu_address, size_t, mr_cu_stream)) \
    X(cuMemcpyDtoDAsync_v2, (mr_cu_address, mr_cu_address, size_t, mr_cu_stream)) \
    X(cuMemcpyPeerAsync, \
      (mr_cu_address, mr_cu_context, mr_cu_address, mr_cu_context, size_t, mr_cu_stream)) \
    X(cuMemsetD8Async, (mr_cu_address, unsigned char, size_t, mr_cu_stream)) \
    X(cuModuleLoadData, (mr_cu_module *, const void *)) \
    X(cuModuleGetFunction, (mr_cu_function *, mr_cu_module, const char *)) \
    X(cuModuleUnload, (mr_cu_module)) \
    X(cuLaunchKernel, \
      (mr_cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
       mr_cu_stream, void **, void **)) \
    X(cuStreamCreate, (mr_cu_stream *, unsigned)) \
    X(cuStreamDestroy_v2, (mr_cu_stream)) \
    X(cuStreamQuery, (mr_cu_stream)) \
    X(cuStreamSynchronize, (mr_cu_stream)) \
    X(cuStreamGetId, (mr_cu_stream, unsigned long long *)) \
    X(cuStreamIsCapturing, (mr_cu_stream, mr_cu_capture_status *)) \
    X(cuStreamGetCaptureInfo_v2, \
      (mr_cu_stream, mr_cu_capture_status *, uint64_t *, mr_cu_graph *, const mr_cu_node **, \
       size_t *)) \
    X(cuStreamWaitEvent, (mr_cu_stream, mr_cu_event, unsigned)) \
    X(cuEventCreate, (mr_cu_event *, unsigned)) \
    X(cuEventDestroy_v2, (mr_cu_event)) \
    X(cuEventRecord, (mr_cu_event, mr_cu_stream)) \
    X(cuEventQuery, (mr_cu_event)) \
    X(cuUserObjectCreate, (mr_cu_user_object *, void *, void (*)(void *), unsigned, unsigned)) \
    X(cuUserObjectRelease, (mr_cu_user_object, unsigned)) \
    X(cuGraphRetainUserObject, (mr_cu_graph, mr_cu_user_object, unsigned, unsigned))

/* From CUDA 12.5, 12.8 and 13.0. */
#define MR_CU_OPTIONAL(X) \
    X(cuCtxRecordEvent, (mr_cu_context, mr_cu_event)) \
    X(cuMemcpyBatchAsync, \
      (mr_cu_address *, mr_cu_address *, size_t *, size_t, mr_cu_copy_attributes *, size_t *, \
       size_t, size_t *, mr_cu_stream)) \
    X(cuMemcpyBatchAsync_v2, \
      (mr_cu_address *, mr_cu_address *, size_t *, size_t, mr_cu_copy_attributes *, size_t *, \
       size_t, mr_cu_stream))
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator. */
#define MR_CU_POINTER(name, parameters) mr_cu_result(*name) parameters;
typedef struct mr_cu_api {
    MR_CU_REQUIRED(MR_CU_POINTER)
    MR_CU_OPTIONAL(MR_CU_POINTER)
} mr_cu_api;
#undef MR_CU_POINTER

#endif
