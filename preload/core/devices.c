#include "preload/core/devices.h"

#include "preload/core/callers.h"
#include "preload/core/process.h"
#include "preload/core/report.h"

#include <stdlib.h>
#include <string.h>

/* The driver gives pinned memory back at once, so little is kept. */
#define PINNED_CACHE ((size_t)256 << 20)
/* The part of a device that may stay cached at first. */
#define CACHE_DIVISOR 32

const pre_vendor *_Atomic pre_served_vendor;
pre_device pre_devices[PRE_MAX_DEVICES];
atomic_int pre_device_count;
moor_context *_Atomic pre_context;
bool pre_forked;
pthread_mutex_t pre_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

/* The driver refuses every call in the child of a process that has used it. With nothing left to
 * serve, each hook passes that refusal on. */
static void forget_in_child(void)
{
    for (int index = 0; index < pre_device_count; index++) {
        pre_devices[index].primary = NULL;
        pre_devices[index].state = PRE_REFUSED;
    }
    pre_context = NULL;
    pre_forked = pre_device_count != 0;
    pre_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, forget_in_child);
}

pre_device *pre_device_claim(const pre_vendor *vendor, int index)
{
    const pre_vendor *earlier = NULL;
    if (index < 0 || index >= PRE_MAX_DEVICES ||
        (!atomic_compare_exchange_strong(&pre_served_vendor, &earlier, vendor) &&
         earlier != vendor))
        return NULL;
    (void)pthread_mutex_lock(&pre_lock);
    for (; pre_device_count <= index; pre_device_count++)
        pre_devices[pre_device_count].index = pre_device_count;
    (void)pthread_mutex_unlock(&pre_lock);
    return &pre_devices[index];
}

const char *pre_vendor_obstacle(const pre_vendor *vendor)
{
    moor_context *context;
    if (pre_process_obstacle() != NULL)
        return pre_process_obstacle();
    if (moor_context_default(&context) != MOOR_OK)
        return moor_error_message();
    return strcmp(moor_backend_name(context), vendor->backend) != 0 ? vendor->other_backend : NULL;
}

const char *pre_context_open(void)
{
    moor_context *context;
    const char *obstacle = pre_vendor_obstacle(pre_served_vendor);
    if (obstacle == NULL && moor_context_default(&context) == MOOR_OK)
        pre_context = context;
    return obstacle;
}

static bool is_paged(moor_pool *heap)
{
    moor_pool_info info = MOOR_POOL_INFO_INIT;
    return moor_pool_query(heap, &info) != MOOR_OK || info.policy == MOOR_POLICY_PAGED;
}

/* To the library, an empty variable is one that is not set. */
static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value != NULL && *value != '\0';
}

bool pre_limit_is_set(void)
{
    return is_set("MOORAGE_LIMIT");
}

/* NULL, or else why not. */
static const char *prepare(pre_device *device)
{
    size_t capacity = 0;
    moor_pool *pool;
    moor_pool_options pinned = {.struct_size = sizeof pinned,
                                .kind = pre_served_vendor->pinned_kind,
                                .device = device->index,
                                .cache_limit = PINNED_CACHE,
                                .host = pre_served_vendor->pinned_options};
    const char *obstacle = pre_context_open();
    if (obstacle != NULL)
        return obstacle;
    moor_context *context = pre_context;
    if (moor_pool_default(context, MOOR_DEVICE, device->index, &device->heap) != MOOR_OK ||
        moor_pool_protect(device->heap) != MOOR_OK ||
        moor_pool_create(context, &pinned, &pool) != MOOR_OK)
        return moor_error_message();
    device->pinned = pool;
    device->paged = is_paged(device->heap);
    if (!pre_served_vendor->open(device, &capacity))
        return moor_error_message();
    const char *check = getenv("MOORAGE_CHECK");
    device->checked = check != NULL && *check == '1';
    device->recorded = is_set("MOORAGE_TRACE");
    device->spills = pre_stats(device->heap).spill_limit != 0;
    device->limited = pre_limit_is_set();
    device->cache_bound = capacity / CACHE_DIVISOR;
    return NULL;
}

/* A grant opens the peer, whose own grants may lead back to a device that is half open. */
bool pre_device_open(pre_device *device)
{
    if (device == NULL || device->state != PRE_UNUSED)
        return device != NULL && device->state == PRE_OPEN;
    (void)pthread_mutex_lock(&pre_lock);
    if (device->state == PRE_UNUSED && device->heap == NULL) {
        const char *obstacle = prepare(device);
        if (obstacle != NULL)
            device->refusal = strdup(obstacle);
        /* The user may count on a setting, such as the limit, that now does nothing. */
        if (obstacle != NULL && pre_process_obstacle() == NULL)
            pre_say("device %d is left to the driver: %s", device->index, obstacle);
        device->state = obstacle == NULL ? PRE_OPEN : PRE_REFUSED;
    }
    (void)pthread_mutex_unlock(&pre_lock);
    return device->state == PRE_OPEN;
}

const char *pre_device_refusal(const pre_device *device)
{
    if (device != NULL && device->state == PRE_RETIRED)
        return "the device has been reset";
    return device != NULL && device->refusal != NULL ? device->refusal
                                                     : "Moorage could not open the device";
}

moor_stats pre_stats(moor_pool *pool)
{
    moor_stats stats = MOOR_STATS_INIT;
    (void)moor_pool_stats(pool, &stats);
    return stats;
}

moor_status pre_pool_free(uintptr_t base, moor_stream *stream)
{
    moor_status status = moor_free(pre_context, (void *)base, stream);
    return status != MOOR_ERR_OVERRUN ? status : MOOR_OK;
}

static int note_other_client(void *user, const moor_client_use *use)
{
    pre_device *device = user;
    if (use->device == device->index && pre_caller_name(use->name) == NULL)
        device->shared = true;
    return device->shared;
}

bool pre_device_shared(pre_device *device)
{
    if (!device->shared)
        (void)moor_client_walk(pre_context, note_other_client, device);
    return device->shared;
}
