#include "sim/stand_in.h"

#include "sim/region.h"

static mr_sim_capture_state state_of(mr_sim *sim, const mr_sim_queue *queue)
{
    if (queue->capture != NULL)
        return mr_sim_capture_ruined(queue->capture) ? MR_SIM_CAPTURE_RUINED : MR_SIM_CAPTURING;
    return mr_sim_capture_near(sim, queue) != NULL ? MR_SIM_CAPTURE_IMPLICIT : MR_SIM_NOT_CAPTURING;
}

moor_status mr_sim_peek_capture(mr_sim *sim, int device, void *stream, mr_sim_capture_state *state,
                                uint64_t *id)
{
    mr_sim_queue *queue;
    mr_sim_lock(sim);
    moor_status status = mr_sim_stream_find(sim, device, stream, "a query for capture", &queue);
    if (status == MOOR_OK) {
        *state = state_of(sim, queue);
        *id = queue->capture != NULL ? mr_sim_capture_id(queue->capture) : 0;
    }
    mr_sim_unlock(sim);
    return status;
}

bool mr_sim_peek_stream(mr_sim *sim, void *stream, int *device, uint64_t *id)
{
    mr_sim_lock(sim);
    const mr_sim_queue *queue = mr_sim_table_get(&sim->streams, (uintptr_t)stream);
    if (queue != NULL) {
        *device = queue->device;
        *id = queue->id;
    }
    mr_sim_unlock(sim);
    return queue != NULL;
}

bool mr_sim_ruin_stream(mr_sim *sim, int device, void *stream, const char *call)
{
    mr_sim_queue *queue;
    mr_sim_lock(sim);
    bool ruined = sim->captures != NULL &&
                  mr_sim_stream_find(sim, device, stream, call, &queue) == MOOR_OK &&
                  mr_sim_disturb_queue(sim, queue, call) != MOOR_OK;
    mr_sim_unlock(sim);
    return ruined;
}

bool mr_sim_ruin_all(mr_sim *sim, const char *call)
{
    mr_sim_lock(sim);
    bool ruined = mr_sim_disturb_device(sim, MR_SIM_ALL_DEVICES, call) != MOOR_OK;
    mr_sim_unlock(sim);
    return ruined;
}

void mr_sim_report(mr_sim *sim, mr_sim_violation kind, const char *call, const char *text)
{
    mr_sim_lock(sim);
    mr_sim_flag(sim, kind, "%s %s", call, text);
    mr_sim_unlock(sim);
}

mr_device_props mr_sim_device_props(const mr_sim *sim)
{
    return (mr_device_props){.capacity = sim->options.capacity,
                             .granularity = sim->options.no_mapping ? 0 : MR_SIM_GRANULARITY};
}

size_t mr_sim_size_at(mr_sim *sim, uintptr_t address)
{
    mr_sim_lock(sim);
    const mr_span *region = mr_span_at(sim->regions, address);
    size_t size = region != NULL ? region->end - region->start : 0;
    mr_sim_unlock(sim);
    return size;
}

void mr_sim_note_mapped_with(mr_sim *sim, uintptr_t address, mr_page_handle handle)
{
    mr_sim_lock(sim);
    mr_sim_region *region = (mr_sim_region *)mr_span_at(sim->regions, address);
    if (region != NULL)
        region->mapped_with = handle;
    mr_sim_unlock(sim);
}

mr_page_handle mr_sim_retain_page(mr_sim *sim, uintptr_t address, mr_page_handle *original)
{
    mr_page_handle handle = 0;
    mr_sim_lock(sim);
    const mr_sim_region *region = (const mr_sim_region *)mr_span_at(sim->regions, address);
    if (region != NULL && region->is_mapping) {
        handle = mr_sim_table_add(sim, &sim->pages, region->page);
        region->page->refs += handle != 0;
        *original = region->mapped_with;
    }
    mr_sim_unlock(sim);
    return handle;
}

moor_status mr_sim_impose_access(mr_sim *sim, uintptr_t address, size_t size, uint64_t devices,
                                 bool allow)
{
    mr_sim_lock(sim);
    moor_status status =
        (allow ? mr_sim_set_access : mr_sim_clear_access)(sim, address, size, devices);
    mr_sim_unlock(sim);
    return status;
}

mr_sim_pointer mr_sim_peek_pointer(mr_sim *sim, uintptr_t address)
{
    mr_sim_pointer found = {0};
    mr_sim_lock(sim);
    (void)mr_sim_pointer_props(sim, address, &found.props);
    const mr_sim_region *pinned = mr_sim_pinned_at(sim, address);
    found.device = pinned != NULL ? pinned->device : found.props.device;
    found.registered = pinned != NULL && pinned->registrant != MR_SIM_NO_REGISTRATION;
    const mr_sim_region *region = (const mr_sim_region *)mr_span_at(sim->regions, address);
    found.kind = region != NULL ? region->kind : MOOR_DEVICE;
    found.start = region != NULL ? region->span.start : 0;
    found.mapped = region != NULL && region->is_mapping;
    mr_sim_unlock(sim);
    return found;
}

uintptr_t mr_sim_peek_alias(mr_sim *sim, int device, uintptr_t address)
{
    uintptr_t alias = 0;
    mr_sim_lock(sim);
    (void)mr_sim_host_alias(sim, device, address, &alias);
    mr_sim_unlock(sim);
    return alias;
}

bool mr_sim_registered_through(mr_sim *sim, int device)
{
    bool found = false;
    mr_sim_lock(sim);
    for (const mr_span *span = mr_span_first(sim->regions, 0, MR_SIM_ADDRESS_LOW);
         span != NULL && !found;
         span = mr_span_first(sim->regions, span->end, MR_SIM_ADDRESS_LOW)) {
        const mr_sim_region *region = (const mr_sim_region *)span;
        found = region->registrant == MR_SIM_BY_BACKEND && region->device == device;
    }
    mr_sim_unlock(sim);
    return found;
}
