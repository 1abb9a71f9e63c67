#include "preload/core/blocks.h"

#include "preload/core/cache.h"
#include "preload/core/callers.h"
#include "preload/core/map.h"
#include "preload/core/zeros.h"

#include <moorage/host.h>
#include <moorage/tracker.h>

#include <string.h>

/* The driver counts its own ids up from the bottom. */
#define OUR_IDS ((uint64_t)2 << 62)
#define MAPPED_IDS ((uint64_t)3 << 62)

static pre_map blocks = {.record_size = sizeof(pre_block)};

/* A failed lookup costs a tenth of a small copy. So copies first consult this hash of the stretches
 * of addresses in which there has been a block. */
#define STRETCH_SHIFT 21
#define STRETCHES ((size_t)1 << 20)
static atomic_bool stretches[STRETCHES];

static bool ever_served(uintptr_t address)
{
    return stretches[(address >> STRETCH_SHIFT) % STRETCHES];
}

static void note_served(uintptr_t base, size_t size)
{
    for (uintptr_t at = base >> STRETCH_SHIFT; at <= (base + size - 1) >> STRETCH_SHIFT; at++) {
        if (!stretches[at % STRETCHES])
            stretches[at % STRETCHES] = true;
    }
}

/* ---- Finding ---- */

static int stop_at_holder(void *user, const moor_page *page)
{
    uintptr_t *address = user;
    if (*address - (uintptr_t)page->base < page->size)
        *address = 0;
    return *address == 0;
}

/* Only a free tells a pool's unused address from a foreign one, and at an odd address it can free
 * nothing. The pool may still be one over memory that the program got from the driver. And in a
 * shared heap, PyTorch rightly uses the memory of a graph where it has no live block. */
static bool is_vacant(moor_context *context, uintptr_t address)
{
    if (!ever_served(address) ||
        moor_free(context, (void *)(address | 1), MOOR_STREAM_IDLE) != MOOR_ERR_DOUBLE_FREE)
        return false;
    for (int index = 0; address != 0 && index < pre_device_count; index++) {
        pre_device *device = &pre_devices[index];
        /* The driver may have given out the addresses of a segment that a reset took. */
        bool live = device->state == PRE_OPEN || (device->state == PRE_RETIRED && device->paged);
        if (live && !pre_device_shared(device))
            (void)moor_pool_walk_pages(device->heap, stop_at_holder, &address);
        moor_pool *pinned = device->pinned;
        if (pre_device_has_heap(device) && pinned != NULL)
            (void)moor_pool_walk_pages(pinned, stop_at_holder, &address);
    }
    return address == 0;
}

static bool is_mapped(const moor_info *info)
{
    return info->pool != NULL && info->kind == MOOR_DEVICE &&
           (info->traits & MOOR_TRAIT_REMAPPABLE) != 0;
}

pre_owner pre_block_find(uintptr_t address, pre_block *block)
{
    moor_context *context = pre_context;
    moor_info info;
    info.struct_size = sizeof info;
    if (context == NULL)
        return PRE_DRIVERS;
    if (pre_map_get(&blocks, address, block))
        return PRE_OURS;
    if (moor_lookup(context, (void *)address, 0, &info) != MOOR_OK)
        return is_vacant(context, address) ? PRE_VACANT : PRE_DRIVERS;
    /* The program may have made a pool inside its allocation. */
    while (info.depth != 0) {
        if (moor_lookup_parent(context, &info, &info) != MOOR_OK)
            return PRE_DRIVERS;
    }
    if (pre_map_get(&blocks, (uintptr_t)info.base, block))
        return info.offset < block->size ? PRE_OURS : PRE_VACANT;
    if (info.kind == MOOR_DEVICE && info.device < pre_device_count &&
        pre_zeros_holds(&pre_devices[info.device], (uintptr_t)info.base))
        return PRE_VACANT;
    if (!is_mapped(&info))
        return PRE_DRIVERS;
    *block = (pre_block){.base = (uintptr_t)info.base,
                         .size = info.size,
                         .id = MAPPED_IDS | info.sequence,
                         .service = PRE_PLAIN,
                         .device = &pre_devices[info.device]};
    return PRE_MAPPED;
}

bool pre_block_overrun(uintptr_t address, size_t size)
{
    pre_block block;
    if (size == 0 || !ever_served(address))
        return false;
    pre_owner owner = pre_block_find(address, &block);
    return owner == PRE_VACANT || (owner == PRE_OURS && size > block.base + block.size - address);
}

/* ---- Making and freeing ---- */

bool pre_block_enter(pre_block *block)
{
    block->id = OUR_IDS | pre_count(block->service);
    note_served(block->base, block->size);
    return pre_map_put(&blocks, block->base, block);
}

void pre_block_update(const pre_block *block)
{
    (void)pre_map_put(&blocks, block->base, block);
}

void pre_block_forget(const pre_block *block)
{
    (void)pre_map_take(&blocks, block->base, &(pre_block){0});
}

static moor_status allocate_once(const pre_block *block, const moor_alloc_options *options,
                                 moor_stream *stream, void **pointer)
{
    pre_device *device = block->device;
    moor_pool *pool = block->service == PRE_PINNED ? device->pinned : device->heap;
    size_t size = block->rounded;
    if (block->service == PRE_PLAIN)
        pre_zeros_begin(device);
    moor_status status = options != NULL ? moor_alloc_with(pool, size, stream, options, pointer)
                                         : moor_alloc(pool, size, stream, pointer);
    if (block->service == PRE_PLAIN)
        pre_zeros_end(device, status == MOOR_OK);
    return status;
}

