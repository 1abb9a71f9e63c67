#include "replay/handles.h"

#include "base/meta.h"
#include "base/status.h"

#include <moorage/stream.h>

static uint64_t bit_of(int device)
{
    return device >= 0 ? UINT64_C(1) << device : 0;
}

static uint64_t devices_used(const trace *played)
{
    uint64_t used = 0;
    for (uint32_t i = 0; i < played->place_count; i++)
        used |= bit_of(played->places[i].device);
    for (uint32_t i = 1; i < played->stream_count; i++) {
        if (played->streams[i].role == TRACE_STREAM_ORDINARY)
            used |= bit_of(played->streams[i].device);
    }
    return used;
}

int replay_devices_needed(const trace *played)
{
    uint64_t used = devices_used(played);
    return used != 0 ? __builtin_popcountll(used) : 1;
}

static int rank_of(uint64_t used, int device)
{
    return device >= 0 ? __builtin_popcountll(used & (bit_of(device) - 1)) : MOOR_NO_DEVICE;
}

static moor_status make_stream(const replay_target *target, const trace_stream *traced,
                               uint64_t used, uint32_t number, replay_handles *handles)
{
    int device = traced->device >= 0 ? rank_of(used, traced->device) : 0;
    handles->stream_devices[number] = device;
    if (traced->role == TRACE_STREAM_IDLE)
        handles->streams[number] = MOOR_STREAM_IDLE;
    else if (traced->role == TRACE_STREAM_UNKNOWN)
        handles->streams[number] = MOOR_STREAM_UNKNOWN;
    else if (device == 0)
        handles->streams[number] = target->streams[number];
    else
        return moor_stream_create(target->context, device, &handles->streams[number]);
    return MOOR_OK;
}

moor_status replay_handles_make(const replay_target *target, const trace *played,
                                replay_handles *handles)
{
    uint64_t used = devices_used(played);
    *handles =
        (replay_handles){.streams = mr_meta_alloc(played->stream_count * sizeof(moor_stream *)),
                         .stream_devices = mr_meta_alloc(played->stream_count * sizeof(int))};
    if (handles->streams == NULL || handles->stream_devices == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < played->place_count; i++) {
        const trace_place *place = &played->places[i];
        if ((target->backend->kinds & MR_KIND_BIT(place->kind)) == 0)
            return mr_fail(
                MOOR_ERR_UNSUPPORTED,
                "the trace uses %s memory, and the %s backend has none; use --backend sim",
                mr_kind_name(place->kind), target->backend->ops->name);
        handles->place_devices[i] = rank_of(used, place->device);
        MR_TRY(moor_pool_default(target->context, place->kind, handles->place_devices[i],
                                 &handles->pools[i]));
    }
    for (uint32_t i = 1; i < played->stream_count; i++)
        MR_TRY(make_stream(target, &played->streams[i], used, i, handles));
    return MOOR_OK;
}

void replay_handles_destroy(replay_handles *handles)
{
    mr_meta_free(handles->streams);
    mr_meta_free(handles->stream_devices);
}
