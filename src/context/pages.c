/* The public walk over a pool's pages. They are listed first, so that callbacks hold no lock. */
#include "context/context.h"

#include "base/args.h"
#include "base/meta.h"

/* Everything static here runs under the heap lock. Each counts, and fills `pages` unless NULL. */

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
            pages[*count] = (moor_page){.struct_size = sizeof(moor_page),
                                        .base = (void *)extent->start,
                                        .size = extent->size,
                                        .pool = arena->table.pool,
                                        .native_stream = native != MR_NATIVE_LEGACY ? native : NULL,
                                        .flags = flags};
        ++*count;
    }
}

static size_t list_heap(const mr_heap *heap, moor_page *pages)
{
    size_t count = 0;
    for (const mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next) {
        for (size_t z = 0; z < MR_ZONES; z++) {
            for (const mr_space *space = arena->zones[z].spaces; space != NULL; space = space->next)
                list_space(space, pages, &count);
        }
    }
    return count;
}

moor_status moor_pool_walk_pages(moor_pool *pool, moor_page_fn *visit, void *user)
{
    MR_REQUIRE(pool);
    mr_heap *heap = pool->heap;
    MR_REFUSE_FORKED(heap->allocator);
    MR_REQUIRE(visit);
    if (heap->policy->one_region)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "a fixed pool is one region; see moor_pool_region");

    mr_mutex_lock(&heap->lock);
    size_t count = list_heap(heap, NULL);
    moor_page *pages = mr_meta_alloc((count + 1) * sizeof *pages);
    if (pages != NULL)
        (void)list_heap(heap, pages);
    mr_mutex_unlock(&heap->lock);
    if (pages == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;

    for (size_t i = 0; i < count; i++) {
        bool asked = !mr_pool_is_private(pool) || pages[i].pool == pool;
        if (asked && visit(user, &pages[i]) != 0)
            break;
    }
    mr_meta_free(pages);
    return MOOR_OK;
}
