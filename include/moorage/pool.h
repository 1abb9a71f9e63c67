/* Pools of your own, peer access and event callbacks. The rules at the top of moorage.h apply. */
#ifndef MOORAGE_POOL_H
#define MOORAGE_POOL_H

#include <moorage/moorage.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum moor_policy {
    MOOR_POLICY_DEFAULT = 0,   /* fixed if given a size; else paged if it can be; else segmented */
    MOOR_POLICY_PAGED = 1,     /* grows by mapping pages, and moves free ones */
    MOOR_POLICY_SEGMENTED = 2, /* grows by whole allocations from the source */
    MOOR_POLICY_FIXED = 3,     /* one region that never grows or moves */
    MOOR_POLICY_FORCE_32_BITS = 0x7fffffff
} moor_policy;

/* Your own allocator. Set exactly one alloc function and one free function. A status of 0 means
 * success. They run one at a time while the pool is growing or shrinking, so they must not call
 * into the same pool, nor may any callback that their calls set off. Free is called only once the
 * work on the memory has finished. */
typedef struct moor_source {
    size_t struct_size;
    void *(*alloc_plain)(size_t size);                                   /* like malloc */
    int (*alloc_aligned)(void **pointer, size_t alignment, size_t size); /* like posix_memalign */
    int (*alloc_status)(void **pointer, size_t size);                    /* like hipMalloc */
    int (*alloc_flags)(void **pointer, size_t size, unsigned flags);     /* like hipHostMalloc */
    int (*alloc_user)(void *user, void **pointer, size_t size);
    void (*free_plain)(void *pointer); /* like free */
    int (*free_status)(void *pointer); /* like hipFree */
    int (*free_user)(void *user, void *pointer, size_t size);
    void *user;
    /* Asked of alloc_aligned; for the others, what they promise. Unless it is at least
     * MOOR_MIN_ALIGNMENT, the pool asks for that many bytes more and aligns inside. */
    size_t alignment;
    uint64_t flags; /* passed to alloc_flags */
} moor_source;
#define MOOR_SOURCE_INIT MOOR_STRUCT_INIT(moor_source)

/* Which of its pages the driver backs device memory with. Only Ascend offers a choice. */
typedef enum moor_driver_pages {
    MOOR_PAGES_DEFAULT = 0,
    MOOR_PAGES_HUGE_FIRST = 1, /* huge while there are any */
    MOOR_PAGES_HUGE_ONLY = 2,
    MOOR_PAGES_NORMAL_ONLY = 3,
    MOOR_PAGES_GIGABYTE_ONLY = 4,
    MOOR_PAGES_FORCE_32_BITS = 0x7fffffff
} moor_driver_pages;

/* For a fixed pool: memory that a NIC can reach, such as Ascend's peer-to-peer HBM. */
#define MOOR_POOL_RDMA 0x1u
/* For a fixed pool: offsets depend on the order of the calls alone, on any streams and whatever the
 * pace of the device. An allocation waits for the work that still uses its bytes, on its stream or
 * else on the host, and returns MOOR_ERR_BUSY after 30 seconds. An alignment that the region's base
 * lacks is refused, and so are private pools. */
#define MOOR_POOL_SYMMETRIC 0x2u
/* Its blocks can be exported (share.h), or else creation fails with MOOR_ERR_UNSUPPORTED. Host and
 * pinned memory needs this, and then takes a file descriptor for each segment. */
#define MOOR_POOL_SHAREABLE 0x4u
/* Likewise for cudaIpcGetMemHandle, or the vendor's equivalent. That rules out a paged pool.
 * Creation tries it on a first allocation from the source, whose free may wait for the device. */
#define MOOR_POOL_CLASSIC_IPC 0x8u

