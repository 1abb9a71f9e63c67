/* How the examples give up, and the bytes that they check. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <moorage/moorage.h>

#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

static inline void require(int holds, const char *problem)
{
    if (!holds)
        errx(EXIT_FAILURE, "%s", problem);
}

static inline void check(moor_status status)
{
    require(status == MOOR_OK, moor_error_message());
}

static inline void *checked_calloc(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    require(memory != NULL, "out of memory");
    return memory;
}

static inline uint64_t scramble(uint64_t number)
{
    number = (number + 1) * 0x9e3779b97f4a7c15U;
    return (number ^ number >> 29) * 0xbf58476d1ce4e5b9U;
}

/* No two words are alike, within a pattern or across seeds. `size` is a multiple of 8. */
static inline void write_pattern(void *memory, size_t size, uint64_t seed)
{
    uint64_t *words = memory;
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = scramble(seed << 40 | i);
}

static inline int has_pattern(const void *memory, size_t size, uint64_t seed)
{
    const uint64_t *words = memory;
    for (size_t i = 0; i < size / sizeof *words; i++) {
        if (words[i] != scramble(seed << 40 | i))
            return 0;
    }
    return 1;
}

#endif
