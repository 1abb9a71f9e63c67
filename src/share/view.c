#include "share/view.h"

#include "base/kind.h"
#include "base/memfd.h"
#include "base/status.h"
#include "pin/caller.h"
#include "range/range.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool makes_sense(const mr_wire_layout *layout)
{
    if (layout->kind >= MR_KINDS || layout->span > MR_MAX_SIZE || layout->size == 0 ||
        layout->offset > layout->span || layout->size > layout->span - layout->offset)
        return false;
    if (layout->way == MR_WAY_FILE)
        return layout->kind == MOOR_PINNED || layout->kind == MOOR_HOST;
    return (layout->way == MR_WAY_PAGES || layout->way == MR_WAY_IPC) &&
           mr_kind_on_device((moor_kind)layout->kind);
}

moor_status mr_view_describe(mr_view *view, const mr_feed *feed)
{
    const mr_wire_layout *layout = &feed->description->reply.layout;
    const char *ours = view->allocator->backend->ops->name;
    if (!makes_sense(layout) || feed->description->reply.locked == 0)
        return mr_wire_malformed();
    /* Host memory is the same whatever the backend. */
    if (layout->way != MR_WAY_FILE && strcmp(layout->backend, ours) != 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "the block is of backend %s, and this context of %s",
                       layout->backend, ours);
    if (layout->way != MR_WAY_FILE && view->device == NULL)
        return mr_fail(MOOR_ERR_BAD_DEVICE, "the block is device memory, so it needs a device");
    view->layout = *layout;
    view->kind = view->device != NULL ? (moor_kind)layout->kind : MOOR_HOST;
    return MOOR_OK;
}

static moor_status map_page(mr_view *view, mr_page_file file, size_t size)
{
    if (size == 0 || size % view->device->props.granularity != 0 ||
        size > view->layout.span - view->run.size)
        return mr_wire_malformed();
    return mr_mirror_map(&view->run, file, size);
}

/* `done` counts the pages that the run has. Only a block's first and last page can be a
 * neighbour's too. */
static moor_status map_more(mr_view *view, mr_feed *feed, size_t *done)
{
    mr_parcel parcel;
    const mr_wire_reply *reply = &parcel.reply;
    if (*done >= view->layout.pages)
        return mr_wire_malformed();
    size_t wanted = view->layout.pages - *done;
    if (wanted > 1 && mr_mirror_has(&view->run, view->layout.span - 1))
        wanted--;
    MR_TRY(feed->next(feed, *done, wanted, &parcel));
    moor_status status = reply->count != 0 ? MOOR_OK : mr_wire_malformed();
    for (size_t i = 0; status == MOOR_OK && i < reply->count; i++, ++*done)
        status = map_page(view, (mr_page_file){parcel.fds[i], reply->pages[i].offset},
                          reply->pages[i].size);
    mr_parcel_empty(&parcel);
    return status;
}

static moor_status map_pages(mr_view *view, mr_feed *feed)
{
    size_t granularity = view->device->props.granularity;
    size_t span = view->layout.span;
    if (granularity == 0 || (span | view->layout.address) % granularity != 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "device %d cannot map the exporter's pages",
                       view->device->index);
    MR_TRY(mr_mirror_enter(view->mirrors, view->device, &view->layout, &view->run));
    view->start = view->run.start;
    for (size_t done = 0; view->run.size < span;) {
        if (feed->seeks && mr_mirror_share(&view->run, span - view->run.size))
            done++;
        else
            MR_TRY(map_more(view, feed, &done));
    }
    return MOOR_OK;
}

static moor_status map_file(mr_view *view, const mr_parcel *parcel)
{
    size_t span = view->layout.span;
    uint64_t offset = parcel->reply.pages[0].offset;
    if (parcel->fd_count != 1 || parcel->reply.pages[0].size != span)
        return mr_wire_malformed();
    size_t page = mr_memfd_page_if_holding(parcel->fds[0], offset, span);
    if (page == 0 || (offset | span) % page != 0)
        return mr_fail(MOOR_ERR_INVALID,
                       "the exporter's file does not hold the block's pages, or could shrink");
    void *start =
        mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_SHARED, parcel->fds[0], (off_t)offset);
    if (start == MAP_FAILED)
        return mr_fail(
            errno == ENOMEM || errno == EAGAIN ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_INVALID,
            "mapping %zu bytes of the exporter's file failed with errno %d", span, errno);
    view->start = (uintptr_t)start;
    return MOOR_OK;
}

static moor_status pin(mr_view *view)
{
    mr_claim claim = {.base = view->start,
                      .size = view->layout.span,
                      .taken = view->start,
                      .devices = (uint64_t)1 << view->device->index};
    MR_TRY(mr_device_open(view->device));
    MR_TRY(mr_cuts_init(&claim.cuts, view->allocator->backend, claim.size, 0, 0));
    moor_status status = mr_pins_take_callers(&view->allocator->pins, &claim);
    view->pinned = mr_min(claim.taken - claim.base, claim.size);
    return status;
}

static moor_status map_host(mr_view *view, mr_feed *feed)
{
    mr_parcel parcel;
    MR_TRY(feed->next(feed, 0, 1, &parcel));
    moor_status status = map_file(view, &parcel);
    mr_parcel_empty(&parcel);
    return status == MOOR_OK && view->kind == MOOR_PINNED ? pin(view) : status;
}

/* A child of fork can use a shared file's memory, so it is an importer too. */
static moor_status keep_lock(mr_view *view, mr_parcel *description)
{
    int fd = description->fds[--description->fd_count];
    moor_status status = mr_import_lock_keep(fd, view->layout.way == MR_WAY_FILE, &view->lock);
    (void)close(fd);
    return status;
}

moor_status mr_view_map(mr_view *view, mr_feed *feed)
{
    mr_backend *backend = view->allocator->backend;
    MR_TRY(keep_lock(view, feed->description));
    if (view->layout.way == MR_WAY_FILE)
        return map_host(view, feed);
    MR_TRY(mr_device_open(view->device));
    if (view->layout.way == MR_WAY_PAGES)
        return map_pages(view, feed);
    return backend->ops->ipc_open(backend, view->device->index, &feed->description->reply.handle,
                                  &view->start);
}

/* Whatever came to lie at a registered address would be copied to and from the old pages. So the
 * mapping stays if any of it is still pinned. */
static moor_status unmap_host(const mr_view *view)
{
    mr_pins *pins = &view->allocator->pins;
    mr_pin left;
    MR_TRY(mr_pins_abandon(pins, view->start, view->start + view->pinned));
    if (mr_pins_from(pins, view->start, MOOR_NO_DEVICE, &left) &&
        left.base < view->start + view->layout.span)
        return mr_fail(MOOR_ERR_BUSY, "the memory at %p is still registered, so it stays mapped",
                       (void *)left.base);
    (void)munmap((void *)view->start, view->layout.span);
    return MOOR_OK;
}

static moor_status unmap(mr_view *view)
{
    if (view->start == 0)
        return MOOR_OK;
    if (view->layout.way == MR_WAY_FILE)
        return unmap_host(view);
    if (view->layout.way == MR_WAY_PAGES)
        return mr_mirror_leave(&view->run, view->peers);
    mr_backend *backend = view->allocator->backend;
    return backend->ops->ipc_close(backend, view->device->index, view->start);
}

moor_status mr_view_unmap(mr_view *view)
{
    moor_status status = unmap(view);
    mr_import_lock_release(view->lock);
    return status;
}
