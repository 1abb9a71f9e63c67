#include "replay/meter.h"

#include "base/meta.h"
#include "base/util.h"
#include "track/range_map.h"

typedef struct page_record {
    size_t size;
    size_t holds; /* its handle and each mapping */
} page_record;

typedef struct meter {
    mr_backend base;
    mr_backend_ops ops;
    mr_backend *inner;
    meter_reading reading;
    mr_range_map handles;  /* to page_record */
    mr_range_map mappings; /* likewise, by address */
} meter;

static meter *meter_of(mr_backend *backend)
{
    return MR_CONTAINER(backend, meter, base);
}

static mr_backend *inner_of(mr_backend *backend)
{
    return meter_of(backend)->inner;
}

/* Counts a call, and makes it. */
#define PASS(backend, op, ...)                                                                     \
    (meter_of(backend)->reading.calls++, inner_of(backend)->ops->op(inner_of(backend), __VA_ARGS__))

/* ---- Operations that change what is held ---- */

static void add_physical(meter *m, size_t size)
{
    m->reading.physical += size;
    m->reading.peak_physical = mr_max(m->reading.peak_physical, m->reading.physical);
}

static void drop_hold(meter *m, mr_range_map *holds, uintptr_t key)
{
    page_record *record = mr_range_map_floor(holds, key);
    mr_range_map_remove(holds, key);
    if (--record->holds == 0) {
        m->reading.physical -= record->size;
        mr_meta_free(record);
    }
}

static moor_status meter_alloc(mr_backend *backend, int device, mr_memory memory, size_t size,
                               uintptr_t *address)
{
    moor_status status = PASS(backend, alloc, device, memory, size, address);
    if (status == MOOR_OK && mr_kind_on_device(memory.kind))
        add_physical(meter_of(backend), size);
    return status;
}

static moor_status meter_free(mr_backend *backend, int device, moor_kind kind, uintptr_t address,
                              size_t size)
{
    moor_status status = PASS(backend, free, device, kind, address, size);
    if (status == MOOR_OK && mr_kind_on_device(kind))
        meter_of(backend)->reading.physical -= size;
    return status;
}

/* Notes a new handle for `size` bytes, or else releases it. */
static moor_status keep_page(mr_backend *backend, int device, size_t size, mr_page_handle page)
{
    meter *m = meter_of(backend);
    page_record *record = mr_meta_alloc(sizeof *record);
    if (record == NULL || mr_range_map_insert(&m->handles, page, record) != MOOR_OK) {
        (void)PASS(backend, page_release, device, page);
        mr_meta_free(record);
        return MOOR_ERR_OUT_OF_MEMORY;
    }
    *record = (page_record){.size = size, .holds = 1};
    add_physical(m, size);
    return MOOR_OK;
}

static moor_status meter_page_create(mr_backend *backend, int device, size_t size,
                                     mr_page_handle *page)
{
    moor_status status = PASS(backend, page_create, device, size, page);
    return status == MOOR_OK ? keep_page(backend, device, size, *page) : status;
}

static moor_status meter_ram_page_create(mr_backend *backend, int device, size_t size,
                                         mr_page_handle *page)
{
    moor_status status = PASS(backend, ram_page_create, device, size, page);
    return status == MOOR_OK ? keep_page(backend, device, 0, *page) : status;
}

/* The memory is the exporter's. */
static moor_status meter_page_import(mr_backend *backend, int device, mr_page_file file,
                                     size_t size, mr_page_handle *page)
{
    moor_status status = PASS(backend, page_import, device, file, size, page);
    return status == MOOR_OK ? keep_page(backend, device, 0, *page) : status;
}

static moor_status meter_page_release(mr_backend *backend, int device, mr_page_handle page)
{
    meter *m = meter_of(backend);
    moor_status status = PASS(backend, page_release, device, page);
    if (status == MOOR_OK)
        drop_hold(m, &m->handles, page);
    return status;
}

