/* What all the pools of one context share, and the streams that calls name. */
#ifndef MR_HEAP_ALLOCATOR_H
#define MR_HEAP_ALLOCATOR_H

#include "base/settings.h"
#include "pin/pin_table.h"
#include "stream/argument.h"
#include "stream/device.h"
#include "track/tracker.h"

enum {
    MR_HINTS = 4096
};

typedef struct mr_allocator {
    mr_tracker tracker;
    mr_backend *backend;
    mr_device *devices;
    mr_pins pins;
    mr_settings settings;
    bool forked; /* this is a child's copy, in whatever state the parent's threads left it */
    uint32_t in_flight_as; /* the context's number in the flight recording, or 0 */
    uint64_t recorded_as;  /* the context's number in the recording, or 0 */
    moor_stream idle;
    moor_stream never; /* for the rare free whose order cannot be recorded for lack of memory */

    /* Guards the list of heaps. Only arenas' locks are taken under it. */
    mr_mutex lock;
    struct mr_heap *heaps;
    mr_range_map heaps_by_address;
    unsigned next_slot;

    /* Guards the arenas and spaces that no heap uses. Lookups may still read them. Innermost. */
    mr_mutex spare_lock;
    struct mr_arena *spare_arenas;
    struct mr_space *spare_spaces[64]; /* by the logarithm of their capacity */

    /* By address, the space in which a block was last freed. Any entry may be stale. */
    struct mr_space *hints[MR_HINTS];
} mr_allocator;

moor_status mr_allocator_init(mr_allocator *allocator, mr_backend *backend,
                              const mr_settings *settings);

/* Before the end: waits as mr_allocator_sync_with does, whatever captures were announced. Goes on
 * past a failure. */
moor_status mr_allocator_quiesce(mr_allocator *allocator, uint64_t devices);

/* In a child of fork: marks the allocator, and sends every call off the fast paths. */
void mr_allocator_disable_in_child(mr_allocator *allocator);

/* Replaces MOOR_CURRENT_DEVICE by the device that it stands for. */
moor_status mr_allocator_resolve(mr_allocator *allocator, int *index);

/* Checks a kind and a device. Sets `device` to NULL for host memory on MOOR_NO_DEVICE. */
moor_status mr_allocator_place(mr_allocator *allocator, moor_kind kind, int index,
                               mr_device **device);

/* Waits for every device that this context has used, and for `also` if that is not NULL. */
moor_status mr_allocator_sync(mr_allocator *allocator, mr_device *also);

/* The same, with a bit for each further device. */
moor_status mr_allocator_sync_with(mr_allocator *allocator, uint64_t devices);

/* Refuses a stream object whose last attachment has gone. */
moor_status mr_stream_check_attached(const moor_stream *stream);

/* Whether it is an attached stream that is capturing, as far as the driver need be asked. */
MR_INLINE bool mr_found_capturing(const moor_stream *argument)
{
    if (!mr_is_stream_object(argument) || !MR_LOAD(argument->asks))
        return false;
    const mr_device *device = argument->device;
    return !device->forked &&
           device->backend->ops->stream_capturing(device->backend, device->index, argument->native);
}

/* The stream that `argument` stands for beside memory of `device`, in `pool` if that is not NULL.
 * In a capture that was not announced, that is the graph's. Pair with mr_stream_leave.
 * When it fails for lack of memory, `stream` is one that finishes no sooner, and needs no leave. */
moor_status mr_stream_enter(mr_allocator *allocator, mr_device *device, const moor_pool *pool,
                            moor_stream *argument, moor_stream **stream);

static inline void mr_stream_leave(moor_stream *stream)
{
    mr_stream_type type = MR_LOAD(stream->type);
    if (type == MR_STREAM_RAW || type == MR_STREAM_GRAPH)
        mr_stream_unref(stream);
}

#endif
