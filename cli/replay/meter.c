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
    meter_of(backend)->reading.calls++;
    meter_of(backend)->reading.host_waits++;
    return mr_backend_sync_beside_captures(inner_of(backend), device);
}

static moor_status meter_stream_sync(mr_backend *backend, int device, void *stream)
{
    meter_of(backend)->reading.host_waits++;
    return PASS(backend, stream_sync, device, stream);
}

static moor_status meter_event_done(mr_backend *backend, int device, mr_event event,
                                    unsigned patience_ms, bool *done)
{
    meter_of(backend)->reading.host_waits += patience_ms != 0;
    return PASS(backend, event_done, device, event, patience_ms, done);
}

static moor_status meter_stream_wait(mr_backend *backend, int device, void *stream, mr_event event)
{
    moor_status status = PASS(backend, stream_wait, device, stream, event);
    meter_of(backend)->reading.stream_waits += status == MOOR_OK;
    return status;
}

/* ---- Operations that are only counted ---- */

static moor_status meter_driver_version(mr_backend *backend, char *text, size_t room)
{
    return PASS(backend, driver_version, text, room);
}

static moor_status meter_current_device(mr_backend *backend, int *device)
{
    return PASS(backend, current_device, device);
}

static moor_status meter_device_open(mr_backend *backend, int device, mr_device_facts *facts)
{
    return PASS(backend, device_open, device, facts);
}

static bool meter_device_started(mr_backend *backend, int device)
{
    return PASS(backend, device_started, device);
}

static moor_status meter_can_reach(mr_backend *backend, int from, int owner, bool *can)
{
    return PASS(backend, can_reach, from, owner, can);
}

static moor_status meter_enable_peer(mr_backend *backend, int from, int owner)
{
    return PASS(backend, enable_peer, from, owner);
}

static moor_status meter_disable_peer(mr_backend *backend, int from, int owner)
{
    return PASS(backend, disable_peer, from, owner);
}

static moor_status meter_reserve(mr_backend *backend, int device, size_t size, uintptr_t *address)
{
    return PASS(backend, reserve, device, size, address);
}

static moor_status meter_unreserve(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    return PASS(backend, unreserve, device, address, size);
}

static moor_status meter_set_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                    uint64_t devices)
{
    return PASS(backend, set_access, device, address, size, devices);
}

static moor_status meter_clear_access(mr_backend *backend, int device, uintptr_t address,
                                      size_t size, uint64_t devices)
{
    return PASS(backend, clear_access, device, address, size, devices);
}

static moor_status meter_page_export(mr_backend *backend, int device, mr_page_handle page,
                                     mr_page_file *file)
{
    return PASS(backend, page_export, device, page, file);
}

static moor_status meter_ipc_export(mr_backend *backend, int device, uintptr_t address,
                                    mr_ipc_handle *handle)
{
    return PASS(backend, ipc_export, device, address, handle);
}

static moor_status meter_ipc_open(mr_backend *backend, int device, const mr_ipc_handle *handle,
                                  uintptr_t *address)
{
    return PASS(backend, ipc_open, device, handle, address);
}

static moor_status meter_ipc_close(mr_backend *backend, int device, uintptr_t address)
{
    return PASS(backend, ipc_close, device, address);
}

static moor_status meter_dmabuf_export(mr_backend *backend, int device, uintptr_t address,
                                       size_t size, mr_page_file *file)
{
    return PASS(backend, dmabuf_export, device, address, size, file);
}

static int meter_device_node(mr_backend *backend, int device)
{
    return PASS(backend, device_node, device);
}

static moor_status meter_pointer_facts(mr_backend *backend, uintptr_t address,
                                       mr_pointer_facts *facts)
{
    return PASS(backend, pointer_facts, address, facts);
}

static moor_status meter_host_register(mr_backend *backend, int device, uintptr_t address,
                                       size_t size, bool read_only)
{
    return PASS(backend, host_register, device, address, size, read_only);
}

static moor_status meter_host_unregister(mr_backend *backend, int device, uintptr_t address,
                                         size_t size)
{
    return PASS(backend, host_unregister, device, address, size);
}

static moor_status meter_host_alias(mr_backend *backend, int device, uintptr_t address,
                                    uintptr_t *alias)
{
    return PASS(backend, host_alias, device, address, alias);
}

static moor_status meter_copy(mr_backend *backend, int device, void *stream, mr_route route,
                              moor_transfer transfer)
{
    return PASS(backend, copy, device, stream, route, transfer);
}

