/* DLPack capsules, in both directions. The structs have the layout of DLPack 1. */
#include "native.h"

#include <stdlib.h>

#define PLAIN "dltensor"
#define VERSIONED "dltensor_versioned"

enum {
    DL_SIGNED = 0,
    DL_UNSIGNED = 1,
    DL_READ_ONLY = 1,
    DL_COPIED = 2
};

typedef struct {
    void *data;
    int32_t device_type;
    int32_t device;
    int32_t dimensions;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t offset;
} dl_tensor;

typedef struct dl_plain {
    dl_tensor tensor;
    void *manager;
    void (*deleter)(struct dl_plain *self);
} dl_plain;

typedef struct dl_versioned {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

typedef struct {
    union {
        dl_plain plain;
        dl_versioned versioned;
    };
    int64_t length;
    int64_t stride;
    PyObject *owner;
} loan;

/* From any thread, with or without the GIL, and even after the interpreter's end. */
static void end_loan(loan *lent)
{
    PyGILState_STATE state;
    if (gil_enter(&state)) {
        Py_DECREF(lent->owner);
        gil_leave(state);
    }
    free(lent);
}

static void delete_plain(dl_plain *self)
{
    end_loan(self->manager);
}

static void delete_versioned(dl_versioned *self)
{
    end_loan(self->manager);
}

/* A consumer renames the capsule that it takes over. */
static void drop_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, PLAIN) || PyCapsule_IsValid(capsule, VERSIONED))
        end_loan(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

FUNCTION(to_dlpack)
{
    handle *owner;
    size_t address, size;
    int versioned;
    dl_tensor tensor = {.dimensions = 1, .code = DL_UNSIGNED, .bits = 8, .lanes = 1};
    if (!PyArg_ParseTuple(args, "O&O&O&(ii)p", as_handle, &owner, as_size, &address, as_size, &size,
                          &tensor.device_type, &tensor.device, &versioned))
        return NULL;
    loan *lent = malloc(sizeof *lent);
    if (lent == NULL)
        return PyErr_NoMemory();
    *lent = (loan){.length = (int64_t)size, .stride = 1, .owner = Py_NewRef(&owner->base)};
    tensor.data = (void *)address;
    tensor.shape = &lent->length;
    tensor.strides = &lent->stride;
    if (versioned)
        lent->versioned = (dl_versioned){
            .major = 1, .manager = lent, .deleter = delete_versioned, .tensor = tensor};
    else
        lent->plain = (dl_plain){.tensor = tensor, .manager = lent, .deleter = delete_plain};
    PyObject *capsule = PyCapsule_New(lent, versioned ? VERSIONED : PLAIN, drop_capsule);
    if (capsule == NULL)
        end_loan(lent);
    return capsule;
}

/* The fields of _memory.Array. */
static PyObject *describe(const dl_tensor *tensor, bool read_only)
{
    Py_ssize_t bits = (Py_ssize_t)tensor->bits * tensor->lanes;
    if (bits % 8 != 0)
        return fail_as("UnsupportedError", "the array's items are not whole bytes");
    PyObject *shape = PyTuple_New(tensor->dimensions);
    PyObject *strides = PyTuple_New(tensor->dimensions);
    int64_t count = 1;
    bool dense = true;
    for (int32_t i = tensor->dimensions - 1; i >= 0 && !PyErr_Occurred(); i--) {
        int64_t stride = tensor->strides != NULL ? tensor->strides[i] : count;
        dense &= tensor->shape[i] == 1 || stride == count;
        count *= tensor->shape[i];
        (void)PyTuple_SetItem(shape, i, PyLong_FromLongLong(tensor->shape[i]));
        (void)PyTuple_SetItem(strides, i, PyLong_FromLongLong(stride));
    }
    if (PyErr_Occurred()) {
        Py_XDECREF(shape);
        Py_XDECREF(strides);
        return NULL;
    }
    bool integers =
        (tensor->code == DL_SIGNED || tensor->code == DL_UNSIGNED) && tensor->lanes == 1;
    return Py_BuildValue("nnNNnNNN", (Py_ssize_t)tensor->data + (Py_ssize_t)tensor->offset,
                         bits / 8, shape, strides, bits / 8, PyBool_FromLong(dense || count == 0),
                         PyBool_FromLong(integers), PyBool_FromLong(read_only));
}

/* Leaves the capsule its tensor, which so lasts as long as the capsule does. */
FUNCTION(read_dlpack)
{
    PyObject *capsule;
    if (!PyArg_ParseTuple(args, "O", &capsule))
        return NULL;
    if (!PyCapsule_IsValid(capsule, VERSIONED)) {
        const dl_plain *plain = PyCapsule_GetPointer(capsule, PLAIN);
        return plain != NULL ? describe(&plain->tensor, false) : NULL;
    }
    const dl_versioned *given = PyCapsule_GetPointer(capsule, VERSIONED);
    if (given->major != 1)
        return fail_as("UnsupportedError", "the array's DLPack version is not 1");
    /* Writing to a copy would be lost. */
    return describe(&given->tensor, (given->flags & (DL_READ_ONLY | DL_COPIED)) != 0);
}

PyMethodDef dlpack_functions[] = {ENTRY(read_dlpack), ENTRY(to_dlpack), {0}};
