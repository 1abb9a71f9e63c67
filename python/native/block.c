/* Memory: blocks, sparse buffers, imports and registrations. */
#include "native.h"

#include <moorage/host.h>
#include <moorage/share.h>
#include <moorage/sleep.h>

#include <string.h>

static size_t rounded(size_t size)
{
    return (size + FRAMEWORK_ALIGNMENT - 1) / FRAMEWORK_ALIGNMENT * FRAMEWORK_ALIGNMENT;
}

static moor_status free_block(const holding *held)
{
    /* Freeing on every stream would ruin a capture. A free on the default stream comes after the
     * block's own, without touching that. */
    bool on_own = held->stream != MOOR_STREAM_UNKNOWN && !held->stream_gone;
    moor_stream *stream = on_own ? held->stream : NULL;
    moor_status status = MOOR_OK;
    if (!moor_try_free(held->context, held->object, stream))
        WITHOUT_GIL(status, moor_free(held->context, held->object, stream));
    if (status == MOOR_OK || status == MOOR_ERR_OVERRUN) {
        *held->pool_size -= rounded(held->size);
        (void)moor_client_count(held->client, held->kind, held->device, -(ptrdiff_t)held->size);
    }
    return status;
}

static void forget_stream(holding *held)
{
    held->stream_gone = true;
}

static moor_status take_without_gil(moor_pool *pool, size_t alignment, bool tentative,
                                    holding *held)
{
    moor_alloc_options options = {.struct_size = sizeof options,
                                  .alignment = alignment,
                                  .flags = tentative ? MOOR_ALLOC_TENTATIVE : 0};
    moor_status status;
    caller_is_python = true;
    WITHOUT_GIL(status, moor_alloc_with(pool, held->size, held->stream, &options, &held->object));
    caller_is_python = false;
    return status;
}

/* A pool that prefers pinned memory may have given pageable. */
static void correct_kind(holding *held)
{
    moor_info info = MOOR_INFO_INIT;
    if (moor_lookup(held->context, held->object, 0, &info) == MOOR_OK)
        held->kind = info.kind;
}

moor_status block_take(handle *pool, size_t alignment, bool tentative, holding *held)
{
    held->context = pool->held.context;
    moor_status status =
        moor_try_alloc(pool->held.object, held->size, alignment, held->stream, &held->object)
            ? MOOR_OK
            : take_without_gil(pool->held.object, alignment, tentative, held);
    if (status != MOOR_OK || held->size == 0)
        return status;
    if (held->kind == MOOR_PINNED)
        correct_kind(held);
    held->release = free_block;
    held->needs_gil = true;
    held->pool_size = &pool->held.size;
    *held->pool_size += rounded(held->size);
    /* Live blocks cannot overflow a count, and the allocation has checked the rest. */
    return moor_client_count(held->client, held->kind, held->device, (ptrdiff_t)held->size);
}

PyObject *block_new(holding *held, handle *pool, PyObject *stream_owner)
{
    if (stream_owner != NULL && !is_handle(stream_owner))
        held->before_collection = forget_stream;
    PyObject *block = handle_new(*held, pool, stream_owner);
    if (PyErr_Occurred())
        Py_CLEAR(block);
    return block;
}

FAST_FUNCTION(alloc, 9)
{
    handle *pool, *client;
    holding held = {.kind = (moor_kind)PyLong_AsLong(args[2]),
                    .device = (int)PyLong_AsLong(args[3])};
    size_t alignment;
    PyObject *stream = args[6], *owner = args[7];
    if (PyErr_Occurred() || !as_handle(args[0], &pool) || !as_handle(args[1], &client) ||
        !as_size(args[4], &held.size) || !as_size(args[5], &alignment) ||
        !as_stream(stream, &held.stream))
        return NULL;
    held.client = client->held.client;
    moor_status status = block_take(pool, alignment, args[8] == Py_True, &held);
    if (status != MOOR_OK)
        return fail(status);
    bool owns_stream = !PyLong_Check(stream) && ((handle *)stream)->held.release != NULL;
    return block_new(&held, pool, owns_stream ? stream : owner);
}

FUNCTION(pool_alias)
{
    handle *pool;
    if (!PyArg_ParseTuple(args, "O&", as_handle, &pool))
        return NULL;
    return handle_new((holding){.context = pool->held.context, .object = pool->held.object}, pool,
                      NULL);
}

FAST_FUNCTION(use, 2)
{
    handle *block;
    moor_stream *stream;
    if (!as_handle(args[0], &block) || !as_stream(args[1], &stream))
        return NULL;
    /* Other memory waits for the whole device before it goes. */
    if (block->held.release != free_block)
        Py_RETURN_NONE;
    RETURN_WITHOUT_GIL(moor_use(block->held.context, block->held.object, stream));
}

static moor_status unimport(const holding *held)
{
    return moor_unimport(held->context, held->object);
}

static PyObject *change_access(const holding *block, PyObject *numbers, int *devices, int allow)
{
    size_t count = (size_t)PyTuple_Size(numbers);
    for (size_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(numbers, (Py_ssize_t)i), "i", &devices[i]))
            return NULL;
    }
    RETURN_WITHOUT_GIL(
        (allow ? moor_grant : moor_revoke)(block->context, block->object, devices, count));
}

