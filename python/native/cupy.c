/* CuPy's allocator for the usual array: no memory hook, no limit of CuPy's, and a stream that CuPy
 * keeps alive. All else, and every shortage, is left to moorage.cupy. */
#include "native.h"

/* As cupy/cuda/memory.pxd declares them for extensions. Their constructors are slow,
 * so the fields are set here, once `laid_out_so` has seen them there. */
typedef struct {
    PyObject base;
    intptr_t ptr;
    size_t size;
    int device;
    PyObject *owner;
} unowned_memory;

typedef struct {
    PyObject base;
    void *methods;
    intptr_t ptr;
    int device;
    PyObject *memory;
} memory_pointer;

/* The arguments of cupy_allocator, which _native.pyi describes. */
enum {
    GENERAL,
    PLACES,
    GET_DEVICE,
    GET_STREAM,
    GET_HOOKS,
    GET_LIMIT,
    NULL_STREAM,
    EXTERNAL_STREAM,
    MEMORY,
    POINTER,
    PARTS
};
static PyObject *parts[PARTS], *nothing, *ptr_name;
static newfunc new_memory, new_pointer;

/* The number of the device, where the process has only one. */
static PyObject *only_device;

/* Each thread has one dictionary of hooks for good. This is the last caller's. */
static PyObject *hooks;
static uint64_t hooks_thread;

/* -1 on failure. */
static int has_hooks_or_limit(void)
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
    PyObject *limit = PyObject_CallNoArgs(parts[GET_LIMIT]);
    int limited = limit != NULL ? PyObject_IsTrue(limit) : -1;
    Py_XDECREF(limit);
    return limited;
}

/* Takes over the reference to `value`. */
static void replace(PyObject **field, PyObject *value)
{
    PyObject *former = *field;
    *field = value;
    Py_DECREF(former);
}

/* Takes over the reference to `block`, which may be NULL. */
static PyObject *point_to(PyObject *block, const holding *held)
{
    unowned_memory *memory = NULL;
    memory_pointer *pointer = NULL;
    if (block == NULL ||
        (memory = (void *)new_memory((PyTypeObject *)parts[MEMORY], nothing, NULL)) == NULL ||
        (pointer = (void *)new_pointer((PyTypeObject *)parts[POINTER], nothing, NULL)) == NULL) {
        Py_XDECREF(block);
        Py_XDECREF((PyObject *)memory);
        return NULL;
    }
    pointer->ptr = memory->ptr = (intptr_t)held->object;
    pointer->device = memory->device = held->device;
    memory->size = held->size;
    replace(&memory->owner, block);
    replace(&pointer->memory, &memory->base);
    /* They lead only to the block. */
    if (!PyObject_GC_IsTracked(block)) {
        PyObject_GC_UnTrack(memory);
        PyObject_GC_UnTrack(pointer);
    }
    return &pointer->base;
}

static PyObject *in_general(PyObject *size, PyObject *tried)
{
    return PyErr_Occurred() ? NULL
                            : PyObject_CallFunctionObjArgs(parts[GENERAL], size, tried, NULL);
}

static bool read_stream(PyObject *stream, moor_stream **found)
{
    PyObject *number = PyObject_GetAttr(stream, ptr_name);
    bool known = number != NULL && as_stream(number, found);
    Py_XDECREF(number);
    return known;
}

static PyObject *take(PyObject *size, handle *pool, holding *held, PyObject *stream)
{
    bool is_null = stream == parts[NULL_STREAM];
    if (!is_null && PyType_IsSubtype(Py_TYPE(stream), (PyTypeObject *)parts[EXTERNAL_STREAM]))
        return in_general(size, Py_False);
    if (!as_size(size, &held->size) || (!is_null && !read_stream(stream, &held->stream)))
        return NULL;
    moor_status status = block_take(pool, FRAMEWORK_ALIGNMENT, true, held);
    if (status == MOOR_ERR_OUT_OF_MEMORY)
        return in_general(size, Py_True);
    if (status != MOOR_OK)
        return fail(status);
    return point_to(block_new(held, pool, is_null ? NULL : stream), held);
}

