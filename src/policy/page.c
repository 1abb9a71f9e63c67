#include "policy/paged.h"

#include "base/meta.h"
#include "base/status.h"
#include "memory/mapping.h"

/* Inactive mappings cost the driver about 500 bytes each, and every miss a look. This many, and so
 * many for each page, are kept for reuse. */
#define INACTIVE_KEPT 4096
#define INACTIVE_PER_PAGE 4

/* This many more may be waiting for their work to finish. Past that the heap grows instead. */
#define INACTIVE_WAITING 65536

static void count_page(mr_heap *heap, const mr_page *page, ptrdiff_t sign)
{
    if (page->in_ram)
        mr_spill_count(heap, sign * (ptrdiff_t)page->size);
    else
        mr_pool_count_reserved(&heap->pool, sign * (ptrdiff_t)page->size);
}

moor_status mr_page_create(mr_heap *heap, size_t size, bool in_ram, mr_page **made)
{
    mr_page *page = mr_meta_alloc(sizeof *page);
    if (page == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    moor_status status = (in_ram ? mr_driver_ram_page_create
                                 : mr_driver_page_create)(heap->device, size, &page->handle);
    if (status != MOOR_OK) {
        mr_meta_free(page);
        return status;
    }
    page->size = size;
    page->in_ram = in_ram;
    mr_paged_of(heap)->pages++;
    mr_paged_of(heap)->largest_page = mr_max(mr_paged_of(heap)->largest_page, size);
    count_page(heap, page, 1);
    *made = page;
    return MOOR_OK;
}

moor_status mr_page_destroy(mr_heap *heap, mr_page *page)
{
    moor_status status = MOOR_OK;
    if (!page->absent) {
        status = mr_driver_page_release(heap->device, page->handle);
        count_page(heap, page, -1);
    }
    mr_paged_of(heap)->pages--;
    mr_meta_free(page);
    return status;
}

moor_status mr_page_map(mr_heap *heap, const mr_page *page, uintptr_t address)
{
    MR_TRY(mr_driver_map(heap->device, address, page->size, page->handle));
    uint64_t peers =
        page->active != NULL && page->active->start == address ? page->active->peers : 0;
    moor_status status =
        mr_driver_set_access(heap->device, address, page->size, heap->access | peers);
    if (status != MOOR_OK)
        (void)mr_driver_unmap(heap->device, address, page->size);
    return status;
}

static void inactive_add(mr_heap *heap, mr_extent *extent)
{
    mr_list_append(&mr_paged_of(heap)->inactive_extents, &extent->link);
    mr_paged_of(heap)->inactive++;
}

static void inactive_remove(mr_heap *heap, mr_extent *extent)
{
    mr_list_remove(&mr_paged_of(heap)->inactive_extents, &extent->link);
    mr_paged_of(heap)->inactive--;
}

void mr_page_activate(mr_heap *heap, mr_extent *extent)
{
    mr_page *page = extent->incoming;
    extent->incoming = NULL;
    if (extent->page != NULL) {
        inactive_remove(heap, extent);
    } else {
        extent->page = page;
        extent->next_mapping = page->mappings;
        extent->mapping_link = &page->mappings;
        if (page->mappings != NULL)
            page->mappings->mapping_link = &extent->next_mapping;
        page->mappings = extent;
        if (page->active != NULL)
            mr_count(&heap->pages_moved);
    }
    if (page->active != NULL) {
        mr_origin_note_move(page, extent);
        inactive_add(heap, page->active);
    }
    page->active = extent;
}

void mr_extent_forget(mr_heap *heap, mr_extent *extent)
{
    mr_page *page = extent->page;
    if (page->origin == extent)
        mr_origin_forget(page);
    if (page->active == extent)
        page->active = NULL;
    else
        inactive_remove(heap, extent);
    *extent->mapping_link = extent->next_mapping;
    if (extent->next_mapping != NULL)
        extent->next_mapping->mapping_link = extent->mapping_link;
    extent->page = NULL;
    extent->peers = 0;
}

moor_status mr_extent_unmap(mr_heap *heap, mr_extent *extent)
{
    if (!extent->page->absent)
        MR_TRY(mr_driver_unmap(heap->device, extent->start, extent->size));
    mr_extent_forget(heap, extent);
    return MOOR_OK;
}

moor_status mr_page_unmap_inactive(mr_heap *heap, mr_page *page)
{
    for (mr_extent *extent = page->mappings, *next; extent != NULL; extent = next) {
        next = extent->next_mapping;
        if (extent == page->active)
            continue;
        MR_TRY(mr_extent_unmap(heap, extent));
        mr_gap_merge(extent);
    }
    return MOOR_OK;
}

moor_status mr_inactive_retire(mr_heap *heap, mr_extent *extent)
{
    if (!mr_heap_poll(heap, (mr_sync_point){extent->space->arena->stream, extent->tick}))
        return MOOR_ERR_BUSY;
    MR_TRY(mr_extent_unmap(heap, extent));
    mr_gap_merge(extent);
    return MOOR_OK;
}

static size_t worth_keeping(const mr_heap *heap)
{
    return INACTIVE_KEPT + INACTIVE_PER_PAGE * mr_paged_of(heap)->pages;
}

void mr_inactive_prune(mr_heap *heap)
{
    while (mr_paged_of(heap)->inactive > worth_keeping(heap) &&
           mr_inactive_retire(heap, mr_extent_of(mr_paged_of(heap)->inactive_extents.oldest)) ==
               MOOR_OK)
        continue;
}

bool mr_inactive_allowed(const mr_heap *heap)
{
    return mr_paged_of(heap)->inactive < worth_keeping(heap) + INACTIVE_WAITING;
}
