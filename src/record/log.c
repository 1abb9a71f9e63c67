/* Records go into shards, each with a lock and a buffer for a section of the file.
 *
 * At first all threads share one shard, whose order is then exact with no more than the coarse
 * clock. Once threads alternate so often that the shard's cache lines cost more than the exact
 * clock would, each gets a shard of its own and timestamps every record, and the reader merges by
 * time.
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
#define SHARDS 32
#define FIRST_SECTION (2 * MR_KIB)
/* For the longest record, with a time and a caller before it. */
#define ROOM (MR_LOG_LONGEST * MR_RECORD_WORD + sizeof(mr_record_time) + sizeof(mr_record_caller))
#define FLUSH_INTERVAL_NS 4000000
/* Changes of thread within a flush interval, past which each thread gets its own shard. */
#define MAX_SWITCHES 128
#define EXIT_TIMEOUT_MS 1000

static_assert(SHARDS <= MR_RECORD_MAX_OPEN_SECTIONS &&
                  MR_RECORD_LARGEST_BUFFER <= MR_RECORD_LARGEST_SECTION,
              "readers hold no more");

/* The first three words of a block record. */
typedef struct pattern_state {
    uint64_t head;
    uint64_t address;
    uint64_t stream;
} pattern_state;

typedef struct shard {
    /* Guards the shard. Whoever holds several takes them in order. */
    _Alignas(MR_CACHE_LINE) mr_spin lock;
    uint32_t thread; /* these three as the section last stated them */
    uint64_t context;
    uint64_t time;
    uint64_t interval_start;
    unsigned switches;
    size_t section_size;
    mr_record_buffer buffer;
    pattern_state patterns[MR_RECORD_PATTERNS]; /* as the section last stated them */
} shard;

typedef enum phase {
    UNUSED,
    FORKED, /* most children never allocate, so a child's file is made at its first record */
    WRITING,
    STOPPED
} phase;

uint8_t mr_recorders;

#ifdef MR_TEST_SWITCHES
bool mr_log_always_shard;
#else
#define mr_log_always_shard false
#endif

static shard shards[SHARDS];

/* Read for every record, and written about once. */
static _Alignas(MR_CACHE_LINE) struct {
    bool started;
    bool sharded; /* set under the first shard's lock */
    bool exiting; /* so nobody will flush a buffer later */
    mr_record_clock clock;
} mode;

/* Guards all of this. Taken after a shard's lock. */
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

static _Thread_local struct thread_state {
    uint32_t id;
    shard *shard;
} this_thread;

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

static int write_ending(bool complete, int error)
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
        (void)__atomic_and_fetch(&mr_recorders, ~MR_RECORDER_LOG, __ATOMIC_RELEASE);
        (void)write_ending(true, error);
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

/* ---- Shards ---- */

/* The first word goes last, so a process that dies here leaves no half of a record. */
MR_INLINE void put_pair(shard *s, mr_record_type type, uint32_t half, uint64_t word)
{
    uint64_t *to = (uint64_t *)(void *)s->buffer.at;
    to[1] = word;
    MR_STORE(to[0], type | 2 << 8 | (uint64_t)half << 32);
    s->buffer.at += 2 * MR_RECORD_WORD;
}

MR_INLINE void put_time(shard *s, uint64_t now)
{
    put_pair(s, MR_RECORD_TIME, 0, now);
    s->time = now;
}

/* By hash, but so that allocations, frees and uses never displace each other. */
MR_INLINE size_t pattern_for(uint64_t head, uint64_t stream)
{
    static_assert(MR_RECORD_PATTERNS == 16 * 4, "four bits of hash, and two of type");
    return (size_t)(((head >> 16) * 0x9e3779b1U + stream) * 0x9e3779b97f4a7c15U >> 60) * 4 +
           head % 4;
}

static MR_NOINLINE void put_in_full(shard *s, uint64_t now, size_t pattern, const uint64_t *record)
{
    uint64_t head = record[0];
    if (now > s->time)
        put_time(s, now);
    if (mr_record_may_be_pattern((uint8_t)head)) {
        s->patterns[pattern] = (pattern_state){head, record[1], record[2]};
        head |= (uint64_t)(pattern + 1) << 8 * offsetof(mr_record_block, pattern);
    }
    uint64_t *to = (uint64_t *)(void *)s->buffer.at;
    size_t words = head >> 8 & 0xff;
    memcpy(to + 1, record + 1, (words - 1) * MR_RECORD_WORD);
    MR_STORE(to[0], head);
    s->buffer.at += words * MR_RECORD_WORD;
}

