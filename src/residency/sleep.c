#include "residency/sleep.h"

#include "base/meta.h"
#include "base/status.h"
#include "heap/check.h"
#include "heap/importers.h"
#include "heap/nic_hooks.h"
#include "heap/reclaim.h"
#include "heap/wait.h"
#include "memory/mapping.h"
#include "policy/paged.h"
#include "residency/sparse.h"

/* Contents are saved in blocks of one size, so that each sleep can use the last one's again. */
#define BACKUP_SIZE (256 * MR_MIB)

/* Pages are evicted in up to this many parts, each while the later ones are still being copied. */
#define PARTS 32

typedef struct {
    mr_event copied;
    size_t end; /* among the saved pages */
} part;

typedef struct {
    mr_page *page; /* NULL once it is left out */
    uintptr_t address;
    size_t offset; /* among the saved bytes */
    bool sparse;
} saved_page;

/* The heap lock guards the saved pages. */
typedef struct mr_sleep_state {
    size_t bytes;
    mr_vector backups;
    size_t backed_up; /* the bytes that those have room for */
    size_t queued;    /* pages whose copies to them have been */
    size_t finished;  /* and those whose copies are known to have finished */
    bool evicted;     /* some page has been */
    size_t part_count;
    part parts[PARTS];
    size_t count;
    saved_page saved_pages[];
} mr_sleep_state;

static moor_status deregister_arena(const mr_arena *arena)
{
    for (size_t z = 0; z < MR_ZONES; z++) {
        for (const mr_space *space = arena->zones[z].spaces; space != NULL; space = space->next)
            MR_TRY(mr_heap_deregister(arena->heap, space->region.base, space->region.size));
    }
    return MOOR_OK;
}

moor_status mr_heap_deregister_pool(const mr_heap *heap, const moor_pool *pool)
{
    for (const mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        if (pool == NULL || arena->table.pool == pool)
            MR_TRY(deregister_arena(arena));
    }
    for (const moor_pool *each = &heap->pool; each != NULL; each = mr_pool_next(each)) {
        for (const moor_sparse *sparse = each->sparse;
             sparse != NULL && (pool == NULL || each == pool); sparse = sparse->next)
            MR_TRY(mr_heap_deregister(heap, sparse->base, mr_sparse_size(sparse)));
    }
    return MOOR_OK;
}

/* Only counts if `saved_pages` is NULL. */
static void add_saved_page(mr_sleep_state *sleep_state, saved_page *saved_pages, saved_page fresh)
{
    fresh.offset = sleep_state->bytes;
    if (saved_pages != NULL)
        saved_pages[sleep_state->count] = fresh;
    sleep_state->count++;
    sleep_state->bytes += fresh.page->size;
}

static void list_zone(const mr_zone *zone, mr_sleep_state *sleep_state, saved_page *saved_pages)
{
    for (const mr_space *space = zone->spaces; space != NULL; space = space->next) {
        for (size_t i = 0; i < space->extents.count; i++) {
            const mr_extent *extent = space->extents.items[i];
            if (extent->page != NULL && extent->page->active == extent && !extent->page->in_ram)
                add_saved_page(sleep_state, saved_pages,
                               (saved_page){.page = extent->page, .address = extent->start});
        }
    }
}

/* Free pages are listed too: in a private pool they are its graphs' scratch memory. Those in RAM
 * stay as they are. */
static void list_pages(const moor_pool *pool, mr_sleep_state *sleep_state, saved_page *saved_pages)
{
    for (const mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next) {
        for (size_t z = 0; z < MR_ZONES && arena->table.pool == pool; z++)
            list_zone(&arena->zones[z], sleep_state, saved_pages);
    }
    for (const moor_sparse *sparse = pool->sparse; sparse != NULL; sparse = sparse->next) {
        for (size_t slot = 0; slot < sparse->slots; slot++) {
            if (sparse->pages[slot] != NULL)
                add_saved_page(sleep_state, saved_pages,
                               (saved_page){sparse->pages[slot], mr_sparse_address(sparse, slot),
                                            .sparse = true});
        }
    }
}

