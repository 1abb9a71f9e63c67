#include <Python.h>

#include <moorage/moorage.h>

#include <dlfcn.h>

/* The loader reuses a libmoorage that the process has already, so ask which one it took. */
static PyObject *library_path(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    Dl_info found;
    if (dladdr(moor_version(), &found) == 0)
        return PyErr_Format(PyExc_OSError, "the loader does not know libmoorage's file");
    return PyUnicode_DecodeFSDefault(found.dli_fname);
}

static PyMethodDef functions[] = {
    {"library_path", library_path, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "moorage._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void)
{
    return PyModule_Create(&definition);
}
