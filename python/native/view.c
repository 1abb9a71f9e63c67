/* The buffer protocol, in both directions. */
#include "native.h"

/* The view belongs to the handle, not to the buffer, so it outlives the buffer's close. */
static int get_view(PyObject *self, Py_buffer *view, int flags)
{
    handle *owner;
    size_t address, size;
    int result = -1;
    view->obj = NULL;
    PyObject *lent = PyObject_CallMethod(self, "_lend_to_host", NULL);
    if (lent == NULL)
        return -1;
    if (PyArg_ParseTuple(lent, "O&O&O&", as_handle, &owner, as_size, &address, as_size, &size)) {
        static char nothing; /* some consumers refuse NULL */
        void *bytes = size != 0 ? (void *)address : &nothing;
        result = PyBuffer_FillInfo(view, &owner->base, bytes, (Py_ssize_t)size, 0, flags);
    }
    Py_DECREF(lent);
    return result;
}

FUNCTION(view_address)
{
    PyObject *object;
    Py_buffer view;
    if (!PyArg_ParseTuple(args, "O", &object) ||
        PyObject_GetBuffer(object, &view, PyBUF_STRIDES) != 0)
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(view.buf);
    PyBuffer_Release(&view);
    return address;
}

int view_start(PyObject *module)
{
    static PyMethodDef functions[] = {ENTRY(view_address), {0}};
    static PyType_Slot slots[] = {{Py_bf_getbuffer, get_view}, {0}};
    static PyType_Spec spec = {.name = "moorage._native.Viewable",
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                               .slots = slots};
    PyObject *type = PyType_FromSpec(&spec);
    int result = type != NULL ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return result == 0 ? PyModule_AddFunctions(module, functions) : -1;
}
