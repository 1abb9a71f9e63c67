/* Moorage: stream-ordered accelerator memory. This header has the everyday calls; see also
 * stream.h (streams and graph capture), pool.h (your own pools), host.h (pinned memory), copy.h,
 * tracker.h (the pointer index) and metrics.h (statistics as text).
 *
 * Rules for every call, unless it says otherwise:
 * - Any thread may make it at any time. It leaves the thread's current device unchanged.
 * - It writes its outputs only on success. A call refused for its arguments changes nothing.
 * - It does not wait for the device.
 * - A struct begins with its own size; start from its _INIT macro. Zero is each field's default.
 * - Callbacks run on the calling thread with no library lock held, and may call the library.
 * - In a child of fork, the parent's contexts call no driver. Whatever frees, releases or closes
 *   there succeeds and does nothing, and the rest returns MOOR_ERR_FORKED.
 */
#ifndef MOORAGE_MOORAGE_H
#define MOORAGE_MOORAGE_H

#include <stddef.h>
#include <stdint.h>

#define MOOR_VERSION_MAJOR 0
#define MOOR_VERSION_MINOR 2
#define MOOR_VERSION_PATCH 0

#define MOOR_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define MOOR_STRUCT_INIT(type)                                                                     \
    ([] {                                                                                          \
        type fresh{};                                                                              \
        fresh.struct_size = sizeof(type);                                                          \
        return fresh;                                                                              \
    }())
