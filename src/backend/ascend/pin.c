/* Registrations of host memory, and what is known of an address.
 *
 * Ascend maps a range for one device at a time, at an address of that device's choosing, and does
 * not look for overlaps. So the process keeps its own list, and maps a range for a further device
 * when that first asks where it is. */
#include "backend/ascend/driver.h"
#include "base/meta.h"
#include "base/system.h"
#include "base/version.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/utsname.h>

typedef enum way {
    UNMAPPED,
    BY_ACL,
    BY_HAL_THROUGH_PCIE,
    BY_HAL
} way;

typedef struct registration {
    mr_span span;
    bool locked;      /* by mlock */
    bool beneath_acl; /* HAL made its first mapping, so ACL takes it for pageable */
    struct {
        way made;
        uintptr_t alias;
    } on[];
} registration;

/* Any backend may ask about a range, and undo it. `changing` is held through each change, driver
 * calls included; `listing` is taken under it to write, and alone to read, so no copy waits for
 * the driver to pin. */
static mr_mutex changing;
static mr_mutex listing;
static mr_span *registrations;
static size_t count_beneath_acl; /* also read with MR_LOAD alone */

static void *start_of(const registration *range)
{
    return (void *)(uintptr_t)range->span.start;
}

static size_t size_of(const registration *range)
{
    return range->span.end - range->span.start;
}

static uint32_t hal_flag(way made)
{
    return made == BY_HAL ? MR_HAL_MAP : MR_HAL_MAP_THROUGH_PCIE;
}

/* Older drivers fail on memory that they do not know. */
static mr_acl_location locate(const mr_acl_api *api, const void *pointer)
{
    mr_acl_pointer found = {0};
    if (api->aclrtPointerGetAttributes == NULL ||
        api->aclrtPointerGetAttributes(pointer, &found) != MR_ACL_SUCCESS)
        return (mr_acl_location){.type = MR_ACL_PAGEABLE};
    if (found.location.type == MR_ACL_ON_HOST_NODE)
        found.location.type = MR_ACL_ON_HOST;
    return found.location;
}

/* ---- Mapping for one device ---- */

static moor_status map_for(mr_ascend *ascend, registration *range, int device, way made)
{
    uint32_t logic_id = ascend->devices[device].logic_id;
    void *alias = NULL;
    const mr_acl_api *api = &ascend->api;
    mr_ascend_scope scope = mr_ascend_enter(&ascend->backend, device);
    /* ACL registers only for some chips, and not for the 310P. */
    if (made == BY_ACL &&
        !MR_ACL_CALL(&scope, aclrtHostRegister, start_of(range), size_of(range),
                     MR_ACL_REGISTER_MAPPED, &alias) &&
        mr_ascend_do_without(&scope))
        made = BY_HAL_THROUGH_PCIE;
    if (made != BY_ACL && (api->halHostRegister == NULL || api->halHostUnregisterEx == NULL)) {
        (void)mr_ascend_leave(&scope);
        return mr_ascend_lacks("halHostRegister or halHostUnregisterEx", "pin host memory");
    }
    if (made != BY_ACL)
        MR_ACL_DO(&scope, halHostRegister, start_of(range), size_of(range), hal_flag(made),
                  logic_id, &alias);
    /* Not every chip passes through PCIe. */
    if (made == BY_HAL_THROUGH_PCIE && mr_ascend_do_without(&scope)) {
        made = BY_HAL;
        MR_ACL_DO(&scope, halHostRegister, start_of(range), size_of(range), hal_flag(made),
                  logic_id, &alias);
    }
    bool taken = scope.result == MR_ACL_REGISTERED_ALREADY || scope.result == MR_HAL_BUSY;
    moor_status status = mr_ascend_leave(&scope);
    if (status == MOOR_OK) {
        range->on[device].made = made;
        range->on[device].alias = (uintptr_t)alias;
    }
    return taken ? MOOR_ERR_OVERLAP : status;
}