FUNCTION(grant)
{
    handle *block;
    PyObject *numbers;
    int allow;
    if (!PyArg_ParseTuple(args, "O&O!p", as_handle, &block, &PyTuple_Type, &numbers, &allow))
        return NULL;
    if (block->held.object == NULL) /* an empty buffer */
        Py_RETURN_NONE;
    if (block->held.release != free_block && block->held.release != unimport)
        return fail_as("UnsupportedError", "a sparse buffer has no grants of its own");
    int *devices = PyMem_Calloc((size_t)PyTuple_Size(numbers), sizeof *devices);
    if (devices == NULL)
        return PyErr_NoMemory();
    PyObject *result = change_access(&block->held, numbers, devices, allow);
    PyMem_Free(devices);
    return result;
}

FUNCTION(forget_stream)
{
    handle *block;
    if (!PyArg_ParseTuple(args, "O&", as_handle, &block))
        return NULL;
    forget_stream(&block->held);
    Py_RETURN_NONE;
}

static moor_status destroy_sparse(const holding *held)
{
    return moor_sparse_destroy(held->object);
}

FUNCTION(sparse_create)
{
    handle *pool;
    size_t size, page_size;
    moor_sparse *sparse;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&O&O&", as_handle, &pool, as_size, &size, as_size, &page_size))
        return NULL;
    WITHOUT_GIL(status, moor_sparse_create(pool->held.object, size, page_size, &sparse));
    if (status != MOOR_OK)
        return fail(status);
    holding held = {.release = destroy_sparse, .context = pool->held.context, .object = sparse};
    return handle_new(held, pool, NULL);
}

FUNCTION(sparse_query)
{
    handle *sparse;
    moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&", as_handle, &sparse))
        return NULL;
    WITHOUT_GIL(status, moor_sparse_query(sparse->held.object, &info));
    if (status != MOOR_OK)
        return fail(status);
    return Py_BuildValue("nnnn", (Py_ssize_t)info.base, (Py_ssize_t)info.size,
                         (Py_ssize_t)info.page_size, (Py_ssize_t)info.committed);
}

FUNCTION(sparse_commit)
{
    handle *sparse;
    size_t offset, size;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&O&O&", as_handle, &sparse, as_size, &offset, as_size, &size))
        return NULL;
    caller_is_python = true;
    WITHOUT_GIL(status, moor_sparse_commit(sparse->held.object, offset, size));
    caller_is_python = false;
    return none_or_fail(status);
}

FUNCTION(sparse_release)
{
    handle *sparse;
    size_t offset, size;
    moor_stream *stream;
    if (!PyArg_ParseTuple(args, "O&O&O&O&", as_handle, &sparse, as_size, &offset, as_size, &size,
                          as_stream, &stream))
        return NULL;
    RETURN_WITHOUT_GIL(moor_sparse_release(sparse->held.object, offset, size, stream));
}

FUNCTION(export_block)
{
    handle *any;
    size_t address;
    moor_ticket ticket;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&O&", as_handle, &any, as_size, &address))
        return NULL;
    WITHOUT_GIL(status, moor_export(any->held.context, (void *)address, &ticket));
    if (status != MOOR_OK)
        return fail(status);
    return PyBytes_FromStringAndSize((const char *)ticket.bytes, sizeof ticket.bytes);
}

FUNCTION(import_block)
{
    handle *context;
    const char *bytes;
    Py_ssize_t length;
    int device;
    moor_ticket ticket;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&y#i", as_handle, &context, &bytes, &length, &device))
        return NULL;
    if ((size_t)length != sizeof ticket.bytes)
        return fail_as("InvalidError", "these bytes are not as long as a ticket");
    memcpy(ticket.bytes, bytes, sizeof ticket.bytes);
    holding held = {.release = unimport, .context = context->held.context};
    WITHOUT_GIL(status, moor_import(held.context, &ticket, device, &held.object, &held.size));
    if (status != MOOR_OK)
        return fail(status);
    return Py_BuildValue("Nn", handle_new(held, context, NULL), (Py_ssize_t)held.size);
}

static moor_status unregister(const holding *held)
{
    return moor_host_unregister(held->context, held->object, held->size);
}

FUNCTION(register)
{
    handle *context;
    size_t address, size;
    int device, read_only;
    PyObject *owner;
    moor_register_options options = MOOR_REGISTER_OPTIONS_INIT;
    moor_status status;
    if (!PyArg_ParseTuple(args, "O&O&O&ipO", as_handle, &context, as_size, &address, as_size, &size,
                          &device, &read_only, &owner))
        return NULL;
    options.flags = read_only ? MOOR_REGISTER_READ_ONLY : 0;
    /* The collector may end the view that keeps the memory. */
    holding held = {.release = unregister,
                    .before_collection = holding_release,
                    .context = context->held.context,
                    .object = (void *)address,
                    .size = size};
    WITHOUT_GIL(status, moor_host_register(held.context, held.object, size, device, &options));
    return status == MOOR_OK ? handle_new(held, context, owner) : fail(status);
}

FUNCTION(device_address)
{
    handle *hold;
    int device;
    void *alias;
    if (!PyArg_ParseTuple(args, "O&i", as_handle, &hold, &device))
        return NULL;
    const holding *held = &hold->held;
    moor_status status =
        moor_host_device_pointer(held->context, held->object, held->size, device, &alias);
    return status == MOOR_OK ? PyLong_FromVoidPtr(alias) : fail(status);
}

PyMethodDef block_functions[] = {
    FAST_ENTRY(alloc),    ENTRY(device_address),
    ENTRY(export_block),  ENTRY(forget_stream),
    ENTRY(grant),         ENTRY(import_block),
    ENTRY(pool_alias),    ENTRY(register),
    ENTRY(sparse_commit), ENTRY(sparse_create),
    ENTRY(sparse_query),  ENTRY(sparse_release),
    FAST_ENTRY(use),      {0},
};
