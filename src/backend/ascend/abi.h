/* The part of Ascend's binary interface that we use, from the headers of CANN 8.5 to 9.2 and of the
 * driver: the runtime (ACL), the driver's layer under it (HAL), and its management calls (DSMI).
 *
 * ACL numbers the devices that are visible. HAL and DSMI number them all: those are logic ids.
 * Physical ids are the same in every container. */
#ifndef MR_BACKEND_ASCEND_ABI_H
#define MR_BACKEND_ASCEND_ABI_H

#include <stddef.h>
#include <stdint.h>

/* HAL's codes lie below ACL's, so one type holds both. */
typedef unsigned mr_acl_result;

/* Our name, the code, and the vendor's name. */
#define MR_ACL_ERRORS(X)                                                                           \
    X(MR_HAL_BAD_DEVICE, 2, DRV_ERROR_INVALID_DEVICE)                                              \
    X(MR_HAL_INVALID, 3, DRV_ERROR_INVALID_VALUE)                                                  \
    X(MR_HAL_OUT_OF_MEMORY, 6, DRV_ERROR_OUT_OF_MEMORY)                                            \
    X(MR_HAL_BAD_PARAMETER, 8, DRV_ERROR_PARA_ERROR)                                               \
    X(MR_HAL_BUSY, 13, DRV_ERROR_BUSY)                                                             \
    X(MR_HAL_UNSUPPORTED, 0xfffe, DRV_ERROR_NOT_SUPPORT)                                           \
    X(MR_ACL_BAD_PARAMETER, 100000, ACL_ERROR_INVALID_PARAM)                                       \
    X(MR_ACL_UNINITIALISED, 100001, ACL_ERROR_UNINITIALIZE)                                        \
    X(MR_ACL_INITIALISED_ALREADY, 100002, ACL_ERROR_REPEAT_INITIALIZE)                             \
    X(MR_ACL_INVALID, 107000, ACL_ERROR_RT_PARAM_INVALID)                                          \
    X(MR_ACL_BAD_DEVICE, 107001, ACL_ERROR_RT_INVALID_DEVICEID)                                    \
    X(MR_ACL_NO_CONTEXT, 107002, ACL_ERROR_RT_CONTEXT_NULL)                                        \
    X(MR_ACL_OTHER_CONTEXT, 107003, ACL_ERROR_RT_STREAM_CONTEXT)                                   \
    X(MR_ACL_CAPTURED, 107027, ACL_ERROR_RT_STREAM_CAPTURED)                                       \
    X(MR_ACL_NOT_RELAXED, 107030, ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT)                           \
    X(MR_ACL_BAD_ALLOC, 200000, ACL_ERROR_BAD_ALLOC)                                               \
    X(MR_ACL_NO_SUCH_CALL, 200001, ACL_ERROR_API_NOT_SUPPORT)                                      \
    X(MR_ACL_NO_SUCH_FEATURE, 200006, ACL_ERROR_FEATURE_UNSUPPORTED)                               \
    X(MR_ACL_UNSUPPORTED, 207000, ACL_ERROR_RT_FEATURE_NOT_SUPPORT)                                \
    X(MR_ACL_OUT_OF_MEMORY, 207001, ACL_ERROR_RT_MEMORY_ALLOCATION)                                \
    X(MR_ACL_NO_DEVICE, 207004, ACL_ERROR_RT_NO_DEVICE)                                            \
    X(MR_ACL_OUT_OF_EVENTS, 207007, ACL_ERROR_RT_NO_EVENT_RESOURCE)                                \
    X(MR_ACL_OUT_OF_STREAMS, 207008, ACL_ERROR_RT_NO_STREAM_RESOURCE)                              \
    X(MR_ACL_DEVICE_FULL, 207018, ACL_ERROR_RT_DEVICE_OOM)                                         \
    X(MR_ACL_INTERNAL, 507000, ACL_ERROR_RT_INTERNAL_ERROR)                                        \
    X(MR_ACL_DRIVER_FAILED, 507899, ACL_ERROR_RT_DRV_INTERNAL_ERROR)                               \
    X(MR_ACL_REGISTERED_ALREADY, 507910, ACL_ERROR_HOST_MEMORY_ALREADY_REGISTERED)                 \
    X(MR_ACL_NOT_REGISTERED, 507911, ACL_ERROR_HOST_MEMORY_NOT_REGISTERED)

#define MR_ACL_ENUMERATOR(ours, value, vendor) ours = (value),

enum {
    MR_ACL_SUCCESS = 0,
    MR_ACL_ERRORS(MR_ACL_ENUMERATOR)
};