/* `place` is the device's pool and client, or NULL. */
static PyObject *on_device(PyObject *size, PyObject *device, PyObject *place)
{
    handle *pool, *client;
    if (place == NULL || has_hooks_or_limit() != 0 ||
        !as_handle(PyTuple_GetItem(place, 0), &pool) ||
        !as_handle(PyTuple_GetItem(place, 1), &client))
        return in_general(size, Py_False);
    if (only_device == NULL && moor_device_count(pool->held.context) == 1)
        only_device = Py_NewRef(device);
    holding held = {
        .client = client->held.client, .kind = MOOR_DEVICE, .device = (int)PyLong_AsLong(device)};
    PyObject *stream = PyObject_CallFunctionObjArgs(parts[GET_STREAM], device, NULL);
    PyObject *pointer = stream != NULL ? take(size, pool, &held, stream) : NULL;
    Py_XDECREF(stream);
    return pointer;
}

static PyObject *allocate(__attribute__((unused)) PyObject *self, PyObject *size)
{
    PyObject *device =
        only_device != NULL ? Py_NewRef(only_device) : PyObject_CallNoArgs(parts[GET_DEVICE]);
    if (device == NULL)
        return NULL;
    /* Another thread may replace it whenever this one lets go of the GIL. */
    PyObject *place = Py_XNewRef(PyDict_GetItemWithError(parts[PLACES], device));
    PyObject *pointer = on_device(size, device, place);
    Py_XDECREF(place);
    Py_DECREF(device);
    return pointer;
}

static bool has_size(PyObject *type, size_t size)
{
    PyObject *number = PyObject_GetAttrString(type, "__basicsize__");
    bool same = number != NULL && PyLong_AsSize_t(number) == size;
    Py_XDECREF(number);
    return same;
}

/* May leave an exception. */
static bool laid_out_so(PyObject *memory_type, PyObject *pointer_type)
{
    if (!has_size(memory_type, sizeof(unowned_memory)) ||
        !has_size(pointer_type, sizeof(memory_pointer)))
        return false;
    unowned_memory *memory = (void *)PyObject_CallFunction(memory_type, "iiOi", 1, 2, Py_True, 3);
    memory_pointer *pointer =
        memory != NULL ? (void *)PyObject_CallFunction(pointer_type, "Oi", memory, 4) : NULL;
    bool same = pointer != NULL && memory->ptr == 1 && memory->size == 2 && memory->device == 3 &&
                memory->owner == Py_True && pointer->ptr == 5 && pointer->device == 3 &&
                pointer->memory == &memory->base;
    Py_XDECREF((PyObject *)pointer);
    Py_XDECREF((PyObject *)memory);
    return same;
}

FUNCTION(cupy_allocator)
{
    static PyMethodDef definition = {.ml_name = "malloc", .ml_meth = allocate, .ml_flags = METH_O};
    if (PyTuple_Size(args) != PARTS)
        return PyErr_Format(PyExc_TypeError, "cupy_allocator takes %d arguments", PARTS);
    if (!laid_out_so(PyTuple_GetItem(args, MEMORY), PyTuple_GetItem(args, POINTER)))
        return PyErr_Occurred() ? NULL : Py_NewRef(PyTuple_GetItem(args, GENERAL));
    if ((nothing = PyTuple_New(0)) == NULL ||
        (ptr_name = PyUnicode_InternFromString("ptr")) == NULL)
        return NULL;
    /* Former ones are kept, since another thread may be inside a call. */
    for (int part = 0; part < PARTS; part++)
        parts[part] = Py_NewRef(PyTuple_GetItem(args, part));
    new_memory = (newfunc)PyType_GetSlot((PyTypeObject *)parts[MEMORY], Py_tp_new);
    new_pointer = (newfunc)PyType_GetSlot((PyTypeObject *)parts[POINTER], Py_tp_new);
    return PyCFunction_New(&definition, NULL);
}

PyMethodDef cupy_functions[] = {ENTRY(cupy_allocator), {0}};
