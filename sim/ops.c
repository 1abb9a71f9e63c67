/* The model as a backend: each operation is hooked, counted and perhaps failed, then done. */
#include "sim/model.h"
#include "sim/stand_in.h"

#include <stdio.h>

const char *mr_sim_op_name(mr_sim_op op)
{
    static const char *const names[MR_SIM_OPS] = {
        [MR_SIM_OP_DRIVER_VERSION] = "driver_version",
        [MR_SIM_OP_CURRENT_DEVICE] = "current_device",
        [MR_SIM_OP_DEVICE_OPEN] = "device_open",
        [MR_SIM_OP_DEVICE_STARTED] = "device_started",
        [MR_SIM_OP_DEVICE_SYNC] = "device_sync",
        [MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES] = "device_sync_beside_captures",
        [MR_SIM_OP_CAN_REACH] = "can_reach",
        [MR_SIM_OP_ENABLE_PEER] = "enable_peer",
        [MR_SIM_OP_DISABLE_PEER] = "disable_peer",
        [MR_SIM_OP_ALLOC] = "alloc",
        [MR_SIM_OP_FREE] = "free",
        [MR_SIM_OP_RESERVE] = "reserve",
        [MR_SIM_OP_UNRESERVE] = "unreserve",
        [MR_SIM_OP_PAGE_CREATE] = "page_create",
        [MR_SIM_OP_PAGE_RELEASE] = "page_release",
        [MR_SIM_OP_MAP] = "map",
        [MR_SIM_OP_UNMAP] = "unmap",
        [MR_SIM_OP_SET_ACCESS] = "set_access",
        [MR_SIM_OP_CLEAR_ACCESS] = "clear_access",
        [MR_SIM_OP_PAGE_EXPORT] = "page_export",
        [MR_SIM_OP_PAGE_IMPORT] = "page_import",
        [MR_SIM_OP_IPC_EXPORT] = "ipc_export",
        [MR_SIM_OP_IPC_OPEN] = "ipc_open",
        [MR_SIM_OP_IPC_CLOSE] = "ipc_close",
        [MR_SIM_OP_DMABUF_EXPORT] = "dmabuf_export",
        [MR_SIM_OP_DEVICE_NODE] = "device_node",
        [MR_SIM_OP_POINTER_PROPS] = "pointer_props",
        [MR_SIM_OP_HOST_REGISTER] = "host_register",
        [MR_SIM_OP_HOST_UNREGISTER] = "host_unregister",
        [MR_SIM_OP_HOST_ALIAS] = "host_alias",
        [MR_SIM_OP_COPY] = "copy",
        [MR_SIM_OP_FILL] = "fill",
        [MR_SIM_OP_COPY_MANY] = "copy_many",
        [MR_SIM_OP_GATHER_LOAD] = "gather_load",
        [MR_SIM_OP_GATHER] = "gather",
        [MR_SIM_OP_STREAM_SYNC] = "stream_sync",
        [MR_SIM_OP_STREAM_CREATE] = "stream_create",
        [MR_SIM_OP_STREAM_DESTROY] = "stream_destroy",
        [MR_SIM_OP_STREAM_IDENTIFY] = "stream_identify",
        [MR_SIM_OP_STREAM_CAPTURING] = "stream_capturing",
        [MR_SIM_OP_WATCH_GRAPH] = "watch_graph",
        [MR_SIM_OP_STREAM_WAIT] = "stream_wait",
        [MR_SIM_OP_EVENT_RECORD] = "event_record",
        [MR_SIM_OP_EVENT_RECORD_DEVICE] = "event_record_device",
        [MR_SIM_OP_EVENT_CREATE] = "event_create",
        [MR_SIM_OP_EVENT_DESTROY] = "event_destroy",
        [MR_SIM_OP_EVENT_DONE] = "event_done",
    };
    return (unsigned)op < MR_SIM_OPS ? names[op] : "unknown";
}

/* Takes the lock. */
static void enter(mr_sim *sim, mr_sim_op op, int device)
{
    mr_sim_lock(sim);
    mr_sim_hook *hook = sim->hook;
    if (hook != NULL) {
        void *user = sim->hook_user;
        mr_sim_unlock(sim);
        hook(user, op, device);
        mr_sim_lock(sim);
    }
    sim->counters.calls++;
    sim->counters.calls_of[op]++;
    mr_sim_pass_time(sim);
}

