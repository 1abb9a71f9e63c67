/* The public calls that copy and fill. */
#include "context/context.h"

#include "base/args.h"
#include "copy/copy.h"

static moor_status copy_one(moor_context *context, moor_transfer transfer, moor_stream *stream,
                            bool blocking)
{
    const moor_batch_options by_driver = {.method = MOOR_BATCH_DRIVER};
    const void *to = transfer.to;
    MR_TRY(mr_process_check_awake(context, &transfer, 1));
    if (transfer.size != 0) {
        MR_TRY(mr_context_unalias(context, &to, transfer.size));
        MR_TRY(mr_context_unalias(context, &transfer.from, transfer.size));
    }
    transfer.to = (void *)to;
    return mr_copy(&context->copier, &context->holds, &transfer, 1, stream, &by_driver, blocking);
}

static moor_status fill(moor_context *context, const void *to, int byte, size_t size,
                        moor_stream *stream, bool blocking)
{
    MR_TRY(mr_process_check_awake(context, &(moor_transfer){(void *)to, to, size}, 1));
    if (size != 0)
        MR_TRY(mr_context_unalias(context, &to, size));
    return mr_fill(&context->copier, &context->holds, (void *)to, (uint8_t)byte, size, stream,
                   blocking);
}

moor_status moor_copy(moor_context *context, void *to, const void *from, size_t size)
{
    MR_REQUIRE_CONTEXT(context);
    return copy_one(context, (moor_transfer){to, from, size}, NULL, true);
}

moor_status moor_copy_async(moor_context *context, void *to, const void *from, size_t size,
                            moor_stream *stream)
{
    MR_REQUIRE_CONTEXT(context);
    return copy_one(context, (moor_transfer){to, from, size}, stream, false);
}

moor_status moor_fill(moor_context *context, void *to, int byte, size_t size)
{
    MR_REQUIRE_CONTEXT(context);
    return fill(context, to, byte, size, NULL, true);
}

moor_status moor_fill_async(moor_context *context, void *to, int byte, size_t size,
                            moor_stream *stream)
{
    MR_REQUIRE_CONTEXT(context);
    return fill(context, to, byte, size, stream, false);
}

static moor_status read_options(moor_batch_options *given, const moor_batch_options *options)
{
    MR_TRY(mr_struct_read(given, sizeof *given, options));
    if ((unsigned)given->method > MOOR_BATCH_DRIVER)
        return mr_fail(MOOR_ERR_INVALID, "%d is no method for a batch", (int)given->method);
    return MOOR_OK;
}

moor_status moor_copy_batch(moor_context *context, const moor_transfer *transfers, size_t count,
                            moor_stream *stream, const moor_batch_options *options)
{
    moor_batch_options given;
    MR_REQUIRE_CONTEXT(context);
    if (count != 0)
        MR_REQUIRE(transfers);
    MR_TRY(read_options(&given, options));
    MR_TRY(mr_process_check_awake(context, transfers, count));
    return mr_copy(&context->copier, &context->holds, transfers, count, stream, &given, false);
}

moor_status moor_copy_blocks(moor_context *context, const moor_plane *planes, size_t plane_count,
                             const moor_index *to, const moor_index *from, size_t count,
                             moor_stream *stream, const moor_batch_options *options)
{
    mr_block_copy copy = {planes, plane_count, .count = count, .stream = stream};
    MR_REQUIRE_CONTEXT(context);
    if (plane_count != 0)
        MR_REQUIRE(planes);
    MR_REQUIRE(to);
    MR_REQUIRE(from);
    MR_TRY(mr_struct_read(&copy.to, sizeof copy.to, to));
    MR_TRY(mr_struct_read(&copy.from, sizeof copy.from, from));
    MR_TRY(read_options(&copy.options, options));
    MR_TRY(mr_skip_reports_take(&context->skip_reports));
    moor_transfer indexes = {(void *)copy.to.items, copy.from.items, count};
    MR_TRY(mr_process_check_awake(context, &indexes, 1));
    for (size_t i = 0; i < plane_count; i++) {
        moor_transfer first_row = {planes[i].to, planes[i].from, planes[i].size};
        MR_TRY(mr_process_check_awake(context, &first_row, 1));
    }
    return mr_copy_blocks(&context->copier, &context->holds, &context->skip_reports, &copy);
}

moor_status moor_copy_blocks_check(moor_context *context)
{
    MR_REQUIRE_CONTEXT(context);
    return mr_skip_reports_take(&context->skip_reports);
}
