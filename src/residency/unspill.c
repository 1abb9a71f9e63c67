/* One page at a time: its bytes are copied to a page of the device, which then takes its address.
 * The page in RAM goes only once that has succeeded. */
#include "residency/unspill.h"

#include "base/status.h"
#include "heap/pending.h"
#include "heap/reclaim.h"
#include "memory/mapping.h"
#include "policy/paged.h"

typedef struct {
    mr_heap *heap;
    mr_page *from;
    mr_page *to;
    uintptr_t scratch; /* where `to` is mapped for the copy */
} move;

/* The free ranges of a sealed arena are its graphs' scratch memory. */
static bool is_needed(const mr_extent *extent)
{
    mr_arena *arena = extent->space->arena;
    if (extent->hole != NULL || !extent->page->in_ram || extent->page->moving ||
        arena->table.pool->sleep_state != NULL)
        return false;
    mr_arena_lock(arena);
    bool vacant = mr_space_around(extent->space, extent->start, extent->size) != NULL;
    mr_arena_unlock(arena);
    return !vacant || mr_arena_sealed(arena);
}

static moor_status list_zone(const mr_zone *zone, mr_vector *pages)
{
    for (const mr_space *space = zone->spaces; space != NULL; space = space->next) {
        for (size_t i = 0; i < space->extents.count; i++) {
            const mr_extent *extent = space->extents.items[i];
            if (!is_needed(extent))
                continue;
            MR_TRY(mr_vector_push(pages, extent->page));
            extent->page->moving = true;
        }
    }
    return MOOR_OK;
}

static moor_status queue_copy(move *step)
{
    mr_heap *heap = step->heap;
    mr_backend *backend = heap->allocator->backend;
    int device = heap->device->index;
    size_t size = step->from->size;
    uintptr_t scratch;
    MR_TRY(mr_driver_reserve(heap->device, size, &scratch));
    moor_status status = mr_page_map(heap, step->to, scratch);
    if (status != MOOR_OK) {
        (void)mr_driver_unreserve(heap->device, scratch, size);
        return status;
    }
    step->scratch = scratch;
    return backend->ops->copy(
        backend, device, MR_NATIVE_LEGACY, (mr_route){MR_DEVICE_TO_DEVICE, device, device},
        (moor_transfer){(void *)scratch, (void *)step->from->active->start, size});
}

/* Its blocks may have been freed during the copy, and free pages in RAM are listed apart. */
static void note_on_device(mr_extent *extent)
{
    mr_arena *arena = extent->space->arena;
    mr_arena_lock(arena);
    mr_arena_forget_freed(arena, extent);
    extent->page->in_ram = false;
    arena->beside_spilled += extent->size;
    mr_range *range = mr_space_around(extent->space, extent->start, extent->size);
    if (range != NULL)
        mr_arena_note_freed(arena, extent, range);
    mr_arena_unlock(arena);
}

/* The page keeps its record and its extent, and gets the other's memory. */
static moor_status exchange(const move *step)
{
    mr_heap *heap = step->heap;
    mr_page *page = step->from;
    mr_extent *extent = page->active;
    mr_page in_ram = *page;
    MR_TRY(mr_page_unmap_inactive(heap, page));
    MR_TRY(mr_driver_unmap(heap->device, extent->start, extent->size));
    page->handle = step->to->handle;
    moor_status status = mr_page_map(heap, page, extent->start);
    if (status != MOOR_OK) {
        page->handle = in_ram.handle;
        return mr_first_failure(status, mr_page_map(heap, page, extent->start));
    }
    step->to->handle = in_ram.handle;
    step->to->in_ram = true;
    note_on_device(extent);
    return MOOR_OK;
}

/* Needs the heap lock, and lets go of it for the copy. */
static moor_status bring_back(move *step)
{
    mr_heap *heap = step->heap;
    mr_backend *backend = heap->allocator->backend;
    size_t size = step->from->size;
    if (size > mr_heap_room(heap))
        return mr_heap_over_limit(heap, size);
    MR_TRY(mr_page_create(heap, size, false, &step->to));
    moor_status status = queue_copy(step);
    if (status == MOOR_OK) {
        mr_mutex_unlock(&heap->lock);
        status = backend->ops->stream_sync(backend, heap->device->index, MR_NATIVE_LEGACY);
        if (status != MOOR_OK)
            (void)mr_allocator_sync(heap->allocator, heap->device);
        mr_mutex_lock(&heap->lock);
    }
    if (status == MOOR_OK)
        status = exchange(step);
    if (step->scratch != 0) {
        moor_status unmapped = mr_driver_unmap(heap->device, step->scratch, size);
        if (unmapped == MOOR_OK)
            unmapped = mr_driver_unreserve(heap->device, step->scratch, size);
        status = mr_first_failure(status, unmapped);
    }
    return mr_first_failure(status, mr_page_destroy(heap, step->to));
}

static void recount(mr_arena *arena)
{
    mr_arena_lock(arena);
    for (const mr_block *block = NULL;
         arena->spilled != 0 && (block = mr_block_table_next(&arena->table, block)) != NULL;) {
        if (block->link != NULL && ((const mr_extra *)block->link)->spilled != 0)
            mr_arena_count_spilled(mr_arena_space(arena, block->start), block);
    }
    mr_arena_unlock(arena);
}

/* A page for which there is no room does not hold up the smaller ones. */
static moor_status bring_all_back(const mr_need *need, mr_effort effort)
{
    mr_heap *heap = need->heap;
    mr_vector pages = {0};
    moor_status status = MOOR_OK;
    (void)effort;
    mr_pending_reclaim(heap, true);
    for (const mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next)
        status = mr_first_failure(status, list_zone(&arena->zones[MR_SPILL], &pages));
    for (size_t i = 0; i < pages.count; i++) {
        mr_page *page = pages.items[i];
        if (status == MOOR_OK || status == MOOR_ERR_OUT_OF_MEMORY) {
            moor_status moved = bring_back(&(move){.heap = heap, .from = page});
            status = moved != MOOR_OK ? moved : status;
        }
        page->moving = false;
    }
    mr_vector_destroy(&pages);
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next)
        recount(arena);
    return status;
}

moor_status mr_heap_unspill(mr_heap *heap)
{
    if (MR_LOAD(heap->spill.held) == 0)
        return MOOR_OK;
    MR_TRY(mr_allocator_sync_with(heap->allocator, MR_LOAD(heap->access)));
    return mr_reclaim(&(mr_need){heap, bring_all_back, NULL, NULL});
}
