/* The public calls on sparse buffers. */
#include "context/context.h"

#include "base/args.h"
#include "residency/sparse.h"

moor_status moor_sparse_create(moor_pool *pool, size_t size, size_t page_size, moor_sparse **sparse)
{
    MR_REQUIRE_POOL(pool);
    MR_REQUIRE(sparse);
    return mr_sparse_create(pool, size, page_size, sparse);
}

moor_status moor_sparse_destroy(moor_sparse *sparse)
{
    if (sparse == NULL)
        return MOOR_OK;
    moor_pool *pool = sparse->pool;
    MR_SKIP_FORKED(mr_pool_allocator(pool));
    MR_TRY(mr_allocator_sync(mr_pool_allocator(pool), NULL));
    moor_status status = mr_sparse_destroy(sparse);
    mr_heap_announce(pool->heap, NULL);
    return status;
}

moor_status moor_sparse_query(moor_sparse *sparse, moor_sparse_info *info)
{
    MR_REQUIRE(sparse);
    MR_REQUIRE(info);
    MR_REFUSE_FORKED(mr_pool_allocator(sparse->pool));
    moor_sparse_info own = {.base = (void *)sparse->base,
                            .size = mr_sparse_size(sparse),
                            .page_size = sparse->page_size,
                            .committed = MR_LOAD(sparse->committed)};
    return mr_struct_write(info, &own, sizeof own);
}

static moor_status check_range(const moor_sparse *sparse, size_t offset, size_t size)
{
    size_t whole = mr_sparse_size(sparse);
    if (offset > whole || size > whole - offset)
        return mr_fail(MOOR_ERR_OUT_OF_RANGE,
                       "%zu bytes at offset %zu pass the end of a sparse buffer of %zu", size,
                       offset, whole);
    return MOOR_OK;
}

moor_status moor_sparse_commit(moor_sparse *sparse, size_t offset, size_t size)
{
    MR_REQUIRE(sparse);
    MR_REFUSE_FORKED(mr_pool_allocator(sparse->pool));
    MR_TRY(check_range(sparse, offset, size));
    moor_status status = size != 0 ? mr_sparse_commit(sparse, offset, size) : MOOR_OK;
    if (status == MOOR_OK)
        mr_heap_announce(sparse->pool->heap, NULL);
    return status;
}

static moor_status wait_for(moor_pool *pool, moor_stream *argument)
{
    mr_allocator *allocator = mr_pool_allocator(pool);
    mr_backend *backend = allocator->backend;
    moor_stream *stream;
    if (argument == MOOR_STREAM_IDLE)
        return MOOR_OK;
    if (argument == MOOR_STREAM_UNKNOWN)
        return mr_allocator_sync(allocator, NULL);
    MR_TRY(mr_stream_enter(allocator, mr_pool_device(pool), NULL, argument, &stream));
    moor_status status = backend->ops->stream_sync(backend, stream->device->index, stream->native);
    mr_stream_leave(stream);
    return status;
}

moor_status moor_sparse_release(moor_sparse *sparse, size_t offset, size_t size,
                                moor_stream *stream)
{
    MR_REQUIRE(sparse);
    MR_SKIP_FORKED(mr_pool_allocator(sparse->pool));
    MR_TRY(check_range(sparse, offset, size));
    MR_TRY(wait_for(sparse->pool, stream));
    MR_TRY(mr_sparse_release(sparse, offset, size));
    mr_heap_announce(sparse->pool->heap, NULL);
    return MOOR_OK;
}
