/* MOORAGE_TRACE, from the program to the loaded trace. A process has one recording, so each program
 * runs in a child. Every test runs with the journal, and again without. */
#include "cli/loading.h"

#include "base/util.h"
#include "record/buffer.h"
#include "record/clock.h"
#include "record/log.h"
#include "replay/handles.h"
#include "replay/passes.h"

#include <moorage/copy.h>
#include <moorage/pool.h>
#include <moorage/stream.h>
#include <moorage/tracker.h>

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define FILE_NAME "run.trace"

/* cmocka's failures would unwind into the parent's test. */
#define MUST(condition)                                                                            \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            (void)fprintf(stderr, "not so: %s (%s)\n", #condition, moor_error_message());          \
            _exit(3);                                                                              \
        }                                                                                          \
    } while (0)
#define OK(call) MUST((call) == MOOR_OK)

static char folder[] = "/tmp/moorage-test-XXXXXX";
static char printed[1024];
static pid_t last_child;
static moor_context *ctx;
static moor_pool *pool;

static void open_sim(void)
{
    OK(moor_open(&(moor_options){sizeof(moor_options), .backend = "sim"}, &ctx));
    OK(moor_pool_default(ctx, MOOR_DEVICE, 0, &pool));
}

static void *take_from(moor_pool *from, size_t size, moor_stream *stream)
{
    void *block = NULL;
    OK(moor_alloc(from, size, stream, &block));
    return block;
}

static void *take(size_t size)
{
    return take_from(pool, size, NULL);
}

static void churn(size_t pairs)
{
    for (size_t i = 0; i < pairs; i++)
        OK(moor_free(ctx, take(1 + i % 1000), NULL));
}

static int wait_for(pid_t child)
{
    int status = -1;
    return waitpid(child, &status, 0) == child ? status : -1;
}

/* The program starts with a context open. `ending` is the signal that it should die of, or 0. */
static void record(const char *pattern, void (*program)(void), int ending)
{
    scratch errors = scratch_of("", 0);
    assert_int_equal(fflush(NULL), 0);
    last_child = fork();
    if (last_child == 0) {
        MUST(dup2(errors.fd, STDERR_FILENO) >= 0 && setenv("MOORAGE_TRACE", pattern, 1) == 0);
        open_sim();
        program();
        exit(0);
    }
    int status = wait_for(last_child);
    ssize_t size = pread(errors.fd, printed, sizeof printed - 1, 0);
    printed[size > 0 ? size : 0] = '\0';
    scratch_close(&errors);
    if (status != ending)
        fail_msg("the program ended with status %#x:\n%s", status, printed);
}

static void expect_one_warning(const char *cause)
{
    assert_contains(printed, "moorage: warning: cannot record to ");
    assert_contains(printed, cause);
    assert_string_equal(strchr(printed, '\n'), "\n");
}

/* Loads the last of them. */
static size_t load_matching(const char *pattern)
{
    glob_t found;
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    if (count != 0)
        load_path(found.gl_pathv[count - 1]);
    globfree(&found);
    return count;
}

