/* A stream as the heap sees it: a count of ticks, and fences that tell which have finished.
 *
 * A tick is read with mr_stream_now and stands for all work queued on the stream before the read.
 * A fence first advances the count, then records an event, so it covers every tick read earlier.
 *
 * A fence is eager if it is recorded inside a call that frees after the stream's work. Any other
 * is lazy: it may cover work queued long after the last free, such as a collective that needs the
 * would-be waiter. So streams wait only for eager fences, and only where the user has set a
 * slack. Any fence can be polled, and the host can wait for it for a bounded time.
 *
 * An event on the legacy stream is a barrier between blocking streams. A free may add one, since
 * the vendor's free waits for them all. So a lazy fence there has no event, and is a query of the
 * stream.
 *
 * Recording is best effort. A tick that no fence covers is reached by a wait for the whole device.
 */
#ifndef MR_STREAM_TIMELINE_H
#define MR_STREAM_TIMELINE_H

#include "backend/backend.h"
#include "base/lock.h"
#include "track/extra.h"

enum {
    MR_FENCES = 32,
    MR_ARENA_SLOTS = 8
};

typedef enum mr_stream_type {
    MR_STREAM_ATTACHED, /* may be touched at any time, unless it is capturing */
    MR_STREAM_LEGACY,   /* the same, unless any stream is capturing */
    MR_STREAM_RAW,      /* may be touched only inside a call that was given its handle */
    MR_STREAM_CLOSED,   /* detached; never touched again */
    MR_STREAM_DEVICE,   /* all of a device's work */
    MR_STREAM_GRAPH,    /* a raw handle under capture; finishes when its graph is gone */
    MR_STREAM_IDLE,     /* no work */
} mr_stream_type;

/* Reasons for which a free on the stream leaves the fast path. */
enum {
    MR_SLOW_FREE_FENCING = 1, /* another stream may want its pages, so frees record fences */
    MR_SLOW_FREE_OTHER = 2,   /* capturing or closed */
};

typedef struct mr_fence {
    mr_event event;
    uint64_t tick;
    bool eager;
    bool queried; /* its event is unused; only ever the newest, since it may never be seen to end */
} mr_fence;

/* Shared with the driver's callback, which may come after the context is closed. */
typedef struct mr_graph_token {
    unsigned owners;
    bool gone;
} mr_graph_token;

struct moor_stream {
    /* A cache by pool slot. An entry is checked under its arena's lock. */
    struct mr_arena *arenas[MR_ARENA_SLOTS];
    uint64_t now;
    unsigned slow_free;
    bool asks; /* attached, and the driver must be asked at each call whether it is capturing */
    bool announces; /* the user has promised to announce its captures; under the device's lock */
    mr_stream_type type;
    struct mr_device *device; /* NULL for a context's idle and never-finishing streams */
    void *native;
    uint64_t id;        /* the driver's, of a raw stream or a capture */
    moor_pool *capture; /* the private pool of an announced capture */

    /* Guards the fences, `capture` and `type`, and is held across the driver calls that record and
     * query. Never taken under an arena's lock. The ticks are also read without it. */
    _Alignas(MR_CACHE_LINE) mr_mutex lock;
    unsigned fences_coming; /* from frees on a raw stream that have already given up their pages */
    bool withheld;    /* a private pool's timeline, not to be fenced while the pool is referenced */
    uint64_t reached; /* every tick up to this one has finished */
    uint64_t waitable; /* or has an eager fence */
    uint64_t wanted;   /* somebody polled for this one when it could not be recorded */
    uint64_t stuck;    /* a bounded wait for this one ran out */
    uint64_t syncing;  /* the wait for the whole device that is under way covers this one */
    size_t fence_count;
    mr_fence fences[MR_FENCES]; /* unfinished, oldest first; those past the count keep events */
    mr_graph_token *graph;

    /* Arenas, sync points and calls in progress each have a reference; see device.h for the rest.
     */
    int64_t refs;
    size_t attachments;
    bool owned;    /* we made the native stream */
    uintptr_t key; /* in its device's map for its type, if it has one */
    moor_stream *next;
};

MR_INLINE uint64_t mr_stream_now(const moor_stream *stream)
{
    return MR_LOAD(stream->now);
}

