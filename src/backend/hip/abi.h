/* The part of libamdhip64's binary interface that we use, so that building needs no SDK. A test
 * holds it against the vendor's header, as far as the installed version goes. */
#ifndef MR_BACKEND_HIP_ABI_H
#define MR_BACKEND_HIP_ABI_H

#include <stddef.h>
#include <stdint.h>

/* As hipRuntimeGetVersion gives it, less the build's number. */
#define MR_HIP_VERSION(major, minor) ((major)*10000000 + (minor)*100000)

/* Our name, its definition, and the vendor's name for it. */
#define MR_HIP_TYPES(X)                                                                            \
    X(mr_hip_result, unsigned, hipError_t)                                                         \
    X(mr_hip_attribute, unsigned, hipDeviceAttribute_t)                                            \
    X(mr_hip_pointer_attribute, unsigned, hipPointer_attribute)                                    \
    X(mr_hip_capture_status, unsigned, hipStreamCaptureStatus)                                     \
    X(mr_hip_capture_mode, unsigned, hipStreamCaptureMode)                                         \
    X(mr_hip_copy_kind, unsigned, hipMemcpyKind)                                                   \
    X(mr_hip_granularity_kind, unsigned, hipMemAllocationGranularity_flags)                        \
    X(mr_hip_handle_type, unsigned, hipMemAllocationHandleType)                                    \
    X(mr_hip_ipc_handle, struct mr_hip_ipc_handle, hipIpcMemHandle_t)                              \
    X(mr_hip_pointer, struct mr_hip_pointer, hipPointerAttribute_t)                                \
    X(mr_hip_location, struct mr_hip_location, hipMemLocation)                                     \
    X(mr_hip_page, struct mr_hip_page_tag *, hipMemGenericAllocationHandle_t)                      \
    X(mr_hip_stream, struct mr_hip_stream_tag *, hipStream_t)                                      \
    X(mr_hip_event, struct mr_hip_event_tag *, hipEvent_t)                                         \
    X(mr_hip_graph, struct mr_hip_graph_tag *, hipGraph_t)                                         \
    X(mr_hip_node, struct mr_hip_node_tag *, hipGraphNode_t)

/* These are missing or laid out otherwise in ROCm 5, where we do not use them. */
#define MR_HIP_TYPES_6(X)                                                                          \
    X(mr_hip_user_object, struct mr_hip_user_object_tag *, hipUserObject_t)                        \
    X(mr_hip_page_properties, struct mr_hip_page_properties, hipMemAllocationProp)                 \
    X(mr_hip_access, struct mr_hip_access, hipMemAccessDesc)

#define MR_HIP_TYPES_7_1(X)                                                                        \
    X(mr_hip_copy_attributes, struct mr_hip_copy_attributes, hipMemcpyAttributes)

/* That test puts the vendor's types behind our names, to compare the functions below. */
#ifndef MR_HIP_TYPEDEF
#define MR_HIP_TYPEDEF(name, definition, vendor) typedef definition name;
#endif
MR_HIP_TYPES(MR_HIP_TYPEDEF)
MR_HIP_TYPES_6(MR_HIP_TYPEDEF)
MR_HIP_TYPES_7_1(MR_HIP_TYPEDEF)

struct mr_hip_ipc_handle {
    char bytes[64];
};

struct mr_hip_pointer {
    unsigned type;
    int device;
    void *on_device;
    void *on_host;
    int managed;
    unsigned flags;
};

struct mr_hip_location {
    unsigned type;
    int id;
};

struct mr_hip_page_properties {
    unsigned type;
    unsigned handle_types;
    struct mr_hip_location location;
    void *windows_only;
    unsigned char unused[8];
};

struct mr_hip_access {
    struct mr_hip_location location;
    unsigned flags;
};

