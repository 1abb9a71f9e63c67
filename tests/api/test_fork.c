/* A child of fork, such as a data loader's worker, whatever the parent's threads were doing. */
#include "support/child.h"
#include "support/scene.h"

#include <moorage/client.h>
#include <moorage/copy.h>
#include <moorage/host.h>
#include <moorage/sleep.h>

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define FORKS (SANITIZED ? 20 : 200)
#define REFUSED(call) must_give(call, MOOR_ERR_FORKED)

/* Enough for the threads that move pageable memory to take part. */
#define COPIED (5 * MR_MIB)

/* What the child inherits. */
static struct {
    moor_pool *pool;
    moor_pool *fixed;
    moor_pool *graphs;
    moor_stream *stream;
    moor_client *client;
    moor_sparse *sparse;
    moor_stream *raw;
    char *blocks[3];
    char *target; /* of copies */
    char *pinned;
    char held[4096];
} kept;

static atomic_bool stop;

static void keep_things(void)
{
    kept.pool = default_pool(MOOR_DEVICE, 0);
    kept.fixed = pool_of(MOOR_POLICY_FIXED);
    kept.stream = new_stream(0);
    kept.blocks[0] = take(kept.pool, 1000);
    kept.blocks[1] = take_on(kept.pool, 5 * MR_MIB, kept.stream);
    kept.raw = moor_stream_raw(moor_stream_native(kept.stream));
    moor_pool *segmented = pool_of(MOOR_POLICY_SEGMENTED);
    give_on(take_on(segmented, 1000, kept.raw), kept.raw);
    kept.blocks[2] = take_on(segmented, 1000, kept.raw);
    kept.target = take(kept.fixed, COPIED);
    kept.pinned = take(default_pool(MOOR_PINNED, 0), 1000);
    give(take(kept.pool, 1000));
    give_on(take_on(kept.pool, 1000, kept.stream), kept.stream);
    track(ELSEWHERE, 100, 0);
    assert_ok(moor_private_pool_create(kept.pool, &kept.graphs));
    assert_ok(moor_host_register(ctx, kept.held, sizeof kept.held, 0, NULL));
    assert_ok(moor_sparse_create(kept.pool, PAGE, 0, &kept.sparse));
    assert_ok(moor_client_get(ctx, "loader", &kept.client));
}

static void ask_the_context(void)
{
    moor_info info = MOOR_INFO_INIT;
    moor_usage usage = MOOR_USAGE_INIT;
    moor_foreign range = {sizeof range, .base = ELSEWHERE + 100, .size = 1};
    void *pointer;
    size_t count;
    REFUSED(moor_lookup(ctx, kept.blocks[0], 1, &info));
    REFUSED(moor_lookup(ctx, kept.pinned, 1, &info));
    REFUSED(moor_lookup(ctx, kept.held, 1, &info));
    REFUSED(moor_lookup(ctx, ELSEWHERE, 1, &info));
    REFUSED(moor_lookup_parent(ctx, &info, &info));
    REFUSED(moor_use(ctx, kept.blocks[0], kept.stream));
    REFUSED(moor_try_alloc(kept.pool, 1, 0, NULL, &pointer) ? MOOR_OK : MOOR_ERR_FORKED);
    REFUSED(moor_annotate(ctx, kept.blocks[0], &info.label, MOOR_LABEL_ID));
    REFUSED(moor_track(ctx, &range));
    REFUSED(moor_device_usage(ctx, 0, &usage));
    REFUSED(moor_walk(ctx, NULL, NULL));
    REFUSED(moor_print(ctx, NULL, stderr));
    REFUSED(moor_pool_default(ctx, MOOR_DEVICE, 0, &kept.pool));
    REFUSED(moor_pool_create(ctx, NULL, &kept.pool));
    REFUSED(moor_stream_create(ctx, 0, &kept.stream));
    REFUSED(moor_stream_attach(ctx, 0, moor_stream_native(kept.stream), &kept.stream));
    REFUSED(moor_host_register(ctx, kept.held, 1, 0, NULL));
    REFUSED(moor_host_adopt(ctx, kept.held, 1, 0, ELSEWHERE));
    REFUSED(moor_host_device_pointer(ctx, kept.held, 1, 0, &pointer));
    REFUSED(moor_host_pieces(ctx, kept.held, 1, NULL, 0, &count));
    REFUSED(moor_set_slack(ctx, 0));
    REFUSED(moor_device_capture_begin(ctx, 0));
    REFUSED(moor_client_get(ctx, "another", &kept.client));
    REFUSED(moor_client_walk(ctx, NULL, NULL));
    REFUSED(moor_client_count(kept.client, MOOR_DEVICE, 0, 1));
}

