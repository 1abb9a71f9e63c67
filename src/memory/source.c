#include "memory/source.h"

#include "base/args.h"
#include "base/memfd.h"
#include "base/system.h"
#include "range/range.h"

#include <errno.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

static moor_status init_functions(mr_source *source, const moor_source *given)
{
    moor_source *own = &source->functions;
    MR_TRY(mr_struct_read(own, sizeof *own, given));
    int allocators = (own->alloc_plain != NULL) + (own->alloc_aligned != NULL) +
                     (own->alloc_status != NULL) + (own->alloc_flags != NULL) +
                     (own->alloc_user != NULL);
    int freers = (own->free_plain != NULL) + (own->free_status != NULL) + (own->free_user != NULL);
    if (allocators != 1 || freers != 1)
        return mr_fail(MOOR_ERR_INVALID,
                       "a source needs one alloc and one free function, not %d and %d", allocators,
                       freers);
    if (own->flags > UINT_MAX)
        return mr_fail(MOOR_ERR_INVALID, "a source's flags must fit an unsigned int");
    if (own->alignment != 0 &&
        (!mr_is_power_of_two(own->alignment) || own->alignment > MOOR_MAX_ALIGNMENT))
        return mr_fail(MOOR_ERR_BAD_ALIGNMENT,
                       "a source's alignment of %zu is no power of two up to %zu", own->alignment,
                       MOOR_MAX_ALIGNMENT);
    if (own->alloc_aligned != NULL)
        own->alignment = mr_max(own->alignment, MOOR_MIN_ALIGNMENT);
    source->type = MR_SOURCE_FUNCTIONS;
    source->overhead = own->alignment < MOOR_MIN_ALIGNMENT ? MOOR_MIN_ALIGNMENT : 0;
    return MOOR_OK;
}

static moor_status init_pinned(mr_source *source, mr_pins *pins, const mr_settings *settings,
                               const moor_pool_options *options)
{
    source->type = MR_SOURCE_PINNED;
    MR_TRY(mr_plan_init(&source->plan, pins, options->host, options->device, settings->huge_pages));
    source->in_files = source->plan.shareable = (options->flags & MOOR_POOL_SHAREABLE) != 0;
    if (options->size == 0 &&
        mr_plan_has(&source->plan, MOOR_HOST_BACKGROUND | MOOR_HOST_SHARED_FILE))
        return mr_fail(MOOR_ERR_INVALID, "a pool in the background or on a file needs a size");
    return MOOR_OK;
}

static moor_status init_driver_pages(mr_source *source, const mr_backend *backend,
                                     const moor_pool_options *options)
{
    if (options->kind != MOOR_DEVICE || options->base != NULL || options->source != NULL)
        return mr_fail(MOOR_ERR_INVALID, "driver_pages is for the backend's own device memory");
    if (!backend->chooses_pages)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "the %s backend offers no choice of driver_pages",
                       backend->ops->name);
    if (options->driver_pages == MOOR_PAGES_GIGABYTE_ONLY)
        source->unit = MR_GIB;
    else if (options->driver_pages == MOOR_PAGES_HUGE_ONLY)
        source->unit = 2 * MR_MIB;
    return MOOR_OK;
}

moor_status mr_source_init(mr_source *source, mr_pins *pins, const mr_settings *settings,
                           const moor_pool_options *options, mr_device *device)
{
    *source = (mr_source){.device = device, .pins = pins, .unit = MR_GRANULE};
    source->devices = device != NULL ? (uint64_t)1 << device->index : 0;
    source->memory = (mr_memory){.kind = options->kind,
                                 .pages = options->driver_pages,
                                 .rdma = (options->flags & MOOR_POOL_RDMA) != 0};
    if (options->driver_pages != MOOR_PAGES_DEFAULT)
        MR_TRY(init_driver_pages(source, pins->backend, options));
    if (options->kind == MOOR_PINNED && options->base == NULL && options->source == NULL)
        return init_pinned(source, pins, settings, options);
    if (options->host != NULL)
        return mr_fail(MOOR_ERR_INVALID,
                       "host options are for a MOOR_PINNED pool with no source or range");
    if (options->base != NULL && options->source != NULL)
        return mr_fail(MOOR_ERR_INVALID, "a pool takes a range or a source, not both");
    if (options->source != NULL)
        return init_functions(source, options->source);
    if (options->base != NULL) {
        source->type = MR_SOURCE_RANGE;
        source->range = (uintptr_t)options->base;
    } else if (options->kind == MOOR_HOST) {
        source->type = MR_SOURCE_OS;
        source->in_files = (options->flags & MOOR_POOL_SHAREABLE) != 0;
    }
    return MOOR_OK;
}

static moor_status call_alloc(const moor_source *own, size_t size, uintptr_t *address)
{
    void *pointer = NULL;
    int code = 0;
    if (own->alloc_plain != NULL)
        pointer = own->alloc_plain(size);
    else if (own->alloc_aligned != NULL)
        code = own->alloc_aligned(&pointer, own->alignment, size);
    else if (own->alloc_status != NULL)
        code = own->alloc_status(&pointer, size);
    else if (own->alloc_flags != NULL)
        code = own->alloc_flags(&pointer, size, (unsigned)own->flags);
    else
        code = own->alloc_user(own->user, &pointer, size);
    if (code != 0 || pointer == NULL)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "the pool's source refused %zu bytes (status %d)",
                       size, code);
    *address = (uintptr_t)pointer;
    return MOOR_OK;
}

