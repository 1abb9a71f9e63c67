/* Addresses, pages, mappings and allocations, with the driver's rules for them. */
#include "base/bytes.h"
#include "sim/region.h"

#include <stdlib.h>
#include <sys/mman.h>

#define MIN_ALLOCATION ((size_t)256)

/* ---- Addresses ----
 * They are dealt in powers of two, and a returned range is the next of its size to go out. A
 * driver reuses addresses as eagerly, and it means that they never run out. */

static unsigned size_class(size_t size)
{
    return mr_highest_bit(mr_max(size, MIN_ALLOCATION) - 1) + 1;
}

moor_status mr_sim_take_addresses(mr_sim *sim, size_t size, uintptr_t *address)
{
    if (size <= MR_SIM_ADDRESS_HIGH - MR_SIM_ADDRESS_LOW) {
        mr_sim_list *spare = &sim->spare_addresses[size_class(size)];
        if (spare->count > 0) {
            *address = (uintptr_t)spare->items[--spare->count];
            return MOOR_OK;
        }
        size_t span = (size_t)1 << size_class(size);
        uintptr_t start = mr_align_up(sim->fresh_address, mr_min(span, MR_SIM_GRANULARITY));
        for (const mr_span *chosen;
             (chosen = mr_span_first(sim->reservations, start, start + span)) != NULL;)
            start = chosen->end;
        if (span <= MR_SIM_ADDRESS_HIGH - start) {
            sim->fresh_address = start + span;
            *address = start;
            return MOOR_OK;
        }
    }
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "sim: no address range of %s is left", MR_BYTES(size));
}

void mr_sim_return_addresses(mr_sim *sim, uintptr_t address, size_t size)
{
    (void)mr_sim_list_push(sim, &sim->spare_addresses[size_class(size)], (void *)address);
}

/* ---- Physical memory and regions ---- */

static size_t *bytes_of_pages(mr_sim *sim, int device, bool in_ram)
{
    return in_ram ? &sim->counters.ram_pages : &sim->counters.physical[device];
}

static moor_status new_page(mr_sim *sim, int device, size_t size, bool in_ram, mr_sim_page **page)
{
    const size_t *physical = &sim->counters.physical[device];
    if (!in_ram && size > sim->options.capacity - *physical)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "sim: device %d has %s free of %s, not %s", device,
                       MR_BYTES(sim->options.capacity - *physical), MR_BYTES(sim->options.capacity),
                       MR_BYTES(size));
    *page = mr_sim_new(sim, sizeof **page);
    if (*page == NULL)
        return mr_sim_no_memory();
    **page = (mr_sim_page){.device = device, .size = size, .in_ram = in_ram, .refs = 1};
    *bytes_of_pages(sim, device, in_ram) += size;
    sim->counters.peak_physical[device] = mr_max(sim->counters.peak_physical[device], *physical);
    return MOOR_OK;
}

static void drop_page(mr_sim *sim, void *object)
{
    mr_sim_page *page = object;
    if (--page->refs > 0)
        return;
    *bytes_of_pages(sim, page->device, page->in_ram) -= page->size;
    mr_sim_page_free(sim, page);
}

static size_t *host_bytes(mr_sim *sim, moor_kind kind)
{
    return kind == MOOR_MANAGED ? &sim->counters.managed : &sim->counters.pinned;
}

static void add_region(mr_sim *sim, mr_sim_region *region, uintptr_t address, size_t size)
{
    region->span.start = address;
    region->span.end = address + size;
    mr_span_insert(&sim->regions, &region->span);
    if (region->is_mapping)
        sim->counters.mappings++;
    else
        sim->allocation_count++;
}

