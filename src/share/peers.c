#include "share/peers.h"

#include "access/switches.h"
#include "base/kind.h"
#include "base/status.h"

static mr_device *first_of(const mr_view *view, uint64_t devices)
{
    return &view->allocator->devices[mr_lowest_bit(devices)];
}

/* Finds the device on which the memory lies, which need not be the one that it was imported for,
 * and checks that `devices` reach that. */
static moor_status find_owner(const mr_view *view, uint64_t devices, int *owner)
{
    mr_backend *backend = view->allocator->backend;
    mr_pointer_props props;
    MR_TRY(backend->ops->pointer_props(backend, view->start, &props));
    bool visible =
        props.type == MR_MEMORY_DEVICE && props.device >= 0 && props.device < backend->device_count;
    *owner = visible ? props.device : view->device->index;
    for (; devices != 0; devices &= devices - 1) {
        int peer = (int)mr_lowest_bit(devices);
        bool can = false;
        MR_TRY(backend->ops->can_reach(backend, peer, *owner, &can));
        if (!can)
            return mr_fail(MOOR_ERR_NOT_PEER, "device %d cannot reach the memory of device %d",
                           peer, *owner);
    }
    return MOOR_OK;
}

static moor_status change_switches(mr_view *view, int owner, uint64_t devices, bool allow)
{
    view->switches_owner = owner;
    return mr_switches_change((mr_switch_user){view->allocator, owner, &view->switches},
                              devices & ~((uint64_t)1 << owner), allow);
}

static moor_status change_device_memory(mr_view *view, uint64_t devices, bool allow)
{
    int owner;
    devices &= ~((uint64_t)1 << view->device->index);
    MR_TRY(find_owner(view, devices, &owner));
    devices &= allow ? ~view->peers : view->peers;
    if (devices == 0)
        return MOOR_OK;
    for (uint64_t left = devices; left != 0 && !allow; left &= left - 1)
        MR_TRY(mr_device_sync(first_of(view, left)));
    MR_TRY(view->layout.way == MR_WAY_IPC
               ? change_switches(view, owner, devices, allow)
               : mr_mirror_change_access(&view->run, owner, devices, allow));
    view->peers ^= devices;
    return MOOR_OK;
}

/* Every device reaches pinned memory, but the pin table must learn at which address. */
static moor_status grant_host_memory(const mr_view *view, uint64_t devices)
{
    if (view->kind == MOOR_HOST)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "no device can reach pageable host memory");
    for (; devices != 0; devices &= devices - 1) {
        mr_device *device = first_of(view, devices);
        MR_TRY(mr_device_open(device));
        MR_TRY(mr_pins_reach(&view->allocator->pins, view->start, view->start + view->layout.span,
                             device->index));
    }
    return MOOR_OK;
}

moor_status mr_view_grant(mr_view *view, uint64_t devices)
{
    MR_TRY(mr_kind_on_device(view->kind) ? change_device_memory(view, devices, true)
                                         : grant_host_memory(view, devices));
    for (; devices != 0; devices &= devices - 1)
        MR_STORE(first_of(view, devices)->granted, true);
    return MOOR_OK;
}

moor_status mr_view_revoke(mr_view *view, uint64_t devices)
{
    if (!mr_kind_on_device(view->kind))
        return mr_fail(MOOR_ERR_UNSUPPORTED, "access to %s memory cannot be taken from a device",
                       mr_kind_name(view->kind));
    return change_device_memory(view, devices, false);
}

void mr_view_forget_peers(mr_view *view)
{
    mr_switches_forget((mr_switch_user){view->allocator, view->switches_owner, &view->switches});
}
