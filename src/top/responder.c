#include "top/responder.h"

#include "base/lock.h"
#include "base/memfd.h"
#include "base/threads.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* From Linux 5.9, which older headers lack. The number is the same on every processor. */
#define CALL_CLOSE_RANGE 436
#define FLAG_UNSHARE 2

/* Neither lock is held across a fork, so that a fork never waits for an answer. */
static struct responder {
    /* Held while the subjects describe themselves, and to remove one. Outermost. */
    mr_mutex describing;
    /* Guards changes to the rest. */
    mr_mutex lock;
    mr_top_subject *subjects;
    pid_t process; /* that has the thread, or 0 */
    pthread_t thread;
    uint32_t starts;
    mr_board *board;
    bool stopping;
    bool ended; /* for good, since the process is ending */
} responder;

static pthread_key_t main_thread_key;
static bool has_key;

static mr_board *map_board(int fd)
{
    char name[32];
    mr_board *board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (board == MAP_FAILED)
        return NULL;
    (void)madvise(board, sizeof *board, MADV_DONTFORK);
    board->magic = MR_BOARD_MAGIC;
    (void)snprintf(name, sizeof name, MR_BOARD_THREAD "%d", fd);
    (void)pthread_setname_np(pthread_self(), name);
    return board;
}

static void answer_until_stopped(mr_board *board)
{
    for (;;) {
        uint32_t request = mr_board_await_request(board);
        if (MR_LOAD(responder.stopping))
            return;
        board->table.count = board->table.omitted = 0;
        mr_mutex_lock(&responder.describing);
        for (mr_top_subject *each = MR_LOAD(responder.subjects); each != NULL; each = each->next)
            each->describe(each, &board->table);
        mr_mutex_unlock(&responder.describing);
        mr_board_answer(board, request);
    }
}

static void *respond(void *unused)
{
    struct stat made = {0};
    struct stat now;
    int fd = -1;
    /* This gives the thread an empty table of descriptors to itself, so the program can neither see
     * nor close the board's. Where that is refused, it can, and then merely goes unseen: only the
     * mapping is used from here on. */
    (void)syscall(CALL_CLOSE_RANGE, 0, ~0U, FLAG_UNSHARE);
    bool opened = mr_memfd_create(sizeof(mr_board), false, &fd) == MOOR_OK && fstat(fd, &made) == 0;
    mr_board *board = opened ? map_board(fd) : NULL;
    __atomic_store_n(&responder.board, board, __ATOMIC_SEQ_CST);
    mr_changes_signal(&responder.starts);
    if (board != NULL && !__atomic_load_n(&responder.stopping, __ATOMIC_SEQ_CST))
        answer_until_stopped(board);
    if (opened && fstat(fd, &now) == 0 && now.st_dev == made.st_dev && now.st_ino == made.st_ino)
        (void)close(fd);
    return unused;
}

/* These two need the lock. */

/* It waits for the board, or the program might be closing descriptors just as that is made; but not
 * for long, since the caller may hold the dynamic loader's lock, which a new thread can need. */
static void start(void)
{
    uint64_t deadline = mr_clock_ms() + 1000;
    uint32_t starts = MR_LOAD(responder.starts);
    if (responder.process != 0 || responder.ended ||
        !mr_thread_start(&responder.thread, respond, NULL))
        return;
    while (MR_LOAD(responder.starts) == starts &&
           mr_changes_await(&responder.starts, starts, deadline))
        continue;
    MR_STORE(responder.process, getpid());
}

/* At the end the wait is bounded, since a signal's handler may call exit while its thread holds a
 * lock that an answer needs. */
static void stop(void)
{
    struct timespec deadline;
    if (responder.process != getpid())
        return;
    __atomic_store_n(&responder.stopping, true, __ATOMIC_SEQ_CST);
    mr_board *board = __atomic_load_n(&responder.board, __ATOMIC_SEQ_CST);
    if (board != NULL)
        (void)mr_board_ask(board);
    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    bool joined = responder.ended ? pthread_timedjoin_np(responder.thread, NULL, &deadline) == 0
                                  : pthread_join(responder.thread, NULL) == 0;
    MR_STORE(responder.process, 0);
    if (!joined)
        return;
    if (responder.board != NULL)
        (void)munmap(responder.board, sizeof *responder.board);
    responder.board = NULL;
    responder.stopping = false;
}

void mr_top_list(mr_top_subject *subject)
{
    if (__atomic_exchange_n(&subject->listed, true, __ATOMIC_RELAXED))
        return;
    mr_mutex_lock(&responder.lock);
    subject->next = responder.subjects;
    MR_STORE(responder.subjects, subject);
    start();
    mr_mutex_unlock(&responder.lock);
}

void mr_top_unlist(mr_top_subject *subject)
{
    if (!subject->listed)
        return;
    mr_mutex_lock(&responder.describing);
    mr_mutex_lock(&responder.lock);
    mr_top_subject **link = &responder.subjects;
    while (*link != subject)
        link = &(*link)->next;
    *link = subject->next;
    mr_mutex_unlock(&responder.describing);
    if (responder.subjects == NULL)
        stop();
    mr_mutex_unlock(&responder.lock);
}

static void end(void)
{
    responder.ended = true;
    stop();
    mr_mutex_unlock(&responder.lock);
}

/* A process whose main thread calls pthread_exit lasts until all its threads have ended. */
static void when_main_thread_ends(void *unused)
{
    (void)unused;
    mr_mutex_lock(&responder.lock);
    end();
}

static void watch_main_thread(void)
{
    if (has_key && syscall(SYS_gettid) == getpid())
        (void)pthread_setspecific(main_thread_key, &responder);
}

__attribute__((constructor)) static void at_load(void)
{
    has_key = pthread_key_create(&main_thread_key, when_main_thread_ends) == 0;
    watch_main_thread();
}

/* At exit, and when a plug-in that holds the static library is unloaded. */
__attribute__((destructor)) static void at_unload(void)
{
    if (has_key)
        (void)pthread_key_delete(main_thread_key);
    if (MR_LOAD(responder.process) == getpid() && pthread_mutex_trylock(&responder.lock) == 0)
        end();
}

void mr_top_reset_in_child(void)
{
    responder = (struct responder){0};
    watch_main_thread();
}
