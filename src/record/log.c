/* Records go into lanes, each with a buffer for a section of the file, and a lock.
 *
 * At first all threads share one lane, whose order is then exact with no more than the coarse
 * clock. Once threads take turns so often that the lane's cache lines cost more than the exact
 * clock would, each gets a lane of its own and stamps every record, and the reader merges by time.
 *
 * The kernel charges for each byte of the file, so most events are written as repeats.
 */
#include "record/log.h"

#include "base/lock.h"
#include "record/buffer.h"
#include "record/clock.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORDS(type) (sizeof(type) / MR_RECORD_WORD)
#define LANES 32
#define FIRST_SECTION (2 * MR_KIB)
/* For the longest record, with a time and a caller before it. */
#define ROOM (MR_LOG_LONGEST * MR_RECORD_WORD + sizeof(mr_record_time) + sizeof(mr_record_caller))
#define CHORE_NS 4000000
/* Changes of thread between two rounds of chores, past which the threads part. */
#define MOST_TURNS 128
#define EXIT_PATIENCE_MS 1000

static_assert(LANES <= MR_RECORD_MOST_FILLING &&
                  MR_RECORD_LARGEST_BUFFER <= MR_RECORD_LARGEST_SECTION,
              "readers hold no more");

/* The first three words of a block record. */
typedef struct precedent {
    uint64_t head;
    uint64_t address;
    uint64_t stream;
} precedent;

typedef struct lane {
    /* Guards the lane. Whoever holds several takes them in order. */
    _Alignas(MR_CACHE_LINE) mr_spin lock;
    uint32_t thread; /* these three as the section last stated them */
    uint64_t context;
    uint64_t time;
    uint64_t chores_done;
    unsigned turns;
    size_t section_size;
    mr_record_buffer buffer;
    precedent patterns[MR_RECORD_PATTERNS]; /* as the section last stated them */
} lane;

typedef enum phase {
    UNUSED,
    FORKED, /* most children never allocate, so a child's file is made at its first record */
    WRITING,
    STOPPED
} phase;

bool mr_log_on;
bool mr_log_always_part;

static lane lanes[LANES];

/* Read for every record, and written about once. */
static _Alignas(MR_CACHE_LINE) struct {
    bool started;
    bool apart;   /* set under the first lane's lock */
    bool exiting; /* so nobody will flush a buffer later */
    mr_record_clock clock;
} mode;

/* Guards all of this. Taken after a lane's lock. */
static _Alignas(MR_CACHE_LINE) struct {
    mr_mutex lock;
    phase phase;
    uint64_t contexts;
    size_t open_contexts;
    mr_record_file file;
    mr_record_file journal;
    uint64_t keep_since;
    char pattern[MR_RECORD_PATTERN_SIZE];
} shared;

static _Thread_local struct own {
    uint32_t thread;
    lane *lane;
} own;

/* Set once, before there is a record. */
static bool counter_trusted;

/* ---- The file's life. All of it needs the shared lock. ---- */

static void warn(int error)
{
    char text[PATH_MAX + 256];
    char buffer[128];
    const char *cause = error == ESPIPE   ? "it is not a regular file"
                        : error == ESTALE ? "something else has changed its length"
                                          : strerror_r(error, buffer, sizeof buffer);
    int length = snprintf(text, sizeof text,
                          "moorage: warning: cannot record to %s: %s; the program goes on without "
                          "recording\n",
                          shared.file.path, cause);
    /* Not through stdio, whose lock another thread may hold while it waits for ours. */
    (void)!write(STDERR_FILENO, text, (size_t)length);
}

static int state_ending(bool complete, int error)
{
    mr_record_ending ending = {complete ? shared.file.length : 0, .error = (uint32_t)error};
    if (shared.phase != WRITING)
        return 0;
    return mr_record_file_patch(&shared.file, &ending, sizeof ending,
                                offsetof(mr_record_header, ending));
}

static bool check(int error)
{
    if (error == ESTALE)
        mr_record_journal_remove(&shared.journal);
    if (error != 0 && shared.phase != STOPPED) {
        MR_STORE(mr_log_on, false);
        (void)state_ending(true, error);
        shared.phase = STOPPED;
        warn(error);
    }
    return error == 0;
}

