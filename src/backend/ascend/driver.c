/* Finds the libraries and what they run on, lends threads a context, and puts errors into words. */
#include "backend/ascend/driver.h"
#include "backend/vendor.h"
#include "base/version.h"

#include <stdlib.h>
#include <string.h>

/* ---- Loading ---- */

#define DRIVER_FOLDER "/usr/local/Ascend/driver/lib64/driver/"

#define REQUIRED(name, parameters) {#name, offsetof(mr_acl_api, name), true},
#define OPTIONAL(name, parameters) {#name, offsetof(mr_acl_api, name), false},

static moor_status load_libraries(mr_acl_api *api)
{
    static const char *const hal_names[] = {"libascend_hal.so", DRIVER_FOLDER "libascend_hal.so",
                                            NULL};
    static const char *const acl_names[] = {"libacl_rt.so", "libascendcl.so", NULL};
    static const mr_symbol hal[] = {MR_HAL_CALLS(OPTIONAL)};
    static const mr_symbol acl[] = {MR_ACL_REQUIRED(REQUIRED) MR_ACL_OPTIONAL(OPTIONAL)
                                        OPTIONAL(aclrtGetSocName, (void))};
    void *library;
    /* The driver first: CANN is also installed on machines that only compile. */
    MR_TRY(mr_library_open("the Ascend driver", hal_names, &library));
    (void)mr_library_bind(library, hal, MR_COUNT(hal), api);
    if (mr_library_open("CANN", acl_names, &library) != MOOR_OK)
        return mr_fail(MOOR_ERR_DRIVER, "the Ascend driver is there, but %s; source its set_env.sh",
                       moor_error_message());
    const char *missing = mr_library_bind(library, acl, MR_COUNT(acl), api);
    if (missing != NULL)
        return mr_fail(MOOR_ERR_DRIVER, "CANN's runtime lacks %s; a later release is needed",
                       missing);
    return MOOR_OK;
}

/* For a runtime that does not tell. It has already refused a list that is out of order. */
static uint32_t listed_logic_id(int device)
{
    const char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");
    for (int skipped = 0; list != NULL && skipped < device; skipped++) {
        list = strchr(list, ',');
        list = list != NULL ? list + 1 : NULL;
    }
    return list != NULL && *list != '\0' ? (uint32_t)strtoul(list, NULL, 10) : (uint32_t)device;
}

static uint32_t logic_id_of(const mr_acl_api *api, int device)
{
    int32_t id = 0;
    if (api->aclrtGetLogicDevIdByUserDevId != NULL &&
        api->aclrtGetLogicDevIdByUserDevId(device, &id) == MR_ACL_SUCCESS)
        return (uint32_t)id;
    return listed_logic_id(device);
}

/* ACL reads it from the installer's files, which a container may lack. DSMI asks a device. */
static bool read_version(mr_ascend *ascend)
{
    static const char *const names[] = {"libdrvdsmi_host.so", DRIVER_FOLDER "libdrvdsmi_host.so",
                                        NULL};
    static const mr_symbol dsmi[] = {MR_DSMI_CALLS(REQUIRED)};
    mr_acl_api *api = &ascend->api;
    char package[] = "driver";
    void *library;
    unsigned length = 0;
    if (api->aclsysGetVersionStr != NULL &&
        api->aclsysGetVersionStr(package, ascend->version) == MR_ACL_SUCCESS)
        return true;
    memset(ascend->version, 0, sizeof ascend->version);
    return mr_library_open("DSMI", names, &library) == MOOR_OK &&
           mr_library_bind(library, dsmi, MR_COUNT(dsmi), api) == NULL &&
           api->dsmi_get_version((int)ascend->devices[0].logic_id, ascend->version,
                                 sizeof ascend->version - 1, &length) == MR_ACL_SUCCESS;
}

moor_status mr_ascend_load(mr_ascend *ascend)
{
    MR_TRY(load_libraries(&ascend->api));
    mr_ascend_scope scope = mr_ascend_begin(&ascend->backend);
    uint32_t count = 0;
    if (MR_ACL_CALL(&scope, aclrtGetDeviceCount, &count) && count == 0)
        scope.result = MR_ACL_NO_DEVICE;
    MR_TRY(mr_ascend_leave(&scope));
    ascend->backend.device_count = (int)mr_min(count, MR_MAX_DEVICES);
    for (int device = 0; device < ascend->backend.device_count; device++)
        ascend->devices[device].logic_id = logic_id_of(&ascend->api, device);
    ascend->version[read_version(ascend) ? sizeof ascend->version - 1 : 0] = '\0';
    /* 25.0.rc1 counts. */
    ascend->recent = mr_version_compare(ascend->version, "25.a") >= 0;
    return MOOR_OK;
}

/* ---- Errors ---- */

static const char *name_of(mr_acl_result result)
{
    switch (result) {
#define NAME(ours, value, vendor)                                                                  \
    case ours:                                                                                     \
        return #vendor;
        MR_ACL_ERRORS(NAME)
    default:
        return "an unnamed error";
    }
}

static moor_status status_of(mr_acl_result result)
{
    switch (result) {
    case MR_HAL_OUT_OF_MEMORY:
    case MR_ACL_BAD_ALLOC:
    case MR_ACL_OUT_OF_MEMORY:
    case MR_ACL_OUT_OF_EVENTS:
    case MR_ACL_OUT_OF_STREAMS:
    case MR_ACL_DEVICE_FULL:
        return MOOR_ERR_OUT_OF_MEMORY;
    default:
        return mr_ascend_unsupported(result) ? MOOR_ERR_UNSUPPORTED : MOOR_ERR_DRIVER;
    }
}

moor_status mr_ascend_failure(const char *call, mr_acl_result result)
{
    return mr_fail(
        status_of(result), "%s failed with %s (%u)%s", call, name_of(result), result,
        result == MR_ACL_OTHER_CONTEXT ? "; a stream must be of its device's default context" : "");
}

moor_status mr_ascend_lacks(const char *call, const char *purpose)
{
    return mr_fail(MOOR_ERR_UNSUPPORTED, "this CANN or driver lacks %s, which is needed to %s",
                   call, purpose);
}

/* ---- Call scopes ---- */

mr_ascend_scope mr_ascend_enter(const mr_backend *backend, int device)
{
    mr_ascend_scope scope = mr_ascend_begin(backend);
    void *wanted = ((const mr_ascend *)backend)->devices[device].context;
    void *current = NULL;
    if (scope.api->aclrtGetCurrentContext(&current) != MR_ACL_SUCCESS)
        current = NULL;
    if (current == wanted)
        return scope;
    if (MR_ACL_CALL(&scope, aclrtSetCurrentContext, wanted))
        scope.former = current;
    else
        scope.gone = true;
    return scope;
}

moor_status mr_ascend_leave(mr_ascend_scope *scope)
{
    if (scope->former != NULL)
        (void)scope->api->aclrtSetCurrentContext(scope->former);
    if (MR_LIKELY(scope->result == MR_ACL_SUCCESS))
        return MOOR_OK;
    return mr_ascend_failure(scope->call, scope->result);
}

moor_status mr_ascend_leave_teardown(mr_ascend_scope *scope)
{
    if (scope->gone || scope->result == MR_ACL_NO_CONTEXT)
        scope->result = MR_ACL_SUCCESS;
    return mr_ascend_leave(scope);
}
