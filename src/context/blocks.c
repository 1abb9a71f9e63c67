/* The public calls on blocks. */
#include "context/context.h"

#include "base/args.h"
#include "heap/fast_path.h"
#include "heap/raw.h"
#include "record/record.h"

/* Whether even a hit must call the recorder or the driver. */
MR_INLINE bool needs_calls(const moor_stream *stream)
{
    return mr_recording() ||
           (mr_is_stream_object(stream) ? MR_LOAD(stream->asks) : mr_is_raw(stream));
}

/* A hit on any kind of stream. */
MR_INLINE bool alloc_asking(moor_pool *pool, size_t size, size_t alignment, moor_stream *stream,
                            void **pointer)
{
    if (mr_is_raw(stream))
        return mr_alloc_raw(pool, size, alignment, stream, pointer);
    return !mr_found_capturing(stream) && mr_alloc_fast(pool, size, alignment, stream, pointer);
}

MR_INLINE bool is_alignment(size_t alignment)
{
    return (alignment & (alignment - 1)) == 0 && alignment <= MOOR_MAX_ALIGNMENT;
}

static bool allows_a_hit(const moor_alloc_options *options)
{
    return (options->flags & ~(uint64_t)MOOR_ALLOC_TENTATIVE) == 0 && options->padding == 0 &&
           options->address == NULL && is_alignment(options->alignment);
}

static moor_status alloc_recorded(moor_pool *pool, size_t size, moor_stream *stream,
                                  const moor_alloc_options *options, void **pointer)
{
    moor_status status = mr_alloc(pool, size, stream, options, pointer);
    if (!mr_recording() || (status != MOOR_OK && (options->flags & MOOR_ALLOC_TENTATIVE) != 0))
        return status;
    return mr_record_alloc(status, pool, size, stream, pointer);
}

MR_INLINE moor_status record_hit(moor_pool *pool, size_t size, moor_stream *stream, void **pointer)
{
    return mr_recording() ? mr_record_alloc(MOOR_OK, pool, size, stream, pointer) : MOOR_OK;
}

moor_status moor_alloc_with(moor_pool *pool, size_t size, moor_stream *stream,
                            const moor_alloc_options *options, void **pointer)
{
    moor_alloc_options given = {0};
    MR_REQUIRE_POOL(pool);
    MR_REQUIRE(pointer);
    if (options != NULL && options->struct_size == sizeof given)
        given = *options;
    else if (options != NULL)
        MR_TRY(mr_struct_read(&given, sizeof given, options));
    if (allows_a_hit(&given) &&
        alloc_asking(pool, size, mr_max(given.alignment, MR_GRANULE), stream, pointer))
        return record_hit(pool, size, stream, pointer);
    return alloc_recorded(pool, size, stream, &given, pointer);
}

/* Out of line, so that the fast path needs no stack frame for it. */
static MR_NOINLINE moor_status alloc_general(moor_pool *pool, size_t size, moor_stream *stream,
                                             void **pointer)
{
    if (pool == NULL || pointer == NULL || mr_pool_allocator(pool)->forked)
        return moor_alloc_with(pool, size, stream, NULL, pointer);
    return alloc_recorded(pool, size, stream, &(moor_alloc_options){0}, pointer);
}

static MR_NOINLINE moor_status alloc_with_calls(moor_pool *pool, size_t size, moor_stream *stream,
                                                void **pointer)
{
    if (MR_LIKELY(pool != NULL && pointer != NULL &&
                  alloc_asking(pool, size, MR_GRANULE, stream, pointer)))
        return record_hit(pool, size, stream, pointer);
    return alloc_general(pool, size, stream, pointer);
}

moor_status moor_alloc(moor_pool *pool, size_t size, moor_stream *stream, void **pointer)
{
    if (needs_calls(stream))
        return alloc_with_calls(pool, size, stream, pointer);
    if (MR_LIKELY(pool != NULL && pointer != NULL &&
                  mr_alloc_fast(pool, size, MR_GRANULE, stream, pointer)))
        return MOOR_OK;
    return alloc_general(pool, size, stream, pointer);
}

MR_INLINE moor_status end_free(moor_context *context, void *pointer, moor_stream *stream, bool hit)
{
    if (MR_LIKELY(hit) || pointer == NULL)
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
    bool hit = mr_is_raw(stream)
                   ? mr_free_raw(&context->allocator, (uintptr_t)pointer, stream)
                   : !mr_found_capturing(stream) &&
                         mr_free_fast(&context->allocator, (uintptr_t)pointer, stream);
    moor_status status = end_free(context, pointer, stream, hit);
    if (recording && status != MOOR_OK && status != MOOR_ERR_OVERRUN)
        mr_record_revive(&context->allocator, pointer);
    return status;
}

moor_status moor_free(moor_context *context, void *pointer, moor_stream *stream)
{
    MR_REQUIRE(context);
    if (needs_calls(stream))
        return free_with_calls(context, pointer, stream);
    return end_free(context, pointer, stream,
                    mr_free_fast(&context->allocator, (uintptr_t)pointer, stream));
}

int moor_try_alloc(moor_pool *pool, size_t size, size_t alignment, moor_stream *stream,
                   void **pointer)
{
    return !needs_calls(stream) && pool != NULL && pointer != NULL && is_alignment(alignment) &&
           mr_alloc_fast(pool, size, mr_max(alignment, MR_GRANULE), stream, pointer);
}

int moor_try_free(moor_context *context, void *pointer, moor_stream *stream)
{
    return !needs_calls(stream) && context != NULL &&
           mr_free_without_fence(&context->allocator, (uintptr_t)pointer, stream);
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
