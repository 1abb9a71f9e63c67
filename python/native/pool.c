/* Pools and their callbacks. */
#include "native.h"

#include <moorage/host.h>
#include <moorage/sleep.h>

_Thread_local bool caller_is_python;

/* Set, to None at least, only while this thread makes a pool. No Python code may run when an
 * existing pool pins: a collection could free one of its blocks under its own lock. */
static _Thread_local PyObject *progress_callback;

static int report_progress(void *user, size_t done, size_t total)
{
    (void)user;
    PyGILState_STATE state;
    PyObject *callback = progress_callback;
    if (callback == NULL || !gil_enter(&state))
        return 0;
    progress_callback = NULL;
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && callback != Py_None)
        Py_XDECREF(PyObject_CallFunction(callback, "nn", (Py_ssize_t)done, (Py_ssize_t)total));
    progress_callback = callback;
    bool cancel = PyErr_Occurred() != NULL;
    gil_leave(state);
    return cancel;
}

/* No block of the package's is left, since each holds its pool's handle. */
static moor_status destroy_pool(const holding *held)
{
    return moor_pool_destroy(held->object, MOOR_DESTROY_FORCE);
}

static int as_host_options(PyObject *tuple, void *out)
{
    moor_host_options *host = out;
    int flags, huge_pages, node;
    if (!PyArg_ParseTuple(tuple, "iiiiO&O&O&", &flags, &huge_pages, &node, &host->fd, as_size,
                          &host->threads, as_size, &host->piece_size, as_size, &host->object_size))
        return 0;
    host->flags = (uint64_t)flags;
    host->huge_pages = (moor_huge_pages)huge_pages;
    host->placement = node >= 0 ? MOOR_PLACE_ON_NODE : MOOR_PLACE_DEFAULT;
    host->place = node >= 0 ? node : 0;
    return 1;
}

FUNCTION(pool_create)
{
    handle *context;
    int kind, policy;
    PyObject *progress;
    moor_pool *pool;
    moor_status status;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    moor_host_options host = MOOR_HOST_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&iiiO&O&O&O&O", as_handle, &context, &kind, &options.device,
                          &policy, as_size, &options.size, as_size, &options.limit, as_size,
                          &options.cache_limit, as_host_options, &host, &progress))
        return NULL;
    options.kind = (moor_kind)kind;
    options.policy = (moor_policy)policy;
    options.host = kind == MOOR_PINNED ? &host : NULL;
    host.progress = report_progress;
    progress_callback = progress;
    WITHOUT_GIL(status, moor_pool_create(context->held.context, &options, &pool));
    progress_callback = NULL;
    if (status != MOOR_OK)
        return fail(status);
    holding held = {.release = destroy_pool, .context = context->held.context, .object = pool};
    PyObject *made = handle_new(held, context, NULL);
    /* The last report may have come too late to cancel. */
    if (PyErr_Occurred())
        Py_CLEAR(made);
    return made;
}

FUNCTION(pool_default)
{
    handle *context;
    int kind, device;
    moor_pool *pool;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&ii", as_handle, &context, &kind, &device))
        return NULL;
    WITHOUT_GIL(status, moor_pool_default(context->held.context, (moor_kind)kind, device, &pool));
    if (status != MOOR_OK)
        return fail(status);
    return handle_new((holding){.context = context->held.context, .object = pool}, context, NULL);
}

FUNCTION(pool_query)
{
    handle *pool;
    moor_pool_info info = MOOR_POOL_INFO_INIT;
    if (!PyArg_ParseTuple(args, "O&", as_handle, &pool))
        return NULL;
    moor_status status = moor_pool_query(pool->held.object, &info);
    if (status != MOOR_OK)
        return fail(status);
    return Py_BuildValue("iKN", info.device, (unsigned long long)info.devices,
                         PyBool_FromLong(info.policy == MOOR_POLICY_PAGED));
}

