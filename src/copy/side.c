#include "copy/side.h"

#include "base/status.h"
#include "residency/sleep.h"
#include "residency/sparse.h"

#include <string.h>

void mr_side_init(mr_side *side, mr_allocator *allocator, const mr_holds *holds)
{
    side->allocator = allocator;
    side->holds = holds;
    side->block.base = NULL;
    side->block.size = 0;
    side->undeclared = false;
    side->kept_count = 0;
}

static moor_status check_end(uintptr_t base, size_t size, uintptr_t address, size_t length)
{
    if (mr_covers(base, size, address, length))
        return MOOR_OK;
    return mr_fail(MOOR_ERR_OUT_OF_RANGE,
                   "%zu bytes at offset %zu pass the end of the %zu bytes at %p", length,
                   (size_t)(address - base), size, (void *)base);
}

/* ---- Blocks ---- */

/* A fixed pool's region is memory throughout. Another pool's free addresses need not be. */
static moor_status check_vacant(const mr_region *region, uintptr_t address, size_t size)
{
    if (region == NULL || MR_LOAD(region->table) == NULL)
        return MOOR_OK;
    if (!MR_LOAD(region->whole))
        return mr_tracker_unknown(address);
    return check_end(MR_LOAD(region->base), MR_LOAD(region->size), address, size);
}

static bool in_same_block(const mr_side *side, uintptr_t address)
{
    const mr_tracker *tracker = &side->allocator->tracker;
    const moor_info *block = &side->block;
    return address - (uintptr_t)block->base < block->size &&
           (block->depth + 1 >= MR_LOAD(tracker->depths) ||
            mr_tracker_region_at(tracker, address, (unsigned)block->depth + 1) == NULL);
}

moor_status mr_region_check_awake(const mr_region *outer)
{
    if (outer == NULL)
        return MOOR_OK;
    const struct moor_sparse *sparse = mr_sparse_of(outer);
    const mr_block_table *table = MR_LOAD(outer->table);
    if (sparse != NULL)
        return mr_pool_check_awake(sparse->pool);
    return table != NULL ? mr_pool_check_awake(MR_LOAD(table->pool)) : MOOR_OK;
}

/* What can sleep lies inside nothing else. */
static moor_status check_awake(mr_side *side, uintptr_t address)
{
    const mr_region *outer = side->region;
    if (outer != NULL && (side->block.size == 0 || side->block.depth != 0))
        outer = mr_tracker_region_at(&side->allocator->tracker, address, 0);
    side->sparse = outer != NULL ? mr_sparse_of(outer) : NULL;
    return mr_region_check_awake(outer);
}

static moor_status find_block(mr_side *side, uintptr_t address, size_t size)
{
    const mr_tracker *tracker = &side->allocator->tracker;
    moor_info *block = &side->block;
    if (!in_same_block(side, address)) {
        side->region = mr_tracker_find(tracker, address, MR_MAX_DEPTH, block);
        side->undeclared = side->region != NULL && block->pool != NULL;
        if (side->region == NULL) {
            block->size = 0;
            side->region = mr_tracker_region(tracker, address);
            MR_TRY(check_vacant(side->region, address, size));
        }
        MR_TRY(check_awake(side, address));
    }
    if (block->size != 0)
        MR_TRY(check_end((uintptr_t)block->base, block->size, address, size));
    return side->sparse != NULL ? mr_sparse_check_committed(side->sparse, address, address + size)
                                : MOOR_OK;
}

/* ---- Stretches ---- */

