/* What the files of the ascend backend share: the loaded libraries, and the way to call them. */
#ifndef MR_BACKEND_ASCEND_DRIVER_H
#define MR_BACKEND_ASCEND_DRIVER_H

#include "backend/ascend/abi.h"
#include "backend/backend.h"
#include "backend/span.h"
#include "base/lock.h"
#include "base/status.h"

typedef struct mr_ascend_device {
    uint32_t logic_id;
    /* The default one; NULL until the device is open. Set last, with MR_STORE. */
    void *context;
    mr_device_props props;
    bool sdma_fails_on_imports; /* the engine that copies between device addresses */
    size_t events_allowed;
    size_t events; /* atomic */
} mr_ascend_device;

typedef struct mr_ascend {
    mr_backend backend;
    mr_acl_api api;
    char version[MR_ACL_VERSION_SIZE]; /* the driver's; empty if nothing tells it */
    bool recent;                       /* that is 25 or later */

    /* Guards `initialised` and the opening of devices. Innermost. */
    mr_mutex opening;
    bool initialised;
    /* Guards what follows and the records in it. Held across driver calls only to share or grant.
     */
    mr_mutex lock;
    mr_span *allocations; /* mr_ascend_allocation */
    mr_span *mappings;
    mr_span *shared_pages; /* mr_ascend_page, by shareable handle */
    mr_span *opened;       /* other processes' allocations */
    bool has_imported;     /* ever; uses MR_LOAD and MR_STORE */

    mr_ascend_device devices[MR_MAX_DEVICES];
} mr_ascend;

/* ---- driver.c ---- */

/* Fills in the api, the count of devices, their logic ids and the version. */
moor_status mr_ascend_load(mr_ascend *ascend);

/* Both set the message. */
moor_status mr_ascend_failure(const char *call, mr_acl_result result) __attribute__((cold));
moor_status mr_ascend_lacks(const char *call, const char *purpose) __attribute__((cold));

