#include "torture/torture.h"

#include <moorage/host.h>
#include <moorage/sleep.h>
#include <moorage/stream.h>

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)
#define LIMIT (768 * MIB)
#define SLICE ((size_t)65536)

enum {
    THREADS = 4,
    SLOTS = 40
};

/* All are on device 0 but the last. */
enum {
    PAGED,
    SEGMENTED,
    FIXED,
    PINNED,
    FAR,
    POOLS
};

typedef struct stream {
    torture_lane lane;
    moor_stream *named;
} stream;

typedef struct block {
    void *pointer;
    size_t size;
    uint32_t tag;
    int pool;
} block;

typedef struct worker {
    torture *test;
    pthread_t thread;
    size_t index;
    uint64_t random;
    uint64_t goal;
    torture_counts counts;
    stream streams[2]; /* by device */
    block blocks[SLOTS];
} worker;

struct torture {
    torture_options options;
    moor_pool *pools[POOLS];
    moor_pool *sleepers[THREADS];
    char *own; /* a slice for each thread */
    stream post;
    pthread_mutex_t lock; /* guards the block that is in the post */
    block posted;
};

/* ---- Calls ---- */

#define BIT(status) (1U << (status))
#define SHORT BIT(MOOR_ERR_OUT_OF_MEMORY)
#define LATER (SHORT | BIT(MOOR_ERR_BUSY))

static bool judge(worker *me, moor_status status, unsigned allowed, const char *call)
{
    if (status != MOOR_OK && (allowed & BIT(status)) == 0) {
        (void)fprintf(stderr, "%s gave %s: %s\n", call, moor_status_name(status),
                      moor_error_message());
        abort();
    }
    if (me != NULL) {
        me->counts.operations++;
        me->counts.refused += status == MOOR_ERR_OUT_OF_MEMORY;
    }
    return status == MOOR_OK;
}

#define MAY(allowed, call) judge(me, call, allowed, #call)
#define MUST(call) ((void)MAY(0, call))
/* For what another thread's capture or sleep, or a fault, may put off. */
#define INSIST(call)                                                                               \
    while (!MAY(LATER, call))                                                                      \
    (void)sched_yield()

#define MACHINE (me->test->options.machine)
#define CONTEXT (me->test->options.context)

static uint64_t below(worker *me, uint64_t bound)
{
    me->random = me->random * 6364136223846793005U + 1442695040888963407U;
    return (me->random >> 24) % bound;
}

/* ---- Streams ---- */

static stream open_stream(worker *me, int device, bool raw)
{
    stream made = {{device, MACHINE->stream_create(device)}, NULL};
    if (raw)
        made.named = moor_stream_raw(made.lane.native);
    else
        INSIST(moor_stream_attach(CONTEXT, device, made.lane.native, &made.named));
    return made;
}

static void close_stream(worker *me, stream old)
{
    if (old.named != moor_stream_raw(old.lane.native))
        MUST(moor_stream_detach(old.named));
    MACHINE->stream_destroy(old.lane);
}

/* The thread's blocks stay, and are used and freed on the new one. */
static void renew_stream(worker *me, int device)
{
    stream old = me->streams[device];
    me->streams[device] = open_stream(me, device, device == 0 && below(me, 3) == 0);
    MACHINE->follow(me->streams[device].lane, old.lane);
    close_stream(me, old);
}

/* ---- Blocks ---- */

static stream home_of(const worker *me, block some)
{
    return me->streams[some.pool == FAR];
}

static bool take(worker *me, moor_pool *pool, stream on, size_t most, block *made)
{
    made->size = 4 + 4 * below(me, (most >> below(me, 14)) / 4);
    made->tag = 1 + (uint32_t)below(me, UINT32_MAX);
    made->pointer = NULL;
    if (!MAY(SHORT, moor_alloc(pool, made->size, on.named, &made->pointer)))
        return false;
    moor_info info = MOOR_INFO_INIT;
    MUST(moor_lookup(CONTEXT, made->pointer, made->size, &info));
    me->counts.spills += (info.traits & MOOR_TRAIT_SPILLED) != 0;
    MACHINE->write(on.lane, made->pointer, made->size, made->tag);
    return true;
}

static void give(worker *me, stream on, block *old)
{
    MACHINE->check(on.lane, old->pointer, old->size, old->tag);
    MUST(moor_free(CONTEXT, old->pointer, on.named));
    old->pointer = NULL;
}

static void fill_slot(worker *me, block *slot)
{
    int pool = (int)below(me, 2 * (uint64_t)POOLS);
    slot->pool = pool < POOLS && me->test->pools[pool] != NULL ? pool : PAGED;
    (void)take(me, me->test->pools[slot->pool], home_of(me, *slot),
               slot->pool == PINNED ? MIB : 64 * MIB, slot);
}