static size_t journals(void)
{
    glob_t found;
    size_t count = glob(".*.journal", 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void *on_own_default_stream(void *block)
{
    OK(moor_use(ctx, block, MOOR_STREAM_PER_THREAD));
    return NULL;
}

static void everything(void)
{
    moor_stream *near;
    moor_stream *far;
    moor_pool *second;
    moor_pool *pinned;
    pthread_t thread;
    void *none;
    OK(moor_stream_create(ctx, 0, &near));
    OK(moor_stream_create(ctx, 1, &far));
    OK(moor_pool_default(ctx, MOOR_DEVICE, 1, &second));
    OK(moor_pool_default(ctx, MOOR_PINNED, 0, &pinned));
    char *weights = take_from(pool, 3000000, near);
    OK(moor_annotate(ctx, weights + 9, &(moor_label){.name = "layer.0.weight"}, MOOR_LABEL_NAME));
    void *other = take_from(second, 200, far);
    void *staging = take_from(pinned, 300, MOOR_STREAM_IDLE);
    OK(moor_use(ctx, weights + 5, far));
    (void)on_own_default_stream(weights);
    MUST(pthread_create(&thread, NULL, on_own_default_stream, weights) == 0);
    MUST(pthread_join(thread, NULL) == 0);
    MUST(moor_alloc(pool, (size_t)1 << 40, NULL, &none) == MOOR_ERR_OUT_OF_MEMORY);
    MUST(take(0) == NULL);
    OK(moor_free(ctx, weights, moor_stream_raw(moor_stream_native(near))));
    OK(moor_free(ctx, other, MOOR_STREAM_UNKNOWN));
    OK(moor_free(ctx, staging, NULL));
    OK(moor_alloc_with(pool, 3000000, MOOR_STREAM_IDLE, NULL, &other));
    OK(moor_use(ctx, other, near));
    OK(moor_free(ctx, other, MOOR_STREAM_IDLE));
    (void)take(3000000);
    OK(moor_close(ctx));
}

static void replay_loaded(size_t pools)
{
    replay_settings settings = {"sim", .busy = true, .devices = replay_devices_needed(&loaded)};
    replay_target target;
    replay_result result;
    mr_sim_verdict verdict;
    assert_ok(replay_target_open(&settings, loaded.stream_count, &target));
    assert_ok(replay_passes(&target, &loaded, 1, &result));
    assert_ok(replay_target_close(&target, &verdict));
    assert_string_equal(verdict.first, "");
    assert_string_equal(result.first_failure, "");
    assert_int_equal(result.place_count, pools);
    uint64_t reserved = 0;
    for (size_t i = 0; i < pools; i++) {
        assert_true(result.places[i].peak_reserved >= loaded.places[i].peak_live_bytes);
        reserved += result.places[i].peak_reserved;
    }
    assert_int_equal(result.driver.peak_physical, reserved);
}

static void expect_everything(void)
{
    expect("+3000000/0@1 +200/1@2#1 +300/2@3#2 -3000000/0@1 -200/1@6#1 -300/2@0#2 "
           "+3000000/2@3 -3000000/2@3 +3000000/2@0",
           NULL);
    assert_int_equal(loaded.origin, TRACE_FROM_MOORAGE);
    assert_string_equal(name_of(0), "layer.0.weight");
    assert_true(loaded.places[1].kind == MOOR_DEVICE && loaded.places[1].device == 1);
    assert_true(loaded.places[2].kind == MOOR_PINNED && loaded.places[2].device == 0);
    assert_int_equal(loaded.streams[2].device, 1);
    assert_int_equal(loaded.streams[3].role, TRACE_STREAM_IDLE);
    assert_int_equal(loaded.streams[6].role, TRACE_STREAM_UNKNOWN);
    static const uint16_t uses[] = {2, 4, 5, 1};
    assert_int_equal(loaded.use_count, MR_COUNT(uses));
    for (size_t i = 0; i < MR_COUNT(uses); i++)
        assert_int_equal(loaded.uses[i].stream, uses[i]);
    assert_int_equal(loaded.failure_count, 1);
    assert_int_equal(loaded.failures[0].size, (size_t)1 << 40);
    replay_loaded(3);
}

static void every_sort_of_event_comes_back(void **state)
{
    (void)state;
    record(FILE_NAME, everything, 0);
    assert_string_equal(printed, "");
    assert_int_equal(journals(), 0);
    load_path(FILE_NAME);
    expect_everything();
}

/* That program under the first writer of each version. Never record them anew. */
static void files_of_each_version_still_open(void **state)
{
    (void)state;
    load_path(SAMPLE("version1.trace"));
    expect_everything();
    load_path(SAMPLE("version2.trace"));
    expect_everything();
}

/* Earlier libraries wrote these, the second at release 0.1.0. They have several sections. Beside
 * one live block, three threads each allocate and free 1 to 50 times 256 bytes, ten times over. */
static void longer_files_of_each_version_still_open(void **state)
{
    (void)state;
    static const char *const paths[] = {SAMPLE("version1_threads.trace.gz"),
                                        SAMPLE("version2_threads.trace.gz")};
    for (size_t i = 0; i < MR_COUNT(paths); i++) {
        load_path(paths[i]);
        expect_warning(NULL);
        assert_int_equal(loaded.event_count, 1 + 2 * 3 * 500);
        uint64_t allocated = 0;
        for (size_t k = 0; k < loaded.event_count; k++)
            allocated += loaded.events[k].action == TRACE_ALLOCATE ? loaded.events[k].size : 0;
        assert_int_equal(allocated, 3000000 + 3 * 10 * 256 * (50 * 51 / 2));
    }
}

static void each_kind(void)
{
    for (size_t kind = 0; kind < MR_KINDS; kind++) {
        OK(moor_pool_default(ctx, (moor_kind)kind, 1, &pool));
        OK(moor_free(ctx, take(100), NULL));
        (void)take(1000 + kind);
    }
}

static void every_kind_of_memory_comes_back(void **state)
{
    (void)state;
    record(FILE_NAME, each_kind, 0);
    load_path(FILE_NAME);
    assert_int_equal(loaded.place_count, MR_KINDS);
    for (size_t kind = 0; kind < MR_KINDS; kind++) {
        assert_int_equal(loaded.places[kind].kind, kind);
        assert_int_equal(loaded.places[kind].device, 1);
        assert_int_equal(loaded.places[kind].peak_live_bytes, 1000 + kind);
    }
    replay_loaded(MR_KINDS);
}

static void copy_in_every_way(void)
{
    moor_stream *own;
    moor_stream *other;
    OK(moor_stream_create(ctx, 0, &own));
    OK(moor_stream_create(ctx, 0, &other));
    char *to = take_from(pool, 100, own);
    char *from = take_from(pool, 200, own);
    OK(moor_stream_follow(ctx, 0, MOOR_STREAM_IDLE, own));
    OK(moor_copy(ctx, to, from, 50));
    OK(moor_copy_async(ctx, to + 1, from + 1, 50, other));
    OK(moor_fill_async(ctx, to, 0, 1, moor_stream_raw(moor_stream_native(other))));
    OK(moor_fill_async(ctx, to + 60, 0, 1, NULL));
    OK(moor_use(ctx, to, NULL));
    OK(moor_fill_async(ctx, from + 60, 0, 1, MOOR_STREAM_PER_THREAD));
    OK(moor_use(ctx, from, MOOR_STREAM_PER_THREAD));
    OK(moor_close(ctx));
}

/* The blocking copy is none, and each stream has the number that moor_use gives it. */
static void queued_copies_are_uses(void **state)
{
    static const trace_use uses[] = {{.slot = 0, .stream = 2}, {.slot = 1, .stream = 2},
                                     {.slot = 0, .stream = 2}, {.slot = 0, .stream = 0},
                                     {.slot = 0, .stream = 0}, {.slot = 1, .stream = 3},
                                     {.slot = 1, .stream = 3}};
    (void)state;
    record(FILE_NAME, copy_in_every_way, 0);
    load_path(FILE_NAME);
    assert_int_equal(loaded.use_count, MR_COUNT(uses));
    for (size_t i = 0; i < MR_COUNT(uses); i++) {
        assert_int_equal(loaded.uses[i].slot, uses[i].slot);
        assert_int_equal(loaded.uses[i].stream, uses[i].stream);
    }
    replay_loaded(1);
}

/* Enough that most take the short way through a batch. */
#define TRANSFERS ((size_t)64)

static void copy_a_batch(void)
{
    moor_stream *other;
    moor_transfer transfers[TRANSFERS];
    OK(moor_stream_create(ctx, 0, &other));
    for (size_t i = 0; i < TRANSFERS; i++)
        transfers[i] = (moor_transfer){take(512), take(512), 512};
    OK(moor_copy_batch(ctx, transfers, TRANSFERS, other, NULL));
    OK(moor_close(ctx));
}

static void a_batch_uses_each_of_its_blocks(void **state)
{
    bool used[2 * TRANSFERS] = {0};
    (void)state;
    record(FILE_NAME, copy_a_batch, 0);
    load_path(FILE_NAME);
    for (size_t i = 0; i < loaded.use_count; i++) {
        assert_int_equal(loaded.uses[i].stream, 1);
        assert_in_range(loaded.uses[i].slot, 0, MR_COUNT(used) - 1);
        used[loaded.uses[i].slot] = true;
    }
    for (size_t i = 0; i < MR_COUNT(used); i++)
        assert_true(used[i]);
}

static void several_lives(void)
{
    moor_pool *own;
    moor_pool *inner;
    moor_context *first = ctx;
    (void)take(1);
    open_sim();
    void *outer = take(4096);
    moor_pool_options options = {sizeof options, .size = 4096, .base = outer};
    OK(moor_pool_create(ctx, &options, &inner));
    OK(moor_free(ctx, take_from(inner, 7, NULL), NULL));
    (void)take_from(inner, 8, NULL);
    OK(moor_pool_destroy(inner, MOOR_DESTROY_FORCE));
    OK(moor_close(first));
    OK(moor_pool_create(ctx, NULL, &own));
    (void)take_from(own, 3, NULL);
    OK(moor_pool_destroy(own, MOOR_DESTROY_FORCE));
    (void)take(5);
    OK(moor_close(ctx));
}

static void blocks_end_with_their_pool_if_the_program_goes_on(void **state)
{
    (void)state;
    record(FILE_NAME, several_lives, 0);
    load_path(FILE_NAME);
    expect("+1/0@0 +4096/1@0 -1/0@1 +3/0@0 -3/0@1 +5/0@0", "lies inside another block");
    assert_int_equal(loaded.blocks[0].address, loaded.blocks[1].address);
}

static void refused_free(void)
{
    moor_stream *gone;
    OK(moor_stream_create(ctx, 0, &gone));
    OK(moor_stream_detach(gone));
    void *block = take(1);
    MUST(moor_free(ctx, block, gone) != MOOR_OK);
    OK(moor_free(ctx, block, NULL));
}

static void a_refused_free_leaves_its_block_live(void **state)
{
    (void)state;
    record(FILE_NAME, refused_free, 0);
    load_path(FILE_NAME);
    expect("+1/0@0 -1/0@1 +1/0@0 -1/0@0", NULL);
}

enum {
    THREADS = 4,
    CROWD = 40, /* more threads than the log has shards */
    ROUNDS = 5000
};

static size_t traders;

/* Blocks pass from thread to thread, and all on one stream, so their addresses do too. Yielding
 * makes the threads take turns on any number of cores. */
static void *trade(void *counter)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        OK(moor_free(ctx, __atomic_exchange_n((void **)counter, take(256), __ATOMIC_ACQ_REL),
                     NULL));
        if (round % 4 == 0)
            (void)sched_yield();
    }
    return NULL;
}

