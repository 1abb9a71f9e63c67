/* Pages in RAM, for blocks that the device has no room for. They lie only in the spill zones, which
 * no allocation tries until all else has failed, and in the zones of blocks that ask for RAM. They
 * do not count as reserved. They take long to make, so free ones are kept until a trim. */
#include "policy/paged.h"

#include "base/bytes.h"
#include "base/status.h"
#include "memory/mapping.h"
#include "pin/budget.h"

#define LARGEST_PAGE (MR_RAM_PAGE_SIZES * MR_RAM_PAGE_STEP)

/* Of all pools in the process. Atomic. */
static size_t all_spilled;

void mr_spill_count(mr_heap *heap, ptrdiff_t change)
{
    MR_STORE(heap->spill.held, heap->spill.held + (size_t)change);
    MR_STORE(heap->spill.peak, mr_max(heap->spill.peak, heap->spill.held));
    __atomic_fetch_add(&all_spilled, (size_t)change, __ATOMIC_RELAXED);
}

/* Users turn spilling on far from where a pool is made, so this names the setting. */
static moor_status refuse_spill(const char *cause)
{
    return mr_fail(
        MOOR_ERR_UNSUPPORTED,
        "cannot spill: %s. Run without --spill, MOORAGE_SPILL or the pool's spill "
        "option, or use a paged pool on an NVIDIA GPU; MOORAGE_BACKEND=sim simulates one",
        cause);
}

moor_status mr_spill_set(mr_heap *heap, size_t limit)
{
    mr_page_handle page;
    if (limit != 0 && heap->policy != &mr_paged_policy)
        return refuse_spill("the pool is not a paged pool of device memory");
    /* So that a refusal comes now, and not when the device is full. */
    if (limit != 0) {
        moor_status status = mr_driver_ram_page_create(heap->device, mr_granularity(heap), &page);
        if (status != MOOR_OK)
            return status == MOOR_ERR_UNSUPPORTED ? refuse_spill(moor_error_message()) : status;
        MR_TRY(mr_driver_page_release(heap->device, page));
    }
    mr_mutex_lock(&heap->lock);
    MR_STORE(heap->spill.limit, limit);
    mr_mutex_unlock(&heap->lock);
    return MOOR_OK;
}

moor_status mr_paged_capacity(mr_heap *heap, size_t *bytes)
{
    mr_backend *backend = heap->allocator->backend;
    size_t unused;
    if (heap->policy != &mr_paged_policy || heap->device == NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "only a paged pool of device memory has a capacity");
    mr_mutex_lock(&heap->lock);
    moor_status status = backend->ops->free_memory(backend, heap->device->index, &unused);
    if (status == MOOR_OK)
        *bytes = mr_min(heap->pool.reserved + unused, heap->limit != 0 ? heap->limit : SIZE_MAX);
    mr_mutex_unlock(&heap->lock);
    return status;
}

static moor_status over_limit(const mr_heap *heap, size_t size)
{
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                   "neither the device nor the %s that may spill to RAM leave room for %s more",
                   MR_BYTES(heap->spill.limit), MR_BYTES(size));
}

static size_t room_of(const mr_heap *heap)
{
    return heap->spill.limit - mr_min(heap->spill.limit, heap->spill.held);
}

static moor_status check_machine(const mr_heap *heap, size_t size)
{
    return heap->allocator->backend->pins_lazily ? MOOR_OK
                                                 : mr_budget_driver_ram(size, MR_LOAD(all_spilled));
}

moor_status mr_spill_check(const mr_request *request, size_t size)
{
    const mr_heap *heap = request->pool->heap;
    mr_backend *backend = heap->allocator->backend;
    size_t unused = 0;
    if (!request->in_ram)
        MR_TRY(backend->ops->free_memory(backend, heap->device->index, &unused));
    size_t in_ram = size - mr_min(size, mr_min(unused, mr_heap_room(heap)));
    return in_ram <= room_of(heap) ? check_machine(heap, in_ram) : over_limit(heap, size);
}

moor_status mr_spill_page_create(mr_heap *heap, size_t wanted, mr_page **page)
{
    size_t room = mr_align_down(room_of(heap), mr_granularity(heap));
    size_t size = mr_min(mr_min(wanted, room), mr_max(LARGEST_PAGE, mr_granularity(heap)));
    if (size == 0)
        return over_limit(heap, wanted);
    MR_TRY(check_machine(heap, size));
    return mr_page_create(heap, size, true, page);
}
