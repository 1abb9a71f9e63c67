/* The public walk over a pool's pages. They are listed first, so that callbacks hold no lock. */
#include "context/context.h"

#include "base/args.h"
#include "base/meta.h"

moor_status moor_pool_walk_pages(moor_pool *pool, moor_page_fn *visit, void *user)
{
    MR_REQUIRE_POOL(pool);
    MR_REQUIRE(visit);
    if (mr_heap_region(pool->heap) != NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "a fixed pool is one region; see moor_pool_region");

    moor_page *pages;
    size_t count;
    MR_TRY(mr_heap_list_pages(pool->heap, &pages, &count));
    for (size_t i = 0; i < count; i++) {
        bool asked = !mr_pool_is_private(pool) || pages[i].pool == pool;
        if (asked && visit(user, &pages[i]) != 0)
            break;
    }
    mr_meta_free(pages);
    return MOOR_OK;
}
