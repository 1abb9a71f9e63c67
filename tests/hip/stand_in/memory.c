/* Allocations, pages and mappings. */
#include "inside.h"

/* The runtime's own granularity, and all the alignment that it gives a reservation. */
#define SMALL_PAGE ((size_t)4096)

static atomic_size_t kept;

void reset_pages(void)
{
    kept = 0;
}

size_t bytes_kept(void)
{
    return kept;
}

/* ---- Allocations ---- */

static mr_hip_result allocate(const char *call, moor_kind kind, size_t size, void **pointer)
{
    int device;
    uintptr_t address = 0;
    REQUIRE(enter_unsafe(call, &device));
    if (size != 0)
        REQUIRE(FORWARD(alloc, device, (mr_memory){.kind = kind}, size, &address));
    *pointer = (void *)address;
    return MR_HIP_SUCCESS;
}

static mr_hip_result release(const char *call, bool pinned, void *pointer)
{
    int device;
    REQUIRE(enter_unsafe(call, &device));
    if (pointer == NULL)
        return MR_HIP_SUCCESS;
    uintptr_t address = (uintptr_t)pointer;
    mr_sim_pointer found = mr_sim_peek_pointer(MODEL, address);
    if (mr_kind_pinned(found.kind) != pinned)
        return refuse(stand_in_breach(MR_HIP_INVALID_VALUE, call, "of the other call's memory"));
    return FORWARD(free, found.device, found.kind, address, mr_sim_size_at(MODEL, address));
}

mr_hip_result hipMalloc(void **pointer, size_t size)
{
    return allocate(__func__, MOOR_DEVICE, size, pointer);
}

/* The flags are values, not bits. */
mr_hip_result hipExtMallocWithFlags(void **pointer, size_t size, unsigned flags)
{
    if (flags == MR_HIP_UNCACHED && since(5, 5))
        return allocate(__func__, MOOR_UNCACHED, size, pointer);
    if (flags > MR_HIP_FINE_GRAINED)
        return BREACH(MR_HIP_INVALID_VALUE, "with flags that this version lacks");
    return allocate(__func__, flags != 0 ? MOOR_FINE_GRAINED : MOOR_DEVICE, size, pointer);
}

mr_hip_result hipMallocManaged(void **pointer, size_t size, unsigned flags)
{
    if (flags != MR_HIP_ATTACH_GLOBAL)
        return BREACH(MR_HIP_INVALID_VALUE, "that is not attached globally");
    return allocate(__func__, MOOR_MANAGED, size, pointer);
}

mr_hip_result hipHostMalloc(void **pointer, size_t size, unsigned flags)
{
    bool coherent = (flags & MR_HIP_HOST_COHERENT) != 0;
    bool noncoherent = (flags & MR_HIP_HOST_NONCOHERENT) != 0;
    if (coherent && noncoherent)
        return BREACH(MR_HIP_INVALID_VALUE, "that is both coherent and not");
    if ((flags & MR_HIP_HOST_PORTABLE) == 0)
        return BREACH(MR_HIP_INVALID_VALUE, "that is not portable");
    moor_kind other = noncoherent ? MOOR_PINNED_NONCOHERENT : MOOR_PINNED;
    return allocate(__func__, coherent ? MOOR_PINNED_COHERENT : other, size, pointer);
}

mr_hip_result hipFree(void *pointer)
{
    return release(__func__, false, pointer);
}

mr_hip_result hipHostFree(void *pointer)
{
    return release(__func__, true, pointer);
}

/* ---- Pages ---- */

static mr_hip_result enter_mapping(const char *call, int *device)
{
    REQUIRE(enter_unsafe(call, device));
    if (!since(6, 1) || mr_sim_facts(MODEL).granularity == 0)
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
    REQUIRE(FORWARD(page_create, properties->location.id, size, &handle));
    *page = (mr_hip_page)(uintptr_t)handle;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemRelease(mr_hip_page page)
{
    int device;
    REQUIRE(enter_mapping(__func__, &device));
    size_t before = mr_sim_count(MODEL).physical[device];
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

/* Once its arguments have passed, it reports success whatever happens. */
mr_hip_result hipMemMap(void *start, size_t size, size_t offset, mr_hip_page page,
                        unsigned long long flags)
{
    int device;
    REQUIRE(enter_mapping(__func__, &device));
    if (offset != 0 || flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "with an offset or flags");
    (void)MODEL_OP(map, device, (uintptr_t)start, size, (uintptr_t)page);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemUnmap(void *start, size_t size)
{
    int device;
    REQUIRE(enter_mapping(__func__, &device));
    return FORWARD(unmap, device, (uintptr_t)start, size);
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
    if (quirks.even_pages && mr_sim_size_at(MODEL, (uintptr_t)start) != MR_SIM_GRANULARITY)
        return refuse(MR_HIP_INVALID_VALUE);
    if (flags == MR_HIP_NO_ACCESS)
        return FORWARD(clear_access, device, (uintptr_t)start, size, devices);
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
