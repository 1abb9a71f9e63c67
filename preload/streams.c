#include "preload/streams.h"

#include "preload/captures.h"

#include <moorage/stream.h>

#include <stdlib.h>

#define BUCKETS 251

/* Entries are reused within their bucket and never freed, so readers take no lock. */
typedef struct entry {
    struct entry *next;
    _Atomic mr_cu_stream native; /* NULL while it is unused; set last */
    pre_device *_Atomic device;
    moor_stream *_Atomic attached;
} entry;

static entry *_Atomic buckets[BUCKETS];

/* Guards the claiming of entries. Innermost. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static entry *_Atomic *bucket_of(mr_cu_stream native)
{
    return &buckets[(uintptr_t)native % BUCKETS];
}

static entry *search(entry *each, mr_cu_stream native)
{
    while (each != NULL && each->native != native)
        each = each->next;
    return each;
}

static bool is_default(mr_cu_stream native)
{
    return (uintptr_t)native <= (uintptr_t)PRE_STREAM_PER_THREAD;
}

/* Attachments are counted, so of two threads the later just undoes its own. */
static moor_stream *attach(entry *known)
{
    moor_stream *stream;
    moor_stream *earlier = NULL;
    if (moor_stream_attach(pre_context, known->device->index, known->native, &stream) != MOOR_OK)
        return NULL;
    if (!atomic_compare_exchange_strong(&known->attached, &earlier, stream))
        (void)moor_stream_detach(stream);
    return stream;
}

pre_device *pre_stream_find(mr_cu_stream native, moor_stream **stream)
{
    if (is_default(native)) {
        pre_device *device = pre_device_current();
        *stream = native == PRE_STREAM_PER_THREAD ? MOOR_STREAM_PER_THREAD : NULL;
        return pre_device_open(device) ? device : NULL;
    }
    entry *known = search(*bucket_of(native), native);
    if (known == NULL || !pre_device_open(known->device))
        return NULL;
    *stream = known->attached;
    if (*stream == NULL)
        *stream = attach(known);
    return *stream != NULL ? known->device : NULL;
}

/* A stream for which there is no memory stays unknown, like one of another context. */
static mr_cu_result created(mr_cu_result result, const mr_cu_stream *native)
{
    pre_device *device = result == MR_CU_SUCCESS ? pre_device_current() : NULL;
    if (device == NULL)
        return result;
    entry *_Atomic *bucket = bucket_of(*native);
    (void)pthread_mutex_lock(&lock);
    entry *unused = search(*bucket, NULL);
    if (unused == NULL && (unused = calloc(1, sizeof *unused)) != NULL) {
        unused->next = *bucket;
        *bucket = unused;
    }
    if (unused != NULL) {
        unused->device = device;
        unused->native = *native;
    }
    (void)pthread_mutex_unlock(&lock);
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

static void drop(entry *known)
{
    moor_stream *stream = atomic_exchange(&known->attached, NULL);
    if (stream != NULL)
        (void)moor_stream_detach(stream);
    known->native = NULL;
}

void pre_streams_drop(const pre_device *device)
{
    for (size_t i = 0; i < BUCKETS; i++) {
        for (entry *each = buckets[i]; each != NULL; each = each->next) {
            if (each->native != NULL && each->device == device)
                drop(each);
        }
    }
}

/* Another thread may get the same handle as soon as the driver has returned. */
static mr_cu_result destroy(mr_cu_result (*call)(mr_cu_stream), mr_cu_stream native)
{
    if (!is_default(native)) {
        entry *known = search(*bucket_of(native), native);
        if (known != NULL)
            drop(known);
        pre_captures_drop(native, NULL);
    }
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
