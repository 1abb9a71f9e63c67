/* The life of entries. */
#include "rdma/nic.h"

#include "base/bytes.h"
#include "base/status.h"
#include "base/system.h"
#include "rdma/monitor.h"

#include <sys/resource.h>

#define ENTRIES_PER_SLAB 256

static bool is_part(const mr_entry *entry)
{
    return entry->index >= MR_POOL_INDEX;
}

static mr_list *list_of(const mr_entry *entry)
{
    moor_nic *nic = entry->nic;
    if (entry->state == MR_ENTRY_RETIRED)
        return &nic->retired;
    if (is_part(entry))
        return &nic->parts;
    return MR_LOAD(entry->stamp) & MR_PARKED ? &nic->parked : &nic->cached;
}

static void count(const mr_entry *entry, int change)
{
    moor_nic *nic = entry->nic;
    *(is_part(entry) ? &nic->part_count : &nic->stats.entries) += (size_t)change;
    *(is_part(entry) ? &nic->stats.pool_bytes : &nic->stats.bytes) +=
        (size_t)change * mr_entry_size(entry);
}

static void put_spare(mr_entry *entry)
{
    entry->state = MR_ENTRY_SPARE;
    mr_list_append(&entry->nic->spare, &entry->link);
}

static moor_status stock(moor_nic *nic)
{
    if (nic->spare.newest != NULL)
        return MOOR_OK;
    mr_entry *fresh = mr_slab_add(&nic->slabs, ENTRIES_PER_SLAB * sizeof *fresh);
    if (fresh == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (size_t i = ENTRIES_PER_SLAB; i-- > 0;) {
        fresh[i].nic = nic;
        put_spare(&fresh[i]);
    }
    return MOOR_OK;
}

/* Adds to the transport's message which limit it has met, as far as that can be told. */
static moor_status name_limit(const moor_nic *nic, const moor_registration *wanted)
{
    size_t entries = nic->stats.entries + nic->part_count;
    size_t bytes = nic->stats.bytes + nic->stats.pool_bytes;
    size_t pinned = 0;
    struct rlimit memlock = {RLIM_INFINITY, RLIM_INFINITY};
    (void)getrlimit(RLIMIT_MEMLOCK, &memlock);
    (void)mr_system_number("/proc/self", "status", "VmPin:", &pinned);
    pinned = mr_max(pinned, bytes);
    if (nic->transport.max_count != 0 && entries >= nic->transport.max_count)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "%s: the NIC's limit of %zu registrations is met",
                       moor_error_message(), nic->transport.max_count);
    /* The kernel charges whole pages, of which a range may touch one more. */
    if (!mr_transport_on_device(&nic->transport, wanted->kind) &&
        pinned + wanted->size + mr_system_page() > memlock.rlim_cur)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "%s: the memlock limit (RLIMIT_MEMLOCK, ulimit -l) is %s, and %s is pinned "
                       "in this process, with %zu registrations on this NIC",
                       moor_error_message(), MR_BYTES(memlock.rlim_cur), MR_BYTES(pinned), entries);
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                   "%s: a limit of the NIC or its driver is met at %zu registrations of %s, none "
                   "of which can be evicted",
                   moor_error_message(), entries, MR_BYTES(bytes));
}

/* Each round evicts twice as much as the last, so that a hopeless request tries only a few times.
 */
static moor_status register_evicting(moor_nic *nic, const moor_registration *wanted,
                                     moor_registration *made)
{
    for (size_t goal = wanted->size;; goal *= 2) {
        *made = *wanted;
        moor_status status = mr_transport_register(&nic->transport, made);
        if (status != MOOR_ERR_OUT_OF_MEMORY)
            return status;
        size_t before = nic->stats.bytes;
        while (before - nic->stats.bytes < goal && mr_nic_evict(nic))
            continue;
        if (nic->stats.bytes == before) {
            mr_count(&nic->refusals);
            return name_limit(nic, wanted);
        }
    }
}

