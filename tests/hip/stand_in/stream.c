/* Streams, events, and what may be asked of a capture. */
#include "inside.h"

#include <stdlib.h>

/* It keeps a bare pointer to the stream that last recorded it. */
struct mr_hip_event_tag {
    mr_event inner;
    int device;
    bool timed;
    _Atomic(mr_hip_stream) stream; /* NULL for a default one */
    atomic_ullong stream_id;
};

/* The runtime would take a record or a wait into the graph. That is as bad as ruining it. */
static mr_hip_result leave_captures_alone(const char *call, int device, mr_hip_stream stream)
{
    return mr_sim_ruin_stream(MODEL, device, stream, call) ? refuse(MR_HIP_CAPTURE_UNSUPPORTED)
                                                           : MR_HIP_SUCCESS;
}

/* ---- Streams ---- */

mr_hip_result hipStreamCreateWithFlags(mr_hip_stream *stream, unsigned flags)
{
    int device;
    void *handle;
    REQUIRE(enter_device(&device));
    if (flags != MR_HIP_STREAM_NON_BLOCKING)
        return BREACH(MR_HIP_INVALID_VALUE, "that follows the legacy stream");
    REQUIRE(FORWARD(stream_create, device, &handle));
    *stream = handle;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipStreamDestroy(mr_hip_stream stream)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    return FORWARD(stream_destroy, device, stream);
}

mr_hip_result hipStreamSynchronize(mr_hip_stream stream)
{
    int device;
    REQUIRE(enter_unsafe(__func__, &device));
    REQUIRE(enter_stream(__func__, stream, &device));
    REQUIRE(leave_captures_alone(__func__, device, stream));
    return FORWARD(stream_sync, device, stream);
}

mr_hip_result hipStreamGetId(mr_hip_stream stream, unsigned long long *id)
{
    int device;
    uint64_t unique = 0;
    uint64_t capture;
    REQUIRE(enter_stream(__func__, stream, &device));
    REQUIRE(FORWARD(stream_identify, device, stream, &unique, &capture));
    *id = unique;
    return MR_HIP_SUCCESS;
}

/* The one call that looks a handle up before it uses it. */
mr_hip_result hipStreamGetDevice(mr_hip_stream stream, int *device)
{
    uint64_t id;
    REQUIRE(enter());
    return mr_sim_peek_stream(MODEL, stream, device, &id) ? MR_HIP_SUCCESS
                                                          : refuse(MR_HIP_DESTROYED);
}

/* ---- Events ---- */

static bool stream_is_gone(mr_hip_event event)
{
    int device;
    uint64_t id;
    return event->stream != NULL &&
           (!mr_sim_peek_stream(MODEL, event->stream, &device, &id) || id != event->stream_id);
}

static bool stream_captures(mr_hip_event event)
{
    mr_sim_capture_state state = MR_SIM_NOT_CAPTURING;
    uint64_t id;
    if (event->stream != NULL && !stream_is_gone(event))
        (void)mr_sim_peek_capture(MODEL, event->device, event->stream, &state, &id);
    return state != MR_SIM_NOT_CAPTURING;
}

mr_hip_result hipEventCreateWithFlags(mr_hip_event *event, unsigned flags)
{
    int device;
    mr_event inner;
    REQUIRE(enter_device(&device));
    REQUIRE(FORWARD(event_create, device, &inner));
    *event = malloc(sizeof **event);
    if (*event == NULL)
        abort();
    **event =
        (struct mr_hip_event_tag){inner, device, (flags & MR_HIP_EVENT_NO_TIMING) == 0, NULL, 0};
    return MR_HIP_SUCCESS;
}

mr_hip_result hipEventDestroy(mr_hip_event event)
{
    REQUIRE(enter());
    mr_hip_result result = FORWARD(event_destroy, event->device, event->inner);
    free(event);
    return result;
}

mr_hip_result hipEventRecord(mr_hip_event event, mr_hip_stream stream)
{
    int device;
    uint64_t id = 0;
    REQUIRE(enter_stream(__func__, stream, &device));
    REQUIRE(leave_captures_alone(__func__, device, stream));
    REQUIRE(FORWARD(event_record, device, event->inner, stream));
    event->stream = mr_sim_peek_stream(MODEL, stream, &device, &id) ? stream : NULL;
    event->stream_id = id;
    return MR_HIP_SUCCESS;
}

