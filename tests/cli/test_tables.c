/* The table formats beside today's RMM log, and what a table gives beyond its events. */
#include "cli/loading.h"

#include "base/util.h"

#define MS UINT64_C(1000000)
#define EARLY "Event Type,Device ID,Address,Stream,Size (bytes),Start,Location\n"
#define BUFFERS "id,lower,upper,size\n"

static void the_early_rmm_log_has_devices_times_and_places_in_code(void **state)
{
    (void)state;
    load_path(SAMPLE("early_rmm.csv"));
    expect("+1048576/0@0 +3000/1@1#1 -1048576/0@0 -3000/1@1#1 +5000/1@1#1 -5000/1@1#1", NULL);
    assert_int_equal(loaded.origin, TRACE_FROM_RMM);
    assert_int_equal(loaded.places[1].device, 1);
    assert_int_equal(loaded.places[1].peak_live_bytes, 5000);
    assert_int_equal(loaded.streams[1].device, 1);
    assert_int_equal(loaded.times[1], 250 * MS);
    assert_int_equal(loaded.blocks[1].address, 0x7e0000000000);
    assert_string_equal(stack_of(0), "/src/join.cu:40");
    assert_string_equal(stack_of(1), "");

    load(EARLY "Alloc,0,0x10,0,1,0,a\nRealloc,0,0x20,0,2,0,a\n");
    expect("+1/0@0 +2/1@0", "line 3: a Realloc does not say");
    load("event_type;address;size.bytes;stream;device_id\nALLOC;0x10;1;0;0\n");
    expect("+1/0@0", NULL);
}

static void buffers_are_put_in_order_with_frees_first(void **state)
{
    (void)state;
    load_path(SAMPLE("minimalloc.csv"));
    expect("+1048576/0@0 +2500/1@0 -1048576/0@0 +4096/0@0 -4096/0@0 +77/0@0 -2500/1@0 -77/0@0",
           NULL);
    assert_int_equal(loaded.origin, TRACE_FROM_MINIMALLOC);
    assert_null(loaded.times);
    assert_string_equal(name_of(2), "logits");
}

static void an_end_column_includes_its_step(void **state)
{
    (void)state;
    load("buffer_id,start,end,size,offset\na,-2,3,1,64\nb,3,3,2,0\nc,4,4,4,64\n");
    expect("+1/0@0 +2/1@0 -1/0@0 -2/1@0 +4/1@0 -4/1@0", NULL);
    assert_int_equal(loaded.blocks[0].address, 64);
}

static void what_a_replay_cannot_follow_earns_a_warning(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {BUFFERS "a,0,5,1\nb,2,2,9\n", "line 3: left out a buffer"},
        {"id,lower,upper,size,gaps\na,0,5,1,2-3\n", "line 2: the buffer has gaps"},
        {BUFFERS "a,0,5,1", "its size may be cut short"},
        {BUFFERS "a,0,5,1\nb,0,", "line 3: left out the last line"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        load(cases[i][0]);
        expect("+1/0@0 -1/0@0", cases[i][1]);
    }
}

static void a_row_of_totals_is_no_buffer(void **state)
{
    (void)state;
    load("```csv\n" BUFFERS "0,0,5,1\n1,2,7,2\nSumme,2,12,3\n```\n");
    expect("+1/0@0 +2/1@0 -1/0@0 -2/1@0", "line 5: the row holds the totals");
    load(BUFFERS "0,0,5,1\n1,2,7,2\n2,2,12,3\n");
    expect_warning("read as a buffer all the same");
    assert_int_equal(loaded.peak_live_bytes, 6);
}

static void refusals_name_line_and_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {BUFFERS "a,5,4,1\n", "line 2: upper \"4\" comes before"},
        {BUFFERS "a,0,1.5,1\n", "line 2: upper \"1.5\" is not a whole number"},
        {BUFFERS "a,0,9223372036854775807,1\n", "does not fit in 63 bits"},
        {BUFFERS "a,0,1,-4\n", "line 2: size \"-4\" is negative"},
        {"id,lower,size\n", "line 1: the header has no column named upper"},
        {"id,lower,upper,end,size\n", "line 1: the header has two columns for upper"},
        {"a,0,1,4\n" BUFFERS "b,0,1,4\n", "line 1: an event comes before any header"},
        {EARLY "Alloc,64,0x10,0,1,0,a\n", "line 2: Device ID \"64\" is past the limit"},
        {EARLY "Grow,0,0x10,0,1,0,a\n", "line 2: Event Type \"Grow\""},
        {HEADER "1,t,allocate,0x10,1,0\n" BUFFERS, "line 3: Action \"upper\""},
        {"PK\3\4rest", "it is a zip archive"},
        {"\x28\xb5\x2f\xfd", "zstd -dc"},
        {"BZh11AY&SY", "bzip2 -dc"},
        {"\x04\x22\x4d\x18", "lz4 -dc"},
        {"7z\xbc\xaf\x27\x1c", "a 7z archive"},
        {"Rar!\x1a\x07", "a RAR archive"},
        {"(dp0\nVsegments", "protocol 0"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        load(cases[i][0]);
        assert_contains(error.text, cases[i][1]);
    }
}

static void rmm_times_run_on_past_midnight_and_never_fall(void **state)
{
    (void)state;
    load(HEADER "1,23:59:59.900000,allocate,0x10,1,0\n1,00:00:00:100000,allocate,0x20,1,0\n"
                "2,23:59:59.990000,allocate,0x30,1,0\n1,t,allocate failure,(nil),77,0\n"
                "1,0:00:01.1,allocate,0x40,1,0\n");
    static const uint64_t times[] = {0, 200 * MS, 200 * MS, 1200 * MS};
    assert_non_null(loaded.times);
    assert_memory_equal(loaded.times, times, sizeof times);
    assert_int_equal(loaded.failure_count, 1);
    assert_int_equal(loaded.failures[0].size, 77);
    assert_int_equal(loaded.failures[0].before, 3);

    load(HEADER "1,10:00:00.1,allocate,0x10,1,0\n1,15:02.0,allocate,0x20,1,0\n");
    expect("+1/0@0 +1/1@0", NULL);
    assert_null(loaded.times);
}

static void names_are_kept_once_as_clean_utf8(void **state)
{
    (void)state;
    load(BUFFERS
         "gr\xc3\xb6\xc3\x9f\xf0\x9f\x98\x80,0,1,1\n\033[2J\xc2\x9b\xf6\xed\xa0\x80\xc3,1,2,1\n"
         "gr\xc3\xb6\xc3\x9f\xf0\x9f\x98\x80,2,3,1\n");
    assert_string_equal(name_of(0), "gr\xc3\xb6\xc3\x9f\xf0\x9f\x98\x80");
    assert_string_equal(name_of(1), "?[2J???????");
    assert_int_equal(loaded.blocks[2].name, loaded.blocks[0].name);
    assert_int_equal(loaded.string_count, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_early_rmm_log_has_devices_times_and_places_in_code),
        cmocka_unit_test(buffers_are_put_in_order_with_frees_first),
        cmocka_unit_test(an_end_column_includes_its_step),
        cmocka_unit_test(what_a_replay_cannot_follow_earns_a_warning),
        cmocka_unit_test(a_row_of_totals_is_no_buffer),
        cmocka_unit_test(refusals_name_line_and_cause),
        cmocka_unit_test(rmm_times_run_on_past_midnight_and_never_fall),
        cmocka_unit_test(names_are_kept_once_as_clean_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
