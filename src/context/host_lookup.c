/* The public calls that ask about registered memory. None takes a lock. */
#include "context/context.h"

#include "base/args.h"

static moor_status past_the_end(uintptr_t address, size_t length, uintptr_t end)
{
    return mr_fail(MOOR_ERR_OUT_OF_RANGE, "%zu bytes at %p pass the end of the range, at %p",
                   length, (void *)address, (void *)end);
}

static moor_status lookup_held(moor_context *context, uintptr_t address, size_t length,
                               moor_info *info)
{
    mr_held held;
    if (!mr_holds_find(&context->holds, address, &held))
        return MOOR_ERR_UNKNOWN_POINTER;
    if (length > held.base + held.size - address)
        return past_the_end(address, length, held.base + held.size);
    moor_info found = {.base = (void *)held.base,
                       .size = held.size,
                       .offset = address - held.base,
                       .rounded = held.size,
                       .kind = MOOR_PINNED,
                       .device = held.device,
                       .sequence = held.sequence};
    return mr_struct_write(info, &found, sizeof found);
}

static moor_status unregistered(uintptr_t address)
{
    return mr_fail(MOOR_ERR_UNKNOWN_POINTER, "%p is not in registered host memory",
                   (void *)address);
}

/* A registration can outlast some of its ranges, so the bytes must belong to something too. */
static moor_status check_owned(const moor_context *context, uintptr_t address, size_t length,
                               bool needs_hold)
{
    const mr_tracker *tracker = &context->allocator.tracker;
    const mr_region *region = NULL;
    moor_info block;
    mr_held held;
    uintptr_t end;
    if (needs_hold && !mr_holds_find(&context->holds, address, &held))
        return unregistered(address);
    if (mr_tracker_find(tracker, address, MR_MAX_DEPTH, &block) != NULL)
        end = (uintptr_t)block.base + block.size;
    else if (mr_holds_find(&context->holds, address, &held))
        end = held.base + held.size;
    else if ((region = mr_tracker_region(tracker, address)) != NULL && MR_LOAD(region->whole))
        end = MR_LOAD(region->base) + MR_LOAD(region->size);
    else
        return unregistered(address);
    return address < end && length <= end - address ? MOOR_OK : past_the_end(address, length, end);
}

moor_status moor_host_device_pointer(moor_context *context, const void *pointer, size_t length,
                                     int device, void **device_pointer)
{
    uintptr_t address = (uintptr_t)pointer;
    mr_device *checked;
    mr_pin pin;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(device_pointer);
    const mr_pins *pins = &context->allocator.pins;
    MR_TRY(mr_allocator_place(&context->allocator, MOOR_DEVICE, device, &checked));
    if (!mr_pins_from(pins, address, device, &pin) || pin.base > address)
        return unregistered(address);
    MR_TRY(check_owned(context, address, length, pin.partly_held));
    if (pin.alias == 0)
        return mr_fail(MOOR_ERR_NOT_PEER,
                       "%p is not registered for device %d; register it, or grant its pool",
                       pointer, device);
    uintptr_t shift = pin.alias - pin.base;
    for (uintptr_t at; (at = pin.base + pin.size) < address + length;) {
        if (!mr_pins_from(pins, at, device, &pin) || pin.base != at || pin.alias != at + shift)
            return mr_fail(MOOR_ERR_OUT_OF_RANGE,
                           "%zu bytes at %p pass %p, where device %d's addresses end or jump",
                           length, pointer, (void *)at, device);
    }
    *device_pointer = (void *)(address + shift);
    return MOOR_OK;
}

moor_status mr_context_unalias(moor_context *context, const void **pointer, size_t length)
{
    const mr_allocator *allocator = &context->allocator;
    uintptr_t address;
    int device;
    void *alias;
    if (!mr_pins_unalias(&allocator->pins, (uintptr_t)*pointer, &address, &device) ||
        mr_tracker_region(&allocator->tracker, (uintptr_t)*pointer) != NULL)
        return MOOR_OK;
    /* The bytes must lie together for the device too. */
    MR_TRY(moor_host_device_pointer(context, (const void *)address, length, device, &alias));
    *pointer = (const void *)address;
    return MOOR_OK;
}

moor_status mr_context_lookup_host(moor_context *context, const void *pointer, size_t length,
                                   moor_info *info)
{
    const void *host = pointer;
    MR_REFUSE_FORKED(&context->allocator);
    moor_status status = lookup_held(context, (uintptr_t)pointer, length, info);
    if (status != MOOR_ERR_UNKNOWN_POINTER)
        return status;
    MR_TRY(mr_context_unalias(context, &host, length));
    if (host == pointer)
        return status;
    status = mr_tracker_lookup(&context->allocator.tracker, (uintptr_t)host, length, info);
    return status == MOOR_ERR_UNKNOWN_POINTER ? lookup_held(context, (uintptr_t)host, length, info)
                                              : status;
}

moor_status moor_host_pieces(moor_context *context, const void *pointer, size_t length,
                             moor_piece *pieces, size_t room, size_t *count)
{
    uintptr_t at = (uintptr_t)pointer;
    size_t found = 0;
    mr_pin pin;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(count);
    if (room != 0)
        MR_REQUIRE(pieces);
    if (length > UINTPTR_MAX - at)
        return mr_fail(MOOR_ERR_TOO_LARGE, "%zu bytes at %p are out of reach", length, pointer);
    for (uintptr_t end = at + length;
         at < end && mr_pins_from(&context->allocator.pins, at, MOOR_NO_DEVICE, &pin) &&
         pin.base < end;
         found++) {
        uintptr_t base = mr_max(at, pin.base);
        at = mr_min(end, pin.base + pin.size);
        if (found < room)
            pieces[found] = (moor_piece){(void *)base, at - base};
    }
    *count = found;
    return MOOR_OK;
}