/* HAL needs no context, so that device need not be open in this backend. */
static moor_status unmap_for(mr_ascend *ascend, registration *range, int device, int through)
{
    way made = range->on[device].made;
    if (made == UNMAPPED)
        return MOOR_OK;
    mr_ascend_scope scope = mr_ascend_enter(&ascend->backend, through);
    if (made == BY_ACL)
        MR_ACL_DO(&scope, aclrtHostUnregister, start_of(range));
    else
        MR_ACL_DO(&scope, halHostUnregisterEx, start_of(range), ascend->devices[device].logic_id,
                  hal_flag(made));
    MR_TRY(mr_ascend_leave_teardown(&scope));
    range->on[device].made = UNMAPPED;
    return MOOR_OK;
}

/* ---- Registrations ---- */

/* Under kernels up to 5.10, Huawei allows only locked memory, and names aclrtMallocHost's. What the
 * driver cannot prevent there is the swapping of pages that it has pinned, and it uses mlock
 * against that itself. */
static moor_status lock_for_old_kernel(const mr_acl_api *api, registration *range)
{
    struct utsname system;
    if (uname(&system) != 0 || mr_version_compare(system.release, "5.11.a") >= 0 ||
        locate(api, start_of(range)).type == MR_ACL_ON_HOST)
        return MOOR_OK;
    range->locked = mlock(start_of(range), size_of(range)) == 0;
    if (range->locked)
        return MOOR_OK;
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                   "under Linux %.32s Ascend pins only locked memory, and mlock failed with errno "
                   "%d; raise ulimit -l",
                   system.release, errno);
}

static void discard(registration *range)
{
    if (range->locked)
        (void)munlock(start_of(range), size_of(range));
    mr_meta_free(range);
}

static moor_status add(mr_ascend *ascend, int device, registration *range)
{
    const mr_acl_api *api = &ascend->api;
    bool by_acl =
        ascend->recent && api->aclrtHostRegister != NULL && api->aclrtHostUnregister != NULL;
    if (mr_span_first(registrations, range->span.start, range->span.end) != NULL)
        return mr_fail(MOOR_ERR_OVERLAP, "some of the %zu bytes at %p are registered already",
                       size_of(range), start_of(range));
    MR_TRY(lock_for_old_kernel(api, range));
    MR_TRY(map_for(ascend, range, device, by_acl ? BY_ACL : BY_HAL_THROUGH_PCIE));
    range->beneath_acl = range->on[device].made != BY_ACL;
    MR_STORE(count_beneath_acl, count_beneath_acl + range->beneath_acl);
    mr_mutex_lock(&listing);
    mr_span_insert(&registrations, &range->span);
    mr_mutex_unlock(&listing);
    return MOOR_OK;
}

moor_status mr_ascend_host_register(mr_backend *backend, int device, uintptr_t address, size_t size,
                                    bool read_only)
{
    if (read_only)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "Ascend cannot pin memory for reading only");
    registration *range =
        mr_meta_alloc(sizeof *range + (size_t)backend->device_count * sizeof range->on[0]);
    if (range == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    range->span = (mr_span){.start = address, .end = address + size};
    mr_mutex_lock(&changing);
    moor_status status = add((mr_ascend *)backend, device, range);
    if (status != MOOR_OK)
        discard(range);
    mr_mutex_unlock(&changing);
    return status;
}

static moor_status drop(mr_ascend *ascend, int device, registration *range)
{
    for (int other = 0; other < ascend->backend.device_count; other++) {
        if (other != device)
            MR_TRY(unmap_for(ascend, range, other, device));
    }
    MR_TRY(unmap_for(ascend, range, device, device));
    mr_mutex_lock(&listing);
    mr_span_remove(&registrations, &range->span);
    mr_mutex_unlock(&listing);
    MR_STORE(count_beneath_acl, count_beneath_acl - range->beneath_acl);
    discard(range);
    return MOOR_OK;
}

