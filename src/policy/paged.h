/* The parts of the paged policy. Everything here runs under the heap lock.
 *
 * A page has exactly one active extent. It moves by being mapped at a further address; the old
 * mapping stays, inactive, so nothing waits for the work that still uses it, and the page can come
 * back there without a driver call. Only wholly free pages move, so live bytes never do.
 */
#ifndef MR_POLICY_PAGED_H
#define MR_POLICY_PAGED_H

#include "heap/scan.h"

extern const mr_policy mr_paged_policy;

typedef struct mr_paged {
    mr_vector targets;
    mr_list inactive_extents;
    size_t inactive;
    size_t pages;
    size_t largest_page; /* that it has ever made */
    uint64_t runs;
    size_t available;  /* the most that the device could give it, when the driver was last asked, */
    size_t asked_at;   /* and what it had reserved then */
    size_t most_taken; /* the most bytes of pages that were taken at a miss in a compact arena */
    /* The room for which mr_populate last found free pages, and none that would do; else 0. */
    size_t passed_over;
} mr_paged;

static inline mr_paged *mr_paged_of(const mr_heap *heap)
{
    return heap->policy_state;
}

static inline size_t mr_granularity(const mr_heap *heap)
{
    return heap->device->props.granularity;
}

/* addresses.c: adds a space with room for the request at `start`, and `spare` bytes after it. */
moor_status mr_paged_add_space(mr_request *request, size_t spare, mr_space **space,
                               uintptr_t *start);
moor_status mr_paged_add_space_at(mr_request *request, uintptr_t base, size_t size);

/* page.c: physical pages and their mappings. */

moor_status mr_page_create(mr_heap *heap, size_t size, bool in_ram, mr_page **made);

/* Releases a page that has no mapping. */
moor_status mr_page_destroy(mr_heap *heap, mr_page *page);

/* Maps a page for the heap's devices and its blocks' peers, at an address that no extent stands for
 * or has lost it. */
moor_status mr_page_map(mr_heap *heap, const mr_page *page, uintptr_t address);

/* Leaves it its active address alone. No work may use the others. */
moor_status mr_page_unmap_inactive(mr_heap *heap, mr_page *page);

/* Makes a mapped extent its page's active one, and the former one inactive. Its hole remains. */
void mr_page_activate(mr_heap *heap, mr_extent *extent);

/* Unmaps an extent that no work uses. It becomes a gap, which is left to be merged. */
moor_status mr_extent_unmap(mr_heap *heap, mr_extent *extent);

/* The same without the driver, for when that has failed and the heap is going anyway. */
void mr_extent_forget(mr_heap *heap, mr_extent *extent);

/* Unmaps an inactive extent and merges the gap. MOOR_ERR_BUSY while work may still use it. */
moor_status mr_inactive_retire(mr_heap *heap, mr_extent *extent);

/* Retires the oldest inactive extents, while there are more than are worth keeping. */
void mr_inactive_prune(mr_heap *heap);

/* Whether a further one is within the bound. */
bool mr_inactive_allowed(const mr_heap *heap);

/* page_size.c: for a gap of which `wanted` bytes are still to be filled. */
size_t mr_new_page_size(const mr_request *request, size_t wanted);

/* free_run.c: where to put a block that fits no free range. */

/* Finds the start of the run of free ranges and holes that needs the fewest bytes newly mapped.
 * A gap at its end has `overshoot` bytes to spare. Returns false if the zone has none. */
bool mr_free_run_find(mr_request *request, size_t overshoot, mr_space **found, uintptr_t *start);

/* Sets `start` to the lowest place that needs no new mapping, or to 0. Sets `found` to NULL unless
 * pages must return there. Needs the arena's lock and the list of the zone's holes, and no scan. */
void mr_free_run_lowest(const mr_request *request, mr_space **found, uintptr_t *start);

/* trough.c: pages go back between steps, so that one which repeats needs no new mapping. */

/* Comes before a page that is active somewhere is made active at `to`. */
void mr_origin_note_move(mr_page *page, const mr_extent *to);

/* The page is no longer to go back. */
void mr_origin_forget(mr_page *page);

/* Follows a miss that has brought pages to the request's arena. */
void mr_trough_note_miss(const mr_request *request);

/* If the arena is in a trough, has its pages go back, or notes a lower one than before. */
void mr_trough_check(mr_request *request);

/* scarcity.c */

/* What the device could give the heap, rounded down by up to an eighth. */
size_t mr_paged_card_size(const mr_heap *heap);

/* Whether a compact arena is to grow by `size`, sooner than move its own pages. An address that a
 * page has left may be wanted again, and can take another only after a wait for its work. */
bool mr_paged_has_room(const mr_heap *heap, size_t size);

/* Follows a scan: counts the pages that are taken, with a block of `size` that needs more. */
void mr_paged_note_miss(mr_heap *heap, size_t size);

bool mr_paged_has_been_full(const mr_heap *heap);

/* Decides whether the request's arena is compact from now on. */
void mr_compact_choose(const mr_request *request);

/* mr_request_await_own if memory is short, and otherwise `status`. */
moor_status mr_compact_await(mr_request *request, moor_status status);

/* compact.c: where to put a large block when memory is scarce. */

size_t mr_compact_cell(const mr_heap *heap);

/* Sets `start` to the best fit, or to 0. Sets `space` to NULL unless pages must be
 * brought there. */
moor_status mr_compact_find(mr_request *request, mr_space **space, uintptr_t *start);

/* The same for the lowest place that needs no new mapping. */
moor_status mr_compact_find_mapped(mr_request *request, mr_space **space, uintptr_t *start);

/* The largest page at `address` that leaves a block, whose pages reach to `end`, the last page that
 * it should have. */
size_t mr_compact_end_room(const mr_heap *heap, uintptr_t address, uintptr_t end);

/* The same for a page that is also to stay within its cell. */
size_t mr_compact_page_room(const mr_space *space, uintptr_t address, uintptr_t end);

/* spill.c */

/* See moor_pool_set_spill. Takes the heap lock itself. */
moor_status mr_spill_set(mr_heap *heap, size_t limit);

/* See moor_pool_capacity. Takes the heap lock itself. */
moor_status mr_paged_capacity(mr_heap *heap, size_t *bytes);

/* Makes a page in RAM of at most `wanted` bytes, if the pool's bound and the machine allow. */
moor_status mr_spill_page_create(mr_heap *heap, size_t wanted, mr_page **page);
void mr_spill_count(mr_heap *heap, ptrdiff_t change);

/* Whether the device and RAM together have room for new pages of `size` bytes. Those in RAM take
 * long to make, so a block that cannot fit is to get none. */
moor_status mr_spill_check(const mr_request *request, size_t size);

/* populate.c */

/* The largest page that mr_populate may put at the end of a gap. */
size_t mr_populate_overshoot(const mr_heap *heap);

/* Brings pages from the last scan, or new ones, into all holes among the request's size at
 * `start`. All or nothing. MOOR_ERR_BUSY if an inactive address there cannot be had. */
moor_status mr_populate(mr_request *request, mr_space *space, uintptr_t start);

#endif
