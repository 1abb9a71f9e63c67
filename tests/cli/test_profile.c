/* The traces of PyTorch's profiler, and files that are no trace at all. */
#include "cli/loading.h"

#include "base/util.h"
#include "trace/input.h"

#include <stdlib.h>

#define PROFILE(events) "{\"traceEvents\": [\n" events "{}]}"
#define EVENT(ts, args)                                                                            \
    "{\"name\": \"[memory]\", \"tid\": 1, \"ts\": " #ts ", \"args\": {" args "}},\n"
#define ON_GPU "\"Device Type\": 1, \"Device Id\": 0, "
#define MEMORY(ts, bytes, address) EVENT(ts, ON_GPU "\"Bytes\": " #bytes ", \"Addr\": " #address)
#define OPERATOR(name, ts, dur)                                                                    \
    "{\"cat\": \"cpu_op\", \"name\": \"" name "\", \"tid\": 1, \"ts\": " #ts ", \"dur\": " #dur    \
    "},\n"

static void the_sample_has_blocks_stacks_reserved_memory_and_a_failure(void **state)
{
    (void)state;
    assert_true(load_path(SAMPLE("profile.json")));
    expect("+4194304/0@0 +6291456/1@0 +2097152/2@0 -4194304/0@0 +64/0@0#1 +18874368/3@0 "
           "-2097152/2@0",
           NULL);
    assert_int_equal(loaded.earlier_count, 2);
    assert_string_equal(name_of(1), "allocated before the profile began");
    assert_true(loaded.places[0].partial && !loaded.places[1].partial);
    assert_int_equal(loaded.places[1].kind, MOOR_HOST);
    assert_int_equal(loaded.times[3], 27750);

    assert_string_equal(name_of(2), "");
    assert_string_equal(stack_of(2), "aten::empty\naten::linear\n"
                                     "forward (torch/nn/modules/linear.py:124)\nstep (train.py:7)");
    assert_string_equal(stack_of(3), "step (train.py:7)");
    assert_string_equal(name_of(4), "autograd::engine::evaluate_function: MmBackward0");

    assert_int_equal(loaded.segment_count, 3);
    assert_int_equal(loaded.segments[1].reserved, 40 * MR_MIB);
    assert_int_equal(loaded.segments[1].before, 5);
    assert_int_equal(loaded.segments[2].reserved, 38 * MR_MIB);
    assert_int_equal(loaded.failure_count, 1);
    assert_string_equal(loaded.strings[loaded.failures[0].stack], "evaluate\nstep (train.py:7)");
    assert_int_equal(loaded.fatal_bytes, 88 * MR_MIB + 64);
}

static void other_spellings_give_the_same_events(void **state)
{
    (void)state;
#define PAIR MEMORY(1700000000000001, 512, 4096) MEMORY(1700000000000001, -512, 4096)
    static const char *const texts[] = {
        "\xef\xbb\xbf\r\n  " PROFILE(PAIR),
        "[{\"ph\": \"M\"}, " PAIR "]",
        "{\"deviceProperties\": [{\"name\": \"[memory]\"}], \"traceEvents\": [" PAIR
        "], \"a\": [{}]}",
        PROFILE(MEMORY(2.002, -5.12e2, 4096.0) MEMORY(2.001, "512", 4096)),
        PROFILE("{\"args\": {" ON_GPU "\"Bytes\": 512, \"Addr\": 4096, \"name\": \"x\", \"y\": "
                "{\"Bytes\": 1}}, \"name\": \"\\u005bmemory]\", \"ts\": 1}," MEMORY(2, -512, 4096)),
        /* What the profiler writes without escaping it. */
        PROFILE(OPERATOR("say \"hi\" to C:\\users\n", 1, nan) "{\"a\": , \"b\": -inf}," PAIR),
    };
    for (size_t i = 0; i < MR_COUNT(texts); i++) {
        load(texts[i]);
        expect("+512/0@0 -512/0@0", NULL);
        assert_false(loaded.places[0].partial);
    }
    static const char narrow[] = PROFILE(PAIR);
    char wide[2 * sizeof narrow] = "\xff\xfe";
    for (size_t i = 0; i < strlen(narrow); i++)
        wide[2 + 2 * i] = narrow[i];
    load_bytes(wide, sizeof wide);
    expect("+512/0@0 -512/0@0", NULL);
}

static void names_stay_text_wherever_a_read_ends(void **state)
{
    (void)state;
    static const char rest[] =
        OPERATOR("\\u00e9\\ud83d\\ude00\\\"\\u001b\\ud800 \\users", 1, 5) MEMORY(2, 512, 4096) "]}";
    static char text[TRACE_CHUNK + sizeof rest];
    for (size_t early = 0; early < sizeof rest; early++) {
        (void)snprintf(text, sizeof text, "%-*s%s", (int)(TRACE_CHUNK - early),
                       "{\"traceEvents\": [", rest);
        load(text);
        expect("+512/0@0", NULL);
        assert_string_equal(name_of(0), "\xc3\xa9\xf0\x9f\x98\x80\"???? \\users");
    }
}

