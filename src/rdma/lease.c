#include "rdma/lease.h"

#include "base/status.h"
#include "rdma/monitor.h"

#define PROBES 8

/* The calling thread's stripe. A thread that finds none free is a guest in its home stripe. */
static mr_stripe *own_stripe(moor_nic *nic, bool *guest)
{
    uintptr_t thread = (uintptr_t)pthread_self();
    size_t home = mr_home_stripe(thread);
    *guest = false;
    for (size_t probe = 0; probe < PROBES; probe++) {
        size_t at = (home + probe) % MR_STRIPES;
        uintptr_t owner = __atomic_load_n(&nic->owners[at], __ATOMIC_SEQ_CST);
        if (owner == thread ||
            (owner == 0 && __atomic_compare_exchange_n(&nic->owners[at], &owner, thread, false,
                                                       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)))
            return &nic->stripes[at];
    }
    *guest = true;
    return &nic->stripes[home];
}

static moor_lease *count_in(mr_entry *entry, uintptr_t tag)
{
    if (__atomic_fetch_add(&entry->count, 1, __ATOMIC_SEQ_CST) == 0)
        __atomic_fetch_add(&entry->nic->counted, 1, __ATOMIC_RELAXED);
    return (moor_lease *)((uintptr_t)entry | MR_COUNTED | tag);
}

static moor_lease *hold(mr_stripe *stripe, mr_entry *entry)
{
    mr_entry **slot = mr_stripe_claim(stripe, entry);
    return slot != NULL ? (moor_lease *)slot : count_in(entry, 0);
}

static mr_entry *search(const moor_nic *nic, uint32_t indexes, mr_want want, uint64_t needs,
                        uint64_t *stamp)
{
    mr_entry *entry = mr_hints_find(&nic->hints, want.start);
    indexes &= MR_LOAD(nic->occupied);
    for (;; indexes &= indexes - 1) {
        if (entry != NULL && mr_entry_serves(entry, *stamp = MR_LOAD(entry->stamp), want, needs))
            return entry;
        if (indexes == 0)
            return NULL;
        entry = mr_range_map_floor(&nic->indexes[mr_lowest_bit(indexes)], want.start);
    }
}

static moor_lease *lease_found(moor_nic *nic, mr_want want, bool locked, moor_key *key)
{
    uint64_t stamp;
    bool guest;
    mr_entry *entry = search(nic, UINT32_MAX, want, 0, &stamp);
    if (entry == NULL)
        return NULL;
    /* Before the stamp is read again: catching up may be what retires it. */
    if (!locked && (stamp & MR_WATCHED) && !mr_monitor_quiet(MR_LOAD(nic->events_seen)))
        return NULL;
    mr_stripe *stripe = own_stripe(nic, &guest);
    moor_lease *lease = hold(stripe, entry);
    uint64_t now = __atomic_load_n(&entry->stamp, __ATOMIC_SEQ_CST);
    if ((now | MR_USED) != (stamp | MR_USED)) {
        (void)mr_lease_release(lease);
        return NULL;
    }
    if (!(now & MR_USED))
        __atomic_fetch_or(&entry->stamp, MR_USED, __ATOMIC_RELAXED);
    if (guest)
        mr_count(&stripe->guest_hits);
    else
        MR_STORE(stripe->hits, MR_LOAD(stripe->hits) + 1);
    mr_entry_key(entry, stamp, want.start, key);
    return lease;
}

moor_lease *mr_lease_existing(moor_nic *nic, mr_want want, moor_key *key)
{
    return lease_found(nic, want, false, key);
}

moor_lease *mr_lease_locked(moor_nic *nic, mr_want want, moor_key *key)
{
    return lease_found(nic, want, true, key);
}

moor_lease *mr_lease_first(mr_entry *entry, uintptr_t address, moor_key *key)
{
    bool guest;
    mr_entry_key(entry, MR_LOAD(entry->stamp), address, key);
    return entry->transient ? count_in(entry, MR_FOUNDER)
                            : hold(own_stripe(entry->nic, &guest), entry);
}