static void fill(mr_entry *entry, const mr_draft *draft, const moor_registration *made)
{
    MR_STORE(entry->start, draft->start);
    MR_STORE(entry->end, draft->end);
    MR_STORE(entry->handle, made->handle);
    MR_STORE(entry->descriptor, made->descriptor);
    MR_STORE(entry->local_key, made->local_key);
    MR_STORE(entry->remote_key, made->remote_key);
    MR_STORE(entry->remote_address, made->remote_address);
    entry->origin = draft->origin;
    entry->index = draft->index;
    entry->kind = draft->kind;
    entry->device = draft->device;
    entry->transient = draft->transient;
}

static moor_registration registration_of(const mr_entry *entry, uint64_t stamp)
{
    return (moor_registration){.struct_size = sizeof(moor_registration),
                               .base = (void *)entry->start,
                               .size = mr_entry_size(entry),
                               .kind = entry->kind,
                               .device = entry->device,
                               .access = stamp & MR_RIGHTS,
                               .handle = entry->handle,
                               .descriptor = entry->descriptor,
                               .local_key = entry->local_key,
                               .remote_key = entry->remote_key,
                               .remote_address = entry->remote_address};
}

moor_status mr_entry_create(moor_nic *nic, const mr_draft *draft, mr_entry **made)
{
    moor_registration registration;
    MR_TRY(stock(nic));
    mr_entry *entry = mr_entry_of(nic->spare.newest);
    mr_list_remove(&nic->spare, &entry->link);
    fill(entry, draft, &(moor_registration){0});
    moor_registration wanted = registration_of(entry, draft->stamp);
    moor_status status = register_evicting(nic, &wanted, &registration);
    if (status == MOOR_OK) {
        fill(entry, draft, &registration);
        status = mr_range_map_insert(&nic->indexes[draft->index], draft->start, entry);
        if (status != MOOR_OK) {
            registration = registration_of(entry, draft->stamp);
            (void)mr_transport_deregister(&nic->transport, &registration);
        }
    }
    if (status != MOOR_OK) {
        put_spare(entry);
        return status;
    }
    entry->state = MR_ENTRY_LIVE;
    count(entry, 1);
    MR_STORE(nic->occupied, nic->occupied | 1U << draft->index);
    MR_STORE(entry->stamp, ++nic->generation << MR_GENERATION_SHIFT | draft->stamp | MR_LIVE);
    mr_list_append(list_of(entry), &entry->link);
    mr_hints_add(&nic->hints, entry->start, entry->end, entry);
    *made = entry;
    return MOOR_OK;
}

bool mr_entry_leased(const mr_entry *entry)
{
    const moor_nic *nic = entry->nic;
    if (__atomic_load_n(&entry->count, __ATOMIC_SEQ_CST) != 0)
        return true;
    for (size_t i = 0; i < MR_STRIPES; i++) {
        if (__atomic_load_n(&nic->owners[i], __ATOMIC_SEQ_CST) == 0)
            continue;
        for (size_t slot = 0; slot < MR_SLOTS; slot++) {
            if (__atomic_load_n(&nic->stripes[i].slots[slot], __ATOMIC_SEQ_CST) == entry)
                return true;
        }
    }
    return false;
}

/* From now on nobody gets a lease on it, so if it is not held it stays so. */
static void shut(mr_entry *entry)
{
    __atomic_fetch_and(&entry->stamp, ~(uint64_t)MR_LIVE, __ATOMIC_SEQ_CST);
}

static void unlist(mr_entry *entry)
{
    moor_nic *nic = entry->nic;
    mr_range_map *index = &nic->indexes[entry->index];
    if (entry->state != MR_ENTRY_LIVE)
        return;
    shut(entry);
    mr_hints_remove(&nic->hints, entry->start, entry->end, entry);
    mr_range_map_remove(index, entry->start);
    if (index->root == NULL)
        MR_STORE(nic->occupied, nic->occupied & ~(1U << entry->index));
    mr_list_remove(list_of(entry), &entry->link);
    entry->state = MR_ENTRY_RETIRED;
    mr_list_append(&nic->retired, &entry->link);
}