/* Python finds the callback by the pool's address, so the library holds no reference. */
static bool ask_for_relief(void *pool, const moor_pressure *pressure)
{
    PyObject *pools = PyImport_ImportModule("moorage._pool");
    if (pools == NULL)
        return false;
    PyObject *answer =
        PyObject_CallMethod(pools, "relieve", "nnn", (Py_ssize_t)pool, (Py_ssize_t)pressure->size,
                            (Py_ssize_t)pressure->attempt);
    bool retry = answer == Py_True;
    Py_XDECREF(answer);
    Py_DECREF(pools);
    return retry;
}

static int report_pressure(void *pool, const moor_pressure *pressure)
{
    PyGILState_STATE state;
    bool has_catcher = caller_is_python;
    if (!gil_enter(&state))
        return 0;
    caller_is_python = false;
    bool retry = !PyErr_Occurred() && ask_for_relief(pool, pressure);
    caller_is_python = has_catcher;
    if (!has_catcher && PyErr_Occurred())
        PyErr_WriteUnraisable(NULL);
    gil_leave(state);
    return retry;
}

FUNCTION(pool_on_pressure)
{
    handle *pool;
    int wanted;
    if (!PyArg_ParseTuple(args, "O&p", as_handle, &pool, &wanted))
        return NULL;
    void *object = pool->held.object;
    RETURN_WITHOUT_GIL(moor_pool_on_pressure(object, wanted ? report_pressure : NULL, object));
}

static bool read_stats(PyObject *object, moor_stats *stats)
{
    handle *pool;
    moor_status status;
    if (!as_handle(object, &pool))
        return false;
    WITHOUT_GIL(status, moor_pool_stats(pool->held.object, stats));
    if (status != MOOR_OK)
        fail(status);
    return status == MOOR_OK;
}

#define FIGURES(X)                                                                                 \
    X(blocks), X(requested), X(rounded), X(cached), X(pending), X(reserved), X(peak_requested),    \
        X(peak_rounded), X(peak_reserved), X(limit), X(allocations), X(failed_allocations),        \
        X(pages_moved), X(stream_waits), X(host_waits), X(locked), X(misplaced), X(pin_failures),  \
        X(asleep), X(spilled), X(spilled_live), X(peak_spilled), X(spill_limit)
#define FIELD(name)                                                                                \
    {                                                                                              \
        .text = #name                                                                              \
    }
#define FIGURE(name) PyLong_FromUnsignedLongLong(stats.name)

FAST_FUNCTION(pool_stats, 2)
{
    static record_field fields[] = {FIGURES(FIELD)};
    moor_stats stats = MOOR_STATS_INIT;
    if (!read_stats(args[0], &stats))
        return NULL;
    PyObject *values[] = {FIGURES(FIGURE)};
    return record_new(args[1], fields, values, sizeof fields / sizeof *fields);
}

FAST_FUNCTION(pool_room, 1)
{
    moor_stats stats = MOOR_STATS_INIT;
    if (!read_stats(args[0], &stats))
        return NULL;
    return Py_BuildValue("NNN", FIGURE(cached), FIGURE(reserved), FIGURE(limit));
}

/* -1 on failure, as in the next two. */
static int runs(PyObject *frame, PyObject *codes)
{
    PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
    int found = PySequence_Contains(codes, code);
    Py_DECREF(code);
    return found;
}

static int is_under(PyObject *frame, PyObject *codes)
{
    int found = 0;
    Py_INCREF(frame);
    while (frame != NULL && frame != Py_None && (found = runs(frame, codes)) == 0) {
        PyObject *caller = PyObject_GetAttrString(frame, "f_back");
        Py_DECREF(frame);
        frame = caller;
    }
    Py_XDECREF(frame);
    return frame != NULL ? found : -1;
}

/* Whether the innermost frame of each other thread runs one of `codes`, and no frame one of `busy`.
 * No Python code runs meanwhile, not even a collection, so the answer holds until the GIL goes. */
