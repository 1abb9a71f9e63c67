/* Leases. A hit takes no lock, and writes only to its own thread's stripe.
 *
 * A thread puts the entry in a slot, and then reads the stamp; whoever drops an entry clears
 * MR_LIVE in the stamp, and then reads the slots. All four steps are sequentially consistent, so
 * one of the two sees the other. A release is the same in reverse, which is how the last one finds
 * a retired entry, and any one a parked entry. When a stripe is full, the entry's own count stands
 * in for a slot.
 *
 * A lease is the address of its slot, or of its entry with MR_COUNTED. */
#ifndef MR_RDMA_LEASE_H
#define MR_RDMA_LEASE_H

#include "rdma/nic.h"

#include <pthread.h>

enum {
    MR_COUNTED = 1,
    MR_FOUNDER = 2 /* and it is the lease for which a transient entry was made */
};

/* Bytes that somebody wants, and with which rights. */
typedef struct mr_want {
    uintptr_t start;
    uintptr_t end;
    uint64_t rights;
} mr_want;

MR_INLINE size_t mr_home_stripe(uintptr_t thread)
{
    return (thread * 0x9e3779b97f4a7c15U >> 32) % MR_STRIPES;
}

/* Whether an entry whose stamp that is would do. `needs` may ask for MR_PART too. */
MR_INLINE bool mr_entry_serves(const mr_entry *entry, uint64_t stamp, mr_want want, uint64_t needs)
{
    needs |= want.rights | MR_LIVE;
    return (stamp & needs) == needs && MR_LOAD(entry->start) <= want.start &&
           want.end <= MR_LOAD(entry->end);
}

MR_INLINE void mr_entry_key(const mr_entry *entry, uint64_t stamp, uintptr_t address, moor_key *key)
{
    key->handle = MR_LOAD(entry->handle);
    key->descriptor = MR_LOAD(entry->descriptor);
    key->local_key = MR_LOAD(entry->local_key);
    key->remote_key = MR_LOAD(entry->remote_key);
    key->remote_address = MR_LOAD(entry->remote_address) + (address - MR_LOAD(entry->start));
    key->length = MR_LOAD(entry->end) - address;
    key->generation = stamp >> MR_GENERATION_SHIFT;
}

MR_INLINE mr_entry **mr_stripe_claim(mr_stripe *stripe, mr_entry *entry)
{
    for (mr_entry **slot = stripe->slots; slot != stripe->slots + MR_SLOTS; slot++) {
        mr_entry *none = NULL;
        if (__atomic_load_n(slot, __ATOMIC_RELAXED) == NULL &&
            __atomic_compare_exchange_n(slot, &none, entry, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_RELAXED))
            return slot;
    }
    return NULL;
}

moor_status mr_lease_release(moor_lease *lease);

/* The fast path. Returns NULL, having changed nothing, when mr_acquire must take over. */
MR_INLINE moor_lease *mr_acquire_hit(moor_nic *nic, mr_want want, moor_key *key)
{
    uintptr_t thread = (uintptr_t)pthread_self();
    size_t home = mr_home_stripe(thread);
    mr_entry *entry = mr_hints_find(&nic->hints, want.start);
    if (MR_UNLIKELY(entry == NULL || MR_LOAD(nic->owners[home]) != thread))
        return NULL;
    uint64_t stamp = MR_LOAD(entry->stamp);
    if (MR_UNLIKELY(!mr_entry_serves(entry, stamp, want, MR_USED) || (stamp & MR_WATCHED)))
        return NULL;
    mr_stripe *stripe = &nic->stripes[home];
    moor_lease *lease = (moor_lease *)mr_stripe_claim(stripe, entry);
    if (MR_UNLIKELY(lease == NULL))
        return NULL;
    if (MR_UNLIKELY(__atomic_load_n(&entry->stamp, __ATOMIC_SEQ_CST) != stamp)) {
        (void)mr_lease_release(lease);
        return NULL;
    }
    mr_entry_key(entry, stamp, want.start, key);
    MR_STORE(stripe->hits, stripe->hits + 1);
    return lease;
}

/* A lease on an entry that is there already, or NULL. Takes no lock, unless it loses a race. */
moor_lease *mr_lease_existing(moor_nic *nic, mr_want want, moor_key *key);

/* The same under the NIC's lock, which has caught up with the monitor. */
moor_lease *mr_lease_locked(moor_nic *nic, mr_want want, moor_key *key);

/* The first lease on a new entry, under the NIC's lock. */
moor_lease *mr_lease_first(mr_entry *entry, uintptr_t address, moor_key *key);

/* The key of an attached pool. Takes no lock. */
moor_status mr_part_key(const moor_nic *nic, mr_want want, moor_key *key);

/* acquire.c: the general path. */
moor_status mr_acquire(moor_nic *nic, mr_want want, moor_key *key, moor_lease **lease);

#endif
