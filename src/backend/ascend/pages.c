/* Pages, addresses and mappings. A page's own device may use a mapping at once. Any other needs a
 * grant of that mapping and a link to the page's device. The driver takes no grant back, so a
 * revocation gives up the link, which goes when nothing else needs it. */
#include "backend/ascend/ascend_backend.h"
#include "backend/ascend/driver.h"
#include "base/meta.h"

/* On every chip before the 950. */
#define LARGEST_RESERVATION (128 * MR_GIB)

typedef struct mapping {
    mr_span span;
    mr_ascend_page *page;
    uint64_t granted; /* the peers that the driver has been told of */
    uint64_t linked;  /* those of them that are to have access */
} mapping;

static mr_acl_page_properties properties_on(int device)
{
    return (mr_acl_page_properties){.memory = MR_ACL_HBM_HUGE,
                                    .location = {(uint32_t)device, MR_ACL_ON_DEVICE}};
}

/* ---- Whether a device can map ---- */

/* A page moves by being mapped a second time. No document rules on that. The drivers whose source
 * is published count a page's mappings; an older one is tried, once in a process. */
enum {
    UNTRIED,
    MAPS_ONCE,
    MAPS_TWICE
};
static unsigned verdict; /* uses MR_LOAD and MR_STORE */

/* Any failure but that of the second mapping is left in the scope, and decides nothing. */
static void try_mapping_twice(mr_ascend_scope *scope, const mr_acl_page_properties *properties,
                              size_t size)
{
    const mr_acl_api *api = scope->api;
    void *base = NULL;
    void *page = NULL;
    if (!MR_ACL_CALL(scope, aclrtReserveMemAddress, &base, 2 * size, 0, NULL, 0))
        return;
    if (MR_ACL_CALL(scope, aclrtMallocPhysical, &page, size, properties, 0)) {
        if (MR_ACL_CALL(scope, aclrtMapMem, base, size, 0, page, 0)) {
            bool twice = api->aclrtMapMem((char *)base + size, size, 0, page, 0) == MR_ACL_SUCCESS;
            if (twice)
                (void)api->aclrtUnmapMem((char *)base + size);
            (void)api->aclrtUnmapMem(base);
            MR_STORE(verdict, twice ? MAPS_TWICE : MAPS_ONCE);
        }
        (void)api->aclrtFreePhysical(page);
    }
    (void)api->aclrtReleaseMemAddress(base);
}

#ifdef MR_TEST_SWITCHES
void mr_ascend_forget_trial(void)
{
    MR_STORE(verdict, UNTRIED);
}
#endif

size_t mr_ascend_granularity(const mr_ascend *ascend, mr_ascend_scope *scope, int device)
{
#define PRESENT(name, parameters) &&scope->api->name != NULL
    mr_acl_page_properties properties = properties_on(device);
    size_t granularity = 0;
    if (!(true MR_ACL_MAPPING(PRESENT)))
        return 0;
    if (MR_ACL_CALL(scope, aclrtMemGetAllocationGranularity, &properties, MR_ACL_LEAST_GRANULARITY,
                    &granularity) &&
        !ascend->recent && MR_LOAD(verdict) == UNTRIED)
        try_mapping_twice(scope, &properties, granularity);
    if (mr_ascend_do_without(scope))
        return 0;
    return ascend->recent || MR_LOAD(verdict) == MAPS_TWICE ? granularity : 0;
}

/* ---- Pages ---- */

moor_status mr_ascend_page_create(mr_backend *backend, int device, size_t size,
                                  mr_page_handle *page)
{
    mr_acl_page_properties properties = properties_on(device);
    mr_ascend_page *made = mr_meta_alloc(sizeof *made);
    if (made == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    *made = (mr_ascend_page){.device = device, .refs = 1};
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    if (MR_ACL_CALL(&scope, aclrtMallocPhysical, &made->handle, size, &properties, 0))
        *page = (uintptr_t)made;
    else
        mr_meta_free(made);
    return mr_ascend_leave(&scope);
}

/* Gives ACL's handle after the last reference, and else NULL. */
static void *let_go(mr_ascend *ascend, mr_ascend_page *page)
{
    void *handle = NULL;
    mr_mutex_lock(&ascend->lock);
    if (--page->refs == 0) {
        handle = page->handle;
        if (page->shared.end != 0)
            mr_span_remove(&ascend->shared_pages, &page->shared);
        mr_meta_free(page);
    }
    mr_mutex_unlock(&ascend->lock);
    return handle;
}

moor_status mr_ascend_page_release(mr_backend *backend, int device, mr_page_handle page)
{
    void *handle = let_go((mr_ascend *)backend, (mr_ascend_page *)(uintptr_t)page);
    if (handle == NULL)
        return MOOR_OK;
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    MR_ACL_DO(&scope, aclrtFreePhysical, handle);
    return mr_ascend_leave_teardown(&scope);
}

/* ---- Addresses ---- */

moor_status mr_ascend_reserve(mr_backend *backend, int device, size_t size, uintptr_t *address)
{
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    void *start = NULL;
    if (MR_ACL_CALL(&scope, aclrtReserveMemAddress, &start, size, 0, NULL, 0))
        *address = (uintptr_t)start;
    moor_status status = mr_ascend_leave(&scope);
    if (status != MOOR_OK && size > LARGEST_RESERVATION)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "%s; most chips reserve at most 128 GiB at once",
                       moor_error_message());
    return status;
}

