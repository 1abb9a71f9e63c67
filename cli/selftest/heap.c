/* Checks of pools and their blocks. */
#include "selftest/checks.h"

#include "base/kind.h"

#include <moorage/client.h>
#include <moorage/sleep.h>
#include <moorage/stream.h>
#include <moorage/tracker.h>

#include <pthread.h>
#include <stdio.h>

/* Leaves room for a vendor's tail within whole pages. */
#define ALMOST(mib) ((mib)*MR_MIB - 1024)

static moor_status stats_of(selftest_run *run, moor_pool *pool, moor_stats *stats)
{
    *stats = (moor_stats)MOOR_STATS_INIT;
    STEP(moor_pool_stats, pool, stats);
    return MOOR_OK;
}

moor_status selftest_kinds(selftest_run *run)
{
    for (moor_kind kind = MOOR_DEVICE; kind < MR_KINDS; kind++) {
        moor_pool *pool;
        moor_info info = MOOR_INFO_INIT;
        selftest_block block = {.size = 70001, .mark = 1 + (int)kind};
        if ((moor_backend_kinds(run->context) & MR_KIND_BIT(kind)) == 0)
            continue;
        STEP(moor_pool_default, run->context, kind, run->device, &pool);
        MR_TRY(selftest_alloc(run, pool, &block));
        STEP(moor_lookup, run->context, block.bytes + 5, 100, &info);
        EXPECT(info.kind == kind && info.size == block.size && info.offset == 5);
        MR_TRY(selftest_free(run, block));
    }
    return MOOR_OK;
}

/* The limit has room for two blocks, so each further one lies where another stream's was. */
moor_status selftest_streams(selftest_run *run)
{
    moor_pool *pool;
    moor_stream *streams[3] = {NULL};
    MR_TRY(selftest_pool(run, (moor_pool_options){.limit = 16 * MR_MIB}, &pool));
    STEP(moor_stream_create, run->context, run->device, &streams[1]);
    STEP(moor_stream_create, run->context, run->device, &streams[2]);
    selftest_block kept = {.size = ALMOST(8), .stream = streams[1], .mark = 100};
    MR_TRY(selftest_alloc(run, pool, &kept));
    for (int i = 0; i < 4; i++) {
        selftest_block passing = {.size = ALMOST(8), .stream = streams[i % 3], .mark = i + 1};
        MR_TRY(selftest_alloc(run, pool, &passing));
        MR_TRY(selftest_verify(run, passing));
        passing.mark = 0;
        MR_TRY(selftest_fill(run, passing));
        STEP(moor_free, run->context, passing.bytes, passing.stream);
    }
    STEP(moor_stream_follow, run->context, run->device, streams[2], streams[1]);
    STEP(moor_use, run->context, kept.bytes, streams[2]);
    kept.stream = streams[2];
    return selftest_free(run, kept);
}

moor_status selftest_page_moves(selftest_run *run)
{
    moor_pool *pool;
    moor_stats stats;
    selftest_block blocks[4];
    MR_TRY(selftest_pool(
        run, (moor_pool_options){.policy = MOOR_POLICY_PAGED, .limit = 18 * MR_MIB}, &pool));
    if (run->skipped != NULL)
        return MOOR_OK;
    for (int i = 0; i < 4; i++) {
        blocks[i] = (selftest_block){.size = ALMOST(i % 2 == 0 ? 6 : 2), .mark = i + 1};
        MR_TRY(selftest_alloc(run, pool, &blocks[i]));
    }
    MR_TRY(selftest_free(run, blocks[0]));
    MR_TRY(selftest_free(run, blocks[2]));
    selftest_block large = {.size = ALMOST(10), .mark = 5};
    MR_TRY(selftest_alloc(run, pool, &large));
    MR_TRY(stats_of(run, pool, &stats));
    EXPECT(stats.pages_moved != 0 || run->again != NULL);
    MR_TRY(selftest_free(run, blocks[1]));
    MR_TRY(selftest_free(run, blocks[3]));
    return selftest_free(run, large);
}

moor_status selftest_limit(selftest_run *run)
{
    for (int segmented = 0; segmented < 2; segmented++) {
        moor_pool *pool;
        moor_stats stats;
        void *refused;
        selftest_block block = {.size = ALMOST(6), .mark = 1};
        moor_policy policy = segmented ? MOOR_POLICY_SEGMENTED : MOOR_POLICY_DEFAULT;
        MR_TRY(
            selftest_pool(run, (moor_pool_options){.policy = policy, .limit = 8 * MR_MIB}, &pool));
        MR_TRY(selftest_alloc(run, pool, &block));
        EXPECT(moor_alloc(pool, block.size, NULL, &refused) != MOOR_OK);
        MR_TRY(selftest_free(run, block));
        block = (selftest_block){.size = ALMOST(8), .mark = 2};
        MR_TRY(selftest_alloc(run, pool, &block));
        MR_TRY(selftest_free(run, block));
        STEP(moor_stream_follow, run->context, run->device, MOOR_STREAM_IDLE, NULL);
        STEP(moor_pool_trim, pool, 0);
        MR_TRY(stats_of(run, pool, &stats));
        EXPECT(stats.peak_reserved <= 8 * MR_MIB && (stats.reserved == 0 || run->again != NULL));
    }
    return MOOR_OK;
}

/* ---- Threads ---- */

typedef struct worker {
    selftest_run run;
    moor_pool *pool;
    uint64_t random;
    moor_status status;
    char message[MR_MESSAGE_SIZE];
} worker;

