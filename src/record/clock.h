/* The times of a recording, in nanoseconds since it began.
 *
 * The exact time orders the records of different threads, and is most of what one costs. Where the
 * kernel itself keeps time by the processor's counter, and so vouches that all cores agree on it,
 * reading that directly saves a fifth. */
#ifndef MR_RECORD_CLOCK_H
#define MR_RECORD_CLOCK_H

#include "base/util.h"

#include <time.h>

typedef struct mr_record_clock {
    uint64_t zero;  /* on the kernel's clock */
    uint64_t ticks; /* the counter, */
    uint64_t base;  /* and the time at which it was that */
    uint64_t rate;  /* nanoseconds in 2^32 ticks; 0 while the counter is not in use */
    uint64_t lead;  /* over the kernel's clock, once the counter has been given up */
} mr_record_clock;

static inline uint64_t mr_record_nanoseconds(clockid_t id)
{
    struct timespec now;
    (void)clock_gettime(id, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Not before the loads that come before it, one of which may have seen another thread's call. */
MR_INLINE uint64_t mr_record_ticks(void)
{
#ifdef __x86_64__
    uint32_t low;
    uint32_t high;
    __asm__ volatile("lfence; rdtsc" : "=a"(low), "=d"(high) : : "memory");
    return (uint64_t)high << 32 | low;
#else
    return 0;
#endif
}

/* Moves in steps of some milliseconds, and is never ahead of the exact time. */
MR_INLINE uint64_t mr_record_clock_coarse(const mr_record_clock *clock)
{
    return mr_max(mr_record_nanoseconds(CLOCK_MONOTONIC_COARSE), clock->zero) - clock->zero;
}

MR_INLINE uint64_t mr_record_clock_exact(const mr_record_clock *clock)
{
    uint64_t rate = MR_LOAD(clock->rate);
    if (rate == 0)
        return mr_record_nanoseconds(CLOCK_MONOTONIC) - clock->zero + MR_LOAD(clock->lead);
    return clock->base +
           (uint64_t)(__extension__(unsigned __int128)(mr_record_ticks() - clock->ticks) * rate >>
                      32);
}

/* Uses stdio, so no lock of the log may be held. */
bool mr_record_counter_trusted(void);

/* These two need the clock to themselves. The second goes over to a trusted counter, whose rate
 * it takes from the time since the first. It gives false if there is no exact time here. */
void mr_record_clock_start(mr_record_clock *clock);
bool mr_record_clock_calibrate(mr_record_clock *clock, bool trusted);

/* Gives up a counter that has jumped or strayed, as it may when the machine sleeps. Later times are
 * no earlier than those before the jump. Any thread. */
void mr_record_clock_verify(mr_record_clock *clock);

#endif