static moor_status meter_map(mr_backend *backend, int device, uintptr_t address, size_t size,
                             mr_page_handle page)
{
    meter *m = meter_of(backend);
    moor_status status = PASS(backend, map, device, address, size, page);
    if (status != MOOR_OK)
        return status;
    page_record *record = mr_range_map_floor(&m->handles, page);
    status = mr_range_map_insert(&m->mappings, address, record);
    if (status == MOOR_OK)
        record->holds++;
    else
        (void)PASS(backend, unmap, device, address, size);
    return status;
}

static moor_status meter_unmap(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    meter *m = meter_of(backend);
    moor_status status = PASS(backend, unmap, device, address, size);
    if (status == MOOR_OK)
        drop_hold(m, &m->mappings, address);
    return status;
}

/* ---- Waits ---- */

static moor_status meter_device_sync(mr_backend *backend, int device)
{
    meter_of(backend)->reading.host_waits++;
    return PASS(backend, device_sync, device);
}

static moor_status meter_device_sync_beside_captures(mr_backend *backend, int device)
{
    meter_of(backend)->reading.host_waits++;
    return PASS(backend, device_sync_beside_captures, device);
}

static moor_status meter_stream_sync(mr_backend *backend, int device, void *stream)
{
    meter_of(backend)->reading.host_waits++;
    return PASS(backend, stream_sync, device, stream);
}

static moor_status meter_event_done(mr_backend *backend, int device, mr_event event,
                                    unsigned timeout_ms, bool *done)
{
    meter_of(backend)->reading.host_waits += timeout_ms != 0;
    return PASS(backend, event_done, device, event, timeout_ms, done);
}

static moor_status meter_stream_wait(mr_backend *backend, int device, void *stream, mr_event event)
{
    moor_status status = PASS(backend, stream_wait, device, stream, event);
    meter_of(backend)->reading.stream_waits += status == MOOR_OK;
    return status;
}

/* ---- Operations that are only counted: result, name, parameters and arguments ---- */

