/* Pinned host memory: how pools get it, and registering memory of your own. The rules at the top of
 * moorage.h apply.
 *
 * A *piece* is one registration with the driver, and a *boundary* is where two meet. The driver
 * refuses a copy that crosses a boundary; the calls in copy.h split there. While the driver
 * registers or unregisters, it may hold up the process's other driver calls. */
#ifndef MOORAGE_HOST_H
#define MOORAGE_HOST_H

#include <moorage/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Pinned pools ----
 * A MOOR_PINNED pool maps RAM, faults it in on several threads and registers it. On MOOR_NO_DEVICE
 * it only locks it, and touches no device until moor_pool_grant binds it to one.
 *
 * A child of fork reads the same memory, and the fork copies none of it. A page that the child
 * writes to becomes its own; in the others it sees what the parent and the devices write later. It
 * shares its writes too if the pool is shareable, on a file or of reserved huge pages. */

typedef enum moor_huge_pages {
    MOOR_HUGE_DEFAULT = 0,     /* MOORAGE_HUGE_PAGES, else transparent */
    MOOR_HUGE_TRANSPARENT = 1, /* as far as the kernel has them */
    MOOR_HUGE_RESERVED = 2,    /* from vm.nr_hugepages, or failure */
    MOOR_HUGE_NONE = 3,
    MOOR_HUGE_FORCE_32_BITS = 0x7fffffff
} moor_huge_pages;

typedef enum moor_placement {
    /* Near the pool's device if it has one, unless the thread has a NUMA policy of its own. */
    MOOR_PLACE_DEFAULT = 0,
    MOOR_PLACE_ON_NODE = 1,     /* on NUMA node `place` */
    MOOR_PLACE_NEAR_DEVICE = 2, /* on the node nearest to device `place` */
    MOOR_PLACE_ANYWHERE = 3,    /* as the kernel likes */
    MOOR_PLACE_FORCE_32_BITS = 0x7fffffff
} moor_placement;

/* Fail where the placement cannot be had. Without it, moor_stats.misplaced counts such bytes. */
#define MOOR_HOST_STRICT_PLACEMENT 0x1u
/* Where pinning fails, hand out pageable memory. Lookup gives such blocks the kind MOOR_HOST.
 * A background pool does so only if its first piece fails. */
#define MOOR_HOST_PREFER_PINNED 0x2u
/* For a fixed pool: return after the first piece, and pin the rest in order on a further thread.
 * An allocation or a hold waits for the pieces that it needs. Unless `piece_size` says otherwise,
 * pieces are 256 MiB, so that other driver calls are held up briefly, and larger blocks are
 * refused. */
#define MOOR_HOST_BACKGROUND 0x4u
/* For a fixed pool: its memory is the start of `fd`, a memfd or a file on tmpfs or hugetlbfs, which
 * is made longer if need be. Its contents are kept. You may close `fd` afterwards. Pools on one
 * file share their bytes but not their bookkeeping: let one process allocate and pass offsets on.
 */
#define MOOR_HOST_SHARED_FILE 0x8u
/* A child of fork shares its writes with the parent. */
#define MOOR_HOST_INHERITED 0x10u
/* A child of fork lacks the memory, and crashes if it touches it. That pins sooner. */
#define MOOR_HOST_DONT_FORK 0x20u

/* Called now and then while memory is pinned, with `done` rising to `total` bytes. Return nonzero
 * to cancel: the call that was pinning returns MOOR_ERR_CANCELLED and keeps nothing. It runs on the
 * calling thread, or the background one. Other calls on the pool may be waiting for it, so it must
 * not wait for their threads, nor use the pool or its blocks in any call but moor_pool_stats. */
typedef int moor_progress_fn(void *user, size_t done, size_t total);

/* For moor_pool_options.host. */
typedef struct moor_host_options {
    size_t struct_size;
    uint64_t flags; /* MOOR_HOST_* */
    moor_huge_pages huge_pages;
    moor_placement placement;
    int place;      /* a node or a device, for the placements that name it */
    int fd;         /* for MOOR_HOST_SHARED_FILE */
    size_t threads; /* most that fault pages in. Default, and bound: the process's CPU allowance */
    /* Most bytes in one piece. Default: all there are, or the next lower power of two (16 MiB at
     * least) that the driver accepts. Only a block larger than this crosses a boundary. */
    size_t piece_size;
    /* Boundaries in such a block, and in a fixed pool's region, lie at multiples of this from its
     * start.
     */
    size_t object_size;
    moor_progress_fn *progress;
    void *user;
} moor_host_options;
#define MOOR_HOST_OPTIONS_INIT MOOR_STRUCT_INIT(moor_host_options)

