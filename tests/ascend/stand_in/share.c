/* Export and import, within the one model. A real runtime would not import its own memory. */
#include "inside.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A key is the allocation's address, in hexadecimal. */
typedef struct exported {
    mr_span span;
    mr_ipc_handle handle;
    uintptr_t imported_at; /* or 0 */
} exported;

typedef struct view {
    mr_span span;
    bool far; /* of another device than the importer's */
} view;

static mr_span *keys;
static mr_span *views;
/* By handle. A page's shareable handle is the same number. */
static mr_span *exported_pages;
static mr_span *imported_pages;

void reset_sharing(void)
{
    drop_records(&keys);
    drop_records(&views);
    drop_records(&exported_pages);
    drop_records(&imported_pages);
}

bool is_imported(const void *page)
{
    return find_record(&imported_pages, (uintptr_t)page) != NULL;
}

bool in_imported_allocation(const void *pointer, bool far)
{
    const view *found = find_record(&views, (uintptr_t)pointer);
    return found != NULL && (found->far || !far);
}

void forget_shared(const void *page)
{
    mr_span **tree = is_imported(page) ? &imported_pages : &exported_pages;
    void *record = find_record(tree, (uintptr_t)page);
    if (record != NULL)
        drop_record(tree, record);
}

mr_acl_result aclrtMemExportToShareableHandle(void *page, unsigned type, uint64_t flags,
                                              uint64_t *shareable)
{
    int device;
    mr_page_file file;
    REQUIRE(enter_context(__func__, &device));
    if (type != 0 || flags != MR_ACL_EXPORT_TO_ANY_PROCESS ||
        find_record(&exported_pages, (uintptr_t)page) != NULL)
        return BREACH(MR_ACL_BAD_PARAMETER, "with a bad argument, or a second time");
    REQUIRE(FORWARD(page_export, device, (uintptr_t)page, &file));
    (void)close(file.fd);
    *shareable = (uintptr_t)page;
    (void)add_record(&exported_pages, *shareable, 1, sizeof(mr_span));
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtMemImportFromShareableHandle(uint64_t shareable, int32_t device, void **page)
{
    mr_page_file file;
    mr_page_handle handle = 0;
    REQUIRE(enter());
    if (find_record(&exported_pages, shareable) == NULL)
        return MR_ACL_DRIVER_FAILED;
    REQUIRE(FORWARD(page_export, device, shareable, &file));
    mr_acl_result result = FORWARD(page_import, device, file, 0, &handle);
    (void)close(file.fd);
    REQUIRE(result);
    (void)add_record(&imported_pages, handle, 1, sizeof(mr_span));
    *page = (void *)(uintptr_t)handle;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtIpcMemGetExportKey(void *pointer, size_t size, char *key, size_t room,
                                      uint64_t flags)
{
    int device;
    mr_ipc_handle handle;
    uintptr_t address = (uintptr_t)pointer;
    uintptr_t start = mr_sim_peek_pointer(MODEL, address).start;
    REQUIRE(enter_context(__func__, &device));
    if (room != MR_ACL_KEY_SIZE || flags != MR_ACL_EXPORT_TO_ANY_PROCESS ||
        address + size > start + mr_sim_size_at(MODEL, address) ||
        find_record(&keys, address) != NULL)
        return BREACH(MR_ACL_BAD_PARAMETER, "with a bad argument, or a second time");
    REQUIRE(FORWARD(ipc_export, device, start, &handle));
    ((exported *)add_record(&keys, address, 1, sizeof(exported)))->handle = handle;
    (void)snprintf(key, room, "%064" PRIxPTR, address);
    return MR_ACL_SUCCESS;
}

mr_acl_result halShmemInfoGet(const char *key, mr_hal_key_props *props)
{
    uintptr_t address = strtoull(key, NULL, 16);
    REQUIRE(enter());
    if (find_record(&keys, address) == NULL)
        return MR_HAL_INVALID;
    props->physical_id = PHYSICAL_ID(mr_sim_peek_pointer(MODEL, address).device);
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtIpcMemImportByKey(void **pointer, const char *key, uint64_t flags)
{
    int device;
    uintptr_t address = strtoull(key, NULL, 16);
    exported *found = find_record(&keys, address);
    REQUIRE(enter_context(__func__, &device));
    if (found == NULL)
        return MR_ACL_DRIVER_FAILED;
    if (flags != MR_ACL_IMPORT_ENABLING_PEER || found->imported_at != 0)
        return BREACH(MR_ACL_BAD_PARAMETER, "without a link, or a second time");
    REQUIRE(FORWARD(ipc_open, device, &found->handle, &found->imported_at));
    view *made =
        add_record(&views, found->imported_at, mr_sim_size_at(MODEL, address), sizeof *made);
    made->far = mr_sim_peek_pointer(MODEL, address).device != device;
    *pointer = (void *)(found->imported_at + address - mr_sim_peek_pointer(MODEL, address).start);
    return MR_ACL_SUCCESS;
}

/* The importer closes first, and then the exporter. */
mr_acl_result aclrtIpcMemClose(const char *key)
{
    int device;
    exported *found = find_record(&keys, strtoull(key, NULL, 16));
    REQUIRE(enter_context(__func__, &device));
    if (found == NULL)
        return BREACH(MR_ACL_BAD_PARAMETER, "of no key");
    if (found->imported_at == 0) {
        drop_record(&keys, found);
        return MR_ACL_SUCCESS;
    }
    REQUIRE(FORWARD(ipc_close, device, found->imported_at));
    drop_record(&views, find_record(&views, found->imported_at));
    found->imported_at = 0;
    return MR_ACL_SUCCESS;
}