static moor_status fault(mr_sim *sim, mr_sim_op op)
{
    struct mr_sim_fault *nth = &sim->fail_nth;
    moor_status status = MOOR_OK;
    if ((sim->fail_all.ops & MR_SIM_ONLY(op)) != 0)
        status = sim->fail_all.status;
    if ((nth->ops & MR_SIM_ONLY(op)) != 0 && nth->countdown > 0 && --nth->countdown == 0)
        status = nth->status;
    if (status == MOOR_OK)
        return MOOR_OK;
    sim->counters.faults++;
    return mr_fail(status, "sim: %s was made to fail", mr_sim_op_name(op));
}

/* Takes the lock, whatever the result, and says whether the operation may go ahead. */
static moor_status admit(mr_sim *sim, mr_sim_op op, int device)
{
    enter(sim, op, device);
    if (op == MR_SIM_OP_DEVICE_OPEN || op == MR_SIM_OP_CAN_REACH)
        MR_TRY(mr_sim_valid_device(sim, device, mr_sim_op_name(op)));
    else if (op != MR_SIM_OP_POINTER_PROPS && op != MR_SIM_OP_DRIVER_VERSION &&
             op != MR_SIM_OP_CURRENT_DEVICE)
        MR_TRY(mr_sim_opened_device(sim, device, mr_sim_op_name(op)));
    return fault(sim, op);
}

/* The whole body of an operation that takes `backend`. `call` runs under the lock, with `sim`. */
#define OPERATION(op, device, call)                                                                \
    do {                                                                                           \
        mr_sim *sim = (mr_sim *)backend;                                                           \
        moor_status status = admit(sim, op, device);                                               \
        if (status == MOOR_OK)                                                                     \
            status = (call);                                                                       \
        mr_sim_unlock(sim);                                                                        \
        return status;                                                                             \
    } while (0)

static moor_status tell_version(char *text, size_t room)
{
    (void)snprintf(text, room, "%d.%d.%d", MOOR_VERSION_MAJOR, MOOR_VERSION_MINOR,
                   MOOR_VERSION_PATCH);
    return MOOR_OK;
}

static moor_status tell_device(const mr_sim *sim, int *device)
{
    *device = (int)(intptr_t)pthread_getspecific(sim->device_key);
    return MOOR_OK;
}

static moor_status open_device(mr_sim *sim, int device, mr_device_props *props)
{
    sim->counters.opened |= (uint64_t)1 << device;
    sim->devices[device].started = true;
    *props = mr_sim_device_props(sim);
    return MOOR_OK;
}

static moor_status sync_device(mr_sim *sim, int device)
{
    sim->counters.host_waits++;
    return mr_sim_drain(sim, device, "device_sync");
}

static moor_status sync_beside_captures(mr_sim *sim, int device)
{
    sim->counters.host_waits++;
    return mr_sim_await_device(sim, device, "device_sync_beside_captures");
}

static moor_status ask_reach(mr_sim *sim, int from, int owner, bool *can)
{
    MR_TRY(mr_sim_valid_device(sim, owner, "can_reach"));
    *can = mr_sim_reaches(sim, from, owner);
    return MOOR_OK;
}

static moor_status grant_peer(mr_sim *sim, int from, int owner)
{
    MR_TRY(mr_sim_opened_device(sim, owner, "enable_peer"));
    if (!mr_sim_reaches(sim, from, owner))
        return mr_sim_refuse(sim, MR_SIM_RULE, "enable_peer: device %d cannot reach device %d",
                             from, owner);
    sim->devices[owner].peers |= (uint64_t)1 << from;
    return MOOR_OK;
}

static moor_status watch(mr_sim *sim, int device, void *stream, void (*gone)(void *), void *user)
{
    mr_sim_lane *lane;
    MR_TRY(mr_sim_stream_find(sim, device, stream, "watch_graph", &lane));
    return mr_sim_capture_watch(sim, lane, gone, user);
}

static void sim_close(mr_backend *backend)
{
    mr_sim_close((mr_sim *)backend);
}

static moor_status sim_driver_version(mr_backend *backend, char *text, size_t room)
{
    OPERATION(MR_SIM_OP_DRIVER_VERSION, MOOR_NO_DEVICE, tell_version(text, room));
}

static moor_status sim_current_device(mr_backend *backend, int *device)
{
    OPERATION(MR_SIM_OP_CURRENT_DEVICE, MOOR_NO_DEVICE, tell_device(sim, device));
}