/* aclrtMemMallocPolicy */
enum {
    MR_ACL_HUGE_FIRST = 0,
    MR_ACL_HUGE_ONLY = 1,
    MR_ACL_NORMAL_ONLY = 2,
    MR_ACL_HUGE_FIRST_P2P = 3,
    MR_ACL_HUGE_ONLY_P2P = 4,
    MR_ACL_NORMAL_ONLY_P2P = 5,
    MR_ACL_GIGABYTE_ONLY = 6,
    MR_ACL_GIGABYTE_ONLY_P2P = 7,
};

enum {
    /* aclrtMemAttr */
    MR_ACL_HBM = 1,
    MR_ACL_HBM_HUGE = 4,
    /* aclrtMemLocationType, and the first two as drv_mem_side */
    MR_ACL_ON_HOST = 0,
    MR_ACL_ON_DEVICE = 1,
    MR_ACL_PAGEABLE = 2,
    MR_ACL_MANAGED = 3,
    MR_ACL_ON_HOST_NODE = 4,
    /* aclrtMemcpyKind */
    MR_ACL_TO_DEVICE = 1,
    MR_ACL_TO_HOST = 2,
    MR_ACL_DEVICE_TO_DEVICE = 3,
    /* aclmdlRICaptureStatus and aclmdlRICaptureMode */
    MR_ACL_NOT_CAPTURING = 0,
    MR_ACL_CAPTURING = 1,
    MR_ACL_CAPTURE_RUINED = 2,
    MR_ACL_RELAXED = 2,

    MR_ACL_LEAST_GRANULARITY = 0,
    MR_ACL_REGISTER_MAPPED = 0,
    MR_ACL_EVENT_SYNC = 0x1,
    MR_ACL_EVENT_COMPLETE = 1, /* of aclrtQueryEventStatus; the other queries say it with 0 */
    MR_ACL_EXPORT_TO_ANY_PROCESS = 0x1,
    MR_ACL_IMPORT_ENABLING_PEER = 0x1,
    MR_ACL_KEY_SIZE = 65,
    MR_ACL_VERSION_SIZE = 128,

    MR_HAL_MAP = 0,              /* HOST_MEM_MAP_DEV */
    MR_HAL_MAP_THROUGH_PCIE = 3, /* HOST_MEM_MAP_DEV_PCIE_TH */
    MR_HAL_READ_WRITE = 0x3,
};

typedef struct mr_acl_location {
    uint32_t id;
    unsigned type;
} mr_acl_location;

/* aclrtPhysicalMemProp. Zero is the only handle type and the only allocation type. */
typedef struct mr_acl_page_properties {
    unsigned handle_type;
    unsigned allocation_type;
    unsigned memory;
    mr_acl_location location;
    uint64_t reserved;
} mr_acl_page_properties;

/* aclrtPtrAttributes */
typedef struct mr_acl_pointer {
    mr_acl_location location;
    uint32_t page_size;
    uint32_t reserved[4];
} mr_acl_pointer;

/* aclrtMemcpyBatchAttr */
typedef struct mr_acl_batch {
    mr_acl_location to;
    mr_acl_location from;
    uint8_t reserved[16];
} mr_acl_batch;

/* struct drv_mem_access_desc */
typedef struct mr_hal_access {
    unsigned type;
    mr_acl_location location;
    unsigned reserved[2];
} mr_hal_access;

/* struct ShmemGetInfo */
typedef struct mr_hal_key_props {
    uint32_t physical_id; /* of the device that has the memory */
    uint32_t reserved[8];
} mr_hal_key_props;

_Static_assert(sizeof(mr_acl_page_properties) == 32 && sizeof(mr_acl_pointer) == 28 &&
                   sizeof(mr_acl_batch) == 32 && sizeof(mr_hal_access) == 20,
               "the vendor's sizes");

