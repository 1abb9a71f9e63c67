#include "record/log.h"

#include "base/lock.h"
#include "record/file.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define WORDS(record) (sizeof(record) / MR_RECORD_WORD)
#define EXIT_PATIENCE_MS 1000

typedef enum phase {
    UNUSED,
    FORKED, /* most children never allocate, so a child's file is made at its first record */
    WRITING,
    STOPPED
} phase;

bool mr_log_on;

/* Guards all that follows. Innermost. It is held while the window moves on, a fraction of a
 * millisecond in every few thousand records. */
static _Alignas(MR_CACHE_LINE) struct {
    mr_spin lock;
    uint32_t thread; /* these three as the file last stated them */
    uint64_t context;
    uint64_t time;
    phase phase;
    bool settled; /* the last record is an end */
    bool exiting; /* so nobody will flush the buffer later */
    mr_record_file file;
    uint64_t began;
    uint64_t contexts;
    char pattern[2 * PATH_MAX];
} state;

static _Thread_local uint32_t own_thread;

static uint64_t nanoseconds(clockid_t clock)
{
    struct timespec now;
    (void)clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* The first word goes last, so a process that dies here leaves no half of a record. */
MR_INLINE void put(const void *record, size_t words)
{
    uint64_t *to = (uint64_t *)(void *)state.file.at;
    uint64_t word;
    for (size_t i = words; i-- > 0;) {
        memcpy(&word, (const char *)record + i * sizeof word, sizeof word);
        MR_STORE(to[i], word);
    }
    state.file.at += words * sizeof word;
}

MR_INLINE size_t room(void)
{
    return (uintptr_t)state.file.end - (uintptr_t)state.file.at;
}

MR_INLINE void put_event(uint64_t context, const uint8_t *record)
{
    if (state.thread != own_thread || state.context != context) {
        mr_record_caller caller = {MR_RECORD_CALLER, WORDS(caller), 0, own_thread, context};
        put(&caller, WORDS(caller));
        state.thread = own_thread;
        state.context = context;
    }
    put(record, record[1]);
}

/* A program often dies of a failed allocation, so that does not wait in a buffer. */
MR_INLINE bool is_urgent(const uint8_t *record)
{
    return record[0] == MR_RECORD_FAILURE;
}

/* Every append leaves room for this one. */
static void put_end(int error)
{
    mr_record_end end = {.type = MR_RECORD_END, .words = WORDS(end), .error = (uint32_t)error};
    if (room() >= sizeof end)
        put(&end, WORDS(end));
}

static void warn(int error)
{
    char text[PATH_MAX + 256];
    char buffer[128];
    const char *cause = error == ESPIPE   ? "it is not a regular file"
                        : error == ESTALE ? "something else has shortened it"
                                          : strerror_r(error, buffer, sizeof buffer);
    int length = snprintf(text, sizeof text,
                          "moorage: warning: cannot record to %s: %s; the program goes on without "
                          "recording\n",
                          state.file.path, cause);
    /* Not through stdio, whose lock another thread may hold while it waits for ours. */
    (void)!write(STDERR_FILENO, text, (size_t)length);
}

static void stop(int error)
{
    /* After ESTALE, a store to the window would raise SIGBUS. */
    if (error != ESTALE && state.file.mapped) {
        put_end(error);
        (void)mr_record_file_settle(&state.file);
    }
    mr_record_file_close(&state.file);
    state.phase = STOPPED;
    MR_STORE(mr_log_on, false);
    warn(error);
}

static bool check(int error)
{
    if (error != 0)
        stop(error);
    return error == 0;
}

static bool begin(void)
{
    if (!check(mr_record_file_open(&state.file, state.pattern, state.phase == FORKED)) ||
        !check(mr_record_file_advance(&state.file)))
        return false;
    mr_record_header header = {.version = MR_RECORD_VERSION,
                               .words = WORDS(header),
                               .process = (uint32_t)getpid(),
                               .began = nanoseconds(CLOCK_REALTIME)};
    memcpy(header.magic, MR_RECORD_MAGIC, sizeof header.magic);
    put(&header, WORDS(header));
    state.began = state.time = nanoseconds(CLOCK_MONOTONIC_COARSE);
    state.thread = 0;
    state.settled = false;
    state.phase = WRITING;
    return check(mr_record_file_flush(&state.file));
}

static bool make_room(void)
{
    if (state.phase == STOPPED || (state.phase == FORKED && !begin()))
        return false;
    state.settled = false;
    return room() >= MR_RECORD_ROOM || check(mr_record_file_advance(&state.file));
}

static void settle(void)
{
    if (state.phase != WRITING || state.settled)
        return;
    put_end(0);
    state.settled = true;
    (void)check(mr_record_file_settle(&state.file));
}

/* Everything but the plain case. The file's calls are cancellation points, and set errno. */
static MR_NOINLINE void append_with_care(uint64_t context, const uint8_t *record, uint64_t now)
{
    int saved_errno = errno;
    int cancellation;
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    if (make_room()) {
        bool later = now > state.time;
        if (later) {
            mr_record_time time = {MR_RECORD_TIME, WORDS(time), .elapsed = now - state.began};
            put(&time, WORDS(time));
            state.time = now;
        }
        put_event(context, record);
        if (state.exiting)
            settle();
        else if (later || is_urgent(record))
            (void)check(mr_record_file_flush(&state.file));
    }
    (void)pthread_setcancelstate(cancellation, NULL);
    errno = saved_errno;
}

void mr_log_append(uint64_t context, const void *record)
{
    if (MR_UNLIKELY(own_thread == 0))
        own_thread = (uint32_t)syscall(SYS_gettid);
    /* The exact clock alone would cost more than all the rest. */
    uint64_t now = nanoseconds(CLOCK_MONOTONIC_COARSE);
    mr_spin_lock(&state.lock);
    if (MR_LIKELY(room() >= MR_RECORD_ROOM && now <= state.time && !is_urgent(record)))
        put_event(context, record);
    else
        append_with_care(context, record, now);
    mr_spin_unlock(&state.lock);
}

void mr_log_settle(void)
{
    int cancellation;
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    mr_spin_lock(&state.lock);
    settle();
    mr_spin_unlock(&state.lock);
    (void)pthread_setcancelstate(cancellation, NULL);
}

/* A signal handler may call exit while its own thread holds the lock. */
__attribute__((destructor)) static void at_exit(void)
{
    if (!MR_LOAD(mr_log_on))
        return;
    uint64_t deadline = mr_clock_ms() + EXIT_PATIENCE_MS;
    for (unsigned tries = 0; !mr_spin_try(&state.lock); mr_backoff(&tries)) {
        if (mr_clock_ms() > deadline)
            return;
    }
    settle();
    /* Other destructors may still free. A window for each such record would be slow. */
    state.exiting = true;
    state.file.mapped = false;
    mr_spin_unlock(&state.lock);
}

static void before_fork(void)
{
    mr_spin_lock(&state.lock);
}

static void after_fork(void)
{
    mr_spin_unlock(&state.lock);
}

static void in_child(void)
{
    if (state.phase == WRITING) {
        mr_record_file_close(&state.file);
        state.phase = FORKED;
    }
    own_thread = 0;
    after_fork();
}

/* A child may make its file after the program has changed its directory. */
static void keep_pattern(const char *pattern)
{
    char folder[PATH_MAX];
    char *to = state.pattern;
    if (*pattern != '/' && getcwd(folder, sizeof folder - 1) != NULL) {
        for (const char *at = folder; *at != '\0'; at++) {
            if (*at == '%')
                *to++ = '%';
            *to++ = *at;
        }
        *to++ = '/';
    }
    (void)snprintf(to, sizeof state.pattern - (size_t)(to - state.pattern), "%s", pattern);
}

static void watch_forks(void)
{
    (void)pthread_atfork(before_fork, after_fork, in_child);
}

uint64_t mr_log_join(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    /* A set-user-ID program must not be told which file to overwrite. */
    const char *pattern = secure_getenv("MOORAGE_TRACE");
    if (pattern == NULL || *pattern == '\0')
        return 0;
    (void)pthread_once(&once, watch_forks);
    int cancellation;
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    mr_spin_lock(&state.lock);
    if (state.phase == UNUSED) {
        keep_pattern(pattern);
        MR_STORE(mr_log_on, begin());
    }
    uint64_t number = ++state.contexts;
    mr_spin_unlock(&state.lock);
    (void)pthread_setcancelstate(cancellation, NULL);
    return number;
}
