/* Several threads on one pool. MOORAGE_TEST_SEEDS says how often the random mix is run. */
#include "heap/fixture.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define LIMIT (512 * MR_MIB)

enum {
    THREADS = 4,
    STEPS = 1500,
    HELD = 8
};

/* ---- A random mix ---- */

/* A block on its way to another thread. Its last write is on the shared stream. */
static struct {
    pthread_mutex_t lock;
    block block;
} mailbox = {.lock = PTHREAD_MUTEX_INITIALIZER};

static lane shared;

/* Read-locked through each capture. */
static pthread_rwlock_t captures = PTHREAD_RWLOCK_INITIALIZER;

typedef struct worker {
    pthread_t thread;
    uint64_t random;
    bool raw_streams;
    size_t allocations;
    lane own;
    block held[HELD];
    lane homes[HELD];
} worker;

static size_t below(worker *self, size_t bound)
{
    return test_below(&self->random, bound);
}

static lane any_lane(worker *self)
{
    size_t pick = below(self, 8);
    if (pick == 0 && self->raw_streams)
        return PER_THREAD_LANE;
    return pick == 1 ? LEGACY_LANE : pick == 2 ? shared : self->own;
}

static void fill(worker *self, size_t i)
{
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    block made = {.size = 1 + below(self, (48 * MR_MIB) >> below(self, 3) * 5)};
    lane on = any_lane(self);
    options.address = self->held[i].pointer;
    moor_status status =
        below(self, 8) == 0
            ? moor_alloc_with(world.pool, made.size, on.stream, &options, &made.pointer)
            : moor_alloc(world.pool, made.size, on.stream, &made.pointer);
    /* Unfenced memory cannot be waited for during a capture, which lasts for as long as the
     * scheduler leaves its thread standing. */
    if (status == MOOR_ERR_OUT_OF_MEMORY) {
        pthread_rwlock_wrlock(&captures);
        status = moor_alloc(world.pool, made.size, on.stream, &made.pointer);
        pthread_rwlock_unlock(&captures);
    }
    if (status == MOOR_ERR_OUT_OF_MEMORY)
        return;
    assert_ok(status);
    block_write(&made, on);
    self->held[i] = made;
    self->homes[i] = on;
    self->allocations++;
}

static void pass_on(worker *self, block held, lane home)
{
    lane_follow(shared, home);
    block_write(&held, shared);
    assert_ok(moor_use(world.context, held.pointer, shared.stream));
    pthread_mutex_lock(&mailbox.lock);
    block received = mailbox.block;
    mailbox.block = held;
    pthread_mutex_unlock(&mailbox.lock);
    if (received.size != 0) {
        lane_follow(self->own, shared);
        block_free(received, self->own);
    }
}

/* Keeps the address, to ask for it again. */
static void empty(worker *self, size_t i)
{
    block held = self->held[i];
    size_t way = below(self, 16);
    lane on = way < 4 ? any_lane(self) : self->homes[i];
    self->held[i].size = 0;
    lane_follow(on, self->homes[i]);
    if (way == 4) {
        pass_on(self, held, on);
    } else if (way == 5) {
        block_check(held, on);
        assert_ok(moor_free(world.context, held.pointer, MOOR_STREAM_UNKNOWN));
    } else {
        block_free(held, on);
    }
}

static void new_own_stream(worker *self)
{
    self->own = self->raw_streams && below(self, 2) == 0 ? lane_raw() : lane_attached(0);
}

static void end_own_stream(worker *self)
{
    for (size_t i = 0; i < HELD; i++) {
        if (self->held[i].size != 0 && self->homes[i].native == self->own.native) {
            lane_follow(shared, self->own);
            assert_ok(moor_use(world.context, self->held[i].pointer, shared.stream));
            self->homes[i] = shared;
        }
    }
    lane_destroy(self->own);
}

static void capture_and_replay(worker *self)
{
    moor_pool *pool;
    block scratch;
    assert_ok(moor_private_pool_create(world.pool, &pool));
    lane on = lane_attached(0);
    pthread_rwlock_rdlock(&captures);
    capture_begin(on, pool);
    if (block_try(1 + below(self, 16 * MR_MIB), on, &scratch) == MOOR_OK)
        block_free(scratch, on);
    mr_sim_graph *graph = capture_end(on);
    pthread_rwlock_unlock(&captures);
    graph_launch(graph, self->own);
    mr_sim_graph_destroy(world.sim, graph);
    assert_ok(moor_private_pool_release(pool));
    lane_destroy(on);
}

static void administer(worker *self)
{
    moor_stream *again;
    moor_status status;
    switch (below(self, 6)) {
    case 0:
        assert_ok(moor_pool_trim(world.pool, below(self, 2) * LIMIT / 8));
        break;
    case 1:
        status = moor_pool_set_limit(world.pool, LIMIT >> below(self, 2));
        if (status != MOOR_ERR_UNSUPPORTED)
            assert_ok(status);
        break;
    case 2:
        assert_in_range(stats_of(world.pool).reserved, 0, LIMIT);
        break;
    case 3:
        assert_ok(moor_stream_attach(world.context, 0, shared.native, &again));
        assert_ptr_equal(again, shared.stream);
        assert_ok(moor_stream_detach(again));
        break;
    case 4:
        capture_and_replay(self);
        break;
    default:
        end_own_stream(self);
        new_own_stream(self);
    }
}