/* Contexts, streams, events, models and pages are all `void *`. */
/* clang-format off */
#define MR_ACL_REQUIRED(X) \
    X(aclInit, (const char *)) \
    X(aclrtGetDeviceCount, (uint32_t *)) \
    X(aclrtSetDevice, (int32_t)) \
    X(aclrtGetDevice, (int32_t *)) \
    X(aclrtGetCurrentContext, (void **)) \
    X(aclrtSetCurrentContext, (void *)) \
    X(aclrtSynchronizeDevice, (void)) \
    X(aclrtDeviceCanAccessPeer, (int32_t *, int32_t, int32_t)) \
    X(aclrtDeviceEnablePeerAccess, (int32_t, uint32_t)) \
    X(aclrtDeviceDisablePeerAccess, (int32_t)) \
    X(aclrtGetMemInfo, (unsigned, size_t *, size_t *)) \
    X(aclrtMallocAlign32, (void **, size_t, unsigned)) \
    X(aclrtFree, (void *)) \
    X(aclrtMallocHost, (void **, size_t)) \
    X(aclrtFreeHost, (void *)) \
    X(aclrtMemcpyAsync, (void *, size_t, const void *, size_t, unsigned, void *)) \
    X(aclrtMemsetAsync, (void *, size_t, int32_t, size_t, void *)) \
    X(aclrtCreateStream, (void **)) \
    X(aclrtDestroyStream, (void *)) \
    X(aclrtSynchronizeStream, (void *)) \
    X(aclrtStreamWaitEvent, (void *, void *)) \
    X(aclrtCreateEventExWithFlag, (void **, uint32_t)) \
    X(aclrtDestroyEvent, (void *)) \
    X(aclrtRecordEvent, (void *, void *)) \
    X(aclrtQueryEventStatus, (void *, unsigned *))

/* Paged pools need all of these. */
#define MR_ACL_MAPPING(X) \
    X(aclrtMemGetAllocationGranularity, (mr_acl_page_properties *, unsigned, size_t *)) \
    X(aclrtReserveMemAddress, (void **, size_t, size_t, void *, uint64_t)) \
    X(aclrtReleaseMemAddress, (void *)) \
    X(aclrtMallocPhysical, (void **, size_t, const mr_acl_page_properties *, uint64_t)) \
    X(aclrtFreePhysical, (void *)) \
    X(aclrtMapMem, (void *, size_t, size_t, void *, uint64_t)) \
    X(aclrtUnmapMem, (void *))

#define MR_ACL_OPTIONAL(X) \
    MR_ACL_MAPPING(X) \
    X(aclsysGetVersionStr, (char *, char *)) \
    X(aclrtGetLogicDevIdByUserDevId, (int32_t, int32_t *)) \
    X(aclrtGetPrimaryCtxState, (int32_t, uint32_t *, int32_t *)) \
    X(aclrtDeviceGetPCIBusId, (int32_t, char *, int32_t)) \
    X(aclrtDevicePeerAccessStatus, (int32_t, int32_t, int32_t *)) \
    X(aclrtPointerGetAttributes, (const void *, mr_acl_pointer *)) \
    X(aclrtHostRegister, (void *, uint64_t, unsigned, void **)) \
    X(aclrtHostUnregister, (void *)) \
    X(aclrtHostGetDevicePointer, (void *, void **, uint32_t)) \
    X(aclrtMemcpyBatchAsync, \
      (void **, size_t *, void **, size_t *, size_t, mr_acl_batch *, size_t *, size_t, size_t *, \
       void *)) \
    X(aclrtMemExportToShareableHandle, (void *, unsigned, uint64_t, uint64_t *)) \
    X(aclrtMemImportFromShareableHandle, (uint64_t, int32_t, void **)) \
    X(aclrtIpcMemGetExportKey, (void *, size_t, char *, size_t, uint64_t)) \
    X(aclrtIpcMemImportByKey, (void **, const char *, uint64_t)) \
    X(aclrtIpcMemClose, (const char *)) \
    X(aclmdlRICaptureGetInfo, (void *, unsigned *, void **)) \
    X(aclmdlRICaptureThreadExchangeMode, (unsigned *)) \
    X(aclmdlRIDestroyRegisterCallback, (void *, void (*)(void *), void *))

/* All optional. */
#define MR_HAL_CALLS(X) \
    X(halHostRegister, (void *, uint64_t, uint32_t, uint32_t, void **)) \
    X(halHostUnregisterEx, (void *, uint32_t, uint32_t)) \
    X(drvDeviceGetPhyIdByIndex, (uint32_t, uint32_t *)) \
    X(halShmemInfoGet, (const char *, mr_hal_key_props *)) \
    X(halMemGetAddressRange, (uint64_t, uint64_t *, size_t *)) \
    X(halMemSetAccess, (void *, size_t, mr_hal_access *, size_t))

#define MR_DSMI_CALLS(X) \
    X(dsmi_get_version, (int, char *, unsigned, unsigned *))
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator. */
#define MR_ACL_MEMBER(name, parameters) mr_acl_result(*name) parameters;

typedef struct mr_acl_api {
    MR_ACL_REQUIRED(MR_ACL_MEMBER)
    MR_ACL_OPTIONAL(MR_ACL_MEMBER)
    MR_HAL_CALLS(MR_ACL_MEMBER)
    MR_DSMI_CALLS(MR_ACL_MEMBER)
    const char *(*aclrtGetSocName)(void); /* optional */
} mr_acl_api;

#endif
