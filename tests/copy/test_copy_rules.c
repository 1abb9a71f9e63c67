/* What copies refuse, what they choose, and what they cost. */
#include "copy/calls.h"
#include "copy/world.h"

#include "context/context.h"

#include <dirent.h>
#include <sched.h>
#include <unistd.h>

#define SIZE (64 * MR_KIB)

TEST(bad_arguments_queue_nothing)
{
    char *block = device_block(0, 1000);
    char *host = pinned_block(2000, 1);
    moor_transfer one = {block, host, 10};
    moor_batch_options odd = {sizeof odd, .method = (moor_batch_method)3};
    assert_status(moor_copy(NULL, block, host, 1), MOOR_ERR_INVALID);
    assert_status(moor_copy_async(NULL, block, host, 1, NULL), MOOR_ERR_INVALID);
    assert_status(moor_fill(NULL, block, 0, 1), MOOR_ERR_INVALID);
    assert_status(moor_fill_async(NULL, block, 0, 1, NULL), MOOR_ERR_INVALID);
    assert_status(moor_copy_batch(NULL, &one, 1, NULL, NULL), MOOR_ERR_INVALID);
    assert_status(moor_copy_batch(ctx, NULL, 1, NULL, NULL), MOOR_ERR_INVALID);
    assert_status(moor_copy_batch(ctx, &one, 1, NULL, &odd), MOOR_ERR_INVALID);
    assert_status(moor_copy(ctx, NULL, host, 1), MOOR_ERR_INVALID);
    assert_status(moor_copy(ctx, block, NULL, 1), MOOR_ERR_INVALID);
    assert_status(moor_fill(ctx, NULL, 0, 1), MOOR_ERR_INVALID);
    assert_status(moor_copy(ctx, block, host, SIZE_MAX), MOOR_ERR_TOO_LARGE);
    assert_status(moor_copy(ctx, block, host, 1001), MOOR_ERR_OUT_OF_RANGE);
    assert_status(moor_copy(ctx, block, host + 1500, 501), MOOR_ERR_OUT_OF_RANGE);
    assert_status(moor_fill(ctx, block + 1000, 0, 1), MOOR_ERR_OUT_OF_RANGE);
    assert_status(moor_copy(ctx, block + 99, block, 100), MOOR_ERR_OVERLAP);
    assert_status(moor_copy(ctx, host, host + 99, 100), MOOR_ERR_OVERLAP);
    assert_status(moor_copy_async(ctx, block, host, 1, MOOR_STREAM_IDLE), MOOR_ERR_INVALID);
    assert_status(moor_fill_async(ctx, block, 0, 1, MOOR_STREAM_UNKNOWN), MOOR_ERR_INVALID);
    assert_status(moor_copy_async(ctx, block, host, 1, new_stream(1)), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_fill_async(ctx, block, 0, 1, new_stream(1)), MOOR_ERR_BAD_DEVICE);
    moor_stream *gone = new_stream(0);
    assert_ok(moor_stream_detach(gone));
    assert_status(moor_copy_async(ctx, block, host, 1, gone), MOOR_ERR_INVALID);
    give(block);
    assert_status(moor_copy(ctx, block, host, 1), MOOR_ERR_UNKNOWN_POINTER);

    assert_ok(moor_copy(ctx, NULL, NULL, 0));
    assert_ok(moor_fill_async(ctx, NULL, 0, 0, moor_stream_raw(moor_stream_native(new_stream(0)))));
    assert_ok(moor_fill(ctx, NULL, 0, 0));
    assert_ok(moor_copy_batch(ctx, NULL, 0, NULL, NULL));
    assert_int_equal(work_queued(), 0);
}

TEST(memory_with_no_block_has_an_end_too)
{
    char *host = pinned_block(2 * PAGE, 1);
    uintptr_t plain;
    void *region;
    size_t size;
    assert_ok(
        rig.backend->ops->alloc(rig.backend, 0, (mr_memory){.kind = MOOR_DEVICE}, SIZE, &plain));
    assert_status(moor_copy(ctx, (char *)plain + 1, host, SIZE), MOOR_ERR_OUT_OF_RANGE);
    assert_ok(rig.backend->ops->free(rig.backend, 0, MOOR_DEVICE, plain, SIZE));
    assert_ok(moor_pool_region(pool_with((moor_pool_options){.size = SIZE}), &region, &size));
    assert_status(moor_copy(ctx, region, host, size + 1), MOOR_ERR_OUT_OF_RANGE);
}

