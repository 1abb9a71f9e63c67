/* Taking ranges into the pin table and dropping them. Everything static runs under its lock. */
#include "pin/registration.h"

#include "base/bytes.h"
#include "base/status.h"
#include "base/system.h"
#include "pin/holds.h"
#include "pin/marker.h"

/* A driver that refuses less than this has another reason than a limit for each call. */
#define LEAST_STRIDE (16 * MR_MIB)

moor_status mr_cuts_init(mr_cuts *cuts, const mr_backend *backend, size_t size, size_t piece_size,
                         size_t object_size)
{
    size_t unit = object_size != 0 ? object_size : mr_system_page();
    while (unit % backend->pin_unit != 0 && unit <= SIZE_MAX / 2)
        unit *= 2;
    if (piece_size != 0 && piece_size < unit)
        return mr_fail(
            MOOR_ERR_INVALID,
            "a piece size of %zu is below the %zu bytes that a boundary must be a multiple of",
            piece_size, unit);
    *cuts = (mr_cuts){.stride = size > piece_size ? piece_size / unit * unit : 0, .unit = unit};
    return MOOR_OK;
}

static moor_status learn_aliases(const mr_pins *pins, mr_registration *reg, uint64_t devices)
{
    for (; devices != 0; devices &= devices - 1) {
        int device = (int)mr_lowest_bit(devices);
        uintptr_t alias = reg->aliases[device];
        if (alias == 0)
            MR_TRY(pins->backend->ops->host_alias(pins->backend, device, reg->base, &alias));
        MR_TRY(mr_registration_set_alias(pins->pin_table, reg, device, alias));
    }
    return MOOR_OK;
}

static bool takes_whole(const mr_pins *pins, uintptr_t base, uintptr_t end,
                        const mr_registration *reg)
{
    size_t unit = mr_max(mr_system_page(), pins->backend->pin_unit);
    return mr_align_down(base, unit) <= reg->base &&
           mr_align_up(end, unit) >= mr_registration_end(reg);
}

/* Somebody else's registration is theirs to keep valid. */
static void note_holders(mr_registration *reg)
{
    bool partly = reg->device != MOOR_NO_DEVICE && reg->takers != 0 && reg->whole_takers == 0;
    if (partly != reg->partly_held)
        (partly ? mr_marker_set : mr_marker_clear)(reg->base, mr_registration_end(reg));
    MR_STORE(reg->partly_held, partly);
}

static void count_in(const mr_pins *pins, mr_claim *claim, mr_registration *reg)
{
    reg->takers++;
    reg->whole_takers += takes_whole(pins, claim->base, claim->base + claim->size, reg);
    note_holders(reg);
    claim->taken = mr_registration_end(reg);
}

static moor_status stale(uintptr_t address)
{
    return mr_fail(MOOR_ERR_OVERLAP,
                   "the pool's memory at %p is registered already: a block of it is held, or what "
                   "lay there before was unmapped without being unregistered",
                   (void *)address);
}

static moor_status check_usable(const mr_claim *claim, bool read_only)
{
    if (claim->fresh)
        return stale(claim->taken);
    if (read_only && !claim->reading)
        return mr_fail(MOOR_ERR_BUSY, "the memory at %p is pinned for reading only",
                       (void *)claim->taken);
    return MOOR_OK;
}

/* The claim's part of a partly held registration must still be the memory that was pinned. */
static moor_status check_unchanged(const mr_claim *claim, const mr_registration *reg)
{
    uintptr_t at = claim->taken;
    uintptr_t end = mr_min(claim->base + claim->size, mr_registration_end(reg));
    for (mr_held held; at < end && claim->holds != NULL && mr_holds_find(claim->holds, at, &held);)
        at = held.base + held.size;
    if (at >= end || mr_marker_covers(at, end))
        return MOOR_OK;
    return mr_fail(MOOR_ERR_BUSY,
                   "the memory at %p may have been mapped anew, while a registration of the %zu "
                   "bytes at %p is still partly held; unregister the ranges in that first",
                   (void *)at, reg->size, (void *)reg->base);
}

static moor_status share(const mr_pins *pins, mr_claim *claim, mr_registration *reg)
{
    mr_device_props props;
    MR_TRY(check_usable(claim, reg->read_only));
    if (reg->partly_held)
        MR_TRY(check_unchanged(claim, reg));
    /* The context that made it may close first, and the registration would go with its device. */
    if (reg->device != MOOR_NO_DEVICE)
        MR_TRY(pins->backend->ops->device_open(pins->backend, reg->device, &props));
    count_in(pins, claim, reg);
    return learn_aliases(pins, reg, claim->devices);
}