static moor_status churn(selftest_run *run, moor_pool *pool, uint64_t random)
{
    selftest_block blocks[8] = {0};
    moor_stream *stream;
    STEP(moor_stream_create, run->context, run->device, &stream);
    for (size_t round = 0; round < 200; round++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        selftest_block *slot = &blocks[(random >> 60) % MR_COUNT(blocks)];
        if (slot->bytes != NULL)
            MR_TRY(selftest_free(run, *slot));
        *slot = (selftest_block){NULL, 1 + (random >> 20) % (4 * MR_MIB >> (random >> 50) % 12),
                                 stream, (int)(random >> 40 & 0xff)};
        MR_TRY(selftest_alloc(run, pool, slot));
    }
    return MOOR_OK;
}

static void *work(void *argument)
{
    worker *own = argument;
    own->status = churn(&own->run, own->pool, own->random);
    (void)snprintf(own->message, sizeof own->message, "%s", moor_error_message());
    return NULL;
}

moor_status selftest_threads(selftest_run *run)
{
    worker workers[4];
    pthread_t threads[MR_COUNT(workers)];
    moor_pool *pool;
    size_t started = 0;
    MR_TRY(selftest_pool(run, (moor_pool_options){.limit = 256 * MR_MIB}, &pool));
    for (; started < MR_COUNT(workers); started++) {
        workers[started] = (worker){*run, pool, .random = started};
        if (pthread_create(&threads[started], NULL, work, &workers[started]) != 0)
            break;
    }
    for (size_t i = 0; i < started; i++)
        (void)pthread_join(threads[i], NULL);
    for (size_t i = 0; i < started; i++) {
        run->call = workers[i].run.call;
        if (workers[i].status != MOOR_OK)
            return mr_fail(workers[i].status, "%s", workers[i].message);
    }
    return started > 1 ? MOOR_OK : selftest_skip(run, "no threads could be started");
}

/* ---- The tracker ---- */

moor_status selftest_tracker(selftest_run *run)
{
    moor_pool *outer;
    moor_pool *inner;
    moor_client *client;
    moor_info info = MOOR_INFO_INIT;
    moor_foreign own = {sizeof own, run->scratch, 1000, MOOR_HOST, MOOR_NO_DEVICE, .label = {0}};
    selftest_block around = {.size = MR_MIB, .mark = 1};
    selftest_block within = {.size = 5000, .mark = 2};
    MR_TRY(selftest_pool(run, (moor_pool_options){.size = 2 * MR_MIB}, &outer));
    MR_TRY(selftest_alloc(run, outer, &around));
    MR_TRY(selftest_verify(run, around));
    MR_TRY(selftest_pool(run, (moor_pool_options){.base = around.bytes + 4096, .size = 65536},
                         &inner));
    MR_TRY(selftest_alloc(run, inner, &within));
    STEP(moor_track, run->context, &own);
    STEP(moor_annotate, run->context, within.bytes, &(moor_label){.id = 7}, MOOR_LABEL_ID);
    STEP(moor_client_get, run->context, "selftest", &client);
    STEP(moor_client_count, client, MOOR_DEVICE, run->device, 5000);
    STEP(moor_lookup, run->context, within.bytes + 1, 1, &info);
    EXPECT(info.pool == inner && info.depth == 1 && info.label.id == 7);
    STEP(moor_lookup, run->context, run->scratch + 999, 1, &info);
    EXPECT(info.pool == NULL && info.base == run->scratch);
    MR_TRY(selftest_free(run, within));
    return selftest_verify(run, around);
}

/* ---- Giving pages back ---- */

moor_status selftest_sleep(selftest_run *run)
{
    moor_pool *pool;
    moor_stats stats;
    selftest_block block = {.size = 100000, .mark = 9};
    MR_TRY(selftest_pool(run, (moor_pool_options){.policy = MOOR_POLICY_PAGED}, &pool));
    if (run->skipped != NULL)
        return MOOR_OK;
    STEP(moor_pool_tag, pool, "weights");
    MR_TRY(selftest_alloc(run, pool, &block));
    STEP(moor_sleep, run->context, "weights", 0);
    MR_TRY(stats_of(run, pool, &stats));
    EXPECT(stats.reserved == 0 && stats.asleep != 0);
    STEP(moor_wake, run->context, "weights");
    return selftest_free(run, block);
}

moor_status selftest_sparse(selftest_run *run)
{
    moor_pool *pool;
    moor_sparse *sparse;
    moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
    MR_TRY(selftest_pool(run, (moor_pool_options){.policy = MOOR_POLICY_PAGED}, &pool));
    if (run->skipped != NULL)
        return MOOR_OK;
    STEP(moor_sparse_create, pool, MR_GIB, 0, &sparse);
    STEP(moor_sparse_commit, sparse, 0, 1);
    STEP(moor_sparse_query, sparse, &info);
    selftest_block first = {info.base, info.page_size, .mark = 1};
    selftest_block next = {first.bytes + first.size, 2 * info.page_size, .mark = 2};
    MR_TRY(selftest_fill(run, first));
    STEP(moor_sparse_commit, sparse, 0, first.size + next.size);
    MR_TRY(selftest_fill(run, next));
    MR_TRY(selftest_verify(run, first));
    STEP(moor_sparse_release, sparse, 0, first.size, NULL);
    STEP(moor_sparse_query, sparse, &info);
    EXPECT(info.committed == next.size);
    return selftest_verify(run, next);
}
