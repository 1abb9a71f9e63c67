/* RDMA pools. The NICs keep a pool's parts; the heap knows only which index has them, and where
 * they meet. */
#include "rdma/nic.h"

#include "access/pinning.h"
#include "base/bytes.h"
#include "base/status.h"
#include "rdma/origin.h"

/* Retires the heap's parts in that index, on every NIC. */
static moor_status retire_parts(mr_nic_list *nic_list, const mr_heap *heap, unsigned index)
{
    uintptr_t base = mr_heap_region(heap)->base;
    uintptr_t end = base + mr_heap_region(heap)->size;
    moor_status status = MOOR_OK;
    mr_mutex_lock(&nic_list->lock);
    for (moor_nic *nic = nic_list->first; nic != NULL; nic = nic->next) {
        mr_mutex_lock(&nic->lock);
        uint64_t failures = nic->stats.failed_deregistrations;
        for (mr_entry *part = NULL; (part = mr_nic_overlapping(nic, index, base, end, part));) {
            if (part->origin == heap)
                mr_entry_retire(part);
        }
        status = mr_first_failure(status, mr_nic_unlock_and_report(nic, failures));
    }
    mr_mutex_unlock(&nic_list->lock);
    return status;
}

moor_status mr_detach(mr_nic_hooks *nic_hooks, mr_heap *heap)
{
    unsigned index = mr_heap_attached(heap);
    mr_heap_set_attached(heap, 0, 0);
    return retire_parts(MR_CONTAINER(nic_hooks, mr_nic_list, nic_hooks), heap, index);
}

static moor_status register_locked(moor_nic *nic, mr_draft draft, size_t part)
{
    uintptr_t end = draft.end;
    for (unsigned index = MR_POOL_INDEX; index < MR_INDEXES; index++) {
        for (const mr_entry *other = NULL;
             (other = mr_nic_overlapping(nic, index, draft.start, end, other));) {
            if (other->origin != draft.origin)
                return mr_fail(MOOR_ERR_OVERLAP,
                               "a pool around or inside this one is attached to the NIC");
        }
    }
    for (mr_entry *made; draft.start < end; draft.start = draft.end) {
        draft.end = part != 0 ? mr_min(draft.start + part, end) : end;
        MR_TRY(mr_entry_create(nic, &draft, &made));
    }
    return MOOR_OK;
}

static moor_status register_all(moor_nic *const *nics, size_t count, const mr_draft *draft,
                                size_t part)
{
    char cause[MR_MESSAGE_SIZE];
    for (size_t i = 0; i < count; i++) {
        mr_mutex_lock(&nics[i]->lock);
        moor_status status = register_locked(nics[i], *draft, part);
        mr_mutex_unlock(&nics[i]->lock);
        if (status == MOOR_OK)
            continue;
        (void)snprintf(cause, sizeof cause, "%s", moor_error_message());
        (void)retire_parts(nics[i]->nic_list, draft->origin, draft->index);
        return mr_fail(status, "the pool of %s is not attached; on NIC %zu of %zu, %s",
                       MR_BYTES(draft->end - draft->start), i + 1, count, cause);
    }
    return MOOR_OK;
}

static moor_status draw_up(mr_nic_list *nic_list, const mr_heap *heap, uint64_t rights,
                           mr_draft *draft)
{
    const mr_region *region = mr_heap_region(heap);
    mr_pinned *ram = mr_heap_fixed_ram(heap);
    if (ram != NULL)
        MR_TRY(mr_pinned_await(ram, SIZE_MAX, MOOR_FOREVER));
    *draft = (mr_draft){.start = region->base,
                        .end = region->base + region->size,
                        .stamp = rights | MR_PART,
                        .origin = heap,
                        .index = MR_POOL_INDEX + (mr_heap_attached(heap) == MR_POOL_INDEX),
                        .kind = region->pageable ? MOOR_HOST : mr_heap_kind(heap),
                        .device = mr_heap_device_index(heap)};
    return mr_origin_prepare_region(nic_list, region);
}

moor_status mr_attach(mr_heap *heap, moor_nic *const *nics, size_t count, uint64_t rights,
                      bool force)
{
    mr_nic_list *nic_list = nics[0]->nic_list;
    unsigned former = mr_heap_attached(heap);
    size_t most = SIZE_MAX;
    size_t part;
    mr_draft draft;
    if (former != 0 && !force)
        return mr_fail(MOOR_ERR_BUSY, "the pool is attached already; MOOR_ATTACH_FORCE replaces "
                                      "its registrations");
    for (size_t i = 0; i < count; i++)
        most = mr_min(most, nics[i]->max_region);
    MR_TRY(mr_heap_part_size(heap, most, &part));
    MR_TRY(draw_up(nic_list, heap, rights, &draft));
    moor_status status = register_all(nics, count, &draft, part);
    if (status == MOOR_ERR_OUT_OF_MEMORY && mr_nic_list_make_room(nic_list, NULL))
        status = register_all(nics, count, &draft, part);
    MR_TRY(status);
    mr_heap_set_attached(heap, draft.index, part);
    /* The new keys are good whatever becomes of the old; the NICs count a failure. */
    if (former != 0)
        (void)retire_parts(nic_list, heap, former);
    return MOOR_OK;
}
