/* The gather kernels' own source, run on the CPU one thread after another. Each source ends where
 * its allocation does, so ASan sees a read past it, and UBSan sees a misaligned vector. */
#include "support/test.h"

#include <moorage/copy.h>

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static unsigned thread;
static unsigned block;
static unsigned blocks;

#define KERNEL static
#define HELPER static inline
#define GLOBAL
#define THREAD thread
#define BLOCK block
#define BLOCKS blocks
#include "backend/cuda/gather.cu"

#define GUARD 64

typedef struct trial {
    unsigned char *source;
    unsigned char *target;
    unsigned char *expected;
    size_t target_size;
} trial;

static void launch(const moor_transfer *table, size_t count, unsigned width)
{
    blocks = width;
    for (block = 0; block < width; block++) {
        for (thread = 0; thread < MR_GATHER_THREADS; thread++)
            moor_gather(table, count);
    }
}

static unsigned char *on_a_line(size_t size)
{
    void *memory = NULL;
    assert_int_equal(posix_memalign(&memory, LINE, size + (size == 0)), 0);
    return memory;
}

static moor_transfer prepare(trial *one, size_t to_offset, size_t from_offset, size_t size,
                             uint64_t *seed)
{
    one->target_size = to_offset + size + GUARD;
    one->source = on_a_line(from_offset + size);
    one->target = on_a_line(one->target_size);
    one->expected = on_a_line(one->target_size);
    for (size_t i = 0; i < from_offset + size; i++)
        one->source[i] = (unsigned char)(test_random(seed) | 1);
    memset(one->target, 0, one->target_size);
    memset(one->expected, 0, one->target_size);
    memcpy(one->expected + to_offset, one->source + from_offset, size);
    return (moor_transfer){one->target + to_offset, one->source + from_offset, size};
}

static void judge(trial *one)
{
    assert_int_equal(memcmp(one->target, one->expected, one->target_size), 0);
    free(one->source);
    free(one->target);
    free(one->expected);
}

static void every_alignment_of_every_short_size(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t size = 0; size <= 5 * (size_t)VECTOR; size++) {
        trial trials[VECTOR * VECTOR];
        moor_transfer table[VECTOR * VECTOR];
        size_t count = sizeof table / sizeof table[0];
        for (size_t i = 0; i < count; i++)
            table[i] = prepare(&trials[i], i / VECTOR, i % VECTOR, size, &seed);
        launch(table, count, 1);
        for (size_t i = 0; i < count; i++)
            judge(&trials[i]);
    }
}

/* Half of the sizes are near the end of a warp's row or round. */
static void tables_of_any_length_at_any_width(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int round = 0; round < 40; round++) {
        size_t count = 1 + test_below(&seed, 80);
        trial *trials = calloc(count, sizeof *trials);
        moor_transfer *table = calloc(count, sizeof *table);
        for (size_t i = 0; i < count; i++) {
            size_t rows = (1 + test_below(&seed, 20)) * LANES * VECTOR;
            size_t size = rows + 40 - test_below(&seed, i % 2 ? 200 : rows);
            size_t to_offset = test_below(&seed, LINE);
            size_t from_offset = i % 3 ? test_below(&seed, LINE) : to_offset % VECTOR;
            table[i] = prepare(&trials[i], to_offset, from_offset, size, &seed);
        }
        launch(table, count, 1 + (unsigned)test_below(&seed, 7));
        for (size_t i = 0; i < count; i++)
            judge(&trials[i]);
        free(table);
        free(trials);
    }
}

#define ROWS ((size_t)9)
#define PLANES 3

/* Pairs 2, 5 and 6 are out of range. */
static const int32_t narrow[ROWS] = {8, 0, -1, 3, 1, 2, 4, 7, 6};
static const int64_t wide[ROWS] = {1, 1, 0, 5, 8, ROWS, (int64_t)1 << 32, 2, 7};

static void copy_rows(size_t size, unsigned first, bool to_by_position, uint64_t *seed)
{
    trial planes[PLANES];
    unsigned report = 0;
    size_t stride = size + 5;
    mr_block_launch launch = {
        .size = size,
        .report = (uintptr_t)&report,
        .first = first,
        .pairs = ROWS - first,
        .planes = PLANES,
        .streak = 1U << test_below(seed, 4),
        .parts = (unsigned)((size - 1) / MR_LAUNCH_PART + 1),
        .to = {to_by_position ? 0 : (uintptr_t)&narrow[first],
               sizeof *narrow,
               stride,
               false,
               ROWS,
               {0}},
        .from = {(uintptr_t)&wide[first], sizeof *wide, size, true, ROWS, {0}},
    };
    for (size_t p = 0; p < PLANES; p++) {
        moor_transfer whole = prepare(&planes[p], 5 * ROWS, p, ROWS * size, seed);
        launch.to.planes[p] = (uintptr_t)planes[p].target;
        launch.from.planes[p] = (uintptr_t)whole.from;
        memset(planes[p].expected, 0, planes[p].target_size);
        for (size_t i = first; i < ROWS; i++) {
            size_t to = to_by_position ? i : (size_t)narrow[i];
            if (to < ROWS && (size_t)wide[i] < ROWS)
                memcpy(planes[p].expected + to * stride,
                       (const char *)whole.from + (size_t)wide[i] * size, size);
        }
    }
    blocks = 1 + (unsigned)test_below(seed, 3);
    for (block = 0; block < blocks; block++) {
        for (thread = 0; thread < MR_GATHER_THREADS; thread++)
            moor_gather_blocks(launch);
    }
    for (size_t p = 0; p < PLANES; p++)
        judge(&planes[p]);
    assert_true(first > 6 ? report == 0 : report == 3 || report == 6 || report == 7);
}

static void rows_are_copied_by_index_and_bad_ones_skipped(void **state)
{
    (void)state;
    uint64_t seed = 3;
    const size_t sizes[] = {1, 100, MR_LAUNCH_PART, 2 * MR_LAUNCH_PART + 33};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        for (unsigned first = 0; first < ROWS; first++)
            copy_rows(sizes[i], first, first % 2 != 0, &seed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_alignment_of_every_short_size),
        cmocka_unit_test(tables_of_any_length_at_any_width),
        cmocka_unit_test(rows_are_copied_by_index_and_bad_ones_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
