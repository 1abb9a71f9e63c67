/* Streams and events. */
#include "backend/ascend/driver.h"
#include "backend/vendor.h"
#include "base/meta.h"

#include <string.h>

/* A device's events are shared with the application, and when they run out a record blocks rather
 * than fails. So we keep to a quarter of the 1023 or 65535 that it has. */
#define FEW_EVENTS 255
#define MANY_EVENTS 16383

struct mr_native_event {
    void *handle;
    int device;
};

/* Enters, unless touching the stream would join or ruin a capture. */
static moor_status enter_uncaptured(mr_backend *backend, int device, void *stream, const char *call,
                                    mr_ascend_scope *scope)
{
    *scope = mr_ascend_enter(backend, device);
    if (!mr_ascend_capturing(scope, stream))
        return MOOR_OK;
    (void)mr_ascend_leave(scope);
    return mr_fail(MOOR_ERR_BUSY, "%s would disturb a model capture", call);
}

/* ---- Streams ---- */

moor_status mr_ascend_stream_create(mr_backend *backend, int device, void **stream)
{
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    void *made = NULL;
    if (MR_ACL_CALL(&scope, aclrtCreateStream, &made))
        *stream = made;
    return mr_ascend_leave(&scope);
}

moor_status mr_ascend_stream_destroy(mr_backend *backend, int device, void *stream)
{
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    /* ACL asks for this. If the work failed, the stream must go all the same. */
    if (scope.result == MR_ACL_SUCCESS)
        (void)scope.api->aclrtSynchronizeStream(stream);
    MR_ACL_DO(&scope, aclrtDestroyStream, stream);
    return mr_ascend_leave_teardown(&scope);
}

moor_status mr_ascend_stream_sync(mr_backend *backend, int device, void *stream)
{
    mr_ascend_scope scope;
    MR_TRY(enter_uncaptured(backend, device, stream, "aclrtSynchronizeStream", &scope));
    MR_ACL_DO(&scope, aclrtSynchronizeStream, mr_ascend_stream(stream));
    return mr_ascend_leave_teardown(&scope);
}

moor_status mr_ascend_stream_wait(mr_backend *backend, int device, void *stream, mr_event event)
{
    mr_ascend_scope scope;
    if (event->device != device)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "on Ascend a stream of device %d cannot wait for one of device %d", device,
                       event->device);
    MR_TRY(enter_uncaptured(backend, device, stream, "aclrtStreamWaitEvent", &scope));
    MR_ACL_DO(&scope, aclrtStreamWaitEvent, mr_ascend_stream(stream), event->handle);
    return mr_ascend_leave_teardown(&scope);
}

/* ---- Events ---- */

size_t mr_ascend_events_allowed(const mr_acl_api *api)
{
    const char *chip = api->aclrtGetSocName != NULL ? api->aclrtGetSocName() : NULL;
    return chip == NULL || strstr(chip, "310P") != NULL ? FEW_EVENTS : MANY_EVENTS;
}

static moor_status make_event(mr_backend *backend, int device, mr_event *event)
{
    mr_event made = mr_meta_alloc(sizeof *made);
    if (made == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    made->device = device;
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    /* Only such an event can be both recorded again and waited for. */
    if (MR_ACL_CALL(&scope, aclrtCreateEventExWithFlag, &made->handle, MR_ACL_EVENT_SYNC))
        *event = made;
    else
        mr_meta_free(made);
    return mr_ascend_leave(&scope);
}

moor_status mr_ascend_event_create(mr_backend *backend, int device, mr_event *event)
{
    mr_ascend_device *state = &((mr_ascend *)backend)->devices[device];
    moor_status status =
        __atomic_fetch_add(&state->events, 1, __ATOMIC_RELAXED) < state->events_allowed
            ? make_event(backend, device, event)
            : mr_fail(MOOR_ERR_OUT_OF_MEMORY, "Moorage has its share of device %d's events, %zu",
                      device, state->events_allowed);
    if (status != MOOR_OK)
        __atomic_fetch_sub(&state->events, 1, __ATOMIC_RELAXED);
    return status;
}

moor_status mr_ascend_event_destroy(mr_backend *backend, int device, mr_event event)
{
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    MR_ACL_DO(&scope, aclrtDestroyEvent, event->handle);
    mr_meta_free(event);
    __atomic_fetch_sub(&((mr_ascend *)backend)->devices[device].events, 1, __ATOMIC_RELAXED);
    return mr_ascend_leave_teardown(&scope);
}

moor_status mr_ascend_event_record(mr_backend *backend, int device, mr_event event, void *stream)
{
    mr_ascend_scope scope;
    MR_TRY(enter_uncaptured(backend, device, stream, "aclrtRecordEvent", &scope));
    MR_ACL_DO(&scope, aclrtRecordEvent, event->handle, mr_ascend_stream(stream));
    return mr_ascend_leave_teardown(&scope);
}

/* ACL has a wait with a time limit, but logs an error each time that it is reached. */
moor_status mr_ascend_event_done(mr_backend *backend, int device, mr_event event,
                                 unsigned timeout_ms, bool *done)
{
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    mr_timeout timeout = {.ms = timeout_ms};
    unsigned state = 0;
    bool running;
    do
        running = MR_ACL_CALL(&scope, aclrtQueryEventStatus, event->handle, &state) &&
                  state != MR_ACL_EVENT_COMPLETE;
    while (running && mr_nap(&timeout));
    MR_TRY(mr_ascend_leave_teardown(&scope));
    *done = !running;
    return MOOR_OK;
}
