/* Giving devices access to memory, and taking it away. */
#include "sim/region.h"

static moor_status grantable(mr_sim *sim, const char *call, const mr_sim_page *page,
                             uint64_t devices)
{
    for (; devices != 0; devices &= devices - 1) {
        int device = (int)mr_lowest_bit(devices);
        MR_TRY(mr_sim_valid_device(sim, device, call));
        if (!mr_sim_reaches(sim, device, page->device))
            return mr_sim_refuse(sim, MR_SIM_RULE, "%s: device %d cannot reach device %d", call,
                                 device, page->device);
    }
    return MOOR_OK;
}

static mr_sim_region *region_at(mr_sim *sim, uintptr_t address)
{
    return (mr_sim_region *)mr_span_at(sim->regions, address);
}

/* As for an unmap, the host must have seen the work end. */
static void expect_unused_by(mr_sim *sim, const mr_sim_region *region, uint64_t devices,
                             const char *call)
{
    for (uint32_t i = 0; i < region->users.count; i++) {
        mr_sim_point user = region->users.points[i];
        if (!mr_sim_point_seen(user) && (devices >> user.queue->device & 1) != 0)
            mr_sim_flag(sim, MR_SIM_UNMAPPED, "%s while work on device %d may still use %#" PRIx64,
                        call, user.queue->device, region->span.start);
    }
}

static moor_status change_access(mr_sim *sim, uintptr_t address, size_t size, uint64_t devices,
                                 bool allow)
{
    const char *call = allow ? "set_access" : "clear_access";
    uintptr_t end = address + size;
    mr_sim_region *region;
    if (devices == 0 || end <= address)
        return mr_sim_refuse(sim, MR_SIM_RULE, "%s for no device, or of no range", call);
    for (uintptr_t at = address; at < end; at = region->span.end) {
        region = region_at(sim, at);
        if (region == NULL || !region->is_mapping || region->span.start != at ||
            region->span.end > end)
            return mr_sim_refuse(sim, MR_SIM_RULE, "%s at %#" PRIxPTR " is not on whole mappings",
                                 call, at);
        if (!allow && (devices >> region->page->device & 1) != 0)
            return mr_sim_refuse(sim, MR_SIM_RULE, "clear_access for the mapping's own device");
        MR_TRY(grantable(sim, call, region->page, devices));
    }
    for (uintptr_t at = address; at < end; at = region->span.end) {
        region = region_at(sim, at);
        if (!allow)
            expect_unused_by(sim, region, devices & region->access, call);
        region->access = allow ? region->access | devices : region->access & ~devices;
    }
    return MOOR_OK;
}

moor_status mr_sim_set_access(mr_sim *sim, uintptr_t address, size_t size, uint64_t devices)
{
    return change_access(sim, address, size, devices, true);
}

moor_status mr_sim_clear_access(mr_sim *sim, uintptr_t address, size_t size, uint64_t devices)
{
    return change_access(sim, address, size, devices, false);
}

moor_status mr_sim_disable_peer(mr_sim *sim, int from, int owner)
{
    uint64_t bit = (uint64_t)1 << from;
    MR_TRY(mr_sim_opened_device(sim, owner, "disable_peer"));
    if (from == owner || (sim->devices[owner].peers & bit) == 0)
        return MOOR_OK;
    for (const mr_span *span = mr_span_first(sim->regions, 0, UINT64_MAX); span != NULL;
         span = mr_span_first(sim->regions, span->end, UINT64_MAX)) {
        const mr_sim_region *region = (const mr_sim_region *)span;
        if (region->page != NULL && region->page->device == owner && !region->is_mapping)
            expect_unused_by(sim, region, bit, "disable_peer");
    }
    sim->devices[owner].peers &= ~bit;
    return MOOR_OK;
}

uint64_t mr_sim_allowed(const mr_sim *sim, const mr_sim_region *region)
{
    if (region->page == NULL)
        return UINT64_MAX;
    int owner = region->page->device;
    return region->is_mapping ? region->access : sim->devices[owner].peers | (uint64_t)1 << owner;
}

bool mr_sim_may_use(mr_sim *sim, int device, uintptr_t address)
{
    mr_sim_lock(sim);
    const mr_sim_region *region = region_at(sim, address);
    bool may = region != NULL && (mr_sim_allowed(sim, region) >> device & 1) != 0;
    mr_sim_unlock(sim);
    return may;
}