static moor_status meter_fill(mr_backend *backend, int device, void *stream, uintptr_t address,
                              uint8_t byte, size_t size)
{
    return PASS(backend, fill, device, stream, address, byte, size);
}

static moor_status meter_copy_many(mr_backend *backend, int device, void *stream, mr_route route,
                                   const moor_transfer *transfers, size_t count)
{
    return PASS(backend, copy_many, device, stream, route, transfers, count);
}

static moor_status meter_gather_load(mr_backend *backend, int device)
{
    return PASS(backend, gather_load, device);
}

static moor_status meter_gather(mr_backend *backend, int device, void *stream, uintptr_t table,
                                size_t count, unsigned width)
{
    return PASS(backend, gather, device, stream, table, count, width);
}

static moor_status meter_stream_create(mr_backend *backend, int device, void **stream)
{
    return PASS(backend, stream_create, device, stream);
}

static moor_status meter_stream_destroy(mr_backend *backend, int device, void *stream)
{
    return PASS(backend, stream_destroy, device, stream);
}

static moor_status meter_stream_identify(mr_backend *backend, int device, void *stream,
                                         uint64_t *id, uint64_t *capture)
{
    return PASS(backend, stream_identify, device, stream, id, capture);
}

static bool meter_stream_capturing(mr_backend *backend, int device, void *stream)
{
    meter_of(backend)->reading.calls++;
    return mr_backend_capturing(inner_of(backend), device, stream);
}

static moor_status meter_watch_graph(mr_backend *backend, int device, void *stream,
                                     void (*gone)(void *), void *user)
{
    return PASS(backend, watch_graph, device, stream, gone, user);
}

static moor_status meter_event_record(mr_backend *backend, int device, mr_event event, void *stream)
{
    return PASS(backend, event_record, device, event, stream);
}

static moor_status meter_event_record_device(mr_backend *backend, int device, mr_event event)
{
    return PASS(backend, event_record_device, device, event);
}

static moor_status meter_event_create(mr_backend *backend, int device, mr_event *event)
{
    return PASS(backend, event_create, device, event);
}

static moor_status meter_event_destroy(mr_backend *backend, int device, mr_event event)
{
    return PASS(backend, event_destroy, device, event);
}

/* ---- The meter itself ---- */

static void meter_close(mr_backend *backend)
{
    meter *m = meter_of(backend);
    m->inner->ops->close(m->inner);
    mr_range_map_destroy(&m->handles);
    mr_range_map_destroy(&m->mappings);
    mr_meta_free(m);
}

static const mr_backend_ops metered = {
    .close = meter_close,
    .driver_version = meter_driver_version,
    .current_device = meter_current_device,
    .device_open = meter_device_open,
    .device_started = meter_device_started,
    .device_sync = meter_device_sync,
    .device_sync_beside_captures = meter_device_sync_beside_captures,
    .can_reach = meter_can_reach,
    .enable_peer = meter_enable_peer,
    .disable_peer = meter_disable_peer,
    .alloc = meter_alloc,
    .free = meter_free,
    .reserve = meter_reserve,
    .unreserve = meter_unreserve,
    .page_create = meter_page_create,
    .page_release = meter_page_release,
    .map = meter_map,
    .unmap = meter_unmap,
    .set_access = meter_set_access,
    .clear_access = meter_clear_access,
    .page_export = meter_page_export,
    .page_import = meter_page_import,
    .ipc_export = meter_ipc_export,
    .ipc_open = meter_ipc_open,
    .ipc_close = meter_ipc_close,
    .dmabuf_export = meter_dmabuf_export,
    .device_node = meter_device_node,
    .pointer_facts = meter_pointer_facts,
    .host_register = meter_host_register,
    .host_unregister = meter_host_unregister,
    .host_alias = meter_host_alias,
    .copy = meter_copy,
    .fill = meter_fill,
    .copy_many = meter_copy_many,
    .gather_load = meter_gather_load,
    .gather = meter_gather,
    .stream_sync = meter_stream_sync,
    .stream_create = meter_stream_create,
    .stream_destroy = meter_stream_destroy,
    .stream_identify = meter_stream_identify,
    .stream_capturing = meter_stream_capturing,
    .watch_graph = meter_watch_graph,
    .stream_wait = meter_stream_wait,
    .event_record = meter_event_record,
    .event_record_device = meter_event_record_device,
    .event_create = meter_event_create,
    .event_destroy = meter_event_destroy,
    .event_done = meter_event_done,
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
