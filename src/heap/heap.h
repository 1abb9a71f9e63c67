/* A heap: one pool with its private pools, their arenas, and the physical memory they share.
 * No arena's lock is held across a driver call, so hits go on while another thread is in the
 * driver. docs/architecture.md has the lock order. */
#ifndef MR_HEAP_HEAP_H
#define MR_HEAP_HEAP_H

#include "heap/policy.h"
#include "memory/source.h"
#include "track/range_map.h"

#include <moorage/stream.h>

/* The largest request. With padding and alignment it stays below MR_MAX_SIZE. */
#define MR_MAX_REQUEST (MR_MAX_SIZE / 2)
#define MR_MAX_PADDING MR_GIB

/* The smallest block of the large zone, in a pool that has two. */
#define MR_LARGE_FROM (256 * MR_KIB)

/* The bytes of a private pool's blocks, as mr_heap_each_tag last added them up. */
typedef struct mr_block_census {
    size_t requested;
    size_t backed; /* their share of what the pool has reserved */
    size_t spilled;
} mr_block_census;

struct moor_pool {
    /* Read by the fast path. */
    mr_arena *by_constant[MR_STREAM_CONSTANTS];
    size_t slot; /* in each stream's cache of arenas */
    size_t bias; /* added to a size before rounding down; 0 if the padding is not that simple */
    size_t large_from; /* the smallest block of the large zone; a policy may change it */
    struct mr_heap *heap;

    /* Written under the heap lock. */
    _Alignas(MR_CACHE_LINE) size_t reserved;
    size_t peak_reserved;
    size_t committed; /* the part of reserved that is in sparse buffers */
    size_t asleep;
    struct moor_sparse *sparse;
    struct mr_sleep_state *sleep_state; /* while it is asleep */
    bool saved;                         /* and its contents are kept; also read atomically */
    char tag[MOOR_NAME_SIZE];
    bool protected_from_loss; /* see moor_pool_protect; also read atomically */
    mr_range_map by_stream;   /* the arenas that serve it, by the address of their stream */

    /* Only private pools have these. They are type-stable until the heap is destroyed. */
    moor_stream *graphs; /* reaches `seal` when the pool is released and its graphs have finished */
    uint64_t seal;
    uint64_t captures_seen; /* the device's, when the pool was made */
    bool for_tag;           /* it has no graphs, so its free pages need not stay */
    size_t refs;
    moor_pool *next_private;
    mr_block_census census;
};

enum {
    MR_AWAITED_MAX = 64
};

/* The latest tick that stands in the way, for each of some streams. */
typedef struct mr_awaited {
    size_t count;
    mr_sync_point points[MR_AWAITED_MAX];
} mr_awaited;