#define MOOR_FOREVER UINT64_MAX

/* Waits until a background pool is wholly pinned; other pools are at once. Returns MOOR_ERR_BUSY if
 * the time runs out, or else what stopped the pinning. A pool that was stopped keeps its finished
 * pieces, and an allocation that needs more is out of memory, with that cause in its message. */
MOOR_API moor_status moor_pool_wait(moor_pool *pool, uint64_t timeout_ms);

/* Stops a background pool's pinning, as its progress callback can, and waits until it has. */
MOOR_API moor_status moor_pool_cancel(moor_pool *pool);

/* ---- Your own memory ---- */

/* Devices will only read it. A mapping that is not writable needs this, and so does a shared
 * mapping of a file on disk. Pinning a private mapping of a file copies its pages into RAM. */
#define MOOR_REGISTER_READ_ONLY 0x1u

typedef struct moor_register_options {
    size_t struct_size;
    uint64_t flags;        /* MOOR_REGISTER_* */
    uint64_t more_devices; /* a bit for each further device */
    size_t piece_size;     /* as in moor_host_options */
    size_t object_size;
} moor_register_options;
#define MOOR_REGISTER_OPTIONS_INIT MOOR_STRUCT_INIT(moor_register_options)

/* Pins any range of host memory for `device`, all or nothing. `options` may be NULL. Each call is
 * one hold. Ranges may repeat and overlap, across contexts too; a piece stays until the last hold
 * on any part of it goes. If the rest of it is mapped anew meanwhile, that memory cannot be pinned
 * (MOOR_ERR_BUSY), and only the calls in copy.h copy it rightly. What somebody else has pinned is
 * used as it is and never undone. A pool's block cannot be freed while it is held. */
MOOR_API moor_status moor_host_register(moor_context *context, const void *base, size_t size,
                                        int device, const moor_register_options *options);

/* A hold on a range that another library has mapped for `device` at `device_pointer`. The mapping
 * is never undone. Returns MOOR_ERR_OVERLAP if Moorage has registered any of it, or knows another
 * address for it. */
MOOR_API moor_status moor_host_adopt(moor_context *context, const void *base, size_t size,
                                     int device, void *device_pointer);

/* Undoes the latest register or adopt of that range; a size of 0 matches any. Before a piece goes,
 * it waits for the devices, so it is MOOR_ERR_BUSY during an announced capture. */
MOOR_API moor_status moor_host_unregister(moor_context *context, const void *base, size_t size);

/* Undoes a pinned pool's own registration of a block, or of a fixed pool's whole region, so that
 * another library can make one. The memory stays yours, as MOOR_HOST. The size and the wait are as
 * above. Returns MOOR_ERR_BUSY if it is held, or other blocks share the registration: see
 * MOOR_ALLOC_OWN_PAGES. */
MOOR_API moor_status moor_host_unpin(moor_context *context, const void *base, size_t size);

/* Undoes all of the context's holds; pools keep their memory pinned. moor_close does this too.
 * `count`, if not NULL, gets their number. */
MOOR_API moor_status moor_host_unregister_all(moor_context *context, size_t *count);

/* The address at which kernels on `device` find `length` bytes of pinned memory from `pointer` on.
 * Returns MOOR_ERR_UNKNOWN_POINTER if it is not registered, MOOR_ERR_NOT_PEER if not for that
 * device, and MOOR_ERR_OUT_OF_RANGE if the bytes pass the end of their block or hold, or a boundary
 * at which the device's addresses jump. Takes no lock and calls no driver. */
MOOR_API moor_status moor_host_device_pointer(moor_context *context, const void *pointer,
                                              size_t length, int device, void **device_pointer);

typedef struct moor_piece {
    void *base;
    size_t size;
} moor_piece;

/* Lists by address the pieces that overlap a range, each cut to it. Bytes in none are not
 * registered as far as Moorage knows. Fills at most `room` entries, and sets `count` to how many
 * there are. */
MOOR_API moor_status moor_host_pieces(moor_context *context, const void *pointer, size_t length,
                                      moor_piece *pieces, size_t room, size_t *count);

#ifdef __cplusplus
}
#endif
#endif
