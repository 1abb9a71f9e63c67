/* Pages and allocations across processes. ACL names a page by a number and an allocation by a key.
 * Its list of processes that may import them is off, as an exporter does not know who will. */
#include "backend/ascend/driver.h"
#include "base/meta.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

_Static_assert(MR_ACL_KEY_SIZE - 1 == sizeof(mr_ipc_handle), "a handle is a key less its NUL");

uint8_t mr_ascend_shares(const mr_acl_api *api)
{
    bool pages = api->aclrtMemExportToShareableHandle != NULL &&
                 api->aclrtMemImportFromShareableHandle != NULL;
    bool ipc = api->aclrtIpcMemGetExportKey != NULL && api->aclrtIpcMemImportByKey != NULL &&
               api->aclrtIpcMemClose != NULL;
    return (pages ? MR_SHARES_PAGES : 0) | (ipc ? MR_SHARES_IPC : 0);
}

/* ---- Pages ---- */

/* What a page's descriptor holds. */
typedef struct page_name {
    uint64_t shareable;
    uint64_t logic_id; /* of its device */
} page_name;

static void list_shared(mr_ascend *ascend, mr_ascend_page *page, uint64_t shareable)
{
    page->shared = (mr_span){.start = shareable, .end = shareable + 1};
    mr_span_insert(&ascend->shared_pages, &page->shared);
}

static moor_status name_page(mr_ascend *ascend, int device, mr_ascend_page *page, page_name *name)
{
    mr_ascend_scope scope = mr_ascend_enter(&ascend->backend, device);
    uint64_t shareable = 0;
    mr_mutex_lock(&ascend->lock);
    if (page->shared.end == 0 && MR_ACL_CALL(&scope, aclrtMemExportToShareableHandle, page->handle,
                                             0, MR_ACL_EXPORT_TO_ANY_PROCESS, &shareable))
        list_shared(ascend, page, shareable);
    *name = (page_name){page->shared.start, ascend->devices[page->device].logic_id};
    mr_mutex_unlock(&ascend->lock);
    return mr_ascend_leave(&scope);
}

moor_status mr_ascend_page_export(mr_backend *backend, int device, mr_page_handle page,
                                  mr_page_file *file)
{
    page_name name;
    MR_ASCEND_NEED(backend, aclrtMemExportToShareableHandle, "share a paged pool");
    MR_TRY(name_page((mr_ascend *)backend, device, (mr_ascend_page *)(uintptr_t)page, &name));
    int fd = memfd_create("moorage-page", MFD_CLOEXEC);
    if (fd >= 0 && write(fd, &name, sizeof name) == sizeof name) {
        *file = (mr_page_file){.fd = fd};
        return MOOR_OK;
    }
    mr_set_message("no descriptor could be made for a page (errno %d)", errno);
    if (fd >= 0)
        (void)close(fd);
    return MOOR_ERR_OUT_OF_MEMORY;
}

/* Copies need both directions. A page of a device that is not visible here is left to the driver.
 */
static moor_status link_to_owner(mr_ascend *ascend, int device, uint64_t logic_id)
{
    for (int owner = 0; owner < ascend->backend.device_count; owner++) {
        if (ascend->devices[owner].logic_id == logic_id) {
            MR_TRY(mr_ascend_link(&ascend->backend, device, owner));
            return mr_ascend_link(&ascend->backend, owner, device);
        }
    }
    return MOOR_OK;
}

