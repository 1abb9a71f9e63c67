/* The gather kernel's own source, run on the CPU one thread after another. Each source ends where
 * its allocation does, so ASan sees a read past it, and UBSan sees a misaligned vector. */
#include "support/test.h"

#include <moorage/copy.h>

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_alignment_of_every_short_size),
        cmocka_unit_test(tables_of_any_length_at_any_width),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
