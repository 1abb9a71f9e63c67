/* Memory that a NIC can use: RDMA pools, and a cache of registrations for everything else.
 * You open the NIC and move the bytes; Moorage registers and hands out keys. libibverbs and
 * libfabric are opened at run time. The rules at the top of moorage.h apply. */
#ifndef MOORAGE_RDMA_H
#define MOORAGE_RDMA_H

#include <moorage/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_pd;
struct fid_domain;
struct fid_ep;
struct fi_info;

/* One protection domain, libfabric domain or pair of callbacks, with its cache. */
typedef struct moor_nic moor_nic;

/* The NIC may always read for the process's own requests. */
#define MOOR_ACCESS_LOCAL_WRITE 0x1u
#define MOOR_ACCESS_REMOTE_READ 0x2u
#define MOOR_ACCESS_REMOTE_WRITE 0x4u  /* implies MOOR_ACCESS_LOCAL_WRITE */
#define MOOR_ACCESS_REMOTE_ATOMIC 0x8u /* likewise */
#define MOOR_ACCESS_READ_WRITE 0x7u

/* What a request needs to name some bytes. */
typedef struct moor_key {
    size_t struct_size;
    void *handle;     /* the struct ibv_mr, the struct fid_mr, or what your callback gave */
    void *descriptor; /* libfabric's local descriptor */
    uint64_t local_key;
    uint64_t remote_key;     /* from libfabric, FI_KEY_NOTAVAIL if it has no remote right */
    uint64_t remote_address; /* of the pointer asked about: an offset, if the provider wants one */
    size_t length;           /* from that pointer to the end of the registration */
    uint64_t generation;     /* of the registration; unique in the NIC, never 0 */
} moor_key;
#define MOOR_KEY_INIT MOOR_STRUCT_INIT(moor_key)

/* ---- NICs ---- */

/* What your callbacks register and deregister. */
typedef struct moor_registration {
    size_t struct_size;
    void *base;
    size_t size;
    moor_kind kind; /* MOOR_HOST for memory that neither Moorage nor the driver knows */
    int device;
    uint64_t access; /* MOOR_ACCESS_* */
    /* Yours to set on registering, as in moor_key. `remote_address` starts as `base`. */
    void *handle;
    void *descriptor;
    uint64_t local_key;
    uint64_t remote_key;
    uint64_t remote_address;
} moor_registration;

/* Return 0 or an errno value. ENOMEM, EAGAIN and ENOSPC make the cache evict and try again. They
 * may run inside any call that takes or gives back memory, on any thread that makes one, with locks
 * held; so they must not call Moorage. One NIC's never run at the same time. */
typedef int moor_register_fn(void *user, moor_registration *registration);
typedef int moor_deregister_fn(void *user, const moor_registration *registration);

/* Keep registrations of memory that is not Moorage's past their release. You must then call
 * moor_rdma_invalidate before that memory is unmapped. */
#define MOOR_NIC_KEEP_FOREIGN 0x1u
/* The same, but a thread learns of unmapped host memory through userfaultfd. What it cannot watch
 * is not kept, and a hit on the rest makes one system call. MOOR_ERR_UNSUPPORTED if the system
 * denies userfaultfd. */
#define MOOR_NIC_WATCH_FOREIGN 0x2u

/* Set exactly one of `verbs`, `fabric` and the pair of callbacks. It must outlive the NIC. */
typedef struct moor_nic_options {
    size_t struct_size;
    struct ibv_pd *verbs;
    struct fid_domain *fabric;
    const struct fi_info *fabric_info; /* that the domain was opened with */
    struct fid_ep *fabric_endpoint;    /* for FI_MR_ENDPOINT, and for paged memory on EFA */
    moor_register_fn *register_memory;
    moor_deregister_fn *deregister_memory;
    void *user;
    uint64_t flags;     /* MOOR_NIC_* */
    size_t max_region;  /* most bytes in one registration. Default, and bound: the NIC's own */
    size_t max_entries; /* most registrations in the cache. Default: no limit but the NIC's */
    size_t max_bytes;   /* most bytes in them. Likewise */
} moor_nic_options;
#define MOOR_NIC_OPTIONS_INIT MOOR_STRUCT_INIT(moor_nic_options)

