#include "heap/reclaim.h"

#include "heap/wait.h"

/* The host waits for all the work in the way, of which a part may be enough. So it looks again
 * after waits that double, and come to about MR_TIMEOUT_MS in all. */
#define FIRST_TIMEOUT_MS 15

static bool worth_more_effort(moor_status status)
{
    return status == MOOR_ERR_OUT_OF_MEMORY || status == MOOR_ERR_ADDRESS_TAKEN;
}

/* No wait and no trim helps a request that is larger than the pool may ever be. */
static bool could_ever_fit(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    if (heap->policy->could_fit != NULL)
        return heap->policy->could_fit(request);
    size_t size = request->size - (request->spills ? mr_min(request->size, heap->spill.limit) : 0);
    if (mr_kind_on_device(heap->kind) && heap->source.type == MR_SOURCE_BACKEND &&
        size > heap->device->props.capacity)
        return false;
    return heap->limit == 0 || size <= heap->limit;
}

/* Another thread may take what this one waited for. While enough is pending again, it is only a
 * matter of getting a turn. */
static bool worth_waiting(const mr_request *request, size_t round, uint64_t began)
{
    mr_heap *heap = request->pool->heap;
    size_t rounds = mr_heap_wait_rounds(heap);
    if (round < rounds)
        return true;
    return mr_heap_pending_bytes(heap) >= request->size && round < rounds + MR_LOST_TURNS &&
           mr_clock_ms() - began < MR_TIMEOUT_MS;
}

/* Whether a trim of `other` can help `heap`. The caller's source of device memory may draw on the
 * driver. No such source is called for another pool's sake, since it may be what is allocating. */
static bool same_memory(const mr_heap *heap, const mr_heap *other)
{
    if (mr_source_in_pin_table(&heap->source))
        return mr_source_in_pin_table(&other->source);
    if (other->source.type != MR_SOURCE_BACKEND)
        return false;
    if (mr_kind_on_device(heap->kind))
        return mr_kind_on_device(other->kind) && other->device == heap->device;
    return heap->source.type == MR_SOURCE_BACKEND && other->kind == heap->kind;
}

/* Returns whether there was any. What one gives back may have left its `reserved` earlier. */
static bool trim_others(mr_heap *heap)
{
    bool trimmed = false;
    mr_mutex_lock(&heap->allocator->lock);
    for (mr_heap *other = heap->allocator->heaps; other != NULL; other = other->next) {
        if (other == heap || !same_memory(heap, other))
            continue;
        other->refs++;
        mr_mutex_unlock(&heap->allocator->lock);
        (void)mr_heap_trim(other, 0);
        trimmed = true;
        mr_heap_announce(other, NULL);
        mr_mutex_lock(&heap->allocator->lock);
        other->refs--;
    }
    mr_mutex_unlock(&heap->allocator->lock);
    return trimmed;
}

/* ---- The stages ----
 * Each begins and ends with the heap lock, and lets go of it for any wait. If it may have made room
 * it makes the attempt and gives that status; if not, it gives back the one that it was given. */

static moor_status spend_own_cache(const mr_need *need, moor_status status)
{
    (void)status;
    if (need->request == NULL) {
        mr_mutex_unlock(&need->heap->lock);
        (void)mr_heap_trim(need->heap, 0);
        mr_mutex_lock(&need->heap->lock);
    }
    return need->attempt(need, MR_HARD);
}

static moor_status wait_for_queued_work(const mr_need *need, moor_status status)
{
    /* The trim has waited already. */
    if (need->request == NULL)
        return status;
    uint64_t began = mr_clock_ms();
    unsigned timeout_ms = FIRST_TIMEOUT_MS;
    for (size_t round = 0; worth_more_effort(status) && timeout_ms < MR_TIMEOUT_MS &&
                           worth_waiting(need->request, round, began);) {
        mr_wait_result waited = mr_awaited_unlock_and_wait(
            need->heap, timeout_ms, round == 0 ? MR_SYNC_IF_ALONE : MR_SYNC_ALWAYS);
        mr_mutex_lock(&need->heap->lock);
        if (waited == MR_WAIT_FAILED)
            return MOOR_ERR_DRIVER;
        if (waited == MR_NOTHING_AWAITED)
            break;
        if (waited == MR_TIMED_OUT)
            timeout_ms *= 2;
        else
            round++;
        status = need->attempt(need, MR_HARD);
    }
    return status;
}

static moor_status trim_other_pools(const mr_need *need, moor_status status)
{
    if (status != MOOR_ERR_OUT_OF_MEMORY ||
        (need->request != NULL && !need->request->source_refused))
        return status;
    mr_mutex_unlock(&need->heap->lock);
    bool trimmed = trim_others(need->heap);
    mr_mutex_lock(&need->heap->lock);
    return trimmed ? need->attempt(need, MR_HARD) : status;
}

moor_status mr_reclaim(const mr_need *need)
{
    static moor_status (*const stages[])(const mr_need *, moor_status) = {
        spend_own_cache,
        wait_for_queued_work,
        trim_other_pools,
    };
    mr_mutex_lock(&need->heap->lock);
    moor_status status = need->attempt(need, MR_EASY);
    if (worth_more_effort(status) && (need->request == NULL || could_ever_fit(need->request))) {
        for (size_t i = 0; i < MR_COUNT(stages) && worth_more_effort(status); i++)
            status = stages[i](need, status);
    }
    mr_mutex_unlock(&need->heap->lock);
    return status;
}
