/* Allocations, pages and mappings. All are slow paths, so all are relaxed, whether or not a
 * particular driver forbids the call under capture. */
#include "backend/cuda/driver.h"

moor_status mr_cuda_alloc(mr_backend *backend, int device, mr_memory memory, size_t size,
                          uintptr_t *address)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (mr_kind_pinned(memory.kind)) {
        void *pointer = NULL;
        unsigned caching = memory.kind == MOOR_WRITE_COMBINED ? MR_CU_HOST_WRITE_COMBINED : 0;
        if (MR_CUDA_CALL(&scope, cuMemHostAlloc, &pointer, size,
                         MR_CU_HOST_PORTABLE | MR_CU_HOST_MAPPED | caching))
            *address = (uintptr_t)pointer;
    } else {
        mr_cu_address pointer = 0;
        if (memory.kind == MOOR_MANAGED
                ? MR_CUDA_CALL(&scope, cuMemAllocManaged, &pointer, size, MR_CU_ATTACH_GLOBAL)
                : MR_CUDA_CALL(&scope, cuMemAlloc_v2, &pointer, size))
            *address = pointer;
    }
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_free(mr_backend *backend, int device, moor_kind kind, uintptr_t address,
                         size_t size)
{
    (void)size;
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    if (mr_kind_pinned(kind))
        MR_CUDA_DO(&scope, cuMemFreeHost, (void *)address);
    else
        MR_CUDA_DO(&scope, cuMemFree_v2, address);
    return mr_cuda_leave_teardown(&scope);
}

/* ---- Pages ---- */

static mr_cu_page_properties page_properties(mr_cu_device handle, unsigned features)
{
    return (mr_cu_page_properties){
        .type = MR_CU_PAGE_RESIDENT,
        .handle_types = ((features & MR_CUDA_PAGE_SHAREABLE) != 0 ? MR_CU_HANDLE_FD : 0) |
                        ((features & MR_CUDA_PAGE_FABRIC) != 0 ? MR_CU_HANDLE_FABRIC : 0),
        .location = {MR_CU_ON_DEVICE, handle},
        .rdma_capable = (features & MR_CUDA_PAGE_RDMA) != 0,
    };
}

/* Under virtualisation and in containers, attributes can promise what the driver then refuses. */
static bool is_refusal(mr_cu_result result)
{
    return result == MR_CU_NOT_SUPPORTED || result == MR_CU_NOT_PERMITTED ||
           result == MR_CU_INVALID_VALUE || result == MR_CU_INVALID_DEVICE;
}

/* Ignores the failure and moves on to the next smaller subset of what is on offer, if any. */
static bool ask_for_less(mr_cuda_scope *scope, unsigned supported, unsigned *features)
{
    if (*features == 0)
        return false;
    scope->result = MR_CU_SUCCESS;
    *features = (*features - 1) & supported;
    return true;
}

void mr_cuda_probe_pages(mr_cuda_scope *scope, mr_cu_device handle, mr_cuda_device *device)
{
    if (!mr_cuda_has(scope, handle, MR_CU_HAS_MAPPING))
        return;
    if (mr_cuda_has(scope, handle, MR_CU_HAS_FD_HANDLES))
        device->supported |= MR_CUDA_PAGE_SHAREABLE;
    if (mr_cuda_has(scope, handle, MR_CU_HAS_RDMA_PAGES))
        device->supported |= MR_CUDA_PAGE_RDMA;
    if (mr_cuda_has(scope, handle, MR_CU_HAS_FABRIC_HANDLES))
        device->supported |= MR_CUDA_PAGE_FABRIC;
    else if (scope->result == MR_CU_INVALID_VALUE) /* drivers before 12.3 lack the attribute */
        scope->result = MR_CU_SUCCESS;
    unsigned features = device->supported;
    while (scope->result == MR_CU_SUCCESS) {
        mr_cu_page_properties properties = page_properties(handle, features);
        if (MR_CUDA_CALL(scope, cuMemGetAllocationGranularity, &device->props.granularity,
                         &properties, MR_CU_LEAST_GRANULARITY) ||
            !is_refusal(scope->result) || !ask_for_less(scope, device->supported, &features))
            break;
    }
    device->supported = features;
}

/* Makes a page and maps it once, since some features fail only then: under WSL2, cuMemSetAccess
 * gives CUDA_ERROR_UNKNOWN for a page that is RDMA-capable. A failure is left in the scope, and the
 * result says whether the page's features may be to blame. */
static bool try_page(mr_cuda_scope *scope, const mr_cu_page_properties *properties, size_t size,
                     size_t granularity, mr_cu_page *page)
{
    const mr_cu_api *api = &scope->cuda->api;
    mr_cu_access own = {properties->location, MR_CU_READ_WRITE};
    mr_cu_address start = 0;
    bool denied = false;
    if (!MR_CUDA_CALL(scope, cuMemCreate, page, size, properties, 0))
        return is_refusal(scope->result);
    bool reserved = MR_CUDA_CALL(scope, cuMemAddressReserve, &start, size, granularity, 0, 0);
    bool mapped = MR_CUDA_CALL(scope, cuMemMap, start, size, 0, *page, 0);
    if (mapped && !MR_CUDA_CALL(scope, cuMemSetAccess, start, size, &own, 1))
        denied = scope->result == MR_CU_UNKNOWN;
    /* Nobody else knows of this mapping, which would hold the page for good. */
    for (int attempt = 0; mapped && attempt < 2; attempt++)
        mapped = api->cuMemUnmap(start, size) != MR_CU_SUCCESS;
    if (reserved && !mapped)
        (void)api->cuMemAddressFree(start, size);
    if (scope->result != MR_CU_SUCCESS)
        (void)api->cuMemRelease(*page);
    return denied || is_refusal(scope->result);
}

