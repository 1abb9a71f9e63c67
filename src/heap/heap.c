/* Questions about a heap as a whole. */
#include "heap/query.h"

#include "base/bytes.h"
#include "base/meta.h"
#include "base/status.h"

mr_space *mr_heap_next_space(const mr_heap *heap, const mr_space *space)
{
    if (space != NULL && space->next != NULL)
        return space->next;
    const mr_arena *arena = space != NULL ? space->arena : heap->arenas;
    size_t zone = space != NULL ? (size_t)(space->zone - arena->zones) + 1 : 0;
    for (; arena != NULL; arena = arena->next, zone = 0) {
        for (; zone < MR_ZONES; zone++) {
            if (arena->zones[zone].spaces != NULL)
                return arena->zones[zone].spaces;
        }
    }
    return NULL;
}

bool mr_heap_encloses_pool(mr_heap *heap)
{
    const mr_space *fixed = heap->first_view;
    bool encloses = fixed != NULL && MR_LOAD(fixed->region.holds) != 0;
    for (mr_arena *arena = MR_LOAD(heap->arenas); arena != NULL; arena = arena->next) {
        mr_arena_lock(arena);
        encloses |= arena->table.children != 0 || arena->table.holds != 0;
        mr_arena_unlock(arena);
    }
    return encloses;
}

moor_status mr_pool_check_awake(const moor_pool *pool)
{
    if (MR_LOAD(pool->sleep_state) != NULL)
        return mr_fail(MOOR_ERR_BUSY, "the pool tagged \"%s\" is asleep; wake it first", pool->tag);
    return MOOR_OK;
}

moor_status mr_heap_over_limit(const mr_heap *heap, size_t size)
{
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "the pool's limit of %s leaves no room for %s more",
                   MR_BYTES(heap->limit), MR_BYTES(size));
}

bool mr_heap_try_ref(mr_allocator *allocator, const mr_heap *wanted)
{
    mr_mutex_lock(&allocator->lock);
    mr_heap *heap = mr_range_map_floor(&allocator->heaps_by_address, (uintptr_t)wanted);
    /* One that is still being made is in no list. */
    bool found = heap != NULL && heap == wanted && heap->link != NULL;
    if (found)
        heap->refs++;
    mr_mutex_unlock(&allocator->lock);
    return found;
}

void mr_heap_unref(mr_heap *heap)
{
    mr_mutex_lock(&heap->allocator->lock);
    heap->refs--;
    mr_mutex_unlock(&heap->allocator->lock);
}

bool mr_heap_has_pool(const mr_heap *heap, const moor_pool *pool)
{
    const moor_pool *own = &heap->pool;
    while (own != NULL && own != pool)
        own = mr_pool_next(own);
    return own != NULL;
}

moor_status mr_allocator_each_pool(mr_allocator *allocator,
                                   moor_status (*visit)(void *user, moor_pool *pool), void *user)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&allocator->lock);
    for (mr_heap *heap = allocator->heaps; heap != NULL && status == MOOR_OK; heap = heap->next)
        status = visit(user, &heap->pool);
    mr_mutex_unlock(&allocator->lock);
    return status;
}

/* These two count, and fill `pages` unless NULL. */

static void list_space(const mr_space *space, moor_page *pages, size_t *count)
{
    const mr_arena *arena = space->arena;
    uint64_t flags = (arena->heap->policy->maps_pages ? MOOR_PAGE_MAPPED : 0) |
                     (space->zone == &arena->zones[MR_SMALL] ? MOOR_PAGE_SMALL : 0);
    void *native = arena->stream->native;
    for (size_t i = 0; i < space->extents.count; i++) {
        const mr_extent *extent = space->extents.items[i];
        if (extent->page == NULL || extent->page->active != extent)
            continue;
        if (pages != NULL)
            pages[*count] =
                (moor_page){.struct_size = sizeof(moor_page),
                            .base = (void *)extent->start,
                            .size = extent->size,
                            .pool = arena->table.pool,
                            .native_stream = native != MR_NATIVE_LEGACY ? native : NULL,
                            .flags = flags | (extent->page->in_ram ? MOOR_PAGE_SPILLED : 0),
                            .space = (void *)space->region.base,
                            .space_size = space->region.size};
        ++*count;
    }
}

static size_t list_heap(const mr_heap *heap, moor_page *pages)
{
    size_t count = 0;
    for (const mr_space *space = NULL; (space = mr_heap_next_space(heap, space)) != NULL;)
        list_space(space, pages, &count);
    return count;
}

moor_status mr_heap_list_pages(mr_heap *heap, moor_page **pages, size_t *count)
{
    mr_mutex_lock(&heap->lock);
    *count = list_heap(heap, NULL);
    *pages = mr_meta_alloc((*count + 1) * sizeof **pages);
    if (*pages != NULL)
        (void)list_heap(heap, *pages);
    mr_mutex_unlock(&heap->lock);
    return *pages != NULL ? MOOR_OK : MOOR_ERR_OUT_OF_MEMORY;
}
