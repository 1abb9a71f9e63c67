/* The public calls on streams. */
#include "context/context.h"

#include "base/args.h"

static moor_status require_attached(const moor_stream *stream)
{
    if (!mr_is_stream_object(stream))
        return mr_fail(MOOR_ERR_INVALID, "this call takes an attached stream");
    return MOOR_OK;
}

static moor_status open_device(moor_context *context, int index, mr_device **device)
{
    MR_TRY(mr_allocator_place(&context->allocator, MOOR_DEVICE, index, device));
    return mr_device_open(*device);
}

moor_status moor_stream_attach(moor_context *context, int device, void *native,
                               moor_stream **stream)
{
    mr_device *opened;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(stream);
    if ((uintptr_t)native <= (uintptr_t)MR_NATIVE_PER_THREAD)
        return mr_fail(MOOR_ERR_INVALID,
                       "a default stream is not attached: pass NULL or MOOR_STREAM_PER_THREAD");
    MR_TRY(open_device(context, device, &opened));
    return mr_device_attach(opened, native, false, stream);
}

moor_status moor_stream_create(moor_context *context, int device, moor_stream **stream)
{
    mr_device *opened;
    void *native;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(stream);
    MR_TRY(open_device(context, device, &opened));
    mr_backend *backend = opened->backend;
    MR_TRY(backend->ops->stream_create(backend, device, &native));
    moor_status status = mr_device_attach(opened, native, true, stream);
    if (status != MOOR_OK)
        (void)backend->ops->stream_destroy(backend, device, native);
    return status;
}

moor_status moor_stream_detach(moor_stream *stream)
{
    MR_TRY(require_attached(stream));
    MR_SKIP_FORKED(stream->device);
    return mr_device_detach(stream);
}

moor_status moor_stream_sync(moor_stream *stream)
{
    MR_TRY(require_attached(stream));
    MR_REFUSE_FORKED(stream->device);
    MR_TRY(mr_stream_check_attached(stream));
    mr_backend *backend = stream->device->backend;
    return backend->ops->stream_sync(backend, stream->device->index, stream->native);
}

moor_status moor_stream_sync_within(moor_stream *stream, unsigned timeout_ms)
{
    mr_event event;
    bool done = false;
    MR_TRY(require_attached(stream));
    MR_REFUSE_FORKED(stream->device);
    MR_TRY(mr_stream_check_attached(stream));
    mr_backend *backend = stream->device->backend;
    int device = stream->device->index;
    MR_TRY(backend->ops->event_create(backend, device, &event));
    moor_status status = backend->ops->event_record(backend, device, event, stream->native);
    if (status == MOOR_OK)
        status = backend->ops->event_done(backend, device, event, timeout_ms, &done);
    MR_TRY(mr_first_failure(status, backend->ops->event_destroy(backend, device, event)));
    return done ? MOOR_OK
                : mr_fail(MOOR_ERR_BUSY, "the stream's work is unfinished after %u ms", timeout_ms);
}

/* The driver's handle for a stream argument; NULL for MOOR_STREAM_IDLE, which has no work. */
static moor_status native_on(const mr_device *device, const moor_stream *stream, void **native)
{
    if (stream == MOOR_STREAM_UNKNOWN)
        return mr_fail(MOOR_ERR_INVALID, "MOOR_STREAM_UNKNOWN is no stream to order");
    if (mr_is_stream_object(stream) && stream->device != device)
        return mr_fail(MOOR_ERR_BAD_DEVICE, "the stream is another device's or context's");
    if (mr_is_stream_object(stream))
        MR_TRY(mr_stream_check_attached(stream));
    *native = stream == NULL ? MR_NATIVE_LEGACY : moor_stream_native(stream);
    return MOOR_OK;
}