static void *mix(void *argument)
{
    worker *self = argument;
    new_own_stream(self);
    for (size_t step = 0; step < STEPS; step++) {
        size_t i = below(self, HELD);
        if (below(self, 10) == 0)
            administer(self);
        else if (self->held[i].size == 0)
            fill(self, i);
        else
            empty(self, i);
    }
    for (size_t i = 0; i < HELD; i++) {
        if (self->held[i].size != 0)
            empty(self, i);
    }
    lane_destroy(self->own);
    return NULL;
}

static void run_mix(moor_kind kind, moor_policy policy, uint64_t seed)
{
    worker workers[THREADS];
    world_open(
        (world_options){.sim = {.seed = seed, .busy = seed % 2 == 0},
                        .kind = kind,
                        .policy = policy,
                        .limit = LIMIT,
                        .cache_limit = policy != MOOR_POLICY_FIXED && seed % 3 == 2 ? LIMIT / 8 : 0,
                        .crowded = seed % 2 == 1,
                        .slack = seed % 3 == 0});
    shared = lane_attached(0);
    mailbox.block = (block){0};
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){.random = seed * THREADS + i, .raw_streams = i % 2 == 0};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, mix, &workers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_in_range(workers[i].allocations, STEPS / 8, STEPS);
    block_free(mailbox.block, shared);
    assert_ok(moor_pool_set_limit(world.pool, LIMIT));
    block_free(block_new(LIMIT, shared), shared);
    world_assert_empties();
    world_finish();
}

static void run_mixes(moor_kind kind, moor_policy policy)
{
    const char *text = getenv("MOORAGE_TEST_SEEDS");
    uint64_t seeds = text != NULL ? strtoull(text, NULL, 10) : 4;
    for (uint64_t seed = 1; seed <= seeds; seed++)
        run_mix(kind, policy, seed);
}

static void everything_at_once(void **state)
{
    run_mixes(MOOR_DEVICE, policy_of(state));
}

static void everything_at_once_in_pinned_memory(void **state)
{
    (void)state;
    run_mixes(MOOR_PINNED, MOOR_POLICY_SEGMENTED);
}

/* ---- A thread held inside the driver ---- */

static struct {
    sem_t entered;
    sem_t released;
    atomic_bool gave_up;
} trap;

/* The deadline only turns a hang into a failure. */
static void hold_in_allocation(void *user, mr_sim_op op, int device)
{
    struct timespec deadline;
    (void)user, (void)device;
    if (op != MR_SIM_OP_PAGE_CREATE && op != MR_SIM_OP_ALLOC)
        return;
    mr_sim_set_hook(world.sim, NULL, NULL);
    sem_post(&trap.entered);
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 60;
    trap.gave_up = sem_timedwait(&trap.released, &deadline) != 0;
}

static void *grow(void *on)
{
    block_free(block_new(LIMIT, *(lane *)on), *(lane *)on);
    return NULL;
}

static void hits_proceed_while_a_thread_is_in_the_driver(void **state)
{
    pthread_t thread;
    world_open((world_options){.sim = {.busy = true}, .policy = policy_of(state)});
    lane lanes[] = {lane_attached(0), lane_attached(0), lane_raw(), LEGACY_LANE};
    for (size_t i = 0; i < MR_COUNT(lanes); i++)
        block_free(block_new(MR_KIB, lanes[i]), lanes[i]);
    /* These keep each stream's cache from being taken for the large block. */
    for (size_t i = 0; i < MR_COUNT(lanes); i++)
        (void)block_new(MR_KIB, lanes[i]);
    sem_init(&trap.entered, 0, 0);
    sem_init(&trap.released, 0, 0);
    mr_sim_set_hook(world.sim, hold_in_allocation, NULL);
    assert_int_equal(pthread_create(&thread, NULL, grow, &lanes[0]), 0);
    sem_wait(&trap.entered);

    for (size_t round = 0; round < 1000; round++) {
        lane on = lanes[round % MR_COUNT(lanes)];
        block_free(block_new(MR_KIB, on), on);
    }
    sem_post(&trap.released);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_false(trap.gave_up);
    sem_destroy(&trap.entered);
    sem_destroy(&trap.released);
    world_finish();
}

/* ---- Idle threads ---- */

static pthread_barrier_t barrier;

static void *fill_a_cache_and_idle(void *index)
{
    lane on = index != NULL ? lane_attached(0) : PER_THREAD_LANE;
    block held = block_new(LIMIT / (THREADS + 1), on);
    pthread_barrier_wait(&barrier);
    block_free(held, on);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

static void the_caches_of_idle_threads_are_reclaimed(void **state)
{
    pthread_t threads[THREADS];
    world_open((world_options){.sim = {.busy = true}, .policy = policy_of(state), .limit = LIMIT});
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, fill_a_cache_and_idle, (void *)i), 0);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    block_free(block_new(LIMIT, LEGACY_LANE), LEGACY_LANE);
    world_assert_empties();
    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    pthread_barrier_destroy(&barrier);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TESTS(everything_at_once),
        WORLD_TEST(everything_at_once_in_pinned_memory),
        GROWING_POLICY_TESTS(hits_proceed_while_a_thread_is_in_the_driver),
        POLICY_TESTS(the_caches_of_idle_threads_are_reclaimed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