static moor_status import_page(mr_ascend *ascend, int device, uint64_t shareable,
                               mr_page_handle *page)
{
    mr_ascend_page *known = (mr_ascend_page *)mr_span_at(ascend->shared_pages, shareable);
    if (known != NULL) {
        known->refs++;
        *page = (uintptr_t)known;
        return MOOR_OK;
    }
    mr_ascend_page *made = mr_meta_alloc(sizeof *made);
    if (made == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    *made = (mr_ascend_page){.device = device, .refs = 1, .imported = true};
    mr_ascend_scope scope = mr_ascend_enter(&ascend->backend, device);
    if (MR_ACL_CALL(&scope, aclrtMemImportFromShareableHandle, shareable, device, &made->handle)) {
        list_shared(ascend, made, shareable);
        MR_STORE(ascend->has_imported, true);
        *page = (uintptr_t)made;
    } else {
        mr_meta_free(made);
    }
    return mr_ascend_leave(&scope);
}

moor_status mr_ascend_page_import(mr_backend *backend, int device, mr_page_file file, size_t size,
                                  mr_page_handle *page)
{
    (void)size;
    mr_ascend *ascend = (mr_ascend *)backend;
    page_name name;
    MR_ASCEND_NEED(backend, aclrtMemImportFromShareableHandle, "import from a paged pool");
    if (pread(file.fd, &name, sizeof name, 0) != sizeof name || name.shareable == UINT64_MAX)
        return mr_fail(MOOR_ERR_DRIVER, "descriptor %d names no page", file.fd);
    MR_TRY(link_to_owner(ascend, device, name.logic_id));
    mr_mutex_lock(&ascend->lock);
    moor_status status = import_page(ascend, device, name.shareable, page);
    mr_mutex_unlock(&ascend->lock);
    return status;
}

/* ---- Allocations ---- */

/* ACL closes by key, so a key is imported once however often it is opened. */
typedef struct import {
    mr_span span; /* only its first byte, if the driver does not tell its size */
    char key[MR_ACL_KEY_SIZE];
    int device;
    bool far; /* it is another device's memory */
    size_t opens;
} import;

static moor_status require_ipc(const mr_backend *backend, int device)
{
    if ((MR_LOAD(backend->shares[device]) & MR_SHARES_IPC) != 0)
        return MOOR_OK;
    return mr_ascend_lacks("aclrtIpcMemGetExportKey", "share a segmented or a fixed pool");
}

static moor_status export_allocation(mr_ascend *ascend, int device, uintptr_t address,
                                     mr_ipc_handle *handle)
{
    mr_ascend_allocation *whole = (mr_ascend_allocation *)mr_span_at(ascend->allocations, address);
    char key[MR_ACL_KEY_SIZE] = "";
    if (whole == NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "%p is in none of Moorage's allocations",
                       (void *)address);
    mr_ascend_scope scope = mr_ascend_enter(&ascend->backend, device);
    if (whole->key[0] == '\0' &&
        MR_ACL_CALL(&scope, aclrtIpcMemGetExportKey, (void *)address, whole->span.end - address,
                    key, sizeof key, MR_ACL_EXPORT_TO_ANY_PROCESS))
        memcpy(whole->key, key, strnlen(key, sizeof key - 1));
    MR_TRY(mr_ascend_leave(&scope));
    memcpy(handle, whole->key, sizeof *handle);
    return MOOR_OK;
}

moor_status mr_ascend_ipc_export(mr_backend *backend, int device, uintptr_t address,
                                 mr_ipc_handle *handle)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    MR_TRY(require_ipc(backend, device));
    mr_mutex_lock(&ascend->lock);
    moor_status status = export_allocation(ascend, device, address, handle);
    mr_mutex_unlock(&ascend->lock);
    return status;
}

static import *find_import(const mr_ascend *ascend, const mr_ipc_handle *handle)
{
    mr_span *each = mr_span_first(ascend->opened, 0, UINT64_MAX);
    while (each != NULL && memcmp(((import *)each)->key, handle, sizeof *handle) != 0)
        each = mr_span_first(ascend->opened, each->end, UINT64_MAX);
    return (import *)each;
}

/* ACL's import needs the first of these calls too. */
static bool is_far(const mr_ascend *ascend, int device, const char *key)
{
    const mr_acl_api *api = &ascend->api;
    mr_hal_key_props props = {0};
    uint32_t own = 0;
    return api->halShmemInfoGet != NULL && api->drvDeviceGetPhyIdByIndex != NULL &&
           api->halShmemInfoGet(key, &props) == MR_ACL_SUCCESS &&
           api->drvDeviceGetPhyIdByIndex(ascend->devices[device].logic_id, &own) ==
               MR_ACL_SUCCESS &&
           props.physical_id != own;
}