moor_status mr_ascend_unreserve(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    (void)size;
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    MR_ACL_DO(&scope, aclrtReleaseMemAddress, (void *)address);
    return mr_ascend_leave_teardown(&scope);
}

moor_status mr_ascend_map(mr_backend *backend, int device, uintptr_t address, size_t size,
                          mr_page_handle page)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    mr_ascend_page *mapped = (mr_ascend_page *)(uintptr_t)page;
    mapping *made = mr_meta_alloc(sizeof *made);
    if (made == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    *made = (mapping){.span = {.start = address, .end = address + size}, .page = mapped};
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    if (MR_ACL_CALL(&scope, aclrtMapMem, (void *)address, size, 0, mapped->handle, 0)) {
        mr_mutex_lock(&ascend->lock);
        mapped->refs++;
        mr_span_insert(&ascend->mappings, &made->span);
        mr_mutex_unlock(&ascend->lock);
    } else {
        mr_meta_free(made);
    }
    return mr_ascend_leave(&scope);
}

/* Gives the page, of which the mapping's reference is now the caller's. */
static mr_ascend_page *forget_mapping(mr_ascend *ascend, uintptr_t address)
{
    mr_mutex_lock(&ascend->lock);
    mapping *old = (mapping *)mr_span_at(ascend->mappings, address);
    mr_ascend_page *page = old->page;
    mr_span_remove(&ascend->mappings, &old->span);
    mr_ascend_link_unmapped(old->linked, page->device);
    mr_mutex_unlock(&ascend->lock);
    mr_meta_free(old);
    return page;
}

moor_status mr_ascend_unmap(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    (void)size;
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    MR_ACL_DO(&scope, aclrtUnmapMem, (void *)address);
    MR_TRY(mr_ascend_leave_teardown(&scope));
    /* The address is unmapped, which is what a failure would deny. */
    (void)mr_ascend_page_release(backend, device,
                                 (uintptr_t)forget_mapping((mr_ascend *)backend, address));
    return MOOR_OK;
}

bool mr_ascend_maps_import(const mr_ascend *ascend, uintptr_t address)
{
    const mapping *found = (const mapping *)mr_span_at(ascend->mappings, address);
    return found != NULL && found->page->imported;
}

void mr_ascend_forget_mappings(mr_ascend *ascend)
{
    while (ascend->mappings != NULL)
        (void)let_go(ascend, forget_mapping(ascend, ascend->mappings->start));
}

/* ---- Access ---- */

/* aclrtMemSetAccess only passes its arguments on to this call, and releases of CANN differ in which
 * of the two numberings of devices it takes. */
static moor_status tell_driver(mr_ascend *ascend, mapping *to, int peer)
{
    mr_hal_access access = {.type = MR_HAL_READ_WRITE,
                            .location = {ascend->devices[peer].logic_id, MR_ACL_ON_DEVICE}};
    mr_ascend_scope scope = mr_ascend_begin(&ascend->backend);
    if ((to->granted >> peer & 1) == 0 &&
        MR_ACL_CALL(&scope, halMemSetAccess, (void *)(uintptr_t)to->span.start,
                    to->span.end - to->span.start, &access, 1))
        to->granted |= (uint64_t)1 << peer;
    return mr_ascend_leave(&scope);
}

static moor_status grant(mr_ascend *ascend, mapping *to, int peer)
{
    mr_backend *backend = &ascend->backend;
    MR_ASCEND_NEED(backend, halMemSetAccess, "grant a peer a paged pool; use a segmented one");
    MR_TRY(mr_ascend_link_mapping(backend, peer, to->page->device));
    moor_status status = tell_driver(ascend, to, peer);
    if (status == MOOR_OK)
        to->linked |= (uint64_t)1 << peer;
    else if (mr_ascend_unlink_mapping(backend, peer, to->page->device) != MOOR_OK)
        mr_ascend_link_unmapped((uint64_t)1 << peer, to->page->device);
    return status;
}

static moor_status take_back(mr_ascend *ascend, mapping *from, int peer)
{
    MR_TRY(mr_ascend_unlink_mapping(&ascend->backend, peer, from->page->device));
    from->linked &= ~((uint64_t)1 << peer);
    return MOOR_OK;
}

/* Deals with each of the devices that lacks what is `wanted`, in each mapping of the range. */
static moor_status change_access(mr_ascend *ascend, uintptr_t address, uintptr_t end,
                                 uint64_t devices, bool wanted)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&ascend->lock);
    for (mapping *each; status == MOOR_OK && address < end &&
                        (each = (mapping *)mr_span_first(ascend->mappings, address, end)) != NULL;
         address = each->span.end) {
        uint64_t peers = devices & ~((uint64_t)1 << each->page->device);
        uint64_t left = peers & (wanted ? ~each->linked : each->linked);
        for (; left != 0 && status == MOOR_OK; left &= left - 1)
            status = (wanted ? grant : take_back)(ascend, each, (int)mr_lowest_bit(left));
    }
    mr_mutex_unlock(&ascend->lock);
    return status;
}

moor_status mr_ascend_set_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 uint64_t devices)
{
    (void)device;
    return change_access((mr_ascend *)backend, address, address + size, devices, true);
}

moor_status mr_ascend_clear_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                   uint64_t devices)
{
    (void)device;
    return change_access((mr_ascend *)backend, address, address + size, devices, false);
}
