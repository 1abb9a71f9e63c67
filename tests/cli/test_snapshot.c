#include "cli/loading.h"

#include "base/util.h"

#include <stdlib.h>

#define BYTES(text) text, sizeof(text) - 1

static unsigned char pickled[1 << 14];

/* Pickles words between blanks: { and } for a dict, [ and ] for a list, numbers, and texts. */
static size_t pickle(const char *words)
{
    unsigned char *to = mempcpy(pickled, BYTES("\x80\x04"));
    for (size_t length; *(words += strspn(words, " ")) != '\0'; words += length) {
        length = strcspn(words, " ");
        char *end;
        int64_t number = strtoll(words, &end, 0);
        if (strchr("{[", *words) != NULL) {
            to = mempcpy(to, *words == '{' ? "}(" : "](", 2);
        } else if (strchr("}]", *words) != NULL) {
            *to++ = *words == '}' ? 'u' : 'e';
        } else if (end != words) {
            to = mempcpy(mempcpy(to, BYTES("\x8a\x08")), &number, sizeof number);
        } else {
            *to++ = 0x8c;
            *to++ = (unsigned char)length;
            to = mempcpy(to, words, length);
        }
    }
    *to++ = '.';
    return (size_t)(to - pickled);
}

static bool load_words(const char *words)
{
    return load_bytes(pickled, pickle(words));
}

#define ENTRY(action, address, size, time)                                                         \
    "{ action " #action " addr " #address " size " #size " stream 0 time_us " #time " } "
#define BLOCK(address, asked, state)                                                               \
    "{ address " #address " size 512 requested_size " #asked " state " #state " } "
#define SEGMENT(address, size, blocks)                                                             \
    "{ device 0 address " #address " total_size " #size " stream 0 blocks [ " blocks "] } "
#define SNAPSHOT(segments, history) "{ segments [ " segments "] device_traces [ [ " history "] ] }"

static void a_real_snapshot_has_stacks_and_segments(void **state)
{
    (void)state;
    load_path(SOURCE_FOLDER "/traces/mlp_snapshot.pickle");
    expect_warning(NULL);
    assert_int_equal(loaded.origin, TRACE_FROM_PYTORCH);
    assert_int_equal(loaded.block_count, 69);
    assert_int_equal(loaded.event_count, 69 + 54);
    assert_int_equal(loaded.earlier_count, 0);
    assert_false(loaded.places[0].partial);
    assert_int_equal(loaded.peak_live_bytes, 105054376);
    assert_int_equal(loaded.segment_count, 7);
    assert_int_equal(loaded.segments[0].reserved, 20 * MR_MIB);
    assert_int_equal(loaded.times[1], 1377000);
    assert_contains(stack_of(0), ".py:");
    assert_null(strstr(stack_of(0), "unwind"));
}

/* One block from before is freed and its address used again, one is never touched, and one still
 * waits for its stream. A segment from before is given back, and another is new. */
static void what_was_there_before_the_history_counts(void **state)
{
    (void)state;
    load_words(
        SNAPSHOT(SEGMENT(0x1000, 2048,
                         BLOCK(0x1000, 7, active_allocated) BLOCK(0x1200, 20, active_allocated)
                             BLOCK(0x1400, 300, active_pending_free) BLOCK(0x1600, 99, inactive))
                     SEGMENT(0x9000, 512, ""),
                 ENTRY(free_requested, 0x1000, 100, 10) ENTRY(free_requested, 0x1400, 300, 11)
                     ENTRY(free_completed, 0x1000, 100, 12) ENTRY(segment_free, 0x5000, 4096, 13)
                         ENTRY(segment_alloc, 0x9000, 512, 14) ENTRY(alloc, 0x1000, 7, 15)));
    expect("+100/0@0 +20/1@0 +300/2@0 -100/0@0 +7/0@0", "the run's peak is unknown");
    assert_true(loaded.places[0].partial);
    assert_int_equal(loaded.earlier_count, 3);
    assert_int_equal(loaded.peak_live_bytes, 420);
    assert_int_equal(loaded.times[3], 2000);
    static const uint64_t reserved[][2] = {{0, 2048}, {0, 6144}, {4, 2048}, {4, 2560}};
    assert_int_equal(loaded.segment_count, MR_COUNT(reserved));
    for (size_t i = 0; i < MR_COUNT(reserved); i++) {
        assert_int_equal(loaded.segments[i].before, reserved[i][0]);
        assert_int_equal(loaded.segments[i].reserved, reserved[i][1]);
    }
}