#define MR_HIP_CONSTANTS(X)                                                                        \
    X(MR_HIP_SUCCESS, 0, hipSuccess)                                                               \
    X(MR_HIP_INVALID_VALUE, 1, hipErrorInvalidValue)                                               \
    X(MR_HIP_OUT_OF_MEMORY, 2, hipErrorOutOfMemory)                                                \
    X(MR_HIP_DEINITIALIZED, 4, hipErrorDeinitialized)                                              \
    X(MR_HIP_NO_DEVICE, 100, hipErrorNoDevice)                                                     \
    X(MR_HIP_INVALID_DEVICE, 101, hipErrorInvalidDevice)                                           \
    X(MR_HIP_INVALID_HANDLE, 400, hipErrorInvalidHandle)                                           \
    X(MR_HIP_NOT_FOUND, 500, hipErrorNotFound)                                                     \
    X(MR_HIP_NOT_READY, 600, hipErrorNotReady)                                                     \
    X(MR_HIP_PEER_ALREADY_ENABLED, 704, hipErrorPeerAccessAlreadyEnabled)                          \
    X(MR_HIP_PEER_NOT_ENABLED, 705, hipErrorPeerAccessNotEnabled)                                  \
    X(MR_HIP_DESTROYED, 709, hipErrorContextIsDestroyed)                                           \
    X(MR_HIP_ALREADY_REGISTERED, 712, hipErrorHostMemoryAlreadyRegistered)                         \
    X(MR_HIP_NOT_REGISTERED, 713, hipErrorHostMemoryNotRegistered)                                 \
    X(MR_HIP_NOT_SUPPORTED, 801, hipErrorNotSupported)                                             \
    X(MR_HIP_CAPTURE_UNSUPPORTED, 900, hipErrorStreamCaptureUnsupported)                           \
    X(MR_HIP_CAPTURE_ISOLATION, 905, hipErrorStreamCaptureIsolation)                               \
    X(MR_HIP_CAPTURE_IMPLICIT, 906, hipErrorStreamCaptureImplicit)                                 \
    X(MR_HIP_CAPTURED_EVENT, 907, hipErrorCapturedEvent)                                           \
    X(MR_HIP_UNKNOWN, 999, hipErrorUnknown)                                                        \
    X(MR_HIP_STATUS_NONE, 0, hipStreamCaptureStatusNone)                                           \
    X(MR_HIP_STATUS_ACTIVE, 1, hipStreamCaptureStatusActive)                                       \
    X(MR_HIP_STATUS_INVALIDATED, 2, hipStreamCaptureStatusInvalidated)                             \
    X(MR_HIP_MODE_GLOBAL, 0, hipStreamCaptureModeGlobal)                                           \
    X(MR_HIP_MODE_RELAXED, 2, hipStreamCaptureModeRelaxed)                                         \
    X(MR_HIP_STREAM_NON_BLOCKING, 1, hipStreamNonBlocking)                                         \
    X(MR_HIP_EVENT_NO_TIMING, 2, hipEventDisableTiming)                                            \
    X(MR_HIP_BY_ADDRESS, 4, hipMemcpyDefault)                                                      \
    X(MR_HIP_COARSE_GRAINED, 0, hipDeviceMallocDefault)                                            \
    X(MR_HIP_FINE_GRAINED, 1, hipDeviceMallocFinegrained)                                          \
    X(MR_HIP_ATTACH_GLOBAL, 1, hipMemAttachGlobal)                                                 \
    X(MR_HIP_HOST_PORTABLE, 1, hipHostMallocPortable)                                              \
    X(MR_HIP_HOST_MAPPED, 2, hipHostMallocMapped)                                                  \
    X(MR_HIP_REGISTER_PORTABLE, 1, hipHostRegisterPortable)                                        \
    X(MR_HIP_REGISTER_MAPPED, 2, hipHostRegisterMapped)                                            \
    X(MR_HIP_POINTER_BASE, 11, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR)

/* An enumerator cannot hold the second. */
#define MR_HIP_HOST_COHERENT 0x40000000U
#define MR_HIP_HOST_NONCOHERENT 0x80000000U

/* ROCm 6 gave these other values. */
#define MR_HIP_CONSTANTS_5(X)                                                                      \
    X(MR_HIP_MEMORY_HOST_5, 0, hipMemoryTypeHost)                                                  \
    X(MR_HIP_MEMORY_DEVICE_5, 1, hipMemoryTypeDevice)                                              \
    X(MR_HIP_IPC_LAZY_PEER_5, 0, hipIpcMemLazyEnablePeerAccess)