static void trading(void)
{
    void *counter = NULL;
    pthread_t threads[CROWD];
    mr_log_always_shard = traders == CROWD;
    for (size_t i = 0; i < traders; i++)
        MUST(pthread_create(&threads[i], NULL, trade, &counter) == 0);
    for (size_t i = 0; i < traders; i++)
        MUST(pthread_join(threads[i], NULL) == 0);
}

static void threads_are_recorded_in_a_valid_order(void **state)
{
    (void)state;
    for (traders = THREADS; traders <= CROWD; traders += CROWD - THREADS) {
        record(FILE_NAME, trading, 0);
        load_path(FILE_NAME);
        expect_warning(NULL);
        assert_int_equal(loaded.event_count, 2 * traders * ROUNDS - 1);
        assert_in_range(loaded.slot_count, 2, traders + 1);
    }
}

static bool has_journal_here(void)
{
    mr_record_file probe;
    mr_record_file journal;
    MUST(mr_record_file_open(&probe, "probe", false, UINT64_MAX) == 0);
    mr_record_journal_init(&journal, &probe, &(mr_record_header){0});
    mr_record_file_close(&probe);
    return journal.path[0] != '\0';
}

/* Each block's size is its place in the relay, and a thread frees what the one before it took. */
static void *relay(void *first)
{
    static size_t turn;
    static void *baton;
    for (size_t mine = (size_t)first; mine < ROUNDS; mine += THREADS) {
        while (MR_LOAD(turn) != mine)
            (void)sched_yield();
        if (mine == ROUNDS / 2)
            (void)usleep(20000);
        OK(moor_free(ctx, baton, NULL));
        baton = take(mine + 1);
        MR_STORE(turn, mine + 1);
    }
    return NULL;
}