static void an_expandable_segment_is_undone_by_range(void **state)
{
    (void)state;
    load_words(SNAPSHOT(SEGMENT(0x1000, 0x3000, BLOCK(0x1000, 1, active_allocated)),
                        ENTRY(segment_map, 0x3000, 0x2000, 1)
                            ENTRY(segment_unmap, 0x4000, 0x1000, 2)));
    assert_int_equal(loaded.segment_count, 3);
    assert_int_equal(loaded.segments[0].reserved, 0x2000);
    assert_int_equal(loaded.segments[1].reserved, 0x4000);
    assert_int_equal(loaded.segments[2].reserved, 0x3000);
}

static void devices_are_merged_by_time(void **state)
{
    (void)state;
    load_words("{ segments [ ] device_traces [ [ ] [ " ENTRY(alloc, 0x10, 1, 1)
                   ENTRY(free_completed, 0x10, 1,
                         3) "] [ " ENTRY(alloc, 0x10, 2, 2) "{ action oom size 9 "
                                                            "device_free 0 time_us 4 } ] ] }");
    expect("+1/0@0 +2/1@0#1 -1/0@0", NULL);
    assert_int_equal(loaded.places[1].device, 2);
    assert_int_equal(loaded.failure_count, 1);
    assert_int_equal(loaded.failures[0].place, 1);
}

/* A host segment has the device -1, and the host has one history. */
static void pinned_memory_has_a_history_of_its_own(void **state)
{
    (void)state;
    load_words("{ segments [ ] device_traces [ [ " ENTRY(
        alloc, 0x10, 1,
        2) "] ] "
           "host_segments [ { device -1 address 0x1000 total_size 512 stream 0 blocks [ " BLOCK(
               0x1000, 300, active_allocated) "] } ] host_traces [ " ENTRY(segment_alloc, 0x10, 64,
                                                                           1)
                   ENTRY(alloc, 0x10, 50, 1) ENTRY(free_requested, 0x10, 50, 3)
                       ENTRY(free_completed, 0x10, 50, 3) ENTRY(segment_free, 0x10, 64, 4) "] }");
    expect("+300/0@0 +50/1@0 +1/2@0#1 -50/1@0", "in use before the history");
    assert_true(loaded.places[0].kind == MOOR_PINNED && loaded.places[0].device == TRACE_NO_DEVICE);
    assert_int_equal(loaded.places[0].peak_live_bytes, 350);
    assert_true(loaded.places[0].partial && !loaded.places[1].partial);
    assert_int_equal(loaded.place_count, 2);
    assert_int_equal(loaded.segment_count, 3);
    assert_int_equal(loaded.segments[1].reserved, 576);
}

static void an_annotation_names_its_block(void **state)
{
    (void)state;
    load_words(SNAPSHOT(
        "", ENTRY(alloc, 0x10, 1, 1)
                ENTRY(alloc, 0x20, 2,
                      2) "{ action annotate addr 0x10 size 1 stream 0 user_metadata saved } "));
    expect("+1/0@0 +2/1@0", NULL);
    assert_string_equal(name_of(0), "saved");
    assert_string_equal(name_of(1), "");
}

static void older_and_thinner_snapshots_are_read(void **state)
{
    (void)state;
    load_words("[ { address 0x1000 total_size 2048 blocks [ { size 512 state inactive } "
               "{ size 512 state active_allocated history [ { real_size 5 frames [ "
               "{ name f filename a.py line 3 } { name g filename ?? line 0 } ] } ] } "
               "{ size 1024 state active_awaiting_free } ] } ]");
    expect("+5/0@0 +1024/1@0", "has no history");
    assert_int_equal(loaded.blocks[1].address, 0x1400);
    assert_string_equal(stack_of(0), "f (a.py:3)\ng");
    assert_null(loaded.times);

    load_words(SNAPSHOT("", "{ action alloc addr 0x10 size 1 stream 0x77 user_metadata kv } "
                            "{ action free_requested addr 0x10 size 1 stream 0x77 } "
                            "{ action snapshot } { action teleport }"
                            " "));
    expect("+1/0@1 -1/0@1", "history entry 4: left out the unknown action \"teleport\"");
    assert_string_equal(name_of(0), "kv");
}

