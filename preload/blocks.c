#include "preload/blocks.h"

#include "preload/callers.h"

#include <moorage/pool.h>
#include <moorage/tracker.h>

/* A label's flags are the mark, the service and the block's flags. Its id is the bytes that the
 * rounding added, and its pointer the client. */
#define MARK 0x9e100000U
#define MARK_MASK 0xffff0000U
#define SERVICE_SHIFT 8
#define FLAGS_MASK 0xffU

#define HOST_PAGE ((size_t)4096)

/* A failed lookup costs a tenth of a small copy. So copies first consult this hash of the stretches
 * of addresses in which there has been a block. */
#define STRETCH_SHIFT 28
#define STRETCHES 16381
static atomic_bool stretches[STRETCHES];

static bool ever_served(mr_cu_address address)
{
    return stretches[(address >> STRETCH_SHIFT) % STRETCHES];
}

static void note_served(mr_cu_address base, size_t size)
{
    for (mr_cu_address at = base >> STRETCH_SHIFT; at <= (base + size) >> STRETCH_SHIFT; at++) {
        if (!stretches[at % STRETCHES])
            stretches[at % STRETCHES] = true;
    }
}

/* ---- Finding ---- */

static int stop_at_holder(void *user, const moor_page *page)
{
    mr_cu_address *address = user;
    if (*address - (uintptr_t)page->base < page->size)
        *address = 0;
    return *address == 0;
}

/* Only a free tells a pool's unused address from a foreign one, and at an odd address it can free
 * nothing. The pool may still be one over memory that the program got from the driver. */
static bool is_vacant(moor_context *context, mr_cu_address address)
{
    if (!ever_served(address) ||
        moor_free(context, (void *)(address | 1), MOOR_STREAM_IDLE) != MOOR_ERR_DOUBLE_FREE)
        return false;
    for (int index = 0; address != 0 && index < pre_device_count; index++) {
        const pre_device *device = &pre_devices[index];
        if (pre_device_has_heap(device))
            (void)moor_pool_walk_pages(device->heap, stop_at_holder, &address);
        if (device->state == PRE_OPEN)
            (void)moor_pool_walk_pages(device->pinned, stop_at_holder, &address);
    }
    return address == 0;
}

static bool is_mapped(const moor_info *info)
{
    return info->pool != NULL && info->kind == MOOR_DEVICE &&
           (info->traits & MOOR_TRAIT_REMAPPABLE) != 0;
}

pre_owner pre_block_find(mr_cu_address address, pre_block *block)
{
    moor_context *context = pre_context;
    moor_info info;
    info.struct_size = sizeof info;
    if (context == NULL)
        return PRE_DRIVERS;
    if (moor_lookup(context, (void *)address, 0, &info) != MOOR_OK)
        return is_vacant(context, address) ? PRE_VACANT : PRE_DRIVERS;
    /* The program may have made a pool inside its allocation. */
    while (info.depth != 0) {
        if (moor_lookup_parent(context, &info, &info) != MOOR_OK)
            return PRE_DRIVERS;
    }
    bool ours = (info.label.flags & MARK_MASK) == MARK;
    if (!ours && !is_mapped(&info))
        return PRE_DRIVERS;
    *block = (pre_block){.base = (uintptr_t)info.base,
                         .size = info.size,
                         .sequence = info.sequence,
                         .device = &pre_devices[info.device]};
    if (!ours)
        return PRE_MAPPED;
    block->size -= (size_t)info.label.id;
    block->service = (info.label.flags & ~MARK_MASK) >> SERVICE_SHIFT;
    block->flags = info.label.flags & FLAGS_MASK;
    block->client = info.label.pointer;
    return info.offset < block->size ? PRE_OURS : PRE_VACANT;
}

bool pre_block_overrun(mr_cu_address address, size_t size)
{
    pre_block block;
    if (size == 0 || !ever_served(address))
        return false;
    return pre_block_find(address, &block) == PRE_OURS && size > block.base + block.size - address;
}

/* ---- Making and freeing ---- */

