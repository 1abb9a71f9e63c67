/* Pages, reservations and mappings. At first the runtime mapped and unmapped on the legacy stream,
 * so that both waited for the work on that and on blocking streams. Since 7.14 or 7.15 mapping
 * waits for nothing, and unmapping for every stream of each device that has access. */
#include "backend/hip/runtime.h"
#include "base/meta.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* The runtime would take 4 KiB, but a device translates addresses fastest in pieces of this size.
 */
#define LEAST_GRANULARITY (2 * MR_MIB)

/* Of CDNA and GCN. RDNA has 32. */
#define WIDE_WARP 64

static mr_hip_page_properties page_properties(int device)
{
    return (mr_hip_page_properties){.type = MR_HIP_PAGE_RESIDENT,
                                    .handle_types = MR_HIP_HANDLE_FD,
                                    .location = {MR_HIP_ON_DEVICE, device}};
}

/* Two faults that a trial cannot be trusted to find. Before ROCm 6.4 the calls have crashed on
 * correct use. RDNA's caches are not coherent between two addresses of one page, and some such
 * cards lose the first writes to a new mapping. */
size_t mr_hip_granularity(mr_hip_scope *scope, int device)
{
    mr_hip_page_properties properties = page_properties(device);
    int supported = 0;
    int warp = 0;
    size_t least = 0;
    if (!mr_hip_since(scope->hip, 6, 4))
        return 0;
    MR_HIP_DO(scope, hipDeviceGetAttribute, &supported, MR_HIP_HAS_MAPPING, device);
    MR_HIP_DO(scope, hipDeviceGetAttribute, &warp, MR_HIP_WARP_SIZE, device);
    if (supported != 0 && warp == WIDE_WARP)
        MR_HIP_DO(scope, hipMemGetAllocationGranularity, &least, &properties,
                  MR_HIP_LEAST_GRANULARITY);
    return mr_is_power_of_two(least) ? mr_max(least, LEAST_GRANULARITY) : 0;
}

static bool lacks_descriptors(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno == EMFILE;
    (void)close(ends[0]);
    (void)close(ends[1]);
    return false;
}

moor_status mr_hip_page_create(mr_backend *backend, int device, size_t size, mr_page_handle *page)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    mr_hip_page_properties properties = page_properties(device);
    mr_hip_page fresh = NULL;
    if (MR_HIP_CALL(&scope, hipMemCreate, &fresh, size, &properties, 0))
        *page = (uintptr_t)fresh;
    moor_status status = mr_hip_leave(&scope);
    /* The status stays, since a pool that gives cached pages back gains descriptors too. */
    if (status == MOOR_ERR_OUT_OF_MEMORY && mr_hip_holds_descriptors(scope.hip) &&
        lacks_descriptors())
        return mr_fail(status, MR_HIP_NO_DESCRIPTOR);
    return status;
}

/* ---- Addresses ---- */

/* The runtime takes an alignment and ignores it. So this asks for more, and remembers where that
 * begins. */
moor_status mr_hip_reserve_untried(mr_backend *backend, int device, size_t size, uintptr_t *address)
{
    mr_hip *hip = (mr_hip *)backend;
    size_t granularity = hip->devices[device].props.granularity;
    size_t padded = size + granularity;
    void *start = NULL;
    if (padded < size)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "no %zu bytes of addresses can be had", size);
    mr_span *span = mr_meta_alloc(sizeof *span);
    if (span == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    if (MR_HIP_CALL(&scope, hipMemAddressReserve, &start, padded, 0, NULL, 0)) {
        *span = (mr_span){.start = (uintptr_t)start, .end = (uintptr_t)start + padded};
        *address = mr_align_up(span->start, granularity);
        (void)pthread_mutex_lock(&hip->lists);
        mr_span_insert(&hip->reservations, span);
        (void)pthread_mutex_unlock(&hip->lists);
    } else {
        mr_meta_free(span);
    }
    return mr_hip_leave(&scope);
}

