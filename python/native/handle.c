/* The type that owns a library object. */
#include "native.h"

static PyTypeObject *handle_type;

/* Nobody is there to catch a failure, and another exception may be on its way up. */
void holding_release(holding *held)
{
    PyObject *type, *value, *trace;
    moor_status status;
    if (held->release == NULL)
        return;
    if (held->needs_gil)
        status = held->release(held);
    else
        WITHOUT_GIL(status, held->release(held));
    held->release = NULL;
    if (status == MOOR_OK)
        return;
    PyErr_Fetch(&type, &value, &trace);
    fail(status);
    PyErr_WriteUnraisable((PyObject *)handle_type);
    PyErr_Restore(type, value, trace);
}

/* The thread that is collecting garbage, or 0. The GIL guards it. */
static unsigned long collector;

FAST_FUNCTION(note_collection, 2)
{
    bool starts =
        PyUnicode_Check(args[0]) && PyUnicode_CompareWithASCIIString(args[0], "start") == 0;
    collector = starts ? PyThread_get_thread_ident() : 0;
    Py_RETURN_NONE;
}

static int watch_collections(void)
{
    static PyMethodDef method = FAST_ENTRY(note_collection);
    PyObject *gc = PyImport_ImportModule("gc");
    PyObject *callbacks = gc != NULL ? PyObject_GetAttrString(gc, "callbacks") : NULL;
    PyObject *function = callbacks != NULL ? PyCFunction_New(&method, NULL) : NULL;
    int result = function != NULL ? PyList_Append(callbacks, function) : -1;
    Py_XDECREF(function);
    Py_XDECREF(callbacks);
    Py_XDECREF(gc);
    return result;
}

void holding_destroy(holding *held, PyObject *owner)
{
    /* The collector may finalise whatever destroys a block's stream, and then an object that drops
     * the block before that has had its own turn. */
    if (collector != 0 && owner != NULL && !is_handle(owner))
        held->stream_gone |= collector == PyThread_get_thread_ident();
    holding_release(held);
    Py_XDECREF(owner);
}

static void destroy(PyObject *object)
{
    handle *self = (handle *)object;
    PyObject_GC_UnTrack(object);
    /* While the interpreter ends, the driver may be gone and other threads stopped at any point.
     * The process's end returns everything. */
    if (Py_IsInitialized()) {
        holding_destroy(&self->held, self->kept);
        Py_XDECREF(self->parent);
    }
    PyObject_GC_Del(object);
    Py_DECREF(handle_type);
}

static int traverse(PyObject *object, visitproc visit, void *arg)
{
    Py_VISIT(handle_type);
    Py_VISIT(((handle *)object)->parent);
    Py_VISIT(((handle *)object)->kept);
    return 0;
}

/* Only the collector calls this. */
static void finalize(PyObject *object)
{
    holding *held = &((handle *)object)->held;
    if (held->before_collection != NULL && Py_IsInitialized())
        held->before_collection(held);
}

PyObject *handle_new(holding held, handle *parent, PyObject *kept)
{
    handle *self = PyObject_GC_New(handle, handle_type);
    if (self == NULL) {
        holding_release(&held);
        return NULL;
    }
    self->held = held;
    self->parent = Py_XNewRef((PyObject *)parent);
    self->kept = Py_XNewRef(kept);
    /* Otherwise it can be in no cycle, and would only slow each collection. */
    if (kept != NULL || (parent != NULL && PyObject_GC_IsTracked(&parent->base)))
        PyObject_GC_Track(self);
    return &self->base;
}

bool is_handle(PyObject *object)
{
    return Py_TYPE(object) == handle_type;
}

int as_handle(PyObject *object, void *out)
{
    if (object == Py_None) {
        fail_as("InvalidError", "the object is closed");
        return 0;
    }
    if (!is_handle(object)) {
        PyErr_Format(PyExc_TypeError, "%R is not one of Moorage's objects", object);
        return 0;
    }
    *(handle **)out = (handle *)object;
    return 1;
}

static PyObject *get_address(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromVoidPtr(((handle *)self)->held.object);
}

static PyObject *get_context(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromVoidPtr(((handle *)self)->held.context);
}

static PyObject *get_kind(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromLong(((handle *)self)->held.kind);
}

static PyObject *get_size(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromSize_t(((handle *)self)->held.size);
}

static PyObject *get_stream(PyObject *self, void *unused)
{
    (void)unused;
    const moor_stream *stream = ((handle *)self)->held.stream;
    if (stream == MOOR_STREAM_UNKNOWN)
        return PyLong_FromLong(-1);
    return PyLong_FromVoidPtr(moor_stream_native(stream));
}

int handle_start(PyObject *module)
{
    static PyGetSetDef fields[] = {
        {.name = "address", .get = get_address}, {.name = "context", .get = get_context},
        {.name = "kind", .get = get_kind},       {.name = "size", .get = get_size},
        {.name = "stream", .get = get_stream},   {0},
    };
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy},
                                  {Py_tp_traverse, traverse},
                                  {Py_tp_finalize, finalize},
                                  {Py_tp_getset, fields},
                                  {0}};
    static PyType_Spec spec = {.name = "moorage._native.Handle",
                               .basicsize = sizeof(handle),
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC |
                                        Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};
    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return handle_type != NULL && watch_collections() == 0 ? PyModule_AddType(module, handle_type)
                                                           : -1;
}