static int others_are_in(PyObject *codes, PyObject *busy)
{
    int collecting = PyGC_Disable();
    PyObject *list_frames = PySys_GetObject("_current_frames");
    PyObject *frames = list_frames != NULL ? PyObject_CallNoArgs(list_frames) : NULL;
    PyObject *thread, *frame;
    int inside = frames != NULL;
    for (Py_ssize_t at = 0; inside == 1 && PyDict_Next(frames, &at, &thread, &frame);) {
        if (PyLong_AsUnsignedLong(thread) != PyThread_get_thread_ident())
            inside = runs(frame, codes) == 1 && is_under(frame, busy) == 0;
    }
    Py_XDECREF(frames);
    if (collecting)
        (void)PyGC_Enable();
    return PyErr_Occurred() ? -1 : inside;
}

FUNCTION(others_are_in)
{
    PyObject *codes, *busy;
    int inside = PyArg_ParseTuple(args, "OO", &codes, &busy) ? others_are_in(codes, busy) : -1;
    return inside >= 0 ? PyBool_FromLong(inside) : NULL;
}

/* Keeps the GIL throughout. */
FUNCTION(pool_unspill_alone)
{
    handle *pool;
    PyObject *codes, *busy;
    int inside = PyArg_ParseTuple(args, "O&OO", as_handle, &pool, &codes, &busy)
                     ? others_are_in(codes, busy)
                     : -1;
    moor_status status = inside == 1 ? moor_pool_unspill(pool->held.object) : MOOR_OK;
    if (status != MOOR_OK && status != MOOR_ERR_OUT_OF_MEMORY && status != MOOR_ERR_BUSY)
        return fail(status);
    return inside >= 0 ? PyBool_FromLong(inside && status == MOOR_OK) : NULL;
}

/* The calls that take a pool alone, or with one number. */
#define ON_POOL(name)                                                                              \
    FUNCTION(name)                                                                                 \
    {                                                                                              \
        handle *pool;                                                                              \
        if (!PyArg_ParseTuple(args, "O&", as_handle, &pool))                                       \
            return NULL;                                                                           \
        RETURN_WITHOUT_GIL(moor_##name(pool->held.object));                                        \
    }
#define ON_POOL_WITH(name, type, format, ...)                                                      \
    FUNCTION(name)                                                                                 \
    {                                                                                              \
        handle *pool;                                                                              \
        type value;                                                                                \
        if (!PyArg_ParseTuple(args, "O&" format, as_handle, &pool, __VA_ARGS__))                   \
            return NULL;                                                                           \
        RETURN_WITHOUT_GIL(moor_##name(pool->held.object, value));                                 \
    }

ON_POOL(pool_cancel)
ON_POOL(pool_reset_peaks)
ON_POOL(pool_unspill)
ON_POOL_WITH(pool_grant, int, "i", &value)
ON_POOL_WITH(pool_revoke, int, "i", &value)
ON_POOL_WITH(pool_set_limit, size_t, "O&", as_size, &value)
ON_POOL_WITH(pool_set_spill, size_t, "O&", as_size, &value)
ON_POOL_WITH(pool_tag, const char *, "z", &value)
ON_POOL_WITH(pool_trim, size_t, "O&", as_size, &value)
ON_POOL_WITH(pool_wait, size_t, "O&", as_size, &value)

PyMethodDef pool_functions[] = {
    ENTRY(pool_cancel),
    ENTRY(pool_create),
    ENTRY(pool_default),
    ENTRY(pool_grant),
    ENTRY(pool_on_pressure),
    ENTRY(pool_query),
    ENTRY(pool_reset_peaks),
    ENTRY(pool_revoke),
    ENTRY(pool_set_limit),
    ENTRY(pool_set_spill),
    FAST_ENTRY(pool_stats),
    FAST_ENTRY(pool_room),
    ENTRY(pool_tag),
    ENTRY(pool_trim),
    ENTRY(pool_unspill),
    ENTRY(pool_wait),
    ENTRY(others_are_in),
    ENTRY(pool_unspill_alone),
    {0},
};
