#include "share/mirror.h"

#include "base/meta.h"
#include "base/status.h"
#include "memory/mapping.h"

#include <fcntl.h>
#include <unistd.h>

/* A mirror begins and ends on multiples of this in the exporter's addresses. */
#define UNIT ((size_t)1 << 32)

typedef struct mr_mirror {
    mr_mirrors *mirrors;
    mr_device *device;
    int owner; /* the device on which the pages lie, once a run has been granted */
    uint64_t space;
    uintptr_t origin; /* the exporter's address for `start` */
    uintptr_t start;
    size_t size;
    size_t runs;
    bool stuck; /* a page could not be unmapped, so it takes no further run and stays reserved */
    mr_range_map pages;
    struct mr_mirror *next;
} mirror;

typedef struct mr_mirror_page {
    uintptr_t start;
    size_t size;
    size_t runs;
    uint32_t grants[]; /* by device: the runs that were granted to it */
} page;

void mr_mirrors_before_fork(mr_mirrors *mirrors)
{
    mr_mutex_lock(&mirrors->keeping);
}

void mr_mirrors_after_fork(mr_mirrors *mirrors, bool in_child)
{
    if (in_child && mirrors->kept != NULL) {
        (void)close(mirrors->kept_fd);
        mirrors->kept = NULL;
    }
    mr_mutex_unlock(&mirrors->keeping);
}

/* Every static function needs the lock. */