/* As far as is known without asking the driver. */
static inline bool mr_stream_reached(const moor_stream *stream, uint64_t tick)
{
    return MR_LOAD(stream->reached) >= tick;
}

static inline bool mr_stream_waitable(const moor_stream *stream, uint64_t tick)
{
    return MR_LOAD(stream->waitable) >= tick || mr_stream_reached(stream, tick);
}

/* The caller already has a reference, or knows that something else does. */
static inline moor_stream *mr_stream_ref(moor_stream *stream)
{
    __atomic_fetch_add(&stream->refs, 1, __ATOMIC_RELAXED);
    return stream;
}

static inline void mr_stream_unref(moor_stream *stream)
{
    __atomic_fetch_sub(&stream->refs, 1, __ATOMIC_RELEASE);
}

/* For a stream that nothing may reference any more. Fails while it is being given a new life; on
 * success it may be in one. */
static inline bool mr_stream_try_ref(moor_stream *stream)
{
    if (__atomic_fetch_add(&stream->refs, 1, __ATOMIC_ACQUIRE) >= 0)
        return true;
    mr_stream_unref(stream);
    return false;
}

/* Records an eager fence if the stream may be touched, and else asks for a lazy one. `given` says
 * that this call was given it. */
void mr_stream_fence(moor_stream *stream, bool given);

/* At the start of a capture whose streams are not named: waits out any record under way and, if
 * `wanted`, records a lazy fence. Returns false if the stream is capturing already. */
bool mr_stream_last_fence(moor_stream *stream, bool wanted);

/* For a call that was given this raw stream: records the lazy fence that a poll asked for. */
void mr_stream_catch_up(moor_stream *stream);

/* Records the last fence, which covers every tick there will ever be, and closes the stream. */
void mr_stream_close(moor_stream *stream);

/* Asks the driver how far the stream is, recording a lazy fence if `tick` has none. */
bool mr_stream_poll(moor_stream *stream, uint64_t tick);

/* Makes `waiter`, which this call was given, wait for a waitable tick. Sets `covered` to the last
 * tick that it now comes after. Returns whether that worked. */
bool mr_stream_wait(moor_stream *waiter, moor_stream *stream, uint64_t tick, uint64_t *covered);

/* Whether a fence covers `tick`, so that the host can wait for it. */
bool mr_stream_fenced(moor_stream *stream, uint64_t tick);

/* Whether none does, and only a wait for the whole device can show that it has finished. */
bool mr_stream_needs_sync(moor_stream *stream, uint64_t tick);

/* Whether the host has given up on work that is still unfinished. */
static inline bool mr_stream_stuck(const moor_stream *stream)
{
    return !mr_stream_reached(stream, MR_LOAD(stream->stuck));
}

/* Around a wait for the whole device, which reaches every tick that was read before it. */
void mr_stream_before_sync(moor_stream *stream);
void mr_stream_after_sync(moor_stream *stream);

/* Makes the host wait for as much of the stream's work as can be fenced. */
moor_status mr_stream_await_all(moor_stream *stream, uint64_t deadline);

/* Makes the host wait for a fenced tick for as long as earlier fences keep finishing:
 * MOOR_ERR_BUSY, and the stream is stuck, once none has for `timeout_ms`. */
moor_status mr_stream_await_progress(moor_stream *stream, uint64_t tick, unsigned timeout_ms);

/* Makes the host wait for a fenced tick. MOOR_ERR_BUSY if `deadline` on mr_clock_ms comes first. A
 * capture may end the wait early, so success does not say that the tick is reached. */
moor_status mr_stream_await(moor_stream *stream, uint64_t tick, uint64_t deadline);

/* Asks the driver, if it must be asked, about a referenced stream that the call was not given. */
bool mr_stream_found_capturing(moor_stream *stream);

/* Readies a stream that nothing references for a new life, keeping its events. */
void mr_stream_reset(moor_stream *stream, mr_stream_type type, void *native);
void mr_stream_destroy(moor_stream *stream);

/* Ties a graph stream's end to that of the graph being captured. */
moor_status mr_stream_watch_graph(moor_stream *stream);

#endif