static void drop_region(mr_sim *sim, mr_sim_region *region)
{
    uintptr_t address = region->span.start;
    size_t size = region->span.end - address;
    mr_span_remove(&sim->regions, &region->span);
    if (region->is_mapping)
        sim->counters.mappings--;
    else
        sim->allocation_count--;
    if (region->page != NULL) {
        drop_page(sim, region->page);
    } else {
        mr_sim_drop_aliases(sim, region);
        mr_sim_shadow_forget(sim, &sim->host, address, address + size);
        *host_bytes(sim, region->kind) -= size;
        (void)munmap((void *)address, size);
    }
    mr_sim_clock_free(&region->users);
    free(region);
}

/* Work that merely happens to have run does not excuse the call: the host must have seen it end. */
void mr_sim_expect_unused(mr_sim *sim, const mr_sim_region *region, const char *call)
{
    const mr_sim_point *user = mr_sim_clock_lacks(NULL, &region->users);
    if (user != NULL)
        mr_sim_flag(sim, MR_SIM_UNMAPPED,
                    "%s of %#" PRIx64 " while work on stream %" PRIu64 " may still use it", call,
                    region->span.start, user->queue->id);
}

/* ---- Allocations ---- */

static moor_status take_host(mr_sim *sim, moor_kind kind, size_t size, uintptr_t *address)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "sim: no room for %s of %s memory", MR_BYTES(size),
                       mr_kind_name(kind));
    if (mr_span_first(sim->regions, (uintptr_t)memory, (uintptr_t)memory + size) != NULL) {
        (void)munmap(memory, size);
        return mr_sim_refuse(sim, MR_SIM_UNMAPPED, "%p was unmapped while it was registered",
                             memory);
    }
    *address = (uintptr_t)memory;
    /* The caller's own memory may have been at these addresses before. */
    mr_sim_shadow_forget(sim, &sim->host, *address, *address + size);
    *host_bytes(sim, kind) += size;
    return MOOR_OK;
}

static moor_status take_device(mr_sim *sim, int device, size_t size, mr_sim_page **page,
                               uintptr_t *address)
{
    MR_TRY(new_page(sim, device, size, false, page));
    moor_status status = mr_sim_take_addresses(sim, size, address);
    if (status != MOOR_OK)
        drop_page(sim, *page);
    return status;
}

moor_status mr_sim_alloc(mr_sim *sim, int device, moor_kind kind, size_t size, uintptr_t *address)
{
    if (size == 0 || kind == MOOR_HOST || (unsigned)kind >= MR_KINDS ||
        (sim->backend.kinds & MR_KIND_BIT(kind)) == 0)
        return mr_sim_refuse(sim, MR_SIM_RULE, "alloc of %zu bytes of kind %d", size, (int)kind);
    mr_sim_region *region = mr_sim_new(sim, sizeof *region);
    if (region == NULL)
        return mr_sim_no_memory();
    region->device = device;
    region->kind = kind;
    moor_status status = mr_kind_on_device(kind)
                             ? take_device(sim, device, size, &region->page, address)
                             : take_host(sim, kind, size, address);
    if (status == MOOR_OK)
        add_region(sim, region, *address, size);
    else
        free(region);
    return status;
}

moor_status mr_sim_free(mr_sim *sim, int device, moor_kind kind, uintptr_t address, size_t size)
{
    mr_sim_region *region = (mr_sim_region *)mr_span_exact(sim->regions, address, size);
    if (region == NULL || region->is_mapping || region->opens != 0 ||
        region->registrant != MR_SIM_NO_REGISTRATION || kind != region->kind ||
        (region->page != NULL && region->page->device != device))
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "free of %zu bytes at %#" PRIxPTR
                             ", which is no allocation of kind %d on device %d",
                             size, address, (int)kind, device);
    if (region->page != NULL && region->page->opened != NULL)
        mr_sim_flag(sim, MR_SIM_UNMAPPED, "free of %#" PRIxPTR " while it is open by IPC", address);
    mr_sim_expect_unused(sim, region, "free");
    drop_region(sim, region);
    if (mr_kind_on_device(kind))
        mr_sim_return_addresses(sim, address, size);
    return MOOR_OK;
}

