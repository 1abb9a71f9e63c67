/* Lookups take no lock, so they are checked beside a writer that changes all that they read. */
#include "support/scene.h"

#include <pthread.h>
#include <sched.h>

enum {
    POOLS = 4,
    STABLE = 160,
    CHANGING = 256,
    READERS = 3,
    ROUNDS = 60,
    BURST = 6000,
    LEAST_SIGHTINGS = 20000
};

/* Each fact about a changing entry follows from its size, so a mixture of two is recognised. */
static size_t home_of(size_t size)
{
    return size % (POOLS + 1);
}

static struct {
    moor_pool *pools[POOLS + 1]; /* the last is NULL, for foreign ranges */
    moor_stream *streams[2];
    moor_info stable[STABLE];
    char *aims[CHANGING];
    char *live[CHANGING];
    uint64_t seed;
    size_t sightings;
    size_t started;
    bool stop;
} m;

typedef struct {
    pthread_t thread;
    uint64_t seed;
    const char *fault;
} reader;

static moor_label label_for(size_t size, uint32_t version)
{
    moor_label label = {(int32_t)size, version, (void *)(size * version), ""};
    memset(label.name, 'a' + (int)(version % 26), version % MOOR_NAME_SIZE);
    return label;
}

static bool label_is_whole(const moor_info *info)
{
    moor_label whole = label_for(info->label.flags != 0 ? info->size : 0, info->label.flags);
    return memcmp(&whole, &info->label, sizeof whole) == 0;
}

static const char *read_stable(reader *r)
{
    const moor_info *known = &m.stable[test_below(&r->seed, STABLE)];
    size_t offset = test_below(&r->seed, 2) ? known->size - 1 : test_below(&r->seed, known->size);
    moor_info got = MOOR_INFO_INIT;
    if (moor_lookup(ctx, (char *)known->base + offset, known->size - offset, &got) != MOOR_OK)
        return "a stable block was missed";
    if (got.base != known->base || got.size != known->size || got.offset != offset ||
        got.pool != known->pool || got.sequence != known->sequence || got.depth != known->depth)
        return "a stable block was mistaken";
    return label_is_whole(&got) ? NULL : "a stable block's label was torn";
}

static const char *read_changing(reader *r)
{
    const char *at = MR_LOAD(m.aims[test_below(&r->seed, CHANGING)]);
    moor_info got = MOOR_INFO_INIT;
    moor_status status = moor_lookup(ctx, at, 1, &got);
    if (status == MOOR_ERR_UNKNOWN_POINTER || status == MOOR_ERR_OUT_OF_RANGE)
        return NULL;
    __atomic_fetch_add(&m.sightings, 1, __ATOMIC_RELAXED);
    if (status != MOOR_OK || (char *)got.base + got.offset != at || got.offset >= got.size ||
        got.rounded != (got.pool != NULL ? mr_align_up(got.size, 256) : got.size))
        return "a changing block's extent was torn";
    /* Pools that come and go have device 1 to themselves. */
    if (got.device == 0 ? got.pool != m.pools[home_of(got.size)] : got.size % 1000 != 999)
        return "a changing block's pool was torn";
    return label_is_whole(&got) ? NULL : "a changing block's label was torn";
}

static void *read_until_stopped(void *user)
{
    reader *r = user;
    __atomic_fetch_add(&m.started, 1, __ATOMIC_RELAXED);
    while (r->fault == NULL && !MR_LOAD(m.stop)) {
        r->fault = read_stable(r);
        if (r->fault == NULL)
            r->fault = read_changing(r);
    }
    MR_STORE(m.stop, true);
    return NULL;
}

static size_t below(size_t bound)
{
    return test_below(&m.seed, bound);
}

static size_t size_for(size_t home, unsigned bits)
{
    return any_size(&m.seed, bits) * (POOLS + 1) + home;
}

static char *add(size_t slot, size_t *size)
{
    size_t home = below(POOLS + 1);
    *size = size_for(home, 19);
    if (home != POOLS)
        return take_on(m.pools[home], *size, m.streams[below(2)]);
    char *base = ELSEWHERE + slot * 4 * MR_MIB + below(64);
    track(base, *size, 0);
    return base;
}

