/* Arguments on their way in, and results and failures on their way out. */
#include "native.h"

#include <string.h>

/* One that is too large is clipped, so that the library refuses it. */
static Py_ssize_t number_of(PyObject *object)
{
    int overflow = 1;
    long number = PyLong_CheckExact(object) ? PyLong_AsLongAndOverflow(object, &overflow) : 0;
    return overflow == 0 ? number : PyNumber_AsSsize_t(object, NULL);
}

static int to_size(Py_ssize_t number, size_t *size)
{
    if (number == -1 && PyErr_Occurred())
        return 0;
    if (number < 0) {
        fail_as("InvalidError", "a size, offset or address is negative");
        return 0;
    }
    *size = (size_t)number;
    return 1;
}

int as_size(PyObject *object, void *out)
{
    return to_size(number_of(object), out);
}

int as_stream(PyObject *object, void *out)
{
    handle *owner;
    size_t native;
    if (!PyLong_Check(object)) {
        if (!as_handle(object, &owner))
            return 0;
        *(moor_stream **)out = owner->held.stream;
        return 1;
    }
    Py_ssize_t number = number_of(object);
    if (number != -1 && !to_size(number, &native))
        return 0;
    *(moor_stream **)out = number == -1 ? MOOR_STREAM_UNKNOWN : moor_stream_raw((void *)native);
    return 1;
}

PyObject *record_new(PyObject *type, record_field *fields, PyObject **values, size_t count)
{
    PyObject *record = PyErr_Occurred() ? NULL : PyType_GenericAlloc((PyTypeObject *)type, 0);
    for (size_t i = 0; i < count; i++) {
        PyObject **name = &fields[i].name;
        if (record != NULL &&
            ((*name == NULL && (*name = PyUnicode_InternFromString(fields[i].text)) == NULL) ||
             PyObject_GenericSetAttr(record, *name, values[i]) != 0))
            Py_CLEAR(record);
        Py_XDECREF(values[i]);
    }
    return record;
}

PyObject *fail_as(const char *name, const char *message)
{
    /* Decoded first: a collection during the import could call the library, whose text this is. */
    PyObject *text = PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace");
    PyObject *errors = text != NULL ? PyImport_ImportModule("moorage._errors") : NULL;
    PyObject *type = errors != NULL ? PyObject_GetAttrString(errors, name) : NULL;
    if (type != NULL)
        PyErr_SetObject(type, text);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    Py_XDECREF(text);
    return NULL;
}

PyObject *fail(moor_status status)
{
    /* The package never passes a pointer to free, so the statuses for that have no class. */
    static const char *const names[] = {
        [MOOR_ERR_INVALID] = "InvalidError",
        [MOOR_ERR_OUT_OF_MEMORY] = "OutOfMemoryError",
        [MOOR_ERR_BAD_DEVICE] = "BadDeviceError",
        [MOOR_ERR_BAD_ALIGNMENT] = "BadAlignmentError",
        [MOOR_ERR_TOO_LARGE] = "TooLargeError",
        [MOOR_ERR_UNKNOWN_POINTER] = "UnknownPointerError",
        [MOOR_ERR_OUT_OF_RANGE] = "OutOfRangeError",
        [MOOR_ERR_OVERLAP] = "OverlapError",
        [MOOR_ERR_BUSY] = "BusyError",
        [MOOR_ERR_NOT_PEER] = "NotPeerError",
        [MOOR_ERR_UNSUPPORTED] = "UnsupportedError",
        [MOOR_ERR_NO_DRIVER] = "NoDriverError",
        [MOOR_ERR_DRIVER] = "DriverError",
        [MOOR_ERR_CANCELLED] = "CancelledError",
        [MOOR_ERR_FORKED] = "ForkedError",
        [MOOR_ERR_DISCONNECTED] = "DisconnectedError",
    };
    if (PyErr_Occurred())
        return NULL;
    bool named = (size_t)status < sizeof names / sizeof *names && names[status] != NULL;
    return fail_as(named ? names[status] : "Error", moor_error_message());
}

PyObject *none_or_fail(moor_status status)
{
    return status == MOOR_OK && !PyErr_Occurred() ? Py_NewRef(Py_None) : fail(status);
}
