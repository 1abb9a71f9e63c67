#include "share/dmabuf.h"

#include "base/kind.h"
#include "base/status.h"
#include "base/system.h"
#include "share/export.h"

/* Fills in the kind, device, pool and traits of the block, tracked range or fixed pool that holds
 * the bytes. Sets `base` only for the first two. */
static moor_status find(const mr_tracker *tracker, uintptr_t address, size_t length,
                        moor_info *info)
{
    moor_status status = mr_tracker_lookup(tracker, address, length, info);
    const mr_region *region = status != MOOR_OK ? mr_tracker_region(tracker, address) : NULL;
    if (region == NULL || !MR_LOAD(region->whole) || length > region->base + region->size - address)
        return status;
    const mr_block_table *table = MR_LOAD(region->table);
    *info = (moor_info){.kind = MR_LOAD(table->kind),
                        .device = MR_LOAD(table->device),
                        .pool = MR_LOAD(table->pool),
                        .traits = MR_LOAD(region->traits)};
    return MOOR_OK;
}

moor_status mr_dmabuf_export(mr_allocator *allocator, uintptr_t address, size_t length,
                             mr_page_file *file)
{
    mr_backend *backend = allocator->backend;
    moor_info info = MOOR_INFO_INIT;
    MR_TRY(find(&allocator->tracker, address, length, &info));
    MR_TRY(mr_region_refuse_spill(mr_tracker_region_at(&allocator->tracker, address, 0), address));
    if ((info.traits & MOOR_TRAIT_DMABUF) == 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "backend %s has no dma-buf for the %s memory at %p",
                       backend->ops->name, mr_kind_name(info.kind), (void *)address);
    MR_TRY(mr_device_open(&allocator->devices[info.device]));
    /* First, so that no sleep takes the pages from under the descriptor. */
    if (info.pool != NULL && info.base != NULL)
        MR_TRY(mr_export_mark_dmabuf(allocator, address));
    uintptr_t low = mr_align_down(address, mr_system_page());
    uintptr_t high = mr_align_up(address + length, mr_system_page());
    MR_TRY(backend->ops->dmabuf_export(backend, info.device, low, high - low, file));
    file->offset += address - low;
    return MOOR_OK;
}
