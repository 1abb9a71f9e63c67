/* What an application does to the model, beside the library. */
#include "sim/model.h"

static void enter(mr_sim *sim)
{
    mr_sim_lock(sim);
    mr_sim_pass_time(sim);
}

/* Watchers are told here and not in backend operations, where the library may hold the very lock
 * that a watcher takes. A driver tells them from a thread of its own. */
static moor_status leave(mr_sim *sim, moor_status status)
{
    mr_sim_graph *dead = mr_sim_graphs_reap(sim);
    mr_sim_unlock(sim);
    mr_sim_graphs_finish(dead);
    return status;
}

/* For work that a capture cannot hold. */
static moor_status find_ready(mr_sim *sim, int device, void *stream, const char *call,
                              mr_sim_queue **queue)
{
    MR_TRY(mr_sim_stream_find(sim, device, stream, call, queue));
    MR_TRY(mr_sim_disturb_queue(sim, *queue, call));
    mr_sim_stream_prepare(sim, *queue);
    return MOOR_OK;
}

/* ---- Streams ---- */

moor_status mr_sim_stream_create(mr_sim *sim, int device, void **stream)
{
    enter(sim);
    return leave(sim, mr_sim_stream_open(sim, device, false, false, stream));
}

moor_status mr_sim_stream_create_blocking(mr_sim *sim, int device, void **stream)
{
    enter(sim);
    return leave(sim, mr_sim_stream_open(sim, device, true, false, stream));
}

moor_status mr_sim_stream_destroy(mr_sim *sim, int device, void *stream)
{
    enter(sim);
    return leave(sim, mr_sim_stream_close(sim, device, stream));
}

/* ---- Accesses ---- */

static moor_status launch(mr_sim *sim, int device, void *stream, mr_sim_access access)
{
    mr_sim_queue *queue;
    MR_TRY(mr_sim_stream_find(sim, device, stream, "a kernel", &queue));
    if (queue->capture != NULL)
        return mr_sim_capture_access(sim, queue, &access);
    MR_TRY(mr_sim_disturb_queue(sim, queue, "a kernel on the legacy stream"));
    mr_sim_stream_prepare(sim, queue);
    mr_sim_enqueue_access(sim, queue, &access);
    return MOOR_OK;
}

moor_status mr_sim_write(mr_sim *sim, int device, void *stream, uintptr_t address, size_t size,
                         uint64_t tag)
{
    enter(sim);
    return leave(sim,
                 launch(sim, device, stream, (mr_sim_access){address, size, tag, .write = true}));
}

moor_status mr_sim_check(mr_sim *sim, int device, void *stream, uintptr_t address, size_t size,
                         uint64_t tag)
{
    enter(sim);
    return leave(sim,
                 launch(sim, device, stream, (mr_sim_access){address, size, tag, .write = false}));
}

static void host_access(mr_sim *sim, mr_sim_access access)
{
    enter(sim);
    if (mr_sim_access_queued(sim, NULL, &access))
        mr_sim_access_runs(sim, NULL, &access);
    (void)leave(sim, MOOR_OK);
}

void mr_sim_host_write(mr_sim *sim, uintptr_t address, size_t size, uint64_t tag)
{
    host_access(sim, (mr_sim_access){address, size, tag, .write = true});
}

void mr_sim_host_check(mr_sim *sim, uintptr_t address, size_t size, uint64_t tag)
{
    host_access(sim, (mr_sim_access){address, size, tag, .write = false});
}

/* ---- Another library's registrations ---- */

static moor_status register_foreign(mr_sim *sim, int device, uintptr_t address, size_t size,
                                    uintptr_t *alias)
{
    MR_TRY(mr_sim_valid_device(sim, device, "host_register"));
    MR_TRY(mr_sim_register(sim, device, address, size, false, false));
    sim->devices[device].started = true;
    return alias != NULL ? mr_sim_host_alias(sim, device, address, alias) : MOOR_OK;
}

moor_status mr_sim_foreign_register(mr_sim *sim, int device, uintptr_t address, size_t size,
                                    uintptr_t *alias)
{
    enter(sim);
    return leave(sim, register_foreign(sim, device, address, size, alias));
}

moor_status mr_sim_foreign_unregister(mr_sim *sim, uintptr_t address, size_t size)
{
    enter(sim);
    return leave(sim, mr_sim_unregister(sim, address, size, false));
}

