#include "policy/traits.h"

#include "base/kind.h"
#include "base/status.h"
#include "base/system.h"
#include "memory/mapping.h"
#include "policy/segmented.h"

static uint8_t trait_if(const mr_backend *backend, int device, unsigned way, unsigned traits)
{
    return (MR_LOAD(backend->shares[device]) & way) != 0 ? (uint8_t)traits : 0;
}

/* A dma-buf is of whole host pages, which must not begin before the allocation. */
static uint8_t dmabuf_trait(const mr_backend *backend, int device, uintptr_t allocation)
{
    return allocation % mr_system_page() == 0
               ? trait_if(backend, device, MR_SHARES_DMABUF, MOOR_TRAIT_DMABUF)
               : 0;
}

uint8_t mr_foreign_traits(mr_backend *backend, moor_kind kind, uintptr_t address, size_t size)
{
    mr_pointer_props props;
    if (!mr_kind_on_device(kind) ||
        backend->ops->pointer_props(backend, address, &props) != MOOR_OK ||
        props.type != MR_MEMORY_DEVICE)
        return 0;
    /* What classic IPC does not take is mapped by somebody: the driver's own pools, or a library.
     */
    if (!props.ipc)
        return MOOR_TRAIT_REMAPPABLE;
    if (address + size > props.base + props.size)
        return 0;
    return MOOR_TRAIT_CLASSIC_IPC | dmabuf_trait(backend, props.device, props.base);
}

uint8_t mr_backing_traits(const mr_heap *heap, mr_backing backing)
{
    mr_backend *backend = heap->allocator->backend;
    if (!mr_kind_on_device(heap->kind))
        return heap->source.in_files ? MOOR_TRAIT_EXPORT : 0;
    if (heap->source.type != MR_SOURCE_BACKEND)
        return mr_foreign_traits(backend, heap->kind, backing.address, backing.size);
    int device = heap->device->index;
    return trait_if(backend, device, MR_SHARES_IPC, MOOR_TRAIT_EXPORT | MOOR_TRAIT_CLASSIC_IPC) |
           dmabuf_trait(backend, device, backing.address);
}

uint8_t mr_paged_traits(const mr_heap *heap)
{
    const mr_backend *backend = heap->allocator->backend;
    int device = heap->device->index;
    return MOOR_TRAIT_REMAPPABLE | trait_if(backend, device, MR_SHARES_PAGES, MOOR_TRAIT_EXPORT) |
           trait_if(backend, device, MR_SHARES_MAPPED_DMABUF, MOOR_TRAIT_DMABUF);
}

bool mr_paging_meets(mr_heap *heap, const moor_pool_options *options)
{
    mr_page_handle page;
    if ((options->flags & MOOR_POOL_CLASSIC_IPC) != 0)
        return false;
    if ((options->flags & MOOR_POOL_SHAREABLE) == 0)
        return true;
    /* The first page settles whether pages can be shared. */
    if (mr_driver_page_create(heap->device, heap->device->props.granularity, &page) == MOOR_OK)
        (void)mr_driver_page_release(heap->device, page);
    return (mr_paged_traits(heap) & MOOR_TRAIT_EXPORT) != 0;
}

static moor_status try_handle(const mr_heap *heap, mr_backing backing)
{
    mr_backend *backend = heap->allocator->backend;
    mr_pointer_props props = {.base = backing.address};
    mr_ipc_handle handle;
    if ((mr_backing_traits(heap, backing) & MOOR_TRAIT_CLASSIC_IPC) == 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "backend %s has no classic IPC for this memory",
                       backend->ops->name);
    if (heap->source.type != MR_SOURCE_BACKEND)
        MR_TRY(backend->ops->pointer_props(backend, backing.address, &props));
    MR_TRY(mr_device_open(heap->device));
    moor_status status =
        backend->ops->ipc_export(backend, heap->device->index, props.base, &handle);
    return status == MOOR_ERR_DRIVER ? MOOR_ERR_UNSUPPORTED : status;
}

static moor_status try_classic_ipc(mr_heap *heap, const moor_pool_options *options)
{
    mr_backing backing;
    size_t size = heap->source.type == MR_SOURCE_RANGE ? options->size : MR_SEGMENT_UNIT;
    if (!mr_kind_on_device(heap->kind))
        return mr_fail(MOOR_ERR_UNSUPPORTED, "classic IPC does not take %s memory",
                       mr_kind_name(heap->kind));
    MR_TRY(mr_source_get(&heap->source, (mr_shape){.size = size}, heap->source.devices, &backing));
    moor_status status = try_handle(heap, backing);
    return mr_first_failure(status, mr_source_put(&heap->source, backing));
}

moor_status mr_heap_require_traits(mr_heap *heap, const moor_pool_options *options)
{
    bool shareable = (options->flags & MOOR_POOL_SHAREABLE) != 0;
    if (shareable && !mr_source_exports(&heap->source))
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "a shareable pool needs Moorage's own device, pinned or host memory");
    bool by_handle = shareable && !heap->source.in_files && !heap->policy->maps_pages;
    return by_handle || (options->flags & MOOR_POOL_CLASSIC_IPC) != 0
               ? try_classic_ipc(heap, options)
               : MOOR_OK;
}