typedef struct moor_pool_options {
    size_t struct_size;
    moor_kind kind; /* with your own source or range: what that memory is */
    int device;
    moor_policy policy;
    uint32_t flags; /* MOOR_POOL_* */
    size_t size;    /* of a fixed pool */
    /* Your own range of `size` bytes, with no work queued on it. It is never read, written or
     * freed. It may lie inside a live block or a tracked range, which then cannot be freed or
     * untracked before the pool is destroyed. */
    void *base;
    const moor_source *source; /* copied. Default: the backend's memory of that kind */
    size_t limit;              /* most bytes to reserve. Default: no limit */
    size_t padding;            /* default tail padding of its blocks */
    /* A free that leaves more than this cached gives back what it can, for which the driver may
     * wait for the device. Memory that queued work still uses goes at a later free or trim.
     * Default: no cap. */
    size_t cache_limit;
    const struct moor_host_options *host; /* for MOOR_PINNED; see host.h. Copied. */
    /* Any but the default needs the backend's own memory, and rules out a paged pool. */
    moor_driver_pages driver_pages;
    uint32_t reserved; /* must be 0 */
    size_t spill;      /* see moor_pool_set_spill */
} moor_pool_options;
#define MOOR_POOL_OPTIONS_INIT MOOR_STRUCT_INIT(moor_pool_options)

MOOR_API moor_status moor_pool_create(moor_context *context, const moor_pool_options *options,
                                      moor_pool **pool);

/* Destroy the pool although blocks are live. */
#define MOOR_DESTROY_FORCE 0x1u

/* Waits for the device, then gives all of the pool's memory back. No other call on the pool or its
 * blocks may be running. Returns MOOR_ERR_BUSY during an announced capture, or if a block is live
 * (unless forced) or open through classic IPC, a private pool is held, or another pool or a
 * registered range lies inside it. Default pools are refused. Like moor_close, it emits no events.
 */
MOOR_API moor_status moor_pool_destroy(moor_pool *pool, uint64_t flags);

typedef struct moor_pool_info {
    size_t struct_size;
    moor_kind kind;
    int device;
    moor_policy policy; /* never the default */
    uint32_t reserved;
    uint64_t devices; /* a bit for its own, and for each that was granted the whole pool */
} moor_pool_info;
#define MOOR_POOL_INFO_INIT MOOR_STRUCT_INIT(moor_pool_info)

/* A private pool answers as its parent does. Takes no lock and calls no driver. */
MOOR_API moor_status moor_pool_query(moor_pool *pool, moor_pool_info *info);

/* The region that a fixed pool hands out. Other pools return MOOR_ERR_UNSUPPORTED. */
MOOR_API moor_status moor_pool_region(moor_pool *pool, void **base, size_t *size);

/* It is a mapped page, so a block may run on into a page right after it. Else it is a segment. */
#define MOOR_PAGE_MAPPED 0x1u
/* It is set aside for small blocks. */
#define MOOR_PAGE_SMALL 0x2u
/* It lies in RAM, in place of device memory. */
#define MOOR_PAGE_SPILLED 0x4u

/* One piece of a pool's physical memory, where it lies just now. */
typedef struct moor_page {
    size_t struct_size;
    void *base;
    size_t size;
    moor_pool *pool; /* the pool asked about, or the private pool that has it */
    void *
        native_stream; /* whose blocks it holds; NULL for the default stream or none. May be gone */
    uint64_t flags;    /* MOOR_PAGE_* */
    void *space;       /* where the range of addresses begins that was reserved around it */
    size_t space_size;
} moor_page;

/* Return nonzero to stop the walk. */
typedef int moor_page_fn(void *user, const moor_page *page);

/* Visits, in no order, the pages or segments that a pool and its private pools had at one moment.
 * A fixed pool returns MOOR_ERR_UNSUPPORTED. */
MOOR_API moor_status moor_pool_walk_pages(moor_pool *pool, moor_page_fn *visit, void *user);

/* The most of the device's memory that the pool could hold now: what it has reserved and what the
 * driver has free, within its limit. MOOR_ERR_UNSUPPORTED unless it is paged. */
MOOR_API moor_status moor_pool_capacity(moor_pool *pool, size_t *bytes);