/* ---- Stalls and waits ---- */

moor_status mr_sim_stall(mr_sim *sim, int device, void *stream)
{
    mr_sim_queue *queue;
    enter(sim);
    moor_status status = find_ready(sim, device, stream, "stall", &queue);
    if (status == MOOR_OK)
        mr_sim_enqueue_stall(sim, queue);
    return leave(sim, status);
}

moor_status mr_sim_resume(mr_sim *sim, int device, void *stream)
{
    mr_sim_queue *queue;
    enter(sim);
    moor_status status = mr_sim_stream_find(sim, device, stream, "resume", &queue);
    if (status == MOOR_OK)
        queue->resumed = queue->queued;
    return leave(sim, status);
}

void mr_sim_resume_all(mr_sim *sim)
{
    enter(sim);
    for (size_t i = 0; i < sim->queues.count; i++) {
        mr_sim_queue *queue = sim->queues.items[i];
        queue->resumed = queue->queued;
    }
    (void)leave(sim, MOOR_OK);
}

static moor_status wait_for(mr_sim *sim, int device, void *stream, int other_device, void *other)
{
    mr_sim_queue *waiter;
    mr_sim_queue *awaited;
    MR_TRY(mr_sim_stream_find(sim, device, stream, "wait", &waiter));
    MR_TRY(mr_sim_stream_find(sim, other_device, other, "wait", &awaited));
    if (waiter->capture != NULL || awaited->capture != NULL)
        return mr_sim_capture_wait(sim, waiter, awaited);
    MR_TRY(find_ready(sim, other_device, other, "wait", &awaited));
    MR_TRY(find_ready(sim, device, stream, "wait", &waiter));
    mr_sim_enqueue_wait(sim, waiter, &awaited->clock);
    return MOOR_OK;
}

moor_status mr_sim_wait(mr_sim *sim, int device, void *stream, int other_device, void *other)
{
    enter(sim);
    return leave(sim, wait_for(sim, device, stream, other_device, other));
}

moor_status mr_sim_rendezvous(mr_sim *sim, int device, void *stream, uint64_t key)
{
    mr_sim_queue *queue;
    enter(sim);
    moor_status status = find_ready(sim, device, stream, "rendezvous", &queue);
    if (status == MOOR_OK)
        mr_sim_enqueue_meeting(sim, queue, key);
    return leave(sim, status);
}

moor_status mr_sim_sync(mr_sim *sim, int device, void *stream)
{
    mr_sim_queue *queue;
    enter(sim);
    moor_status status = find_ready(sim, device, stream, "sync", &queue);
    if (status == MOOR_OK)
        status = mr_sim_block_on(sim, &queue->clock, "sync");
    return leave(sim, status);
}

moor_status mr_sim_sync_all(mr_sim *sim)
{
    enter(sim);
    return leave(sim, mr_sim_drain(sim, MR_SIM_ALL_DEVICES, "sync_all"));
}

/* ---- Graphs ---- */

moor_status mr_sim_capture_begin(mr_sim *sim, int device, void *stream)
{
    mr_sim_queue *queue;
    enter(sim);
    moor_status status = mr_sim_stream_find(sim, device, stream, "capture_begin", &queue);
    if (status == MOOR_OK)
        status = mr_sim_capture_open(sim, queue);
    return leave(sim, status);
}

moor_status mr_sim_capture_end(mr_sim *sim, int device, void *stream, mr_sim_graph **graph)
{
    mr_sim_queue *queue;
    enter(sim);
    moor_status status = mr_sim_stream_find(sim, device, stream, "capture_end", &queue);
    if (status == MOOR_OK)
        status = mr_sim_capture_close(sim, queue, graph);
    return leave(sim, status);
}

moor_status mr_sim_graph_launch(mr_sim *sim, mr_sim_graph *graph, int device, void *stream)
{
    mr_sim_queue *queue;
    enter(sim);
    moor_status status = find_ready(sim, device, stream, "graph_launch", &queue);
    if (status == MOOR_OK)
        mr_sim_graph_run(sim, graph, queue);
    return leave(sim, status);
}

void mr_sim_graph_destroy(mr_sim *sim, mr_sim_graph *graph)
{
    enter(sim);
    mr_sim_graph_drop(sim, graph);
    (void)leave(sim, MOOR_OK);
}