static void killed_after_a_relay(void)
{
    pthread_t threads[THREADS];
    mr_log_always_shard = true;
    for (size_t i = 0; i < THREADS; i++)
        MUST(pthread_create(&threads[i], NULL, relay, (void *)i) == 0);
    for (size_t i = 0; i < THREADS; i++)
        MUST(pthread_join(threads[i], NULL) == 0);
    /* Without one, the end would be lost. */
    if (journals() == 0)
        OK(moor_close(ctx));
    (void)raise(SIGKILL);
}

static void calls_that_follow_each_other_keep_their_order(void **state)
{
    (void)state;
    record(FILE_NAME, killed_after_a_relay, SIGKILL);
    load_path(FILE_NAME);
    assert_int_equal(loaded.event_count, 2 * ROUNDS - 1);
    for (size_t i = 0; i < loaded.event_count; i++) {
        assert_int_equal(loaded.events[i].action, i % 2);
        assert_int_equal(loaded.events[i].size, i / 2 + 1);
    }
    /* Only threads with shards of their own tell the time between two events. */
    assert_true(loaded.times[2 * ROUNDS - 2] > loaded.times[2 * ROUNDS - 4]);
}

static void a_counter_that_jumps_is_given_up(void **state)
{
    (void)state;
    for (int direction = -1; direction <= 1; direction += 2) {
        mr_record_clock clock;
        mr_record_clock_start(&clock);
        (void)usleep(5000);
        if (!mr_record_clock_calibrate(&clock, mr_record_counter_trusted()) || clock.rate == 0)
            skip();
        (void)usleep(5000);
        mr_record_clock_verify(&clock);
        assert_int_not_equal(clock.rate, 0);
        uint64_t before = mr_record_clock_exact(&clock);
        clock.ticks += (uint64_t)direction << 40;
        mr_record_clock_verify(&clock);
        assert_int_equal(clock.rate, 0);
        assert_true(mr_record_clock_exact(&clock) > before);
    }
}