/* Every use of mappings begins here. */
moor_status mr_hip_reserve(mr_backend *backend, int device, size_t size, uintptr_t *address)
{
    MR_TRY(mr_hip_try_mapping(backend, device));
    return mr_hip_reserve_untried(backend, device, size, address);
}

moor_status mr_hip_unreserve(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    (void)size;
    mr_hip *hip = (mr_hip *)backend;
    /* Taken out first, since another thread may be given the addresses as soon as they are free. */
    (void)pthread_mutex_lock(&hip->lists);
    mr_span *span = mr_span_at(hip->reservations, address);
    if (span != NULL)
        mr_span_remove(&hip->reservations, span);
    (void)pthread_mutex_unlock(&hip->lists);
    if (span == NULL)
        return mr_fail(MOOR_ERR_DRIVER, "%p is in no reservation", (void *)address);
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    MR_HIP_DO(&scope, hipMemAddressFree, (void *)(uintptr_t)span->start, span->end - span->start);
    moor_status status = mr_hip_leave_teardown(&scope);
    if (status == MOOR_OK) {
        mr_meta_free(span);
    } else {
        (void)pthread_mutex_lock(&hip->lists);
        mr_span_insert(&hip->reservations, span);
        (void)pthread_mutex_unlock(&hip->lists);
    }
    return status;
}

moor_status mr_hip_map(mr_backend *backend, int device, uintptr_t address, size_t size,
                       mr_page_handle page)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    void *base;
    size_t length;
    MR_HIP_DO(&scope, hipMemMap, (void *)address, size, 0, (mr_hip_page)(uintptr_t)page, 0);
    /* That reports success when it fails, and unmapping what is not there may crash. */
    MR_HIP_DO(&scope, hipMemGetAddressRange, &base, &length, (void *)address);
    bool absent = mr_hip_ignore(&scope, MR_HIP_NOT_FOUND);
    MR_TRY(mr_hip_leave(&scope));
    if (absent)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "hipMemMap mapped nothing and gave no reason; memory is likely short");
    moor_status status = mr_hip_note_mapping((mr_hip *)backend, address, page);
    if (status != MOOR_OK)
        (void)mr_hip_unmap(backend, device, address, size);
    return status;
}

moor_status mr_hip_unmap(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    MR_HIP_DO(&scope, hipMemUnmap, (void *)address, size);
    MR_TRY(mr_hip_leave_teardown(&scope));
    mr_page_handle held = mr_hip_note_unmapping((mr_hip *)backend, address);
    /* The address is unmapped, which is what a failure would deny. */
    if (held != 0)
        (void)mr_hip_page_release(backend, device, held);
    return MOOR_OK;
}

static void change_access(mr_hip_scope *scope, uintptr_t address, size_t size, uint64_t devices,
                          unsigned flags)
{
    mr_hip_access changes[MR_MAX_DEVICES];
    size_t count = 0;
    for (; devices != 0; devices &= devices - 1)
        changes[count++] = (mr_hip_access){{MR_HIP_ON_DEVICE, (int)mr_lowest_bit(devices)}, flags};
    if (count != 0 && size != 0)
        MR_HIP_DO(scope, hipMemSetAccess, (void *)address, size, changes, count);
}

moor_status mr_hip_set_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                              uint64_t devices)
{
    if ((devices & ~((uint64_t)1 << device)) != 0 && mr_hip_peers_spoil_pages((mr_hip *)backend))
        return mr_fail(MOOR_ERR_UNSUPPORTED, MR_HIP_NO_PAGED_PEERS);
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    change_access(&scope, address, size, devices, MR_HIP_READ_WRITE);
    return mr_hip_leave(&scope);
}

moor_status mr_hip_clear_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                uint64_t devices)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    change_access(&scope, address, size, devices, MR_HIP_NO_ACCESS);
    return mr_hip_leave_teardown(&scope);
}
