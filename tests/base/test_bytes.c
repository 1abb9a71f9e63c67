#include "support/test.h"

#include "base/bytes.h"
#include "base/util.h"

static void sizes_are_read_with_their_units(void **state)
{
    static const struct {
        const char *text;
        size_t bytes;
    } cases[] = {
        {"0", 0},
        {"4096", 4096},
        {"010", 10},
        {"7B", 7},
        {"1k", 1024},
        {"1KiB", 1024},
        {"1kB", 1000},
        {"64 MB", 64000000},
        {"64 mib", 64 * MR_MIB},
        {"2g", 2 * MR_GIB},
        {"1.5GiB", 1536 * MR_MIB},
        {"0.001GB", 1000000},
        {"3T", 3072 * MR_GIB},
        {"2TB", 2000000000000},
        {"0.9999999999999999999999TB", 999999900000},
        {"16777215.5T", SIZE_MAX - 512 * MR_GIB + 1},
        {"18446744073709551615", SIZE_MAX},
    };
    (void)state;
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        size_t bytes = 1;
        if (!mr_bytes_parse(cases[i].text, &bytes) || bytes != cases[i].bytes)
            fail_msg("\"%s\" gave %zu, not %zu", cases[i].text, bytes, cases[i].bytes);
    }
}

static void anything_else_is_refused_and_writes_nothing(void **state)
{
    static const char *const cases[] = {
        "",          " ",
        "GiB",       "-1",
        "+1",        " 1",
        "0x10",      "1e9",
        "1.5",       "1.5B",
        "1.G",       ".5G",
        "1,5G",      "1.2.3G",
        "1Gi",       "1GiBs",
        "1G 2",      "1P",
        "1iB",       "1\xff",
        "50%",       "18446744073709551616",
        "16777216T", "18446744.9TB",
    };
    (void)state;
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        size_t bytes = 77;
        if (mr_bytes_parse(cases[i], &bytes) || bytes != 77)
            fail_msg("\"%s\" gave %zu", cases[i], bytes);
    }
}

static void sizes_are_written_in_binary_units(void **state)
{
    (void)state;
    assert_string_equal(MR_BYTES(0), "0 B");
    assert_string_equal(MR_BYTES(1023), "1023 B");
    assert_string_equal(MR_BYTES(1024), "1.00 KiB");
    assert_string_equal(MR_BYTES(MR_MIB), "1.00 MiB");
    assert_string_equal(MR_BYTES(1536 * MR_MIB), "1.50 GiB");
    assert_string_equal(MR_BYTES(SIZE_MAX), "16.00 EiB");
}

static void what_is_written_reads_back_within_its_precision(void **state)
{
    uint64_t seed = 1;
    (void)state;
    for (int i = 0; i < 10000; i++) {
        size_t bytes = test_random(&seed) >> (14 + test_below(&seed, 50));
        size_t back = 0;
        assert_true(mr_bytes_parse(MR_BYTES(bytes), &back));
        assert_in_range(back, bytes - bytes / 128, bytes + bytes / 128);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_with_their_units),
        cmocka_unit_test(anything_else_is_refused_and_writes_nothing),
        cmocka_unit_test(sizes_are_written_in_binary_units),
        cmocka_unit_test(what_is_written_reads_back_within_its_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
