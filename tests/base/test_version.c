#include "support/test.h"

#include "base/util.h"
#include "base/version.h"

static void versions_are_ordered(void **state)
{
    /* Oldest first; those in one row are the same. */
    static const char *const rows[][3] = {
        {"unknown"},
        {"", "0", "0.0.00"},
        {"8.0.alpha2"},
        {"8.0.T3"},
        {"8.0.T13", "8.0.t013"},
        {"8.0.RC1.alpha001"},
        {"8.0.RC1", "8.0rc1", "8.0-rc.1"},
        {"8", "8.0.0", "v8.0"},
        {"9.9"},
        {"12.8", " 12.8\n"},
        {"12.10"},
        {"24.1.rc2"},
        {"24.1.rc2.2"},
        {"24.1.rc10"},
        {"24.1.0.b010"},
        {"24.1.0", "24.1"},
        {"24.1.0.SPC100"},
        {"24.1.0.3"},
        {"24.1.1"},
        {"25.a"},
        {"25.0.RC1", "25.0.rc1"},
        {"25.0.RC1.1"},
        {"25", "25.0.0"},
        {"18446744073709551616"},
        {"18446744073709551617"},
    };
    (void)state;
    for (size_t i = 0; i < 3 * MR_COUNT(rows); i++) {
        for (size_t j = 0; j < 3 * MR_COUNT(rows); j++) {
            const char *left = rows[i / 3][i % 3];
            const char *right = rows[j / 3][j % 3];
            int expected = (i / 3 > j / 3) - (i / 3 < j / 3);
            if (left != NULL && right != NULL && mr_version_compare(left, right) != expected)
                fail_msg("\"%s\" against \"%s\" is not %d", left, right, expected);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(versions_are_ordered)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