static void begin(void)
{
    mr_record_header header = {.version = MR_RECORD_VERSION,
                               .words = WORDS(header),
                               .process = (uint32_t)getpid(),
                               .began = mr_record_nanoseconds(CLOCK_REALTIME)};
    memcpy(header.magic, MR_RECORD_MAGIC, sizeof header.magic);
    mr_record_clock_start(&mode.clock);
    shared.journal.descriptor = -1;
    if (check(mr_record_file_open(&shared.file, shared.pattern, shared.phase == FORKED,
                                  shared.keep_since)) &&
        check(mr_record_file_append(&shared.file, &header, sizeof header))) {
        mr_record_journal_init(&shared.journal, &shared.file, &header);
        shared.phase = WRITING;
    }
}

/* ---- Lanes ---- */

/* The first word goes last, so a process that dies here leaves no half of a record. */
MR_INLINE void put_pair(lane *l, mr_record_type type, uint32_t half, uint64_t word)
{
    uint64_t *to = (uint64_t *)(void *)l->buffer.at;
    to[1] = word;
    MR_STORE(to[0], type | 2 << 8 | (uint64_t)half << 32);
    l->buffer.at += 2 * MR_RECORD_WORD;
}

MR_INLINE void put_time(lane *l, uint64_t now)
{
    put_pair(l, MR_RECORD_TIME, 0, now);
    l->time = now;
}

/* By hash, but so that allocations, frees and uses never displace each other. */
MR_INLINE size_t pattern_for(uint64_t head, uint64_t stream)
{
    static_assert(MR_RECORD_PATTERNS == 16 * 4, "four bits of hash, and two of type");
    return (size_t)(((head >> 16) * 0x9e3779b1U + stream) * 0x9e3779b97f4a7c15U >> 60) * 4 +
           head % 4;
}

static MR_NOINLINE void put_in_full(lane *l, uint64_t now, size_t pattern, const uint64_t *record)
{
    uint64_t head = record[0];
    if (now > l->time)
        put_time(l, now);
    if ((uint8_t)head != MR_RECORD_NAME) {
        l->patterns[pattern] = (precedent){head, record[1], record[2]};
        head |= (uint64_t)(pattern + 1) << 8 * offsetof(mr_record_block, pattern);
    }
    uint64_t *to = (uint64_t *)(void *)l->buffer.at;
    size_t words = head >> 8 & 0xff;
    memcpy(to + 1, record + 1, (words - 1) * MR_RECORD_WORD);
    MR_STORE(to[0], head);
    l->buffer.at += words * MR_RECORD_WORD;
}

MR_INLINE void put_event(lane *l, uint64_t now, uint32_t thread, uint64_t context,
                         const uint64_t *record)
{
    if (MR_UNLIKELY(l->thread != thread || l->context != context)) {
        put_pair(l, MR_RECORD_CALLER, thread, context);
        l->turns += l->thread != thread;
        l->thread = thread;
        l->context = context;
    }
    size_t pattern = pattern_for(record[0], record[2]);
    precedent *last = &l->patterns[pattern];
    int32_t strides = (int32_t)((record[1] - last->address) / MR_RECORD_STRIDE);
    if (MR_UNLIKELY(last->head != record[0] || last->stream != record[2] ||
                    last->address + (uint64_t)strides * MR_RECORD_STRIDE != record[1])) {
        put_in_full(l, now, pattern, record);
        return;
    }
    if (MR_UNLIKELY(now > l->time + UINT16_MAX))
        put_time(l, now);
    uint64_t delay = now > l->time ? now - l->time : 0;
    /* It lacks the address and the stream. */
    uint64_t words = (record[0] >> 8 & 0xff) - 2;
    uint64_t *to = (uint64_t *)(void *)l->buffer.at;
    if (words > 1)
        to[1] = record[3];
    MR_STORE(to[0], (MR_RECORD_FIRST_REPEAT + pattern) | words << 8 | delay << 16 |
                        (uint64_t)strides << 32);
    l->buffer.at += words * MR_RECORD_WORD;
    l->time += delay;
    last->address = record[1];
}

