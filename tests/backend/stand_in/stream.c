/* Streams, events, and what may be asked of a capture. */
#include "inside.h"

/* A driver would take a record or a wait on a capturing stream into the graph. That is as bad as
 * ruining it, and counts as such. */
static mr_cu_result leave_captures_alone(const char *call, int device, mr_cu_stream stream)
{
    return mr_sim_ruin_stream(MODEL, device, stream, call) ? MR_CU_CAPTURE_UNSUPPORTED
                                                           : MR_CU_SUCCESS;
}

/* An event's handle is the model's, under the number of resets that its context had seen. */
#define RESETS_SHIFT 56

static mr_event event_of(const char *call, int device, mr_cu_event event)
{
    if ((uintptr_t)event >> RESETS_SHIFT != stand_in_resets(device))
        (void)stand_in_breach(0, call, "of an event that a reset has destroyed");
    return (mr_event)((uintptr_t)event & (((uintptr_t)1 << RESETS_SHIFT) - 1));
}

/* ---- Streams ---- */

mr_cu_result cuStreamCreate(mr_cu_stream *stream, unsigned flags)
{
    int device;
    void *handle;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if ((flags & MR_CU_STREAM_NON_BLOCKING) != 0)
        REQUIRE(FORWARD(stream_create, device, &handle));
    else
        REQUIRE(stand_in_result(mr_sim_stream_create_blocking(MODEL, device, &handle)));
    *stream = handle;
    return MR_CU_SUCCESS;
}

mr_cu_result cuStreamDestroy_v2(mr_cu_stream stream)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    return FORWARD(stream_destroy, device, stream);
}

/* A stream knows its context. Only the default ones need one to be current. */
static mr_cu_result enter_stream(const char *call, mr_cu_stream stream, int *device)
{
    uint64_t id;
    REQUIRE(stand_in_enter());
    return mr_sim_peek_stream(MODEL, stream, device, &id) ? MR_CU_SUCCESS
                                                          : stand_in_enter_context(call, device);
}

mr_cu_result cuStreamGetId(mr_cu_stream stream, unsigned long long *id)
{
    int device;
    uint64_t unique = 0;
    uint64_t capture;
    REQUIRE(enter_stream(__func__, stream, &device));
    REQUIRE(leave_captures_alone(__func__, device, stream));
    REQUIRE(FORWARD(stream_identify, device, stream, &unique, &capture));
    *id = unique;
    return MR_CU_SUCCESS;
}

mr_cu_result cuStreamSynchronize(mr_cu_stream stream)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    REQUIRE(leave_captures_alone(__func__, device, stream));
    return FORWARD(stream_sync, device, stream);
}

mr_cu_result cuStreamQuery(mr_cu_stream stream)
{
    int device;
    bool done;
    unsigned timeout_ms = stand_in_take_timeout();
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    if (stream != MR_NATIVE_LEGACY)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "of a stream that is not modelled");
    REQUIRE(leave_captures_alone(__func__, device, stream));
    REQUIRE(FORWARD(event_done, device, NULL, timeout_ms, &done));
    return done ? MR_CU_SUCCESS : MR_CU_NOT_READY;
}

mr_cu_result cuStreamWaitEvent(mr_cu_stream stream, mr_cu_event event, unsigned flags)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    if (flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with flags");
    REQUIRE(leave_captures_alone(__func__, device, stream));
    return FORWARD(stream_wait, device, stream, event_of(__func__, device, event));
}

/* ---- Events ---- */

mr_cu_result cuEventCreate(mr_cu_event *event, unsigned flags)
{
    (void)flags;
    int device;
    mr_event handle;
    REQUIRE(stand_in_enter_context(__func__, &device));
    REQUIRE(FORWARD(event_create, device, &handle));
    *event = (mr_cu_event)((uintptr_t)handle | (uintptr_t)stand_in_resets(device) << RESETS_SHIFT);
    return MR_CU_SUCCESS;
}

mr_cu_result cuEventDestroy_v2(mr_cu_event event)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    return FORWARD(event_destroy, device, event_of(__func__, device, event));
}

