/* A NIC and its entries. An entry is one registration: of the cache, or a part of an RDMA pool.
 *
 * A live entry is in one index. The cache has an index for each set of rights, so that merging
 * never grants a right over bytes for which nobody asked it. Entries of an index may overlap, but
 * none contains another; so the last that starts at or before an address reaches furthest from it.
 * A retired entry is found by nobody, and is deregistered once it has no lease.
 *
 * Entries are type-stable until the NIC is closed. lease.h says how they are held with no lock. */
#ifndef MR_RDMA_NIC_H
#define MR_RDMA_NIC_H

#include "base/list.h"
#include "base/slab.h"
#include "heap/nic_hooks.h"
#include "rdma/hints.h"
#include "rdma/transport.h"

enum {
    MR_RIGHTS = 0xf,
    /* Pools' parts have two indexes, so that new ones can be made before the old ones go. */
    MR_POOL_INDEX = MR_RIGHTS + 1,
    MR_INDEXES = MR_POOL_INDEX + 2,
    MR_POOL_INDEX_BITS = 3 << MR_POOL_INDEX,
    MR_STRIPES = 128,
    MR_SLOTS = 13
};

/* An entry's stamp: its rights, these, and its generation. */
enum {
    MR_LIVE = 0x10,
    MR_USED = 0x20,    /* since eviction last passed it */
    MR_WATCHED = 0x40, /* good only while the monitor reports no change */
    MR_PART = 0x80,
    MR_PARKED = 0x100, /* eviction found it leased, and leaves it alone until a release */
    MR_GENERATION_SHIFT = 9
};

typedef enum mr_entry_state {
    MR_ENTRY_SPARE,
    MR_ENTRY_LIVE,
    MR_ENTRY_RETIRED
} mr_entry_state;

typedef struct mr_entry {
    /* All that a hit reads. But for the stamp, it changes only while the entry is spare. */
    _Alignas(MR_CACHE_LINE) uint64_t stamp;
    uintptr_t start;
    uintptr_t end;
    void *handle;
    void *descriptor;
    uint64_t local_key;
    uint64_t remote_key;
    uint64_t remote_address;

    moor_nic *nic;
    size_t count; /* leases that have no slot; atomic */
    /* Entries merge only if this is the same: a pool's region, or for a part its heap. */
    const void *origin;
    mr_link link; /* in one of its NIC's lists */
    mr_entry_state state;
    unsigned index;
    moor_kind kind;
    int device;
    uint64_t seen;  /* by which count of the held entries */
    bool transient; /* its memory is vouched for only by the lease that it was made for */
} mr_entry;

/* Where one thread, as a rule, notes the entries that it leases. Two cache lines, since processors
 * fetch them in pairs. */
typedef struct mr_stripe {
    _Alignas(2 * MR_CACHE_LINE) const bool *forked; /* the allocator's */
    uint64_t hits;                                  /* written by its owner alone */
    uint64_t guest_hits;                            /* atomic */
    mr_entry *slots[MR_SLOTS];
} mr_stripe;

/* The NICs of one context. */
typedef struct mr_nic_list {
    mr_nic_hooks nic_hooks;
    mr_allocator *allocator;
    mr_mutex lock; /* guards the list */
    moor_nic *first;
} mr_nic_list;

struct moor_nic {
    /* Read by hits, and seldom written. */
    mr_allocator *allocator;
    mr_stripe *stripes;
    uint32_t occupied;    /* a bit for each index that has an entry */
    uint64_t events_seen; /* how many of the monitor's events it has acted on */
    uintptr_t owners[MR_STRIPES];
    mr_hints hints;
    mr_range_map indexes[MR_INDEXES];

    /* Guards all writing but to stripes, counts and MR_USED. Held across the transport's calls. */
    _Alignas(MR_CACHE_LINE) mr_mutex lock;
    mr_list cached; /* in the order of eviction */
    mr_list parked;
    mr_list parts;
    mr_list retired;
    mr_list spare;
    mr_slab *slabs;
    uint64_t generation;
    size_t part_count;
    ptrdiff_t counted; /* entries whose count is above 0; atomic, and may lag */
    uint64_t held_counts;
    uint64_t refusals;    /* times that the transport had no room, with nothing left to evict */
    moor_nic_stats stats; /* all but `held` and `hits` */