static void killed(void)
{
    churn(20000);
    (void)raise(SIGKILL);
}

static void a_killed_process_leaves_a_readable_file(void **state)
{
    (void)state;
    record(FILE_NAME, killed, SIGKILL);
    assert_int_equal(rename(FILE_NAME, "renamed"), 0);
    load_path("renamed");
    expect_warning(has_journal_here() ? "has no end" : "the last events may be missing");
    assert_in_range(loaded.event_count, has_journal_here() ? 40000 : 25000, 40000);

    assert_int_equal(mkdir("elsewhere", 0700), 0);
    assert_int_equal(link("renamed", "elsewhere/alone"), 0);
    load_path("elsewhere/alone");
    assert_int_equal(unlink("elsewhere/alone") | rmdir("elsewhere"), 0);
    expect_warning("the last events may be missing");
    assert_in_range(loaded.event_count, 25000, 40000);

    record("renamed", everything, 0);
    assert_int_equal(journals(), 0);
}

static void killed_in_a_second_context(void)
{
    OK(moor_free(ctx, take(1), NULL));
    OK(moor_close(ctx));
    MUST(journals() == 0);
    open_sim();
    (void)take(2);
    (void)take(3);
    (void)raise(SIGKILL);
}

static void the_journal_lasts_as_long_as_a_context_is_open(void **state)
{
    (void)state;
    if (!has_journal_here())
        skip();
    record(FILE_NAME, killed_in_a_second_context, SIGKILL);
    load_path(FILE_NAME);
    expect("+1/0@0 -1/0@0 +2/0@0 +3/1@0", "has no end");
}

