/* Contexts, their streams and their clients. Any handle stands for its context. */
#include "native.h"

#include <moorage/metrics.h>
#include <moorage/sleep.h>

static moor_status close_context(const holding *held)
{
    return moor_close(held->context);
}

FUNCTION(open)
{
    moor_options options = MOOR_OPTIONS_INIT;
    holding held = {.release = close_context};
    moor_status status;
    int never_wait;
    if (!PyArg_ParseTuple(args, "zO&O&p", &options.backend, as_size, &options.limit, as_size,
                          &options.slack, &never_wait))
        return NULL;
    if (never_wait)
        options.slack = MOOR_SLACK_NEVER_WAIT;
    WITHOUT_GIL(status, moor_open(&options, &held.context));
    return status == MOOR_OK ? handle_new(held, NULL, NULL) : fail(status);
}

FUNCTION(default_context)
{
    holding held = {0};
    moor_status status;
    WITHOUT_GIL(status, moor_context_default(&held.context));
    return status == MOOR_OK ? handle_new(held, NULL, NULL) : fail(status);
}

FUNCTION(describe)
{
    handle *any;
    if (!PyArg_ParseTuple(args, "O&", as_handle, &any))
        return NULL;
    return Py_BuildValue("siK", moor_backend_name(any->held.context),
                         moor_device_count(any->held.context),
                         (unsigned long long)moor_backend_kinds(any->held.context));
}

FUNCTION(driver_version)
{
    handle *any;
    char text[MOOR_VERSION_SIZE];
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&", as_handle, &any))
        return NULL;
    WITHOUT_GIL(status, moor_driver_version(any->held.context, text, sizeof text));
    return status == MOOR_OK ? PyUnicode_DecodeFSDefault(text) : fail(status);
}

FUNCTION(version_compare)
{
    const char *left, *right;
    if (!PyArg_ParseTuple(args, "ss", &left, &right))
        return NULL;
    return PyLong_FromLong(moor_version_compare(left, right));
}

FAST_FUNCTION(lookup, 5)
{
    static record_field fields[] = {{.text = "address"},
                                    {.text = "size"},
                                    {.text = "offset"},
                                    {.text = "kind"},
                                    {.text = "device"}};
    handle *any;
    size_t address, length;
    moor_info info = MOOR_INFO_INIT;
    if (!as_handle(args[0], &any) || !as_size(args[1], &address) || !as_size(args[2], &length))
        return NULL;
    moor_status status = moor_lookup(any->held.context, (void *)address, length, &info);
    if (status != MOOR_OK)
        return fail(status);
    PyObject *values[] = {PyLong_FromVoidPtr(info.base), PyLong_FromSize_t(info.size),
                          PyLong_FromSize_t(info.offset),
                          Py_XNewRef(PyTuple_GetItem(args[3], info.kind)),
                          info.device < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(info.device)};
    return record_new(args[4], fields, values, sizeof fields / sizeof *fields);
}

/* Other threads may add pools and digits between two tries. */
FUNCTION(metrics)
{
    handle *any;
    int format;
    if (!PyArg_ParseTuple(args, "O&i", as_handle, &any, &format))
        return NULL;
    for (size_t room = 4096, length = 0;; room = 2 * length) {
        moor_status status;
        char *text = PyMem_Malloc(room);
        if (text == NULL)
            return PyErr_NoMemory();
        WITHOUT_GIL(status, moor_metrics(any->held.context, (moor_metrics_format)format, text, room,
                                         &length));
        if (status != MOOR_OK || length < room) {
            PyObject *result = status == MOOR_OK ? PyUnicode_FromString(text) : fail(status);
            PyMem_Free(text);
            return result;
        }
        PyMem_Free(text);
    }
}

/* A sleep or a wake, with its one flag. */
static PyObject *change_sleep(PyObject *args, __typeof__(moor_sleep_with) *change, uint64_t flag)
{
    handle *any;
    const char *tag;
    int flagged;
    moor_moved moved = MOOR_MOVED_INIT;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&zp", as_handle, &any, &tag, &flagged))
        return NULL;
    WITHOUT_GIL(status, change(any->held.context, tag, flagged ? flag : 0, &moved));
    if (status != MOOR_OK || PyErr_Occurred())
        return fail(status);
    return Py_BuildValue("nn", (Py_ssize_t)moved.device, (Py_ssize_t)moved.copied);
}

FUNCTION(sleep)
{
    return change_sleep(args, moor_sleep_with, MOOR_SLEEP_DROP);
}

FUNCTION(wake)
{
    return change_sleep(args, moor_wake_with, MOOR_WAKE_RELEASE);
}

static int append_row(PyObject *list, PyObject *row)
{
    int result = row != NULL ? PyList_Append(list, row) : -1;
    Py_XDECREF(row);
    return result;
}

