/* Threads that share one large memcpy. They start on first use and sleep between copies. */
#ifndef MR_COPY_WORKERS_H
#define MR_COPY_WORKERS_H

#include "base/lock.h"

#include <moorage/copy.h>

#include <pthread.h>
#include <sys/types.h>

/* With the caller, as many as fill a PCIe 5 link. */
#define MR_MOST_COPY_WORKERS 11

/* All zero is a set that has not started. */
typedef struct mr_copy_workers {
    /* Guards starting, and is held through a move. Innermost. */
    mr_mutex lock;
    pid_t process; /* that started them, or 0 */
    size_t count;
    pthread_t threads[MR_MOST_COPY_WORKERS];
    /* Read by whoever has claimed a slice, and written only when no slice is unfinished. */
    moor_transfer move;
    bool past_cache;

    /* The rest is atomic. */
    _Alignas(MR_CACHE_LINE) ptrdiff_t unclaimed; /* slices; falls below 0 */
    _Alignas(MR_CACHE_LINE) size_t unfinished;
    _Alignas(MR_CACHE_LINE) uint32_t bell; /* rung for each move, and to stop */
    uint32_t sleepers;
    uint32_t copies; /* under way; while there are any, the next move is near */
    bool stopping;
} mr_copy_workers;

/* Begins a copy that is made of moves, and returns whether any thread will help. The first call
 * starts enough for `threads` in all, or with 0 for the CPU allowance. Pair with
 * mr_copy_workers_end. */
bool mr_copy_workers_begin(mr_copy_workers *copy_workers, size_t threads);
void mr_copy_workers_end(mr_copy_workers *copy_workers);

/* `past_cache` is for bytes that nobody will read soon. */
void mr_copy_workers_move(mr_copy_workers *copy_workers, moor_transfer move, bool past_cache);

void mr_copy_workers_stop(mr_copy_workers *copy_workers);

#endif
