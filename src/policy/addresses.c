/* Reserving the addresses of a paged pool's spaces. */
#include "policy/paged.h"

#include "base/status.h"
#include "memory/mapping.h"

#include <sys/resource.h>

/* A zone's first space. Pages that move use up addresses, which cost nothing until there are many
 * arenas; each further space of a zone is twice the last. */
#define SMALL_SPACE (4 * MR_GIB)
#define LARGE_SPACE (256 * MR_GIB)
#define ARENAS_WITH_LARGE_SPACES 32

/* Under ulimit -v they do cost, and a first space takes no more than this share of that. */
#define ADDRESS_SHARE 256

static size_t space_size(const mr_request *request)
{
    const mr_heap *heap = request->pool->heap;
    struct rlimit addresses = {RLIM_INFINITY, RLIM_INFINITY};
    if (request->zone->spaces != NULL)
        return mr_min(2 * request->zone->spaces->region.size, LARGE_SPACE);
    (void)getrlimit(RLIMIT_AS, &addresses);
    size_t size =
        mr_min(LARGE_SPACE, mr_align_up(3 * heap->device->props.capacity, MR_DIRECT_UNIT));
    if (request->zone == &request->arena->zones[MR_SMALL] ||
        heap->arena_count > ARENAS_WITH_LARGE_SPACES)
        size = SMALL_SPACE;
    return mr_min(size, addresses.rlim_cur / ADDRESS_SHARE);
}

/* A space is a whole number of these, and aligned to one. The tracker's direct table finds only
 * those of the larger unit. */
static size_t unit_for(const mr_heap *heap, size_t size)
{
    return size >= MR_DIRECT_UNIT ? MR_DIRECT_UNIT : mr_granularity(heap);
}

/* Makes a space of part of a reservation, or else gives that up. */
static moor_status adopt(mr_request *request, mr_backing reserved, uintptr_t base, size_t size,
                         mr_space **made)
{
    mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    moor_status status = mr_space_create(request->arena, request->zone, base, size, &space);
    if (status == MOOR_OK) {
        status = mr_tracker_add(&heap->allocator->tracker, &space->region);
        if (status != MOOR_OK)
            mr_space_retire(space);
    }
    if (status != MOOR_OK) {
        (void)mr_driver_unreserve(heap->device, reserved.address, reserved.size);
        return status;
    }
    space->backing = reserved;
    *made = space;
    return MOOR_OK;
}

static moor_status try_space(mr_request *request, size_t size, mr_space **made)
{
    mr_heap *heap = request->pool->heap;
    uintptr_t address;
    size_t unit = unit_for(heap, size);
    size = mr_align_up(size, unit);
    MR_TRY(mr_driver_reserve(heap->device, size + unit, &address));
    return adopt(request, (mr_backing){.address = address, .size = size + unit},
                 mr_align_up(address, unit), size, made);
}

/* A heap keeps its spaces to the end, so it may have the addresses from an earlier pool. */
moor_status mr_paged_add_space_at(mr_request *request, uintptr_t base, size_t size)
{
    const mr_heap *heap = request->pool->heap;
    mr_space *space = NULL;
    while ((space = mr_heap_next_space(heap, space)) != NULL) {
        const mr_extent *first = space->extents.items[0];
        if (!mr_region_contains(&space->region, base) ||
            !mr_region_contains(&space->region, base + size - 1) || space->region.spill)
            continue;
        if (space->arena->table.pool == request->pool)
            return MOOR_OK;
        if (first->page == NULL && first->size == space->region.size)
            return mr_space_move(space, request->arena, request->zone);
    }
    MR_TRY(mr_driver_reserve_at(heap->device, base, size));
    return adopt(request, (mr_backing){.address = base, .size = size}, base, size, &space);
}

moor_status mr_paged_add_space(mr_request *request, size_t spare, mr_space **space,
                               uintptr_t *start)
{
    size_t least = request->size + spare;
    if (request->alignment > unit_for(request->pool->heap, least))
        least += request->alignment;
    for (size_t size = mr_max(least, space_size(request));; size = mr_max(least, size / 4)) {
        moor_status status = try_space(request, size, space);
        request->source_refused = status == MOOR_ERR_OUT_OF_MEMORY;
        if (status == MOOR_OK)
            *start = mr_align_up((*space)->region.base, request->alignment);
        if (!request->source_refused || size == least)
            return status;
    }
}
