#include "backend/host/host.h"

#include "backend/host/ram.h"
#include "base/meta.h"
#include "base/status.h"
#include "base/util.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

/* With one device and no queued work, most operations have no use for most of their arguments. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

typedef struct host {
    mr_backend backend;
    mr_ram ram;
} host;

static mr_ram *ram_of(mr_backend *backend)
{
    return &((host *)backend)->ram;
}

/* Streams and events have no state. Their handles are unique in the process, and aligned like
 * pointers; a stream's is also its id. */
static uintptr_t new_handle(void)
{
    static atomic_uintptr_t count;
    return (atomic_fetch_add_explicit(&count, 1, memory_order_relaxed) + 1) * 4096;
}

static void host_close(mr_backend *backend)
{
    mr_ram_destroy(ram_of(backend));
    mr_meta_free(backend);
}

/* The kernel is all the driver there is. */
static moor_status host_driver_version(mr_backend *backend, char *text, size_t room)
{
    struct utsname system;
    if (uname(&system) != 0)
        return mr_fail(MOOR_ERR_DRIVER, "host: uname failed");
    (void)snprintf(text, room, "%s", system.release);
    return MOOR_OK;
}

static moor_status host_device_open(mr_backend *backend, int device, mr_device_props *props)
{
    *props = ram_of(backend)->props;
    return MOOR_OK;
}

static bool host_device_started(mr_backend *backend, int device)
{
    return false;
}

static moor_status host_device_sync(mr_backend *backend, int device)
{
    return MOOR_OK;
}

static moor_status host_alloc(mr_backend *backend, int device, mr_memory memory, size_t size,
                              uintptr_t *address)
{
    return mr_ram_alloc(ram_of(backend), size, address);
}

static moor_status host_free(mr_backend *backend, int device, moor_kind kind, uintptr_t address,
                             size_t size)
{
    return mr_ram_free(ram_of(backend), address, size);
}

static moor_status host_reserve(mr_backend *backend, int device, size_t size, uintptr_t *address)
{
    return mr_ram_reserve(size, address);
}

static moor_status host_unreserve(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    return mr_ram_unreserve(address, size);
}

static moor_status host_page_create(mr_backend *backend, int device, size_t size,
                                    mr_page_handle *page)
{
    return mr_ram_page_create(ram_of(backend), size, page);
}

static moor_status host_page_release(mr_backend *backend, int device, mr_page_handle page)
{
    return mr_ram_page_release(ram_of(backend), page);
}

static moor_status host_map(mr_backend *backend, int device, uintptr_t address, size_t size,
                            mr_page_handle page)
{
    return mr_ram_map(ram_of(backend), address, size, page);
}

static moor_status host_unmap(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    return mr_ram_unmap(ram_of(backend), address, size);
}

static moor_status host_set_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                   uint64_t devices)
{
    return mr_ram_set_access(address, size);
}

static moor_status host_page_export(mr_backend *backend, int device, mr_page_handle page,
                                    mr_page_file *file)
{
    return mr_ram_page_export(ram_of(backend), page, file);
}

static moor_status host_page_import(mr_backend *backend, int device, mr_page_file file, size_t size,
                                    mr_page_handle *page)
{
    return mr_ram_page_import(ram_of(backend), file, size, page);
}

/* The CPU reaches all memory where it is, so nothing is locked and there is nothing to record. */
static moor_status host_register(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 bool read_only)
{
    return MOOR_OK;
}

static moor_status host_unregister(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    return MOOR_OK;
}

static moor_status host_alias(mr_backend *backend, int device, uintptr_t address, uintptr_t *alias)
{
    *alias = address;
    return MOOR_OK;
}

static moor_status host_copy(mr_backend *backend, int device, void *stream, mr_route route,
                             moor_transfer transfer)
{
    if (transfer.size != 0)
        memcpy(transfer.to, transfer.from, transfer.size);
    return MOOR_OK;
}