static moor_status check_arena(mr_arena *arena)
{
    const mr_block_table *table = &arena->table;
    const char *tag = table->pool->tag;
    const mr_extra *imported = mr_arena_imported(arena);
    moor_status status = MOOR_OK;
    mr_arena_lock(arena);
    for (const mr_block *block = NULL; status == MOOR_OK && table->exported != 0 &&
                                       (block = mr_block_table_next(table, block)) != NULL;) {
        const mr_extra *extra = block->link;
        if (extra != NULL && (extra->dmabuf || extra == imported))
            status = mr_fail(MOOR_ERR_BUSY, "the block of %zu bytes at %p, tagged \"%s\", is %s",
                             mr_block_asked(block), (void *)block->start, tag,
                             extra->dmabuf ? "exported as a dma-buf" : "still imported");
    }
    bool has_pool = table->children != 0;
    mr_arena_unlock(arena);
    if (status != MOOR_OK || (imported == NULL && !has_pool))
        return status;
    return mr_fail(MOOR_ERR_BUSY, "a block of the pool tagged \"%s\" %s", tag,
                   has_pool ? "has a pool inside it" : "was freed, but is still imported");
}

static moor_status check_unheld(const moor_pool *pool)
{
    for (mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next) {
        if (arena->table.pool == pool)
            MR_TRY(check_arena(arena));
    }
    return MOOR_OK;
}

static void set_sleep_state(moor_pool *pool, mr_sleep_state *sleep_state)
{
    MR_STORE(pool->sleep_state, sleep_state);
    MR_STORE(pool->saved, false);
    for (mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next)
        mr_arena_rekey(arena);
}

