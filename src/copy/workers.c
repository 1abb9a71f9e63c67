#include "copy/workers.h"

#include "base/system.h"
#include "base/threads.h"
#include "pin/prefault.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <emmintrin.h>
#endif

#define SLICE (64 * MR_KIB)

/* Threads that fault in pages of one page table take turns at its lock, so each gets a whole table.
 * It fills a few pages at a time, while the kernel's zeros are still in its cache. */
#define PAGE_TABLE_SLICE (2 * MR_MIB)
#define FAULT_STEP (256 * MR_KIB)

/* Waking a thread takes as long as its share of a move, and moves come in runs. So it yields this
 * often, for about half a millisecond, before it sleeps. */
#define LINGER 1500

/* A device reads the cache that the cores share faster than it reads lines that are on their way to
 * RAM. But putting them there costs a thread half as much again, so it pays only with this many. */
#define DEMOTING_THREADS 12

/* Stores of whole lines that skip the cache need not read the line first. And a device gets at
 * lines that lie in a core's own cache at only half the link's rate. */
static void copy_past_cache(char *to, const char *from, size_t size)
{
    size_t done = 0;
#ifdef __x86_64__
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

/* Moves lines out of this core's own cache. A processor that lacks the instruction ignores it. */
static void demote(const char *start, size_t size)
{
#ifdef __x86_64__
    for (size_t done = 0; done < size; done += MR_CACHE_LINE)
        __asm__ volatile("cldemote %0" : : "m"(start[done]));
#else
    (void)start, (void)size;
#endif
}

static bool can_demote(void)
{
#ifdef __x86_64__
    unsigned a, b, c, d; /* NOLINT(readability-isolate-declaration): the registers. */
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_CLDEMOTE) != 0;
#else
    return false;
#endif
}

static void copy_to_new_pages(char *to, const char *from, size_t size)
{
    for (size_t done = 0; done < size; done += FAULT_STEP) {
        size_t step = mr_min(size - done, FAULT_STEP);
        uintptr_t start = (uintptr_t)to + done;
        uintptr_t page = mr_align_down(start, mr_system_page());
        (void)mr_prefault_for_writing(page, start + step - page);
        memcpy(to + done, from + done, step);
    }
}

static void copy_slice(char *to, const char *from, size_t size, mr_move_way way)
{
    if (way == MR_MOVE_TO_NEW_PAGES)
        copy_to_new_pages(to, from, size);
    else if (way == MR_MOVE_TO_STAGE)
        memcpy(to, from, size);
    else
        copy_past_cache(to, from, size);
    if (way == MR_MOVE_TO_STAGE || way == MR_MOVE_FROM_STAGE)
        demote(way == MR_MOVE_TO_STAGE ? to : from, size);
}

/* Copies one slice of `move`, or with NULL of the oldest. False if there was none to claim. */
static bool take_slice(mr_copy_workers *copy_workers, mr_move *move)
{
    mr_spin_lock(&copy_workers->lock);
    move = move != NULL ? move : copy_workers->queue;
    if (move == NULL || move->claimed == move->transfer.size) {
        mr_spin_unlock(&copy_workers->lock);
        return false;
    }
    char *to = (char *)move->transfer.to + move->claimed;
    const char *from = (const char *)move->transfer.from + move->claimed;
    size_t slice = move->way == MR_MOVE_TO_NEW_PAGES ? PAGE_TABLE_SLICE : SLICE;
    size_t size = mr_min(move->transfer.size - move->claimed, slice - (uintptr_t)to % slice);
    move->claimed += size;
    if (move->claimed == move->transfer.size) {
        mr_move **link = &copy_workers->queue;
        while (*link != move)
            link = &(*link)->next;
        *link = move->next;
    }
    mr_spin_unlock(&copy_workers->lock);
    copy_slice(to, from, size, move->way);
    __atomic_fetch_sub(&move->unfinished, size, __ATOMIC_RELEASE);
    return true;
}

static void await_bell(mr_copy_workers *copy_workers, uint32_t heard)
{
    for (unsigned turn = 0; turn < LINGER; turn++) {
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
    /* The preload knows by this that the thread is not the program's. */
    (void)pthread_setname_np(pthread_self(), "moor-copy");
    for (;;) {
        uint32_t heard = MR_LOAD(copy_workers->bell);
        if (MR_LOAD(copy_workers->stopping))
            return NULL;
        while (take_slice(copy_workers, NULL))
            continue;
        await_bell(copy_workers, heard);
    }
}

bool mr_copy_workers_start(mr_copy_workers *copy_workers, size_t threads)
{
    mr_mutex_lock(&copy_workers->starting);
    if (copy_workers->process == 0) {
        size_t wanted =
            mr_min((threads != 0 ? threads : mr_cpu_allowance()) - 1, MR_MOST_COPY_WORKERS);
        copy_workers->process = getpid();
        while (copy_workers->count < wanted &&
               mr_thread_start(&copy_workers->threads[copy_workers->count], work, copy_workers))
            copy_workers->count++;
        copy_workers->demoting = copy_workers->count + 1 >= DEMOTING_THREADS && can_demote();
    }
    bool helped = copy_workers->count != 0;
    mr_mutex_unlock(&copy_workers->starting);
    return helped;
}

void mr_copy_workers_post(mr_copy_workers *copy_workers, mr_move *move)
{
    move->claimed = 0;
    move->unfinished = move->transfer.size;
    move->next = NULL;
    mr_spin_lock(&copy_workers->lock);
    mr_move **link = &copy_workers->queue;
    while (*link != NULL)
        link = &(*link)->next;
    *link = move;
    mr_spin_unlock(&copy_workers->lock);
    ring(copy_workers);
}

/* The poster takes slices too, and waits only for claimed ones, so it depends on no thread that is
 * not running. */
void mr_copy_workers_finish(mr_copy_workers *copy_workers, mr_move *move)
{
    while (take_slice(copy_workers, move))
        continue;
    for (unsigned turn = 0, tries = 0; !mr_move_done(move); turn++) {
        if (turn < LINGER)
            (void)sched_yield();
        else
            mr_backoff(&tries);
    }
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
