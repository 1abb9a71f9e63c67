/* Symmetric pools: ranks differ in base, history and the pace of their devices. */
#include "support/scene.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (24 * MR_MIB)

enum {
    CALLS = 1500,
    STREAMS = 4
};

typedef struct {
    size_t offsets[CALLS];
} course;

static char *base_of(moor_pool *pool)
{
    void *base = NULL;
    size_t size = 0;
    assert_ok(moor_pool_region(pool, &base, &size));
    return base;
}

static moor_pool *symmetric_pool(size_t size)
{
    return pool_with((moor_pool_options){.flags = MOOR_POOL_SYMMETRIC, .size = size});
}

/* Allocates, uses and frees on any of the streams, and leaves nothing live. */
static void run_course(moor_pool *pool, moor_stream *const *streams, bool queues_work, course *seen)
{
    struct {
        void *pointer;
        size_t size;
        uint64_t tag;
    } blocks[48] = {0};
    char *base = base_of(pool);
    uint64_t seed = 1;
    for (size_t i = 0; i < CALLS; i++) {
        size_t slot = test_below(&seed, MR_COUNT(blocks));
        moor_stream *own = streams[slot % STREAMS];
        moor_stream *other = streams[test_below(&seed, STREAMS)];
        moor_alloc_options options = {sizeof options,
                                      .alignment = (size_t)1 << test_below(&seed, 13)};
        if (test_below(&seed, 8) == 0)
            options.address = blocks[slot].pointer;
        if (queues_work && blocks[slot].pointer != NULL)
            expect(own, blocks[slot].pointer, blocks[slot].size, blocks[slot].tag);
        give_on(blocks[slot].pointer, other);
        blocks[slot].pointer = NULL;
        blocks[slot].size = any_size(&seed, 24);
        blocks[slot].tag = i + 1;
        moor_status status =
            moor_alloc_with(pool, blocks[slot].size, own, &options, &blocks[slot].pointer);
        assert_true(status == MOOR_OK || status == MOOR_ERR_OUT_OF_MEMORY);
        seen->offsets[i] =
            status == MOOR_OK ? (size_t)((char *)blocks[slot].pointer - base) : SIZE_MAX;
        if (queues_work && status == MOOR_OK)
            stamp(own, blocks[slot].pointer, blocks[slot].size, i + 1);
    }
    assert_in_range(stats_of(pool).failed_allocations, 1, CALLS / 4);
    for (size_t slot = 0; slot < MR_COUNT(blocks); slot++)
        give_on(blocks[slot].pointer, streams[slot % STREAMS]);
    assert_ptr_equal(take_on(pool, SIZE, streams[0]), base);
}

static bool ranks_agree(moor_kind kind, uint32_t flags)
{
    static course seen[3];
    for (size_t rank = 0; rank < MR_COUNT(seen); rank++) {
        scene_open(&(mr_sim_options){.busy = rank == 1, .seed = rank}, NULL);
        moor_stream *streams[STREAMS] = {NULL, new_stream(0), new_stream(0),
                                         MOOR_STREAM_PER_THREAD};
        take(pool_of(MOOR_POLICY_SEGMENTED), 1 + rank * 3 * MR_MIB);
        run_course(pool_with((moor_pool_options){.kind = kind, .flags = flags, .size = SIZE}),
                   streams, true, &seen[rank]);
    }
    return memcmp(&seen[0], &seen[1], sizeof *seen) == 0 &&
           memcmp(&seen[0], &seen[2], sizeof *seen) == 0;
}

TEST(offsets_agree_on_any_streams_at_any_pace)
{
    assert_true(ranks_agree(MOOR_DEVICE, MOOR_POOL_SYMMETRIC));
    assert_true(ranks_agree(MOOR_PINNED, MOOR_POOL_SYMMETRIC));
}

TEST(without_the_flag_they_do_not)
{
    assert_false(ranks_agree(MOOR_DEVICE, 0));
}

static void run_rank(char *range, uint32_t flags, course *seen)
{
    moor_stream *idle[STREAMS] = {MOOR_STREAM_IDLE, MOOR_STREAM_IDLE, MOOR_STREAM_IDLE,
                                  MOOR_STREAM_IDLE};
    scene_open_named("host");
    run_course(pool_with((moor_pool_options){.kind = MOOR_HOST,
                                             .device = MOOR_NO_DEVICE,
                                             .flags = flags,
                                             .base = range,
                                             .size = SIZE}),
               idle, false, seen);
    scene_close();
}

