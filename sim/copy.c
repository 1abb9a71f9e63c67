/* Copies, fills and gathers: what the driver accepts, and when it waits. */
#include "sim/region.h"

static moor_status find_queue(mr_sim *sim, int device, void *stream, const char *call,
                              mr_sim_queue **queue)
{
    MR_TRY(mr_sim_stream_find(sim, device, stream, call, queue));
    if ((*queue)->capture == NULL && mr_sim_capture_near(sim, *queue) != NULL)
        return mr_fail(MOOR_ERR_BUSY, "sim: %s would disturb a graph capture", call);
    return MOOR_OK;
}

static moor_status submit(mr_sim *sim, mr_sim_queue *queue, const mr_sim_move *move)
{
    if (move->count == 0)
        return MOOR_OK;
    if (queue->capture != NULL)
        return mr_sim_capture_move(sim, queue, move);
    mr_sim_stream_prepare(sim, queue);
    mr_sim_enqueue_move(sim, queue, move);
    return MOOR_OK;
}

/* ---- What the driver checks ---- */

/* The driver goes by the first byte, and wants the rest in the same registration, allocation or
 * reservation. */
static moor_status side_of(mr_sim *sim, const void *pointer, size_t size, bool on_device,
                           mr_pointer_props *props)
{
    uintptr_t address = (uintptr_t)pointer;
    (void)mr_sim_pointer_props(sim, address, props);
    bool for_devices = props->type == MR_MEMORY_DEVICE || props->type == MR_MEMORY_MANAGED;
    if (on_device ? !for_devices : for_devices || address == 0 || address >= MR_SIM_ADDRESS_LOW)
        return mr_sim_refuse(sim, MR_SIM_RULE, "a copy or fill takes %p for %s memory", pointer,
                             on_device ? "device" : "host");
    if (props->type != MR_MEMORY_PAGEABLE && size > props->base + props->size - address)
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "a copy or fill of %zu bytes at %p passes the end of its %s", size,
                             pointer, on_device ? "allocation" : "registration");
    return MOOR_OK;
}

static moor_status valid_transfer(mr_sim *sim, mr_route route, moor_transfer transfer,
                                  bool *pageable)
{
    mr_pointer_props to;
    mr_pointer_props from;
    *pageable = false;
    if (transfer.size == 0)
        return MOOR_OK;
    MR_TRY(side_of(sim, transfer.to, transfer.size, route.direction != MR_TO_HOST, &to));
    MR_TRY(side_of(sim, transfer.from, transfer.size, route.direction != MR_TO_DEVICE, &from));
    *pageable = to.type == MR_MEMORY_PAGEABLE || from.type == MR_MEMORY_PAGEABLE;
    if (route.direction != MR_DEVICE_TO_DEVICE)
        return MOOR_OK;
    if ((to.type == MR_MEMORY_DEVICE && to.device != route.to_device) ||
        (from.type == MR_MEMORY_DEVICE && from.device != route.from_device))
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "a copy from device %d to device %d is routed from %d to %d",
                             from.device, to.device, route.from_device, route.to_device);
    return MOOR_OK;
}

static mr_sim_move copy_of(mr_route route, const moor_transfer *transfers, size_t count)
{
    return (mr_sim_move){
        .kind = MR_SIM_COPY,
        .reach = route.direction == MR_DEVICE_TO_DEVICE ? MR_SIM_AS_OWNER : MR_SIM_ANY_HOST_MEMORY,
        .transfers = (moor_transfer *)transfers,
        .count = count,
    };
}

/* ---- The operations ---- */

static moor_status copy_pageable(mr_sim *sim, mr_sim_queue *queue, mr_sim_move move, bool to_host)
{
    MR_TRY(mr_sim_disturb_queue(sim, queue, "a copy of pageable memory"));
    move.kind = to_host ? MR_SIM_TO_PAGEABLE : MR_SIM_FROM_PAGEABLE;
    sim->counters.driver_waits++;
    MR_TRY(submit(sim, queue, &move));
    if (!to_host)
        return MOOR_OK;
    moor_status status = mr_sim_block_on(sim, &queue->clock, "a copy to pageable memory");
    /* The caller's memory may be gone by the time the stall ends. */
    if (status != MOOR_OK)
        mr_sim_cancel_last_move(queue);
    return status;
}