static void ask_the_pools(void)
{
    moor_stats stats = MOOR_STATS_INIT;
    void *pointer;
    size_t size;
    REFUSED(moor_alloc(kept.pool, 1000, NULL, &pointer));
    REFUSED(moor_alloc(kept.pool, 1000, kept.stream, &pointer));
    REFUSED(moor_alloc(kept.pool, 1000, kept.raw, &pointer));
    REFUSED(moor_alloc_with(kept.graphs, 1000, NULL, NULL, &pointer));
    must(strstr(moor_error_message(), "spawn") != NULL);
    REFUSED(moor_pool_stats(kept.pool, &stats));
    REFUSED(moor_pool_reset_peaks(kept.pool));
    REFUSED(moor_pool_exact_peaks(kept.pool));
    REFUSED(moor_pool_set_limit(kept.pool, 1));
    REFUSED(moor_pool_set_spill(kept.pool, 1));
    REFUSED(moor_pool_unspill(kept.pool));
    REFUSED(moor_pool_capacity(kept.pool, &(size_t){0}));
    REFUSED(moor_pool_grant(kept.pool, 1));
    REFUSED(moor_pool_region(kept.fixed, &pointer, &size));
    REFUSED(moor_pool_walk_pages(kept.pool, NULL, NULL));
    REFUSED(moor_pool_wait(kept.fixed, MOOR_FOREVER));
    REFUSED(moor_pool_on_event(kept.pool, NULL, NULL));
    REFUSED(moor_pool_on_pressure(kept.pool, NULL, NULL));
    REFUSED(moor_private_pool_create(kept.pool, &kept.graphs));
    REFUSED(moor_private_pool_retain(kept.graphs));
    REFUSED(moor_capture_begin(kept.stream, kept.graphs));
}

static void ask_for_copies_and_sleep(void)
{
    moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
    REFUSED(moor_copy(ctx, kept.target, kept.held, 1));
    REFUSED(moor_copy_async(ctx, kept.target, kept.held, 1, kept.stream));
    REFUSED(moor_fill(ctx, kept.target, 0, 1));
    REFUSED(moor_fill_async(ctx, kept.target, 0, 1, kept.stream));
    REFUSED(moor_copy_batch(ctx, NULL, 0, kept.stream, NULL));
    REFUSED(moor_pool_tag(kept.pool, "tag"));
    REFUSED(moor_sleep(ctx, NULL, 0));
    REFUSED(moor_wake(ctx, NULL));
    REFUSED(moor_sparse_create(kept.pool, PAGE, 0, &kept.sparse));
    REFUSED(moor_sparse_query(kept.sparse, &info));
    REFUSED(moor_sparse_commit(kept.sparse, 0, 1));
}

static void drop_everything(void)
{
    size_t counts[] = {1, 1};
    must_do(moor_free(ctx, kept.blocks[0], NULL));
    must_do(moor_free(ctx, kept.blocks[1], kept.stream));
    must_do(moor_free(ctx, kept.blocks[2], kept.raw));
    must_do(moor_free(ctx, kept.pinned, MOOR_STREAM_UNKNOWN));
    must_do(moor_client_count(kept.client, MOOR_DEVICE, 0, -1));
    must_do(moor_sparse_release(kept.sparse, 0, PAGE, NULL));
    must_do(moor_sparse_destroy(kept.sparse));
    must_do(moor_untrack(ctx, ELSEWHERE));
    must_do(moor_host_unregister(ctx, kept.held, 0));
    must_do(moor_host_unregister_all(ctx, &counts[0]));
    must_do(moor_device_reset(ctx, 0, &counts[1]));
    must(counts[0] == 0 && counts[1] == 0);
    must_do(moor_device_capture_end(ctx, 0));
    must_do(moor_capture_end(kept.stream));
    must_do(moor_private_pool_release(kept.graphs));
    must_do(moor_stream_detach(kept.stream));
    must_do(moor_pool_trim(kept.pool, 0));
    must_do(moor_pool_cancel(kept.fixed));
    must_do(moor_pool_destroy(kept.fixed, 0));
    must_do(moor_close(ctx));
}

static void worker(void)
{
    /* Any call of the driver is now a crash. */
    static const mr_backend_ops none;
    rig.backend->ops = &none;
    ask_the_context();
    ask_the_pools();
    ask_for_copies_and_sleep();
    drop_everything();
}

static void allocate(uint64_t *seed)
{
    moor_stream *stream = test_below(seed, 2) != 0 ? kept.stream : NULL;
    moor_label label = {.id = 1};
    void *block;
    must_do(moor_alloc(kept.pool, any_size(seed, 24), stream, &block));
    must_do(moor_annotate(ctx, kept.blocks[0], &label, MOOR_LABEL_ALL));
    must_do(moor_free(ctx, block, stream));
}

