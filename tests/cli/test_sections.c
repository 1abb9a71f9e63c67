/* The reader of recordings, on bytes spelt out from docs/recording.md and not from the recorder's
 * own structs. */
#include "cli/loading.h"

#include "base/util.h"

#define HEAD(type, words, rest) ((uint64_t)(type) | (words) << 8 | (uint64_t)(rest) << 16)
#define MAGIC UINT64_C(0x1a0a0d524f4f4d89)
#define START(version, words) MAGIC, (version) | (words) << 16, 0
#define COMPLETE START(1, 5), 1, 0
#define SECOND START(2, 5), 1, 0
#define SECTION(words, time) HEAD(1, 2, (uint64_t)(words)*8 << 16), time
#define TIME(time) HEAD(2, 2, 0), time
#define CALLER(thread, context) HEAD(3, 2, (uint64_t)(thread) << 16), context
#define ALLOCATE(address, size, stream) HEAD(4, 4, 0), address, stream, size
#define FREE(address) HEAD(5, 3, 0), address, 0
#define PATTERN(number) ((uint64_t)((number) + 1) << 40)
#define REPEAT(pattern, words, delay, strides)                                                     \
    HEAD(128 + (pattern), words, (delay) | (uint64_t)(uint32_t)(strides) << 16)

#define WORDS(...) (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__})

/* The first shard frees what the second allocated, and the second takes the address again. */
#define TWO_LANES                                                                                  \
    SECTION(15, 10), ALLOCATE(0x10, 1, 0), TIME(30), FREE(0x20), 0, 0, 0, 0, SECTION(12, 20),      \
        ALLOCATE(0x20, 2, 0), TIME(40), ALLOCATE(0x20, 3, 0)

static void sections_are_merged_by_time(void **state)
{
    (void)state;
    load_bytes(WORDS(COMPLETE, TWO_LANES, SECTION(5, 40), FREE(0x20)));
    expect("+1/0@0 +2/1@0 -2/1@0 +3/1@0 -3/1@0", NULL);
    assert_int_equal(loaded.times[2], 20);
}

static void repeats_move_on_from_their_pattern(void **state)
{
    (void)state;
    load_bytes(WORDS(SECOND, SECTION(16, 0), HEAD(4, 4, PATTERN(63) | 1), 0x1010, 9, 1,
                     REPEAT(63, 2, 5, 2), 2, REPEAT(63, 2, 0, -3), 3, HEAD(5, 3, PATTERN(0)), 0xf10,
                     9, REPEAT(0, 1, 65535, 1), REPEAT(0, 2, 1, 2), 99));
    expect("+1/0@1 +2/1@1 +3/2@1 -3/2@1 -1/0@1 -2/1@1", NULL);
    assert_int_equal(loaded.places[0].kind, MOOR_PINNED);
    assert_int_equal(loaded.blocks[2].address, 0xf10);
    assert_int_equal(loaded.times[5], 65541);
}

static void callers_tell_contexts_and_default_streams_apart(void **state)
{
    (void)state;
    load_bytes(WORDS(COMPLETE, SECTION(17, 0), CALLER(7, 1), ALLOCATE(0x10, 1, 2), CALLER(8, 2),
                     ALLOCATE(0x10, 2, 2), FREE(0x10)));
    expect("+1/0@1 +2/1@2 -2/1@0", NULL);
}

static void what_later_releases_may_add_is_skipped(void **state)
{
    (void)state;
    load_bytes(WORDS(START(1, 6), 1, 0, 99, HEAD(1, 3, (uint64_t)13 * 8 << 16), 0, 99,
                     HEAD(127, 2, 0), 99, HEAD(4, 5, 0), 0x10, 0, 1, 99, FREE(0x10)));
    expect("+1/0@0 -1/0@0", NULL);
}

