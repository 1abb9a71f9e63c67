/* The public calls on blocks. */
#include "context/context.h"

#include "base/args.h"
#include "heap/fast_path.h"
#include "record/record.h"

/* Whether even a hit must call the recorder or the driver. */
MR_INLINE bool needs_calls(const moor_stream *stream)
{
    return mr_recording() || (mr_is_stream_object(stream) && MR_LOAD(stream->asks));
}

moor_status moor_alloc_with(moor_pool *pool, size_t size, moor_stream *stream,
                            const moor_alloc_options *options, void **pointer)
{
    moor_alloc_options given = {0};
    MR_REQUIRE_POOL(pool);
    MR_REQUIRE(pointer);
    if (options != NULL)
        MR_TRY(mr_struct_read(&given, sizeof given, options));
    if (given.flags == MOOR_ALLOC_TENTATIVE && given.alignment == 0 && given.padding == 0 &&
        given.address == NULL && !needs_calls(stream) && mr_alloc_fast(pool, size, stream, pointer))
        return MOOR_OK;
    moor_status status = mr_alloc(pool, size, stream, &given, pointer);
    if (!mr_recording() || (status != MOOR_OK && (given.flags & MOOR_ALLOC_TENTATIVE) != 0))
        return status;
    return mr_record_alloc(status, pool, size, stream, pointer);
}

/* Out of line, so that the fast path needs no stack frame for it. */
static MR_NOINLINE moor_status alloc_general(moor_pool *pool, size_t size, moor_stream *stream,
                                             void **pointer)
{
    return moor_alloc_with(pool, size, stream, NULL, pointer);
}

static MR_NOINLINE moor_status alloc_with_calls(moor_pool *pool, size_t size, moor_stream *stream,
                                                void **pointer)
{
    if (MR_UNLIKELY(pool == NULL || pointer == NULL || mr_found_capturing(stream) ||
                    !mr_alloc_fast(pool, size, stream, pointer)))
        return alloc_general(pool, size, stream, pointer);
    return mr_recording() ? mr_record_alloc(MOOR_OK, pool, size, stream, pointer) : MOOR_OK;
}

moor_status moor_alloc(moor_pool *pool, size_t size, moor_stream *stream, void **pointer)
{
    if (needs_calls(stream))
        return alloc_with_calls(pool, size, stream, pointer);
    if (MR_LIKELY(pool != NULL && pointer != NULL && mr_alloc_fast(pool, size, stream, pointer)))
        return MOOR_OK;
    return alloc_general(pool, size, stream, pointer);
}

MR_INLINE moor_status free_block(moor_context *context, void *pointer, moor_stream *stream,
                                 bool capturing)
{
    if (MR_LIKELY(!capturing && mr_free_fast(&context->allocator, (uintptr_t)pointer, stream)) ||
        pointer == NULL)
        return MOOR_OK;
    return mr_free(&context->allocator, (uintptr_t)pointer, stream);
}

static MR_NOINLINE moor_status free_with_calls(moor_context *context, void *pointer,
                                               moor_stream *stream)
{
    MR_SKIP_FORKED(&context->allocator);
    bool recording = mr_recording();
    if (recording)
        mr_record_free(&context->allocator, pointer, stream);
    moor_status status = free_block(context, pointer, stream, mr_found_capturing(stream));
    if (recording && status != MOOR_OK && status != MOOR_ERR_OVERRUN)
        mr_record_revive(&context->allocator, pointer);
    return status;
}

moor_status moor_free(moor_context *context, void *pointer, moor_stream *stream)
{
    MR_REQUIRE(context);
    return needs_calls(stream) ? free_with_calls(context, pointer, stream)
                               : free_block(context, pointer, stream, false);
}

moor_status moor_use(moor_context *context, const void *pointer, moor_stream *stream)
{
    MR_REQUIRE_CONTEXT(context);
    if (pointer == NULL)
        return MOOR_OK;
    MR_TRY(mr_use(&context->allocator, (uintptr_t)pointer, stream));
    if (mr_recording())
        mr_record_use(&context->allocator, pointer, stream);
    return MOOR_OK;
}

moor_status moor_lookup(moor_context *context, const void *pointer, size_t length, moor_info *info)
{
    MR_REQUIRE(context);
    MR_REQUIRE(info);
    moor_status status =
        mr_tracker_lookup(&context->allocator.tracker, (uintptr_t)pointer, length, info);
    if (MR_UNLIKELY(status == MOOR_ERR_UNKNOWN_POINTER))
        return mr_context_lookup_host(context, pointer, length, info);
    return status;
}