/* Most blocks come out aligned by themselves, and only a plain call has a fast path. */
static moor_status allocate(const pre_block *block, moor_stream *stream, void **pointer)
{
    size_t unit = block->unit;
    if (unit == pre_served_vendor->least_unit) {
        moor_status status = allocate_once(block, NULL, stream, pointer);
        if (status != MOOR_OK || ((uintptr_t)*pointer & (unit - 1)) == 0)
            return status;
        (void)moor_free(pre_context, *pointer, stream);
    }
    moor_alloc_options options = {.struct_size = sizeof options, .alignment = unit};
    return allocate_once(block, &options, stream, pointer);
}

/* The driver's pinned memory has one address for the host and the device, and a copy may span all
 * of it. */
static bool pinned_as_by_driver(void *pointer, size_t size, int device)
{
    void *alias = NULL;
    moor_piece piece;
    size_t pieces = 0;
    return moor_host_device_pointer(pre_context, pointer, size, device, &alias) == MOOR_OK &&
           alias == pointer &&
           moor_host_pieces(pre_context, pointer, size, &piece, 1, &pieces) == MOOR_OK &&
           pieces == 1;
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

/* Held across each allocation and free of pinned memory. */
static pthread_mutex_t pinned_lock = PTHREAD_MUTEX_INITIALIZER;

static moor_status give_to_pool(const pre_block *block, uintptr_t base, moor_stream *stream)
{
    if (block->service != PRE_PINNED)
        return pre_pool_free(base, stream);
    (void)pthread_mutex_lock(&pinned_lock);
    moor_status status = pre_pool_free(base, stream);
    (void)pthread_mutex_unlock(&pinned_lock);
    return status;
}

/* A block lies in one registration. So unless another is freed meanwhile, one for which the pool
 * has grown is wholly new, and the kernel has zeroed it. */
static moor_status allocate_pinned(const pre_block *block, void **pointer)
{
    moor_pool *pool = block->device->pinned;
    (void)pthread_mutex_lock(&pinned_lock);
    size_t before = pre_stats(pool).reserved;
    moor_status status = allocate(block, MOOR_STREAM_IDLE, pointer);
    bool grown = pre_stats(pool).reserved > before;
    (void)pthread_mutex_unlock(&pinned_lock);
    if (status != MOOR_OK)
        return status;
    if (!pinned_as_by_driver(*pointer, block->rounded, block->device->index)) {
        (void)give_to_pool(block, (uintptr_t)*pointer, MOOR_STREAM_IDLE);
        return MOOR_ERR_UNSUPPORTED;
    }
    if (!grown || block->device->checked)
        memset(*pointer, 0, block->size);
    return MOOR_OK;
}

static moor_status allocate_on_device(const pre_block *block, moor_stream *stream, void **pointer)
{
    moor_status status = allocate(block, stream, pointer);
    if (status == MOOR_ERR_OUT_OF_MEMORY && pre_zeros_flush(block->device))
        status = allocate(block, stream, pointer);
    if (status == MOOR_OK && block->service == PRE_PLAIN &&
        !pre_zeros_ensure(block->device, (pre_range){(uintptr_t)*pointer, block->rounded}))
        return MOOR_ERR_BUSY;
    return status;
}

static moor_status take(pre_block *block, moor_stream *stream, const void *caller)
{
    void *pointer;
    block->unit = pre_served_vendor->unit_of(block);
    block->rounded = (block->size + block->unit - 1) & ~(block->unit - 1);
    if (block->rounded == 0)
        return MOOR_ERR_INVALID;
    block->client = pre_caller_client(pre_context, caller);
    moor_status status = block->service == PRE_PINNED ? allocate_pinned(block, &pointer)
                                                      : allocate_on_device(block, stream, &pointer);
    if (status != MOOR_OK)
        return status;
    block->base = (uintptr_t)pointer;
    if (!pre_block_enter(block)) {
        (void)give_to_pool(block, block->base, stream);
        return MOOR_ERR_UNSUPPORTED;
    }
    count(block, (ptrdiff_t)block->size);
    return MOOR_OK;
}

pre_outcome pre_block_take(pre_block *block, moor_stream *stream, const void *caller)
{
    pre_caller_now = caller;
    moor_status status = take(block, stream, caller);
    pre_caller_now = NULL;
    if (status == MOOR_OK)
        return (pre_outcome){.result = PRE_SUCCESS};
    if (status == MOOR_ERR_OUT_OF_MEMORY && block->service != PRE_PINNED &&
        block->device->limited) {
        pre_out_of_memory();
        return (pre_outcome){.result = PRE_OUT_OF_MEMORY};
    }
    return PRE_LEFT(status == MOOR_ERR_BUSY ? "the device was too busy to zero it" : pre_no_room);
}

/* Another thread may have the address as soon as it is freed, so the record goes first. Of two
 * frees at once, only one gets that. */
moor_status pre_block_free(const pre_block *block, moor_stream *stream)
{
    pre_block taken;
    if (!pre_map_take(&blocks, block->base, &taken))
        return MOOR_ERR_DOUBLE_FREE;
    moor_status status = MOOR_OK;
    if (taken.service == PRE_PLAIN && stream == MOOR_STREAM_IDLE) {
        pre_zeros_free(taken.device, (pre_range){taken.base, taken.rounded});
    } else {
        if (taken.service == PRE_PLAIN)
            pre_zeros_waive(taken.device);
        status = give_to_pool(&taken, taken.base, stream);
    }
    if (status == MOOR_OK)
        count(&taken, -(ptrdiff_t)taken.size);
    else
        pre_block_update(&taken);
    return status;
}

bool pre_block_free_unused(const pre_block *block)
{
    if (pre_block_free(block, MOOR_STREAM_IDLE) != MOOR_OK)
        return false;
    if (block->service != PRE_PINNED)
        pre_cache_bound(block->device);
    return true;
}
