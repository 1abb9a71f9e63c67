#include "access/grant.h"

#include "access/pinning.h"
#include "access/switches.h"
#include "base/meta.h"
#include "base/status.h"

static mr_device *first_of(const mr_heap *heap, uint64_t devices)
{
    return &heap->allocator->devices[mr_lowest_bit(devices)];
}

/* Leaves out the heap's own device. */
static moor_status check_peers(const mr_heap *heap, uint64_t *devices)
{
    mr_backend *backend = heap->allocator->backend;
    int owner = heap->device->index;
    *devices &= ~((uint64_t)1 << owner);
    for (uint64_t left = *devices; left != 0; left &= left - 1) {
        int peer = (int)mr_lowest_bit(left);
        bool can = false;
        MR_TRY(backend->ops->can_reach(backend, peer, owner, &can));
        if (!can)
            return mr_fail(MOOR_ERR_NOT_PEER, "device %d cannot reach the memory of device %d",
                           peer, owner);
    }
    return MOOR_OK;
}

/* ---- Parts ---- */

/* The heap that keeps the grant, and the part of it that is meant: none, of size 0, for all. */
static mr_heap *locate(mr_heap *heap, const moor_info *block, mr_granted *part)
{
    const mr_space *view = heap->first_view;
    mr_heap *keeper = heap;
    unsigned below = 0;
    *part = (mr_granted){.asker = heap};
    if (block != NULL) {
        below = (unsigned)block->depth;
        *part = (mr_granted){(uintptr_t)block->base, block->rounded, 0,
                             block->sequence,        below,          .asker = heap};
    } else if (view != NULL && view->region.depth != 0) {
        below = view->region.depth;
        *part = (mr_granted){view->region.base, view->region.size, .asker = heap};
    }
    moor_info outer;
    while (mr_tracker_find(&heap->allocator->tracker, part->base, below, &outer) != NULL &&
           outer.pool != NULL && outer.pool->heap->device == heap->device &&
           mr_kind_on_device(outer.kind)) {
        keeper = outer.pool->heap;
        below = (unsigned)outer.depth;
        if (part->sequence == 0) {
            part->sequence = outer.sequence;
            part->depth = below;
        }
    }
    if (part->sequence == 0)
        part->size = 0;
    return keeper;
}

static bool overlaps(const mr_granted *part, uintptr_t start, uintptr_t end)
{
    return part->base < end && start < part->base + part->size;
}

uint64_t mr_granted_within(const mr_heap *heap, uintptr_t start, uintptr_t end, uint64_t devices)
{
    uint64_t found = 0;
    for (size_t i = 0; i < heap->grants.parts.count && found != devices; i++) {
        const mr_granted *part = heap->grants.parts.items[i];
        if (overlaps(part, start, end))
            found |= part->devices & devices;
    }
    return found;
}

static bool is_alive(const mr_heap *heap, const mr_granted *part)
{
    moor_info info;
    return part->devices != 0 &&
           mr_tracker_find(&heap->allocator->tracker, part->base, part->depth + 1, &info) != NULL &&
           info.sequence == part->sequence;
}

static void prune(mr_heap *heap)
{
    mr_vector *parts = &heap->grants.parts;
    size_t kept = 0;
    for (size_t i = 0; i < parts->count; i++) {
        if (is_alive(heap, parts->items[i]))
            parts->items[kept++] = parts->items[i];
        else
            mr_meta_free(parts->items[i]);
    }
    parts->count = kept;
}

static bool is_same(const mr_granted *part, const mr_granted *other)
{
    return part->sequence == other->sequence && part->base == other->base &&
           part->size == other->size && part->asker == other->asker;
}