/* `start`, or the end of the registration before claim->taken if that is higher. */
static uintptr_t within_gap(const mr_pins *pins, const mr_claim *claim, uintptr_t start)
{
    const mr_registration *below =
        mr_range_map_floor(&pins->pin_table->registrations, claim->taken);
    return below != NULL ? mr_max(start, mr_registration_end(below)) : start;
}

/* Takes all of their registration that is in the gap, so that it shows no boundary that it lacks.
 */
static moor_status borrow(const mr_pins *pins, mr_claim *claim, const mr_pointer_props *theirs,
                          uintptr_t end, uintptr_t ceiling)
{
    mr_registration *reg;
    if (theirs->type != MR_MEMORY_PINNED)
        return mr_fail(MOOR_ERR_INVALID, "%p is not host memory", (void *)claim->taken);
    MR_TRY(check_usable(claim, theirs->read_only));
    uintptr_t start = claim->taken;
    if (start - theirs->base < theirs->size) {
        start = within_gap(pins, claim, theirs->base);
        end = theirs->base + theirs->size;
    }
    mr_pin where = {start, mr_min(end, ceiling) - start, .read_only = theirs->read_only};
    MR_TRY(mr_registration_add(pins, where, MOOR_NO_DEVICE, &reg));
    count_in(pins, claim, reg);
    return learn_aliases(pins, reg, claim->devices);
}

static moor_status try_register(const mr_pins *pins, const mr_claim *claim, uintptr_t start,
                                uintptr_t end)
{
    return pins->backend->ops->host_register(pins->backend, (int)mr_lowest_bit(claim->devices),
                                             start, end - start, claim->tell_driver);
}

/* Somebody has pinned a part of (start, end). Returns a lower end to try: where their pin begins,
 * or halfway if it is too small for a look at each page to find. */
static moor_status end_before_theirs(const mr_pins *pins, uintptr_t start, uintptr_t *end)
{
    mr_backend *backend = pins->backend;
    size_t page = mr_system_page();
    for (uintptr_t at = mr_align_up(start + 1, page); at < *end; at += page) {
        mr_pointer_props props;
        MR_TRY(backend->ops->pointer_props(backend, at, &props));
        if (props.type != MR_MEMORY_PAGEABLE) {
            *end = props.base > start ? mr_min(props.base, at) : at;
            return MOOR_OK;
        }
    }
    size_t half = mr_align_down((*end - start) / 2, backend->pin_unit);
    *end = start + half;
    return half != 0 ? MOOR_OK : MOOR_ERR_OVERLAP;
}

static uintptr_t next_cut(const mr_pins *pins, const mr_claim *claim, uintptr_t start)
{
    uintptr_t origin = mr_align_down(claim->base, pins->backend->pin_unit);
    size_t stride = claim->cuts.stride;
    return stride != 0 ? start + stride - (start - origin) % stride : UINTPTR_MAX;
}

/* Drivers do not say what their limit is. Limits are mostly powers of two. */
static bool shrink(mr_cuts *cuts, size_t refused)
{
    if (refused <= LEAST_STRIDE)
        return false;
    size_t lower = (size_t)1 << mr_highest_bit(refused - 1);
    if (lower < cuts->unit)
        return false;
    size_t whole = (cuts->block + cuts->unit - 1) / cuts->unit * cuts->unit;
    cuts->stride = mr_max(lower / cuts->unit * cuts->unit, whole < refused ? whole : 0);
    cuts->measured = true;
    return true;
}

static moor_status refused(const mr_pins *pins, const mr_claim *claim, moor_status status)
{
    size_t own = claim->taken - claim->base;
    size_t others = pins->pin_table->registered - mr_min(own, pins->pin_table->registered);
    return mr_fail(status,
                   "%s, after %s of the %s (%zu bytes) asked, with %s already pinned by Moorage; "
                   "pin less, or if the driver limits each call, set a lower piece_size",
                   moor_error_message(), MR_BYTES(own), MR_BYTES(claim->size), claim->size,
                   MR_BYTES(others));
}

/* Registers from `start` up to `end` or less, and says how far. */
static moor_status register_some(const mr_pins *pins, mr_claim *claim, uintptr_t start,
                                 uintptr_t *end)
{
    /* A boundary is for good, so a passing failure must not make one: the first is tried again. */
    for (bool doubted = false;;) {
        *end = mr_min(*end, next_cut(pins, claim, start));
        moor_status status = try_register(pins, claim, start, *end);
        if (status == MOOR_OK)
            return MOOR_OK;
        if (status == MOOR_ERR_OVERLAP) {
            if (claim->fresh)
                return stale(start);
            MR_TRY(end_before_theirs(pins, start, end));
        } else if (!claim->cuts.settled && !doubted && *end - start > LEAST_STRIDE) {
            doubted = true;
        } else if (claim->cuts.settled || !shrink(&claim->cuts, *end - start)) {
            return refused(pins, claim, status);
        }
    }
}

