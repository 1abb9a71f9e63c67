/* Arithmetic and compiler hints shared by every layer. */
#ifndef MR_BASE_UTIL_H
#define MR_BASE_UTIL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MR_KIB ((size_t)1 << 10)
#define MR_MIB ((size_t)1 << 20)
#define MR_GIB ((size_t)1 << 30)
#define MR_CACHE_LINE 64
#define MR_MAX_DEVICES 64

#define MR_LIKELY(x) __builtin_expect(!!(x), 1)
#define MR_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define MR_INLINE static inline __attribute__((always_inline))
#define MR_NOINLINE __attribute__((noinline))
#define MR_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MR_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* For fields that readers copy without a lock. Every such load acquires and every such store
 * releases, so a sequence check needs no separate fence. Both are plain moves on x86. */
#define MR_LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define MR_STORE(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELEASE)

static inline size_t mr_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t mr_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline bool mr_is_power_of_two(size_t n)
{
    return n != 0 && (n & (n - 1)) == 0;
}

/* `unit` is a power of two. */
static inline size_t mr_align_down(size_t n, size_t unit)
{
    return n & ~(unit - 1);
}

static inline size_t mr_align_up(size_t n, size_t unit)
{
    return mr_align_down(n + unit - 1, unit);
}

/* Both need n > 0. */
static inline unsigned mr_highest_bit(uint64_t n)
{
    return 63U ^ (unsigned)__builtin_clzll(n);
}

static inline unsigned mr_lowest_bit(uint64_t n)
{
    return (unsigned)__builtin_ctzll(n);
}

#endif
