#include "copy/movers.h"

#include "base/crew.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define SLICE (64 * MR_KIB)

/* Waking a thread takes as long as its share of a move. So within a copy it yields this often, for
 * about half a millisecond, before it sleeps. */
#define LINGER 1500

/* Stores of whole lines that skip the cache need not read the line first. */
static void copy_past_cache(char *to, const char *from, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    done = mr_min(-(uintptr_t)to % MR_CACHE_LINE, size);
    memcpy(to, from, done);
    for (; size - done >= MR_CACHE_LINE; done += MR_CACHE_LINE) {
        const __m128i *in = (const __m128i *)(from + done);
        __m128i *out = (__m128i *)(to + done);
        __m128i line[] = {_mm_loadu_si128(in), _mm_loadu_si128(in + 1), _mm_loadu_si128(in + 2),
                          _mm_loadu_si128(in + 3)};
        _mm_stream_si128(out, line[0]);
        _mm_stream_si128(out + 1, line[1]);
        _mm_stream_si128(out + 2, line[2]);
        _mm_stream_si128(out + 3, line[3]);
    }
    _mm_sfence();
#endif
    memcpy(to + done, from + done, size - done);
}

static void take_slices(mr_movers *movers)
{
    size_t finished = 0;
    ptrdiff_t left;
    while ((left = __atomic_fetch_sub(&movers->unclaimed, 1, __ATOMIC_ACQUIRE)) > 0) {
        moor_transfer move = movers->move;
        size_t offset = mr_align_up(move.size, SLICE) - (size_t)left * SLICE;
        size_t size = mr_min(move.size - offset, SLICE);
        if (movers->past_cache)
            copy_past_cache((char *)move.to + offset, (const char *)move.from + offset, size);
        else
            memcpy((char *)move.to + offset, (const char *)move.from + offset, size);
        finished++;
    }
    if (finished != 0)
        __atomic_fetch_sub(&movers->unfinished, finished, __ATOMIC_RELEASE);
}

static void await_bell(mr_movers *movers, uint32_t heard)
{
    for (unsigned turn = 0; turn < LINGER && MR_LOAD(movers->copies) != 0; turn++) {
        if (MR_LOAD(movers->bell) != heard)
            return;
        (void)sched_yield();
    }
    __atomic_fetch_add(&movers->sleepers, 1, __ATOMIC_SEQ_CST);
    (void)syscall(SYS_futex, &movers->bell, FUTEX_WAIT_PRIVATE, heard, NULL, NULL, 0);
    __atomic_fetch_sub(&movers->sleepers, 1, __ATOMIC_SEQ_CST);
}

static void ring(mr_movers *movers)
{
    __atomic_fetch_add(&movers->bell, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&movers->sleepers, __ATOMIC_SEQ_CST) != 0)
        (void)syscall(SYS_futex, &movers->bell, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void *work(void *argument)
{
    mr_movers *movers = argument;
    for (;;) {
        uint32_t heard = MR_LOAD(movers->bell);
        if (MR_LOAD(movers->stopping))
            return NULL;
        take_slices(movers);
        await_bell(movers, heard);
    }
}

bool mr_movers_begin(mr_movers *movers, size_t threads)
{
    __atomic_fetch_add(&movers->copies, 1, __ATOMIC_RELAXED);
    mr_mutex_lock(&movers->lock);
    if (movers->process == 0) {
        size_t wanted = mr_min((threads != 0 ? threads : mr_cpu_allowance()) - 1, MR_MOST_MOVERS);
        movers->process = getpid();
        while (movers->count < wanted &&
               mr_thread_start(&movers->threads[movers->count], work, movers))
            movers->count++;
    }
    bool helped = movers->count != 0;
    mr_mutex_unlock(&movers->lock);
    return helped;
}

void mr_movers_end(mr_movers *movers)
{
    __atomic_fetch_sub(&movers->copies, 1, __ATOMIC_RELAXED);
}

/* The caller takes slices too, and waits only for claimed ones, so it depends on no thread that is
 * not running. */
void mr_movers_move(mr_movers *movers, moor_transfer move, bool past_cache)
{
    size_t slices = mr_align_up(move.size, SLICE) / SLICE;
    mr_mutex_lock(&movers->lock);
    movers->move = move;
    movers->past_cache = past_cache;
    MR_STORE(movers->unfinished, slices);
    MR_STORE(movers->unclaimed, (ptrdiff_t)slices);
    ring(movers);
    take_slices(movers);
    for (unsigned turn = 0, tries = 0; MR_LOAD(movers->unfinished) != 0; turn++) {
        if (turn < LINGER)
            (void)sched_yield();
        else
            mr_backoff(&tries);
    }
    mr_mutex_unlock(&movers->lock);
}

void mr_movers_stop(mr_movers *movers)
{
    /* A child of fork has none of them. */
    if (movers->count == 0 || movers->process != getpid())
        return;
    MR_STORE(movers->stopping, true);
    ring(movers);
    while (movers->count != 0)
        (void)pthread_join(movers->threads[--movers->count], NULL);
}