static moor_status host_fill(mr_backend *backend, int device, void *stream, uintptr_t address,
                             uint8_t byte, size_t size)
{
    if (size != 0)
        memset((void *)address, byte, size);
    return MOOR_OK;
}

static moor_status host_gather_load(mr_backend *backend, int device)
{
    return MOOR_OK;
}

static moor_status host_gather(mr_backend *backend, int device, void *stream, uintptr_t table,
                               size_t count, unsigned width)
{
    return backend->ops->copy_many(backend, device, stream, (mr_route){0},
                                   (const moor_transfer *)table, count);
}

static moor_status host_stream_sync(mr_backend *backend, int device, void *stream)
{
    return MOOR_OK;
}

static moor_status host_stream_create(mr_backend *backend, int device, void **stream)
{
    *stream = (void *)new_handle();
    return MOOR_OK;
}

static moor_status host_stream_destroy(mr_backend *backend, int device, void *stream)
{
    return MOOR_OK;
}

static moor_status host_stream_identify(mr_backend *backend, int device, void *stream, uint64_t *id,
                                        uint64_t *capture)
{
    static _Thread_local uintptr_t thread_stream;
    if (stream == MR_NATIVE_PER_THREAD) {
        if (thread_stream == 0)
            thread_stream = new_handle();
        *id = thread_stream;
    } else {
        *id = (uintptr_t)(stream != NULL ? stream : MR_NATIVE_LEGACY);
    }
    *capture = 0;
    return MOOR_OK;
}

static moor_status host_stream_wait(mr_backend *backend, int device, void *stream, mr_event event)
{
    return MOOR_OK;
}

static moor_status host_event_record(mr_backend *backend, int device, mr_event event, void *stream)
{
    return MOOR_OK;
}

static moor_status host_event_record_device(mr_backend *backend, int device, mr_event event)
{
    return MOOR_OK;
}

static moor_status host_event_create(mr_backend *backend, int device, mr_event *event)
{
    *event = (mr_event)new_handle();
    return MOOR_OK;
}

static moor_status host_event_destroy(mr_backend *backend, int device, mr_event event)
{
    return MOOR_OK;
}

static moor_status host_event_done(mr_backend *backend, int device, mr_event event,
                                   unsigned timeout_ms, bool *done)
{
    *done = true;
    return MOOR_OK;
}

static const mr_backend_ops ops = {
    .name = "host",
    .close = host_close,
    .driver_version = host_driver_version,
    .device_open = host_device_open,
    .device_started = host_device_started,
    .device_sync = host_device_sync,
    .alloc = host_alloc,
    .free = host_free,
    .reserve = host_reserve,
    .unreserve = host_unreserve,
    .page_create = host_page_create,
    .page_release = host_page_release,
    .map = host_map,
    .unmap = host_unmap,
    .set_access = host_set_access,
    .page_export = host_page_export,
    .page_import = host_page_import,
    .host_register = host_register,
    .host_unregister = host_unregister,
    .host_alias = host_alias,
    .copy = host_copy,
    .fill = host_fill,
    .gather_load = host_gather_load,
    .gather = host_gather,
    .stream_sync = host_stream_sync,
    .stream_create = host_stream_create,
    .stream_destroy = host_stream_destroy,
    .stream_identify = host_stream_identify,
    .stream_wait = host_stream_wait,
    .event_record = host_event_record,
    .event_record_device = host_event_record_device,
    .event_create = host_event_create,
    .event_destroy = host_event_destroy,
    .event_done = host_event_done,
};

moor_status mr_host_open(mr_backend **backend)
{
    host *fresh = mr_meta_alloc(sizeof *fresh);
    if (fresh == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    /* Plain RAM keeps the promises of every kind. */
    fresh->backend = (mr_backend){
        &ops, 1, .driver = &ops, .pin_unit = 1, .kinds = MR_ALL_KINDS, .never_captures = true};
    mr_ram_init(&fresh->ram);
    fresh->backend.shares[0] = MR_SHARES_PAGES;
    *backend = &fresh->backend;
    return MOOR_OK;
}
