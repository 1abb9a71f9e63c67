/* How short of memory a paged heap is. Each step costs more time, and so begins later:
 *   scarce  its arenas place blocks compactly;
 *   short   the host may wait for a stream, so that a block gets the best place;
 *   full    each block ends in a page of the smallest size. That loses less than the placement
 *           which just fitted, so the same work fits again. */
#include "policy/paged.h"

#include "heap/runs.h"

/* With no limit, memory is scarce from this share of what the device can give the heap. It stays so
 * down to half of that, since compact placement itself makes the heap smaller. */
#define SCARCE_SHARE 2

/* Pages move sooner than take this last share of it, which other libraries may need. */
#define SPARE_SHARE 16

/* The host waits for a better place only once the pages that are taken leave less than this share
 * of themselves. Any later, too few blocks are still to come that could fill the gaps. */
#define WAIT_SHARE 2

/* The heap is full once they leave less than this share and these bytes. */
#define FULL_SHARE 64
#define FULL_BYTES (128 * MR_MIB)

/* The driver is asked again once the heap has changed by this share of it, or by half. */
#define ASK_SHARE 32

/* From one power of two to the next, so many sizes of card are told apart. */
#define CARD_STEPS 8

static void update_available(mr_heap *heap)
{
    mr_paged *paged = mr_paged_of(heap);
    mr_backend *backend = heap->allocator->backend;
    size_t reserved = heap->pool.reserved;
    size_t change = mr_max(reserved, paged->asked_at) - mr_min(reserved, paged->asked_at);
    size_t capacity = heap->device->props.capacity;
    size_t unused;
    if (paged->available != 0 &&
        change <= mr_min(paged->available / ASK_SHARE, paged->asked_at / 2))
        return;
    if (backend->ops->free_memory(backend, heap->device->index, &unused) != MOOR_OK)
        unused = capacity;
    paged->available = mr_min(capacity, reserved + mr_min(unused, capacity));
    paged->asked_at = reserved;
}

/* Free memory differs a little from run to run. Were that to change where blocks go, a job could
 * fit in one run and fail in the next, which has more. */
size_t mr_paged_card_size(const mr_heap *heap)
{
    size_t available = mr_paged_of(heap)->available;
    size_t step = ((size_t)1 << mr_highest_bit(available | CARD_STEPS)) / CARD_STEPS;
    return mr_align_down(available, step);
}

bool mr_paged_has_room(const mr_heap *heap, size_t size)
{
    size_t available = mr_paged_of(heap)->available;
    return size <= mr_heap_room(heap) &&
           heap->pool.reserved + size <= available - available / SPARE_SHARE;
}

static size_t bound_of(const mr_heap *heap)
{
    size_t available = mr_paged_of(heap)->available;
    return heap->limit != 0 ? mr_min(heap->limit, available) : available;
}

bool mr_paged_has_been_full(const mr_heap *heap)
{
    size_t taken = mr_paged_of(heap)->most_taken;
    return taken != 0 && taken + taken / FULL_SHARE + FULL_BYTES >= bound_of(heap);
}

moor_status mr_compact_await(mr_request *request, moor_status status)
{
    const mr_heap *heap = request->pool->heap;
    size_t taken = mr_paged_of(heap)->most_taken;
    bool matters = taken + taken / WAIT_SHARE >= mr_min(bound_of(heap), mr_paged_card_size(heap)) ||
                   mr_paged_has_been_full(heap);
    return matters ? mr_request_await_own(request, status) : status;
}

/* A page is taken if a live block touches it, or a graph or a sparse buffer has it. A request that
 * is far from fitting says nothing about those that do, nor does a sample of the pages. */
void mr_paged_note_miss(mr_heap *heap, size_t size)
{
    size_t spare = heap->idle + mr_heap_pending_bytes(heap);
    size_t taken = heap->pool.reserved - mr_min(heap->pool.reserved, spare) + size;
    if (!heap->sampled && taken <= bound_of(heap) + FULL_BYTES)
        mr_paged_of(heap)->most_taken = mr_max(mr_paged_of(heap)->most_taken, taken);
}

void mr_compact_choose(const mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_arena *arena = request->arena;
    mr_zone *zone = &arena->zones[MR_LARGE];
    update_available(heap);
    size_t scarce_from = mr_paged_card_size(heap) / SCARCE_SHARE / (arena->compact ? 2 : 1);
    bool compact = heap->limit != 0 || mr_max(heap->pool.reserved, request->size) > scarce_from;
    /* A heap that has given most of its memory back starts afresh. */
    if (heap->pool.reserved + request->size < mr_paged_of(heap)->most_taken / 2)
        mr_paged_of(heap)->most_taken = 0;
    if (compact == arena->compact && (compact || !zone->defers))
        return;
    mr_arena_lock(arena);
    arena->compact = zone->defers = zone->holes_changed = compact;
    mr_runs_drop(zone);
    zone->holes.count = 0;
    mr_ranges_set_fit(&zone->ranges, compact ? MR_BEST_FIT : heap->policy->fit[MR_LARGE]);
    mr_arena_unlock(arena);
}