extern "C" {
#else
#define MOOR_STRUCT_INIT(type)                                                                     \
    {                                                                                              \
        .struct_size = sizeof(type)                                                                \
    }
#endif

typedef struct moor_context moor_context;
typedef struct moor_pool moor_pool;
typedef struct moor_stream moor_stream;

/* The numbers never change. Later releases add codes. */
typedef enum moor_status {
    MOOR_OK = 0,
    MOOR_ERR_INVALID = 1,          /* an argument or setting that no code below describes */
    MOOR_ERR_OUT_OF_MEMORY = 2,    /* the limit, the source or the host's own memory */
    MOOR_ERR_BAD_DEVICE = 3,       /* no such device */
    MOOR_ERR_BAD_ALIGNMENT = 4,    /* not a power of two, or above MOOR_MAX_ALIGNMENT */
    MOOR_ERR_TOO_LARGE = 5,        /* a size that no address space holds */
    MOOR_ERR_UNKNOWN_POINTER = 6,  /* in no live block or tracked range */
    MOOR_ERR_INTERIOR_POINTER = 7, /* inside a block where its base is needed */
    MOOR_ERR_DOUBLE_FREE = 8,      /* a pool's address, but no live block is there */
    MOOR_ERR_OUT_OF_RANGE = 9,     /* starts in a block and ends past it */
    MOOR_ERR_OVERLAP = 10,         /* overlaps a range that is already tracked */
    MOOR_ERR_WRONG_ORIGIN = 11,    /* freeing a foreign range, or untracking a pool's block */
    MOOR_ERR_ADDRESS_TAKEN = 12,   /* the required address is not free */
    MOOR_ERR_BUSY = 13,            /* still in use; try again once it is not */
    MOOR_ERR_NOT_PEER = 14,        /* that device cannot reach this one's memory */
    MOOR_ERR_UNSUPPORTED = 15,     /* the backend or pool lacks this */
    MOOR_ERR_NO_DRIVER = 16,       /* the backend's driver is not installed */
    MOOR_ERR_DRIVER = 17,          /* the driver failed; the message has its code */
    MOOR_ERR_CANCELLED = 18,       /* at the caller's wish */
    MOOR_ERR_FORKED = 19,          /* the context is a parent process's */
    MOOR_ERR_OVERRUN = 20, /* MOORAGE_CHECK: the block is freed, but was written past its end */
    MOOR_ERR_DISCONNECTED = 21, /* the other end of a socket is gone, or stopped in a message */
    MOOR_STATUS_FORCE_32_BITS = 0x7fffffff
} moor_status;

typedef enum moor_kind {
    MOOR_DEVICE = 0, /* device memory, reused in stream order */
    MOOR_PINNED = 1, /* page-locked host memory, reused once the work on it has finished */
    MOOR_HOST = 2,   /* pageable host memory, likewise */
    /* Only some backends have the rest; see moor_backend_kinds. They always belong to a device.
     * The host can touch managed memory, so that is reused like pinned memory. */
    MOOR_MANAGED = 3,            /* migrates between the host and the devices */
    MOOR_FINE_GRAINED = 4,       /* device memory that is coherent while a kernel runs */
    MOOR_UNCACHED = 5,           /* the same, and the device does not cache it */
    MOOR_PINNED_COHERENT = 6,    /* pinned, and coherent while a kernel runs */
    MOOR_PINNED_NONCOHERENT = 7, /* pinned, and coherent only where work synchronises */
    MOOR_WRITE_COMBINED = 8,     /* pinned, and slow for the host to read */
    MOOR_KIND_FORCE_32_BITS = 0x7fffffff
} moor_kind;

/* For host memory that belongs to no device. Its NULL stream is one with no work. */
#define MOOR_NO_DEVICE (-1)
/* Where a pool is made or found, or host memory registered: the device that the calling thread has
 * chosen with its vendor's runtime at the time of that call, or 0 if it has chosen none. */
#define MOOR_CURRENT_DEVICE (-1000)

/* Wherever a stream is taken: NULL is the legacy default stream of the block's device. */
#define MOOR_STREAM_PER_THREAD ((moor_stream *)1) /* the calling thread's default stream */
#define MOOR_STREAM_UNKNOWN ((moor_stream *)2)    /* any stream of the device may use the block */
#define MOOR_STREAM_IDLE ((moor_stream *)3)       /* no queued work uses the block */

#define MOOR_MIN_ALIGNMENT ((size_t)256)
#define MOOR_MAX_ALIGNMENT ((size_t)1 << 30)

/* ---- Contexts ---- */

#define MOOR_SLACK_NEVER_WAIT SIZE_MAX

/* A field left zero takes its MOORAGE_* environment variable, then the default. */
typedef struct moor_options {
    size_t struct_size;
    /* "cuda", "hip", "ascend", "host" or "sim". Default: the installed vendor driver, and "host"
     * without one. */
    const char *backend;
    /* Most bytes that each default pool of device memory may reserve, fine-grained and uncached
     * too. Managed memory is not bound by it. Default: no limit. */
    size_t limit;
    /* Bytes that may sit behind other streams' unfinished work before an allocation waits for them.
     * By default that is 128 MiB, or 1/32 of the pool if that is more, and only the host waits, for
     * a bounded time; that cannot deadlock. With a value of yours the stream is made to wait
     * instead, up to a point at which memory was freed after the other one's work. Set none if work
     * before such a point may wait for later work of another stream, as collectives can. With
     * MOOR_SLACK_NEVER_WAIT the pool grows for as long as it can. */
    size_t slack;
} moor_options;
#define MOOR_OPTIONS_INIT MOOR_STRUCT_INIT(moor_options)

/* Loads the driver but touches no device. `options` may be NULL. */
MOOR_API moor_status moor_open(const moor_options *options, moor_context **context);

/* Waits for the devices that were used, then releases everything, live blocks too. No other call
 * on this context may be running, and no capture. The context is gone whatever the result. */
MOOR_API moor_status moor_close(moor_context *context);

/* Changes moor_options.slack from now on; 0 is the built-in default. */
MOOR_API moor_status moor_set_slack(moor_context *context, size_t slack);

/* The context's own pool of that kind on that device, made on first use. A kind that the
 * backend lacks is MOOR_ERR_UNSUPPORTED, here and elsewhere. */
MOOR_API moor_status moor_pool_default(moor_context *context, moor_kind kind, int device,
                                       moor_pool **pool);

/* ---- Blocks ---- */

/* A block for work queued on `stream` from now on. With MOOR_STREAM_IDLE or MOOR_STREAM_UNKNOWN
 * it is ready for any stream. Size 0 gives NULL. Under the default slack the host may wait, for a
 * bounded time, for other streams' work, or for its own where memory is scarce: see
 * moor_options.slack. As the last step before MOOR_ERR_OUT_OF_MEMORY it waits as moor_pool_trim
 * does; so may a pinned or managed pool that replaces outgrown segments, where captures are
 * announced. */
MOOR_API moor_status moor_alloc(moor_pool *pool, size_t size, moor_stream *stream, void **pointer);

/* Fail with MOOR_ERR_ADDRESS_TAKEN when `address` cannot be had. */
#define MOOR_ALLOC_REQUIRE_ADDRESS 0x1u
/* Pages that no other block shares; in a segmented pool a segment, and so a registration. Not for a
 * fixed pool. If the block can be exported (share.h) they are zeroed first, and the call waits for
 * that. */
#define MOOR_ALLOC_OWN_PAGES 0x2u
/* The caller has another way if there is no room. So the block does not spill (pool.h), and a
 * failure is none to statistics, events and recordings. */
#define MOOR_ALLOC_TENTATIVE 0x4u
/* For a pool that spills: all of the block lies in RAM, and stays there. It is for data that is
 * seldom used. It cannot have its own pages or an address. */
#define MOOR_ALLOC_IN_RAM 0x8u

typedef struct moor_alloc_options {
    size_t struct_size;
    /* A power of two. Values below MOOR_MIN_ALIGNMENT mean that. */
    size_t alignment;
    /* Tail slack: the size is rounded up to a multiple of this, then this is added.
     * Default: the pool's. */
    size_t padding;
    /* Taken if the whole range is free memory of this pool, and no work that this stream does
     * not follow still uses it or, once its pages have moved away, its addresses. Old contents are
     * not kept. */
    void *address;
    uint64_t flags; /* MOOR_ALLOC_* */
} moor_alloc_options;
#define MOOR_ALLOC_OPTIONS_INIT MOOR_STRUCT_INIT(moor_alloc_options)

/* moor_alloc with options, which may be NULL. */
MOOR_API moor_status moor_alloc_with(moor_pool *pool, size_t size, moor_stream *stream,
                                     const moor_alloc_options *options, void **pointer);

/* Declares that work on a further stream uses the block that holds `pointer`. Its free then also
 * comes after whatever is queued on that stream by the time of the free. */
MOOR_API moor_status moor_use(moor_context *context, const void *pointer, moor_stream *stream);

/* Frees a block after the work queued so far on `stream`, on the allocating stream and on those
 * declared with moor_use. MOOR_STREAM_IDLE vouches for all of them. MOOR_STREAM_UNKNOWN covers the
 * whole device. Never fails for lack of memory. NULL succeeds.
 *
 * No event covers MOOR_STREAM_UNKNOWN, or a raw stream that is not this call's. If such frees have
 * made the pool grow by more than the default slack, one of them waits for the device, as cudaFree
 * does, each time that much has piled up. */
MOOR_API moor_status moor_free(moor_context *context, void *pointer, moor_stream *stream);

/* For a caller that holds a lock which other threads or callbacks may need, such as Python's GIL.
 * These allocate or free only if that takes no wait, no callback and no call of the driver or the
 * system, and then return nonzero. Otherwise, and for any bad argument, they return 0 and change
 * nothing: release your lock and call moor_alloc_with or moor_free. They always return 0 during a
 * recording, and for a stream about which the driver must be asked (stream.h), as a raw one. */
MOOR_API int moor_try_alloc(moor_pool *pool, size_t size, size_t alignment, moor_stream *stream,
                            void **pointer);
MOOR_API int moor_try_free(moor_context *context, void *pointer, moor_stream *stream);

/* ---- Lookup ---- */

#define MOOR_NAME_SIZE 64

/* What an application may attach to a block; see moor_annotate in tracker.h. */
typedef struct moor_label {
    int32_t id;
    uint32_t flags;
    void *pointer;
    char name[MOOR_NAME_SIZE]; /* NUL-terminated */
} moor_label;

/* What a pointer supports. A bit that is set is a promise. */
#define MOOR_TRAIT_EXPORT 0x1u      /* moor_export and moor_export_to (share.h) */
#define MOOR_TRAIT_CLASSIC_IPC 0x2u /* cudaIpcGetMemHandle, or the vendor's equivalent */
#define MOOR_TRAIT_DMABUF 0x4u      /* moor_export_dmabuf */
/* Other memory may come to lie at these addresses: once the block is freed, or across a sleep. */
#define MOOR_TRAIT_REMAPPABLE 0x8u
#define MOOR_TRAIT_IMPORTED 0x10u /* it is another process's, and moor_unimport undoes it */
#define MOOR_TRAIT_SPILLED 0x20u  /* some of it lies in RAM; see moor_pool_set_spill */
#define MOOR_TRAIT_USED 0x40u     /* moor_use or a copy has declared a use on a further stream */

typedef struct moor_info {
    size_t struct_size;
    void *base;
    size_t size;    /* as asked */
    size_t offset;  /* of the pointer looked up */
    size_t rounded; /* what the block occupies, with padding and rounding */
    moor_kind kind;
    int device;
    moor_pool *pool;   /* NULL for a foreign range */
    uint64_t sequence; /* unique in the context, never 0; rising within one pool and stream */
    size_t depth;      /* how many blocks or ranges enclose this one */
    moor_label label;
    uint64_t traits; /* MOOR_TRAIT_* */
} moor_info;
#define MOOR_INFO_INIT MOOR_STRUCT_INIT(moor_info)

/* Finds the innermost live block or tracked range that holds `pointer`, or else the registered
 * range (host.h) that reaches furthest from it, and checks that `length` bytes from there lie
 * within its size. Takes no lock and calls no driver.
 *
 * A device's own address for pinned memory is found too. `base` is the host's all the same. */
MOOR_API moor_status moor_lookup(moor_context *context, const void *pointer, size_t length,
                                 moor_info *info);

/* ---- Statistics, limits and trimming ---- */

/* A pool's figures include those of its private pools. While other threads allocate, each figure
 * is one that held for each stream at some moment during the call. */
typedef struct moor_stats {
    size_t struct_size;
    size_t blocks;    /* live */
    size_t requested; /* bytes of live blocks, as asked */
    size_t rounded;   /* the same with padding and rounding */
    size_t cached;    /* the part of reserved that no block or sparse buffer uses */
    size_t pending;   /* the part of cached that is freed and waits for work or importers */
    size_t reserved;  /* physical bytes held from the source */
    /* Exact on one stream or after moor_pool_exact_peaks; otherwise an upper bound. */
    size_t peak_requested;
    size_t peak_rounded;
    size_t peak_reserved;
    size_t limit; /* 0: none */
    uint64_t allocations;
    uint64_t failed_allocations;
    uint64_t pages_moved;  /* mapped at a further address */
    uint64_t stream_waits; /* one stream made to wait for another, under a slack of yours */
    uint64_t host_waits;   /* the host waited for the device */
    /* The rest is for pools that pin their own memory (host.h), and not their private pools. */
    size_t locked;         /* the part of reserved that is pinned by now */
    size_t misplaced;      /* the part that is not on the NUMA node wanted, by samples */
    uint64_t pin_failures; /* times that pageable memory was taken instead */
    size_t asleep;         /* not part of reserved: what moor_wake will take again (sleep.h) */
    /* RAM that stands in for device memory, and is no part of reserved. A private pool has none of
     * these, and counts its pages as reserved wherever they lie. */
    size_t spilled;
    size_t spilled_live; /* the part that live blocks use */
    size_t peak_spilled;
    size_t spill_limit; /* 0: it does not spill */
} moor_stats;
#define MOOR_STATS_INIT MOOR_STRUCT_INIT(moor_stats)

MOOR_API moor_status moor_pool_stats(moor_pool *pool, moor_stats *stats);

/* Sets each peak to the present value. */
MOOR_API moor_status moor_pool_reset_peaks(moor_pool *pool);

/* Sets the most bytes the pool may reserve; 0 lifts the limit. A limit below what is reserved
 * trims as moor_pool_trim does; what live blocks hold above it stays, and the pool cannot grow. */
MOOR_API moor_status moor_pool_set_limit(moor_pool *pool, size_t limit);

/* Gives whole free pages or segments back to the source until at most `keep` bytes are cached.
 * Waits up to 30 seconds for the work that last used them; during an announced capture it takes
 * only what is idle. For a segment, or memory that no event covers (moor_free), it then waits for
 * the whole device, as cudaFree does. Free pages in RAM (moor_pool_set_spill) all go. */
MOOR_API moor_status moor_pool_trim(moor_pool *pool, size_t keep);

typedef struct moor_pressure {
    size_t struct_size;
    moor_pool *pool;
    size_t size;         /* as asked */
    moor_stream *stream; /* as passed to the call */
    size_t attempt;      /* counts from 0 */
} moor_pressure;

/* Called when an allocation is about to fail; moor_error_message has the cause. Return nonzero,
 * having freed something, to have it tried again. Allocations that fail inside the callback do not
 * call it again. */
typedef int moor_pressure_fn(void *user, const moor_pressure *pressure);

/* Replaces the pool's callback; NULL removes it. A call already under way may still use the old. */
MOOR_API moor_status moor_pool_on_pressure(moor_pool *pool, moor_pressure_fn *callback, void *user);

/* ---- Errors and facts ---- */

/* Why this thread's last call failed, with the numbers. Like errno, it means something only right
 * after a failure: a call that succeeds may change it too. */
MOOR_API const char *moor_error_message(void);

/* The code's own name, such as "MOOR_ERR_BUSY". */
MOOR_API const char *moor_status_name(moor_status status);

/* The loaded library's version, such as "0.2.0". */
MOOR_API const char *moor_version(void);

MOOR_API const char *moor_backend_name(const moor_context *context);
MOOR_API int moor_device_count(const moor_context *context);

/* Bit k is set if the backend has the moor_kind k. */
MOOR_API uint64_t moor_backend_kinds(const moor_context *context);

/* Such as "fine_grained", as in statistics and in Python. */
MOOR_API const char *moor_kind_name(moor_kind kind);

#define MOOR_VERSION_SIZE 256

/* The driver's version as its vendor writes it, such as "24.1.rc2"; on cuda, the newest CUDA that
 * it supports. MOOR_ERR_OUT_OF_RANGE if it does not fit, which in MOOR_VERSION_SIZE bytes it does.
 */
MOOR_API moor_status moor_driver_version(moor_context *context, char *text, size_t room);

/* -1, 0 or 1 as `left` is older than, the same as or newer than `right`. Runs of digits and of
 * letters are compared in turn, whatever their case, and what is missing counts as 0. A word marks
 * a preview, of which "rc" is the last, except that "spc" marks a patch:
 * 8.0.T13 < 8.0.RC1 < 8.0.RC1.1 < 8 = 8.0.0 < 8.0.0.SPC1 < 8.0.1. So "8.a" precedes all of these.
 */
MOOR_API int moor_version_compare(const char *left, const char *right);

#ifdef __cplusplus
}
#endif
#endif