/* Returns from the calling function unless the libraries have that optional call. */
#define MR_ASCEND_NEED(backend, name, purpose)                                                     \
    MR_TRY(((const mr_ascend *)(backend))->api.name != NULL ? MOOR_OK                              \
                                                            : mr_ascend_lacks(#name, purpose))

static inline bool mr_ascend_unsupported(mr_acl_result result)
{
    return result == MR_ACL_UNSUPPORTED || result == MR_ACL_NO_SUCH_CALL ||
           result == MR_ACL_NO_SUCH_FEATURE || result == MR_HAL_UNSUPPORTED;
}

/* ---- Calling ----
 * A call scope is one or more calls on one device. It makes that device's context current, and
 * leaving gives the thread its own back. ACL has no call that leaves a thread with no context, so
 * one that had none keeps the device's. */

typedef struct mr_ascend_scope {
    const mr_acl_api *api;
    const char *call;     /* the last one made */
    mr_acl_result result; /* of that */
    void *former;         /* to give back, or NULL */
    bool gone;            /* the application has reset the device or finalised ACL */
} mr_ascend_scope;

static inline bool mr_ascend_set_result(mr_ascend_scope *scope, const char *call,
                                        mr_acl_result result)
{
    scope->call = call;
    scope->result = result;
    return result == MR_ACL_SUCCESS;
}

/* Makes the call unless the scope has already failed, and says whether all is well. */
#define MR_ACL_CALL(scope, name, ...)                                                              \
    ((scope)->result == MR_ACL_SUCCESS &&                                                          \
     mr_ascend_set_result(scope, #name, (scope)->api->name(__VA_ARGS__)))
#define MR_ACL_DO(...) ((void)MR_ACL_CALL(__VA_ARGS__))

/* Whether the last call is one that this chip or driver lacks, which then counts as no failure. */
static inline bool mr_ascend_do_without(mr_ascend_scope *scope)
{
    if (!mr_ascend_unsupported(scope->result))
        return false;
    scope->result = MR_ACL_SUCCESS;
    return true;
}

/* For calls that need no context. */
static inline mr_ascend_scope mr_ascend_begin(const mr_backend *backend)
{
    return (mr_ascend_scope){.api = &((const mr_ascend *)backend)->api};
}

mr_ascend_scope mr_ascend_enter(const mr_backend *backend, int device);
moor_status mr_ascend_leave(mr_ascend_scope *scope);

/* For giving things back and waiting for work. Frameworks reset their devices at exit, perhaps
 * before our owner's destructor runs; by then all has been taken back and nothing is running. */
moor_status mr_ascend_leave_teardown(mr_ascend_scope *scope);

/* ACL has one default stream for each context, which is every thread's. */
static inline void *mr_ascend_stream(void *stream)
{
    return (uintptr_t)stream <= (uintptr_t)MR_NATIVE_PER_THREAD ? NULL : stream;
}

/* ---- The operations that are defined as mr_ascend_NAME, by file ---- */

/* clang-format off */
#define MR_ASCEND_OPERATIONS(X) \
    /* device.c */ X(device_open) X(device_sync) \
    /* peer.c */ X(can_reach) X(enable_peer) X(disable_peer) \
    /* memory.c */ X(alloc) X(free) \
    /* pages.c */ X(reserve) X(unreserve) X(page_create) X(page_release) X(map) X(unmap) \
        X(set_access) X(clear_access) \
    /* share.c */ X(page_export) X(page_import) X(ipc_export) X(ipc_open) X(ipc_close) \
    /* pin.c */ X(pointer_props) X(host_register) X(host_unregister) X(host_alias) \
    /* copy.c */ X(copy) X(fill) X(copy_many) \
    /* stream.c */ X(stream_sync) X(stream_create) X(stream_destroy) X(stream_wait) \
        X(event_record) X(event_create) X(event_destroy) X(event_done) \
    /* capture.c */ X(stream_identify) X(watch_graph)
/* clang-format on */

#define MR_ASCEND_DECLARE(name) MR_OPERATION_TYPE(name) mr_ascend_##name;
MR_ASCEND_OPERATIONS(MR_ASCEND_DECLARE)

/* ---- peer.c ---- */

/* Each backend does these at its opening and its close. */
void mr_ascend_links_join(void);
void mr_ascend_links_leave(int device_count);

/* Lets `from` reach `owner` for good, for what a revocation must not break. This and the next open
 * both devices if need be, and give MOOR_ERR_NOT_PEER if there can be no link. */
moor_status mr_ascend_link(mr_backend *backend, int from, int owner);

/* The same for the sake of one mapping, and the end of that. The last of the three leaves the links
 * of all `peers` up, since the pool's next page is likely to need them. */
moor_status mr_ascend_link_mapping(mr_backend *backend, int from, int owner);
moor_status mr_ascend_unlink_mapping(mr_backend *backend, int from, int owner);
void mr_ascend_link_unmapped(uint64_t peers, int owner);

/* ---- memory.c ---- */

typedef struct mr_ascend_allocation {
    mr_span span;              /* as `alloc` gave it */
    void *given;               /* by ACL; lower if that was not aligned */
    char key[MR_ACL_KEY_SIZE]; /* empty until it is exported */
} mr_ascend_allocation;

/* ---- pages.c ---- */

/* What an mr_page_handle points to. ACL exports a page once and imports it once, so it is counted,
 * and goes back to ACL when it has no handle and no mapping. */
typedef struct mr_ascend_page {
    mr_span shared; /* its shareable handle as a range of one; empty while it has none */
    void *handle;
    int device;
    size_t refs;
    bool imported;
} mr_ascend_page;

/* Of the scope's device; 0 if it cannot map as paged pools do. */
size_t mr_ascend_granularity(const mr_ascend *ascend, mr_ascend_scope *scope, int device);

/* Needs the backend's `lock`. */
bool mr_ascend_maps_import(const mr_ascend *ascend, uintptr_t address);

/* Drops the records of the mappings that are left, and of their pages. */
void mr_ascend_forget_mappings(mr_ascend *ascend);

/* ---- share.c ---- */

/* MR_SHARES_* that the runtime has the calls for. */
uint8_t mr_ascend_shares(const mr_acl_api *api);

/* MOOR_ERR_UNSUPPORTED if `pointer` is in an import that a stream of `device` cannot copy so. */
moor_status mr_ascend_check_copy(mr_backend *backend, int device, const void *pointer,
                                 bool with_host);

/* ---- pin.c ---- */

/* Whether any range is registered that ACL knows nothing of. */
bool mr_ascend_pins_beneath_acl(void);

/* Whether a copy may go on using that host memory after its call has returned. */
bool mr_ascend_is_pinned(const mr_acl_api *api, const void *pointer);

/* ---- capture.c ---- */

/* Whether the stream is part of a capture. False if the scope has failed. */
bool mr_ascend_capturing(mr_ascend_scope *scope, void *stream);

/* ---- stream.c ---- */

/* How many events we may have on the device that is current. */
size_t mr_ascend_events_allowed(const mr_acl_api *api);

#endif
