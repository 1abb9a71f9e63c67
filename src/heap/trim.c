/* Giving memory back. */
#include "heap/scan.h"

#include "base/status.h"
#include "heap/pending.h"

/* An idle stream takes some microseconds to show that it is. Only a free that is large enough to
 * take as long to give back waits for that. */
#define CAP_TIMEOUT_MS 2
#define CAP_WORTH_WAITING (16 * MR_MIB)

static size_t held(const mr_heap *heap, bool in_ram)
{
    return in_ram ? heap->spill.held : heap->pool.reserved;
}

static moor_status release_scanned(mr_heap *heap, size_t bytes, bool in_ram)
{
    size_t before = held(heap, in_ram);
    /* From the top of each zone down, which keeps the pages that first fit uses most. */
    while (heap->free_pages.count != 0 && before - held(heap, in_ram) < bytes) {
        mr_page *page = heap->free_pages.items[--heap->free_pages.count];
        moor_status status = page->in_ram == in_ram ? mr_page_claim(NULL, page) : MOOR_ERR_BUSY;
        if (status == MOOR_OK)
            status = heap->policy->release(heap, page);
        if (status != MOOR_OK && status != MOOR_ERR_BUSY)
            return status;
    }
    return MOOR_OK;
}

moor_status mr_heap_shed(mr_heap *heap, size_t bytes)
{
    size_t scanned;
    MR_TRY(mr_scan(heap, NULL, &scanned));
    return release_scanned(heap, bytes, false);
}

moor_status mr_heap_shed_for(const mr_request *request, size_t bytes)
{
    MR_TRY(mr_scan_finished(request));
    return release_scanned(request->pool->heap, bytes, false);
}

moor_status mr_heap_shed_spill(mr_heap *heap, size_t bytes)
{
    size_t scanned;
    MR_TRY(mr_scan_with_ram(heap, &scanned));
    return release_scanned(heap, bytes, true);
}

/* Partly used pages can keep a heap above its cap, and then every free comes here. The full scan
 * is needed only to choose among pages, after which the heap is within the cap. */
static moor_status shed_after_free(mr_heap *heap, size_t bytes)
{
    size_t scanned;
    MR_TRY(mr_scan_freed(heap, &scanned));
    return scanned <= bytes ? release_scanned(heap, bytes, false) : mr_heap_shed(heap, bytes);
}

/* How much is still to be given back: what is cached above `keep`, or reserved above the limit. */
static size_t excess(mr_heap *heap, size_t keep, bool in_ram)
{
    moor_stats stats;
    mr_pool_stats(&heap->pool, &stats);
    if (in_ram)
        return stats.spilled - mr_min(stats.spilled, stats.spilled_live);
    size_t over_limit = heap->limit != 0 ? stats.reserved - mr_min(stats.reserved, heap->limit) : 0;
    return mr_max(over_limit, stats.cached - mr_min(stats.cached, keep));
}

static moor_status shed_waiting(mr_heap *heap, size_t keep, bool in_ram, unsigned timeout_ms)
{
    if (heap->policy->release == NULL)
        return MOOR_OK;
    const mr_device *device = MR_LOAD(heap->device);
    bool hurried = timeout_ms == 0 || (device != NULL && MR_LOAD(device->captures) != 0);
    mr_wait_result waited = MR_WAITED;
    for (size_t round = 0;; round++) {
        mr_mutex_lock(&heap->lock);
        moor_status status = MOOR_OK;
        if (excess(heap, keep, in_ram) != 0) {
            mr_pending_reclaim(heap, true);
            size_t bytes = excess(heap, keep, in_ram);
            if (in_ram)
                status = mr_heap_shed_spill(heap, bytes);
            else
                status = timeout_ms == MR_TIMEOUT_MS ? mr_heap_shed(heap, bytes)
                                                     : shed_after_free(heap, bytes);
        }
        if (status != MOOR_OK || excess(heap, keep, in_ram) == 0 || hurried ||
            waited != MR_WAITED || round == mr_heap_wait_rounds(heap)) {
            mr_mutex_unlock(&heap->lock);
            if (status == MOOR_OK && waited == MR_TIMED_OUT)
                return mr_fail(MOOR_ERR_BUSY, "some cached memory is still in use by queued work");
            return status;
        }
        waited = mr_awaited_unlock_and_wait(
            heap, timeout_ms, timeout_ms == MR_TIMEOUT_MS ? MR_SYNC_ALWAYS : MR_SYNC_NEVER);
        if (waited == MR_WAIT_FAILED)
            return MOOR_ERR_DRIVER;
        if (waited == MR_NOTHING_AWAITED)
            return MOOR_OK;
    }
}

static moor_status trim(mr_heap *heap, size_t keep, unsigned timeout_ms)
{
    MR_TRY(mr_heap_await_mapping(heap));
    moor_status status = shed_waiting(heap, keep, false, timeout_ms);
    mr_returns which = timeout_ms == MR_TIMEOUT_MS ? MR_RETURN_LEFT : MR_RETURN_OWN;
    return mr_first_failure(status, mr_heap_flush(heap, which));
}

moor_status mr_heap_trim(mr_heap *heap, size_t keep)
{
    return trim(heap, keep, MR_TIMEOUT_MS);
}

moor_status mr_heap_trim_spill(mr_heap *heap)
{
    return MR_LOAD(heap->spill.held) != 0 ? shed_waiting(heap, 0, true, MR_TIMEOUT_MS) : MOOR_OK;
}

void mr_heap_cap(mr_heap *heap, size_t freed)
{
    moor_stats stats;
    if (MR_LOAD(heap->releasable) == 0)
        return;
    mr_pool_stats(&heap->pool, &stats);
    if (stats.cached > heap->cache_limit)
        (void)trim(heap, heap->cache_limit, freed >= CAP_WORTH_WAITING ? CAP_TIMEOUT_MS : 0);
}

moor_status mr_heap_set_limit(mr_heap *heap, size_t limit)
{
    if (heap->policy->one_region && limit != 0 && limit < MR_LOAD(heap->pool.reserved))
        return mr_fail(MOOR_ERR_UNSUPPORTED, "a fixed pool cannot shrink to a limit");
    mr_mutex_lock(&heap->lock);
    MR_STORE(heap->limit, limit);
    /* The limit has a say in where large blocks go, so the next one is to ask the policy. */
    for (mr_arena *arena = heap->arenas; arena != NULL && heap->policy->maps_pages;
         arena = arena->next) {
        mr_arena_lock(arena);
        arena->zones[MR_LARGE].defers = true;
        mr_arena_unlock(arena);
    }
    mr_mutex_unlock(&heap->lock);
    return mr_heap_trim(heap, SIZE_MAX);
}
