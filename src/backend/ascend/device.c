/* Opening and closing, devices and their default contexts, and the table of operations.
 *
 * We never finalise ACL and never reset a device, even one that we started: nothing tells whether
 * the application has come to use its context. The end of the process releases both. */
#include "backend/ascend/ascend_backend.h"
#include "backend/ascend/driver.h"
#include "backend/vendor.h"
#include "base/meta.h"
#include "base/system.h"

#include <stdio.h>
#include <string.h>

/* Kernels move whole units of this size, and may touch one beyond their data. */
#define TAIL 32

static moor_status driver_version(mr_backend *backend, char *text, size_t room)
{
    const mr_ascend *ascend = (const mr_ascend *)backend;
    if (ascend->version[0] == '\0')
        return mr_fail(
            MOOR_ERR_DRIVER,
            "neither aclsysGetVersionStr nor dsmi_get_version tells the driver's version");
    (void)snprintf(text, room, "%s", ascend->version);
    return MOOR_OK;
}

static moor_status current_device(mr_backend *backend, int *device)
{
    mr_ascend_scope scope = mr_ascend_begin(backend);
    int32_t chosen = 0;
    if (!MR_ACL_CALL(&scope, aclrtGetDevice, &chosen) && scope.result != MR_ACL_NO_CONTEXT)
        return mr_ascend_leave(&scope);
    *device = scope.result == MR_ACL_SUCCESS ? chosen : 0;
    return MOOR_OK;
}

/* As late as can be, since only the first aclInit in a process has its configuration read. */
static void initialise(mr_ascend *ascend, mr_ascend_scope *scope)
{
    if (!ascend->initialised && !MR_ACL_CALL(scope, aclInit, NULL) &&
        scope->result == MR_ACL_INITIALISED_ALREADY)
        scope->result = MR_ACL_SUCCESS;
    ascend->initialised = scope->result == MR_ACL_SUCCESS;
}

/* The driver's header names these two. */
static bool sdma_fails_on_imports(const mr_acl_api *api)
{
    const char *chip = api->aclrtGetSocName != NULL ? api->aclrtGetSocName() : NULL;
    return chip != NULL &&
           (strstr(chip, "Ascend950") != NULL || strstr(chip, "Ascend910_96") != NULL);
}

static moor_status join_device(mr_ascend *ascend, int device)
{
    mr_ascend_device *state = &ascend->devices[device];
    mr_ascend_scope scope = mr_ascend_begin(&ascend->backend);
    void *context = NULL;
    size_t unused;
    initialise(ascend, &scope);
    if (scope.api->aclrtGetCurrentContext(&scope.former) != MR_ACL_SUCCESS)
        scope.former = NULL;
    MR_ACL_DO(&scope, aclrtSetDevice, device);
    MR_ACL_DO(&scope, aclrtGetCurrentContext, &context);
    /* On a chip with no HBM, this answers for its DDR. */
    if (MR_ACL_CALL(&scope, aclrtGetMemInfo, MR_ACL_HBM, &unused, &state->props.capacity)) {
        state->props.granularity = mr_ascend_granularity(ascend, &scope, device);
        state->events_allowed = mr_ascend_events_allowed(scope.api);
        state->sdma_fails_on_imports = sdma_fails_on_imports(scope.api);
    }
    MR_TRY(mr_ascend_leave(&scope));
    if (state->props.granularity == 0)
        MR_STORE(ascend->backend.shares[device],
                 (uint8_t)(ascend->backend.shares[device] & ~MR_SHARES_PAGES));
    MR_STORE(state->context, context);
    return MOOR_OK;
}

moor_status mr_ascend_device_open(mr_backend *backend, int device, mr_device_props *props)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    mr_mutex_lock(&ascend->opening);
    moor_status status =
        ascend->devices[device].context != NULL ? MOOR_OK : join_device(ascend, device);
    if (status == MOOR_OK)
        *props = ascend->devices[device].props;
    mr_mutex_unlock(&ascend->opening);
    return status;
}

static moor_status free_memory(mr_backend *backend, int device, size_t *bytes)
{
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    size_t capacity;
    MR_ACL_DO(&scope, aclrtGetMemInfo, MR_ACL_HBM, bytes, &capacity);
    return mr_ascend_leave(&scope);
}

static bool device_started(mr_backend *backend, int device)
{
    const mr_acl_api *api = &((const mr_ascend *)backend)->api;
    int32_t active = 0;
    /* In doubt, there may be work. */
    return api->aclrtGetPrimaryCtxState == NULL ||
           api->aclrtGetPrimaryCtxState(device, NULL, &active) != MR_ACL_SUCCESS || active != 0;
}

moor_status mr_ascend_device_sync(mr_backend *backend, int device)
{
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    if (scope.result == MR_ACL_SUCCESS)
        (void)mr_ascend_set_result(&scope, "aclrtSynchronizeDevice",
                                   scope.api->aclrtSynchronizeDevice());
    if (scope.result == MR_ACL_CAPTURED) {
        (void)mr_ascend_leave(&scope);
        return mr_fail(MOOR_ERR_BUSY, "a graph is being captured on device %d", device);
    }
    return mr_ascend_leave_teardown(&scope);
}

static int device_node(mr_backend *backend, int device)
{
    const mr_acl_api *api = &((const mr_ascend *)backend)->api;
    char bus[32] = "";
    bool known = api->aclrtDeviceGetPCIBusId != NULL &&
                 api->aclrtDeviceGetPCIBusId(device, bus, sizeof bus - 1) == MR_ACL_SUCCESS;
    return known ? mr_node_of_bus(bus) : -1;
}

static void close_backend(mr_backend *backend)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    mr_ascend_forget_mappings(ascend);
    mr_records_free(&ascend->allocations);
    mr_records_free(&ascend->opened);
    mr_ascend_links_leave(backend->device_count);
    mr_meta_free(ascend);
}

#define ENTRY(name) .name = mr_ascend_##name,

static const mr_backend_ops ops = {
    .name = "ascend",
    .close = close_backend,
    .driver_version = driver_version,
    .current_device = current_device,
    .free_memory = free_memory,
    .device_started = device_started,
    .device_node = device_node,
    MR_ASCEND_OPERATIONS(ENTRY) /* those of the other files */
};

moor_status mr_ascend_open(mr_backend **backend)
{
    mr_ascend *ascend = mr_meta_alloc(sizeof *ascend);
    if (ascend == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    ascend->backend = (mr_backend){.ops = &ops,
                                   .driver = &ops,
                                   .pin_unit = mr_system_page(),
                                   .kinds = MR_COMMON_KINDS,
                                   .tail = TAIL,
                                   .chooses_pages = true,
                                   .pins_without_alias = true,
                                   .scarce_events = true,
                                   .frees_at_once = true};
    moor_status status = mr_ascend_load(ascend);
    if (status != MOOR_OK) {
        mr_meta_free(ascend);
        return status;
    }
    for (int device = 0; device < ascend->backend.device_count; device++)
        ascend->backend.shares[device] = mr_ascend_shares(&ascend->api);
    mr_ascend_links_join();
    *backend = &ascend->backend;
    return MOOR_OK;
}