static void hold(uint64_t *seed)
{
    static char memory[4096];
    moor_foreign range = {sizeof range, .base = ELSEWHERE + MR_GIB, .size = any_size(seed, 12)};
    must_do(moor_host_register(ctx, memory, range.size, 0, NULL));
    must_do(moor_track(ctx, &range));
    must_do(moor_untrack(ctx, range.base));
    must_do(moor_host_unregister(ctx, memory, 0));
}

static void copy(uint64_t *seed)
{
    static char pageable[COPIED];
    must_do(moor_copy(ctx, kept.target, pageable, COPIED - test_below(seed, 100)));
}

static void pin_in_the_background(uint64_t *seed)
{
    moor_host_options host = {sizeof host, MOOR_HOST_BACKGROUND, .piece_size = 2 * MR_MIB};
    moor_pool_options options = {sizeof options, MOOR_PINNED, .size = 16 * MR_MIB, .host = &host};
    moor_pool *pool;
    must_do(moor_pool_create(ctx, &options, &pool));
    (void)moor_pool_wait(pool, test_below(seed, 2));
    must_do(moor_pool_destroy(pool, 0));
}

static void open_and_close(uint64_t *seed)
{
    moor_options options = {sizeof options, .backend = test_below(seed, 2) != 0 ? "host" : "sim"};
    moor_context *context;
    must_do(moor_open(&options, &context));
    must_do(moor_close(context));
}

typedef struct {
    void (*step)(uint64_t *seed);
    uint64_t seed;
    pthread_t thread;
} chore;

static void *repeat(void *argument)
{
    chore *job = argument;
    while (!stop)
        job->step(&job->seed);
    return NULL;
}

static void worker_with_a_context(void)
{
    uint64_t seed = 0;
    worker();
    /* A sanitizer's malloc may have been locked at the fork. */
    if (!SANITIZED)
        open_and_close(&seed);
}

TEST(children_neither_hang_nor_call_the_driver_while_the_parent_works)
{
    chore chores[] = {{.step = allocate, .seed = 1},
                      {.step = allocate, .seed = 2},
                      {.step = hold},
                      {.step = copy},
                      {.step = pin_in_the_background},
                      {.step = open_and_close}};
    int status = 0;
    scene_open(&(mr_sim_options){.pins_lazily = true}, NULL);
    keep_things();
    stamp(kept.stream, kept.blocks[1], 5 * MR_MIB, 7);
    for (size_t i = 0; i < MR_COUNT(chores); i++)
        assert_int_equal(pthread_create(&chores[i].thread, NULL, repeat, &chores[i]), 0);
    for (int i = 0; i < FORKS && status == 0; i++)
        status = child_finish(child_start(worker_with_a_context));
    stop = true;
    for (size_t i = 0; i < MR_COUNT(chores); i++)
        assert_int_equal(pthread_join(chores[i].thread, NULL), 0);
    assert_int_equal(status, 0);
    expect(kept.stream, kept.blocks[1], 5 * MR_MIB, 7);
    assert_int_equal(stats_of(kept.pool).blocks, 2);
}

static sem_t arrived;
static sem_t resumed;

static void park_in_the_driver(void *user, mr_sim_op op, int device)
{
    (void)user;
    (void)device;
    if (op != MR_SIM_OP_HOST_REGISTER)
        return;
    mr_sim_set_hook(rig.sim, NULL, NULL);
    must(sem_post(&arrived) == 0 && sem_wait(&resumed) == 0);
}

static void *hold_once(void *seed)
{
    hold(seed);
    return NULL;
}

static void work_in_a_context_of_its_own(void)
{
    uint64_t seed = 0;
    size_t pieces = 1;
    must_do(mr_open_on(rig.backend, NULL, &ctx));
    must_do(moor_host_pieces(ctx, kept.held, sizeof kept.held, NULL, 0, &pieces));
    must(pieces == 0);
    hold(&seed);
    must_do(moor_close(ctx));
}

