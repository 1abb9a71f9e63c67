/* Telling streams and captures apart, and watching the models that captures make. */
#include "backend/ascend/driver.h"
#include "backend/vendor.h"
#include "base/meta.h"
#include "base/vector.h"

#define NAMELESS_CAPTURE UINT64_MAX

/* A model's handle may be that of one since destroyed, so each that we meet gets a number. ACL
 * reports its end at any time, so the list is the process's. It takes one function only once for a
 * model, so the watches are kept here. */
typedef struct model {
    mr_span span; /* its handle, as a range of one */
    uint64_t id;
    mr_vector watches; /* mr_watch */
} model;

/* Guards both and the models, and is held while ACL is asked to report on a model, which cannot end
 * meanwhile. */
static mr_mutex lock;
static mr_span *models;
static uint64_t last_id;

static unsigned capture_state(mr_ascend_scope *scope, void *stream, void **handle)
{
    unsigned state = MR_ACL_NOT_CAPTURING;
    /* The default stream cannot be captured, nor asked. */
    if (mr_ascend_stream(stream) == NULL || scope->api->aclmdlRICaptureGetInfo == NULL)
        return MR_ACL_NOT_CAPTURING;
    if (MR_ACL_CALL(scope, aclmdlRICaptureGetInfo, stream, &state, handle))
        return state;
    (void)mr_ascend_do_without(scope);
    return MR_ACL_NOT_CAPTURING;
}

bool mr_ascend_capturing(mr_ascend_scope *scope, void *stream)
{
    void *handle;
    return capture_state(scope, stream, &handle) != MR_ACL_NOT_CAPTURING;
}

static void forget_model(void *record)
{
    model *ended = record;
    mr_mutex_lock(&lock);
    mr_span_remove(&models, &ended->span);
    mr_mutex_unlock(&lock);
    for (size_t i = 0; i < ended->watches.count; i++)
        mr_watch_end(ended->watches.items[i]);
    mr_vector_destroy(&ended->watches);
    mr_meta_free(ended);
}

/* NULL if there is no memory, or the scope has failed. */
static model *meet_model(mr_ascend_scope *scope, void *handle)
{
    uintptr_t key = (uintptr_t)handle;
    model *met = (model *)mr_span_at(models, key);
    if (met != NULL)
        return met;
    met = mr_meta_alloc(sizeof *met);
    if (met == NULL ||
        !MR_ACL_CALL(scope, aclmdlRIDestroyRegisterCallback, handle, forget_model, met)) {
        mr_meta_free(met);
        return NULL;
    }
    *met = (model){.span = {.start = key, .end = key + 1}, .id = ++last_id};
    mr_span_insert(&models, &met->span);
    return met;
}

static uint64_t capture_id(mr_ascend_scope *scope, unsigned state, void *handle)
{
    if (state != MR_ACL_CAPTURING)
        return state == MR_ACL_NOT_CAPTURING ? 0 : NAMELESS_CAPTURE;
    /* Nothing can be tied to such a model, so its id is never met again. */
    if (scope->api->aclmdlRIDestroyRegisterCallback == NULL)
        return (uintptr_t)handle;
    mr_mutex_lock(&lock);
    const model *met = meet_model(scope, handle);
    uint64_t id = met != NULL ? met->id : 0;
    mr_mutex_unlock(&lock);
    return id;
}

moor_status mr_ascend_stream_identify(mr_backend *backend, int device, void *stream, uint64_t *id,
                                      uint64_t *capture)
{
    void *handle = NULL;
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    unsigned state = capture_state(&scope, stream, &handle);
    uint64_t found = capture_id(&scope, state, handle);
    /* For a free from an exit handler. */
    MR_TRY(mr_ascend_leave_teardown(&scope));
    if (state != MR_ACL_NOT_CAPTURING && found == 0)
        return MOOR_ERR_OUT_OF_MEMORY;
    *capture = found;
    /* ACL reuses its ids as it does handles, but only once the stream's work has finished. The low
     * bits of a handle are all alike, and callers hash by those. */
    if (found == 0)
        *id = (uintptr_t)stream ^ (uintptr_t)stream >> 8;
    return MOOR_OK;
}

/* ACL destroys a model only once its launches have finished. A failure of ACL's is left in the
 * scope. */
static moor_status watch_model(mr_ascend_scope *scope, unsigned state, void *handle,
                               mr_watch wanted)
{
    mr_watch *watch;
    MR_TRY(mr_watch_begin(state != MR_ACL_NOT_CAPTURING, state != MR_ACL_CAPTURING, &watch));
    if (scope->api->aclmdlRIDestroyRegisterCallback == NULL) {
        mr_watch_end(watch);
        return mr_ascend_lacks(
            "aclmdlRIDestroyRegisterCallback",
            "serve a raw stream under capture; attach it, and announce the capture");
    }
    mr_mutex_lock(&lock);
    model *met = meet_model(scope, handle);
    moor_status status =
        met != NULL ? mr_vector_push(&met->watches, watch) : MOOR_ERR_OUT_OF_MEMORY;
    if (status == MOOR_OK)
        *watch = wanted;
    else
        mr_watch_end(watch);
    mr_mutex_unlock(&lock);
    return status;
}

moor_status mr_ascend_watch_graph(mr_backend *backend, int device, void *stream,
                                  void (*gone)(void *), void *user)
{
    void *handle = NULL;
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    unsigned state = capture_state(&scope, stream, &handle);
    moor_status status = watch_model(&scope, state, handle, (mr_watch){gone, user});
    MR_TRY(mr_ascend_leave(&scope));
    return status;
}
