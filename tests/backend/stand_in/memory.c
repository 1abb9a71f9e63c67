/* Allocations, pages and mappings. A global capture forbids the first and allows the rest. */
#include "inside.h"

static mr_cu_result allocate(const char *call, moor_kind kind, size_t size, mr_cu_address *pointer)
{
    int device;
    uintptr_t address;
    REQUIRE(stand_in_enter_unsafe(call, &device));
    if (size == 0 || pointer == NULL)
        return MR_CU_INVALID_VALUE;
    REQUIRE(FORWARD(alloc, device, (mr_memory){.kind = kind}, size, &address));
    *pointer = address;
    return MR_CU_SUCCESS;
}

/* For a call that frees memory of two kinds. The model refuses any other. It waits for all running
 * work first, and ruins no capture in doing so. */
static mr_cu_result release(const char *call, moor_kind usual, moor_kind other, uintptr_t address)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(call, &device));
    moor_kind kind = mr_sim_peek_pointer(MODEL, address).kind == other ? other : usual;
    REQUIRE(FORWARD(device_sync_beside_captures, device));
    return FORWARD(free, device, kind, address, mr_sim_size_at(MODEL, address));
}

mr_cu_result cuMemAlloc_v2(mr_cu_address *pointer, size_t size)
{
    return allocate(__func__, MOOR_DEVICE, size, pointer);
}

/* NVIDIA does not say that a global capture allows it. */
mr_cu_result cuMemGetInfo_v2(size_t *available, size_t *capacity)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    *capacity = mr_sim_device_props(MODEL).capacity;
    return FORWARD(free_memory, device, available);
}

mr_cu_result cuMemAllocManaged(mr_cu_address *pointer, size_t size, unsigned flags)
{
    /* The model lets every stream use managed memory, which only this flag promises. */
    if (flags != MR_CU_ATTACH_GLOBAL)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "that is not attached globally");
    return allocate(__func__, MOOR_MANAGED, size, pointer);
}

mr_cu_result cuMemFree_v2(mr_cu_address pointer)
{
    return release(__func__, MOOR_DEVICE, MOOR_MANAGED, pointer);
}

mr_cu_result cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    mr_cu_address address;
    moor_kind kind = (flags & MR_CU_HOST_WRITE_COMBINED) != 0 ? MOOR_WRITE_COMBINED : MOOR_PINNED;
    /* The model lets every device use pinned memory, which only this flag promises. */
    if ((flags & MR_CU_HOST_PORTABLE) == 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "that is not portable");
    REQUIRE(allocate(__func__, kind, size, &address));
    *pointer = (void *)(uintptr_t)address;
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemFreeHost(void *pointer)
{
    return release(__func__, MOOR_PINNED, MOOR_WRITE_COMBINED, (uintptr_t)pointer);
}