moor_status mr_ascend_host_unregister(mr_backend *backend, int device, uintptr_t address,
                                      size_t size)
{
    mr_mutex_lock(&changing);
    registration *range = (registration *)mr_span_exact(registrations, address, size);
    moor_status status =
        range != NULL ? drop((mr_ascend *)backend, device, range)
                      : mr_fail(MOOR_ERR_DRIVER, "Moorage did not register %p", (void *)address);
    mr_mutex_unlock(&changing);
    return status;
}

static moor_status foreign_alias(mr_backend *backend, int device, uintptr_t address,
                                 uintptr_t *alias)
{
    MR_ASCEND_NEED(backend, aclrtHostGetDevicePointer, "use another library's registration");
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    void *found = NULL;
    if (MR_ACL_CALL(&scope, aclrtHostGetDevicePointer, (void *)address, &found, 0))
        *alias = (uintptr_t)found;
    return mr_ascend_leave(&scope);
}

moor_status mr_ascend_host_alias(mr_backend *backend, int device, uintptr_t address,
                                 uintptr_t *alias)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&changing);
    registration *range = (registration *)mr_span_at(registrations, address);
    /* Not through ACL, which knows a range by its address alone and could undo only one device. */
    if (range != NULL && range->on[device].made == UNMAPPED)
        status = map_for((mr_ascend *)backend, range, device, BY_HAL_THROUGH_PCIE);
    if (range != NULL && status == MOOR_OK)
        *alias = range->on[device].alias + (address - range->span.start);
    mr_mutex_unlock(&changing);
    return range != NULL ? status : foreign_alias(backend, device, address, alias);
}

/* ---- Questions ---- */

static bool ours(uintptr_t address, mr_pointer_props *props)
{
    mr_mutex_lock(&listing);
    const mr_span *range = mr_span_at(registrations, address);
    if (range != NULL)
        *props = (mr_pointer_props){
            .type = MR_MEMORY_PINNED, .base = range->start, .size = range->end - range->start};
    mr_mutex_unlock(&listing);
    return range != NULL;
}

bool mr_ascend_pins_beneath_acl(void)
{
    return MR_LOAD(count_beneath_acl) != 0;
}

bool mr_ascend_is_pinned(const mr_acl_api *api, const void *pointer)
{
    mr_pointer_props props;
    return ours((uintptr_t)pointer, &props) || locate(api, pointer).type == MR_ACL_ON_HOST;
}

static void find_extent(const mr_acl_api *api, uintptr_t address, mr_pointer_props *props)
{
    uint64_t base = 0;
    size_t size = 0;
    /* ACL's own call only passes this one on, and came later. */
    if (api->halMemGetAddressRange != NULL &&
        api->halMemGetAddressRange(address, &base, &size) == MR_ACL_SUCCESS) {
        props->base = base;
        props->size = size;
    } else if (props->type == MR_MEMORY_PINNED) {
        props->base = address;
        props->size = 1;
    }
    /* Whole pages are pinned, and what is registered next must begin on one. */
    if (props->type == MR_MEMORY_PINNED) {
        uintptr_t end = mr_align_up(props->base + props->size, mr_system_page());
        props->base = mr_align_down(props->base, mr_system_page());
        props->size = end - props->base;
    }
}

moor_status mr_ascend_pointer_props(mr_backend *backend, uintptr_t address, mr_pointer_props *props)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    if (ours(address, props))
        return MOOR_OK;
    mr_acl_location location = locate(&ascend->api, (void *)address);
    *props = (mr_pointer_props){0};
    if (location.type == MR_ACL_PAGEABLE)
        return MOOR_OK;
    if (location.type == MR_ACL_ON_HOST) {
        props->type = MR_MEMORY_PINNED;
    } else {
        props->type = location.type == MR_ACL_MANAGED ? MR_MEMORY_MANAGED : MR_MEMORY_DEVICE;
        props->device = (int)location.id;
    }
    find_extent(&ascend->api, address, props);
    return MOOR_OK;
}
