/* How the model schedules, scales and lets itself be controlled. */
#include "backend/calls.h"
#include "base/meta.h"

#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>

static mr_sim *sim;
static mr_backend *backend;

static void open_model(mr_sim_options options)
{
    assert_ok(mr_sim_open(&options, &sim));
    backend = mr_sim_backend(sim);
    open_device(backend, 0);
}

static void close_clean(void)
{
    assert_ok(mr_sim_sync_all(sim));
    assert_string_equal(mr_sim_violations(sim).first, "");
    mr_sim_close(sim);
}

/* Which of two streams finishes first, and after how many questions. */
static unsigned photo_finish(uint64_t seed)
{
    open_model((mr_sim_options){.seed = seed});
    void *streams[] = {new_stream(backend, 0), new_stream(backend, 0)};
    uintptr_t block = new_memory(backend, MOOR_DEVICE, 2);
    mr_event ends[] = {new_event(backend, 0), new_event(backend, 0)};
    unsigned asked = 0;
    for (size_t i = 0; i < 2; i++)
        assert_ok(mr_sim_write(sim, 0, streams[i], block + i, 1, 1));
    for (size_t i = 0; i < 2; i++)
        assert_ok(OP(backend, event_record, 0, ends[i], streams[i]));
    while (!is_done(backend, ends[asked % 2], 0))
        asked++;
    close_clean();
    return asked;
}

static void work_runs_late_and_as_the_seed_says(void **state)
{
    (void)state;
    unsigned wins[2] = {0};
    unsigned late = 0;
    for (uint64_t seed = 0; seed < 64; seed++) {
        unsigned asked = photo_finish(seed);
        assert_int_equal(photo_finish(seed), asked);
        wins[asked % 2]++;
        late += asked >= 2;
    }
    assert_true(wins[0] > 16 && wins[1] > 16 && late > 32);
}

static void busy_work_finishes_only_when_awaited(void **state)
{
    (void)state;
    open_model((mr_sim_options){.busy = true});
    void *stream = new_stream(backend, 0);
    mr_event first = new_event(backend, 0);
    mr_event second = new_event(backend, 0);
    uintptr_t block = new_memory(backend, MOOR_DEVICE, 8);
    assert_ok(mr_sim_write(sim, 0, stream, block, 8, 1));
    assert_ok(OP(backend, event_record, 0, first, stream));
    assert_ok(mr_sim_write(sim, 0, stream, block, 8, 2));
    assert_ok(OP(backend, event_record, 0, second, stream));
    for (int i = 0; i < 1000; i++)
        assert_false(is_done(backend, first, 0));
    assert_true(is_done(backend, first, 1));
    assert_false(is_done(backend, second, 0) || is_idle(backend, stream));
    assert_true(is_done(backend, second, 1) && is_idle(backend, stream));
    assert_ok(OP(backend, event_record, 0, first, stream));
    assert_true(is_done(backend, first, 0));
    close_clean();
}

static void a_stalled_reader_sees_the_overwrite(void **state)
{
    (void)state;
    open_model((mr_sim_options){0});
    void *reader = new_stream(backend, 0);
    uintptr_t block = new_memory(backend, MOOR_DEVICE, 8);
    mr_sim_host_write(sim, block, 8, 1);
    assert_ok(mr_sim_stall(sim, 0, reader));
    assert_ok(mr_sim_check(sim, 0, reader, block, 8, 1));
    assert_ok(mr_sim_write(sim, 0, NULL, block, 8, 2));
    assert_ok(mr_sim_sync(sim, 0, NULL));
    assert_int_equal(mr_sim_violations(sim).of[MR_SIM_WRONG_TAG], 0);
    mr_sim_resume_all(sim);
    assert_ok(mr_sim_sync_all(sim));
    assert_int_equal(mr_sim_violations(sim).of[MR_SIM_WRONG_TAG], 1);
    mr_sim_close(sim);
}

/* The plainest possible account of bytes that two streams use, with dense clocks. */
enum {
    BYTES = 48
};
typedef struct oracle {
    uint64_t clocks[2][2];
    uint64_t tags[BYTES];
    uint64_t wrote[BYTES][2];
    uint64_t touched[BYTES][2];
} oracle;

static bool oracle_races(oracle *o, size_t who, size_t start, size_t end, bool write)
{
    bool races = false;
    uint64_t now = ++o->clocks[who][who];
    for (size_t i = start; i < end; i++) {
        races |= (write ? o->touched : o->wrote)[i][!who] > o->clocks[who][!who];
        o->touched[i][who] = now;
        if (write)
            o->wrote[i][who] = now;
    }
    return races;
}