MOOR_API moor_status moor_nic_open(moor_context *context, const moor_nic_options *options,
                                   moor_nic **nic);

/* Deregisters all that is cached. No other call on the NIC may be running. Returns MOOR_ERR_BUSY
 * while a lease is held or a pool is attached. moor_close closes NICs whatever is held. */
MOOR_API moor_status moor_nic_close(moor_nic *nic);

typedef struct moor_nic_stats {
    size_t struct_size;
    size_t entries;    /* registrations in the cache */
    size_t bytes;      /* in them */
    size_t held;       /* registrations that have a lease */
    size_t pool_bytes; /* registered for attached pools, and no part of the above */
    uint64_t hits;
    uint64_t misses;
    uint64_t evictions;
    uint64_t invalidations;          /* entries dropped because their memory went */
    uint64_t failed_deregistrations; /* their keys are handed out no more */
} moor_nic_stats;
#define MOOR_NIC_STATS_INIT MOOR_STRUCT_INIT(moor_nic_stats)

MOOR_API moor_status moor_nic_get_stats(moor_nic *nic, moor_nic_stats *stats);

/* ---- RDMA pools ---- */

/* Replace the pool's registrations, if it has any. Its old keys die, once the new ones are made. */
#define MOOR_ATTACH_FORCE 0x1u

/* Makes a fixed pool an RDMA pool: registers its whole region with each of the NICs, all or
 * nothing. Above the smallest `max_region` it is registered in parts, which no block crosses from
 * then on. Returns MOOR_ERR_BUSY if it is attached already (unless forced), or a live block would
 * cross. No other call on the pool may be running. moor_pool_destroy deregisters. */
MOOR_API moor_status moor_rdma_attach(moor_pool *pool, moor_nic *const *nics, size_t count,
                                      uint64_t access, uint64_t flags);

/* Deregisters the pool, or does nothing if it is not attached. A part that is leased goes at its
 * last release. No other call on the pool may be running. */
MOOR_API moor_status moor_rdma_detach(moor_pool *pool);

/* The key for `length` bytes from `pointer`, anywhere in a pool that is attached to the NIC. It is
 * good while the pool stays so. Takes no lock and calls no driver. */
MOOR_API moor_status moor_rdma_key(moor_nic *nic, const void *pointer, size_t length,
                                   moor_key *key);

/* ---- The cache ---- */

typedef struct moor_lease moor_lease;

/* A key for any range, with at least `access`, good until the lease is released. A pool's memory
 * must lie in one live block, fixed region or sparse buffer, which only a miss checks. While it is
 * leased its pages stay, even if the block is freed: sleeping, or destroying the pool, gives
 * MOOR_ERR_BUSY. Once released it stays registered until they move or go. Other memory is
 * deregistered at its last release, unless a MOOR_NIC_* flag says otherwise. At a limit, entries
 * with no lease are evicted, and MOOR_ERR_OUT_OF_MEMORY names the limit if that is not enough. A
 * hit takes no lock. */
MOOR_API moor_status moor_rdma_acquire(moor_nic *nic, const void *pointer, size_t length,
                                       uint64_t access, moor_key *key, moor_lease **lease);

/* Once for each acquire, from any thread, after the NIC is done with the bytes. NULL succeeds. */
MOOR_API moor_status moor_rdma_release(moor_lease *lease);

/* No later acquire gets a registration that overlaps the range and exists now. Those without a
 * lease are deregistered at once, and the others at their last release. Attached pools stay so. */
MOOR_API moor_status moor_rdma_invalidate(moor_nic *nic, const void *pointer, size_t length);

#ifdef __cplusplus
}
#endif
#endif
