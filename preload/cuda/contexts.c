/* The life of contexts. Moorage's pages belong to no context, so
 * what the end of one would free is freed here. */
#include "preload/core/reset.h"
#include "preload/cuda/cache.h"
#include "preload/cuda/captures.h"
#include "preload/cuda/peers.h"
#include "preload/cuda/serve.h"
#include "preload/cuda/streams.h"

#include <moorage/pool.h>

#include <stdlib.h>

/* A process ends without waiting for its kernels, so the runtime's release at exit must not. */
static atomic_bool exiting;

static void note_exit(void)
{
    exiting = true;
}

mr_cu_result cuDevicePrimaryCtxRetain(mr_cu_context *context, mr_cu_device index)
{
    mr_cu_result result = PRE_RETRYING(DRIVER(cuDevicePrimaryCtxRetain)(context, index));
    pre_device *device = result == MR_CU_SUCCESS ? pre_device_at(index) : NULL;
    if (device != NULL) {
        (void)pthread_mutex_lock(&pre_lock);
        /* The caller has registered its own handler by now, so this one runs before it. */
        if (device->retains++ == 0)
            (void)atexit(note_exit);
        device->primary = *context;
        (void)pre_context_open();
        pre_peers_note_use(index);
        (void)pthread_mutex_unlock(&pre_lock);
    }
    return result;
}

/* Says whether another library still has memory of Moorage's on the device. */
static bool end_blocks(pre_device *device)
{
    (void)pre_wait_for_users(device);
    /* Stream-ordered blocks outlive the context. */
    return pre_reset_blocks(device, PRE_ORDERED) || pre_device_shared(device);
}

/* Destroying a pool waits for the device, so afterwards Moorage has no event left to ask about. It
 * never closes its default context, so its retain is given up here unless others need that. */
static void retire(pre_device *device, bool shared)
{
    device->state = PRE_RETIRED;
    (void)moor_pool_destroy(atomic_exchange(&device->pinned, NULL), MOOR_DESTROY_FORCE);
    (void)moor_pool_trim(device->heap, 0);
    if (!shared)
        (void)DRIVER(cuDevicePrimaryCtxRelease_v2)(device->index);
}

/* Before a reset, or the program's last release. After the latter, another user of Moorage keeps
 * the context alive, as it would without the preload. */
static void end_context(pre_device *device, bool reset)
{
    bool open = device->state == PRE_OPEN;
    bool shared = pre_device_has_heap(device) && end_blocks(device);
    if (shared && !reset)
        return;
    pre_streams_drop(device);
    pre_captures_drop(NULL, device->primary);
    if (open)
        retire(device, shared);
    device->primary = NULL;
}

static mr_cu_result release(mr_cu_result (*call)(mr_cu_device), mr_cu_device index, bool reset)
{
    if (index < 0 || index >= pre_device_count)
        return call(index);
    pre_device *device = &pre_devices[index];
    (void)pthread_mutex_lock(&pre_lock);
    bool last = !reset && device->retains != 0 && --device->retains == 0;
    if ((reset || (last && !exiting)) && device->primary != NULL)
        end_context(device, reset);
    (void)pthread_mutex_unlock(&pre_lock);
    return call(index);
}

mr_cu_result cuDevicePrimaryCtxRelease(mr_cu_device device)
{
    return release(DRIVER(cuDevicePrimaryCtxRelease), device, false);
}

mr_cu_result cuDevicePrimaryCtxRelease_v2(mr_cu_device device)
{
    return release(DRIVER(cuDevicePrimaryCtxRelease_v2), device, false);
}

mr_cu_result cuDevicePrimaryCtxReset(mr_cu_device device)
{
    return release(DRIVER(cuDevicePrimaryCtxReset), device, true);
}

mr_cu_result cuDevicePrimaryCtxReset_v2(mr_cu_device device)
{
    return release(DRIVER(cuDevicePrimaryCtxReset_v2), device, true);
}

/* The program's own contexts are not served, but their work may reach served memory. */
static mr_cu_result created(mr_cu_result result, mr_cu_device device)
{
    if (result == MR_CU_SUCCESS)
        pre_peers_note_use(device);
    return result;
}

mr_cu_result cuCtxCreate_v2(mr_cu_context *context, unsigned flags, mr_cu_device device)
{
    return created(PRE_RETRYING(DRIVER(cuCtxCreate_v2)(context, flags, device)), device);
}

mr_cu_result cuCtxCreate_v3(mr_cu_context *context, mr_cu_affinity *affinities, int count,
                            unsigned flags, mr_cu_device device)
{
    return created(PRE_RETRYING(DRIVER(cuCtxCreate_v3)(context, affinities, count, flags, device)),
                   device);
}

mr_cu_result cuCtxCreate_v4(mr_cu_context *context, mr_cu_context_options *options, unsigned flags,
                            mr_cu_device device)
{
    return created(PRE_RETRYING(DRIVER(cuCtxCreate_v4)(context, options, flags, device)), device);
}