/* Puts `last` after enough transfers to `warm` for the batch to have stopped asking about it. */
static moor_status after_many(char *warm, const char *host, moor_transfer last)
{
    moor_transfer list[41];
    for (size_t i = 0; i < 40; i++)
        list[i] = (moor_transfer){warm + i, host, 1};
    list[40] = last;
    moor_status status = moor_copy_batch(ctx, list, MR_COUNT(list), NULL, NULL);
    if (status != MOOR_OK)
        assert_contains(moor_error_message(), "transfer 40: ");
    finish_work();
    return status;
}

static void assert_ends_at(char *warm, char *start, size_t size)
{
    char *host = pinned_block(size + 1, 1);
    assert_ok(after_many(warm, host, (moor_transfer){start, host, size}));
    assert_status(after_many(warm, host, (moor_transfer){start, host, size + 1}),
                  MOOR_ERR_OUT_OF_RANGE);
}

static char *block_in_pool_at(char *base)
{
    return take(pool_with((moor_pool_options){.base = base, .size = SIZE}), 200);
}

TEST(a_long_batch_still_finds_where_each_block_ends)
{
    char *large = device_block(0, 2 * MR_MIB - 5);
    char *small = device_block(0, 2 * SIZE);
    assert_ends_at(large, large + 2 * MR_MIB - 105, 100);
    assert_ends_at(small, small + 2 * SIZE - 100, 100);
    assert_ends_at(small, device_block(0, 100), 100);
    assert_ends_at(large, block_in_pool_at(large + SIZE), 200);
    assert_ends_at(small, block_in_pool_at(small + SIZE), 200);
    char *outer = device_block(0, SIZE);
    assert_ends_at(device_block(0, 100), block_in_pool_at(outer), 200);

    uintptr_t plain;
    assert_ok(
        rig.backend->ops->alloc(rig.backend, 0, (mr_memory){.kind = MOOR_DEVICE}, SIZE, &plain));
    track((char *)plain + 1000, 100, 0);
    assert_ends_at((char *)plain, (char *)plain + 1000, 100);
    assert_ends_at((char *)plain + 2000, (char *)plain + 1000, 100);
    assert_ok(moor_untrack(ctx, (char *)plain + 1000));
    assert_ok(rig.backend->ops->free(rig.backend, 0, MOOR_DEVICE, plain, SIZE));

    moor_pool *fixed = pool_with((moor_pool_options){.size = SIZE});
    void *region;
    size_t size;
    assert_ok(moor_pool_region(fixed, &region, &size));
    char *vacant = (char *)region + SIZE / 2;
    assert_ends_at(vacant, (char *)region + size - 100, 100);
    assert_ends_at(vacant, take(fixed, 100), 100);
}

TEST(a_long_batch_still_makes_the_other_checks)
{
    char *block = device_block(0, 1000);
    char *freed = device_block(0, 1000);
    char *host = pinned_block(1000, 1);
    char *other = pinned_block(1000, 2);
    give(freed);
    assert_status(after_many(block, host, (moor_transfer){freed, host, 1}),
                  MOOR_ERR_UNKNOWN_POINTER);
    assert_status(after_many(block, block + 99, (moor_transfer){block + 200, block + 209, 10}),
                  MOOR_ERR_OVERLAP);
    assert_status(after_many(block, host, (moor_transfer){device_block(1, 1), host, 1}),
                  MOOR_ERR_BAD_DEVICE);
    assert_ok(after_many(block, host, (moor_transfer){other, host, 1}));
    assert_int_equal(other[0], 1);
}

/* A freed host block may stay in its block table, quick-cached, until the arena is next locked. */
TEST(a_long_batch_refuses_a_host_block_that_was_just_freed)
{
    char *block = device_block(0, 1000);
    char *host = pinned_block(1000, 1);
    for (int i = 0; i < 3; i++) {
        char *freed = pinned_block(1000, 2);
        give_on(freed, MOOR_STREAM_IDLE);
        assert_status(after_many(block, host, (moor_transfer){block + 500, freed, 1}),
                      MOOR_ERR_UNKNOWN_POINTER);
    }
}