/* Fills the start of the gap from claim->taken to `end`, which `ceiling` bounds. */
static moor_status register_gap(const mr_pins *pins, mr_claim *claim, uintptr_t end,
                                uintptr_t ceiling)
{
    mr_backend *backend = pins->backend;
    int device = (int)mr_lowest_bit(claim->devices);
    uintptr_t start = within_gap(pins, claim, mr_align_down(claim->taken, backend->pin_unit));
    /* An adopted registration may begin inside a unit. Its owner has pinned all of that. */
    if (mr_align_down(ceiling, backend->pin_unit) > claim->taken)
        ceiling = mr_align_down(ceiling, backend->pin_unit);
    end = mr_min(mr_align_up(end, backend->pin_unit), ceiling);
    MR_TRY(register_some(pins, claim, start, &end));
    claim->cuts.settled |= claim->cuts.stride != 0 && end - start == claim->cuts.stride;

    mr_registration *reg;
    mr_pin where = {start, end - start, .read_only = claim->read_only};
    moor_status status = mr_registration_add(pins, where, device, &reg);
    if (status != MOOR_OK) {
        (void)backend->ops->host_unregister(backend, device, start, end - start);
        return status;
    }
    count_in(pins, claim, reg);
    return learn_aliases(pins, reg, claim->devices);
}

/* For pinned memory at claim->taken, which need not all have an alias. Cuts `props` down to what
 * surely has one, or makes them those of pageable memory, which is then registered. */
static void keep_what_has_alias(const mr_pins *pins, const mr_claim *claim, mr_pointer_props *props)
{
    mr_backend *backend = pins->backend;
    int device = (int)mr_lowest_bit(claim->devices);
    uintptr_t unit = mr_align_down(claim->taken, backend->pin_unit);
    uintptr_t first;
    uintptr_t last;
    if (backend->ops->host_alias(backend, device, unit, &first) != MOOR_OK)
        *props = (mr_pointer_props){0};
    else if (backend->ops->host_alias(backend, device, props->base, &first) != MOOR_OK ||
             backend->ops->host_alias(backend, device, props->base + props->size - 1, &last) !=
                 MOOR_OK ||
             last - first != props->size - 1)
        *props = (mr_pointer_props){MR_MEMORY_PINNED, .base = unit, .size = backend->pin_unit};
}

static moor_status take_next(const mr_pins *pins, mr_claim *claim, uintptr_t end)
{
    mr_pointer_props props = {0};
    mr_registration *reg = mr_registration_from(pins->pin_table, claim->taken);
    if (reg != NULL && reg->base <= claim->taken)
        return share(pins, claim, reg);
    uintptr_t ceiling = reg != NULL ? reg->base : UINTPTR_MAX;
    if (!claim->fresh)
        MR_TRY(pins->backend->ops->pointer_props(pins->backend, claim->taken, &props));
    if (props.type == MR_MEMORY_PINNED && pins->backend->pins_without_alias)
        keep_what_has_alias(pins, claim, &props);
    if (props.type != MR_MEMORY_PAGEABLE)
        return borrow(pins, claim, &props, end, ceiling);
    if (claim->fresh)
        end = mr_min(claim->base + claim->size, next_cut(pins, claim, claim->taken));
    if (claim->fresh && ceiling < end)
        return stale(ceiling);
    return register_gap(pins, claim, end, ceiling);
}

moor_status mr_pins_take(mr_pins *pins, mr_claim *claim, uintptr_t end)
{
    mr_mutex_lock(&pins->pin_table->lock);
    moor_status status = MOOR_OK;
    while (status == MOOR_OK && claim->taken < end)
        status = take_next(pins, claim, end);
    mr_mutex_unlock(&pins->pin_table->lock);
    return status;
}

/* The registrations that overlap [base, end). The body must not remove them. */
#define EACH_REGISTRATION(reg, pins, from, end)                                                    \
    for (mr_registration * (reg) = mr_registration_from((pins)->pin_table, from);                  \
         (reg) != NULL && (reg)->base < (end);                                                     \
         (reg) = mr_registration_from((pins)->pin_table, mr_registration_end(reg)))

