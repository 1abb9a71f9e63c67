#include "base/lock.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SPINS = 128,
    YIELDS = 32
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void mr_backoff(unsigned *tries)
{
    if (*tries >= SPINS + YIELDS) {
        /* Yielding never lets a holder of lower real-time priority run; sleeping does. */
        (void)nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
        return;
    }
    if (++*tries <= SPINS)
        relax();
    else
        (void)sched_yield();
}

void mr_spin_contend(mr_spin *lock)
{
    unsigned tries = 0;
    while (MR_LOAD(lock->held) != 0 || !mr_spin_try(lock))
        mr_backoff(&tries);
}

void mr_changes_signal(uint32_t *changes)
{
    __atomic_fetch_add(changes, 1, __ATOMIC_RELEASE);
    (void)syscall(SYS_futex, changes, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

bool mr_changes_await(uint32_t *changes, uint32_t seen, uint64_t deadline)
{
    uint64_t now = mr_clock_ms();
    if (now >= deadline)
        return false;
    uint64_t ms = mr_min(deadline - now, INT32_MAX);
    struct timespec left = {.tv_sec = (time_t)(ms / 1000), .tv_nsec = (long)(ms % 1000) * 1000000};
    (void)syscall(SYS_futex, changes, FUTEX_WAIT_PRIVATE, seen, &left, NULL, 0);
    return true;
}

uint64_t mr_clock_ms(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}