static bool sim_device_started(mr_backend *backend, int device)
{
    mr_sim *sim = (mr_sim *)backend;
    enter(sim, MR_SIM_OP_DEVICE_STARTED, device);
    bool started = device >= 0 && device < backend->device_count && sim->devices[device].started;
    mr_sim_unlock(sim);
    return started;
}

static moor_status sim_device_open(mr_backend *backend, int device, mr_device_props *props)
{
    OPERATION(MR_SIM_OP_DEVICE_OPEN, device, open_device(sim, device, props));
}

static moor_status sim_device_sync(mr_backend *backend, int device)
{
    OPERATION(MR_SIM_OP_DEVICE_SYNC, device, sync_device(sim, device));
}

static moor_status sim_device_sync_beside_captures(mr_backend *backend, int device)
{
    OPERATION(MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES, device, sync_beside_captures(sim, device));
}

static moor_status sim_can_reach(mr_backend *backend, int from, int owner, bool *can)
{
    OPERATION(MR_SIM_OP_CAN_REACH, from, ask_reach(sim, from, owner, can));
}

static moor_status sim_enable_peer(mr_backend *backend, int from, int owner)
{
    OPERATION(MR_SIM_OP_ENABLE_PEER, from, grant_peer(sim, from, owner));
}

static moor_status sim_disable_peer(mr_backend *backend, int from, int owner)
{
    OPERATION(MR_SIM_OP_DISABLE_PEER, from, mr_sim_disable_peer(sim, from, owner));
}

static moor_status sim_alloc(mr_backend *backend, int device, mr_memory memory, size_t size,
                             uintptr_t *address)
{
    OPERATION(MR_SIM_OP_ALLOC, device, mr_sim_alloc(sim, device, memory.kind, size, address));
}

static moor_status sim_free(mr_backend *backend, int device, moor_kind kind, uintptr_t address,
                            size_t size)
{
    OPERATION(MR_SIM_OP_FREE, device, mr_sim_free(sim, device, kind, address, size));
}

static moor_status sim_reserve(mr_backend *backend, int device, size_t size, uintptr_t *address)
{
    OPERATION(MR_SIM_OP_RESERVE, device, mr_sim_reserve(sim, size, address));
}

static moor_status sim_unreserve(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    OPERATION(MR_SIM_OP_UNRESERVE, device, mr_sim_unreserve(sim, address, size));
}

static moor_status sim_page_create(mr_backend *backend, int device, size_t size,
                                   mr_page_handle *page)
{
    OPERATION(MR_SIM_OP_PAGE_CREATE, device, mr_sim_page_create(sim, device, size, page));
}

static moor_status sim_page_release(mr_backend *backend, int device, mr_page_handle page)
{
    OPERATION(MR_SIM_OP_PAGE_RELEASE, device, mr_sim_page_release(sim, page));
}

static moor_status sim_map(mr_backend *backend, int device, uintptr_t address, size_t size,
                           mr_page_handle page)
{
    OPERATION(MR_SIM_OP_MAP, device, mr_sim_map(sim, address, size, page));
}

static moor_status sim_unmap(mr_backend *backend, int device, uintptr_t address, size_t size)
{
    OPERATION(MR_SIM_OP_UNMAP, device, mr_sim_unmap(sim, address, size));
}

static moor_status sim_set_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                  uint64_t devices)
{
    OPERATION(MR_SIM_OP_SET_ACCESS, device, mr_sim_set_access(sim, address, size, devices));
}

static moor_status sim_clear_access(mr_backend *backend, int device, uintptr_t address, size_t size,
                                    uint64_t devices)
{
    OPERATION(MR_SIM_OP_CLEAR_ACCESS, device, mr_sim_clear_access(sim, address, size, devices));
}

static moor_status sim_page_export(mr_backend *backend, int device, mr_page_handle page,
                                   mr_page_file *file)
{
    OPERATION(MR_SIM_OP_PAGE_EXPORT, device, mr_sim_page_export(sim, page, file));
}

static moor_status sim_page_import(mr_backend *backend, int device, mr_page_file file, size_t size,
                                   mr_page_handle *page)
{
    (void)size;
    OPERATION(MR_SIM_OP_PAGE_IMPORT, device, mr_sim_page_import(sim, file, page));
}