MR_INLINE bool has_room(const lane *l)
{
    return (uintptr_t)l->buffer.end - (uintptr_t)l->buffer.at >= ROOM;
}

/* These three need the shared lock too. */

static bool flush(lane *l)
{
    return check(mr_record_buffer_flush(&l->buffer, &shared.file));
}

static void release(lane *l)
{
    mr_record_buffer_release(&l->buffer);
    l->section_size = 0;
}

/* Sections get their times under the lock, so they lie in the file in the order of those. */
static void next_section(lane *l)
{
    l->section_size = mr_min(mr_max(2 * l->section_size, FIRST_SECTION), MR_RECORD_LARGEST_BUFFER);
    if (shared.phase == FORKED)
        begin();
    /* After exit has begun, nobody would remove a new journal. */
    mr_record_file *journal = MR_LOAD(mode.exiting) ? NULL : &shared.journal;
    if (flush(l) && shared.phase == WRITING &&
        check(mr_record_buffer_advance(&l->buffer, l->section_size, &shared.file, journal))) {
        l->time = mr_record_clock_exact(&mode.clock);
        l->thread = 0;
        memset(l->patterns, 0, sizeof l->patterns);
        put_pair(l, MR_RECORD_SECTION, (uint32_t)l->section_size, l->time);
    }
}

/* Under the lane's lock, since the threads may have parted while this one waited for that. */
MR_INLINE uint64_t stamp(void)
{
    return MR_LOAD(mode.apart) ? mr_record_clock_exact(&mode.clock)
                               : mr_record_clock_coarse(&mode.clock);
}

/* The file's calls are cancellation points, and set errno. */
typedef struct caller_state {
    int error;
    int cancellation;
} caller_state;

static caller_state shield(void)
{
    caller_state saved = {.error = errno};
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.cancellation);
    return saved;
}

static void unshield(caller_state saved)
{
    (void)pthread_setcancelstate(saved.cancellation, NULL);
    errno = saved.error;
}

/* Also if the clock has jumped back. */
MR_INLINE bool chores_are_due(const lane *l, uint64_t now)
{
    return now - l->chores_done >= CHORE_NS;
}

static MR_NOINLINE void put_with_chores(lane *l, uint64_t context, const uint64_t *record)
{
    caller_state saved = shield();
    mr_record_clock_audit(&mode.clock);
    mr_mutex_lock(&shared.lock);
    if (!has_room(l))
        next_section(l);
    uint64_t now = stamp();
    if (has_room(l))
        put_event(l, now, own.thread, context, record);
    /* Before the lock is let go, since a reader stops at a section whose start is missing. */
    (void)flush(l);
    mr_mutex_unlock(&shared.lock);
    /* The counter's rate cannot be told from a shorter time. */
    if ((l->turns > MOST_TURNS || mr_log_always_part) && !MR_LOAD(mode.apart) && now >= CHORE_NS &&
        mr_record_clock_refine(&mode.clock, counter_trusted))
        MR_STORE(mode.apart, true);
    if (chores_are_due(l, now) || l->turns > MOST_TURNS) {
        l->turns = 0;
        l->chores_done = now;
    }
    unshield(saved);
}

static MR_NOINLINE struct own enrol(void)
{
    static uint32_t threads;
    own.thread = (uint32_t)syscall(SYS_gettid);
    own.lane = &lanes[__atomic_fetch_add(&threads, 1, __ATOMIC_RELAXED) % LANES];
    return own;
}

void mr_log_append(uint64_t context, const uint64_t *record)
{
    struct own me = own;
    if (MR_UNLIKELY(me.thread == 0))
        me = enrol();
    /* The exact clock is slow, and only in this order does taking the lock overlap with it. If
     * another thread moves the lane's time on meanwhile, that is a moment of this call too. */
    bool apart = MR_LOAD(mode.apart);
    uint64_t now = apart ? mr_record_clock_exact(&mode.clock) : 0;
    lane *l = apart ? me.lane : lanes;
    mr_spin_lock(&l->lock);
    if (!apart)
        now = stamp();
    /* A program often dies of a failed allocation, so that does not wait in a buffer. */
    bool urgent = (uint8_t)record[0] == MR_RECORD_FAILURE || MR_LOAD(mode.exiting);
    if (MR_LIKELY(has_room(l) && !chores_are_due(l, now) && l->turns <= MOST_TURNS && !urgent))
        put_event(l, now, me.thread, context, record);
    else
        put_with_chores(l, context, record);
    mr_spin_unlock(&l->lock);
}

