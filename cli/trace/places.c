#include "trace/places.h"

#include <assert.h>

static_assert(TRACE_MAX_PLACES <= UINT8_MAX, "a place plus 1 is a byte");

static bool add_stream(trace_places *all, trace_role role, int device, trace_report *report)
{
    if (all->streams.count == TRACE_MAX_STREAMS)
        return trace_refuse(report, "more than the limit of %d streams", TRACE_MAX_STREAMS);
    trace_stream *added = TRACE_PUSH(&all->streams, trace_stream, report);
    if (added != NULL)
        *added = (trace_stream){.role = role, .device = device};
    return added != NULL;
}

bool trace_number_place(trace_places *all, moor_kind kind, int device, uint8_t *place,
                        trace_report *report)
{
    if (device >= TRACE_MAX_DEVICES)
        return trace_refuse(report, "device %d is past the limit of %d devices", device,
                            TRACE_MAX_DEVICES);
    if (device < (mr_kind_on_device(kind) ? 0 : TRACE_NO_DEVICE))
        return trace_refuse(report, "there is no device %d", device);
    uint8_t *known = &all->known[device + 1][kind];
    if (*known == 0) {
        if (all->places.count == TRACE_MAX_PLACES)
            return trace_refuse(report,
                                "more than the limit of %d pairs of a device and a kind of memory",
                                TRACE_MAX_PLACES);
        if (all->streams.count == 0 && !add_stream(all, TRACE_STREAM_ORDINARY, 0, report))
            return false;
        trace_place *added = TRACE_PUSH(&all->places, trace_place, report);
        if (added == NULL)
            return false;
        *added = (trace_place){.kind = kind, .device = device};
        *known = (uint8_t)all->places.count;
    }
    *place = *known - 1;
    return true;
}

static int device_of(const trace_places *all, uint8_t place, const trace_handle *handle)
{
    if (handle->placed && handle->device >= 0 && handle->device < TRACE_MAX_DEVICES)
        return handle->device;
    return TRACE_AT(&all->places, trace_place, place)->device;
}

static const trace_index *index_for(const trace_places *all, int device, const trace_handle *handle,
                                    uint64_t *key)
{
    if (handle->role != TRACE_STREAM_ORDINARY) {
        *key = handle->role;
        return &all->by_role;
    }
    bool per_thread = handle->value == TRACE_HANDLE_PER_THREAD;
    *key = per_thread ? handle->thread : handle->value;
    return per_thread ? &all->by_thread[device + 1] : &all->by_handle[device + 1];
}

bool trace_find_stream(const trace_places *all, uint8_t place, const trace_handle *handle,
                       uint16_t *stream)
{
    if (handle->role == TRACE_STREAM_ORDINARY && handle->value <= TRACE_HANDLE_LEGACY) {
        *stream = 0;
        return true;
    }
    uint64_t key;
    const trace_index *index = index_for(all, device_of(all, place, handle), handle, &key);
    const uint32_t *known = trace_index_find(index, key);
    if (known != NULL)
        *stream = (uint16_t)*known;
    return known != NULL;
}

bool trace_number_stream(trace_places *all, uint8_t place, const trace_handle *handle,
                         uint16_t *stream, trace_report *report)
{
    if (trace_find_stream(all, place, handle, stream))
        return true;
    uint64_t key;
    int device = device_of(all, place, handle);
    trace_index *index = (trace_index *)index_for(all, device, handle, &key);
    *stream = (uint16_t)all->streams.count;
    return add_stream(all, handle->role, device, report) &&
           (trace_index_add(index, key, *stream) || trace_refuse(report, "out of memory"));
}

void trace_places_hand_over(trace_places *all, trace *out)
{
    out->places = all->places.items;
    out->place_count = (uint32_t)all->places.count;
    out->streams = all->streams.items;
    out->stream_count = (uint32_t)all->streams.count;
    for (size_t i = 0; i <= TRACE_MAX_DEVICES; i++) {
        trace_index_destroy(&all->by_handle[i]);
        trace_index_destroy(&all->by_thread[i]);
    }
    trace_index_destroy(&all->by_role);
}
