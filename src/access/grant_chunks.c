/* Access to plain allocations. A driver has one switch for each pair of devices, for the whole
 * process, so the heaps that need one are counted across contexts. */
#include "access/grant.h"

#include "base/meta.h"
#include "base/status.h"

typedef struct peering {
    const void *driver;
    int from;
    int owner;
    size_t heaps; /* that have `from` in their `grants.enabled` */
    struct peering *next;
} peering;

/* Guards the list, and is held across the driver's calls. Taken under a heap lock. */
static mr_mutex peerings_lock;
static peering *peerings;

/* The link to it, which points to NULL if no heap needs it. */
static peering **find(const mr_heap *heap, int from)
{
    peering **link = &peerings;
    while (*link != NULL && ((*link)->driver != heap->allocator->backend->driver ||
                             (*link)->from != from || (*link)->owner != heap->device->index))
        link = &(*link)->next;
    return link;
}

static moor_status count_in(mr_heap *heap, int from)
{
    peering **link = find(heap, from);
    if (*link == NULL) {
        *link = mr_meta_alloc(sizeof **link);
        if (*link == NULL)
            return MOOR_ERR_OUT_OF_MEMORY;
        **link = (peering){heap->allocator->backend->driver, from, .owner = heap->device->index};
    }
    (*link)->heaps++;
    heap->grants.enabled |= (uint64_t)1 << from;
    return MOOR_OK;
}

static void count_out(mr_heap *heap, int from)
{
    peering **link = find(heap, from);
    peering *found = *link;
    assert(found != NULL);
    heap->grants.enabled &= ~((uint64_t)1 << from);
    if (--found->heaps != 0)
        return;
    *link = found->next;
    mr_meta_free(found);
}

static moor_status switch_on(mr_heap *heap, int from)
{
    mr_backend *backend = heap->allocator->backend;
    MR_TRY(mr_device_open(heap->device));
    MR_TRY(mr_device_open(&heap->allocator->devices[from]));
    MR_TRY(count_in(heap, from));
    moor_status status = backend->ops->enable_peer(backend, from, heap->device->index);
    if (status != MOOR_OK)
        count_out(heap, from);
    return status;
}

static moor_status switch_off(mr_heap *heap, int from)
{
    mr_backend *backend = heap->allocator->backend;
    const peering *found = *find(heap, from);
    assert(found != NULL);
    if (found->heaps == 1)
        MR_TRY(backend->ops->disable_peer(backend, from, heap->device->index));
    count_out(heap, from);
    return MOOR_OK;
}

/* Goes on while it succeeds, and says which devices it has done. */
static moor_status switch_all(mr_heap *heap, uint64_t devices, bool on, uint64_t *done)
{
    for (*done = 0; *done != devices;) {
        int from = (int)mr_lowest_bit(devices & ~*done);
        MR_TRY(on ? switch_on(heap, from) : switch_off(heap, from));
        *done |= (uint64_t)1 << from;
    }
    return MOOR_OK;
}

moor_status mr_chunks_change_access(const mr_access_change *change)
{
    mr_heap *heap = change->heap;
    uint64_t devices =
        change->devices & (change->allow ? ~heap->grants.enabled : heap->grants.enabled);
    uint64_t done;
    if (!change->allow)
        devices &= ~mr_granted_within(heap, 0, UINTPTR_MAX, devices);
    mr_mutex_lock(&peerings_lock);
    moor_status status = switch_all(heap, devices, change->allow, &done);
    if (status != MOOR_OK)
        (void)switch_all(heap, done, !change->allow, &done);
    mr_mutex_unlock(&peerings_lock);
    return status;
}

void mr_chunks_forget_access(mr_heap *heap)
{
    if (heap->grants.enabled == 0)
        return;
    mr_mutex_lock(&peerings_lock);
    while (heap->grants.enabled != 0)
        count_out(heap, (int)mr_lowest_bit(heap->grants.enabled));
    mr_mutex_unlock(&peerings_lock);
}

void mr_peerings_reset_in_child(void)
{
    peerings_lock = (mr_mutex)PTHREAD_MUTEX_INITIALIZER;
    peerings = NULL;
}