TEST(a_child_opens_its_own_context_while_the_parents_pin_table_is_locked)
{
    uint64_t seed = 0;
    pthread_t thread;
    keep_things();
    assert_int_equal(sem_init(&arrived, 0, 0) | sem_init(&resumed, 0, 0), 0);
    mr_sim_set_hook(rig.sim, park_in_the_driver, NULL);
    assert_int_equal(pthread_create(&thread, NULL, hold_once, &seed), 0);
    assert_int_equal(sem_wait(&arrived), 0);
    int status = child_finish(child_start(work_in_a_context_of_its_own));
    assert_int_equal(sem_post(&resumed), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(status, 0);
}

static moor_status default_expected;

static void use_the_default_context(void)
{
    moor_context *context;
    moor_pool *pool;
    must_do(moor_context_default(&context));
    must_give(moor_pool_default(context, MOOR_HOST, MOOR_NO_DEVICE, &pool), default_expected);
}

TEST(the_default_context_is_the_childs_only_if_the_parent_had_none)
{
    moor_context *context;
    assert_int_equal(setenv("MOORAGE_BACKEND", "host", 1), 0);
    assert_int_equal(child_finish(child_start(use_the_default_context)), 0);
    assert_ok(moor_context_default(&context));
    default_expected = MOOR_ERR_FORKED;
    assert_int_equal(child_finish(child_start(use_the_default_context)), 0);
}

#define INHERITED_SIZE (5 * MR_MIB)

static char *inherited[MR_KINDS];

static void read_and_overwrite(char byte)
{
    for (size_t kind = 0; kind < MR_KINDS; kind++) {
        if (inherited[kind] == NULL)
            continue;
        must(inherited[kind][0] == byte && inherited[kind][INHERITED_SIZE - 1] == byte);
        memset(inherited[kind], byte + 1, INHERITED_SIZE);
    }
}

static void grandchild(void)
{
    read_and_overwrite(8);
}

static void child_with_a_child(void)
{
    read_and_overwrite(7);
    must(child_finish(child_start(grandchild)) == 0);
    read_and_overwrite(8);
}

static char *filled_with_7(moor_pool *pool)
{
    char *block = take(pool, INHERITED_SIZE);
    memset(block, 7, INHERITED_SIZE);
    return block;
}

static void expect_no_change_by_a_child(void)
{
    assert_int_equal(child_finish(child_start(child_with_a_child)), 0);
    for (size_t kind = 0; kind < MR_KINDS; kind++) {
        assert_true(inherited[kind] == NULL || memchr(inherited[kind], 8, INHERITED_SIZE) == NULL);
        assert_true(inherited[kind] == NULL || inherited[kind][0] == 7);
        inherited[kind] = NULL;
    }
}

TEST(a_child_reads_pinned_memory_and_keeps_its_writes)
{
    inherited[MOOR_PINNED] = filled_with_7(default_pool(MOOR_PINNED, 0));
    expect_no_change_by_a_child();
    inherited[MOOR_PINNED] =
        filled_with_7(pool_with((moor_pool_options){.kind = MOOR_PINNED, .size = 8 * MR_MIB}));
    expect_no_change_by_a_child();
}

TEST(so_it_does_with_each_kind_of_the_host_backend)
{
    scene_open_named("host");
    for (size_t kind = 0; kind < MR_KINDS; kind++)
        inherited[kind] = filled_with_7(default_pool((moor_kind)kind, 0));
    expect_no_change_by_a_child();
}

static char *watched;
static int trimmed[2];

static void read_after_the_trim(void)
{
    char changes;
    must(read(trimmed[0], &changes, 1) == 1 && watched[INHERITED_SIZE - 1] == 7);
}

static void read_9(void)
{
    must(watched[0] == 9);
}

TEST(pinned_memory_that_the_parent_gives_back_stays_only_with_earlier_children)
{
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    watched = filled_with_7(pool);
    assert_int_equal(pipe(trimmed), 0);
    pid_t earlier = child_start(read_after_the_trim);
    give(watched);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(write(trimmed[1], "", 1), 1);
    assert_int_equal(child_finish(earlier), 0);
    assert_int_equal(close(trimmed[0]) | close(trimmed[1]), 0);

    char *successor = mmap(watched, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_equal(successor, watched);
    successor[0] = 9;
    assert_int_equal(child_finish(child_start(read_9)), 0);
    assert_int_equal(munmap(successor, 1), 0);
}

TEST(pinning_keeps_no_descriptor_and_needs_none)
{
    struct rlimit former;
    moor_pool *pool = default_pool(MOOR_PINNED, 0);
    void *block = NULL;
    int lowest = dup(STDOUT_FILENO);
    assert_int_equal(close(lowest), 0);
    filled_with_7(pool);
    assert_int_equal(fcntl(lowest, F_GETFD), -1);

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &former), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, former.rlim_max}), 0);
    moor_status status = moor_alloc(pool, 64 * MR_MIB, NULL, &block);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &former), 0);
    assert_ok(status);
    watched = block;
    watched[0] = 9;
    assert_int_equal(child_finish(child_start(read_9)), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(children_neither_hang_nor_call_the_driver_while_the_parent_works),
        SCENE(a_child_opens_its_own_context_while_the_parents_pin_table_is_locked),
        SCENE(the_default_context_is_the_childs_only_if_the_parent_had_none),
        SCENE(a_child_reads_pinned_memory_and_keeps_its_writes),
        SCENE(so_it_does_with_each_kind_of_the_host_backend),
        SCENE(pinned_memory_that_the_parent_gives_back_stays_only_with_earlier_children),
        SCENE(pinning_keeps_no_descriptor_and_needs_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