/* Any access to the ranges would end the process. */
TEST(two_processes_agree_over_ranges_that_the_cpu_cannot_access)
{
    char *ranges = mmap(NULL, 2 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    course *seen =
        mmap(NULL, 2 * sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(ranges != MAP_FAILED && seen != MAP_FAILED);
    scene_close();
    for (uint32_t flags = 0; flags <= MOOR_POOL_SYMMETRIC; flags += MOOR_POOL_SYMMETRIC) {
        int status = 0;
        pid_t child = fork();
        assert_true(child >= 0);
        if (child == 0) {
            (void)setenv("CMOCKA_TEST_ABORT", "1", 1);
            run_rank(ranges + SIZE, flags, &seen[1]);
            _exit(0);
        }
        run_rank(ranges, flags, &seen[0]);
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        assert_memory_equal(&seen[0], &seen[1], sizeof *seen);
    }
    assert_int_equal(munmap(ranges, 2 * SIZE) | munmap(seen, 2 * sizeof *seen), 0);
}

TEST(what_could_make_ranks_differ_is_refused)
{
    moor_pool *pool = pool_with(
        (moor_pool_options){.flags = MOOR_POOL_SYMMETRIC, .base = ELSEWHERE + 4096, .size = SIZE});
    moor_alloc_options aligned = {sizeof aligned, .alignment = 8192};
    moor_pool_options growing = {sizeof growing, .flags = MOOR_POOL_SYMMETRIC};
    moor_pool *other = NULL;
    void *block = NULL;
    assert_status(moor_alloc_with(pool, 1, NULL, &aligned, &block), MOOR_ERR_BAD_ALIGNMENT);
    assert_status(moor_private_pool_create(pool, &other), MOOR_ERR_UNSUPPORTED);
    assert_status(moor_pool_create(ctx, &growing, &other), MOOR_ERR_INVALID);
    assert_ptr_equal(take(pool, SIZE), ELSEWHERE + 4096);
}

TEST(a_required_address_is_had_exactly_when_no_live_block_is_there)
{
    moor_pool *pool = symmetric_pool(SIZE);
    moor_stream *stream = new_stream(0);
    moor_alloc_options options = {sizeof options, .address = base_of(pool) + MR_MIB,
                                  .flags = MOOR_ALLOC_REQUIRE_ADDRESS};
    void *block = take(pool, 2 * MR_MIB);
    void *second = NULL;
    stamp(NULL, block, 2 * MR_MIB, 1);
    assert_status(moor_alloc_with(pool, 256, stream, &options, &second), MOOR_ERR_ADDRESS_TAKEN);
    expect(NULL, block, 2 * MR_MIB, 1);
    give(block);
    second = take_with(pool, 256, stream, options);
    assert_ptr_equal(second, options.address);
    stamp(stream, second, 256, 2);
    assert_ptr_equal(take(pool, MR_MIB), base_of(pool));
}

TEST(memory_that_a_graph_keeps_is_busy_and_not_passed_over)
{
    moor_pool *pool = symmetric_pool(SIZE);
    void *native = NULL;
    void *block = NULL;
    mr_sim_graph *graph = NULL;
    assert_ok(rig.backend->ops->stream_create(rig.backend, 0, &native));
    moor_stream *raw = moor_stream_raw(native);
    assert_ok(mr_sim_capture_begin(rig.sim, 0, native));
    char *first = take_on(pool, MR_MIB, raw);
    give_on(first, raw);
    assert_ok(mr_sim_capture_end(rig.sim, 0, native, &graph));
    assert_status(moor_alloc(pool, MR_MIB, NULL, &block), MOOR_ERR_BUSY);
    mr_sim_graph_destroy(rig.sim, graph);
    assert_ptr_equal(take(pool, MR_MIB), first);
    assert_ok(rig.backend->ops->stream_destroy(rig.backend, 0, native));
}

static void *churn(void *pool)
{
    moor_stream *stream = new_stream(0);
    static uint64_t seeds;
    uint64_t seed = __atomic_add_fetch(&seeds, 1, __ATOMIC_RELAXED);
    for (uint64_t tag = 1; tag <= 500; tag++) {
        size_t size = any_size(&seed, 20);
        void *block = take_on(pool, size, stream);
        stamp(stream, block, size, tag);
        expect(stream, block, size, tag);
        give_on(block, stream);
    }
    return NULL;
}

TEST(threads_may_share_the_pool)
{
    moor_pool *pool = symmetric_pool(SIZE);
    pthread_t threads[3];
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, pool), 0);
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_ptr_equal(take(pool, SIZE), base_of(pool));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(offsets_agree_on_any_streams_at_any_pace),
        SCENE(without_the_flag_they_do_not),
        SCENE(two_processes_agree_over_ranges_that_the_cpu_cannot_access),
        SCENE(what_could_make_ranks_differ_is_refused),
        SCENE(a_required_address_is_had_exactly_when_no_live_block_is_there),
        SCENE(memory_that_a_graph_keeps_is_busy_and_not_passed_over),
        SCENE(threads_may_share_the_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
