/* When a heap waits for queued work, and how.
 *
 * A wait between two streams can deadlock a program, since the work that is waited for may need
 * later work of the waiter, as a receive needs its send. So by default only the host waits, and
 * for a bounded time. Streams wait for each other only if the user has set a slack.
 *
 * Everything here needs the heap lock, unless it says otherwise. */
#ifndef MR_HEAP_WAIT_H
#define MR_HEAP_WAIT_H

#include "heap/heap.h"

/* Before an allocation or a trim fails: long enough for any queue that makes progress. */
#define MR_TIMEOUT_MS 30000

/* How much may lie behind other streams' unfinished work before an allocation waits for it. */
size_t mr_heap_slack(const mr_heap *heap);

/* How a request on that stream may wait. Needs no lock. */
mr_wait_mode mr_wait_mode_of(const mr_heap *heap);

/* Leaves the sync point out if it is reached, or the list is full. */
void mr_awaited_add(mr_awaited *awaited, mr_sync_point point);

/* Polls a sync point, and adds it to what the heap awaits if it is not reached. */
bool mr_heap_poll(mr_heap *heap, mr_sync_point point);

/* Makes the request's stream wait for a waitable sync point, unless it is reached. */
bool mr_request_wait(mr_request *request, mr_sync_point point, uint64_t *covered);

/* Whether the host may wait for the sync point to keep the heap from growing. */
bool mr_request_may_await(const mr_request *request, mr_sync_point point);

/* Has the caller of the attempt wait for such a sync point, by returning MR_RETRY. */
moor_status mr_request_await(mr_request *request, mr_sync_point point);

/* The same if the request's own stream is among what the heap awaits, and the host may wait for
 * it. If not, gives `status` back. */
moor_status mr_request_await_own(mr_request *request, moor_status status);

/* Makes the wait that an MR_RETRY asked for, with no lock held. */
moor_status mr_request_finish_awaiting(mr_request *request);

/* How often a call may wait. Other threads keep freeing, so there is always more to wait for. */
static inline size_t mr_heap_wait_rounds(const mr_heap *heap)
{
    size_t streams = heap->arena_count;
    for (int i = 0; i < heap->allocator->backend->device_count; i++)
        streams += MR_LOAD(heap->allocator->devices[i].stream_count);
    return 3 + streams / MR_AWAITED_MAX;
}

/* Of several waits, the last in this order counts. */
typedef enum mr_wait_result {
    MR_NOTHING_AWAITED,
    MR_WAITED,
    MR_TIMED_OUT,
    MR_WAIT_FAILED /* the driver's message is set */
} mr_wait_result;

/* When sync points that have no fence are worth a wait for their whole device. */
typedef enum mr_sync_when {
    MR_SYNC_NEVER,
    MR_SYNC_IF_ALONE, /* there is nothing else to wait for */
    MR_SYNC_ALWAYS,
} mr_sync_when;

/* Releases the heap lock, and makes the host wait for the awaited sync points. */
mr_wait_result mr_awaited_unlock_and_wait(mr_heap *heap, unsigned timeout_ms, mr_sync_when when);

/* Some drivers wait for queued work when a mapping changes, and cannot be made to give up. So
 * before taking the heap lock to change one, wait here for that work: MOOR_ERR_BUSY if it is
 * stuck. */
moor_status mr_heap_await_mapping(mr_heap *heap);

static inline bool mr_mapping_waits(const mr_heap *heap)
{
    return heap->policy->maps_pages &&
           (heap->device->props.map_waits || heap->device->props.unmap_waits);
}

/* Memory that no fence covers comes back only by a wait for the whole device, which cannot be given
 * up. A miss does not risk that while the heap can grow, and only notes that it went without more
 * than the slack. From then on, a call that leaves more than the slack in that state waits, as the
 * vendor's free always does; it holds no lock. */
void mr_heap_note_unfenced(mr_heap *heap);
void mr_heap_left_unfenced(mr_heap *heap, size_t bytes);

/* Such a block also keeps bookkeeping, and an arena an event and addresses. So none counts for less
 * than this. */
#define MR_LEAST_UNFENCED_BLOCK (64 * MR_KIB)
#define MR_LEAST_UNFENCED_ARENA (2 * MR_MIB)

#endif