/* The first page settles the features: a range exports as one only if its pages are alike. */
static void create_first_page(mr_cuda_scope *scope, mr_cuda *cuda, int device, size_t size,
                              mr_cu_page *page)
{
    mr_cuda_device *state = &cuda->devices[device];
    uint8_t *shares = &cuda->backend.shares[device];
    unsigned features = state->supported;
    mr_cu_page_properties properties;
    do
        properties = page_properties(cuda->handles[device], features);
    while (try_page(scope, &properties, size, state->props.granularity, page) &&
           ask_for_less(scope, state->supported, &features));
    if (scope->result != MR_CU_SUCCESS)
        return;
    MR_STORE(state->granted, features | MR_CUDA_PAGE_SETTLED);
    if ((features & MR_CUDA_PAGE_SHAREABLE) == 0)
        MR_STORE(*shares, (uint8_t)(MR_LOAD(*shares) & ~MR_SHARES_PAGES));
}

moor_status mr_cuda_page_create(mr_backend *backend, int device, size_t size, mr_page_handle *page)
{
    mr_cuda *cuda = (mr_cuda *)backend;
    unsigned granted = MR_LOAD(cuda->devices[device].granted);
    mr_cu_page_properties properties = page_properties(cuda->handles[device], granted);
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_page fresh = 0;
    if (granted != 0)
        MR_CUDA_DO(&scope, cuMemCreate, &fresh, size, &properties, 0);
    else if (scope.result == MR_CU_SUCCESS)
        create_first_page(&scope, cuda, device, size, &fresh);
    MR_TRY(mr_cuda_leave(&scope));
    *page = fresh;
    return MOOR_OK;
}

/* Drivers before 12.2 refuse the location, and so do some containers. */
moor_status mr_cuda_ram_page_create(mr_backend *backend, int device, size_t size,
                                    mr_page_handle *page)
{
    int node = mr_cuda_device_node(backend, device);
    mr_cu_page_properties properties = {.type = MR_CU_PAGE_RESIDENT,
                                        .location = {MR_CU_ON_NODE, node >= 0 ? node : 0}};
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_page fresh = 0;
    bool refused = !MR_CUDA_CALL(&scope, cuMemCreate, &fresh, size, &properties, 0) &&
                   is_refusal(scope.result);
    moor_status status = mr_cuda_leave(&scope);
    *page = fresh;
    return refused ? mr_fail(MOOR_ERR_UNSUPPORTED, "the driver makes no pages in RAM, which takes "
                                                   "CUDA 12.2 and the system call get_mempolicy")
                   : status;
}

moor_status mr_cuda_page_release(mr_backend *backend, int device, mr_page_handle page)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuMemRelease, page);
    return mr_cuda_leave_teardown(&scope);
}

/* ---- Addresses ---- */

moor_status mr_cuda_reserve(mr_backend *backend, int device, size_t size, uintptr_t *address)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    size_t alignment = scope.cuda->devices[device].props.granularity;
    mr_cu_address start = 0;
    if (MR_CUDA_CALL(&scope, cuMemAddressReserve, &start, size, alignment, 0, 0))
        *address = start;
    return mr_cuda_leave(&scope);
}

/* The driver takes the address for a hint. */
moor_status mr_cuda_reserve_at(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_address start = 0;
    if (MR_CUDA_CALL(&scope, cuMemAddressReserve, &start, size, 0, address, 0) && start != address)
        MR_CUDA_DO(&scope, cuMemAddressFree, start, size);
    MR_TRY(mr_cuda_leave(&scope));
    if (start != address)
        return mr_fail(MOOR_ERR_ADDRESS_TAKEN, "the driver cannot reserve the %zu bytes at %p",
                       size, (void *)address);
    return MOOR_OK;
}

moor_status mr_cuda_unreserve(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuMemAddressFree, address, size);
    return mr_cuda_leave_teardown(&scope);
}

moor_status mr_cuda_map(mr_backend *backend, int device, uintptr_t address, size_t size,
                        mr_page_handle page)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuMemMap, address, size, 0, page, 0);
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_unmap(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    MR_CUDA_DO(&scope, cuMemUnmap, address, size);
    return mr_cuda_leave_teardown(&scope);
}

static moor_status protect(mr_backend *backend, int device, uintptr_t address, size_t size,
                           uint64_t devices, unsigned flags)
{
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, device);
    mr_cu_access grants[MR_MAX_DEVICES];
    size_t count = 0;
    for (; devices != 0; devices &= devices - 1) {
        mr_cu_device handle = scope.cuda->handles[mr_lowest_bit(devices)];
        grants[count++] = (mr_cu_access){{MR_CU_ON_DEVICE, handle}, flags};
    }
    MR_CUDA_DO(&scope, cuMemSetAccess, address, size, grants, count);
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_set_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                               uint64_t devices)
{
    return protect(backend, device, address, size, devices, MR_CU_READ_WRITE);
}

moor_status mr_cuda_clear_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 uint64_t devices)
{
    return protect(backend, device, address, size, devices, MR_CU_NO_ACCESS);
}