static void read_on(worker *me, const block *held, stream reader)
{
    MACHINE->follow(reader.lane, home_of(me, *held).lane);
    if (MAY(SHORT, moor_use(CONTEXT, held->pointer, reader.named)))
        MACHINE->check(reader.lane, held->pointer, held->size, held->tag);
}

/* Sends a block of device 0 off, and frees the one that some thread sent before. */
static void exchange(worker *me, block *held)
{
    torture *test = me->test;
    MACHINE->follow(test->post.lane, me->streams[0].lane);
    (void)pthread_mutex_lock(&test->lock);
    block received = test->posted;
    test->posted = *held;
    (void)pthread_mutex_unlock(&test->lock);
    held->pointer = NULL;
    if (received.pointer != NULL) {
        MACHINE->follow(me->streams[0].lane, test->post.lane);
        give(me, me->streams[0], &received);
    }
}

/* ---- The rest ---- */

static void run_a_graph(worker *me)
{
    moor_pool *pool;
    block scratch[3];
    stream on = open_stream(me, 0, false);
    INSIST(moor_private_pool_create(me->test->pools[below(me, 2) == 0 ? PAGED : SEGMENTED], &pool));
    INSIST(moor_capture_begin(on.named, pool));
    MACHINE->capture_begin(on.lane);
    for (size_t i = 0; i < 3; i++)
        (void)take(me, pool, on, 16 * MIB, &scratch[i]);
    for (size_t i = 0; i < 3; i++) {
        if (scratch[i].pointer != NULL)
            give(me, on, &scratch[i]);
    }
    MACHINE->replay(on.lane, me->streams[0].lane);
    MUST(moor_capture_end(on.named));
    MUST(moor_private_pool_release(pool));
    close_stream(me, on);
    me->counts.graphs++;
}

static void sleep_and_wake(worker *me)
{
    char tag[] = {(char)('a' + me->index), '\0'};
    block kept;
    if (!take(me, me->test->sleepers[me->index], me->streams[0], MIB / 4, &kept))
        return;
    if (MAY(LATER, moor_sleep(CONTEXT, tag, 0))) {
        INSIST(moor_wake(CONTEXT, tag));
        me->counts.sleeps++;
    }
    give(me, me->streams[0], &kept);
}

/* The range reaches into other threads' slices, so their pieces are shared. */
static void use_own_memory(worker *me)
{
    torture_lane lane = me->streams[0].lane;
    size_t slice = me->index * SLICE;
    size_t start = below(me, slice + 1);
    size_t size = slice + SLICE + below(me, THREADS * SLICE - slice - SLICE + 1) - start;
    char *base = me->test->own + start;
    void *alias = NULL;
    if (!MAY(SHORT, moor_host_register(CONTEXT, base, size, 0, NULL)))
        return;
    uint32_t tag = 1 + (uint32_t)below(me, UINT32_MAX);
    MUST(moor_host_device_pointer(CONTEXT, me->test->own + slice, 4, 0, &alias));
    MACHINE->write(lane, alias, 4, tag);
    MACHINE->check(lane, alias, 4, tag);
    INSIST(moor_host_unregister(CONTEXT, base, size));
    me->counts.registrations++;
}

static void administer(worker *me)
{
    const torture_options *options = &me->test->options;
    moor_pool *pool = me->test->pools[below(me, 2) == 0 ? PAGED : below(me, FAR)];
    moor_stats stats = MOOR_STATS_INIT;
    switch (below(me, 11)) {
    case 0:
        (void)MAY(LATER, moor_pool_trim(pool, below(me, 2) * LIMIT / 4));
        break;
    case 1:
        if (pool != me->test->pools[FIXED])
            (void)MAY(LATER, moor_pool_set_limit(pool, LIMIT >> below(me, 3)));
        break;
    case 2:
        MUST(moor_pool_stats(pool, &stats));
        MUST(stats.peak_reserved <= LIMIT ? MOOR_OK : MOOR_ERR_OUT_OF_RANGE);
        break;
    case 3:
        if (options->graphs)
            run_a_graph(me);
        break;
    case 4:
        if (options->sleeps)
            sleep_and_wake(me);
        break;
    case 5:
        use_own_memory(me);
        break;
    case 6:
        renew_stream(me, (int)below(me, (uint64_t)options->devices));
        break;
    case 7:
        if (options->spills)
            (void)MAY(LATER, moor_pool_set_spill(me->test->pools[PAGED], below(me, 3) * LIMIT / 8));
        break;
    default:
        MACHINE->disturb(me->streams[0].lane, below(me, UINT32_MAX));
    }
}