static void a_span_encloses_only_what_lies_within_it(void **state)
{
    (void)state;
    load(PROFILE(OPERATOR("inner", 10, 2) OPERATOR("outer", 10, 10) OPERATOR("next", 20, 5) MEMORY(
        9, 1, 1) MEMORY(11, 1, 2) MEMORY(13, 1, 3) MEMORY(21, 1, 4) MEMORY(26, 1, 5)));
    static const char *const stacks[] = {"", "inner\nouter", "outer", "next", ""};
    for (size_t i = 0; i < MR_COUNT(stacks); i++)
        assert_string_equal(stack_of(i), stacks[i]);
}

static void events_that_miss_the_total_earn_a_warning(void **state)
{
    (void)state;
    load(PROFILE(MEMORY(1, 512, 4096)
                     EVENT(2, ON_GPU "\"Bytes\": 512, \"Addr\": 8192, \"Total Allocated\": 2048")));
    expect("+512/0@0 +512/1@0",
           "line 3: PyTorch counts 2048 bytes here, but the events add up to 1024");
}

static void refusals_name_line_and_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {PROFILE(OPERATOR("aten::mm", 1, 1)), "profile_memory=True"},
        {"{\"deviceProperties\": []}", "has no list \"traceEvents\". Moorage reads"},
        {PROFILE(EVENT(1, ON_GPU "\"Bytes\": 1")), "line 2: a memory event has no \"Addr\""},
        {PROFILE(MEMORY(1, 1.5, 1)), "\"Bytes\" is 1.5, which is no whole number"},
        {PROFILE(MEMORY(1, null, 1)), "\"Bytes\" is null, which is no whole number"},
        {PROFILE(MEMORY(1, 1e19, 1)), "is 1e19, which is out of range"},
        {PROFILE(MEMORY(-1, 1, 1)), "no usable \"ts\""},
        {PROFILE(EVENT(1, "\"Device Type\": 1, \"Device Id\": 64, \"Bytes\": 1, \"Addr\": 1")),
         "\"Device Id\" is 64"},
        {PROFILE(MEMORY(1, 1, 1) "{\"name\": \"[memory]\", \"pid\": 2},"),
         "line 3: it has the memory events of several"},
        {PROFILE(MEMORY(1, 1, 1)) PROFILE(MEMORY(1, 1, 1)), "more follows the end"},
        {PROFILE(MEMORY(1, 1, 1) "}"), "line 3: the JSON is damaged"},
        {PROFILE("[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[["), "deeper than"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        load(cases[i][0]);
        assert_contains(error.text, cases[i][1]);
    }
    static const char whole[] = PROFILE(OPERATOR("a\\u00e9", 1, 1) MEMORY(1, 1, 1));
    for (size_t size = strlen("{\"traceEvents\""); size < strlen(whole); size++) {
        assert_false(load_bytes(whole, size));
        assert_contains(error.text, "the JSON is cut short");
    }
}

static void another_file_is_told_what_it_looks_like_and_what_is_read(void **state)
{
    (void)state;
#define BYTES(text) text, sizeof(text) - 1
    static const struct {
        const char *bytes;
        size_t size;
        const char *look;
    } cases[] = {
        {BYTES("SQLite format 3\0"), "SQLite database"},
        {BYTES("\x10\0\0\0\0\0\0\0{\"weight\": {}}"), "safetensors"},
        {BYTES("\x80\x02}."), "no memory snapshot"},
        {BYTES("\x01\x02\0\x03"), "as binary data does"},
        {BYTES("<!DOCTYPE html>\n<html>\n"), "a web page"},
        {BYTES("[\n [1, 2]\n]\n"), "like JSON, but not"},
        {BYTES("version https://git-lfs.github.com/spec/v1\nsize 5\n"), "git lfs pull"},
        {BYTES("|===|\n| PyTorch CUDA memory summary, device ID 0 |\n"), "memory_summary"},
        {BYTES("[7][14:24][error ] [A][Stream 0x1][Upstream 256B]\n"), "RMM's debug log"},
        {BYTES("```\n" PROFILE("")), "other text before its JSON"},
        {BYTES("Dear reader\n"), "plain text"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        assert_false(load_bytes(cases[i].bytes, cases[i].size));
        assert_contains(error.text, cases[i].look);
        assert_contains(error.text,
                        "snapshots and profiler traces, RMM's logs and minimalloc's CSV");
    }
    static char line[2 * TRACE_MAX_LINE] = "{\"a\": ";
    memset(line + strlen(line), '1', sizeof line - strlen(line));
    assert_false(load_bytes(line, sizeof line));
    assert_contains(error.text, "like JSON, but not like a profiler's trace. Moorage reads");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sample_has_blocks_stacks_reserved_memory_and_a_failure),
        cmocka_unit_test(other_spellings_give_the_same_events),
        cmocka_unit_test(names_stay_text_wherever_a_read_ends),
        cmocka_unit_test(a_span_encloses_only_what_lies_within_it),
        cmocka_unit_test(events_that_miss_the_total_earn_a_warning),
        cmocka_unit_test(refusals_name_line_and_cause),
        cmocka_unit_test(another_file_is_told_what_it_looks_like_and_what_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