static void cramped(void)
{
    struct rlimit limit = {100000, 100000};
    MUST(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    churn(20000);
    OK(moor_close(ctx));
    open_sim();
    churn(1);
}

static void no_room_stops_the_recording_and_not_the_program(void **state)
{
    (void)state;
    record(FILE_NAME, cramped, 0);
    expect_one_warning("File too large");
    load_path(FILE_NAME);
    expect_warning("stopped before the program did: File too large");
    assert_in_range(loaded.event_count, 1000, 100000 / 8);
}

static off_t shortened_to;
static size_t pairs_after;

static void shortening(void)
{
    struct stat info;
    churn(1000);
    MUST(truncate(FILE_NAME, shortened_to) == 0);
    churn(pairs_after);
    OK(moor_close(ctx));
    MUST(stat(FILE_NAME, &info) == 0 && info.st_size == shortened_to);
}

static void *empty_the_file(void *microseconds)
{
    (void)usleep((useconds_t)(size_t)microseconds);
    MUST(truncate(FILE_NAME, 0) == 0);
    return NULL;
}

static void emptied_by_another_thread(void)
{
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, empty_the_file, (void *)pairs_after) == 0);
    while (pthread_tryjoin_np(thread, NULL) != 0)
        churn(100);
}

static void shortening_the_file_stops_the_recording_and_not_the_program(void **state)
{
    (void)state;
    for (pairs_after = 0; pairs_after <= 20000; pairs_after += 20000) {
        for (shortened_to = 0; shortened_to <= 8000; shortened_to += 4000) {
            record(FILE_NAME, shortening, 0);
            expect_one_warning("something else has changed its length");
        }
    }
    load_path(FILE_NAME);
    expect_warning("cut short");
    for (pairs_after = 0; pairs_after < 10000; pairs_after += 500) {
        /* The last write may have landed in the emptied file, which is then no recording. */
        assert_int_equal(unlink(FILE_NAME), 0);
        record(FILE_NAME, emptied_by_another_thread, 0);
        expect_one_warning("something else has changed its length");
    }
    assert_int_equal(journals(), 0);
}

static void one_block(void)
{
    (void)take(1);
}

static void a_name_that_cannot_be_written_earns_one_warning(void **state)
{
    (void)state;
    record("absent/" FILE_NAME, several_lives, 0);
    expect_one_warning("No such file");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    record("pipe", one_block, 0);
    expect_one_warning("not a regular file");
}

/* As a daemon does. */
static void closing_all_files(void)
{
    struct stat info;
    int other = open("other", O_RDWR | O_CREAT, 0600);
    for (int descriptor = STDERR_FILENO + 1; descriptor < other; descriptor++)
        MUST(dup2(other, descriptor) == descriptor);
    churn(1000);
    MUST(fstat(other, &info) == 0 && info.st_size == 0);
}

static void a_file_that_takes_the_descriptor_is_left_alone(void **state)
{
    (void)state;
    record(FILE_NAME, closing_all_files, 0);
    expect_one_warning("Bad file descriptor");
}

static void forking(void)
{
    (void)take(1);
    for (size_t size = 0; size <= 2; size += 2) {
        pid_t child = fork();
        if (child == 0) {
            MUST(chdir("/") == 0);
            open_sim();
            (void)take(size);
            exit(0);
        }
        MUST(wait_for(child) == 0);
    }
    (void)take(3);
}

static void a_child_that_allocates_gets_its_own_file(void **state)
{
    (void)state;
    record(FILE_NAME, forking, 0);
    load_path(FILE_NAME);
    expect("+1/0@0 +3/1@0", NULL);
    assert_int_equal(load_matching(FILE_NAME ".*"), 1);
    expect("+2/0@0", NULL);
    record("%p-100%%", forking, 0);
    assert_int_equal(load_matching("[1-9]*-100%"), 2);
}

