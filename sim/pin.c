/* Registrations of host memory, and the addresses at which devices find pinned memory. */
#include "base/bytes.h"
#include "sim/region.h"

#include <stdlib.h>

#define PAGE ((size_t)4096)

/* Refusals that a correct caller can meet, so they are no violations. */
#define INVALID "sim: host_register failed with SIM_ERROR_INVALID_VALUE (1): "
#define EXHAUSTED "sim: host_register failed with SIM_ERROR_OUT_OF_MEMORY (2): "
#define TAKEN "sim: host_register failed with SIM_ERROR_ALREADY_REGISTERED (712)"

static bool is_pinned(const mr_sim_region *region)
{
    return region->page == NULL && region->kind != MOOR_MANAGED;
}

mr_sim_region *mr_sim_pinned_at(mr_sim *sim, uintptr_t address)
{
    mr_sim_region *region = (mr_sim_region *)mr_span_at(sim->regions, address);
    return region != NULL && is_pinned(region) ? region : NULL;
}

/* ---- Aliases ---- */

/* With room to keep the offset within a page, and so that no two aliases ever meet. */
static size_t alias_room(const mr_sim_region *region)
{
    return region->span.end - region->span.start + 2 * PAGE;
}

static moor_status add_alias(mr_sim *sim, mr_sim_region *region, int device, mr_sim_alias **alias)
{
    uintptr_t base;
    MR_TRY(mr_sim_take_addresses(sim, alias_room(region), &base));
    mr_sim_alias *fresh = mr_sim_new(sim, sizeof *fresh);
    if (fresh == NULL)
        return mr_sim_no_memory();
    *fresh = (mr_sim_alias){.region = region, .device = device, .next = region->aliases};
    fresh->span.start = base + region->span.start % PAGE;
    fresh->span.end = fresh->span.start + (region->span.end - region->span.start);
    mr_span_insert(&sim->aliases, &fresh->span);
    *alias = region->aliases = fresh;
    return MOOR_OK;
}

void mr_sim_drop_aliases(mr_sim *sim, mr_sim_region *region)
{
    for (mr_sim_alias *alias; (alias = region->aliases) != NULL;) {
        region->aliases = alias->next;
        mr_span_remove(&sim->aliases, &alias->span);
        mr_sim_return_addresses(sim, mr_align_down(alias->span.start, PAGE), alias_room(region));
        free(alias);
    }
}

moor_status mr_sim_host_alias(mr_sim *sim, int device, uintptr_t address, uintptr_t *alias)
{
    mr_sim_region *region = mr_sim_pinned_at(sim, address);
    if (region == NULL)
        return mr_sim_refuse(sim, MR_SIM_RULE, "host_alias of %#" PRIxPTR ", which is not pinned",
                             address);
    if (!sim->options.distinct_aliases) {
        *alias = address;
        return MOOR_OK;
    }
    mr_sim_alias *found = region->aliases;
    while (found != NULL && found->device != device)
        found = found->next;
    if (found == NULL)
        MR_TRY(add_alias(sim, region, device, &found));
    *alias = found->span.start + (address - region->span.start);
    return MOOR_OK;
}

/* ---- Registrations ---- */

static moor_status pinnable(mr_sim *sim, uintptr_t address, size_t size, bool read_only)
{
    uintptr_t end = address + size;
    if (end <= address || (address | size) % sim->backend.pin_unit != 0)
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "host_register of %zu bytes at %#" PRIxPTR
                             " is not in whole units of %zu",
                             size, address, sim->backend.pin_unit);
    if (address < MR_SIM_ADDRESS_LOW && mr_span_first(sim->regions, address, end) != NULL)
        return mr_fail(MOOR_ERR_OVERLAP, TAKEN);
    mr_sim_mapped mapped = mr_sim_inspect(address, end);
    if (!mapped.readable)
        return mr_fail(MOOR_ERR_DRIVER, INVALID "the range is not all mapped");
    if (!read_only && !mapped.writable)
        return mr_fail(MOOR_ERR_DRIVER, INVALID "the range cannot be pinned for writing");
    if (read_only && mapped.partly_private)
        return mr_sim_refuse(sim, MR_SIM_DEADLOCK,
                             "host_register of a private mapping at %#" PRIxPTR
                             " as read-only may never return",
                             address);
    return MOOR_OK;
}