moor_status mr_sim_add_view(mr_sim *sim, mr_sim_page *page, mr_sim_region **view)
{
    uintptr_t address = 0;
    MR_TRY(mr_sim_take_addresses(sim, page->size, &address));
    *view = mr_sim_new(sim, sizeof **view);
    if (*view == NULL)
        return mr_sim_no_memory();
    (*view)->page = page;
    page->refs++;
    add_region(sim, *view, address, page->size);
    return MOOR_OK;
}

void mr_sim_drop_view(mr_sim *sim, mr_sim_region *view)
{
    mr_sim_expect_unused(sim, view, "ipc_close");
    mr_sim_return_addresses(sim, view->span.start, view->page->size);
    drop_region(sim, view);
}

/* ---- Mapping ---- */

static moor_status mappable(mr_sim *sim, const char *call, uintptr_t address, size_t size)
{
    if (sim->options.no_mapping)
        return mr_sim_refuse(sim, MR_SIM_RULE, "%s on a device that cannot map", call);
    if (size == 0 || (address | size) % MR_SIM_GRANULARITY != 0 || address + size < address)
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "%s of %zu bytes at %#" PRIxPTR " is not in whole granules", call,
                             size, address);
    return MOOR_OK;
}

typedef struct {
    mr_span span;
    bool chosen; /* by the caller, so it was never dealt */
} reserved_range;

static void add_reservation(mr_sim *sim, reserved_range *range, uintptr_t address, size_t size)
{
    range->span.start = address;
    range->span.end = address + size;
    mr_span_insert(&sim->reservations, &range->span);
    sim->reservation_count++;
}

moor_status mr_sim_reserve(mr_sim *sim, size_t size, uintptr_t *address)
{
    MR_TRY(mappable(sim, "reserve", 0, size));
    reserved_range *range = mr_sim_new(sim, sizeof *range);
    if (range == NULL)
        return mr_sim_no_memory();
    moor_status status = mr_sim_take_addresses(sim, size, address);
    if (status == MOOR_OK)
        add_reservation(sim, range, *address, size);
    else
        free(range);
    return status;
}

/* Only beyond the addresses that have been dealt. NVIDIA's driver passes over the wish for a
 * short range. */
moor_status mr_sim_reserve_at(mr_sim *sim, uintptr_t address, size_t size)
{
    MR_TRY(mappable(sim, "reserve", address, size));
    if (size < 40 * MR_MIB || address < sim->fresh_address || address > MR_SIM_ADDRESS_HIGH ||
        size > MR_SIM_ADDRESS_HIGH - address ||
        mr_span_first(sim->reservations, address, address + size) != NULL)
        return mr_fail(MOOR_ERR_ADDRESS_TAKEN, "sim: the %s at %#" PRIxPTR " cannot be reserved",
                       MR_BYTES(size), address);
    reserved_range *range = mr_sim_new(sim, sizeof *range);
    if (range == NULL)
        return mr_sim_no_memory();
    range->chosen = true;
    add_reservation(sim, range, address, size);
    return MOOR_OK;
}

static void drop_reservation(mr_sim *sim, mr_span *reservation)
{
    mr_span_remove(&sim->reservations, reservation);
    sim->reservation_count--;
    free(reservation);
}

moor_status mr_sim_unreserve(mr_sim *sim, uintptr_t address, size_t size)
{
    mr_span *reservation = mr_span_exact(sim->reservations, address, size);
    if (reservation == NULL)
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "unreserve of %zu bytes at %#" PRIxPTR ", which is no reservation",
                             size, address);
    if (mr_span_first(sim->regions, address, address + size) != NULL)
        return mr_sim_refuse(sim, MR_SIM_RULE, "unreserve of %#" PRIxPTR " while pages are mapped",
                             address);
    if (!((reserved_range *)reservation)->chosen)
        mr_sim_return_addresses(sim, address, size);
    drop_reservation(sim, reservation);
    return MOOR_OK;
}

