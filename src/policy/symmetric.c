#include "policy/symmetric.h"

#include "base/meta.h"
#include "base/status.h"
#include "heap/place.h"

typedef struct mr_layout {
    mr_mutex lock; /* guards the rest; innermost */
    mr_ranges ranges;
    mr_vector claims; /* the taken ranges, by address */
} mr_layout;

moor_status mr_layout_create(mr_heap *heap)
{
    mr_layout *layout = mr_meta_alloc(sizeof *layout);
    if (layout == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    mr_fixed_of(heap)->layout = layout;
    mr_ranges_reset(&layout->ranges, MR_BEST_FIT);
    return mr_ranges_reserve(&layout->ranges);
}

void mr_layout_cover(mr_heap *heap)
{
    const mr_region *region = &heap->first_view->region;
    mr_layout *layout = mr_fixed_of(heap)->layout;
    mr_ranges_set_frontier(&layout->ranges, region->base + region->size);
    (void)mr_ranges_give(&layout->ranges,
                         mr_ranges_add_span(&layout->ranges, region->base, region->size));
}

void mr_layout_destroy(mr_heap *heap)
{
    mr_layout *layout = mr_fixed_of(heap)->layout;
    if (layout == NULL)
        return;
    mr_ranges_destroy(&layout->ranges);
    mr_vector_destroy(&layout->claims);
    mr_meta_free(layout);
}

/* The index of the first claim that starts at `address` or above. */
static size_t index_of(const mr_layout *layout, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = layout->claims.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (((const mr_range *)layout->claims.items[middle])->start < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static uintptr_t place_in(const mr_request *request, const mr_range *range, uintptr_t from)
{
    const mr_heap *heap = request->pool->heap;
    return mr_place(request, heap->first_view, from,
                    mr_min(mr_range_end(range), mr_fixed_usable_end(heap)));
}

/* Sets `address` to 0 if there is no room. */
static moor_status claim_locked(mr_layout *layout, const mr_request *request, uintptr_t wanted,
                                bool required, uintptr_t *address)
{
    MR_TRY(mr_ranges_reserve(&layout->ranges));
    MR_TRY(mr_vector_reserve(&layout->claims, 1));
    mr_range *range = wanted != 0 ? mr_ranges_around(&layout->ranges, wanted, request->size) : NULL;
    *address = range != NULL && place_in(request, range, wanted) == wanted ? wanted : 0;
    if (*address == 0 && !required) {
        range = NULL;
        while (*address == 0 &&
               (range = mr_ranges_next_free(&layout->ranges, range, request->size)) != NULL)
            *address = place_in(request, range, range->start);
    }
    if (*address != 0)
        mr_vector_insert(&layout->claims, index_of(layout, *address),
                         mr_ranges_take_at(&layout->ranges, range, *address, request->size));
    return MOOR_OK;
}

moor_status mr_layout_claim(const mr_request *request, uintptr_t wanted, bool required,
                            uintptr_t *address)
{
    const mr_heap *heap = request->pool->heap;
    mr_layout *layout = mr_fixed_of(heap)->layout;
    uintptr_t base = heap->first_view->region.base;
    if (base % request->alignment != 0)
        return mr_fail(MOOR_ERR_BAD_ALIGNMENT,
                       "an alignment of %zu would shift offsets in the symmetric pool at %p",
                       request->alignment, (void *)base);
    mr_mutex_lock(&layout->lock);
    moor_status status = claim_locked(layout, request, wanted, required, address);
    mr_mutex_unlock(&layout->lock);
    if (status != MOOR_OK || *address != 0)
        return status;
    return required ? mr_address_taken(request, wanted) : mr_fixed_no_room(request);
}

void mr_layout_release(mr_heap *heap, uintptr_t address)
{
    mr_layout *layout = mr_fixed_of(heap)->layout;
    mr_mutex_lock(&layout->lock);
    size_t index = index_of(layout, address);
    (void)mr_ranges_give(&layout->ranges, layout->claims.items[index]);
    mr_vector_remove(&layout->claims, index);
    mr_mutex_unlock(&layout->lock);
}
