/* What stands in for each operation that a backend leaves out. */
#include "backend/backend.h"
#include "base/status.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* ---- Operations with an obvious answer ---- */

static moor_status default_current_device(mr_backend *backend, int *device)
{
    *device = 0;
    return MOOR_OK;
}

static moor_status default_free_memory(mr_backend *backend, int device, size_t *bytes)
{
    *bytes = SIZE_MAX;
    return MOOR_OK;
}

static moor_status default_device_sync_beside_captures(mr_backend *backend, int device)
{
    return backend->ops->device_sync(backend, device);
}

static moor_status default_can_reach(mr_backend *backend, int from, int owner, bool *can)
{
    *can = from == owner;
    return MOOR_OK;
}

/* A device reaches only its own memory, and always does. */
static moor_status default_enable_peer(mr_backend *backend, int from, int owner)
{
    return MOOR_OK;
}

#define default_disable_peer default_enable_peer

static int default_device_node(mr_backend *backend, int device)
{
    return -1;
}

static moor_status default_pointer_props(mr_backend *backend, uintptr_t address,
                                         mr_pointer_props *props)
{
    *props = (mr_pointer_props){0};
    return MOOR_OK;
}

static moor_status default_copy_many(mr_backend *backend, int device, void *stream, mr_route route,
                                     const moor_transfer *transfers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        MR_TRY(backend->ops->copy(backend, device, stream, route, transfers[i]));
    return MOOR_OK;
}

static bool default_stream_capturing(mr_backend *backend, int device, void *stream)
{
    uint64_t id;
    uint64_t capture;
    return backend->ops->stream_identify(backend, device, stream, &id, &capture) != MOOR_OK ||
           capture != 0;
}

static moor_status default_watch_graph(mr_backend *backend, int device, void *stream,
                                       void (*gone)(void *), void *user)
{
    return mr_fail(MOOR_ERR_INVALID, "watch_graph on a stream that is not capturing");
}

/* ---- Operations that are refused: what is lacking, and the parameters ---- */

#define NO_IPC "classic IPC; only a paged pool's blocks can be shared"

/* clang-format off */
#define REFUSED(X) \
    X(reserve, "mappings", int device, size_t size, uintptr_t *address) \
    X(reserve_at, "choice of addresses", int device, uintptr_t address, size_t size) \
    X(unreserve, "mappings", int device, uintptr_t address, size_t size) \
    X(page_create, "mappings", int device, size_t size, mr_page_handle *page) \
    X(ram_page_create, "pages in RAM", int device, size_t size, mr_page_handle *page) \
    X(page_release, "mappings", int device, mr_page_handle page) \
    X(map, "mappings", int device, uintptr_t address, size_t size, mr_page_handle page) \
    X(unmap, "mappings", int device, uintptr_t address, size_t size) \
    X(set_access, "mappings", int device, uintptr_t address, size_t size, uint64_t devices) \
    X(clear_access, "peers", int device, uintptr_t address, size_t size, uint64_t devices) \
    X(page_export, "shared pages", int device, mr_page_handle page, mr_page_file *file) \
    X(page_import, "shared pages", int device, mr_page_file file, size_t size, \
      mr_page_handle *page) \
    X(ipc_export, NO_IPC, int device, uintptr_t address, mr_ipc_handle *handle) \
    X(ipc_open, NO_IPC, int device, const mr_ipc_handle *handle, uintptr_t *address) \
    X(ipc_close, NO_IPC, int device, uintptr_t address) \
    X(dmabuf_export, "dma-buf", int device, uintptr_t address, size_t size, mr_page_file *file) \
    X(gather_load, "gather kernel", int device) \
    X(gather, "gather kernel", int device, void *stream, uintptr_t table, size_t count, \
      unsigned width) \
    X(gather_blocks, "gather kernel", int device, void *stream, const mr_block_launch *launch, \
      unsigned width)
/* clang-format on */

#define REFUSE(operation, lack, ...)                                                               \
    static moor_status default_##operation(mr_backend *backend, __VA_ARGS__)                       \
    {                                                                                              \
        return mr_fail(MOOR_ERR_UNSUPPORTED, "the %s backend has no %s", backend->ops->name,       \
                       lack);                                                                      \
    }
REFUSED(REFUSE)

void mr_backend_add_defaults(mr_backend *backend)
{
    mr_backend_ops *ops = &backend->completed_ops;
    *ops = *backend->ops;
    backend->ops = ops;
    backend->gathers_blocks = ops->gather_blocks != NULL;
#define FILL(operation)                                                                            \
    ops->operation = ops->operation != NULL ? ops->operation : default_##operation
#define FILL_REFUSED(operation, ...) FILL(operation);
    FILL(current_device);
    FILL(free_memory);
    FILL(device_sync_beside_captures);
    FILL(can_reach);
    FILL(enable_peer);
    FILL(disable_peer);
    FILL(device_node);
    FILL(pointer_props);
    FILL(copy_many);
    FILL(stream_capturing);
    FILL(watch_graph);
    REFUSED(FILL_REFUSED)
}
