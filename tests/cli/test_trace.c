#include "cli/loading.h"

#include "base/util.h"
#include "trace/text.h"

#include <iconv.h>
#include <stdlib.h>
#include <zlib.h>

#define ROW_A "7,t,allocate,0xa0,1048576,0x0\n"
#define ROW_B "7,t,allocate,0xb0,3000,0x55aa10\n"
#define ROW_C "7,t,free,0xa0,1048576,0x0\n"
#define PLAIN HEADER ROW_A ROW_B ROW_C

static const char plain_events[] = "+1048576/0@0 +3000/1@1 -1048576/0@0";

static void messy_files_read_like_the_clean_one(void **state)
{
    (void)state;
#define FIVE "+1048576/0@0 +3000/1@1 -1048576/0@0 +2097152/0@0 -3000/1@1"
#define SIX FIVE " -2097152/0@0"
    static const char *const cases[][3] = {
        {MESSY("clean.csv"), SIX, NULL},
        {MESSY("failure_rows.csv"), SIX, NULL},
        {MESSY("no_thread_column.csv"), SIX, NULL},
        {MESSY("spreadsheet.csv"), SIX, NULL},
        {MESSY("utf16_tabs.txt"), SIX, NULL},
        {MESSY("started_late.csv"), SIX, "line 2: left out a free of 0x7e0000000000"},
        {MESSY("cut_tail.csv"), FIVE, "line 7: left out the last line"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        assert_true(load_path(cases[i][0]));
        expect(cases[i][1], cases[i][2]);
        assert_int_equal(loaded.peak_live_bytes, 2100152);
        assert_int_equal(loaded.slot_count, 2);
        assert_int_equal(loaded.stream_count, 2);
    }
}

static void other_spellings_give_the_same_events(void **state)
{
    (void)state;
    static const char *const cases[] = {
        PLAIN,
        HEADER ROW_A ROW_B "7,t,free,0xa0,1048576,0x0",
        "sep=,\n\"a title, with \"\"quotes\n\n" HEADER "\n,,,,,\n" ROW_A "# a note, \"too\n" ROW_B
        "  \n" ROW_C,
        "# " PLAIN,
        "stream|SIZE|pointer|Action\r0|1048576|0XA0|ALLOCATE\r55AA10|3000|b0|Allocate\r0x1|1048576|"
        "0x00a0|Free\r",
        "\"Action\", \"Pointer\", \"Size\", \"Stream\", Note\n"
        "\"allocate\" , 0xa0 , \"1,048,576\", 0, \"two\nlines, \"\"quoted\"\"\"\n"
        "allocate,0xb0,\"3,000\",0x55aa10,,,\n"
        "free,0xa0,,(nil)\n"
        ",,,,the end\n",
        "Action;Pointer;Size;Stream\nallocate;0xa0;1.048.576;0\nallocate;0xb0;3\xc2\xa0"
        "000,00;0x55aa10\nfree\xc2\xa0;0xa0;1048576.0;0\n",
        "Action;Pointer;Size;Stream\nallocate;0xa0;1\u2019048\u2019576;0\nallocate;0xb0;3000;"
        "0x55aa10\n"
        "free;0xa0;1048576;0\n",
        HEADER "7,t,allocate,0xa0,1.048576E+06,0E+00\n7,t,allocate,0xb0,3.0000e3,5.61e+02\n"
               "7,t,free,0xa0,\"10485760,0E-1\",0.00E+00\n",
        "Action,Pointer,Size,Stream\nallocate,1.60E+02,1048576,0\nallocate,176,3000,5\n"
        "free,160,1048576,0\n",
        "The action pointer size log\n" PLAIN,
        "  Action   Pointer  Size     Stream \nallocate 0xa0     1048576  0x0  \n"
        "\"allocate failure\"  (nil) 5 0\n\n allocate 0xb0 3000 0x55aa10\nfree 0xa0 1048576 "
        "\"0\"\n",
        "'Action','Pointer','Size','Stream','Note'\n'allocate','0xa0','1,048,576','0','it''s'\n"
        "'allocate','0xb0',3000,'0x55aa10',\"\n'free','0xa0','1048576','0',''\n",
        "Action,Pointer,Size,Stream,Note\nallocate,0xa0,1048576,0,'tis\n"
        "allocate,0xb0,3000,0x55aa10,ours'\nfree,0xa0,1048576,0\n",
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        load(cases[i]);
        expect(plain_events, NULL);
    }
}

static char *encoded;

/* Returns the size. */
static size_t encode(const char *text, const char *encoding)
{
    size_t left = strlen(text);
    size_t room = 4 * left;
    char *out = encoded = realloc(encoded, room);
    iconv_t encoder = iconv_open(encoding, "UTF-8");
    assert_int_equal(iconv(encoder, (char **)&text, &left, &out, &room), 0);
    assert_int_equal(iconv_close(encoder), 0);
    return (size_t)(out - encoded);
}

#define MARK "\xef\xbb\xbf"
#define SMILE "\xf0\x9f\x98\x80"

static void wide_text_needs_its_byte_order_mark(void **state)
{
    (void)state;
    static const char *const encodings[] = {"UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"};
    for (size_t i = 0; i < MR_COUNT(encodings); i++) {
        size_t size = encode(MARK PLAIN, encodings[i]);
        load_bytes(encoded, size);
        expect(plain_events, NULL);
        size = encode(MARK PLAIN "7,t,free", encodings[i]);
        load_bytes(encoded, size - 1);
        expect(plain_events, "line 5: left out the last line");
        size = encode(PLAIN, encodings[i]);
        assert_false(load_bytes(encoded, size));
        assert_contains(error.text, "UTF-16 or UTF-32 with a byte-order mark");
    }
    size_t size = encode(MARK HEADER ROW_A SMILE ROW_B, "UTF-16LE");
    encoded[2 * sizeof(HEADER ROW_A) + 3] = 0;
    assert_false(load_bytes(encoded, size));
    assert_contains(error.text, "line 3: it is not the UTF-16 that the file's byte-order mark");
}

/* With names of an odd length, some character lies across the boundary of a read. */
static void characters_of_two_units_stay_whole(void **state)
{
    (void)state;
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    (void)fputs(MARK "id,lower,upper,size\n", out);
    for (size_t i = 0; i < 40000; i++)
        (void)fputs(SMILE SMILE SMILE ",0,1,1\n", out);
    assert_int_equal(fclose(out), 0);
    size = encode(text, "UTF-16LE");
    free(text);
    assert_true(load_bytes(encoded, size));
    assert_int_equal(loaded.string_count, 2);
    assert_string_equal(name_of(39999), SMILE SMILE SMILE);
}

static void default_streams_are_told_apart(void **state)
{
    (void)state;
    load(HEADER "7,t,allocate,0x10,1,0x1\n7,t,allocate,0x20,2,0x2\n8,t,allocate,0x30,3,0x2\n"
                "8,t,allocate,0x40,4,0x7\n7,t,free,0x30,3,0x2\n8,t,free,0x10,1,0\n");
    expect("+1/0@0 +2/1@1 +3/2@2 +4/3@3 -3/2@1 -1/0@0", NULL);
    assert_int_equal(loaded.stream_count, 4);
}

static void an_empty_block_does_not_end_one_at_its_address(void **state)
{
    (void)state;
    load(HEADER ROW_A "7,t,allocate,0xa0,0,0\n7,t,free,0xa0,0,0\n" ROW_B ROW_C);
    expect(plain_events, NULL);
}

static void every_repair_earns_a_warning(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {HEADER ROW_B "7,t,allocate,0xb0,5,0\n", "+3000/0@1 -3000/0@1 +5/0@0",
         "line 3: 0xb0 is allocated again"},
        {PLAIN ROW_C ROW_C ROW_C, plain_events, "(and 2 more like it)"},
        {HEADER ROW_A ROW_B "7,t,free,0xa0,0,0\n", plain_events, "line 4: 0xa0 is freed as 0"},
        {PLAIN "7,t,allocate,(nil),64,0\n", plain_events, "line 5: left out an allocation"},
        {HEADER ROW_A "\xef\xbb\xbf" HEADER ROW_B ROW_C, plain_events, "line 3: the header comes"},
        {"Action,Pointer,Size\nallocate,0x10,1\n", "+1/0@0", "no Stream column"},
        {"Action,Pointer,Size,Stream\nallocate,0x10,1,0x2\n", "+1/0@1", "no Thread column"},
        {"Action,Pointer,Stream,Size\nallocate,0x10,0,10", "+10/0@0", "its Size may be cut"},
        {PLAIN "7,t,\"fr", plain_events, "line 5: left out the last line"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        load(cases[i][0]);
        expect(cases[i][1], cases[i][2]);
    }
}

static void a_cut_anywhere_in_the_last_line_is_noticed(void **state)
{
    (void)state;
    static const char text[] = PLAIN "7,t,free,0xb0,3000,0x55aa10";
    for (size_t size = sizeof PLAIN; size < sizeof text - 1; size++) {
        assert_true(load_bytes(text, size));
        assert_int_equal(loaded.warning_count, 1);
        assert_contains(loaded.warnings[0].text, "line 5: ");
    }
}

static void refusals_name_line_and_cause(void **state)
{
    (void)state;
#define SIZED(size) HEADER "7,t,allocate,0x10," size ",0\n"
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {HEADER, "it holds no allocation"},
        {"name,age\nAda,36\n", "it looks like a table with other columns"},
        {"{\"segments\": []}", "its one line is no header"},
        {"Action Pointer Size Stream\nallocate 0x10   7\n", "line 2: it has 3 of the header's 4"},
        {"Action Pointer Size Stream\nallocate 0x10 3 000 0\n", "line 2: it has 5 fields"},
        {ROW_A HEADER ROW_B, "line 1: an event comes before any header"},
        {"Thread,Action,Pointer,Stream\n", "line 1: the header has no column named Size"},
        {"Action,Pointer,Size,size\n", "line 1: the header has two columns for Size"},
        {PLAIN "Size,Pointer,Action\n", "line 5: a second header has other columns"},
        {PLAIN "7,t,resize,0xb0,1,0\n", "line 5: Action \"resize\""},
        {PLAIN "7,t,\033[2J,0xb0,1,0\n", "Action \"?[2J\""},
        {PLAIN "7,t,\xc2\x9b\xc3\xa9\xe5,0xb0,1,0\n", "Action \"??\xc3\xa9?\""},
        {PLAIN "#N/A,t,free,0xb0,3000,0\n", "line 5: it starts with #"},
        {HEADER "7,t,allocate,0x10\n" ROW_A, "line 2: Size is empty"},
        {HEADER "7,t,allocate,0x10,1\n" ROW_A, "line 2: Stream is empty"},
        {HEADER "7,t,allocate,1.4E+14,1,0\n", "line 2: Pointer \"1.4E+14\" has an exponent"},
        {HEADER "7,t,allocate,0x10000000000000000,1,0\n", "does not fit in 64 bits"},
        {HEADER "7,0.385,allocate,160,#N/A,0\n", "line 2: Size \"#N/A\""},
        {HEADER "7,09:15:02.1,allocate,[warn] a, b, c\n", "line 2: Pointer \"[warn] a\""},
        {HEADER "main,t,allocate,0x10,1,0x2\n", "line 2: Thread \"main\""},
        {HEADER "7,\"t,allocate,0x10,1,0\n" ROW_A, "line 2: a quote is opened and never closed"},
        {PLAIN "7,t,allocate,0x10,-1,0", "line 5: Size \"-1\" is negative"},
        {SIZED("\"1\"0"), "line 2: a field goes on after its closing quote"},
        {SIZED("1,048,576"), "line 2: it has 8 fields, but the header has 6"},
        {SIZED("3.000"), "could be thousands or a fraction"},
        {SIZED("3.00E+03"), "has probably rounded it"},
        {SIZED("1.234567890123450E+15"), "has probably rounded it"},
        {SIZED("1E+99999999999999999999"), "has probably rounded it"},
        {SIZED("1.25E+01"), "not a whole number"},
        {SIZED("1E-9"), "not a whole number"},
        {SIZED("0E+"), "not a whole number"},
        {SIZED("1.5"), "not a whole number"},
        {SIZED("1.05"), "not a whole number"},
        {SIZED("4 KiB"), "not a whole number"},
        {SIZED("0x100"), "not a whole number"},
        {SIZED("18446744073709551616"), "does not fit in 64 bits"},
        {SIZED("18446744073709551615") ROW_A, "line 3: the live blocks add up"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        load(cases[i][0]);
        assert_contains(error.text, cases[i][1]);
    }
    assert_false(load_path(MESSY("refuse_negative_size.csv")));
    assert_contains(error.text, "refuse_negative_size.csv: line 3: Size \"-3000\" is negative");
    assert_false(load_path(MESSY("refuse_rounded_size.csv")));
    assert_contains(error.text, "line 5: Size \"2.1E+06\" has an exponent");
    assert_false(load_path(MESSY("absent.csv")));
    assert_contains(error.text, "absent.csv: cannot open it");
    assert_false(load_path(MESSY("")));
    assert_contains(error.text, "cannot read it");
    assert_false(load_bytes(PLAIN, sizeof PLAIN));
    assert_contains(error.text, "line 5: it holds a zero byte");
}

static void other_output_between_the_rows_is_left_out(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "[3482][14:24:54:628665][error ] [A][Stream 0x1][Upstream 4096B][FAILURE no room, 4, 5]",
        "24/03/01 09:15:02 INFO Executor: Finished task 3.0 in stage 1.0 (TID 7), 2 bytes sent",
        "14:24:54.629593,DEALLOC,128636161197632,128636161197632,-2,UNKNOWN,,",
        "time,op,current thread,op thread,op task,from state,to state,notes",
        "{\"level\": \"info\", \"text\": \"will allocate, then free 0x7f00\"}",
        "\"GET /metrics\" 200",
        "\"a quote that is never closed",
        "  File \"job.py\", line 3, in <module>",
        "\033[32mdone\033[0m \xff",
        "1,0.5,0.25,3,4,5",
        "time,thread,size",
        "gpu,0,free,1024,MiB,ok",
        "0,gpu,free,1024,MiB,ok",
        "gpu,0,free,1024",
        "gpu,0,allocate,1024,2048,0",
    };
    char text[512];
    for (size_t i = 0; i < MR_COUNT(lines); i++) {
        (void)snprintf(text, sizeof text,
                       "%s\n" HEADER "7,t,allocate,0x10,5,0\n%s\n7,t,free,0x10,5,0\n%s\n", lines[i],
                       lines[i], lines[i]);
        load(text);
        expect("+5/0@0 -5/0@0", "line 4: left out \"");
        assert_contains(loaded.warnings[0].text, "(and 1 more like it)");
        assert_false(loaded.places[0].partial);
    }
    load(HEADER "\r 50%|##  | 1/2 [00:01<00:01, 1.0it/s, loss=3]7,t,allocate,0x10,5,0\n");
    expect("+5/0@0", NULL);
}