/* clang-format off */
#define COUNTED(X) \
    X(moor_status, driver_version, (char *text, size_t room), text, room) \
    X(moor_status, current_device, (int *device), device) \
    X(moor_status, device_open, (int device, mr_device_props *props), device, props) \
    X(moor_status, free_memory, (int device, size_t *bytes), device, bytes) \
    X(bool, device_started, (int device), device) \
    X(moor_status, can_reach, (int from, int owner, bool *can), from, owner, can) \
    X(moor_status, enable_peer, (int from, int owner), from, owner) \
    X(moor_status, disable_peer, (int from, int owner), from, owner) \
    X(moor_status, reserve, (int device, size_t size, uintptr_t *address), device, size, address) \
    X(moor_status, reserve_at, (int device, uintptr_t address, size_t size), device, address, \
      size) \
    X(moor_status, unreserve, (int device, uintptr_t address, size_t size), device, address, size) \
    X(moor_status, set_access, (int device, uintptr_t address, size_t size, uint64_t devices), \
      device, address, size, devices) \
    X(moor_status, clear_access, (int device, uintptr_t address, size_t size, uint64_t devices), \
      device, address, size, devices) \
    X(moor_status, page_export, (int device, mr_page_handle page, mr_page_file *file), \
      device, page, file) \
    X(moor_status, ipc_export, (int device, uintptr_t address, mr_ipc_handle *handle), \
      device, address, handle) \
    X(moor_status, ipc_open, (int device, const mr_ipc_handle *handle, uintptr_t *address), \
      device, handle, address) \
    X(moor_status, ipc_close, (int device, uintptr_t address), device, address) \
    X(moor_status, dmabuf_export, \
      (int device, uintptr_t address, size_t size, mr_page_file *file), \
      device, address, size, file) \
    X(int, device_node, (int device), device) \
    X(moor_status, pointer_props, (uintptr_t address, mr_pointer_props *props), address, props) \
    X(moor_status, host_register, (int device, uintptr_t address, size_t size, bool read_only), \
      device, address, size, read_only) \
    X(moor_status, host_unregister, (int device, uintptr_t address, size_t size), \
      device, address, size) \
    X(moor_status, host_alias, (int device, uintptr_t address, uintptr_t *alias), \
      device, address, alias) \
    X(moor_status, copy, (int device, void *stream, mr_route route, moor_transfer transfer), \
      device, stream, route, transfer) \
    X(moor_status, fill, (int device, void *stream, uintptr_t address, uint8_t byte, size_t size), \
      device, stream, address, byte, size) \
    X(moor_status, copy_many, \
      (int device, void *stream, mr_route route, const moor_transfer *transfers, size_t count), \
      device, stream, route, transfers, count) \
    X(moor_status, gather_load, (int device), device) \
    X(moor_status, gather, \
      (int device, void *stream, uintptr_t table, size_t count, unsigned width), \
      device, stream, table, count, width) \
    X(moor_status, gather_blocks, \
      (int device, void *stream, const mr_block_launch *launch, unsigned width), \
      device, stream, launch, width) \
    X(moor_status, stream_create, (int device, void **stream), device, stream) \
    X(moor_status, stream_destroy, (int device, void *stream), device, stream) \
    X(moor_status, stream_identify, (int device, void *stream, uint64_t *id, uint64_t *capture), \
      device, stream, id, capture) \
    X(bool, stream_capturing, (int device, void *stream), device, stream) \
    X(moor_status, watch_graph, (int device, void *stream, void (*gone)(void *), void *user), \
      device, stream, gone, user) \
    X(moor_status, event_record, (int device, mr_event event, void *stream), \
      device, event, stream) \
    X(moor_status, event_record_device, (int device, mr_event event), device, event) \
    X(moor_status, event_create, (int device, mr_event *event), device, event) \
    X(moor_status, event_destroy, (int device, mr_event event), device, event)
/* clang-format on */

#define UNWRAP(...) __VA_ARGS__
#define FORWARDER(result, op, parameters, ...)                                                     \
    static result meter_##op(mr_backend *backend, UNWRAP parameters)                               \
    {                                                                                              \
        return PASS(backend, op, __VA_ARGS__);                                                     \
    }
COUNTED(FORWARDER)

/* ---- The meter itself ---- */

static void meter_close(mr_backend *backend)
{
    meter *m = meter_of(backend);
    m->inner->ops->close(m->inner);
    mr_range_map_destroy(&m->handles);
    mr_range_map_destroy(&m->mappings);
    mr_meta_free(m);
}

#define ENTRY(result, op, ...) .op = meter_##op,

static const mr_backend_ops metered = {
    .close = meter_close,
    .device_sync = meter_device_sync,
    .device_sync_beside_captures = meter_device_sync_beside_captures,
    .alloc = meter_alloc,
    .free = meter_free,
    .page_create = meter_page_create,
    .ram_page_create = meter_ram_page_create,
    .page_release = meter_page_release,
    .map = meter_map,
    .unmap = meter_unmap,
    .page_import = meter_page_import,
    .stream_sync = meter_stream_sync,
    .stream_wait = meter_stream_wait,
    .event_done = meter_event_done,
    COUNTED(ENTRY) /* and the rest */
};

moor_status meter_open(mr_backend *inner, mr_backend **backend)
{
    meter *m = mr_meta_alloc(sizeof *m);
    if (m == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    m->inner = inner;
    m->ops = metered;
    m->ops.name = inner->ops->name;
    if (inner->ops->event_record_device == NULL)
        m->ops.event_record_device = NULL;
    m->base = *inner;
    m->base.ops = &m->ops;
    *backend = &m->base;
    return MOOR_OK;
}

meter_reading meter_read(const mr_backend *backend)
{
    return ((const meter *)backend)->reading;
}
