#include "preload/cuda/peers.h"

#include "preload/core/report.h"
#include "preload/cuda/cache.h"

#include <moorage/pool.h>
#include <moorage/tracker.h>

/* A bit for each device on which the program has had a context. */
static atomic_ullong in_use;

static uint64_t bit(int index)
{
    return (uint64_t)1 << index;
}

static bool all_can_reach(const pre_device *device)
{
    int can = 1;
    for (int other = 0; can != 0 && other < moor_device_count(pre_context); other++) {
        if (other != device->index &&
            DRIVER(cuDeviceCanAccessPeer)(&can, other, device->index) != MR_CU_SUCCESS)
            can = 0;
    }
    return can != 0;
}

/* It makes Moorage retain the peer's primary context, which only an open device gives up again. */
static bool grant(pre_device *device, int peer)
{
    if (!device->paged) /* the driver's own switch covers segments */
        return true;
    (void)pre_device_open(pre_device_at(peer));
    return moor_pool_grant(device->heap, peer) == MOOR_OK;
}

bool pre_peers_open(pre_device *device)
{
    device->reachable = all_can_reach(device);
    for (int peer = 0; peer < pre_device_count; peer++) {
        if ((device->peers & bit(peer)) != 0 && !grant(device, peer))
            return false;
    }
    return true;
}

/* This sets the flag before it reads the devices in use, and pre_peers_note_use does the reverse.
 */
bool pre_peers_allow_plain(pre_device *device)
{
    if (!device->paged)
        return true;
    if (!device->plain && (in_use & ~(device->peers | bit(device->index))) == 0)
        device->plain = device->reachable;
    return device->plain && (in_use & ~(device->peers | bit(device->index))) == 0;
}

void pre_peers_note_use(int index)
{
    if (pre_device_at(index) == NULL || (atomic_fetch_or(&in_use, bit(index)) & bit(index)) != 0)
        return;
    for (int owner = 0; owner < pre_device_count; owner++) {
        pre_device *device = &pre_devices[owner];
        if (owner != index && device->plain && device->state == PRE_OPEN && !grant(device, index))
            pre_say("device %d cannot reach device %d: %s", index, owner, moor_error_message());
    }
}

void pre_peers_grant_import(const pre_device *device, const void *pointer)
{
    /* The memory may be a third device's, which that peer cannot reach. */
    for (int peer = 0; peer < pre_device_count; peer++) {
        if ((device->peers & bit(peer)) != 0)
            (void)moor_grant(pre_context, pointer, &peer, 1);
    }
}

static int grant_if_import(void *user, const moor_info *info)
{
    const pre_device *device = user;
    if ((info->traits & MOOR_TRAIT_IMPORTED) != 0 && info->device == device->index)
        pre_peers_grant_import(device, info->base);
    return 0;
}

bool pre_peers_grant(pre_device *device, int peer)
{
    if (pre_device_at(peer) == NULL)
        return false;
    (void)pthread_mutex_lock(&pre_lock);
    bool has_heap = pre_device_has_heap(device);
    bool granted = !has_heap || grant(device, peer);
    if (granted)
        device->peers |= bit(peer);
    if (granted && has_heap)
        (void)moor_walk(pre_context, grant_if_import, device);
    (void)pthread_mutex_unlock(&pre_lock);
    return granted;
}

/* The grant stays when the driver's switch goes off. */
mr_cu_result cuCtxEnablePeerAccess(mr_cu_context peer, unsigned flags)
{
    mr_cu_device from = -1;
    mr_cu_result result = PRE_RETRYING(DRIVER(cuCtxEnablePeerAccess)(peer, flags));
    pre_device *owner = result == MR_CU_SUCCESS ? pre_device_of(peer) : NULL;
    if (owner == NULL || DRIVER(cuCtxGetDevice)(&from) != MR_CU_SUCCESS || from == owner->index ||
        pre_peers_grant(owner, from))
        return result;
    (void)DRIVER(cuCtxDisablePeerAccess)(peer);
    return MR_CU_OUT_OF_MEMORY;
}
