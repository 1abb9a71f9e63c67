#include "residency/slumber.h"

#include "base/meta.h"
#include "base/status.h"
#include "heap/check.h"
#include "heap/importers.h"
#include "heap/lessor.h"
#include "policy/paged.h"
#include "residency/sparse.h"

/* Contents are saved in blocks of one size, so that each sleep can use the last one's again. */
#define SHEET (256 * MR_MIB)

typedef struct {
    mr_page *page; /* NULL once it is left out */
    uintptr_t address;
    size_t offset; /* among the saved bytes */
    bool sparse;
} bed;

/* The supply lock guards the beds. */
typedef struct mr_slumber {
    size_t bytes;
    mr_vector sheets;
    size_t count;
    bed beds[];
} mr_slumber;

static moor_status recall_arena(const mr_arena *arena)
{
    for (size_t z = 0; z < MR_ZONES; z++) {
        for (const mr_space *space = arena->zones[z].spaces; space != NULL; space = space->next)
            MR_TRY(mr_heap_recall(arena->heap, space->region.base, space->region.size));
    }
    return MOOR_OK;
}

moor_status mr_heap_recall_pool(const mr_heap *heap, const moor_pool *pool)
{
    for (const mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        if (pool == NULL || arena->shelf.pool == pool)
            MR_TRY(recall_arena(arena));
    }
    for (const moor_pool *each = &heap->pool; each != NULL; each = mr_pool_next(each)) {
        for (const moor_sparse *sparse = each->sparse;
             sparse != NULL && (pool == NULL || each == pool); sparse = sparse->next)
            MR_TRY(mr_heap_recall(heap, sparse->base, mr_sparse_size(sparse)));
    }
    return MOOR_OK;
}

/* Only counts, until there are beds. */
static void add_bed(mr_slumber *slumber, bed *beds, bed fresh)
{
    fresh.offset = slumber->bytes;
    if (beds != NULL)
        beds[slumber->count] = fresh;
    slumber->count++;
    slumber->bytes += fresh.page->size;
}

static void list_zone(const mr_zone *zone, mr_slumber *slumber, bed *beds)
{
    for (const mr_space *space = zone->spaces; space != NULL; space = space->next) {
        for (size_t i = 0; i < space->extents.count; i++) {
            const mr_extent *extent = space->extents.items[i];
            if (extent->page != NULL && extent->page->active == extent)
                add_bed(slumber, beds, (bed){.page = extent->page, .address = extent->start});
        }
    }
}

/* Free pages are listed too: in a private pool they are its graphs' scratch memory. */
static void list_pages(const moor_pool *pool, mr_slumber *slumber, bed *beds)
{
    for (const mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next) {
        for (size_t z = 0; z < MR_ZONES && arena->shelf.pool == pool; z++)
            list_zone(&arena->zones[z], slumber, beds);
    }
    for (const moor_sparse *sparse = pool->sparse; sparse != NULL; sparse = sparse->next) {
        for (size_t slot = 0; slot < sparse->slots; slot++) {
            if (sparse->pages[slot] != NULL)
                add_bed(
                    slumber, beds,
                    (bed){sparse->pages[slot], mr_sparse_address(sparse, slot), .sparse = true});
        }
    }
}

/* What stands in the way of the arena's sleep, or NULL. */
static const char *obstacle_in(mr_arena *arena)
{
    const mr_shelf *shelf = &arena->shelf;
    mr_arena_lock(arena);
    const char *obstacle = shelf->children != 0 ? "has a pool inside it" : NULL;
    for (const mr_block *block = NULL;
         shelf->exported != 0 && (block = mr_shelf_next(shelf, block)) != NULL;) {
        if (block->link != NULL && ((const mr_note *)block->link)->dmabuf)
            obstacle = "is exported as a dma-buf";
    }
    mr_arena_unlock(arena);
    return obstacle == NULL && mr_arena_is_imported(arena) ? "is still imported" : obstacle;
}

