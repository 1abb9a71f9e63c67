#include "support/test.h"

#include "base/meta.h"
#include "base/util.h"
#include "track/range_map.h"

#include <pthread.h>

enum {
    KEYS = 6000,
    STEP = 16
};

/* The model: key i * STEP is in the map if present[i], and its value is &present[i]. */
typedef struct model {
    mr_range_map map;
    bool present[KEYS];
} model;

static size_t allocations;
static size_t allowance;

static bool counting_gate(size_t size)
{
    (void)size;
    return allocations++ < allowance;
}

static int set_up(void **state)
{
    static model fixture;
    fixture = (model){0};
    *state = &fixture;
    allocations = 0;
    allowance = SIZE_MAX;
    mr_meta_gate = counting_gate;
    return 0;
}

static int tear_down(void **state)
{
    mr_range_map_destroy(&((model *)*state)->map);
    return 0;
}

static void set_key(model *m, size_t i, bool present)
{
    if (present && !m->present[i])
        assert_ok(mr_range_map_insert(&m->map, i * STEP, &m->present[i]));
    if (!present && m->present[i])
        mr_range_map_remove(&m->map, i * STEP);
    m->present[i] = present;
}

static void check_all(model *m)
{
    void *floor = NULL;
    void *ceiling = NULL;
    for (size_t i = 0; i < KEYS; i++) {
        floor = m->present[i] ? &m->present[i] : floor;
        assert_ptr_equal(mr_range_map_floor(&m->map, i * STEP), floor);
        assert_ptr_equal(mr_range_map_floor(&m->map, i * STEP + STEP - 1), floor);
    }
    for (size_t i = KEYS; i-- > 0;) {
        assert_ptr_equal(mr_range_map_ceiling(&m->map, i * STEP + 1), ceiling);
        ceiling = m->present[i] ? &m->present[i] : ceiling;
        assert_ptr_equal(mr_range_map_ceiling(&m->map, i * STEP), ceiling);
    }
}

static void the_ends_of_the_address_space_are_keys(void **state)
{
    mr_range_map *map = &((model *)*state)->map;
    int low;
    int high;
    assert_null(mr_range_map_floor(map, UINTPTR_MAX));
    assert_null(mr_range_map_ceiling(map, 0));
    assert_ok(mr_range_map_insert(map, UINTPTR_MAX, &high));
    assert_null(mr_range_map_floor(map, UINTPTR_MAX - 1));
    assert_ok(mr_range_map_insert(map, 0, &low));
    assert_ptr_equal(mr_range_map_floor(map, UINTPTR_MAX), &high);
    assert_ptr_equal(mr_range_map_floor(map, 0), &low);
    assert_ptr_equal(mr_range_map_ceiling(map, 0), &low);
    assert_ptr_equal(mr_range_map_ceiling(map, 1), &high);
}

static void random_changes_match_the_model(void **state)
{
    static const unsigned percent_full[] = {95, 50, 2, 70, 0, 10, 100, 0};
    model *m = *state;
    uint64_t seed = 1;
    for (size_t phase = 0; phase < MR_COUNT(percent_full); phase++) {
        for (size_t step = 0; step < (size_t)8 * KEYS; step++) {
            size_t i = test_below(&seed, KEYS);
            set_key(m, i, test_below(&seed, 100) < percent_full[phase]);
            if (step % 4001 == 0)
                check_all(m);
        }
    }
}

static void ordered_changes_match_the_model(void **state)
{
    static const bool rising[] = {true, true, false, false, true, false, false, true};
    model *m = *state;
    for (size_t phase = 0; phase < MR_COUNT(rising); phase++) {
        for (size_t i = 0; i < KEYS; i++) {
            set_key(m, rising[phase] ? i : KEYS - 1 - i, phase % 2 == 0);
            if (i % 1999 == 0)
                check_all(m);
        }
        check_all(m);
    }
}

