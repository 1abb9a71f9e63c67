/* Threads that share large copies between host addresses. They start on first use and sleep between
 * copies. */
#ifndef MR_COPY_WORKERS_H
#define MR_COPY_WORKERS_H

#include "base/lock.h"

#include <moorage/copy.h>

#include <pthread.h>
#include <sys/types.h>

/* Twelve fill a PCIe 5 link, and sixteen are needed where each also faults pages in. */
#define MR_MOST_COPY_WORKERS 15

typedef enum mr_move_way {
    MR_MOVE_PLAIN,
    MR_MOVE_TO_STAGE,    /* to bytes that a device will soon read */
    MR_MOVE_FROM_STAGE,  /* from bytes that a device will soon overwrite */
    MR_MOVE_TO_NEW_PAGES /* to pages that do not exist yet */
} mr_move_way;

/* One memcpy, which threads claim in slices. The poster sets the first two fields. */
typedef struct mr_move {
    moor_transfer transfer;
    mr_move_way way;
    size_t claimed;    /* bytes; under the queue's lock */
    size_t unfinished; /* bytes; atomic */
    struct mr_move *next;
} mr_move;

/* All zero is a set that has not started. */
typedef struct mr_copy_workers {
    mr_mutex starting; /* guards the next four; innermost */
    pid_t process;     /* that started them, or 0 */
    size_t count;
    bool demoting; /* MR_MOVE_TO_STAGE is faster than MR_MOVE_PLAIN here */
    pthread_t threads[MR_MOST_COPY_WORKERS];

    /* Guards the queue, which has the moves with unclaimed slices, oldest first. Innermost. */
    _Alignas(MR_CACHE_LINE) mr_spin lock;
    mr_move *queue;

    /* The rest is atomic. */
    _Alignas(MR_CACHE_LINE) uint32_t bell; /* rung for each move, and to stop */
    uint32_t sleepers;
    bool stopping;
} mr_copy_workers;

/* Says whether any thread will help. The first call starts enough for `threads` in all, or with 0
 * for the CPU allowance. */
bool mr_copy_workers_start(mr_copy_workers *copy_workers, size_t threads);

/* Every posted move has to be finished by its poster, and to stay in place until then. */
void mr_copy_workers_post(mr_copy_workers *copy_workers, mr_move *move);
void mr_copy_workers_finish(mr_copy_workers *copy_workers, mr_move *move);

/* Whether mr_copy_workers_finish would return at once. */
static inline bool mr_move_done(const mr_move *move)
{
    return MR_LOAD(move->unfinished) == 0;
}

void mr_copy_workers_stop(mr_copy_workers *copy_workers);

#endif
