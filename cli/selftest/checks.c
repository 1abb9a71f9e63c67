/* The list of checks, and their blocks. */
#include "selftest/checks.h"

#include <moorage/copy.h>
#include <moorage/stream.h>

/* Of each end of a block. */
#define MARKED ((size_t)1000)

const selftest_check selftest_checks[] = {
    {"kinds", "each kind of memory keeps its bytes", selftest_kinds},
    {"streams", "memory passes between streams in order", selftest_streams},
    {"page-moves", "free pages move, and live blocks stay", selftest_page_moves},
    {"limit", "a pool stops at its limit, recovers and trims", selftest_limit},
    {"threads", "threads share a pool", selftest_threads},
    {"tracker", "nested and foreign ranges are found", selftest_tracker},
    {"sleep", "a pool sleeps and wakes with its contents", selftest_sleep},
    {"sparse", "a buffer grows and shrinks in place", selftest_sparse},
    {"registration", "the program's own memory is pinned and copied", selftest_registration},
    {"batch", "scattered copies arrive in both directions", selftest_batch},
    {"peers", "another device is given access, and loses it", selftest_peers},
    {"sharing", "blocks are exported in each way that they promise", selftest_sharing},
    {"rdma", "memory for a NIC is handed to callbacks", selftest_rdma},
    {NULL, NULL, NULL},
};

bool selftest_repeats(selftest_run *run, moor_status status, const char *call)
{
    if (status == MOOR_OK || (run->again != NULL && run->again(status)))
        return status != MOOR_OK;
    run->call = call;
    return false;
}

static moor_status create_unless_lacking(selftest_run *run, const moor_pool_options *options,
                                         moor_pool **pool)
{
    moor_status status = moor_pool_create(run->context, options, pool);
    if (status == MOOR_ERR_UNSUPPORTED && options->policy == MOOR_POLICY_PAGED)
        return selftest_skip(run, "the device maps no pages, so its pools are segmented");
    return status;
}

moor_status selftest_pool(selftest_run *run, moor_pool_options options, moor_pool **pool)
{
    options.struct_size = sizeof options;
    options.device = run->device;
    STEP(create_unless_lacking, run, &options, pool);
    return MOOR_OK;
}

moor_status selftest_fill(selftest_run *run, selftest_block block)
{
    size_t marked = mr_min(block.size, MARKED);
    STEP(moor_fill_async, run->context, block.bytes, block.mark, marked, block.stream);
    STEP(moor_fill_async, run->context, block.bytes + block.size - marked, block.mark, marked,
         block.stream);
    return MOOR_OK;
}

moor_status selftest_alloc(selftest_run *run, moor_pool *pool, selftest_block *block)
{
    void *pointer = NULL;
    STEP(moor_alloc, pool, block->size, block->stream, &pointer);
    block->bytes = pointer;
    EXPECT((uintptr_t)pointer % MOOR_MIN_ALIGNMENT == 0);
    return selftest_fill(run, *block);
}

moor_status selftest_verify(selftest_run *run, selftest_block block)
{
    unsigned char found[MARKED];
    size_t marked = mr_min(block.size, MARKED);
    for (size_t end = 0; end < 2; end++) {
        const char *from = block.bytes + end * (block.size - marked);
        STEP(moor_copy_async, run->context, found, from, marked, block.stream);
        for (size_t i = 0; i < marked; i++) {
            if (found[i] != (unsigned char)block.mark)
                return mr_fail(MOOR_ERR_INVALID, "the byte at %p is %d, not %d",
                               (const void *)(from + i), found[i], block.mark & 0xff);
        }
    }
    return MOOR_OK;
}

moor_status selftest_free(selftest_run *run, selftest_block block)
{
    MR_TRY(selftest_verify(run, block));
    STEP(moor_free, run->context, block.bytes, block.stream);
    return MOOR_OK;
}
