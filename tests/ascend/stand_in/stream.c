/* Streams and events, within a device's limits, and what may be asked of a capture. */
#include "inside.h"

#include "base/util.h"

#include <string.h>

#define MOST_STREAMS 1984

static atomic_int streams[MR_MAX_DEVICES];
static atomic_int events[MR_MAX_DEVICES];

/* By a model's handle. */
typedef struct callbacks {
    mr_span span;
    void (*functions[4])(void *);
} callbacks;

static mr_span *models;

void reset_streams(void)
{
    drop_records(&models);
    memset(streams, 0, sizeof streams);
    memset(events, 0, sizeof events);
}

/* ACL would take the call into the model, or refuse it and ruin that. */
static mr_acl_result enter_uncaptured(const char *call, void *stream, int *device)
{
    REQUIRE(enter_stream(call, stream, device));
    return mr_sim_ruin_stream(MODEL, *device, stream, call) ? MR_ACL_CAPTURED : MR_ACL_SUCCESS;
}

/* ---- Streams ---- */

mr_acl_result aclrtCreateStream(void **stream)
{
    int device;
    REQUIRE(enter_context(__func__, &device));
    if (streams[device] >= MOST_STREAMS)
        return MR_ACL_OUT_OF_STREAMS;
    REQUIRE(FORWARD(stream_create, device, stream));
    streams[device]++;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtDestroyStream(void *stream)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    REQUIRE(FORWARD(stream_destroy, device, stream));
    streams[device]--;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtSynchronizeStream(void *stream)
{
    int device;
    REQUIRE(enter_uncaptured(__func__, stream, &device));
    return FORWARD(stream_sync, device, stream);
}

mr_acl_result aclrtStreamWaitEvent(void *stream, void *event)
{
    int device;
    REQUIRE(enter_uncaptured(__func__, stream, &device));
    return FORWARD(stream_wait, device, stream, event);
}

/* ---- Events ---- */

mr_acl_result aclrtCreateEventExWithFlag(void **event, uint32_t flags)
{
    int device;
    mr_event made;
    REQUIRE(enter_context(__func__, &device));
    if ((flags & MR_ACL_EVENT_SYNC) == 0)
        return BREACH(MR_ACL_BAD_PARAMETER, "that no stream can wait for");
    /* It would succeed, and a later record would block. */
    if (events[device] >= (controls.small_chip ? 1023 : 65536))
        return BREACH(MR_ACL_OUT_OF_EVENTS, "beyond the device's events");
    REQUIRE(FORWARD(event_create, device, &made));
    int now = ++events[device];
    if (now > controls.most_events)
        controls.most_events = now;
    *event = made;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtDestroyEvent(void *event)
{
    int device;
    REQUIRE(enter_context(__func__, &device));
    REQUIRE(FORWARD(event_destroy, device, event));
    events[device]--;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtRecordEvent(void *event, void *stream)
{
    int device;
    REQUIRE(enter_uncaptured(__func__, stream, &device));
    return FORWARD(event_record, device, event, stream);
}

mr_acl_result aclrtQueryEventStatus(void *event, unsigned *state)
{
    int device;
    bool done;
    unsigned timeout_ms = stand_in_take_timeout();
    REQUIRE(enter_context(__func__, &device));
    REQUIRE(FORWARD(event_done, device, event, timeout_ms, &done));
    *state = done ? MR_ACL_EVENT_COMPLETE : 0;
    return MR_ACL_SUCCESS;
}

/* ---- Captures. A model's handle is its capture's number, and the stream that this thread last
 * asked about leads to it. ---- */

static _Thread_local void *last_stream;

mr_acl_result aclmdlRICaptureGetInfo(void *stream, unsigned *status, void **model)
{
    int device;
    mr_sim_capture_state state;
    uint64_t id;
    REQUIRE(enter_stream(__func__, stream, &device));
    if (stream == NULL)
        return BREACH(MR_ACL_UNSUPPORTED, "of the default stream");
    REQUIRE(stand_in_result(mr_sim_peek_capture(MODEL, device, stream, &state, &id)));
    *status = state == MR_SIM_CAPTURING ? MR_ACL_CAPTURING : MR_ACL_NOT_CAPTURING;
    if (state == MR_SIM_CAPTURE_RUINED)
        *status = MR_ACL_CAPTURE_RUINED;
    *model = (void *)(uintptr_t)id;
    last_stream = stream;
    return MR_ACL_SUCCESS;
}

/* A model's callbacks are told apart by their functions alone. */
mr_acl_result aclmdlRIDestroyRegisterCallback(void *model, void (*gone)(void *), void *user)
{
    int device;
    size_t count = 0;
    REQUIRE(enter_context(__func__, &device));
    callbacks *known = find_record(&models, (uintptr_t)model);
    if (known == NULL)
        known = add_record(&models, (uintptr_t)model, 1, sizeof *known);
    for (; known->functions[count] != NULL; count++) {
        if (known->functions[count] == gone || count + 1 == MR_COUNT(known->functions))
            return BREACH(MR_ACL_INVALID, "of a function that the model has, or of too many");
    }
    REQUIRE(FORWARD(watch_graph, device, last_stream, gone, user));
    known->functions[count] = gone;
    return MR_ACL_SUCCESS;
}
