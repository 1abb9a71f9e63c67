/* Two locks. mr_spin guards short sections that make no driver call, and costs one atomic
 * instruction a round. mr_mutex is for everything that may block. All zero is an unlocked one. */
#ifndef MR_BASE_LOCK_H
#define MR_BASE_LOCK_H

#include "base/util.h"

#include <pthread.h>

typedef struct mr_spin {
    uint32_t held;
} mr_spin;

/* On Linux, PTHREAD_MUTEX_INITIALIZER is all zeros. */
typedef pthread_mutex_t mr_mutex;

/* One step of waiting for another thread: spins at first, then yields, then sleeps. */
void mr_backoff(unsigned *tries);

void mr_spin_contend(mr_spin *lock);

MR_INLINE bool mr_spin_try(mr_spin *lock)
{
    return __atomic_exchange_n(&lock->held, 1, __ATOMIC_ACQUIRE) == 0;
}

MR_INLINE void mr_spin_lock(mr_spin *lock)
{
    if (MR_UNLIKELY(!mr_spin_try(lock)))
        mr_spin_contend(lock);
}

MR_INLINE void mr_spin_unlock(mr_spin *lock)
{
    MR_STORE(lock->held, 0);
}

static inline void mr_mutex_lock(mr_mutex *mutex)
{
    (void)pthread_mutex_lock(mutex);
}

static inline void mr_mutex_unlock(mr_mutex *mutex)
{
    (void)pthread_mutex_unlock(mutex);
}

/* A counter that threads can sleep on. Read it, check what you wait for, then await a change from
 * what was read. Returns false if `deadline` on mr_clock_ms has passed. */
void mr_changes_signal(uint32_t *changes);
bool mr_changes_await(uint32_t *changes, uint32_t seen, uint64_t deadline);

/* Monotonic. */
uint64_t mr_clock_ms(void);

#endif
