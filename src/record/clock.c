#include "record/clock.h"

#include "base/system.h"

#include <string.h>

#define TRIES 4
/* How far the counter may stray: this, and a share of the time that covers what NTP may do. */
#define SLACK_NS 1000000
#define SLACK_SHARE 512

/* Of several tries, the one least likely to have been interrupted. */
static void sample_counter(mr_record_clock *clock)
{
    uint64_t shortest = UINT64_MAX;
    for (int i = 0; i < TRIES; i++) {
        uint64_t before = mr_record_ticks();
        uint64_t time = mr_record_nanoseconds(CLOCK_MONOTONIC);
        uint64_t took = mr_record_ticks() - before;
        if (took < shortest) {
            shortest = took;
            clock->ticks = before;
            clock->base = time - clock->zero;
        }
    }
}

bool mr_record_counter_trusted(void)
{
    char name[8];
    FILE *file =
        mr_system_open("/sys/devices/system/clocksource", "clocksource0/current_clocksource");
    if (file == NULL)
        return false;
    bool trusts = fgets(name, sizeof name, file) != NULL && strcmp(name, "tsc\n") == 0;
    (void)fclose(file);
    return trusts;
}

void mr_record_clock_start(mr_record_clock *clock)
{
    *clock = (mr_record_clock){.zero = mr_record_nanoseconds(CLOCK_MONOTONIC)};
    sample_counter(clock);
}

bool mr_record_clock_calibrate(mr_record_clock *clock, bool trusted)
{
    struct timespec step;
    if (clock_getres(CLOCK_MONOTONIC, &step) != 0 || step.tv_sec != 0 || step.tv_nsec != 1)
        return false;
    mr_record_clock first = *clock;
    sample_counter(clock);
    if (trusted && clock->ticks > first.ticks)
        clock->rate = (uint64_t)((double)(clock->base - first.base) /
                                 (double)(clock->ticks - first.ticks) * 0x1p32);
    return true;
}

void mr_record_clock_verify(mr_record_clock *clock)
{
    if (MR_LOAD(clock->rate) == 0)
        return;
    uint64_t before = mr_record_nanoseconds(CLOCK_MONOTONIC) - clock->zero;
    uint64_t counted = mr_record_clock_exact(clock);
    uint64_t after = mr_record_nanoseconds(CLOCK_MONOTONIC) - clock->zero;
    uint64_t slack = SLACK_NS + after / SLACK_SHARE;
    uint64_t none = 0;
    if (counted > after + slack || counted + slack < before) {
        (void)__atomic_compare_exchange_n(&clock->lead, &none, 2 * slack, false, __ATOMIC_ACQ_REL,
                                          __ATOMIC_ACQUIRE);
        MR_STORE(clock->rate, 0);
    }
}
