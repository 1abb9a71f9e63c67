/* A bounded stock of pinned buffers for one device, each reused once the work on it has finished.
 * They are pinned in slabs, when the others are all in use. */
#ifndef MR_COPY_BUFFERS_H
#define MR_COPY_BUFFERS_H

#include "base/lock.h"
#include "pin/pinned.h"

/* Within one registration. */
typedef struct mr_buffer {
    uintptr_t base;
    uintptr_t alias;
    mr_event event; /* after its last work */
    void *stream;   /* of that work. Only compared, and only to save time */
    bool overdue;   /* somebody has waited for that stream in vain */
    struct mr_buffer *next;
} mr_buffer;

typedef struct mr_buffer_shape {
    size_t size; /* a multiple of 8 */
    size_t per_slab;
    size_t slabs; /* at most */
} mr_buffer_shape;

/* All zero but for the first three is an empty stock. */
typedef struct mr_buffers {
    mr_pins *pins;
    int device;
    mr_buffer_shape shape;

    /* Guards the rest. Held across polls and pinning, but never while the host waits for work. A
     * buffer that has been taken is on neither list. */
    mr_mutex lock;
    struct mr_buffer_slab *slabs;
    size_t slab_count;
    uint64_t retry_at; /* on mr_clock_ms, after pinning failed */
    mr_buffer *idle;
    mr_buffer *busy; /* oldest first */
    mr_buffer *newest;
} mr_buffers;

/* A buffer that no work uses, or NULL, and then the caller must do without. With `may_wait`, the
 * host waits a short time for one if the stock cannot grow. */
mr_buffer *mr_buffers_take(mr_buffers *buffers, bool may_wait);

/* Gives back one that no work uses. */
void mr_buffers_give(mr_buffers *buffers, mr_buffer *buffer);

/* Records that the work queued so far on `stream` uses it. If that fails, nothing can tell when it
 * is free: the caller has lost it, and it is never used again. */
moor_status mr_buffers_mark(mr_buffers *buffers, mr_buffer *buffer, void *stream);

/* Gives back one that is marked. */
void mr_buffers_give_marked(mr_buffers *buffers, mr_buffer *buffer);

/* No work may use any. Goes on past a failure. */
moor_status mr_buffers_destroy(mr_buffers *buffers);

#endif
