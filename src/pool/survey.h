/* Taking memory from where it lies free: which pages are on offer, and on what terms.
 * Everything here runs under the supply lock, unless it says otherwise. */
#ifndef MR_POOL_SURVEY_H
#define MR_POOL_SURVEY_H

#include "pool/heap.h"

/* Long enough for any queue that makes progress. The bound turns what would be a deadlock behind
 * a late fence into an error. */
#define MR_PATIENCE_MS 30000

/* How much may lie behind other streams' unfinished work before a stream waits for it. */
size_t mr_heap_slack(const mr_heap *heap);

/* Leaves the mark out if it is reached, or the list is full. */
void mr_awaited_add(mr_awaited *awaited, mr_mark mark);

/* Polls a mark behind which `bytes` lie, and adds it to what the heap awaits if it is not reached.
 * Past the default slack, that is worth recording the whole device for. */
bool mr_heap_poll(mr_heap *heap, mr_mark mark, size_t bytes, mr_reach reach);

/* How often a call may wait. Other threads keep freeing, so there is always more to wait for. */
static inline size_t mr_heap_wait_rounds(const mr_heap *heap)
{
    size_t streams = heap->arena_count;
    for (int i = 0; i < heap->commons->backend->device_count; i++)
        streams += MR_LOAD(heap->commons->devices[i].stream_count);
    return 3 + streams / MR_AWAITED_MAX;
}

/* Of several waits, the last in this order counts. */
typedef enum mr_wait_result {
    MR_NOTHING_AWAITED,
    MR_WAITED,
    MR_TIMED_OUT,
    MR_WAIT_FAILED /* the driver's message is set */
} mr_wait_result;

/* Releases the supply lock, and makes the host wait for the awaited marks that have a fence. */
mr_wait_result mr_awaited_unlock_and_wait(mr_heap *heap, unsigned patience_ms);

/* Makes the request's stream wait for a waitable mark, unless it is reached. */
bool mr_request_wait(mr_request *request, mr_mark mark, uint64_t *covered);

static inline mr_reach mr_request_reach(const mr_request *request)
{
    return request->effort == MR_HARD ? MR_REACH_DEVICE : MR_REACH_STREAM;
}

/* Whether the request's arena may have memory that `donor` freed at `tick`. */
mr_readiness mr_readiness_of(const mr_request *request, const mr_arena *donor, uint64_t tick);

/* Puts the request's arena after that work, with a wait if it needs one. Sets `inherited` to a
 * tick of the arena's own stream that covers it. */
bool mr_order_after(mr_request *request, mr_arena *donor, uint64_t tick, uint64_t *inherited);

/* Whether the arena's free memory may go elsewhere. `request` is NULL when trimming. */
bool mr_arena_lends(mr_arena *arena, const mr_request *request, mr_reach reach);

/* Lists in the heap's offers the wholly free pages that the request may use, and sets `bytes` to
 * their sum. With no request, those that no work uses. */
moor_status mr_survey(mr_heap *heap, const mr_request *request, mr_reach reach, size_t *bytes);

static inline bool mr_page_offered(const mr_heap *heap, const mr_page *page)
{
    return page->offered == heap->round;
}

/* Takes a page off offer and out of its free range, leaving its extent a hole, and orders the
 * request after its work. MOOR_ERR_BUSY if it has been used since the survey, or is leased. */
moor_status mr_page_claim(mr_request *request, mr_page *page);

/* Undoes that. */
static inline void mr_page_put_back(mr_page *page)
{
    mr_extent_fill(page->active, 0);
}

#endif
