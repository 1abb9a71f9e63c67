#include "share/export.h"

#include "base/kind.h"
#include "base/memfd.h"
#include "base/status.h"
#include "base/system.h"
#include "heap/locked_block.h"
#include "heap/pending.h"
#include "residency/sleep.h"

#include <stdio.h>
#include <unistd.h>

/* Packs as many as it has descriptors for; the importer asks again for the rest. */
static moor_status pack_pages(const mr_locked_block *block, size_t first, size_t most,
                              mr_parcel *parcel)
{
    mr_backend *backend = block->allocator->backend;
    mr_extent *const *extents = block->extents;
    uintptr_t base = (uintptr_t)block->info.base;
    mr_wire_reply *reply = &parcel->reply;
    reply->layout.way = MR_WAY_PAGES;
    reply->layout.span = mr_extent_end(extents[block->extent_count - 1]) - extents[0]->start;
    reply->layout.offset = base - extents[0]->start;
    reply->layout.pages = block->extent_count;
    reply->layout.address = extents[0]->start;
    reply->layout.space = *block->export_id;
    for (size_t i = first; i < block->extent_count && reply->count < mr_min(most, MR_WIRE_PAGES);
         i++) {
        mr_page_file file;
        moor_status status =
            backend->ops->page_export(backend, block->info.device, extents[i]->page->handle, &file);
        if (status != MOOR_OK)
            return reply->count != 0 ? MOOR_OK : status;
        reply->pages[reply->count].size = extents[i]->size;
        reply->pages[reply->count++].offset = file.offset;
        parcel->fds[parcel->fd_count++] = file.fd;
    }
    return MOOR_OK;
}

static moor_status pack_allocation(const mr_locked_block *block, mr_wire_reply *reply)
{
    mr_backend *backend = block->allocator->backend;
    mr_backing backing = *block->backing;
    reply->layout.way = MR_WAY_IPC;
    reply->layout.span = backing.size;
    reply->layout.offset = (uintptr_t)block->info.base - backing.address;
    return backend->ops->ipc_export(backend, block->info.device, backing.address, &reply->handle);
}

/* Names only the host pages that the block touches, so that an importer maps and pins no more. */
static moor_status pack_file(const mr_locked_block *block, bool wanted, mr_parcel *parcel)
{
    mr_wire_reply *reply = &parcel->reply;
    mr_backing backing = *block->backing;
    size_t page = backing.pinned != NULL ? block->source->plan.page : mr_system_page();
    size_t start = (uintptr_t)block->info.base - backing.address;
    size_t low = mr_align_down(start, page);
    reply->layout.way = MR_WAY_FILE;
    reply->layout.span = mr_align_up(start + block->info.rounded, page) - low;
    reply->layout.offset = start - low;
    if (!wanted)
        return MOOR_OK;
    MR_TRY(mr_memfd_copy(backing.file, &parcel->fds[0]));
    reply->pages[0].size = reply->layout.span;
    reply->pages[0].offset = low;
    parcel->fd_count = reply->count = 1;
    return MOOR_OK;
}

static moor_status refuse(const mr_locked_block *block)
{
    if (block->source->type == MR_SOURCE_FUNCTIONS || block->source->type == MR_SOURCE_RANGE)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "a pool on your own source or range cannot export its blocks");
    return mr_fail(MOOR_ERR_UNSUPPORTED, "%s memory cannot be exported%s",
                   mr_kind_name(mr_heap_kind(block->heap)),
                   block->source->type != MR_SOURCE_BACKEND
                       ? ", unless its pool has MOOR_POOL_SHAREABLE"
                       : "");
}

static moor_status pack(const mr_locked_block *block, size_t first, size_t most, mr_parcel *parcel)
{
    mr_wire_layout *layout = &parcel->reply.layout;
    if (!mr_source_exports(block->source))
        return refuse(block);
    (void)snprintf(layout->backend, sizeof layout->backend, "%s",
                   block->allocator->backend->ops->name);
    layout->kind = block->info.kind;
    layout->size = block->info.size;
    if (block->source->in_files)
        return pack_file(block, first == 0 && most != 0, parcel);
    return mr_heap_maps_pages(block->heap) ? pack_pages(block, first, most, parcel)
                                           : pack_allocation(block, &parcel->reply);
}

/* Once for each space of pages, since the driver takes up to a millisecond. */
static moor_status try_export(const mr_locked_block *block, mr_parcel *trial)
{
    uint64_t *id = block->export_id;
    uint64_t random[2];
    if (id == NULL)
        return block->secret[0] != 0 ? MOOR_OK : pack(block, 0, 1, trial);
    if (*id == 0) {
        MR_TRY(pack(block, 0, 1, trial));
        MR_TRY(mr_wire_random(random));
        *id = random[0];
    }
    return MOOR_OK;
}

