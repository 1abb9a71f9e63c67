/* Compact placement, for when memory is scarce. A large block takes the best fit among addresses,
 * whether or not pages lie there, and pages lie on a grid. So gaps are refilled, and their partly
 * used pages serve again. What a program needs is then the cells that its live blocks touch, which
 * depends on its calls alone, and not on the limit or on what was cached.
 *
 * It costs several times the driver calls, so a heap with memory to spare does without it. */
#include "policy/paged.h"

#include "base/status.h"

/* Each gap between live blocks loses about one cell. */
#define CELL (8 * MR_MIB)

/* A cell is at most this share of the addresses below it, so that a few blocks cost little. */
#define CELL_SHARE 16

/* With no limit, memory is scarce from this share of what the device can give the heap. It stays so
 * down to half of that, since compact placement itself makes the heap smaller. */
#define SCARCE_SHARE 2

/* Pages move sooner than take this last share of it, which other libraries may need. */
#define SPARE_SHARE 16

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

void mr_compact_choose(const mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_arena *arena = request->arena;
    mr_zone *zone = &arena->zones[MR_LARGE];
    update_available(heap);
    size_t scarce_from = mr_paged_card_size(heap) / SCARCE_SHARE / (arena->compact ? 2 : 1);
    bool compact = heap->limit != 0 || mr_max(heap->pool.reserved, request->size) > scarce_from;
    if (compact == arena->compact && (compact || !zone->defers))
        return;
    mr_arena_lock(arena);
    arena->compact = zone->defers = compact;
    zone->holes.count = 0;
    mr_ranges_set_fit(&zone->ranges, compact ? MR_BEST_FIT : heap->policy->fit[MR_LARGE]);
    mr_arena_unlock(arena);
}

static size_t cell_of(const mr_heap *heap)
{
    return mr_max(CELL, mr_granularity(heap));
}

size_t mr_compact_cell_left(const mr_space *space, uintptr_t address)
{
    const mr_heap *heap = space->arena->heap;
    size_t offset = address - space->region.base;
    size_t cell = mr_granularity(heap);
    while (space->zone == &space->arena->zones[MR_LARGE] && cell < CELL &&
           2 * cell <= offset / CELL_SHARE)
        cell *= 2;
    return cell - offset % cell;
}

/* Pages from before the arena was compact may be larger than a cell. Each goes once it is wholly
 * free, before a block can come to end in it. The host waits for that only if memory is short. */
static moor_status release_large_pages(mr_request *request)
{
    mr_heap *heap = request->pool->heap;
    mr_request without_waits = *request;
    size_t scanned;
    if (mr_paged_of(heap)->largest_page <= cell_of(heap) || mr_mapping_waits(heap))
        return MOOR_OK;
    bool has_room = mr_paged_has_room(heap, request->size);
    without_waits.waits = MR_NO_WAIT;
    MR_TRY(mr_scan(heap, &without_waits, &scanned));
    while (heap->free_pages.count != 0) {
        mr_page *page = heap->free_pages.items[--heap->free_pages.count];
        if (page->active->space->arena != request->arena || page->size <= cell_of(heap))
            continue;
        bool finished = mr_heap_poll(heap, (mr_sync_point){request->arena->stream, page->tick});
        if (!finished && !has_room)
            MR_TRY(mr_request_await_own(request, MOOR_OK));
        if (finished && mr_page_claim(NULL, page) == MOOR_OK)
            MR_TRY(heap->policy->release(heap, page));
    }
    return MOOR_OK;
}

/* Lists the first and the last extent of each row of holes. */
static moor_status list_holes(mr_zone *zone)
{
    for (const mr_space *space = zone->spaces; space != NULL; space = space->next) {
        mr_extent **extents = (mr_extent **)space->extents.items;
        for (size_t i = 0; i < space->extents.count; i++) {
            if (extents[i]->hole == NULL)
                continue;
            moor_status status = mr_vector_reserve(&zone->holes, 2);
            if (status != MOOR_OK) {
                zone->holes.count = 0;
                return status;
            }
            (void)mr_vector_push(&zone->holes, extents[i]);
            while (i + 1 < space->extents.count && extents[i + 1]->hole != NULL)
                i++;
            (void)mr_vector_push(&zone->holes, extents[i]);
        }
    }
    return MOOR_OK;
}

/* Where the only holes are the end of the only space, the best fit among the free ranges is the
 * best of all, so hits can go on. Needs the arena's lock. */
static void open_if_unbroken(mr_zone *zone)
{
    mr_ranges_set_frontier(&zone->ranges, 0);
    if (zone->holes.count != 2 || zone->spaces->next != NULL)
        return;
    const mr_extent *first = zone->holes.items[0];
    const mr_extent *last = zone->holes.items[1];
    if (last->hole->after != &zone->ranges.edge)
        return;
    mr_ranges_set_frontier(&zone->ranges, first->start);
    if (mr_range_is_free(first->hole->before))
        mr_ranges_refile(&zone->ranges, first->hole->before, first->hole->before->size);
    zone->defers = false;
}

/* A run of free ranges and holes. `space` is NULL if it has no hole. */
typedef struct {
    uintptr_t start;
    size_t size;
    mr_space *space;
} run;

/* Keeps the smaller of two that fit, or else the lower. */
static void keep_better(const mr_request *request, run *best, run other)
{
    size_t skipped = mr_align_up(other.start, request->alignment) - other.start;
    if (skipped + request->size <= other.size &&
        (other.size != best->size ? other.size < best->size : other.start < best->start))
        *best = other;
}

static run best_run(const mr_request *request)
{
    const mr_zone *zone = request->zone;
    run best = {UINTPTR_MAX, SIZE_MAX, NULL};
    run present = {0};
    /* They come in order of size. */
    for (const mr_range *range = NULL;
         best.size == SIZE_MAX &&
         (range = mr_ranges_next_free(&zone->ranges, range, request->size)) != NULL;) {
        if (!mr_range_is_hole(range->before) && !mr_range_is_hole(range->after))
            keep_better(request, &best, (run){range->start, range->size, NULL});
    }
    for (size_t i = 0; i < zone->holes.count; i += 2) {
        const mr_extent *first = zone->holes.items[i];
        const mr_range *before = first->hole->before;
        const mr_range *last = ((const mr_extent *)zone->holes.items[i + 1])->hole;
        if (first->start != present.start + present.size)
            present.start = mr_range_is_free(before) ? before->start : first->start;
        last = mr_range_is_free(last->after) ? last->after : last;
        present = (run){present.start, mr_range_end(last) - present.start, first->space};
        if (!mr_range_is_hole(last->after))
            keep_better(request, &best, present);
    }
    return best;
}

moor_status mr_compact_find(mr_request *request, mr_space **space, uintptr_t *start)
{
    mr_zone *zone = request->zone;
    if (zone->holes.count == 0) {
        MR_TRY(release_large_pages(request));
        MR_TRY(list_holes(zone));
    }
    mr_arena_lock(request->arena);
    if (zone->defers)
        open_if_unbroken(zone);
    run best = best_run(request);
    *start = best.size != SIZE_MAX ? mr_align_up(best.start, request->alignment) : 0;
    *space = best.space;
    if (*space != NULL && mr_space_around(*space, *start, request->size) != NULL)
        *space = NULL;
    mr_arena_unlock(request->arena);
    return MOOR_OK;
}
