/* The part of the Python package that Python cannot do alone. Private to the package.
 *
 * Every library object belongs to one handle, and is released when that handle is destroyed. A
 * handle holds the handles that its object depends on, and a call holds those among its arguments.
 * So Python's reference counts alone keep the order right, and closing only drops a reference.
 *
 * A library call that may wait for a lock or call the driver runs without the GIL. Whoever holds
 * that lock, or one of the driver's, may be waiting for a callback that needs the GIL. */
#ifndef MOORAGE_NATIVE_H
#define MOORAGE_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <moorage/client.h>
#include <moorage/stream.h>

#include <stdbool.h>

/* ---- handle.c ---- */

typedef struct holding holding;
struct holding {
    moor_status (*release)(const holding *held); /* NULL if the object is not ours to release */
    /* The collector is about to finalise and clear what the handle keeps, in any order. Other
     * finalisers may still use the object. May be NULL. */
    void (*before_collection)(holding *held);
    moor_context *context;
    void *object; /* the pool or sparse buffer, or the address of memory */
    /* Of memory, its bytes. Of a pool, those of the blocks that came through this handle, each
     * rounded as CuPy does. */
    size_t size;
    size_t *pool_size;   /* a block's: that count, which the GIL guards */
    moor_stream *stream; /* a stream itself, or a block's own */
    bool needs_gil;      /* `release` is called with the GIL, and lets go of it where it must */
    bool stream_gone;    /* a block's may have been destroyed by the time of the free */
    moor_client *client; /* which counts a block, as the next two say */
    moor_kind kind;
    int device;
};

/* The collector sees into handles, but never clears one: a cycle also has some Python object. */
typedef struct {
    PyObject base;
    holding held;
    PyObject *parent;
    PyObject *kept; /* the owner of a block's stream, or of registered memory */
} handle;

/* Releases the object now, and reports a failure as unraisable. */
void holding_release(holding *held);

/* The same for a destructor, which then drops its reference to `owner`: what keeps a block's stream
 * or registered memory alive, or NULL. */
void holding_destroy(holding *held, PyObject *owner);

/* Releases the object if it fails. `parent` and `kept` may be NULL. */
PyObject *handle_new(holding held, handle *parent, PyObject *kept);
bool is_handle(PyObject *object);
int as_handle(PyObject *object, void *out); /* for "O&"; borrowed */
int handle_start(PyObject *module);

/* ---- convert.c ---- */

/* Converters for "O&". */
int as_size(PyObject *object, void *out);   /* size_t, also for addresses */
int as_stream(PyObject *object, void *out); /* moor_stream *; see _native.pyi */

/* The names of a record's fields. They are made objects at their first use. */
typedef struct {
    const char *text;
    PyObject *name;
} record_field;

/* An instance of a frozen dataclass, made without its slow __init__. Takes over the references of
 * `values`, among which a NULL is a failure. */
PyObject *record_new(PyObject *type, record_field *fields, PyObject **values, size_t count);

/* Raises the class `name` of moorage._errors, and returns NULL. */
PyObject *fail_as(const char *name, const char *message);
/* Likewise for a library call's failure, unless a callback has raised something already. */
PyObject *fail(moor_status status);
PyObject *none_or_fail(moor_status status);

#define WITHOUT_GIL(status, call)                                                                  \
    do {                                                                                           \
        PyThreadState *saved = PyEval_SaveThread();                                                \
        (status) = (call);                                                                         \
        PyEval_RestoreThread(saved);                                                               \
    } while (0)

#define RETURN_WITHOUT_GIL(call)                                                                   \
    do {                                                                                           \
        moor_status result;                                                                        \
        WITHOUT_GIL(result, call);                                                                 \
        return none_or_fail(result);                                                               \
    } while (0)

/* A function of the module, and its line in a table. */
#define FUNCTION(name)                                                                             \
    static PyObject *py_##name(__attribute__((unused)) PyObject *module,                           \
                               __attribute__((unused)) PyObject *args)
#define ENTRY(name)                                                                                \
    {                                                                                              \
        .ml_name = #name, .ml_meth = py_##name, .ml_flags = METH_VARARGS                           \
    }

/* The same for one that is called often, with `count` arguments in the array `args`. */
#define FAST_FUNCTION(name, count)                                                                 \
    static PyObject *fast_##name(PyObject *const *args);                                           \
    static PyObject *py_##name(__attribute__((unused)) PyObject *module, PyObject *const *args,    \
                               Py_ssize_t given)                                                   \
    {                                                                                              \
        return given == (count)                                                                    \
                   ? fast_##name(args)                                                             \
                   : PyErr_Format(PyExc_TypeError, #name " takes " #count " arguments");           \
    }                                                                                              \
    static PyObject *fast_##name(PyObject *const *args)
#define FAST_ENTRY(name)                                                                           \
    {                                                                                              \
        .ml_name = #name, .ml_meth = (PyCFunction)(void (*)(void))py_##name,                       \
        .ml_flags = METH_FASTCALL                                                                  \
    }

/* ---- block.c ---- */

/* That of the frameworks' own blocks, which textures and O_DIRECT need. */
#define FRAMEWORK_ALIGNMENT 512

/* Allocates what `held` describes, and counts it. The pressure callback may leave an exception. */
moor_status block_take(handle *pool, size_t alignment, bool tentative, holding *held);
/* Frees the block instead if there is such an exception. `stream_owner` may be NULL. */
PyObject *block_new(holding *held, handle *pool, PyObject *stream_owner);

/* ---- gil.c ---- */

/* Takes the GIL on any thread, unless the interpreter is ending. */
bool gil_enter(PyGILState_STATE *state);
void gil_leave(PyGILState_STATE state);
int gil_start(void);

/* ---- pool.c ---- */

/* Whether a Python caller on this thread will take what the pressure callback raises. */
extern _Thread_local bool caller_is_python;

/* ---- view.c ---- */

int view_start(PyObject *module);

extern PyMethodDef block_functions[], context_functions[], copy_functions[], cupy_functions[],
    dlpack_functions[], plane_functions[], pool_functions[];

#endif