#define MR_HIP_CONSTANTS_6(X)                                                                      \
    X(MR_HIP_MEMORY_UNKNOWN, 0, hipMemoryTypeUnregistered)                                         \
    X(MR_HIP_MEMORY_HOST, 1, hipMemoryTypeHost)                                                    \
    X(MR_HIP_MEMORY_DEVICE, 2, hipMemoryTypeDevice)                                                \
    X(MR_HIP_MEMORY_MANAGED, 3, hipMemoryTypeManaged)                                              \
    X(MR_HIP_IPC_LAZY_PEER, 1, hipIpcMemLazyEnablePeerAccess)                                      \
    X(MR_HIP_UNCACHED, 3, hipDeviceMallocUncached)                                                 \
    X(MR_HIP_WARP_SIZE, 87, hipDeviceAttributeWarpSize)                                            \
    X(MR_HIP_HAS_MAPPING, 89, hipDeviceAttributeVirtualMemoryManagementSupported)                  \
    X(MR_HIP_PAGE_RESIDENT, 1, hipMemAllocationTypePinned)                                         \
    X(MR_HIP_HANDLE_FD, 1, hipMemHandleTypePosixFileDescriptor)                                    \
    X(MR_HIP_ON_DEVICE, 1, hipMemLocationTypeDevice)                                               \
    X(MR_HIP_NO_ACCESS, 0, hipMemAccessFlagsProtNone)                                              \
    X(MR_HIP_READ_WRITE, 3, hipMemAccessFlagsProtReadWrite)                                        \
    X(MR_HIP_LEAST_GRANULARITY, 0, hipMemAllocationGranularityMinimum)                             \
    X(MR_HIP_OBJECT_NO_SYNC, 1, hipUserObjectNoDestructorSync)

#define MR_HIP_ENUMERATOR(name, value, vendor) name = (value),
enum {
    MR_HIP_CONSTANTS(MR_HIP_ENUMERATOR)
    MR_HIP_CONSTANTS_5(MR_HIP_ENUMERATOR) MR_HIP_CONSTANTS_6(MR_HIP_ENUMERATOR)
};

/* Each function's name and parameters. All give an mr_hip_result. */
/* clang-format off */
#define MR_HIP_REQUIRED(X) \
    X(hipRuntimeGetVersion, (int *)) \
    X(hipGetLastError, (void)) \
    X(hipGetDeviceCount, (int *)) \
    X(hipGetDevice, (int *)) \
    X(hipSetDevice, (int)) \
    X(hipDeviceGetAttribute, (int *, mr_hip_attribute, int)) \
    X(hipDeviceGetPCIBusId, (char *, int, int)) \
    X(hipDevicePrimaryCtxGetState, (int, unsigned *, int *)) \
    X(hipDeviceCanAccessPeer, (int *, int, int)) \
    X(hipDeviceEnablePeerAccess, (int, unsigned)) \
    X(hipDeviceDisablePeerAccess, (int)) \
    X(hipThreadExchangeStreamCaptureMode, (mr_hip_capture_mode *)) \
    X(hipMemGetInfo, (size_t *, size_t *)) \
    X(hipMalloc, (void **, size_t)) \
    X(hipExtMallocWithFlags, (void **, size_t, unsigned)) \
    X(hipMallocManaged, (void **, size_t, unsigned)) \
    X(hipFree, (void *)) \
    X(hipHostMalloc, (void **, size_t, unsigned)) \
    X(hipHostFree, (void *)) \
    X(hipHostRegister, (void *, size_t, unsigned)) \
    X(hipHostUnregister, (void *)) \
    X(hipHostGetDevicePointer, (void **, void *, unsigned)) \
    X(hipPointerGetAttributes, (mr_hip_pointer *, const void *)) \
    X(hipPointerGetAttribute, (void *, mr_hip_pointer_attribute, void *)) \
    X(hipMemGetAddressRange, (void **, size_t *, void *)) \
    X(hipIpcGetMemHandle, (mr_hip_ipc_handle *, void *)) \
    X(hipIpcOpenMemHandle, (void **, mr_hip_ipc_handle, unsigned)) \
    X(hipIpcCloseMemHandle, (void *)) \
    X(hipMemcpyAsync, (void *, const void *, size_t, mr_hip_copy_kind, mr_hip_stream)) \
    X(hipMemsetAsync, (void *, int, size_t, mr_hip_stream)) \
    X(hipStreamCreateWithFlags, (mr_hip_stream *, unsigned)) \
    X(hipStreamDestroy, (mr_hip_stream)) \
    X(hipStreamSynchronize, (mr_hip_stream)) \
    X(hipStreamWaitEvent, (mr_hip_stream, mr_hip_event, unsigned)) \
    X(hipStreamGetCaptureInfo_v2, (mr_hip_stream, mr_hip_capture_status *, unsigned long long *, \
                                   mr_hip_graph *, const mr_hip_node **, size_t *)) \
    X(hipEventCreateWithFlags, (mr_hip_event *, unsigned)) \
    X(hipEventDestroy, (mr_hip_event)) \
    X(hipEventRecord, (mr_hip_event, mr_hip_stream)) \
    X(hipEventQuery, (mr_hip_event)) \
    X(hipEventElapsedTime, (float *, mr_hip_event, mr_hip_event))