mr_cu_result cuEventRecord(mr_cu_event event, mr_cu_stream stream)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    REQUIRE(leave_captures_alone(__func__, device, stream));
    return FORWARD(event_record, device, event_of(__func__, device, event), stream);
}

mr_cu_result cuCtxRecordEvent(mr_cu_context context, mr_cu_event event)
{
    REQUIRE(stand_in_enter());
    int device = stand_in_device_of(context);
    if (device < 0)
        return stand_in_breach(MR_CU_INVALID_CONTEXT, __func__,
                               "of a context that is not retained");
    return FORWARD(event_record_device, device, event_of(__func__, device, event));
}

mr_cu_result cuEventQuery(mr_cu_event event)
{
    int device;
    bool done;
    unsigned timeout_ms = stand_in_take_timeout();
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    REQUIRE(FORWARD(event_done, device, event_of(__func__, device, event), timeout_ms, &done));
    return done ? MR_CU_SUCCESS : MR_CU_NOT_READY;
}

/* ---- Captures ---- */

/* The model reaches a graph under capture through its stream. A graph handle is good until the
 * thread asks for the next. */
struct mr_cu_graph_tag {
    int device;
    mr_cu_stream stream;
};

static mr_cu_result peek(int device, mr_cu_stream stream, mr_cu_capture_status *status,
                         uint64_t *id, mr_cu_graph *graph)
{
    static _Thread_local struct mr_cu_graph_tag last_graph;
    mr_sim_capture_state state;
    uint64_t capture;
    REQUIRE(stand_in_result(mr_sim_peek_capture(MODEL, device, stream, &state, &capture)));
    if (state == MR_SIM_CAPTURE_IMPLICIT)
        return MR_CU_CAPTURE_IMPLICIT;
    if (state != MR_SIM_CAPTURING) {
        *status = state == MR_SIM_NOT_CAPTURING ? MR_CU_STATUS_NONE : MR_CU_STATUS_INVALIDATED;
        return MR_CU_SUCCESS;
    }
    *status = MR_CU_STATUS_ACTIVE;
    if (id != NULL)
        *id = capture;
    if (graph != NULL) {
        last_graph = (struct mr_cu_graph_tag){device, stream};
        *graph = &last_graph;
    }
    return MR_CU_SUCCESS;
}

/* Only the default streams are the current context's. Any other knows its own. */
mr_cu_result cuStreamIsCapturing(mr_cu_stream stream, mr_cu_capture_status *status)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    return peek(device, stream, status, NULL, NULL);
}

mr_cu_result cuStreamGetCaptureInfo_v2(mr_cu_stream stream, mr_cu_capture_status *status,
                                       uint64_t *id, mr_cu_graph *graph, const mr_cu_node **nodes,
                                       size_t *node_count)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    REQUIRE(peek(device, stream, status, id, graph));
    if (nodes != NULL || node_count != NULL)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "of nodes, which are not modelled");
    return MR_CU_SUCCESS;
}

mr_cu_result cuUserObjectCreate(mr_cu_user_object *object, void *pointer, void (*destroy)(void *),
                                unsigned references, unsigned flags)
{
    REQUIRE(stand_in_enter());
    if (references == 0 || flags != MR_CU_OBJECT_NO_SYNC)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with a bad count or flags");
    *object = (mr_cu_user_object)stand_in_object_create(pointer, destroy, references);
    return *object != NULL ? MR_CU_SUCCESS : MR_CU_OUT_OF_MEMORY;
}

mr_cu_result cuUserObjectRelease(mr_cu_user_object object, unsigned count)
{
    REQUIRE(stand_in_enter());
    stand_in_object_release((stand_in_object *)object, count);
    return MR_CU_SUCCESS;
}

mr_cu_result cuGraphRetainUserObject(mr_cu_graph graph, mr_cu_user_object object, unsigned count,
                                     unsigned flags)
{
    REQUIRE(stand_in_enter());
    if (count != 1 || flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with options not modelled");
    return stand_in_result(
        stand_in_object_give((stand_in_object *)object, graph->device, graph->stream));
}