/* ---- Contexts, exit and fork ---- */

static void unlock_lanes(const lane *end)
{
    for (lane *l = lanes; l != end; l++)
        mr_spin_unlock(&l->lock);
}

/* A signal handler may call exit while its own thread is in a lane, so from then on this gives up
 * after a while if it `may_fail`. */
static bool try_lock_all(bool may_fail)
{
    uint64_t deadline = mr_clock_ms() + EXIT_PATIENCE_MS;
    for (lane *l = lanes; l != lanes + LANES; l++) {
        for (unsigned tries = 0; !mr_spin_try(&l->lock); mr_backoff(&tries)) {
            if (may_fail && MR_LOAD(mode.exiting) && mr_clock_ms() > deadline) {
                unlock_lanes(l);
                return false;
            }
        }
    }
    mr_mutex_lock(&shared.lock);
    return true;
}

static void lock_all(void)
{
    (void)try_lock_all(false);
}

static void unlock_all(void)
{
    mr_mutex_unlock(&shared.lock);
    unlock_lanes(lanes + LANES);
}

/* The journal stays if it has something that could not be written. */
static void finish(void)
{
    bool written = true;
    for (lane *l = lanes; l != lanes + LANES; l++) {
        written &= flush(l);
        release(l);
    }
    (void)check(state_ending(true, 0));
    if (written)
        mr_record_journal_remove(&shared.journal);
    else
        mr_record_file_close(&shared.journal);
}

static void end_context(void)
{
    for (lane *l = lanes; l != lanes + LANES; l++)
        (void)flush(l);
    if (--shared.open_contexts == 0)
        finish();
}

void mr_log_leave(void)
{
    caller_state saved = shield();
    if (try_lock_all(true)) {
        end_context();
        unlock_all();
    }
    unshield(saved);
}

/* Other destructors may still free after this one. */
__attribute__((destructor)) static void at_exit(void)
{
    if (!MR_LOAD(mode.started))
        return;
    MR_STORE(mode.exiting, true);
    if (try_lock_all(true)) {
        finish();
        unlock_all();
    }
}

static void in_child(void)
{
    for (lane *l = lanes; l != lanes + LANES; l++)
        release(l);
    if (shared.phase != UNUSED) {
        mr_record_file_close(&shared.file);
        mr_record_file_close(&shared.journal);
    }
    if (shared.phase == WRITING)
        shared.phase = FORKED;
    mode.apart = false;
    own.thread = 0;
    unlock_all();
}

static void prepare(void)
{
    counter_trusted = mr_record_counter_trusted();
    (void)pthread_atfork(lock_all, unlock_all, in_child);
}

uint64_t mr_log_join(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    /* A set-user-ID program must not be told which file to overwrite. */
    const char *pattern = secure_getenv("MOORAGE_TRACE");
    if (pattern == NULL || *pattern == '\0')
        return 0;
    caller_state saved = shield();
    (void)pthread_once(&once, prepare);
    mr_mutex_lock(&shared.lock);
    if (shared.phase == UNUSED) {
        /* A child may make its file after the program has changed its directory. */
        mr_record_make_absolute(pattern, shared.pattern);
        const char *since = secure_getenv("MOORAGE_TRACE_SINCE");
        shared.keep_since =
            since != NULL && *since != '\0' ? strtoull(since, NULL, 10) : UINT64_MAX;
        begin();
        MR_STORE(mode.started, true);
        MR_STORE(mr_log_on, shared.phase == WRITING);
    } else if (shared.open_contexts == 0) {
        (void)check(state_ending(false, 0));
    }
    shared.open_contexts++;
    uint64_t number = ++shared.contexts;
    mr_mutex_unlock(&shared.lock);
    unshield(saved);
    return number;
}