static moor_status call_free(const moor_source *own, void *pointer, size_t size)
{
    int code = 0;
    if (own->free_plain != NULL)
        own->free_plain(pointer);
    else if (own->free_status != NULL)
        code = own->free_status(pointer);
    else
        code = own->free_user(own->user, pointer, size);
    if (code != 0)
        return mr_fail(MOOR_ERR_DRIVER, "the pool's source failed to free %p (status %d)", pointer,
                       code);
    return MOOR_OK;
}

static moor_status get_from_functions(const mr_source *source, size_t size, uintptr_t *address)
{
    MR_TRY(call_alloc(&source->functions, size, address));
    if (source->overhead != 0 || *address % MOOR_MIN_ALIGNMENT == 0)
        return MOOR_OK;
    (void)call_free(&source->functions, (void *)*address, size);
    return mr_fail(MOOR_ERR_BAD_ALIGNMENT,
                   "the pool's source promised an alignment of %zu and gave %p",
                   source->functions.alignment, (void *)*address);
}

static moor_status get_from_os(const mr_source *source, mr_backing *backing)
{
    if (source->in_files)
        MR_TRY(
            mr_memfd_create(mr_align_up(backing->size, mr_system_page()), false, &backing->file));
    void *mapped =
        mmap(NULL, backing->size, PROT_READ | PROT_WRITE,
             source->in_files ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, backing->file, 0);
    if (mapped != MAP_FAILED) {
        backing->address = (uintptr_t)mapped;
        return MOOR_OK;
    }
    int error = errno;
    if (source->in_files)
        (void)close(backing->file);
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "mmap of %zu bytes failed with errno %d", backing->size,
                   error);
}

static moor_status get_pinned(mr_source *source, mr_shape shape, uint64_t devices,
                              mr_backing *backing)
{
    if (source->device != NULL)
        MR_TRY(mr_device_open(source->device));
    MR_TRY(mr_pinned_create(&source->plan, shape, devices, &backing->pinned));
    backing->address = mr_pinned_base(backing->pinned);
    backing->file = mr_pinned_file(backing->pinned);
    return MOOR_OK;
}

static moor_status put_to_backend(const mr_source *source, uintptr_t address, size_t size)
{
    mr_backend *backend = source->device->backend;
    return backend->ops->free(backend, source->device->index, source->memory.kind, address, size);
}

static moor_status get_from_backend(const mr_source *source, size_t size, uint64_t devices,
                                    uintptr_t *address)
{
    mr_backend *backend = source->device->backend;
    MR_TRY(mr_device_open(source->device));
    MR_TRY(backend->ops->alloc(backend, source->device->index, source->memory, size, address));
    if (!mr_source_in_pin_table(source))
        return MOOR_OK;
    mr_claim claim = {*address, size, .taken = *address, .devices = devices};
    moor_status status = mr_pins_take(source->pins, &claim, *address + size);
    if (status != MOOR_OK) {
        (void)mr_pins_abandon(source->pins, *address, claim.taken);
        (void)put_to_backend(source, *address, size);
    }
    return status;
}

moor_status mr_source_get(mr_source *source, mr_shape shape, uint64_t devices, mr_backing *backing)
{
    size_t size = shape.size;
    uintptr_t *address = &backing->address;
    moor_status status;
    *backing = (mr_backing){.size = size, .file = -1};
    switch (source->type) {
    case MR_SOURCE_PINNED:
        return get_pinned(source, shape, devices, backing);
    case MR_SOURCE_FUNCTIONS:
        mr_mutex_lock(&source->calling);
        status = get_from_functions(source, size, address);
        mr_mutex_unlock(&source->calling);
        return status;
    case MR_SOURCE_OS:
        return get_from_os(source, backing);
    case MR_SOURCE_RANGE:
        *address = source->range;
        return MOOR_OK;
    case MR_SOURCE_BACKEND:
        break;
    }
    return get_from_backend(source, size, devices, address);
}

moor_status mr_source_put(mr_source *source, mr_backing backing)
{
    moor_status status;
    uintptr_t address = backing.address;
    size_t size = backing.size;
    switch (source->type) {
    case MR_SOURCE_PINNED:
        return mr_pinned_destroy(backing.pinned);
    case MR_SOURCE_FUNCTIONS:
        mr_mutex_lock(&source->calling);
        status = call_free(&source->functions, (void *)address, size);
        mr_mutex_unlock(&source->calling);
        return status;
    case MR_SOURCE_OS:
        if (source->in_files)
            (void)close(backing.file);
        if (munmap((void *)address, size) != 0)
            return mr_fail(MOOR_ERR_DRIVER, "munmap failed with errno %d", errno);
        return MOOR_OK;
    case MR_SOURCE_RANGE:
        return MOOR_OK;
    case MR_SOURCE_BACKEND:
        break;
    }
    status = mr_source_in_pin_table(source) ? mr_pins_abandon(source->pins, address, address + size)
                                            : MOOR_OK;
    return mr_first_failure(status, put_to_backend(source, address, size));
}
