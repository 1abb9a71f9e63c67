/* The public calls that hold and release the caller's host memory. */
#include "context/context.h"

#include "access/pinning.h"
#include "base/args.h"
#include "pin/caller.h"

#include <inttypes.h>

static moor_status check_range(const void *base, size_t size)
{
    if (base == NULL || size == 0)
        return mr_fail(MOOR_ERR_INVALID, "a range of host memory needs a base and a size");
    if (size > MR_MAX_REQUEST || (uintptr_t)base > UINTPTR_MAX - MR_MAX_SIZE)
        return mr_fail(MOOR_ERR_TOO_LARGE, "%zu bytes at %p are out of reach", size, base);
    return MOOR_OK;
}

static moor_status check_devices(mr_allocator *allocator, int *device, uint64_t more)
{
    mr_device *checked;
    MR_TRY(mr_allocator_resolve(allocator, device));
    MR_TRY(mr_allocator_place(allocator, MOOR_DEVICE, *device, &checked));
    return more != 0
               ? mr_allocator_place(allocator, MOOR_DEVICE, (int)mr_highest_bit(more), &checked)
               : MOOR_OK;
}

/* `alias` is 0 to register. Needs the holds' lock. */
static moor_status take(moor_context *context, mr_claim *claim, uintptr_t alias)
{
    mr_allocator *allocator = &context->allocator;
    if (alias != 0)
        return mr_pins_adopt(&allocator->pins, claim, alias);
    for (uint64_t devices = claim->devices; devices != 0; devices &= devices - 1)
        MR_TRY(mr_device_open(&allocator->devices[mr_lowest_bit(devices)]));
    return mr_pins_take_callers(&allocator->pins, claim);
}

static moor_status add_hold(moor_context *context, mr_claim *claim, int device, uintptr_t alias)
{
    mr_allocator *allocator = &context->allocator;
    mr_hold_target target;
    mr_hold *hold = NULL;
    MR_TRY(mr_tracker_ref_target(&allocator->tracker, claim->base, claim->size, &target));
    /* A pool that found its memory registered already would stop pinning for good. */
    mr_pool_await_pinned(allocator, claim->base, claim->size, target);
    mr_mutex_lock(&context->holds_lock);
    moor_status status = take(context, claim, alias);
    if (status == MOOR_OK) {
        mr_held held = {claim->base, claim->size, device, mr_tracker_sequence(&allocator->tracker)};
        status = mr_holds_add(&context->holds, held, &hold);
    }
    if (status == MOOR_OK) {
        hold->devices = claim->devices;
        hold->kept_from = claim->base;
        hold->target = target;
    } else {
        (void)mr_pins_abandon(&allocator->pins, claim->base,
                              mr_min(claim->taken, claim->base + claim->size));
        mr_tracker_unref_target(&allocator->tracker, claim->base, target);
    }
    mr_mutex_unlock(&context->holds_lock);
    return status;
}

