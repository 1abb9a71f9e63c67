/* Taking memory from where it lies free: which pages are wholly free, and on what terms.
 * Everything here runs under the heap lock, unless it says otherwise. */
#ifndef MR_HEAP_SCAN_H
#define MR_HEAP_SCAN_H

#include "heap/wait.h"

/* An arena is crowded once a scan has met more free ranges and pages than this. From then on it
 * lists its pages as they become free, so that scans need not walk its ranges. */
#define MR_CROWDED 512

/* Where each miss needs the best answer, it looks at this many pages or extents for it. */
#define MR_MANY_PAGES 8192

/* Makes it so. Needs its lock. */
void mr_arena_crowd(mr_arena *arena);

/* A hasty request looks at about this many of such an arena's free pages and extents. */
#define MR_SAMPLE 128

/* Whether any free pages will do, and a place that is not quite the best. */
static inline bool mr_request_is_hasty(const mr_request *request)
{
    return request != NULL && request->effort == MR_EASY && !request->arena->compact &&
           !request->spills && !request->own_pages && request->pool->heap->policy->maps_pages;
}

/* Whether the request's arena may have memory that `donor` freed at `tick`. */
mr_readiness mr_readiness_of(const mr_request *request, const mr_arena *donor, uint64_t tick);

/* Puts the request's arena after that work, with a wait if it needs one. Sets `inherited` to a
 * tick of the arena's own stream that covers it. */
bool mr_order_after(mr_request *request, mr_arena *donor, uint64_t tick, uint64_t *inherited);

/* Whether the arena's free memory may go elsewhere. `request` is NULL when trimming. */
bool mr_arena_lends(mr_arena *arena, const mr_request *request);

/* Lists in `free_pages` the wholly free pages that the request may use, and sets `bytes` to
 * their sum. A hasty one gets only as many as it can need. With no request, those that no work
 * uses. MR_RETRY if the host is to wait first. */
moor_status mr_scan(mr_heap *heap, mr_request *request, size_t *bytes);

/* A miss that is not hasty needs to see all pages only now and then. A scan that has walked a
 * crowded arena earns one sample for each MR_SAMPLE of its steps, which later misses use up. This
 * lets the request have one, if there is any left and the alternative is not failure. */
static inline void mr_request_allow_sample(mr_request *request)
{
    request->samples =
        request->pool->heap->samples_left != 0 && request->effort == MR_EASY && !request->own_pages;
}

/* mr_scan, as the one of a miss that earns samples or uses one up. */
moor_status mr_scan_for_miss(mr_request *request);

/* mr_scan with no request, but only a sample if this one takes such. */
moor_status mr_scan_finished(const mr_request *request);

/* Adds to a sample a page of the request's own arena, if that is wholly free. */
moor_status mr_scan_add(mr_request *request, mr_page *page);

/* mr_scan lists pages in RAM only for a request that spills. This lists them for a trim. */
moor_status mr_scan_with_ram(mr_heap *heap, size_t *bytes);

/* mr_scan with no request, for a heap with a cap on its cache. It looks at no partly used page,
 * and lists the pages in another order. */
moor_status mr_scan_freed(mr_heap *heap, size_t *bytes);

static inline bool mr_page_scanned(const mr_heap *heap, const mr_page *page)
{
    return page->scanned == heap->round;
}

/* Takes a page out of the scan and out of its free range, leaving its extent a hole, and orders the
 * request after its work. MOOR_ERR_BUSY if it has been used since the scan, or is leased. */
moor_status mr_page_claim(mr_request *request, mr_page *page);

/* Undoes that. */
static inline void mr_page_put_back(mr_page *page)
{
    mr_extent_fill(page->active, 0);
}

#endif