void mr_entry_drop(mr_entry *entry)
{
    moor_nic *nic = entry->nic;
    moor_registration registration = registration_of(entry, MR_LOAD(entry->stamp));
    unlist(entry);
    /* Its key is handed out no more, which is all that can be done about a failure. */
    if (mr_transport_deregister(&nic->transport, &registration) != MOOR_OK)
        nic->stats.failed_deregistrations++;
    mr_list_remove(&nic->retired, &entry->link);
    count(entry, -1);
    put_spare(entry);
}

bool mr_entry_try_drop(mr_entry *entry)
{
    shut(entry);
    if (!mr_entry_leased(entry)) {
        mr_entry_drop(entry);
        return true;
    }
    if (entry->state == MR_ENTRY_LIVE)
        __atomic_fetch_or(&entry->stamp, MR_LIVE, __ATOMIC_SEQ_CST);
    return false;
}

void mr_entry_retire(mr_entry *entry)
{
    unlist(entry);
    (void)mr_entry_try_drop(entry);
}

/* Makes a live entry of the cache the newest of `parked`, or of `cached`. */
static void requeue(mr_entry *entry, bool parked)
{
    mr_list_remove(list_of(entry), &entry->link);
    if (parked)
        __atomic_fetch_or(&entry->stamp, MR_PARKED, __ATOMIC_SEQ_CST);
    else
        __atomic_fetch_and(&entry->stamp, ~(uint64_t)MR_PARKED, __ATOMIC_SEQ_CST);
    mr_list_append(list_of(entry), &entry->link);
}

void mr_entry_unpark(mr_entry *entry)
{
    if (list_of(entry) == &entry->nic->parked)
        requeue(entry, false);
}

/* An entry that was used gets a second chance, but only in the first round: hits go on meanwhile.
 * One is parked before its leases are counted, so that no release can miss that. */
bool mr_nic_evict(moor_nic *nic)
{
    for (size_t looks = 0; nic->cached.oldest != NULL; looks++) {
        mr_entry *entry = mr_entry_of(nic->cached.oldest);
        uint64_t stamp = __atomic_fetch_and(&entry->stamp, ~(uint64_t)MR_USED, __ATOMIC_RELAXED);
        bool spared = (stamp & MR_USED) && looks < nic->stats.entries;
        requeue(entry, !spared);
        if (!spared && mr_entry_try_drop(entry)) {
            nic->stats.evictions++;
            return true;
        }
    }
    return false;
}

mr_entry *mr_nic_overlapping(const moor_nic *nic, unsigned index, uintptr_t start, uintptr_t end,
                             const mr_entry *last)
{
    uintptr_t below = last != NULL ? last->start : end;
    if (!(nic->occupied >> index & 1) || below == 0)
        return NULL;
    mr_entry *entry = mr_range_map_floor(&nic->indexes[index], below - 1);
    return entry != NULL && entry->end > start ? entry : NULL;
}

void mr_nic_invalidate(moor_nic *nic, uintptr_t start, uintptr_t end, uint64_t stamp)
{
    for (unsigned index = 0; index < MR_POOL_INDEX; index++) {
        for (mr_entry *entry = NULL; (entry = mr_nic_overlapping(nic, index, start, end, entry));) {
            if ((MR_LOAD(entry->stamp) & stamp) != stamp)
                continue;
            nic->stats.invalidations++;
            mr_entry_retire(entry);
        }
    }
}

void mr_nic_catch_up(moor_nic *nic)
{
    uint64_t events_seen = nic->events_seen;
    for (uintptr_t start, end;
         mr_nic_watches(nic) && mr_monitor_next(&events_seen, &start, &end);) {
        mr_nic_invalidate(nic, start, end, MR_WATCHED);
        MR_STORE(nic->events_seen, events_seen);
    }
}

moor_status mr_nic_unlock_and_report(moor_nic *nic, uint64_t failures)
{
    bool failed = nic->stats.failed_deregistrations != failures;
    mr_mutex_unlock(&nic->lock);
    return failed ? MOOR_ERR_DRIVER : MOOR_OK;
}