static uint64_t end_of(const mr_acl_api *api, uintptr_t address)
{
    uint64_t base = 0;
    size_t size = 0;
    bool known = api->halMemGetAddressRange != NULL &&
                 api->halMemGetAddressRange(address, &base, &size) == MR_ACL_SUCCESS &&
                 address - base < size;
    return known ? base + size : address + 1;
}

static moor_status open_key(mr_ascend *ascend, int device, const mr_ipc_handle *handle,
                            uintptr_t *address)
{
    import *found = find_import(ascend, handle);
    void *start = NULL;
    if (found != NULL && found->device != device)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "Ascend imports an allocation on one device, and device %d has this one",
                       found->device);
    if (found != NULL) {
        found->opens++;
        *address = found->span.start;
        return MOOR_OK;
    }
    import *made = mr_meta_alloc(sizeof *made);
    if (made == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    *made = (import){.device = device, .opens = 1};
    memcpy(made->key, handle, sizeof *handle);
    mr_ascend_scope scope = mr_ascend_enter(&ascend->backend, device);
    if (MR_ACL_CALL(&scope, aclrtIpcMemImportByKey, &start, made->key,
                    MR_ACL_IMPORT_ENABLING_PEER)) {
        *address = (uintptr_t)start;
        made->span = (mr_span){.start = *address, .end = end_of(scope.api, *address)};
        made->far = is_far(ascend, device, made->key);
        MR_STORE(ascend->has_imported, true);
        mr_span_insert(&ascend->opened, &made->span);
    } else {
        mr_meta_free(made);
    }
    return mr_ascend_leave(&scope);
}

moor_status mr_ascend_ipc_open(mr_backend *backend, int device, const mr_ipc_handle *handle,
                               uintptr_t *address)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    MR_TRY(require_ipc(backend, device));
    mr_mutex_lock(&ascend->lock);
    moor_status status = open_key(ascend, device, handle, address);
    mr_mutex_unlock(&ascend->lock);
    return status;
}

static moor_status close_key(mr_ascend *ascend, int device, uintptr_t address)
{
    import *found = (import *)mr_span_at(ascend->opened, address);
    if (found == NULL)
        return mr_fail(MOOR_ERR_INVALID, "nothing is imported at %p", (void *)address);
    if (found->opens > 1) {
        found->opens--;
        return MOOR_OK;
    }
    mr_ascend_scope scope = mr_ascend_enter(&ascend->backend, device);
    MR_ACL_DO(&scope, aclrtIpcMemClose, found->key);
    MR_TRY(mr_ascend_leave_teardown(&scope));
    mr_span_remove(&ascend->opened, &found->span);
    mr_meta_free(found);
    return MOOR_OK;
}

moor_status mr_ascend_ipc_close(mr_backend *backend, int device, uintptr_t address)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    mr_mutex_lock(&ascend->lock);
    moor_status status = close_key(ascend, device, address);
    mr_mutex_unlock(&ascend->lock);
    return status;
}

/* ---- Copies ---- */

moor_status mr_ascend_check_copy(mr_backend *backend, int device, const void *pointer,
                                 bool with_host)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    if (!MR_LOAD(ascend->has_imported) ||
        !(with_host || ascend->devices[device].sdma_fails_on_imports))
        return MOOR_OK;
    mr_mutex_lock(&ascend->lock);
    const import *found = (const import *)mr_span_at(ascend->opened, (uintptr_t)pointer);
    bool refused = with_host ? found != NULL && found->far
                             : found != NULL || mr_ascend_maps_import(ascend, (uintptr_t)pointer);
    mr_mutex_unlock(&ascend->lock);
    if (!refused)
        return MOOR_OK;
    return mr_fail(
        MOOR_ERR_UNSUPPORTED, "%p is imported %s", pointer,
        with_host ? "from another device, so Ascend neither fills it nor copies it to or from the "
                    "host; go through device memory"
                  : "memory, which this chip cannot copy to or from device memory; use a kernel");
}