static moor_status begin(moor_pool *pool)
{
    mr_sleep_state counted = {0};
    MR_TRY(check_unheld(pool));
    list_pages(pool, &counted, NULL);
    mr_sleep_state *sleep_state =
        mr_meta_alloc(sizeof *sleep_state + counted.count * sizeof(saved_page));
    if (sleep_state == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    list_pages(pool, sleep_state, sleep_state->saved_pages);
    set_sleep_state(pool, sleep_state);
    /* Only now that nothing more can be leased. */
    moor_status status = mr_heap_deregister_pool(pool->heap, pool);
    if (status != MOOR_OK) {
        set_sleep_state(pool, NULL);
        mr_meta_free(sleep_state);
    }
    return status;
}

/* Runs a step under the heap lock. */
static moor_status locked(moor_status (*step)(moor_pool *), moor_pool *pool)
{
    mr_mutex_lock(&pool->heap->lock);
    moor_status status = step(pool);
    mr_mutex_unlock(&pool->heap->lock);
    return status;
}

moor_status mr_sleep_begin(moor_pool *pool)
{
    return locked(begin, pool);
}

/* A page may lie across two backup buffers, and a backup buffer across two registrations. */
static moor_status copy_page(const moor_pool *pool, const saved_page *at, mr_direction direction)
{
    const mr_heap *heap = pool->heap;
    mr_backend *backend = heap->allocator->backend;
    for (size_t done = 0, size; done < at->page->size; done += size) {
        size_t offset = at->offset + done;
        char *host =
            (char *)pool->sleep_state->backups.items[offset / BACKUP_SIZE] + offset % BACKUP_SIZE;
        char *device = (char *)at->address + done;
        mr_pin pin;
        size = mr_min(at->page->size - done, BACKUP_SIZE - offset % BACKUP_SIZE);
        if (mr_pins_from(&heap->allocator->pins, (uintptr_t)host, MOOR_NO_DEVICE, &pin))
            size = mr_min(size, pin.base + pin.size - (uintptr_t)host);
        moor_transfer transfer = direction == MR_TO_HOST ? (moor_transfer){host, device, size}
                                                         : (moor_transfer){device, host, size};
        MR_TRY(backend->ops->copy(backend, heap->device->index, MR_NATIVE_LEGACY,
                                  (mr_route){.direction = direction}, transfer));
    }
    return MOOR_OK;
}

/* Without an event, the part's pages join the next, or wait for all copies. Where an unmap waits
 * for those anyway, it is not to do so under the heap lock. */
static void end_part(const mr_heap *heap, mr_sleep_state *state, size_t end)
{
    mr_backend *backend = heap->allocator->backend;
    int device = heap->device->index;
    mr_event event;
    if (mr_mapping_waits(heap) || backend->scarce_events ||
        backend->ops->event_create(backend, device, &event) != MOOR_OK)
        return;
    if (backend->ops->event_record(backend, device, event, MR_NATIVE_LEGACY) == MOOR_OK)
        state->parts[state->part_count++] = (part){event, end};
    else
        (void)backend->ops->event_destroy(backend, device, event);
}

static void forget_parts(const mr_heap *heap, mr_sleep_state *state)
{
    mr_backend *backend = heap->allocator->backend;
    while (state->part_count != 0)
        (void)backend->ops->event_destroy(backend, heap->device->index,
                                          state->parts[--state->part_count].copied);
}

/* Queues the copies that there is now room for, which run while the next block is pinned. */
static moor_status save(moor_pool *pool)
{
    mr_sleep_state *state = pool->sleep_state;
    state->backed_up = mr_min(state->backups.count * BACKUP_SIZE, state->bytes);
    MR_STORE(pool->saved, state->backed_up != 0);
    size_t part_size = (state->count + PARTS - 1) / PARTS;
    for (; state->queued < state->count; state->queued++) {
        const saved_page *at = &state->saved_pages[state->queued];
        if (at->page != NULL && at->offset + at->page->size > state->backed_up)
            break;
        if (at->page != NULL)
            MR_TRY(copy_page(pool, at, MR_TO_HOST));
        size_t end = state->queued + 1;
        if (end % part_size == 0 || end == state->count)
            end_part(pool->heap, state, end);
    }
    return MOOR_OK;
}

moor_status mr_sleep_save(moor_pool *pool, moor_pool *pinned)
{
    mr_sleep_state *sleep_state = pool->sleep_state;
    mr_vector *backups = &sleep_state->backups;
    MR_TRY(mr_vector_reserve(backups, sleep_state->bytes / BACKUP_SIZE + 1));
    for (size_t offset = 0; offset < sleep_state->bytes; offset += BACKUP_SIZE) {
        MR_TRY(mr_alloc(pinned, mr_min(BACKUP_SIZE, sleep_state->bytes - offset), MOOR_STREAM_IDLE,
                        &(moor_alloc_options){0}, &backups->items[backups->count]));
        backups->count++;
        MR_TRY(locked(save, pool));
    }
    return MOOR_OK;
}

moor_moved mr_sleep_sizes(const moor_pool *pool)
{
    const mr_sleep_state *state = pool->sleep_state;
    moor_moved sizes = MOOR_MOVED_INIT;
    for (size_t i = 0; state != NULL && i < state->count; i++)
        sizes.device += state->saved_pages[i].page != NULL ? state->saved_pages[i].page->size : 0;
    sizes.copied = pool->saved ? sizes.device : 0;
    return sizes;
}

moor_status mr_sleep_settle(moor_pool *pool)
{
    mr_backend *backend = pool->heap->allocator->backend;
    MR_TRY(backend->ops->stream_sync(backend, pool->heap->device->index, MR_NATIVE_LEGACY));
    pool->sleep_state->finished = pool->sleep_state->queued;
    return MOOR_OK;
}

static void count_present(moor_pool *pool, const saved_page *at, bool present)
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

static moor_status evict_page(moor_pool *pool, const saved_page *at)
{
    mr_heap *heap = pool->heap;
    mr_page *page = at->page;
    MR_TRY(mr_page_unmap_inactive(heap, page));
    MR_TRY(mr_driver_unmap(heap->device, at->address, page->size));
    count_present(pool, at, false);
    pool->sleep_state->evicted = true;
    return mr_driver_page_release(heap->device, page->handle);
}

static moor_status evict(moor_pool *pool)
{
    const mr_sleep_state *state = pool->sleep_state;
    bool dropping = state->backups.count == 0;
    moor_status status = MOOR_OK;
    if (dropping)
        mr_check_forget(pool);
    for (size_t i = 0; i < (dropping ? state->count : state->finished); i++) {
        const saved_page *at = &state->saved_pages[i];
        if (at->page != NULL && !at->page->absent)
            status = mr_first_failure(status, evict_page(pool, at));
    }
    return status;
}

static bool await_part(const mr_heap *heap, const part *some)
{
    mr_backend *backend = heap->allocator->backend;
    bool done = false;
    return backend->ops->event_done(backend, heap->device->index, some->copied, MR_TIMEOUT_MS,
                                    &done) == MOOR_OK &&
           done;
}

moor_status mr_sleep_evict(moor_pool *pool)
{
    mr_sleep_state *state = pool->sleep_state;
    moor_status status = MOOR_OK;
    for (size_t i = 0;
         status == MOOR_OK && i < state->part_count && await_part(pool->heap, &state->parts[i]);
         i++) {
        state->finished = mr_max(state->finished, state->parts[i].end);
        status = locked(evict, pool);
    }
    forget_parts(pool->heap, state);
    if (status == MOOR_OK && state->finished < state->queued)
        status = mr_sleep_settle(pool);
    return status == MOOR_OK ? locked(evict, pool) : status;
}

bool mr_sleep_has_evicted(const moor_pool *pool)
{
    return pool->sleep_state->evicted;
}

static moor_status restore_page(moor_pool *pool, const saved_page *at)
{
    mr_heap *heap = pool->heap;
    mr_page *page = at->page;
    MR_TRY(mr_driver_page_create(heap->device, page->size, &page->handle));
    moor_status status = mr_page_map(heap, page, at->address);
    if (status != MOOR_OK) {
        (void)mr_driver_page_release(heap->device, page->handle);
        return status;
    }
    count_present(pool, at, true);
    return MOOR_OK;
}

typedef struct {
    moor_pool *pool;
    size_t copied; /* saved pages that earlier attempts have dealt with */
} waking;

/* Each copy is queued at once, so that it runs while the next pages are mapped. */
static moor_status restore(const mr_need *need, mr_effort effort)
{
    (void)effort;
    moor_pool *pool = ((waking *)need->user)->pool;
    size_t *copied = &((waking *)need->user)->copied;
    const mr_sleep_state *sleep_state = pool->sleep_state;
    size_t missing = 0;
    for (size_t i = 0; i < sleep_state->count; i++) {
        const mr_page *page = sleep_state->saved_pages[i].page;
        missing += page != NULL && page->absent ? page->size : 0;
    }
    if (missing > mr_heap_room(pool->heap))
        return mr_heap_over_limit(pool->heap, missing);
    for (size_t i = 0; i < sleep_state->count; i++) {
        const saved_page *at = &sleep_state->saved_pages[i];
        if (at->page != NULL && at->page->absent)
            MR_TRY(restore_page(pool, at));
        if (at->page != NULL && sleep_state->backups.count != 0 && i >= *copied) {
            MR_TRY(copy_page(pool, at, MR_TO_DEVICE));
            *copied = i + 1;
        }
    }
    return MOOR_OK;
}

moor_status mr_sleep_restore(moor_pool *pool)
{
    MR_TRY(mr_heap_await_mapping(pool->heap));
    return mr_reclaim(&(mr_need){pool->heap, restore, &(waking){pool, 0}, NULL});
}

void mr_sleep_end(moor_pool *pool)
{
    mr_sleep_state *sleep_state = pool->sleep_state;
    if (sleep_state == NULL)
        return;
    mr_mutex_lock(&pool->heap->lock);
    set_sleep_state(pool, NULL);
    mr_mutex_unlock(&pool->heap->lock);
    forget_parts(pool->heap, sleep_state);
    for (size_t i = 0; i < sleep_state->backups.count; i++)
        (void)mr_free(pool->heap->allocator, (uintptr_t)sleep_state->backups.items[i],
                      MOOR_STREAM_IDLE);
    mr_vector_destroy(&sleep_state->backups);
    mr_meta_free(sleep_state);
}

void mr_sleep_end_all(mr_heap *heap)
{
    for (moor_pool *pool = &heap->pool; pool != NULL; pool = mr_pool_next(pool))
        mr_sleep_end(pool);
}

void mr_sleep_leave_out(mr_sleep_state *sleep_state, uintptr_t base, size_t size)
{
    for (size_t i = 0; sleep_state != NULL && i < sleep_state->count; i++) {
        if (sleep_state->saved_pages[i].address - base < size)
            sleep_state->saved_pages[i].page = NULL;
    }
}