MR_INLINE void put_event(shard *s, uint64_t now, uint32_t thread, uint64_t context,
                         const uint64_t *record)
{
    if (MR_UNLIKELY(s->thread != thread || s->context != context)) {
        put_pair(s, MR_RECORD_CALLER, thread, context);
        s->switches += s->thread != thread;
        s->thread = thread;
        s->context = context;
    }
    size_t pattern = pattern_for(record[0], record[2]);
    pattern_state *last = &s->patterns[pattern];
    int32_t strides = (int32_t)((record[1] - last->address) / MR_RECORD_STRIDE);
    if (MR_UNLIKELY(last->head != record[0] || last->stream != record[2] ||
                    last->address + (uint64_t)strides * MR_RECORD_STRIDE != record[1])) {
        put_in_full(s, now, pattern, record);
        return;
    }
    if (MR_UNLIKELY(now > s->time + UINT16_MAX))
        put_time(s, now);
    uint64_t delay = now > s->time ? now - s->time : 0;
    /* It lacks the address and the stream. */
    uint64_t words = (record[0] >> 8 & 0xff) - 2;
    uint64_t *to = (uint64_t *)(void *)s->buffer.at;
    if (words > 1)
        to[1] = record[3];
    MR_STORE(to[0], (MR_RECORD_FIRST_REPEAT + pattern) | words << 8 | delay << 16 |
                        (uint64_t)strides << 32);
    s->buffer.at += words * MR_RECORD_WORD;
    s->time += delay;
    last->address = record[1];
}

MR_INLINE bool has_room(const shard *s)
{
    return (uintptr_t)s->buffer.end - (uintptr_t)s->buffer.at >= ROOM;
}

/* These three need the shared lock too. */

static bool flush(shard *s)
{
    return check(mr_record_buffer_flush(&s->buffer, &shared.file));
}

static void release(shard *s)
{
    mr_record_buffer_release(&s->buffer);
    s->section_size = 0;
}

/* Sections get their times under the lock, so they lie in the file in the order of those. */
static void next_section(shard *s)
{
    s->section_size = mr_min(mr_max(2 * s->section_size, FIRST_SECTION), MR_RECORD_LARGEST_BUFFER);
    if (shared.phase == FORKED)
        begin();
    /* After exit has begun, nobody would remove a new journal. */
    mr_record_file *journal = MR_LOAD(mode.exiting) ? NULL : &shared.journal;
    if (flush(s) && shared.phase == WRITING &&
        check(mr_record_buffer_advance(&s->buffer, s->section_size, &shared.file, journal))) {
        s->time = mr_record_clock_exact(&mode.clock);
        s->thread = 0;
        memset(s->patterns, 0, sizeof s->patterns);
        put_pair(s, MR_RECORD_SECTION, (uint32_t)s->section_size, s->time);
    }
}

/* Under the shard's lock, since the log may have become sharded while this one waited for that. */
MR_INLINE uint64_t timestamp(void)
{
    return MR_LOAD(mode.sharded) ? mr_record_clock_exact(&mode.clock)
                                 : mr_record_clock_coarse(&mode.clock);
}

/* The file's calls are cancellation points, and set errno. */
typedef struct caller_state {
    int error;
    int cancellation;
} caller_state;

static caller_state save_caller_state(void)
{
    caller_state saved = {.error = errno};
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.cancellation);
    return saved;
}

static void restore_caller_state(caller_state saved)
{
    (void)pthread_setcancelstate(saved.cancellation, NULL);
    errno = saved.error;
}

/* Also if the clock has jumped back. */
MR_INLINE bool interval_is_over(const shard *s, uint64_t now)
{
    return now - s->interval_start >= FLUSH_INTERVAL_NS;
}

