/* Opening and closing NICs, and their answers to the pools. */
#include "rdma/nic.h"

#include "base/meta.h"
#include "base/status.h"
#include "base/system.h"
#include "rdma/monitor.h"

#define STRIPE_BYTES (MR_STRIPES * sizeof(mr_stripe))

typedef struct {
    const mr_heap *heap; /* NULL for memory that is no pool's */
    uintptr_t start;
    uintptr_t end;
    bool dropping;
} question;

/* Whether the entry lets the memory go. An RDMA pool's part is dropped only with its pool; it keeps
 * the pages of a paged pool around it, and is no concern of the pools inside it. */
static bool yields(mr_entry *entry, const question *asked)
{
    if (entry->index >= MR_POOL_INDEX && entry->origin != asked->heap)
        return asked->heap == NULL || !mr_heap_maps_pages(asked->heap);
    if (!asked->dropping || (entry->index >= MR_POOL_INDEX && entry->state == MR_ENTRY_LIVE))
        return !mr_entry_leased(entry);
    bool live = entry->state == MR_ENTRY_LIVE;
    if (!mr_entry_try_drop(entry))
        return false;
    entry->nic->stats.invalidations += live;
    return true;
}

static bool all_yield(moor_nic *nic, const question *asked)
{
    for (mr_link *link = nic->retired.oldest, *next; link != NULL; link = next) {
        mr_entry *entry = mr_entry_of(link);
        next = link->newer;
        if (entry->start < asked->end && asked->start < entry->end && !yields(entry, asked))
            return false;
    }
    for (unsigned index = 0; index < MR_INDEXES; index++) {
        for (mr_entry *entry = NULL;
             (entry = mr_nic_overlapping(nic, index, asked->start, asked->end, entry));) {
            if (!yields(entry, asked))
                return false;
        }
    }
    return true;
}

static bool ask(mr_nic_hooks *nic_hooks, const question *asked)
{
    mr_nic_list *nic_list = MR_CONTAINER(nic_hooks, mr_nic_list, nic_hooks);
    bool yielded = true;
    mr_mutex_lock(&nic_list->lock);
    for (moor_nic *nic = nic_list->first; nic != NULL && yielded; nic = nic->next) {
        mr_mutex_lock(&nic->lock);
        yielded = all_yield(nic, asked);
        mr_mutex_unlock(&nic->lock);
    }
    mr_mutex_unlock(&nic_list->lock);
    return yielded;
}

static bool leased(mr_nic_hooks *nic_hooks, const mr_heap *heap, uintptr_t base, size_t size)
{
    return !ask(nic_hooks, &(question){heap, base, base + size, false});
}

static bool deregister_range(mr_nic_hooks *nic_hooks, const mr_heap *heap, uintptr_t base,
                             size_t size)
{
    return ask(nic_hooks, &(question){heap, base, base + size, true});
}

bool mr_nic_list_deregister_range(mr_nic_list *nic_list, uintptr_t base, size_t size)
{
    return deregister_range(&nic_list->nic_hooks, NULL, base, size);
}

void mr_nic_list_init(mr_nic_list *nic_list, mr_allocator *allocator)
{
    *nic_list =
        (mr_nic_list){.nic_hooks = {leased, deregister_range, mr_detach}, .allocator = allocator};
}

bool mr_nic_list_make_room(mr_nic_list *nic_list, const moor_nic *spared)
{
    bool evicted = false;
    mr_mutex_lock(&nic_list->lock);
    for (moor_nic *nic = nic_list->first; nic != NULL; nic = nic->next) {
        mr_mutex_lock(&nic->lock);
        while (nic != spared && mr_nic_evict(nic))
            evicted = true;
        mr_mutex_unlock(&nic->lock);
    }
    mr_mutex_unlock(&nic_list->lock);
    return evicted;
}

static size_t bound(size_t limit)
{
    return limit != 0 ? limit : SIZE_MAX;
}