moor_status moor_host_register(moor_context *context, const void *base, size_t size, int device,
                               const moor_register_options *options)
{
    moor_register_options given;
    mr_claim claim = {.base = (uintptr_t)base, .size = size, .taken = (uintptr_t)base};
    MR_REQUIRE_CONTEXT(context);
    MR_TRY(mr_struct_read(&given, sizeof given, options));
    if ((given.flags & ~(uint64_t)MOOR_REGISTER_READ_ONLY) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown registration flags %#" PRIx64, given.flags);
    MR_TRY(check_range(base, size));
    MR_TRY(check_devices(&context->allocator, &device, given.more_devices));
    MR_TRY(mr_cuts_init(&claim.cuts, context->allocator.backend, size, given.piece_size,
                        given.object_size));
    claim.devices = given.more_devices | (uint64_t)1 << device;
    claim.holds = &context->holds;
    claim.reading = given.flags != 0;
    return add_hold(context, &claim, device, 0);
}

moor_status moor_host_adopt(moor_context *context, const void *base, size_t size, int device,
                            void *device_pointer)
{
    mr_claim claim = {.base = (uintptr_t)base, .size = size, .taken = (uintptr_t)base};
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(device_pointer);
    MR_TRY(check_range(base, size));
    MR_TRY(check_range(device_pointer, size));
    MR_TRY(check_devices(&context->allocator, &device, 0));
    claim.devices = (uint64_t)1 << device;
    return add_hold(context, &claim, device, (uintptr_t)device_pointer);
}

static uintptr_t end_of(const mr_hold *hold)
{
    return hold->held.base + hold->held.size;
}

static void forget(moor_context *context, mr_hold *hold)
{
    mr_tracker_unref_target(&context->allocator.tracker, hold->held.base, hold->target);
    mr_holds_remove(&context->holds, hold);
}

/* Releases a hold, with the holds' lock held. If that needs a wait for devices first, it lets go of
 * the lock for that and leaves `released` false: the hold must then be looked for again. */
static moor_status release(moor_context *context, mr_hold *hold, mr_quiet *waited, bool *released)
{
    mr_allocator *allocator = &context->allocator;
    moor_status status = mr_pins_drop(&allocator->pins, &hold->kept_from, end_of(hold), waited);
    *released = status == MOOR_OK;
    if (*released)
        forget(context, hold);
    if (status != MOOR_ERR_BUSY)
        return status;
    mr_mutex_unlock(&context->holds_lock);
    status = mr_allocator_sync_with(allocator, waited->devices);
    mr_mutex_lock(&context->holds_lock);
    return status;
}

moor_status moor_host_unregister(moor_context *context, const void *base, size_t size)
{
    MR_REQUIRE(context);
    MR_SKIP_FORKED(&context->allocator);
    MR_REQUIRE(base);
    mr_quiet waited = {0};
    bool released = false;
    moor_status status = MOOR_OK;
    mr_mutex_lock(&context->holds_lock);
    for (mr_hold *hold; status == MOOR_OK && !released &&
                        (hold = mr_holds_match(&context->holds, (uintptr_t)base, size)) != NULL;)
        status = release(context, hold, &waited, &released);
    mr_mutex_unlock(&context->holds_lock);
    if (status != MOOR_OK || released)
        return status;
    return mr_fail(MOOR_ERR_UNKNOWN_POINTER,
                   "no registered or adopted range of that size begins at %p; for a pinned pool's "
                   "own registration, use moor_host_unpin",
                   base);
}

moor_status moor_host_unpin(moor_context *context, const void *base, size_t size)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(base);
    return mr_pool_unpin(&context->allocator, (uintptr_t)base, size);
}

static bool belongs_to(const mr_hold *hold, int device)
{
    return (device >= 0 && hold->devices == (uint64_t)1 << device) ||
           (hold->target.type != MR_TARGET_NONE && hold->target.device == device);
}

moor_status mr_context_release_holds(moor_context *context, const int *device, size_t *count)
{
    mr_quiet waited = {0};
    moor_status status = MOOR_OK;
    mr_mutex_lock(&context->holds_lock);
    for (mr_hold *hold = mr_holds_next(&context->holds, NULL); status == MOOR_OK && hold != NULL;) {
        mr_hold *next = mr_holds_next(&context->holds, hold);
        bool released = true;
        if (device == NULL || belongs_to(hold, *device)) {
            status = release(context, hold, &waited, &released);
            *count += status == MOOR_OK && released;
        }
        hold = released ? next : mr_holds_next(&context->holds, NULL);
    }
    mr_mutex_unlock(&context->holds_lock);
    return status;
}

moor_status moor_host_unregister_all(moor_context *context, size_t *count)
{
    size_t released = 0;
    MR_REQUIRE(context);
    if (!context->allocator.forked)
        MR_TRY(mr_context_release_holds(context, NULL, &released));
    if (count != NULL)
        *count = released;
    return MOOR_OK;
}

uint64_t mr_context_held_devices(moor_context *context)
{
    mr_allocator *allocator = &context->allocator;
    uint64_t devices = 0;
    for (mr_hold *hold = NULL; (hold = mr_holds_next(&context->holds, hold)) != NULL;)
        devices |=
            hold->devices | mr_pins_last_users(&allocator->pins, hold->kept_from, end_of(hold));
    return devices;
}

moor_status mr_context_abandon_holds(moor_context *context)
{
    mr_allocator *allocator = &context->allocator;
    moor_status status = MOOR_OK;
    for (mr_hold *hold; (hold = mr_holds_next(&context->holds, NULL)) != NULL;) {
        status = mr_first_failure(status,
                                  mr_pins_abandon(&allocator->pins, hold->kept_from, end_of(hold)));
        forget(context, hold);
    }
    mr_holds_destroy(&context->holds);
    return status;
}

size_t mr_context_held_bytes(moor_context *context, int device)
{
    size_t bytes = 0;
    mr_mutex_lock(&context->holds_lock);
    for (mr_hold *hold = NULL; (hold = mr_holds_next(&context->holds, hold)) != NULL;) {
        if (hold->target.type == MR_TARGET_NONE && device >= 0 && (hold->devices >> device & 1))
            bytes += hold->held.size;
    }
    mr_mutex_unlock(&context->holds_lock);
    return bytes;
}
