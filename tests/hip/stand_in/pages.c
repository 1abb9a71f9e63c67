/* Pages, reservations and mappings. */
#include "inside.h"

#include <fcntl.h>
#include <unistd.h>

/* The runtime's own granularity, and all the alignment that it gives a reservation. */
#define SMALL_PAGE ((size_t)4096)

static atomic_size_t kept;

void reset_pages(void)
{
    kept = 0;
    reset_records();
}

size_t bytes_kept(void)
{
    return kept;
}

static mr_hip_result enter_mapping(const char *call, int *device)
{
    REQUIRE(enter_unsafe(call, device));
    if (!since(6, 1) || mr_sim_device_props(MODEL).granularity == 0)
        return refuse(stand_in_breach(MR_HIP_NOT_SUPPORTED, call, "though mapping is not offered"));
    return MR_HIP_SUCCESS;
}

static bool are_modelled(const mr_hip_page_properties *properties)
{
    return properties->type == MR_HIP_PAGE_RESIDENT &&
           properties->location.type == MR_HIP_ON_DEVICE &&
           properties->handle_types == MR_HIP_HANDLE_FD;
}

mr_hip_result hipMemGetAllocationGranularity(size_t *granularity,
                                             const mr_hip_page_properties *properties,
                                             mr_hip_granularity_kind kind)
{
    int device;
    REQUIRE(enter_mapping(__func__, &device));
    if (!are_modelled(properties) || kind != MR_HIP_LEAST_GRANULARITY)
        return BREACH(MR_HIP_INVALID_VALUE, "with properties not modelled");
    *granularity = SMALL_PAGE;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemCreate(mr_hip_page *page, size_t size, const mr_hip_page_properties *properties,
                           unsigned long long flags)
{
    int device;
    mr_page_handle handle;
    REQUIRE(enter_mapping(__func__, &device));
    if (!are_modelled(properties) || flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "with properties not modelled, or flags");
    /* 7.14 holds a descriptor for each page. */
    int fd = is_release(7, 14) ? open("/dev/null", O_RDONLY) : -1;
    if (fd < 0 && is_release(7, 14))
        return refuse(MR_HIP_OUT_OF_MEMORY);
    mr_hip_result result = FORWARD(page_create, properties->location.id, size, &handle);
    if (result == MR_HIP_SUCCESS)
        *page = (mr_hip_page)(uintptr_t)handle;
    if (fd >= 0 && result == MR_HIP_SUCCESS)
        note_page(*page, fd, false);
    else if (fd >= 0)
        (void)close(fd);
    return result;
}

mr_hip_result hipMemRelease(mr_hip_page page)
{
    int device;
    REQUIRE(enter_mapping(__func__, &device));
    size_t before = mr_sim_count(MODEL).physical[device];
    note_release(page);
    REQUIRE(FORWARD(page_release, device, (uintptr_t)page));
    if (quirks.keeps_pages)
        kept += before - mr_sim_count(MODEL).physical[device];
    return MR_HIP_SUCCESS;
}

/* The alignment is checked, and then ignored. */
mr_hip_result hipMemAddressReserve(void **start, size_t size, size_t alignment, void *hint,
                                   unsigned long long flags)
{
    (void)hint;
    int device;
    uintptr_t address;
    REQUIRE(enter_mapping(__func__, &device));
    if ((alignment & (alignment - 1)) != 0 || flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "with a bad alignment, or flags");
    REQUIRE(FORWARD(reserve, device, size + MR_SIM_GRANULARITY, &address));
    *start = (void *)(address + SMALL_PAGE);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemAddressFree(void *start, size_t size)
{
    int device;
    REQUIRE(enter_mapping(__func__, &device));
    return FORWARD(unreserve, device, (uintptr_t)start - SMALL_PAGE, size + MR_SIM_GRANULARITY);
}

/* Before 7.15 this and the next are commands on the legacy stream, and the host waits for them.
 * This one then reports success whatever has happened. */
mr_hip_result hipMemMap(void *start, size_t size, size_t offset, mr_hip_page page,
                        unsigned long long flags)
{
    int device;
    REQUIRE(enter_mapping(__func__, &device));
    if (offset != 0 || flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "with an offset or flags");
    if (!since(7, 15))
        REQUIRE(wait_for_legacy_stream(__func__, device));
    if (MODEL_OP(map, device, (uintptr_t)start, size, (uintptr_t)page) != MOOR_OK)
        return since(7, 15) ? refuse(MR_HIP_OUT_OF_MEMORY) : MR_HIP_SUCCESS;
    note_mapping((uintptr_t)start, size, page);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemUnmap(void *start, size_t size)
{
    int device;
    uintptr_t address = (uintptr_t)start;
    REQUIRE(enter_mapping(__func__, &device));
    if (!since(7, 15))
        REQUIRE(wait_for_legacy_stream(__func__, device));
    for (int user = 0; since(7, 15) && user < mr_sim_backend(MODEL)->device_count; user++) {
        if (user == mr_sim_peek_pointer(MODEL, address).device ||
            mr_sim_may_use(MODEL, user, address))
            REQUIRE(wait_for_device(__func__, user));
    }
    REQUIRE(FORWARD(unmap, device, address, size));
    note_unmapping(address);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemSetAccess(void *start, size_t size, const mr_hip_access *grants, size_t count)
{
    int device;
    uint64_t devices = 0;
    unsigned flags = count != 0 ? grants[0].flags : MR_HIP_READ_WRITE;
    REQUIRE(enter_mapping(__func__, &device));
    for (size_t i = 0; i < count; i++) {
        if (grants[i].location.type != MR_HIP_ON_DEVICE || grants[i].flags != flags ||
            (unsigned)grants[i].location.id >= MR_MAX_DEVICES)
            return BREACH(MR_HIP_INVALID_VALUE, "with a grant not modelled");
        devices |= (uint64_t)1 << grants[i].location.id;
    }
    if ((quirks.sums_oldest_first || quirks.sums_newest_first) && !sums_up_to(size))
        return refuse(MR_HIP_INVALID_VALUE);
    if (!descriptors_are_intact((uintptr_t)start, size))
        return BREACH(MR_HIP_INVALID_VALUE, "of a page whose descriptor has been closed");
    if (flags == MR_HIP_NO_ACCESS)
        return FORWARD(clear_access, device, (uintptr_t)start, size, devices);
    if (since(7, 14) && !since(7, 16) &&
        devices != (uint64_t)1 << mr_sim_peek_pointer(MODEL, (uintptr_t)start).device)
        (void)BREACH(MR_HIP_SUCCESS, "for a peer, after which the owner reads other pages");
    return FORWARD(set_access, device, (uintptr_t)start, size, devices);
}

mr_hip_result hipMemGetAccess(unsigned long long *flags, const mr_hip_location *location,
                              void *pointer)
{
    REQUIRE(enter());
    if (!mr_sim_peek_pointer(MODEL, (uintptr_t)pointer).mapped)
        return refuse(MR_HIP_INVALID_VALUE);
    bool allowed = mr_sim_may_use(MODEL, location->id, (uintptr_t)pointer);
    *flags = allowed ? MR_HIP_READ_WRITE : MR_HIP_NO_ACCESS;
    return MR_HIP_SUCCESS;
}
