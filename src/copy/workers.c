#include "copy/workers.h"

#include "base/threads.h"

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

static void take_slices(mr_copy_workers *copy_workers)
{
    size_t finished = 0;
    ptrdiff_t left;
    while ((left = __atomic_fetch_sub(&copy_workers->unclaimed, 1, __ATOMIC_ACQUIRE)) > 0) {
        moor_transfer move = copy_workers->move;
        size_t offset = mr_align_up(move.size, SLICE) - (size_t)left * SLICE;
        size_t size = mr_min(move.size - offset, SLICE);
        if (copy_workers->past_cache)
            copy_past_cache((char *)move.to + offset, (const char *)move.from + offset, size);
        else
            memcpy((char *)move.to + offset, (const char *)move.from + offset, size);
        finished++;
    }
    if (finished != 0)
        __atomic_fetch_sub(&copy_workers->unfinished, finished, __ATOMIC_RELEASE);
}

static void await_bell(mr_copy_workers *copy_workers, uint32_t heard)
{
    for (unsigned turn = 0; turn < LINGER && MR_LOAD(copy_workers->copies) != 0; turn++) {
        if (MR_LOAD(copy_workers->bell) != heard)
            return;
        (void)sched_yield();
    }
    __atomic_fetch_add(&copy_workers->sleepers, 1, __ATOMIC_SEQ_CST);
    (void)syscall(SYS_futex, &copy_workers->bell, FUTEX_WAIT_PRIVATE, heard, NULL, NULL, 0);
    __atomic_fetch_sub(&copy_workers->sleepers, 1, __ATOMIC_SEQ_CST);
}

static void ring(mr_copy_workers *copy_workers)
{
    __atomic_fetch_add(&copy_workers->bell, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&copy_workers->sleepers, __ATOMIC_SEQ_CST) != 0)
        (void)syscall(SYS_futex, &copy_workers->bell, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void *work(void *argument)
{
    mr_copy_workers *copy_workers = argument;
    for (;;) {
        uint32_t heard = MR_LOAD(copy_workers->bell);
        if (MR_LOAD(copy_workers->stopping))
            return NULL;
        take_slices(copy_workers);
        await_bell(copy_workers, heard);
    }
}

bool mr_copy_workers_begin(mr_copy_workers *copy_workers, size_t threads)
{
    __atomic_fetch_add(&copy_workers->copies, 1, __ATOMIC_RELAXED);
    mr_mutex_lock(&copy_workers->lock);
    if (copy_workers->process == 0) {
        size_t wanted =
            mr_min((threads != 0 ? threads : mr_cpu_allowance()) - 1, MR_MOST_COPY_WORKERS);
        copy_workers->process = getpid();
        while (copy_workers->count < wanted &&
               mr_thread_start(&copy_workers->threads[copy_workers->count], work, copy_workers))
            copy_workers->count++;
    }
    bool helped = copy_workers->count != 0;
    mr_mutex_unlock(&copy_workers->lock);
    return helped;
}

void mr_copy_workers_end(mr_copy_workers *copy_workers)
{
    __atomic_fetch_sub(&copy_workers->copies, 1, __ATOMIC_RELAXED);
}

/* The caller takes slices too, and waits only for claimed ones, so it depends on no thread that is
 * not running. */
void mr_copy_workers_move(mr_copy_workers *copy_workers, moor_transfer move, bool past_cache)
{
    size_t slices = mr_align_up(move.size, SLICE) / SLICE;
    mr_mutex_lock(&copy_workers->lock);
    copy_workers->move = move;
    copy_workers->past_cache = past_cache;
    MR_STORE(copy_workers->unfinished, slices);
    MR_STORE(copy_workers->unclaimed, (ptrdiff_t)slices);
    ring(copy_workers);
    take_slices(copy_workers);
    for (unsigned turn = 0, tries = 0; MR_LOAD(copy_workers->unfinished) != 0; turn++) {
        if (turn < LINGER)
            (void)sched_yield();
        else
            mr_backoff(&tries);
    }
    mr_mutex_unlock(&copy_workers->lock);
}

void mr_copy_workers_stop(mr_copy_workers *copy_workers)
{
    /* A child of fork has none of them. */
    if (copy_workers->count == 0 || copy_workers->process != getpid())
        return;
    MR_STORE(copy_workers->stopping, true);
    ring(copy_workers);
    while (copy_workers->count != 0)
        (void)pthread_join(copy_workers->threads[--copy_workers->count], NULL);
}