static void a_wrong_shape_is_refused_with_its_place(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{ weights [ 1 2 ] }", "no memory snapshot"},
        {"[ 1 ]", "a list of other things than segments of memory. Moorage reads its own"},
        {"[ { address 1 } ]", "a list of other things than segments of memory. Moorage reads"},
        {"[ ]", "it is an empty list. Moorage reads"},
        {"{ segments [ { text a } ] }", "are not segments of memory. Moorage reads"},
        {"[ { total_size 1 } ]", "segment 1: it has no \"address\""},
        {"{ segments 3 }", "\"segments\" is not a list"},
        {SNAPSHOT("", ""), "it holds no allocation"},
        {SNAPSHOT("", ENTRY(alloc, 0x10, -1, 0)), "history entry 1: its \"size\" is not a whole"},
        {SNAPSHOT("", ENTRY(alloc, 1, 1, 0) "{ action alloc size 1 } "), "2: it has no \"addr\""},
        {SNAPSHOT("", "7 "), "history entry 1: it has no \"action\""},
        {SNAPSHOT(SEGMENT(0, 512, BLOCK(0, 1, asleep)), ""), "segment 1: a block's \"state\""},
        {"[ { device 64 address 0 total_size 1 } ]", "past the limit of 64 devices"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        load_words(cases[i][0]);
        assert_contains(error.text, cases[i][1]);
    }
}

static void a_pickle_that_names_a_class_is_refused(void **state)
{
    (void)state;
    assert_false(load_bytes(BYTES("\x80\x02}ccollections\nOrderedDict\n)R.")));
    assert_contains(error.text, "byte 4: the pickle names a class");
    assert_false(load_bytes(BYTES("\x80\x04\x8c\x07pathlib\x8c\x04Path\x93.")));
    assert_contains(error.text, "names a class");
    /* Wherever it stands, even in a part that nothing reads. */
    size_t size = pickle(SNAPSHOT("", ENTRY(alloc, 1, 1, 0)));
    for (const char *code = "cioRbPQ\x81\x82\x83\x84\x92\x93"; *code != '\0'; code++) {
        pickled[size - 1] = (unsigned char)*code;
        assert_false(load_bytes(pickled, size + 8));
        assert_contains(error.text, "names a class");
    }
}

static void a_damaged_pickle_is_refused(void **state)
{
    (void)state;
    size_t size = pickle(SNAPSHOT("", ENTRY(alloc, 1, 1, 0)));
    assert_true(load_bytes(pickled, size));
    for (size_t cut = 2; cut < size; cut++) {
        assert_false(load_bytes(pickled, cut));
        assert_contains(error.text, "cut short");
    }
    memcpy(pickled + size, pickled, size);
    assert_false(load_bytes(pickled, 2 * size));
    assert_contains(error.text, "more follows");
    assert_false(load_bytes(BYTES("\x80\x04h\x01.")));
    assert_contains(error.text, "damaged");
    assert_false(load_bytes(BYTES("\x80\x04}(K\x01u.")));
    assert_contains(error.text, "damaged");
    assert_false(load_bytes(BYTES("\x80\x06N.")));
    assert_contains(error.text, "protocol 6");
}

static void depth_and_repetition_are_bounded(void **state)
{
    (void)state;
    for (const char *code = "(\x85"; *code != '\0'; code++) {
        memset(mempcpy(pickled, BYTES("\x80\x04N")), *code, 1000);
        assert_false(load_bytes(pickled, 1003));
        assert_contains(error.text, "nested deeper than the limit of 100");
    }
    /* One segment many times, with one block many times. */
    unsigned char *to = pickled +
                        pickle("[ { address 0 total_size 1 blocks [ { size 0 state "
                               "inactive }") -
                        1;
    for (const char *closing = "eue"; *closing != '\0'; *to++ = (unsigned char)*closing++) {
        if (*closing == 'u')
            continue;
        to = mempcpy(to, BYTES("q\0"));
        for (int i = 0; i < 1000; i++)
            to = mempcpy(to, BYTES("h\0"));
    }
    *to++ = '.';
    assert_false(load_bytes(pickled, (size_t)(to - pickled)));
    assert_contains(error.text, "one list over and over");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_real_snapshot_has_stacks_and_segments),
        cmocka_unit_test(what_was_there_before_the_history_counts),
        cmocka_unit_test(an_expandable_segment_is_undone_by_range),
        cmocka_unit_test(devices_are_merged_by_time),
        cmocka_unit_test(pinned_memory_has_a_history_of_its_own),
        cmocka_unit_test(an_annotation_names_its_block),
        cmocka_unit_test(older_and_thinner_snapshots_are_read),
        cmocka_unit_test(a_wrong_shape_is_refused_with_its_place),
        cmocka_unit_test(a_pickle_that_names_a_class_is_refused),
        cmocka_unit_test(a_damaged_pickle_is_refused),
        cmocka_unit_test(depth_and_repetition_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