typedef struct mr_heap {
    moor_pool pool;
    /* Fixed once the heap is made. */
    mr_allocator *allocator;
    const mr_policy *policy;
    void *policy_state;
    mr_device *device; /* NULL for MOOR_NO_DEVICE; binding a pinned heap sets it, once */
    moor_kind kind;
    mr_source source;
    size_t padding;
    size_t tail; /* the backend's: no padding is less */
    size_t cache_limit;
    bool checked;                   /* see check.h */
    struct mr_heap *next;           /* guarded by the allocator's lock */
    struct mr_heap **link;          /* likewise: the pointer that points here */
    size_t refs;                    /* likewise: other pools' calls that are trimming it */
    size_t limit;                   /* written under the heap lock */
    size_t smallest_page;           /* likewise */
    size_t constraints;             /* likewise; see place.h */
    mr_arena *arenas;               /* likewise; only grows */
    struct mr_nic_hooks *nic_hooks; /* likewise; set once some of it is registered with a NIC */

    mr_spin tag_lock; /* held as well to change a pool's tag. Innermost. */

    /* Guards the callbacks. Innermost. Changing `events` needs the heap lock too. */
    mr_spin callback_lock;
    size_t announced; /* reserved bytes, as the event callback knows them */
    struct {
        moor_event_fn *callback;
        void *user;
    } events;
    struct {
        moor_pressure_fn *callback;
        void *user;
    } pressure;

    struct {
        /* Guards these, and is held through a grant or revoke, its wait included. Taken before the
         * heap lock. */
        mr_mutex lock;
        mr_vector parts;  /* of mr_granted */
        uint64_t enabled; /* see access/switches.h */
        uint64_t doubted; /* see grant_pages.c */
    } grants;

    /* Guards all pages and extents, the arenas' bindings, and what follows. Held through a miss,
     * driver calls included, but never while the host waits for queued work, the source is
     * called or a callback runs. */
    _Alignas(MR_CACHE_LINE) mr_mutex lock;
    bool exact;
    size_t arena_count;
    uint64_t bindings;
    moor_pool *private_pools; /* only grows; may be walked without the lock */
    size_t private_count;
    struct { /* see base/rover.h */
        void *rebinding;
        void *private_pools;
    } rovers;
    mr_arena *last_host; /* of a block that another stream borrowed */
    struct {             /* see holders.c */
        mr_list arenas;
        size_t differences;
    } holders;
    uint64_t access; /* a bit for each device that reaches all the memory; read without it too */
    uint64_t round;
    mr_vector free_pages; /* the pages that the last scan found wholly free */
    size_t idle;  /* the bytes of all wholly free pages that the last scan saw, ready or not */
    bool sampled; /* that scan may have left some out */
    size_t samples_earned; /* by that scan; see mr_scan_for_miss */
    size_t samples_left;
    mr_awaited awaited;
    struct { /* see policy/spill.c; the sizes are read without the lock too */
        size_t limit;
        size_t held;
        size_t peak;
        bool said; /* atomic */
    } spill;
    size_t incoming;      /* bytes that threads are getting from the source */
    mr_space *first_view; /* of the policy's `one_region`; fixed once the heap is made */
    struct {              /* of an RDMA pool, else 0; see rdma/attach.c */
        unsigned attached;
        size_t part; /* no block crosses a multiple of this from the base */
    } rdma;

    struct {           /* see stats.c */
        mr_mutex lock; /* guards the sum. Only arenas' locks are taken under it. */
        mr_tally sum;
        mr_arena *changed; /* atomic */
        mr_list peaked;    /* the arenas that have gone dormant below their peaks */
    } tally;

    /* Counters, updated atomically. */
    _Alignas(MR_CACHE_LINE) size_t exact_requested;
    size_t exact_rounded;
    size_t peak_requested; /* these two only while it is `exact` */
    size_t peak_rounded;
    mr_arena *watched[MR_WATCHES]; /* see watch.c */
    size_t releasable; /* under a cap on the cache: the bytes that are pending or in a `freed` */
    uint64_t banked_allocations;
    uint64_t failed_allocations;
    uint64_t pages_moved;
    uint64_t stream_waits;
    uint64_t host_waits;
    struct { /* see wait.h */
        bool missed;
        size_t bytes;   /* an estimate, which is counted anew before it leads to a wait */
        size_t allowed; /* if that is more than the slack */
    } unfenced;
} mr_heap;

static inline bool mr_pool_is_private(const moor_pool *pool)
{
    return pool != &pool->heap->pool;
}

/* Iterates over a heap's pools, from the parent to NULL. Needs the heap lock, unless the heap is
 * being destroyed. */
static inline moor_pool *mr_pool_next(const moor_pool *pool)
{
    return mr_pool_is_private(pool) ? pool->next_private : pool->heap->private_pools;
}

/* Whether the arena of that pool and stream is one to be sealed: what it takes is lent to nobody.
 */
static inline bool mr_serves_a_graph(const moor_pool *pool, const moor_stream *stream)
{
    return mr_pool_is_private(pool) || MR_LOAD(stream->type) == MR_STREAM_GRAPH;
}

static inline int mr_heap_device_index(const mr_heap *heap)
{
    const mr_device *device = MR_LOAD(heap->device);
    return device != NULL ? device->index : MOOR_NO_DEVICE;
}

