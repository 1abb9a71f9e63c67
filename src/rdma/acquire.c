/* The general path of an acquire: what to register, and room for it. */
#include "rdma/lease.h"

#include "base/bytes.h"
#include "base/status.h"
#include "rdma/monitor.h"
#include "rdma/origin.h"

/* A merged entry is registered afresh, so a chain of small overlapping requests would cost the
 * square of its length. It is at most this many times the request, or else this small. */
#define MERGE_FACTOR 16
#define MERGE_ANYWAY (2 * MR_MIB)

static moor_status check_size(const moor_nic *nic, size_t size)
{
    if (size > nic->max_region)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "a registration of %s is above the NIC's region size (max_region) of %s",
                       MR_BYTES(size), MR_BYTES(nic->max_region));
    if (size > nic->max_bytes)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "a registration of %s is above the cache's limit (max_bytes) of %s",
                       MR_BYTES(size), MR_BYTES(nic->max_bytes));
    return MOOR_OK;
}

static moor_status make_room(moor_nic *nic, size_t size)
{
    while (nic->stats.entries >= nic->max_entries) {
        if (!mr_nic_evict(nic))
            return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                           "the cache's limit (max_entries) of %zu registrations is met, and all "
                           "are leased",
                           nic->max_entries);
    }
    while (size > nic->max_bytes - nic->stats.bytes) {
        if (!mr_nic_evict(nic))
            return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                           "the cache's limit (max_bytes) of %s leaves no room for %s, with %s "
                           "leased",
                           MR_BYTES(nic->max_bytes), MR_BYTES(size), MR_BYTES(nic->stats.bytes));
    }
    return MOOR_OK;
}

/* A transient entry takes no part: the holder of the merged one would vouch for only some of it. */
static bool may_merge(const mr_draft *draft, const mr_entry *entry)
{
    return !draft->transient && !entry->transient && entry->origin == draft->origin &&
           entry->kind == draft->kind && entry->device == draft->device &&
           (MR_LOAD(entry->stamp) & MR_WATCHED) == (draft->stamp & MR_WATCHED) &&
           /* Neighbours that are foreign device memory may be separate allocations. */
           (draft->origin != NULL || !mr_kind_on_device(draft->kind));
}

static mr_draft merged(const moor_nic *nic, const mr_draft *draft)
{
    mr_draft wide = *draft;
    size_t size = draft->end - draft->start;
    size_t most =
        mr_min(mr_max(MERGE_FACTOR * size, MERGE_ANYWAY), mr_min(nic->max_region, nic->max_bytes));
    for (const mr_entry *entry = NULL;
         (entry = mr_nic_overlapping(nic, draft->index, draft->start, draft->end, entry));) {
        uintptr_t start = mr_min(wide.start, entry->start);
        uintptr_t end = mr_max(wide.end, entry->end);
        if (may_merge(draft, entry) && end - start <= most) {
            wide.start = start;
            wide.end = end;
        }
    }
    return wide;
}

/* What lies within the new entry must leave its index. What has fewer rights goes too if it is
 * idle, since the same pages would be charged twice. */
static void supersede(moor_nic *nic, const mr_draft *draft)
{
    for (unsigned index = 0; index < MR_POOL_INDEX; index++) {
        if (index != draft->index && (draft->transient || (index & ~draft->index) != 0))
            continue;
        for (mr_entry *entry = NULL;
             (entry = mr_nic_overlapping(nic, index, draft->start, draft->end, entry));) {
            if (entry->start < draft->start || entry->end > draft->end)
                continue;
            if (index == draft->index)
                mr_entry_retire(entry);
            else
                (void)mr_entry_try_drop(entry);
        }
    }
}

static moor_status create(moor_nic *nic, const mr_draft *draft, mr_entry **entry)
{
    supersede(nic, draft);
    MR_TRY(make_room(nic, draft->end - draft->start));
    return mr_entry_create(nic, draft, entry);
}

static moor_status draw_up(const moor_nic *nic, mr_want want, const mr_origin *origin,
                           mr_draft *draft)
{
    *draft = (mr_draft){.start = origin->start,
                        .end = origin->end,
                        .stamp = want.rights,
                        .origin = origin->region,
                        .index = (unsigned)want.rights,
                        .kind = origin->kind,
                        .device = origin->device};
    if (check_size(nic, draft->end - draft->start) != MOOR_OK) {
        MR_TRY(check_size(nic, want.end - want.start));
        draft->start = want.start;
        draft->end = want.end;
    }
    if (origin->region != NULL)
        return MOOR_OK;
    if (!mr_nic_watches(nic))
        draft->transient = !(nic->transport.options.flags & MOOR_NIC_KEEP_FOREIGN);
    else if ((origin->kind == MOOR_HOST || origin->kind == MOOR_PINNED) &&
             mr_monitor_watch(draft->start, draft->end))
        draft->stamp |= MR_WATCHED;
    else
        draft->transient = true;
    return MOOR_OK;
}

static moor_status acquire_locked(moor_nic *nic, mr_want want, const mr_origin *origin,
                                  moor_key *key, moor_lease **lease)
{
    mr_draft draft;
    mr_entry *entry = NULL;
    MR_TRY(mr_origin_check_present(origin));
    /* While other threads keep unmapping, there is no telling whether this range was among it. */
    if (mr_nic_watches(nic) && !mr_monitor_settle())
        mr_nic_invalidate(nic, want.start, want.end, MR_WATCHED);
    mr_nic_catch_up(nic);
    if ((*lease = mr_lease_locked(nic, want, key)) != NULL)
        return MOOR_OK;
    MR_TRY(draw_up(nic, want, origin, &draft));
    mr_draft wide = merged(nic, &draft);
    moor_status status = create(nic, &wide, &entry);
    if (status != MOOR_OK && wide.end - wide.start != draft.end - draft.start)
        status = create(nic, &draft, &entry);
    MR_TRY(status);
    nic->stats.misses++;
    *lease = mr_lease_first(entry, want.start, key);
    return MOOR_OK;
}

static moor_status acquire_once(moor_nic *nic, mr_want want, const mr_origin *origin, moor_key *key,
                                moor_lease **lease)
{
    mr_origin_lock(origin);
    mr_mutex_lock(&nic->lock);
    moor_status status = acquire_locked(nic, want, origin, key, lease);
    mr_mutex_unlock(&nic->lock);
    mr_origin_unlock(origin);
    return status;
}

moor_status mr_acquire(moor_nic *nic, mr_want want, moor_key *key, moor_lease **lease)
{
    mr_origin origin;
    if ((*lease = mr_lease_existing(nic, want, key)) != NULL)
        return MOOR_OK;
    MR_TRY(mr_origin_find(nic->nic_list, want, &origin));
    uint64_t refusals = MR_LOAD(nic->refusals);
    moor_status status = acquire_once(nic, want, &origin, key, lease);
    if (status == MOOR_ERR_OUT_OF_MEMORY && MR_LOAD(nic->refusals) != refusals &&
        mr_nic_list_make_room(nic->nic_list, nic))
        status = acquire_once(nic, want, &origin, key, lease);
    return status;
}