#define BAR "\r 10%| | 1/10 [00:01<00:09, 1.0it/s, size, loss=3]"
#define OWN_STREAM_ROW "71,09:15:02.000137,allocate,0x10,5,0x2"

static void output_with_no_line_end_changes_nothing(void **state)
{
    (void)state;
    static const char *const outputs[] = {
        BAR,       BAR "  ",     BAR "\n\033[A",        "Loading... ",
        "\"a\" b", "loss: 0.25", "gpu,0,free,1,MiB,ok", "1,0.5,0.25,3,4,5",
    };
    char text[512];
    for (size_t i = 0; i < MR_COUNT(outputs); i++) {
        /* Only a bar shows where it ends and a thread's number begins. */
        (void)snprintf(text, sizeof text,
                       "%s" HEADER "%s" OWN_STREAM_ROW "\n71,t,free,0x10,5,0x2\n%s", outputs[i],
                       i < 2 ? outputs[i] : "", outputs[i]);
        assert_true(load(text));
        expect("+5/0@1 -5/0@1", "is no row of the log");
        assert_false(loaded.places[0].partial);
    }
    load(HEADER ROW_A BAR HEADER ROW_B ROW_C);
    expect(plain_events, "the header comes again");
    load(HEADER ROW_A ROW_B BAR "7,t,free,0xa0,1048576,0x0");
    expect(plain_events, NULL);
    load("n," HEADER "0," ROW_A "1," ROW_B "2," ROW_C);
    expect(plain_events, NULL);
    assert_false(load("7,t,allocate,0x10,5,0" HEADER ROW_A));
    assert_false(load("1,2,3,4\n" BAR ROW_A HEADER ROW_B));
    assert_contains(error.text, "line 3: an event comes before any header");
}