TEST(read_only_pieces_are_read_and_never_written)
{
    char *block = device_block(0, 2 * SIZE);
    char *host = mapped(2 * SIZE, 5);
    moor_register_options reading = {sizeof reading, .flags = MOOR_REGISTER_READ_ONLY};
    assert_int_equal(mprotect(host + SIZE, SIZE, PROT_READ), 0);
    assert_ok(moor_host_register(ctx, host + SIZE, SIZE, 0, &reading));
    assert_status(moor_copy(ctx, host, block, SIZE + 1), MOOR_ERR_INVALID);
    assert_contains(moor_error_message(), "read-only");
    assert_status(moor_copy(ctx, host, pinned_block(SIZE + 1, 0), SIZE + 1), MOOR_ERR_INVALID);
    assert_status(moor_fill(ctx, host, 0, SIZE + 1), MOOR_ERR_INVALID);
    assert_status(in_parts(host + SIZE, block, SIZE, 8, NULL, BY_KERNEL), MOOR_ERR_INVALID);
    assert_all(host, 2 * SIZE, 5);
    assert_ok(in_parts(block, host, 2 * SIZE, 8, NULL, BY_KERNEL));
    assert_all(block, 2 * SIZE, 5);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_int_equal(munmap(host, 2 * SIZE), 0);
}

static bool kernel_did(char *to, const char *from, size_t size, size_t count,
                       moor_batch_options options)
{
    uint64_t launches = calls_of(MR_SIM_OP_GATHER);
    uint64_t all = work_queued();
    assert_ok(in_parts(to, from, size, count, NULL, options));
    launches = calls_of(MR_SIM_OP_GATHER) - launches;
    assert_true(launches == 0 || launches == work_queued() - all);
    return launches != 0;
}

TEST(the_kernel_takes_many_small_transfers_that_it_can_reach)
{
    size_t large = 8 * MR_MIB;
    char *block = device_block(0, large);
    char *host = pinned_block(large, 1);
    assert_true(kernel_did(block, host, SIZE, 16, BY_DEFAULT));
    assert_true(kernel_did(host, block, SIZE, 16, BY_DEFAULT));
    assert_true(kernel_did(block + SIZE, block, SIZE, 16, BY_DEFAULT));
    assert_false(kernel_did(block, host, SIZE, 2, BY_DEFAULT));
    assert_false(kernel_did(block, host, large, 8, BY_DEFAULT));
    assert_true(kernel_did(block, host, large, 1, BY_KERNEL));
    assert_false(kernel_did(block, host, SIZE, MOST_PARTS, BY_DRIVER));
    assert_false(kernel_did(block, device_block(1, SIZE), SIZE, 16, BY_KERNEL));
    assert_true(kernel_did(block, host, SIZE, 256, (moor_batch_options){.width = 3}));
    assert_int_equal(mr_sim_count(rig.sim).last_gather_width, 3);
}

TEST(a_driver_with_a_batch_call_takes_transfers_from_32_kib)
{
    size_t size = 32 * MR_KIB * 16;
    char *block = device_block(0, size);
    char *host = pinned_block(size, 1);
    moor_stream *stream = new_stream(0);
    assert_true(kernel_did(block, host, size, 16, BY_DEFAULT));
    finish_work();
    assert_ok(in_parts(block, host, size, 32, stream, BY_DEFAULT));
    uint64_t launches = calls_of(MR_SIM_OP_GATHER);
    assert_int_equal(launches, 2);
    assert_ok(in_parts(block, host, size, 16, stream, BY_DEFAULT));
    assert_int_equal(calls_of(MR_SIM_OP_GATHER) == launches, rig_on("cuda"));
    assert_all(block, size, 1);
}

TEST(long_lists_of_separate_blocks_are_checked_and_copied)
{
    enum {
        COUNT = 300
    };
    size_t size = 32 * MR_KIB;
    moor_transfer up[COUNT];
    moor_transfer down[COUNT];
    moor_stream *stream = new_stream(0);
    for (size_t i = 0; i < COUNT; i++) {
        up[i] = (moor_transfer){device_block(0, size), pinned_block(size, (int)i), size};
        down[i] = (moor_transfer){pinned_block(size, 0), up[i].to, size};
    }
    assert_ok(moor_copy_batch(ctx, up, COUNT, stream, NULL));
    assert_ok(moor_copy_batch(ctx, down, COUNT, stream, NULL));
    for (size_t i = 0; i < COUNT; i++)
        assert_all(down[i].to, size, (int)i);
    down[200].size++;
    assert_status(moor_copy_batch(ctx, down, COUNT, stream, NULL), MOOR_ERR_OUT_OF_RANGE);
    assert_contains(moor_error_message(), "200");
}

TEST(without_a_kernel_only_a_demand_for_it_fails)
{
    scene_open(&(mr_sim_options){.no_gather = true}, NULL);
    char *block = device_block(0, SIZE);
    char *host = pinned_block(SIZE, 4);
    assert_false(kernel_did(block, host, SIZE, 16, BY_DEFAULT));
    assert_all(block, SIZE, 4);
    assert_status(in_parts(block, host, SIZE, 16, NULL, BY_KERNEL), MOOR_ERR_UNSUPPORTED);
}

