/* Telling streams and captures apart, and watching the models that captures make. */
#include "backend/ascend/driver.h"
#include "base/meta.h"

#define NAMELESS_CAPTURE UINT64_MAX

/* A model's handle may be that of one since destroyed, so each that we meet gets a number. ACL
 * reports its end at any time, so the list is the process's. */
typedef struct model {
    mr_span span; /* its handle, as a range of one */
    uint64_t id;
} model;

/* Guards both, and is held while ACL is asked to report on a model, which cannot end meanwhile. */
static mr_mutex lock;
static mr_span *models;
static uint64_t last_id;

static unsigned capture_state(mr_ascend_visit *visit, void *stream, void **handle)
{
    unsigned state = MR_ACL_NOT_CAPTURING;
    /* The default stream cannot be captured, nor asked. */
    if (mr_ascend_stream(stream) == NULL || visit->api->aclmdlRICaptureGetInfo == NULL)
        return MR_ACL_NOT_CAPTURING;
    if (MR_ACL_CALL(visit, aclmdlRICaptureGetInfo, stream, &state, handle))
        return state;
    (void)mr_ascend_do_without(visit);
    return MR_ACL_NOT_CAPTURING;
}

bool mr_ascend_capturing(mr_ascend_visit *visit, void *stream)
{
    void *handle;
    return capture_state(visit, stream, &handle) != MR_ACL_NOT_CAPTURING;
}

static void forget_model(void *record)
{
    mr_mutex_lock(&lock);
    mr_span_remove(&models, record);
    mr_mutex_unlock(&lock);
    mr_meta_free(record);
}

/* 0 if there is no memory, or the visit has failed. */
static uint64_t number_model(mr_ascend_visit *visit, void *handle)
{
    uintptr_t key = (uintptr_t)handle;
    const model *known = (const model *)mr_span_at(models, key);
    if (known != NULL)
        return known->id;
    model *met = mr_meta_alloc(sizeof *met);
    if (met == NULL ||
        !MR_ACL_CALL(visit, aclmdlRIDestroyRegisterCallback, handle, forget_model, met)) {
        mr_meta_free(met);
        return 0;
    }
    *met = (model){{.start = key, .end = key + 1}, ++last_id};
    mr_span_insert(&models, &met->span);
    return met->id;
}

static uint64_t capture_id(mr_ascend_visit *visit, unsigned state, void *handle)
{
    if (state != MR_ACL_CAPTURING)
        return state == MR_ACL_NOT_CAPTURING ? 0 : NAMELESS_CAPTURE;
    /* Nothing can be tied to such a model, so its id is never met again. */
    if (visit->api->aclmdlRIDestroyRegisterCallback == NULL)
        return (uintptr_t)handle;
    mr_mutex_lock(&lock);
    uint64_t id = number_model(visit, handle);
    mr_mutex_unlock(&lock);
    return id;
}

moor_status mr_ascend_stream_identify(mr_backend *backend, int device, void *stream, uint64_t *id,
                                      uint64_t *capture)
{
    void *handle = NULL;
    mr_ascend_visit visit = mr_ascend_enter(backend, device);
    unsigned state = capture_state(&visit, stream, &handle);
    uint64_t found = capture_id(&visit, state, handle);
    /* For a free from an exit handler. */
    MR_TRY(mr_ascend_leave_teardown(&visit));
    if (state != MR_ACL_NOT_CAPTURING && found == 0)
        return MOOR_ERR_OUT_OF_MEMORY;
    *capture = found;
    /* ACL reuses its ids as it does handles, but only once the stream's work has finished. The low
     * bits of a handle are all alike, and callers hash by those. */
    if (found == 0)
        *id = (uintptr_t)stream ^ (uintptr_t)stream >> 8;
    return MOOR_OK;
}

moor_status mr_ascend_watch_graph(mr_backend *backend, int device, void *stream,
                                  void (*gone)(void *), void *user)
{
    void *handle = NULL;
    mr_ascend_visit visit = mr_ascend_enter(backend, device);
    unsigned state = capture_state(&visit, stream, &handle);
    bool offered = visit.api->aclmdlRIDestroyRegisterCallback != NULL;
    /* ACL destroys a model only once its launches have finished. */
    if (state == MR_ACL_CAPTURING && offered)
        MR_ACL_DO(&visit, aclmdlRIDestroyRegisterCallback, handle, gone, user);
    MR_TRY(mr_ascend_leave(&visit));
    if (state == MR_ACL_NOT_CAPTURING)
        return mr_fail(MOOR_ERR_INVALID, "watch_graph on a stream that is not capturing");
    if (state != MR_ACL_CAPTURING)
        return mr_fail(MOOR_ERR_DRIVER, "the stream's model capture has been invalidated");
    return offered ? MOOR_OK
                   : mr_ascend_lacks("aclmdlRIDestroyRegisterCallback",
                                     "serve a raw stream under capture; attach it, and announce "
                                     "the capture");
}
