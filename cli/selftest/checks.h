/* The checks of `moorage selftest`. Each tries one capability through the public calls, with real
 * bytes, on a context of its own, and leaves it to moor_close to clean up. The tests of faults run
 * them too, with each call of the driver failing in turn. */
#ifndef CLI_SELFTEST_CHECKS_H
#define CLI_SELFTEST_CHECKS_H

#include "base/status.h"
#include "base/util.h"

#include <moorage/pool.h>

#include <stdbool.h>

#define SELFTEST_SCRATCH (256 * MR_KIB)

typedef struct selftest_run {
    moor_context *context;
    int device;
    /* SELFTEST_SCRATCH bytes of pageable memory, which outlast the context. */
    char *scratch;
    /* Asked after a call has failed; true makes it again. May be NULL. */
    bool (*again)(moor_status status);
    const char *skipped; /* set by a check that does not apply, to the reason */
    const char *call;    /* the last that failed */
} selftest_run;

typedef struct selftest_check {
    const char *name;
    const char *claim;
    /* Wrong bytes and wrong answers are MOOR_ERR_INVALID, with a message. */
    moor_status (*run)(selftest_run *run);
} selftest_check;

/* Ends with one that has no name. */
extern const selftest_check selftest_checks[];

/* ---- For the checks themselves ---- */

bool selftest_repeats(selftest_run *run, moor_status status, const char *call);

#define STEP(function, ...)                                                                        \
    do {                                                                                           \
        moor_status step_;                                                                         \
        while (selftest_repeats(run, step_ = function(__VA_ARGS__), #function))                    \
            continue;                                                                              \
        MR_TRY(step_);                                                                             \
    } while (0)

#define EXPECT(condition)                                                                          \
    MR_TRY((condition) ? MOOR_OK : mr_fail(MOOR_ERR_INVALID, "it is not so that %s", #condition))

static inline moor_status selftest_skip(selftest_run *run, const char *reason)
{
    run->skipped = reason;
    return MOOR_OK;
}

/* A block that has one byte all over both of its ends. */
typedef struct selftest_block {
    char *bytes;
    size_t size;
    moor_stream *stream;
    int mark;
} selftest_block;

/* On the run's device. A policy of MOOR_POLICY_PAGED skips the run where there is none. */
moor_status selftest_pool(selftest_run *run, moor_pool_options options, moor_pool **pool);

/* Each works on the block's stream, and only the check waits for it. An allocation fills too. */
moor_status selftest_alloc(selftest_run *run, moor_pool *pool, selftest_block *block);
moor_status selftest_fill(selftest_run *run, selftest_block block);
moor_status selftest_verify(selftest_run *run, selftest_block block);
moor_status selftest_free(selftest_run *run, selftest_block block);

/* heap.c */
moor_status selftest_kinds(selftest_run *run);
moor_status selftest_streams(selftest_run *run);
moor_status selftest_page_moves(selftest_run *run);
moor_status selftest_limit(selftest_run *run);
moor_status selftest_threads(selftest_run *run);
moor_status selftest_tracker(selftest_run *run);
moor_status selftest_sleep(selftest_run *run);
moor_status selftest_sparse(selftest_run *run);

/* transfers.c */
moor_status selftest_registration(selftest_run *run);
moor_status selftest_batch(selftest_run *run);
moor_status selftest_peers(selftest_run *run);
moor_status selftest_sharing(selftest_run *run);
moor_status selftest_rdma(selftest_run *run);

#endif
