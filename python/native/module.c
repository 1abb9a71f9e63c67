#include "native.h"

#include <dlfcn.h>

/* The loader reuses a libmoorage that the process has already, so ask which one it took. */
FUNCTION(library_path)
{
    Dl_info found;
    if (dladdr(moor_version(), &found) == 0)
        return PyErr_Format(PyExc_OSError, "the loader does not know libmoorage's file");
    return PyUnicode_DecodeFSDefault(found.dli_fname);
}

static int fill_module(PyObject *module)
{
    PyMethodDef *tables[] = {block_functions,  context_functions, copy_functions, cupy_functions,
                             dlpack_functions, plane_functions,   pool_functions};
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++) {
        if (PyModule_AddFunctions(module, tables[i]) != 0)
            return -1;
    }
    if (handle_start(module) != 0 || view_start(module) != 0 || gil_start() != 0)
        return -1;
    if (PyModule_AddIntMacro(module, FRAMEWORK_ALIGNMENT) != 0)
        return -1;
    return PyModule_AddStringConstant(module, "version", moor_version());
}

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {ENTRY(library_path), {0}};
    static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                     .m_name = "moorage._native",
                                     .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && fill_module(module) != 0)
        Py_CLEAR(module);
    return module;
}
