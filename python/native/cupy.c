/* CuPy's allocator for the usual array: no memory hook, no limit of CuPy's, and a stream that CuPy
 * keeps alive. All else, and every shortage, is left to moorage.cupy. */
#include "native.h"

#define MOST_DEVICES 64

/* As cupy/cuda/memory.pxd declares them for extensions. Their constructors are slow,
 * so the fields are set here, once `laid_out_so` has seen them there. */
typedef struct {
    PyObject base;
    intptr_t ptr;
    size_t size;
    int device;
} base_memory;

typedef struct {
    PyObject base;
    void *methods;
    intptr_t ptr;
    int device;
    PyObject *memory;
} memory_pointer;

/* Two functions that CuPy exports to extensions. A capsule's name is its function's signature. */
typedef struct {
    int given;
    int device;
} stream_arguments;
static int (*get_device)(int skip_dispatch);
static PyObject *(*get_stream)(int skip_dispatch, stream_arguments *optional);
#define GET_DEVICE_SIGNATURE "int (int __pyx_skip_dispatch)"
#define GET_STREAM_SIGNATURE                                                                       \
    "PyObject *(int __pyx_skip_dispatch, struct "                                                  \
    "__pyx_opt_args_4cupy_4cuda_6stream_get_current_stream *__pyx_optional_args)"

/* The arguments of cupy_methods, which _native.pyi describes. */
enum {
    MALLOC,
    USED_BYTES,
    PLACE,
    ARGUMENT,
    GET_DEVICE,
    GET_STREAM,
    GET_HOOKS,
    NULL_STREAM,
    EXTERNAL_STREAM,
    BASE_MEMORY,
    POINTER,
    PARTS
};
static PyObject *parts[PARTS], *argument_name;
static void *pointer_methods;

/* ---- A BaseMemory that owns a block, as a handle would ---- */

typedef struct {
    base_memory shown; /* Python may write to these */
    holding held;
    PyObject *stream; /* NULL for the default one */
} memory;

static PyTypeObject *memory_type;

static void destroy_memory(PyObject *object)
{
    memory *self = (memory *)object;
    PyObject_GC_UnTrack(object);
    if (Py_IsInitialized())
        holding_destroy(&self->held, self->stream);
    PyObject_GC_Del(object);
    Py_DECREF(memory_type);
}

static int traverse_memory(PyObject *object, visitproc visit, void *arg)
{
    Py_VISIT(((memory *)object)->stream);
    return 0;
}

/* Only the collector calls this, and it may finalise the stream too. */
static void finalize_memory(PyObject *object)
{
    ((memory *)object)->held.stream_gone = true;
}

static PyObject *memory_type_new(PyObject *base)
{
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy_memory},
                                  {Py_tp_traverse, traverse_memory},
                                  {Py_tp_finalize, finalize_memory},
                                  {0}};
    static PyType_Spec spec = {.name = "moorage.cupy.Memory",
                               .basicsize = sizeof(memory),
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC |
                                        Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};
    return PyType_FromSpecWithBases(&spec, base);
}

/* Frees the block if it fails, or if the pressure callback has left an exception. */
static PyObject *point_to(holding *held, PyObject *stream)
{
    memory *owner = PyErr_Occurred() ? NULL : PyObject_GC_New(memory, memory_type);
    if (owner == NULL) {
        holding_release(held);
        return NULL;
    }
    owner->held = *held;
    owner->stream = Py_XNewRef(stream);
    memory_pointer *pointer = PyObject_GC_New(memory_pointer, (PyTypeObject *)parts[POINTER]);
    if (pointer == NULL) {
        Py_DECREF(&owner->shown.base);
        return NULL;
    }
    pointer->ptr = owner->shown.ptr = (intptr_t)held->object;
    pointer->device = owner->shown.device = held->device;
    owner->shown.size = held->size;
    pointer->methods = pointer_methods;
    pointer->memory = &owner->shown.base;
    /* A cycle can lead only through the stream. */
    if (stream != NULL) {
        PyObject_GC_Track(owner);
        PyObject_GC_Track(pointer);
    }
    return &pointer->base;
}

/* ---- Devices ---- */