static MR_NOINLINE void put_and_flush(shard *s, uint64_t context, const uint64_t *record)
{
    caller_state saved = save_caller_state();
    mr_record_clock_verify(&mode.clock);
    mr_mutex_lock(&shared.lock);
    if (!has_room(s))
        next_section(s);
    uint64_t now = timestamp();
    if (has_room(s))
        put_event(s, now, this_thread.id, context, record);
    /* Before the lock is let go, since a reader stops at a section whose start is missing. */
    (void)flush(s);
    mr_mutex_unlock(&shared.lock);
    /* The counter's rate cannot be told from a shorter time. */
    if ((s->switches > MAX_SWITCHES || mr_log_always_shard) && !MR_LOAD(mode.sharded) &&
        now >= FLUSH_INTERVAL_NS && mr_record_clock_calibrate(&mode.clock, counter_trusted))
        MR_STORE(mode.sharded, true);
    if (interval_is_over(s, now) || s->switches > MAX_SWITCHES) {
        s->switches = 0;
        s->interval_start = now;
    }
    restore_caller_state(saved);
}

static MR_NOINLINE struct thread_state register_thread(void)
{
    static uint32_t threads;
    this_thread.id = (uint32_t)syscall(SYS_gettid);
    this_thread.shard = &shards[__atomic_fetch_add(&threads, 1, __ATOMIC_RELAXED) % SHARDS];
    return this_thread;
}

void mr_log_append(uint64_t context, const uint64_t *record)
{
    struct thread_state me = this_thread;
    if (MR_UNLIKELY(me.id == 0))
        me = register_thread();
    /* The exact clock is slow, and only in this order does taking the lock overlap with it. If
     * another thread moves the shard's time on meanwhile, that is a moment of this call too. */
    bool sharded = MR_LOAD(mode.sharded);
    uint64_t now = sharded ? mr_record_clock_exact(&mode.clock) : 0;
    shard *s = sharded ? me.shard : shards;
    mr_spin_lock(&s->lock);
    if (!sharded)
        now = timestamp();
    /* A program often dies of a failed allocation, so that does not wait in a buffer. */
    bool urgent = (uint8_t)record[0] == MR_RECORD_FAILURE || MR_LOAD(mode.exiting);
    if (MR_LIKELY(has_room(s) && !interval_is_over(s, now) && s->switches <= MAX_SWITCHES &&
                  !urgent))
        put_event(s, now, me.id, context, record);
    else
        put_and_flush(s, context, record);
    mr_spin_unlock(&s->lock);
}

/* ---- Contexts, exit and fork ---- */

static void unlock_shards(const shard *end)
{
    for (shard *s = shards; s != end; s++)
        mr_spin_unlock(&s->lock);
}

/* A signal handler may call exit while its own thread is in a shard, so from then on this gives up
 * after a while if it `may_fail`. */
static bool try_lock_all(bool may_fail)
{
    uint64_t deadline = mr_clock_ms() + EXIT_TIMEOUT_MS;
    for (shard *s = shards; s != shards + SHARDS; s++) {
        for (unsigned tries = 0; !mr_spin_try(&s->lock); mr_backoff(&tries)) {
            if (may_fail && MR_LOAD(mode.exiting) && mr_clock_ms() > deadline) {
                unlock_shards(s);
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
    unlock_shards(shards + SHARDS);
}

/* The journal stays if it has something that could not be written. */
static void finish(void)
{
    bool written = true;
    for (shard *s = shards; s != shards + SHARDS; s++) {
        written &= flush(s);
        release(s);
    }
    (void)check(write_ending(true, 0));
    if (written)
        mr_record_journal_remove(&shared.journal);
    else
        mr_record_file_close(&shared.journal);
}

static void end_context(void)
{
    for (shard *s = shards; s != shards + SHARDS; s++)
        (void)flush(s);
    if (--shared.open_contexts == 0)
        finish();
}

void mr_log_leave(void)
{
    caller_state saved = save_caller_state();
    if (try_lock_all(true)) {
        end_context();
        unlock_all();
    }
    restore_caller_state(saved);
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
    for (shard *s = shards; s != shards + SHARDS; s++)
        release(s);
    if (shared.phase != UNUSED) {
        mr_record_file_close(&shared.file);
        mr_record_file_close(&shared.journal);
    }
    if (shared.phase == WRITING)
        shared.phase = FORKED;
    mode.sharded = false;
    this_thread.id = 0;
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
    caller_state saved = save_caller_state();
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
        if (shared.phase == WRITING)
            (void)__atomic_or_fetch(&mr_recorders, MR_RECORDER_LOG, __ATOMIC_RELEASE);
    } else if (shared.open_contexts == 0) {
        (void)check(write_ending(false, 0));
    }
    shared.open_contexts++;
    uint64_t number = ++shared.contexts;
    mr_mutex_unlock(&shared.lock);
    restore_caller_state(saved);
    return number;
}
