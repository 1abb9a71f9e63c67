#include "pin/prefault.h"

#include "base/bytes.h"
#include "base/lock.h"
#include "base/status.h"
#include "base/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

/* Linux's numbers, which older C libraries lack. */
enum {
    POPULATE_READ = 22,
    POPULATE_WRITE = 23,
    COLLAPSE = 25
};

/* Past this many, memory is the bound and not the faults. */
#define MOST_THREADS 64

/* Less than this is not worth starting a thread for. */
#define THREAD_SHARE (8 * MR_MIB)

#define WATCH_EVERY_MS 20

/* All but `job` and `step` is updated atomically. */
typedef struct {
    const mr_prefault *job;
    size_t step;
    uintptr_t next;
    size_t done;
    size_t misplaced;
    int error;
    bool stop;
} workers;

static int populate(uintptr_t start, size_t size, int advice)
{
    while (madvise((void *)start, size, advice) != 0) {
        if (errno != EINTR && errno != EAGAIN)
            return errno == EINVAL ? 0 : errno;
    }
    return 0;
}

int mr_prefault_for_writing(uintptr_t start, size_t size)
{
    return populate(start, size, POPULATE_WRITE);
}

/* Returns an errno. */
static int touch(const mr_prefault *job, uintptr_t start, size_t size)
{
    if (job->touch == MR_TOUCH_STORE) {
        for (size_t offset = 0; offset < size; offset += job->page)
            *(volatile char *)(start + offset) = 0;
        return 0;
    }
    /* The kernel collapses only a range that has a page. One that was mapped would need a page
     * table, whose removal interrupts every other thread. */
    if (job->touch == MR_TOUCH_COLLAPSING && size == MR_TRANSPARENT_PAGE &&
        fallocate(job->fd, FALLOC_FL_KEEP_SIZE, (off_t)(start - job->file_start), 1) == 0)
        (void)madvise((void *)start, size, COLLAPSE);
    return populate(start, size,
                    job->touch == MR_TOUCH_FOR_READING ? POPULATE_READ : POPULATE_WRITE);
}

/* Steps are aligned, so that no two threads fault in the same huge page. */
static bool take_step(workers *all)
{
    const mr_prefault *job = all->job;
    uintptr_t step = __atomic_fetch_add(&all->next, all->step, __ATOMIC_RELAXED);
    uintptr_t start = mr_max(step, job->base);
    uintptr_t end = mr_min(step + all->step, job->base + job->size);
    if (start >= end || MR_LOAD(all->stop))
        return false;
    int error = touch(job, start, end - start);
    if (error != 0) {
        MR_STORE(all->error, error);
        MR_STORE(all->stop, true);
        return false;
    }
    if (job->node != MR_NO_NODE && mr_numa_node_at(start) != job->node)
        __atomic_fetch_add(&all->misplaced, end - start, __ATOMIC_RELAXED);
    __atomic_fetch_add(&all->done, end - start, __ATOMIC_RELAXED);
    return true;
}

static void *help(void *all)
{
    while (take_step(all))
        continue;
    return NULL;
}

static size_t threads_for(const mr_prefault *job)
{
    size_t threads = mr_min(job->size / mr_max(THREAD_SHARE, job->page), MOST_THREADS);
    if (job->threads != 0)
        threads = mr_min(threads, job->threads);
    return threads > 1 ? mr_min(threads, mr_cpu_allowance()) : 1;
}

static moor_status lead(workers *all)
{
    const mr_prefault *job = all->job;
    for (uint64_t watched = mr_clock_ms(); take_step(all);) {
        if (job->watch != NULL && mr_clock_ms() - watched >= WATCH_EVERY_MS) {
            MR_TRY(job->watch(job->user, MR_LOAD(all->done)));
            watched = mr_clock_ms();
        }
    }
    return MOOR_OK;
}

moor_status mr_prefault_run(const mr_prefault *job, size_t *misplaced)
{
    pthread_t helpers[MOST_THREADS];
    size_t step = mr_max(MR_TRANSPARENT_PAGE, job->page);
    workers all = {.job = job, .step = step, .next = mr_align_down(job->base, step)};
    size_t started = 0;
    for (size_t wanted = threads_for(job) - 1;
         started < wanted && mr_thread_start(&helpers[started], help, &all);)
        started++;
    moor_status status = lead(&all);
    if (status != MOOR_OK)
        MR_STORE(all.stop, true);
    while (started != 0)
        (void)pthread_join(helpers[--started], NULL);
    *misplaced = all.misplaced;
    if (status == MOOR_OK && all.error != 0)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "the kernel gave only %s of %s (errno %d): huge pages ran out, or the "
                       "mapped file is too short or its file system full (docker run --shm-size)",
                       MR_BYTES(all.done), MR_BYTES(job->size), all.error);
    return status;
}