static void a_file_that_is_no_recording_is_left_alone(void **state)
{
    (void)state;
    char text[64];
    FILE *file = fopen(FILE_NAME, "w+e");
    assert_true(file != NULL && fputs("x = 1\n", file) >= 0 && fflush(file) == 0);
    record(FILE_NAME, one_block, 0);
    assert_int_equal(pread(fileno(file), text, sizeof text, 0), 6);
    assert_memory_equal(text, "x = 1\n", 6);
    assert_int_equal(fclose(file), 0);
    (void)snprintf(text, sizeof text, FILE_NAME ".%d", last_child);
    load_path(text);
    expect("+1/0@0", NULL);
}

static void a_recording_in_use_is_left_alone_and_any_other_replaced(void **state)
{
    (void)state;
    char name[64];
    mr_record_file held;
    mr_record_file again;
    record(FILE_NAME, everything, 0);
    record(FILE_NAME, one_block, 0);
    load_path(FILE_NAME);
    expect("+1/0@0", NULL);

    assert_int_equal(mr_record_file_open(&held, FILE_NAME, false, UINT64_MAX), 0);
    record(FILE_NAME, one_block, 0);
    mr_record_file_close(&held);
    assert_false(load_path(FILE_NAME));
    (void)snprintf(name, sizeof name, FILE_NAME ".%d", last_child);
    load_path(name);
    expect("+1/0@0", NULL);

    /* As after an exec. */
    assert_int_equal(mr_record_file_open(&held, "%p", false, UINT64_MAX), 0);
    mr_record_file_close(&held);
    assert_int_equal(mr_record_file_open(&again, "%p", false, UINT64_MAX), 0);
    mr_record_file_close(&again);
    assert_string_equal(again.path + strlen(held.path), ".1");
}

static int empty_folder(void **state)
{
    (void)state;
    glob_t found;
    int failed = 0;
    for (size_t i = glob("{*,.*.journal}", GLOB_BRACE, NULL, &found) == 0 ? found.gl_pathc : 0;
         i-- > 0;)
        failed |= unlink(found.gl_pathv[i]);
    globfree(&found);
    return failed | unload(state);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_teardown(name, empty_folder)
    const struct CMUnitTest tests[] = {
        CASE(every_sort_of_event_comes_back),
        CASE(files_of_each_version_still_open),
        CASE(longer_files_of_each_version_still_open),
        CASE(every_kind_of_memory_comes_back),
        CASE(queued_copies_are_uses),
        CASE(a_batch_uses_each_of_its_blocks),
        CASE(blocks_end_with_their_pool_if_the_program_goes_on),
        CASE(a_refused_free_leaves_its_block_live),
        CASE(threads_are_recorded_in_a_valid_order),
        CASE(calls_that_follow_each_other_keep_their_order),
        CASE(a_counter_that_jumps_is_given_up),
        CASE(a_killed_process_leaves_a_readable_file),
        CASE(the_journal_lasts_as_long_as_a_context_is_open),
        CASE(no_room_stops_the_recording_and_not_the_program),
        CASE(shortening_the_file_stops_the_recording_and_not_the_program),
        CASE(a_name_that_cannot_be_written_earns_one_warning),
        CASE(a_file_that_takes_the_descriptor_is_left_alone),
        CASE(a_child_that_allocates_gets_its_own_file),
        CASE(a_file_that_is_no_recording_is_left_alone),
        CASE(a_recording_in_use_is_left_alone_and_any_other_replaced),
    };
    if (mkdtemp(folder) == NULL || chdir(folder) != 0)
        return 1;
    int failures = cmocka_run_group_tests_name("with a journal", tests, NULL, NULL);
    mr_record_no_journal = true;
    failures += cmocka_run_group_tests_name("without", tests, NULL, NULL);
    return rmdir(folder) == 0 ? failures : 1;
}
