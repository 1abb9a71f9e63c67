/* Where a block goes depends on where earlier work left the pages. Left alone, they never lie the
 * same way twice, so a step that repeats exactly needs new mappings each time.
 *
 * An arena is in a trough when its live bytes are about as low as they have been since it last
 * grew or shrank, as between two steps. Pages that have moved since the last trough then go
 * back to their origins, which needs no driver call. So the next step begins as the last did, makes
 * the same choices, and finds the mappings for them. */
#include "policy/paged.h"

/* An arena's size counts as the same to within this share, and its live bytes to within this share
 * of what is free in a trough. */
#define TOLERANCE_SHARE 64

/* Once so many times its memory has moved with no trough, an arena looks for a higher one. */
#define MOST_TURNOVER 4

/* Pages that go back cost the next step its misses again, which a short loop might have settled
 * without. So between two returns lie this many allocations, and so many for each page. */
#define LEAST_ALLOCATIONS 64
#define ALLOCATIONS_PER_PAGE 2

void mr_origin_forget(mr_page *page)
{
    if (page->origin == NULL)
        return;
    mr_trough *trough = &page->origin->space->arena->trough;
    mr_list_remove(&trough->displaced, &page->displaced);
    trough->pages--;
    page->origin = NULL;
}

void mr_origin_note_move(mr_page *page, const mr_extent *to)
{
    const mr_space *from = page->active->space;
    mr_trough *trough = &from->arena->trough;
    if (to == page->origin || to->space->arena != from->arena || from->region.spill ||
        to->space->region.spill) {
        mr_origin_forget(page);
        return;
    }
    trough->moved += page->size;
    if (page->origin == NULL) {
        page->origin = page->active;
        mr_list_append(&trough->displaced, &page->displaced);
        trough->pages++;
    }
}

static mr_page *page_of(mr_link *link)
{
    return MR_CONTAINER(link, mr_page, displaced);
}

/* The pages are to come back to where they are now. */
static void start_from(mr_arena *arena, size_t live)
{
    mr_trough *trough = &arena->trough;
    while (trough->displaced.oldest != NULL)
        mr_origin_forget(page_of(trough->displaced.oldest));
    trough->live = live;
    trough->held = mr_arena_held(arena);
    trough->moved = 0;
}

static size_t tolerance(const mr_trough *trough)
{
    return (trough->held - mr_min(trough->held, trough->live)) / TOLERANCE_SHARE;
}

static size_t lower_bound(const mr_trough *trough)
{
    return trough->live - mr_min(trough->live, tolerance(trough));
}

/* Until a page moves, only a lower trough is of interest. */
static void await_next(mr_arena *arena)
{
    const mr_trough *trough = &arena->trough;
    size_t bound = trough->moved != 0 ? trough->live + tolerance(trough) : lower_bound(trough);
    mr_arena_lock(arena);
    arena->zones[MR_LARGE].hits_from = arena->compact ? 0 : bound;
    mr_arena_unlock(arena);
}

static size_t live_bytes(mr_arena *arena)
{
    mr_arena_lock(arena);
    size_t live = arena->rounded;
    mr_arena_unlock(arena);
    return live;
}

void mr_trough_note_miss(const mr_request *request)
{
    mr_arena *arena = request->arena;
    size_t held = mr_arena_held(arena);
    size_t change = mr_max(held, arena->trough.held) - mr_min(held, arena->trough.held);
    /* Where mapping waits for queued work, so would each miss that a return brings about. */
    if (mr_paged_of(arena->heap)->inactive == 0 || mr_mapping_waits(arena->heap))
        return;
    if (change > held / TOLERANCE_SHARE || arena->trough.moved / MOST_TURNOVER > held)
        start_from(arena, live_bytes(arena) + request->size);
    await_next(arena);
}

static bool pay_for_return(mr_arena *arena)
{
    mr_trough *trough = &arena->trough;
    mr_arena_lock(arena);
    uint64_t now = arena->allocations;
    mr_arena_unlock(arena);
    if (now - trough->allocations < LEAST_ALLOCATIONS + ALLOCATIONS_PER_PAGE * trough->pages)
        return false;
    trough->allocations = now;
    return true;
}

/* Those that are in use stay, and so do all where a move would cost a NIC its registration. */
static void return_pages(mr_request *request)
{
    mr_arena *arena = request->arena;
    if (arena->compact || arena->heap->nic_hooks != NULL || !mr_arena_lends(arena, request) ||
        !pay_for_return(arena))
        return;
    for (mr_link *link = arena->trough.displaced.oldest, *next; link != NULL; link = next) {
        mr_page *page = page_of(link);
        mr_extent *origin = page->origin;
        next = link->newer;
        if (mr_page_claim(request, page) != MOOR_OK)
            continue;
        origin->incoming = page;
        mr_page_activate(arena->heap, origin);
        mr_extent_fill(origin, page->tick);
    }
}

void mr_trough_check(mr_request *request)
{
    mr_arena *arena = request->arena;
    size_t live = live_bytes(arena);
    if (live >= request->zone->hits_from)
        return;
    if (live < lower_bound(&arena->trough))
        start_from(arena, live);
    else
        return_pages(request);
    /* Which free ranges overflowed the lists by address is a trace of earlier work too. */
    mr_arena_lock(arena);
    mr_ranges_reorder(&request->zone->ranges);
    mr_arena_unlock(arena);
    arena->trough.moved = 0;
    await_next(arena);
}
