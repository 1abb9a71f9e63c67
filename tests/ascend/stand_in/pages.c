/* Pages, reservations and mappings. A page's own device may use a mapping at once. A peer needs a
 * grant, which cannot be taken back, and a link. */
#include "inside.h"

#include "base/util.h"

#define LARGEST_RESERVATION (128 * MR_GIB)

typedef struct reservation {
    mr_span span;
    atomic_int device_and_one; /* of its mappings; 0 until it has had one */
} reservation;

typedef struct mapping {
    mr_span span;
    void *page;
    int owner;
    atomic_ullong granted;
} mapping;

static mr_span *reservations;
static mr_span *mappings;

void reset_pages(void)
{
    drop_records(&reservations);
    drop_records(&mappings);
}

static mapping *next_mapping(const mapping *last)
{
    return (mapping *)mr_span_first(mappings, last != NULL ? last->span.end : 0, UINT64_MAX);
}

static void impose(const mapping *on, int device, bool allow)
{
    (void)mr_sim_impose_access(MODEL, on->span.start, on->span.end - on->span.start,
                               (uint64_t)1 << device, allow);
}

void follow_link(int from, int owner)
{
    (void)pthread_mutex_lock(&records_lock);
    for (const mapping *each = NULL; (each = next_mapping(each)) != NULL;) {
        if (each->owner == owner && (each->granted >> from & 1) != 0)
            impose(each, from, is_linked(from, owner));
    }
    (void)pthread_mutex_unlock(&records_lock);
}

static bool is_mapped(const void *page)
{
    const mapping *each = NULL;
    (void)pthread_mutex_lock(&records_lock);
    while ((each = next_mapping(each)) != NULL && each->page != page)
        continue;
    (void)pthread_mutex_unlock(&records_lock);
    return each != NULL;
}

bool in_imported_page(const void *pointer)
{
    const mapping *found = find_record(&mappings, (uintptr_t)pointer);
    return found != NULL && is_imported(found->page);
}

static bool are_modelled(const mr_acl_page_properties *properties)
{
    return properties->handle_type == 0 && properties->allocation_type == 0 &&
           properties->memory == MR_ACL_HBM_HUGE && properties->location.type == MR_ACL_ON_DEVICE;
}

mr_acl_result aclrtMemGetAllocationGranularity(mr_acl_page_properties *properties, unsigned option,
                                               size_t *granularity)
{
    REQUIRE(enter());
    if (!are_modelled(properties) || option != MR_ACL_LEAST_GRANULARITY)
        return BREACH(MR_ACL_BAD_PARAMETER, "with properties not modelled");
    *granularity = mr_sim_device_props(MODEL).granularity;
    return *granularity != 0 ? MR_ACL_SUCCESS : MR_ACL_UNSUPPORTED;
}

mr_acl_result aclrtMallocPhysical(void **page, size_t size,
                                  const mr_acl_page_properties *properties, uint64_t flags)
{
    int device;
    mr_page_handle handle;
    REQUIRE(enter_context(__func__, &device));
    if (!are_modelled(properties) || flags != 0)
        return BREACH(MR_ACL_BAD_PARAMETER, "with properties not modelled, or flags");
    REQUIRE(FORWARD(page_create, (int)properties->location.id, size, &handle));
    *page = (void *)(uintptr_t)handle;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtFreePhysical(void *page)
{
    int device;
    REQUIRE(enter_context(__func__, &device));
    if (is_mapped(page))
        return BREACH(MR_ACL_DRIVER_FAILED, "of a page that is still mapped");
    forget_shared(page);
    return FORWARD(page_release, device, (uintptr_t)page);
}

mr_acl_result aclrtReserveMemAddress(void **start, size_t size, size_t alignment, void *hint,
                                     uint64_t flags)
{
    int device;
    uintptr_t address;
    REQUIRE(enter_context(__func__, &device));
    if (alignment != 0 || hint != NULL || flags != 0)
        return BREACH(MR_ACL_BAD_PARAMETER, "with an alignment, a hint or flags");
    if (size > LARGEST_RESERVATION)
        return MR_ACL_DRIVER_FAILED;
    REQUIRE(FORWARD(reserve, device, size, &address));
    (void)add_record(&reservations, address, size, sizeof(reservation));
    *start = (void *)address;
    return MR_ACL_SUCCESS;
}

/* A record goes before the model's range does, which another thread may be given at once. */
mr_acl_result aclrtReleaseMemAddress(void *start)
{
    int device;
    REQUIRE(enter_context(__func__, &device));
    reservation *found = find_record(&reservations, (uintptr_t)start);
    if (found == NULL || found->span.start != (uintptr_t)start)
        return BREACH(MR_ACL_BAD_PARAMETER, "of what begins no reservation");
    size_t size = found->span.end - found->span.start;
    drop_record(&reservations, found);
    mr_acl_result result = FORWARD(unreserve, device, (uintptr_t)start, size);
    if (result != MR_ACL_SUCCESS)
        (void)add_record(&reservations, (uintptr_t)start, size, sizeof(reservation));
    return result;
}

mr_acl_result aclrtMapMem(void *start, size_t size, size_t offset, void *page, uint64_t flags)
{
    int device;
    int none = 0;
    uintptr_t address = (uintptr_t)start;
    REQUIRE(enter_context(__func__, &device));
    if (offset != 0 || flags != 0)
        return BREACH(MR_ACL_BAD_PARAMETER, "with an offset or flags");
    if (controls.maps_once && is_mapped(page))
        return MR_ACL_DRIVER_FAILED;
    REQUIRE(FORWARD(map, device, address, size, (uintptr_t)page));
    int owner = mr_sim_peek_pointer(MODEL, address).device;
    reservation *around = find_record(&reservations, address);
    if (!atomic_compare_exchange_strong(&around->device_and_one, &none, owner + 1) &&
        none != owner + 1)
        (void)BREACH(0, "of two devices' pages in one reservation");
    mapping *made = add_record(&mappings, address, size, sizeof *made);
    (void)pthread_mutex_lock(&records_lock);
    made->page = page;
    made->owner = owner;
    (void)pthread_mutex_unlock(&records_lock);
    impose(made, owner, true);
    /* An imported page serves the device that it was imported for. */
    if (owner != device && is_imported(page)) {
        made->granted = 1ULL << device;
        impose(made, device, is_linked(device, owner));
    }
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtUnmapMem(void *start)
{
    int device;
    uintptr_t address = (uintptr_t)start;
    REQUIRE(enter_context(__func__, &device));
    mapping *old = find_record(&mappings, address);
    REQUIRE(FORWARD(unmap, device, address, mr_sim_size_at(MODEL, address)));
    drop_record(&mappings, old);
    return MR_ACL_SUCCESS;
}

mr_acl_result halMemSetAccess(void *start, size_t size, mr_hal_access *grants, size_t count)
{
    int peer;
    mapping *found = find_record(&mappings, (uintptr_t)start);
    if (count != 1 || grants->type != MR_HAL_READ_WRITE || found == NULL ||
        found->span.end - found->span.start != size)
        return BREACH(MR_HAL_BAD_PARAMETER, "that is not one grant of one whole mapping");
    REQUIRE(enter_hal(__func__, grants->location.id, &peer));
    if ((found->granted >> peer & 1) != 0 || !is_linked(peer, found->owner))
        return BREACH(MR_HAL_BAD_PARAMETER, "a second time, or with no link");
    REQUIRE(hal_result(
        MODEL_OP(set_access, found->owner, (uintptr_t)start, size, (uint64_t)1 << peer)));
    found->granted |= 1ULL << peer;
    return MR_ACL_SUCCESS;
}
