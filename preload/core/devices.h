/* What the preload knows of each device, and what it has to be told of the vendor. */
#ifndef PRELOAD_CORE_DEVICES_H
#define PRELOAD_CORE_DEVICES_H

#include <moorage/host.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#define PRE_MAX_DEVICES 64

typedef enum pre_state {
    PRE_UNUSED,
    PRE_OPEN,
    PRE_REFUSED, /* Moorage could not open it */
    PRE_RETIRED  /* a reset has destroyed the events and registrations that Moorage had there */
} pre_state;

typedef struct pre_device {
    _Alignas(64) int index;
    _Atomic pre_state state;
    atomic_bool shared; /* another library has used Moorage's heap here */

    /* Set before the state is PRE_OPEN. */
    moor_pool *heap;
    moor_pool *_Atomic pinned; /* NULL once it is destroyed */
    bool paged;
    bool checked;  /* MOORAGE_CHECK fills new and freed memory with its own bytes */
    bool recorded; /* under MOORAGE_TRACE */
    bool spills;   /* under MOORAGE_SPILL */
    bool limited;  /* by MOORAGE_LIMIT; any other limit is its setter's own */

    const char *refusal; /* set before the state is PRE_REFUSED, if there is memory */

    atomic_size_t cache_bound; /* see cache.c */
    atomic_size_t trimmed_to;
    atomic_size_t release_threshold; /* of the default pool */
    atomic_bool ordered;             /* it has served a stream-ordered block */

    /* Only CUDA uses these. */
    void *_Atomic primary; /* the primary context; NULL unless it is live */
    unsigned retains;      /* of that, by the program; under pre_lock */
    atomic_ullong peers;   /* a bit for each device that the program gave access */
    atomic_bool plain;     /* it may have served a plain block from pages */
    void *default_pool;    /* NULL if the device has none; set as `heap` is, and so is the next */
    bool reachable;        /* by every other device */
    atomic_uint chances;   /* to unspill, that it has passed up of `pause` */
    atomic_uint pause;

    /* The stream-ordered blocks, for the default pool's attributes. */
    _Alignas(64) atomic_size_t ordered_bytes;
    atomic_size_t ordered_peak;
} pre_device;

struct pre_block;

typedef struct pre_vendor {
    const char *backend;
    const char *other_backend; /* the obstacle if Moorage has chosen another */
    moor_kind pinned_kind;
    const moor_host_options *pinned_options;
    /* A block is aligned and rounded to its unit, which is never less than `least_unit`. */
    size_t least_unit;
    size_t (*unit_of)(const struct pre_block *block);
    /* Finishes opening a device that has its pools. A failure leaves Moorage's message. */
    bool (*open)(pre_device *device, size_t *capacity);
    /* Queues a fill of device memory with zeros. It may span neighbouring blocks. */
    bool (*zero)(const pre_device *device, uintptr_t base, size_t size, void *stream);
} pre_vendor;

/* Whose devices these are. The first vendor to ask for one has them all. */
extern const pre_vendor *_Atomic pre_served_vendor;

extern pre_device pre_devices[PRE_MAX_DEVICES];
/* One more than the highest device that has been in use. */
extern atomic_int pre_device_count;

/* Moorage's default context. NULL until a device is in use, and in a child of fork. */
extern moor_context *_Atomic pre_context;

/* Whether this is the child of a process that had used a device. Any lock may be stuck there. */
extern bool pre_forked;

/* Guards the changes of each device's state, retains and peers, and the attaching of streams. It is
 * recursive, is held across calls of Moorage, and comes before the preload's other locks. */
extern pthread_mutex_t pre_lock;

/* NULL if Moorage's default context is the vendor's, or else why it is not. */
const char *pre_vendor_obstacle(const pre_vendor *vendor);

/* Sets pre_context, and touches no device. Gives NULL, or else why it could not. */
const char *pre_context_open(void);

/* NULL if that number is out of range, or the devices are another vendor's. */
pre_device *pre_device_claim(const pre_vendor *vendor, int index);

/* Whether MOORAGE_LIMIT has a value. */
bool pre_limit_is_set(void);

/* Opens it on first use, and says whether it can be served. `device` may be NULL. */
bool pre_device_open(pre_device *device);

/* Why it cannot. */
const char *pre_device_refusal(const pre_device *device);

/* Stream-ordered blocks outlive a reset, so a retired device has its heap too. */
static inline bool pre_device_has_heap(const pre_device *device)
{
    return device->state == PRE_OPEN || device->state == PRE_RETIRED;
}

/* All zero if they cannot be had. */
moor_stats pre_stats(moor_pool *pool);

/* Gives a block to its pool. An overrun, which the checking mode has reported, is no failure.
 */
moor_status pre_pool_free(uintptr_t base, moor_stream *stream);

/* Whether a library uses Moorage's heap on it without the preload, as the PyTorch adapter does. */
bool pre_device_shared(pre_device *device);

#endif