static moor_status check_unheld(const moor_pool *pool)
{
    for (mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next) {
        const char *obstacle = arena->shelf.pool == pool ? obstacle_in(arena) : NULL;
        if (obstacle != NULL)
            return mr_fail(MOOR_ERR_BUSY, "a block of the pool tagged \"%s\" %s", pool->tag,
                           obstacle);
    }
    return MOOR_OK;
}

static void set_slumber(moor_pool *pool, mr_slumber *slumber)
{
    MR_STORE(pool->slumber, slumber);
    for (mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next)
        mr_arena_rekey(arena);
}

static moor_status begin(moor_pool *pool)
{
    mr_slumber counted = {0};
    MR_TRY(check_unheld(pool));
    list_pages(pool, &counted, NULL);
    mr_slumber *slumber = mr_meta_alloc(sizeof *slumber + counted.count * sizeof(bed));
    if (slumber == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    list_pages(pool, slumber, slumber->beds);
    set_slumber(pool, slumber);
    /* Only now that nothing more can be leased. */
    moor_status status = mr_heap_recall_pool(pool->heap, pool);
    if (status != MOOR_OK) {
        set_slumber(pool, NULL);
        mr_meta_free(slumber);
    }
    return status;
}

/* Runs a step under the supply lock. */
static moor_status locked(moor_status (*step)(moor_pool *), moor_pool *pool)
{
    mr_mutex_lock(&pool->heap->supply);
    moor_status status = step(pool);
    mr_mutex_unlock(&pool->heap->supply);
    return status;
}

moor_status mr_slumber_begin(moor_pool *pool)
{
    return locked(begin, pool);
}

/* A page may lie across two sheets, and a sheet across two registrations. */
static moor_status copy_page(const moor_pool *pool, const bed *at, mr_direction direction)
{
    const mr_heap *heap = pool->heap;
    mr_backend *backend = heap->commons->backend;
    for (size_t done = 0, size; done < at->page->size; done += size) {
        size_t offset = at->offset + done;
        char *host = (char *)pool->slumber->sheets.items[offset / SHEET] + offset % SHEET;
        char *device = (char *)at->address + done;
        mr_pin piece;
        size = mr_min(at->page->size - done, SHEET - offset % SHEET);
        if (mr_pins_from(&heap->commons->pins, (uintptr_t)host, MOOR_NO_DEVICE, &piece))
            size = mr_min(size, piece.base + piece.size - (uintptr_t)host);
        moor_transfer transfer = direction == MR_TO_HOST ? (moor_transfer){host, device, size}
                                                         : (moor_transfer){device, host, size};
        MR_TRY(backend->ops->copy(backend, heap->device->index, MR_NATIVE_LEGACY,
                                  (mr_route){.direction = direction}, transfer));
    }
    return MOOR_OK;
}

static moor_status save(moor_pool *pool)
{
    for (size_t i = 0; i < pool->slumber->count; i++) {
        if (pool->slumber->beds[i].page != NULL)
            MR_TRY(copy_page(pool, &pool->slumber->beds[i], MR_TO_HOST));
    }
    return MOOR_OK;
}

moor_status mr_slumber_save(moor_pool *pool, moor_pool *pinned)
{
    mr_slumber *slumber = pool->slumber;
    mr_vector *sheets = &slumber->sheets;
    MR_TRY(mr_vector_reserve(sheets, slumber->bytes / SHEET + 1));
    for (size_t offset = 0; offset < slumber->bytes; offset += SHEET) {
        MR_TRY(mr_alloc(pinned, mr_min(SHEET, slumber->bytes - offset), MOOR_STREAM_IDLE,
                        &(moor_alloc_options){0}, &sheets->items[sheets->count]));
        sheets->count++;
    }
    return locked(save, pool);
}

moor_status mr_slumber_settle(moor_pool *pool)
{
    mr_backend *backend = pool->heap->commons->backend;
    return backend->ops->stream_sync(backend, pool->heap->device->index, MR_NATIVE_LEGACY);
}

static void count_present(moor_pool *pool, const bed *at, bool present)
{
    ptrdiff_t change = present ? (ptrdiff_t)at->page->size : -(ptrdiff_t)at->page->size;
    at->page->absent = !present;
    if (at->sparse)
        mr_pool_count_committed(pool, change);
    mr_pool_count_asleep(pool, -change);
    mr_pool_count_reserved(&pool->heap->pool, change);
    if (mr_pool_is_private(pool))
        mr_pool_count_reserved(pool, change);
}

static moor_status evict_page(moor_pool *pool, const bed *at)
{
    mr_heap *heap = pool->heap;
    mr_backend *backend = heap->commons->backend;
    mr_page *page = at->page;
    MR_TRY(mr_page_unmap_dormant(heap, page));
    MR_TRY(backend->ops->unmap(backend, heap->device->index, at->address, page->size));
    count_present(pool, at, false);
    return backend->ops->page_release(backend, heap->device->index, page->handle);
}

static moor_status evict(moor_pool *pool)
{
    moor_status status = MOOR_OK;
    if (pool->slumber->sheets.count == 0)
        mr_check_forget(pool);
    for (size_t i = 0; i < pool->slumber->count; i++) {
        const bed *at = &pool->slumber->beds[i];
        if (at->page != NULL && !at->page->absent)
            status = mr_first_failure(status, evict_page(pool, at));
    }
    return status;
}

moor_status mr_slumber_evict(moor_pool *pool)
{
    return locked(evict, pool);
}

static moor_status restore_page(moor_pool *pool, const bed *at)
{
    mr_heap *heap = pool->heap;
    mr_backend *backend = heap->commons->backend;
    mr_page *page = at->page;
    MR_TRY(backend->ops->page_create(backend, heap->device->index, page->size, &page->handle));
    moor_status status = mr_page_map(heap, page, at->address);
    if (status != MOOR_OK) {
        (void)backend->ops->page_release(backend, heap->device->index, page->handle);
        return status;
    }
    count_present(pool, at, true);
    return MOOR_OK;
}

/* Each copy is queued at once, so that it runs while the next pages are mapped. */
static moor_status restore(moor_pool *pool)
{
    const mr_slumber *slumber = pool->slumber;
    size_t missing = 0;
    for (size_t i = 0; i < slumber->count; i++) {
        const mr_page *page = slumber->beds[i].page;
        missing += page != NULL && page->absent ? page->size : 0;
    }
    if (missing > mr_heap_room(pool->heap))
        return mr_heap_over_limit(pool->heap, missing);
    for (size_t i = 0; i < slumber->count; i++) {
        const bed *at = &slumber->beds[i];
        if (at->page != NULL && at->page->absent)
            MR_TRY(restore_page(pool, at));
        if (at->page != NULL && slumber->sheets.count != 0)
            MR_TRY(copy_page(pool, at, MR_TO_DEVICE));
    }
    return MOOR_OK;
}

moor_status mr_slumber_restore(moor_pool *pool)
{
    MR_TRY(mr_heap_await_mapping(pool->heap));
    return locked(restore, pool);
}

void mr_slumber_end(moor_pool *pool)
{
    mr_slumber *slumber = pool->slumber;
    mr_mutex_lock(&pool->heap->supply);
    set_slumber(pool, NULL);
    mr_mutex_unlock(&pool->heap->supply);
    for (size_t i = 0; i < slumber->sheets.count; i++)
        (void)mr_free(pool->heap->commons, (uintptr_t)slumber->sheets.items[i], MOOR_STREAM_IDLE);
    mr_vector_destroy(&slumber->sheets);
    mr_meta_free(slumber);
}

void mr_slumber_end_all(mr_heap *heap)
{
    for (moor_pool *pool = &heap->pool; pool != NULL; pool = mr_pool_next(pool)) {
        if (pool->slumber != NULL)
            mr_slumber_end(pool);
    }
}

void mr_slumber_leave_out(mr_slumber *slumber, uintptr_t base, size_t size)
{
    for (size_t i = 0; slumber != NULL && i < slumber->count; i++) {
        if (slumber->beds[i].address - base < size)
            slumber->beds[i].page = NULL;
    }
}