static moor_status within_caps(const mr_sim *sim, size_t size)
{
    size_t each = sim->options.register_call_cap;
    size_t total = sim->options.register_total_cap;
    if (each != 0 && size > each)
        return mr_fail(MOOR_ERR_DRIVER, INVALID "one call takes %s, not %s", MR_BYTES(each),
                       MR_BYTES(size));
    if (total != 0 && size > total - sim->counters.registered)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, EXHAUSTED "%s of %s are registered",
                       MR_BYTES(sim->counters.registered), MR_BYTES(total));
    return MOOR_OK;
}

moor_status mr_sim_register(mr_sim *sim, int device, uintptr_t address, size_t size, bool read_only,
                            bool ours)
{
    MR_TRY(pinnable(sim, address, size, read_only));
    if (ours)
        MR_TRY(within_caps(sim, size));
    mr_sim_region *region = mr_sim_new(sim, sizeof *region);
    if (region == NULL)
        return mr_sim_no_memory();
    *region = (mr_sim_region){
        .span = {address, address + size},
        .registrant = ours ? MR_SIM_BY_BACKEND : MR_SIM_BY_OTHERS,
        .device = device,
        .read_only = read_only,
    };
    mr_span_insert(&sim->regions, &region->span);
    sim->counters.registrations += ours;
    sim->counters.registered += ours ? size : 0;
    return MOOR_OK;
}

void mr_sim_drop_registration(mr_sim *sim, mr_sim_region *region)
{
    if (region->registrant == MR_SIM_BY_BACKEND) {
        sim->counters.registrations--;
        sim->counters.registered -= region->span.end - region->span.start;
    }
    mr_sim_drop_aliases(sim, region);
    mr_span_remove(&sim->regions, &region->span);
    mr_sim_clock_free(&region->users);
    free(region);
}

moor_status mr_sim_unregister(mr_sim *sim, uintptr_t address, size_t size, bool ours)
{
    mr_sim_region *region = (mr_sim_region *)mr_span_exact(sim->regions, address, size);
    if (region == NULL || region->registrant != (ours ? MR_SIM_BY_BACKEND : MR_SIM_BY_OTHERS))
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "host_unregister of %zu bytes at %#" PRIxPTR
                             ", which is not one whole registration of the caller's",
                             size, address);
    mr_sim_expect_unused(sim, region, "host_unregister");
    if (!mr_sim_inspect(address, address + size).readable)
        mr_sim_flag(sim, MR_SIM_UNMAPPED, "%#" PRIxPTR " was unmapped while it was registered",
                    address);
    sim->counters.driver_waits += ours;
    mr_sim_drop_registration(sim, region);
    return MOOR_OK;
}

/* ---- Questions ---- */

moor_status mr_sim_pointer_props(mr_sim *sim, uintptr_t address, mr_pointer_props *props)
{
    const mr_sim_region *region = (const mr_sim_region *)mr_span_at(sim->regions, address);
    *props = (mr_pointer_props){0};
    if (region == NULL)
        return MOOR_OK;
    const mr_span *whole =
        region->is_mapping ? mr_span_at(sim->reservations, address) : &region->span;
    *props = (mr_pointer_props){
        .type = region->page != NULL ? MR_MEMORY_DEVICE : MR_MEMORY_PINNED,
        .device = region->page != NULL ? region->page->device : 0,
        .base = whole->start,
        .size = whole->end - whole->start,
        .read_only = region->read_only,
        .ipc = region->page != NULL && !region->is_mapping && region->opens == 0 &&
               !sim->options.no_ipc,
    };
    if (region->kind == MOOR_MANAGED) {
        props->type = MR_MEMORY_MANAGED;
        props->device = region->device;
    }
    return MOOR_OK;
}

mr_sim_pins mr_sim_pins_in(mr_sim *sim, uintptr_t address, size_t size)
{
    mr_sim_pins pins = {0};
    uintptr_t end = address + size;
    mr_sim_lock(sim);
    for (const mr_span *span; (span = mr_span_first(sim->regions, address, end)) != NULL;
         address = span->end) {
        if (is_pinned((const mr_sim_region *)span)) {
            pins.count++;
            pins.bytes += mr_min(span->end, end) - mr_max(span->start, address);
        }
    }
    mr_sim_unlock(sim);
    return pins;
}
