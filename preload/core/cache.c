#include "preload/core/cache.h"

#include "preload/core/captures.h"
#include "preload/core/zeros.h"

/* A program may ask for all that it is told is free, which has to be whole pages then. */
#define PAGE ((size_t)2 << 20)

static bool trim(moor_pool *pool)
{
    size_t before = pre_stats(pool).reserved;
    (void)moor_pool_trim(pool, 0);
    return pre_stats(pool).reserved < before;
}

bool pre_cache_release(void)
{
    bool released = false;
    for (int index = 0; index < pre_device_count; index++) {
        pre_device *device = &pre_devices[index];
        if (device->state == PRE_OPEN) {
            (void)pre_zeros_flush(device);
            released |= trim(device->heap);
            released |= trim(device->pinned);
        }
    }
    return released;
}

/* Other processes cannot ask for the cache or its pages in RAM, so it has a bound. That doubles
 * whenever the program takes again what was given back, so that a loop settles. A library that
 * shares the heap keeps its own cache in it, and trims it by its own rules. */
void pre_cache_bound(pre_device *device)
{
    if (device->state == PRE_RETIRED)
        (void)moor_pool_trim(device->heap, 0);
    if (device->state != PRE_OPEN || device->shared)
        return;
    moor_stats stats = pre_stats(device->heap);
    size_t bound = device->cache_bound;
    size_t held = stats.reserved + stats.spilled;
    if (stats.cached + stats.spilled - stats.spilled_live <= bound ||
        held <= device->release_threshold || pre_capturing() || pre_device_shared(device))
        return;
    size_t last = device->trimmed_to;
    if (last != 0 && held > last + bound / 2) {
        bound *= 2;
        device->cache_bound = bound;
    }
    (void)moor_pool_trim(device->heap, bound);
    stats = pre_stats(device->heap);
    device->trimmed_to = stats.reserved + stats.spilled + 1;
}

/* A library that shares the heap reports the cache as its own, and its users add the two. */
size_t pre_cache_available(pre_device *device, size_t available)
{
    if (device->state != PRE_OPEN || pre_device_shared(device))
        return available;
    moor_stats stats = pre_stats(device->heap);
    size_t cached = stats.cached + pre_zeros_held(device);
    size_t used = stats.reserved > cached ? stats.reserved - cached : 0;
    available += cached;
    if (stats.limit != 0 && available + used > stats.limit)
        return stats.limit > used ? (stats.limit - used) / PAGE * PAGE : 0;
    return available;
}