static moor_status follow(mr_backend *backend, int device, void *stream, void *leader)
{
    mr_event event;
    moor_status status = backend->ops->event_create(backend, device, &event);
    if (status == MOOR_ERR_OUT_OF_MEMORY && backend->scarce_events)
        return backend->ops->stream_sync(backend, device, leader);
    MR_TRY(status);
    status = backend->ops->event_record(backend, device, event, leader);
    if (status == MOOR_OK)
        status = backend->ops->stream_wait(backend, device, stream, event);
    return mr_first_failure(status, backend->ops->event_destroy(backend, device, event));
}

moor_status moor_stream_follow(moor_context *context, int device, moor_stream *stream,
                               moor_stream *leader)
{
    mr_device *opened;
    void *behind = NULL;
    void *ahead = NULL;
    MR_REQUIRE_CONTEXT(context);
    MR_TRY(open_device(context, device, &opened));
    MR_TRY(native_on(opened, stream, &behind));
    MR_TRY(native_on(opened, leader, &ahead));
    if (ahead == NULL || behind == ahead)
        return MOOR_OK;
    if (behind == NULL)
        return opened->backend->ops->stream_sync(opened->backend, device, ahead);
    return follow(opened->backend, device, behind, ahead);
}

moor_status moor_capture_begin(moor_stream *stream, moor_pool *private_pool)
{
    moor_pool *none;
    MR_TRY(require_attached(stream));
    MR_REFUSE_FORKED(stream->device);
    MR_REQUIRE(private_pool);
    if (mr_pool_device(private_pool) != stream->device)
        return mr_fail(MOOR_ERR_BAD_DEVICE,
                       "the stream and the pool are of different devices or contexts");
    if (private_pool->for_tag)
        return mr_fail(MOOR_ERR_INVALID, "a pool made for a tag does not keep a graph's memory");
    MR_TRY(mr_private_ref(private_pool, 1));
    moor_status status = mr_device_capture(stream, private_pool, &none);
    if (status != MOOR_OK)
        (void)mr_private_ref(private_pool, -1);
    return status;
}

moor_status moor_capture_end(moor_stream *stream)
{
    moor_pool *private_pool;
    MR_TRY(require_attached(stream));
    MR_SKIP_FORKED(stream->device);
    MR_TRY(mr_device_capture(stream, NULL, &private_pool));
    moor_context *context = mr_pool_context(private_pool);
    moor_status status = mr_private_ref(private_pool, -1);
    return mr_first_failure(status, mr_imports_settle(&context->imports));
}

moor_status moor_device_capture_begin(moor_context *context, int device)
{
    mr_device *found;
    MR_REQUIRE_CONTEXT(context);
    MR_TRY(mr_allocator_place(&context->allocator, MOOR_DEVICE, device, &found));
    mr_device_capture_begin(found);
    return MOOR_OK;
}

moor_status moor_device_capture_end(moor_context *context, int device)
{
    mr_device *found;
    MR_REQUIRE(context);
    MR_SKIP_FORKED(&context->allocator);
    MR_TRY(mr_allocator_place(&context->allocator, MOOR_DEVICE, device, &found));
    MR_TRY(mr_device_capture_end(found));
    return mr_imports_settle(&context->imports);
}

moor_status moor_set_captures_announced(moor_context *context, int announced)
{
    MR_REQUIRE_CONTEXT(context);
    for (int index = 0; index < context->allocator.backend->device_count; index++)
        mr_device_set_announces(&context->allocator.devices[index], announced != 0);
    return MOOR_OK;
}

moor_status moor_stream_set_captures_announced(moor_stream *stream, int announced)
{
    MR_TRY(require_attached(stream));
    MR_REFUSE_FORKED(stream->device);
    mr_stream_set_announces(stream, announced != 0);
    return MOOR_OK;
}

moor_status moor_set_slack(moor_context *context, size_t slack)
{
    MR_REQUIRE_CONTEXT(context);
    MR_STORE(context->allocator.settings.slack, slack);
    return MOOR_OK;
}