moor_status mr_sim_page_create(mr_sim *sim, int device, size_t size, bool in_ram,
                               mr_page_handle *page)
{
    mr_sim_page *fresh;
    MR_TRY(mappable(sim, "page_create", 0, size));
    MR_TRY(new_page(sim, device, size, in_ram, &fresh));
    uint64_t handle = mr_sim_table_add(sim, &sim->pages, fresh);
    if (handle == 0) {
        drop_page(sim, fresh);
        return mr_sim_no_memory();
    }
    *page = handle;
    return MOOR_OK;
}

static moor_status find_page(mr_sim *sim, mr_page_handle page, const char *call,
                             mr_sim_page **found)
{
    *found = mr_sim_table_get(&sim->pages, page);
    if (*found == NULL)
        return mr_sim_refuse(sim, MR_SIM_DEAD_HANDLE, "%s of %#" PRIx64 ", which is no live page",
                             call, page);
    return MOOR_OK;
}

moor_status mr_sim_page_release(mr_sim *sim, mr_page_handle page)
{
    mr_sim_page *found;
    MR_TRY(find_page(sim, page, "page_release", &found));
    mr_sim_table_remove(&sim->pages, page);
    drop_page(sim, found);
    return MOOR_OK;
}

moor_status mr_sim_map(mr_sim *sim, uintptr_t address, size_t size, mr_page_handle page)
{
    mr_sim_page *found;
    MR_TRY(mappable(sim, "map", address, size));
    MR_TRY(find_page(sim, page, "map", &found));
    if (size != found->size)
        return mr_sim_refuse(sim, MR_SIM_RULE, "map of %zu bytes of a page of %zu", size,
                             found->size);
    const mr_span *reservation = mr_span_at(sim->reservations, address);
    if (reservation == NULL || address + size > reservation->end)
        return mr_sim_refuse(sim, MR_SIM_RULE, "map at %#" PRIxPTR " is not within one reservation",
                             address);
    if (mr_span_first(sim->regions, address, address + size) != NULL)
        return mr_sim_refuse(sim, MR_SIM_RULE, "map at %#" PRIxPTR " over a mapping", address);
    mr_sim_region *region = mr_sim_new(sim, sizeof *region);
    if (region == NULL)
        return mr_sim_no_memory();
    region->is_mapping = true;
    region->page = found;
    found->refs++;
    add_region(sim, region, address, size);
    return MOOR_OK;
}

moor_status mr_sim_unmap(mr_sim *sim, uintptr_t address, size_t size)
{
    mr_sim_region *region = (mr_sim_region *)mr_span_exact(sim->regions, address, size);
    if (region == NULL || !region->is_mapping)
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "unmap of %zu bytes at %#" PRIxPTR ", which is not one whole mapping",
                             size, address);
    mr_sim_expect_unused(sim, region, "unmap");
    drop_region(sim, region);
    return MOOR_OK;
}

void mr_sim_memory_destroy(mr_sim *sim)
{
    for (mr_span *span; (span = mr_span_first(sim->regions, 0, UINT64_MAX)) != NULL;) {
        mr_sim_region *region = (mr_sim_region *)span;
        if (region->registrant != MR_SIM_NO_REGISTRATION)
            mr_sim_drop_registration(sim, region);
        else
            drop_region(sim, region);
    }
    for (mr_span *span; (span = mr_span_first(sim->reservations, 0, UINT64_MAX)) != NULL;)
        drop_reservation(sim, span);
    mr_sim_table_destroy(sim, &sim->pages, drop_page);
    mr_sim_shadow_forget(sim, &sim->host, 0, UINT64_MAX);
    for (size_t i = 0; i < MR_SIM_SIZE_CLASSES; i++)
        free(sim->spare_addresses[i].items);
}
