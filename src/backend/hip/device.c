/* Opening and closing, devices, and the table of operations. HIP has no contexts to hold. */
#include "backend/hip/hip_backend.h"
#include "backend/hip/runtime.h"
#include "base/meta.h"

#include <stdio.h>

#define KINDS                                                                                      \
    (MR_COMMON_KINDS | MR_KIND_BIT(MOOR_MANAGED) | MR_KIND_BIT(MOOR_FINE_GRAINED) |                \
     MR_KIND_BIT(MOOR_PINNED_COHERENT) | MR_KIND_BIT(MOOR_PINNED_NONCOHERENT))

/* In every release, mapping or unmapping waits for queued work, which hipMalloc does not. Nothing
 * is mapped here either, not even for the trial. */
static moor_status learn_device(mr_hip *hip, int device)
{
    mr_device_props props = {.pages_on_request = true,
                             .map_waits = !mr_hip_since(hip, 7, 15),
                             .unmap_waits = mr_hip_since(hip, 7, 14)};
    size_t available;
    mr_hip_scope scope = mr_hip_enter_relaxed(&hip->backend, device);
    MR_HIP_DO(&scope, hipMemGetInfo, &available, &props.capacity);
    props.granularity = mr_hip_granularity(&scope, device);
    MR_TRY(mr_hip_leave(&scope));
    hip->devices[device].props = props;
    if (props.granularity != 0)
        MR_STORE(hip->backend.shares[device], hip->backend.shares[device] | MR_SHARES_PAGES);
    return MOOR_OK;
}

static moor_status device_open(mr_backend *backend, int device, mr_device_props *props)
{
    mr_hip *hip = (mr_hip *)backend;
    const mr_device_props *known = &hip->devices[device].props;
    (void)pthread_mutex_lock(&hip->opening);
    moor_status status = known->capacity != 0 ? MOOR_OK : learn_device(hip, device);
    if (status == MOOR_OK)
        *props = *known;
    (void)pthread_mutex_unlock(&hip->opening);
    return status;
}

static moor_status free_memory(mr_backend *backend, int device, size_t *bytes)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    size_t capacity;
    MR_HIP_DO(&scope, hipMemGetInfo, bytes, &capacity);
    return mr_hip_leave(&scope);
}

/* In doubt, there may be work. What runtimes before 5.6 answer is unknown. */
static bool device_started(mr_backend *backend, int device)
{
    mr_hip_scope scope = mr_hip_begin(backend);
    unsigned flags;
    int active = 1;
    if (mr_hip_since(scope.hip, 5, 6))
        MR_HIP_DO(&scope, hipDevicePrimaryCtxGetState, device, &flags, &active);
    return active != 0 && scope.result != MR_HIP_DEINITIALIZED;
}

/* The runtime's, since HIP gives that for the driver's too. */
static moor_status driver_version(mr_backend *backend, char *text, size_t room)
{
    int version = ((const mr_hip *)backend)->version;
    (void)snprintf(text, room, "%d.%d.%d", version / MR_HIP_VERSION(1, 0),
                   version / MR_HIP_VERSION(0, 1) % 100, version % MR_HIP_VERSION(0, 1));
    return MOOR_OK;
}

static moor_status current_device(mr_backend *backend, int *device)
{
    mr_hip_scope scope = mr_hip_begin(backend);
    int current = 0;
    MR_HIP_DO(&scope, hipGetDevice, &current);
    MR_TRY(mr_hip_leave(&scope));
    if (current >= backend->device_count)
        return mr_fail(MOOR_ERR_BAD_DEVICE, "the current device is not among the first %d",
                       backend->device_count);
    *device = current;
    return MOOR_OK;
}

static void close_backend(mr_backend *backend)
{
    mr_hip *hip = (mr_hip *)backend;
    for (size_t i = 0; i < hip->watches.count; i++)
        mr_watch_end(hip->watches.items[i]);
    mr_vector_destroy(&hip->watches);
    mr_records_free(&hip->reservations);
    mr_records_free(&hip->imports);
    mr_records_free(&hip->import_mappings);
    (void)pthread_mutex_destroy(&hip->lists);
    (void)pthread_mutex_destroy(&hip->opening);
    mr_meta_free(hip);
}

#define ENTRY(name) .name = mr_hip_##name,

static const mr_backend_ops ops = {
    .name = "hip",
    .close = close_backend,
    .driver_version = driver_version,
    .current_device = current_device,
    .device_open = device_open,
    .free_memory = free_memory,
    .device_started = device_started,
    /* From ROCm 6.2 on, hipDeviceSynchronize ruins every capture in the process, in any mode. */
    .device_sync = mr_sync_by_freeing,
    MR_HIP_OPERATIONS(ENTRY) /* with no gather: AMD has no portable form of a kernel, as PTX is */
};

moor_status mr_hip_open(mr_backend **backend)
{
    mr_hip *hip = mr_meta_alloc(sizeof *hip);
    if (hip == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    /* hipStreamQuery of the null stream queues the same barrier as an event there. */
    hip->backend = (mr_backend){&ops, .driver = &ops, .pin_unit = 1, .kinds = KINDS,
                                .legacy = MR_LEGACY_BARRIER};
    (void)pthread_mutex_init(&hip->opening, NULL);
    (void)pthread_mutex_init(&hip->lists, NULL);
    moor_status status = mr_hip_load(hip);
    if (status != MOOR_OK) {
        close_backend(&hip->backend);
        return status;
    }
    if (mr_hip_since(hip, 5, 5))
        hip->backend.kinds |= MR_KIND_BIT(MOOR_UNCACHED);
    for (int device = 0; device < hip->backend.device_count; device++)
        hip->backend.shares[device] =
            MR_SHARES_IPC |
            (hip->api.hsa_amd_portable_export_dmabuf != NULL ? MR_SHARES_DMABUF : 0);
    *backend = &hip->backend;
    return MOOR_OK;
}

moor_status mr_hip_open_if_likely(mr_backend **backend)
{
    return mr_hip_likely() ? mr_hip_open(backend)
                           : mr_fail(MOOR_ERR_NO_DRIVER, "this machine has no AMD card");
}