moor_status mr_sim_copy(mr_sim *sim, int device, void *stream, mr_route route,
                        moor_transfer transfer)
{
    mr_sim_queue *queue;
    bool pageable;
    MR_TRY(find_queue(sim, device, stream, "copy", &queue));
    MR_TRY(valid_transfer(sim, route, transfer, &pageable));
    mr_sim_move move = copy_of(route, &transfer, 1);
    return pageable ? copy_pageable(sim, queue, move, route.direction == MR_TO_HOST)
                    : submit(sim, queue, &move);
}

moor_status mr_sim_copy_many(mr_sim *sim, int device, void *stream, mr_route route,
                             const moor_transfer *transfers, size_t count)
{
    mr_sim_queue *queue;
    MR_TRY(find_queue(sim, device, stream, "copy_many", &queue));
    for (size_t i = 0; i < count; i++) {
        bool pageable;
        MR_TRY(valid_transfer(sim, route, transfers[i], &pageable));
        if (pageable)
            return mr_sim_refuse(sim, MR_SIM_RULE, "copy_many: transfer %zu is pageable", i);
    }
    mr_sim_move move = copy_of(route, transfers, count);
    return submit(sim, queue, &move);
}

moor_status mr_sim_fill(mr_sim *sim, int device, void *stream, uintptr_t address, uint8_t byte,
                        size_t size)
{
    mr_sim_queue *queue;
    mr_pointer_props props;
    moor_transfer target = {.to = (void *)address, .size = size};
    MR_TRY(find_queue(sim, device, stream, "fill", &queue));
    if (size != 0)
        MR_TRY(side_of(sim, target.to, size, true, &props));
    mr_sim_move move = {.kind = MR_SIM_FILL, .byte = byte, .transfers = &target, .count = 1};
    return submit(sim, queue, &move);
}

moor_status mr_sim_gather_load(mr_sim *sim, int device)
{
    if (sim->options.no_gather)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "sim: this model has no gather kernel");
    if (sim->devices[device].has_gather)
        return MOOR_OK;
    sim->counters.driver_waits++;
    if (!mr_sim_hurry_device(sim, device))
        return mr_sim_refuse(sim, MR_SIM_DEADLOCK,
                             "gather_load would wait for ever for stalled work");
    sim->devices[device].has_gather = true;
    return MOOR_OK;
}

static moor_status gather(mr_sim *sim, int device, void *stream, mr_sim_move move, unsigned width)
{
    mr_sim_queue *queue;
    MR_TRY(find_queue(sim, device, stream, "gather", &queue));
    if (!sim->devices[device].has_gather)
        return mr_sim_refuse(sim, MR_SIM_RULE, "gather on device %d before gather_load", device);
    sim->counters.last_gather_width = width;
    move.kind = MR_SIM_GATHER;
    move.reach = MR_SIM_ALIASES_ONLY;
    return submit(sim, queue, &move);
}

moor_status mr_sim_gather(mr_sim *sim, int device, void *stream, uintptr_t table, size_t count,
                          unsigned width)
{
    if (table % _Alignof(moor_transfer) != 0 || count > SIZE_MAX / sizeof(moor_transfer))
        return mr_sim_refuse(sim, MR_SIM_RULE, "gather of %zu transfers from %#" PRIxPTR, count,
                             table);
    return gather(sim, device, stream, (mr_sim_move){.table = table, .count = count}, width);
}

static bool is_sound(const mr_launch_side *side)
{
    return side->rows <= MR_LAUNCH_MOST && (side->index | side->step) % sizeof(unsigned) == 0;
}

moor_status mr_sim_gather_blocks(mr_sim *sim, int device, void *stream,
                                 const mr_block_launch *launch, unsigned width)
{
    size_t count = (size_t)launch->pairs * launch->planes;
    if (launch->planes > MR_LAUNCH_PLANES || launch->streak == 0 || 32 % launch->streak != 0 ||
        count * launch->parts > MR_LAUNCH_MOST ||
        launch->parts != (launch->size - 1) / MR_LAUNCH_PART + 1 || !is_sound(&launch->to) ||
        !is_sound(&launch->from))
        return mr_sim_refuse(sim, MR_SIM_RULE, "a launch that the kernel for blocks cannot take");
    return gather(sim, device, stream,
                  (mr_sim_move){.blocks = (mr_block_launch *)launch, .count = count}, width);
}
