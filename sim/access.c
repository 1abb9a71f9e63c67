/* Follows an access from addresses to physical bytes, and judges it. */
#include "sim/region.h"

#include <stdio.h>

/* A part of an access that lies in one piece of physical memory. */
typedef struct extent {
    mr_sim_region *region; /* NULL for pageable memory */
    mr_sim_shadow *shadow;
    uint64_t start;
    uint64_t end;
    const mr_sim_alias *alias; /* by which it was reached, if any */
} extent;

/* The first extent of [address, end). False if no memory is there. */
static bool resolve(mr_sim *sim, uintptr_t address, uintptr_t end, extent *part)
{
    const mr_sim_alias *alias = (const mr_sim_alias *)mr_span_at(sim->aliases, address);
    if (alias != NULL) {
        uintptr_t shift = alias->region->span.start - alias->span.start;
        *part = (extent){alias->region, &sim->host, address + shift,
                         mr_min(end, alias->span.end) + shift, alias};
        return true;
    }
    mr_sim_region *region = (mr_sim_region *)mr_span_first(sim->regions, address, end);
    if (region == NULL || region->span.start > address) {
        *part =
            (extent){NULL, &sim->host, address, region != NULL ? region->span.start : end, NULL};
        return address != 0 && (part->end <= MR_SIM_ADDRESS_LOW || address >= MR_SIM_ADDRESS_HIGH);
    }
    *part = (extent){region, &sim->host, address, mr_min(end, region->span.end), NULL};
    if (region->page != NULL) {
        part->shadow = &region->page->shadow;
        part->start -= region->span.start;
        part->end -= region->span.start;
    }
    return true;
}

size_t mr_sim_locate(mr_sim *sim, uintptr_t address, size_t size, bool pageable,
                     mr_sim_place *place)
{
    extent part;
    if (!resolve(sim, address, address + size, &part) || (part.region == NULL && !pageable))
        return 0;
    *place = (mr_sim_place){part.region != NULL ? part.region->page : NULL, part.start};
    return part.end - part.start;
}

static bool may_touch_host(const mr_sim *sim, int device, const mr_sim_access *access,
                           const extent *part)
{
    if (part->region != NULL && part->region->read_only && access->write)
        return false;
    if (part->alias != NULL)
        return part->alias->device == device;
    return access->reach != MR_SIM_ALIASES_ONLY ||
           (part->region != NULL &&
            (!sim->options.distinct_aliases || part->region->kind == MOOR_MANAGED));
}

static bool may_touch(const mr_sim *sim, const mr_sim_queue *queue, const mr_sim_access *access,
                      const extent *part)
{
    const mr_sim_region *region = part->region;
    if (queue == NULL)
        return true;
    if (region == NULL || region->page == NULL)
        return may_touch_host(sim, queue->device, access, part);
    int owner = region->page->device;
    uint64_t allowed = mr_sim_allowed(sim, region);
    return (allowed >> (access->reach == MR_SIM_AS_OWNER ? owner : queue->device) & 1) != 0;
}

typedef struct description {
    char text[112];
} description;

static description describe(const mr_sim_queue *queue, const mr_sim_access *access)
{
    description out;
    char who[48] = "the host";
    if (queue != NULL)
        (void)snprintf(who, sizeof who, "stream %" PRIu64 " of device %d", queue->id,
                       queue->device);
    (void)snprintf(out.text, sizeof out.text, "a %s of %zu bytes at %#" PRIxPTR " by %s",
                   access->write ? "write" : "read", access->size, access->address, who);
    return out;
}

static bool judge(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access, bool late)
{
    uintptr_t end = access->address + access->size;
    if (end < access->address) {
        mr_sim_flag(sim, MR_SIM_UNMAPPED, "%s wraps around", describe(queue, access).text);
        return false;
    }
    bool raced = false;
    extent part;
    for (uintptr_t at = access->address; at < end; at += part.end - part.start) {
        bool present = resolve(sim, at, end, &part);
        if (!present || !may_touch(sim, queue, access, &part)) {
            mr_sim_flag(sim, MR_SIM_UNMAPPED, "%s finds no %s at %#" PRIxPTR,
                        describe(queue, access).text, present ? "access" : "memory", at);
            return false;
        }
        if (queue != NULL && part.region != NULL)
            mr_sim_clock_add(sim, &part.region->users,
                             (mr_sim_point){queue, late ? queue->ran + 1 : queue->queued});
        if (late)
            continue;
        mr_sim_point rival =
            mr_sim_shadow_order(sim, part.shadow, part.start, part.end, queue, access->write);
        if (rival.queue != NULL && !raced) {
            raced = true;
            mr_sim_flag(sim, MR_SIM_RACE,
                        "%s (tag %" PRIu64 ") is not ordered after stream %" PRIu64
                        "'s use of the same physical bytes",
                        describe(queue, access).text, access->tag, rival.queue->id);
        }
    }
    return true;
}

bool mr_sim_access_queued(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access)
{
    return judge(sim, queue, access, false);
}

bool mr_sim_access_found_late(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access)
{
    return judge(sim, queue, access, true);
}

bool mr_sim_access_unsettled(mr_sim *sim, const mr_sim_access *access)
{
    uintptr_t end = access->address + access->size;
    extent part;
    for (uintptr_t at = access->address; at < end && resolve(sim, at, end, &part);
         at += part.end - part.start) {
        if (mr_sim_shadow_order(sim, part.shadow, part.start, part.end, NULL, false).queue != NULL)
            return true;
    }
    return false;
}

void mr_sim_access_runs(mr_sim *sim, const mr_sim_queue *queue, const mr_sim_access *access)
{
    uintptr_t end = access->address + access->size;
    extent part;
    /* If memory has gone since the access was queued, the unmap or free has taken the blame. */
    for (uintptr_t at = access->address; at < end && resolve(sim, at, end, &part);
         at += part.end - part.start) {
        if (access->write) {
            mr_sim_shadow_write(sim, part.shadow, part.start, part.end, access->tag);
            continue;
        }
        uint64_t found = mr_sim_shadow_check(part.shadow, part.start, part.end, access->tag);
        if (found != access->tag) {
            mr_sim_flag(sim, MR_SIM_WRONG_TAG, "%s found tag %" PRIu64 ", not %" PRIu64,
                        describe(queue, access).text, found, access->tag);
            return;
        }
    }
}
