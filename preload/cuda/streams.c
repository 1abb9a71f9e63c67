#include "preload/cuda/streams.h"

#include "preload/core/map.h"
#include "preload/cuda/captures.h"

#include <moorage/stream.h>

typedef struct entry {
    pre_device *device;
    moor_stream *attached;
} entry;

static pre_map streams = {.record_size = sizeof(entry)};

/* Rises whenever an attached stream goes, and so voids what each thread remembers. */
static atomic_ulong detached;

/* Two threads may come to a new stream at once, and it is detached only once. */
static bool attach(mr_cu_stream native, entry *known)
{
    (void)pthread_mutex_lock(&pre_lock);
    if (pre_map_get(&streams, (uintptr_t)native, known) && known->attached == NULL &&
        moor_stream_attach(pre_context, known->device->index, native, &known->attached) == MOOR_OK)
        (void)pre_map_put(&streams, (uintptr_t)native, known);
    (void)pthread_mutex_unlock(&pre_lock);
    return known->attached != NULL;
}

pre_device *pre_stream_find(mr_cu_stream native, moor_stream **stream)
{
    static _Thread_local struct {
        mr_cu_stream native;
        unsigned long detached;
        entry known;
    } last;
    if (pre_is_default_stream(native)) {
        pre_device *device = pre_device_current();
        *stream = native == PRE_STREAM_PER_THREAD ? MOOR_STREAM_PER_THREAD : NULL;
        return pre_device_open(device) ? device : NULL;
    }
    if (pre_forked)
        return NULL;
    if (last.native != native || last.detached != detached) {
        last.native = NULL;
        last.detached = detached;
        if (!pre_map_get(&streams, (uintptr_t)native, &last.known) ||
            !pre_device_open(last.known.device) ||
            (last.known.attached == NULL && !attach(native, &last.known)))
            return NULL;
        last.native = native;
    }
    *stream = last.known.attached;
    return last.known.device;
}

/* A stream for which there is no memory stays unknown, like one of another context. */
static mr_cu_result created(mr_cu_result result, const mr_cu_stream *native)
{
    entry fresh = {.device = result == MR_CU_SUCCESS ? pre_device_current() : NULL};
    if (fresh.device != NULL)
        (void)pre_map_put(&streams, (uintptr_t)*native, &fresh);
    return result;
}

mr_cu_result cuStreamCreate(mr_cu_stream *stream, unsigned flags)
{
    return created(DRIVER(cuStreamCreate)(stream, flags), stream);
}

mr_cu_result cuStreamCreateWithPriority(mr_cu_stream *stream, unsigned flags, int priority)
{
    return created(DRIVER(cuStreamCreateWithPriority)(stream, flags, priority), stream);
}

static void detach(const entry *known)
{
    if (known->attached == NULL)
        return;
    detached++;
    (void)moor_stream_detach(known->attached);
}

static bool is_on(const void *record, const void *device)
{
    return ((const entry *)record)->device == device;
}

void pre_streams_drop(const pre_device *device)
{
    for (entry known; pre_map_take_if(&streams, is_on, device, &known);)
        detach(&known);
}

/* Another thread may get the same handle as soon as the driver has returned. */
static mr_cu_result destroy(mr_cu_result (*call)(mr_cu_stream), mr_cu_stream native)
{
    entry known;
    if (pre_forked || pre_is_default_stream(native))
        return call(native);
    if (pre_map_take(&streams, (uintptr_t)native, &known))
        detach(&known);
    pre_captures_drop(native, NULL);
    return call(native);
}

mr_cu_result cuStreamDestroy(mr_cu_stream stream)
{
    return destroy(DRIVER(cuStreamDestroy), stream);
}

mr_cu_result cuStreamDestroy_v2(mr_cu_stream stream)
{
    return destroy(DRIVER(cuStreamDestroy_v2), stream);
}
