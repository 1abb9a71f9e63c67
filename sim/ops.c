/* The model as a backend: each operation is hooked, counted and perhaps failed, then done. */
#include "sim/model.h"
#include "sim/stand_in.h"

#include <stdio.h>

const char *mr_sim_op_name(mr_sim_op op)
{
#define NAME(constant, name) #name,
    static const char *const names[] = {MR_SIM_OPERATIONS(NAME)};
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

static moor_status tell_free_memory(mr_sim *sim, int device, size_t *bytes)
{
    *bytes = mr_sim_device_props(sim).capacity - sim->counters.physical[device];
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
    mr_sim_queue *queue;
    MR_TRY(mr_sim_stream_find(sim, device, stream, "watch_graph", &queue));
    return mr_sim_capture_watch(sim, queue, gone, user);
}

static void sim_close(mr_backend *backend)
{
    mr_sim_close((mr_sim *)backend);
}

static bool sim_device_started(mr_backend *backend, int device)
{
    mr_sim *sim = (mr_sim *)backend;
    enter(sim, MR_SIM_OP_DEVICE_STARTED, device);
    bool started = device >= 0 && device < backend->device_count && sim->devices[device].started;
    mr_sim_unlock(sim);
    return started;
}

static int sim_device_node(mr_backend *backend, int device)
{
    mr_sim *sim = (mr_sim *)backend;
    enter(sim, MR_SIM_OP_DEVICE_NODE, device);
    moor_status status = mr_sim_valid_device(sim, device, "device_node");
    mr_sim_unlock(sim);
    return status == MOOR_OK ? sim->options.nodes[device] : -1;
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

/* Defines an operation from its device, its parameters after `backend`, and a call that runs under
 * the lock, with `sim`. */
#define UNWRAP(...) __VA_ARGS__
#define OPERATION(constant, name, device, parameters, call)                                        \
    static moor_status sim_##name(mr_backend *backend, UNWRAP parameters)                          \
    {                                                                                              \
        mr_sim *sim = (mr_sim *)backend;                                                           \
        moor_status status = admit(sim, MR_SIM_OP_##constant, device);                             \
        if (status == MOOR_OK)                                                                     \
            status = (call);                                                                       \
        mr_sim_unlock(sim);                                                                        \
        return status;                                                                             \
    }

/* clang-format off */
OPERATION(DRIVER_VERSION, driver_version, MOOR_NO_DEVICE, (char *text, size_t room),
          tell_version(text, room))
OPERATION(CURRENT_DEVICE, current_device, MOOR_NO_DEVICE, (int *device), tell_device(sim, device))
OPERATION(DEVICE_OPEN, device_open, device, (int device, mr_device_props *props),
          open_device(sim, device, props))
OPERATION(FREE_MEMORY, free_memory, device, (int device, size_t *bytes),
          tell_free_memory(sim, device, bytes))
OPERATION(DEVICE_SYNC, device_sync, device, (int device), sync_device(sim, device))
OPERATION(DEVICE_SYNC_BESIDE_CAPTURES, device_sync_beside_captures, device, (int device),
          sync_beside_captures(sim, device))
OPERATION(CAN_REACH, can_reach, from, (int from, int owner, bool *can),
          ask_reach(sim, from, owner, can))
OPERATION(ENABLE_PEER, enable_peer, from, (int from, int owner), grant_peer(sim, from, owner))
OPERATION(DISABLE_PEER, disable_peer, from, (int from, int owner),
          mr_sim_disable_peer(sim, from, owner))
OPERATION(ALLOC, alloc, device, (int device, mr_memory memory, size_t size, uintptr_t *address),
          mr_sim_alloc(sim, device, memory.kind, size, address))
OPERATION(FREE, free, device, (int device, moor_kind kind, uintptr_t address, size_t size),
          mr_sim_free(sim, device, kind, address, size))
OPERATION(RESERVE, reserve, device, (int device, size_t size, uintptr_t *address),
          mr_sim_reserve(sim, size, address))
OPERATION(RESERVE_AT, reserve_at, device, (int device, uintptr_t address, size_t size),
          mr_sim_reserve_at(sim, address, size))
OPERATION(UNRESERVE, unreserve, device, (int device, uintptr_t address, size_t size),
          mr_sim_unreserve(sim, address, size))
OPERATION(PAGE_CREATE, page_create, device, (int device, size_t size, mr_page_handle *page),
          mr_sim_page_create(sim, device, size, false, page))
OPERATION(RAM_PAGE_CREATE, ram_page_create, device, (int device, size_t size, mr_page_handle *page),
          mr_sim_page_create(sim, device, size, true, page))
OPERATION(PAGE_RELEASE, page_release, device, (int device, mr_page_handle page),
          mr_sim_page_release(sim, page))
OPERATION(MAP, map, device, (int device, uintptr_t address, size_t size, mr_page_handle page),
          mr_sim_map(sim, address, size, page))
OPERATION(UNMAP, unmap, device, (int device, uintptr_t address, size_t size),
          mr_sim_unmap(sim, address, size))
OPERATION(SET_ACCESS, set_access, device,
          (int device, uintptr_t address, size_t size, uint64_t devices),
          mr_sim_set_access(sim, address, size, devices))
OPERATION(CLEAR_ACCESS, clear_access, device,
          (int device, uintptr_t address, size_t size, uint64_t devices),
          mr_sim_clear_access(sim, address, size, devices))
OPERATION(PAGE_EXPORT, page_export, device, (int device, mr_page_handle page, mr_page_file *file),
          mr_sim_page_export(sim, page, file))
OPERATION(PAGE_IMPORT, page_import, device,
          (int device, mr_page_file file, size_t size, mr_page_handle *page),
          ((void)size, mr_sim_page_import(sim, file, page)))
OPERATION(IPC_EXPORT, ipc_export, device, (int device, uintptr_t address, mr_ipc_handle *handle),
          mr_sim_ipc_export(sim, address, handle))
OPERATION(IPC_OPEN, ipc_open, device, (int device, const mr_ipc_handle *handle, uintptr_t *address),
          mr_sim_ipc_open(sim, device, handle, address))
OPERATION(IPC_CLOSE, ipc_close, device, (int device, uintptr_t address),
          mr_sim_ipc_close(sim, address))
OPERATION(DMABUF_EXPORT, dmabuf_export, device,
          (int device, uintptr_t address, size_t size, mr_page_file *file),
          mr_sim_dmabuf_export(sim, device, address, size, file))
OPERATION(POINTER_PROPS, pointer_props, MOOR_NO_DEVICE,
          (uintptr_t address, mr_pointer_props *props), mr_sim_pointer_props(sim, address, props))
OPERATION(HOST_REGISTER, host_register, device,
          (int device, uintptr_t address, size_t size, bool read_only),
          mr_sim_register(sim, device, address, size, read_only, true))
OPERATION(HOST_UNREGISTER, host_unregister, device, (int device, uintptr_t address, size_t size),
          mr_sim_unregister(sim, address, size, true))
OPERATION(HOST_ALIAS, host_alias, device, (int device, uintptr_t address, uintptr_t *alias),
          mr_sim_host_alias(sim, device, address, alias))
OPERATION(COPY, copy, device, (int device, void *stream, mr_route route, moor_transfer transfer),
          mr_sim_copy(sim, device, stream, route, transfer))
OPERATION(FILL, fill, device,
          (int device, void *stream, uintptr_t address, uint8_t byte, size_t size),
          mr_sim_fill(sim, device, stream, address, byte, size))
OPERATION(COPY_MANY, copy_many, device,
          (int device, void *stream, mr_route route, const moor_transfer *transfers, size_t count),
          mr_sim_copy_many(sim, device, stream, route, transfers, count))
OPERATION(GATHER_LOAD, gather_load, device, (int device), mr_sim_gather_load(sim, device))
OPERATION(GATHER, gather, device,
          (int device, void *stream, uintptr_t table, size_t count, unsigned width),
          mr_sim_gather(sim, device, stream, table, count, width))
OPERATION(GATHER_BLOCKS, gather_blocks, device,
          (int device, void *stream, const mr_block_launch *launch, unsigned width),
          mr_sim_gather_blocks(sim, device, stream, launch, width))
OPERATION(STREAM_SYNC, stream_sync, device, (int device, void *stream),
          mr_sim_stream_sync(sim, device, stream))
OPERATION(STREAM_CREATE, stream_create, device, (int device, void **stream),
          mr_sim_stream_open(sim, device, false, true, stream))
OPERATION(STREAM_DESTROY, stream_destroy, device, (int device, void *stream),
          mr_sim_stream_close(sim, device, stream))
OPERATION(STREAM_IDENTIFY, stream_identify, device,
          (int device, void *stream, uint64_t *id, uint64_t *capture),
          mr_sim_stream_identify(sim, device, stream, id, capture))
OPERATION(WATCH_GRAPH, watch_graph, device,
          (int device, void *stream, void (*gone)(void *), void *user),
          watch(sim, device, stream, gone, user))
OPERATION(STREAM_WAIT, stream_wait, device, (int device, void *stream, mr_event event),
          mr_sim_stream_wait(sim, device, stream, event))
OPERATION(EVENT_RECORD, event_record, device, (int device, mr_event event, void *stream),
          mr_sim_event_record(sim, device, event, stream))
OPERATION(EVENT_RECORD_DEVICE, event_record_device, device, (int device, mr_event event),
          mr_sim_event_record_device(sim, device, event))
OPERATION(EVENT_CREATE, event_create, device, (int device, mr_event *event),
          mr_sim_event_create(sim, device, event))
OPERATION(EVENT_DESTROY, event_destroy, device, (int device, mr_event event),
          mr_sim_event_destroy(sim, device, event))
OPERATION(EVENT_DONE, event_done, device,
          (int device, mr_event event, unsigned timeout_ms, bool *done),
          mr_sim_event_done(sim, device, event, timeout_ms != 0, done))
/* clang-format on */

#define ENTRY(constant, name) .name = sim_##name,
const mr_backend_ops mr_sim_ops = {.name = "sim", .close = sim_close, MR_SIM_OPERATIONS(ENTRY)};