static moor_status released_twice(void)
{
    return mr_fail(MOOR_ERR_INVALID, "the lease has been released already");
}

static bool count_out(mr_entry *entry)
{
    size_t count = __atomic_load_n(&entry->count, __ATOMIC_RELAXED);
    while (count != 0 && !__atomic_compare_exchange_n(&entry->count, &count, count - 1, true,
                                                      __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
        continue;
    if (count == 1)
        __atomic_fetch_sub(&entry->nic->counted, 1, __ATOMIC_RELAXED);
    return count != 0;
}

/* The entry may have been dropped, and even made again, before the lock is had. */
static MR_NOINLINE moor_status ended(mr_entry *entry)
{
    moor_nic *nic = entry->nic;
    mr_mutex_lock(&nic->lock);
    uint64_t failures = nic->stats.failed_deregistrations;
    if (entry->state == MR_ENTRY_RETIRED)
        (void)mr_entry_try_drop(entry);
    else if (entry->state == MR_ENTRY_LIVE)
        mr_entry_unpark(entry);
    return mr_nic_unlock_and_report(nic, failures);
}

/* Other leases may cover only a part of it, so nobody vouches for the rest any more. */
static moor_status release_founder(mr_entry *entry)
{
    moor_nic *nic = entry->nic;
    mr_mutex_lock(&nic->lock);
    uint64_t failures = nic->stats.failed_deregistrations;
    bool held = entry->state != MR_ENTRY_SPARE && count_out(entry);
    if (held)
        mr_entry_retire(entry);
    moor_status status = mr_nic_unlock_and_report(nic, failures);
    return held ? status : released_twice();
}

MR_INLINE moor_status after_release(mr_entry *entry)
{
    uint64_t stamp = __atomic_load_n(&entry->stamp, __ATOMIC_SEQ_CST);
    if (MR_LIKELY((stamp & (MR_LIVE | MR_PARKED)) == MR_LIVE))
        return MOOR_OK;
    return ended(entry);
}

static MR_NOINLINE moor_status release_counted(const moor_lease *lease)
{
    mr_entry *entry = (mr_entry *)mr_align_down((uintptr_t)lease, MR_CACHE_LINE);
    if (entry->nic->allocator->forked)
        return MOOR_OK;
    if ((uintptr_t)lease & MR_FOUNDER)
        return release_founder(entry);
    return count_out(entry) ? after_release(entry) : released_twice();
}

moor_status mr_lease_release(moor_lease *lease)
{
    if (MR_UNLIKELY((uintptr_t)lease & MR_COUNTED))
        return release_counted(lease);
    const mr_stripe *stripe = (const mr_stripe *)mr_align_down((uintptr_t)lease, sizeof *stripe);
    if (MR_UNLIKELY(*stripe->forked))
        return MOOR_OK;
    mr_entry *entry = __atomic_exchange_n((mr_entry **)lease, NULL, __ATOMIC_SEQ_CST);
    return MR_LIKELY(entry != NULL) ? after_release(entry) : released_twice();
}

moor_status mr_part_key(const moor_nic *nic, mr_want want, moor_key *key)
{
    uint64_t stamp;
    for (const mr_entry *part; (part = search(nic, MR_POOL_INDEX_BITS, want, MR_PART, &stamp));) {
        mr_entry_key(part, stamp, want.start, key);
        if ((MR_LOAD(part->stamp) | MR_USED) == (stamp | MR_USED))
            return MOOR_OK;
    }
    mr_want first = {want.start, want.start + 1, 0};
    if (search(nic, MR_POOL_INDEX_BITS, first, MR_PART, &stamp) != NULL)
        return mr_fail(MOOR_ERR_OUT_OF_RANGE,
                       "%zu bytes at %p pass the end of the pool, or of its registered part",
                       want.end - want.start, (void *)want.start);
    return mr_fail(MOOR_ERR_UNKNOWN_POINTER, "%p is in no pool that is attached to this NIC",
                   (void *)want.start);
}