static mr_hip_result ask(const char *call, mr_hip_event event)
{
    int device;
    bool done;
    unsigned timeout_ms = stand_in_take_timeout();
    REQUIRE(enter_unsafe(call, &device));
    REQUIRE(FORWARD(event_done, event->device, event->inner, timeout_ms, &done));
    return done ? MR_HIP_SUCCESS : refuse(MR_HIP_NOT_READY);
}

mr_hip_result hipEventQuery(mr_hip_event event)
{
    if (since(6, 2) && stream_is_gone(event))
        return BREACH(MR_HIP_UNKNOWN, "reads a stream that has been destroyed");
    if (since(6, 2) && event->stream != NULL)
        REQUIRE(leave_captures_alone(__func__, event->device, event->stream));
    return ask(__func__, event);
}

mr_hip_result hipEventElapsedTime(float *ms, mr_hip_event start, mr_hip_event stop)
{
    if (start != stop || !stop->timed)
        return BREACH(MR_HIP_INVALID_HANDLE, "of two events, or of one without timing");
    *ms = 0;
    return ask(__func__, stop);
}

mr_hip_result hipStreamWaitEvent(mr_hip_stream stream, mr_hip_event event, unsigned flags)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    if (flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "with flags");
    REQUIRE(leave_captures_alone(__func__, device, stream));
    if (stream_is_gone(event))
        return since(6, 2) ? MR_HIP_SUCCESS
                           : BREACH(MR_HIP_UNKNOWN, "reads a stream that has been destroyed");
    if (stream_captures(event))
        return refuse(MR_HIP_CAPTURE_ISOLATION);
    return FORWARD(stream_wait, device, stream, event->inner);
}

/* ---- Captures ---- */

/* The model reaches a graph under capture through its stream. A graph handle is good until the
 * thread asks for the next. */
struct mr_hip_graph_tag {
    int device;
    mr_hip_stream stream;
};

/* NOLINTBEGIN(readability-non-const-parameter): the parameters are the runtime's. */
mr_hip_result hipStreamGetCaptureInfo_v2(mr_hip_stream stream, mr_hip_capture_status *status,
                                         unsigned long long *id, mr_hip_graph *graph,
                                         const mr_hip_node **nodes, size_t *node_count)
{
    static _Thread_local struct mr_hip_graph_tag last_graph;
    int device;
    mr_sim_capture_state state;
    uint64_t capture;
    REQUIRE(enter_stream(__func__, stream, &device));
    if (nodes != NULL || node_count != NULL)
        return BREACH(MR_HIP_INVALID_VALUE, "of nodes, which are not modelled");
    if (stream == NULL && !since(5, 5))
        return refuse(MR_HIP_UNKNOWN);
    REQUIRE(stand_in_result(mr_sim_peek_capture(MODEL, device, stream, &state, &capture)));
    if (state == MR_SIM_CAPTURE_IMPLICIT)
        return refuse(MR_HIP_CAPTURE_IMPLICIT);
    if (state != MR_SIM_CAPTURING) {
        *status = state == MR_SIM_NOT_CAPTURING ? MR_HIP_STATUS_NONE : MR_HIP_STATUS_INVALIDATED;
        return MR_HIP_SUCCESS;
    }
    *status = MR_HIP_STATUS_ACTIVE;
    *id = capture;
    last_graph = (struct mr_hip_graph_tag){device, stream};
    if (graph != NULL)
        *graph = &last_graph;
    return MR_HIP_SUCCESS;
}
/* NOLINTEND(readability-non-const-parameter) */

mr_hip_result hipUserObjectCreate(mr_hip_user_object *object, void *pointer,
                                  void (*destroy)(void *), unsigned references, unsigned flags)
{
    REQUIRE(enter());
    if (!since(6, 4) || references == 0 || flags != MR_HIP_OBJECT_NO_SYNC)
        return BREACH(MR_HIP_INVALID_VALUE, "where it may end too soon, or with a bad argument");
    *object = (mr_hip_user_object)stand_in_object_create(pointer, destroy, references);
    return *object != NULL ? MR_HIP_SUCCESS : refuse(MR_HIP_OUT_OF_MEMORY);
}

mr_hip_result hipUserObjectRelease(mr_hip_user_object object, unsigned count)
{
    REQUIRE(enter());
    stand_in_object_release((stand_in_object *)object, count);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipGraphRetainUserObject(mr_hip_graph graph, mr_hip_user_object object,
                                       unsigned count, unsigned flags)
{
    REQUIRE(enter());
    if (count != 1 || flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "with options not modelled");
    return stand_in_result(
        stand_in_object_give((stand_in_object *)object, graph->device, graph->stream));
}