moor_status mr_export_check(mr_allocator *allocator, uintptr_t address)
{
    mr_locked_block block = {0};
    mr_parcel trial = {0};
    MR_TRY(mr_region_refuse_spill(mr_tracker_region_at(&allocator->tracker, address, 0), address));
    MR_TRY(mr_block_lock(allocator, address, MR_MAX_DEPTH, &block));
    moor_status status = try_export(&block, &trial);
    mr_block_unlock(&block);
    mr_parcel_empty(&trial);
    MR_TRY(status);
    return mr_import_locks_open(&allocator->tracker.import_locks);
}

/* Replaces `secret` if the block has one already. */
static moor_status mark(mr_block_table *table, mr_block *block, bool dmabuf, uint64_t secret[2])
{
    mr_extra *extra = mr_block_table_extra(table, block);
    if (extra == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    if (!mr_extra_exported(extra)) {
        /* Its free will keep the extra record, and must need no memory. */
        MR_TRY(mr_extra_reserve(extra, MR_POINTS_OF_A_FREE));
        extra->secret[0] = secret[0];
        extra->secret[1] = secret[1];
        table->exported++;
    }
    extra->dmabuf |= dmabuf;
    secret[0] = extra->secret[0];
    secret[1] = extra->secret[1];
    return MOOR_OK;
}

static moor_status mark_at(mr_allocator *allocator, uintptr_t address, bool dmabuf,
                           mr_ticket *ticket)
{
    mr_locked_block block;
    mr_block_table *table;
    *ticket = (mr_ticket){.head = MR_WIRE_HEAD, .process = (uint32_t)getpid()};
    MR_TRY(mr_wire_random(ticket->secret));
    MR_TRY(mr_block_lock(allocator, address, MR_MAX_DEPTH, &block));
    ticket->base = (uintptr_t)block.info.base;
    ticket->depth = (uint32_t)block.info.depth;
    mr_block *live = mr_region_lock_block(block.region, &block.info, &table);
    moor_status status =
        live != NULL ? mark(table, live, dmabuf, ticket->secret) : mr_tracker_unknown(address);
    if (live != NULL)
        mr_spin_unlock(&table->lock);
    mr_block_unlock(&block);
    return status;
}

moor_status mr_export_mark(mr_allocator *allocator, uintptr_t address, mr_ticket *ticket)
{
    return mark_at(allocator, address, false, ticket);
}

moor_status mr_export_mark_dmabuf(mr_allocator *allocator, uintptr_t address)
{
    mr_ticket unused;
    return mark_at(allocator, address, true, &unused);
}

/* Without the secret, a client learns nothing about what is at an address. */
static moor_status no_such_block(void)
{
    return mr_fail(MOOR_ERR_UNKNOWN_POINTER, "the block has been freed");
}

static moor_status take_lock(const mr_locked_block *block, int *fd)
{
    mr_block_table *table;
    const mr_block *live = mr_region_lock_block(block->region, &block->info, &table);
    if (live == NULL)
        return no_such_block();
    MR_STORE(((mr_extra *)live->link)->import_byte, block->info.sequence);
    mr_spin_unlock(&table->lock);
    return mr_import_lock_take(&block->allocator->tracker.import_locks, block->info.sequence, fd);
}

/* The lock comes first, since pages take as many descriptors as there are. */
static moor_status pack_locked(const mr_locked_block *block, const mr_wire_request *request,
                               mr_parcel *parcel)
{
    int lock = -1;
    MR_TRY(take_lock(block, &lock));
    moor_status status = pack(block, request->first, request->most, parcel);
    parcel->fds[parcel->fd_count++] = lock;
    parcel->reply.locked = 1;
    return status;
}

moor_status mr_export_answer(mr_allocator *allocator, const mr_wire_request *request, bool locked,
                             mr_parcel *parcel)
{
    const mr_ticket *ticket = &request->ticket;
    mr_locked_block block = {0};
    MR_TRY(mr_wire_check(ticket->head, "the ticket"));
    if (ticket->depth >= MR_MAX_DEPTH)
        return no_such_block();
    moor_status entered = mr_block_lock(allocator, ticket->base, ticket->depth + 1, &block);
    /* In one step, so that the time taken tells nothing either. */
    uint64_t wrong = (block.secret[0] ^ ticket->secret[0]) | (block.secret[1] ^ ticket->secret[1]);
    moor_status status = wrong == 0 && block.secret[0] != 0 ? entered : no_such_block();
    if (status == MOOR_OK)
        status = locked ? pack_locked(&block, request, parcel)
                        : pack(&block, request->first, request->most, parcel);
    if (entered == MOOR_OK)
        mr_block_unlock(&block);
    return status;
}