static uint64_t questions_for(const moor_transfer *list, size_t count)
{
    uint64_t before = calls_of(MR_SIM_OP_POINTER_PROPS);
    assert_ok(moor_copy_batch(ctx, list, count, new_stream(0), NULL));
    finish_work();
    return calls_of(MR_SIM_OP_POINTER_PROPS) - before;
}

TEST(a_batch_asks_the_driver_once_about_each_allocation)
{
    enum {
        TENSORS = 200,
        LAYERS = 80,
        ROW = 64
    };
    uintptr_t tensors[TENSORS];
    moor_transfer list[2 * TENSORS];
    char *host = pinned_block(SIZE, 6);
    for (size_t i = 0; i < TENSORS; i++)
        assert_ok(rig.backend->ops->alloc(rig.backend, 0, (mr_memory){.kind = MOOR_DEVICE}, 1024,
                                          &tensors[i]));
    for (size_t i = 0; i < MR_COUNT(list); i++)
        list[i] = (moor_transfer){(char *)tensors[i * 7 % LAYERS] + i / LAYERS * ROW, host, ROW};
    assert_int_equal(questions_for(list, MR_COUNT(list)), LAYERS);

    /* More than it can keep in mind. */
    memset(host, 7, SIZE);
    for (size_t i = 0; i < MR_COUNT(list); i++)
        list[i] = (moor_transfer){(char *)tensors[i * 7 % TENSORS] + i / TENSORS * ROW, host, ROW};
    assert_true(questions_for(list, MR_COUNT(list)) > TENSORS);
    for (size_t i = 0; i < TENSORS; i++) {
        assert_all((char *)tensors[i], (size_t)2 * ROW, 7);
        assert_ok(rig.backend->ops->free(rig.backend, 0, MOOR_DEVICE, tensors[i], 1024));
    }
}

TEST(a_bounded_wait_ends_with_the_work_or_says_that_it_did_not)
{
    moor_stream *stream;
    assert_ok(moor_stream_create(ctx, 0, &stream));
    assert_ok(moor_stream_sync_within(stream, 0));
    assert_ok(mr_sim_stall(rig.sim, 0, moor_stream_native(stream)));
    assert_status(moor_stream_sync_within(stream, 5), MOOR_ERR_BUSY);
    mr_sim_resume_all(rig.sim);
    assert_ok(moor_stream_sync_within(stream, 5));
    assert_status(moor_stream_sync_within(NULL, 5), MOOR_ERR_INVALID);
    assert_ok(moor_stream_detach(stream));
}

TEST(nothing_starts_before_it_is_needed)
{
    char bytes[2] = {1, 2};
    assert_ok(moor_copy(ctx, bytes, bytes + 1, 1));
    assert_int_equal(bytes[0], 2);
    assert_int_equal(mr_sim_count(rig.sim).opened, 0);
    assert_ok(moor_copy(ctx, device_block(0, 1), bytes, 1));
    assert_int_equal(mr_sim_count(rig.sim).registered, 0);
    assert_int_equal(calls_of(MR_SIM_OP_GATHER_LOAD), 0);
    assert_int_equal(ctx->copier.copy_workers.count, 0);
}

/* Those of the process that are in a state among `states`, as /proc names them. */
static size_t threads_in(const char *states)
{
    size_t count = 0;
    DIR *tasks = opendir("/proc/self/task");
    assert_non_null(tasks);
    for (const struct dirent *task; (task = readdir(tasks)) != NULL;) {
        char text[300];
        (void)snprintf(text, sizeof text, "/proc/self/task/%s/stat", task->d_name);
        FILE *file = task->d_name[0] != '.' ? fopen(text, "re") : NULL;
        if (file == NULL)
            continue;
        if (fgets(text, sizeof text, file) != NULL)
            count += strchr(states, strrchr(text, ')')[2]) != NULL;
        (void)fclose(file);
    }
    (void)closedir(tasks);
    return count;
}

static void await_threads(const char *states, size_t count)
{
    for (int tries = 0; threads_in(states) != count && tries < 20000; tries++)
        (void)usleep(1000);
    assert_int_equal(threads_in(states), count);
}