/* Set at a device's first allocation, and kept for good. */
typedef struct {
    handle *pool, *client;
    PyObject *get_limit, *used_bytes; /* of CuPy's own pool */
} place;

static place places[MOST_DEVICES];
static bool has_one_device;

/* Negative on failure. */
static int current_device(void)
{
    return has_one_device ? 0 : get_device(0);
}

static bool join(int device)
{
    place found;
    PyObject *kept = PyObject_CallFunction(parts[PLACE], "i", device);
    if (kept == NULL || !PyArg_ParseTuple(kept, "O&O&OO", as_handle, &found.pool, as_handle,
                                          &found.client, &found.get_limit, &found.used_bytes)) {
        Py_XDECREF(kept);
        return false;
    }
    places[device] = found;
    has_one_device = moor_device_count(found.pool->held.context) == 1;
    return true;
}

/* ---- The pool's methods ---- */

/* Each thread has one dictionary of hooks for good. This is the last caller's. */
static PyObject *hooks;
static uint64_t hooks_thread;

/* -1 on failure. */
static int has_hooks_or_limit(const place *where)
{
    uint64_t thread = PyThreadState_GetID(PyThreadState_Get());
    if (hooks == NULL || thread != hooks_thread) {
        PyObject *found = PyObject_CallNoArgs(parts[GET_HOOKS]), *former = hooks;
        hooks = found;
        hooks_thread = thread;
        int any = found != NULL ? PyObject_IsTrue(found) : -1;
        Py_XDECREF(former);
        if (any != 0)
            return any;
    } else if (PyDict_Size(hooks) != 0) {
        return 1;
    }
    PyObject *limit = PyObject_CallNoArgs(where->get_limit);
    int limited = limit != NULL ? PyObject_IsTrue(limit) : -1;
    Py_XDECREF(limit);
    return limited;
}

static PyObject *in_general(PyObject *size, PyObject *tried)
{
    return PyErr_Occurred() ? NULL : PyObject_CallFunctionObjArgs(parts[MALLOC], size, tried, NULL);
}

static bool read_stream(PyObject *stream, moor_stream **found)
{
    PyObject *argument = PyObject_GetAttr(stream, argument_name);
    if (argument == NULL) {
        PyErr_Clear();
        argument = PyObject_CallFunctionObjArgs(parts[ARGUMENT], stream, NULL);
    }
    bool known = argument != NULL && as_stream(argument, found);
    Py_XDECREF(argument);
    return known;
}

static PyObject *take(PyObject *size, int device, PyObject *stream)
{
    holding held = {
        .client = places[device].client->held.client, .kind = MOOR_DEVICE, .device = device};
    bool is_null = stream == parts[NULL_STREAM];
    if (!is_null && PyType_IsSubtype(Py_TYPE(stream), (PyTypeObject *)parts[EXTERNAL_STREAM]))
        return in_general(size, Py_False);
    if (!as_size(size, &held.size) || (!is_null && !read_stream(stream, &held.stream)))
        return NULL;
    moor_status status = block_take(places[device].pool, FRAMEWORK_ALIGNMENT, true, &held);
    if (status == MOOR_ERR_OUT_OF_MEMORY || status == MOOR_ERR_TOO_LARGE)
        return in_general(size, Py_True);
    if (status != MOOR_OK)
        return fail(status);
    return point_to(&held, is_null ? NULL : stream);
}

static bool names_size(PyObject *keywords)
{
    return PyTuple_Size(keywords) == 1 &&
           PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, 0), "size") == 0;
}

static PyObject *allocate(__attribute__((unused)) PyObject *self, PyObject *const *args,
                          Py_ssize_t positional, PyObject *keywords)
{
    if (positional != (keywords == NULL) || (keywords != NULL && !names_size(keywords)))
        return PyErr_Format(PyExc_TypeError, "malloc() takes one argument, size");
    int device = current_device();
    if ((unsigned)device >= MOST_DEVICES || (places[device].pool == NULL && !join(device)) ||
        has_hooks_or_limit(&places[device]) != 0)
        return in_general(args[0], Py_False);
    PyObject *stream = get_stream(0, &(stream_arguments){.given = 1, .device = device});
    PyObject *pointer = stream != NULL ? take(args[0], device, stream) : NULL;
    Py_XDECREF(stream);
    return pointer;
}