/* Runs random accesses up to the first mistake, which must be the oracle's first too. */
static mr_sim_violation compare_with_oracle(uint64_t seed)
{
    oracle o = {0};
    open_model((mr_sim_options){.seed = seed});
    void *streams[] = {new_stream(backend, 0), new_stream(backend, 0)};
    uintptr_t block = new_memory(backend, MOOR_DEVICE, BYTES);
    for (uint64_t step = 1;; step++) {
        size_t who = test_below(&seed, 2);
        size_t start = test_below(&seed, BYTES);
        size_t end = start + 1 + test_below(&seed, mr_min(BYTES - start, 12));
        bool write = test_below(&seed, 2) == 0;
        if (test_below(&seed, 4) != 0) {
            assert_ok(mr_sim_wait(sim, 0, streams[who], 0, streams[!who]));
            o.clocks[who][!who] = o.clocks[!who][!who];
        }
        uint64_t tag = write ? step : o.tags[start];
        size_t same = start;
        while (same < end && (write || o.tags[same] == tag))
            o.tags[same++] = tag;
        end = test_below(&seed, 16) == 0 ? end : same;
        bool races = oracle_races(&o, who, start, end, write);
        assert_ok((write ? mr_sim_write : mr_sim_check)(sim, 0, streams[who], block + start,
                                                        end - start, tag));
        assert_int_equal(mr_sim_violations(sim).of[MR_SIM_RACE], races);
        if (races || end != same) {
            assert_ok(mr_sim_sync_all(sim));
            assert_true(races || mr_sim_violations(sim).of[MR_SIM_WRONG_TAG] == 1);
            mr_sim_close(sim);
            return races ? MR_SIM_RACE : MR_SIM_WRONG_TAG;
        }
    }
}

static void verdicts_match_a_byte_by_byte_oracle(void **state)
{
    (void)state;
    unsigned endings[MR_SIM_VIOLATION_KINDS] = {0};
    for (uint64_t seed = 0; seed < 2000; seed++)
        endings[compare_with_oracle(seed)]++;
    assert_true(endings[MR_SIM_RACE] > 200 && endings[MR_SIM_WRONG_TAG] > 200);
}

static void huge_reservations_are_fake_and_repeatable(void **state)
{
    (void)state;
    mr_sim *twin = NULL;
    uintptr_t end = MR_SIM_ADDRESS_LOW;
    open_model((mr_sim_options){0});
    assert_ok(mr_sim_open(NULL, &twin));
    open_device(mr_sim_backend(twin), 0);
    for (int i = 0; i < 1000; i++) {
        uintptr_t base = new_reservation(backend, 640 * MR_GIB);
        assert_int_equal(new_reservation(mr_sim_backend(twin), 640 * MR_GIB), base);
        assert_true(base >= end);
        end = base + 640 * MR_GIB;
    }
    assert_true(end <= MR_SIM_ADDRESS_HIGH);
    mr_sim_close(twin);
    close_clean();
}

static void run_rounds(uint64_t *random, uintptr_t base, void *steady, int rounds)
{
    mr_event event = new_event(backend, 0);
    for (int round = 0; round < rounds; round++) {
        void *brief = new_stream(backend, 0);
        uintptr_t at = base + 256 * test_below(random, 512);
        size_t size = 256 * (1 + test_below(random, 16));
        assert_ok(mr_sim_wait(sim, 0, brief, 0, steady));
        assert_ok(mr_sim_write(sim, 0, brief, at, size, *random));
        assert_ok(mr_sim_wait(sim, 0, steady, 0, brief));
        assert_ok(mr_sim_check(sim, 0, steady, at, size, *random));
        assert_ok(OP(backend, stream_destroy, 0, brief));
        assert_ok(OP(backend, page_release, 0, new_page(backend, MR_GIB)));
        if (is_done(backend, event, 0))
            assert_ok(OP(backend, event_record, 0, event, steady));
    }
}

/* A sanitizer has its own heap, so under one this shows only that the run is clean. */
static void a_long_run_stays_small(void **state)
{
    (void)state;
    uint64_t random = 1;
    open_model((mr_sim_options){0});
    uintptr_t base = new_memory(backend, MOOR_DEVICE, MR_MIB);
    void *steady = new_stream(backend, 0);
    run_rounds(&random, base, steady, 5000);
    size_t before = mallinfo2().uordblks;
    run_rounds(&random, base, steady, 50000);
    assert_in_range(mallinfo2().uordblks, 0, before + 256 * MR_KIB);
    close_clean();
}