TEST(threads_sleep_between_copies_and_end_with_the_context)
{
    char *host = mapped(MR_MIB, 3);
    shrink_tuning(ctx);
    assert_ok(moor_copy(ctx, device_block(0, MR_MIB), host, MR_MIB));
    assert_int_equal(ctx->copier.copy_workers.count, 2);
    await_threads("R", 1);
    size_t alive = threads_in("RSD");
    scene_close();
    await_threads("RSD", alive - 2);
    assert_int_equal(munmap(host, MR_MIB), 0);
}

#define TRIP (5 * MR_MIB + 77)

/* Up from pages in use, and down to ones that do not exist yet. Neither end is aligned. */
static void *round_trip(void *block)
{
    char *from = malloc(TRIP);
    char *to = mmap(NULL, TRIP + 200, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < TRIP; i++)
        from[i] = (char)(i % 251 + ((uintptr_t)block >> 20));
    bool right = moor_copy(ctx, block, from, TRIP) == MOOR_OK &&
                 moor_copy(ctx, to + 99, block, TRIP) == MOOR_OK &&
                 memcmp(to + 99, from, TRIP) == 0 && to[98] == 0 && to[99 + TRIP] == 0;
    free(from);
    return munmap(to, TRIP + 200) == 0 && right ? block : NULL;
}

TEST(threads_share_the_stages_and_the_workers)
{
    pthread_t threads[6];
    shrink_tuning(ctx);
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, round_trip, device_block(0, TRIP)), 0);
    for (size_t i = 0; i < MR_COUNT(threads); i++) {
        void *right;
        assert_int_equal(pthread_join(threads[i], &right), 0);
        assert_non_null(right);
    }
}

static void *make_round_trips(void *block)
{
    for (int round = 0; round < 3 && block != NULL; round++)
        block = round_trip(block);
    return block;
}

/* The driver still has that part registered, and so cannot be left to copy it. */
TEST(a_copy_that_must_be_staged_waits_for_the_stages_of_others)
{
    pthread_t threads[4];
    char *host = mapped(16 * MR_MIB, 3);
    char *block = device_block(0, MR_KIB);
    shrink_tuning(ctx);
    assert_ok(moor_host_register(ctx, host, 16 * MR_MIB, 0, NULL));
    assert_ok(moor_host_register(ctx, host, MR_MIB, 0, NULL));
    assert_ok(moor_host_unregister(ctx, host, 16 * MR_MIB));
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_round_trips, device_block(0, TRIP)),
                         0);
    for (size_t i = 0; i < MR_COUNT(threads); i++) {
        while (pthread_tryjoin_np(threads[i], NULL) != 0)
            assert_ok(moor_copy(ctx, block, host + 8 * MR_MIB, MR_KIB));
    }
    assert_ok(moor_host_unregister(ctx, host, MR_MIB));
    assert_int_equal(munmap(host, 16 * MR_MIB), 0);
}

TEST(one_allowed_cpu_means_no_threads_and_no_stages)
{
    size_t size = 8 * MR_MIB;
    char *host = mapped(size, 3);
    char *block = device_block(0, size);
    cpu_set_t former;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof former, &former), 0);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_ok(moor_copy(ctx, block, host, size));
    assert_int_equal(sched_setaffinity(0, sizeof former, &former), 0);
    assert_int_equal(ctx->copier.copy_workers.count, 0);
    assert_int_equal(mr_sim_count(rig.sim).registered, 0);
    assert_all(block, size, 3);
    assert_int_equal(munmap(host, size), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(bad_arguments_queue_nothing),
        SCENE(memory_with_no_block_has_an_end_too),
        SCENE(a_long_batch_still_finds_where_each_block_ends),
        SCENE(a_long_batch_still_makes_the_other_checks),
        SCENE(a_long_batch_refuses_a_host_block_that_was_just_freed),
        SCENE(read_only_pieces_are_read_and_never_written),
        SCENE(the_kernel_takes_many_small_transfers_that_it_can_reach),
        SCENE(a_driver_with_a_batch_call_takes_transfers_from_32_kib),
        SCENE(long_lists_of_separate_blocks_are_checked_and_copied),
        SCENE(without_a_kernel_only_a_demand_for_it_fails),
        SCENE(a_batch_asks_the_driver_once_about_each_allocation),
        SCENE(a_bounded_wait_ends_with_the_work_or_says_that_it_did_not),
        SCENE(nothing_starts_before_it_is_needed),
        SCENE(threads_sleep_between_copies_and_end_with_the_context),
        SCENE(threads_share_the_stages_and_the_workers),
        SCENE(a_copy_that_must_be_staged_waits_for_the_stages_of_others),
        SCENE(one_allowed_cpu_means_no_threads_and_no_stages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