static void step(worker *me)
{
    block *slot = &me->blocks[below(me, SLOTS)];
    uint64_t way = below(me, 200);
    if (way == 0)
        administer(me);
    else if (slot->pointer == NULL)
        fill_slot(me, slot);
    else if (way < 8 && slot->pool != FAR)
        exchange(me, slot);
    else if (way < 16 && slot->pool != FAR)
        read_on(me, slot, me->test->post);
    else if (way < 24 && slot->pool == PAGED && me->test->options.devices > 1)
        read_on(me, slot, me->streams[1]);
    else
        give(me, home_of(me, *slot), slot);
}

static void *work(void *argument)
{
    worker *me = argument;
    for (int device = 0; device < me->test->options.devices; device++)
        me->streams[device] = open_stream(me, device, false);
    /* The thread before this one has used its slice. */
    MACHINE->follow(me->streams[0].lane, me->test->post.lane);
    while (me->counts.operations < me->goal)
        step(me);
    for (block *slot = me->blocks; slot < me->blocks + SLOTS; slot++) {
        if (slot->pointer != NULL)
            give(me, home_of(me, *slot), slot);
    }
    MACHINE->follow(me->test->post.lane, me->streams[0].lane);
    for (int device = 0; device < me->test->options.devices; device++)
        close_stream(me, me->streams[device]);
    return NULL;
}

/* ---- Rounds ---- */

static moor_pool *new_pool(worker *me, moor_pool_options options)
{
    moor_pool *pool = NULL;
    options.struct_size = sizeof options;
    options.limit = options.size == 0 ? LIMIT : 0;
    MUST(moor_pool_create(CONTEXT, &options, &pool));
    return pool;
}

torture *torture_begin(const torture_options *options)
{
    torture *test = calloc(1, sizeof *test);
    if (test == NULL || (test->own = aligned_alloc(SLICE, THREADS * SLICE)) == NULL)
        abort();
    worker *me = &(worker){.test = test};
    test->options = *options;
    (void)pthread_mutex_init(&test->lock, NULL);
    moor_pool_options paged = {.policy = options->sleeps ? MOOR_POLICY_PAGED : MOOR_POLICY_DEFAULT};
    test->pools[PAGED] = new_pool(me, paged);
    /* So that even a short run spills. */
    if (options->spills) {
        MUST(moor_pool_set_limit(test->pools[PAGED], LIMIT / 16));
        MUST(moor_pool_set_spill(test->pools[PAGED], LIMIT / 4));
    }
    test->pools[SEGMENTED] = new_pool(me, (moor_pool_options){.policy = MOOR_POLICY_SEGMENTED});
    test->pools[FIXED] = new_pool(me, (moor_pool_options){.size = LIMIT / 4});
    test->pools[PINNED] = new_pool(me, (moor_pool_options){.kind = MOOR_PINNED});
    if (options->devices > 1) {
        test->pools[FAR] = new_pool(me, (moor_pool_options){.device = 1});
        MUST(moor_pool_grant(test->pools[PAGED], 1));
    }
    for (size_t i = 0; i < THREADS && options->sleeps; i++) {
        test->sleepers[i] = new_pool(me, paged);
        MUST(moor_pool_tag(test->sleepers[i], (char[]){(char)('a' + i), '\0'}));
    }
    test->post = open_stream(me, 0, false);
    return test;
}

void torture_round(torture *test, uint64_t seed, uint64_t operations, torture_counts *counts)
{
    worker workers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){test, .index = i, .random = seed * THREADS + i,
                              .goal = (operations + THREADS - 1) / THREADS};
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            abort();
    }
    for (const worker *each = workers; each < workers + THREADS; each++) {
        (void)pthread_join(each->thread, NULL);
        counts->operations += each->counts.operations;
        counts->refused += each->counts.refused;
        counts->graphs += each->counts.graphs;
        counts->sleeps += each->counts.sleeps;
        counts->spills += each->counts.spills;
        counts->registrations += each->counts.registrations;
    }
}

void torture_end(torture *test)
{
    worker *me = &(worker){.test = test};
    if (test->posted.pointer != NULL)
        give(me, test->post, &test->posted);
    close_stream(me, test->post);
    for (int pool = 0; pool < POOLS && test->pools[pool] != NULL; pool++) {
        moor_stats stats = MOOR_STATS_INIT;
        MUST(moor_pool_trim(test->pools[pool], 0));
        MUST(moor_pool_stats(test->pools[pool], &stats));
        bool empty = stats.blocks + stats.spilled == 0 && (stats.reserved == 0 || pool == FIXED);
        MUST(empty ? MOOR_OK : MOOR_ERR_BUSY);
    }
    (void)pthread_mutex_destroy(&test->lock);
    free(test->own);
    free(test);
}