static int append_tag(void *list, const moor_tag_use *use)
{
    PyGILState_STATE state;
    if (!gil_enter(&state))
        return -1;
    int result = append_row(list, Py_BuildValue("ynnnn", use->tag, (Py_ssize_t)use->requested,
                                                (Py_ssize_t)use->reserved, (Py_ssize_t)use->asleep,
                                                (Py_ssize_t)use->saved));
    gil_leave(state);
    return result;
}

FUNCTION(tag_uses)
{
    handle *any;
    PyObject *list;
    if (!PyArg_ParseTuple(args, "O&O!", as_handle, &any, &PyList_Type, &list))
        return NULL;
    RETURN_WITHOUT_GIL(moor_tag_walk(any->held.context, append_tag, list));
}

static moor_status detach_stream(const holding *held)
{
    return moor_stream_detach(held->stream);
}

FUNCTION(stream_create)
{
    handle *context;
    int device;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&i", as_handle, &context, &device))
        return NULL;
    holding held = {.release = detach_stream, .context = context->held.context};
    WITHOUT_GIL(status, moor_stream_create(held.context, device, &held.stream));
    return status == MOOR_OK ? handle_new(held, context, NULL) : fail(status);
}

/* The handle owns nothing, since the caller knows when the native stream goes. */
FUNCTION(stream_attach)
{
    handle *context;
    int device;
    size_t native;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&iO&", as_handle, &context, &device, as_size, &native))
        return NULL;
    holding held = {.context = context->held.context};
    WITHOUT_GIL(status, moor_stream_attach(held.context, device, (void *)native, &held.stream));
    return status == MOOR_OK ? handle_new(held, context, NULL) : fail(status);
}

FUNCTION(stream_detach)
{
    handle *stream;
    if (!PyArg_ParseTuple(args, "O&", as_handle, &stream))
        return NULL;
    RETURN_WITHOUT_GIL(detach_stream(&stream->held));
}

/* The start of an announced capture records an event on each stream, and that is all it is for. */
static moor_status fence_streams(moor_context *context, int device)
{
    moor_status status = moor_device_capture_begin(context, device);
    return status == MOOR_OK ? moor_device_capture_end(context, device) : status;
}

FUNCTION(streams_fence)
{
    handle *context;
    int device;
    if (!PyArg_ParseTuple(args, "O&i", as_handle, &context, &device))
        return NULL;
    RETURN_WITHOUT_GIL(fence_streams(context->held.context, device));
}

FUNCTION(stream_sync)
{
    handle *any;
    int device;
    moor_stream *stream;
    if (!PyArg_ParseTuple(args, "O&iO&", as_handle, &any, &device, as_stream, &stream))
        return NULL;
    RETURN_WITHOUT_GIL(moor_stream_follow(any->held.context, device, MOOR_STREAM_IDLE, stream));
}

FUNCTION(stream_follow)
{
    handle *any;
    int device;
    moor_stream *stream, *leader;
    if (!PyArg_ParseTuple(args, "O&iO&O&", as_handle, &any, &device, as_stream, &stream, as_stream,
                          &leader))
        return NULL;
    RETURN_WITHOUT_GIL(moor_stream_follow(any->held.context, device, stream, leader));
}

FUNCTION(client)
{
    handle *context;
    const char *name;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&s", as_handle, &context, &name))
        return NULL;
    holding held = {.context = context->held.context};
    WITHOUT_GIL(status, moor_client_get(held.context, name, &held.client));
    return status == MOOR_OK ? handle_new(held, context, NULL) : fail(status);
}

static int append_use(void *list, const moor_client_use *use)
{
    return append_row(list, Py_BuildValue("siinn", use->name, (int)use->kind, use->device,
                                          (Py_ssize_t)use->bytes, (Py_ssize_t)use->peak));
}

FUNCTION(client_uses)
{
    handle *any;
    PyObject *list;
    if (!PyArg_ParseTuple(args, "O&O!", as_handle, &any, &PyList_Type, &list))
        return NULL;
    return none_or_fail(moor_client_walk(any->held.context, append_use, list));
}

PyMethodDef context_functions[] = {
    ENTRY(client),
    ENTRY(client_uses),
    ENTRY(default_context),
    ENTRY(describe),
    ENTRY(driver_version),
    FAST_ENTRY(lookup),
    ENTRY(metrics),
    ENTRY(open),
    ENTRY(sleep),
    ENTRY(stream_create),
    ENTRY(stream_attach),
    ENTRY(stream_detach),
    ENTRY(stream_follow),
    ENTRY(stream_sync),
    ENTRY(streams_fence),
    ENTRY(tag_uses),
    ENTRY(version_compare),
    ENTRY(wake),
    {0},
};