/* A new one has no device. */
static moor_status find_or_add(mr_heap *heap, const mr_granted *wanted, mr_granted **part)
{
    mr_vector *parts = &heap->grants.parts;
    for (size_t i = 0; i < parts->count; i++) {
        *part = parts->items[i];
        if (is_same(*part, wanted))
            return MOOR_OK;
    }
    if (parts->count == parts->room) {
        prune(heap);
        /* So that the next pruning is as far away as this one was long. */
        MR_TRY(mr_vector_reserve(parts, parts->count + 1));
    }
    *part = mr_meta_alloc(sizeof **part);
    if (*part == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    **part = *wanted;
    return mr_vector_push(parts, *part);
}

/* ---- Granting ---- */

static void note_access(mr_heap *heap, uint64_t devices, bool allow)
{
    if (allow)
        __atomic_fetch_or(&heap->access, devices, __ATOMIC_RELEASE);
    else
        __atomic_fetch_and(&heap->access, ~devices, __ATOMIC_RELEASE);
}

static mr_switch_user switches_of(mr_heap *heap)
{
    return (mr_switch_user){heap->allocator, mr_heap_device_index(heap), &heap->grants.enabled};
}

/* One switch serves all of a heap's chunks, so it stays on while any part needs it. */
static moor_status change_chunks(const mr_access_change *change)
{
    uint64_t needed =
        change->allow ? 0 : mr_granted_within(change->heap, 0, UINTPTR_MAX, change->devices);
    return mr_switches_change(switches_of(change->heap), change->devices & ~needed, change->allow);
}

/* Under the heap lock, so that no page is mapped between the change and the note of it. */
static moor_status carry_out(const mr_access_change *change)
{
    mr_heap *heap = change->heap;
    mr_mutex_lock(&heap->lock);
    moor_status status =
        heap->policy->maps_pages ? mr_pages_change_access(change) : change_chunks(change);
    if (status == MOOR_OK && change->part == NULL)
        note_access(heap, change->devices, change->allow);
    mr_mutex_unlock(&heap->lock);
    return status;
}

static moor_status grant_kept(mr_heap *keeper, const mr_granted *wanted, uint64_t devices)
{
    mr_granted *part = NULL;
    if (wanted->size != 0)
        MR_TRY(find_or_add(keeper, wanted, &part));
    MR_TRY(carry_out(&(mr_access_change){keeper, part, devices, .allow = true}));
    if (part != NULL)
        part->devices |= devices;
    return MOOR_OK;
}

/* Every device reaches pinned and managed memory, but a pinned pool must learn at which address. */
static moor_status grant_shared(mr_heap *heap, uint64_t devices)
{
    if (heap->kind == MOOR_HOST)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "no device can reach pageable host memory");
    for (uint64_t left = devices; left != 0 && mr_source_in_pin_table(&heap->source);
         left &= left - 1)
        MR_TRY(mr_heap_bind(heap, first_of(heap, left)));
    note_access(heap, devices, true);
    return MOOR_OK;
}

static moor_status grant_device_memory(mr_heap *heap, const moor_info *block, uint64_t devices)
{
    mr_granted wanted;
    MR_TRY(check_peers(heap, &devices));
    if (devices == 0)
        return MOOR_OK;
    mr_heap *keeper = locate(heap, block, &wanted);
    mr_mutex_lock(&keeper->grants.lock);
    moor_status status = grant_kept(keeper, &wanted, devices);
    if (status == MOOR_OK && block == NULL && keeper != heap)
        note_access(heap, devices, true);
    mr_mutex_unlock(&keeper->grants.lock);
    return status;
}

moor_status mr_grant(mr_heap *heap, const moor_info *block, uint64_t devices)
{
    MR_TRY(mr_kind_on_device(heap->kind) ? grant_device_memory(heap, block, devices)
                                         : grant_shared(heap, devices));
    for (; devices != 0; devices &= devices - 1)
        MR_STORE(first_of(heap, devices)->granted, true);
    return MOOR_OK;
}

/* ---- Revoking ---- */

/* A pool's revoke takes the grants of its blocks along. */
static bool is_revoked(const mr_granted *part, const mr_granted *meant, bool whole)
{
    if (!whole)
        return is_same(part, meant);
    return meant->size == 0 || part->asker == meant->asker;
}

/* Dead grants go before the wait, which so covers all their work. A block that is freed later
 * keeps its access. */
static moor_status revoke_kept(mr_heap *keeper, const mr_granted *meant, bool whole,
                               uint64_t devices)
{
    const mr_vector *parts = &keeper->grants.parts;
    prune(keeper);
    for (uint64_t left = devices; left != 0; left &= left - 1) {
        if (MR_LOAD(first_of(keeper, left)->granted))
            MR_TRY(mr_device_sync(first_of(keeper, left)));
    }
    for (size_t i = 0; i < parts->count; i++) {
        mr_granted *part = parts->items[i];
        part->leaving = is_revoked(part, meant, whole) ? part->devices & devices : 0;
        part->devices &= ~part->leaving;
    }
    mr_access_change change = {keeper, meant, devices & ~MR_LOAD(keeper->access), .allow = false};
    if (meant->size == 0)
        change = (mr_access_change){.heap = keeper, .devices = devices};
    moor_status status = carry_out(&change);
    for (size_t i = 0; i < parts->count && status != MOOR_OK; i++) {
        mr_granted *part = parts->items[i];
        part->devices |= part->leaving;
    }
    return status;
}

moor_status mr_revoke(mr_heap *heap, const moor_info *block, uint64_t devices)
{
    mr_granted meant;
    if (!mr_kind_on_device(heap->kind))
        return mr_fail(MOOR_ERR_UNSUPPORTED, "access to %s memory cannot be taken from a device",
                       mr_kind_name(heap->kind));
    MR_TRY(check_peers(heap, &devices));
    mr_heap *keeper = locate(heap, block, &meant);
    mr_mutex_lock(&keeper->grants.lock);
    moor_status status = revoke_kept(keeper, &meant, block == NULL, devices);
    if (status == MOOR_OK && block == NULL && keeper != heap)
        note_access(heap, devices, false);
    mr_mutex_unlock(&keeper->grants.lock);
    return status;
}

void mr_grants_forget(mr_heap *heap)
{
    mr_switches_forget(switches_of(heap));
    for (size_t i = 0; i < heap->grants.parts.count; i++)
        mr_meta_free(heap->grants.parts.items[i]);
    mr_vector_destroy(&heap->grants.parts);
}