typedef struct gate {
    sem_t reached;
    sem_t open;
} gate;

static void hold_in_alloc(void *user, mr_sim_op op, int device)
{
    gate *both = user;
    if (op == MR_SIM_OP_ALLOC && device == 0) {
        (void)sem_post(&both->reached);
        (void)sem_wait(&both->open);
    }
}

static void *allocate(void *address)
{
    (void)OP(backend, alloc, 0, (mr_memory){.kind = MOOR_DEVICE}, 256, address);
    return NULL;
}

static void a_hook_holds_one_thread_and_no_other(void **state)
{
    (void)state;
    gate both;
    pthread_t thread;
    uintptr_t address = 0;
    assert_int_equal(sem_init(&both.reached, 0, 0) | sem_init(&both.open, 0, 0), 0);
    open_model((mr_sim_options){0});
    mr_sim_set_hook(sim, hold_in_alloc, &both);
    assert_int_equal(pthread_create(&thread, NULL, allocate, &address), 0);
    assert_int_equal(sem_wait(&both.reached), 0);
    (void)new_page(backend, PAGE);
    assert_int_equal(mr_sim_count(sim).physical[0], PAGE);
    assert_int_equal(sem_post(&both.open), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(mr_sim_count(sim).physical[0], PAGE + 256);
    close_clean();
}

static void ask_the_model(void *calls)
{
    *(uint64_t *)calls = mr_sim_count(sim).calls;
}

static void a_watcher_may_call_the_model(void **state)
{
    (void)state;
    uint64_t calls = 0;
    mr_sim_graph *graph = NULL;
    open_model((mr_sim_options){0});
    assert_ok(mr_sim_capture_begin(sim, 0, MR_NATIVE_PER_THREAD));
    assert_ok(OP(backend, watch_graph, 0, MR_NATIVE_PER_THREAD, ask_the_model, &calls));
    assert_ok(mr_sim_capture_end(sim, 0, MR_NATIVE_PER_THREAD, &graph));
    mr_sim_graph_destroy(sim, graph);
    assert_int_equal(calls, 2);
    close_clean();
}

static bool refuse(size_t size)
{
    (void)size;
    return false;
}

static void options_and_names(void **state)
{
    (void)state;
    mr_backend *other = NULL;
    uintptr_t address;
    assert_status(mr_sim_open(&(mr_sim_options){.devices = 65}, &sim), MOOR_ERR_INVALID);
    assert_status(mr_backend_open("rocm", &other), MOOR_ERR_INVALID);
    assert_message_has("\"rocm\"; there are cuda, hip, ascend, host and sim");
    assert_ok(mr_backend_open("host", &other));
    assert_null(mr_sim_of(other));
    other->ops->close(other);

    mr_meta_gate = refuse;
    assert_ok(mr_backend_open("sim", &other));
    assert_status(OP(other, reserve, 0, PAGE, &address), MOOR_ERR_DRIVER);
    assert_message_has("not open");
    assert_int_equal(open_device(other, 1).capacity, 80 * MR_GIB);
    mr_meta_gate = NULL;
    assert_int_equal(mr_sim_count(mr_sim_of(other)).opened, 2);
    other->ops->close(other);

    open_model((mr_sim_options){.devices = 1, .capacity = MR_GIB, .no_mapping = true});
    mr_device_props props = open_device(backend, 0);
    assert_true(backend->device_count == 1 && props.capacity == MR_GIB && props.granularity == 0);
    assert_status(OP(backend, reserve, 0, PAGE, &address), MOOR_ERR_DRIVER);
    mr_sim_close(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_runs_late_and_as_the_seed_says),
        cmocka_unit_test(busy_work_finishes_only_when_awaited),
        cmocka_unit_test(a_stalled_reader_sees_the_overwrite),
        cmocka_unit_test(verdicts_match_a_byte_by_byte_oracle),
        cmocka_unit_test(huge_reservations_are_fake_and_repeatable),
        cmocka_unit_test(a_long_run_stays_small),
        cmocka_unit_test(a_hook_holds_one_thread_and_no_other),
        cmocka_unit_test(a_watcher_may_call_the_model),
        cmocka_unit_test(options_and_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