/* How many of those kept begin at or below `address`. */
static size_t rank(const mr_side *side, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = side->kept_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (side->kept[middle].base <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* With no room, it takes a neighbour's place, which leaves them in order. */
static void keep(mr_side *side, mr_stretch stretch)
{
    size_t index = rank(side, stretch.base);
    if (side->kept_count < MR_STRETCHES_KEPT)
        memmove(&side->kept[index + 1], &side->kept[index],
                (side->kept_count++ - index) * sizeof stretch);
    else if (index != 0)
        index--;
    side->kept[index] = stretch;
    side->stretch = &side->kept[index];
}

static void pass(mr_side *side, mr_stretch stretch)
{
    side->passing = stretch;
    side->stretch = &side->passing;
}

/* Only a hold vouches for the pages of such a registration. */
static mr_stretch within_partly_held(const mr_side *side, uintptr_t address, mr_pin pin)
{
    mr_held held;
    uintptr_t end = pin.base + pin.size;
    if (!mr_holds_find(side->holds, address, &held))
        return (mr_stretch){.base = address, .size = end - address, .released = true};
    uintptr_t base = mr_max(pin.base, held.base);
    return (mr_stretch){.base = base,
                        .size = mr_min(end, held.base + held.size) - base,
                        .type = MR_MEMORY_PINNED,
                        .read_only = pin.read_only};
}

static moor_status ask(mr_side *side, uintptr_t address)
{
    mr_backend *backend = side->allocator->backend;
    mr_pointer_props props;
    mr_pin pin;
    bool any = mr_pins_from(&side->allocator->pins, address, MOOR_NO_DEVICE, &pin);
    if (any && pin.base <= address && pin.partly_held) {
        pass(side, within_partly_held(side, address, pin));
        return MOOR_OK;
    }
    if (any && pin.base <= address)
        props =
            (mr_pointer_props){MR_MEMORY_PINNED, 0, pin.base, pin.size, .read_only = pin.read_only};
    else
        MR_TRY(backend->ops->pointer_props(backend, address, &props));
    /* Nothing says where the next of somebody else's registrations begins, so this answer holds
     * only for a transfer that starts here. */
    if (props.type == MR_MEMORY_PAGEABLE)
        pass(side, (mr_stretch){.base = address, .size = (any ? pin.base : UINTPTR_MAX) - address});
    else if (address - props.base < props.size)
        keep(side, (mr_stretch){.base = props.base,
                                .size = props.size,
                                .type = props.type,
                                .device = props.device,
                                .read_only = props.read_only});
    else
        return mr_fail(MOOR_ERR_DRIVER, "the driver knows %p but not its extent", (void *)address);
    return MOOR_OK;
}

static moor_status find_stretch(mr_side *side, uintptr_t address)
{
    const moor_info *block = &side->block;
    if (block->size != 0 && !mr_kind_on_host(block->kind)) {
        pass(side, (mr_stretch){.base = (uintptr_t)block->base,
                                .size = block->size,
                                .type = block->kind == MOOR_MANAGED ? MR_MEMORY_MANAGED
                                                                    : MR_MEMORY_DEVICE,
                                .device = block->device});
        return MOOR_OK;
    }
    size_t below = rank(side, address);
    if (below == 0 || address - side->kept[below - 1].base >= side->kept[below - 1].size)
        return ask(side, address);
    side->stretch = &side->kept[below - 1];
    return MOOR_OK;
}

moor_status mr_side_begin(mr_side *side, uintptr_t address, size_t size)
{
    if (address == 0)
        return mr_fail(MOOR_ERR_INVALID, "%zu bytes at NULL", size);
    if (size > MR_MAX_REQUEST || size > UINTPTR_MAX - address)
        return mr_fail(MOOR_ERR_TOO_LARGE, "%zu bytes at %p are out of reach", size,
                       (void *)address);
    MR_TRY(find_block(side, address, size));
    MR_TRY(find_stretch(side, address));
    if (!mr_side_on_device(side))
        return MOOR_OK;
    return check_end(side->stretch->base, side->stretch->size, address, size);
}

moor_status mr_side_seek(mr_side *side, uintptr_t address)
{
    if (address - side->stretch->base < side->stretch->size)
        return MOOR_OK;
    MR_TRY(find_stretch(side, address));
    if (mr_side_on_device(side))
        return mr_fail(MOOR_ERR_OUT_OF_RANGE, "host memory ends at %p", (void *)address);
    return MOOR_OK;
}

static void seek_alias(mr_side *side, int device)
{
    mr_backend *backend = side->allocator->backend;
    mr_stretch *stretch = side->stretch;
    mr_pin pin;
    stretch->alias_sought = true;
    if (stretch->type != MR_MEMORY_PINNED)
        return;
    if (mr_pins_from(&side->allocator->pins, stretch->base, device, &pin) &&
        pin.base == stretch->base && pin.size == stretch->size)
        stretch->alias = pin.alias;
    if (stretch->alias == 0 &&
        backend->ops->host_alias(backend, device, stretch->base, &stretch->alias) != MOOR_OK)
        stretch->alias = 0;
}

uintptr_t mr_side_alias(mr_side *side, uintptr_t address, int device)
{
    const mr_stretch *stretch = side->stretch;
    if (mr_side_on_device(side))
        return mr_side_device(side, device) == device ? address : 0;
    if (!stretch->alias_sought)
        seek_alias(side, device);
    return stretch->alias != 0 ? stretch->alias + (address - stretch->base) : 0;
}
