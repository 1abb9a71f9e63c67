/* The public calls that export and import. */
#include "context/context.h"

#include "base/args.h"
#include "share/dmabuf.h"
#include "share/export.h"
#include "share/fetch.h"
#include "share/post.h"

#include <string.h>

moor_status moor_export(moor_context *context, const void *pointer, moor_ticket *ticket)
{
    mr_ticket made;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(ticket);
    MR_TRY(mr_export_check(&context->allocator, (uintptr_t)pointer));
    MR_TRY(mr_broker_start(&context->broker, &context->allocator));
    MR_TRY(mr_export_mark(&context->allocator, (uintptr_t)pointer, &made));
    memcpy(made.broker, context->broker.name, sizeof made.broker);
    memcpy(ticket, &made, sizeof made);
    return MOOR_OK;
}

moor_status moor_export_to(moor_context *context, const void *pointer, int socket)
{
    MR_REQUIRE_CONTEXT(context);
    return mr_post_send(&context->allocator, (uintptr_t)pointer, socket,
                        context->imports.timeout_ms);
}

/* From `socket` if there is no ticket. */
static moor_status import(moor_context *context, const moor_ticket *ticket, int socket, int device,
                          void **pointer, size_t *size)
{
    mr_device *checked;
    mr_imported block;
    MR_TRY(mr_allocator_place(&context->allocator, MOOR_HOST, device, &checked));
    MR_TRY(ticket != NULL ? mr_fetch_block(&context->imports, ticket, checked, &block)
                          : mr_post_receive(&context->imports, socket, checked, &block));
    *pointer = block.pointer;
    if (size != NULL)
        *size = block.size;
    return MOOR_OK;
}

moor_status moor_import(moor_context *context, const moor_ticket *ticket, int device,
                        void **pointer, size_t *size)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(ticket);
    MR_REQUIRE(pointer);
    return import(context, ticket, -1, device, pointer, size);
}

moor_status moor_import_from(moor_context *context, int socket, int device, void **pointer,
                             size_t *size)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(pointer);
    return import(context, NULL, socket, device, pointer, size);
}

/* Whether a hold or a lease overlaps the import at `address`. Keys that are only cached go, since a
 * NIC would keep reaching the block after its exporter had it back. */
static bool registered(moor_context *context, uintptr_t address)
{
    moor_info range;
    bool found = false;
    if (mr_tracker_find(&context->allocator.tracker, address, 1, &range) == NULL ||
        (range.traits & MOOR_TRAIT_IMPORTED) == 0)
        return false;
    uintptr_t base = (uintptr_t)range.base;
    mr_mutex_lock(&context->holds_lock);
    for (const mr_hold *hold = NULL;
         !found && (hold = mr_holds_next(&context->holds, hold)) != NULL;)
        found = hold->held.base < base + range.size && base < hold->held.base + hold->held.size;
    mr_mutex_unlock(&context->holds_lock);
    return found || !mr_nic_list_deregister_range(&context->nic_list, base, range.size);
}

moor_status moor_unimport(moor_context *context, void *pointer)
{
    uintptr_t address = (uintptr_t)pointer;
    MR_REQUIRE(context);
    MR_SKIP_FORKED(&context->allocator);
    if (pointer == NULL)
        return MOOR_OK;
    return mr_imports_remove(&context->imports, address, registered(context, address));
}

moor_status moor_export_dmabuf(moor_context *context, const void *pointer, size_t length, int *fd,
                               uint64_t *offset)
{
    mr_page_file file;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(fd);
    MR_REQUIRE(offset);
    if (length == 0)
        return mr_fail(MOOR_ERR_INVALID, "a dma-buf needs a length");
    MR_TRY(mr_dmabuf_export(&context->allocator, (uintptr_t)pointer, length, &file));
    *fd = file.fd;
    *offset = file.offset;
    return MOOR_OK;
}