static mr_cu_result valid_properties(const char *call, const mr_cu_page_properties *properties)
{
    unsigned known =
        MR_CU_HANDLE_FD | (moorage_stand_in.quirks.before_fabric ? 0 : MR_CU_HANDLE_FABRIC);
    if (properties->type != MR_CU_PAGE_RESIDENT || properties->location.type != MR_CU_ON_DEVICE ||
        (properties->handle_types & ~known) != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, call, "with properties not modelled");
    if (mr_sim_device_props(MODEL).granularity == 0 ||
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
    *granularity = mr_sim_device_props(MODEL).granularity;
    return MR_CU_SUCCESS;
}

/* The header asks for a node's number, and offers RDMA only for a device's memory. */
static mr_cu_result create_in_ram(mr_cu_page *page, size_t size,
                                  const mr_cu_page_properties *properties, int device)
{
    mr_page_handle handle;
    if (properties->type != MR_CU_PAGE_RESIDENT || properties->location.id < 0 ||
        properties->handle_types != 0 || properties->rdma_capable != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, "cuMemCreate", "with properties not modelled");
    REQUIRE(FORWARD(ram_page_create, device, size, &handle));
    *page = handle;
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemCreate(mr_cu_page *page, size_t size, const mr_cu_page_properties *properties,
                         unsigned long long flags)
{
    const stand_in_quirks *quirks = &moorage_stand_in.quirks;
    int device;
    mr_page_handle handle;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (properties->location.type == MR_CU_ON_NODE && flags == 0)
        return create_in_ram(page, size, properties, device);
    REQUIRE(valid_properties(__func__, properties));
    if (flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with flags");
    bool shareable = (properties->handle_types & MR_CU_HANDLE_FD) != 0;
    bool fabric = (properties->handle_types & MR_CU_HANDLE_FABRIC) != 0;
    if ((quirks->refuse_descriptors && shareable) || (quirks->refuse_fabric && fabric))
        return MR_CU_NOT_PERMITTED;
    if (quirks->refuse_rdma && properties->rdma_capable != 0)
        return MR_CU_INVALID_DEVICE;
    REQUIRE(FORWARD(page_create, properties->location.id, size, &handle));
    moorage_stand_in.last_page_shareable = shareable;
    moorage_stand_in.last_page_fabric = fabric;
    moorage_stand_in.last_page_rdma = properties->rdma_capable != 0;
    *page = handle;
    return MR_CU_SUCCESS;
}

/* The header promises that retaining gives the very value that was mapped, to be released once
 * more. The model has a handle for each reference. Only one thread at a time may have any. */
static struct {
    mr_page_handle value;
    mr_page_handle handle;
} retained[8];
static size_t retained_count;

mr_cu_result cuMemRetainAllocationHandle(mr_cu_page *page, void *address)
{
    mr_page_handle value;
    REQUIRE(stand_in_enter());
    if (retained_count == sizeof retained / sizeof *retained)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "more often than is modelled");
    mr_page_handle handle = mr_sim_retain_page(MODEL, (uintptr_t)address, &value);
    if (handle == 0)
        return MR_CU_INVALID_VALUE;
    retained[retained_count].handle = handle;
    *page = retained[retained_count++].value = value;
    return MR_CU_SUCCESS;
}

static mr_page_handle in_model(mr_cu_page page, bool release)
{
    for (size_t i = 0; i < retained_count; i++) {
        mr_page_handle handle = retained[i].handle;
        if (retained[i].value != page)
            continue;
        if (release)
            retained[i] = retained[--retained_count];
        return handle;
    }
    return page;
}

mr_cu_result cuMemRelease(mr_cu_page page)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    return FORWARD(page_release, device, in_model(page, true));
}

mr_cu_result cuMemAddressReserve(mr_cu_address *start, size_t size, size_t alignment,
                                 mr_cu_address hint, unsigned long long flags)
{
    int device;
    uintptr_t address = hint;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (alignment > MR_SIM_GRANULARITY || flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with options not modelled");
    /* As documented, a hint that cannot be followed is passed over. */
    if (hint == 0 || FORWARD(reserve_at, device, address, size) != MR_CU_SUCCESS)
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
    REQUIRE(FORWARD(map, device, start, size, in_model(page, false)));
    mr_sim_note_mapped_with(MODEL, start, page);
    return MR_CU_SUCCESS;
}

mr_cu_result cuMemUnmap(mr_cu_address start, size_t size)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    for (size_t first; moorage_stand_in.quirks.unmaps_several &&
                       (first = mr_sim_size_at(MODEL, start)) != 0 && first < size;
         start += first, size -= first)
        REQUIRE(FORWARD(unmap, device, start, first));
    return FORWARD(unmap, device, start, size);
}

mr_cu_result cuMemSetAccess(mr_cu_address start, size_t size, const mr_cu_access *grants,
                            size_t count)
{
    int device;
    uint64_t devices = 0;
    unsigned flags =
        count != 0 && grants[0].flags == MR_CU_NO_ACCESS ? MR_CU_NO_ACCESS : MR_CU_READ_WRITE;
    REQUIRE(stand_in_enter_context(__func__, &device));
    for (size_t i = 0; i < count; i++) {
        if (grants[i].location.type != MR_CU_ON_DEVICE || grants[i].flags != flags ||
            (unsigned)grants[i].location.id >= MR_MAX_DEVICES)
            return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with a grant not modelled");
        devices |= (uint64_t)1 << grants[i].location.id;
    }
    if (moorage_stand_in.quirks.rdma_denies_access && moorage_stand_in.last_page_rdma)
        return MR_CU_UNKNOWN;
    if (flags == MR_CU_NO_ACCESS)
        return FORWARD(clear_access, device, start, size, devices);
    return FORWARD(set_access, device, start, size, devices);
}