static void what_cannot_be_skipped_is_refused(void **state)
{
    (void)state;
    const struct {
        const uint64_t *words;
        size_t size;
        const char *why;
    } cases[] = {
        {WORDS(START(3, 5), 1, 0), "version 3, which needs a newer Moorage"},
        {WORDS(START(1, 4), 1, 0), "header is damaged"},
        {WORDS(COMPLETE, SECTION(3, 0), HEAD(128, 1, 0)), "offset 56: record type 128 is unknown"},
        {WORDS(COMPLETE, SECTION(6, 0), HEAD(4, 4, 9), 1, 0, 1), "kind of memory or stream"},
        {WORDS(COMPLETE, SECTION(6, 0), HEAD(4, 4, 64 << 8), 1, 0, 1), "limit of 64 devices"},
        {WORDS(COMPLETE, SECTION(5, 0), HEAD(4, 3, 0), 1, 0), "wrong length"},
        {WORDS(COMPLETE, SECTION(3, 0), HEAD(99, 0, 0)), "wrong length"},
        {WORDS(COMPLETE, SECTION(5, 0), ALLOCATE(1, 1, 0)), "wrong length"},
        {WORDS(COMPLETE, SECTION(6, 0), HEAD(7, 4, 0), 1, 9, 0), "name is longer"},
        {WORDS(COMPLETE, SECTION(4, 5), TIME(4)), "time runs backwards"},
        {WORDS(COMPLETE, SECTION(2, 5), SECTION(2, 4)), "offset 56: no proper section"},
        {WORDS(COMPLETE, SECTION(1 << 18, 0)), "no proper section"},
        {WORDS(SECOND, SECTION(3, 0), HEAD(192, 1, 0)), "record type 192 is unknown"},
        {WORDS(SECOND, SECTION(5, 0), HEAD(5, 3, PATTERN(0)), 1, 0, SECTION(3, 0),
               REPEAT(0, 1, 0, 0)),
         "offset 96: a record repeats one that is not there"},
        {WORDS(SECOND, SECTION(5, 0), HEAD(5, 3, PATTERN(64)), 1, 0), "cannot be the pattern"},
        {WORDS(SECOND, SECTION(5, 0), HEAD(7, 3, PATTERN(0)), 1, 0), "cannot be the pattern"},
        {WORDS(SECOND, SECTION(7, 0), HEAD(4, 4, PATTERN(0)), 1, 0, 1, REPEAT(0, 1, 0, 1)),
         "wrong length"},
        {WORDS(COMPLETE, TWO_LANES, COMPLETE), "a second recording"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        load_bytes(cases[i].words, cases[i].size);
        assert_contains(error.text, cases[i].why);
    }
}

static void devices_times_kinds_are_bounded(void **state)
{
    (void)state;
    uint64_t file[7 + 4 * 256] = {SECOND, SECTION(2 + 4 * 256, 0)};
    for (uint64_t i = 0; i < 256; i++)
        memcpy(file + 7 + 4 * i, WORDS(HEAD(4, 4, i % 8 | i / 8 << 8), 1 + i, 0, 1));
    assert_false(load_bytes(file, sizeof file));
    assert_contains(error.text, "limit of 255 pairs");
    memset(file + MR_COUNT(file) - 4, 0, 4 * sizeof *file);
    assert_true(load_bytes(file, sizeof file));
    assert_int_equal(loaded.events[254].place, 254);
}

static void a_cut_or_a_gap_is_never_silent(void **state)
{
    (void)state;
    uint64_t file[] = {COMPLETE, TWO_LANES};
    file[3] = sizeof file;
    for (size_t size = 1; size < sizeof file; size++) {
        if (load_bytes(file, size))
            assert_contains(loaded.warnings[0].text, "cut short");
    }
    assert_int_equal(loaded.event_count, 3);
    load_bytes(WORDS(COMPLETE, SECTION(10, 0), ALLOCATE(0x10, 1, 0), 0, FREE(0x10)));
    expect("+1/0@0", "follows a gap");
    /* Killed in the middle of a record, and of making a section. */
    load_bytes(WORDS(START(1, 5), 0, 0, SECTION(9, 0), ALLOCATE(0x10, 1, 0), 0, 0x10, 0, 0, 0, 0));
    expect("+1/0@0", "has no end");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sections_are_merged_by_time),
        cmocka_unit_test(repeats_move_on_from_their_pattern),
        cmocka_unit_test(callers_tell_contexts_and_default_streams_apart),
        cmocka_unit_test(what_later_releases_may_add_is_skipped),
        cmocka_unit_test(what_cannot_be_skipped_is_refused),
        cmocka_unit_test(devices_times_kinds_are_bounded),
        cmocka_unit_test(a_cut_or_a_gap_is_never_silent),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