static void relabel(char *base)
{
    moor_label label = label_for(info_of(base).size, 1 + (uint32_t)below(1000));
    assert_ok(moor_annotate(ctx, base, &label, MOOR_LABEL_ALL));
}

static void change(size_t slot)
{
    char *base = m.live[slot];
    size_t size = 0;
    if (base != NULL && below(2) == 0) {
        relabel(base);
        return;
    }
    if (base != NULL)
        assert_ok(info_of(base).pool != NULL ? moor_free(ctx, base, MOOR_STREAM_IDLE)
                                             : moor_untrack(ctx, base));
    m.live[slot] = add(slot, &size);
    MR_STORE(m.aims[slot], m.live[slot] + below(size));
}

/* Enough blocks at once that a table must grow, and more of them each time. */
static void burst(size_t home, size_t count)
{
    static char *blocks[BURST];
    for (size_t i = 0; i < count; i++)
        blocks[i] = take_on(m.pools[home], size_for(home, 6), m.streams[count % 2]);
    for (size_t i = 0; i < count; i++)
        give_on(blocks[i], MOOR_STREAM_IDLE);
}

static void pass_through_a_pool(moor_policy chosen)
{
    moor_pool *pool = pool_with((moor_pool_options){
        .device = 1, .policy = chosen, .size = chosen == MOOR_POLICY_FIXED ? MR_GIB : 0});
    char *outer = take(pool, 999999);
    moor_pool *inner = pool_with((moor_pool_options){.device = 1, .base = outer, .size = 999999});
    for (size_t i = 0; i < 32; i++) {
        MR_STORE(m.aims[below(CHANGING)], take(pool, any_size(&m.seed, 12) * 1000 + 999));
        MR_STORE(m.aims[below(CHANGING)], take_on(inner, 1999, i % 2 ? NULL : MOOR_STREAM_IDLE));
    }
    assert_ok(moor_pool_destroy(inner, MOOR_DESTROY_FORCE));
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
}

static void write_round(size_t round)
{
    for (size_t i = 0; i < 1000; i++) {
        change(below(CHANGING));
        /* Half of them keep the fast path, which is for blocks with no label. */
        relabel(m.stable[below(STABLE / 2) * 2].base);
    }
    burst(round % POOLS, BURST * (round % ROUNDS + 1) / ROUNDS + below(2) - 1);
    assert_ok(moor_pool_trim(m.pools[below(POOLS)], 0));
    pass_through_a_pool((moor_policy)(1 + round % 3));
}

static reader readers[READERS];
static size_t running;

static void stop_readers(void)
{
    MR_STORE(m.stop, true);
    while (running != 0)
        assert_int_equal(pthread_join(readers[--running].thread, NULL), 0);
}

TEST(readers_are_right_beside_a_writer)
{
    m.seed = 1;
    m.streams[1] = new_stream(0);
    for (size_t i = 0; i < 3; i++)
        m.pools[i] = pool_of((moor_policy)(1 + i));
    size_t size = MR_GIB / (POOLS + 1) * (POOLS + 1);
    m.pools[3] = pool_with((moor_pool_options){.base = take(m.pools[0], size), .size = size});
    for (size_t i = 0; i < STABLE; i++) {
        change(i);
        m.stable[i] = info_of(add(CHANGING + i, &size));
    }
    for (; running < READERS; running++) {
        readers[running].seed = running;
        assert_int_equal(
            pthread_create(&readers[running].thread, NULL, read_until_stopped, &readers[running]),
            0);
    }
    while (MR_LOAD(m.started) != READERS)
        (void)sched_yield();
    for (size_t round = 0;
         !MR_LOAD(m.stop) && (round < ROUNDS || MR_LOAD(m.sightings) < LEAST_SIGHTINGS); round++)
        write_round(round);
    stop_readers();
    for (size_t i = 0; i < READERS; i++) {
        if (readers[i].fault != NULL)
            fail_msg("%s", readers[i].fault);
    }
}

static int tear_down(void **state)
{
    stop_readers();
    return scene_tear_down(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(readers_are_right_beside_a_writer, scene_set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