static inline void mr_count(uint64_t *counter)
{
    __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

/* How much more the limit lets the heap reserve. */
static inline size_t mr_heap_room(const mr_heap *heap)
{
    size_t taken = heap->pool.reserved + heap->incoming;
    return heap->limit == 0 ? SIZE_MAX : heap->limit - mr_min(heap->limit, taken);
}

static inline moor_status mr_heap_flush(mr_heap *heap, mr_returns which)
{
    return heap->policy->flush != NULL ? heap->policy->flush(heap, which) : MOOR_OK;
}

/* The memory of a heap with one region that it pins itself, or NULL. */
static inline mr_pinned *mr_heap_fixed_ram(const mr_heap *heap)
{
    return heap->first_view != NULL ? heap->first_view->backing.pinned : NULL;
}

/* heap.c */
/* Keeps the heap from being destroyed, if it is still there. These two take the allocator's lock.
 */
bool mr_heap_try_ref(mr_allocator *allocator, const mr_heap *wanted);
void mr_heap_unref(mr_heap *heap);
/* Sets `pages` to a list of `count`, for mr_meta_free. Takes the heap lock. */
moor_status mr_heap_list_pages(mr_heap *heap, moor_page **pages, size_t *count);
moor_status mr_pool_check_awake(const moor_pool *pool);
/* Whether a pool or a hold lies inside it. */
bool mr_heap_encloses_pool(mr_heap *heap);
/* Iterates over a heap's spaces, from NULL to NULL. Needs the heap lock. */
mr_space *mr_heap_next_space(const mr_heap *heap, const mr_space *space);
/* Says that the limit leaves no room for `size` more bytes. */
moor_status mr_heap_over_limit(const mr_heap *heap, size_t size);

/* watch.c and holders.c; all need the heap lock. */
/* Iterates over the arenas that may need a look for that reason, from NULL to NULL. */
mr_arena *mr_heap_next_watched(mr_heap *heap, mr_watch reason, mr_arena *arena);
size_t mr_heap_pending_bytes(mr_heap *heap);
void mr_holders_add(mr_arena *arena);
void mr_holders_remove(mr_arena *arena);
/* Whether any other stream has pages for large blocks. */
bool mr_holders_besides(const mr_heap *heap, const moor_stream *stream);

/* private.c */
/* With a tag, the pool is for that and not for graphs. */
moor_status mr_private_create(mr_heap *heap, const char *tag, moor_pool **pool);
moor_status mr_private_ref(moor_pool *pool, int change);
bool mr_heap_sleeps(mr_heap *heap);
bool mr_heap_has_sparse(mr_heap *heap);
bool mr_heap_serves_graphs(mr_heap *heap);

/* holding.c; needs the heap lock. */
void mr_pool_set_tag(moor_pool *pool, const char *tag);

/* stats.c */
void mr_pool_stats(moor_pool *pool, moor_stats *stats);
void mr_pool_reset_peaks(moor_pool *pool);
void mr_heap_exact_peaks(mr_heap *heap);
void mr_pool_count_reserved(moor_pool *pool, ptrdiff_t change);
/* These two count in a private pool's parent too. */
void mr_pool_count_committed(moor_pool *pool, ptrdiff_t change);
void mr_pool_count_asleep(moor_pool *pool, ptrdiff_t change);
void mr_heap_count_live(mr_heap *heap, ptrdiff_t requested, ptrdiff_t rounded);

/* events.c; none may be called with a lock held. */
void mr_heap_on_event(mr_heap *heap, moor_event_fn *callback, void *user);
void mr_heap_on_pressure(mr_heap *heap, moor_pressure_fn *callback, void *user);
void mr_pool_emit(moor_pool *pool, moor_event_type type, uintptr_t address, size_t size,
                  moor_stream *argument);
/* Emits the change in reserved bytes since the last call. */
void mr_heap_announce(mr_heap *heap, moor_stream *argument);
/* Returns whether the pressure callback wants another try. */
bool mr_pool_relieve(moor_pool *pool, size_t size, moor_stream *argument, size_t attempt);

static inline bool mr_heap_observed(const mr_heap *heap)
{
    return MR_LOAD(heap->events.callback) != NULL;
}

/* trim.c */
moor_status mr_heap_trim(mr_heap *heap, size_t keep);
/* Gives back all free pages in RAM. */
moor_status mr_heap_trim_spill(mr_heap *heap);
/* Keeps to the cap on the cache, after a free of `freed` bytes. */
void mr_heap_cap(mr_heap *heap, size_t freed);
moor_status mr_heap_set_limit(mr_heap *heap, size_t limit);
/* Gives back up to `bytes` of idle pages, of the device or in RAM, under the heap lock. */
moor_status mr_heap_shed(mr_heap *heap, size_t bytes);
moor_status mr_heap_shed_spill(mr_heap *heap, size_t bytes);
/* The first, from a sample if the request takes one. */
moor_status mr_heap_shed_for(const mr_request *request, size_t bytes);

/* alloc.c and free.c; fast_path.h has the fast paths. */
moor_status mr_alloc(moor_pool *pool, size_t size, moor_stream *argument,
                     const moor_alloc_options *options, void **pointer);
/* Sets the request's arena and zone. Needs the heap lock. */
moor_status mr_request_bind(mr_request *request);
/* Says that the request cannot have that address. */
moor_status mr_address_taken(const mr_request *request, uintptr_t address);
moor_status mr_free(mr_allocator *allocator, uintptr_t address, moor_stream *argument);
moor_status mr_use(mr_allocator *allocator, uintptr_t address, moor_stream *argument);
/* The same for a pool's block that mr_tracker_find gave, and a stream that has been entered. */
moor_status mr_use_found(mr_region *region, const moor_info *info, moor_stream *stream);
/* And for a live block whose block table is locked. */
moor_status mr_use_locked(mr_block_table *table, mr_block *block, moor_stream *stream);

#endif