static void a_cut_row_is_told_from_a_last_progress_bar(void **state)
{
    (void)state;
    char text[256];
    for (int cut = 1; cut <= (int)strlen(OWN_STREAM_ROW) - 4; cut++) {
        /* After a bar, a row shows from the first colon of its time. */
        for (int bar = 0; bar <= (cut >= 6); bar++) {
            (void)snprintf(text, sizeof text, PLAIN "%s%.*s", bar ? BAR : "", cut, OWN_STREAM_ROW);
            load(text);
            expect(plain_events, "left out the last line, which is cut short");
            assert_true(loaded.places[0].partial);
        }
    }
}

static void a_row_that_other_output_has_torn_is_never_lost_silently(void **state)
{
    (void)state;
    static const char row[] = "7,09:15:02.000137,allocate,0x7f00,4096,0";
    char text[256];
    for (int cut = 0; cut <= (int)strlen(row); cut++) {
        (void)snprintf(text, sizeof text,
                       HEADER "%.*s[warn] low, very low\n%s\n7,t,free,0x7f00,4096,0\n", cut, row,
                       row + cut);
        if (load(text))
            expect("+4096/0@0 -4096/0@0", "is no row of the log");
        else
            assert_contains(error.text, ": line ");
    }
}

static void overlong_input_is_refused(void **state)
{
    (void)state;
    static char text[3 * TRACE_MAX_LINE];
    memset(text, 'x', sizeof text);
    memcpy(text, HEADER, sizeof HEADER - 1);
    assert_false(load_bytes(text, sizeof text));
    assert_contains(error.text, "line 2: it is longer than the limit");

    *stpcpy(text + sizeof HEADER - 1, "\"free,0x1") = 'x';
    for (size_t i = 100; i < sizeof text; i += 100)
        text[i] = '\n';
    assert_false(load_bytes(text, sizeof text));
    assert_contains(error.text, "line 2: a quote is opened");

    memset(mempcpy(text + sizeof HEADER - 1, "free,0x1", 8), ',', 1010);
    assert_false(load_bytes(text, sizeof text));
    assert_contains(error.text, "line 2: it has more than the limit of 256 fields");

    memset(text + sizeof HEADER - 1, '\n', sizeof text - sizeof HEADER);
    assert_false(load_bytes(text, sizeof text));
    assert_contains(error.text, "lines in a row hold no event");
}