static void a_failed_insert_changes_nothing(void **state)
{
    model *m = *state;
    size_t longest_run = 0;
    for (size_t i = 0; i < KEYS; i++) {
        /* One more node is granted on each try, so a split of several levels fails at each. */
        size_t failures = 0;
        moor_status status;
        allocations = allowance = 0;
        while ((status = mr_range_map_insert(&m->map, i * STEP, &m->present[i])) != MOOR_OK) {
            assert_int_equal(status, MOOR_ERR_OUT_OF_MEMORY);
            assert_null(mr_range_map_ceiling(&m->map, i * STEP));
            if (++failures > 2)
                check_all(m);
            allowance = allocations + 1;
        }
        m->present[i] = true;
        longest_run = mr_max(longest_run, failures);
    }
    assert_true(longest_run >= 4);
    check_all(m);

    allocations = 0;
    for (size_t i = 0; i < KEYS; i++)
        set_key(m, i, false);
    assert_int_equal(allocations, 0);
}

/* Survivors among short-lived keys are what leaves a tree that never merges full of empty nodes. */
static void memory_follows_the_number_of_keys(void **state)
{
    const size_t window = 500;
    const size_t total = 300000;
    const size_t survivor_gap = 200;
    model *m = *state;
    for (size_t key = 0; key < total; key++) {
        assert_ok(mr_range_map_insert(&m->map, key, m));
        if (key >= window && (key - window) % survivor_gap != 0)
            mr_range_map_remove(&m->map, key - window);
    }
    assert_in_range(allocations, 1, (window + total / survivor_gap) / 5);
}

enum {
    ANCHOR_GAP = 500
};

typedef struct reader {
    pthread_t thread;
    model *m;
    uint64_t seed;
    bool stop;
    size_t lookups;
    size_t wrong;
} reader;

/* Every ANCHOR_GAP-th key stays, which bounds the right answer whatever the others are doing. */
static void *read_between_anchors(void *argument)
{
    reader *r = argument;
    while (!MR_LOAD(r->stop)) {
        size_t i = test_below(&r->seed, KEYS - ANCHOR_GAP);
        uintptr_t here = (uintptr_t)&r->m->present[i];
        uintptr_t anchor = here - i % ANCHOR_GAP;
        uintptr_t floor = (uintptr_t)mr_range_map_floor(&r->m->map, i * STEP);
        uintptr_t ceiling = (uintptr_t)mr_range_map_ceiling(&r->m->map, i * STEP + 1);
        r->wrong += floor < anchor || floor > here;
        r->wrong += ceiling <= here || ceiling > anchor + ANCHOR_GAP;
        MR_STORE(r->lookups, r->lookups + 1);
    }
    return NULL;
}

static void readers_are_right_beside_a_writer(void **state)
{
    model *m = *state;
    reader readers[] = {{.m = m, .seed = 2}, {.m = m, .seed = 3}};
    uint64_t seed = 4;
    for (size_t i = 0; i < KEYS; i += ANCHOR_GAP)
        set_key(m, i, true);
    for (size_t r = 0; r < MR_COUNT(readers); r++)
        assert_int_equal(
            pthread_create(&readers[r].thread, NULL, read_between_anchors, &readers[r]), 0);
    /* Filling and emptying by turns sends nodes back into the tree at other levels. */
    for (size_t round = 0; round < 40 || MR_LOAD(readers[0].lookups) < 10000; round++) {
        for (size_t step = 0; step < (size_t)3 * KEYS; step++) {
            size_t i = test_below(&seed, KEYS);
            set_key(m, i, round % 2 == 0 || i % ANCHOR_GAP == 0);
        }
    }
    for (size_t r = 0; r < MR_COUNT(readers); r++) {
        MR_STORE(readers[r].stop, true);
        assert_int_equal(pthread_join(readers[r].thread, NULL), 0);
    }
    assert_int_equal(readers[0].wrong + readers[1].wrong, 0);
    check_all(m);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(the_ends_of_the_address_space_are_keys), TEST(random_changes_match_the_model),
        TEST(ordered_changes_match_the_model),        TEST(a_failed_insert_changes_nothing),
        TEST(memory_follows_the_number_of_keys),      TEST(readers_are_right_beside_a_writer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
