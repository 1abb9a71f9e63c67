/* cmocka, with what every test needs beside it. */
#ifndef TESTS_SUPPORT_TEST_H
#define TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <moorage/moorage.h>

#define assert_status(call, expected)                                                              \
    do {                                                                                           \
        moor_status got_ = (call);                                                                 \
        if (got_ != (expected))                                                                    \
            fail_msg("%s gave %s, not %s: %s", #call, moor_status_name(got_),                      \
                     moor_status_name(expected), moor_error_message());                            \
    } while (0)

#define assert_ok(call) assert_status(call, MOOR_OK)

#define skip_unless(condition)                                                                     \
    do {                                                                                           \
        if (!(condition))                                                                          \
            skip();                                                                                \
    } while (0)

/* A seeded generator (splitmix64): the same numbers on every machine. */
static inline uint64_t test_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

static inline size_t test_below(uint64_t *state, size_t bound)
{
    return test_random(state) % bound;
}

#endif