static moor_status set_up(moor_nic *nic, const moor_nic_options *options)
{
    if ((options->flags & ~(uint64_t)(MOOR_NIC_KEEP_FOREIGN | MOOR_NIC_WATCH_FOREIGN)) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown flags for moor_nic_open");
    MR_TRY(mr_transport_open(&nic->transport, nic->allocator->backend, options));
    nic->max_region = mr_min(bound(options->max_region), bound(nic->transport.max_size));
    nic->max_entries = bound(options->max_entries);
    nic->max_bytes = bound(options->max_bytes);
    if (nic->max_region < mr_system_page())
        return mr_fail(MOOR_ERR_INVALID, "a max_region of %zu is below one page", nic->max_region);
    /* Mapped, for its alignment. */
    nic->stripes = mr_meta_map(STRIPE_BYTES);
    if (nic->stripes == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (size_t i = 0; i < MR_STRIPES; i++)
        nic->stripes[i].forked = &nic->allocator->forked;
    return mr_nic_watches(nic) ? mr_monitor_join(&nic->events_seen) : MOOR_OK;
}

static void free_nic(moor_nic *nic)
{
    for (unsigned index = 0; index < MR_INDEXES; index++)
        mr_range_map_destroy(&nic->indexes[index]);
    mr_hints_destroy(&nic->hints);
    mr_slabs_destroy(&nic->slabs);
    mr_meta_unmap(nic->stripes, STRIPE_BYTES);
    mr_meta_free(nic);
}

moor_status mr_nic_open(mr_nic_list *nic_list, const moor_nic_options *options, moor_nic **made)
{
    moor_nic *nic = mr_meta_alloc(sizeof *nic);
    if (nic == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    nic->nic_list = nic_list;
    nic->allocator = nic_list->allocator;
    moor_status status = set_up(nic, options);
    if (status != MOOR_OK) {
        free_nic(nic);
        return status;
    }
    mr_mutex_lock(&nic_list->lock);
    nic->next = nic_list->first;
    nic_list->first = nic;
    mr_mutex_unlock(&nic_list->lock);
    *made = nic;
    return MOOR_OK;
}

/* Needs the list's lock until the last entry has gone, so that no pool gives memory back sooner. */
static moor_status dismantle(moor_nic *nic)
{
    mr_list *lists[] = {&nic->cached, &nic->parked, &nic->parts, &nic->retired};
    mr_mutex_lock(&nic->lock);
    uint64_t failures = nic->stats.failed_deregistrations;
    for (size_t i = 0; i < MR_COUNT(lists); i++) {
        while (lists[i]->oldest != NULL)
            mr_entry_drop(mr_entry_of(lists[i]->oldest));
    }
    moor_status status = mr_nic_unlock_and_report(nic, failures);
    moor_nic **link = &nic->nic_list->first;
    while (*link != nic)
        link = &(*link)->next;
    *link = nic->next;
    if (mr_nic_watches(nic))
        mr_monitor_leave();
    free_nic(nic);
    return status;
}

static size_t count_held(moor_nic *nic)
{
    ptrdiff_t held = MR_LOAD(nic->counted);
    nic->held_counts++;
    for (size_t i = 0; i < MR_STRIPES; i++) {
        for (size_t slot = 0; slot < MR_SLOTS && MR_LOAD(nic->owners[i]) != 0; slot++) {
            mr_entry *entry = MR_LOAD(nic->stripes[i].slots[slot]);
            if (entry == NULL || entry->state == MR_ENTRY_SPARE || entry->seen == nic->held_counts)
                continue;
            entry->seen = nic->held_counts;
            held += MR_LOAD(entry->count) == 0;
        }
    }
    return held > 0 ? (size_t)held : 0;
}

void mr_nic_read_stats(moor_nic *nic, moor_nic_stats *stats)
{
    mr_mutex_lock(&nic->lock);
    mr_nic_catch_up(nic);
    *stats = nic->stats;
    stats->held = count_held(nic);
    mr_mutex_unlock(&nic->lock);
    for (size_t i = 0; i < MR_STRIPES; i++)
        stats->hits += MR_LOAD(nic->stripes[i].hits) + MR_LOAD(nic->stripes[i].guest_hits);
}

moor_status mr_nic_close(moor_nic *nic)
{
    mr_nic_list *nic_list = nic->nic_list;
    moor_nic_stats stats;
    mr_nic_read_stats(nic, &stats);
    if (stats.held != 0)
        return mr_fail(MOOR_ERR_BUSY, "%zu of the NIC's registrations are leased", stats.held);
    if (stats.pool_bytes != 0)
        return mr_fail(MOOR_ERR_BUSY, "a pool is attached to the NIC; destroy or detach it first");
    mr_mutex_lock(&nic_list->lock);
    moor_status status = dismantle(nic);
    mr_mutex_unlock(&nic_list->lock);
    return status;
}

moor_status mr_nic_list_close(mr_nic_list *nic_list)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&nic_list->lock);
    while (nic_list->first != NULL)
        status = mr_first_failure(status, dismantle(nic_list->first));
    mr_mutex_unlock(&nic_list->lock);
    return status;
}