/* ---- Spilling; see docs/spill.md ---- */

/* As the last step before an allocation fails, the part of the block that does not fit gets pages
 * of RAM, at ordinary device addresses. This sets the most bytes of those; 0 forbids more. Such a
 * block cannot be exported or registered with a NIC. MOOR_ERR_UNSUPPORTED unless the pool is paged
 * and its driver can map RAM. */
MOOR_API moor_status moor_pool_set_spill(moor_pool *pool, size_t limit);

/* Waits for the device, and moves what has spilled to it. Addresses and contents stay, and graphs
 * go on working. Until this returns, no thread may allocate from the pool, put it to sleep, or free
 * or queue work on its blocks. MOOR_ERR_OUT_OF_MEMORY if some is left in RAM for lack of room, and
 * MOOR_ERR_BUSY during an announced capture. */
MOOR_API moor_status moor_pool_unspill(moor_pool *pool);

/* ---- Peer access ----
 * A grant or revoke is all or nothing, and need not be balanced by the other. A device that cannot
 * reach the memory's device is MOOR_ERR_NOT_PEER; that device itself is passed over.
 *
 * Access is a permission, not a protection: a device may reach more than it was granted. In a paged
 * pool it gets the pages that the block touches. For any other pool the driver has only one switch
 * for all plain allocations of a device. Every device reaches pinned and managed memory, so that
 * cannot be revoked (MOOR_ERR_UNSUPPORTED). Declare a peer's streams with moor_use, as any other.
 */

/* Lets `device` read and write all of the pool's memory, present and future. A pinned pool on
 * MOOR_NO_DEVICE is registered, all or nothing, and is that device's from then on. */
MOOR_API moor_status moor_pool_grant(moor_pool *pool, int device);

/* Takes that back, with the device's grants on the pool's blocks. Waits for `device` first, so it
 * is MOOR_ERR_BUSY during an announced capture there. The driver's switch goes off when no pool in
 * the process needs it, unless the application had it on before. */
MOOR_API moor_status moor_pool_revoke(moor_pool *pool, int device);

/* Lets `count` devices read and write the block that holds `pointer`, a pool's or an imported one,
 * until it is freed. */
MOOR_API moor_status moor_grant(moor_context *context, const void *pointer, const int *devices,
                                size_t count);

/* Takes that back, waiting as moor_pool_revoke does. A grant of the whole pool stays. */
MOOR_API moor_status moor_revoke(moor_context *context, const void *pointer, const int *devices,
                                 size_t count);

/* ---- Peaks and events ---- */

/* Resets the peaks and keeps them exact across streams from now on. That costs each allocation
 * and free an update of counters that all threads share. */
MOOR_API moor_status moor_pool_exact_peaks(moor_pool *pool);

/* Later releases add types; ignore those you do not know. */
typedef enum moor_event_type {
    MOOR_EVENT_ALLOC = 0,         /* after the block exists */
    MOOR_EVENT_FREE = 1,          /* before it can be handed out again */
    MOOR_EVENT_GROW = 2,          /* reserved bytes rose by `size` */
    MOOR_EVENT_SHRINK = 3,        /* or fell */
    MOOR_EVENT_OUT_OF_MEMORY = 4, /* an allocation of `size` failed */
    MOOR_EVENT_FORCE_32_BITS = 0x7fffffff
} moor_event_type;

typedef struct moor_event {
    size_t struct_size;
    moor_event_type type;
    moor_pool *pool;
    void *pointer;       /* of the block, else NULL */
    size_t size;         /* as asked */
    moor_stream *stream; /* as passed to the call */
} moor_event;

typedef void moor_event_fn(void *user, const moor_event *event);

/* Replaces the callback of the pool and its private pools; NULL removes it. A call already under
 * way may still use the old. */
MOOR_API moor_status moor_pool_on_event(moor_pool *pool, moor_event_fn *callback, void *user);

#ifdef __cplusplus
}
#endif
#endif