static moor_status open_mirror(mirror wanted, mirror **opened)
{
    mirror *fresh = mr_meta_alloc(sizeof *fresh);
    if (fresh == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    moor_status status = mr_driver_reserve(wanted.device, wanted.size, &wanted.start);
    if (status != MOOR_OK) {
        mr_meta_free(fresh);
        return status;
    }
    *fresh = wanted;
    fresh->next = wanted.mirrors->list;
    wanted.mirrors->list = *opened = fresh;
    return MOOR_OK;
}

static moor_status close_mirror(mirror *old)
{
    mirror **link = &old->mirrors->list;
    while (*link != old)
        link = &(*link)->next;
    *link = old->next;
    moor_status status =
        old->stuck ? MOOR_OK : mr_driver_unreserve(old->device, old->start, old->size);
    mr_range_map_destroy(&old->pages);
    mr_meta_free(old);
    return status;
}

static bool serves(const mirror *some, const mirror *wanted)
{
    return some->space == wanted->space && some->device == wanted->device && !some->stuck &&
           some->origin == wanted->origin && some->size >= wanted->size;
}

moor_status mr_mirror_enter(mr_mirrors *mirrors, mr_device *device, const mr_wire_layout *layout,
                            mr_mirror_run *run)
{
    size_t offset = layout->address % UNIT;
    mirror wanted = {.mirrors = mirrors,
                     .device = device,
                     .space = layout->space,
                     .origin = layout->address - offset,
                     .size = mr_align_up(offset + layout->span, UNIT)};
    mr_mutex_lock(&mirrors->lock);
    mirror *found = mirrors->list;
    while (found != NULL && !serves(found, &wanted))
        found = found->next;
    moor_status status = found != NULL ? MOOR_OK : open_mirror(wanted, &found);
    if (status == MOOR_OK) {
        found->runs++;
        *run = (mr_mirror_run){found, found->start + offset, 0};
    }
    mr_mutex_unlock(&mirrors->lock);
    return status;
}

/* The last page that overlaps the range, or NULL. */
static page *page_in(const mirror *some, uintptr_t start, size_t size)
{
    page *found = mr_range_map_floor(&some->pages, start + size - 1);
    return found != NULL && found->start + found->size > start ? found : NULL;
}

static void lengthen(mr_mirror_run *run, page *next)
{
    next->runs++;
    run->size += next->size;
}

bool mr_mirror_share(mr_mirror_run *run, size_t most)
{
    uintptr_t end = run->start + run->size;
    mr_mutex_lock(&run->mirror->mirrors->lock);
    page *next = page_in(run->mirror, end, 1);
    bool usable = next != NULL && next->start == end && next->size <= most;
    if (usable)
        lengthen(run, next);
    mr_mutex_unlock(&run->mirror->mirrors->lock);
    return usable;
}

bool mr_mirror_has(const mr_mirror_run *run, size_t offset)
{
    mr_mutex_lock(&run->mirror->mirrors->lock);
    bool mapped = page_in(run->mirror, run->start + offset, 1) != NULL;
    mr_mutex_unlock(&run->mirror->mirrors->lock);
    return mapped;
}

static moor_status drop_page(mirror *some, page *old, bool mapped)
{
    mr_mirrors *mirrors = some->mirrors;
    mr_mutex_lock(&mirrors->keeping);
    if (mirrors->kept == old) {
        (void)close(mirrors->kept_fd);
        mirrors->kept = NULL;
    }
    mr_mutex_unlock(&mirrors->keeping);
    moor_status status = mapped ? mr_driver_unmap(some->device, old->start, old->size) : MOOR_OK;
    some->stuck |= status != MOOR_OK;
    mr_range_map_remove(&some->pages, old->start);
    mr_meta_free(old);
    return status;
}

static moor_status import_page(mr_device *device, mr_page_file file, const page *fresh,
                               bool *mapped)
{
    mr_backend *backend = device->backend;
    mr_page_handle handle;
    MR_TRY(backend->ops->page_import(backend, device->index, file, fresh->size, &handle));
    moor_status status = mr_driver_map(device, fresh->start, fresh->size, handle);
    *mapped = status == MOOR_OK;
    /* The mapping keeps the page. */
    MR_TRY(mr_first_failure(status, mr_driver_page_release(device, handle)));
    return mr_driver_set_access(device, fresh->start, fresh->size, (uint64_t)1 << device->index);
}

static moor_status add_page(mirror *some, mr_page_file file, uintptr_t start, size_t size,
                            page **added)
{
    mr_backend *backend = some->device->backend;
    mr_mirrors *mirrors = some->mirrors;
    bool mapped = false;
    page *fresh = mr_meta_alloc(sizeof *fresh + (size_t)backend->device_count * sizeof(uint32_t));
    if (fresh == NULL || mr_range_map_insert(&some->pages, start, fresh) != MOOR_OK) {
        mr_meta_free(fresh);
        return MOOR_ERR_OUT_OF_MEMORY;
    }
    fresh->start = start;
    fresh->size = size;
    moor_status status = import_page(some->device, file, fresh, &mapped);
    if (status != MOOR_OK)
        return mr_first_failure(status, drop_page(some, fresh, mapped));
    mr_mutex_lock(&mirrors->keeping);
    if (backend->first_export_is_slow && mirrors->kept == NULL &&
        (mirrors->kept_fd = fcntl(file.fd, F_DUPFD_CLOEXEC, 0)) >= 0)
        mirrors->kept = fresh;
    mr_mutex_unlock(&mirrors->keeping);
    *added = fresh;
    return MOOR_OK;
}

moor_status mr_mirror_map(mr_mirror_run *run, mr_page_file file, size_t size)
{
    uintptr_t end = run->start + run->size;
    moor_status status = MOOR_OK;
    mr_mutex_lock(&run->mirror->mirrors->lock);
    page *next = page_in(run->mirror, end, size);
    if (next == NULL)
        status = add_page(run->mirror, file, end, size, &next);
    else if (next->start != end || next->size != size)
        status = mr_wire_malformed();
    if (status == MOOR_OK)
        lengthen(run, next);
    mr_mutex_unlock(&run->mirror->mirrors->lock);
    return status;
}

/* The run's page after `last`, or with NULL its first. */
static page *next_of(const mr_mirror_run *run, const page *last)
{
    uintptr_t at = last != NULL ? last->start + last->size : run->start;
    return at < run->start + run->size ? page_in(run->mirror, at, 1) : NULL;
}

static void count_grants(page *some, uint64_t devices, bool allow)
{
    for (; devices != 0; devices &= devices - 1)
        some->grants[mr_lowest_bit(devices)] += allow ? 1 : UINT32_MAX;
}

/* Counts a grant or its end, and gives the page the access that its counts then ask for. */
static moor_status change_page(const mirror *home, page *some, uint64_t devices, bool allow)
{
    mr_device *device = home->device;
    uint64_t needed = (uint64_t)1 << device->index;
    count_grants(some, devices, allow);
    for (int peer = 0; peer < device->backend->device_count; peer++)
        needed |= (uint64_t)(some->grants[peer] != 0) << peer;
    if (allow)
        return mr_driver_set_access(device, some->start, some->size, needed);
    /* No driver takes a page from its own device. */
    devices &= ~needed & ~((uint64_t)1 << home->owner);
    return devices != 0 ? mr_driver_clear_access(device, some->start, some->size, devices)
                        : MOOR_OK;
}

moor_status mr_mirror_change_access(const mr_mirror_run *run, int owner, uint64_t devices,
                                    bool allow)
{
    moor_status status = MOOR_OK;
    page *last = NULL;
    mr_mutex_lock(&run->mirror->mirrors->lock);
    run->mirror->owner = owner;
    while (status == MOOR_OK && (last = next_of(run, last)) != NULL)
        status = change_page(run->mirror, last, devices, allow);
    for (page *each = NULL; status != MOOR_OK && each != last;) {
        each = next_of(run, each);
        (void)change_page(run->mirror, each, devices, !allow);
    }
    mr_mutex_unlock(&run->mirror->mirrors->lock);
    return status;
}

moor_status mr_mirror_leave(const mr_mirror_run *run, uint64_t peers)
{
    mirror *left = run->mirror;
    mr_mirrors *mirrors = left->mirrors;
    moor_status status = MOOR_OK;
    mr_mutex_lock(&mirrors->lock);
    for (page *each = next_of(run, NULL), *next; each != NULL; each = next) {
        next = next_of(run, each);
        if (--each->runs == 0)
            status = mr_first_failure(status, drop_page(left, each, true));
        else
            status = mr_first_failure(status, change_page(left, each, peers, false));
    }
    if (--left->runs == 0)
        status = mr_first_failure(status, close_mirror(left));
    mr_mutex_unlock(&mirrors->lock);
    return status;
}