static moor_status adopt(const mr_pins *pins, mr_claim *claim, uintptr_t alias)
{
    unsigned device = mr_lowest_bit(claim->devices);
    uintptr_t end = claim->base + claim->size;
    uintptr_t shift = alias - claim->base;
    EACH_REGISTRATION(reg, pins, claim->base, end)
    {
        if (reg->device != MOOR_NO_DEVICE)
            return mr_fail(
                MOOR_ERR_OVERLAP,
                "Moorage has registered the %zu bytes at %p; unregister or unpin them first",
                reg->size, (void *)reg->base);
        if (reg->aliases[device] != 0 && reg->aliases[device] != reg->base + shift)
            return mr_fail(MOOR_ERR_OVERLAP, "device %u has %p at %p already", device,
                           (void *)reg->base, (void *)reg->aliases[device]);
    }
    while (claim->taken < end) {
        mr_registration *reg = mr_registration_from(pins->pin_table, claim->taken);
        if (reg == NULL || reg->base > claim->taken) {
            uintptr_t stop = reg != NULL ? mr_min(end, reg->base) : end;
            MR_TRY(mr_registration_add(pins,
                                       (mr_pin){.base = claim->taken, .size = stop - claim->taken},
                                       MOOR_NO_DEVICE, &reg));
        }
        count_in(pins, claim, reg);
    }
    EACH_REGISTRATION(reg, pins, claim->base, end)
    {
        MR_TRY(mr_registration_set_alias(pins->pin_table, reg, (int)device, reg->base + shift));
    }
    return MOOR_OK;
}

moor_status mr_pins_adopt(mr_pins *pins, mr_claim *claim, uintptr_t alias)
{
    mr_mutex_lock(&pins->pin_table->lock);
    moor_status status = adopt(pins, claim, alias);
    mr_mutex_unlock(&pins->pin_table->lock);
    return status;
}

moor_status mr_pins_reach(mr_pins *pins, uintptr_t base, uintptr_t end, int device)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&pins->pin_table->lock);
    EACH_REGISTRATION(reg, pins, base, end)
    {
        if (status == MOOR_OK)
            status = learn_aliases(pins, reg, (uint64_t)1 << device);
    }
    mr_mutex_unlock(&pins->pin_table->lock);
    return status;
}

static uint64_t users_of(const mr_pins *pins, const mr_registration *reg)
{
    uint64_t devices = 0;
    for (int device = 0; device < pins->backend->device_count; device++)
        devices |= (uint64_t)(reg->aliases[device] != 0) << device;
    return devices;
}

/* The least wait that covers the registrations which dropping [base, end) would undo. */
static mr_quiet wait_needed(const mr_pins *pins, uintptr_t base, uintptr_t end)
{
    mr_quiet needed = {0};
    EACH_REGISTRATION(reg, pins, base, end)
    {
        if (reg->takers == 1) {
            needed.devices |= users_of(pins, reg);
            needed.departures = mr_max(needed.departures, reg->left_at);
        }
    }
    return needed;
}

uint64_t mr_pins_last_users(mr_pins *pins, uintptr_t base, uintptr_t end)
{
    mr_mutex_lock(&pins->pin_table->lock);
    uint64_t devices = wait_needed(pins, base, end).devices;
    mr_mutex_unlock(&pins->pin_table->lock);
    return devices;
}

/* With no `quiet`, it goes on past a failure. */
static moor_status drop(const mr_pins *pins, uintptr_t *base, uintptr_t end, const mr_quiet *quiet)
{
    mr_backend *backend = pins->backend;
    moor_status status = MOOR_OK;
    while (*base < end) {
        mr_registration *reg = mr_registration_from(pins->pin_table, *base);
        if (reg->takers == 1 && reg->device != MOOR_NO_DEVICE)
            status = mr_first_failure(
                status, backend->ops->host_unregister(backend, reg->device, reg->base, reg->size));
        if (status != MOOR_OK && quiet != NULL)
            break;
        reg->whole_takers -= takes_whole(pins, *base, end, reg);
        reg->takers--;
        note_holders(reg);
        *base = mr_registration_end(reg);
        if (reg->takers == 0)
            mr_registration_remove(pins->pin_table, reg);
        else if (quiet != NULL && (users_of(pins, reg) & ~quiet->devices) != 0)
            reg->left_at = ++pins->pin_table->departures;
    }
    return status;
}

moor_status mr_pins_drop(mr_pins *pins, uintptr_t *base, uintptr_t end, mr_quiet *quiet)
{
    moor_status status = MOOR_ERR_BUSY;
    mr_mutex_lock(&pins->pin_table->lock);
    mr_quiet needed = wait_needed(pins, *base, end);
    if ((needed.devices & ~quiet->devices) == 0 && needed.departures <= quiet->departures)
        status = drop(pins, base, end, quiet);
    else
        *quiet = (mr_quiet){quiet->devices | needed.devices, pins->pin_table->departures};
    mr_mutex_unlock(&pins->pin_table->lock);
    return status;
}

moor_status mr_pins_abandon(mr_pins *pins, uintptr_t base, uintptr_t end)
{
    mr_mutex_lock(&pins->pin_table->lock);
    moor_status status = drop(pins, &base, end, NULL);
    mr_mutex_unlock(&pins->pin_table->lock);
    return status;
}