static moor_status sim_ipc_export(mr_backend *backend, int device, uintptr_t address,
                                  mr_ipc_handle *handle)
{
    OPERATION(MR_SIM_OP_IPC_EXPORT, device, mr_sim_ipc_export(sim, address, handle));
}

static moor_status sim_ipc_open(mr_backend *backend, int device, const mr_ipc_handle *handle,
                                uintptr_t *address)
{
    OPERATION(MR_SIM_OP_IPC_OPEN, device, mr_sim_ipc_open(sim, device, handle, address));
}

static moor_status sim_ipc_close(mr_backend *backend, int device, uintptr_t address)
{
    OPERATION(MR_SIM_OP_IPC_CLOSE, device, mr_sim_ipc_close(sim, address));
}

static moor_status sim_dmabuf_export(mr_backend *backend, int device, uintptr_t address,
                                     size_t size, mr_page_file *file)
{
    OPERATION(MR_SIM_OP_DMABUF_EXPORT, device,
              mr_sim_dmabuf_export(sim, device, address, size, file));
}

static int sim_device_node(mr_backend *backend, int device)
{
    mr_sim *sim = (mr_sim *)backend;
    enter(sim, MR_SIM_OP_DEVICE_NODE, device);
    moor_status status = mr_sim_valid_device(sim, device, "device_node");
    mr_sim_unlock(sim);
    return status == MOOR_OK ? sim->options.nodes[device] : -1;
}

static moor_status sim_pointer_props(mr_backend *backend, uintptr_t address,
                                     mr_pointer_props *props)
{
    OPERATION(MR_SIM_OP_POINTER_PROPS, MOOR_NO_DEVICE, mr_sim_pointer_props(sim, address, props));
}

static moor_status sim_host_register(mr_backend *backend, int device, uintptr_t address,
                                     size_t size, bool read_only)
{
    OPERATION(MR_SIM_OP_HOST_REGISTER, device,
              mr_sim_register(sim, device, address, size, read_only, true));
}

static moor_status sim_host_unregister(mr_backend *backend, int device, uintptr_t address,
                                       size_t size)
{
    OPERATION(MR_SIM_OP_HOST_UNREGISTER, device, mr_sim_unregister(sim, address, size, true));
}

static moor_status sim_host_alias(mr_backend *backend, int device, uintptr_t address,
                                  uintptr_t *alias)
{
    OPERATION(MR_SIM_OP_HOST_ALIAS, device, mr_sim_host_alias(sim, device, address, alias));
}

static moor_status sim_copy(mr_backend *backend, int device, void *stream, mr_route route,
                            moor_transfer transfer)
{
    OPERATION(MR_SIM_OP_COPY, device, mr_sim_copy(sim, device, stream, route, transfer));
}

static moor_status sim_fill(mr_backend *backend, int device, void *stream, uintptr_t address,
                            uint8_t byte, size_t size)
{
    OPERATION(MR_SIM_OP_FILL, device, mr_sim_fill(sim, device, stream, address, byte, size));
}

static moor_status sim_copy_many(mr_backend *backend, int device, void *stream, mr_route route,
                                 const moor_transfer *transfers, size_t count)
{
    OPERATION(MR_SIM_OP_COPY_MANY, device,
              mr_sim_copy_many(sim, device, stream, route, transfers, count));
}

static moor_status sim_gather_load(mr_backend *backend, int device)
{
    OPERATION(MR_SIM_OP_GATHER_LOAD, device, mr_sim_gather_load(sim, device));
}

static moor_status sim_gather(mr_backend *backend, int device, void *stream, uintptr_t table,
                              size_t count, unsigned width)
{
    OPERATION(MR_SIM_OP_GATHER, device, mr_sim_gather(sim, device, stream, table, count, width));
}

static moor_status sim_stream_sync(mr_backend *backend, int device, void *stream)
{
    OPERATION(MR_SIM_OP_STREAM_SYNC, device, mr_sim_stream_sync(sim, device, stream));
}

static moor_status sim_stream_create(mr_backend *backend, int device, void **stream)
{
    OPERATION(MR_SIM_OP_STREAM_CREATE, device,
              mr_sim_stream_open(sim, device, false, true, stream));
}

static moor_status sim_stream_destroy(mr_backend *backend, int device, void *stream)
{
    OPERATION(MR_SIM_OP_STREAM_DESTROY, device, mr_sim_stream_close(sim, device, stream));
}

