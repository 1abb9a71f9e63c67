/* Allocations, pages and mappings. A global capture forbids the first and allows the rest. */
#include "inside.h"

mr_cu_result cuMemAlloc_v2(mr_cu_address *pointer, size_t size)
{
    int device;
    uintptr_t address;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    REQUIRE(FORWARD(alloc, device, (mr_memory){.kind = MOOR_DEVICE}, size, &address));
    *pointer = address;
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemFree_v2(mr_cu_address pointer)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    return FORWARD(free, device, MOOR_DEVICE, pointer, mr_sim_size_at(MODEL, pointer));
}

mr_cu_result cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    int device;
    uintptr_t address;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    /* The model lets every device use pinned memory, which only this flag promises. */
    if ((flags & MR_CU_HOST_PORTABLE) == 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "that is not portable");
    REQUIRE(FORWARD(alloc, device, (mr_memory){.kind = MOOR_PINNED}, size, &address));
    *pointer = (void *)address;
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemFreeHost(void *pointer)
{
    int device;
    uintptr_t address = (uintptr_t)pointer;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    return FORWARD(free, device, MOOR_PINNED, address, mr_sim_size_at(MODEL, address));
}

static mr_cu_result valid_properties(const char *call, const mr_cu_page_properties *properties)
{
    if (properties->type != MR_CU_PAGE_RESIDENT || properties->location.type != MR_CU_ON_DEVICE ||
        (properties->handle_types & ~(unsigned)MR_CU_HANDLE_FD) != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, call, "with properties not modelled");
    if (mr_sim_facts(MODEL).granularity == 0 ||
        (moorage_stand_in.quirks.plain_pages &&
         (properties->handle_types != 0 || properties->rdma_capable != 0)))
        return stand_in_breach(MR_CU_NOT_SUPPORTED, call, "of what the attributes do not offer");
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemGetAllocationGranularity(size_t *granularity,
                                           const mr_cu_page_properties *properties,
                                           mr_cu_granularity_kind kind)
{
    (void)kind;
    REQUIRE(stand_in_enter());
    REQUIRE(valid_properties(__func__, properties));
    *granularity = mr_sim_facts(MODEL).granularity;
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemCreate(mr_cu_page *page, size_t size, const mr_cu_page_properties *properties,
                         unsigned long long flags)
{
    const stand_in_quirks *quirks = &moorage_stand_in.quirks;
    int device;
    mr_page_handle handle;
    REQUIRE(stand_in_enter_context(__func__, &device));
    REQUIRE(valid_properties(__func__, properties));
    if (flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with flags");
    if (quirks->refuse_descriptors && properties->handle_types != 0)
        return MR_CU_NOT_PERMITTED;
    if (quirks->refuse_rdma && properties->rdma_capable != 0)
        return MR_CU_INVALID_DEVICE;
    REQUIRE(FORWARD(page_create, properties->location.id, size, &handle));
    moorage_stand_in.last_page_shareable = properties->handle_types != 0;
    moorage_stand_in.last_page_rdma = properties->rdma_capable != 0;
    *page = handle;
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemRelease(mr_cu_page page)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    return FORWARD(page_release, device, page);
}

mr_cu_result cuMemAddressReserve(mr_cu_address *start, size_t size, size_t alignment,
                                 mr_cu_address hint, unsigned long long flags)
{
    (void)hint;
    int device;
    uintptr_t address;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (alignment > MR_SIM_GRANULARITY || flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with options not modelled");
    REQUIRE(FORWARD(reserve, device, size, &address));
    *start = address;
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemAddressFree(mr_cu_address start, size_t size)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    return FORWARD(unreserve, device, start, size);
}

mr_cu_result cuMemMap(mr_cu_address start, size_t size, size_t offset, mr_cu_page page,
                      unsigned long long flags)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (offset != 0 || flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with an offset or flags");
    return FORWARD(map, device, start, size, page);
}

mr_cu_result cuMemUnmap(mr_cu_address start, size_t size)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    return FORWARD(unmap, device, start, size);
}

mr_cu_result cuMemSetAccess(mr_cu_address start, size_t size, const mr_cu_access *grants,
                            size_t count)
{
    int device;
    uint64_t devices = 0;
    REQUIRE(stand_in_enter_context(__func__, &device));
    for (size_t i = 0; i < count; i++) {
        if (grants[i].location.type != MR_CU_ON_DEVICE || grants[i].flags != MR_CU_READ_WRITE ||
            (unsigned)grants[i].location.id >= MR_MAX_DEVICES)
            return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with a grant not modelled");
        devices |= (uint64_t)1 << grants[i].location.id;
    }
    return FORWARD(set_access, device, start, size, devices);
}
