/* A process that exits with everything under way, and frees from an exit handler. */
#include "support/child.h"
#include "support/scene.h"

#include <moorage/copy.h>
#include <moorage/host.h>
#include <moorage/share.h>

#define EXITS (SANITIZED ? 3 : 200)

enum {
    STREAMS = 5
};

static int errors[2]; /* a pipe for the child's stderr */
static int run;
static moor_pool *filling;
static moor_stream *streams[STREAMS];
static void *blocks[2 * STREAMS];

static void free_late(void)
{
    /* The driver's own exit handler may have run already. */
    if (rig.driver != NULL && run % 2 == 0) {
        rig.driver->shut_down = true;
        /* That ends the pinning, and TSan reports a thread that has ended and was never joined. */
        if (SANITIZED)
            must_do(moor_pool_destroy(filling, 0));
    }
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        must_do(moor_free(ctx, blocks[i], streams[i % STREAMS]));
    if (run % 3 == 0)
        must_do(moor_close(ctx));
}

static int dawdle(void *user, size_t done, size_t total)
{
    (void)user;
    return done < total && usleep(1000) != 0;
}

static void open_streams(void)
{
    void *native;
    must_do(moor_stream_create(ctx, 0, &streams[1]));
    must_do(mr_sim_stream_create(rig.sim, 0, &native));
    streams[2] = moor_stream_raw(native);
    streams[3] = MOOR_STREAM_PER_THREAD;
    streams[4] = MOOR_STREAM_UNKNOWN;
}

static void take_blocks(moor_kind kind, void **late)
{
    moor_pool *pool;
    void *block;
    must_do(moor_pool_default(ctx, kind, 0, &pool));
    for (size_t i = 0; i < STREAMS; i++) {
        must_do(moor_alloc(pool, MR_MIB, streams[i], &late[i]));
        must_do(moor_alloc(pool, MR_MIB, streams[i], &block));
    }
    must_do(moor_alloc(pool, MR_MIB, streams[1], &block));
    must_do(mr_sim_write(rig.sim, 0, moor_stream_native(streams[1]), (uintptr_t)block, MR_MIB, 1));
    must_do(moor_free(ctx, block, NULL));
}

/* Leaves the threads that move pageable memory, and the broker, waiting for more. */
static void copy_and_export(moor_pool *pool)
{
    static char pageable[5 * MR_MIB];
    moor_ticket ticket;
    void *block;
    must_do(moor_alloc(pool, sizeof pageable, NULL, &block));
    must_do(moor_copy_async(ctx, block, pageable, sizeof pageable, NULL));
    must_do(moor_export(ctx, blocks[1], &ticket));
}

static void exit_in_the_middle(void)
{
    moor_host_options host = {sizeof host, MOOR_HOST_BACKGROUND, .piece_size = 2 * MR_MIB,
                              .progress = dawdle};
    moor_pool_options options = {sizeof options, MOOR_PINNED, .size = 8 * MR_GIB, .host = &host};
    moor_stats stats = MOOR_STATS_INIT;
    moor_pool *pool;
    must(dup2(errors[1], STDERR_FILENO) >= 0);
    must_do(mr_open_on(rig.backend, NULL, &ctx));
    open_streams();
    take_blocks(MOOR_DEVICE, blocks);
    take_blocks(MOOR_PINNED, blocks + STREAMS);
    must_do(moor_pool_default(ctx, MOOR_DEVICE, 0, &pool));
    must(moor_pool_stats(pool, &stats) == MOOR_OK && stats.pending != 0);
    if (run % 5 < 2)
        copy_and_export(pool);
    must_do(moor_pool_create(ctx, &options, &filling));
    must(atexit(free_late) == 0);
    (void)usleep((unsigned)run * 10);
    exit(0);
}

TEST(every_exit_is_silent_and_has_status_0)
{
    scene_close();
    rig = rig_open(&(mr_sim_options){.pins_lazily = true, .busy = true});
    for (run = 0; run < EXITS; run++) {
        char text[2000] = "";
        assert_int_equal(pipe(errors), 0);
        pid_t child = child_start(exit_in_the_middle);
        assert_int_equal(close(errors[1]), 0);
        for (size_t got = 0; got < sizeof text - 1 && read(errors[0], text + got, 1) == 1;)
            got++;
        assert_int_equal(close(errors[0]), 0);
        int status = child_finish(child);
        assert_string_equal(text, "");
        assert_int_equal(status, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {SCENE(every_exit_is_silent_and_has_status_0)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
