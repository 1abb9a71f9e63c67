/* Copies and fills. The caller holds the memory. */
#include "native.h"

#include <moorage/copy.h>

static int as_transfer(PyObject *tuple, void *out)
{
    size_t to, from, size;
    if (!PyArg_ParseTuple(tuple, "O&O&O&", as_size, &to, as_size, &from, as_size, &size))
        return 0;
    *(moor_transfer *)out = (moor_transfer){(void *)to, (const void *)from, size};
    return 1;
}

/* Without a stream, these two block. MOOR_STREAM_IDLE, which Python cannot name, stands for that.
 */
FUNCTION(copy)
{
    handle *any;
    moor_transfer one;
    moor_stream *stream = MOOR_STREAM_IDLE;
    if (!PyArg_ParseTuple(args, "O&O&|O&", as_handle, &any, as_transfer, &one, as_stream, &stream))
        return NULL;
    moor_context *context = any->held.context;
    RETURN_WITHOUT_GIL(stream == MOOR_STREAM_IDLE
                           ? moor_copy(context, one.to, one.from, one.size)
                           : moor_copy_async(context, one.to, one.from, one.size, stream));
}

FUNCTION(fill)
{
    handle *any;
    size_t to, size;
    int byte;
    moor_stream *stream = MOOR_STREAM_IDLE;
    if (!PyArg_ParseTuple(args, "O&O&iO&|O&", as_handle, &any, as_size, &to, &byte, as_size, &size,
                          as_stream, &stream))
        return NULL;
    moor_context *context = any->held.context;
    RETURN_WITHOUT_GIL(stream == MOOR_STREAM_IDLE
                           ? moor_fill(context, (void *)to, byte, size)
                           : moor_fill_async(context, (void *)to, byte, size, stream));
}

FUNCTION(copy_batch)
{
    handle *any;
    PyObject *all;
    moor_stream *stream;
    moor_status status = MOOR_OK;
    if (!PyArg_ParseTuple(args, "O&O!O&", as_handle, &any, &PyTuple_Type, &all, as_stream, &stream))
        return NULL;
    Py_ssize_t count = PyTuple_Size(all);
    moor_transfer *transfers = PyMem_Malloc((size_t)count * sizeof *transfers);
    if (transfers == NULL)
        return PyErr_NoMemory();
    Py_ssize_t read = 0;
    while (read < count && as_transfer(PyTuple_GetItem(all, read), &transfers[read]))
        read++;
    if (read == count)
        WITHOUT_GIL(status,
                    moor_copy_batch(any->held.context, transfers, (size_t)count, stream, NULL));
    PyMem_Free(transfers);
    return none_or_fail(status);
}

static int as_index(PyObject *tuple, void *out)
{
    moor_index index = MOOR_INDEX_INIT;
    size_t items;
    if (!PyArg_ParseTuple(tuple, "O&O&O&O&", as_size, &index.rows, as_size, &items, as_size,
                          &index.item_size, as_size, &index.step))
        return 0;
    index.items = (const void *)items;
    *(moor_index *)out = index;
    return 1;
}

FUNCTION(copy_blocks)
{
    handle *any;
    const char *planes;
    Py_ssize_t size;
    moor_index to, from;
    size_t count;
    moor_stream *stream;
    if (!PyArg_ParseTuple(args, "O&y#O&O&O&O&", as_handle, &any, &planes, &size, as_index, &to,
                          as_index, &from, as_size, &count, as_stream, &stream))
        return NULL;
    RETURN_WITHOUT_GIL(moor_copy_blocks(any->held.context, (const moor_plane *)planes,
                                        (size_t)size / sizeof(moor_plane), &to, &from, count,
                                        stream, NULL));
}

FUNCTION(check_blocks)
{
    handle *any;
    if (!PyArg_ParseTuple(args, "O&", as_handle, &any))
        return NULL;
    return none_or_fail(moor_copy_blocks_check(any->held.context));
}

PyMethodDef copy_functions[] = {
    ENTRY(check_blocks), ENTRY(copy), ENTRY(copy_batch), ENTRY(copy_blocks), ENTRY(fill), {0},
};
