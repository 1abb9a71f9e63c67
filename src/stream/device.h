/* One device within a context: its first use, and the streams that are known on it.
 * Stream objects are type-stable, and are given a new life once nothing references them. */
#ifndef MR_STREAM_DEVICE_H
#define MR_STREAM_DEVICE_H

#include "stream/timeline.h"
#include "track/range_map.h"

enum {
    MR_RAW_SLOTS = 256
};

typedef struct mr_device {
    moor_stream legacy;
    moor_stream whole; /* MOOR_STREAM_UNKNOWN */
    mr_backend *backend;
    int index;
    bool opened;
    bool legacy_used;
    bool forked;                      /* as in the allocator, for calls that have only a stream */
    bool announces;                   /* the user has promised to announce every capture */
    bool raw_seen;                    /* a call was given a raw handle */
    bool granted;                     /* it was granted a pool */
    mr_device_props props;            /* set before `opened` */
    moor_stream *by_id[MR_RAW_SLOTS]; /* a cache of raw streams */

    /* Guards the first use. Innermost of the three. */
    mr_mutex open_lock;

    /* Held through a wait for the whole device. Only streams' locks are taken under it. */
    mr_mutex sync_lock;

    /* Guards changes of `unnamed_captures`. Outermost. */
    mr_mutex announcing;
    size_t unnamed_captures; /* the part of `captures` that any stream may have joined */

    /* Guards `captures`, and is held across the records that would ruin one. Taken under a
     * stream's lock. */
    mr_mutex gate;
    size_t captures; /* announced and not ended */
    /* Changes when one is announced or ends, and with `announces`. Atomic. */
    uint64_t captures_seen;
    size_t syncs;   /* under way; atomic, and raised only under the gate with no capture */
    size_t queries; /* of the legacy stream; likewise */

    /* Guards the list, the counts, and each stream's identity and attachments. Taken under `gate`,
     * so no stream's lock is taken under it. */
    mr_mutex lock;
    moor_stream *streams;
    size_t stream_count;
    void *rover;           /* of the search for one to renew */
    mr_range_map attached; /* by their handles */
    mr_range_map raw;      /* by their ids */
    mr_range_map graphs;   /* the latest that each handle, or thread, has captured */
    size_t working;        /* streams that may have blocks allocated or freed on them */
    moor_stream *lone;     /* the last that began as the only one of those */
} mr_device;

void mr_device_init(mr_device *device, mr_backend *backend, int index);
void mr_device_destroy(mr_device *device);

moor_status mr_device_open_first(mr_device *device);

static inline moor_status mr_device_open(mr_device *device)
{
    return MR_LOAD(device->opened) ? MOOR_OK : mr_device_open_first(device);
}

/* Whether anybody in the process may have queued work on it. */
static inline bool mr_device_started(mr_device *device)
{
    return MR_LOAD(device->opened) ||
           device->backend->ops->device_started(device->backend, device->index);
}

/* Whether its work may use memory of this context. */
static inline bool mr_device_involved(const mr_device *device)
{
    return MR_LOAD(device->opened) || MR_LOAD(device->legacy_used) || MR_LOAD(device->granted);
}

/* Whether `captures` counts all that are in progress. A raw handle shows that some code which has
 * promised nothing queues work here. */
static inline bool mr_device_knows_captures(const mr_device *device)
{
    return device->backend->never_captures ||
           (MR_LOAD(device->announces) && !MR_LOAD(device->raw_seen));
}

void mr_device_set_announces(mr_device *device, bool announces);
void mr_stream_set_announces(moor_stream *stream, bool announces);

/* Before a driver call that a capture forbids: raises `syncs` or `queries`, and announcements wait
 * until the caller has lowered it. False, and nothing to undo, if a capture is under way. */
bool mr_device_exclude_captures(mr_device *device, size_t *calls);

/* Waits for all its work, if it was started, and so reaches the ticks of all its streams. It ruins
 * no capture, and is MOOR_ERR_BUSY during an announced one. No lock may be held. */
moor_status mr_device_sync(mr_device *device);

/* That wait cannot be given up once begun. So a caller that has not asked for it first waits here,
 * for the streams that are known: MOOR_ERR_BUSY unless they finish by `deadline`. */
moor_status mr_device_await_known(mr_device *device, uint64_t deadline);

/* Whether all of the device's work so far finishes by `deadline`. False wherever no event can cover
 * it all, since a stream that is not known may be waiting for the caller. */
bool mr_device_drains(mr_device *device, uint64_t deadline);

moor_stream *mr_device_legacy(mr_device *device);

/* Sets the id of the stream that a handle stands for. False if that is capturing, or in doubt. */
MR_INLINE bool mr_device_identify(const mr_device *device, void *native, uint64_t *id)
{
    uint64_t capture = 0;
    return device->backend->ops->stream_identify(device->backend, device->index, native, id,
                                                 &capture) == MOOR_OK &&
           capture == 0;
}

/* The stream that a raw handle stands for at this moment, with a reference. Sets `capturing` even
 * when it fails for lack of memory. */
moor_status mr_device_raw(mr_device *device, void *native, moor_stream **stream, bool *capturing);

/* A further timeline of the whole device, with a reference. */
moor_status mr_device_timeline(mr_device *device, moor_stream **stream);

moor_status mr_device_attach(mr_device *device, void *native, bool owned, moor_stream **attached);
moor_status mr_device_detach(moor_stream *stream);

/* Begins an announced capture, or with NULL ends it and returns its pool through `previous`. */
moor_status mr_device_capture(moor_stream *stream, moor_pool *pool, moor_pool **previous);

/* The same for a capture whose streams are not named. */
void mr_device_capture_begin(mr_device *device);
moor_status mr_device_capture_end(mr_device *device);

#endif
