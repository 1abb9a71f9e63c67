#include "preload/cache.h"

#include "preload/captures.h"

#include <stdlib.h>

static moor_stats stats_of(moor_pool *pool)
{
    moor_stats stats = MOOR_STATS_INIT;
    (void)moor_pool_stats(pool, &stats);
    return stats;
}

static bool trim(moor_pool *pool)
{
    size_t before = stats_of(pool).reserved;
    (void)moor_pool_trim(pool, 0);
    return stats_of(pool).reserved < before;
}

bool pre_cache_release(void)
{
    bool released = false;
    for (int index = 0; index < pre_device_count; index++) {
        pre_device *device = &pre_devices[index];
        if (device->state == PRE_OPEN) {
            released |= trim(device->heap);
            released |= trim(device->pinned);
        }
    }
    return released;
}

/* Other processes cannot ask for the cache, so it has a bound. That doubles whenever the program
 * takes again what was given back, so that a loop settles. A library that shares the heap keeps its
 * own cache in it, and trims it by its own rules. */
void pre_cache_bound(pre_device *device)
{
    if (device->state == PRE_RETIRED)
        (void)moor_pool_trim(device->heap, 0);
    if (device->state != PRE_OPEN || device->shared)
        return;
    moor_stats stats = stats_of(device->heap);
    size_t bound = device->cache_bound;
    if (stats.cached <= bound || stats.reserved <= device->release_threshold || pre_capturing() ||
        pre_device_shared(device))
        return;
    size_t last = device->trimmed_to;
    if (last != 0 && stats.reserved > last + bound / 2) {
        bound *= 2;
        device->cache_bound = bound;
    }
    (void)moor_pool_trim(device->heap, bound);
    device->trimmed_to = stats_of(device->heap).reserved + 1;
}

/* The driver's pools give memory back when the program synchronises. */
static mr_cu_result synchronised(mr_cu_result result, pre_device *device)
{
    if (result == MR_CU_SUCCESS && device != NULL && device->ordered)
        pre_cache_bound(device);
    return result;
}

mr_cu_result cuCtxSynchronize(void)
{
    return synchronised(DRIVER(cuCtxSynchronize)(), pre_device_current());
}

mr_cu_result cuCtxSynchronize_v2(mr_cu_context context)
{
    return synchronised(DRIVER(cuCtxSynchronize_v2)(context),
                        context != NULL ? pre_device_of(context) : pre_device_current());
}

/* A library that shares the heap reports the cache as its own, and its users add the two. */
mr_cu_result cuMemGetInfo_v2(size_t *available, size_t *capacity)
{
    mr_cu_device index = -1;
    mr_cu_result result = DRIVER(cuMemGetInfo_v2)(available, capacity);
    if (result != MR_CU_SUCCESS || available == NULL ||
        DRIVER(cuCtxGetDevice)(&index) != MR_CU_SUCCESS || index >= pre_device_count)
        return result;
    pre_device *device = &pre_devices[index];
    /* Programs size themselves by this before they allocate. */
    if (device->primary != NULL && getenv("MOORAGE_LIMIT") != NULL)
        (void)pre_device_open(device);
    if (device->state != PRE_OPEN || pre_device_shared(device))
        return result;
    moor_stats stats = stats_of(device->heap);
    *available += stats.cached;
    size_t used = stats.reserved - stats.cached;
    if (stats.limit != 0 && *available + used > stats.limit)
        *available = stats.limit > used ? stats.limit - used : 0;
    return result;
}
