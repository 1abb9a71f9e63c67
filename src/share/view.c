#include "share/view.h"

#include "base/status.h"
#include "range/range.h"
#include "share/fetch.h"

#include <string.h>

moor_status mr_view_describe(mr_view *view)
{
    mr_wire_request request = {.head = MR_WIRE_HEAD, .ticket = view->ticket};
    const char *ours = view->device->backend->ops->name;
    mr_parcel parcel;
    MR_TRY(mr_wire_check(view->ticket.head, "the ticket"));
    MR_TRY(mr_fetch(&request, view->patience_ms, &parcel));
    const mr_wire_layout *layout = &parcel.reply.layout;
    if ((layout->way != MR_WAY_PAGES && layout->way != MR_WAY_IPC) || layout->span > MR_MAX_SIZE ||
        layout->size == 0 || layout->offset > layout->span ||
        layout->size > layout->span - layout->offset)
        return mr_fetch_malformed(&view->ticket);
    if (strcmp(layout->backend, ours) != 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "the block is of backend %s, and this context of %s",
                       layout->backend, ours);
    view->layout = *layout;
    view->handle = parcel.reply.handle;
    return MOOR_OK;
}

static moor_status map_page(mr_view *view, mr_page_file file, size_t size)
{
    mr_backend *backend = view->device->backend;
    int device = view->device->index;
    mr_page_handle page;
    if (size == 0 || size % view->device->facts.granularity != 0 ||
        size > view->layout.span - view->mapped)
        return mr_fetch_malformed(&view->ticket);
    MR_TRY(mr_vector_reserve(&view->page_sizes, 1));
    MR_TRY(backend->ops->page_import(backend, device, file, size, &page));
    moor_status status = backend->ops->map(backend, device, view->start + view->mapped, size, page);
    if (status == MOOR_OK) {
        mr_vector_insert(&view->page_sizes, view->page_sizes.count, (void *)size);
        view->mapped += size;
    }
    /* The mapping keeps the page. */
    return mr_first_failure(status, backend->ops->page_release(backend, device, page));
}

static moor_status map_more(mr_view *view, mr_wire_request *request)
{
    mr_parcel parcel;
    const mr_wire_reply *reply = &parcel.reply;
    request->first = (uint32_t)view->page_sizes.count;
    MR_TRY(mr_fetch(request, view->patience_ms, &parcel));
    moor_status status = reply->count != 0 ? MOOR_OK : mr_fetch_malformed(&view->ticket);
    for (size_t i = 0; status == MOOR_OK && i < reply->count; i++)
        status = map_page(view, (mr_page_file){parcel.fds[i], reply->pages[i].offset},
                          reply->pages[i].size);
    mr_parcel_empty(&parcel);
    return status;
}

static moor_status map_pages(mr_view *view)
{
    mr_wire_request request = {.head = MR_WIRE_HEAD, .ticket = view->ticket, .most = MR_WIRE_PAGES};
    mr_backend *backend = view->device->backend;
    int device = view->device->index;
    size_t granularity = view->device->facts.granularity;
    size_t span = view->layout.span;
    if (granularity == 0 || span % granularity != 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "device %d cannot map the exporter's pages", device);
    MR_TRY(backend->ops->reserve(backend, device, span, &view->start));
    while (view->mapped < span)
        MR_TRY(map_more(view, &request));
    return backend->ops->set_access(backend, device, view->start, span, (uint64_t)1 << device);
}

moor_status mr_view_map(mr_view *view)
{
    mr_backend *backend = view->device->backend;
    MR_TRY(mr_device_open(view->device));
    if (view->layout.way == MR_WAY_PAGES)
        return map_pages(view);
    return backend->ops->ipc_open(backend, view->device->index, &view->handle, &view->start);
}

moor_status mr_view_unmap(mr_view *view)
{
    mr_backend *backend = view->device->backend;
    int device = view->device->index;
    moor_status status = MOOR_OK;
    if (view->start == 0)
        return MOOR_OK;
    if (view->layout.way == MR_WAY_IPC)
        return backend->ops->ipc_close(backend, device, view->start);
    uintptr_t at = view->start;
    for (size_t i = 0; i < view->page_sizes.count; i++) {
        size_t size = (size_t)view->page_sizes.items[i];
        status = mr_first_failure(status, backend->ops->unmap(backend, device, at, size));
        at += size;
    }
    mr_vector_destroy(&view->page_sizes);
    MR_TRY(status);
    return backend->ops->unreserve(backend, device, view->start, view->layout.span);
}