    /* Fixed once it is open. */
    mr_transport transport;
    size_t max_region;
    size_t max_entries;
    size_t max_bytes;
    mr_nic_list *nic_list;
    moor_nic *next; /* guarded by the list's lock */
};

static inline mr_entry *mr_entry_of(mr_link *link)
{
    return MR_CONTAINER(link, mr_entry, link);
}

static inline size_t mr_entry_size(const mr_entry *entry)
{
    return entry->end - entry->start;
}

static inline bool mr_nic_watches(const moor_nic *nic)
{
    return (nic->transport.options.flags & MOOR_NIC_WATCH_FOREIGN) != 0;
}

/* ---- entry.c; all of it needs the NIC's lock ---- */

/* What an entry is to be. */
typedef struct mr_draft {
    uintptr_t start;
    uintptr_t end;
    uint64_t stamp; /* rights, MR_WATCHED and MR_PART */
    const void *origin;
    unsigned index;
    moor_kind kind;
    int device;
    bool transient;
} mr_draft;

/* Registers and lists an entry, evicting others while the NIC has no room. No entry of its index
 * may start where it does. */
moor_status mr_entry_create(moor_nic *nic, const mr_draft *draft, mr_entry **made);

bool mr_entry_leased(const mr_entry *entry);

/* Deregisters it unless it is held. */
bool mr_entry_try_drop(mr_entry *entry);

/* Deregisters it now, or else at its last release. */
void mr_entry_retire(mr_entry *entry);

/* Makes a live entry a candidate for eviction again, if it is parked. */
void mr_entry_unpark(mr_entry *entry);

/* Deregisters it whoever holds it. */
void mr_entry_drop(mr_entry *entry);

/* Drops one entry of the cache that has no lease and has not been used lately, if there is any. */
bool mr_nic_evict(moor_nic *nic);

/* Iterates over the entries of an index that overlap [start, end), downwards from NULL to NULL.
 * `last` may have been dropped meanwhile, but no entry made. */
mr_entry *mr_nic_overlapping(const moor_nic *nic, unsigned index, uintptr_t start, uintptr_t end,
                             const mr_entry *last);

/* Retires the cache's entries in the range that have all of `stamp`. */
void mr_nic_invalidate(moor_nic *nic, uintptr_t start, uintptr_t end, uint64_t stamp);

/* Acts on what the monitor has seen. */
void mr_nic_catch_up(moor_nic *nic);

/* Unlocks. MOOR_ERR_DRIVER if `failures` is no longer the count of failed deregistrations. */
moor_status mr_nic_unlock_and_report(moor_nic *nic, uint64_t failures);

/* ---- nic.c ---- */

void mr_nic_list_init(mr_nic_list *nic_list, mr_allocator *allocator);
/* Closes them whatever is held. Goes on past a failure. */
moor_status mr_nic_list_close(mr_nic_list *nic_list);

/* Deregisters what is cached of a range that is no pool's. False if a lease stands in the way. */
bool mr_nic_list_deregister_range(mr_nic_list *nic_list, uintptr_t base, size_t size);

/* Empties the caches of the other NICs, which count against the same limits of the process.
 * Returns whether anything went. */
bool mr_nic_list_make_room(mr_nic_list *nic_list, const moor_nic *spared);

moor_status mr_nic_open(mr_nic_list *nic_list, const moor_nic_options *options, moor_nic **made);
moor_status mr_nic_close(moor_nic *nic);
void mr_nic_read_stats(moor_nic *nic, moor_nic_stats *stats);

/* ---- attach.c ---- */

moor_status mr_attach(mr_heap *heap, moor_nic *const *nics, size_t count, uint64_t rights,
                      bool force);
moor_status mr_detach(mr_nic_hooks *nic_hooks, mr_heap *heap);

#endif