static size_t pack(const char *text, unsigned char *out, size_t room)
{
    z_stream stream = {.next_in = (Bytef *)text,
                       .avail_in = (uInt)strlen(text),
                       .next_out = out,
                       .avail_out = (uInt)room};
    assert_int_equal(deflateInit2(&stream, 6, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY),
                     Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    assert_int_equal(deflateEnd(&stream), Z_OK);
    return stream.total_out;
}

static void gzip_members_are_joined(void **state)
{
    (void)state;
    unsigned char packed[512] = {0};
    size_t first = pack(HEADER ROW_A, packed, sizeof packed);
    size_t size = first + pack(ROW_B ROW_C, packed + first, sizeof packed - first);
    load_bytes(packed, size);
    expect(plain_events, NULL);
    load_bytes(packed, sizeof packed);
    expect(plain_events, NULL);
    packed[first] ^= 1;
    assert_false(load_bytes(packed, size));
    assert_contains(error.text, "the gzip data is corrupt");
}

static void damaged_gzip_is_never_misread(void **state)
{
    (void)state;
    unsigned char packed[512];
    size_t size = pack(PLAIN, packed, sizeof packed);
    for (size_t cut = 2; cut < size; cut++) {
        assert_false(load_bytes(packed, cut));
        assert_contains(error.text, "the gzip data is cut short");
    }
    for (size_t bit = 0; bit < 8 * size; bit++) {
        packed[bit / 8] ^= 1U << bit % 8;
        /* Some bits, such as the time stamp's, bear on nothing. */
        if (load_bytes(packed, size))
            expect(plain_events, NULL);
        packed[bit / 8] ^= 1U << bit % 8;
    }
}

static void mangled_text_is_refused_or_consistent(void **state)
{
    (void)state;
    static const char alphabet[] = "0123abx,,;\"\"\r\n\n #.-\xc2\xa0\xff";
    uint64_t seed = 1;
    size_t accepted = 0;
    for (size_t round = 0; round < 1000; round++) {
        char text[] = PLAIN ROW_A ROW_B ROW_C;
        for (size_t edits = 1 + test_below(&seed, 3); edits != 0; edits--) {
            size_t at = test_below(&seed, sizeof text);
            text[at] = alphabet[test_below(&seed, sizeof alphabet)];
        }
        if (load_bytes(text, sizeof text - 1 - test_below(&seed, 30))) {
            accepted++;
        } else {
            assert_string_not_equal(error.text, "");
        }
    }
    assert_in_range(accepted, 100, 900);
}

/* Rows of changing length put a CR LF across the boundary of a read sooner or later. */
static void line_numbers_hold_in_a_long_file(void **state)
{
    (void)state;
    char *text;
    size_t size;
    uint64_t seed = 2;
    FILE *out = open_memstream(&text, &size);
    (void)fputs("Action,Pointer,Size\r\n", out);
    for (size_t i = 0; i < 400000; i++)
        (void)fputs(test_below(&seed, 2) != 0 ? "\r\n" : ",\r\n", out);
    (void)fputs("free,here,1\r\n", out);
    assert_int_equal(fclose(out), 0);
    assert_false(load_bytes(text, size));
    free(text);
    assert_contains(error.text, "line 400002: Pointer");
}

static void bundled_traces_match_their_readme(void **state)
{
    (void)state;
    static const struct {
        const char *path;
        size_t events;
        uint32_t streams;
        uint64_t peak;
    } cases[] = {
        {BUNDLED("gpt2_train"), 51541, 1, 34896147944},
        {BUNDLED("llama_lora"), 71188, 1, 14800409288},
        {BUNDLED("llama_generate"), 143719, 1, 6519267584},
        {BUNDLED("mixtral_train"), 82480, 1, 18753953544},
        {BUNDLED("resnet_train"), 15093, 1, 10347296624},
        {BUNDLED("bert_two_streams"), 30154, 3, 4917165296},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        assert_true(load_path(cases[i].path));
        assert_int_equal(loaded.event_count, cases[i].events);
        assert_int_equal(loaded.stream_count, cases[i].streams);
        assert_int_equal(loaded.peak_live_bytes, cases[i].peak);
        assert_int_equal(loaded.warning_count, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messy_files_read_like_the_clean_one),
        cmocka_unit_test(other_spellings_give_the_same_events),
        cmocka_unit_test(wide_text_needs_its_byte_order_mark),
        cmocka_unit_test(characters_of_two_units_stay_whole),
        cmocka_unit_test(default_streams_are_told_apart),
        cmocka_unit_test(an_empty_block_does_not_end_one_at_its_address),
        cmocka_unit_test(every_repair_earns_a_warning),
        cmocka_unit_test(a_cut_anywhere_in_the_last_line_is_noticed),
        cmocka_unit_test(refusals_name_line_and_cause),
        cmocka_unit_test(other_output_between_the_rows_is_left_out),
        cmocka_unit_test(output_with_no_line_end_changes_nothing),
        cmocka_unit_test(a_cut_row_is_told_from_a_last_progress_bar),
        cmocka_unit_test(a_row_that_other_output_has_torn_is_never_lost_silently),
        cmocka_unit_test(overlong_input_is_refused),
        cmocka_unit_test(gzip_members_are_joined),
        cmocka_unit_test(damaged_gzip_is_never_misread),
        cmocka_unit_test(mangled_text_is_refused_or_consistent),
        cmocka_unit_test(line_numbers_hold_in_a_long_file),
        cmocka_unit_test(bundled_traces_match_their_readme),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