static uint32_t flags_of(const pre_block *block, unsigned flags)
{
    return MARK | (unsigned)block->service << SERVICE_SHIFT | flags;
}

moor_status pre_block_label(const pre_block *block, size_t tracked)
{
    moor_label label;
    label.id = (int32_t)(tracked - block->size);
    label.flags = flags_of(block, block->flags);
    label.pointer = block->client;
    note_served(block->base, tracked);
    return moor_annotate(pre_context, (void *)block->base, &label,
                         MOOR_LABEL_ALL & ~MOOR_LABEL_NAME);
}

void pre_block_set_flags(const pre_block *block, unsigned flags)
{
    moor_label label = {.flags = flags_of(block, flags)};
    (void)moor_annotate(pre_context, (void *)block->base, &label, MOOR_LABEL_FLAGS);
}

/* A block is aligned and rounded as the driver's would be, so an overrun that did no harm there
 * does none here. Programs count on pinned buffers of whole pages for direct I/O. */
static size_t unit_of(const pre_block *block)
{
    if (block->service != PRE_ORDERED && block->size > PRE_PAGE / 2)
        return PRE_PAGE;
    return block->service == PRE_PINNED && block->size >= HOST_PAGE ? HOST_PAGE : PRE_ALIGNMENT;
}

/* Most blocks come out aligned by themselves, and only a plain call has a fast path. */
static moor_status allocate(moor_pool *pool, size_t size, size_t alignment, moor_stream *stream,
                            void **pointer)
{
    if (alignment == PRE_ALIGNMENT) {
        moor_status status = moor_alloc(pool, size, stream, pointer);
        if (status != MOOR_OK || (uintptr_t)*pointer % alignment == 0)
            return status;
        (void)moor_free(pre_context, *pointer, stream);
    }
    moor_alloc_options options = {.struct_size = sizeof options, .alignment = alignment};
    return moor_alloc_with(pool, size, stream, &options, pointer);
}

static void count(const pre_block *block, ptrdiff_t bytes)
{
    pre_device *device = block->device;
    (void)moor_client_count(block->client, block->service == PRE_PINNED ? MOOR_PINNED : MOOR_DEVICE,
                            device->index, bytes);
    if (block->service != PRE_ORDERED)
        return;
    if (!device->ordered)
        device->ordered = true;
    size_t now = atomic_fetch_add(&device->ordered_bytes, (size_t)bytes) + (size_t)bytes;
    size_t peak = device->ordered_peak;
    while (peak < now && !atomic_compare_exchange_weak(&device->ordered_peak, &peak, now)) {
    }
}

moor_status pre_block_take(pre_block *block, moor_stream *stream, const void *caller)
{
    size_t unit = unit_of(block);
    size_t rounded = (block->size + unit - 1) & ~(unit - 1);
    void *pointer;
    if (rounded == 0)
        return MOOR_ERR_INVALID;
    block->client = pre_caller_client(pre_context, caller);
    moor_pool *pool = block->service == PRE_PINNED ? block->device->pinned : block->device->heap;
    moor_status status = allocate(pool, rounded, unit, stream, &pointer);
    if (status != MOOR_OK)
        return status;
    block->base = (uintptr_t)pointer;
    status = pre_block_label(block, rounded);
    if (status == MOOR_OK)
        count(block, (ptrdiff_t)block->size);
    else
        (void)moor_free(pre_context, pointer, stream);
    return status;
}

moor_status pre_block_free(const pre_block *block, moor_stream *stream)
{
    moor_status status = moor_free(pre_context, (void *)block->base, stream);
    if (status == MOOR_ERR_OVERRUN)
        pre_say("%s", moor_error_message());
    else if (status != MOOR_OK)
        return status;
    count(block, -(ptrdiff_t)block->size);
    return MOOR_OK;
}

bool pre_over_limit(moor_status status, const pre_device *device)
{
    moor_stats stats = MOOR_STATS_INIT;
    return status == MOOR_ERR_OUT_OF_MEMORY && moor_pool_stats(device->heap, &stats) == MOOR_OK &&
           stats.limit != 0;
}