FUNCTION(used_bytes)
{
    int device = current_device();
    if ((unsigned)device >= MOST_DEVICES || places[device].pool == NULL)
        return PyErr_Occurred() ? NULL : PyObject_CallNoArgs(parts[USED_BYTES]);
    size_t older;
    PyObject *number = PyObject_CallNoArgs(places[device].used_bytes);
    bool known = number != NULL && as_size(number, &older);
    Py_XDECREF(number);
    return known ? PyLong_FromSize_t(older + places[device].pool->held.size) : NULL;
}

/* ---- Checking this release of CuPy ---- */

static bool has_size(PyObject *type, size_t size)
{
    PyObject *number = PyObject_GetAttrString(type, "__basicsize__");
    bool same = number != NULL && PyLong_AsSize_t(number) == size;
    Py_XDECREF(number);
    return same;
}

static bool reads_as(base_memory *object, const char *name, long value)
{
    PyObject *number = PyObject_GetAttrString(&object->base, name);
    bool same = number != NULL && PyLong_AsLong(number) == value;
    Py_XDECREF(number);
    return same;
}

/* Also learns the table of methods that all pointers share. May leave an exception. */
static bool laid_out_so(PyObject *base_type, PyObject *pointer_type)
{
    base_memory *base = NULL;
    if (!has_size(base_type, sizeof(base_memory)) ||
        !has_size(pointer_type, sizeof(memory_pointer)) ||
        !PyType_IS_GC((PyTypeObject *)pointer_type) ||
        (base = (void *)PyObject_CallNoArgs(base_type)) == NULL)
        return false;
    *base = (base_memory){.base = base->base, .ptr = 1, .size = 2, .device = 3};
    memory_pointer *pointer = (void *)PyObject_CallFunction(pointer_type, "Oi", base, 4);
    bool same = pointer != NULL && reads_as(base, "size", 2) && pointer->ptr == 5 &&
                pointer->device == 3 && pointer->memory == &base->base;
    if (same)
        pointer_methods = pointer->methods;
    Py_XDECREF((PyObject *)pointer);
    Py_DECREF(&base->base);
    return same;
}

FUNCTION(cupy_methods)
{
    static PyMethodDef methods[] = {
        {.ml_name = "malloc",
         .ml_meth = (PyCFunction)(void (*)(void))allocate,
         .ml_flags = METH_FASTCALL | METH_KEYWORDS},
        {.ml_name = "used_bytes", .ml_meth = py_used_bytes, .ml_flags = METH_NOARGS}};
    if (PyTuple_Size(args) != PARTS)
        return PyErr_Format(PyExc_TypeError, "cupy_methods takes %d arguments", PARTS);
    if (!PyCapsule_IsValid(PyTuple_GetItem(args, GET_DEVICE), GET_DEVICE_SIGNATURE) ||
        !PyCapsule_IsValid(PyTuple_GetItem(args, GET_STREAM), GET_STREAM_SIGNATURE) ||
        !laid_out_so(PyTuple_GetItem(args, BASE_MEMORY), PyTuple_GetItem(args, POINTER)))
        return PyErr_Occurred() ? NULL : PyDict_New();
    /* Former ones are kept, since another thread may be inside a call. */
    for (int part = 0; part < PARTS; part++)
        parts[part] = Py_NewRef(PyTuple_GetItem(args, part));
    if (memory_type == NULL &&
        ((argument_name = PyUnicode_InternFromString("_moorage_argument")) == NULL ||
         (memory_type = (void *)memory_type_new(parts[BASE_MEMORY])) == NULL))
        return NULL;
    get_device = PyCapsule_GetPointer(parts[GET_DEVICE], GET_DEVICE_SIGNATURE);
    get_stream = PyCapsule_GetPointer(parts[GET_STREAM], GET_STREAM_SIGNATURE);
    return Py_BuildValue("{sNsN}", methods[0].ml_name, PyCFunction_New(&methods[0], NULL),
                         methods[1].ml_name, PyCFunction_New(&methods[1], NULL));
}

PyMethodDef cupy_functions[] = {ENTRY(cupy_methods), {0}};