/* Required from ROCm 6 on. */
#define MR_HIP_REQUIRED_6(X) \
    X(hipStreamGetDevice, (mr_hip_stream, int *)) \
    X(hipUserObjectCreate, (mr_hip_user_object *, void *, void (*)(void *), unsigned, unsigned)) \
    X(hipUserObjectRelease, (mr_hip_user_object, unsigned)) \
    X(hipGraphRetainUserObject, (mr_hip_graph, mr_hip_user_object, unsigned, unsigned)) \
    X(hipMemGetAllocationGranularity, \
      (size_t *, const mr_hip_page_properties *, mr_hip_granularity_kind)) \
    X(hipMemAddressReserve, (void **, size_t, size_t, void *, unsigned long long)) \
    X(hipMemAddressFree, (void *, size_t)) \
    X(hipMemCreate, (mr_hip_page *, size_t, const mr_hip_page_properties *, unsigned long long)) \
    X(hipMemRelease, (mr_hip_page)) \
    X(hipMemMap, (void *, size_t, size_t, mr_hip_page, unsigned long long)) \
    X(hipMemUnmap, (void *, size_t)) \
    X(hipMemSetAccess, (void *, size_t, const mr_hip_access *, size_t)) \
    X(hipMemGetAccess, (unsigned long long *, const mr_hip_location *, void *)) \
    X(hipMemExportToShareableHandle, \
      (void *, mr_hip_page, mr_hip_handle_type, unsigned long long)) \
    X(hipMemImportFromShareableHandle, (mr_hip_page *, void *, mr_hip_handle_type))

/* Used where they are there. */
#define MR_HIP_OPTIONAL_7_1(X) \
    X(hipStreamGetId, (mr_hip_stream, unsigned long long *)) \
    X(hipMemcpyBatchAsync, (void **, void **, size_t *, size_t, mr_hip_copy_attributes *, \
                            size_t *, size_t, size_t *, mr_hip_stream))
/* clang-format on */

typedef const char *mr_hip_error_name(mr_hip_result);

/* Of the HSA runtime beneath HIP, from ROCm 5.6 on. HIP's own call came later, and does not say
 * where in the dma-buf the range lies. */
typedef unsigned mr_hsa_dmabuf_export(const void *, size_t, int *, uint64_t *);
#define MR_HSA_OUT_OF_RESOURCES 0x1008U

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator. */
#define MR_HIP_POINTER_TO(name, parameters) mr_hip_result(*name) parameters;

typedef struct mr_hip_api {
    MR_HIP_REQUIRED(MR_HIP_POINTER_TO)
    MR_HIP_REQUIRED_6(MR_HIP_POINTER_TO)
    MR_HIP_OPTIONAL_7_1(MR_HIP_POINTER_TO)
    mr_hip_error_name *hipGetErrorName;
    mr_hsa_dmabuf_export *hsa_amd_portable_export_dmabuf;
} mr_hip_api;

#endif