static moor_status sim_stream_identify(mr_backend *backend, int device, void *stream, uint64_t *id,
                                       uint64_t *capture)
{
    OPERATION(MR_SIM_OP_STREAM_IDENTIFY, device,
              mr_sim_stream_identify(sim, device, stream, id, capture));
}

static bool sim_stream_capturing(mr_backend *backend, int device, void *stream)
{
    mr_sim *sim = (mr_sim *)backend;
    uint64_t id;
    uint64_t capture = 0;
    moor_status status = admit(sim, MR_SIM_OP_STREAM_CAPTURING, device);
    if (status == MOOR_OK)
        status = mr_sim_stream_identify(sim, device, stream, &id, &capture);
    mr_sim_unlock(sim);
    return status != MOOR_OK || capture != 0;
}

static moor_status sim_watch_graph(mr_backend *backend, int device, void *stream,
                                   void (*gone)(void *), void *user)
{
    OPERATION(MR_SIM_OP_WATCH_GRAPH, device, watch(sim, device, stream, gone, user));
}

static moor_status sim_stream_wait(mr_backend *backend, int device, void *stream, mr_event event)
{
    OPERATION(MR_SIM_OP_STREAM_WAIT, device, mr_sim_stream_wait(sim, device, stream, event));
}

static moor_status sim_event_record(mr_backend *backend, int device, mr_event event, void *stream)
{
    OPERATION(MR_SIM_OP_EVENT_RECORD, device, mr_sim_event_record(sim, device, event, stream));
}

static moor_status sim_event_record_device(mr_backend *backend, int device, mr_event event)
{
    OPERATION(MR_SIM_OP_EVENT_RECORD_DEVICE, device,
              mr_sim_event_record_device(sim, device, event));
}

static moor_status sim_event_create(mr_backend *backend, int device, mr_event *event)
{
    OPERATION(MR_SIM_OP_EVENT_CREATE, device, mr_sim_event_create(sim, device, event));
}

static moor_status sim_event_destroy(mr_backend *backend, int device, mr_event event)
{
    OPERATION(MR_SIM_OP_EVENT_DESTROY, device, mr_sim_event_destroy(sim, device, event));
}

static moor_status sim_event_done(mr_backend *backend, int device, mr_event event,
                                  unsigned timeout_ms, bool *done)
{
    OPERATION(MR_SIM_OP_EVENT_DONE, device,
              mr_sim_event_done(sim, device, event, timeout_ms != 0, done));
}

const mr_backend_ops mr_sim_ops = {
    .name = "sim",
    .close = sim_close,
    .driver_version = sim_driver_version,
    .current_device = sim_current_device,
    .device_open = sim_device_open,
    .device_started = sim_device_started,
    .device_sync = sim_device_sync,
    .device_sync_beside_captures = sim_device_sync_beside_captures,
    .can_reach = sim_can_reach,
    .enable_peer = sim_enable_peer,
    .disable_peer = sim_disable_peer,
    .alloc = sim_alloc,
    .free = sim_free,
    .reserve = sim_reserve,
    .unreserve = sim_unreserve,
    .page_create = sim_page_create,
    .page_release = sim_page_release,
    .map = sim_map,
    .unmap = sim_unmap,
    .set_access = sim_set_access,
    .clear_access = sim_clear_access,
    .page_export = sim_page_export,
    .page_import = sim_page_import,
    .ipc_export = sim_ipc_export,
    .ipc_open = sim_ipc_open,
    .ipc_close = sim_ipc_close,
    .dmabuf_export = sim_dmabuf_export,
    .device_node = sim_device_node,
    .pointer_props = sim_pointer_props,
    .host_register = sim_host_register,
    .host_unregister = sim_host_unregister,
    .host_alias = sim_host_alias,
    .copy = sim_copy,
    .fill = sim_fill,
    .copy_many = sim_copy_many,
    .gather_load = sim_gather_load,
    .gather = sim_gather,
    .stream_sync = sim_stream_sync,
    .stream_create = sim_stream_create,
    .stream_destroy = sim_stream_destroy,
    .stream_identify = sim_stream_identify,
    .stream_capturing = sim_stream_capturing,
    .watch_graph = sim_watch_graph,
    .stream_wait = sim_stream_wait,
    .event_record = sim_event_record,
    .event_record_device = sim_event_record_device,
    .event_create = sim_event_create,
    .event_destroy = sim_event_destroy,
    .event_done = sim_event_done,
};
